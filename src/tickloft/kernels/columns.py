"""NumPy arrays as Polars columns."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
from arro3.core import Array
from numpy.typing import NDArray

_HUGE_ROWS = 2**19  # floats from which NumPy asks for huge pages


def as_column(name: str, numbers: NDArray[Any]) -> pl.Series:
    """A column over the array's own memory.

    It goes through Arrow because Polars imports `numpy.ma` on seeing its first NumPy array, and
    that import takes a third as long as a whole read of one symbol.
    """
    column = pl.Series(Array.from_numpy(np.ascontiguousarray(numbers)))
    return column.alias(name) if name else column


def as_frame(columns: list[pl.Series]) -> pl.DataFrame:
    """Columns with different names as a frame, in half the time that its constructor takes."""
    return columns[0].to_frame().hstack(columns[1:], in_place=True)


def in_one_chunk(column: pl.Series) -> pl.Series:
    """`rechunk`. NumPy asks the system for huge pages, which makes it four times as quick."""
    is_huge = len(column) >= _HUGE_ROWS and column.n_chunks() > 1
    if not is_huge or column.has_nulls() or column.dtype != pl.Float64:
        return column.rechunk()
    return as_column(column.name, np.concatenate([part.to_numpy() for part in column.get_chunks()]))


def as_rows(positions: NDArray[np.integer[Any]]) -> pl.Series:
    """Positions in the form that indexes a frame or a column quickest."""
    return as_column("", positions.astype(np.uint32, copy=False))
