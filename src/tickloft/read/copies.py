"""The two packed copies of a segment, by symbol and by time, and how rows are picked from each.

Rows carry instrument keys and not tickers, so a rename leaves the copies as they are. A key's
code is its position among the copy's sorted keys.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property, partial, reduce
from itertools import repeat

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_rows
from tickloft.kernels.order import Integers, expand_ranges, is_sorted, search_runs, stable_order
from tickloft.kernels.packing import PACKINGS, Array, Decimals, Floats, Packing, Steps
from tickloft.kernels.runs import Numbers, Runs, Stamps
from tickloft.kernels.threads import THREADS, in_parallel
from tickloft.read.projection import PLACE, Projection
from tickloft.read.wanted import Roster, Wanted
from tickloft.store.blocks import BlockFile

BY_SYMBOL, BY_TIME = "by-symbol", "by-time"
# The arrays of an entry, beside the values and the extra bytes of each column.
KEYS = "keys"
STARTS = "starts"  # by symbol: the first row of each code, and the end of the last
CODES = "codes"  # by time: each row's
RANKS = "ranks"  # by time: the order of the codes among rows that share a stamp

_FEW_RUNS = 48  # so few are searched one at a time
_LONG_RUN = 256  # rows; such runs are copied as slices
_DENSE_SHARE = 0.3
_SMALLEST_PIECE = 100_000  # rows that are worth a thread


def values_of(column: str) -> str:
    return f"values:{column}"


def extra_of(column: str) -> str:
    return f"extra:{column}"


_TIME = values_of("time")

# Gives some rows of one of the entry's arrays, having checked them.
Picker = Callable[[str], Array]


class Copy:
    """Any method may raise `DamagedError`."""

    def __init__(self, name: str, entry: BlockFile) -> None:
        self.name, self.entry = name, entry
        self.files: list[str] = entry.facts["files"]
        self.high: int = entry.facts["high"]  # it holds the files' rows up to this stamp
        self.keys = entry.whole(KEYS)
        self.columns: dict[str, tuple[str, list[int]]] = entry.facts["columns"]
        self.clock = Steps(tuple(self.columns["time"][1]))
        self.counts = entry.array(_TIME)
        self.searchable = self.counts.data
        self.last_call = -1
        self.unpacked: Unpacked | None = None
        self._packings: dict[str, Packing] = {"time": self.clock}
        self._codes_by_place: tuple[Roster, Integers] | None = None

    def packing(self, column: str) -> Packing:
        if (packing := self._packings.get(column)) is None:
            kind, settings = self.columns[column]
            extra = self.entry.whole(extra_of(column))
            packing = self._packings[column] = PACKINGS[kind](tuple(settings), extra)
        return packing

    def unpacked_for(self, roster: Roster) -> Unpacked | None:
        """What is held in memory, unless it shows the tickers of another version."""
        unpacked = self.unpacked
        return unpacked if unpacked and unpacked.roster is roster else None

    def find(self, wanted: Wanted) -> tuple[Integers, Integers]:
        """The codes of the wanted symbols that it holds, and their positions among the wanted."""
        if self.unpacked or wanted.is_everyone:
            known, roster = self._codes_by_place, wanted.roster
            if known is None or known[0] is not roster:
                known = self._codes_by_place = roster, self._look_up(roster.everyone.keys)
            codes = known[1].take(wanted.places)
        else:
            codes = self._look_up(wanted.keys)
        held = (codes >= 0).nonzero()[0]
        return codes.take(held), held

    def owners(self, wanted: Wanted) -> Integers:
        """Each code's position among the wanted symbols; their count, if it is not wanted."""
        codes, held = self.find(wanted)
        owners = np.full(len(self.keys), len(wanted.symbols), np.uint32)
        owners[codes] = held
        return owners

    def owners_of_rows(self, wanted: Wanted) -> Integers:
        raise NotImplementedError

    def read(
        self, wanted: Wanted, low: int, high: int, projection: Projection, in_time: bool
    ) -> pl.DataFrame | None:
        """The rows in [low, high), sorted by (time, symbol) or (symbol, time). None if none."""
        raise NotImplementedError

    def unpack(
        self, pick: Picker, wanted: Wanted, owners: Integers, projection: Projection
    ) -> pl.DataFrame:
        """The frame of some rows, whose symbols are at `owners` among the wanted."""
        columns = [
            wanted.names[as_rows(owners)]
            if stored == "symbol"
            else self.packing(stored).unpack(pick(values_of(stored)), shown, dtype)
            if stored in self.columns
            else pl.Series(shown, dtype=dtype).clear(len(owners))
            for stored, shown, dtype in projection.columns
        ]
        if projection.numbered:
            places = owners if wanted.is_everyone else wanted.places.take(owners)
            columns.append(as_rows(places).alias(PLACE))
        return pl.DataFrame(columns)

    def _look_up(self, keys: Array) -> Integers:
        codes = self.keys.searchsorted(keys)
        return np.where(self.keys.take(codes, mode="clip") == keys, codes, -1)

    def _span(self, start: int, stop: int, low: int, high: int) -> slice:
        """Where [low, high) lies in the rows [start, stop), which are in time order."""
        start = bisect_left(self.searchable, self.clock.count_to(low), start, stop)
        stop = bisect_left(self.searchable, self.clock.count_to(high), start, stop)
        # A search reads unchecked stamps. It is right if those on both sides of each end are.
        self.entry.check(_TIME, start - 1, stop + 1)
        return slice(start, stop)

    def _slice(self, rows: slice, array: str) -> Array:
        self.entry.check(array, rows.start, rows.stop)
        return self.entry.array(array)[rows]


