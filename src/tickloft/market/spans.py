"""The `start` and `end` of a read, and what they mean for each calendar."""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

from tickloft.errors import UsageError
from tickloft.market.days import day_number
from tickloft.market.intervals import DAY_NS

if TYPE_CHECKING:
    from tickloft.market.calendars import Calendar
    from tickloft.market.schema import Shape

Moment = str | date | datetime

# Beyond any stamp that a table holds, yet within 64 bits.
EARLIEST = -(2**63) + 1
LATEST = 2**63 - 1

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_OR_MONTH = re.compile(r"(\d{4})(?:-(\d\d))?")
# `fromisoformat` takes any character between the date and the time, a digit included, and so would
# read a count of seconds since 1970 as a day in the 1700s.
_STARTS_WITH_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d{8}|\d{4}-?W\d\d(-?\d)?)($|[^\d.])")
_SUB_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")


class Bound(NamedTuple):
    """A whole day, or a clock time on it."""

    day: int
    clock: datetime | None = None
    nanoseconds: int = 0

    @staticmethod
    def parse(moment: Moment, *, last: bool = False) -> Bound:
        """A year or month stands for its first day or, with `last`, its last."""
        if type(moment) is date:  # the usual case, tested first since every read comes here
            return Bound(day_number(moment))
        if isinstance(moment, date) and moment != moment:  # pandas' NaT passes for a datetime
            raise UsageError(f"{moment!r} is not a date or time; None leaves that side open")
        if isinstance(moment, datetime):
            return Bound(day_number(moment), moment, getattr(moment, "nanosecond", 0))
        if isinstance(moment, date):
            return Bound(day_number(moment))
        text = str(moment).strip()
        try:
            if period := _YEAR_OR_MONTH.fullmatch(text):
                return Bound(_period_edge(int(period[1]), period[2], last))
            if not (day := _STARTS_WITH_DATE.match(text)):
                raise ValueError(text)
            if day[1] == text:
                return Bound(day_number(date.fromisoformat(text)))
            clock = datetime.fromisoformat(text)
        except ValueError:
            raise UsageError(
                f"{moment!r} is not a date or time; write 2024-03-08 or 2024-03-08T14:30:00Z"
            ) from None
        nanos = _SUB_MICROSECONDS.search(text)
        return Bound(day_number(clock), clock, int(nanos[1].ljust(3, "0")) if nanos else 0)

    def instant(self, calendar: Calendar | None = None, *, last: bool = False) -> int:
        """UTC nanoseconds. A day gives its first instant or, with `last`, its last."""
        if self.clock is None:
            day = self.day + last
            return (calendar.day_start(day) if calendar else day * DAY_NS) - last
        zone = self.clock.tzinfo or (ZoneInfo(calendar.zone) if calendar else UTC)
        clock = datetime.combine(self.clock.date(), self.clock.time(), zone)
        return (clock - _EPOCH) // timedelta(microseconds=1) * 1000 + self.nanoseconds


def _period_edge(year: int, month: str | None, last: bool) -> int:
    number = int(month) if month else 12 if last else 1
    first = date(year, number, 1)
    if not last:
        return day_number(first)
    return day_number(date(year + number // 12, number % 12 + 1, 1)) - 1


class Span(NamedTuple):
    """From `start` to `end`, both included. None leaves that side open."""

    start: Bound | None = None
    end: Bound | None = None

    @staticmethod
    def parse(start: Moment | None, end: Moment | None) -> Span:
        first = None if start is None else Bound.parse(start)
        last = None if end is None else Bound.parse(end, last=True)
        if first and last and _is_after(first, last):
            raise UsageError(f"start ({start}) is after end ({end})")
        return Span(first, last)

    def in_zone(self, zone: ZoneInfo) -> Span:
        """This span, with `zone` given to each clock time that has no zone of its own."""

        def placed(bound: Bound | None) -> Bound | None:
            if bound is None or bound.clock is None or bound.clock.tzinfo:
                return bound
            return bound._replace(clock=datetime.combine(bound.clock, bound.clock.time(), zone))

        return Span(placed(self.start), placed(self.end))

    def limits(self, shape: Shape, calendar: Calendar | None = None) -> tuple[int, int]:
        """The first stamp within the span and the first after it, in the shape's units."""
        start, end = self
        if shape.dated:
            return start.day if start else EARLIEST, end.day + 1 if end else LATEST
        low = -(-start.instant(calendar) // shape.unit_ns) if start else EARLIEST
        high = end.instant(calendar, last=True) // shape.unit_ns + 1 if end else LATEST
        return min(max(low, EARLIEST), LATEST), min(max(high, EARLIEST), LATEST)


def _is_after(first: Bound, last: Bound) -> bool:
    if first.clock and last.clock and bool(first.clock.tzinfo) == bool(last.clock.tzinfo):
        return first.instant() > last.instant()
    # A trading day can begin on the date before it, so a clock time is allowed a day's slack.
    return first.day > last.day + bool(first.clock or last.clock)
