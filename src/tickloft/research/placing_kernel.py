"""The compiled loop of `Placer`."""

from __future__ import annotations

import numba
import numpy as np

from tickloft.kernels.order import Integers
from tickloft.research.indicators import Floats

_TILE_STAMPS = 32


@numba.njit(cache=True, nogil=True)
def place(
    times: Integers, bounds: Integers, values: Floats, stamps: Integers, free: Integers, out: Floats
) -> None:
    """Move several symbols' values to their rows, a few stamps at a time.

    Writing one symbol after another would touch a new page of memory with every value.
    """
    waiting = bounds[:-1].copy()
    for tile in range(0, len(stamps), _TILE_STAMPS):
        last = stamps[min(tile + _TILE_STAMPS, len(stamps)) - 1]
        for symbol in range(len(waiting)):
            at, stop, slot = waiting[symbol], bounds[symbol + 1], tile
            while at < stop and times[at] <= last:
                while stamps[slot] < times[at]:
                    slot += 1
                row = free[slot]
                free[slot] = row + 1
                for column in range(len(out)):
                    value = values[column, at]
                    out[column, row] = np.nan if np.isinf(value) else value
                at += 1
            waiting[symbol] = at
