"""Tables whose columns have types: frames, Parquet files and Arrow files."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from tickloft.errors import InputError, UsageError
from tickloft.sources.feed import LINE, SOURCE
from tickloft.sources.tabular.columns.names import role_of
from tickloft.sources.tabular.containers.filenames import stem_of
from tickloft.sources.tabular.containers.inputs import Input
from tickloft.sources.tabular.layouts.known import find_layout, signature
from tickloft.sources.tabular.limits import check_inflation, check_width, decoding
from tickloft.sources.tabular.table import RawTable, Types, cell, stack_symbols, with_metadata

CHUNK_ROWS = 1_000_000
_CHUNK_CELLS = 16_000_000
_FRAME = "the frame"

Batches = Callable[[int], Iterator[pl.DataFrame]]


def frame_table(frame: Any) -> RawTable:
    labels: list[str] | None = None
    with decoding(_FRAME):
        if isinstance(frame, pl.LazyFrame):
            header = frame.collect_schema().names()
            return _table(
                _FRAME, None, header, lambda n: iter(frame.collect_batches(chunk_size=n)), False
            )
        if isinstance(frame, pl.DataFrame):
            rows, header = frame, frame.columns
        elif type(frame).__module__.partition(".")[0] == "pandas" and hasattr(frame, "iloc"):
            if frame.ndim == 1:  # a Series is named after its field or its ticker
                frame = frame.to_frame("close" if frame.name is None else frame.name)
            rows, header, labels = _from_pandas(frame)
        elif hasattr(frame, "__arrow_c_stream__") or hasattr(frame, "__arrow_c_array__"):
            rows = pl.DataFrame(frame)
            header = rows.columns
        else:
            raise UsageError(
                f"expected a Polars, pandas or Arrow frame, not {type(frame).__name__}"
            )
    table = _table(_FRAME, None, header, rows.iter_slices, rows.height <= CHUNK_ROWS, labels)
    return stack_symbols(table, labels) if labels else table


def batched_table(name: str, header: list[str], batches: Batches) -> RawTable:
    """Typed rows that come in batches of any size."""
    return _table(name, None, header, lambda rows: _resized(batches(rows), rows), False)


def _from_pandas(frame: Any) -> tuple[pl.DataFrame, list[str], list[str] | None]:
    names, labels = [str(name) for name in frame.columns], []
    if frame.columns.nlevels == 2:  # yfinance's fields and tickers, in either order
        levels = [[str(name) for name in frame.columns.get_level_values(n)] for n in (0, 1)]
        names, labels = sorted(levels, key=_fields_in, reverse=True)
    columns = [frame.iloc[:, at] for at in range(len(names))]
    for level, name in reversed(list(enumerate(frame.index.names))):
        values = frame.index.get_level_values(level)
        if name is None and values.dtype.name.startswith(("datetime", "period")):
            name = "" if "time" in map(role_of, names) else "time"
        if (name is not None or values.dtype.kind == "O") and str(name) not in names:
            names.insert(0, "" if name is None else str(name))
            columns.insert(0, values)
            labels = labels and ["", *labels]
    series = [_from_column(each).alias(cell(at)) for at, each in enumerate(columns)]
    return pl.DataFrame(series), names, labels or None


def _fields_in(level: list[str]) -> int:
    """How many names are fields. Those in capitals do not count: C and LOW are tickers."""
    return len({role_of(name) for name in level if not name.isupper()} - {None})


def _from_column(values: Any) -> pl.Series:
    import pyarrow as pa

    if values.dtype.name.startswith("period"):
        values = values.array.to_timestamp()
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        array = None
    # Arrow would move stamps with several offsets into the first one's zone, and their dates too.
    if array is None or (values.dtype == object and pa.types.is_timestamp(array.type)):
        cells = zip(values, values.isna(), strict=True)
        return pl.Series([None if absent else str(each) for each, absent in cells], dtype=pl.String)
    zone = array.type.tz if pa.types.is_timestamp(array.type) else None
    if zone and zone[0] in "+-" and not zone.endswith(":00"):  # Polars has no such zones
        return _from_column(values.astype(object))
    return pl.Series(array)


def is_columnar(item: Input) -> bool:
    return item.head.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff", b"\x89HDF"))


def columnar_table(item: Input) -> RawTable:
    item = item.seekable()
    reader = {b"PAR1": _parquet, b"\x89HDF": _hdf5}.get(item.head[:4], _arrow)
    metadata: dict[str, Any] = {}

    def batches(rows: int) -> Iterator[pl.DataFrame]:
        return _resized(reader(item, rows, {}), rows)

    with decoding(item.name):
        header = next(reader(item, 1, metadata), pl.DataFrame()).columns
        return with_metadata(_table(item.name, item.file_name, header, batches, False), metadata)


# Each of these three fills `metadata` before its first batch, which may be empty.
def _parquet(item: Input, rows: int, metadata: dict[str, Any]) -> Iterator[pl.DataFrame]:
    import pyarrow.parquet as pq

    with item.opener(False) as file:
        footer = pq.read_metadata(file)
    metadata.update(json.loads((footer.metadata or {}).get(b"tickloft", "{}")))
    # A row group is decoded whole, and a small file can hold a huge one by repeating a value.
    groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
    size = item.size
    columns = (group.column(at) for group in groups for at in range(group.num_columns))
    values = max(footer.num_rows, sum(c.num_values for c in columns if "." in c.path_in_schema))
    check_inflation(item.name, max(values, sum(group.total_byte_size for group in groups)), size)
    text = 0
    scan = pl.scan_parquet(item.path or item.head, glob=False, hive_partitioning=False)
    yield pl.DataFrame(schema=scan.collect_schema())
    for start in range(0, footer.num_rows, 2 * rows):
        batch = scan.slice(start, 2 * rows).collect()
        text += sum(map(_text_bytes, batch.get_columns()))
        check_inflation(item.name, text, size)
        yield batch


def _text_bytes(column: pl.Series) -> int:
    """The size of a column's text once each row has its own copy of a value that they share."""
    if isinstance(column.dtype, pl.Struct):
        return sum(map(_text_bytes, column.struct.unnest().get_columns()))
    if column.dtype.is_nested():
        return _text_bytes(column.explode())
    if column.dtype in (pl.Categorical, pl.Enum):
        sizes = column.cat.len_bytes()
    elif column.dtype in (pl.String, pl.Binary):
        sizes = column.cast(pl.Binary).bin.size()
    else:
        return 0
    return int(sizes.cast(pl.UInt64).sum())


