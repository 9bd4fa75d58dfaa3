"""The minute and daily bars that are stored along with ticks."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import polars as pl

from tickloft.kernels.order import by_symbol
from tickloft.kernels.tick_bars import day_parts, join_day_parts, minute_bars
from tickloft.market.calendars import Calendar, get_calendar
from tickloft.market.conditions import ConditionTable
from tickloft.market.intervals import DAY, DAY_NS, MINUTE, MINUTE_NS
from tickloft.market.schema import TICKS, Origin, Shape
from tickloft.sources.feed import SOURCE
from tickloft.store.state import State
from tickloft.write.bars import BarUpsert
from tickloft.write.spool import Rows, SortedRows
from tickloft.write.staging import Staged, Write, extent, within

_MINUTES = Shape.bars(MINUTE)
_DAYS = Shape.bars(DAY)


class _Market(NamedTuple):
    """Symbols whose bars are built alike."""

    keys: pl.Series
    calendar: Calendar | None
    conditions: ConditionTable | None


class _NoBars:
    def __init__(self, bars: pl.DataFrame) -> None:
        self._bars, self.schema, self.spans = bars, bars.schema, pl.DataFrame()

    def edges(self) -> list[int]:
        return []

    def take(self, low: int, high: int) -> pl.DataFrame:
        return self._bars


@lru_cache(maxsize=32)
def _conditions(text: str) -> ConditionTable:
    return ConditionTable.from_text(text)


class BarBuilder:
    """Rebuilds the minutes and days that the spans of incoming ticks touch."""

    def __init__(
        self,
        state: State,
        spans: pl.DataFrame,
        write: Write,
        calendar: str | None,
        conditions: str | None,
    ) -> None:
        self._state, self._write = state, write
        self._markets: list[_Market] = []
        self._day_parts: dict[int, list[pl.DataFrame]] = {}  # by the start of their window
        per_minute = MINUTE_NS // _MINUTES.unit_ns
        self._minutes = spans.with_columns(pl.col("first", "last") // MINUTE_NS * per_minute)
        days = []
        first, stop = extent(spans)
        low, high = first // DAY_NS * DAY_NS, -(-stop // DAY_NS) * DAY_NS
        reaches = []
        for (name, text), group in _by_market(state, spans, calendar, conditions).items():
            market = _Market(
                group["symbol"],
                get_calendar(name) if name else None,
                _conditions(text) if text else None,
            )
            self._markets.append(market)
            if (sessions := market.calendar) is None:
                reaches += [low, high]
                continue
            days.append(
                group.select(SOURCE, "symbol").with_columns(
                    pl.Series(edge, sessions.days_of(group[edge].to_numpy()), pl.Int64)
                    for edge in ("first", "last")
                )
            )
            reaches += map(sessions.day_start, extent(days[-1]))
        self._days = pl.concat(days) if days else None
        self.extent = (
            min(reaches) // MINUTE_NS * MINUTE_NS,
            -(-max(reaches) // MINUTE_NS) * MINUTE_NS,
        )
        self._one_input = spans[SOURCE][0] if spans[SOURCE].n_unique() == 1 else None

    def stage_minutes(self, ticks: pl.DataFrame, low: int, high: int, with_stored: bool) -> Staged:
        """Takes all ticks of the window [low, high), sorted by (symbol, time)."""
        minutes, parts = [], []
        for keys, calendar, conditions in self._markets:
            mine = ticks
            if len(self._markets) > 1:
                mine = ticks.filter(pl.col("symbol").cast(pl.String).is_in(keys.implode()))
            minutes.append(minute_bars(mine, conditions))
            if calendar:
                parts.append(day_parts(mine, calendar, conditions).cast({"symbol": pl.String}))
        self._day_parts[low] = parts
        bars = minutes[0] if len(minutes) == 1 else by_symbol(pl.concat(minutes))
        unit = _MINUTES.unit_ns
        spans = self._minutes.with_columns(
            pl.col("first").clip(lower_bound=low // unit),
            pl.col("last").clip(upper_bound=high // unit - 1),
        ).filter(pl.col("first") <= pl.col("last"))
        return self._stage(_MINUTES, bars, spans, with_stored)

    def stage_days(self) -> Staged:
        if self._days is None:
            return Staged()
        parts = [part for low in sorted(self._day_parts) for part in self._day_parts[low]]
        return self._stage(_DAYS, join_day_parts(parts), self._days, True)

    def _stage(self, shape: Shape, bars: pl.DataFrame, spans: pl.DataFrame, wider: bool) -> Staged:
        """`wider` says that some bars may lie outside the spans."""
        series = self._state.series(shape)
        # Bars from ticks are raw, and never join an adjusted series.
        adjusted = series.filter(pl.col("basis") != "raw").select(symbol="instrument")
        if len(adjusted):
            spans = spans.join(adjusted, on="symbol", how="anti")
        if wider or len(adjusted) or self._one_input is None:
            bars = within(bars.cast({"symbol": pl.String}), spans)
        else:
            bars = bars.with_columns(pl.lit(self._one_input, pl.UInt32).alias(SOURCE))
        options = self._write.options
        if spans.is_empty() or (bars.is_empty() and not options.replace):
            return Staged()
        rows: Rows = SortedRows(bars) if len(bars) else _NoBars(bars)
        origin = Origin.TICKS if options.keep_ticks else Origin.DISCARDED_TICKS
        rebuilt = spans if options.replace else None
        staged = BarUpsert(self._state, shape, rows, self._write, origin, rebuilt=rebuilt).stage()
        staged.bars_built, staged.stored, staged.already_there = staged.stored, 0, 0
        return staged


def _by_market(
    state: State, spans: pl.DataFrame, calendar: str | None, conditions: str | None
) -> dict[tuple[str | None, ...], pl.DataFrame]:
    """Spans by calendar and condition table: the write's own, else those remembered."""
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
            spans = spans.join(known.select(name, symbol="instrument"), on="symbol", how="left")
    return spans.partition_by(*settings, as_dict=True)
