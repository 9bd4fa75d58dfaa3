"""Rows in which each symbol has a run of its own, in time order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_rows
from tickloft.kernels.order import Integers, expand_ranges, run_starts, stamps

if TYPE_CHECKING:
    from tickloft.kernels.packing import Array, Floats
    from tickloft.market.calendars import Ints

_ABSENT = np.empty(0)


def floats(frame: pl.DataFrame, name: str) -> Floats:
    """A column with NaN for null; empty if there is no such column."""
    column = frame.get_column(name, default=None)
    return _ABSENT if column is None else column.cast(pl.Float64).to_numpy()


class Numbers(NamedTuple):
    """Floats with NaN for null or, with a `divisor`, integers that stand for value / divisor."""

    values: Array
    divisor: int = 0

    def floats(self, values: Array | None = None) -> Floats:
        """All the numbers as floats, or some `values` taken from them."""
        values = self.values if values is None else values
        return values / self.divisor if self.divisor else values


class PackedStamps(NamedTuple):
    """Stamps as `counts * step + base`."""

    counts: Integers
    base: int = 0
    step: int = 1

    def integers(self, rows: Integers | None = None) -> Ints:
        counts = self.counts if rows is None else self.counts.take(rows)
        integers = counts.astype(np.int64, copy=False)
        return integers * self.step + self.base if self.base or self.step > 1 else integers


class Runs:
    """Stretches [start, stop) of a frame, each holding one symbol's rows in time order.

    Subclasses build `rows` only on demand, so the other accessors are cheaper.
    """

    def __init__(self, rows: pl.DataFrame, starts: Integers, stops: Integers) -> None:
        self._rows, self.starts, self.stops = rows, starts, stops

    @staticmethod
    def of(rows: pl.DataFrame) -> Runs:
        """All rows of a frame that is sorted by symbol and time."""
        starts = run_starts(rows.get_column("symbol"))
        return Runs(rows, starts, np.append(starts, len(rows))[1:])

    @property
    def rows(self) -> pl.DataFrame:
        return self._rows

    @property
    def schema(self) -> dict[str, pl.DataType]:
        return self.rows.schema

    @property
    def time_type(self) -> pl.DataType:
        return self.schema["time"]

    @property
    def symbols(self) -> pl.Series:
        """The symbol of each run."""
        return self.rows.get_column("symbol")[as_rows(self.starts)]

    @property
    def times(self) -> Integers:
        """The integer stamp of each row."""
        return stamps(self.rows)

    @property
    def stamps(self) -> PackedStamps:
        """`times`, left packed if they are."""
        return PackedStamps(self.times)

    def floats(self, name: str) -> Floats:
        """A column with NaN for null; empty if there is no such column."""
        return floats(self.rows, name)

    def numbers(self, name: str) -> Numbers:
        """`floats`, left packed if they are."""
        return Numbers(self.floats(name))

    def take(self, rows: Integers, names: Sequence[str]) -> pl.DataFrame:
        """Some rows of some columns, other than `symbol`."""
        return self.rows.select(names)[as_rows(rows)]

    def gathered(self) -> pl.DataFrame:
        """Just the rows of the runs, run after run."""
        whole = (self.stops - self.starts).sum() == len(self.rows)
        if whole and (self.starts[1:] == self.stops[:-1]).all():
            return self.rows
        return self.rows[as_rows(expand_ranges(self.starts, self.stops))]
