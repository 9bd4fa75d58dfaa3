"""Reading a table's rows as they are stored: from the cache where it pays, else from Parquet."""

from __future__ import annotations

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

import polars as pl

from tickloft.kernels.fold import Runs
from tickloft.kernels.order import by_symbol, by_time, in_time_order
from tickloft.market.schema import Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.read.copies import Gather, Projection, SymbolCopy, TimeCopy
from tickloft.read.projection import PLACE, Projections
from tickloft.store.cache import Cache
from tickloft.store.state import State
from tickloft.store.tables import FILE_ROWS
from tickloft.store.upkeep.compaction import SMALL_ROWS
from tickloft.store.windows import bounded_windows, estimate_edges, exceeds

_LAYOUT = 1  # of the cached copies; raise it when that changes
SEGMENT_ROWS = 3 * FILE_ROWS
_IN_MEMORY_ROWS = 50_000  # smaller copies are quicker to rebuild than to keep on disk
_BUILDS_PER_READ = 8
_COPY_BYTES_PER_ROW = 160  # both copies, roughly
# Past this many symbols, and this share of all, a gather stalls on memory, and filtering the
# time-sorted copy wins.
_WIDE_SYMBOLS = 256
_WIDE_SHARE = 1 / 16


@dataclass
class Visit:
    """One call by the user, however many windows it reads."""

    builds: int = _BUILDS_PER_READ  # how many cache entries it may still build
    missed: set[str] = field(default_factory=set)


