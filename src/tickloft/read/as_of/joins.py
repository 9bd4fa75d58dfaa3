"""The as-of join: each row beside the last record that was known by then, and nothing later."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.columns import as_rows
from tickloft.kernels.order import Integers, stable_order, stamps, symbol_order
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY, DAY_NS, Interval
from tickloft.market.periods import period_order
from tickloft.market.schema import INSTRUMENT, Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.read.as_of.known import known_instants, leeway
from tickloft.read.as_of.matching import Matcher, Placed, Spells, every_day, instrument_numbers
from tickloft.read.as_of.timing import INSTANT, stamp_ends, while_vacant
from tickloft.read.futures.continuous import with_continuous
from tickloft.store.lookups.own_tables import OwnTable, own_table, stored_column
from tickloft.store.state import State, per_state

# A table this small stays in memory with its version, if it spans no more than so many days.
_KEPT_RECORDS, _MOST_DAYS = 100_000, 40_000


class Records(NamedTuple):
    """What is joined, in any order."""

    values: pl.DataFrame
    known: Integers  # nanoseconds since 1970
    instruments: pl.Series | None = None  # without, they apply to every symbol
    periods: pl.Series | None = None
    local: bool = False  # whether `known` is on the clock of each row's market, and not UTC
    at_ends: bool = False  # whether `known` holds the ends of bars, which those bars themselves see


class AsOfJoin:
    """Joins records to `rows`, as they were known at the end of each row's bar.

    Without `interval`, dates are taken as daily bars, and instants as the exact time to join at.
    """

    def __init__(
        self,
        state: State,
        rows: pl.DataFrame,
        interval: Interval | None,
        hours: str | None = None,
        tolerance: int | None = None,
    ) -> None:
        """`tolerance` is the greatest age of a record, in nanoseconds."""
        kind = rows.schema["time"]
        interval = interval or (DAY if kind == pl.Date else None)
        if interval and interval.intraday == (kind == pl.Date):
            raise UsageError(f"these rows are not {interval} bars: their time is {kind}")
        if "symbol" in rows.schema and state.instruments.frame["root"].count():
            state = with_continuous(state, rows["symbol"].unique())
        self._state, self._interval, self._hours = state, interval, hours
        self._tolerance, self._has_symbols = tolerance, "symbol" in rows.schema
        self._matcher = Matcher(state, rows)

    @cached_property
    def _clocks(self) -> _Clocks:
        return _Clocks(self._matcher.stamps, self._interval, self._hours)

    def records(self, records: Records) -> pl.DataFrame:
        """The values for each row."""
        spells = _in_force(self._state, records, self._clocks, self._tolerance)
        return self._matcher.match(self._matcher.place(spells))

    def table(self, table: OwnTable, columns: Sequence[str]) -> pl.DataFrame:
        """These columns of an own table for each row."""
        table.require_columns(list(columns))
        if table.has_symbols and not self._has_symbols:
            raise UsageError(f"table {table.name} has symbols, so the rows need a column symbol")
        if self._interval == DAY and (days := _days_kept(table, self._tolerance)):
            asked = tuple(columns), self._matcher.calendars, self._hours, self._tolerance
            return self._matcher.match(_kept(self._state, table.name, *asked, days))
        rows = self._needed_rows(table, _stored_columns(table, columns))
        return self.records(_records_of(self._state, table, rows, columns))

    def _needed_rows(self, table: OwnTable, columns: list[str]) -> pl.DataFrame:
        """The rows within the span of the join, and before it only as far back as matters."""
        stored, matcher = table.stored, self._matcher
        keys = matcher.instruments if table.has_symbols else None

        def read(low: int, high: int, keys: list[str] | None) -> pl.DataFrame:
            return stored.collect(stored.scan(low, high, keys).select(columns))

        if matcher.stamps.is_empty():
            return read(0, 0, [])
        seen = [self._clocks.sees(calendar, False) for calendar in matcher.calendars]
        low = min(int(each[0]) for each in seen) - leeway(table)
        high = max(int(each[-1]) for each in seen) + 1 + leeway(table)
        if table.period:  # the newest period may have been reported at any earlier time
            return read(EARLIEST, high, keys)
        if self._tolerance is not None:
            return read(max(low - self._tolerance, EARLIEST), high, keys)
        if keys is None:
            return read(EARLIEST, high, keys)
        parts, step = [], 1
        starts = sorted(file.first for file in stored.overlapping(high=low, keys=keys))
        while keys and high > EARLIEST:
            since = starts[-step] if step <= len(starts) else EARLIEST
            parts.append(read(since, high, keys))
            early = parts[-1][INSTRUMENT].filter(stamps(parts[-1]) <= low)
            keys, high, step = sorted(set(keys).difference(early.unique())), since, 2 * step
        return pl.concat(parts[::-1])


class _Clocks:
    """When the bars with some ascending stamps end, on any calendar."""

    def __init__(self, stamps: pl.Series, interval: Interval | None, hours: str | None) -> None:
        self._stamps, self._interval, self._hours = stamps, interval, hours
        self._utc_ends, self.ends = cache(self._find_ends), cache(self._ends)

    def _find_ends(self, calendar: str | None) -> pl.Series:
        times = self._stamps
        if times.dtype != pl.Date:
            times = times.dt.convert_time_zone("UTC")
        if self._interval is None:
            return times.cast(INSTANT)
        times = times.cast(Shape.bars(self._interval).time_type)
        return stamp_ends(times, self._interval, calendar, self._hours)

    def _ends(self, calendar: str | None, local: bool) -> Integers:
        """The end of the bar of each distinct stamp."""
        ends = self._utc_ends(calendar)
        if local and calendar:
            ends = ends.dt.convert_time_zone(get_calendar(calendar).zone).dt.replace_time_zone(None)
        # They must ascend for a search, also in the hour in which clocks are set back.
        return np.minimum.accumulate(ends.to_physical().to_numpy()[::-1])[::-1].copy()

    def sees(self, calendar: str | None, local: bool) -> Integers:
        """For each distinct stamp, the latest time at which a record still counts for its bar."""
        # Without a calendar the close could be at any hour, so nothing of that day is safe.
        unsure = calendar is None and self._stamps.dtype == pl.Date
        return self.ends(calendar, local) - DAY_NS * unsure


def _in_force(state: State, records: Records, clocks: _Clocks, tolerance: int | None) -> Spells:
    """The records that are ever the newest known."""
    known, owners = records.known, None
    if records.instruments is None:
        order: Integers | None = stable_order(known)
    else:
        owners = instrument_numbers(state, records.instruments)
        order = symbol_order(owners, known)
    order = np.arange(len(known)) if order is None else order
    if owners is not None:  # leave out continuous futures that the rows do not name
        order = order[owners.take(order) >= 0]
    if records.instruments is not None and state.instruments.retired:
        order = order[~while_vacant(state, records.instruments, known).take(order)]
    if records.periods is not None and len(order):
        # An old period that is revised does not displace a newer one.
        ranks = period_order(records.periods).rank("dense").to_numpy().astype(np.int64)
        ranks = (ranks if owners is None else owners * (len(known) + 1) + ranks).take(order)
        order = order[ranks == np.maximum.accumulate(ranks)]
    known, ends = known.take(order), None
    if tolerance is not None:
        stale = np.minimum(known, LATEST - tolerance - 1) + (tolerance + 1)
        ends = stale, lambda calendar: clocks.ends(calendar, records.local)
    sees = clocks.ends if records.at_ends else clocks.sees
    begins = known, lambda calendar: sees(calendar, records.local)
    owners = None if owners is None else owners.take(order)
    return Spells(records.values[as_rows(order)], owners, begins, ends)


def _stored_columns(table: OwnTable, columns: Sequence[str]) -> list[str]:
    """The stored columns that `_records_of` needs."""
    names = [table.known_at, *columns] if table.interval else columns
    return list(dict.fromkeys([*table.key, *map(stored_column, names)]))


def _records_of(
    state: State, table: OwnTable, rows: pl.DataFrame, columns: Sequence[str]
) -> Records:
    known = stamps(rows)
    if table.interval:
        symbols = state.instruments.show_tickers(rows)["symbol"] if table.has_symbols else None
        ends = known_instants(state, table, rows[stored_column(table.known_at)], symbols)
        known = ends.to_physical().to_numpy()
    return Records(
        pl.DataFrame([rows[stored_column(name)].alias(name) for name in columns]),
        known,
        rows[INSTRUMENT] if table.has_symbols else None,
        rows[stored_column(table.period)] if table.period else None,
        # Comparing on each market's clock spares putting every date into its zone.
        local=table.dated and not table.interval,
        at_ends=table.interval is not None,
    )


def _days_kept(table: OwnTable, tolerance: int | None) -> range | None:
    """For a table that is small enough to keep, the days on which what it says can change."""
    if table.stored.rows > _KEPT_RECORDS or not (span := table.stored.span):
        return None
    # Zones put a record's day up to two days off, and one more shows the state before and after.
    days = range(span[0] // DAY_NS - 3, (span[1] + leeway(table) + (tolerance or 0)) // DAY_NS + 4)
    return days if len(days) <= _MOST_DAYS else None


@per_state
def _kept(
    state: State,
    name: str,
    columns: tuple[str, ...],
    calendars: tuple[str | None, ...],
    hours: str | None,
    tolerance: int | None,
    days: range,
) -> Placed:
    """A whole table, placed once for all daily bars. A loop over symbols is ten times as quick."""
    table = own_table(state, name)
    rows = table.stored.collect(table.stored.scan().select(_stored_columns(table, columns)))
    times, records = every_day(days), _records_of(state, table, rows, columns)
    spells = _in_force(state, records, _Clocks(times, DAY, hours), tolerance)
    return Placed(state, spells, calendars, times, _KEPT_RECORDS)
