"""Which stretch of time a chart shows, and which intervals can fill it."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import polars as pl

from tickloft.kernels.resample import divides
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY_NS, Interval
from tickloft.market.schema import Shape
from tickloft.market.spans import Span, day_from_number, day_number
from tickloft.read.extents import extents_of
from tickloft.read.routes import needs_calendar
from tickloft.store.state import State
from tickloft.views.spans import stored_as

_LADDER = [*map(Interval.parse, "1m 5m 15m 30m 1h 2h 4h 1d 1w 1mo 3mo 12mo".split())]  # noqa: SIM905
_DAYS_IN = {"d": 1, "w": 7, "mo": 31}
# The least that a market is open: a share of all time, less one long weekend.
_OPEN_SHARE, _OPEN_DAYS_SHARE, LONG_WEEKEND_NS = 0.18, 0.66, 4 * DAY_NS
_INTRADAY_NS = 62 * DAY_NS  # over more than this, people expect days


class Window(NamedTuple):
    """[low, high), in UTC nanoseconds."""

    low: int
    high: int

    @property
    def length(self) -> int:
        return self.high - self.low

    def within(self, other: Window) -> Window:
        """The overlap or, where there is none, the nearest instant of `other`."""
        low = min(max(self.low, other.low), other.high - 1)
        return Window(low, max(min(self.high, other.high), low + 1))


def _hull(windows: Sequence[Window]) -> Window:
    return Window(min(low for low, _ in windows), max(high for _, high in windows))


def length_of(interval: Interval) -> int:
    if interval.intraday:
        return interval.nanoseconds
    return interval.count * _DAYS_IN[interval.unit] * DAY_NS


def time_for(bars: int, interval: Interval) -> int:
    """The nanoseconds in which a market has at least this many bars."""
    share = _OPEN_SHARE if interval.intraday else _OPEN_DAYS_SHARE if interval.unit == "d" else 1
    return int(bars * length_of(interval) / share) + LONG_WEEKEND_NS


class Stored:
    """What is stored of some symbols. Dates are trading days of the first one's calendar."""

    def __init__(self, state: State, symbols: Sequence[str]) -> None:
        known = state.instruments
        self._calendars = {name: known.calendar_of.get(known.key_of[name]) for name in symbols}
        self.calendar = get_calendar(self._calendars[symbols[0]] or "24/7")
        self._series = {name: held for name in symbols if (held := self._windows(state, name))}
        self.symbols = list(self._series)

    @property
    def whole(self) -> Window:
        return _hull([window for held in self._series.values() for window in held.values()])

    def lacking(self, interval: Interval) -> dict[str, str]:
        """The symbols that have no bars of an interval, and what each has stored instead."""
        return {
            symbol: ", ".join(str(shape.interval or shape.table) for shape in held)
            for symbol, held in self._series.items()
            if not self._sources(symbol, interval)
        }

    def window(self, span: Span, last: str | None) -> Window:
        """`last` is a length back from the end, such as `6mo`, or `ytd`."""
        whole, calendar = self.whole, self.calendar
        high = span.end.instant(calendar, last=True) + 1 if span.end else whole.high
        low = span.start.instant(calendar) if span.start else whole.low
        if last:
            low = self._back(Window(high - 1, high).within(whole).high, last)
        return Window(low, high).within(whole)

    def intervals(self) -> list[Interval]:
        """Those that every symbol has bars of at some time, finest first."""
        stored = {shape.interval for held in self._series.values() for shape in held}
        return [
            interval
            for interval in sorted({*_LADDER, *filter(None, stored)}, key=length_of)
            if all(self._sources(symbol, interval) for symbol in self.symbols)
        ]

    def reach(self, interval: Interval) -> Window:
        """Where any symbol has bars of this interval."""
        windows = [w for symbol in self.symbols for w in self._sources(symbol, interval)]
        return _hull(windows) if windows else self.whole

    def candidates(self, window: Window) -> list[Interval]:
        """The intervals that leave nothing in the window out, finest first."""
        known = self.intervals()
        found = [interval for interval in known if self._fills(window, interval)] or known
        days = [interval for interval in found if not interval.intraday]
        return days if days and window.length > _INTRADAY_NS else found

    def _fills(self, window: Window, interval: Interval) -> bool:
        for symbol, held in self._series.items():
            whole, has = _hull([*held.values()]), _hull(self._sources(symbol, interval))
            low, high = max(window.low, whole.low), min(window.high, whole.high)
            if low < high and (has.low > low or has.high < high):
                return False
        return True

    def _sources(self, symbol: str, interval: Interval) -> list[Window]:
        cuts = self._calendars[symbol] or not needs_calendar(interval)
        return [
            window
            for shape, window in self._series[symbol].items()
            if shape.interval == interval
            or ((cuts or shape.dated) and (not shape.interval or divides(shape.interval, interval)))
        ]

    def _windows(self, state: State, symbol: str) -> dict[Shape, Window]:
        found: dict[Shape, list[Window]] = {}
        for stored in stored_as(state, symbol):
            for shape, extent in extents_of(state, stored).items():
                found.setdefault(shape, []).append(self._days(shape, *extent))
        return {shape: _hull(windows) for shape, windows in found.items()}

    def _days(self, shape: Shape, first: int, last: int) -> Window:
        calendar = self.calendar
        if not shape.dated:
            first, last = (calendar.day_of(stamp * shape.unit_ns) for stamp in (first, last))
        return Window(calendar.day_start(first), calendar.day_start(last + 1))

    def _back(self, high: int, last: str) -> int:
        final = day_from_number(self.calendar.day_of(high - 1))
        if last == "ytd":
            return self.calendar.day_start(day_number(date(final.year, 1, 1)))
        length = Interval.parse(f"{int(last[:-1]) * 12}mo" if _is_years(last) else last)
        if length.intraday or length_of(length) > 2 * self.whole.length + 62 * DAY_NS:
            return high - length_of(length)
        before = pl.Series([final]).dt.offset_by(f"-{length}").to_physical().item()
        return self.calendar.day_start(before + 1)


def _is_years(text: str) -> bool:
    return text.endswith("y") and text[:-1].isdecimal() and len(text) < 6
