"""Builds the arrays of each calendar: an exchange's, a round-the-clock one or a user's own."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickloft.errors import UsageError
from tickloft.market.days import clock_day_start, weekday
from tickloft.market.own_calendars import OwnCalendar

Ints = NDArray[np.int64]
Fields = dict[str, Any]

# For calendars that set no bounds of their own.
_FIRST, _LAST = (int(np.datetime64(day).astype(np.int64)) for day in ("1900-01-01", "2099-12-31"))
_ALIASES = {"NSE": "XBOM", "XNSE": "XBOM", "FOREX": "FX", "CRYPTO": "24/7"}


def canonical_name(name: str) -> str:
    """The one spelling under which a calendar is stored."""
    if name.endswith("}"):
        return OwnCalendar.from_line(name).line
    upper = _ALIASES.get(name.upper(), name.upper())
    if upper in ("24/7", "FX"):
        return upper
    import exchange_calendars

    known = {known.upper(): known for known in exchange_calendars.get_calendar_names()}
    if upper not in known:
        near = difflib.get_close_matches(upper, [*known, *_ALIASES, "FX"])
        hint = "use one like XNYS, 24/7 or FX, or the path of a .toml file"
        hint = f"did you mean {' or '.join(near)}?" if near else hint
        raise UsageError(f"calendar {name!r} is not known; {hint}")
    return str(exchange_calendars.resolve_alias(known[upper]))


def build_table(name: str, table_of: Callable[[str], Fields]) -> Fields:
    """The fields of the `Calendar` with this canonical name.

    `table_of` gives the fields of an exchange's calendar, whose holidays a user's may follow.
    """
    if name.endswith("}"):
        own = OwnCalendar.from_line(name)
        return _own_table(own, table_of(own.holidays_of) if own.holidays_of else None)
    if name == "24/7":
        return _round_the_clock(name, "UTC", 0, days_a_week=7)
    if name == "FX":
        return _round_the_clock(name, "America/New_York", -7 * 3600, days_a_week=5)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return _exchange_table(name)


def _week_start(days: Ints) -> int:
    """The weekday after the market's weekend, from 0 for Monday. Monday if it has no weekend."""
    sessions = np.bincount(weekday(days), minlength=7)
    resting = np.flatnonzero(sessions < sessions.max() / 10)
    return int(resting[-1] + 1) % 7 if len(resting) else 0


def _instants(zone: str, seconds: int, days: Ints) -> Ints:
    """When the zone's clocks stand `seconds` from the midnight that starts each day."""
    return np.array([clock_day_start(zone, seconds, day) for day in days.tolist()], np.int64)


def _table(
    name: str, zone: str, rollover: int, first: int, last: int, days: Ints, marks: Ints
) -> Fields:
    # Each day is widened to hold its whole session, since past hours may differ from today's.
    starts, index = _instants(zone, rollover, np.arange(first, last + 2)), days - first
    starts[index + 1] = np.maximum(starts[index + 1], marks[:, -1])
    starts[index] = np.minimum(starts[index], marks[:, 0])
    starts = np.minimum.accumulate(starts[::-1])[::-1]
    return {
        "name": name,
        "zone": zone,
        "rollover": rollover,
        "week_start": _week_start(days),
        "first_day": first,
        "starts": starts.copy(),
        "days": days,
        "marks": np.minimum(marks, starts[index + 1, None]),
    }


def _round_the_clock(name: str, zone: str, rollover: int, days_a_week: int) -> Fields:
    days = np.arange(_FIRST, _LAST + 1)
    days = days[weekday(days) < days_a_week]
    marks = np.column_stack([_instants(zone, rollover, day) for day in (days, days + 1)])
    return _table(name, zone, rollover, _FIRST, _LAST, days, marks)


def _exchange_table(name: str) -> Fields:
    import exchange_calendars

    kind = type(exchange_calendars.get_calendar(name))
    first, last = (
        np.datetime64(default, "D") if bound is None else np.datetime64(bound.date())
        for bound, default in ((kind.bound_min(), _FIRST), (kind.bound_max(), _LAST))
    )
    source = kind(start=str(first), end=str(last))
    schedule = source.schedule
    if first < np.datetime64("1970") and source.regular_holidays is not None:
        # pandas applies recurring holidays only from 1970 unless it is asked for earlier ones.
        holidays = source.regular_holidays.holidays(str(first), "1969-12-31")
        schedule = schedule[~schedule.index.isin(holidays)]

    days = schedule.index.to_numpy("datetime64[D]").astype(np.int64)
    opens, break_starts, break_ends, closes = (
        schedule[column].to_numpy("datetime64[ns]").astype(np.int64)
        for column in ("open", "break_start", "break_end", "close")
    )
    closes = np.maximum(opens, closes)
    has_break = (opens < break_starts) & (break_starts < break_ends) & (break_ends < closes)
    breaks = [np.where(has_break, edge, closes) for edge in (break_starts, break_ends)]
    marks = np.column_stack([opens, *(breaks if has_break.any() else []), closes])

    opening = source.open_times[-1][1]
    rollover = opening.hour * 3600 + opening.minute * 60 - 86_400 if source.open_offset else 0
    bounds = int(first.astype(np.int64)), int(last.astype(np.int64))
    return _table(name, str(source.tz), rollover, *bounds, days, marks)


def _own_table(own: OwnCalendar, base: Fields | None) -> Fields:
    first = base["first_day"] if base else _FIRST
    last = first + len(base["starts"]) - 2 if base else _LAST
    every_day = np.arange(first, last + 1)
    working = every_day[np.isin(weekday(every_day), own.weekdays)]
    days = np.setdiff1d(np.intersect1d(working, base["days"]) if base else working, own.holidays)
    days = np.union1d(days, every_day[np.isin(every_day, list(own.special))])
    if not len(days):
        raise UsageError(f"calendar {own.label} has no session on any day")

    width = max(map(len, [own.hours, *own.special.values()]))

    def marks_of(hours: list[int], on: Ints) -> Ints:
        padded = hours + hours[-1:] * (width - len(hours))
        return np.column_stack([_instants(own.zone, clock, on) for clock in padded])

    marks = marks_of(own.hours, days)
    for row in np.flatnonzero(np.isin(days, list(own.special))).tolist():
        marks[row] = marks_of(own.special[days.item(row)], days[row : row + 1])
    if own.night:
        eves = np.append(days[0] - 1, days[:-1])
        night = np.column_stack([_instants(own.zone, clock, eves) for clock in own.night])
        # Every row of marks has the same width, so a session with no night gets an empty stretch at
        # its close instead.
        no_night = np.column_stack([marks, marks[:, -1], marks[:, -1]])
        after_holiday = working.searchsorted(days) - working.searchsorted(eves, "right") > 0
        skipped = after_holiday & (not own.nights_before_holidays)
        marks = np.where(skipped[:, None], no_night, np.column_stack([night, marks]))
    return _table(own.line, own.zone, own.rollover, first, last, days, marks)
