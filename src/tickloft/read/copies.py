"""The two cached layouts of a stretch of history, and how rows are picked from each."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import reduce

import numpy as np
import polars as pl

from tickloft.kernels.order import (
    Integers,
    encode_symbols,
    expand_ranges,
    stable_order,
    stamps,
    symbol_order,
)
from tickloft.kernels.threads import THREADS, in_parallel
from tickloft.read.projection import Projection as Projection
from tickloft.store.instruments import Picked, Roster

# The symbol's code in the high half, and the row's position in time order in the low half.
_KEY = "_key"
_SORTED_TIME = "_sorted_time"
_STEP = "_step"  # how many distinct stamps come before the row's
_CODE = "_code"
_SMALLEST_PIECE = 100_000
_HALF = np.uint64(32)

# Stands in for a plain gather: takes rows in time order, which of them, their codes and whose.
Gather = Callable[[pl.DataFrame, Integers, Integers, "SymbolCopy"], pl.DataFrame]


class _Copy:
    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        # By identity, as hashing a projection costs more than a narrow read.
        self._projected: dict[int, tuple[Projection, pl.DataFrame]] = {}

    def project(self, projection: Projection) -> pl.DataFrame:
        found = self._projected.get(id(projection))
        if found is None:
            if len(self._projected) > 64:
                self._projected.clear()
            found = self._projected[id(projection)] = projection, projection.of(self.frame)
        return found[1]


class SymbolCopy(_Copy):
    """Rows sorted by (symbol, time). One symbol is a slice; a few are one gather."""

    @staticmethod
    def arrange(rows: pl.DataFrame) -> pl.DataFrame:
        codes, _ = encode_symbols(rows["symbol"])
        if (order := symbol_order(codes, stamps(rows))) is not None:
            rows, codes = rows[order], codes.take(order)
        times = stamps(rows)
        in_time = stable_order(times)
        keys = np.empty(len(rows), np.uint64)
        keys[in_time] = np.arange(len(rows), dtype=np.uint64)
        keys |= codes.astype(np.uint64) << _HALF
        times = times.take(in_time)
        counted = np.cumsum(np.diff(times, prepend=times[:1]) != 0, dtype=np.uint32)
        steps = np.empty(len(rows), np.uint16 if counted[-1:].sum() < 2**16 else np.uint32)
        steps[in_time] = counted
        index = {_KEY: keys, _SORTED_TIME: times, _STEP: steps}
        return rows.hstack([pl.Series(name, values) for name, values in index.items()])

    def __init__(self, frame: pl.DataFrame) -> None:
        super().__init__(frame)
        self._keys = frame[_KEY].to_numpy()
        self._steps = frame[_STEP].to_numpy()
        self._times = stamps(frame).data
        self._sorted_times = frame[_SORTED_TIME].to_numpy().data
        count = int(self._keys[-1] >> _HALF) + 1 if len(frame) else 0
        starts = self._keys.searchsorted(np.arange(count + 1, dtype=np.uint64) << _HALF)
        self._starts: list[int] = starts.tolist()
        symbols = frame["symbol"].gather(starts[:-1]).to_list()
        self.code_of: dict[str, int] = dict(zip(symbols, range(count), strict=True))
        self._code_type = np.uint16 if count < 2**16 else np.uint32
        self._by_place: tuple[Roster, Integers] | None = None

    def positions(self, low: int, high: int) -> tuple[int, int]:
        """Where [low, high) lies among the rows in time order."""
        return bisect_left(self._sorted_times, low), bisect_left(self._sorted_times, high)

    def codes(self, symbols: list[str] | None) -> Integers:
        if symbols is None:
            return np.arange(len(self.code_of))
        if isinstance(symbols, Picked):
            known = self._by_place
            if known is None or known[0] is not symbols.roster:
                everyone = [self.code_of.get(ticker, -1) for ticker in symbols.roster.tickers]
                known = self._by_place = symbols.roster, np.array(everyone, np.int64)
            codes = known[1].take(symbols.places)
            return codes[codes >= 0]
        found = [code for code in map(self.code_of.get, symbols) if code is not None]
        return np.array(found, np.int64)

    def one(self, symbol: str, low: int, high: int, projection: Projection) -> pl.DataFrame | None:
        code = self.code_of.get(symbol)
        if code is None:
            return None
        start, stop = self._starts[code], self._starts[code + 1]
        start = bisect_left(self._times, low, start, stop)
        stop = bisect_left(self._times, high, start, stop)
        return self.project(projection).slice(start, stop - start) if stop > start else None

    def ranges(self, codes: Integers, low: int, high: int) -> tuple[Integers, Integers]:
        """Each symbol's first row in [low, high), and the row after its last."""
        first, stop = self.positions(low, high)
        keys = codes.astype(np.uint64) << _HALF
        return (
            self._keys.searchsorted(keys + np.uint64(first)),
            self._keys.searchsorted(keys + np.uint64(stop)),
        )

    def many(
        self,
        codes: Integers,
        low: int,
        high: int,
        projection: Projection,
        gather: Gather | None,
        *,
        in_time: bool,
    ) -> pl.DataFrame:
        frame = self.project(projection)
        everyone = len(codes) == len(self.code_of)
        if not in_time and everyone and self.positions(low, high) == (0, len(frame)):
            return frame.clone()
        rows = expand_ranges(*self.ranges(codes, low, high))
        if in_time:
            steps = self._steps.take(rows)
            small = steps.itemsize == 2
            rows = rows.take(steps.argsort(kind="stable") if small else stable_order(steps))
        if not gather:
            return frame[rows]
        codes = (self._keys.take(rows) >> _HALF).astype(self._code_type)
        codes.flags.writeable = False  # like a mapped copy's, so that one compiled loop serves
        return gather(frame[rows], np.arange(len(rows), dtype=np.uint32), codes, self)

    def arrange_by_time(self) -> pl.DataFrame:
        order = np.empty(len(self._keys), np.uint32)
        order[self._keys.astype(np.uint32)] = np.arange(len(order), dtype=np.uint32)
        codes = (self._keys >> _HALF).astype(self._code_type)
        return self.frame.drop(_KEY, _SORTED_TIME, _STEP).hstack([pl.Series(_CODE, codes)])[order]


class TimeCopy(_Copy):
    """The same rows sorted by (time, symbol). Many symbols are one linear pass."""

    def __init__(self, frame: pl.DataFrame) -> None:
        super().__init__(frame)
        self.codes = frame[_CODE].to_numpy()

    def many(
        self,
        index: SymbolCopy,
        codes: Integers,
        low: int,
        high: int,
        projection: Projection,
        gather: Gather | None,
    ) -> pl.DataFrame:
        start, stop = index.positions(low, high)
        rows = self.project(projection).slice(start, stop - start)
        if len(codes) == len(index.code_of) and not gather:
            return rows
        from tickloft.kernels.read_kernel import pick_rows

        wanted = np.zeros(len(index.code_of), np.bool_)
        wanted[codes] = True
        held = self.codes[start:stop]

        def pick(piece: slice) -> pl.DataFrame:
            some, chosen = rows.slice(piece.start, size), pick_rows(held[piece], wanted)
            return gather(some, chosen, held[piece], index) if gather else some[chosen]

        size = max(-(-len(rows) // THREADS), _SMALLEST_PIECE)
        pieces = [slice(at, at + size) for at in range(0, len(rows) or 1, size)]
        return reduce(pl.DataFrame.vstack, in_parallel(pick, pieces))
