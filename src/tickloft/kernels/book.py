"""A book's levels, from its updates.

A book at rest is held as updates too: a row that opens a snapshot, and then a row for each level.
So any stretch of updates can be worked on alone, once the book before it is put in front.
"""

from __future__ import annotations

import numpy as np
import polars as pl

from tickloft.kernels.order import Integers
from tickloft.kernels.packing import Array, Floats

# `side` is -1 for a bid and 1 for an ask, so that the best level has the lowest side * price.
UNKNOWN = pl.DataFrame(
    schema={
        "time": pl.Int64,
        "side": pl.Int8,
        "price": pl.Float64,
        "size": pl.Float64,
        "reset": pl.Int8,
    }
)
_SNAPSHOT, _MISSED = 1, 2  # in `reset`; 0 is any other row
_MOST_CELLS, _MOST_SLOTS = 2**20, 2**16


def as_updates(rows: pl.LazyFrame) -> pl.LazyFrame:
    """One symbol's stored rows, in their order, with the columns of `UNKNOWN` and no nulls."""
    time, snapshot = pl.col("time").to_physical(), pl.col("snapshot")
    goes_on = (snapshot.shift() & (time == time.shift())).fill_null(False)
    unpriced = pl.col("price").is_null()
    sign = 1 - 2 * (pl.col("side") == "bid").cast(pl.Int8)
    return rows.select(
        time,
        pl.when(unpriced).then(0).otherwise(sign).cast(pl.Int8).alias("side"),
        pl.col("price", "size").fill_null(0),
        reset=(snapshot & ~goes_on).cast(pl.Int8) + _MISSED * (unpriced & ~snapshot).cast(pl.Int8),
    )


def at_rest(updates: pl.DataFrame) -> pl.DataFrame:
    """The book after these updates."""
    resets = updates["reset"].to_numpy().nonzero()[0]
    if not len(resets) or updates["reset"][int(resets[-1])] == _MISSED:
        return UNKNOWN
    updates = updates[int(resets[-1]) :]
    levels = updates.unique(["side", "price"], keep="last").filter(pl.col("size") > 0)
    return pl.concat(
        [
            updates.head(1).with_columns(side=pl.lit(0, pl.Int8)),
            levels.filter(pl.col("side") != 0).with_columns(reset=pl.lit(0, pl.Int8)),
        ]
    )


def best_levels(updates: list[Array], counts: Integers, depth: int) -> tuple[Floats, Integers]:
    """The book after each of these ascending counts of updates, and its last snapshot's stamp.

    `updates` has the columns of `UNKNOWN`. A book is a row of bid, bid size, ask and ask size for
    each level, with NaN where there is none.
    """
    counts, repeats = np.unique(counts, return_inverse=True)
    time, side, price, size, reset = updates
    books = np.full((len(counts), depth, 4), np.nan)
    if not len(resets := reset.nonzero()[0]):
        return books[repeats].reshape(len(repeats), -1), np.zeros(len(repeats), np.int64)
    since = resets[np.maximum(resets.searchsorted(counts) - 1, 0)]
    known = np.flatnonzero((since < counts) & (reset[since] == _SNAPSHOT))
    for column, sign in ((0, -1), (2, 1)):
        own = np.flatnonzero(side == sign)
        ranks = price.take(own) * sign
        levels = np.unique(ranks)
        # Few levels are ever near the top. More are tried only for the books that come out short.
        short, width = known, 8 * depth
        while len(short) and len(levels):
            near = levels[:width]
            inside = np.flatnonzero(ranks <= near[-1])
            rows, places = own.take(inside), _places(near, ranks.take(inside))
            filled = np.zeros(len(counts), np.int64)
            for part in np.array_split(
                short, min(len(short) * width // _MOST_CELLS + 1, len(short))
            ):
                last = _last_updates(rows, places, len(near), counts[part])
                sizes = size.take(last)
                resting = (last >= since[part, None]) & (sizes > 0)
                position = resting.cumsum(1, np.int32)
                book, level = np.nonzero(resting & (position <= depth))
                cell = part[book], position[book, level] - 1
                books[*cell, column] = near[level] * sign
                books[*cell, column + 1] = sizes[book, level]
                filled[part] = position[:, -1]
            short = short[(filled[short] < depth) & (width < len(levels))]
            width *= 3
    return books[repeats].reshape(len(repeats), -1), time[since][repeats]


def _places(levels: Floats, ranks: Floats) -> Integers:
    """`levels.searchsorted(ranks)`, by a table where the levels lie close: that is far quicker."""
    scale = 2 / np.diff(levels).min(initial=1)
    if not (levels[-1] - levels[0]) * scale < _MOST_SLOTS:
        return levels.searchsorted(ranks)
    slots = ((levels - levels[0]) * scale).astype(np.intp)
    table = np.empty(slots[-1] + 1, np.intp)
    table[slots] = np.arange(len(levels))
    places: Integers = table.take(((ranks - levels[0]) * scale).astype(np.intp))
    return places


def _last_updates(rows: Integers, places: Integers, width: int, counts: Integers) -> Integers:
    """For each count and level, the last of the `rows` before that count; -1 if there is none."""
    ends = rows.searchsorted(counts)
    starts = np.repeat(np.arange(len(counts)) * width, np.diff(ends, prepend=0))
    last = np.full(len(counts) * width, -1)
    np.maximum.at(last, starts + places[: ends[-1]], rows[: ends[-1]])
    return np.maximum.accumulate(last.reshape(-1, width))