def _arrow(item: Input, _rows: int, metadata: dict[str, Any]) -> Iterator[pl.DataFrame]:
    import pyarrow as pa

    with item.opener(False) as file:
        indexed = item.head.startswith(b"ARROW1")
        reader = pa.ipc.open_file(file) if indexed else pa.ipc.open_stream(file)
        metadata.update(json.loads((reader.schema.metadata or {}).get(b"tickloft", "{}")))
        yield pl.DataFrame(reader.schema.empty_table())
        text = 0
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if indexed else reader:
            batch.validate(full=True)
            rows = pl.DataFrame(batch)
            text += sum(map(_text_bytes, rows.get_columns()))
            check_inflation(item.name, text, item.size)
            yield rows


def _hdf5(item: Input, _rows: int, metadata: dict[str, Any]) -> Iterator[pl.DataFrame]:
    from tickloft.sources.hdf5 import read_hdf5

    with decoding(f"{item.name}, an HDF5 file,"):
        yield from read_hdf5(item.path or io.BytesIO(item.head), metadata)


def _resized(batches: Iterator[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """Batches of about `rows` rows. Decisions rest on the first, so it must not be tiny."""
    pending: list[pl.DataFrame] = []
    count = 0
    for batch in batches:
        pending.append(batch)
        count += batch.height
        if count >= rows // 2:
            yield from pl.concat(pending).iter_slices(rows)
            pending, count = [], 0
    if count:
        yield pl.concat(pending)


def _table(
    name: str,
    file_name: str | None,
    header: list[str],
    batches: Batches,
    small: bool,
    labels: list[str] | None = None,
) -> RawTable:
    check_width(name, len(header))
    if not header:
        raise InputError(f"{name} has no columns")

    def read(_types: Types, _progress: bool) -> Iterator[pl.DataFrame]:
        line = 1
        with decoding(name):
            for batch in batches(min(CHUNK_ROWS, _CHUNK_CELLS // len(header))):
                cells = [
                    _plain(each).alias(cell(at)) for at, each in enumerate(batch.get_columns())
                ]
                lines = np.arange(line, line + batch.height, dtype=np.uint32)
                sources = np.zeros(batch.height, np.uint32)
                yield pl.DataFrame([pl.Series(SOURCE, sources), pl.Series(LINE, lines), *cells])
                line += batch.height

    layout = find_layout(signature(header, bool(labels)), None, stem_of(file_name or ""), name)
    return RawTable([name], [file_name] if file_name else [], header, layout, read, small)


def _plain(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Object:
        return pl.Series([None if each is None else str(each) for each in column], dtype=pl.String)
    return column
