"""Holds intraday stamps against a market's sessions.

Only `proves_utc` and `proves_ends` ever change how stamps are read. The other tests look at how
trading is spread, and so may only raise a question.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.market.calendars import Calendar
from tickloft.market.intervals import DAY_NS, HOUR_NS, MINUTE_NS
from tickloft.sources.tabular.times.questions import PROVING_DAYS
from tickloft.sources.tabular.times.zones import to_utc

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

# Shifts by half hours, with the likeliest first: none, then whole hours by their size.
ANY_ZONE = np.array(sorted(range(-44, 45), key=lambda n: (n % 2, abs(n)))) * HOUR_NS // 2
SUMMER_TIME = np.array([-HOUR_NS, HOUR_NS])
_UNMOVED = ANY_ZONE[:1]
_AUCTION = 15 * MINUTE_NS  # auctions trade up to this long before an open and after a close


class Activity(NamedTuple):
    """An input's distinct stamps in order, and how much was traded at each."""

    stamps: Integers
    weights: NDArray[np.float64]
    length: int  # of a bar; trades are counted by the minute

    @staticmethod
    def of(stamps: pl.Series, rows: pl.DataFrame, length: int | None) -> Activity:
        """The weight is the rows' volume, else their range of prices, else their count."""
        weights = rows.get_column("volume", default=pl.Series(dtype=pl.Float64))
        if not weights.sum() and "high" in rows and "low" in rows:
            weights = rows["high"] - rows["low"]
        weights = weights.abs().fill_null(0) if weights.sum() else pl.ones(len(rows), eager=True)
        stamps = stamps if length else stamps // MINUTE_NS * MINUTE_NS
        if not (np.diff(stamps.to_numpy()) > 0).all():
            totals = pl.DataFrame({"stamp": stamps, "weight": weights}).group_by("stamp").sum()
            stamps, weights = totals.sort("stamp")
        return Activity(stamps.to_numpy(), weights.to_numpy(), length or MINUTE_NS)

    def placed_in(self, zone: str) -> Activity:
        """Given clock times, the instants at which this zone's clocks show them."""
        # Offsets change on the half hour, so one stamp of each half hour is placed for all.
        firsts, counts = runs(self.stamps // (HOUR_NS // 2))
        clocks = pl.Series(self.stamps[firsts])
        offsets = (to_utc(clocks, zone) - clocks).backward_fill().fill_null(0).to_numpy()
        return self._replace(stamps=self.stamps + np.repeat(offsets, counts))

    def between(self, after: Integers, until: Integers) -> Integers:
        """How many stamps lie in each `(after, until]`."""
        return self.stamps.searchsorted(until, "right") - self.stamps.searchsorted(after, "right")

    def weight(self, after: Integers, until: Integers) -> NDArray[np.float64]:
        """The total weight in each `(after, until]`."""
        totals = np.r_[0, self.weights.cumsum()]
        low, high = (self.stamps.searchsorted(each, "right") for each in (after, until))
        return np.asarray(totals[high] - totals[low])

    def has(self, stamps: Integers) -> Mask:
        return np.asarray(self.between(stamps - 1, stamps) > 0)


class Hours(NamedTuple):
    """Stretches of unbroken trading. A break ends one, and FX has one a week."""

    opens: Integers
    closes: Integers

    @staticmethod
    def around(activity: Activity, calendar: Calendar) -> Hours:
        first, last = (int(stamp) // DAY_NS for stamp in activity.stamps[[0, -1]])
        opens, closes = calendar.marks[calendar.sessions(first - 7, last + 7)].reshape(-1, 2).T
        opens, closes = opens[opens < closes], closes[opens < closes]
        return Hours(np.setdiff1d(opens, closes), np.setdiff1d(closes, opens))

    def extended(self, calendar: Calendar) -> list[Hours]:
        """The hours beyond which nothing trades, where known: 04:00 to 20:00 in New York."""
        tape = Hours(self.opens - 11 * HOUR_NS // 2, self.opens + 21 * HOUR_NS // 2)
        return [tape] if calendar.name == "XNYS" else []

    def miss(self, stamps: Integers, before: int, after: int) -> Mask:
        """Which stamps lie in no stretch's `(open - before, close + after]`."""
        begun = (self.opens - before).searchsorted(stamps)
        return np.asarray(begun == (self.closes + after).searchsorted(stamps))

    def share_missed(self, activity: Activity, shifts: Integers = _UNMOVED) -> NDArray[np.float64]:
        """How much of the activity lies outside these hours and their auctions, once shifted."""
        after, until = self.opens - max(activity.length, _AUCTION), self.closes + _AUCTION
        after[1:] = np.maximum(after[1:], until[:-1])
        inside = activity.weight(after - shifts[:, None], until - shifts[:, None]).sum(axis=1)
        return np.asarray(1 - inside / (activity.weights.sum() or 1)).round(9)

    def filled(self, activity: Activity, shift: int = 0) -> Integers:
        """The opens of the stretches that have rows at both of their edges."""
        opens, closes, length = self.opens - shift, self.closes - shift, activity.length
        slack = max(length, 5 * MINUTE_NS)
        begun = activity.between(opens - length, opens + slack) > 0
        ended = activity.between(closes - slack - 1, closes) > 0
        return self.opens[begun & ended & (length <= HOUR_NS)]


def runs(numbers: Integers) -> tuple[Integers, Integers]:
    """Where each run of equal numbers begins, and its length."""
    firsts = np.flatnonzero(np.diff(numbers, prepend=numbers[:1] - 1))
    return firsts, np.diff(firsts, append=numbers.size)


def _proves(days: Integers, plain_misses: Mask, other_misses: Mask, filled_days: Integers) -> bool:
    """Whether the plain reading fits no day, while another fits all and fills enough sessions.

    The first and the last day may be cut short, so the plain reading may fit those.
    """
    missed = np.unique(days[plain_misses])
    return (
        not other_misses.any()
        and min(missed.size, np.unique(filled_days).size) >= PROVING_DAYS
        and bool(np.isin(np.unique(days)[1:-1], missed).all())
    )


def proves_utc(clocks: Activity, calendar: Calendar) -> bool:
    hours, margin = Hours.around(clocks, calendar), max(clocks.length, _AUCTION)
    return _proves(
        calendar.days_of(clocks.stamps),
        hours.miss(clocks.placed_in(calendar.zone).stamps, margin, _AUCTION),
        hours.miss(clocks.stamps, margin, _AUCTION),
        calendar.days_of(hours.filled(clocks)),
    )


def proves_ends(bars: Activity, calendar: Calendar) -> bool:
    hours = Hours.around(bars, calendar)
    filled = bars.has(hours.opens + bars.length) & bars.has(hours.closes)
    return _proves(
        calendar.days_of(bars.stamps - 1),
        hours.miss(bars.stamps, bars.length, -1),
        hours.miss(bars.stamps, 0, 0),
        calendar.days_of(hours.opens[filled]),
    )


def better_shift(
    instants: Activity, calendar: Calendar, shifts: Integers, *, whole_sessions: bool
) -> int:
    """What to add to the stamps to leave far less of the trading outside the sessions, or 0.

    With `whole_sessions`, only a shift under which the stamps fill a session counts.
    """
    regular = Hours.around(instants, calendar)
    telling = len(instants.stamps) >= 5 and np.ptp(instants.stamps) >= 2 * HOUR_NS
    for hours in (regular, *regular.extended(calendar)):
        if not (missed := hours.share_missed(instants)[0]):
            break
        shares = hours.share_missed(instants, shifts)
        better = shifts[shares.argsort(stable=True)][: np.count_nonzero(3 * shares < missed)]
        if filling := next((shift for shift in better if hours.filled(instants, shift).size), 0):
            return int(filling)
        # Some trading outside regular hours is usual, but none outside the extended ones.
        if (
            better.size
            and telling
            and not whole_sessions
            and (missed > 0.05 or hours is not regular)
        ):
            return int(better[0])
    return 0


def looks_local(instants: Activity, calendar: Calendar) -> bool:
    """Whether stamps that say UTC look like the market's own clock times, wrongly labelled."""
    hours = Hours.around(instants, calendar)
    if len(instants.stamps) < 20 or not (missed := hours.share_missed(instants)[0]):
        return False
    local = instants.placed_in(calendar.zone)
    return bool(10 * hours.share_missed(local)[0] < missed and hours.filled(local).size)


class Sides(NamedTuple):
    """How many stretches of trading look as they would if the stamps were starts, or ends."""

    starts: int
    ends: int
    sure_ends: int  # those of `ends` that an input which begins or stops early cannot explain


def sides_shown(bars: Activity, calendar: Calendar) -> Sides:
    regular = Hours.around(bars, calendar)
    # An auction's bar may stand at the open, so the stretches after a break are counted apart.
    resumed = regular.opens - np.r_[-DAY_NS, regular.closes][:-1] < 3 * HOUR_NS
    apart = [_sides(bars, Hours(regular.opens[resumed], regular.closes[resumed]))]
    for opens, closes in regular.extended(calendar):  # trading seldom begins when these do
        opened = bars.between(opens - bars.length, opens) > 0
        at_close = int((bars.has(closes) & ~opened).sum())
        apart.append(Sides(int(opened.sum()), at_close, at_close))
    return next((each for each in apart if each.ends > each.starts), _sides(bars, regular))


def _sides(bars: Activity, hours: Hours) -> Sides:
    (opens, closes), length = hours, bars.length
    opened = bars.between(opens - length, opens) > 0
    soon = opens + 3 * length
    following = bars.between(opens, soon)
    # A bar at the open that is far quieter than the next ones holds the trading before it.
    quiet = opened & (bars.weight(opens, soon) > 2 * following * bars.weight(opens - length, opens))
    extended = hours.miss(bars.stamps, length, 0).any()
    quiet &= extended
    # Where trading goes on after the close, a bar there says nothing.
    at_close = ~opened & bars.has(closes) & (bars.between(closes, closes + HOUR_NS) == 0)
    # Nor does it if regular hours have a bar at some open: it is then the closing auction.
    at_close &= extended or not opened.any()
    # One late start fits the calendar. Several days that lack only their first bar are no chance.
    steady = ~opened & (following == 3)
    steady &= steady.sum() >= 3
    ends, sure = quiet | steady | at_close, quiet | steady | (at_close & (following > 0))
    return Sides(*(int(each.sum()) for each in (opened & ~quiet, ends, sure)))


def looks_like_starts(bars: Activity, calendar: Calendar) -> bool:
    """Whether sessions run from a bar at the open to one just before the close."""
    opens, closes = Hours.around(bars, calendar)
    closed = bars.between(closes - 1, closes + HOUR_NS) > 0
    last_bars = bars.between(closes - bars.length - 1, closes) > 0
    return bool((bars.has(opens) & last_bars & ~closed).sum() > closed.sum())
