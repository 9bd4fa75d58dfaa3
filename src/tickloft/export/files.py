"""Exporting a replay to one file."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import polars as pl

from tickloft.export.description import Description
from tickloft.export.formats import (
    blaming,
    replacing,
    write_frames,
)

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


def or_empty(
    frames: Iterable[pl.DataFrame], empty: Callable[[], pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """The frames, or one without rows if there are none, so that a file still has its columns."""
    batches = iter(frames)
    first = next(batches, None)
    yield empty() if first is None else first
    yield from batches
