"""Making a segment's two packed copies, one sorted by symbol and one by time.

Rows carry instrument keys and not tickers, so a rename leaves the copies as they are. A key's
code is its position among the copy's sorted keys.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from operator import attrgetter
from typing import Any

import numpy as np

from tickloft.errors import StoreError
from tickloft.kernels.columns import as_rows
from tickloft.kernels.order import slice_order, sort_runs, sorted_run_starts, stamps, time_slices
from tickloft.kernels.packing import Array, narrowest, pack
from tickloft.kernels.threads import ahead, threads_for
from tickloft.market.schema import CONTRACT, INSTRUMENT
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.store.cache.checkpoints import make_checkpoints
from tickloft.store.cache.segments import BY_SYMBOL, BY_TIME, Segment, Segments
from tickloft.store.files.windows import exceeds
from tickloft.store.lookups.instruments import Instruments
from tickloft.store.state import State
from tickloft.store.store import Store
from tickloft.store.tables import FILE_ROWS, SMALL_ROWS, Table

# The names of the arrays in a cache entry, apart from each column's values and extra bytes.
KEYS = "keys"
STARTS = "starts"  # in a copy by symbol: each code's first row, then the count of rows
CODES = "codes"  # in a copy by time: each row's code
RANKS = "ranks"  # in a copy by time: the order of codes among rows that share a stamp
MARKS = "marks"  # in a copy by time: the stamp of one row in every MARK_ROWS
MARK_ROWS = 2048
ROWS = "rows"  # in a copy by contract: each contract's first row, then the count of rows

# A smaller table is read from Parquet in a fraction of a second, so a write need not copy it.
_LARGE_FILES = 8
# Daily history must be longer, as one dividend in an adjusted series outdates all of its copies.
_LARGE_DAILY_FILES = 32
# Copying a segment whose files reach far beyond it would decode many rows for each that it keeps.
_MOST_DECODED = 3


def values_of(column: str) -> str:
    return f"values:{column}"


def extra_of(column: str) -> str:
    return f"extra:{column}"


TIME = values_of("time")


def encode_keys(keys: list[str]) -> Array:
    """Instrument keys as bytes of one width, which NumPy searches in the order of the text."""
    return np.array([key.encode() for key in keys], np.bytes_)


def is_large(table: Table) -> bool:
    dated = table.shape is not None and table.shape.dated
    return table.rows >= (_LARGE_DAILY_FILES if dated else _LARGE_FILES) * FILE_ROWS


def copy_written(store: Store, before: State, after: State) -> None:
    """Copy what a write added to a large store, so that the first read is as quick as any."""
    if store.folder.storage_options is not None:
        return
    with suppress(StoreError):  # the write is done, and a read reports any damage
        if not _has_large_table(after):
            return
        was_large = _has_large_table(before)
        for shape in after.shapes:
            old, new = before.table(shape.table), after.table(shape.table)
            if shape.cumulative:
                make_checkpoints(old, new, store.cache)
            if was_large:
                found = _written_segments(store, old, new)
            else:
                found = Segments(new, store.cache).within(EARLIEST, LATEST)
            _copy_all(after, [segment for segment in found if _pays_at_once(segment)])


def _has_large_table(state: State) -> bool:
    return any(is_large(state.table(shape.table)) for shape in state.shapes)


def copy_everything(store: Store, state: State) -> None:
    """Give every segment its copies, as far as the cache has room."""
    for shape in state.shapes:
        found = Segments(state.table(shape.table), store.cache).within(EARLIEST, LATEST)
        _copy_all(state, [one for one in found if one.uncopied_rows()])


def _written_segments(store: Store, old: Table, new: Table) -> list[Segment]:
    added, _ = new.file_list.changes_since(old.file_list)
    if not added or sum(file.rows for file in added) < SMALL_ROWS:
        return []
    low, high = added[0].first, max(file.last for file in added) + 1
    # A segment that grew may have been cut in two, which outdates the copy of both halves.
    for one in Segments(old, store.cache).within(low - 1, high) + _last_segment(store, old, low):
        low, high = min(low, one.low), max(high, one.high)
    return Segments(new, store.cache).within(low, high)


def _last_segment(store: Store, table: Table, low: int) -> list[Segment]:
    """The table's newest segment, if `low` lies after it."""
    last = table.span[1] if table.span else low
    return Segments(table, store.cache).within(last, last + 1) if last < low else []


def _pays_at_once(segment: Segment) -> bool:
    decoded = sum(file.rows for file in segment.files)
    return decoded <= _MOST_DECODED * segment.rows and segment.uncopied_rows() >= FILE_ROWS // 2


