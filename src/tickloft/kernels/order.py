"""Stable ordering of rows by symbol and time, on integers and not on text."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.kernels.columns import as_rows

CHUNK_ROWS = 2**15  # rows that stay in the processor's cache over several passes
_SLICE_ROWS = 2**18
_SORTED_AS_TEXT = 16_384  # up to this many rows, sorting text beats making a dictionary

Integers = NDArray[np.integer[Any]]


def stamps(frame: pl.DataFrame) -> Integers:
    """The integers behind `time`."""
    times = frame.get_column("time")
    kind = times.dtype
    if kind.is_temporal():  # a cast copies nothing, and is twenty times as quick as `to_physical`
        times = times.cast(pl.Int32 if kind == pl.Date else pl.Int64)
    return times.to_numpy()


def is_sorted(values: Integers) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def coarsen(values: Integers) -> tuple[NDArray[np.uint64], int, int]:
    """Counts, a base and a step, such that `values` are `counts * step + base`.

    Stamps are mostly whole minutes or milliseconds in a far finer unit.
    """
    base = int(values.min())
    spread = int(values.max()) - base
    offsets = np.subtract(values, base, dtype=np.int64).view(np.uint64)
    step = np.gcd.reduce(offsets[:: len(offsets) // 257 + 1], initial=np.uint64(spread))
    if step < 2 or spread >= 2**63:
        return offsets, base, 1
    for start in range(0, len(offsets), CHUNK_ROWS):
        chunk = offsets[start : start + CHUNK_ROWS]
        if ((counts := chunk // step) * step != chunk).any():
            offsets[:start] *= step
            return offsets, base, 1
        chunk[:] = counts
    return offsets, base, int(step)


def stable_order(values: Integers) -> Integers:
    """The positions that sort `values`, with ties left in order."""
    if values.itemsize <= 2 or not len(values):  # NumPy has a radix sort for these widths only
        return values.argsort(kind="stable").astype(np.uint32)
    low = values.min()
    spread = int(values.max()) - int(low)
    if spread < 2**16:
        return stable_order((values - low).astype(np.uint16))
    counts, _, step = coarsen(values)
    order = np.argsort(counts.astype(np.uint16), kind="stable")
    for shift in range(16, (spread // step).bit_length(), 16):
        digit = (counts >> np.uint64(shift)).astype(np.uint16)
        order = order.take(np.argsort(digit.take(order), kind="stable"))
    return order.astype(np.uint32)


def time_order(times: Integers) -> tuple[Integers, Integers]:
    """The stable order of the stamps of a short stretch of time, and the stamps in that order."""
    if not len(times):
        return np.empty(0, np.intp), times
    # NumPy sorts 16 bits fastest, and the leading 16 nearly always tell such stamps apart.
    low = times.min()
    spread, offsets = int(times.max()) - int(low), times - low
    if spread < min(2**16, len(times) // 64):
        # Daily stamps are few, so finding where each begins is quicker than moving them all.
        offsets, each = offsets.astype(np.uint16), np.arange(spread + 1, dtype=np.uint16)
        order = offsets.argsort(kind="stable")
        counts = np.diff(offsets.searchsorted(each, "right", sorter=order), prepend=0)
        return order, (each + low).repeat(counts)
    offsets >>= max(spread.bit_length() - 16, 0)
    order = offsets.astype(np.uint16).argsort(kind="stable")
    if is_sorted(in_order := times.take(order, mode="clip")):
        return order, in_order
    order = stable_order(times).astype(np.intp)
    return order, times.take(order)


def run_starts(column: pl.Series) -> Integers:
    """Where each run of equal values begins."""
    if column.is_empty():
        return np.empty(0, np.int64)
    if column.dtype == pl.String:
        changes = column.slice(1).ne(column.slice(0, len(column) - 1)).to_numpy()
    else:
        values = (column if column.dtype.is_integer() else column.to_physical()).to_numpy()
        changes = values[1:] != values[:-1]
    return np.concatenate(([0], changes.nonzero()[0] + 1))


def distinct(column: pl.Series) -> pl.Series:
    """The values of a Categorical, without null. Marking their codes is quicker than `unique`."""
    column = column.drop_nulls() if column.has_nulls() else column
    starts = run_starts(column)
    codes = column.to_physical().to_numpy().take(starts)
    rows = np.full(int(codes.max(initial=0)) + 1, -1)
    rows[codes] = starts
    return column[as_rows(rows[rows >= 0])]


def encode_symbols(symbols: pl.Series) -> tuple[Integers, pl.Series]:
    """Each row's index into the sorted distinct symbols, and those symbols."""
    starts = run_starts(symbols)
    in_runs = len(starts) * 4 < len(symbols)
    sample = symbols[as_rows(starts)] if in_runs else symbols
    if sample.dtype == pl.String and sample.is_sorted():
        codes = np.repeat(
            np.arange(len(starts), dtype=np.uint32), np.diff(starts, append=len(symbols))
        )
        return codes, sample if in_runs else symbols[as_rows(starts)]
    if sample.dtype == pl.String and not in_runs and len(sample) <= _SORTED_AS_TEXT:
        order = sample.arg_sort()
        starts = run_starts(sample := sample[order])
        codes = np.empty(len(sample), np.uint32)
        codes[order.to_numpy()] = np.repeat(
            np.arange(len(starts)), np.diff(starts, append=len(codes))
        )
        return codes, sample[as_rows(starts)]
    sample = sample.cast(pl.Categorical)
    distinct = sample.unique()
    distinct = distinct.gather(distinct.cast(pl.String).arg_sort())
    categories = distinct.to_physical().to_numpy()
    rank = np.zeros(int(categories.max(initial=0)) + 1, np.uint32)
    rank[categories] = np.arange(len(categories))
    codes = rank.take(sample.to_physical().to_numpy())
    if in_runs:
        codes = np.repeat(codes, np.diff(starts, append=len(symbols)))
    return codes, distinct.cast(pl.String)


