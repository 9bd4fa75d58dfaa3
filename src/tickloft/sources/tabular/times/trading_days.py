"""Finds the trading day, week or month that a stamp stands for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from tickloft.errors import Answer
from tickloft.market.calendars import Calendar, calendar_label
from tickloft.market.days import weekday
from tickloft.market.intervals import DAY, DAY_NS, HOUR_NS, MINUTE_NS, Interval
from tickloft.sources.tabular.times.cadence import Integers, commonest
from tickloft.sources.tabular.times.questions import (
    ENDS,
    PROVING_DAYS,
    STARTS,
    DoubtError,
)
from tickloft.sources.tabular.times.zones import to_utc, to_wall

_FRIDAY = 4
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_FIRST_MIDNIGHT = 11 * HOUR_NS  # in UTC: that of New Zealand, whose day begins first
_AFTER_ALL_OPENS = 15 * HOUR_NS  # no market's day session opens so late, on its own clock or UTC's


@dataclass(frozen=True)
class DayStamps:
    """The distinct stamps of daily or longer bars, and what is known about them."""

    wall: Integers  # as written; epoch numbers in `zone`, if there is one
    utc: Integers | None  # where the stamps state it
    interval: Interval
    calendar: Calendar | None
    zone: str | None = None  # from an option or the layout
    stamped: str | None = None  # from an option
    usually_stamped: str | None = None  # from the layout
    epoch: bool = False
    dated: bool = False  # whether the stamps are dates, and not midnights
    stored_days: int = 0  # by how many days the series' earlier inputs were moved

    def shift(self) -> int:
        """What to add to the stamps, so that each falls within its trading day."""
        clocked = self.wall % DAY_NS != 0
        if self.calendar and self.calendar.name == "24/7" and not self.dated:
            return self._round_the_clock()
        # A lone time among midnights is that of a day still under way.
        if clocked.sum() <= (clocked.size > 2):
            return self._of_dates()
        if self.stamped == "end":
            return -1
        clock = commonest(self.wall[clocked] % DAY_NS)
        # Move the usual stamp to 03:00 on the next day. The three hours allow for summer time.
        onward = DAY_NS + 3 * HOUR_NS - clock
        return onward if clock >= _FIRST_MIDNIGHT and self._are_eves(clocked, clock, onward) else 0

    def _instants(self, which: np.ndarray) -> Integers | None:
        if self.utc is not None:
            return np.asarray(self.utc[which])
        return None if self.zone is None else _placed(self.wall[which], self.zone)

    def _of_dates(self) -> int:
        """Dates are as written, unless they fit the sessions only a day later or earlier."""
        as_written = -1 if self.stamped == "end" and not self.dated else 0
        days, calendar = (self.wall + as_written) // DAY_NS, self.calendar
        if not calendar or self.interval != DAY:
            return as_written
        closed, market = closed_days(days, calendar), calendar_label(calendar.name)
        for step, side, other in ((1, "start", "end"), (-1, "end", "start")):
            if self.stamped == other:
                continue
            moved, way = closed_days(days + step, calendar), "later" if step == 1 else "earlier"
            if self.stored_days == step and moved <= closed:
                return as_written + step * DAY_NS
            stays = Answer("The dates are right as written", {"stamped": other})
            if self.stored_days == step and not self.stamped:
                raise DoubtError(
                    f"earlier inputs with these columns were moved a day {way}, but these dates "
                    f"fit the sessions of {market} as they are",
                    choices=[stays._replace(options={"stamped": other if self.dated else "start"})],
                )
            if days.size < PROVING_DAYS or closed <= 10 * moved:
                continue
            if self.stamped or (step == 1 and proves_a_day_later(days, calendar)):
                return as_written + step * DAY_NS
            moves = Answer(f"Each bar's trading day is a day {way}", {"stamped": side})
            raise DoubtError(
                f"its dates miss sessions of {market} that they would hit a day {way}",
                # `stamped="end"` would give a midnight to the day before it.
                choices=[moves, stays] if self.dated or step == -1 else [moves],
            )
        return as_written

    def _are_eves(self, which: np.ndarray, clock: int, onward: int) -> bool:
        """Whether these stamps, which lie late in their dates, begin the next day."""
        calendar, wall, instants = self.calendar, self.wall[which], self._instants(which)
        zone = calendar.zone if calendar else self.zone
        if instants is not None and zone and _are_midnights(instants, zone):
            return True
        days, side = wall // DAY_NS, self.stamped or self.usually_stamped
        closed = moved = 0
        if self.interval.unit != "mo":
            closed, moved = (closed_days(d, calendar) for d in (days, (wall + onward) // DAY_NS))
        if calendar:
            instants = _placed(wall, calendar.zone) if instants is None else instants
            possible = (
                commonest(calendar.days_of(instants.astype(np.int64)) - days) > 0
                # A date that was held as UTC midnight reads as the evening before in the Americas.
                or (_are_midnights(instants, "UTC") and (instants > wall).all())
                # Clock times without a zone may be the midnights of an eastern market, in UTC.
                or (
                    _begins_before_utc(calendar, days) and (closed > moved or self.stored_days == 1)
                )
            )
        else:
            may_start = side == "start" or (self.epoch and not zone)
            # Weekends, but never a Friday: the market's week seems to begin on Sunday evening.
            on_eves = closed and _FRIDAY not in weekday(days)
            possible = on_eves or (may_start and clock >= _AFTER_ALL_OPENS)
        if not possible:
            return False
        if self.stamped or (calendar and closed and _prove_eves(days, moved, calendar)):
            return True
        # Friday's close ends one week, and some vendors begin the next with it.
        weekly = calendar and self.interval.unit == "w"
        if moved and not (closed or weekly or self.stored_days):
            return False
        if side or (self.stored_days == 1 and moved <= closed):
            return side != "end"
        raise DoubtError(
            "its stamps lie late in their days, so each may end its day or begin the next"
            + "; `calendar=` names the market, and `tz=` its zone" * (not calendar),
            choices=[STARTS, ENDS],
        )

    def _round_the_clock(self) -> int:
        """The shift for 24/7. A bar goes under the UTC day of its end, so it is not seen early."""
        everything = np.ones(self.wall.size, bool)
        dates = not (self.wall % DAY_NS).any()
        instants = self.utc if dates else self._instants(everything)
        instants = self.wall if instants is None else instants
        offset, clock = commonest(instants - self.wall), commonest(instants % DAY_NS)
        if self.stamped == "end":
            return offset - 1
        if dates and offset <= 0:
            return 0
        if clock == 0 or clock >= DAY_NS - MINUTE_NS:
            return offset + (HOUR_NS if offset and not clock else 0)
        if (self.stamped or self.usually_stamped) == "start":
            return offset + DAY_NS + (HOUR_NS if clock < 2 * HOUR_NS else 0) - 1
        raise DoubtError(
            f"its stamps lie at {clock // HOUR_NS:02}:{clock // MINUTE_NS % 60:02} UTC, but the "
            "days of 24/7 begin at midnight, so each bar is stored under the day in which it ends",
            choices=[STARTS, ENDS],
        )


def proves_a_day_later(days: Integers, calendar: Calendar) -> bool:
    """Whether these dates were cut from UTC stamps, on a market whose day begins before UTC's.

    Elsewhere nothing explains dates that are a day early, and the calendar may be the wrong one.
    """
    return (
        closed_days(days, calendar) >= PROVING_DAYS
        and not closed_days(days + 1, calendar)
        and _begins_before_utc(calendar, days)
    )


def closed_days(days: Integers, calendar: Calendar | None) -> int:
    """How many of these days have no session, in the calendar's years. With none, the weekends."""
    if calendar is None:
        return int(np.count_nonzero(weekday(days) > _FRIDAY))
    known = days[(days >= calendar.first_day) & (days <= calendar.last_day)]
    return int(np.count_nonzero(~calendar.has_session(known)))


