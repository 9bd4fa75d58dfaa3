"""Encoding rows as Parquet, and checking that what is read back is what was written.

A file's name holds the CRC-32 of all its bytes. Its footer holds the running CRC-32 at the end
of each row group, so a narrow read need only check the groups it decodes, and the footer.
"""

from __future__ import annotations

import io
import json
import mmap
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl
from isal.isal_zlib import crc32

from tickloft.kernels.columns import as_rows
from tickloft.kernels.order import run_starts, stamps
from tickloft.market.schema import INSTRUMENT, SEQUENCE
from tickloft.store.files.columns import TYPES

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

ROW_GROUP_ROWS = 32_768
_PAGE_ROWS = 2048  # a read of a few symbols decompresses only the pages that hold them
_BUFFER_BYTES = 2**20
_GROUPS_KEY = "tickloft.row_groups"
_CHECKED_WHOLE = 2**21  # bytes; a smaller file is checked quicker whole than by row group


class RowGroup(NamedTuple):
    stop: int  # the byte after it
    checksum: int  # of the file up to there
    first: int
    last: int
    lowest_key: str
    highest_key: str


def encode(
    rows: pl.DataFrame, columns: Mapping[str, str], *, series: bool
) -> tuple[memoryview, int]:
    """A file's content and checksum. With `series`, the rows are sorted by key and time.

    PyArrow can be told each column's encoding. Polars spends a third of its time trying several.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    given = rows.schema
    arrays = {
        name: _in_chunks(_storable(rows[name], kind))
        for name, kind in columns.items()
        if name in given and not (series and name == INSTRUMENT)
    }
    # LZ4 shrinks runs of equal numbers as well as a dictionary does, in a quarter of the time.
    coded = [name for name in arrays if columns[name] in ("string", "timestamp")]
    if series:
        runs = _KeyRuns(rows[INSTRUMENT])
        arrays = {name: arrays.get(name, runs.all) for name in columns if name in given}
        coded += [INSTRUMENT] * runs.repeat
    counted = {SEQUENCE: "DELTA_BINARY_PACKED"} if SEQUENCE in columns else {}
    if counted:
        arrays[SEQUENCE] = _arrow(np.arange(len(rows), dtype=np.int32))
    # A column declared free of nulls is written and read without a mask.
    schema = pa.schema(
        pa.field(name, array.type, array.null_count > 0) for name, array in arrays.items()
    )
    table, sink = pa.Table.from_arrays(list(arrays.values()), schema=schema), io.BytesIO()
    groups: list[RowGroup] = []
    checked, checksum = 0, 0
    # Unbuffered, the writer would take the GIL twice for each page.
    buffered = pa.BufferedOutputStream(pa.PythonFile(sink, "w"), _BUFFER_BYTES)
    with pq.ParquetWriter(
        buffered,
        schema,
        compression="lz4",  # LZ4_RAW: the size of Snappy, and decoded in half the time
        use_dictionary=coded,
        column_encoding=counted,
        write_statistics=["time", INSTRUMENT],
        write_batch_size=_PAGE_ROWS,
        max_rows_per_page=_PAGE_ROWS,
        store_schema=False,  # so that coded text reads back as text
    ) as writer:
        if series:
            times, keys = stamps(rows), rows[INSTRUMENT]
            for start in range(0, len(rows), ROW_GROUP_ROWS):
                stop = min(start + ROW_GROUP_ROWS, len(rows))
                writer.write_table(runs.narrow(table[start:stop], start))
                buffered.flush()
                checked, checksum = sink.tell(), crc32(sink.getbuffer()[checked:], checksum)
                first, last = int(times[start:stop].min()), int(times[start:stop].max())
                groups.append(RowGroup(checked, checksum, first, last, keys[start], keys[stop - 1]))
            writer.add_key_value_metadata({_GROUPS_KEY: json.dumps(groups)})
        else:
            writer.write_table(table)
    buffered.detach()
    content = sink.getbuffer()
    return content, crc32(content[checked:], checksum)


class _KeyRuns:
    """Sorted keys as codes, which spares the writer hashing and comparing each row's text."""

    def __init__(self, keys: pl.Series) -> None:
        starts = run_starts(keys)
        self.repeat = 2 * len(starts) <= len(keys)
        if self.repeat:
            self._names = keys[as_rows(starts)].cast(pl.String).to_arrow()
            lengths = np.diff(starts, append=len(keys))
            self._codes = np.repeat(np.arange(len(starts), dtype=np.int32), lengths)
        self.all = self._coded(0, len(keys)) if self.repeat else keys.cast(pl.String).to_arrow()

    def narrow(self, group: pa.Table, start: int) -> pa.Table:
        """The row group with only its own keys in its dictionary."""
        if not self.repeat:
            return group
        at = group.schema.get_field_index(INSTRUMENT)
        return group.set_column(at, group.field(at), self._coded(start, start + len(group)))

    def _coded(self, start: int, stop: int) -> pa.Array:
        import pyarrow as pa

        codes = self._codes[start:stop]
        names = self._names[codes[0] : codes[-1] + 1]
        return pa.DictionaryArray.from_arrays(_arrow(codes - codes[0]), names, safe=False)


def _arrow(numbers: NDArray[np.int32]) -> pa.Array:
    """From its buffer, since PyArrow imports pandas, for 0.2 s, when it meets a NumPy array."""
    import pyarrow as pa

    return pa.Array.from_buffers(pa.int32(), len(numbers), [None, pa.py_buffer(numbers)])


def _in_chunks(column: pl.Series) -> pa.Array | pa.ChunkedArray:
    """`to_arrow`, which would copy numbers into one chunk."""
    if column.n_chunks() == 1 or not column.dtype.is_float():
        return column.to_arrow()
    return column.to_frame().to_arrow()[0]


def _storable(column: pl.Series, kind: str) -> pl.Series:
    if kind == "string" and column.dtype == pl.Enum:
        return column
    shown, stored, _ = TYPES[kind]
    return column if column.dtype == stored else column.cast(shown).cast(stored)


def is_sound(path: str, checksum: int, wanted: Callable[[RowGroup], bool] | None = None) -> bool:
    """Whether a file is as it was written: all of it, or its footer and `wanted` row groups."""
    try:
        with (
            Path(path).open("rb", buffering=0) as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
            memoryview(mapped) as content,
        ):
            if wanted and len(content) > _CHECKED_WHOLE:
                with suppress(ValueError, TypeError, OverflowError):  # a damaged list of groups
                    if _parts_are_sound(content, checksum, wanted):
                        return True
            return crc32(content) == checksum
    except ValueError:  # an empty file cannot be mapped
        return False


def _parts_are_sound(
    content: memoryview, checksum: int, wanted: Callable[[RowGroup], bool]
) -> bool:
    # Finding the list of groups as text takes a tenth of the time of decoding the footer.
    footer = str(content[-8 - int.from_bytes(content[-8:-4], "little") :], "latin-1")
    at = footer.index("[[", footer.rindex(_GROUPS_KEY))
    at += footer.startswith("[[[", at)  # the length before the list can look like a bracket
    start, running = 0, 0
    for group in map(RowGroup._make, json.JSONDecoder().raw_decode(footer, at)[0]):
        if wanted(group) and crc32(content[start : group.stop], running) != group.checksum:
            return False
        start, running = group.stop, group.checksum
    return crc32(content[start:], running) == checksum
