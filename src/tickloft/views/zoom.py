"""Which range of time a chart shows, and which intervals can fill it."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import polars as pl

from tickloft.kernels.resample import divides
from tickloft.market.calendars import get_calendar
from tickloft.market.days import day_from_number, day_number
from tickloft.market.intervals import DAY_NS, Interval
from tickloft.market.schema import Shape
from tickloft.market.spans import Span
from tickloft.read.bars.routes import needs_calendar
from tickloft.read.extents import extents_of
from tickloft.store.state import State

_USUAL_INTERVALS = [*map(Interval.parse, "1m 5m 15m 30m 1h 2h 4h 1d 1w 1mo 3mo 12mo".split())]  # noqa: SIM905
# Any market is open for at least these shares of all time and of all days, but for a long weekend.
_OPEN_SHARE, _OPEN_DAYS_SHARE, _LONG_WEEKEND_NS = 0.18, 0.66, 4 * DAY_NS
_INTRADAY_NS = 62 * DAY_NS  # a longer range is shown in daily bars or coarser


class TimeRange(NamedTuple):
    """[low, high), in UTC nanoseconds."""

    low: int
    high: int

    @property
    def length(self) -> int:
        return self.high - self.low

    def within(self, other: TimeRange) -> TimeRange:
        """The overlap or, where there is none, the nearest instant of `other`."""
        low = min(max(self.low, other.low), other.high - 1)
        return TimeRange(low, max(min(self.high, other.high), low + 1))


def _enclosing(time_ranges: Sequence[TimeRange]) -> TimeRange:
    return TimeRange(min(low for low, _ in time_ranges), max(high for _, high in time_ranges))


def length_of(interval: Interval) -> int:
    """In nanoseconds. A month counts as 31 days."""
    return interval.nanoseconds if interval.intraday else interval.most_days * DAY_NS


def time_for_bars(bars: int, interval: Interval) -> int:
    """The nanoseconds in which a market has at least this many bars."""
    share = _OPEN_SHARE if interval.intraday else _OPEN_DAYS_SHARE if interval.unit == "d" else 1
    return int(bars * length_of(interval) / share) + _LONG_WEEKEND_NS


class StoredRanges:
    """When some symbols have prices. Dates are trading days of the first symbol's calendar."""

    def __init__(self, state: State, symbols: Sequence[str]) -> None:
        known = state.instruments
        self._calendars = {name: known.calendar_of.get(known.key_of[name]) for name in symbols}
        self.calendar = get_calendar(self._calendars[symbols[0]] or "24/7")
        self._series = {
            name: held for name in symbols if (held := self._series_ranges(state, name))
        }
        self.symbols = list(self._series)

    @property
    def whole(self) -> TimeRange:
        return _enclosing(
            [time_range for held in self._series.values() for time_range in held.values()]
        )

    def lacking(self, interval: Interval) -> dict[str, str]:
        """The symbols that have no bars of an interval, and what each has stored instead."""
        return {
            symbol: ", ".join(shape.name for shape in held)
            for symbol, held in self._series.items()
            if not self._source_ranges(symbol, interval)
        }

    def days_closed_in(self, symbol: str, time_range: TimeRange) -> list[int]:
        """The days on which a symbol's own market closed after `low`, and by `high`."""
        calendar = get_calendar(self._calendars[symbol] or "24/7")
        days: list[int] = calendar.days[
            slice(*calendar.closes.searchsorted(time_range, "right"))
        ].tolist()
        return days

    def asked(self, span: Span) -> TimeRange:
        """A span as it was given. An open side ends with the stored prices."""
        whole, calendar = self.whole, self.calendar
        high = span.end.instant(calendar, last=True) + 1 if span.end else whole.high
        low = span.start.instant(calendar) if span.start else whole.low
        return TimeRange(low, high)

    def time_range(self, span: Span, last: str | None) -> TimeRange:
        """`last` is a length back from the end, such as `6mo`, or `ytd`."""
        whole, (low, high) = self.whole, self.asked(span)
        if last:
            low = self._start_of_last(TimeRange(high - 1, high).within(whole).high, last)
        return TimeRange(low, high).within(whole)

    def intervals(self) -> list[Interval]:
        """The intervals in which every symbol has bars at some time, finest first."""
        stored = {shape.interval for held in self._series.values() for shape in held}
        return [
            interval
            for interval in sorted({*_USUAL_INTERVALS, *filter(None, stored)}, key=length_of)
            if all(self._source_ranges(symbol, interval) for symbol in self.symbols)
        ]

    def finest(self, symbol: str, interval: Interval, time_range: TimeRange) -> Interval:
        """The finest bars that make up a symbol's bars of `interval` in a range: days at most,
        unless `interval` is intraday."""
        for finer in self.intervals():
            if finer.intraday == interval.intraday and divides(finer, interval):
                held = self._source_ranges(symbol, finer)
                begins = max(time_range.low, _enclosing(self._source_ranges(symbol, interval)).low)
                if _enclosing(held).low <= begins:
                    return finer
        return interval

    def reach(self, interval: Interval) -> TimeRange:
        """From the first to the last bar of this interval that any symbol has."""
        time_ranges = [
            one for symbol in self.symbols for one in self._source_ranges(symbol, interval)
        ]
        return _enclosing(time_ranges) if time_ranges else self.whole

    def candidates(self, time_range: TimeRange) -> list[Interval]:
        """The intervals that cover all prices in the range, finest first."""
        known = self.intervals()
        found = [interval for interval in known if self._fills(time_range, interval)] or known
        days = [interval for interval in found if not interval.intraday]
        return days if days and time_range.length > _INTRADAY_NS else found

    def _fills(self, time_range: TimeRange, interval: Interval) -> bool:
        for symbol, held in self._series.items():
            whole, has = (
                _enclosing([*held.values()]),
                _enclosing(self._source_ranges(symbol, interval)),
            )
            low, high = max(time_range.low, whole.low), min(time_range.high, whole.high)
            if low < high and (has.low > low or has.high < high):
                return False
        return True

    def _source_ranges(self, symbol: str, interval: Interval) -> list[TimeRange]:
        derivable = self._calendars[symbol] or not needs_calendar(interval)
        return [
            time_range
            for shape, time_range in self._series[symbol].items()
            if shape.interval == interval
            or (
                (derivable or shape.dated)
                and (not shape.interval or divides(shape.interval, interval))
            )
        ]

    def _series_ranges(self, state: State, symbol: str) -> dict[Shape, TimeRange]:
        extents = extents_of(state, symbol).items()
        return {shape: self._whole_days(shape, *extent) for shape, extent in extents}

    def _whole_days(self, shape: Shape, first: int, last: int) -> TimeRange:
        calendar = self.calendar
        if not shape.dated:
            first, last = (calendar.day_of(stamp * shape.unit_ns) for stamp in (first, last))
        return TimeRange(calendar.day_start(first), calendar.day_start(last + 1))

    def _start_of_last(self, high: int, last: str) -> int:
        length = _as_interval(last) if last != "ytd" else None
        if length and (length.intraday or length_of(length) > 2 * self.whole.length + 62 * DAY_NS):
            return high - length_of(length)
        return self.calendar.day_start(day_before_last(self.calendar.day_of(high - 1), last) + 1)


def day_before_last(final: int, last: str) -> int:
    """The day from whose close a length such as `6mo` or `ytd` counts, if it ends on `final`."""
    day = day_from_number(final)
    if last == "ytd":
        return day_number(date(day.year, 1, 1)) - 1
    return int(pl.Series([day]).dt.offset_by(f"-{_as_interval(last)}").to_physical().item())


def _as_interval(length: str) -> Interval:
    is_years = length.endswith("y") and length[:-1].isdecimal() and len(length) < 6
    return Interval.parse(f"{int(length[:-1]) * 12}mo" if is_years else length)
