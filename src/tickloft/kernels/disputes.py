"""Comparing the reports of splits and dividends."""

from __future__ import annotations

import polars as pl

SAME = 1e-4  # vendors round: a split of 7 may come as 7.000007
SPLIT_SLIP_DAYS = 7  # equal splits within a week are most likely one


def near(one: pl.Expr, other: pl.Expr, tolerance: float) -> pl.Expr:
    return (one - other).abs() <= tolerance * pl.max_horizontal(one, other)


def slipped_splits(some: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Pairs of equal splits a few days apart: most likely one split that a source misdated.

    Both frames are rows of `actions`. Gives instrument, and the pair's `first` and `last` day.
    """
    is_split = (pl.col("kind") == "split") & (pl.col("amount") != 1)
    pairs = some.filter(is_split).join(others.filter(is_split), "instrument")
    days = ("ex_date", "ex_date_right")
    first, last = pl.min_horizontal(days), pl.max_horizontal(days)
    pairs = pairs.filter(
        (last - first).dt.total_days().is_between(1, SPLIT_SLIP_DAYS),
        near(pl.col("amount"), pl.col("amount_right"), SAME),
    )
    return pairs.select("instrument", first=first, last=last).unique().sort("first", "instrument")
