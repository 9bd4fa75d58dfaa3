"""A table cut along time into segments, each of which can have two copies in the cache."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

from tickloft.kernels.packing import Array
from tickloft.market.schema import INSTRUMENT
from tickloft.store.cache.blocks import BlockFile
from tickloft.store.cache.folder import Cache
from tickloft.store.files.slabs import narrowed, with_whole_slabs
from tickloft.store.files.windows import rows_within, stable_edges
from tickloft.store.tables import FILE_ROWS, SMALL_ROWS, DataFile, Table

BY_SYMBOL, BY_TIME, BY_CONTRACT = "by-symbol", "by-time", "by-contract"
SEGMENT_ROWS = FILE_ROWS * 9 // 2  # four full files, and room for some late rows; or one slab
# Daily bars have no slabs. So that a symbol's history does not fall into ever more pieces as the
# market widens, a segment of up to so many days may be larger.
_BRIEF_DAYS = 730
_ERA_FILES = 1024
_PACKED_BYTES = 4  # of a value, as a rule


class Segments:
    """A table's segments. A write moves only the edges near its rows.

    A table of very many files is first cut into eras, so that a read need not list them all.
    """

    def __init__(self, table: Table, cache: Cache) -> None:
        self._table, self._cache = table, cache
        pages = [page.summary for page in table.file_list.pages]
        # Eras are cut as segments are, with each page of the file list treated as a file whose rows
        # are its files.
        spans = [DataFile("", 0, page.files, page.first, page.last) for page in pages]
        self._eras = stable_edges(spans, _ERA_FILES) if spans else []
        self._each_era = [*range(len(self._eras) - 1)]
        self._cut: dict[int, tuple[list[int], list[Segment]]] = {}

    def within(self, low: int, high: int) -> list[Segment]:
        found: list[Segment] = []
        for era in self._each_era[_between(self._eras, low, high)] if low < high else ():
            edges, segments = self._cut.get(era) or self._cut_era(era)
            found += segments[_between(edges, low, high)]
        return found

    def _cut_era(self, era: int) -> tuple[list[int], list[Segment]]:
        low, high = self._eras[era : era + 2]
        files = self._table.overlapping(low, high)
        rows = narrowed(SEGMENT_ROWS, len(self._table.columns))
        brief = _BRIEF_DAYS if self._table.shape and self._table.shape.dated else 0
        cuts = stable_edges(with_whole_slabs(files, rows), rows, brief)[1:-1] if files else []
        if high == self._eras[-1]:
            # Recent small files get a segment of their own, so an append leaves the rest cached.
            ends = (file.last + 1 for file in files if file.rows >= SMALL_ROWS)
            cuts.append(max(ends, default=low))
        edges = [low, *sorted({cut for cut in cuts if low < cut < high}), high]
        self._cut[era] = edges, [Segment(self._table, self._cache, *at) for at in pairwise(edges)]
        return self._cut[era]


def _between(edges: list[int], low: int, high: int) -> slice:
    """Those of the stretches between `edges` that meet [low, high)."""
    return slice((bisect_right(edges, low) or 1) - 1, bisect_left(edges, high))


class Segment:
    """The rows of one table in [low, high)."""

    def __init__(self, table: Table, cache: Cache, low: int, high: int) -> None:
        self.table, self.cache, self.low, self.high = table, cache, low, high
        # Options are read by chain or by contract, and seldom replayed across the market.
        orders = BY_SYMBOL, BY_CONTRACT if table.shape and table.shape.contracts else BY_TIME
        self.names = {order: f"{table.name}.{low}.{order}" for order in orders}
        self._judged: dict[str, tuple[object, list[DataFile] | None]] = {}

    @cached_property
    def files(self) -> list[DataFile]:
        return self.table.overlapping(self.low, self.high)

    @cached_property
    def end(self) -> int:
        """The stamp after its last row, as far as its files tell."""
        return min(self.high, max((file.last + 1 for file in self.files), default=self.high))

    @cached_property
    def rows(self) -> int:
        """About how many rows it has."""
        return round(rows_within(self.files, self.low, self.high))

    def share_within(self, low: int, high: int) -> float:
        return max(min(high, self.end) - max(low, self.low), 0) / (self.end - self.low)

    @cached_property
    def columns(self) -> list[str]:
        """Those that a copy holds."""
        return [name for name in self.table.columns if name != INSTRUMENT and name[0] != "_"]

    def lacking(self, order: str, entry: BlockFile) -> list[DataFile] | None:
        """The segment's files that a copy lacks. None if the copy is not usable.

        It is usable if it holds exactly this segment's rows of some of the segment's current files.
        """
        judged, facts = self._judged.get(order), entry.facts
        if judged is None or judged[0] is not facts:
            copied = set(facts["files"])
            kept = [file for file in self.files if file.name in copied]
            top = max((file.last + 1 for file in kept), default=self.low)
            fits = len(kept) == len(copied) and min(top, self.high) == facts["high"]
            added = [file for file in self.files if file.name not in copied]
            judged = self._judged[order] = facts, added if fits else None
        return judged[1]

    def uncopied_rows(self) -> float:
        """About how many of its rows one of the copies lacks."""
        most = 0.0
        for order, name in self.names.items():
            entry = self.cache.load(name)
            if entry is None or (files := self.lacking(order, entry)) is None:
                return self.rows
            most = max(most, rows_within(files, self.low, self.high))
        return most

    @property
    def copy_bytes(self) -> int:
        return self.rows * _PACKED_BYTES * len(self.columns)

    def has_room(self) -> bool:
        """Whether one more copy fits, after evicting others if need be."""
        cache, size = self.cache, self.copy_bytes
        return cache.writable and size < cache.capacity and cache.make_room(size)

    def save(self, order: str, columns: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        cache, name = self.cache, self.names[order]
        for other in cache.names():
            # A copy that begins inside this segment is left from when the table was cut elsewhere.
            parts = re.fullmatch(rf"{self.table.name}\.(-?\d+)\..*", other)
            if parts and self.low < int(parts[1]) < self.high:
                cache.discard(other)
        cache.spare(name)
        files, facts = [file.name for file in self.files], {"high": self.end, "columns": columns}
        cache.save(name, files, facts, arrays)
