"""The arrays into which batches write the features of a group of symbols."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from tickloft.kernels.order import Integers
from tickloft.kernels.threads import ahead
from tickloft.research.tape import Flags, Tape
from tickloft.research.trees import Floats


class Results:
    """A stamp and `lines` values for each row. `counts` has each symbol's rows in each window.

    The rows lie symbol by symbol or, with `by_window`, in that order within each window of time.
    Those can then be sorted where they lie, which halves the memory that a read has to touch.
    """

    def __init__(
        self,
        symbols: list[str],
        counts: Integers,
        lines: int,
        time_type: pl.DataType,
        *,
        by_window: bool,
    ) -> None:
        self.by_window, self._counts = by_window, counts
        bounds = np.append(0, counts.sum(axis=1).cumsum())
        times = np.empty(bounds[-1], np.int32 if time_type == pl.Date else np.int64)
        self.tape = Tape(symbols, bounds, times, time_type)
        self.values = np.empty((lines, len(times)))
        self._stops = counts.T.cumsum().reshape(counts.T.shape).T  # if the rows lie by window

    def put(self, symbols: slice, times: Integers, lines: Sequence[Floats]) -> None:
        """Store the rows of these symbols, which come one symbol after another."""
        span = slice(self.tape.bounds[symbols.start], self.tape.bounds[symbols.stop])
        values = np.empty((len(lines), len(times))) if self.by_window else self.values[:, span]
        for line, given in zip(values, lines, strict=True):
            line[:] = given
            if (infinite := np.isinf(line)).any():
                line[infinite] = np.nan
        if not self.by_window:
            self.tape.times[span] = times
            return
        held, start = self._counts[symbols] > 0, 0
        counts, stops = self._counts[symbols][held], self._stops[symbols][held]
        for count, stop in zip(counts.tolist(), stops.tolist(), strict=True):
            self.tape.times[stop - count : stop] = times[start : start + count]
            self.values[:, stop - count : stop] = values[:, start : start + count]
            start += count

    def drop(self, symbols: Flags) -> None:
        """Take out these symbols' rows, of results that lie symbol by symbol."""
        kept = (~symbols).repeat(np.diff(self.tape.bounds))
        self.tape, self.values = self.tape.only(kept), self.values[:, kept]

    def in_time_order(self, names: Sequence[str]) -> pl.DataFrame:
        """Time, symbol and the lines, of results that lie by window. This uses them up."""

        def sort(window: int) -> pl.DataFrame:
            bounds = np.append(0, self._counts[:, window].cumsum())
            span = slice(self._stops[-1, window] - bounds[-1], self._stops[-1, window])
            times, values = self.tape.times[span], self.values[:, span]
            tape = Tape(self.tape.symbols, bounds, times.copy(), self.tape.time_type)
            columns = {name: line.copy() for name, line in zip(names, values, strict=True)}
            return tape.in_time_order(columns, None, (times, values))

        return pl.concat(ahead(sort, range(self._counts.shape[1])))


def joined(parts: Sequence[Results], lines: int, time_type: pl.DataType) -> tuple[Tape, Floats]:
    """One tape of results that lie symbol by symbol, without the symbols that have no rows."""
    lengths = np.concatenate([np.empty(0, np.int64), *(np.diff(p.tape.bounds) for p in parts)])
    everyone = [symbol for part in parts for symbol in part.tape.symbols]
    symbols = [symbol for symbol, count in zip(everyone, lengths.tolist(), strict=True) if count]
    if len(parts) == 1:
        times, values = parts[0].tape.times, parts[0].values
    else:
        times = np.concatenate([np.empty(0, np.int32), *(part.tape.times for part in parts)])
        values = np.hstack([np.empty((lines, 0)), *(part.values for part in parts)])
    return Tape(symbols, np.append(0, lengths[lengths > 0].cumsum()), times, time_type), values
