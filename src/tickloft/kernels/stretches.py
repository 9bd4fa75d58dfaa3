"""Sets of integers, held as stretches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tickloft.kernels.order import Integers, expand_ranges, is_sorted

_INT64 = np.iinfo(np.int64)


class Stretches(NamedTuple):
    """Each is [start, stop). They ascend, and none is empty or touches the next."""

    starts: Integers
    stops: Integers

    @staticmethod
    def of(starts: Integers, stops: Integers) -> Stretches:
        """The union of any stretches."""
        filled = starts < stops
        if not filled.all():
            starts, stops = starts[filled], stops[filled]
        if not is_sorted(starts):
            order = np.argsort(starts, kind="stable")
            starts, stops = starts[order], stops[order]
        reach = np.maximum.accumulate(stops)
        opens = np.ones(len(starts), np.bool_)
        opens[1:] = starts[1:] > reach[:-1]
        return Stretches(starts[opens], reach[np.roll(opens, -1)])

    @staticmethod
    def union(sets: Iterable[Stretches]) -> Stretches:
        nothing = np.empty(0, np.int64)
        starts, stops = zip((nothing, nothing), *sets, strict=True)
        return Stretches.of(np.concatenate(starts), np.concatenate(stops))

    def within(self, other: Stretches) -> Stretches:
        """The intersection of the two sets."""
        firsts = other.stops.searchsorted(self.starts, "right")
        stops = other.starts.searchsorted(self.stops)
        mine = np.repeat(np.arange(len(firsts)), stops - firsts)
        theirs = expand_ranges(firsts, stops)
        return Stretches(
            np.maximum(self.starts[mine], other.starts[theirs]),
            np.minimum(self.stops[mine], other.stops[theirs]),
        )

    def without(self, other: Stretches) -> Stretches:
        rest = np.append(_INT64.min, other.stops), np.append(other.starts, _INT64.max)
        return self.within(Stretches(*rest))
