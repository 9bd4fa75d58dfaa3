"""The views that show a store's tables to one run of a query."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import duckdb
import polars as pl

from tickloft.errors import UsageError
from tickloft.market.intervals import Interval
from tickloft.market.schema import SHAPES, TICKS, Shape
from tickloft.market.spans import Span
from tickloft.read.as_of.derived_tables import require_current
from tickloft.read.as_of.known import rows_as_known
from tickloft.read.as_of.timing import known_at
from tickloft.read.bars.reader import bar_query
from tickloft.read.bars.routes import routes_of
from tickloft.read.scan.whole_tables import read_table, small_table, table_names
from tickloft.read.selection import Selection, StoredQuery
from tickloft.sql import files
from tickloft.sql.as_of_joins import refuse_early_joins
from tickloft.sql.files import quoted
from tickloft.sql.scans import Scan
from tickloft.sql.ticks import TickView
from tickloft.sql.workspace import Workspace
from tickloft.store.lookups.own_tables import OwnTable, own_tables, stored_column
from tickloft.store.state import State

_BARS = re.compile(r"bars_(\d+[a-z]+)(?:_(adjusted|known))?")
_LISTS_TABLES = re.compile(r"\b(show|information_schema|duckdb_\w+|sqlite_master)\b")


def view_names(state: State) -> list[str]:
    adjusted = (f"{shape.table}_adjusted" for shape in state.shapes if shape.interval)
    return sorted({*table_names(state), *adjusted})


def _lengths(names: Collection[str]) -> list[Interval | None]:
    """The length of a row in each of these views of time series. None is that of an instant."""
    lengths: list[Interval | None] = [None for name in names if name in SHAPES]
    for spelt in filter(None, map(_BARS.fullmatch, names)):
        with suppress(UsageError):
            lengths.append(None if spelt[2] == "known" else Interval.parse(spelt[1]))
    return lengths


class Views:
    """Makes only the views that a query's text names."""

    def __init__(self, workspace: Workspace, selection: Selection) -> None:
        self._workspace, self._selection, self._state = workspace, selection, selection.state

    def make(
        self, query: str, parameters: Any, taken: Collection[str], *, only_reads: bool
    ) -> None:
        """Make the views that a query may name, except those whose names are `taken`."""
        words, names = set(re.findall(r"\w+", query.lower())), view_names(self._state)
        own = own_tables(self._state)
        as_known = {f"{name}_known": table for name, table in own.items()}
        known = {*names, *as_known, *SHAPES}
        named = {word for word in words if word in known or _BARS.fullmatch(word)}
        listed = set(names) if _LISTS_TABLES.search(query.lower()) else set()
        on_trial, ours = [], (named | listed) - {name.lower() for name in taken}
        if "asof" in words and (joined := {name: own[name] for name in ours & own.keys()}):
            refuse_early_joins(self._workspace.db, query, joined, _lengths(named))
        for name in sorted(ours):
            if spelt := _BARS.fullmatch(name):
                self._bars(name, spelt[1], spelt[2], only_listed=name not in named)
            elif name not in own and (shape := Shape.of_table(name)):
                ticks = TickView(self._workspace, self._selection, shape)
                if name not in named:
                    ticks.list_only()
                elif only_reads and ticks.make_for_trial():
                    on_trial.append(ticks)
                else:
                    ticks.make()
            elif name in own:
                self._own(own[name])
            elif name in as_known:
                rows, instants = rows_as_known(self._state, as_known[name])
                self._workspace.db.register(name, rows.with_columns(known_at=instants).to_arrow())
            else:
                if name in named:
                    require_current(self._state, name)
                self._small(name)
        if on_trial:
            self._workspace.run.on_trial = True
            with suppress(duckdb.Error):  # if the query is wrong, the real run will tell
                self._workspace.db.sql(query, params=parameters).limit(1).to_arrow_table()
            self._workspace.run.on_trial = False
        for ticks in on_trial:
            ticks.make()

    def _small(self, name: str) -> None:
        table = self._state.table(name)
        if len(table.files) > 1 and files.is_readable(table):
            self._workspace.view(name, f"from {files.all_rows(table, table.files)}")
        else:
            self._workspace.db.register(name, small_table(self._state, name).to_arrow())

    def _own(self, table: OwnTable) -> None:
        if not files.is_readable(table.stored):
            rows = read_table(self._state, self._selection.cache, table.name)
            self._workspace.db.register(table.name, rows.to_arrow())
            return
        columns = {"symbol": "symbol"} if table.has_symbols else {}
        columns |= {name: stored_column(name) for name in table.schema}
        self._workspace.view(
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
                    rows = rows.with_columns(known_at(selection.state, rows, interval))
                yield rows

        derived = routes_of(self._state, interval, "none", None).derived
        schema = dict(bar_query(selection, interval).schema)
        if variant == "known":
            schema["known_at"] = TICKS.time_type
        scan = Scan(
            self._workspace.run, name, selection, shape, schema, read, to_the_end=adjust == "all"
        )
        table = self._state.table(shape.table)
        whole = selection.symbols is None and selection.span == Span()
        if (
            variant
            or only_listed
            or not (whole and self._workspace.reads_files(table, table.files))
        ):
            self._workspace.register(scan, name)
            return
        stored = StoredQuery(selection, shape).projection.columns
        columns = {shown: column for column, shown, _ in stored}
        query = files.shown_rows(
            table, table.overlapping(), columns, self._state.instruments, derived
        )
        if derived:
            made = self._workspace.register(
                replace(scan, selection=selection._replace(symbols=sorted(derived)))
            )
            both = f"({query}) union all by name from {made}"
            query = f"select {', '.join(map(quoted, schema))} from ({both})"
        self._workspace.view(name, query)
