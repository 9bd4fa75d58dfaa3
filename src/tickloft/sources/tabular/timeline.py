"""Turns stamps as written into the dates and instants that are stored."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
import polars as pl

from tickloft.market.intervals import DAY, DAY_NS, SECOND_NS, Interval
from tickloft.market.schema import Shape
from tickloft.sources.feed import LINE, SOURCE
from tickloft.sources.tabular.cadence import (
    HOUR_NS,
    Integers,
    could_be,
    days_apart,
    infer_from_dates,
    infer_from_instants,
    steps_of,
    weekday,
)
from tickloft.sources.tabular.filenames import interval_in
from tickloft.sources.tabular.options import ReadOptions, fixed_offset
from tickloft.sources.tabular.stamps import as_nanoseconds
from tickloft.sources.tabular.table import Table, alike

WALL = "_wall"  # the stamp as written: Date, or Int64 nanoseconds
UTC = "_utc"  # Int64 nanoseconds, in chunks where stamps say their offset

# Given rows, which are bad, and why the one at an index is: fails, or returns the good ones.
Reject = Callable[[pl.DataFrame, pl.Series, Callable[[int], str]], pl.DataFrame]

_FEW_STAMPS = 5  # so few may be corrections to a finer series
_ASK_INTERVAL = "give the length of its bars, as in --interval 5m or --interval 1d"


class Timeline:
    """Works on chunks that have `WALL`, `symbol`, `SOURCE`, `LINE` and perhaps `UTC`."""

    def __init__(
        self, table: Table, options: ReadOptions, *, epoch: bool, one_symbol: bool
    ) -> None:
        self._table, self._options = table, options
        self._epoch, self._one_symbol = epoch, one_symbol
        self._given = options.interval or table.layout.interval
        self._stamped = options.stamped or table.layout.stamped
        self._epoch_rules: dict[int, tuple[bool, bool]] = {}
        self.zones_used: set[str] = set()

    def interval(self, rows: pl.DataFrame) -> Interval:
        if self._given:
            interval = Interval.parse(self._given)
            if interval.intraday and rows.height:
                self._check_given(rows, interval)
            return interval
        if rows.is_empty():
            return DAY
        found = alike(self._inferred(rows, first=True))
        if found is None:
            raise self._table.error(f"its stamps do not settle the interval; {_ASK_INTERVAL}")
        return found

    def confirm(self, rows: pl.DataFrame, interval: Interval) -> None:
        """Check that a later chunk bears out what the first one showed."""
        if self._given or rows.is_empty() or (interval == DAY and rows[WALL].dtype == pl.Date):
            return
        for found in filter(None, self._inferred(rows)):
            # The last few rows of an intraday file may happen to lie a day apart.
            now_daily = interval.intraday and not found.intraday and rows.height > 1000
            if now_daily or _length(found) < _length(interval):
                raise self._table.error(
                    f"from here on the bars look like {found}, and earlier ones like "
                    f"{interval}; {_ASK_INTERVAL}",
                    rows[LINE][0],
                )

    def _check_given(self, rows: pl.DataFrame, interval: Interval) -> None:
        if rows[WALL].dtype == pl.Date:
            raise self._table.error(f"its stamps are dates, which cannot be {interval} bars")
        times, symbols = self._instants_or_wall(rows), self._symbols(rows)
        for _, part in self._files(rows):
            steps, _ = steps_of(times[part], None if symbols is None else symbols[part])
            if steps.size > 2 and np.count_nonzero(steps < interval.nanoseconds) > 0.6 * steps.size:
                raise self._table.error(
                    f"most of its stamps are less than {interval} apart, so they are not "
                    f"{interval} bars; leave out --interval, and ask for {interval} when reading"
                )

    def _files(self, rows: pl.DataFrame) -> Iterator[tuple[int, slice]]:
        if len(self._table.names) == 1:
            yield 0, slice(None)
            return
        ends = np.searchsorted(
            rows[SOURCE].to_numpy(), np.arange(len(self._table.names) + 1, dtype=np.uint32)
        ).tolist()
        for source in range(len(self._table.names)):
            if ends[source] < ends[source + 1]:
                yield source, slice(ends[source], ends[source + 1])

    def _symbols(self, rows: pl.DataFrame) -> Integers | None:
        if self._one_symbol:
            return None
        return rows["symbol"].cast(pl.Categorical).to_physical().to_numpy()

    def _instants_or_wall(self, rows: pl.DataFrame) -> Integers:
        return rows[UTC if UTC in rows and not rows[UTC].has_nulls() else WALL].to_numpy()

    def _inferred(self, rows: pl.DataFrame, first: bool = False) -> Iterator[Interval | None]:
        dated = rows[WALL].dtype == pl.Date
        wall = rows[WALL].to_physical().to_numpy()
        if dated and not self._table.layout.naming and wall.min() == wall.max():
            yield DAY
            return
        codes = self._symbols(rows)
        times = wall if dated else self._instants_or_wall(rows)
        files = list(self._files(rows))
        if not dated:  # the longest first, since short files go by what those show
            files.sort(key=lambda file: -len(times[file[1]]))
        for source, part in files:
            symbols = None if codes is None else codes[part]
            days = wall[part] if dated else days_apart(wall[part], symbols)
            if days is None:
                found = infer_from_instants(times[part], symbols)
            elif dated or self._shows_days(wall[part]):
                found = infer_from_dates(days, symbols) or self._before_live_row(days, symbols)
            else:
                found = None
            if first and not (dated and found == DAY) and _are_few(times[part]):
                clocked = not dated and bool((wall[part] % DAY_NS).any())
                found = self._beside_stored(
                    rows[part]["symbol"], found, times[part] if clocked else None, days
                )
            elif first and found and found.intraday:
                self._options.intervals_seen.add(found)
            if self._table.layout.naming and self._table.file_names:
                named = interval_in(self._table.file_names[source], self._table.layout)
                # Enough steps that are all longer than the name says are of a resampled file.
                outvoted = (
                    found and named and len(wall[part]) >= 10 and _length(found) > _length(named)
                )
                if named and not outvoted and _allows(wall[part], symbols, named, dated):
                    found = named
            yield found

    def _beside_stored(
        self,
        symbols: pl.Series,
        found: Interval | None,
        instants: Integers | None,
        days: Integers | None,
    ) -> Interval | None:
        """A few stamps belong to the one stored series that they fit, unless they suggest another.

        13:30 and 13:35 may be five-minute bars, or corrections to two stored minutes. For a new
        symbol, which may be thinly traded, the import's other files stand in for its series.
        """
        intervals_of = self._options.intervals_of
        stored = intervals_of(symbols.unique().to_list()) if intervals_of else set()
        stored = stored or self._options.intervals_seen
        fitting = {
            interval
            for interval in stored
            if (stamps := instants if interval.intraday else days) is not None
            and could_be(interval, stamps)
        }
        if found is None:
            return fitting.pop() if len(fitting) == 1 else None
        finer = {interval for interval in fitting if _length(interval) < _length(found)}
        if found in stored:
            finer = {interval for interval in finer if interval.intraday != found.intraday}
        return None if finer else found

    def _before_live_row(self, days: Integers, symbols: Integers | None) -> Interval | None:
        """The weeks or months that all but the latest day show, if that day can follow them."""
        earlier = days < days.max()
        if not self._table.layout.live_row:
            return None
        found = infer_from_dates(days[earlier], None if symbols is None else symbols[earlier])
        if found is None or found == DAY:
            return None
        return found if days.max() - days[earlier].max() < 2 * _length(found) // DAY_NS else None

    def _shows_days(self, wall: Integers) -> bool:
        # 23:00 in summer and 00:00 in winter are midnights elsewhere: the dates are not as written.
        clocks = wall % DAY_NS
        return self._epoch or not (clocks.min() == 0 and clocks.max() == 23 * HOUR_NS)

    def dates(self, rows: pl.DataFrame, interval: Interval) -> pl.Series:
        days = rows[WALL]
        if days.dtype != pl.Date:
            wall = self._epoch_walls(rows) if self._epoch else days
            days = (
                ((wall - int(self._options.stamped == "end")) // DAY_NS)
                .cast(pl.Int32)
                .cast(pl.Date)
            )
        if interval.unit == "w":
            sundays = days.dt.weekday() == 7
            if self._stamped is None and sundays.any():
                raise self._table.error(
                    "its weeks are stamped with Sundays; say whether those begin or close a week "
                    "with --stamped start or --stamped end",
                    rows[LINE].filter(sundays)[0],
                )
            if self._stamped == "start":
                days = days.dt.offset_by("1d").zip_with(sundays, days)
            return days.dt.truncate("1w")
        if interval.unit == "mo":
            closing = (days.dt.day() > 15) | (self._stamped == "end")
            first = days.dt.truncate("1mo")
            return first.dt.offset_by(f"{1 - interval.count}mo").zip_with(closing, first)
        return days

    def _epoch_walls(self, rows: pl.DataFrame) -> pl.Series:
        """An epoch number has no written date, so find the trading day that it stands for."""
        utc = rows[WALL].to_numpy()
        zones = self._zones(rows, required=False) if (utc % DAY_NS).any() else {}
        local = utc.copy()
        for zone, members in zones.items():
            local[members] = _to_wall(pl.Series(utc[members]), zone).to_numpy()
        result = utc.copy()
        for source, part in self._files(rows):
            if source not in self._epoch_rules:
                shifted = bool((utc[part] % DAY_NS).any())
                rolls = shifted and self._evenings_roll(local[part], bool(zones))
                self._epoch_rules[source] = shifted, rolls
            shifted, rolls = self._epoch_rules[source]
            if shifted:
                result[part] = local[part] + rolls * 12 * HOUR_NS
        return pl.Series(result)

    def _evenings_roll(self, wall: Integers, zoned: bool) -> bool:
        """Whether stamps late in a day open the next one's session, as Sunday evening's does."""
        late = wall[wall % DAY_NS >= 12 * HOUR_NS]
        weekdays = set(np.unique(weekday(late // DAY_NS)).tolist())
        if 6 in weekdays and not weekdays & {4, 5}:
            return True
        if not late.size or np.median(late % DAY_NS) < 15 * HOUR_NS:
            return False
        if self._stamped == "start" and np.median(late % DAY_NS) > 15 * HOUR_NS:
            return True
        if zoned or self._given or (4 in weekdays and 6 not in weekdays):
            return False
        raise self._table.error(
            "its daily stamps fall late in the UTC day, which is the next day in Asia; "
            "give the market's zone with --tz or --calendar"
        )

    @cached_property
    def _zone(self) -> str | None:
        zone = self._options.tz or self._table.layout.zone
        calendar = self._options.calendar or self._table.layout.calendar
        if zone or not calendar:
            return zone
        from tickloft.market.calendars import get_calendar

        return str(get_calendar(calendar).zone)

    def _zones(self, rows: pl.DataFrame, required: bool) -> dict[str, Integers | slice]:
        """Each zone's rows."""
        if self._zone:
            self.zones_used.add(self._zone)
            return {self._zone: slice(None)}
        symbols = rows["symbol"].cast(pl.String)
        zone_of = self._options.zone_of or (lambda _: None)
        members: dict[str, list[str]] = {}
        for symbol in symbols.unique():
            if zone := zone_of(symbol):
                members.setdefault(zone, []).append(symbol)
            elif required:
                raise self._table.error(
                    "its clock times have no offset; give their zone, as in "
                    "--tz America/New_York or --tz UTC, or their market with --calendar"
                )
        self.zones_used.update(members)
        return {zone: symbols.is_in(each).arg_true().to_numpy() for zone, each in members.items()}

    def unsettled_tail(self, rows: pl.DataFrame) -> int:
        """How many last rows lie in a repeated hour, whose order the next chunk helps to tell."""
        if UTC in rows or rows[WALL].dtype == pl.Date or rows.is_empty():
            return 0
        last = rows.tail(1)
        (zone,) = self._zones(last, required=True)
        if not _to_utc(last[WALL], zone, "null").has_nulls():
            return 0
        settled = _to_utc(rows[WALL], zone, "null").is_not_null().arg_true()
        return rows.height - (settled[-1] + 1 if len(settled) else 0)

    def with_instants(self, rows: pl.DataFrame, shape: Shape, reject: Reject) -> pl.DataFrame:
        if rows.height and (UTC not in rows or rows[UTC].has_nulls()):
            rows = self._localised(rows, shape, reject)
        instants = rows[UTC] if UTC in rows else as_nanoseconds(rows[WALL])
        usual = "end" if str(shape.interval) in self._table.layout.stamped_at_end else "start"
        if shape.interval and (self._options.stamped or usual) == "end":
            # Rounded up, since some vendors end a minute at 59.999.
            instants = (instants + (SECOND_NS - 1)) // SECOND_NS * SECOND_NS
            instants -= shape.interval.nanoseconds
        if shape.unit_ns > 1:
            instants //= shape.unit_ns
        return rows.hstack([instants.cast(shape.time_type).alias("time")])

    def _localised(self, rows: pl.DataFrame, shape: Shape, reject: Reject) -> pl.DataFrame:
        wall = as_nanoseconds(rows[WALL])

        def convert(ambiguous: str) -> pl.Series:
            result = wall.clone()
            for zone, members in zones.items():
                if isinstance(members, slice):
                    result = _to_utc(wall, zone, ambiguous)
                else:
                    result.scatter(members, _to_utc(wall.gather(members), zone, ambiguous))
            return rows[UTC].fill_null(result) if UTC in rows else result

        zones = self._zones(rows, required=True)
        utc = convert("null")
        if not utc.has_nulls():
            return rows.with_columns(utc.alias(UTC))
        rows = rows.with_columns(convert("earliest").alias(UTC), convert("latest").alias("_later"))
        rows = reject(
            rows,
            rows[UTC].is_null(),
            lambda at: (
                f"{_written(wall[at])} does not exist in {' or '.join(zones)}, as the "
                "clocks went forward; check --tz"
            ),
        )
        return self._by_order(rows, repeats=shape.interval is None).drop("_later")

    def _by_order(self, rows: pl.DataFrame, repeats: bool) -> pl.DataFrame:
        """Place the stamps of a repeated hour: the clock steps back once, where it changed."""
        result = rows[UTC].to_numpy().copy()
        later = rows["_later"].to_numpy()
        groups = (
            rows.select(SOURCE, "symbol", twice=pl.col(UTC) != pl.col("_later"))
            .with_row_index("at")
            .group_by(SOURCE, "symbol", maintain_order=True)
            .agg("at", pl.col("twice").any())
            .filter("twice")
        )
        for positions in groups["at"]:
            at = positions.to_numpy()
            steps = np.diff(result[at])
            if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0):
                at = at[::-1]
            twice = np.flatnonzero(result[at] != later[at])
            years = result[at[twice]] // DAY_NS
            for hour in np.split(twice, np.flatnonzero(np.abs(np.diff(years)) > 1) + 1):
                steps = np.diff(result[at[hour]])
                back = np.flatnonzero(steps < 0 if repeats else steps <= 0)
                if len(back) == 1:
                    second = at[hour[back[0] + 1 :]]
                    result[second] = later[second]
                around = result[at[max(hour[0] - 1, 0) : hour[-1] + 2]]
                if len(back) != 1 or (np.diff(around) < 0).any():
                    first = int(at[hour].min())
                    raise self._table.error(
                        f"{_written(as_nanoseconds(rows[WALL])[first])} came twice as the clocks "
                        "went back, and the order of the rows does not tell which is meant; write "
                        "offsets in the stamps, or give a fixed one, as in --tz=-05:00",
                        rows[LINE][first],
                    )
        return rows.with_columns(pl.Series(UTC, result))


