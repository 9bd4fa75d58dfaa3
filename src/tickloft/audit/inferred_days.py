"""The days on which series without a calendar probably traded, judged by the series themselves.

The functions take runs of consecutive days with bars: each run is [start, stop), and its owner is
the number of the series that it belongs to.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tickloft.kernels.order import Integers
from tickloft.kernels.stretches import Stretches

LONGEST_HOLIDAY = 6  # weekdays in a row: a Lunar New Year in Shanghai
_SATURDAY, _SUNDAY = 2, 3  # 1970-01-01 was a Thursday
_DENSE = 0.75  # the share of days with bars; a five-day week stays below it
_MARKETS = 20  # past this many, the remaining series count as one
_STRAY_DAYS = 0.005  # the share of days that one market's series may disagree on
_SPILL = 0.25  # of a usual day's bars; a half day has more


def trade_every_day(owners: Integers, starts: Integers, stops: Integers, count: int) -> np.ndarray:
    """For each series, whether it has bars on most days, a Saturday and a Sunday among them."""
    held = np.bincount(owners, stops - starts, count)
    first, stop = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(first, owners, starts.astype(np.float64))
    np.maximum.at(stop, owners, stops.astype(np.float64))
    saturdays, sundays = (
        np.bincount(owners, (weekday - starts) % 7 < stops - starts, count) > 0
        for weekday in (_SATURDAY, _SUNDAY)
    )
    every_day: np.ndarray = saturdays & sundays & (held > _DENSE * (stop - first))
    return every_day


def markets(owners: Integers, starts: Integers, stops: Integers) -> Iterator[np.ndarray]:
    """Which runs belong to each group of series that keep the same holidays.

    The longest series not yet grouped is grouped with those that hardly ever trade on its holidays.
    """
    left, low = np.ones(len(owners), np.bool_), int(starts.min())
    starts, stops = starts - low, stops - low
    held = np.bincount(owners, stops - starts)
    for _ in range(_MARKETS):
        leader = owners == owners[left][held[owners[left]].argmax()]
        first, stop = starts[leader][0], stops[leader][-1]
        trades = np.zeros(stops.max() + 1, np.int64)
        trades[starts[leader]], trades[stops[leader]] = 1, -1
        rests = np.append(0, (1 - trades.cumsum()).cumsum())
        begins, ends = starts.clip(first, stop), stops.clip(first, stop)
        shared, strays = (
            np.bincount(owners, n) for n in (ends - begins, rests[ends] - rests[begins])
        )
        alike = (2 * shared >= held) & (strays <= 1 + _STRAY_DAYS * shared)
        yield left & alike[owners]
        left &= ~alike[owners]
        if not left.any():
            return
    yield left


def spilled_days(days: Integers, bars: Integers) -> Integers:
    """The UTC days that hold only the last hours of the session before."""
    thin: Integers = days[bars < _SPILL * np.median(bars)]
    return thin


def trading_days(owners: Integers, starts: Integers, stops: Integers) -> Integers:
    """The days on which the market was probably open.

    Those are the days on which at least half of the series that span them have bars, and the
    weekdays of any gap too long to be a holiday. The runs must be sorted by owner and day.
    """
    low, high = int(starts.min()), int(stops.max())

    def count(begins: Integers, ends: Integers) -> Integers:
        size = high - low + 1
        changes = np.bincount(begins - low, None, size) - np.bincount(ends - low, None, size)
        return changes.cumsum()[:-1]

    firsts = np.diff(owners, prepend=-1) != 0
    having, alive = count(starts, stops), count(starts[firsts], stops[np.roll(firsts, -1)])
    days = np.arange(low, high)
    traded = (having > 0) & (2 * having >= alive)
    # A weekday that hardly any series has is closed, unless that goes on for too long.
    usual = [traded[days % 7 == weekday].sum() for weekday in range(7)]
    weekend = np.argsort(np.array(usual) - 0.5 * np.isin(range(7), [_SATURDAY, _SUNDAY]))[:2]
    working = np.flatnonzero(~np.isin(days % 7, weekend))
    silent = np.flatnonzero(~traded[working])
    traded[np.isin(days % 7, weekend)] = False
    for start, stop in zip(*Stretches.of(silent, silent + 1), strict=True):
        if stop - start > LONGEST_HOLIDAY:
            traded[working[start:stop]] = True
    return days[traded]
