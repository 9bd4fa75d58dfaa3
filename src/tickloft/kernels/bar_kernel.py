"""The one loop that turns ticks or bars into bars. Importing this loads Numba."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit, types

from tickloft.kernels.grid import Take
from tickloft.market.conditions import EVERY_USE, Use

_VOLUME, _SESSION_ONLY = int(Use.VOLUME), int(Use.SESSION_ONLY)
_NONE, _AUCTION = int(Take.NONE), int(Take.AUCTION)


def _input(kind: Any) -> Any:
    return types.Array(kind, 1, "C", readonly=True)


_INTS, _FLOATS, _BYTES = _input(types.int64), _input(types.float64), _input(types.uint8)
# One signature, so that read-only and writable inputs share one compilation.
_SIGNATURE = types.UniTuple(types.int64, 2)(
    *(_INTS, _INTS, _INTS, *[_FLOATS] * 7),
    *(_BYTES, types.int64, types.int64),
    *(_INTS, _INTS, _INTS, _BYTES, types.int64, types.int64),
    *(types.int64[:, ::1], types.float64[:, ::1]),
)


@njit(_SIGNATURE, cache=True, nogil=True, error_model="numpy")
def fold_bars(  # type: ignore[no-untyped-def]
    starts, stops, times, opens, highs, lows, closes, volumes, vwaps, counts,
    uses, range_use, ends_use,
    edges, anchors, days, takes, step, width,
    keys, bars,
):  # fmt: skip
    """Fold runs of rows, each one symbol's in time order, into the bins of a grid.

    NaN stands for null. Empty `volumes` or `vwaps` are unknown, empty `counts` are all one, and
    empty `uses` allow everything. `keys` receives each bar's first row and stamp. `bars`
    receives open, high, low, close, volume, vwap and trades, then the first and last price
    that set only the range. The third row of `keys` receives the rows, each `width` long, that
    reach out of their bin. Returns the number of bars and of such rows.
    """
    made = astride = stretch = run = row = start = stop = 0
    useful = range_use | ends_use | _VOLUME
    while row < stop or run < len(starts):
        if row >= stop:
            row, stop, start = starts[run], stops[run], made
            run += 1
            continue
        time = times[row]
        if not edges[stretch] <= time < edges[stretch + 1]:
            stretch, above = 0, len(takes)
            while above - stretch > 1:
                middle = (stretch + above) >> 1
                if edges[middle] <= time:
                    stretch = middle
                else:
                    above = middle
        stamp, end, take = days[stretch], edges[stretch + 1], takes[stretch]
        if step and take != _NONE:
            stamp = time - (time - anchors[stretch]) % step
            end = min(end, stamp + step)
            stamp = max(stamp, edges[stretch])

        first_row = row
        first = last = volume = first_late = last_late = np.nan
        high, low, turnover, trades = -np.inf, np.inf, 0.0, 0.0
        # A day's bar goes on from an earlier stretch.
        resumed = made > start and keys[1, made - 1] == stamp
        if resumed:
            at = made - 1
            first, high, low, last = bars[0, at], bars[1, at], bars[2, at], bars[3, at]
            volume, turnover, trades = bars[4, at], bars[5, at], bars[6, at]
            first_late, last_late = bars[7, at], bars[8, at]

        taken = False
        while True:
            use = uses[row] if len(uses) else EVERY_USE
            if take != _NONE and use & useful and not (take == _AUCTION and use & _SESSION_ONLY):
                taken = True
                trades += counts[row] if len(counts) else 1.0
                if use & range_use:
                    high = highs[row] if highs[row] > high else high
                    low = lows[row] if lows[row] < low else low
                if use & ends_use:
                    first = opens[row] if first != first else first
                    last = closes[row] if closes[row] == closes[row] else last
                elif use & range_use:
                    first_late = opens[row] if first_late != first_late else first_late
                    last_late = closes[row]
                if len(volumes) and use & _VOLUME and volumes[row] == volumes[row]:
                    volume = volumes[row] + (volume if volume == volume else 0.0)
                    if len(vwaps) and volumes[row] != 0:
                        turnover += vwaps[row] * volumes[row]
            row += 1
            if row == stop or times[row] >= end:
                break

        time = times[row - 1]
        if width and time + width > end:
            # The first bin of a day is cut short, since bins count back from the open.
            harmless = time == edges[stretch] and time < anchors[stretch]
            if end == edges[stretch + 1]:
                # A bar that counts from the open ends at the close, as does one that is followed
                # at once by another.
                harmless |= (time - anchors[stretch]) % width == 0
                harmless |= row < stop and times[row] == end
                if stretch + 1 < len(takes):
                    same_bar = not step and days[stretch] == days[stretch + 1]
                    harmless |= take == takes[stretch + 1] and (same_bar or take == _NONE)
            if not harmless:
                keys[2, astride] = row - 1
                astride += 1

        if taken:
            if not resumed:
                keys[0, made], keys[1, made] = first_row, stamp
                made += 1
            at = made - 1
            bars[0, at], bars[1, at], bars[2, at], bars[3, at] = first, high, low, last
            bars[4, at], bars[5, at], bars[6, at] = volume, turnover, trades
            bars[7, at], bars[8, at] = first_late, last_late

    for at in range(made):
        if bars[1, at] == -np.inf:
            bars[1, at] = np.nan
        if bars[2, at] == np.inf:
            bars[2, at] = np.nan
        bars[5, at] = bars[5, at] / bars[4, at] if bars[4, at] != 0 else np.nan
    return made, astride
