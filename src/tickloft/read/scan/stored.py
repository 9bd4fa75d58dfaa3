"""The one reader: a table's rows as they are stored, from cached copies or else from Parquet.

A read is planned as a piece for each segment. Missing copies are made where that pays, the pieces
are cut to the size that suits their source, and then they are read ahead on all cores.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import NamedTuple, TypeVar, cast

import polars as pl

from tickloft.kernels.columns import as_rows
from tickloft.kernels.order import (
    by_symbol,
    by_time,
    sort_runs,
    sorted_run_starts,
    stamps,
)
from tickloft.kernels.runs import Runs
from tickloft.kernels.threads import THREADS, ahead, threads_for
from tickloft.market.schema import INSTRUMENT, Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.read.cache.copies import Copy
from tickloft.read.cache.policy import CachePolicy, find_copy, find_open
from tickloft.read.cache.symbol_copy import FEW_RUNS, PackedRuns, SymbolCopy, read_few
from tickloft.read.cache.time_copy import TimeCopy
from tickloft.read.scan.decoding import DecodedRuns, decode, is_bulk
from tickloft.read.scan.memory import (
    fits_in_memory,
    frame_bytes,
    require_room_for,
    return_freed_memory,
    reuse_freed_memory,
)
from tickloft.read.scan.projection import Projection, Projections
from tickloft.read.scan.wanted import Roster, Wanted
from tickloft.store.cache.blocks import DamagedError
from tickloft.store.cache.folder import Cache
from tickloft.store.cache.making import make_copies
from tickloft.store.cache.segments import BY_SYMBOL, BY_TIME, Segment, Segments
from tickloft.store.files.slabs import band_keys, split_at
from tickloft.store.files.windows import bounded_windows, rows_within
from tickloft.store.state import State, per_state
from tickloft.store.tables import FILE_ROWS, DataFile

T = TypeVar("T")
Part = TypeVar("Part")

# From this share of the symbols on, filtering the copy by time beats sorting rows by time.
_WIDE_SHARE = 0.3
# Lower limits for unpacked copies, where gathering 8-byte values waits on memory sooner.
_WIDE_UNPACKED_SHARE, _WIDE_SYMBOLS = 1 / 16, 256
_PIECE_ROWS = 2**19  # unpacked at a time; with fewer, threads spend longer waiting for the GIL
_LIGHT_ROWS = 10_000  # a piece with fewer is not worth handing to another thread
_MOST_FILES = 32  # decoded at a time for a few symbols


class _Request(NamedTuple):
    wanted: Wanted
    share: float  # of the table's symbols
    projection: Projection
    in_time: bool
    span: tuple[int, int]  # [low, high)


class _ReadPart(NamedTuple):
    """The part [low, high) of a read, and where its rows will come from."""

    low: int
    high: int
    segment: Segment
    copy: Copy | None
    added: Sequence[DataFile] = ()  # files with rows that the copy lacks
    to_make: str | None = None  # the order of a copy to make first
    # Gives rows that are in memory. It is taken out when used, so that a piece that lingers in a
    # loop's variable does not keep a whole slab alive.
    decoded: list[Callable[[], pl.DataFrame | None]] | None = None


class StoredRows:
    """One table at one version. Symbols are today's tickers, resolved and sorted."""

    @staticmethod
    def of(state: State, cache: Cache, shape: Shape) -> StoredRows:
        return _stored_rows(state, cache, shape.table)

    def __init__(self, state: State, cache: Cache, shape: Shape) -> None:
        reuse_freed_memory()
        self.shape = shape
        self.table = state.table(shape.table)
        self.instruments = state.instruments
        self.projection = Projections(state, shape)
        self._cache, self._filling = cache, CachePolicy.of(cache, shape.table)
        self._roster = Roster.of(self.instruments)
        self._segments = Segments(self.table, cache)
        self._rows = self.table.rows
        self._unfolded = state.first_unfolded(shape.table)
        # With only one table, the count of instruments is near enough, and saves reading `series`.
        series = state.series(shape) if len(state.shapes) > 1 else self._roster.key_of
        self._series_count = max(len(series), 1)

    @cached_property
    def edges(self) -> list[int]:
        """Ascending stamps that cut the whole table into parts that each fit in memory."""
        segments = self._segments.within(EARLIEST, LATEST)
        return [*(segment.low for segment in segments), *(last.high for last in segments[-1:])]

    def read(
        self,
        symbols: list[str] | None,
        low: int = EARLIEST,
        high: int = LATEST,
        *,
        in_time: bool = True,
        projection: Projection | None = None,
    ) -> pl.DataFrame:
        """The rows in [low, high), sorted by (time, symbol), or by (symbol, time)."""
        request = self._request(symbols, projection, in_time, (low, high))
        parts = self._unplanned(request, low, high)
        if parts is None:
            parts = self._gathered(request, low, high)
        if len(parts) < 2:
            return parts[0] if parts else request.projection.no_rows.clone()
        rows = reduce(pl.DataFrame.vstack, parts) if len(parts) < 8 else pl.concat(parts)
        return rows if in_time or len(request.wanted.symbols) == 1 else _by_symbol(rows)

    def batches(
        self, symbols: list[str] | None, low: int, high: int, projection: Projection
    ) -> Iterator[pl.DataFrame]:
        """`read` in time order, as frames of bounded size that are made ahead on all cores."""
        request = self._request(symbols, projection, True, (low, high))
        if symbols and self.table.known and self.table.rows > FILE_ROWS:
            # One busy symbol can hold most of the rows, so here they are counted.
            extents = self.table.extents_of(self.instruments.keys(symbols) or ())
            request = request._replace(share=max(int(extents["rows"].sum()), 1) / self.table.rows)
        return self._frames(request, low, high, bounded=True)

    def each_segment(
        self,
        work: Callable[[Runs, int, int], T],
        symbols: list[str] | None,
        low: int,
        high: int,
        projection: Projection,
        *,
        packed: bool = True,
    ) -> Iterator[T]:
        """`work(runs, low, high)` for each segment's part of [low, high), in order, on all cores.

        The parts do not depend on what is cached, so sums over them always round alike. The runs
        may be mapped from a file, so `work` must not keep them. With `packed=False` it may, but
        they may lie scattered in a larger frame.
        """
        request = self._request(symbols, projection, False, (low, high))

        def run(piece: _ReadPart) -> T:
            piece = self._filled(piece)
            with self._mapped(request, piece) as mapped:
                runs = self._runs(request, mapped, packed)
                if not packed and isinstance(runs, PackedRuns) and mapped is not piece:
                    runs.keep(cast("SymbolCopy", piece.copy))
                return work(runs, piece.low, piece.high)

        pieces = self._plan(request, low, high, unpack=not packed)
        is_heavy = partial(self._is_heavy, request, packed=packed)
        return _spread(run, pieces, is_heavy, partial(self._threads, request.share, low, high))

    def each_band(
        self,
        work: Callable[[Runs, int, int], T],
        symbols: list[str] | None,
        low: int,
        high: int,
        projection: Projection,
    ) -> Iterator[list[T]]:
        """Like `each_segment`, but a slab is worked on in bands of symbols, to bound memory.

        Gives a list for each segment, in the order of the symbols.
        """
        request = self._request(symbols, projection, False, (low, high))

        def run(part: tuple[_Request, _ReadPart]) -> tuple[int, T]:
            band, piece = part
            with self._mapped(band, piece) as mapped:
                return piece.low, work(self._runs(band, mapped, True), piece.low, piece.high)

        pieces = self._made(self._plan(request, low, high, unpack=False), low, high)
        parts = ((band, piece) for piece in pieces for band in _bands(request, piece.segment))
        results = _spread(run, parts, lambda part: self._is_heavy(*part, packed=True))
        return ([result for _, result in own] for _, own in groupby(results, itemgetter(0)))

    def estimate_rows(self, symbols: list[str] | None, low: int, high: int) -> int:
        """About how many rows `read` would give, without reading any."""
        rows = sum(
            one.rows * one.share_within(low, high) for one in self._segments.within(low, high)
        )
        return round(rows * self._share(symbols))

    @cached_property
    def _may_overflow(self) -> bool:
        return not fits_in_memory(self.table.rows * 16 * len(self.table.columns))

    def _share(self, symbols: list[str] | None) -> float:
        return 1 if symbols is None else min(len(symbols) / self._series_count, 1)

    def _request(
        self,
        symbols: list[str] | None,
        projection: Projection | None,
        in_time: bool,
        span: tuple[int, int],
    ) -> _Request:
        self._filling.note_call()
        projection = projection or self.projection(symbols)
        return _Request(
            self._roster.wanted(symbols), self._share(symbols), projection, in_time, span
        )

    def _unplanned(self, request: _Request, low: int, high: int) -> list[pl.DataFrame] | None:
        """The parts of a read of open copies that is too quick to need a plan. Else None."""
        order, copies = self._order(request), []
        for segment in self._segments.within(low, high):
            if not (copy := find_open(segment, order)):
                return None
            copies.append(copy)
        wanted, _, projection, in_time, _ = request
        try:
            if all([self._filling.unpacks(one, self._roster, self._rows) for one in copies]):  # noqa: C419
                parts = [copy.read(wanted, low, high, projection, in_time) for copy in copies]
            elif _are_few(request, copies):
                parts = [read_few(cast("list[SymbolCopy]", copies), wanted, low, high, projection)]
            else:
                return None
        except DamagedError:
            return None  # reading them one by one finds the damaged copy
        return [part for part in parts if part is not None]

    def _gathered(self, request: _Request, low: int, high: int) -> list[pl.DataFrame]:
        """The parts of a read, unless they are too large for memory."""
        if request.share == 1 and self._may_overflow:
            rows = self.estimate_rows(None, low, high)
            require_room_for(frame_bytes(request.projection.no_rows, rows))
        parts, size = [], 0
        for frame in self._frames(request, low, high):
            parts.append(frame)
            require_room_for(size := size + frame_bytes(frame))
        return parts

    def _order(self, request: _Request) -> str:
        """The order of the copies that serve a request best: by symbol or by time."""
        count, share = len(request.wanted.symbols), request.share
        if not request.in_time or count < 2 or self.shape.contracts:
            return BY_SYMBOL
        many = self._filling.repeated and count > _WIDE_SYMBOLS and share > _WIDE_UNPACKED_SHARE
        return BY_TIME if many or share >= _WIDE_SHARE else BY_SYMBOL

    def _plan(self, request: _Request, low: int, high: int, *, unpack: bool) -> Iterator[_ReadPart]:
        """A piece for each segment."""
        filling, share, order = self._filling, request.share, self._order(request)
        for segment in self._segments.within(low, high) if request.wanted.symbols else ():
            span = max(low, segment.low), min(high, segment.high)
            (copy, added), to_make = find_copy(segment, order), None
            if copy is None or added:
                missing = rows_within(added, segment.low, segment.high) if copy else segment.rows
                # A copy of rows from a recorder's log would be outdated by its next batch.
                lasts = self._unfolded is None or segment.high <= self._unfolded
                part = share * segment.share_within(low, high)
                if lasts and filling.should_copy(segment, part, missing):
                    to_make = order
                elif copy is None and order == BY_TIME:
                    copy, added = find_copy(segment, BY_SYMBOL)
            elif unpack:
                try:
                    filling.unpacks(copy, self._roster, self._rows)
                except DamagedError:
                    self._cache.discard(copy.name)
                    copy = None
            yield _ReadPart(*span, segment, copy, added, to_make)

    def _filled(self, piece: _ReadPart) -> _ReadPart:
        """The piece, after making the copies that were planned for it."""
        if not piece.to_make:
            return piece
        make_copies(piece.segment, self.instruments)
        return_freed_memory()
        copy, added = find_copy(piece.segment, piece.to_make)
        if copy:
            copy.last_read = self._cache.calls, self._roster
        else:
            copy, added = find_copy(piece.segment, BY_SYMBOL)
        return piece._replace(copy=copy, added=added, to_make=None)

    def _made(self, pieces: Iterable[_ReadPart], low: int, high: int) -> Iterator[_ReadPart]:
        return _spread(self._filled, pieces, _has_to_make, partial(self._threads, 1, low, high))

    def _threads(self, share: float, low: int, high: int) -> int:
        """How many threads may each hold this share of a segment."""
        largest = max((segment.rows for segment in self._segments.within(low, high)), default=0)
        return threads_for(int(share * largest))

    def _frames(
        self, request: _Request, low: int, high: int, *, bounded: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Frames that follow each other in time, each sorted, and none empty."""
        pieces = self._plan(request, low, high, unpack=True)
        pieces = self._cut(request, self._made(pieces, low, high), bounded)

        def frame(piece: _ReadPart) -> pl.DataFrame | None:
            with self._mapped(request, piece) as mapped:
                return self._frame(request, mapped)

        frames = _spread(
            frame,
            pieces,
            partial(self._is_heavy, request, packed=False),
        )
        return (frame for frame in frames if frame is not None and frame.height)

    def _cut(
        self, request: _Request, pieces: Iterable[_ReadPart], bounded: bool
    ) -> Iterator[_ReadPart]:
        """The same rows, in pieces of the size that suits where they come from."""
        for cached, group in groupby(pieces, _is_cached):
            if not cached:
                first, *others = group
                high = others[-1].high if others else first.high
                rows = FILE_ROWS * min(max(int(1 / 4 / request.share), 1), _MOST_FILES)
                keys = self._keys(request.wanted)
                span = first.low, high
                for window in bounded_windows(self.table, rows, *span, keys, whole_slabs=True):
                    yield from self._sliced(request, _ReadPart(*window, first.segment, None))
                continue
            own = list(group) if len(request.wanted.symbols) <= FEW_RUNS and not bounded else None
            if own and (whole := self._at_once(request, own)):
                yield whole
                continue
            for piece in own or group:
                cuts = self._cuts(request, piece, bounded)
                if not cuts:
                    yield piece
                    continue
                edges = [piece.low, *(at for at in cuts if piece.low < at < piece.high), piece.high]
                yield from (piece._replace(low=low, high=high) for low, high in pairwise(edges))

    def _at_once(self, request: _Request, pieces: list[_ReadPart]) -> _ReadPart | None:
        """A few symbols' cached pieces as one that is read already. None if that would not pay."""
        copies = cast("list[SymbolCopy]", [piece.copy for piece in pieces])
        if any(piece.added for piece in pieces) or not _are_few(request, copies):
            return None
        span = pieces[0].low, pieces[-1].high
        try:
            rows = read_few(copies, request.wanted, *span, request.projection)
        except DamagedError:
            return None  # reading them one by one finds the damaged copy
        return pieces[0]._replace(decoded=[lambda: rows])

    def _sliced(self, request: _Request, piece: _ReadPart) -> Iterator[_ReadPart]:
        """A piece from Parquet. One as large as a slab is decoded here, and handed on in slices."""
        rows = self.estimate_rows(None, piece.low, piece.high) * request.share
        if not request.in_time or rows < FILE_ROWS * 3 // 2:
            yield piece
        elif runs := self._decode(request, piece.low, piece.high):
            yield from (piece._replace(decoded=[rows]) for rows in runs.slices())

    def _cuts(self, request: _Request, piece: _ReadPart, bounded: bool) -> list[int]:
        copy = piece.copy
        if copy is None or not request.in_time or (copy.unpacked and not bounded):
            return []
        if isinstance(copy, TimeCopy):
            in_place = copy.unpacked or piece.added
            return copy.cuts(FILE_ROWS if in_place else int(_PIECE_ROWS / request.share))
        rows = int(FILE_ROWS / request.share)
        if copy.rows <= rows * 3 // 2:
            return []
        return [low for low, _ in bounded_windows(self.table, rows, piece.low, piece.high)]

    def _is_heavy(self, request: _Request, piece: _ReadPart, *, packed: bool) -> bool:
        copy = piece.copy
        if copy is None or piece.to_make:
            return piece.segment.rows > _LIGHT_ROWS
        return (packed or not copy.unpacked) and copy.rows * request.share > _LIGHT_ROWS

    @contextmanager
    def _mapped(self, request: _Request, piece: _ReadPart) -> Iterator[_ReadPart]:
        """The piece, with its copy mapped into memory if it is large enough to gain by that."""
        copy = piece.copy
        if copy is None or copy.rows * request.share <= _LIGHT_ROWS:
            yield piece
        else:
            with copy.mapped() as mapped:
                yield piece._replace(copy=mapped)

    def _frame(self, request: _Request, piece: _ReadPart) -> pl.DataFrame | None:
        if piece.decoded:
            return piece.decoded.pop()()
        low, high, _, copy, added, *_ = piece
        rows, in_time = None, request.in_time
        try:
            if copy:
                rows = copy.read(request.wanted, low, high, request.projection, in_time)
        except DamagedError:
            self._discard(copy)
            copy = None
        runs = (
            self._decode(request, low, high, added if copy else None) if added or not copy else None
        )
        if runs is None:
            return rows
        more = runs.in_time_order() if in_time else runs.rows
        return more if rows is None else (by_time if in_time else by_symbol)(rows.vstack(more))

    def _runs(self, request: _Request, piece: _ReadPart, packed: bool) -> Runs:
        low, high, _, copy, added, *_ = piece
        if added and copy:
            rows = self._frame(request, piece)
            return Runs.of(request.projection.no_rows if rows is None else rows)
        try:
            if isinstance(copy, SymbolCopy):
                return copy.runs(request.wanted, low, high, request.projection, packed=packed)
        except DamagedError:
            self._discard(copy)
        return self._decode(request, low, high) or Runs.of(request.projection.no_rows)

    def _discard(self, damaged: Copy | None) -> None:
        if damaged:
            self._cache.discard(damaged.name)

    def _keys(self, wanted: Wanted) -> list[str] | None:
        return None if wanted.is_everyone else self.instruments.keys(wanted.symbols)

    def _decode(
        self, request: _Request, low: int, high: int, among: Sequence[DataFile] | None = None
    ) -> DecodedRuns | None:
        """The rows in [low, high) from Parquet: of all files, or of those `among` these."""
        table, keys, projection = self.table, self._keys(request.wanted), request.projection
        files = table.overlapping(low, high, keys)
        if among is not None:
            files = [*filter(set(among).__contains__, files)]
        columns = [stored for stored, _, _ in projection.columns if stored != INSTRUMENT]
        bulk = is_bulk(table, self.estimate_rows(None, *request.span), request.share)
        decoded = decode(table, files, (low, high), keys, columns, bulk=bulk) if files else None
        return None if decoded is None else DecodedRuns(decoded, projection, self.instruments)


@per_state
def _stored_rows(state: State, cache: Cache, table: str) -> StoredRows:
    shape = Shape.of_table(table)
    assert shape
    return StoredRows(state, cache, shape)


def _by_symbol(rows: pl.DataFrame) -> pl.DataFrame:
    """A quicker `by_symbol`, for a frame joined from parts that are each sorted by symbol."""
    symbols, times = rows["symbol"], stamps(rows)
    starts = sorted_run_starts(symbols, times)
    order, _, _ = sort_runs(symbols[as_rows(starts)], starts, times)
    return rows if order is None else rows[as_rows(order)]


def _bands(request: _Request, segment: Segment) -> list[_Request]:
    """The request, split where the bands of a slab begin, into parts of about a file each."""
    wanted, step = request.wanted, max(int(1 / request.share), 1)
    bands = split_at(wanted.symbols, band_keys(segment.files)[step - 1 :: step])
    if len(bands) == 1:
        return [request]
    return [request._replace(wanted=Wanted(wanted.roster, band)) for band in bands]


def _are_few(request: _Request, copies: Sequence[Copy]) -> bool:
    """Whether `read_few` suits a request."""
    count, share = len(request.wanted.symbols), request.share
    return (count == 1 or (request.in_time and count <= FEW_RUNS)) and all(
        isinstance(copy, SymbolCopy) and copy.rows * share <= _LIGHT_ROWS for copy in copies
    )


def _has_to_make(piece: _ReadPart) -> bool:
    return piece.to_make is not None


def _is_cached(piece: _ReadPart) -> bool:
    return piece.copy is not None


def _spread(
    work: Callable[[Part], T],
    pieces: Iterable[Part],
    is_heavy: Callable[[Part], bool],
    threads: Callable[[], int] = lambda: THREADS,
) -> Iterator[T]:
    """`map`, which moves to other threads at the first heavy piece, unless that is the last."""
    pieces = iter(pieces)
    for piece in pieces:
        if is_heavy(piece) and (following := next(pieces, None)) is not None:
            yield from ahead(work, chain([piece, following], pieces), threads())
        else:
            yield work(piece)
