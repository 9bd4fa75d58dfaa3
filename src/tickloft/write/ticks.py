"""Writing ticks or quotes: settling overlaps, and rebuilding the bars that ticks touch."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from tickloft.errors import ConflictError
from tickloft.kernels.order import by_symbol
from tickloft.kernels.threads import Mapper
from tickloft.market.intervals import MINUTE_NS
from tickloft.market.schema import TICKS, WRITE, Shape
from tickloft.sources.feed import LINE, SOURCE
from tickloft.store.state import State
from tickloft.store.tables import FILE, ROW
from tickloft.write.overlap import Merge, add_missing, keep_both, replace_stored
from tickloft.write.spool import Rows
from tickloft.write.staging import (
    KEY,
    STAMP,
    Columns,
    Staged,
    Write,
    as_text,
    extent,
    plan_windows,
    sorted_keys,
    within,
)
from tickloft.write.tick_bars import BarBuilder


@dataclass
class TickWrite:
    """Stages one set of ticks or quotes. No two of its inputs may overlap within a symbol."""

    state: State
    shape: Shape
    rows: Rows
    write: Write
    calendar: str | None = None
    conditions: str | None = None  # a condition table's text
    makes_bars: bool = True

    def __post_init__(self) -> None:
        self.table = self.state.table(self.shape.table)
        self.columns = Columns(self.table, self.shape, self.rows.schema)
        self.keys = sorted_keys(self.rows.spans)
        self._keeps = self.write.options.keep_ticks or self.shape != TICKS or not self.makes_bars
        self._builder = None
        if self.shape == TICKS and self.makes_bars:
            self._builder = BarBuilder(
                self.state, self.rows.spans, self.write, self.calendar, self.conditions
            )
        # What the write reads of the store: whole days, where it builds bars.
        self.low, self.high = self._builder.extent if self._builder else extent(self.rows.spans)
        self._evidence: list[pl.DataFrame] = []

    def stage(self, mapper: Mapper = map) -> Staged:
        staged = Staged(extras={self.shape.table: self.columns.extras})
        if self.table.overlapping(self.low, self.high, self.keys):
            self._bounds = self._find_bounds()
        windows = plan_windows(self.table, self.rows, self.keys, self.low, self.high, MINUTE_NS)
        for part in mapper(self._window, windows):
            staged.extend(part)
        if self._builder:
            staged.extend(self._builder.stage_days())
        staged.failures |= self._conflicts()
        if self._keeps and staged.stored:
            staged.keys[self.shape.table] = [pl.Series(self.keys)]
        return staged

    def _find_bounds(self) -> pl.DataFrame:
        stored = self.table.scan(self.low, self.high, self.keys).group_by("symbol")
        bounds = self.table.collect(stored.agg(stored_first=STAMP.min(), stored_last=STAMP.max()))
        return self.rows.spans.join(bounds, on="symbol", how="left")

    def _window(self, window: tuple[int, int]) -> Staged:
        staged = Staged()
        edit = staged.edit(self.shape.table)
        incoming = self.columns.conform(self.rows.take(*window)).drop(LINE, strict=False)
        incoming = incoming.with_columns(
            *([self.write.ids] if self._keeps else []),
            *(pl.lit(None, pl.Float64).alias(n) for n in self.shape.values if n not in incoming),
        )
        written = everything = incoming
        staged.stored = len(incoming)
        stored = None
        if self.table.overlapping(*window, self.keys):
            stored = self.table.collect(self.table.scan(*window, self.keys, located=True))
        if stored is not None and len(stored):
            stored = by_symbol(stored)
            merge = self._merge(as_text(incoming), stored)
            written, staged.stored = merge.written, merge.added
            staged.already_there = len(incoming) - merge.added
            if self._keeps or self.write.options.replace:
                edit.drop(merge.dropped)
            kept = stored.join(merge.dropped, on=[FILE, ROW], how="anti", maintain_order="left")
            everything = by_symbol(pl.concat([kept, written], how="diagonal"))
        if self._keeps:
            own = [
                n for n in written.columns if n[0] != "_" and (n in incoming or written[n].count())
            ]
            edit.add(self.table, written.select(*own, WRITE))
        if self._builder:
            bars = self._builder.stage_minutes(everything, *window, everything is not incoming)
            staged.extend(bars)
        return staged

    def _merge(self, incoming: pl.DataFrame, stored: pl.DataFrame) -> Merge:
        stored = within(stored, self.rows.spans)
        if self.write.options.replace:
            return replace_stored(incoming, stored)
        if self.write.options.append:
            return keep_both(incoming, stored)
        whole = self.write.options.whole_stamps
        merge = add_missing(incoming, stored, self.shape.values, self._bounds, whole)
        if merge.evidence is not None:
            self._evidence.append(merge.evidence)
        return merge

    def _conflicts(self) -> dict[int, Exception]:
        if not self._evidence:
            return {}
        each_has_more = pl.concat(self._evidence).group_by(SOURCE, "symbol").min().drop_nulls()
        return {
            source: ConflictError(
                f"{self.write.names[source]}: its {self.shape.table} for {symbol} overlap the "
                f"stored ones and differ from them, first at {min(new, old)}; --append keeps "
                "both, and --replace replaces the stored ones from its first to its last stamp"
            )
            for source, symbol, new, old in each_has_more.sort(KEY[0], descending=True).rows()
        }
