"""Rows that Tickloft's own reader gives to DuckDB.

DuckDB takes them in two public ways. It passes its filters and columns to a Polars lazy frame, but
holds all of that frame's rows in memory. It reads an Arrow stream bit by bit, but passes it
nothing. So a query first runs on lazy frames, and starts again on a stream if one is too large.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl
from polars.io.plugins import register_io_source

from tickloft.market.schema import Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.read.selection import Selection
from tickloft.sql.filters import allowed_symbols, allowed_times, within

if TYPE_CHECKING:
    import pyarrow as pa

HELD_ROWS = 5_000_000  # the most rows of one view that DuckDB may hold in memory

# Gives a selection in time order, with at least these columns, or with all.
Reader = Callable[[Selection, Collection[str] | None], Iterator[pl.DataFrame]]


class MustStreamError(Exception):
    """Stops a run, so that the next can stream the view."""


class QueryRun:
    """What the scans found during one run of a query.

    Their error is kept here, because DuckDB passes on only an error's text.
    """

    def __init__(self) -> None:
        self.error: Exception | None = None
        self.too_large: set[str] = set()
        self.picked_from: set[str] = set()  # views from which only some columns or rows are read
        self.on_trial = False  # scans then give no rows, which shows what parts of a view are read
        self._held: dict[str, int] = {}
        self._final = False
        self._lock = threading.Lock()

    def hold(self, view: str, rows: int) -> None:
        """Count rows that DuckDB keeps in memory, and stop the run if a view has too many."""
        with self._lock:
            self._held[view] = self._held.get(view, 0) + rows
            if self._held[view] > HELD_ROWS and not self._final:
                self.too_large.add(view)
                raise MustStreamError

    def make_final(self) -> None:
        """Call this before handing out rows, after which the query cannot start again."""
        with self._lock:
            if self.too_large:
                raise MustStreamError
            self._final = True


@dataclass(frozen=True)
class Scan:
    """One view's rows, offered to DuckDB as a lazy frame or as an Arrow stream.

    Adjusted prices depend on a read's `end`. So with `to_the_end`, a filter on time leaves `end`
    alone, and only stops the read early.
    """

    run: QueryRun
    view: str
    selection: Selection
    shape: Shape
    schema: dict[str, pl.DataType]
    read: Reader
    to_the_end: bool = False

    def lazy(self) -> pl.LazyFrame:
        def source(
            columns: list[str] | None, condition: pl.Expr | None, most: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            if most == 0:
                return
            for rows in self._frames(columns, condition, held=True):
                self.run.hold(self.view, len(rows))
                yield rows

        return register_io_source(source, schema=self.schema)

    def __arrow_c_schema__(self) -> object:
        return self._arrow_schema().__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow as pa

        frames = self._frames(None, None, held=False)
        batches = (batch for rows in frames for batch in rows.to_arrow().to_batches())
        return pa.RecordBatchReader.from_batches(self._arrow_schema(), batches).__arrow_c_stream__()

    def _arrow_schema(self) -> pa.Schema:
        return pl.DataFrame(schema=self.schema).to_arrow().schema

    def _frames(
        self, columns: list[str] | None, condition: pl.Expr | None, *, held: bool
    ) -> Iterator[pl.DataFrame]:
        if self.run.on_trial:
            return
        selection, high = self.selection, LATEST
        if condition is not None or len(columns or self.schema) < len(self.schema):
            self.run.picked_from.add(self.view)
        if condition is not None:
            low, high = allowed_times(self.shape, condition)
            selection = selection._replace(
                symbols=allowed_symbols(selection, condition),
                span=within(selection.span, low, LATEST if self.to_the_end else high),
            )
            if low > high or selection.symbols == []:
                return
        if held and (selection, high) == (self.selection, LATEST):
            self.run.hold(self.view, HELD_ROWS + 1)  # nothing is left out, so a stream is as quick
        wanted = columns or list(self.schema)
        needed = dict.fromkeys(
            [*wanted, *([] if condition is None else condition.meta.root_names())]
        )
        empty = pl.DataFrame(schema={name: self.schema[name] for name in needed})
        try:
            for rows in self.read(selection, list(needed) if columns else None):
                last = (
                    rows["time"].to_physical()[-1] * self.shape.unit_ns if len(rows) else EARLIEST
                )
                rows = pl.concat([empty, rows], how="diagonal_relaxed")
                rows = rows if condition is None else rows.filter(condition)
                yield pl.DataFrame([rows[name] for name in wanted])
                if last > high:
                    return
        except Exception as error:
            self.run.error = error
            raise
