"""When a backtest rebalances, and how many of its bars make a year."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import Integers
from tickloft.market.calendars import Calendar
from tickloft.market.intervals import Interval
from tickloft.market.schema import Shape
from tickloft.read.as_of.timing import trading_days

_MONTHS_IN = {"q": 3, "y": 12}
_SESSIONS_A_YEAR, _DAYS_A_YEAR = 252, 365
_SATURDAY, _SUNDAY = 6, 7


class Clock(NamedTuple):
    """The length of a study's bars, and their calendar; 24/7 unless they share one."""

    interval: Interval
    calendar: Calendar

    def rebalances(self, times: Integers, every: str | int) -> Integers:
        """The positions of the last of these stamps in each period that another one follows."""
        if isinstance(every, int) and not isinstance(every, bool) and every > 0:
            return np.arange(0, len(times) - 1, every)
        length = self._period(every)
        days = trading_days(times, Shape.bars(self.interval), self.calendar)
        if length.intraday:
            opens = times[days.searchsorted(days)]
            since_open = (times - opens) * Shape.bars(self.interval).unit_ns
            ends = (np.diff(since_open // length.nanoseconds) != 0) | (np.diff(days) != 0)
            return np.flatnonzero(ends)
        if length.unit == "d":  # trading days
            return np.flatnonzero(np.diff(days))[length.count - 1 :: length.count]
        return np.flatnonzero(np.diff(period_starts(days, length, 0, self.calendar)))

    def periods_a_year(self, times: Integers) -> float:
        if self.interval.unit in ("w", "mo"):
            return (52 if self.interval.unit == "w" else 12) / self.interval.count
        days = trading_days(times, Shape.bars(self.interval), self.calendar)
        days = days[np.append(True, np.diff(days) != 0)]
        weekdays = set(pl.Series(days).cast(pl.Date).dt.weekday())
        sessions = _DAYS_A_YEAR if {_SATURDAY, _SUNDAY} <= weekdays else _SESSIONS_A_YEAR
        if self.interval.intraday:
            return sessions * len(times) / len(days)
        return sessions if self.interval.count == 1 else _DAYS_A_YEAR / self.interval.count

    def _period(self, every: object) -> Interval:
        if spelt := re.fullmatch(r"([1-9]\d?)?([qy])", str(every).lower()):
            return Interval(int(spelt[1] or 1) * _MONTHS_IN[spelt[2]], "mo")
        try:
            length = Interval.parse(str(every))
        except UsageError:
            raise UsageError(
                "`rebalance=` takes a period such as 1d, 1w, 1mo, 1q or 1y, or a number of bars, "
                f"not {every!r}"
            ) from None
        if length.usual_days < self.interval.usual_days:
            month = "; a month is 1mo" * (length.unit == "m")
            raise UsageError(
                f"a rebalance every {length} needs shorter bars than {self.interval}{month}"
            )
        return length
