"""Exporting a replay to one file, or to one for each symbol."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import polars as pl

from tickloft.errors import UsageError
from tickloft.export.formats import (
    SUFFIXES,
    blaming,
    replacing,
    require_outside_stores,
    write_frames,
)
from tickloft.export.names import file_stem
from tickloft.market.intervals import DAY
from tickloft.market.schema import Shape
from tickloft.store.state import State

_BASES = [None, "raw", "splits", "all"]  # each holds the adjustments of those before it


class Description:
    """What an import of the exported rows could not tell from them."""

    def __init__(self, state: State, shape: Shape, adjust: str) -> None:
        self.shape = shape
        self.interval = str(shape.interval or shape.table)
        self._instruments = state.instruments
        self._adjusted = None if adjust == "none" else adjust
        self._bases: dict[str, set[str | None]] = {}
        # Bars that are not stored take their basis from whichever series they are derived from.
        for series in (state.frame("series"), state.series(shape)):
            bases = series.group_by("instrument").agg("basis").rows()
            self._bases |= {key: set(found) for key, found in bases}

    def of(self, symbols: Iterable[str] | None) -> dict[str, str]:
        """The interval, with the basis and the calendar where all these symbols share one."""
        key_of = self._instruments.key_of
        keys = list(self._bases) if symbols is None else [key_of[symbol] for symbol in symbols]
        stored = {basis for key in keys for basis in self._bases.get(key, ())}
        facts = {
            "basis": {max(basis, self._adjusted, key=_BASES.index) for basis in stored},
            "calendar": {self._instruments.calendar_of.get(key) for key in keys},
        }
        shared = {name: found.pop() for name, found in facts.items() if len(found) == 1}
        return {"interval": self.interval} | {n: value for n, value in shared.items() if value}


def export_file(
    frames: Iterable[pl.DataFrame], path: Path, format: str, about: dict[str, str]
) -> int:
    """Gives the number of rows."""
    rows = 0

    def counted() -> Iterator[pl.DataFrame]:
        nonlocal rows
        for frame in frames:
            rows += len(frame)
            yield frame

    batches = _stating(counted(), about["interval"]) if format == "csv" else counted()
    with blaming(path), replacing(path) as file:
        write_frames(batches, format, file, about)
    return rows


def _stating(frames: Iterator[pl.DataFrame], interval: str) -> Iterator[pl.DataFrame]:
    """Adds a column for the interval of bars whose first stamps would suggest another, or none."""
    from tickloft.sources.tabular import cadence
    from tickloft.sources.tabular.layouts import STATED_INTERVAL

    first = next(frames)
    frames = chain([first], frames)
    if first.is_empty() or Shape.of_table(interval):
        return frames
    stamps, symbols = first["time"], first["symbol"].cast(pl.String).rank("dense").to_numpy()
    if stamps.dtype == pl.Date:
        shown = cadence.infer_from_dates(stamps.cast(pl.Int64).to_numpy(), symbols)
    else:
        instants = stamps.dt.epoch("ns").to_numpy()
        daily = cadence.days_apart(instants, symbols) is not None
        shown = None if daily else cadence.infer_from_instants(instants, symbols)
    if str(shown) == interval:
        return frames
    return (frame.with_columns(pl.lit(interval).alias(STATED_INTERVAL)) for frame in frames)


def export_each(
    frames: Iterable[pl.DataFrame], folder: Path, format: str, description: Description
) -> dict[Path, int]:
    from tickloft.export.per_symbol import by_symbol

    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; name a folder to hold a file for each symbol")
    require_outside_stores(folder / "SYMBOL")
    with blaming(folder):
        folder.mkdir(parents=True, exist_ok=True)
    shape, written = description.shape, {}
    ending = ("" if shape.interval == DAY else f".{description.interval}") + SUFFIXES[format][0]
    # The spill is as large as the rows, so it goes on the disk that the user chose for them.
    with (
        blaming(folder),
        tempfile.TemporaryDirectory(prefix=".", dir=folder, ignore_cleanup_errors=True) as scratch,
        closing(by_symbol(frames, shape.schema, Path(scratch, "rows"))) as symbols,
    ):
        for symbol, own in symbols:
            path = folder / (file_stem(symbol) + ending)
            written[path] = export_file(own, path, format, description.of([symbol]))
    return written


def or_empty(
    frames: Iterable[pl.DataFrame], empty: Callable[[], pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """The frames, or one without rows if there are none, so that a file still has its columns."""
    batches = iter(frames)
    first = next(batches, None)
    yield empty() if first is None else first
    yield from batches
