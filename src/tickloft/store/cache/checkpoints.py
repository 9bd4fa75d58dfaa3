"""Checkpoints of a book, so that a read at any instant replays only a few updates.

They are cache entries, each named after all the files that lead up to it. So a correction, a delete
or an older version can never meet a stale one, and no write has to maintain them.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.kernels.book import UNKNOWN, as_updates, at_rest
from tickloft.kernels.columns import as_column
from tickloft.kernels.order import Integers
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.store.cache.blocks import DamagedError
from tickloft.store.cache.folder import Cache
from tickloft.store.tables import FILE_ROWS, SMALL_ROWS, Table

_UPDATES_APART = 2**16
_UPDATES_A_LEVEL = 8  # at least, between checkpoints, which then take less room than the updates
_SETTLED_ROWS = SMALL_ROWS  # a smaller file is soon merged, so its checkpoints are not kept


class Checkpoints(NamedTuple):
    """The book just before each of some stamps, from the start of a window to its end."""

    stamps: Integers
    book: Callable[[int], pl.DataFrame]


class BookHistory:
    """One instrument's book, in windows of time that each hold about a file of updates."""

    def __init__(self, table: Table, cache: Cache, key: str) -> None:
        from hashlib import blake2b  # every read imports this module, and few need it

        self._table, self._cache, self._key = table, cache, key
        files = table.overlapping(keys=[key])
        settled = [file for file in files if file.rows >= _SETTLED_ROWS]
        ends = [max(file.last for file in settled) + 1] if settled else []
        self.edges = [EARLIEST, *sorted({file.first for file in settled}), *ends, LATEST]
        self._known: dict[int, Checkpoints] = {}
        self._names: dict[int, str] = {}
        digest, waiting = blake2b(key.encode(), digest_size=16), files[::-1]
        for window, (low, high) in enumerate(pairwise(self.edges)):
            while waiting and waiting[-1].first < high:
                digest.update(waiting.pop().name.encode())
            if low > EARLIEST and high < LATEST:
                self._names[window] = f"{table.name}.{low}.{high}-{digest.hexdigest()}"

    def updates(self, low: int, high: int) -> pl.DataFrame:
        table = self._table
        rows = table.scan(low, high, [self._key])
        files = table.overlapping(low, high, [self._key])
        if any(later.first <= file.last for file, later in pairwise(files)):
            rows = rows.sort("time", maintain_order=True)
        return table.collect(as_updates(rows))

    def book_before(self, window: int, checkpoint: int) -> pl.DataFrame:
        try:
            return self.checkpoints(window).book(checkpoint)
        except DamagedError:
            self._cache.discard(self._names[window])
            return self._make(window, self._opening(window)).book(checkpoint)

    def checkpoints(self, window: int) -> Checkpoints:
        return self._kept(window) or self._make(window, self._opening(window))

    def _opening(self, window: int) -> pl.DataFrame:
        """The book at a window's start, replayed from the last checkpoint or snapshot before it."""
        book, start = UNKNOWN, window
        while start:
            if self._kept(start - 1):
                book = self.book_before(start - 1, -1)
                break
            if (updates := self.updates(*self.edges[start - 1 : start + 1]))["reset"].sum():
                book = at_rest(updates)
                break
            start -= 1
        for between in range(start, window):
            book = self._make(between, book).book(-1)
        return book

    def _kept(self, window: int) -> Checkpoints | None:
        name = self._names.get(window)
        if window not in self._known and name and (entry := self._cache.load(name)):
            with suppress(DamagedError):
                starts = entry.whole("starts")

                def book(number: int) -> pl.DataFrame:
                    rows = int(starts[:-1][number]), int(starts[1:][number])
                    return pl.DataFrame(
                        [as_column(n, entry.read(n, *rows)) for n in UNKNOWN.columns]
                    )

                self._known[window] = Checkpoints(entry.whole("stamps"), book)
        return self._known.get(window)

    def _make(self, window: int, opening: pl.DataFrame) -> Checkpoints:
        low, high = self.edges[window : window + 2]
        updates = self.updates(low, high)
        times, stamps, books, done = updates["time"].to_numpy(), [low], [opening], 0
        while stamps[-1] < high:
            enough = done + max(_UPDATES_APART, _UPDATES_A_LEVEL * len(books[-1]))
            stamps.append(int(times[enough]) + 1 if enough < len(times) else high)
            start, done = done, int(times.searchsorted(stamps[-1]))
            books.append(at_rest(pl.concat([books[-1], updates[start:done]])))
        self._known[window] = Checkpoints(np.array(stamps), books.__getitem__)
        if (name := self._names.get(window)) and self._cache.writable and self._cache.capacity:
            arrays = {column.name: column.to_numpy() for column in pl.concat(books)}
            arrays |= {"stamps": np.array(stamps), "starts": np.cumsum([0, *map(len, books)])}
            files = self._table.overlapping(low, high, [self._key])
            self._cache.save(name, [file.name for file in files], {}, arrays)
        return self._known[window]


def make_checkpoints(before: Table, after: Table, cache: Cache) -> None:
    """Make those of the busy books in what a write added, so that no read has to."""
    added, _ = after.file_list.changes_since(before.file_list)
    if not (added := [file for file in added if file.rows >= _SETTLED_ROWS]) or not cache.capacity:
        return
    low, high = added[0].first, max(file.last for file in added)
    busy = after.extents.filter(pl.col("rows") >= FILE_ROWS, pl.col("last") >= low)
    for history in (BookHistory(after, cache, key) for key in busy["instrument"]):
        for window, start in enumerate(history.edges):
            if low <= start <= high:
                history.checkpoints(window)
