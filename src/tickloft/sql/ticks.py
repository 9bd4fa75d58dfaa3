"""The views of ticks, quotes, options and book updates.

DuckDB skips no data by a filter on nanoseconds with a zone. But where a view is a union of
stretches that each state their bounds, it drops those whose bounds contradict the query's. So a
trial run on empty stretches shows which stretch of time a query needs.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa

from tickloft.market.schema import SEQUENCE, Shape
from tickloft.market.spans import EARLIEST, LATEST, Span
from tickloft.read.bars.queries import stored_rows
from tickloft.read.futures.continuous import continuous_among
from tickloft.read.selection import Selection, StoredQuery
from tickloft.sql import files
from tickloft.sql.filters import within
from tickloft.sql.scans import Scan
from tickloft.sql.workspace import Workspace
from tickloft.store.files.windows import estimate_edges
from tickloft.store.tables import FILE_ROWS

_SEQ = "seq"
_MOST_STRETCHES = 48


class TickView:
    """The view of a shape whose rows are instants, for one run of a query."""

    def __init__(self, workspace: Workspace, selection: Selection, shape: Shape) -> None:
        self._workspace, self._selection, self._shape = workspace, selection, shape
        self._table = selection.state.table(shape.table)
        schema = stored_rows(selection, shape).schema
        self._order = _SEQ + "_" * (_SEQ in schema)
        self._schema = {**schema, self._order: pl.Int32()}
        self._stretches: list[_Stretch] = []

    def list_only(self) -> None:
        """Make the view without touching a file."""
        self._workspace.register(self._scan(Span()), self._shape.table)

    def make_for_trial(self) -> bool:
        """Make the view out of empty stretches. False if a trial could not narrow the read."""
        rows = max(self._table.rows // _MOST_STRETCHES, FILE_ROWS // 2)
        if self._selection.span != Span() or not (
            edges := estimate_edges(self._table.files, rows)[1:-1]
        ):
            return False
        empty, parts = pl.DataFrame(schema=self._schema).to_arrow(), []
        for number, span in enumerate(pairwise([EARLIEST, *edges, LATEST])):
            name = f"_{self._shape.table}_{number}"
            self._stretches.append(_Stretch(empty, *span))
            self._workspace.db.register(name, self._stretches[-1])
            parts.append(_bounded(name, *span))
        self._workspace.view(self._shape.table, " union all ".join(parts))
        return True

    def make(self) -> None:
        """Make the real view.

        Stretches that the trial did not ask for stay in it, so a wrong trial costs only time.
        """
        asked = [stretch for stretch in self._stretches if stretch.asked]
        low, high = (asked[0].low, asked[-1].high) if asked else (EARLIEST, LATEST)
        parts = [self._from_files(low, high) or self._from_reader(low, high)]
        if low != EARLIEST:
            parts.append(self._from_reader(EARLIEST, low))
        if high != LATEST:
            parts.append(self._from_reader(high, LATEST))
        self._workspace.view(self._shape.table, " union all ".join(f"({part})" for part in parts))

    def _from_files(self, low: int, high: int) -> str | None:
        selection, state = self._selection, self._selection.state
        limits = selection.limits(self._shape)
        if len(limits) > 1 or continuous_among(state, selection.symbols):
            return None
        span = max(low, limits[0][0]), min(high, limits[0][1])
        chosen = self._table.overlapping(*span, state.instruments.keys(selection.symbols))
        projection = StoredQuery(selection, self._shape).projection
        if projection.split_ids or not self._workspace.reads_files(self._table, chosen):
            return None
        columns = {shown: stored for stored, shown, _ in projection.columns}
        columns[self._order] = SEQUENCE
        rows = files.shown_rows(self._table, chosen, columns, state.instruments, span=span)
        if selection.symbols is None:
            return rows
        return f"from ({rows}) where symbol in {files.among(selection.symbols)}"

    def _from_reader(self, low: int, high: int) -> str:
        span = within(self._selection.span, low, high - (high != LATEST))
        return _bounded(self._workspace.register(self._scan(span)), low, high)

    def _scan(self, span: Span) -> Scan:
        selection, shape = self._selection._replace(span=span), self._shape
        return Scan(self._workspace.run, shape.table, selection, shape, self._schema, self._read)

    def _read(
        self, selection: Selection, columns: Collection[str] | None
    ) -> Iterator[pl.DataFrame]:
        for rows in stored_rows(selection, self._shape, columns).batches():
            yield rows.with_columns(pl.int_range(pl.len(), dtype=pl.Int32).alias(self._order))


class _Stretch:
    """An empty Arrow table that notes whether DuckDB asked for its rows."""

    def __init__(self, empty: pa.Table, low: int, high: int) -> None:
        self._empty, self.low, self.high, self.asked = empty, low, high, False

    def __arrow_c_schema__(self) -> object:
        return self._empty.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        self.asked = True
        return self._empty.__arrow_c_stream__()


def _bounded(table: str, low: int, high: int) -> str:
    """A query for a table's rows in [low, high)."""
    bounds = [f"time >= {_instant(low)}"] if low != EARLIEST else []
    bounds += [f"time < {_instant(high)}"] if high != LATEST else []
    return f"from {table} where {' and '.join(bounds) or 'true'}"


def _instant(nanoseconds: int) -> str:
    return f"'{np.datetime64(nanoseconds, 'ns')}+00'::timestamptz_ns"
