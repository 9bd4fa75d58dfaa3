"""The minute and daily bars that are stored along with ticks."""

from __future__ import annotations

from functools import lru_cache

import polars as pl

from tickloft.kernels.fold import BAR_COLUMNS
from tickloft.kernels.order import by_symbol
from tickloft.kernels.tick_bars import joined, minute_bars
from tickloft.market.calendars import get_calendar
from tickloft.market.conditions import ConditionTable
from tickloft.market.intervals import DAY_NS, MINUTE_NS
from tickloft.market.schema import INSTRUMENT, ORIGIN, TICKS, Origin, Shape
from tickloft.sources.feed import SOURCE
from tickloft.store.files.windows import rows_within
from tickloft.store.state import State
from tickloft.store.tables import FILE
from tickloft.write.rows.bars import BarUpsert
from tickloft.write.rows.day_bars import DayBuilder
from tickloft.write.rows.spool import SortedRows
from tickloft.write.staging import DAYS, MINUTES, ROW_KEY, Staged, extent, sorted_keys, within
from tickloft.write.unit import Unit

CROWDED_ROWS = 100_000  # fewer stored ticks are as quickly read again
_conditions = lru_cache(maxsize=32)(ConditionTable.from_text)


class BarBuilder:
    """Rebuilds the minutes and days that a unit's spans touch.

    `minutes` and `days` are the stamps [low, high) that cover them, in nanoseconds.
    """

    def __init__(self, state: State, unit: Unit) -> None:
        self._state, self._unit, spans = state, unit, unit.spans
        first, stop = extent(spans)
        self.minutes = _widened(first, stop, MINUTE_NS)
        self._minute_spans = spans.with_columns(_minute_of(pl.col("first", "last")))
        # Symbols that share a calendar and a condition table are built together.
        self._markets: list[tuple[list[str], ConditionTable | None, DayBuilder | None]] = []
        reaches = list(self.minutes)
        for (name, text), group in _by_market(state, unit).items():
            conditions = _conditions(text) if text else None
            days = None
            if name:
                days = DayBuilder(state, group, get_calendar(name), conditions, self.minutes)
            self._markets.append((sorted_keys(group), conditions, days))
            reaches += days.extent if days else _widened(first, stop, DAY_NS)
        self.days = _widened(min(reaches), max(reaches), MINUTE_NS)
        self._one_input = spans[SOURCE][0] if spans[SOURCE].n_unique() == 1 else None
        self._extends, self._last_bars = False, pl.DataFrame()

    def extendable(self) -> set[str]:
        """The keys whose new ticks all follow their stored ones, in a crowded stored minute.

        A fast feed writes to one minute many times, and must not read it again each time.
        """
        state, (low, high) = self._state, self.minutes
        if rows_within(state.table(TICKS.table).overlapping(low, high), low, high) < CROWDED_ROWS:
            return set()
        plain = [key for keys, conditions, _ in self._markets if not conditions for key in keys]
        firsts = self._unit.spans.group_by(INSTRUMENT).agg(new=pl.min("first"))
        lasts = state.extents(TICKS, sorted(plain)).select("last", symbol="instrument")
        keys = firsts.join(lasts, INSTRUMENT).filter(pl.col("last") < pl.col("new"))
        minute = _minute_of(pl.col("last")).cast(MINUTES.time_type)
        table, unit = state.table(MINUTES.table), MINUTES.unit_ns
        if keys.is_empty() or not set(BAR_COLUMNS) <= table.columns.keys():
            return set()
        scan = table.scan(low // unit, high // unit, sorted(keys[INSTRUMENT]))
        stored = table.collect(scan.filter(pl.col(ORIGIN) == Origin.TICKS))
        last_bars = stored.join(keys.select(INSTRUMENT, time=minute), ROW_KEY, "semi")
        self._last_bars = last_bars.select("time", INSTRUMENT, *BAR_COLUMNS)
        return set(last_bars[INSTRUMENT])

    def extend(self, keys: set[str]) -> None:
        """Be given none of the stored ticks of `extendable` keys, and add to their bars instead."""
        self._extends = True
        for _, _, days in self._markets:
            if days:
                days.left_out = keys

    def stage_minutes(
        self, ticks: pl.DataFrame, low: int, high: int, *, only_adds: bool = False
    ) -> Staged:
        """Stage minute bars from all ticks of [low, high), sorted by (symbol, time).

        FILE is set on the stored ticks. `only_adds` says that this is the only window,
        and that no stored tick is removed.
        """
        minutes = []
        for keys, conditions, days in self._markets:
            mine = ticks
            if len(self._markets) > 1:
                mine = ticks.filter(pl.col(INSTRUMENT).cast(pl.String).is_in(keys))
            minutes.append(minute_bars(mine, conditions))
            if days:
                days.add(mine, low, high, only_adds=only_adds)
        bars = minutes[0] if len(minutes) == 1 else by_symbol(pl.concat(minutes))
        if self._extends:
            parts = [self._last_bars, bars.cast({INSTRUMENT: pl.String})]
            bars = joined(pl.concat(parts, how="diagonal_relaxed")).sort(INSTRUMENT, "time")
        unit = MINUTES.unit_ns
        spans = self._minute_spans.with_columns(
            pl.col("first").clip(lower_bound=low // unit),
            pl.col("last").clip(upper_bound=high // unit - 1),
        ).filter(pl.col("first") <= pl.col("last"))
        return self._stage(MINUTES, bars, spans, wider=FILE in ticks or self._extends)

    def stage_days(self) -> Staged:
        builders = [days for _, _, days in self._markets if days]
        if not builders:
            return Staged()
        bars = pl.concat(days.finish() for days in builders).sort(INSTRUMENT, "time")
        return self._stage(DAYS, bars, pl.concat(days.spans for days in builders), wider=True)

    def _stage(
        self, shape: Shape, bars: pl.DataFrame, spans: pl.DataFrame, *, wider: bool
    ) -> Staged:
        """`wider` says that some bars may lie outside the spans."""
        series = self._state.series(shape)
        # Bars from ticks are raw, and never join an adjusted series.
        adjusted = series.filter(pl.col("basis") != "raw").select(symbol="instrument")
        if len(adjusted):
            spans = spans.join(adjusted, on=INSTRUMENT, how="anti")
        if wider or len(adjusted) or self._one_input is None:
            bars = within(bars.cast({INSTRUMENT: pl.String}), spans)
        else:
            bars = bars.with_columns(pl.lit(self._one_input, pl.UInt32).alias(SOURCE))
        write, replaces = self._unit.write, self._unit.replaces_ticks
        if spans.is_empty() or (bars.is_empty() and not replaces):
            return Staged()
        rows = SortedRows(bars, None if len(bars) else spans)
        origin = Origin.TICKS if write.options.keep_ticks else Origin.DISCARDED_TICKS
        write = write if replaces else write.without_replace()
        rebuilt = spans if replaces else None
        staged = BarUpsert(self._state, shape, rows, write, origin, rebuilt=rebuilt).stage()
        staged.bars_built, staged.stored, staged.already_there = staged.stored, 0, 0
        return staged


def _minute_of(stamp: pl.Expr) -> pl.Expr:
    """The stamp of the minute bar that holds a tick."""
    return stamp // MINUTE_NS * (MINUTE_NS // MINUTES.unit_ns)


def _widened(low: int, high: int, step: int) -> tuple[int, int]:
    return low // step * step, -(-high // step) * step


def _by_market(state: State, unit: Unit) -> dict[tuple[str | None, ...], pl.DataFrame]:
    """Spans by calendar and condition table: the write's own, else those remembered."""
    spans, calendar, conditions = unit.spans, unit.labels.calendar, unit.labels.conditions
    settings = {
        "calendar": (calendar, state.frame("instruments")),
        "conditions": (conditions, state.series(TICKS)),
    }
    if all(given or not known[name].count() for name, (given, known) in settings.items()):
        return {(calendar, conditions): spans}
    for name, (given, known) in settings.items():
        if given:
            spans = spans.with_columns(pl.lit(given).alias(name))
        else:
            spans = spans.join(known.select(name, symbol="instrument"), on=INSTRUMENT, how="left")
    return spans.partition_by(*settings, as_dict=True)
