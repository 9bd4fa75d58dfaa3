"""A quick first look at a window of bars, which keeps the few that deserve a closer one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.audit import moves
from tickloft.audit.moves import Flags
from tickloft.kernels.order import Integers
from tickloft.market.calendars import Calendar
from tickloft.market.schema import PRICES, Shape


class Screened(NamedTuple):
    """The suspect bars of a window, the bar before each, and each series' first and last."""

    rows: pl.DataFrame
    owners: Integers  # the lane of each series in the window
    sizes: Integers  # how many bars each had before screening
    firsts: Integers  # where each begins in `rows`
    positions: Integers  # of each row among its series' bars in the window
    closed: Flags  # whether each row lies on a day without a session
    counted: int  # the bars that lie in the span asked for


def suspects(rows: pl.DataFrame, shape: Shape) -> Flags:
    """Flag the bars that may be wrong, and perhaps some sound ones.

    Those are bars that are incomplete or impossible, whose high is many times their low, or whose
    close repeats or is far from the one before.
    """
    opens, high, low, close = (rows[name].to_numpy() for name in PRICES)
    volume = rows["volume"].to_numpy()
    # A missing price fails each comparison.
    sound = (low <= opens) & (opens <= high) & (low <= close) & (close <= high)
    sound &= high < moves.UNIT_RANGE[0] * low
    found: Flags = ~sound | (volume < 0)
    now, before = close[1:], close[:-1]
    near = (now <= before * moves.SMALLEST_JUMP) & (before <= now * moves.SMALLEST_JUMP)
    repeats = now == before
    if not shape.dated:
        repeats &= (volume[1:] == volume[:-1]) | np.isnan(volume[1:])
    found[1:] |= ~near | repeats
    return found


def on_closed_days(times: Integers, shape: Shape, calendar: Calendar) -> Flags:
    """Which stamps lie on a day that the calendar knows, and that has no session."""
    first, last = int(times.min()), int(times.max())
    if not shape.dated:
        first, last = (calendar.day_of(stamp * shape.unit_ns) for stamp in (first, last))
    days = np.arange(max(first, calendar.first_day), min(last, calendar.last_day) + 1)
    shut = np.setdiff1d(days, calendar.days)
    if not len(shut):
        return np.zeros(len(times), np.bool_)
    edges = np.stack([shut, shut + 1], axis=1).ravel()
    if not shape.dated:
        edges = calendar.day_starts(edges) // shape.unit_ns
    closed: Flags = (edges.searchsorted(times, "right") & 1).astype(np.bool_)
    return closed
