"""Intraday bars that are stamped with their end."""

from __future__ import annotations

import polars as pl

from tickloft.market.intervals import MINUTE_NS, SECOND_NS
from tickloft.sources.feed import SOURCE


def end_a_moment_early(wall: pl.Series) -> bool:
    """Whether every stamp lies within the last second of a minute, as 09:30:59.999 does."""
    samples = (wall.head(1), wall)  # the first stamp spares most inputs a pass
    return wall.dtype != pl.Date and all(
        (each % MINUTE_NS >= MINUTE_NS - SECOND_NS).all() for each in samples
    )


def bar_starts(ends: pl.Series, rows: pl.DataFrame, length: int) -> pl.Series:
    """A bar starts one length before its end, or where the one before ends, if that is later."""
    step = SECOND_NS if length % MINUTE_NS else MINUTE_NS
    ends = (ends + SECOND_NS - (step == SECOND_NS)) // step * step
    if length <= MINUTE_NS:
        return ends - length
    end = pl.col("end")
    before = end.shift().over(SOURCE, "symbol", order_by="end")
    # Two rows for the same bar must get the same start.
    start = pl.max_horizontal(end - length, pl.when(before < end).then(before))
    starts = rows.select(SOURCE, "symbol", end=ends).with_columns(start=start)
    return starts.select(pl.col("start").max().over(SOURCE, "symbol", "end")).to_series()
