"""Picking and adjusting many symbols' bars in one pass. Importing this loads Numba."""

from __future__ import annotations

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def pick_rows(codes, wanted):  # type: ignore[no-untyped-def]
    """The rows whose code is wanted."""
    rows, picked = np.empty(len(codes) + 1, np.uint32), np.uint64(0)
    for row in range(len(codes)):
        rows[picked] = row
        picked += np.uint64(wanted[codes[row]])
    return rows[:picked]


@njit(cache=True, nogil=True)
def scale_rows(rows, codes, owners, count, step_owners, reach, price, volume, bars, scaled):  # type: ignore[no-untyped-def]
    """`cumulate` and `scale` for some rows of bars in time order, equal to them to the last bit.

    A step scales the rows before its `reach`. `bars` holds open, high, low, close and volume.
    """
    running, step = np.ones((count, 2)), len(reach) - 1
    for at in range(len(rows) - 1, -1, -1):
        row = rows[at]
        while step >= 0 and reach[step] > row:
            running[step_owners[step], 0] *= price[step]
            running[step_owners[step], 1] *= volume[step]
            step -= 1
        owner = owners[codes[row]]
        factor = running[owner, 0]
        scaled[0, at], scaled[1, at] = bars[0][row] * factor, bars[1][row] * factor
        scaled[2, at], scaled[3, at] = bars[2][row] * factor, bars[3][row] * factor
        scaled[4, at] = bars[4][row] * running[owner, 1]
