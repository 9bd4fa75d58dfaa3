"""Intraday bars that are stamped with their end."""

from __future__ import annotations

import numpy as np
import polars as pl

from tickloft.market.calendars import Calendar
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
    # An end may be written a moment early, as 09:30:59 or 09:30:59.999.
    ends = (ends + SECOND_NS - (step == SECOND_NS)) // step * step
    if length <= MINUTE_NS:
        return ends - length
    end = pl.col("end")
    before = end.shift().over(SOURCE, "symbol", order_by="end")
    # Two rows for the same bar must get the same start.
    start = pl.max_horizontal(end - length, pl.when(before < end).then(before))
    starts = rows.select(SOURCE, "symbol", end=ends).with_columns(start=start)
    return starts.select(pl.col("start").max().over(SOURCE, "symbol", "end")).to_series()


def at_opens(ends: pl.Series, calendar: Calendar) -> pl.Series:
    """Which bars end as trading begins, and so can hold nothing but an auction."""
    instants = ends.to_numpy()
    return pl.Series(calendar.is_open(instants) & ~calendar.is_open(instants - 1))


def has_auction_bars(ends: pl.Series, calendar: Calendar, length: int) -> bool:
    """Whether some bars end at an open, and none has a bar of early trading before it.

    Moved back like the others, such a bar would fall before the session and take its open away.
    """
    if calendar.name in ("XNYS", "24/7"):  # New York's shares trade right up to the open
        return False
    opening = ends.filter(at_opens(ends, calendar))
    return len(opening) > 0 and not np.isin(opening - length, ends).any()
