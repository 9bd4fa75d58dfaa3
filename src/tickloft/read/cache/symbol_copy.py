"""The cached copy of a segment that is sorted by symbol."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import repeat

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_rows
from tickloft.kernels.order import Integers, expand_ranges, search_runs, stable_order
from tickloft.kernels.packing import Array, Decimals, Floats, Nulls, Packing, unpack_joined
from tickloft.kernels.runs import Numbers, PackedStamps, Runs
from tickloft.read.cache.copies import Copy
from tickloft.read.scan.memory import frame_bytes, require_room_for
from tickloft.read.scan.projection import PLACE, Projection
from tickloft.read.scan.wanted import Wanted
from tickloft.store.cache.blocks import BlockFile
from tickloft.store.cache.making import STARTS, TIME, values_of

_FEW_RUNS = 48  # up to this many runs are searched one at a time
_LONG_RUN = 256  # rows; such runs are copied as slices


class SymbolCopy(Copy):
    """Rows sorted by (key, time). One symbol is a slice; a few are one gather."""

    def __init__(self, name: str, entry: BlockFile) -> None:
        super().__init__(name, entry)
        self.starts = entry.whole(STARTS)
        self._starts = self.starts.data

    def owners_of_rows(self, wanted: Wanted) -> Integers:
        return self.owners(wanted).repeat(np.diff(self.starts))

    def read(
        self, wanted: Wanted, low: int, high: int, projection: Projection, in_time: bool
    ) -> pl.DataFrame | None:
        unpacked = self.unpacked_for(wanted.roster)
        if len(wanted.symbols) == 1 and unpacked:
            start, stamps = self.rows_of(unpacked.code_of.get(wanted.symbols[0], -1), low, high)
            count = len(stamps)
            return unpacked.frame(self, projection).slice(start, count) if count else None
        if len(wanted.symbols) == 1:
            return read_one([self], wanted, low, high, projection)
        starts, stops, held = self._ranges(wanted, low, high)
        if not len(starts):
            return None
        if not (in_time or unpacked):
            return PackedRuns(self, wanted, projection, starts, stops, held).rows
        if unpacked:
            rows = expand_ranges(starts, stops)
            if in_time:
                rows = rows.take(stable_order(self.entry.whole(TIME).take(rows)))
            return unpacked.frame(self, projection)[as_rows(rows)]
        counts = self.gather(starts, stops, TIME)
        order = stable_order(counts).astype(np.intp)

        def pick(array: str) -> Array:
            return (counts if array == TIME else self.gather(starts, stops, array)).take(order)

        owners = held.astype(np.uint32).repeat(stops - starts).take(order)
        return self.unpack(pick, wanted, owners, projection)

    def runs(
        self, wanted: Wanted, low: int, high: int, projection: Projection, *, packed: bool
    ) -> Runs:
        """Like `read` by symbol, but a column is unpacked only when it is used.

        With `packed=False`, runs that fill much of an unpacked copy are given in place.
        """
        starts, stops, held = self._ranges(wanted, low, high)
        unpacked = None if packed else self.unpacked_for(wanted.roster)
        if unpacked and (stops - starts).sum() * 8 > self.rows:
            return Runs(unpacked.frame(self, projection), starts, stops)
        return PackedRuns(self, wanted, projection, starts, stops, held)

    def gather(self, starts: Integers, stops: Integers, array: str) -> Array:
        """These ranges of an array, one after another."""
        if not len(starts):
            return self.entry.read(array, 0, 0)
        if (starts[1:] == stops[:-1]).all():
            return self.entry.read(array, starts.item(0), stops.item(-1))
        values, found = self.entry.read_each(array, starts, stops)
        starts, stops = found, found + (stops - starts)
        if (stops - starts).sum() < _LONG_RUN * len(starts):
            return values.take(expand_ranges(starts, stops))
        # `np.concatenate` would give up the GIL for each range, and then have to wait for it.
        ranges = map(values.data.__getitem__, map(slice, starts.tolist(), stops.tolist()))
        return np.frombuffer(bytearray().join(ranges), values.dtype)

    def rows_of(self, code: int, low: int, high: int) -> tuple[int, Array]:
        """Where one code's rows in [low, high) start, and their packed stamps."""
        start, stop = (self._starts[code], self._starts[code + 1]) if code >= 0 else (0, 0)
        counts = self.entry.read(TIME, start, stop)
        first = bisect_left(listed := counts.data, self.clock.count_to(low))
        return start + first, counts[first : bisect_left(listed, self.clock.count_to(high), first)]

    def packed(self, column: str, start: int, stamps: Array) -> tuple[Packing, Array]:
        """A column's values in the rows that `rows_of` found."""
        if column == "time":
            return self.clock, stamps
        if column not in self.columns:
            return Nulls(), stamps
        return self.packing(column), self.entry.read(values_of(column), start, start + len(stamps))

    def _ranges(self, wanted: Wanted, low: int, high: int) -> tuple[Integers, Integers, Integers]:
        """The rows [start, stop) of each symbol that has any, and its position among the wanted."""
        codes, held = self.find(wanted)
        starts, stops = self.starts.take(codes), self.starts.take(codes + 1)
        if len(codes) and (low > self.clock.base or high < self.high):
            targets = [min(max(self.clock.count_to(at), 0), 2**64 - 1) for at in (low, high)]
            counts, firsts = self.entry.read_each(TIME, starts, stops)
            lasts = firsts + (stops - starts)
            if len(codes) <= _FEW_RUNS:
                runs = repeat(counts.data), firsts.tolist(), lasts.tolist()
                found: Integers = np.array(
                    [[*map(bisect_left, runs[0], repeat(at), *runs[1:])] for at in targets],
                    np.int64,
                )
            else:
                found = search_runs(counts, firsts, lasts, np.array(targets, np.uint64))
            starts, stops = found + (starts - firsts)
        filled = (stops > starts).nonzero()[0]
        return starts.take(filled), stops.take(filled), held.take(filled)


