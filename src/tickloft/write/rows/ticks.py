"""Writing ticks or quotes: settling overlaps, and rebuilding the bars that ticks touch."""

from __future__ import annotations

import polars as pl

from tickloft.errors import Answer, ConflictError, InputError
from tickloft.kernels.order import by_symbol
from tickloft.kernels.threads import Mapper
from tickloft.market.intervals import MINUTE_NS
from tickloft.market.schema import DELETED, INSTRUMENT, TICKS, WRITE
from tickloft.sources.feed import LINE, SOURCE
from tickloft.store.state import State
from tickloft.store.tables import FILE, ROW
from tickloft.write.identity.keys import key_maker
from tickloft.write.rows.overlap import TOTAL, Merge, add_missing, keep_both, replace_stored
from tickloft.write.rows.running_totals import with_joined_totals
from tickloft.write.rows.spool import IncomingRows, in_slabs
from tickloft.write.rows.tick_bars import BarBuilder
from tickloft.write.rows.trade_ids import (
    HAS_ID,
    ID,
    TRADE,
    VENUE,
    has_an_id_twice,
    identified,
    in_order_of_ids,
    may_repeat_or_stray,
    schema_to_store,
    without_repeats,
)
from tickloft.write.staging import (
    ROW_KEY,
    STAMP,
    ColumnMapping,
    Staged,
    as_text,
    extent,
    plan_windows,
    sorted_keys,
    stored_keys,
    within,
)
from tickloft.write.unit import Unit

_ALL_NEW = Answer("Its rows are all new, even any that equal stored ones", {"append": True})
_REPLACE = Answer(
    "It is a correction: delete each symbol's stored rows from its first to its last stamp",
    {"replace": True},
)
_PAGES_OVERLAP = Answer("Those rows repeat the stored ones; skip them", {"duplicates": "first"})
_ONE_TRADE = [
    Answer("The later tick is a correction; drop the earlier", {"duplicates": "last"}),
    Answer("The earlier tick stands; drop the later", {"duplicates": "first"}),
]
_TWO_TRADES = Answer("They are two trades; keep both", {"append": True})
_MAY_REPEAT = (
    "begin with some that equal the last stored ones, at {}, and have no id to tell whether they "
    "are the same"
)
_RENUMBERED = (
    "equal stored ones at {} in all but their id, which may number trades or only rows "
    "(`columns=` can make it the trade_id)"
)