def _length(interval: Interval) -> int:
    if interval.intraday:
        return interval.nanoseconds
    return interval.count * {"d": 1, "w": 7, "mo": 28}[interval.unit] * DAY_NS


def _are_few(stamps: Integers) -> bool:
    sample = stamps[:: len(stamps) // 64 + 1]  # spares long files the sort
    return all(len(np.unique(some)) <= _FEW_STAMPS for some in (sample, stamps))


def _allows(wall: Integers, symbols: Integers | None, interval: Interval, dated: bool) -> bool:
    """Whether the stamps lie far enough apart, give or take holidays and short last bars."""
    if dated and interval.intraday:
        return False
    steps = steps_of(wall, symbols)[0].astype(np.int64) * (DAY_NS if dated else 1)
    return not steps.size or bool(np.median(steps) >= 0.8 * _length(interval))


def _written(wall: int) -> str:
    return str(datetime(1970, 1, 1) + timedelta(microseconds=wall // 1000))


def _to_utc(wall: pl.Series, zone: str, ambiguous: str) -> pl.Series:
    if (offset := 0 if zone == "UTC" else fixed_offset(zone)) is not None:
        return wall - offset * SECOND_NS
    local = wall.cast(pl.Datetime("ns"))
    placed = local.dt.replace_time_zone(zone, ambiguous=pl.Series([ambiguous]), non_existent="null")
    return placed.to_physical()


def _to_wall(utc: pl.Series, zone: str) -> pl.Series:
    if (offset := fixed_offset(zone)) is not None:
        return utc + offset * SECOND_NS
    local = utc.cast(pl.Datetime("ns", "UTC")).dt.convert_time_zone(zone)
    return local.dt.replace_time_zone(None).to_physical()
