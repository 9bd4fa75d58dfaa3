"""Putting the periods of reports in order, however they are written."""

from __future__ import annotations

import polars as pl

# 2024, FY2024, 2024Q1, 2024-H2, 2024-03, 2024W07, 2024-03-31; or Q1 2024, Q1 FY2024, 1Q2024.
_YEAR_FIRST = r"(?i)^(?:[FC]Y)?\W?(?<year>\d{4})\W?[QHMW]?(?<part>\d\d?)?(?:\W?(?<day>\d\d))?$"
_YEAR_LAST = r"(?i)^[QHMW]?(?<part>\d\d?)[QH]?\W?(?:[FC]Y)?\W?(?<year>\d{4})$"
_WHOLE_YEAR = 99  # a year ends no sooner than any of its parts


def period_order(periods: pl.Series) -> pl.Series:
    """Values that sort as the periods do. Null for text that names no period."""
    if periods.dtype != pl.String:
        return periods
    distinct = periods.unique().alias("text")
    first, last = (pl.col("text").str.extract_groups(form) for form in (_YEAR_FIRST, _YEAR_LAST))
    year, part = (
        pl.coalesce(last.struct[name], first.struct[name]).cast(pl.Int64)
        for name in ("year", "part")
    )
    day = first.struct["day"].cast(pl.Int64).fill_null(0)
    order = distinct.to_frame().select(year * 10_000 + part.fill_null(_WHOLE_YEAR) * 100 + day)
    return periods.replace_strict(distinct, order.to_series(), return_dtype=pl.Int64)