class TickWrite:
    """Stages a unit of ticks or quotes. It reads the stored ones of the minutes it touches."""

    def __init__(self, state: State, unit: Unit, rows: IncomingRows) -> None:
        self._unit, self._rows, self._shape = unit, rows, unit.shape
        self._state, self._options = state, unit.write.options
        self._table = state.table(unit.shape.table)
        self._columns = ColumnMapping(self._table, unit.shape, schema_to_store(state, unit, rows))
        self._keys = sorted_keys(unit.spans)
        builds = unit.shape == TICKS and unit.makes_bars
        self._keeps = self._options.keep_ticks or not builds
        self._builder = BarBuilder(state, unit) if builds else None
        self._extent = self._builder.minutes if self._builder else extent(unit.spans)
        self._read_keys = stored_keys(self._table, unit.spans, *self._extent)
        # Stored ticks on the same days show whether a write continues them or contradicts them.
        self._reach = self._builder.days if self._builder else self._extent
        self._evidence: list[pl.DataFrame] = []
        self._stored_ends: pl.DataFrame | None = None
        self._only_window = False

    def stage(self, mapper: Mapper = map) -> Staged:
        staged = Staged(extras={self._shape.table: self._columns.extras}, reach=self._reach)
        windows = self._windows()
        self._only_window = len(windows) == 1
        parts = [(self._rows, window) for window in windows]
        if not self._unit.replaces_ticks:  # each band would drop the built bars of the others
            parts = in_slabs(self._rows, self._table, windows)
        for part in mapper(self._window, parts):
            staged.extend(part)
        if self._builder:
            staged.extend(self._builder.stage_days())
        staged.failures |= self._conflicts()
        if self._keeps and staged.stored:
            staged.keys[self._shape.table] = [pl.Series(self._keys)]
        return staged

    def _windows(self) -> list[tuple[int, int]]:
        """One window, if that lets stored bars stand for the stored ticks of crowded minutes."""
        table, rows, builder = self._table, self._rows, self._builder
        only_adds = self._keeps and not self._unit.replaces_ticks
        if builder and only_adds and (extended := builder.extendable()):
            others = sorted(set(self._read_keys) - extended)
            if len(windows := plan_windows(table, rows, others, *self._extent, MINUTE_NS)) == 1:
                self._read_keys = others
                builder.extend(extended)
                return windows
        return plan_windows(table, rows, self._read_keys, *self._extent, MINUTE_NS)

    def _window(self, part: tuple[IncomingRows, tuple[int, int]]) -> Staged:
        staged, table, write, (rows, window) = Staged(), self._table, self._unit.write, part
        edit = staged.edit(self._shape.table)
        incoming = self._columns.conform(rows.take(*window)).drop(LINE, strict=False).rechunk()
        incoming = incoming.with_columns(
            *([write.ids] if self._keeps else []),
            *(pl.lit(None, pl.Float64).alias(n) for n in self._shape.values if n not in incoming),
        )
        if unruly := may_repeat_or_stray(incoming):
            staged.skipped = len(incoming)
            incoming = in_order_of_ids(
                without_repeats(identified(incoming), self._shape.values, self._options.duplicates)
            ).drop(ID, VENUE)
            staged.skipped -= len(incoming)
        if not self._keeps and incoming.schema.get(TOTAL) == pl.Float64:
            incoming = with_joined_totals(self._state, self._unit, incoming)
        written = everything = incoming
        staged.stored, corrects = len(incoming), False
        stored = None
        if table.overlapping(*window, self._read_keys):
            stored = table.collect(table.scan(*window, self._read_keys, located=True))
        if stored is not None and len(stored):
            stored = by_symbol(stored)
            if self._shape.cumulative:
                stored, restored = _without_restored_ends(stored, as_text(incoming))
                edit.drop(restored)
            merge = self._merge(as_text(incoming), stored, staged)
            written, staged.stored = merge.written, merge.added
            staged.already_there = len(incoming) - merge.added
            if may_repeat_or_stray(written):
                written = in_order_of_ids(self._one_tick_a_trade(written, staged))
                corrects = len(written) < len(merge.written)
            if self._keeps or self._unit.replaces_ticks:
                edit.drop(merge.dropped)
            if len(merge.dropped):
                stored = stored.join(merge.dropped, [FILE, ROW], "anti", maintain_order="left")
            everything = by_symbol(pl.concat([stored, written], how="diagonal"))
        elif unruly:
            self._one_tick_a_trade(incoming, staged)
        if self._keeps:
            own = [
                n for n in written.columns if n[0] != "_" and (n in incoming or written[n].count())
            ]
            edit.add(table, written.select(*own, WRITE))
        if self._builder:
            removes = corrects or self._unit.replaces_ticks
            only_adds = self._only_window and self._keeps and not removes
            staged.extend(self._builder.stage_minutes(everything, *window, only_adds=only_adds))
        return staged

    def _merge(self, incoming: pl.DataFrame, stored: pl.DataFrame, staged: Staged) -> Merge:
        stored = within(stored, self._unit.spans)
        values, options = self._shape.fields, self._options
        if self._unit.replaces_ticks:
            return replace_stored(incoming, stored)
        if stored.is_empty():
            return Merge(incoming, stored, len(incoming))
        if options.append:
            return keep_both(incoming, stored, values, options)
        merge = add_missing(
            incoming,
            stored,
            values,
            self._bounds,
            options,
            interleaved=self._unit.cleared,
            sets_levels=self._shape.cumulative,
        )
        if merge.evidence is not None:
            self._evidence.append(merge.evidence)
        for rows, doubt in ((merge.doubtful, _MAY_REPEAT), (merge.renumbered, _RENUMBERED)):
            for source, key, time in (
                () if rows is None else rows.unique(SOURCE, keep="first").rows()
            ):
                staged.failures[source] = ConflictError(
                    f"{self._its_rows(source, key)} {doubt.format(time)}",
                    choices=[_PAGES_OVERLAP, _ALL_NEW],
                )
        return merge

    def _one_tick_a_trade(self, rows: pl.DataFrame, staged: Staged) -> pl.DataFrame:
        """Settle, or ask about, new ticks that share a trade with another but differ from it."""
        rows, options = identified(rows), self._options
        if not has_an_id_twice(rows):
            return rows
        is_new = pl.col(FILE).is_null() if FILE in rows else pl.lit(True)
        disputed = HAS_ID & pl.struct(TRADE).is_duplicated()
        clashes = rows.filter(disputed & is_new)
        if options.duplicates == "last" and FILE in rows:
            return rows.filter(~disputed | is_new | ~is_new.any().over(TRADE))
        if not options.append:
            first = clashes.unique(SOURCE, keep="first").select(SOURCE, INSTRUMENT, "time", ID)
            for source, key, time, trade in first.rows():
                staged.failures[source] = (ConflictError if FILE in rows else InputError)(
                    f"{self._its_rows(source, key)} give trade {trade} of {time} a second price "
                    "or size",
                    choices=[*_ONE_TRADE, _TWO_TRADES],
                )
        return rows

    def _its_rows(self, source: int, key: str) -> str:
        ticker = key_maker(self._state).ticker(key)
        rows = "updates" if self._shape.cumulative else self._shape.table
        return f"{self._unit.write.names[source]}: its {rows} for {ticker}"

    def _bounds(self) -> pl.DataFrame:
        """The spans, with the first and last stored stamp of their symbols on those days."""
        if self._stored_ends is None:
            stored = self._table.scan(*self._reach, self._keys).group_by(INSTRUMENT)
            ends = stored.agg(stored_first=STAMP.min(), stored_last=STAMP.max())
            self._stored_ends = self._table.collect(ends)
        return self._unit.spans.join(self._stored_ends, on=INSTRUMENT, how="left")

    def _conflicts(self) -> dict[int, Exception]:
        """The inputs where each side has ticks that the other lacks, and ids do not explain it."""
        if not self._evidence:
            return {}
        each_has_more = pl.concat(self._evidence).group_by(SOURCE, INSTRUMENT).min().drop_nulls()
        others, cure, choices = "the stored ones", "", [_ALL_NEW, _REPLACE]
        if self._unit.cleared:
            others, choices = "those of another input", []
            cure = "; leave one out, or `delete` that span and import them with `append=True`"
        return {
            source: ConflictError(
                f"{self._its_rows(source, key)} overlap {others} and differ from them, first at "
                f"{min(new, old)}{cure}",
                choices=choices,
            )
            for source, key, new, old, _ in each_has_more.sort(INSTRUMENT, descending=True).rows()
        }


def _without_restored_ends(
    stored: pl.DataFrame, incoming: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A book's rows less the marks of deleted updates that are written again, and those marks."""
    is_mark = pl.col("side").eq_missing(DELETED)
    restored = stored.filter(is_mark).join(incoming.filter(~is_mark), ROW_KEY, "semi")
    return stored.join(restored, [FILE, ROW], "anti", maintain_order="left"), restored
