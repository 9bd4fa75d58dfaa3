"""Writing rows of which many share a stamp and are told apart by their labels, as options are."""

from __future__ import annotations

from itertools import pairwise

import polars as pl

from tickloft.errors import Answer, InputError
from tickloft.kernels.order import by_symbol
from tickloft.kernels.threads import Mapper
from tickloft.market.contracts import EVENT_MARKS
from tickloft.market.intervals import DAY_NS
from tickloft.market.schema import INSTRUMENT, WRITE
from tickloft.sources.feed import LINE, SOURCE
from tickloft.store.state import State
from tickloft.write.identity.dated_options import moved_stamps, restamped
from tickloft.write.rows.overlap import Merge, replace_stored
from tickloft.write.rows.spool import IncomingRows
from tickloft.write.rows.trade_ids import identity, schema_to_store
from tickloft.write.staging import (
    ROW_KEY,
    STAMP,
    ColumnMapping,
    Staged,
    as_text,
    extent,
    plan_windows,
    sorted_keys,
    within,
)
from tickloft.write.unit import Unit

_EVENT = "_event"  # tells apart the events of one contract and stamp; 0 for any other row


class KeyedWrite:
    """A row that is written again changes the columns that it has, and keeps the others.

    An event, such as a trade, is written again only if its id and venue, or else all its values,
    are those of a stored one.
    """

    def __init__(self, state: State, unit: Unit, rows: IncomingRows) -> None:
        self._unit, self._rows, self._table = unit, rows, state.table(unit.shape.table)
        self._columns = ColumnMapping(self._table, unit.shape, self._schema_to_store(state))
        self._keys, self._order = sorted_keys(unit.spans), [INSTRUMENT, *unit.shape.key]
        self._key = [*self._order, _EVENT]
        known = state.instruments
        # Rows may have been dated, here or in an export, before their underlying had a calendar.
        spans = unit.spans.select(INSTRUMENT, "first", "last").unique().rows()
        self._moves = moved_stamps(spans, {}, known.calendar_of).unique()
        self._tickers = pl.concat(
            each.select(symbol="instrument", root="symbol") for each in (known.former, known.frame)
        ).filter(pl.col(INSTRUMENT).is_duplicated())

    def _schema_to_store(self, state: State) -> pl.Schema:
        """Numbers take their stored column's type where that is exact, or no event would match.

        Text files do not say whether 3 is an integer, so the same rows may come as either.
        """
        schema = schema_to_store(state, self._unit, self._rows)
        low, high = extent(self._unit.spans)
        for name, kind in self._rows.schema.items():
            held = self._table.schema.get(name, kind)
            if kind != held and kind.is_numeric() and held.is_numeric():
                windows = pairwise([low, *self._rows.edges(), high])
                parts = (self._rows.take(*window)[name] for window in windows)
                if all(part.cast(held, strict=False).cast(kind).equals(part) for part in parts):
                    schema = pl.Schema({**schema, name: held})
        return schema

    def stage(self, mapper: Mapper = map) -> Staged:
        staged = Staged(extras={self._table.name: self._columns.extras})
        windows = plan_windows(self._table, self._rows, self._keys, *extent(self._unit.spans))
        for part in mapper(self._window, windows):
            staged.extend(part)
        if staged.stored:
            staged.keys[self._table.name] = [pl.Series(self._keys)]
        return staged

    def _window(self, window: tuple[int, int]) -> Staged:
        staged, table, own = Staged(), self._table, window[0]
        rows = as_text(self._columns.conform(self._rows.take(*window)))
        if (moved := restamped(rows, self._moves)) is not None:
            rows, window = moved, (window[0] - DAY_NS, window[1])
        rows = self._each_once(
            self._marked(rows, SOURCE).with_columns(self._unit.write.ids), staged
        )
        merge = Merge(rows, rows.clear(), len(rows))
        if table.overlapping(*window, self._keys):
            stored = by_symbol(table.collect(table.scan(*window, self._keys, located=True)))
            if self._unit.replaces_ticks:
                stamps = within(stored, self._unit.spans).filter(own <= STAMP).select(ROW_KEY)
                stamps = pl.concat([stamps, rows.select(ROW_KEY)]).unique()
                merge = replace_stored(
                    rows, stored.join(stamps, ROW_KEY, "semi", maintain_order="left")
                )
            else:
                stored = pl.concat(
                    [stored, rows.select(self._columns.given).clear()], how="diagonal"
                )
                stored = self._marked(stored)
                merge = self._upserted(self._under_stored_roots(rows, stored), stored)
            staged.edit(table.name).drop(merge.dropped)
        staged.stored, staged.already_there = merge.added, len(rows) - merge.added
        shown = [name for name in merge.written.columns if name[0] != "_"]
        staged.edit(table.name).add(table, merge.written.select(*shown, WRITE))
        return staged

    def _marked(self, rows: pl.DataFrame, *within: str) -> pl.DataFrame:
        """The rows with `_EVENT`. Equal events are counted, since two trades may well be alike."""
        kinds = rows.schema
        marks = [
            pl.col(name).is_not_null()
            for name in EVENT_MARKS
            if name in kinds and (name != "size" or kinds[name].is_numeric())
        ]
        if not marks or not self._columns.given:
            return rows.with_columns(pl.lit(0, pl.UInt64).alias(_EVENT))
        # An input with no negative size is stored without `signed_size`.
        compared = (
            pl.coalesce(name, "size") if name == "signed_size" and "size" in kinds else name
            for name in self._columns.given
        )
        rows = rows.with_columns(pl.struct(compared).hash().alias(_EVENT))
        nth = pl.int_range(pl.len(), dtype=pl.UInt64).over(*within, *self._key)
        alike = pl.when(pl.any_horizontal(marks)).then(pl.col(_EVENT) + nth).otherwise(0)
        trade, venue = identity(kinds)[0], identity({n: kinds[n] for n in self._columns.given})[1]
        named = pl.when(trade.is_not_null()).then(pl.struct(trade, venue).hash())
        return rows.with_columns(named.otherwise(alike).alias(_EVENT))

    def _each_once(self, rows: pl.DataFrame, staged: Staged) -> pl.DataFrame:
        """Sorted rows, one for each key. Of two inputs the later wins; within one, it is asked."""
        rows = rows.sort(self._order, maintain_order=True)
        repeats = pl.all_horizontal(pl.col(name) == pl.col(name).shift() for name in self._order)
        if not rows.select(repeats.any()).item():
            return rows
        choice, own = self._unit.write.options.duplicates, [SOURCE, *self._key]
        if choice == "error":
            distinct = rows.unique([*own, *self._columns.given], maintain_order=True)
            clashes = distinct.filter(~pl.struct(own).is_first_distinct())
            first = clashes.unique(SOURCE, keep="first").select(SOURCE, LINE, *self._order[1:])
            for source, line, time, *labels in first.rows():
                staged.failures[source] = InputError(
                    f"{self._unit.write.names[source]}, row {line}: gives "
                    f"{' '.join(map(str, labels))} other values than an earlier row of {time}",
                    choices=[
                        Answer(f"Keep only the {which} row of each time", {"duplicates": which})
                        for which in ("first", "last")
                    ],
                )
        kept = rows.unique(own, keep="first" if choice == "first" else "last", maintain_order=True)
        kept = kept.unique(self._key, keep="last", maintain_order=True)
        staged.skipped = len(rows) - len(kept)
        return kept

    def _under_stored_roots(self, rows: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
        """A root follows its underlying's ticker, so a row under another of these is the same."""
        if self._tickers.is_empty():
            return rows
        same = [name for name in self._key if name != "root"]
        new, old = (
            one.select(self._key)
            .join(other, self._key, "anti")
            .join(self._tickers, [INSTRUMENT, "root"], "semi")
            .unique(same, keep="none")
            for one, other in ((rows, stored), (stored, rows))
        )
        rows = rows.join(
            new.join(old, same, suffix="_stored"), self._key, "left", maintain_order="left"
        )
        return rows.with_columns(root=pl.coalesce("root_stored", "root")).drop("root_stored")

    def _upserted(self, rows: pl.DataFrame, stored: pl.DataFrame) -> Merge:
        given = self._columns.given
        stored = stored.join(rows.select(ROW_KEY).unique(), ROW_KEY, "semi", maintain_order="left")
        fresh = rows.join(
            stored, [*self._key, *given], "anti", nulls_equal=True, maintain_order="left"
        )
        # All rows of a stamp stay in one file, so a stamp that changes is rewritten whole.
        dropped = stored.join(
            fresh.select(ROW_KEY).unique(), ROW_KEY, "semi", maintain_order="left"
        )
        old = dropped.with_row_index("_place")  # a corrected row keeps its place in its stamp
        completed = fresh.join(old.drop(*given, WRITE), self._key, "left", maintain_order="left")
        written = pl.concat([old.join(fresh, self._key, "anti"), completed], how="diagonal")
        written = written.sort(*self._order, "_place", nulls_last=True, maintain_order=True)
        return Merge(written, dropped, len(fresh))
