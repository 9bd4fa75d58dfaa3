"""The views that show a store's tables to one run of a query."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import duckdb
import polars as pl

from tickloft.errors import UsageError
from tickloft.market.intervals import Interval
from tickloft.market.schema import QUOTES, SEQUENCE, TICKS, Shape
from tickloft.market.spans import EARLIEST, LATEST, Span
from tickloft.read.bars import bar_query
from tickloft.read.derived_tables import require_current
from tickloft.read.routes import routes_of
from tickloft.read.selection import Selection, StoredQuery
from tickloft.read.whole_tables import read_table, small_table, table_names
from tickloft.sql import files
from tickloft.sql.files import quoted
from tickloft.sql.filters import within
from tickloft.sql.scans import Run, Scan
from tickloft.sql.stretches import Trial, bounded, try_query
from tickloft.store.own_tables import OwnTable, own_tables, stored_column
from tickloft.store.state import State
from tickloft.store.tables import DataFile, Table

_BARS = re.compile(r"bars_(\d+[a-z]+)(?:_(adjusted|known))?")
_LISTS_TABLES = re.compile(r"\b(show|information_schema|duckdb_\w+|sqlite_master)\b")
_SEQ = "seq"


def view_names(state: State) -> list[str]:
    adjusted = (f"{shape.table}_adjusted" for shape in state.shapes if shape.interval)
    return sorted({*table_names(state), *adjusted})


class Views:
    """`streamed` names the views that are too large to hold in memory.

    Of those, DuckDB reads the files of the `direct` ones however large they are, since it can
    skip the columns and rows that a stream would have to bring.
    """

    def __init__(
        self,
        db: duckdb.DuckDBPyConnection,
        selection: Selection,
        streamed: Collection[str],
        direct: Collection[str],
    ) -> None:
        self.run = Run()
        self._db, self._selection, self._state = db, selection, selection.state
        self._streamed, self._direct, self._scans = streamed, direct, 0
        self._trying = False
        self._after_trial: list[Callable[[], None]] = []

    def make(
        self, query: str, parameters: Any, taken: Collection[str], *, only_reads: bool
    ) -> None:
        """Make the views that a query may name, but for those whose names are taken."""
        self._trying = only_reads
        words, names = set(re.findall(r"\w+", query.lower())), view_names(self._state)
        known = {*names, TICKS.table, QUOTES.table}
        named = {word for word in words if word in known or _BARS.fullmatch(word)}
        listed = set(names) if _LISTS_TABLES.search(query.lower()) else set()
        own = own_tables(self._state)
        for name in sorted((named | listed) - {name.lower() for name in taken}):
            if spelt := _BARS.fullmatch(name):
                self._bars(name, spelt[1], spelt[2], only_listed=name not in named)
            elif shape := Shape.of_table(name):
                self._ticks(shape, only_listed=name not in named)
            elif name in own:
                self._own(own[name])
            else:
                if name in named:
                    require_current(self._state, name)
                self._small(name)
        if self._after_trial:
            with self.run.trial():
                try_query(self._db, query, parameters)
            for make in self._after_trial:
                make()

    def _small(self, name: str) -> None:
        table = self._state.table(name)
        if len(table.files) > 1 and files.is_readable(table):
            self._view(name, f"from {files.all_rows(table, table.files)}")
        else:
            self._db.register(name, small_table(self._state, name).to_arrow())

    def _own(self, table: OwnTable) -> None:
        if not files.is_readable(table.stored):
            rows = read_table(self._state, self._selection.cache, table.name)
            self._db.register(table.name, rows.to_arrow())
            return
        columns = {"symbol": "symbol"} if table.has_symbols else {}
        columns |= {name: stored_column(name) for name in table.schema}
        self._view(
            table.name,
            files.shown_rows(table.stored, table.stored.files, columns, self._state.instruments),
        )

    def _bars(self, name: str, length: str, variant: str | None, *, only_listed: bool) -> None:
        try:
            interval = Interval.parse(length)
        except UsageError:
            return
        selection, shape = self._selection, Shape.bars(interval)
        adjust = "all" if variant == "adjusted" else "none"

        def read(selection: Selection, columns: Collection[str] | None) -> Iterator[pl.DataFrame]:
            for rows in bar_query(selection, interval, adjust, None, columns).batches():
                if variant == "known":
                    from tickloft.read.timing import known_at

                    rows = rows.with_columns(known_at(selection.state, rows, interval))
                yield rows

        derived = routes_of(self._state, interval, "none", None).derived
        schema = dict(bar_query(selection, interval).schema)
        if variant == "known":
            schema["known_at"] = TICKS.time_type
        scan = Scan(self.run, name, selection, shape, schema, read, to_the_end=adjust == "all")
        table = self._state.table(shape.table)
        whole = selection.symbols is None and selection.span == Span()
        if variant or only_listed or not (whole and self._reads_files(table, table.files)):
            self._register(scan, name)
            return
        stored = StoredQuery(selection, shape).projection.columns
        columns = {shown: column for column, shown, _ in stored}
        query = files.shown_rows(
            table, table.overlapping(), columns, self._state.instruments, derived
        )
        if derived:
            made = self._register(
                replace(scan, selection=selection._replace(symbols=sorted(derived)))
            )
            both = f"({query}) union all by name from {made}"
            query = f"select {', '.join(map(quoted, schema))} from ({both})"
        self._view(name, query)

    def _ticks(self, shape: Shape, *, only_listed: bool) -> None:
        selection, table = self._selection, self._state.table(shape.table)
        stored = StoredQuery(selection, shape)
        order = _SEQ + "_" * (_SEQ in stored.schema)
        schema = {**stored.schema, order: pl.Int32()}

        def read(selection: Selection, columns: Collection[str] | None) -> Iterator[pl.DataFrame]:
            for rows in StoredQuery(selection, shape, columns).batches():
                yield rows.with_columns(pl.int_range(pl.len(), dtype=pl.Int32).alias(order))

        def scan(low: int, high: int) -> str:
            span = within(selection.span, low, high - (high != LATEST))
            part = Scan(self.run, shape.table, selection._replace(span=span), shape, schema, read)
            return bounded(self._register(part), low, high)

        def direct(low: int, high: int) -> str | None:
            keys = self._state.instruments.keys(selection.symbols)
            chosen = table.overlapping(max(low, stored.low), min(high, stored.high), keys)
            if len(selection.limits(shape)) > 1 or not self._reads_files(table, chosen):
                return None
            columns = {shown: column for column, shown, _ in stored.projection.columns}
            span = max(low, stored.low), min(high, stored.high)
            rows = files.shown_rows(
                table, chosen, {**columns, order: SEQUENCE}, self._state.instruments, span=span
            )
            if selection.symbols is None:
                return rows
            return f"from ({rows}) where symbol in {files.among(selection.symbols)}"

        def make(low: int, high: int) -> None:
            # The rest stays in the view, so a trial that missed something costs only time.
            parts = [direct(low, high) or scan(low, high)]
            parts += [
                scan(*span) for span in ((EARLIEST, low), (high, LATEST)) if span[0] < span[1]
            ]
            self._view(shape.table, " union all ".join(f"({part})" for part in parts))

        if only_listed:
            self._register(Scan(self.run, shape.table, selection, shape, schema, read), shape.table)
        elif (
            selection.span == Span() and self._trying and (trial := Trial(table, schema)).worthwhile
        ):
            self._view(shape.table, trial.query(self._db, shape.table))
            self._after_trial.append(lambda: make(*trial.asked_for()))
        else:
            make(EARLIEST, LATEST)

    def _reads_files(self, table: Table, chosen: Sequence[DataFile]) -> bool:
        size = sum(file.size for file in chosen)
        worthwhile = size <= files.CHECKED_BYTES or table.name in self._direct
        return size > 0 and worthwhile and files.is_readable(table)

    def _register(self, scan: Scan, name: str | None = None) -> str:
        self._scans += 1
        name = name or f"_scan_{self._scans}"
        self._db.register(name, scan if scan.view in self._streamed else scan.lazy())
        return name

    def _view(self, name: str, query: str) -> None:
        self._db.execute(f"create or replace temporary view {quoted(name)} as {query}")
