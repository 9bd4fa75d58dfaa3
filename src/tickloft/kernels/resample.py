"""Longer bars from shorter ones, and the time at which a bar ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_column
from tickloft.kernels.fold import BAR_COLUMNS, fold
from tickloft.kernels.grid import Grid, clock_grid, period_starts, session_grid
from tickloft.kernels.order import by_symbol, stamps
from tickloft.kernels.runs import Runs, floats
from tickloft.market.intervals import DAY, DAY_NS, MINUTE, Interval
from tickloft.market.schema import BAR_VALUES, Shape

if TYPE_CHECKING:
    from tickloft.market.calendars import Calendar, Ints


def divides(finer: Interval, interval: Interval) -> bool:
    """Whether bars of the finer interval can fill those of the other without remainder."""
    if finer.intraday:
        return not interval.intraday or interval.nanoseconds % finer.nanoseconds == 0
    if finer == DAY:
        return not interval.intraday
    return finer.unit == interval.unit and interval.count % finer.count == 0


def resample(
    runs: Runs, finer: Interval, grid: Grid, interval: Interval
) -> tuple[pl.DataFrame, Ints]:
    """Bars of `interval`, and the positions of the finer bars that reach out of their bin.

    The result is in the order of the runs. `vwap` and `trades` are carried
    over, and are null where a finer bar lacks them. The grid counts nanoseconds if the finer bars
    are intraday, and days otherwise.
    """
    width = 0
    if finer.intraday:
        unit = Shape.bars(finer).unit_ns
        grid, width = grid.in_unit(unit), finer.nanoseconds // unit
    numeric = [name for name, kind in runs.schema.items() if kind.is_numeric()]
    columns = [name for name in BAR_COLUMNS if name in BAR_VALUES or name in numeric]
    values = [runs.numbers(name) if name in columns else np.empty(0) for name in BAR_COLUMNS]
    return fold(runs, values, grid, interval, columns=columns, width=width)


def join_parts(parts: Sequence[pl.DataFrame], interval: Interval) -> pl.DataFrame:
    """The bars of consecutive windows of time, with those that a window's edge cut made whole.

    Each part is sorted by time and symbol, and so is the result.
    """
    joined = parts[0]
    for part in filter(len, parts[1:]):
        if joined.is_empty() or (stamp := stamps(part)[0]) != stamps(joined[-1:])[0]:
            joined = joined.vstack(part)
            continue
        before = joined["time"].search_sorted(part["time"][:1])[0]
        after = int(stamps(part).searchsorted(stamp, "right"))
        halves = by_symbol(joined[before:].vstack(part[:after]))
        values = [floats(halves, name) for name in BAR_COLUMNS]
        each_stamp = replace(clock_grid(MINUTE), step=1)
        whole, _ = fold(Runs.of(halves), values, each_stamp, interval, columns=part.columns[2:])
        joined = joined[:before].vstack(whole).vstack(part[after:])
    return joined


def bar_ends(times: pl.Series, interval: Interval, calendar: Calendar | None) -> pl.Series:
    """When bars with these stamps become known, as UTC nanosecond instants.

    With a calendar, a bar that counts from the open ends no later than the next break or close,
    and a day, week or month ends at its last close. Without one, days are UTC days.
    """
    starts = times.to_physical().to_numpy().astype(np.int64)
    if interval.intraday:
        starts *= Shape.bars(interval).unit_ns
        ends = starts + interval.nanoseconds
        if calendar and len(starts):
            days = calendar.day_of(starts.min()), calendar.day_of(starts.max())
            bin_starts, cut = session_grid(calendar, *days, interval, regular=False).bins(starts)
            ends = np.where(bin_starts == starts, cut, ends)
    else:
        after = starts + 1 if interval == DAY else period_starts(starts, interval, 1, calendar)
        ends = after * DAY_NS
        if calendar:
            last = np.maximum(calendar.days.searchsorted(after) - 1, 0)
            held = (calendar.days[last] >= starts) & (calendar.days[last] < after)
            held &= after <= calendar.last_day + 1
            ends = np.where(held, calendar.closes[last], calendar.day_starts(after))
    return as_column("end", ends).cast(pl.Datetime("ns", "UTC"))
