"""Bars that end after so many trades, shares or dollars."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tickloft.kernels.grid import Grid, Take, clock_grid
from tickloft.kernels.order import run_starts, stamps
from tickloft.kernels.runs import Runs
from tickloft.kernels.tick_bars import tick_bars
from tickloft.market.conditions import EVERY_USE, Use
from tickloft.market.intervals import MINUTE

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tickloft.market.bar_rules import ActivityRule
    from tickloft.market.calendars import Calendar
    from tickloft.market.conditions import ConditionTable

_INSTANT = pl.Datetime("ns", "UTC")
# Sizes of 0.1 add up to a hair under 1, and should still fill a bar of 1.
_ROUNDING = 1e-12


def activity_bars(
    ticks: pl.DataFrame,
    rule: ActivityRule,
    calendar: Calendar,
    hours: Grid,
    conditions: ConditionTable | None,
) -> pl.DataFrame:
    """The bars of whole trading days of ticks, which are sorted by symbol and time.

    `time` is when a bar is known and `start` is its first trade. Counting starts afresh each day,
    so no bar depends on where a read begins. What is left over at the end of a day makes a short
    bar, which is known only when the day is over.
    """
    uses = conditions.uses(ticks) if conditions else np.full(len(ticks), EVERY_USE, np.uint8)
    counted = uses & (Use.INTRADAY_PRICES | Use.VOLUME) != 0
    counted &= hours.takes[hours.stretches(stamps(ticks))] == Take.ALL
    if not counted.all():
        ticks, uses = ticks.filter(pl.Series(counted)), uses[counted]
    if ticks.is_empty():
        return pl.DataFrame()

    times = stamps(ticks).astype(np.int64)
    days = calendar.days_of(times)
    sessions = np.union1d(run_starts(ticks["symbol"]), np.flatnonzero(np.diff(days)) + 1)
    edges = np.append(sessions.astype(np.int64), len(ticks))
    weights = _weights(ticks, uses, rule.measure)
    filled = np.concatenate(
        [first + _stops(weights[first:stop], rule.amount) for first, stop in pairwise(edges)]
    )
    stops = np.union1d(filled, edges[1:])
    starts = np.append(0, stops[:-1])
    known = np.where(
        np.isin(stops, filled), times[stops - 1], calendar.day_starts(days[starts] + 1) - 1
    )

    # Each bar is a run of its own, on a grid that has a single bin.
    all_time = replace(clock_grid(MINUTE), step=0)
    bars = tick_bars(Runs(ticks, starts, stops), all_time, MINUTE, conditions)
    return bars.with_columns(
        time=pl.Series(known).cast(_INSTANT), start=pl.Series(times[starts]).cast(_INSTANT)
    )


def _weights(ticks: pl.DataFrame, uses: NDArray[np.uint8], measure: str) -> NDArray[np.float64]:
    """What each trade adds towards a bar: 1, its size, or its value."""
    if measure == "trades":
        return np.ones(len(ticks))
    amounts = ticks["size"] if measure == "volume" else ticks["size"] * ticks["price"]
    return np.where(uses & Use.VOLUME, np.abs(np.nan_to_num(amounts.to_numpy())), 0.0)


def _stops(weights: NDArray[np.float64], amount: float) -> NDArray[np.int64]:
    """The row after each bar that reaches the amount. The next bar counts from zero again."""
    totals = weights.cumsum()
    amount -= amount * _ROUNDING
    stops, stop, before = [], 0, 0.0
    while (stop := max(int(totals.searchsorted(before + amount)), stop) + 1) <= len(totals):
        stops.append(stop)
        before = totals.item(stop - 1)
    return np.array(stops, np.int64)