class StoredRows:
    """One table at one version. Time is cut into segments, and each is cached on its own.

    A segment is cached the second time a process reads it, so a single look costs no more than
    decoding the row groups it needs. Symbols are today's tickers, resolved and sorted.
    """

    @staticmethod
    def of(state: State, cache: Cache, shape: Shape) -> StoredRows:
        return state.memo(shape.table, lambda: StoredRows(state, cache, shape))

    def __init__(self, state: State, cache: Cache, shape: Shape) -> None:
        self.shape = shape
        self.table = state.table(shape.table)
        self.instruments = state.instruments
        self._cache = cache
        self._extras = [
            name for name in self.table.columns if name not in shape.schema and name[0] != "_"
        ]
        self.projection = Projections(state, shape)
        self.edges = estimate_edges(self.table.files, SEGMENT_ROWS)
        # Recent small files get a segment of their own, so an append leaves the rest cached.
        settled = [file.last + 1 for file in self.table.files if file.rows >= SMALL_ROWS]
        if settled:
            self.edges = sorted({*self.edges, max(settled)})
        self._keys: list[str | None] = [None] * len(self.edges)

    def read(
        self,
        symbols: list[str] | None,
        low: int = EARLIEST,
        high: int = LATEST,
        *,
        in_time: bool = True,
        projection: Projection | None = None,
        visit: Visit | None = None,
    ) -> pl.DataFrame:
        """The rows in [low, high), sorted by (time, symbol), or by (symbol, time)."""
        projection = projection or self.projection(symbols)
        parts = self.parts(symbols, low, high, in_time, projection, visit)
        rows = _stacked(parts, projection)
        if projection.numbered:
            everyone = pl.Enum(sorted(self.instruments.key_of))
            places = rows["symbol"].cast(everyone).to_physical().cast(pl.UInt32)
            rows = rows.with_columns(places.alias(PLACE))
        if in_time or len(parts) < 2 or (symbols is not None and len(symbols) == 1):
            return rows
        return by_symbol(rows)

    def windows(
        self, symbols: list[str] | None, low: int = EARLIEST, high: int = LATEST
    ) -> Iterator[tuple[int, int]]:
        """Consecutive stretches of [low, high) that are each small enough to read whole."""
        return bounded_windows(self.table, FILE_ROWS, low, high, self.instruments.keys(symbols))

    def visit(self, low: int, high: int) -> Visit:
        """A read of more than the cache can hold would only churn it, so it builds nothing."""
        rows = sum(file.rows for file in self.table.overlapping(low, high))
        segments = bisect_left(self.edges, high) - bisect_right(self.edges, low) + 1
        fits = min(rows, segments * SEGMENT_ROWS) * _COPY_BYTES_PER_ROW <= self._cache.capacity
        return Visit(_BUILDS_PER_READ if fits else 0)

    def parts(
        self,
        symbols: list[str] | None,
        low: int,
        high: int,
        in_time: bool,
        projection: Projection,
        visit: Visit | None = None,
    ) -> list[pl.DataFrame]:
        """The rows in [low, high) as frames that follow each other in time, each sorted."""
        edges, opened = self.edges, self._cache.open
        parts: list[pl.DataFrame | None] = []
        wide = symbols is None or len(symbols) > _WIDE_SYMBOLS
        uncached: int | None = None  # where a run of segments without a copy began
        for segment in self._segments(low, high):
            key = self._key(segment)
            copy: SymbolCopy | None = opened.get(key)
            if copy is None:
                visit = visit or self.visit(low, high)
                copy = self._symbol_copy(segment, key, visit, wide)
            if copy is None:
                uncached = max(low, edges[segment]) if uncached is None else uncached
                continue
            if uncached is not None:
                parts.append(self._decode(symbols, uncached, edges[segment], in_time, projection))
                uncached = None
            if symbols is not None and len(symbols) == 1:
                parts.append(copy.one(symbols[0], low, high, projection))
            else:
                parts.append(self._many(key, copy, symbols, low, high, in_time, projection))
        if uncached is not None:
            parts.append(self._decode(symbols, uncached, high, in_time, projection))
        return [part for part in parts if part is not None]

    def gathered(
        self, symbols: list[str] | None, low: int, high: int, gather: Gather
    ) -> pl.DataFrame | None:
        """`read`, with the rows passed through `gather`. None unless every segment is cached."""
        keys = [self._key(segment) for segment in self._segments(low, high)]
        copies = {key: copy for key in keys if (copy := self._cache.open.get(key)) is not None}
        if len(copies) < len(keys):
            return None
        projection = self.projection(symbols)
        parts = (
            self._many(key, copy, symbols, low, high, True, projection, gather)
            for key, copy in copies.items()
        )
        return _stacked([part for part in parts if part is not None], projection)

    def runs(
        self, symbols: list[str] | None, low: int, high: int, projection: Projection, visit: Visit
    ) -> Runs:
        """The rows in [low, high), left in place where they are a good part of one cached copy."""
        segment = bisect_right(self.edges, low) - 1
        if 0 <= segment < len(self.edges) - 1 and high <= self.edges[segment + 1]:
            copy = self._cache.open.get(self._key(segment))
            if copy is not None and not projection.numbered:
                starts, stops = copy.ranges(copy.codes(symbols), low, high)
                if (stops - starts).sum() * 8 > len(copy.frame):
                    return Runs(copy.project(projection), starts, stops)
        rows = self.read(symbols, low, high, in_time=False, projection=projection, visit=visit)
        return Runs.of(rows)

    def _many(
        self,
        key: str,
        copy: SymbolCopy,
        symbols: list[str] | None,
        low: int,
        high: int,
        in_time: bool,
        projection: Projection,
        gather: Gather | None = None,
    ) -> pl.DataFrame | None:
        codes = copy.codes(symbols)
        if not len(codes):
            return None
        held = len(copy.code_of)
        wide = len(codes) == held or len(codes) > max(_WIDE_SYMBOLS, held * _WIDE_SHARE)
        if in_time and wide and (timed := self._time_copy(key, copy)) is not None:
            return timed.many(copy, codes, low, high, projection, gather)
        return copy.many(codes, low, high, projection, gather, in_time=in_time)

    def _decode(
        self, symbols: list[str] | None, low: int, high: int, in_time: bool, projection: Projection
    ) -> pl.DataFrame:
        scan = self.table.scan(low, high, self.instruments.keys(symbols))
        rows = self.table.collect(scan.select(stored for stored, _, _ in projection.columns))
        rows = projection.of(self.instruments.show_tickers(rows))
        if symbols is not None and len(symbols) == 1:
            return in_time_order(rows)
        return by_time(rows) if in_time else by_symbol(rows)

    def _segments(self, low: int, high: int) -> range:
        edges = self.edges
        return range(
            max(bisect_right(edges, low) - 1, 0), min(bisect_left(edges, high), len(edges) - 1)
        )

    def _key(self, segment: int) -> str:
        """Names all that decides a segment's content: its span, files and tickers."""
        if key := self._keys[segment]:
            return key
        low, high = self.edges[segment : segment + 2]
        files = sorted(file.name for file in self.table.overlapping(low, high))
        content = repr((_LAYOUT, low, high, files, sorted(self.instruments.renamed.items())))
        key = self._keys[segment] = hashlib.sha256(content.encode()).hexdigest()[:32]
        return key

    def _symbol_copy(self, segment: int, key: str, visit: Visit, wide: bool) -> SymbolCopy | None:
        cache = self._cache
        again = key in cache.wanted and key not in visit.missed
        cache.wanted.add(key)
        visit.missed.add(key)
        if not (again or wide):
            return None
        with cache.lock:
            if (copy := cache.open.get(key)) is None:
                frame = cache.load(key)
                if frame is None and again and visit.builds and cache.writable:
                    visit.builds -= 1
                    frame = self._build(segment, key)
                if frame is None:
                    return None
                cache.keep_open(key, copy := SymbolCopy(frame))
        return copy

    def _build(self, segment: int, key: str) -> pl.DataFrame | None:
        low, high = self.edges[segment : segment + 2]
        if exceeds(self.table, 2 * SEGMENT_ROWS, low, high, None):
            return None
        scan = self.table.scan(low, high).select(*self.shape.schema, *self._extras)
        rows = self.instruments.show_tickers(self.table.collect(scan))
        return self._keep(key, SymbolCopy.arrange(rows))

    def _time_copy(self, key: str, source: SymbolCopy) -> TimeCopy | None:
        cache, key = self._cache, f"{key}-time"
        if (copy := cache.open.get(key)) is None:
            with cache.lock:
                frame = cache.load(key)
                if frame is None and cache.writable:
                    frame = self._keep(key, source.arrange_by_time())
                if frame is None:
                    return None
                cache.keep_open(key, copy := TimeCopy(frame))
        return copy

    def _keep(self, key: str, frame: pl.DataFrame) -> pl.DataFrame | None:
        return frame.rechunk() if len(frame) < _IN_MEMORY_ROWS else self._cache.save(key, frame)


def _stacked(parts: list[pl.DataFrame], projection: Projection) -> pl.DataFrame:
    return reduce(pl.DataFrame.vstack, parts) if parts else projection.no_rows.clone()
