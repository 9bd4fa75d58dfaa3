"""Putting values that come symbol by symbol into rows sorted by time."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import polars as pl

from tickloft.kernels.order import Integers
from tickloft.research.indicators import Floats

# With fewer rows than this, loading the compiled loop takes longer than it saves.
_COMPILED_ROWS = 4_000_000
_BLOCK_ROWS = 150_000


class Placer:
    """Fills `columns` for rows with these sorted times. Symbols must come in sorted order."""

    def __init__(self, times: pl.Series, columns: int) -> None:
        counts, stamps = times.to_physical().rle().struct.unnest().get_columns()
        self._stamps = stamps.to_numpy().astype(np.int64)
        # The next free row of each stamp.
        self._free = np.append(0, counts.to_numpy().cumsum(dtype=np.int64))[:-1]
        self._columns = np.empty((columns, len(times)))
        self.in_blocks = len(times) >= _COMPILED_ROWS
        self._pool = ThreadPoolExecutor(1)
        self._running: list[Future[None]] = []
        self._bounds = [0]  # of each symbol's rows in the block
        self._times, self._values = np.empty(0, np.int64), np.empty((columns, 0))

    def rows(self, times: Integers) -> Integers:
        """The rows of the next symbol, which has these times."""
        slots = self._stamps.searchsorted(times)
        rows = self._free.take(slots)
        self._free[slots] = rows + 1
        return rows

    def put(self, rows: Integers, values: Sequence[Floats]) -> None:
        for column, given in zip(self._columns, values, strict=True):
            column[rows] = np.where(np.isinf(given), np.nan, given)

    def add(self, times: Integers, values: Sequence[Floats]) -> None:
        """`put` the next symbol's values, in another thread where that pays."""
        if not self.in_blocks:
            return self.put(self.rows(times), values)
        start = self._bounds[-1]
        if start + len(times) > len(self._times):
            self._flush(max(_BLOCK_ROWS, len(times)))
            start = 0
        self._bounds.append(stop := start + len(times))
        self._times[start:stop] = times
        for column, given in enumerate(values):
            self._values[column, start:stop] = given

    def finish(self) -> list[pl.Series]:
        self._flush(0)
        for running in self._running:
            running.result()
        self._pool.shutdown()
        return [pl.Series(column, nan_to_null=True) for column in self._columns]

    def _flush(self, room: int) -> None:
        """Hand the block to the other thread, and begin one with this much room."""
        if len(self._running) > 3:
            self._running.pop(0).result()
        if self._bounds[-1]:
            from tickloft.research.placing_kernel import place

            block = self._times, np.array(self._bounds), self._values
            self._running.append(
                self._pool.submit(place, *block, self._stamps, self._free, self._columns)
            )
        self._bounds = [0]
        self._times, self._values = np.empty(room, np.int64), np.empty((len(self._columns), room))
