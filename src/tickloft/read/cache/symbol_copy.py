"""The cached copy of a segment that is sorted by symbol."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache, cached_property
from itertools import accumulate, repeat
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_frame, as_rows
from tickloft.kernels.order import Integers, expand_ranges, search_runs, stable_order
from tickloft.kernels.packing import Array, Decimals, Floats, Nulls, Packing, unpack_joined
from tickloft.kernels.runs import Numbers, PackedStamps, Runs
from tickloft.read.cache.copies import Copy, Unpacked, places_of
from tickloft.read.scan.memory import frame_bytes, require_room_for
from tickloft.read.scan.projection import PLACE, Projection
from tickloft.read.scan.wanted import Wanted
from tickloft.store.cache.blocks import BlockFile
from tickloft.store.cache.making import STARTS, TIME, values_of

FEW_RUNS = 48  # up to this many runs are searched one at a time
_DIRECT_RUNS = 512  # jumping between more would overflow the cache of page addresses
_LONG_RUN = 256  # rows; such runs are copied as slices

_Ranges = dict[int, tuple[int, int]]  # rows [start, stop), by a symbol's position among the wanted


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
        if unpacked := self.unpacked_for(wanted.roster):
            return self._from_memory(unpacked, wanted, low, high, projection, in_time)
        if len(wanted.symbols) == 1:
            return read_few([self], wanted, low, high, projection)
        starts, stops, held = self._ranges(wanted, low, high)
        if not len(starts):
            return None
        if not in_time:
            return PackedRuns(self, wanted, projection, starts, stops, held).rows
        counts = self.gather(starts, stops, TIME)
        order = stable_order(counts).astype(np.intp)
        rows = cache(lambda: expand_ranges(starts, stops).astype(np.intp).take(order))
        direct = len(starts) <= _DIRECT_RUNS

        def pick(array: str) -> Array:
            nonlocal direct
            if array == TIME:
                return counts.take(order)
            if direct and (whole := self.entry.in_place(array, starts, stops)) is not None:
                return whole.take(rows())
            direct = False
            return self.gather(starts, stops, array).take(order)

        owners = held.astype(np.uint32).repeat(stops - starts).take(order)
        return self.unpack(pick, wanted, owners, projection)

    def _from_memory(
        self,
        unpacked: Unpacked,
        wanted: Wanted,
        low: int,
        high: int,
        projection: Projection,
        in_time: bool,
    ) -> pl.DataFrame | None:
        if len(symbols := wanted.symbols) > FEW_RUNS:
            starts, stops, _ = self._ranges(wanted, low, high)
        else:
            counts, edges, found = unpacked.counts, self._starts, []
            low, high = self.clock.count_to(low), self.clock.count_to(high)
            for code in map(unpacked.code_of.get, symbols):
                if code is not None:
                    start = bisect_left(counts, low, edges[code], edges[code + 1])
                    found.append((start, bisect_left(counts, high, start, edges[code + 1])))
            if not found:
                return None
            if len(symbols) == 1:
                count = found[0][1] - start
                return unpacked.frame(self, projection).slice(start, count) if count else None
            starts, stops = np.array(found).T
        if not len(rows := expand_ranges(starts, stops)):
            return None
        if in_time:
            rows = rows.take(stable_order(np.asarray(unpacked.counts).take(rows)))
        return unpacked.named(unpacked.frame(self, projection.by_place)[as_rows(rows)], projection)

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

    def few_runs(
        self, wanted: Wanted, low: int, high: int, projection: Projection
    ) -> _FewRuns | None:
        """The rows of a few symbols in [low, high), found in plain Python, which is quicker."""
        starts, codes = self._starts, self.codes_of(wanted.keys).tolist()
        runs = {at: (starts[code], starts[code + 1]) for at, code in enumerate(codes) if code >= 0}
        if not runs:
            return None
        with self.entry.mapped() if len(runs) > 1 else nullcontext(self.entry) as entry:
            counts = entry.read_few(TIME, runs.values())
            if low > self.clock.base or high < self.high:
                runs, counts = _within(runs, counts, *map(self.clock.count_to, (low, high)))
            packed = {
                shown: (self.clock, counts)
                if stored == "time"
                else (self.packing(stored), entry.read_few(values_of(stored), runs.values()))
                if stored in self.columns
                else (Nulls(), counts)
                for stored, shown, _ in projection.without_symbols.columns
            }
        return _FewRuns(runs, counts, packed) if len(counts) else None

    def _ranges(self, wanted: Wanted, low: int, high: int) -> tuple[Integers, Integers, Integers]:
        """The rows [start, stop) of each symbol that has any, and its position among the wanted."""
        codes, held = self.find(wanted)
        starts, stops = self.starts.take(codes), self.starts.take(codes + 1)
        if len(codes) and (low > self.clock.base or high < self.high):
            targets = [min(max(self.clock.count_to(at), 0), 2**64 - 1) for at in (low, high)]
            counts, firsts = self.entry.read_each(TIME, starts, stops)
            lasts = firsts + (stops - starts)
            if len(codes) <= FEW_RUNS:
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


class _FewRuns(NamedTuple):
    ranges: _Ranges
    counts: Array  # the packed stamps
    columns: dict[str, tuple[Packing, Array]]


def _within(runs: _Ranges, counts: Array, low: int, high: int) -> tuple[_Ranges, Array]:
    """The parts of runs, and of their joined `counts`, that lie in [low, high)."""
    listed, kept, parts, done = counts.data, {}, bytearray(), 0
    for owner, (start, stop) in runs.items():
        first = bisect_left(listed, low, done, end := done + stop - start)
        if (last := bisect_left(listed, high, first, end)) > first:
            kept[owner] = start + first - done, start + last - done
            parts += listed[first:last]
        done = end
    return kept, np.frombuffer(parts, counts.dtype)


def read_few(
    copies: Sequence[SymbolCopy], wanted: Wanted, low: int, high: int, projection: Projection
) -> pl.DataFrame | None:
    """A few symbols' rows in time order, from copies that follow each other. None if no rows."""
    if not (
        found := [runs for one in copies if (runs := one.few_runs(wanted, low, high, projection))]
    ):
        return None
    lengths = [stop - start for runs in found for start, stop in runs.ranges.values()]
    require_room_for(frame_bytes(projection.no_rows, sum(lengths)))
    owners = np.array([at for runs in found for at in runs.ranges], np.uint32).repeat(lengths)
    order = None
    if len(wanted.symbols) > 1:
        orders = [stable_order(runs.counts) for runs in found]
        offsets = accumulate(map(len, orders), initial=0)
        order = np.concatenate([*map(np.add, orders, offsets)], dtype=np.intp)
        owners = owners.take(order)
    parts = {name: [runs.columns[name] for runs in found] for name in found[0].columns}
    columns = unpack_joined(parts, projection.schema, order) | {"symbol": wanted.names_at(owners)}
    if projection.numbered:
        columns[PLACE] = places_of(wanted, owners)
    return as_frame([*map(columns.__getitem__, projection.schema)])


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
