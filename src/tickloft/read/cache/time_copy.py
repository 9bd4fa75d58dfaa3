"""The cached copy of a segment that is sorted by time."""

from __future__ import annotations

from bisect import bisect_left
from functools import partial, reduce

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_frame
from tickloft.kernels.order import Integers, is_sorted
from tickloft.kernels.packing import Array
from tickloft.kernels.threads import THREADS, in_parallel
from tickloft.read.cache.copies import Copy, Unpacked
from tickloft.read.scan.projection import PLACE, Projection
from tickloft.read.scan.wanted import Wanted
from tickloft.store.cache.blocks import BlockFile
from tickloft.store.cache.making import CODES, MARK_ROWS, MARKS, RANKS, TIME

_SMALLEST_PIECE = 100_000  # rows that are worth a thread


class TimeCopy(Copy):
    """Rows sorted by time, then by the tickers they had when it was made."""

    def __init__(self, name: str, entry: BlockFile) -> None:
        super().__init__(name, entry)
        self._marks, self._ranks = entry.whole(MARKS), entry.whole(RANKS)

    def owners_of_rows(self, wanted: Wanted) -> Integers:
        return self.owners(wanted).take(self.entry.whole(CODES))

    def cuts(self, rows: int) -> list[int]:
        """Ascending stamps about so many rows apart."""
        parts = -(-self.rows // max(rows, MARK_ROWS))
        marks = self._marks[np.arange(1, parts) * len(self._marks) // parts]
        return sorted(set(self.clock.integers(marks).tolist()))

    def read(
        self, wanted: Wanted, low: int, high: int, projection: Projection, in_time: bool
    ) -> pl.DataFrame | None:
        span = slice(self._first_row(low), self._first_row(high))
        codes, held = self.find(wanted)
        if span.start == span.stop or not len(codes):
            return None
        is_all = len(codes) == len(self.keys)
        reordered = not is_sorted(self._ranks.take(codes))
        if not reordered and (unpacked := self.unpacked_for(wanted.roster)):
            return self._from_memory(unpacked, span, None if is_all else wanted, projection)
        owners = self._picked(span, None, CODES)
        rows: Integers | None = None
        if not is_all:
            chosen = np.zeros(len(self.keys), np.bool_)
            chosen[codes] = True
            rows = chosen.take(owners).nonzero()[0]
            owners = owners.take(rows)
        if (codes != held).any():
            owner_of = np.zeros(len(self.keys), np.uint32)
            owner_of[codes] = held
            owners = owner_of.take(owners)
        if reordered and len(owners):
            rows, owners = self._by_todays_tickers(span, rows, owners)
        return self.unpack(partial(self._picked, span, rows), wanted, owners, projection)

    def _first_row(self, stamp: int) -> int:
        """The first row that is stamped so or later."""
        count = self.clock.count_to(stamp)
        start = (bisect_left(self._marks.data, count) - 1) * MARK_ROWS
        if start < 0:
            return 0
        near = self.entry.read(TIME, start, min(start + MARK_ROWS, self.rows))
        return start + bisect_left(near.data, count)

    def _from_memory(
        self, unpacked: Unpacked, span: slice, wanted: Wanted | None, projection: Projection
    ) -> pl.DataFrame:
        """The wanted symbols' rows in a span, or else all. They are picked on all cores."""
        if wanted is None:
            return unpacked.frame(self, projection).slice(span.start, span.stop - span.start)
        frame, is_wanted = unpacked.frame(self, projection.by_place), wanted.is_wanted

        def part(span: slice) -> pl.DataFrame:
            rows = frame.slice(span.start, span.stop - span.start)
            mask = is_wanted[rows.get_column(PLACE)].cast(pl.Boolean)
            columns = [column.filter(mask) for column in rows.get_columns()]
            return unpacked.named(as_frame(columns), projection)

        size = max(-(-(span.stop - span.start) // THREADS), _SMALLEST_PIECE)
        spans = [slice(at, min(at + size, span.stop)) for at in range(span.start, span.stop, size)]
        return reduce(pl.DataFrame.vstack, in_parallel(part, spans))

    def _picked(self, span: slice, rows: Integers | None, array: str) -> Array:
        values = self.entry.read(array, span.start, span.stop)
        return values if rows is None else values.take(rows)

    def _by_todays_tickers(
        self, span: slice, rows: Integers | None, owners: Integers
    ) -> tuple[Integers, Integers]:
        """Reorder the rows of each stamp, after a rename changed the order of tickers."""
        counts = self._picked(span, rows, TIME)
        sort_values = np.zeros(len(counts), np.int64)
        np.cumsum(counts[1:] != counts[:-1], out=sort_values[1:])
        sort_values <<= 32
        sort_values |= owners
        order = sort_values.argsort(kind="stable")  # which is quick where nearly all are in order
        return order if rows is None else rows.take(order), owners.take(order)
