"""Where bins begin and end."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from tickloft.market.intervals import Interval

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tickloft.kernels.order import Integers
    from tickloft.market.calendars import Calendar, Ints

_DAWN, _DUSK = np.iinfo(np.int64).min, np.iinfo(np.int64).max


class Take(IntEnum):
    """Which rows of a stretch of time go into bars."""

    NONE = 0
    ALL = 1
    AUCTION = 2


@dataclass(frozen=True)
class Grid:
    """All time, cut into stretches that no intraday bin spans.

    Stretch `i` is `[edges[i], edges[i + 1])`, and its bins of `step` count from `anchors[i]`.
    With a step of zero it belongs whole to the bar of `days[i]`.
    """

    edges: Ints
    anchors: Ints
    days: Ints
    takes: NDArray[np.uint8]
    step: int

    def in_unit(self, unit_ns: int) -> Grid:
        """This grid of nanoseconds, for times counted in a larger unit."""
        edges = np.concatenate([[_DAWN], self.edges[1:-1] // unit_ns, [_DUSK]])
        return Grid(edges, self.anchors // unit_ns, self.days, self.takes, self.step // unit_ns)

    def stretches(self, times: Integers) -> Ints:
        return self.edges[:-1].searchsorted(times, "right") - 1

    def bins(self, times: Ints) -> tuple[Ints, Ints]:
        """The start and end of the intraday bin that holds each time."""
        stretch = self.stretches(times)
        starts = times - (times - self.anchors[stretch]) % self.step
        ends = np.minimum(starts + self.step, self.edges[stretch + 1])
        return np.maximum(starts, self.edges[stretch]), ends


def _grid(edges: Ints, anchors: Ints, days: Ints, takes: ArrayLike, step: int) -> Grid:
    """Drop empty stretches, and add one on either side from which nothing is taken."""
    kept = np.flatnonzero(np.diff(edges))
    return Grid(
        np.concatenate([[_DAWN], edges[kept], edges[-1:], [_DUSK]]),
        np.concatenate([[0], anchors[kept], [0]]),
        np.concatenate([[0], days[kept], [0]]),
        np.concatenate([[0], np.broadcast_to(takes, days.shape)[kept], [0]]).astype(np.uint8),
        step,
    )


def clock_grid(interval: Interval) -> Grid:
    """Intraday bins that follow the UTC clock."""
    zero, takes = np.zeros(1, np.int64), np.array([Take.ALL], np.uint8)
    return Grid(np.array([_DAWN, _DUSK]), zero, zero, takes, interval.nanoseconds)


def period_grid(first_day: int, last_day: int, interval: Interval) -> Grid:
    """The weeks, months or runs of days that hold these days, for times counted in days."""
    starts = np.unique(period_starts(np.arange(first_day, last_day + 1), interval))
    edges = np.concatenate([starts, period_starts(starts[-1:], interval, 1)])
    return _grid(edges, starts, starts, Take.ALL, 0)


def session_grid(
    calendar: Calendar, first_day: int, last_day: int, interval: Interval, *, regular: bool
) -> Grid:
    """The intraday or daily bins of these trading days, as far as the calendar knows them.

    A day has up to five stretches: before the open, up to the break, the break, up to the
    close, and after it. A day without a session has only the first.
    """
    first_day = min(max(first_day, calendar.first_day), calendar.last_day + 1)
    days = np.arange(first_day, min(last_day, calendar.last_day) + 1)
    starts = calendar.starts[first_day - calendar.first_day :][: len(days) + 1]
    held = calendar.sessions(first_day, last_day)
    rows = calendar.days[held] - first_day

    edges = np.repeat(starts[1:, None], 5, axis=1)
    edges[:, 0] = starts[:-1]
    marks = (calendar.opens, calendar.break_starts, calendar.break_ends, calendar.closes)
    for column, mark in enumerate(marks, 1):
        edges[rows, column] = mark[held]
    anchors = edges.copy()
    anchors[rows, 0] = edges[rows, 1]  # bins before the open count back from it

    late = Take.NONE if interval.intraday else Take.AUCTION
    takes = np.tile([Take.NONE, Take.ALL, late, Take.ALL, late], len(days)) if regular else Take.ALL
    step = interval.nanoseconds if interval.intraday else 0
    return _grid(np.append(edges, starts[-1:]), anchors.ravel(), days.repeat(5), takes, step)


def period_starts(days: Ints, interval: Interval, later: int = 0) -> Ints:
    """The first day of each day's period, or of the period that many `later`.

    Periods of several days or months count from 1970-01-01, and weeks from the Monday before.
    """
    if interval.unit == "mo":
        months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
        months = (months // interval.count + later) * interval.count
        return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
    length, origin = (7 * interval.count, -3) if interval.unit == "w" else (interval.count, 0)
    return ((days - origin) // length + later) * length + origin
