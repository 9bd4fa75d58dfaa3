"""Incoming rows of any number and order, handed back a window of time at a time."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_column, as_rows
from tickloft.kernels.order import (
    Integers,
    encode_symbols,
    expand_ranges,
    run_starts,
    search_runs,
    stamps,
    symbol_order,
)
from tickloft.market.intervals import MINUTE_NS
from tickloft.market.schema import INSTRUMENT
from tickloft.sources.feed import SOURCE
from tickloft.store.files.slabs import band_count, band_edges, slabs_in
from tickloft.store.tables import FILE_ROWS, Table

_PIECE_ROWS = 400_000
_PIECE_BYTES = 128 * 2**20
_LARGE_ROWS = 16_000_000
_HELD_BYTES = 768 * 2**20
_SAMPLE_EVERY = 256
_GOLDEN_RATIO = (5**0.5 + 1) / 2

NO_SPANS = pl.DataFrame(
    schema={SOURCE: pl.UInt32, INSTRUMENT: pl.String, "first": pl.Int64, "last": pl.Int64}
)


class IncomingRows(Protocol):
    """Rows whose `symbol` is the instrument key."""

    @property
    def schema(self) -> pl.Schema: ...

    @property
    def spans(self) -> pl.DataFrame:
        """SOURCE, INSTRUMENT, and the integer stamps `first` and `last`."""

    def edges(self) -> list[int]:
        """Stamps inside the rows' span that cut it into windows of about a file each."""

    def take(self, low: int, high: int) -> pl.DataFrame:
        """The rows in [low, high), sorted by (symbol, time), with ties in source order."""


class SortedRows:
    """One input's rows, in memory and already sorted.

    Without any rows, it needs to be given `spans`, which a replace then empties.
    """

    def __init__(self, frame: pl.DataFrame, spans: pl.DataFrame | None = None) -> None:
        if spans is None:
            starts = run_starts(frame[INSTRUMENT])
            spans = _spans(frame, frame[INSTRUMENT][as_rows(starts)], np.append(starts, len(frame)))
        self._frame, self.schema, self.spans = frame, frame.schema, spans
        self._low, self._high = _reach(spans)

    def edges(self) -> list[int]:
        return []

    def take(self, low: int, high: int) -> pl.DataFrame:
        if low <= self._low and self._high < high:
            return self._frame
        return self._frame.filter(pl.col("time").to_physical().is_between(low, high, "left"))


class _Sealed(NamedTuple):
    """Rows sorted by (key, time), without the key column. `starts` locates each key's run."""

    rows: pl.DataFrame
    keys: pl.Series
    starts: Integers  # and the end of the last run
    first: int
    last: int
    sample: Integers
    found: dict[int, Integers]  # `places` of the stamps that were prepared

    def places(self, stamp: int, keys: slice) -> Integers:
        """Where these keys' rows from this stamp on start."""
        starts, stops = self.starts[:-1][keys], self.starts[1:][keys]
        if stamp in self.found:
            return self.found[stamp][keys]
        if self.first < stamp <= self.last:
            return search_runs(stamps(self.rows), starts, stops, [stamp]).ravel()
        return starts if stamp <= self.first else stops

    def cut(self, starts: Integers, stops: Integers) -> pl.DataFrame:
        if (starts[1:] == stops[:-1]).all():
            return self.rows[int(starts[0]) : int(stops[-1])]
        return self.rows[as_rows(expand_ranges(starts, stops))]


