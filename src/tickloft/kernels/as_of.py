"""Finding which of many ranges holds each of very many points."""

from __future__ import annotations

import numpy as np

from tickloft.kernels.order import Integers

# Listing every possible point's answer beats a search while there are at most so many a query.
_POINTS_A_QUERY = 8


class RangeFinder:
    """Ranges [start, stop) with ascending starts, within [0, size). The next cuts each short.

    `queries` is how many points will be asked for in all.
    """

    def __init__(self, starts: Integers, stops: Integers, size: int, queries: int) -> None:
        self.none = len(starts)  # the answer for a point in no range
        self._edges = np.empty(2 * len(starts), np.int64)
        self._edges[0::2] = starts
        self._edges[1::2] = stops.clip(starts, np.append(starts[1:], size)[: len(starts)])
        # The stretches between the edges are in turn a gap and a range.
        self._answers = np.full(2 * len(starts) + 1, self.none, np.uint32)
        self._answers[1::2] = np.arange(len(starts))
        self._listed = None
        if size <= _POINTS_A_QUERY * queries:
            self._listed = self._answers.repeat(np.diff(self._edges, prepend=0, append=size))

    def find(self, points: Integers) -> Integers:
        """The position of each point's range."""
        if self._listed is not None:
            return self._listed.take(points)
        return self._answers.take(self._edges.searchsorted(points, "right"))
