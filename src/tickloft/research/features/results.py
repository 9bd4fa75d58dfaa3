"""The arrays into which batches write the features of a group of symbols."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_column, as_rows
from tickloft.kernels.order import Integers, time_order
from tickloft.kernels.threads import ahead
from tickloft.research.formulas.trees import Floats
from tickloft.research.tape import Flags, Tape


class Results:
    """A stamp and `lines` values for each row. `counts[symbol, block]` is a number of rows.

    Within each block of time the rows lie symbol by symbol, so a single block is a tape. With
    several blocks, each is sorted by time in place, which halves the memory that a read touches.
    """

    def __init__(
        self, symbols: list[str], counts: Integers, lines: int, time_type: pl.DataType
    ) -> None:
        self._counts = counts
        bounds = np.append(0, counts.sum(axis=1).cumsum())
        times = np.empty(bounds[-1], np.int32 if time_type == pl.Date else np.int64)
        self.tape = Tape(symbols, bounds, times, time_type)
        self.values = np.empty((lines, len(times)))
        self._stops = counts.T.cumsum().reshape(counts.T.shape).T

    @property
    def in_blocks(self) -> bool:
        return bool(self._counts.shape[1] > 1)

    def put(self, symbols: slice, times: Integers, lines: Sequence[Floats]) -> None:
        """Store the rows of these symbols, which come one symbol after another."""
        places: slice | Integers
        if self.in_blocks:
            counts = self._counts[symbols].ravel()
            places = np.repeat(self._stops[symbols].ravel() - counts.cumsum(), counts)
            places += np.arange(len(places))
        else:
            places = slice(self.tape.bounds[symbols.start], self.tape.bounds[symbols.stop])
        self.tape.times[places] = times
        for line, given in zip(self.values, lines, strict=True):
            infinite = np.isinf(given)
            line[places] = np.where(infinite, np.nan, given) if infinite.any() else given

    def drop(self, symbols: Flags) -> None:
        """Remove the flagged symbols' rows. Only for results in a single block."""
        kept = (~symbols).repeat(np.diff(self.tape.bounds))
        self.tape, self.values = self.tape.only(kept), self.values[:, kept]

    def in_time_order(self, names: Sequence[str]) -> pl.DataFrame:
        """A frame of time, symbol and the lines. It sorts the arrays in place, so call it once."""
        tape = self.tape
        everyone = np.arange(len(tape.symbols), dtype=np.uint32)

        def sort(block: int) -> pl.DataFrame:
            counts, stop = self._counts[:, block], self._stops[-1, block]
            span = slice(stop - counts.sum(), stop)
            order, tape.times[span] = time_order(tape.times[span])
            owners = everyone.repeat(counts).take(order, mode="clip")
            columns = [as_column("time", tape.times[span]).cast(tape.time_type)]
            columns.append(tape.names[as_rows(owners)])
            for name, line in zip(names, self.values[:, span], strict=True):
                line.copy().take(order, out=line, mode="clip")
                columns.append(pl.Series(name, line, nan_to_null=True))
            return pl.DataFrame(columns)

        return pl.concat(ahead(sort, range(self._counts.shape[1])))


def joined(parts: Sequence[Results], lines: int, time_type: pl.DataType) -> tuple[Tape, Floats]:
    """One tape and its values from single-block results, without the symbols that have no rows."""
    lengths = np.concatenate([np.empty(0, np.int64), *(np.diff(p.tape.bounds) for p in parts)])
    everyone = [symbol for part in parts for symbol in part.tape.symbols]
    symbols = [symbol for symbol, count in zip(everyone, lengths.tolist(), strict=True) if count]
    if len(parts) == 1:
        times, values = parts[0].tape.times, parts[0].values
    else:
        times = np.concatenate([np.empty(0, np.int32), *(part.tape.times for part in parts)])
        values = np.hstack([np.empty((lines, 0)), *(part.values for part in parts)])
    return Tape(symbols, np.append(0, lengths[lengths > 0].cumsum()), times, time_type), values
