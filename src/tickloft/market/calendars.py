"""Trading calendars: which day an instant belongs to, and when that day's session runs.

Days count from 1970-01-01 and instants are UTC nanoseconds.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickloft.errors import UsageError
from tickloft.market.calendar_cache import cached_table
from tickloft.market.days import clock_day_start, day_from_number, weekday
from tickloft.market.intervals import DAY_NS

Ints = NDArray[np.int64]

_INT64 = np.iinfo(np.int64)


def date_of(day: int) -> date:
    return day_from_number(int(day))


@dataclass(frozen=True, eq=False, repr=False)
class Calendar:
    """One market's trading days, which cover all time without gaps, and their sessions.

    `days` and `marks` have one row for each session from `first_day` to `last_day`. A row of
    `marks` is the open, the start and end of each break, and the close. A session with fewer
    breaks than others has empty ones.

    A day without a session may be empty: where Friday night's trading counts as Monday's, Monday
    starts on Friday evening.
    """

    name: str  # for a user's own calendar, its whole definition on one line
    zone: str
    rollover: int  # seconds from local midnight to the start of the trading day; 0 or less
    week_start: int  # the weekday on which the market's week begins, from 0 for Monday
    first_day: int
    starts: Ints  # of each day from `first_day` to the day after `last_day`
    days: Ints
    marks: Ints

    @cached_property
    def opens(self) -> Ints:
        return self.marks[:, 0].copy()

    @cached_property
    def closes(self) -> Ints:
        return self.marks[:, -1].copy()

    @cached_property
    def week_lead(self) -> int:
        """How many days before its stamp a weekly bar begins: 0 or 1.

        Where Sundays have no session, trades on a Sunday are an early start to Monday's.
        """
        sundays = np.count_nonzero(weekday(self.days[-700:]) == 6)
        return int(self.week_start == 0 and sundays < 10)

    @property
    def last_day(self) -> int:
        return self.first_day + len(self.starts) - 2

    def day_start(self, day: int) -> int:
        """When this trading day begins, extended hours included.

        Days outside the calendar's years are worked out from the zone and the rollover.
        """
        index = day - self.first_day
        if 0 <= index < len(self.starts):
            return self.starts.item(index)
        return clock_day_start(self.zone, self.rollover, int(day))

    def day_of(self, ns: int) -> int:
        """The trading day that holds this instant."""
        if self.starts.item(0) <= ns < self.starts.item(-1):
            return int(self.starts.searchsorted(ns, "right")) - 1 + self.first_day
        day = int(ns) // DAY_NS + 1
        while ns < self.day_start(day):
            day -= 1
        return day

    def day_starts(self, days: NDArray[np.integer[Any]]) -> Ints:
        """`day_start` of each day, held within the range of 64 bits."""
        index = days.astype(np.int64) - self.first_day
        starts = self.starts.take(index, mode="clip")
        outside = (index < 0) | (index >= len(self.starts))
        if outside.any():
            distinct, inverse = np.unique(days[outside], return_inverse=True)
            found = [min(max(self.day_start(d), _INT64.min), _INT64.max) for d in distinct.tolist()]
            starts[outside] = np.array(found)[inverse]
        return starts

    def days_of(self, ns: Ints) -> Ints:
        """`day_of` each instant."""
        if not len(ns):
            return ns.astype(np.int64)
        first, last = self.day_of(ns.min()), self.day_of(ns.max())
        later_starts = self.day_starts(np.arange(first + 1, last + 1))
        return later_starts.searchsorted(ns, "right") + first

    def has_session(self, days: NDArray[np.integer[Any]]) -> NDArray[np.bool_]:
        """Whether the calendar has a session on each day."""
        found: NDArray[np.bool_] = self.days.take(self.days.searchsorted(days), mode="clip") == days
        return found

    def is_open(self, ns: Ints) -> NDArray[np.bool_]:
        """Whether each instant lies in regular hours."""
        marks_passed: Ints = self.marks.ravel().searchsorted(ns, "right")
        inside: NDArray[np.bool_] = marks_passed % 2 == 1
        return inside

    def sessions(self, first_day: int, last_day: int) -> slice:
        """Where the sessions of these days, both included, lie in the session arrays."""
        return slice(*self.days.searchsorted([first_day, last_day + 1]).tolist())

    def require_years(self, first_day: int, last_day: int) -> None:
        """Fail unless the sessions of all these days are known."""
        if first_day < self.first_day or last_day > self.last_day:
            outside = first_day if first_day < self.first_day else last_day
            raise UsageError(
                f"calendar {calendar_label(self.name)} knows the sessions from "
                f"{date_of(self.first_day)} to {date_of(self.last_day)}, not those of "
                f"{date_of(outside)}; narrow start and end, or read the stored interval with all "
                "hours"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return get_calendar, (self.name,)

    def __repr__(self) -> str:
        return f"Calendar({self.name!r})"


def get_calendar(name: str | os.PathLike[str]) -> Calendar:
    """The calendar of an `exchange_calendars` name or alias, of 24/7, FX or NSE, or of a file.

    Passing the result's `name` gives the same calendar again, without needing the file.
    """
    text = os.fspath(name) if isinstance(name, os.PathLike) else str(name)
    if text[-5:].lower() == ".toml":
        from tickloft.market.own_calendars import definition_in

        text = definition_in(text)
    return _named(text)


def calendar_label(name: str) -> str:
    """A calendar's name as it is shown: a user's own without its definition."""
    return name.partition(" {")[0]


@lru_cache(maxsize=256)
def _named(name: str) -> Calendar:
    table = cached_table(name)
    return Calendar(**table) if table["name"] == name else _named(table["name"])
