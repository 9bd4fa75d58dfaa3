"""Each series' first stamp, last stamp and row count.

They follow from a table's files, so no write has to maintain them. A state's extents are worked
out from an earlier state's, and from the few files in which the two states differ.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_column, as_rows
from tickloft.kernels.order import Integers, run_starts, stamps
from tickloft.kernels.threads import ahead
from tickloft.market.schema import INSTRUMENT
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.store.files.file_list import DataFile, FileList, may_hold

_NUMBERS = ("first", "last", "rows")
SCHEMA = pl.Schema({"instrument": pl.String(), **dict.fromkeys(_NUMBERS, pl.Int64())})
_NONE = SCHEMA.to_frame()
_FILES_AT_ONCE = 64

# Gives `symbol` and `time` of one file's rows: all, or those of some sorted keys.
ReadStamps = Callable[[DataFile, Sequence[str] | None], pl.DataFrame]


class Extent(NamedTuple):
    """Stamps are the integers behind `time`, and both ends are included."""

    first: int
    last: int
    rows: int


class MeasuredFile(DataFile):
    """A file that was just written, which need not be read back to learn its extents."""

    extents: pl.DataFrame


class KnownExtents:
    """The extents of a list of files, as a frame or as the two strings that `packed` gives."""

    def __init__(self, files: FileList, extents: pl.DataFrame | Sequence[str]) -> None:
        self.files, self._extents = files, extents

    @cached_property
    def frame(self) -> pl.DataFrame:
        if isinstance(self._extents, pl.DataFrame):
            return self._extents
        instruments, numbers = self._extents
        columns = np.frombuffer(base64.b64decode(numbers), "<i8").reshape(len(_NUMBERS), -1)
        return _frame(pl.Series(json.loads(instruments), dtype=pl.String), *columns)


def packed(extents: pl.DataFrame) -> list[str]:
    """Extents as two strings, which a read that needs no extents can pass over cheaply."""
    numbers = np.stack([extents[name].to_numpy() for name in _NUMBERS]).astype("<i8")
    keys = extents["instrument"].implode().to_frame().write_json()  # thrice as quick as `json`
    return [keys[keys.index(":") + 1 : -2], base64.b64encode(numbers.data).decode()]


def measure(rows: pl.DataFrame) -> pl.DataFrame:
    """The extents of rows that are sorted by key."""
    if rows.is_empty():
        return _NONE
    starts, times = run_starts(rows[INSTRUMENT]), stamps(rows)
    first, last = (extreme.reduceat(times, starts) for extreme in (np.minimum, np.maximum))
    keys = rows[INSTRUMENT][as_rows(starts)].cast(pl.String)
    return _frame(keys, first, last, np.diff(starts, append=len(rows)))


def _frame(keys: pl.Series, *numbers: Integers) -> pl.DataFrame:
    wide = (each.astype(np.int64, copy=False) for each in numbers)
    return pl.DataFrame([keys.alias("instrument"), *map(as_column, _NUMBERS, wide)])


def of_files(
    files: Iterable[DataFile], read: ReadStamps, keys: Sequence[str] | None = None
) -> pl.DataFrame:
    """The extents of all the rows in these files, or of those of the sorted `keys`."""
    parts, unread = [_NONE], []
    for file in files:
        if keys is None and isinstance(file, MeasuredFile):
            parts.append(file.extents)
        else:
            unread.append(file)
    for part in ahead(lambda file: measure(read(file, keys)), unread) if unread else ():
        parts.append(part)
        if len(parts) > _FILES_AT_ONCE:
            parts = [_combined(parts)]
    return _combined(parts)


def derive(files: FileList, known: KnownExtents | None, read: ReadStamps) -> pl.DataFrame:
    """The extents of `files`, from `known` unless reading them all is less work."""
    if known is None:
        return of_files(files, read)
    added, removed = files.changes_since(known.files)
    if not added and not removed:
        return known.frame
    if sum(file.rows for file in removed) > files.rows - sum(file.rows for file in added):
        return of_files(files, read)
    gained = of_files(added, read)
    if not removed:
        return _combined([known.frame, gained])
    sides = known.frame.join(of_files(removed, read), "instrument", "left", suffix="_lost")
    sides = sides.join(gained, "instrument", "left", suffix="_gained")
    left = sides.with_columns(pl.col("rows") - pl.col("rows_lost").fill_null(0))
    left = left.filter(pl.col("rows") > 0)
    # An end is in doubt if a removed file held it, and no added file reaches as far.
    first, last = pl.col("first"), pl.col("last")
    doubts = {
        "first": (pl.col("first_lost") == first)
        & (pl.col("first_gained") <= first).ne_missing(True),
        "last": (pl.col("last_lost") == last) & (pl.col("last_gained") >= last).ne_missing(True),
    }
    for end, doubt in doubts.items():
        if keys := sorted(left.filter(doubt)["instrument"]):
            found = _ends(files, keys, end, read)
            left = left.update(found.select("instrument", end), on="instrument")
    return _combined([left.select(*SCHEMA), gained])


def _ends(files: FileList, keys: list[str], end: str, read: ReadStamps) -> pl.DataFrame:
    """Extents in which `end`, "first" or "last", is right for each key.

    Files are read inwards from that end, in batches that double, until no unread file could hold a
    further stamp.
    """
    sign = 1 if end == "first" else -1

    def nearest_stamp(file: DataFile) -> int:
        return sign * (file.first if end == "first" else file.last)

    waiting = sorted(files.overlapping(EARLIEST, LATEST, keys), key=nearest_stamp)
    found, count = _NONE, 1
    while waiting:
        found = _combined([found, of_files(waiting[:count], read, keys)])
        waiting, count = waiting[count:], 2 * count
        if waiting:
            settled = set(
                found.filter(sign * pl.col(end) <= nearest_stamp(waiting[0]))["instrument"]
            )
            keys = [key for key in keys if key not in settled]
            waiting = [file for file in waiting if may_hold(file, EARLIEST, LATEST, keys)]
    return found


def _combined(parts: list[pl.DataFrame]) -> pl.DataFrame:
    parts = [part for part in parts if len(part)] or parts[:1]
    keys = parts[0]["instrument"]
    if len(parts) == 1 and keys.is_sorted():
        return parts[0]
    # A nightly write has the same series as the table, which spares grouping and sorting.
    if keys.is_sorted() and all(keys.equals(part["instrument"]) for part in parts[1:]):
        first, last, rows = (np.stack([part[n].to_numpy() for part in parts]) for n in _NUMBERS)
        return _frame(keys, first.min(0), last.max(0), rows.sum(0))
    totals = pl.min("first"), pl.max("last"), pl.sum("rows")
    return pl.concat(parts).lazy().group_by("instrument").agg(totals).sort("instrument").collect()
