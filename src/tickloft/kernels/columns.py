"""NumPy arrays as Polars columns, and putting columns in a new order."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from arro3.core import Array
from numpy.typing import NDArray

_MANY_ROWS = 2**19


def as_column(name: str, numbers: NDArray[Any]) -> pl.Series:
    """A column over the same memory.

    It goes through Arrow because Polars imports `numpy.ma` for its first NumPy array, which takes
    a third as long as a whole read of one symbol.
    """
    column = pl.Series(Array.from_numpy(np.ascontiguousarray(numbers)))
    return column.alias(name) if name else column


def as_rows(positions: NDArray[np.integer[Any]]) -> pl.Series:
    """Positions in the form that indexes a frame or a column quickest."""
    return as_column("", positions.astype(np.uint32, copy=False))


class Arrangement:
    """A new order for all the rows of some columns. None keeps the order they have."""

    def __init__(self, order: NDArray[np.integer[Any]] | None) -> None:
        self._order = order

    @cached_property
    def _destinations(self) -> NDArray[np.intp]:
        assert self._order is not None
        destinations = np.empty(len(self._order), np.intp)
        destinations[self._order] = np.arange(len(destinations))
        return destinations

    def of(self, column: pl.Series) -> pl.Series:
        if self._order is None:
            return column
        kind = column.dtype
        if len(column) < _MANY_ROWS or column.has_nulls() or kind not in (pl.Float64, pl.Datetime):
            return column.rechunk()[as_rows(self._order)]
        # Sending each chunk's numbers to their places spares joining the chunks first.
        numbers, at = np.empty(len(column), np.float64 if kind == pl.Float64 else np.int64), 0
        for chunk in (column if kind == pl.Float64 else column.cast(pl.Int64)).get_chunks():
            numbers[self._destinations[at : at + len(chunk)]] = chunk.to_numpy()
            at += len(chunk)
        return as_column(column.name, numbers).cast(kind)
