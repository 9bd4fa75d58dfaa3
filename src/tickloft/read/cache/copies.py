"""What reading the two packed copies of a segment, by symbol and by time, has in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy as twin_of
from typing import Self

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_rows
from tickloft.kernels.order import Integers
from tickloft.kernels.packing import PACKINGS, Array, Counts, Nulls, Packing
from tickloft.read.scan.projection import PLACE, Projection
from tickloft.read.scan.wanted import Roster, Wanted
from tickloft.store.cache.blocks import BlockFile
from tickloft.store.cache.making import KEYS, TIME, extra_of, values_of

# From the name of one of the entry's arrays, gives some of its rows.
Picker = Callable[[str], Array]


class Copy:
    """A segment's rows, packed in a cache entry. Any method may raise `DamagedError`."""

    def __init__(self, name: str, entry: BlockFile) -> None:
        self.name, self.file, self.entry = name, entry, entry
        self.rows = entry.length(TIME)
        self.high: int = entry.facts["high"]  # it holds the files' rows up to this stamp
        self.keys = entry.whole(KEYS)
        self.columns: dict[str, tuple[str, list[int]]] = entry.facts["columns"]
        self.clock = Counts(tuple(self.columns["time"][1]))
        self.last_read: tuple[int, Roster | None] = 0, None  # in which call, with which tickers
        self.unpacked: Unpacked | None = None
        self._packings: dict[str, Packing] = {"time": self.clock}
        self._codes_by_place: tuple[Roster, Integers] | None = None

    @contextmanager
    def mapped(self) -> Iterator[Self]:
        """The same copy, quicker for large reads. See `BlockFile.mapped`."""
        with self.entry.mapped() as entry:
            twin = twin_of(self)
            twin.entry = entry
            yield twin
            self._codes_by_place = twin._codes_by_place

    def hold(self, roster: Roster, call: int) -> None:
        """Serve reads from this process's memory from now on."""
        self.entry = self.file.holding(TIME)
        self.unpacked = Unpacked(self, roster, call)

    def release(self) -> None:
        self.unpacked = None
        self.entry = self.file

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
        """The codes of the wanted symbols that this copy has, and their positions in `wanted`."""
        if self.unpacked or wanted.is_everyone:
            known, roster = self._codes_by_place, wanted.roster
            if known is None or known[0] is not roster:
                known = self._codes_by_place = roster, self.codes_of(roster.everyone.keys)
            codes = known[1].take(wanted.places)
        else:
            codes = self.codes_of(wanted.keys)
        held = (codes >= 0).nonzero()[0]
        return codes.take(held), held

    def owners(self, wanted: Wanted) -> Integers:
        """For each code, its position in `wanted`, or one past the last if it is not wanted."""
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
            wanted.names_at(owners)
            if stored == "symbol"
            else self.packing(stored).unpack(pick(values_of(stored)), shown, dtype)
            if stored in self.columns
            else Nulls().unpack(owners, shown, dtype)
            for stored, shown, dtype in projection.columns
        ]
        if projection.numbered:
            columns.append(places_of(wanted, owners))
        return pl.DataFrame(columns)

    def codes_of(self, keys: Array) -> Integers:
        """-1 for a key that it lacks."""
        codes = self.keys.searchsorted(keys)
        return np.where(self.keys.take(codes, mode="clip") == keys, codes, -1)


def places_of(wanted: Wanted, owners: Integers) -> pl.Series:
    return as_rows(owners if wanted.is_everyone else wanted.places.take(owners)).alias(PLACE)


class Unpacked:
    """A copy as frames in memory, for a process that reads it again and again.

    A column is unpacked when a read first needs it. A read that picks rows does without the
    symbols, which take the room of two columns, and looks them up by PLACE.
    """

    def __init__(self, copy: Copy, roster: Roster, call: int) -> None:
        self.roster, self.last_call = roster, call
        self._columns: dict[str, pl.Series] = {}
        self._frames: dict[Projection, pl.DataFrame] = {}
        everyone = roster.everyone
        codes, places = copy.find(everyone)
        symbols = map(everyone.symbols.__getitem__, places.tolist())
        self.code_of: dict[str, int] = dict(zip(symbols, codes.tolist(), strict=True))
        self.counts, self.names = copy.entry.whole(TIME).data, everyone.names

    def named(self, rows: pl.DataFrame, projection: Projection) -> pl.DataFrame:
        """Turn rows of `projection.by_place` into rows of the projection."""
        places = rows.get_column(PLACE) if projection.numbered else rows.drop_in_place(PLACE)
        return rows.insert_column(projection.symbol_at, self.names[places])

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