class Unpacked:
    """A copy as frames in memory, for a process that reads it again and again.

    The copy is checked whole, once. A column is unpacked when a read first needs it.
    """

    def __init__(self, copy: Copy, roster: Roster) -> None:
        self.roster = roster
        self._columns: dict[str, pl.Series] = {}
        self._frames: dict[Projection, pl.DataFrame] = {}
        copy.entry.check_all()
        everyone = roster.everyone
        codes, places = copy.find(everyone)
        symbols = map(everyone.symbols.__getitem__, places.tolist())
        self.code_of: dict[str, int] = dict(zip(symbols, codes.tolist(), strict=True))

    def frame(self, copy: Copy, projection: Projection) -> pl.DataFrame:
        if (frame := self._frames.get(projection)) is not None:
            return frame
        known, everyone = self._columns, self.roster.everyone
        lacking = tuple((one, one, kind) for one, _, kind in projection.columns if one not in known)
        numbered = projection.numbered and PLACE not in known
        if lacking or numbered:
            owners = copy.owners_of_rows(everyone)
            new = copy.unpack(copy.entry.whole, everyone, owners, Projection(lacking, numbered))
            known |= new.to_dict()
        columns = [known[stored].alias(shown) for stored, shown, _ in projection.columns]
        if len(self._frames) > 64:
            self._frames.clear()
        frame = pl.DataFrame([*columns, known[PLACE]] if projection.numbered else columns)
        self._frames[projection] = frame
        return frame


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
        if len(wanted.symbols) == 1:
            return self._one(wanted, low, high, projection)
        starts, stops, held = self._ranges(wanted, low, high)
        if not len(starts):
            return None
        unpacked = self.unpacked_for(wanted.roster)
        if not (in_time or unpacked):
            return PackedRuns(self, wanted, projection, starts, stops, held).rows
        rows = expand_ranges(starts, stops)
        if in_time:
            order = stable_order(self.counts.take(rows))
            rows = rows.take(order)
        if unpacked:
            return unpacked.frame(self, projection)[as_rows(rows)]
        owners = held.astype(np.uint32).repeat(stops - starts).take(order)
        pick = partial(self._scattered, starts, stops, rows.astype(np.intp))
        return self.unpack(pick, wanted, owners, projection)

    def runs(
        self, wanted: Wanted, low: int, high: int, projection: Projection, *, packed: bool
    ) -> Runs:
        """`read` by symbol, with no more unpacked than is looked at.

        Unless they are wanted `packed`, runs that fill much of an unpacked copy stay in place.
        """
        starts, stops, held = self._ranges(wanted, low, high)
        unpacked = None if packed else self.unpacked_for(wanted.roster)
        if unpacked and (stops - starts).sum() * 8 > len(self.counts):
            return Runs(unpacked.frame(self, projection), starts, stops)
        return PackedRuns(self, wanted, projection, starts, stops, held)

    def gather(self, starts: Integers, stops: Integers, array: str) -> Array:
        """These ranges of an array, which must have been checked."""
        values = self.entry.array(array)
        if not len(starts):
            return values[:0]
        if (starts[1:] == stops[:-1]).all():
            return values[starts[0] : stops[-1]]
        if (stops - starts).sum() < _LONG_RUN * len(starts):
            return values.take(expand_ranges(starts, stops))
        ranges = zip(starts.tolist(), stops.tolist(), strict=True)
        return np.concatenate([values[start:stop] for start, stop in ranges])

    def _one(self, wanted: Wanted, low: int, high: int, shown: Projection) -> pl.DataFrame | None:
        unpacked = self.unpacked_for(wanted.roster)
        if unpacked:
            code = unpacked.code_of.get(wanted.symbols[0], -1)
        else:
            code = self._look_up(wanted.keys).item()
        if code < 0:
            return None
        rows = self._span(self._starts[code], self._starts[code + 1], low, high)
        if not (count := rows.stop - rows.start):
            return None
        if unpacked:
            return unpacked.frame(self, shown).slice(rows.start, count)
        return self.unpack(partial(self._slice, rows), wanted, np.zeros(count, np.uint32), shown)

    def _ranges(self, wanted: Wanted, low: int, high: int) -> tuple[Integers, Integers, Integers]:
        """The rows [start, stop) of each symbol that has any, and its position among the wanted."""
        codes, held = self.find(wanted)
        starts, stops = self.starts.take(codes), self.starts.take(codes + 1)
        if low > self.clock.base or high < self.high:
            targets = [min(max(self.clock.count_to(at), 0), 2**64 - 1) for at in (low, high)]
            if len(codes) <= _FEW_RUNS:
                runs = starts.tolist(), stops.tolist()
                found = [
                    [*map(bisect_left, repeat(self.searchable), repeat(at), *runs)]
                    for at in targets
                ]
                starts, stops = np.array(found, np.int64)
            else:
                starts, stops = search_runs(
                    self.counts, starts, stops, np.array(targets, np.uint64)
                )
        self.entry.check_each(_TIME, starts - 1, stops + 1)
        filled = (stops > starts).nonzero()[0]
        return starts.take(filled), stops.take(filled), held.take(filled)

    def _scattered(self, starts: Integers, stops: Integers, rows: Integers, array: str) -> Array:
        self.entry.check_each(array, starts, stops)
        return self.entry.array(array).take(rows)


