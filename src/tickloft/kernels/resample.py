"""Longer bars from shorter ones, and the time at which a bar ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_column
from tickloft.kernels.fold import BAR_COLUMNS, fold
from tickloft.kernels.grid import Grid, clock_grid, period_starts, session_grid
from tickloft.kernels.order import by_symbol, in_time_order, stamps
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

    The result is in the order of the runs. `vwap` and `trades` are carried over, and are null where
    a finer bar lacks them. The grid counts nanoseconds if the finer bars are intraday, and days
    otherwise.
    """
    width = 0
    if finer.intraday:
        unit = Shape.bars(finer).unit_ns
        grid, width = grid.in_unit(unit), finer.nanoseconds // unit
    numeric = [name for name, kind in runs.schema.items() if kind.is_numeric()]
    columns = [name for name in BAR_COLUMNS if name in BAR_VALUES or name in numeric]
    values = [runs.numbers(name) if name in columns else np.empty(0) for name in BAR_COLUMNS]
    bars, astride = fold(runs, values, grid, interval, columns=columns, width=width)
    if finer != MINUTE or not len(astride):
        return bars, astride
    # After an outage an exchange's minutes may start some seconds late. One that spans an edge
    # counts in the bin where it ends, since the bin before would show its last trades early.
    whole_minutes = as_column("time", -(-runs.times // width) * width).cast(runs.time_type)
    runs = Runs(runs.rows.with_columns(whole_minutes), runs.starts, runs.stops)
    return fold(runs, values, grid, interval, columns=columns)


def join_parts(parts: Sequence[pl.DataFrame], interval: Interval) -> pl.DataFrame:
    """Join the bars of consecutive windows, merging each bar that a window's edge cut in two.

    Each part is sorted by time and symbol, and so is the result.
    """
    bars = pl.concat([part for part in parts if len(part)] or parts[:1])
    if len(parts) < 2 or bars.is_empty():
        return bars
    times, seams = stamps(bars), accumulate(map(len, parts))
    cut = sorted({times[at] for at in seams if 0 < at < len(bars) and times[at - 1] == times[at]})
    if not cut:
        return bars
    # All edges are merged in one fold, since a call costs more than the few bars at an edge.
    starts, stops = times.searchsorted(cut), times.searchsorted(cut, "right")
    spans = list(zip(starts.tolist(), stops.tolist(), strict=True))
    halves = by_symbol(pl.concat([bars[start:stop] for start, stop in spans], rechunk=True))
    values = [floats(halves, name) for name in BAR_COLUMNS]
    each_stamp = replace(clock_grid(MINUTE), step=1)
    whole, _ = fold(Runs.of(halves), values, each_stamp, interval, columns=bars.columns[2:])
    whole = in_time_order(whole)
    edges = [*stamps(whole).searchsorted(cut).tolist(), len(whole)]
    pieces, done = list[pl.DataFrame](), 0
    for (start, stop), (first, after) in zip(spans, pairwise(edges), strict=True):
        pieces += bars[done:start], whole[first:after]
        done = stop
    return pl.concat([*pieces, bars[done:]])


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