def symbol_order(codes: Integers, times: Integers) -> Integers | None:
    """The positions that sort rows by symbol code, then time. None if they are sorted."""
    order = None if is_sorted(codes) else stable_order(codes)
    grouped, stamped = (codes, times) if order is None else (codes.take(order), times.take(order))
    if not ((stamped[1:] < stamped[:-1]) & (grouped[1:] == grouped[:-1])).any():
        return order
    order = stable_order(times)
    return order.take(stable_order(codes.take(order)))


def sorted_run_starts(symbols: pl.Series, times: Integers) -> Integers:
    """Where each run of one symbol's rows in time order begins."""
    opening = np.append(True, times[1:] < times[:-1])
    opening[run_starts(symbols)] = True
    return np.flatnonzero(opening)


def sort_runs(
    symbols: pl.Series, starts: Integers, times: Integers
) -> tuple[Integers | None, pl.Series, Integers]:
    """`symbol_order`, the sorted distinct symbols, and where each one's rows then start.

    The rows come in runs, as in sorted files: run `i` begins at `starts[i]`, belongs to
    `symbols[i]` and is in time order. So it is enough to sort the runs, unless they interleave.
    """
    codes, distinct = encode_symbols(symbols)
    stops = np.append(starts[1:], len(times))
    order = None
    if (runs := symbol_order(codes, times.take(starts))) is not None:
        codes, starts, stops = codes.take(runs), starts.take(runs), stops.take(runs)
        order = expand_ranges(starts, stops)
    lengths, same = stops - starts, codes[1:] == codes[:-1]
    if (same & (times.take(starts[1:]) < times.take(stops[:-1] - 1))).any():  # runs interleave
        rows = expand_ranges(starts, stops)
        order = rows[symbol_order(codes.repeat(lengths), times.take(rows))].ravel()
    return order, distinct, (lengths.cumsum() - lengths)[np.append(True, ~same)]


def by_symbol(frame: pl.DataFrame) -> pl.DataFrame:
    """Sorted by (symbol, time), with ties left in order."""
    order = symbol_order(encode_symbols(frame["symbol"])[0], stamps(frame))
    return frame if order is None else frame[as_rows(order)]


def by_time(frame: pl.DataFrame) -> pl.DataFrame:
    """Sorted by (time, symbol), with ties left in order."""
    codes, symbols = encode_symbols(frame["symbol"])
    if len(symbols) < 2:
        return in_time_order(frame)
    order = symbol_order(stamps(frame), codes)
    return frame if order is None else frame[as_rows(order)]


def in_time_order(frame: pl.DataFrame) -> pl.DataFrame:
    """`by_time`, for rows that are sorted by symbol."""
    times = stamps(frame)
    return frame if is_sorted(times) else frame[as_rows(stable_order(times))]


def time_slices(
    times: Integers, starts: Integers, stops: Integers
) -> Iterator[tuple[Integers, Integers]]:
    """Cut the ascending runs times[start:stop] by time. Gives each slice's part of every run.

    Gathering a slice's rows and then sorting them stays within the processor's cache, and is three
    times as fast as jumping between the runs.
    """
    slices = len(times) // _SLICE_ROWS + 1
    sample = np.sort(times[:: len(times) // (64 * slices) + 1])
    cuts = search_runs(times, starts, stops, sample[64::64]) if slices > 1 else ()
    return pairwise([starts, *cuts, stops])


def slice_order(times: Integers, starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
    """A slice's rows, run after run, and the stable order that sorts those by time."""
    rows = expand_ranges(starts, stops)
    return rows, stable_order(times.take(rows))


def expand_ranges(starts: Integers, stops: Integers) -> Integers:
    """Every position of each range [start, stop), range after range."""
    lengths = stops - starts
    ends = lengths.cumsum()
    positions = np.repeat((stops - ends).astype(np.uint32), lengths)
    positions += np.arange(len(positions), dtype=np.uint32)
    return positions


def search_runs(
    values: Integers, starts: Integers, stops: Integers, targets: list[int] | Integers
) -> Integers:
    """For each target, its first position in each ascending run values[start:stop]."""
    target, left = np.array(targets)[:, None], (stops - starts).astype(np.intp)
    low = np.tile(starts.astype(np.intp), (len(targets), 1))
    # A binary search of all runs at once. The answer lies within `left` rows after `low`.
    for _ in range(int(left.max(initial=0)).bit_length()):
        half = (left + 1) >> 1
        low += (values.take(low + (half - 1), mode="clip") < target) * half
        left -= half
    return low
