"""Rows from a table's Parquet files, with the symbol once for each run and not for each row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, reduce
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import StoreError
from tickloft.kernels.columns import as_column, as_rows, in_one_chunk
from tickloft.kernels.order import (
    Integers,
    expand_ranges,
    run_starts,
    sort_runs,
    sorted_run_starts,
    stamps,
    time_order,
    time_slices,
)
from tickloft.kernels.packing import Floats
from tickloft.kernels.runs import Runs
from tickloft.kernels.threads import in_parallel
from tickloft.market.schema import INSTRUMENT
from tickloft.read.scan.projection import PLACE, Projection
from tickloft.read.scan.wanted import Roster
from tickloft.store.files.file_list import DataFile
from tickloft.store.files.windows import rows_within
from tickloft.store.lookups.instruments import Instruments
from tickloft.store.tables import Table

# PyArrow decodes whole files in two thirds of the time that Polars takes. But it must first be
# imported, and it cannot skip the pages of unwanted symbols. So it serves reads of this many stored
# rows, that want this share of the symbols.
_BULK_ROWS, _BULK_SHARE = 4_000_000, 0.2


class Decoded(NamedTuple):
    """Rows in which each run, from one of `starts` to the next, is one key's in time order."""

    rows: pl.DataFrame
    keys: pl.Series
    starts: Integers


def is_bulk(table: Table, rows: float, share: float) -> bool:
    """Whether to decode whole files, for a read of this `share` of so many stored rows."""
    return rows >= _BULK_ROWS and share >= _BULK_SHARE and table.folder.storage_options is None


def decode(
    table: Table,
    files: Sequence[DataFile],
    span: tuple[int, int],
    keys: list[str] | None,
    columns: Sequence[str],
    *,
    bulk: bool,
) -> Decoded | None:
    """These columns, `time` among them, of the sorted `keys` in [low, high). None if no rows."""
    if keys is None or len(keys) > 1:
        files = sorted(files, key=attrgetter("lowest_key"))  # a slab's rows then need no sorting
    # Decoding file by file does not pay for small files, or for files mostly outside the span.
    least = max(len(files) * _BULK_ROWS / 100, sum(file.rows for file in files) / 2)
    if not bulk or rows_within(files, *span) < least:
        rows = table.collect(table.scan(*span, keys, files=files).select(INSTRUMENT, *columns))
        if rows.is_empty():
            return None
        row_keys = rows.drop_in_place(INSTRUMENT)
        starts = sorted_run_starts(row_keys, stamps(rows))
        return Decoded(rows, row_keys[as_rows(starts)], starts)
    found = in_parallel(partial(_decode_file, table, span, keys, columns), files)
    if not (parts := [part for part in found if len(part.rows)]):
        return None
    offsets = np.cumsum([0, *(len(part.rows) for part in parts[:-1])])
    return Decoded(
        pl.concat([part.rows for part in parts]),
        pl.concat([part.keys for part in parts], rechunk=True),
        np.concatenate([part.starts + at for part, at in zip(parts, offsets, strict=True)]),
    )


def _decode_file(
    table: Table,
    span: tuple[int, int],
    keys: list[str] | None,
    columns: Sequence[str],
    file: DataFile,
) -> Decoded:
    rows, run_keys, starts = _whole_file(table, file, columns)
    lengths, kept = np.diff(starts, append=len(rows)), None
    if keys is not None:
        wanted = run_keys.is_in(pl.Series(keys, dtype=pl.String).implode()).to_numpy()
        if not wanted.all():
            lengths, kept = lengths * wanted, wanted.repeat(lengths)
    if file.first < span[0] or file.last >= span[1]:
        times = stamps(rows).astype(np.int64, copy=False)
        inside = (times >= span[0]) & (times < span[1])
        kept = inside if kept is None else kept & inside
        lengths = np.add.reduceat(kept, starts, dtype=np.int64)
    if kept is None:
        return Decoded(rows, run_keys, starts)
    mask = pl.Series(kept)
    held = np.flatnonzero(lengths)
    rows = pl.DataFrame([column.filter(mask) for column in rows])
    return Decoded(rows, run_keys[as_rows(held)], (lengths.cumsum() - lengths).take(held))