class PackedRuns(Runs):
    """Ranges of a copy by symbol. All are checked at once, and each column unpacked on demand."""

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
            if stored != "time":
                copy.entry.check_each(values_of(stored), starts, stops)
            self._arrays[values_of(stored)] = copy.gather(starts, stops, values_of(stored))
        self.stops = (stops - starts).cumsum()
        self.starts = self.stops - (stops - starts)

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
        kind = np.int32 if self.time_type == pl.Date else np.int64
        return self._copy.clock.integers(self._pick(_TIME), kind)

    @property
    def stamps(self) -> Stamps:
        return Stamps(self._pick(_TIME), self._copy.clock.base, self._copy.clock.step)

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


class TimeCopy(Copy):
    """Rows sorted by time, then by the tickers they had when it was made."""

    def owners_of_rows(self, wanted: Wanted) -> Integers:
        return self.owners(wanted).take(self.entry.whole(CODES))

    def cuts(self, rows: int) -> list[int]:
        """Ascending stamps about so many rows apart. They are unchecked, since any will do."""
        return sorted(set(self.clock.integers(self.counts[rows::rows]).tolist()))

    def read(
        self, wanted: Wanted, low: int, high: int, projection: Projection, in_time: bool
    ) -> pl.DataFrame | None:
        span = self._span(0, len(self.counts), low, high)
        codes, held = self.find(wanted)
        if span.start == span.stop or not len(codes):
            return None
        chosen = None
        if len(codes) < len(self.keys):
            chosen = np.zeros(len(self.keys), np.bool_)
            chosen[codes] = True
        reordered = not is_sorted(self.entry.whole(RANKS).take(codes))
        unpacked, frame = None if reordered else self.unpacked_for(wanted.roster), None
        # For a few rows in each cache line, packed values are quicker even with their unpacking.
        if unpacked and len(codes) > _DENSE_SHARE * len(self.keys):
            frame = unpacked.frame(self, projection)
            if chosen is None:
                return frame.slice(span.start, span.stop - span.start)
        owner_of = np.zeros(len(self.keys), np.uint32)
        owner_of[codes] = held
        renumbered = (codes != held).any()

        def part(span: slice) -> pl.DataFrame:
            row_codes = self._slice(span, CODES)
            rows: Integers | None = None if chosen is None else chosen.take(row_codes).nonzero()[0]
            if frame is not None and rows is not None:
                picked = as_rows(rows)
                return pl.DataFrame(
                    [one[picked] for one in frame.slice(span.start, len(row_codes))]
                )
            owners = row_codes if rows is None else row_codes.take(rows)
            owners = owner_of.take(owners) if renumbered else owners
            if reordered and len(owners):
                rows, owners = self._by_todays_tickers(span, rows, owners)
            return self.unpack(partial(self._picked, span, rows), wanted, owners, projection)

        if not unpacked:  # then the reader spreads whole pieces over the threads
            return part(span)
        size = max(-(-(span.stop - span.start) // THREADS), _SMALLEST_PIECE)
        spans = [slice(at, min(at + size, span.stop)) for at in range(span.start, span.stop, size)]
        return reduce(pl.DataFrame.vstack, in_parallel(part, spans))

    def _picked(self, span: slice, rows: Integers | None, array: str) -> Array:
        values = self._slice(span, array)
        return values if rows is None else values.take(rows)

    def _by_todays_tickers(
        self, span: slice, rows: Integers | None, owners: Integers
    ) -> tuple[Integers, Integers]:
        counts = self.counts[span] if rows is None else self.counts[span].take(rows)
        keys = np.zeros(len(counts), np.int64)
        np.cumsum(counts[1:] != counts[:-1], out=keys[1:])
        keys <<= 32
        keys |= owners
        order = keys.argsort(kind="stable")  # which is quick where nearly all are in order
        return order if rows is None else rows.take(order), owners.take(order)
