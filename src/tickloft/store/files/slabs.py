"""Slabs: long stretches of time whose rows are split into files by key, and not by time.

If every file held every key, a read of one symbol would open them all. In a slab it opens one
file, its key's band. The more keys there are, the more bands, so that each key has a few thousand
rows side by side.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from tickloft.kernels.order import Integers
from tickloft.market.schema import Shape
from tickloft.store.tables import FILE_ROWS, SMALL_ROWS, DataFile

_KEYS_A_BAND = 200
# A wide read holds a whole slab in memory, so a slab must not grow with the market.
_MOST_BANDS = 32
_USUAL_COLUMNS = 16


def narrowed(count: int, columns: int) -> int:
    """A count of rows or bands that suits a usual table, made smaller for one of many columns."""
    return max(count // -(-columns // _USUAL_COLUMNS), 1)


def band_count(shape: Shape | None, keys: int, columns: int) -> int:
    """How many files make a slab. Daily bars get none, as a slab of them would span decades."""
    if shape is None or shape.dated:
        return 1
    return min(max(keys // _KEYS_A_BAND, 1), narrowed(_MOST_BANDS, columns))


def band_edges(rows_of_keys: Integers) -> list[int]:
    """Positions that cut sorted keys into bands of about a file each, with both ends."""
    totals = rows_of_keys.cumsum()
    bands = min(max(-(-int(totals[-1]) // FILE_ROWS), 1), _MOST_BANDS)
    cuts = totals.searchsorted(np.arange(1, bands) * totals[-1] // bands, "right")
    return sorted({0, *cuts.tolist(), len(totals)})


def slabs_in(files: Iterable[DataFile]) -> list[list[DataFile]]:
    """Files, given oldest first, grouped into slabs. A file that is in none stands alone."""
    slabs: list[list[DataFile]] = []
    growing: list[DataFile] = []
    for file in files:
        if file.rows < SMALL_ROWS:
            slabs.append([file])
        elif growing and _is_another_band(file, growing):
            growing.append(file)
        else:
            slabs.append(growing := [file])
    return slabs


def band_keys(files: Iterable[DataFile]) -> list[str]:
    """The keys at which the bands of these files' slab begin, but for the first."""
    slab = max(slabs_in(files), key=len, default=[])
    return sorted(band.lowest_key for band in slab)[1:]


def split_at(keys: list[str], edges: Iterable[str]) -> list[list[str]]:
    """Sorted keys, in the bands that begin at these edges. None is empty."""
    cuts = sorted({0, *(bisect_left(keys, edge) for edge in edges), len(keys)})
    return [keys[start:stop] for start, stop in pairwise(cuts)]


def _is_another_band(file: DataFile, slab: Sequence[DataFile]) -> bool:
    return len(slab) <= _MOST_BANDS and all(
        file.first <= band.last
        and (file.highest_key < band.lowest_key or band.highest_key < file.lowest_key)
        for band in slab
    )


def with_whole_slabs(files: Iterable[DataFile], rows: int) -> list[DataFile]:
    """The files, with each slab as one that is small enough for a window of `rows` to hold.

    Cutting a slab by time saves nothing, since each part would decode nearly all of it.
    """
    return [
        slab[0]._replace(
            rows=min(sum(band.rows for band in slab), rows * 3 // 5),
            last=max(band.last for band in slab),
        )
        if slab[1:]
        else slab[0]
        for slab in slabs_in(files)
    ]