def week_shift(
    days: Integers, calendar: Calendar | None, stamped: str | None, usually_stamped: str | None
) -> int:
    """How many days to add to weekly stamps, so that each falls in the week in which it ends."""
    side = stamped or usually_stamped
    usual = commonest(weekday(days))
    into_week = (usual - (calendar.week_start if calendar else 0)) % 7
    always_open = calendar is not None and calendar.name == "24/7"
    if side == "end" or into_week == 0:
        return 0
    if calendar and into_week < 5:
        # A holiday moves a week's first or last session, and its stamp with it.
        before, after = range(-into_week, 0), range(1, 7 - into_week)
        for others in [before] if side else [before, after]:
            if not calendar.has_session(np.add.outer(days[weekday(days) == usual], others)).any():
                return 0
    if stamped or (side and into_week == 6):
        return 7 - into_week
    closes = (into_week == 4 or usual == _FRIDAY) and not side
    if into_week < 6 and not always_open and (closes or days.size < 3):
        return 0
    raise DoubtError(
        f"its weeks are stamped with {_WEEKDAYS[usual]}s, and each bar is stored under the week "
        "in which it ends",
        choices=[STARTS, ENDS],
    )


def _prove_eves(days: Integers, moved_closed: int, calendar: Calendar) -> bool:
    """Whether days fit the sessions when moved, or at least give each week its last session."""
    as_written, moved = (
        np.count_nonzero(calendar.has_session(each) & ~calendar.has_session(each + 1))
        for each in (days, days + 1)
    )
    fit = not moved_closed and days.size >= PROVING_DAYS
    return fit or (not as_written and int(moved) >= PROVING_DAYS)


def _begins_before_utc(calendar: Calendar, days: Integers) -> bool:
    return calendar.day_start(int(days[0])) < int(days[0]) * DAY_NS


def _placed(wall: Integers, zone: str) -> Integers:
    return to_utc(pl.Series(wall), zone).fill_null(pl.Series(wall)).to_numpy()


def _are_midnights(instants: Integers, zone: str) -> bool:
    return not commonest(to_wall(pl.Series(instants), zone).to_numpy() % DAY_NS)