class Spool:
    """Collects chunks, and spills them to `scratch` when they grow large.

    They have one schema, except that a column may first come late. Other rows are null in it.
    """

    def __init__(self, scratch: Path) -> None:
        self.rows = 0
        self.schema = pl.Schema()
        self._scratch = scratch
        self._waiting: list[pl.DataFrame] = []
        self._waiting_rows = self._waiting_bytes = 0
        self._pieces: list[_Sealed] = []
        self._spans: list[pl.DataFrame] = []
        self._held = 0
        self._spilled: list[Path] = []

    def add(self, chunk: pl.DataFrame) -> None:
        known = len(self.schema)
        self.schema = pl.Schema({**self.schema, **chunk.schema})
        if len(self.schema) > known:
            self._pieces = [p._replace(rows=self._widened(p.rows)) for p in self._pieces]
        self.rows += len(chunk)
        self._waiting.append(chunk)
        self._waiting_rows += len(chunk)
        self._waiting_bytes += int(chunk.estimated_size())
        # Each window may have to visit each piece, so pieces grow with the input.
        enough = max(_PIECE_ROWS, (self.rows - _LARGE_ROWS) // 4)
        if self._waiting_rows >= enough or self._waiting_bytes >= _PIECE_BYTES:
            self._seal()

    def share_memory(self, earlier: Spool | None) -> None:
        """Count what an earlier spool still holds against this one's allowance."""
        if earlier:
            earlier._seal()
            self._held = earlier._held

    def close(self) -> None:
        for path in self._spilled:
            with suppress(OSError):  # Windows refuses while it is mapped; pruning removes it
                path.unlink()

    @cached_property
    def spans(self) -> pl.DataFrame:
        self._seal()
        spans = pl.concat(self._spans)
        if len(spans) == len(self._pieces[0].keys):
            return spans
        return spans.group_by(SOURCE, INSTRUMENT).agg(pl.min("first"), pl.max("last"))

    def of(self, sources: Collection[int]) -> IncomingRows:
        """The rows of some of the inputs. Nothing may be added afterwards."""
        return _SpoolRows(self, sources)

    @cached_property
    def dictionary(self) -> tuple[pl.Series, list[tuple[_Sealed, Integers]]]:
        """All keys, sorted, and each piece with the positions of its keys among them."""
        if len(self._pieces) == 1:
            piece = self._pieces[0]
            return piece.keys, [(piece, np.arange(len(piece.keys), dtype=np.uint32))]
        keys = pl.concat(piece.keys for piece in self._pieces).unique().sort()
        return keys, [(p, keys.search_sorted(p.keys).to_numpy()) for p in self._pieces]

    def _seal(self) -> None:
        """Sort the waiting chunks into one piece, and spill it if memory is short."""
        chunks, self._waiting = self._waiting, []
        self._waiting_rows = self._waiting_bytes = 0
        if not chunks:
            return
        if len({chunk.schema[INSTRUMENT] for chunk in chunks}) > 1:
            chunks = [chunk.cast({INSTRUMENT: pl.String}) for chunk in chunks]
        rows = pl.concat(self._widened(chunk)[self.schema.names()] for chunk in chunks)
        del chunks
        codes, keys = encode_symbols(rows[INSTRUMENT])
        rows = rows.drop(INSTRUMENT).rechunk()
        if (order := symbol_order(codes, stamps(rows))) is not None:
            rows, codes = rows[as_rows(order)], codes.take(order)
        starts = codes.searchsorted(np.arange(len(keys) + 1, dtype=codes.dtype))
        times = stamps(rows)
        inputs = run_starts(rows[SOURCE])
        runs = np.union1d(starts, inputs) if len(inputs) > 1 else starts
        spans = _spans(rows, keys[as_rows(codes[runs[:-1]])], runs)
        self._spans.append(spans)
        self._held += int(rows.estimated_size())
        held = self._spill(rows) if self._held > _HELD_BYTES else rows
        sample = times[_scattered(len(times))].astype(np.int64)
        self._pieces.append(_Sealed(held, keys, starts, *_reach(spans), sample, {}))

    def _widened(self, rows: pl.DataFrame) -> pl.DataFrame:
        present = {*rows.columns, INSTRUMENT}
        late = [pl.lit(None, kind).alias(n) for n, kind in self.schema.items() if n not in present]
        return rows.with_columns(late) if late else rows

    def _spill(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The same rows, mapped from a file."""
        import pyarrow as pa

        self._scratch.mkdir(exist_ok=True)
        self._spilled.append(path := self._scratch / f"{uuid.uuid4().hex}.arrow")
        with path.open("wb") as file:
            rows.write_ipc(file, record_batch_size=len(rows))
        with pa.memory_map(str(path)) as file:
            return pl.DataFrame(pl.from_arrow(pa.ipc.open_file(file).read_all(), rechunk=False))


class _SpoolRows:
    def __init__(self, spool: Spool, sources: Collection[int]) -> None:
        self.schema = spool.schema
        self._sources = list(sources)
        self._whole = np.isin(spool.spans[SOURCE].to_numpy(), self._sources).all()
        self.spans = spool.spans if self._whole else spool.spans.filter(self._chosen)
        keys, self._pieces = spool.dictionary
        self._keys = keys.cast(pl.Categorical) if spool.rows > len(keys) else keys
        self._band = 0, len(keys)  # the positions of the keys to give

    @cached_property
    def _chosen(self) -> pl.Expr:
        return pl.col(SOURCE).is_in(pl.Series(self._sources, dtype=pl.UInt32).implode())

    def edges(self) -> list[int]:
        sample = np.sort(np.concatenate([piece.sample for piece, _ in self._pieces]))
        windows = -(-len(sample) * _SAMPLE_EVERY // FILE_ROWS)
        return [int(sample[len(sample) * window // windows]) for window in range(1, windows)]

    def prepare(self, edges: Sequence[int]) -> None:
        """Find in one search the edges that neighbouring windows, and their bands, share."""
        for piece, _ in self._pieces:
            if inside := [edge for edge in edges if piece.first < edge <= piece.last]:
                places = search_runs(
                    stamps(piece.rows), piece.starts[:-1], piece.starts[1:], inside
                )
                piece.found.update(zip(inside, places.astype(np.int32), strict=True))

    def take(self, low: int, high: int) -> pl.DataFrame:
        parts, codes = [], []
        for piece, keys, starts, stops in self._runs(low, high):
            if len(keys):
                rows, code = piece.cut(starts, stops), keys.repeat(stops - starts)
                if not self._whole:
                    chosen = rows.select(self._chosen).to_series()
                    rows, code = rows.filter(chosen), code[chosen.to_numpy()]
                parts.append(rows.hstack([self._keys[as_rows(code)].alias(INSTRUMENT)]))
                codes.append(code)
        if not parts:
            return pl.DataFrame(schema=self.schema)
        rows = pl.concat(parts)
        order = symbol_order(np.concatenate(codes), stamps(rows)) if parts[1:] else None
        return rows if order is None else rows.rechunk()[as_rows(order)]

    def bands(self, low: int, high: int) -> Iterator[IncomingRows]:
        """These rows, split by key so that each part has about a file of rows in [low, high)."""
        counts = np.zeros(len(self._keys), np.int64)
        for _, keys, starts, stops in self._runs(low, high):
            counts[keys] += stops - starts
        for edges in pairwise(band_edges(counts)):
            band = copy(self)
            band._band = edges
            yield band

    def _runs(self, low: int, high: int) -> Iterator[tuple[_Sealed, Integers, Integers, Integers]]:
        """Each piece in [low, high), its keys' positions among all, and their starts and stops."""
        for piece, positions in self._pieces:
            if piece.first < high and piece.last >= low:
                keys = slice(*positions.searchsorted(self._band))
                yield piece, positions[keys], piece.places(low, keys), piece.places(high, keys)


def in_slabs(
    rows: IncomingRows, table: Table, windows: list[tuple[int, int]]
) -> list[tuple[IncomingRows, tuple[int, int]]]:
    """The rows and the window of time for each file to write.

    Where nothing is stored yet, many windows are joined and then split by key, which makes a slab.
    """
    if len(windows) < 2 or not isinstance(rows, _SpoolRows):
        return [(rows, window) for window in windows]
    keys = rows.spans[INSTRUMENT].unique().sort().to_list()
    bands = band_count(table.shape, len(keys), len(rows.schema))
    if edges := _edges_of_other_keys(table, keys, windows, bands):
        rows.prepare(edges)
        return [(band, slab) for slab in pairwise(edges) for band in rows.bands(*slab)]
    slabs = -(-len(windows) // bands)
    firsts = [len(windows) * number // slabs for number in range(slabs)]
    rows.prepare([windows[first][0] for first in firsts])
    parts: list[tuple[IncomingRows, tuple[int, int]]] = []
    for start, stop in pairwise([*firsts, len(windows)]):
        slab = windows[start][0], windows[stop - 1][1]
        if stop - start == 1 or table.overlapping(*slab, keys):
            parts += [(rows, window) for window in windows[start:stop]]
        else:
            parts += [(band, slab) for band in rows.bands(*slab)]
    return parts


def _edges_of_other_keys(
    table: Table, keys: list[str], windows: list[tuple[int, int]], bands: int
) -> list[int]:
    """Where the stored slabs begin, if new keys can join them as further bands of a fair size.

    A long import of a file for each symbol commits some symbols at a time. If each commit chose
    its own edges, a wide read would have to decode every slab twice.
    """
    low, high = windows[0][0], windows[-1][1]
    if table.overlapping(low, high, keys):
        return []
    step = 1 if table.shape and table.shape.interval else MINUTE_NS  # ticks make whole minutes
    slabs = (slab for slab in slabs_in(table.overlapping(low, high)) if slab[1:])
    firsts = sorted({slab[0].first // step * step for slab in slabs})
    edges = [low, *(first for first in firsts[1:] if low < first), high]
    most = np.diff(np.searchsorted([start for start, _ in windows], edges)).max()
    return edges if 2 < len(edges) <= 3 * len(windows) and most <= 2 * bands else []


def _spans(rows: pl.DataFrame, keys: pl.Series, runs: Integers) -> pl.DataFrame:
    """`runs` holds the start of each key's rows, and the end of the last."""
    times = stamps(rows)
    return pl.DataFrame(
        [
            rows[SOURCE][as_rows(runs[:-1])],
            keys.cast(pl.String).alias(INSTRUMENT),
            as_column("first", times[runs[:-1]].astype(np.int64)),
            as_column("last", times[runs[1:] - 1].astype(np.int64)),
        ]
    )


def _reach(spans: pl.DataFrame) -> tuple[int, int]:
    """The first and the last stamp."""
    return int(spans["first"].to_numpy().min()), int(spans["last"].to_numpy().max())


def _scattered(rows: int) -> Integers:
    """Positions to sample. A fixed stride could hit the same stamps in every key's run."""
    return (np.arange(rows // _SAMPLE_EVERY) * _GOLDEN_RATIO % 1 * rows).astype(np.int64)
