"""Turns stamps as written into the instants that are stored."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from tickloft.market.calendars import Calendar
from tickloft.market.intervals import DAY_NS, HOUR_NS, MINUTE_NS, Interval
from tickloft.market.schema import Shape
from tickloft.sources.feed import SOURCE
from tickloft.sources.tabular.table import UTC, WALL
from tickloft.sources.tabular.times.bar_ends import (
    at_opens,
    bar_starts,
    end_a_moment_early,
    has_auction_bars,
)
from tickloft.sources.tabular.times.nights import dated_by_session, has_evenings, on_their_evenings
from tickloft.sources.tabular.times.proving import SessionTests
from tickloft.sources.tabular.times.questions import (
    ENDS,
    PROVING_DAYS,
    STARTS,
    DoubtError,
    zone_answers,
)
from tickloft.sources.tabular.times.reading import Positions, Reading
from tickloft.sources.tabular.times.repeated_hour import LATER, clock_text, place_by_order
from tickloft.sources.tabular.times.stamps import as_nanoseconds
from tickloft.sources.tabular.times.zones import to_utc, to_wall

# Takes rows, a mask of the bad ones and a function for the cause. Fails, or gives the good rows.
Reject = Callable[[pl.DataFrame, pl.Series, Callable[[int], str]], pl.DataFrame]
_USUAL_ZONES = ("UTC", "America/New_York", "America/Chicago", "Europe/London", "Asia/Kolkata")


class Timeline:
    """Places one table's stamps. Chunks have `WALL`, `symbol`, `SOURCE`, `LINE`, maybe `UTC`."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._tests = reading, SessionTests(reading, None)
        self._nights_of: set[Calendar] = set()  # the markets whose nights are dated by session
        self._auctions_of: set[Calendar] = set()  # the markets whose auctions have their own bars
        self._at_end = self._zone_claimed = False
        self.zones_used = reading.zones_used

    @property
    def has_auctions(self) -> bool:
        return bool(self._auctions_of or (self._at_end and self._reading.table.layout.auction_at))

    def _zones(self, rows: pl.DataFrame) -> dict[str, Positions]:
        """Each zone's rows."""
        if self._reading.zone:
            self.zones_used.add(self._reading.zone)
            return {self._reading.zone: slice(None)}
        zones: dict[str, Positions] = {}
        for calendar, positions in self._reading.calendars(rows).items():
            if calendar is None:
                raise DoubtError(
                    "its clock times have no offset; give their market with `calendar=`, or any "
                    "zone's name with `tz=`",
                    choices=zone_answers(*_USUAL_ZONES),
                )
            earlier = zones.get(calendar.zone)
            zones[calendar.zone] = positions if earlier is None else np.r_[earlier, positions]
        self.zones_used.update(zones)
        return zones

    def settle(self, rows: pl.DataFrame, shape: Shape) -> None:
        """Decide from the first chunk the zone of the stamps, and which side of a bar they mark."""
        reading, layout, interval = self._reading, self._reading.table.layout, shape.interval
        length = interval.nanoseconds if interval and interval.intraday else None
        if length and not reading.stamped:
            if re.fullmatch(layout.stamped_at_end or "", str(interval)):
                reading.stamped = "end"
            elif layout.stamped == "start" and not end_a_moment_early(rows[WALL]):
                reading.stamped = "start"
        tested = rows.height and not reading.table.is_export
        if tested:
            reading.recall(rows, shape)
        if layout.claimed_zone and not reading.zone:
            reading.zone, self._zone_claimed = layout.claimed_zone, True
        if tested and not shape.dated and rows[WALL].dtype != pl.Date:
            if length and not (length % MINUTE_NS or reading.stamped):
                self._settle_last_seconds(rows[WALL])
            reading.take_stated_zone(rows)
            self._settle_nights(rows)
            self._tests = SessionTests(reading, length)
            self._tests.first(rows := self._with_nights_dated(rows))
        self._at_end = bool(length) and reading.stamped == "end"
        if length and self._at_end and tested:
            for calendar, positions in reading.calendars(rows).items():
                if calendar and has_auction_bars(
                    self._instants(rows[positions], calendar), calendar, length
                ):
                    self._auctions_of.add(calendar)

    def _settle_last_seconds(self, wall: pl.Series) -> None:
        """No bar of whole minutes starts at second 59, but a stray stamp may lie there."""
        if not end_a_moment_early(wall):
            return
        if wall.n_unique() < PROVING_DAYS:
            raise DoubtError(
                "its stamps lie at second 59, as ends of bars do", choices=[ENDS, STARTS]
            )
        self._reading.take_as_ends("whole minutes")

    def check_seasons(self, rows: pl.DataFrame) -> None:
        self._tests.later(self._with_nights_dated(rows))

    def _instants(self, rows: pl.DataFrame, calendar: Calendar) -> pl.Series:
        """Good enough for a test: a time that the clocks skipped or repeated may be an hour off."""
        wall = as_nanoseconds(rows[WALL])
        placed = to_utc(wall, self._reading.zone or calendar.zone).fill_null(wall)
        return rows[UTC].fill_null(placed) if UTC in rows else placed

    def _end_at_opens(self, rows: pl.DataFrame, earlier: int = 0) -> pl.Series:
        """Which bars end as trading begins, or this long after that."""
        if clock := self._reading.table.layout.auction_at:
            minutes = (as_nanoseconds(rows[WALL]) - earlier) % DAY_NS // MINUTE_NS
            return minutes == 60 * clock.hour + clock.minute
        found = np.zeros(len(rows), bool)
        for calendar, positions in self._reading.calendars(rows).items():
            if calendar and calendar in self._auctions_of:
                found[positions] = at_opens(
                    self._instants(rows[positions], calendar) - earlier, calendar
                )
        return pl.Series(found)

    def _settle_nights(self, rows: pl.DataFrame) -> None:
        if UTC in rows:
            return
        for calendar, positions in self._reading.calendars(rows).items():
            if not calendar or self._reading.zone not in (None, calendar.zone):
                continue
            own = rows[positions]
            if not has_evenings(calendar, own[WALL][0] // DAY_NS):
                continue
            symbols = own["symbol"].cast(pl.Categorical).to_physical()
            series = own[SOURCE].cast(pl.Int64) * 2**32 + symbols
            shown = dated_by_session(own[WALL].to_numpy(), series.to_numpy(), calendar)
            if shown or (shown is None and "nights" in self._reading.recalled):
                self._nights_of.add(calendar)
                self._reading.learnt["nights"] = ""
                self._reading.remark(
                    "night sessions carry the date of their trading day, and were moved"
                )

    def _with_nights_dated(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not self._nights_of or rows.is_empty():
            return rows
        wall = as_nanoseconds(rows[WALL]).to_numpy().copy()
        for calendar, positions in self._reading.calendars(rows).items():
            if calendar and calendar in self._nights_of:
                wall[positions] = on_their_evenings(wall[positions], calendar)
        return rows.with_columns(pl.Series(WALL, wall))

    def unsettled_tail(self, rows: pl.DataFrame, interval: Interval | None) -> int:
        """How many last rows need the next chunk: those of a repeated hour, or of an auction."""
        if rows.is_empty() or rows[WALL].dtype == pl.Date:
            return 0
        zone = None if UTC in rows else next(iter(self._zones(rows.tail(1))))
        if zone and to_utc(rows[WALL].tail(1), zone, "null").has_nulls():
            waiting = to_utc(rows[WALL], zone, "null").is_null()
        elif interval and self.has_auctions:
            rows = self._with_nights_dated(rows)
            waiting = self._end_at_opens(rows) | self._end_at_opens(rows, interval.nanoseconds)
        else:
            return 0
        return int(waiting.reverse().cum_min().sum())

    def with_instants(self, rows: pl.DataFrame, shape: Shape, reject: Reject) -> pl.DataFrame:
        """The rows with `time` in UTC, which for a bar is its start."""
        rows = self._with_nights_dated(rows)
        if rows.height and (UTC not in rows or rows[UTC].has_nulls()):
            rows = self._localised(rows, shape, reject)
        instants = rows[UTC] if UTC in rows else as_nanoseconds(rows[WALL])
        if self._zone_claimed:
            self._check_weekly_close(instants)
        if shape.interval and self._at_end:
            starts = bar_starts(instants, rows, shape.interval.nanoseconds)
            if self.has_auctions and len(rows):
                auctions = self._end_at_opens(rows)
                if not self._reading.table.layout.auction_at and "high" in rows and "low" in rows:
                    auctions &= rows["high"].eq_missing(rows["low"])  # an auction has one price
                starts = instants.zip_with(auctions, starts)
            instants = starts
        if shape.unit_ns > 1:
            instants //= shape.unit_ns
        return rows.hstack([instants.cast(shape.time_type).alias("time")])

    def _check_weekly_close(self, instants: pl.Series) -> None:
        """A clock that follows summer time, read as a fixed one, trades on after Friday's close."""
        fixed, moving = str(self._reading.zone), "America/New_York"
        hours = (instants // HOUR_NS).unique() * HOUR_NS
        as_fixed, as_moving = (
            to_wall(hours, zone).cast(pl.Datetime("ns")) for zone in (moving, fixed)
        )
        if (
            (as_fixed.dt.weekday() == 5) & (as_fixed.dt.hour() == 17) & (as_moving.dt.hour() == 16)
        ).any():
            raise DoubtError(
                f"its vendor states the zone {fixed}, but it would then trade after the week's "
                "close in summer, at 17:00 in New York",
                choices=zone_answers(moving, fixed),
            )

    def _localised(self, rows: pl.DataFrame, shape: Shape, reject: Reject) -> pl.DataFrame:
        wall = as_nanoseconds(rows[WALL])

        def convert(ambiguous: str) -> pl.Series:
            result = wall.clone()
            for zone, positions in zones.items():
                if isinstance(positions, slice):
                    result = to_utc(wall, zone, ambiguous)
                else:
                    result.scatter(positions, to_utc(wall.gather(positions), zone, ambiguous))
            return rows[UTC].fill_null(result) if UTC in rows else result

        zones = self._zones(rows)
        utc = convert("null")
        if not utc.has_nulls():
            return rows.with_columns(utc.alias(UTC))
        rows = rows.with_columns(convert("earliest").alias(UTC), convert("latest").alias(LATER))
        rows = reject(
            rows,
            rows[UTC].is_null(),
            lambda at: (
                f"{clock_text(wall[at])} does not exist in {' or '.join(zones)}, as the "
                "clocks went forward; check `tz=`"
            ),
        )
        return place_by_order(self._reading.table, rows, repeats=shape.interval is None).drop(LATER)
