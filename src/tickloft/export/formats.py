"""Streaming frames into each file format."""

from __future__ import annotations

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from tickloft import atomic
from tickloft.errors import TickloftError, UsageError
from tickloft.export.text import as_plain, escape_formulas
from tickloft.store.store import MARKER

SUFFIXES = {
    "csv": (".csv",),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".feather", ".ipc"),
    "xlsx": (".xlsx",),
    "hdf5": (".h5", ".hdf5"),
    "json": (".json",),
}
_BATCH_ROWS = 250_000


def choose_format(format: str | None, path: Path) -> str:
    """The format given, or else the one that the path's suffix names."""
    if format is None:
        format = next((f for f, known in SUFFIXES.items() if path.suffix.lower() in known), None)
        if format is None:
            raise UsageError(f"{path}: its suffix names no format; give `format=`")
    if format not in SUFFIXES:
        raise UsageError(f"format must be one of {', '.join(SUFFIXES)}, not {format!r}")
    return format


def require_outside_stores(path: Path) -> None:
    """A file written into a store or a backup could take the place of one of its own."""
    for folder in path.resolve().parents:
        if (folder / MARKER).is_file():
            raise UsageError(f"{path} is inside the store {folder}; write it elsewhere")


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file or folder that the user chose, in place of a temporary file's name."""
    try:
        yield
    except BrokenPipeError:  # the pipe's reader, such as `head`, stopped early
        raise
    except OSError as error:
        raise TickloftError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder; name a file")
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open("wb") as file:
            yield file
        return
    require_outside_stores(path)
    target = path.resolve()
    with atomic.replacing(target) as draft, draft.open("x+b") as file:
        if target.exists():
            draft.chmod(target.stat().st_mode)
        yield file


def write_frames(
    frames: Iterable[pl.DataFrame],
    format: str,
    file: IO[bytes],
    about: Mapping[str, Any] | None = None,
) -> None:
    """Write one or more frames of one schema.

    `about` is what an import could not tell from the rows, for the formats that can carry it.
    """
    note = json.dumps(about) if about else None
    if format == "csv":
        file.writelines(csv_chunks(frames))
    elif format == "json":
        file.writelines(json_chunks(frames))
    elif format == "xlsx":
        from tickloft.export.xlsx import write_xlsx

        write_xlsx(_batches(frames), file, note)
    elif format == "hdf5":
        from tickloft.export.hdf5 import write_hdf5

        write_hdf5(_batches(frames), file, note)
    else:
        import pyarrow as pa
        import pyarrow.parquet as pq

        schema, tables = _arrow_tables(frames, note)
        coded = [field.name for field in schema if not pa.types.is_floating(field.type)]
        parquet = partial(pq.ParquetWriter, compression="zstd", use_dictionary=coded)
        with (parquet if format == "parquet" else pa.ipc.new_file)(file, schema) as writer:
            for table in tables:
                writer.write_table(table)
    file.flush()


def csv_chunks(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    for number, batch in enumerate(_batches(frames)):
        # The header is escaped like any row.
        header = [pl.DataFrame([batch.columns], orient="row")] if number == 0 else []
        for rows in (*header, as_plain(batch)):
            yield escape_formulas(rows).write_csv(include_header=False).encode()


def json_chunks(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    opening = b"["
    for batch in _batches(frames):
        if len(batch):
            yield opening + _hexed(batch).write_json().encode()[1:-1]
            opening = b","
    yield b"[]\n" if opening == b"[" else b"]\n"


def json_lines(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """A row a line, which can be read before it ends."""
    return (_hexed(rows).write_ndjson().encode() for rows in frames)


def arrow_stream_chunks(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """Arrow's streaming format, which can be read before it ends."""
    import pyarrow as pa

    schema, tables = _arrow_tables(frames, None)
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, schema) as writer:
        for table in tables:
            writer.write_table(table)
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()


def with_first_columns(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Each frame with the columns and types of the first, since a header is written only once."""
    schema = None
    for rows in frames:
        schema = schema or rows.cast({pl.Null: pl.String}).schema
        if rows.schema != schema:
            lacking = {name: None for name in schema if name not in rows}
            rows = rows.with_columns(**lacking).select(*schema).cast(schema, strict=False)
        yield rows


def _hexed(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(c.bin.encode("hex") for c in rows if c.dtype == pl.Binary)


def _batches(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Frames of a bounded size, whose text is plain however the store happened to encode it."""
    for frame in frames:
        for batch in frame.iter_slices(_BATCH_ROWS) if len(frame) else [frame]:
            yield batch.cast({pl.Categorical: pl.String, pl.Enum: pl.String})


def _arrow_tables(frames: Iterable[pl.DataFrame], note: str | None) -> tuple[Any, Iterator[Any]]:
    # The oldest level leaves out view types, which many readers still lack.
    tables = (batch.to_arrow(compat_level=pl.CompatLevel.oldest()) for batch in _batches(frames))
    first = next(tables)
    return first.schema.with_metadata({"tickloft": note} if note else {}), chain([first], tables)
