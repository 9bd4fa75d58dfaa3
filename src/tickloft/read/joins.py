"""The as-of join: each row beside the last record that was known by then, and nothing later."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.order import Integers, stable_order, stamps, symbol_order
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY, DAY_NS, Interval
from tickloft.market.periods import period_order
from tickloft.market.schema import Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.read.continuous import with_continuous
from tickloft.read.matching import Matcher, instrument_numbers
from tickloft.read.timing import INSTANT, stamp_ends
from tickloft.store.own_tables import OwnTable, own_table, stored_column
from tickloft.store.state import State


class Records(NamedTuple):
    """What is joined, in any order."""

    values: pl.DataFrame
    known: Integers  # nanoseconds since 1970
    instruments: pl.Series | None = None  # without, they apply to every symbol
    periods: pl.Series | None = None
    local: bool = False  # whether `known` is on the clock of each row's market, and not UTC


class AsOfJoin:
    """Dates in `rows` are daily bars, and instants are themselves, unless `interval` is given."""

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
        self._utc_ends = cache(self._find_ends)

    def records(self, records: Records) -> pl.DataFrame:
        """The values for each row."""
        known, owners = records.known, None
        if records.instruments is None:
            order: Integers | None = stable_order(known)
        else:
            owners = instrument_numbers(self._state, records.instruments)
            order = symbol_order(owners, known)
        order = np.arange(len(known)) if order is None else order
        if owners is not None:  # leave out continuous futures that the rows do not name
            order = order[owners.take(order) >= 0]
        if records.periods is not None and len(order):
            # An old period that is revised does not displace a newer one.
            ranks = period_order(records.periods).rank("dense").to_numpy().astype(np.int64)
            ranks = (ranks if owners is None else owners * (len(known) + 1) + ranks).take(order)
            order = order[ranks == np.maximum.accumulate(ranks)]
        known, ends = known.take(order), None
        if (tolerance := self._tolerance) is not None:
            stale = np.minimum(known, LATEST - tolerance - 1) + (tolerance + 1)
            ends = stale, lambda calendar: self._ends(calendar, records.local)
        return self._matcher.match(
            records.values[order],
            None if owners is None else owners.take(order),
            (known, lambda calendar: self._sees(calendar, records.local)),
            ends,
        )

    def table(self, table: OwnTable, columns: Sequence[str]) -> pl.DataFrame:
        """These columns of an own table for each row."""
        table.require_columns(list(columns))
        if table.has_symbols and not self._has_symbols:
            raise UsageError(f"table {table.name} has symbols, so the rows need a column symbol")
        rows = self._needed_rows(table, [*table.key, *map(stored_column, columns)])
        return self.records(
            Records(
                pl.DataFrame(rows[stored_column(name)].alias(name) for name in columns),
                stamps(rows),
                rows["symbol"] if table.has_symbols else None,
                rows[stored_column(table.period)] if table.period else None,
                local=table.dated,
            )
        )

    def _needed_rows(self, table: OwnTable, columns: list[str]) -> pl.DataFrame:
        """The rows within the span of the join, and before it only as far back as matters."""
        stored, matcher = table.stored, self._matcher
        keys = matcher.instruments if table.has_symbols else None

        def read(low: int, high: int, keys: list[str] | None) -> pl.DataFrame:
            return stored.collect(stored.scan(low, high, keys).select(*dict.fromkeys(columns)))

        if matcher.stamps.is_empty():
            return read(0, 0, [])
        seen = [self._sees(calendar, table.dated) for calendar in matcher.calendars]
        low, high = min(int(each[0]) for each in seen), max(int(each[-1]) for each in seen) + 1
        if table.period:  # the newest period may have been told at any time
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
            early = parts[-1]["symbol"].filter(stamps(parts[-1]) <= low)
            keys, high, step = sorted(set(keys).difference(early.unique())), since, 2 * step
        return pl.concat(parts[::-1])

    def _find_ends(self, calendar: str | None) -> pl.Series:
        times = self._matcher.stamps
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

    def _sees(self, calendar: str | None, local: bool) -> Integers:
        """Up to when the bar of each distinct stamp may see."""
        # Without a calendar the close could be at any hour, so nothing of that day is safe.
        unsure = calendar is None and self._matcher.stamps.dtype == pl.Date
        return self._ends(calendar, local) - DAY_NS * unsure


def table_column(
    state: State,
    rows: pl.DataFrame,
    table: str,
    column: str,
    interval: Interval | None,
    hours: str | None = None,
) -> pl.Series:
    """One column of an own table as it was known at the end of each of these bars."""
    return AsOfJoin(state, rows, interval, hours).table(own_table(state, table), [column])[column]
