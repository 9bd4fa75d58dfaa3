"""Exporting a replay to one file, or to one for each symbol."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import polars as pl

from tickloft.errors import UsageError
from tickloft.export.description import Description
from tickloft.export.formats import (
    SUFFIXES,
    blaming,
    replacing,
    require_outside_stores,
    write_frames,
)
from tickloft.export.names import file_stem

_PROPERTY_CHARACTERS = 255  # the most that a workbook's property holds


def export_file(
    frames: Iterable[pl.DataFrame],
    path: Path,
    format: str,
    description: Description,
    symbols: list[str] | None,
) -> int:
    """Write the frames and their description to one file. Gives the number of rows."""
    rows = 0

    def counted() -> Iterator[pl.DataFrame]:
        nonlocal rows
        for frame in frames:
            rows += len(frame)
            yield frame

    batches, about = counted(), description.metadata(symbols)
    too_long = format == "xlsx" and len(json.dumps(about)) > _PROPERTY_CHARACTERS
    if format in ("csv", "json") or too_long:
        batches, about = description.with_columns(batches, symbols), {"interval": about["interval"]}
    with blaming(path), replacing(path) as file:
        write_frames(batches, format, file, about)
    return rows


def export_each(
    frames: Iterable[pl.DataFrame], folder: Path, format: str, description: Description
) -> dict[Path, int]:
    """Write a file for each symbol. Gives the number of rows in each."""
    from tickloft.export.per_symbol import frames_per_symbol

    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; name a folder to hold a file for each symbol")
    require_outside_stores(folder / "SYMBOL")
    with blaming(folder):
        folder.mkdir(parents=True, exist_ok=True)
    shape, written = description.shape, {}
    interval = description.interval.replace(" ", "-")
    ending = ("" if interval == "1d" else f".{interval}") + SUFFIXES[format][0]
    # The spill is as large as the rows, so it goes on the disk that the user chose for them.
    with (
        blaming(folder),
        tempfile.TemporaryDirectory(prefix=".", dir=folder, ignore_cleanup_errors=True) as scratch,
        closing(frames_per_symbol(frames, shape.schema, Path(scratch, "rows"))) as symbols,
    ):
        for symbol, own in symbols:
            path = folder / (file_stem(symbol) + ending)
            written[path] = export_file(own, path, format, description, [symbol])
    return written


def or_empty(
    frames: Iterable[pl.DataFrame], empty: Callable[[], pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """The frames, or one without rows if there are none, so that a file still has its columns."""
    batches = iter(frames)
    first = next(batches, None)
    yield empty() if first is None else first
    yield from batches
