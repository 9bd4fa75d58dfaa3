"""Series of one instrument that are stored on different bases, and when one read may use both."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.market.actions import SMALL_SPLITS, changes_nothing
from tickloft.market.calendars import date_of, get_calendar
from tickloft.market.intervals import DAY
from tickloft.market.schema import Basis, Shape
from tickloft.read.as_of.timing import stored_days
from tickloft.store.lookups.adjusted import adjusted_days
from tickloft.store.state import State, per_state


class BasisSpan(NamedTuple):
    """The days [first, stop) for which an instrument has rows on one basis."""

    basis: Basis
    first: int
    stop: int

    @staticmethod
    def of(state: State, key: str, shapes: tuple[Shape, ...], basis: Basis) -> BasisSpan:
        first, last = _days_held(state, shapes).get(key, (0, -1))
        return BasisSpan(basis, first, last + 1)

    def meets(self, first: int, stop: int) -> bool:
        return max(first, self.first) < min(stop, self.stop)

    def __str__(self) -> str:
        return f"on the basis {self.basis} from {date_of(self.first)} to {date_of(self.stop - 1)}"


def continues(state: State, key: str, main: BasisSpan, other: BasisSpan) -> bool:
    """Whether the days of `other` after the end of `main` are in the same units as `main`.

    An adjusted series ends in the units of its own last days. So the units agree unless a later
    action is held by only one of the two bases. Days before `main` are not covered by this, as they
    may differ by actions that were never stored.
    """
    days = _action_days(state, "all" if "all" in (main.basis, other.basis) else "splits").get(key)
    return main.basis != other.basis and (not days or days[-1] < main.stop)


def actions_lacked(
    state: State, key: str, series: Sequence[tuple[Shape, Basis]]
) -> dict[Shape, int]:
    """For each adjusted series, how many actions it lacks that another on its basis holds.

    Series share a scale unless an action lies between the days up to which they are adjusted. If
    two have closes of one day that differ as by a split, the older one lacks an unlisted action.
    """
    held = {}
    for shape, basis in series:
        days = _action_days(state, basis).get(key, [])
        held[shape] = bisect_right(days, adjusted_days(state, shape).get(key, 0)) if days else 0
    newest_first = sorted(series, key=lambda one: -adjusted_days(state, one[0]).get(key, 0))
    for (newer, basis), (older, own) in combinations(newest_first, 2):
        if (
            own == basis
            and held[older] >= held[newer]
            and key in _a_split_apart(state, older, newer)
        ):
            held[older] = held[newer] - 1
    most = {basis: max(held[shape] for shape, own in series if own == basis) for _, basis in series}
    return {shape: most[basis] - held[shape] for shape, basis in series}


def mixed_bases(symbol: str, main: BasisSpan, other: BasisSpan) -> UsageError:
    if main.basis == other.basis:
        return UsageError(
            f"{symbol} is stored {main}, and at another interval {other}, but an action lies "
            "between the days up to which they are adjusted. Sync or top up the one that ends "
            "first, write it again with its `adjusted_to=`, or choose `start=` and `end=` within "
            "one of them"
        )
    return UsageError(
        f"{symbol} is stored {main}, and at another interval {other}. Prices on two bases cannot "
        "be joined: choose `start=` and `end=` within one of them, or import all days on one basis"
    )


@per_state
def _a_split_apart(state: State, older: Shape, newer: Shape) -> set[str]:
    """The keys whose last day in `older` has closes a split away from that day's in `newer`.

    It matters only where `newer` is adjusted up to a later day, and came without its actions.
    """
    if any(not one.interval or (one.dated and one.interval != DAY) for one in (older, newer)):
        return set()
    ours, theirs = adjusted_days(state, older), adjusted_days(state, newer)
    unlisted = state.series(newer).filter(
        pl.col("basis") != "raw",
        pl.col("lists_actions").ne_missing(True),
        pl.col("adjusted_by").ne_missing("sync"),
    )
    by_day = defaultdict(list)
    for key in sorted(set(unlisted["instrument"]) & theirs.keys() & ours.keys()):
        if ours[key] < theirs[key]:
            day = _days_held(state, (older,))[key][1]
            by_day[day, state.instruments.calendar_of.get(key, "24/7")].append(key)

    def closes(shape: Shape, day: int, calendar: str, keys: list[str]) -> pl.DataFrame:
        edges = np.array([day, day + 1])
        if not shape.dated:
            edges = get_calendar(calendar).day_starts(edges) // shape.unit_ns
        table = state.table(shape.table)
        scan = table.scan(int(edges[0]), int(edges[1]), keys).filter(pl.col("close") > 0)
        return table.collect(scan.group_by("symbol").agg(low=pl.min("close"), high=pl.max("close")))

    found: set[str] = set()
    for (day, calendar), keys in by_day.items():
        old, new = (closes(shape, day, calendar, keys) for shape in (older, newer))
        fell = pl.col("high_right") <= pl.col("low") * SMALL_SPLITS[0]
        rose = pl.col("low_right") >= pl.col("high") * SMALL_SPLITS[1]
        found.update(old.join(new, "symbol").filter(fell | rose)["symbol"])
    return found


@per_state
def _days_held(state: State, shapes: tuple[Shape, ...]) -> dict[str, tuple[int, int]]:
    """Each instrument's first and last day in these tables."""
    return {key: (first, last) for key, _, first, last in stored_days(state, shapes).rows()}


@per_state
def _action_days(state: State, basis: Basis) -> dict[str, list[int]]:
    """The days, in order, of each instrument's actions that prices on a basis hold."""
    actions = state.frame("actions").filter(
        ~changes_nothing(), (pl.col("kind") == "split") | (basis == "all")
    )
    return dict(actions.group_by("instrument").agg(pl.col("ex_date").to_physical().sort()).rows())