def read_one(
    copies: Sequence[SymbolCopy], wanted: Wanted, low: int, high: int, projection: Projection
) -> pl.DataFrame | None:
    """One symbol's rows from copies that follow each other in time. None if it has none."""
    found = [(one, *one.rows_of(one.codes_of(wanted.keys).item(), low, high)) for one in copies]
    if not (found := [part for part in found if len(part[2])]):
        return None
    rows = sum(len(stamps) for _, _, stamps in found)
    require_room_for(frame_bytes(projection.no_rows, rows))
    columns = [
        wanted.names.new_from_index(0, rows)
        if stored == "symbol"
        else unpack_joined(
            [one.packed(stored, at, times) for one, at, times in found], shown, dtype
        )
        for stored, shown, dtype in projection.columns
    ]
    if projection.numbered:
        columns.append(as_rows(wanted.places.repeat(rows)).alias(PLACE))
    return pl.DataFrame(columns)


class PackedRuns(Runs):
    """Ranges of a copy by symbol. All are read at once, and each column unpacked on demand."""

    def __init__(
        self,
        copy: SymbolCopy,
        wanted: Wanted,
        projection: Projection,
        starts: Integers,
        stops: Integers,
        held: Integers,
    ) -> None:
        self._copy, self._wanted, self._projection = copy, wanted, projection
        self._held = held.astype(np.uint32)
        self._arrays: dict[str, Array] = {}
        self._pick = self._arrays.__getitem__
        self._stored = {shown: one for one, shown, _ in projection.columns if one in copy.columns}
        for stored in self._stored.values():
            copy.packing(stored)
            self._arrays[values_of(stored)] = copy.gather(starts, stops, values_of(stored))
        self.stops = (stops - starts).cumsum()
        self.starts = self.stops - (stops - starts)

    def keep(self, copy: SymbolCopy) -> None:
        """Let these runs outlive the block in which their copy was mapped."""
        self._copy = copy
        for name, array in self._arrays.items():
            self._arrays[name] = array if array.flags.writeable else array.copy()

    @cached_property
    def rows(self) -> pl.DataFrame:
        owners = self._held.repeat(self.stops - self.starts)
        return self._copy.unpack(self._pick, self._wanted, owners, self._projection)

    @property
    def schema(self) -> dict[str, pl.DataType]:
        return self._projection.schema

    @property
    def symbols(self) -> pl.Series:
        return self._wanted.names[as_rows(self._held)]

    @property
    def times(self) -> Integers:
        return self._copy.clock.integers(self._pick(TIME), self.time_type)

    @property
    def stamps(self) -> PackedStamps:
        return PackedStamps(self._pick(TIME), self._copy.clock.base, self._copy.clock.step)

    def take(self, rows: Integers, names: Sequence[str]) -> pl.DataFrame:
        chosen = Projection(tuple(one for one in self._projection.columns if one[1] in names))
        picked = self._copy.unpack(
            lambda array: self._pick(array).take(rows), self._wanted, rows, chosen
        )
        return picked.select(names)

    def floats(self, name: str) -> Floats:
        return self.numbers(name).floats()

    def numbers(self, name: str) -> Numbers:
        if name not in self._stored or self.schema[name] != pl.Float64:
            return Numbers(super().floats(name) if name in self.schema else np.empty(0))
        stored = self._stored[name]
        packing, values = self._copy.packing(stored), self._pick(values_of(stored))
        if isinstance(packing, Decimals) and packing.all_fit(values):
            return Numbers(values, packing.divisor)
        return Numbers(packing.floats(values))