def _copy_all(state: State, segments: list[Segment]) -> None:
    """Newest first, since those are likeliest to be read if the cache cannot hold them all."""
    if segments:
        segments[0].cache.calls += 1
        threads = threads_for(max(segment.rows for segment in segments))
        list(ahead(lambda one: make_copies(one, state.instruments), segments[::-1], threads))


def make_copies(segment: Segment, instruments: Instruments) -> None:
    """Make both copies, unless the cache has no room or another thread is making them."""
    making, name = segment.cache.making, segment.names[BY_SYMBOL]
    if making.setdefault(name, thread := threading.get_ident()) != thread:
        return
    try:
        if segment.has_room() and (packed := _by_symbol(segment)):
            columns, arrays = packed
            segment.save(BY_SYMBOL, columns, arrays)
            if segment.has_room():
                _, order = segment.names
                in_time = order == BY_TIME
                arrays = _by_time(columns, arrays, instruments) if in_time else _by_contract(arrays)
                segment.save(order, columns, arrays)
    finally:
        del making[name]


def _by_symbol(segment: Segment) -> tuple[dict[str, Any], dict[str, Array]] | None:
    """How each column is packed, and the arrays. Only one column is held unpacked at a time."""
    table, span = segment.table, (segment.low, segment.high)
    if exceeds(table, 2 * max(segment.rows, 4 * FILE_ROWS), *span, None):
        return None
    scan = table.scan(*span, files=sorted(segment.files, key=attrgetter("lowest_key")))
    rows = table.collect(scan.select(INSTRUMENT, "time"))
    if rows.is_empty():
        return None
    row_keys, times = rows.drop_in_place(INSTRUMENT), stamps(rows)
    starts = sorted_run_starts(row_keys, times)
    order, keys, starts = sort_runs(row_keys[as_rows(starts)], starts, times)
    arrays = {KEYS: encode_keys(keys.to_list()), STARTS: np.append(starts, len(times))}
    del row_keys, times
    order, columns = None if order is None else order.astype(np.intp), {}
    for name in segment.columns:
        column = (rows if name == "time" else table.collect(scan.select(name)))[name]
        if column.null_count() < len(column):
            packing, values = pack(column)
            columns[name] = type(packing).__name__, packing.settings
            arrays[values_of(name)] = values if order is None else values.take(order)
            arrays[extra_of(name)] = packing.extra
    return columns, arrays


def _by_contract(by_symbol: dict[str, Array]) -> dict[str, Array]:
    """Each option's rows side by side.

    The columns that name a contract have a value for each contract, which STARTS counts.
    """
    arrays, starts, labels = dict(by_symbol), by_symbol[STARTS], [*map(values_of, CONTRACT)]
    codes = np.arange(len(starts) - 1, dtype=narrowest(len(starts))).repeat(np.diff(starts))
    order = np.lexsort([*(arrays[name] for name in labels[::-1]), codes])
    opens = np.zeros(len(order) + 1, np.bool_)
    opens[starts] = True
    for name in by_symbol:
        if name.startswith(values_of("")):
            values = arrays[name] = arrays[name].take(order)
            if name in labels:
                opens[1:-1] |= values[1:] != values[:-1]
    rows = np.flatnonzero(opens)
    arrays |= {name: arrays[name].take(rows[:-1]) for name in labels}
    return arrays | {STARTS: rows.searchsorted(starts), ROWS: rows.astype(narrowest(len(order)))}


def _by_time(
    columns: dict[str, Any], by_symbol: dict[str, Array], instruments: Instruments
) -> dict[str, Array]:
    tickers = [instruments.symbol_of(key.decode()) for key in by_symbol[KEYS].tolist()]
    codes = np.array(sorted(range(len(tickers)), key=tickers.__getitem__), narrowest(len(tickers)))
    sources, counts = {name: by_symbol[name] for name in map(values_of, columns)}, by_symbol[TIME]
    arrays = {name: np.empty_like(values) for name, values in sources.items()}
    arrays[CODES], done = np.empty(len(counts), codes.dtype), 0
    starts, stops = by_symbol[STARTS][:-1].take(codes), by_symbol[STARTS][1:].take(codes)
    for firsts, lasts in time_slices(counts, starts, stops):
        rows, order = (found.astype(np.intp) for found in slice_order(counts, firsts, lasts))
        part = slice(done, done + len(rows))
        arrays[CODES][part] = codes.repeat(lasts - firsts).take(order)
        for name, values in sources.items():
            # With the default mode, `take` would copy its result once more.
            values.take(rows).take(order, out=arrays[name][part], mode="clip")
        done = part.stop
    arrays |= {name: by_symbol[name] for name in (KEYS, *map(extra_of, columns))}
    return arrays | {RANKS: codes.argsort(), MARKS: arrays[TIME][::MARK_ROWS]}
