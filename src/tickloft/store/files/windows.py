"""Cutting time into windows of a bounded number of rows, from file statistics."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.market.spans import EARLIEST, LATEST
from tickloft.store.files.slabs import band_keys, split_at, with_whole_slabs
from tickloft.store.tables import SMALL_ROWS, DataFile, Table


def estimate_edges(files: Sequence[DataFile], rows: int) -> list[int]:
    """Ascending stamps that enclose `files` in windows of about `rows` rows at most.

    Edges fall where files begin or end, unless overlapping files hold too much. Adding files
    at the end of time leaves earlier edges where they are.
    """
    if not files:
        return []
    points, weights = _spread_rows(files)
    edges, held = [points[0]], 0.0
    for (start, stop), weight in zip(pairwise(points), weights.tolist(), strict=True):
        if held and held + weight > rows:
            edges.append(start)
            held = 0.0
        pieces = min(int(weight / rows + 0.5), stop - start) or 1
        edges.extend(start + (stop - start) * piece // pieces for piece in range(1, pieces))
        held += weight / pieces
    return [*edges, points[-1]]


def stable_edges(files: Sequence[DataFile], rows: int, brief: int = 0) -> list[int]:
    """Like `estimate_edges`, but adding or replacing files anywhere moves only the edges near them.

    Time is halved at round stamps until each part is small enough. Where files begin within a
    part, it is cut at the first stamp of one of them instead. A part of at most `brief` stamps may
    hold four times the rows.
    """
    points, weights = _spread_rows(files)
    before = [0.0, *weights.cumsum().tolist()]
    # A correction leaves a small file within a large one, and must not move an edge there.
    large = [file for file in files if file.rows >= SMALL_ROWS]
    firsts = sorted({points[0], *(file.first for file in large or files)})

    def rows_before(stamp: int) -> float:
        at = min(bisect_right(points, stamp), len(points) - 1)
        share = (stamp - points[at - 1]) / (points[at] - points[at - 1])
        return before[at - 1] + share * (before[at] - before[at - 1])

    def cuts(low: int, high: int) -> list[int]:
        most = 4 * rows if high - low <= brief else rows
        if high - low < 2 or rows_before(high) - rows_before(low) <= most:
            return []
        last = firsts[bisect_left(firsts, high) - 1]
        if last > low:
            middle = firsts[bisect_left(firsts, _roundest(low, last))]
        else:
            middle = _roundest(low, high - 1)
        return [*cuts(low, middle), middle, *cuts(middle, high)]

    return [points[0], *cuts(points[0], points[-1]), points[-1]]


def _roundest(low: int, high: int) -> int:
    """The number in (low, high] that the highest power of two divides."""
    if low < 0 <= high:
        return 0
    bits = (low ^ high).bit_length() - 1
    return high >> bits << bits


def _spread_rows(files: Sequence[DataFile]) -> tuple[list[int], NDArray[np.float64]]:
    """Where files begin and end, and the rows between each two such points if spread evenly."""
    points = sorted({file.first for file in files} | {file.last + 1 for file in files})
    position = {point: index for index, point in enumerate(points)}
    widths = np.array([float(stop - start) for start, stop in pairwise(points)])
    weights = np.zeros(len(widths))
    for file in files:
        covered = slice(position[file.first], position[file.last + 1])
        weights[covered] += widths[covered] * (file.rows / (file.last + 1 - file.first))
    return points, weights


def bounded_windows(
    table: Table,
    rows: int,
    low: int = EARLIEST,
    high: int = LATEST,
    keys: Sequence[str] | None = None,
    *,
    whole_slabs: bool = False,
) -> Iterator[tuple[int, int]]:
    """Windows [start, stop) that cover the stored `keys` in [low, high), in order.

    No window holds more than four times `rows`, unless it is a single stamp or lies in one slab.
    """
    files = table.overlapping(low, high, keys)
    edges = estimate_edges(with_whole_slabs(files, rows) if whole_slabs else files, rows)
    for start, stop in pairwise(edges):
        if start < high and stop > low:
            yield from _halve(table, 4 * rows, max(start, low), min(stop, high), keys)


def banded_windows(
    table: Table, rows: int, low: int, high: int, keys: list[str] | None
) -> Iterator[tuple[int, int, list[str] | None]]:
    """`bounded_windows` with their keys. A slab is split by key and not by time.

    That is quicker, for work that needs only each key's rows to be in order.
    """
    for window in bounded_windows(table, rows, low, high, keys, whole_slabs=True):
        if edges := band_keys(table.overlapping(*window, keys)):
            bands = split_at(keys or table.extents["instrument"].to_list(), edges)
            yield from ((*window, band) for band in bands)
        else:
            yield *window, keys


def rows_within(files: Sequence[DataFile], low: int, high: int) -> float:
    """Estimate the rows in [low, high) from the spans of files that all reach into it."""
    return sum(
        file.rows * (min(high, file.last + 1) - max(low, file.first)) / (file.last + 1 - file.first)
        for file in files
    )


def exceeds(table: Table, rows: int, low: int, high: int, keys: Sequence[str] | None) -> bool:
    """Whether [low, high) holds more than `rows`.

    The rows are counted only if the files that overlap it have that many in all. One slab
    alone never counts as too many.
    """
    files = table.overlapping(low, high, keys)
    if sum(file.rows for file in with_whole_slabs(files, rows)) <= rows:
        return False
    return bool(table.collect(table.scan(low, high, keys).select(pl.len())).item() > rows)


def _halve(
    table: Table, rows: int, low: int, high: int, keys: Sequence[str] | None
) -> Iterator[tuple[int, int]]:
    # The estimate spreads each file evenly over its span, so it misses a burst of rows.
    if high - low > 1 and exceeds(table, rows, low, high, keys):
        middle = (low + high) // 2
        yield from _halve(table, rows, low, middle, keys)
        yield from _halve(table, rows, middle, high, keys)
    else:
        yield low, high
