"""A book's best levels at chosen instants."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from tickloft.kernels.book import best_levels
from tickloft.kernels.order import Integers
from tickloft.kernels.packing import Floats
from tickloft.kernels.threads import ahead
from tickloft.market.schema import BOOK
from tickloft.store.cache.checkpoints import BookHistory

Spans = list[tuple[int, int]]


def level_names(depth: int) -> list[str]:
    parts = ("bid", "bid_size", "ask", "ask_size")
    return [f"{part}_{level}" for level in range(1, depth + 1) for part in parts]


def books_at(
    history: BookHistory, instants: Integers, depth: int, missed: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """`time` and the levels at ascending instants, a window at a time.

    `missed` has the `start` and `stop` of each span that a recorder did not hear.
    """
    ends = instants.searchsorted(history.edges)
    windows = [(n, instants[ends[n] : ends[n + 1]]) for n in np.flatnonzero(np.diff(ends)).tolist()]

    def prepared() -> Iterator[tuple[int, Integers]]:
        for window, wanted in windows:
            history.checkpoints(window)  # each builds on those before it, so not on other threads
            yield window, wanted

    work = partial(_in_window, history, depth, missed.select("start", "stop").rows())
    return ahead(work, prepared()) if windows[1:] else map(work, windows)


def stamps_of_updates(history: BookHistory, low: int, high: int) -> Iterator[Integers]:
    """The distinct stamps in [low, high), a window at a time."""
    for start, stop in zip(history.edges, history.edges[1:], strict=False):
        if start < high and low < stop:
            yield (
                history.updates(max(start, low), min(stop, high))["time"].unique().sort().to_numpy()
            )


def _in_window(
    history: BookHistory, depth: int, missed: Spans, part: tuple[int, Integers]
) -> pl.DataFrame:
    window, instants = part
    stamps = history.checkpoints(window).stamps
    ends = instants.searchsorted(stamps)
    used = np.flatnonzero(np.diff(ends)).tolist()
    updates = history.updates(int(stamps[used[0]]), int(instants[-1]) + 1)
    columns = [column.to_numpy() for column in updates]
    times, books = columns[0], []
    for number in used:
        wanted = instants[ends[number] : ends[number + 1]]
        book = history.book_before(window, number)
        start, counts = int(times.searchsorted(stamps[number])), times.searchsorted(wanted, "right")
        stretch = [
            np.concatenate([resting.to_numpy(), later[start : counts[-1]]])
            for resting, later in zip(book, columns, strict=True)
        ]
        levels, since = best_levels(stretch, counts - start + len(book), depth)
        books.append(_without_missed(levels, wanted, since, missed))
    named = zip(level_names(depth), np.concatenate(books).T.copy(), strict=True)
    time = pl.Series("time", instants).cast(BOOK.time_type)
    return pl.DataFrame([time, *(pl.Series(*column, nan_to_null=True) for column in named)])


def _without_missed(levels: Floats, instants: Integers, since: Integers, missed: Spans) -> Floats:
    """A book is unknown in a gap, and after it until a snapshot comes."""
    for start, stop in missed:
        mended = (instants >= stop - 1) & ((since > start) | (since >= stop - 1))
        levels[(instants >= start) & ~mended] = np.nan
    return levels
