"""Rows that lie one symbol after another, and putting them into the order of time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.kernels.order import Integers, expand_ranges, time_order
from tickloft.kernels.threads import ahead
from tickloft.research.formulas.trees import Floats

Flags = NDArray[np.bool_]
Result = TypeVar("Result")
Array = TypeVar("Array", bound=NDArray[Any])

# A block's arrays stay in the processor's cache while it is sorted.
BLOCK_ROWS = 200_000
_SAMPLES_PER_BLOCK = 50


class Block(NamedTuple):
    """All rows of some consecutive stamps, sorted by time and symbol."""

    rows: Integers  # positions on the tape, symbol by symbol
    order: Integers  # puts those into the order of time
    owners: Integers  # indices into the tape's symbols
    times: Integers

    def take(self, values: Array, out: Array | None = None) -> Array:
        """This block's share of an array that is in the tape's order."""
        # Fetching each symbol's run first is five times as fast as jumping between symbols.
        # With the default mode, `take` would copy its result once more.
        by_symbol = values.take(self.rows, mode="clip")
        return cast("Array", by_symbol.take(self.order, out=out, mode="clip"))

    def put(self, values: Floats, out: Floats) -> None:
        """The reverse of `take`: write values that are in time order to their places in `out`."""
        by_symbol = np.empty_like(values)
        by_symbol[self.order] = values
        out[self.rows] = by_symbol


# Values in the tape's order, or a function that works them out for a block.
Values = Floats | Callable[[Block], Floats]


@dataclass(frozen=True)
class Tape:
    """Rows that lie one symbol after another.

    Symbol `i` has the rows from `bounds[i]` to `bounds[i + 1]`, oldest first.
    """

    symbols: list[str]
    bounds: Integers
    times: Integers
    time_type: pl.DataType

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def names(self) -> pl.Series:
        return pl.Series("symbol", self.symbols, pl.String)

    @cached_property
    def place_of(self) -> dict[str, int]:
        return {symbol: place for place, symbol in enumerate(self.symbols)}

    def owners(self) -> Integers:
        """Each row's index into `symbols`."""
        return np.arange(len(self.symbols), dtype=np.uint32).repeat(np.diff(self.bounds))

    def frame(self) -> pl.DataFrame:
        """Time and symbol, in the tape's order."""
        time = pl.Series("time", self.times).cast(self.time_type)
        return pl.DataFrame([time, self.names[pl.Series(self.owners())]])

    def rows_of(self, symbols: list[str]) -> Integers:
        places = np.array([self.place_of[symbol] for symbol in symbols], np.intp)
        return expand_ranges(self.bounds[places], self.bounds[places + 1])

    def only(self, kept: Flags) -> Tape:
        """A tape of just the flagged rows, without the symbols that have none left."""
        rows = np.flatnonzero(kept)
        bounds = rows.searchsorted(self.bounds)
        symbols = self.names.filter(np.diff(bounds) > 0).to_list()
        return Tape(symbols, np.unique(bounds), self.times[rows], self.time_type)

    def in_time_order(self, columns: Mapping[str, Values], kept: Flags | None) -> pl.DataFrame:
        """Time, symbol and the columns, for the rows that are kept. NaN becomes null."""
        # One large array takes far fewer page faults than many small ones.
        times, numbers = np.empty_like(self.times), np.empty((len(columns), len(self)))

        def fill(block: Block, offset: int) -> pl.DataFrame:
            span = slice(offset, offset + len(block.rows))
            times[span] = block.times
            found = [pl.Series("time", times[span]).cast(self.time_type)]
            found.append(self.names[pl.Series(block.owners)])
            for (name, values), out in zip(columns.items(), numbers[:, span], strict=True):
                if callable(values):
                    out[:] = values(block)
                else:
                    block.take(values, out)
                found.append(pl.Series(name, out, nan_to_null=True))
            return pl.DataFrame(found)

        schema = {"time": self.time_type, "symbol": pl.String()} | dict.fromkeys(
            columns, pl.Float64()
        )
        return pl.concat(self._each_block(fill, kept) or [pl.DataFrame(schema=schema)])

    def in_tape_order(self, values: Values, kept: Flags | None) -> Floats:
        """The values as an array. A function is given only the rows that are kept."""
        if not callable(values):
            return values
        found = np.full(len(self), np.nan)
        self._each_block(lambda block, _: block.put(values(block), found), kept)
        return found

    def _each_block(self, work: Callable[[Block, int], Result], kept: Flags | None) -> list[Result]:
        """Call `work` with each block, and the count of the tape's rows in earlier blocks."""
        if not len(self):
            return []
        order, edges = self._edges

        def run(number: int) -> Result:
            starts, stops = edges[number], edges[number + 1]
            lengths = stops - starts
            rows = np.repeat(stops - lengths.cumsum(), lengths)
            rows += np.arange(len(rows))
            owners = order.repeat(lengths)
            if kept is not None:
                chosen = np.flatnonzero(kept.take(rows))
                rows, owners = rows.take(chosen), owners.take(chosen)
            in_time, times = time_order(self.times.take(rows, mode="clip"))
            block = Block(rows, in_time, owners.take(in_time, mode="clip"), times)
            return work(block, int((starts - edges[0]).sum()))

        return list(ahead(run, range(len(edges) - 1))) if len(edges) > 2 else [run(0)]

    @cached_property
    def _edges(self) -> tuple[Integers, Integers]:
        """The order that sorts the symbols, and their `block_edges` in that order."""
        order = self.names.arg_sort().to_numpy()
        return order, block_edges(self.times, self.bounds[:-1][order], self.bounds[1:][order])


def block_edges(times: Integers, starts: Integers, stops: Integers) -> Integers:
    """Cut time into blocks of about equal rows, judged from a sample of the stamps.

    Row `b` of the result has the position at which each run enters block `b`. The last row is
    `stops`.
    """
    ends = (stops - starts).cumsum()
    blocks = int(ends[-1]) // BLOCK_ROWS
    if blocks < 2:
        return np.array([starts, stops], np.intp)
    picks = np.random.default_rng(0).integers(0, ends[-1], blocks * _SAMPLES_PER_BLOCK)
    sample = times[picks + (stops - ends)[ends.searchsorted(picks, "right")]]
    cuts = np.unique(np.sort(sample)[_SAMPLES_PER_BLOCK::_SAMPLES_PER_BLOCK])
    edges = np.vstack([np.tile(starts, (len(cuts) + 1, 1)), stops]).astype(np.intp)
    held = np.flatnonzero(stops > starts)
    spans = zip(starts[held].tolist(), stops[held].tolist(), strict=True)
    edges[1:-1, held] += np.array([times[start:stop].searchsorted(cuts) for start, stop in spans]).T
    return edges