def _whole_file(table: Table, file: DataFile, columns: Sequence[str]) -> Decoded:
    import pyarrow as pa
    import pyarrow.parquet as pq

    (path,) = table.paths_to([file], narrow=False)
    try:
        with pq.ParquetFile(path, memory_map=True, read_dictionary=[INSTRUMENT]) as parquet:
            stored = parquet.schema_arrow.names
            present = [name for name in (INSTRUMENT, *columns) if name in stored]
            found = parquet.read(present, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        cause = table.folder.explain(error)
        raise StoreError(f"{table.folder}: cannot read table {table.name}: {cause}") from None
    row_keys = found[INSTRUMENT].combine_chunks()
    codes = pl.Series(row_keys.indices)
    starts = run_starts(codes)
    run_keys = pl.Series(row_keys.dictionary)[codes[as_rows(starts)]]
    rows = [
        pl.Series(found[name]).alias(name).cast(table.schema[name])
        if name in present
        else pl.Series(name, dtype=table.schema[name]).clear(len(codes))
        for name in columns
    ]
    return Decoded(pl.DataFrame(rows), run_keys, starts)


class DecodedRuns(Runs):
    """Decoded rows, sorted by today's tickers. A column is put in order when it is asked for."""

    def __init__(self, decoded: Decoded, projection: Projection, instruments: Instruments) -> None:
        self._projection, self._instruments, rows = projection, instruments, decoded.rows
        self._stored = {shown: stored for stored, shown, _ in projection.columns}
        self._decoded = pl.DataFrame([one.rechunk() if one.name == "time" else one for one in rows])
        times = stamps(self._decoded)
        renamed = instruments.renamed
        symbols = decoded.keys.replace(renamed) if renamed else decoded.keys
        self._order, self._symbols, self.starts = sort_runs(symbols, decoded.starts, times)
        self.stops = np.append(self.starts[1:], len(times))

    @cached_property
    def rows(self) -> pl.DataFrame:
        columns = [_arranged(column, self._order) for column in self._decoded]
        return self._frame(columns, _owners(self.stops - self.starts))

    def in_time_order(self) -> pl.DataFrame:
        if len(self.starts) == 1:
            return self.rows
        return reduce(pl.DataFrame.vstack, (make() for make in self.slices()))

    def slices(self) -> Iterator[Callable[[], pl.DataFrame]]:
        """For each slice of time in turn, a function that gives its rows in time order."""
        # One column after another, so that a slab is never held twice.
        chunked = map(self._decoded.drop_in_place, self._decoded.columns)
        self._decoded = pl.DataFrame([*map(in_one_chunk, chunked)])
        for starts, stops in time_slices(self.times, self.starts, self.stops):
            yield partial(self._slice, starts, stops)

    def _slice(self, starts: Integers, stops: Integers) -> pl.DataFrame:
        found = expand_ranges(starts, stops)
        order, times = time_order(self.times.take(found))
        rows = as_rows(found if self._order is None else self._order.take(found))
        in_time = as_rows(order)
        columns = [column[rows][in_time] for column in self._decoded if column.name != "time"]
        columns.append(as_column("time", times).cast(self.time_type))
        return self._frame(columns, _owners(stops - starts).take(order))

    @property
    def schema(self) -> dict[str, pl.DataType]:
        return self._projection.schema

    @property
    def symbols(self) -> pl.Series:
        return self._symbols.alias("symbol")

    @cached_property
    def times(self) -> Integers:
        return stamps(_arranged(self._decoded["time"], self._order).to_frame())

    def floats(self, name: str) -> Floats:
        if name not in self._stored:
            return np.empty(0)
        column = _arranged(self._decoded[self._stored[name]], self._order)
        return column.cast(pl.Float64).to_numpy()

    def _frame(self, columns: list[pl.Series], owners: Integers) -> pl.DataFrame:
        rows = self._projection.of(pl.DataFrame([self.symbols[as_rows(owners)], *columns]))
        if not self._projection.numbered:
            return rows
        places = Roster.of(self._instruments).wanted(self._symbols.to_list()).places
        return rows.hstack([as_rows(places.take(owners)).alias(PLACE)])


def _arranged(column: pl.Series, order: Integers | None) -> pl.Series:
    """The column in this order. Joining its chunks first halves the time of the gather."""
    return column if order is None else in_one_chunk(column)[as_rows(order)]


def _owners(lengths: Integers) -> Integers:
    return np.arange(len(lengths), dtype=np.uint32).repeat(lengths)
