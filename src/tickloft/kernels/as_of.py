"""Looking up very many rows among far fewer names, and among ranges of time."""

from __future__ import annotations

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_rows
from tickloft.kernels.order import Integers, expand_ranges

# A table with an answer for every cell beats a search, up to this many cells per query.
_CELLS_A_QUERY = 8
_BUCKETS_A_NAME = 32
_HASHED_AT_ONCE = 65_536  # their arrays stay in the processor's cache


class Numbering:
    """Finds each text's position among distinct names, by hash: twice as fast as an Enum."""

    def __init__(self, names: pl.Series) -> None:
        hashes = _hashes(names)
        self._order = hashes.argsort()
        self._hashes, self._sorted = hashes, hashes.take(self._order)
        self._mask = 2 ** (len(names) * _BUCKETS_A_NAME).bit_length() - 1
        self._buckets: Integers = np.zeros(self._mask + 1, np.min_scalar_type(len(names)))
        self._buckets[hashes & self._mask] = np.arange(len(names))

    def of(self, texts: pl.Series) -> Integers | None:
        """Each text's position among the names. None if any text is not one of them."""
        if not len(self._hashes):
            return None
        numbers: Integers = np.empty(len(texts), self._buckets.dtype)
        for start in range(0, len(texts), _HASHED_AT_ONCE):
            hashes = _hashes(texts.slice(start, _HASHED_AT_ONCE))
            part = numbers[start : start + len(hashes)]
            self._buckets.take(hashes & self._mask, out=part, mode="clip")
            # A few names share a bucket with another.
            missed = (self._hashes.take(part) != hashes).nonzero()[0]
            part[missed] = self._order.take(self._sorted.searchsorted(hashes[missed]), mode="clip")
            if not np.array_equal(self._hashes.take(part[missed]), hashes[missed]):
                return None
        return numbers


def _hashes(texts: pl.Series) -> Integers:
    return texts.to_frame().hash_rows().to_numpy().view(np.int64)


class Ranges:
    """Ranges [start, stop) of cells, each with a row of values, on a grid of owners by steps.

    A cell is `owner * steps + step`. The starts ascend, and each range ends by the next start.
    `values` ends with one more row, for the cells in no range.
    `queries` is how many cells will be asked for in all.
    """

    def __init__(
        self,
        values: pl.DataFrame,
        starts: Integers,
        stops: Integers,
        shape: tuple[int, int],
        queries: int,
    ) -> None:
        self._values, self._starts, self._stops = values, starts, stops
        (self._owners, self._steps), self._queries = shape, queries
        self._index: tuple[Integers | None, Integers] | None = None

    def at(self, owners: Integers, steps: Integers) -> pl.DataFrame:
        """The values of the range that holds each cell."""
        low, first = int(owners.min()), int(steps.min())
        shape = int(owners.max()) + 1 - low, int(steps.max()) + 1 - first
        if shape[0] * shape[1] > _CELLS_A_QUERY * len(steps):
            return self.find(np.multiply(owners, self._steps, dtype=np.intp) + steps)
        # Rows in order of time or of owner cover a small box, which fits the processor's cache.
        cells = np.multiply(owners, shape[1], dtype=np.intp)
        cells += steps
        cells -= low * shape[1] + first
        return self._box(low, first, shape, len(steps)).find(cells)

    def _box(self, low: int, first: int, shape: tuple[int, int], queries: int) -> Ranges:
        """The ranges that reach into a part of the grid, cut to it."""
        height, width = shape
        lefts = np.arange(low, low + height) * self._steps + first
        begins = np.maximum(self._starts.searchsorted(lefts, "right") - 1, 0)
        ends = self._starts.searchsorted(lefts + width)
        inside = expand_ranges(begins, ends)
        rows = np.arange(height).repeat(ends - begins)
        starts, stops = (
            (edges.take(inside) - lefts.take(rows)).clip(0, width) + rows * width
            for edges in (self._starts, self._stops)
        )
        values = self._values[as_rows(np.append(inside, len(self._starts)))]
        return Ranges(values, starts, stops, shape, queries)

    def find(self, cells: Integers) -> pl.DataFrame:
        """The values of each cell, by an index of the whole grid that is kept for the next call."""
        edges, answers = self._index = self._index or self._make_index()
        found = answers.take(cells if edges is None else edges.searchsorted(cells, "right"))
        return self._values[as_rows(found)]

    def _make_index(self) -> tuple[Integers | None, Integers]:
        """The ranges' edges, and the row of values for each stretch between two edges.

        If the grid is small enough, gives None and the row of values for every cell instead.
        """
        count, size = len(self._starts), self._owners * self._steps
        edges = np.empty(2 * count, np.int64)
        edges[0::2] = self._starts
        edges[1::2] = self._stops.clip(self._starts, np.append(self._starts[1:], size)[:count])
        # The stretches between the edges are in turn a gap and a range.
        answers = np.full(2 * count + 1, count, np.min_scalar_type(count))
        answers[1::2] = np.arange(count)
        if size > _CELLS_A_QUERY * self._queries:
            return edges, answers
        return None, answers.repeat(np.diff(edges, prepend=0, append=size))
