"""Finds the length of bars from the steps between each symbol's stamps.

It is the commonest step, provided that no two stamps then fall within one bar. Where the steps
leave a doubt, these functions give None, and the user is asked.
"""

from __future__ import annotations

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.market.intervals import DAY, DAY_NS, HOUR_NS, MINUTE_NS, SECOND_NS, Interval

Integers = NDArray[np.integer]

WEEK = Interval(1, "w")
_USUAL_MINUTES = (1, 2, 3, 5, 10, 15, 30, 60, 120, 240, 360, 720)
_USUAL_SECONDS = {1, 5, 10, 15, 30, *(60 * minutes for minutes in _USUAL_MINUTES)}


def steps_of(times: Integers, symbols: Integers | None) -> tuple[Integers, Integers | None]:
    """The gaps between each symbol's distinct stamps, and the symbol code of each gap."""
    if symbols is None:
        steps = np.diff(times)
        if steps.size and steps.min() <= 0:
            steps = -steps if steps.max() <= 0 else np.diff(np.sort(times))
            steps = steps[steps > 0]
        return steps, None
    order = np.argsort(
        symbols.astype(np.uint16) if symbols.max() < 1 << 16 else symbols, stable=True
    )
    owners = symbols[order]
    same = owners[1:] == owners[:-1]
    steps = np.diff(times[order])[same]
    if steps.size and steps.min() < 0:
        steps = np.diff(times[np.lexsort((times, symbols))])[same]
    return steps[steps > 0], owners[1:][same][steps > 0]


def commonest(values: Integers) -> int:
    """The value that occurs most often; of several, the least."""
    if 2 * np.count_nonzero(values == (least := values.min())) > values.size:  # spares a sort
        return int(least)
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def infer_from_dates(days: Integers, symbols: Integers | None) -> Interval | None:
    """The interval of bars on these day numbers."""
    steps, owners = steps_of(days, symbols)
    if not steps.size:
        return DAY
    if (usual := commonest(steps)) <= 4:  # a day, or a long weekend
        every_few_days = steps.min() > 1 and np.count_nonzero(steps == usual) >= 3
        return None if every_few_days or _has_coarser_symbols(steps, owners, 5) else DAY
    if usual == 7 or (steps.size > 1 and (np.abs(steps - 7) <= 1).all()):  # holidays move a day
        repeated = np.count_nonzero(steps == 7) > 1
        return WEEK if repeated and _one_per_period((days + 3) // 7, symbols, steps.size) else None
    # A long history may begin and end in mid-month.
    dates = np.unique(days)
    day_of_month = pl.Series(dates[1:-1] if dates.size > 5 else dates).cast(pl.Date).dt.day()
    on_edges = (day_of_month <= 7).all() or (day_of_month >= 22).all()
    count = round(usual / 30.4)
    if count in (1, 3, 6, 12) and abs(usual - 30.4 * count) < 5 and (on_edges or steps.size > 2):
        months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
        sure = on_edges and steps.size > 1 and _one_per_period(months, symbols, steps.size)
        return Interval(count, "mo") if sure else None
    # Scattered dates are days, unless enough of them could be weeks or months with holes.
    return None if dates.size > 3 and (on_edges or not (steps % 7).any()) else DAY


def could_be(interval: Interval, stamps: Integers, symbols: Integers | None) -> bool:
    """Whether a series could have bars at these stamps: instants if it is intraday, else days."""
    steps, _ = steps_of(stamps, symbols)
    if interval.intraday:
        # Bins count from a session's open, on a quarter of an hour, and its close cuts one short.
        grid = math.gcd(interval.nanoseconds, 15 * MINUTE_NS)
        return not (stamps % grid).any() and bool((2 * steps >= interval.nanoseconds).all())
    # Holidays shorten the step from one week or month to the next.
    return bool((steps >= {"d": 1, "w": 4, "mo": 20}[interval.unit] * interval.count).all())


def _one_per_period(periods: Integers, symbols: Integers | None, steps: int) -> bool:
    """Whether no two stamps of a symbol share a period. `steps` counts the gaps between stamps."""
    return steps_of(periods, symbols)[0].size == steps


def _has_coarser_symbols(steps: Integers, owners: Integers | None, coarse: int) -> bool:
    """Whether a tenth or more of the symbols keep steadily to a step of at least `coarse`."""
    if owners is None:
        return False
    starts = np.flatnonzero(np.r_[True, owners[1:] != owners[:-1]])
    counts = np.diff(np.r_[starts, steps.size])
    least = np.minimum.reduceat(steps, starts)
    near = np.add.reduceat(steps <= np.repeat(least, counts) * 1.12, starts)
    steady = (least >= coarse) & (counts >= 4) & (near >= 0.75 * counts)
    return bool(steady.mean() >= 0.1)


def days_apart(wall: Integers, symbols: Integers | None) -> Integers | None:
    """Day numbers, if the stamps come at most once a day and at a steady time of day."""
    clocks = wall % DAY_NS
    if not clocks.any():
        return wall // DAY_NS
    steps, _ = steps_of(wall, symbols)
    # A half day, summer time or a last row that is under way may shorten a step, but not halve it.
    if not steps.size or steps.min() <= 12 * HOUR_NS or commonest(steps % DAY_NS):
        return None
    return (wall - commonest(clocks) + 12 * HOUR_NS) // DAY_NS


def infer_from_instants(times: Integers, symbols: Integers | None) -> Interval | None:
    """The interval of intraday bars with these stamps."""
    steps, owners = steps_of(times, symbols)
    within_day = steps[steps < 22 * HOUR_NS]
    if not within_day.size:
        return None
    least = int(within_day.min())
    if least % SECOND_NS or _has_coarser_symbols(steps, owners, 2 * least):
        return None
    lengths, counts = np.unique(within_day, return_counts=True)
    short = within_day == least
    in_a_row = bool((short[1:] & short[:-1]).any())
    if counts.argmax() and counts.max() >= max(4, within_day.size / 2):
        # Hours are cut short at a session's edges. Otherwise a stray stamp is in the way, which
        # must not turn five-minute bars into one-minute ones.
        cut_hours = lengths[counts.argmax()] == HOUR_NS and least == HOUR_NS // 2 and counts[0] > 1
        return Interval(1, "h") if cut_hours and not in_a_row else None
    # A lunch break cuts long bars short too, but such steps never follow each other.
    if least >= 15 * MINUTE_NS and counts[0] >= 4 and not in_a_row:
        return None
    # A few bars settle it only on the clock's own grid: 09:31 and 09:36 may be sparse minutes.
    on_grid = not (times % min(least, 15 * MINUTE_NS)).any() and not (within_day % least).any()
    if (on_grid and least // SECOND_NS in _USUAL_SECONDS) or (in_a_row and counts[0] >= 3):
        return Interval.of_seconds(least // SECOND_NS)
    return None
