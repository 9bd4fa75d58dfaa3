"""Rows that Tickloft reads for DuckDB, narrowed by the filters that DuckDB pushes down."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from tickloft.market.schema import Shape
from tickloft.market.spans import Bound, Span, day_number
from tickloft.read.selection import Selection

# The days within which a filter's bounds are looked for; nanoseconds reach no further.
_FIRST_DAY, _LAST_DAY = (day_number(datetime(year, 1, 1)) for year in (1700, 2250))
_MOST_RANGES = 512

Reader = Callable[[Selection], Iterator[pl.DataFrame]]


class Scan(ds.Dataset):  # type: ignore[misc]
    """A table of time series as an Arrow data set. `read` gives a selection in time order.

    An adjusted read depends on `end`, so with `to_the_end` a filter only stops it early.
    """

    def __init__(
        self, selection: Selection, shape: Shape, schema: pl.Schema, read: Reader, to_the_end: bool
    ) -> None:
        self._selection, self._shape, self._read = selection, shape, read
        self._empty, self._to_the_end = pl.DataFrame(schema=schema), to_the_end
        self._schema = self._empty.to_arrow().schema
        self.error: Exception | None = None  # DuckDB passes on only its text

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def scanner(self, columns: list[str] | None = None, filter: Any = None, **_: Any) -> ds.Scanner:
        def batches() -> Iterator[pa.RecordBatch]:
            try:
                for rows in self._frames(filter):
                    table = pl.concat([self._empty, rows], how="diagonal_relaxed").to_arrow()
                    table = table if filter is None else table.filter(filter)
                    yield from table.select(wanted.names).to_batches()
            except Exception as error:
                self.error = error
                raise

        wanted = pa.schema(map(self._schema.field, columns or self._schema.names))
        return _Unbuffered(pa.RecordBatchReader.from_batches(wanted, batches()))

    def _frames(self, condition: Any) -> Iterator[pl.DataFrame]:
        selection, last = self._selection, None
        if condition is not None:
            first, last = self._days(condition)
            if first is not None and last is not None and first > last:
                return
            end = (
                None
                if last is None or self._to_the_end
                else self._bound(last + (not self._shape.dated))
            )
            span = Span(None if first is None else self._bound(first), end)
            selection = selection._replace(symbols=self._symbols(condition), span=span)
        if selection.symbols != []:
            for rows in self._read(selection):
                yield rows
                if last is not None and rows["time"][-1:].cast(pl.Date).to_physical()[0] > last:
                    return

    def _bound(self, day: int) -> Bound:
        """The start of a UTC day."""
        return Bound(day, datetime(1970, 1, 1, tzinfo=UTC) + timedelta(day))

    def _may_pass(self, condition: Any, given: Any) -> bool:
        """False only if Arrow can prove that no row of which `given` holds meets the condition."""
        parquet, files = ds.ParquetFileFormat(), LocalFileSystem()
        never_opened = parquet.make_fragment("unread", files, partition_expression=given)
        dataset = ds.FileSystemDataset([never_opened], self._schema, parquet, files)
        return any(True for _ in dataset.get_fragments(condition))

    def _days(self, condition: Any) -> tuple[int | None, int | None]:
        """The first and last UTC day that the condition allows, where it bounds them."""
        time, kind = ds.field("time"), self._schema.field("time").type
        days = range(_FIRST_DAY, _LAST_DAY)

        def start(day: int) -> pa.Scalar:
            return pa.scalar(day * (86_400 * 10**9 // self._shape.unit_ns), kind)

        first = bisect_left(
            days, True, key=lambda d: self._may_pass(condition, time < start(d + 1))
        )
        stop = bisect_left(
            days, True, key=lambda d: not self._may_pass(condition, time >= start(d))
        )
        return days[0] + first if first else None, days[0] + stop - 1 if stop < len(days) else None

    def _symbols(self, condition: Any) -> list[str] | None:
        """The symbols that the condition may allow, found by halving their range."""
        asked = self._selection.symbols
        if "symbol" not in str(condition):
            return asked
        names = sorted(self._selection.state.instruments.key_of) if asked is None else asked
        symbol, kind = ds.field("symbol"), self._schema.field("symbol").type
        ranges = [names] if names else []
        while ranges and len(ranges) <= _MOST_RANGES:
            ranges = [
                part
                for part in ranges
                if self._may_pass(
                    condition,
                    (symbol >= pa.scalar(part[0], kind)) & (symbol <= pa.scalar(part[-1], kind)),
                )
            ]
            if all(len(part) == 1 for part in ranges):
                break
            halves = ((part[: len(part) // 2], part[len(part) // 2 :]) for part in ranges)
            ranges = [half for pair in halves for half in pair if half]
        return [name for part in ranges for name in part]


class _Unbuffered:
    """Arrow's own scanner reads ahead without limit, on threads that outlive the query."""

    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self._reader = reader

    def to_reader(self) -> pa.RecordBatchReader:
        return self._reader
