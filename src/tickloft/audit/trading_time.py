"""Trading time: a clock that runs only while bars are expected."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tickloft.kernels.order import Integers
from tickloft.market.calendars import Calendar
from tickloft.market.intervals import SECOND_NS


@dataclass(frozen=True)
class TradingClock:
    """A clock that runs during each [begin, end).

    Times and readings are all days or all seconds.
    """

    begins: Integers
    ends: Integers

    @staticmethod
    def of_days(days: Integers) -> TradingClock:
        return TradingClock(days, days + 1)

    @staticmethod
    def of_sessions(calendar: Calendar) -> TradingClock:
        begins, ends = (calendar.marks[:, side::2].ravel() // SECOND_NS for side in (0, 1))
        return TradingClock(begins[begins < ends], ends[begins < ends])

    @cached_property
    def _readings(self) -> Integers:
        """The clock's reading at each begin, and at the last end."""
        return np.append(0, (self.ends - self.begins).cumsum())

    def read(self, times: Integers) -> Integers:
        """How long the clock has run by each time."""
        at = self._stretch(times)
        begins = self.begins[at]
        into: Integers = times.clip(begins, self.ends[at]) - begins
        return self._readings[at] + into

    def time_of(self, readings: Integers) -> Integers:
        """When the clock, running, shows each reading."""
        at = self._readings.searchsorted(readings, "right") - 1
        return self.begins[at] + (readings - self._readings[at])

    def bins(self, times: Integers, step: int) -> tuple[Integers, Integers]:
        """The start and end of the bin of each time, counted from the clock's last start."""
        at = self._stretch(times)
        starts = times - (times - self.begins[at]) % step
        return starts, np.minimum(starts + step, self.ends[at])

    def began(self, times: Integers) -> Integers:
        """The clock's last start before each time."""
        return self.begins[self._stretch(times)]

    def _stretch(self, times: Integers) -> Integers:
        return np.maximum(self.begins.searchsorted(times, "right") - 1, 0)
