"""Where one instrument's series begin and end, found without reading what lies between."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import polars as pl

from tickloft.market.schema import QUOTES, Shape
from tickloft.store.state import State
from tickloft.store.tables import DataFile, Table

Extent = tuple[int, int]

_REMEMBERED = 100_000
# By file and instrument. Files never change, so a new version costs only a look at its own.
_in_file: dict[tuple[str, str], Extent | None] = {}


def extents_of(state: State, symbol: str) -> dict[Shape, Extent]:
    """The first and last stamp of each series that bars can be made from."""
    return state.memo(("extents", symbol), partial(_extents, state, symbol))


def _extents(state: State, symbol: str) -> dict[Shape, Extent]:
    key, found = state.instruments.key_of[symbol], {}
    for shape in state.shapes:
        if shape != QUOTES and (state.series(shape)["instrument"] == key).any():
            table = state.table(shape.table)
            first, last = _edge(table, key, last=False), _edge(table, key, last=True)
            if first is not None and last is not None:
                found[shape] = first, last
    return found


def _edge(table: Table, key: str, *, last: bool) -> int | None:
    """Works inwards from one end, ever more files at a time, until no other can reach further."""
    sign = -1 if last else 1

    def reach(file: DataFile) -> int:
        return sign * (file.last if last else file.first)

    files, count = sorted(table.overlapping(keys=[key]), key=reach), 1
    found: list[int] = []
    while files and (not found or reach(files[0]) < min(found)):
        found += [sign * extent[last] for extent in _look(table, key, files[:count]) if extent]
        files, count = files[count:], count * 2
    return sign * min(found) if found else None


def _look(table: Table, key: str, files: Sequence[DataFile]) -> list[Extent | None]:
    known = {file: _in_file.get((file.name, key), False) for file in files}
    if unseen := [file for file, extent in known.items() if extent is False]:
        time = pl.col("time").to_physical()
        scans = (table.scan(keys=[key], files=[file]) for file in unseen)
        ends = pl.concat(scan.select(first=time.min(), last=time.max()) for scan in scans)
        if len(_in_file) > _REMEMBERED:
            _in_file.clear()
        for file, (first, last) in zip(unseen, table.collect(ends).rows(), strict=True):
            known[file] = _in_file[file.name, key] = None if first is None else (first, last)
    return [extent if isinstance(extent, tuple) else None for extent in known.values()]
