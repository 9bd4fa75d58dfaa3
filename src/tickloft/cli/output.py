"""Showing frames on a terminal, or streaming them to a pipe or file."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

import polars as pl

from tickloft.cli.app import CONTROL_CHARACTERS, say
from tickloft.errors import UsageError
from tickloft.export.files import or_empty
from tickloft.export.formats import choose_format, replacing, write_frames

_TERMINAL_ROWS = 40
_GAP = "  "
_SHORTEST_TEXT = 30  # characters; a stamp to the nanosecond is never cut


def emit(
    frames: pl.DataFrame | Iterable[pl.DataFrame],
    format: str | None,
    output: Path | None,
    empty: Callable[[], pl.DataFrame] | None,
) -> None:
    batches = or_empty(
        [frames] if isinstance(frames, pl.DataFrame) else frames, empty or pl.DataFrame
    )
    if output:
        as_text = format == "table" or (format is None and output.suffix.lower() == ".txt")
        chosen = "table" if as_text else choose_format(format, output)
        with replacing(output) as file:
            _write(batches, chosen, file)
    elif format in ("xlsx", "hdf5"):
        raise UsageError(f"{format} is written only to a file; give -o FILE")
    elif not sys.stdout.isatty() or format in ("table", "csv", "json"):
        _write(batches, format or "csv", sys.stdout.buffer)
    elif format:
        raise UsageError(f"{format} is not for a terminal; give -o FILE, or use a pipe")
    else:
        _show_ends(batches)


def _write(batches: Iterator[pl.DataFrame], format: str, file: IO[bytes]) -> None:
    if format == "table":
        file.write(f"{as_table(pl.concat(batches))}\n".encode())
        file.flush()
    else:
        is_text = format in ("csv", "json", "xlsx")
        write_frames(map(with_offsets, batches) if is_text else batches, format, file)


def with_offsets(rows: pl.DataFrame) -> pl.DataFrame:
    """Local times as text with their offset, where an export would turn them into UTC."""
    local = [name for name, kind in rows.schema.items() if _is_local(kind)]
    return rows.with_columns(rows[name].dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z") for name in local)


def _is_local(kind: pl.DataType) -> bool:
    return isinstance(kind, pl.Datetime) and kind.time_zone not in (None, "UTC")


def _show_ends(batches: Iterator[pl.DataFrame]) -> None:
    """Print the first and last rows, fitted to the terminal's width."""
    half = _TERMINAL_ROWS // 2
    shown = next(batches)
    rows = len(shown)
    for batch in batches:
        rows += len(batch)
        shown = pl.concat([shown, batch])
        shown = pl.concat([shown.head(half), shown.slice(half).tail(half + 1)])
    whole = _cells(shown, _TERMINAL_ROWS)
    fitted = _fit(whole, shown.dtypes, shutil.get_terminal_size().columns)
    print(_aligned(fitted, shown.dtypes), flush=True)
    if not rows:
        say("No rows.")
    elif rows > _TERMINAL_ROWS or _widths(fitted) != _widths(whole):
        size = f"{rows:,} row{'s' * (rows != 1)} of {len(whole):,} columns"
        say(f"{size}. To see all, give --format table or -o FILE, or use a pipe.")


def _fit(columns: list[pl.Series], types: list[pl.DataType], room: int) -> list[pl.Series]:
    """Shorten the longest texts, then leave out the last columns. Numbers are never cut."""
    widths = _widths(columns)
    texts = [at for at, kind in enumerate(types) if kind == pl.String]
    for at in texts:
        widths[at] = min(widths[at], room)
    while texts and sum(widths) + len(_GAP) * (len(widths) - 1) > room:
        if widths[longest := max(texts, key=widths.__getitem__)] <= _SHORTEST_TEXT:
            break
        widths[longest] -= 1
    fitted: list[pl.Series] = []
    for cells, width in zip(columns, widths, strict=True):
        if fitted and width > room:
            break
        room -= width + len(_GAP)
        fitted.append(
            cells.zip_with(cells.str.len_chars() <= width, cells.str.head(width - 3) + "...")
        )
    return fitted


def as_table(frame: pl.DataFrame) -> str:
    return _aligned(_cells(frame), frame.dtypes)


def _cells(frame: pl.DataFrame, rows: int = -1) -> list[pl.Series]:
    """Each column as text, under its name. Past `rows`, only the two ends."""
    if 0 <= rows < len(frame):
        frame = pl.concat([frame.head(rows // 2 + 1), frame.tail(rows // 2)])
    columns: list[pl.Series] = []
    for column in frame:
        text = _as_text(column).fill_null("").str.replace_all(f"{CONTROL_CHARACTERS}|\n", "?")
        name = pl.Series([column.name]).str.replace_all(f"{CONTROL_CHARACTERS}|\n", "?")
        if 0 <= rows < len(text):
            text = text.scatter(rows // 2, "...")
        columns.append(pl.concat([name, text]).alias(str(len(columns))))
    return columns


def _widths(columns: list[pl.Series]) -> list[int]:
    return [int(cells.str.len_chars().to_numpy().max()) for cells in columns]


def _aligned(columns: list[pl.Series], types: list[pl.DataType]) -> str:
    if not columns:
        return ""
    padded = [
        cells.str.pad_start(width) if kind.is_numeric() else cells.str.pad_end(width)
        for cells, width, kind in zip(columns, _widths(columns), types, strict=False)
    ]
    lines = pl.select(pl.concat_str(padded, separator=_GAP).str.strip_chars_end())
    return "\n".join(lines.to_series())


def _as_text(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Datetime):
        zone = "%:z" if _is_local(column.dtype) else "Z" if column.dtype.time_zone else ""
        return column.dt.to_string(f"%Y-%m-%d %H:%M:%S%.f{zone}")
    if column.dtype.is_float():
        # Ten digits hide rounding noise, and equal decimal places line the points up.
        values = [
            None if value is None else float(f"{value:.10g}") if value % 1 else value
            for value in column
        ]
        decimals = (len(f"{value:.8f}".rstrip("0").partition(".")[2]) for value in values if value)
        places = max(decimals, default=0)
        tiny = any(value and abs(value) < 1e-5 for value in values)
        spelling = "{:.10g}" if tiny else f"{{:.{places}f}}"
        return pl.Series(
            [None if v is None else spelling.format(v) for v in values], dtype=pl.String
        )
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
        spelt = (", ".join(map(str, v)) if isinstance(v, list) else v for v in column.to_list())
        return pl.Series(
            [None if value is None else str(value) for value in spelt], dtype=pl.String
        )
    return column.cast(pl.String)
