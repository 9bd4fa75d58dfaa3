"""Settles the zone and the side of a table's intraday stamps by its markets' sessions.

The plain reading stands unless something casts doubt on it. Another is then taken if the sessions
prove it, and is otherwise a question.
"""

from __future__ import annotations

from collections import Counter

import numpy as np
import polars as pl

from tickloft.market.calendars import Calendar, calendar_label
from tickloft.market.intervals import DAY_NS, HOUR_NS, MINUTE_NS
from tickloft.sources.tabular.table import UTC, WALL
from tickloft.sources.tabular.times import session_fit as fit
from tickloft.sources.tabular.times.questions import (
    ENDS,
    PROVING_DAYS,
    STARTS,
    DoubtError,
    offset_text,
    zone_answers,
)
from tickloft.sources.tabular.times.reading import Positions, Reading
from tickloft.sources.tabular.times.session_fit import Activity, Hours, Integers
from tickloft.sources.tabular.times.stamps import as_nanoseconds
from tickloft.sources.tabular.times.zones import to_utc, to_wall

Group = tuple[int, Calendar, Positions]  # the rows of one market in one file


class _SlightDoubtError(DoubtError):
    """A doubt that is dropped if other files, or the stored series, bear out the plain reading."""


class SessionTests:
    """Tests one table, whose bars have this `length`. What is proven goes into its `Reading`."""

    def __init__(self, reading: Reading, length: int | None) -> None:
        self._reading, self._length = reading, length
        self._tests_zones = False
        self._days_tested: Counter[tuple[Calendar, int]] = Counter()  # by market and season

    def first(self, rows: pl.DataFrame) -> None:
        """Files that are read as one table are proven together, as each may hold a single day."""
        reading = self._reading
        groups = [(n, c, part) for n, c, part in reading.groups(rows) if c and c.name != "24/7"]
        if not groups or (UTC in rows and rows[UTC].has_nulls()):
            return
        doubts, plain = self._doubts(rows, _unlike_groups(rows, groups))
        if doubts and len(groups) > 1:
            doubts, plain = self._doubts(rows, groups)
        if plain and not doubts:
            if not (reading.zone or UTC in rows):
                reading.learnt["local"] = ""
        elif doubts and not plain and self._prove(rows):
            self.first(rows)
        elif doubt := next(iter(doubts.values()), None) or self._of_other_series(rows, groups):
            # A thin file shows nothing, so it shares the question unless some file is plain.
            doubt.sources = doubts.keys() if plain else {source for source, _, _ in groups}
            raise doubt

    def later(self, rows: pl.DataFrame) -> None:
        """A later chunk may be the first to reach summer or winter."""
        if not self._tests_zones or rows.is_empty() or self._reading.zone == "UTC":
            return
        clocks = as_nanoseconds(rows[WALL])
        first, last = pl.Series([clocks.min(), clocks.max()]) // DAY_NS
        for calendar, part in self._reading.calendars(rows).items() if first < last else ():
            if calendar and calendar.name != "24/7":
                seasons = set(self._seasons(np.arange(first, last + 1), calendar))
                if any(self._days_tested[calendar, each] < PROVING_DAYS for each in seasons):
                    activity = Activity.of(clocks.to_frame()[part][WALL], rows[part], self._length)
                    self._test_zone(activity, calendar, fit.SUMMER_TIME)

    def _prove(self, rows: pl.DataFrame) -> bool:
        """Take a reading that all of the markets prove. What was said or stored is not changed."""
        reading = self._reading
        markets = [
            (Activity.of(rows[part][UTC if UTC in rows else WALL], rows[part], self._length), each)
            for each, part in reading.calendars(rows).items()
            if each
        ]
        assumed = not (UTC in rows or reading.zone or "local" in reading.recalled)
        if assumed and all(fit.proves_utc(*market) for market in markets):
            reading.zone = reading.learnt["tz"] = "UTC"
            reading.remark(
                "the clock times fit the market's sessions only in UTC, and were read so"
            )
            return True
        placed = ((each.placed_in(self._zone(rows, market)), market) for each, market in markets)
        if self._length and not reading.stamped and all(fit.proves_ends(*each) for each in placed):
            reading.take_as_ends("the market's sessions")
            reading.learnt["stamped"] = "end"
            return True
        return False

    def _of_other_series(self, rows: pl.DataFrame, groups: list[Group]) -> DoubtError | None:
        """The question for stamps that show nothing, if others with this header had to be moved."""
        reading, stored = self._reading, self._reading.stored
        is_new = stored.has_notes and not stored.intervals(rows["symbol"].unique())
        in_utc, at_end = (
            is_new and stored.others_have(reading.mark, habit)
            for habit in ("tz=UTC", "stamped=end")
        )
        in_utc &= "local" not in reading.recalled
        if not (reading.zone or UTC in rows) and (in_utc or reading.recalled.get("tz") == ""):
            choices = zone_answers("UTC", *(calendar.zone for _, calendar, _ in groups))
        elif at_end and self._length and not reading.stamped:
            choices = [ENDS, STARTS]
        else:
            return None
        return DoubtError(
            "the stamps of an earlier input with these columns had to be moved to fit the "
            "calendar, and these are too few to tell",
            choices=choices,
        )

    def _doubts(
        self, rows: pl.DataFrame, groups: list[Group]
    ) -> tuple[dict[int, DoubtError], bool]:
        """Each file's doubt, and whether any file bears out the present reading."""
        doubts, plain = {}, False
        for source, calendar, positions in groups:
            try:
                plain |= self._bears_out(rows[positions], calendar)
            except DoubtError as doubt:
                doubts[source] = doubt
        stored = self._reading.stored.intervals(rows["symbol"].unique()) if doubts else ()
        if plain or any(interval.intraday for interval in stored):
            doubts = {n: d for n, d in doubts.items() if not isinstance(d, _SlightDoubtError)}
        return doubts, plain

    def _zone(self, rows: pl.DataFrame, calendar: Calendar) -> str:
        return "UTC" if UTC in rows else self._reading.zone or calendar.zone

    @property
    def _zone_said(self) -> bool:
        return bool(self._reading.zone) and not self._reading.recalled.get("tz")

    def _bears_out(self, rows: pl.DataFrame, calendar: Calendar) -> bool:
        """Whether the stamps show the present reading to be right. Raises if they cast doubt."""
        reading, length, zone = self._reading, self._length, self._zone(rows, calendar)
        tests_side = length and not (reading.stamped and "stamped" not in reading.recalled)
        # A zone that is said is tested only for its summer time, which long bars cannot show.
        tests_zone = UTC not in rows and not (
            self._zone_said and (zone == "UTC" or (length or 0) > HOUR_NS)
        )
        self._tests_zones |= tests_zone
        if reading.zone and not (tests_zone or tests_side):
            return True
        stamps = rows[UTC if UTC in rows else WALL]
        if length and reading.stamped != "end" and _spans_sessions(stamps, length, zone, calendar):
            return True
        clocks = Activity.of(stamps, rows, length)
        shown = not tests_zone or self._test_zone(clocks, calendar, fit.ANY_ZONE) or reading.zone
        says_utc = UTC in rows and not reading.zone and rows[WALL][0] == rows[UTC][0]
        if says_utc and fit.looks_local(clocks, calendar):
            raise DoubtError(
                f"its stamps say UTC, but fit the sessions of {calendar_label(calendar.name)} only "
                f"as {calendar.zone} time; if they are that, write them without an offset",
                choices=zone_answers("UTC"),
            )
        side_shown = not tests_side or self._test_side(clocks.placed_in(zone), calendar)
        return bool(shown and side_shown)

    def _test_side(self, bars: Activity, calendar: Calendar) -> bool:
        """Whether the series, or bars at the opens, tell the side. Raises if it is in doubt."""
        reading, market = self._reading, calendar_label(calendar.name)
        if reading.stamped == "end":
            if not fit.looks_like_starts(bars, calendar):
                return True
            raise DoubtError(
                "earlier inputs with these columns were stamped at the ends of bars, but these "
                f"stamps fit the sessions of {market} as starts",
                choices=[STARTS, ENDS],
            )
        shown = fit.sides_shown(bars, calendar)
        doubted = shown.ends > shown.starts and len(bars.stamps) >= 4
        # A series that was said to have starts is asked again only against a proof.
        if doubted and (not reading.stamped or fit.proves_ends(bars, calendar)):
            raise (DoubtError if shown.sure_ends > shown.starts else _SlightDoubtError)(
                f"its stamps fit the sessions of {market} better as the ends of bars than as their "
                "starts, though a late open looks the same",
                choices=[ENDS, STARTS],
            )
        return bool(reading.stamped or shown.starts)

    def _seasons(self, days: Integers, calendar: Calendar) -> Integers:
        """A number for each day, which changes when the input's or the market's offset does."""
        noons = pl.Series(days * DAY_NS + 12 * HOUR_NS)
        zones = self._reading.zone or calendar.zone, calendar.zone
        own, markets = (to_wall(noons, zone) - noons for zone in zones)
        return (own + markets // MINUTE_NS).to_numpy()

    def _test_zone(self, clocks: Activity, calendar: Calendar, shifts: Integers) -> bool:
        """Whether the clocks fit better in their zone than in UTC. Raises if another is better.

        Each season is tested apart, since a clock with another summer time fits part of the year.
        """
        reading, said = self._reading, self._zone_said
        instants = clocks.placed_in(zone := reading.zone or calendar.zone)
        stored = not said and bool(reading.zone or "local" in reading.recalled)
        firsts, counts = fit.runs(instants.stamps // DAY_NS)
        seasons = self._seasons(instants.stamps[firsts] // DAY_NS, calendar)
        misfits, fits_a_season, late = [], False, {}
        for season, days in Counter(seasons.tolist()).items():
            self._days_tested[calendar, season] += days
            own = np.repeat(seasons == season, counts)
            part = Activity(instants.stamps[own], instants.weights[own], instants.length)
            filled = Hours.around(part, calendar).filled(part).size
            tried = fit.SUMMER_TIME if said else shifts
            if shift := fit.better_shift(
                part, calendar, tried, whole_sessions=stored or (said and days < 2)
            ):
                misfits.append((int(part.stamps[-1]), shift))
            fits_a_season |= bool(filled and not shift)
            # Hourly bars that are an hour late stay within the sessions, and look like ends.
            if part.length == HOUR_NS and filled > 1:
                sides = fit.sides_shown(part, calendar)
                late[sides.ends > sides.starts] = int(part.stamps[-1]), -HOUR_NS
        if len(late) > 1:
            raise _zone_question(calendar, zone, *late[True], said=said)
        # A zone that was said is believed, unless it fits one season and not another.
        if misfits and (fits_a_season or not said):
            raise _zone_question(calendar, zone, *misfits[-1], said=said)
        hours = Hours.around(clocks, calendar)
        return bool(hours.share_missed(instants) < hours.share_missed(clocks))


def _zone_question(
    calendar: Calendar, zone: str, instant: int, shift: int, *, said: bool
) -> DoubtError:
    """The question for clocks that fit when `shift` is added to them around this instant."""
    shown = to_wall(pl.Series([instant]), zone)[0]
    ahead = shown - to_wall(pl.Series([instant + shift]), calendar.zone)[0]
    zones = [calendar.zone, "UTC", offset_text(shown - instant - shift)]
    zones += [calendar.zone + offset_text(ahead)] * bool(ahead)
    refused = ("+00:00", zone if said else None)
    return DoubtError(
        f"read as {zone} time, its trading lies outside the sessions of "
        f"{calendar_label(calendar.name)}, and a clock in another zone or with another summer "
        "time fits better; `tz=` takes any zone's name",
        choices=zone_answers(*(each for each in zones if each not in refused)),
    )


def _spans_sessions(stamps: pl.Series, length: int, zone: str, calendar: Calendar) -> bool:
    """Whether a few days of bars start at an open and end at a close, and so need no test."""
    first, last = to_utc(pl.Series([stamps.min(), stamps.max()]), zone).fill_null(0)
    near = calendar.sessions(first // DAY_NS - 1, last // DAY_NS + 2)
    few = last - first < 7 * DAY_NS
    return bool(few and first in calendar.opens[near] and last + length in calendar.closes[near])


def _unlike_groups(rows: pl.DataFrame, groups: list[Group]) -> list[Group]:
    """Of the files whose days begin and end alike, only the longest. This saves time."""
    if len(groups) < 2:
        return groups
    clocks = rows[WALL].to_numpy() % DAY_NS
    samples = {}
    for group in sorted(groups, key=lambda each: len(clocks[each[2]])):
        edges = np.array([clocks[group[2]].min(), clocks[group[2]].max()]) / (30 * MINUTE_NS)
        samples[group[1], *np.floor(edges), *np.ceil(edges)] = group
    return list(samples.values())
