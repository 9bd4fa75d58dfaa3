"""Gives each daily, weekly or monthly bar the date under which it is stored."""

from __future__ import annotations

import numpy as np
import polars as pl

from tickloft.kernels.grid import period_lead, period_starts
from tickloft.market.calendars import Calendar
from tickloft.market.intervals import DAY, DAY_NS, Interval
from tickloft.sources.tabular.table import UTC, WALL
from tickloft.sources.tabular.times.cadence import WEEK, Integers
from tickloft.sources.tabular.times.questions import PROVING_DAYS
from tickloft.sources.tabular.times.reading import Reading
from tickloft.sources.tabular.times.stamps import as_dates, as_nanoseconds
from tickloft.sources.tabular.times.trading_days import DayStamps, closed_days, week_shift
from tickloft.sources.tabular.times.zones import to_wall


class Dating:
    """Dates one table's chunks. The first chunk of each file settles how its stamps are moved."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._day_shifts: dict[tuple[int, Calendar | None], int] = {}
        self._week_shifts: dict[tuple[int, Calendar | None], int] = {}

    def dates(self, rows: pl.DataFrame, interval: Interval) -> pl.Series:
        """The stored date of each daily, weekly or monthly bar."""
        days = self._days(rows, interval)
        if interval.unit == "w":
            # An export has the starts of its weeks, whose calendar may not be known here.
            return days if self._reading.table.is_export else self._weeks(rows, days)
        if interval.unit == "mo":
            side = self._reading.stamped or self._reading.table.layout.stamped
            closing = (days.dt.day() > 15) | (side == "end")
            first = days.dt.truncate("1mo")
            return first.dt.offset_by(f"{1 - interval.count}mo").zip_with(closing, first)
        return days

    def _days(self, rows: pl.DataFrame, interval: Interval) -> pl.Series:
        written = rows[WALL]
        dated = written.dtype == pl.Date
        if rows.is_empty() or (dated and self._dates_stand(rows, interval)):
            return as_dates(written)
        wall = as_nanoseconds(written).to_numpy()
        reading = self._reading
        if reading.marketless and not self._day_shifts and not (wall % DAY_NS).any():
            return as_dates(written - int(reading.stamped == "end"))
        utc = rows[UTC].to_numpy() if UTC in rows and not rows[UTC].has_nulls() else None
        days = np.empty(len(wall), np.int32)
        for source, calendar, positions in reading.groups(rows):
            part = wall[positions]
            zone = reading.zone or (calendar and calendar.zone)
            if reading.epoch and zone and (part % DAY_NS).any():  # an epoch has no written date
                reading.zones_used.add(zone)
                part = to_wall(pl.Series(part), zone).to_numpy()
            if (source, calendar) not in self._day_shifts:
                at = pl.Series(part).arg_unique().to_numpy()
                instants = None if utc is None else utc[positions][at]
                shift = self._shift(part[at], instants, interval, calendar, dated=dated)
                self._day_shifts[source, calendar] = shift
            days[positions] = (part + self._day_shifts[source, calendar]) // DAY_NS
        return pl.Series(days).cast(pl.Date)

    def _shift(
        self,
        wall: Integers,
        utc: Integers | None,
        interval: Interval,
        calendar: Calendar | None,
        *,
        dated: bool,
    ) -> int:
        """What to add to one file's stamps. A move is kept, for top-ups too short to show it."""
        reading, layout = self._reading, self._reading.table.layout
        habit = "eves" if (wall % DAY_NS).any() else "days"
        # A bare `tz` is release 0.2's note for daily stamps that lay on the eve of their day.
        old_eves = habit == "eves" and reading.recalled.get("tz") == ""
        before = int(reading.recalled.get(habit, old_eves))
        shift = DayStamps(
            wall,
            utc,
            interval,
            calendar,
            reading.zone,
            reading.options.stamped if before and interval == DAY else reading.stamped,
            layout.stamped,
            epoch=reading.epoch,
            dated=dated,
            stored_days=before,
        ).shift()
        days = (wall[0] + shift) // DAY_NS - wall[0] // DAY_NS
        if days > 0 and not reading.options.stamped:
            reading.remark("the stamps lie on the eve of their trading days, and were moved")
        moved = days > 0 or (days < 0 and dated)
        if calendar and calendar.name != "24/7" and (moved or before):
            reading.learnt[habit] = str(days * moved)
        return shift

    def _dates_stand(self, rows: pl.DataFrame, interval: Interval) -> bool:
        """Whether dates can be stored as written. This spares most files the full test."""
        reading = self._reading
        if any(self._day_shifts.values()) or int(reading.recalled.get("days", 0)):
            return False
        if interval != DAY or reading.table.is_export or reading.marketless:
            return True
        days = rows[WALL].to_physical().unique().to_numpy()
        return days.size < PROVING_DAYS or not any(
            calendar and closed_days(days, calendar) for calendar in reading.calendars(rows)
        )

    def _weeks(self, rows: pl.DataFrame, days: pl.Series) -> pl.Series:
        numbers = days.to_physical().to_numpy().copy()
        for source, calendar, positions in self._reading.groups(rows):
            if (source, calendar) not in self._week_shifts:
                stamps, usual = np.unique(numbers[positions]), self._reading.table.layout.stamped
                self._week_shifts[source, calendar] = week_shift(
                    stamps, calendar, self._reading.stamped, usual
                )
            within = numbers[positions] + self._week_shifts[source, calendar]
            numbers[positions] = period_starts(
                within - period_lead(WEEK, calendar), WEEK, 0, calendar
            )
        return pl.Series(numbers).cast(pl.Date)
