"""What the store knows of its adjusted series, and what a write adds to that."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import date
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.market.actions import changes_nothing
from tickloft.market.calendars import Ints, get_calendar
from tickloft.market.days import day_number, weekday
from tickloft.market.intervals import DAY_NS
from tickloft.market.schema import WRITE, Shape
from tickloft.sources.feed import SOURCE
from tickloft.sources.vendors.markets import calendar_of
from tickloft.store.catalog import SCHEMAS, upsert
from tickloft.store.lookups.adjusted import adjusted_days, bar_day, split_steps_to
from tickloft.store.state import State
from tickloft.store.versions import VersionLog
from tickloft.write.adjusted.proofs import Action
from tickloft.write.adjusted.samples import Sampler
from tickloft.write.options import WriteOptions
from tickloft.write.staging import STAMP
from tickloft.write.unit import Unit

# The values of `series.adjusted_by`, which says how `adjusted_to` is known. If it is null or
# APPEND, the prices are adjusted up to that day at least, and perhaps up to a later one.
DAY_STATED, SYNC = "day", "sync"  # the last write stated it
LAST = "last"  # the user said that each input is adjusted up to its own last bar
APPEND = "append"  # the user said that the inputs are parts of one download
UNDATED = "undated"  # stored as null
# Without a calendar, a holiday would look like a missed night. Most such series are American.
ASSUMED_CALENDAR = "XNYS"


def stated_day(options: WriteOptions) -> int | None:
    given = options.adjusted_to
    return day_number(given) if isinstance(given, date) else None


def stated_by(options: WriteOptions) -> str | None:
    if isinstance(options.adjusted_to, date):
        return SYNC if options.synced else DAY_STATED
    return APPEND if options.append else options.adjusted_to


def _kinds_of_closure(days: Ints) -> Ints:
    """5 for a Saturday, 6 for a Sunday, and 4 for any weekday's holiday."""
    return np.maximum(weekday(days), 4)


class Series(NamedTuple):
    first_day: int
    last_day: int
    last: int  # a stamp
    adjusted_to: int
    adjusted_by: str | None
    lists_actions: bool  # whether all its bars came with columns for actions
    split_steps_to: int | None


class StoredSeries:
    """Some series of one table, as they were before a unit."""

    def __init__(
        self,
        state: State,
        shape: Shape,
        basis: str,
        keys: list[str],
        uncommitted: Collection[str] = (),
    ) -> None:
        self.state, self.shape, self.basis = state, shape, basis
        self.sampler = Sampler(state, shape, basis)
        self.extents = state.extents(shape, keys).select("instrument", "first", "last")
        self._uncommitted = uncommitted
        facts = state.series(shape).select(
            "instrument", "adjusted_by", "lists_actions", split_steps_to()
        )
        days = adjusted_days(state, shape) if keys else {}
        self.of: dict[str, Series] = {}
        for key, first, last, by, lists, steps_to in self.extents.join(facts, "instrument").rows():
            if lists is None:  # older stores show it only by the actions that came with the bars
                lists = key in self._with_own_actions
            first_day, last_day = (bar_day(state, shape, key, stamp) for stamp in (first, last))
            steps_to = None if steps_to is None else min(steps_to, last_day)
            self.of[key] = Series(first_day, last_day, last, days[key], by, lists, steps_to)

    @cached_property
    def _with_own_actions(self) -> set[str]:
        return set(self.state.frame("actions").filter(came_with=self.shape.table)["instrument"])

    def actions(self, key: str) -> list[Action]:
        return self._actions.get(key, [])

    @cached_property
    def _actions(self) -> dict[str, list[Action]]:
        stored = self.state.frame("actions").filter(~changes_nothing()).sort("ex_date", "kind")
        found = defaultdict(list)
        columns = "instrument", pl.col("ex_date").cast(pl.Int64), "kind", "amount"
        for key, *action in stored.join(self.extents, "instrument", "semi").select(columns).rows():
            found[key].append(Action(*action))
        return {key: sorted(actions) for key, actions in found.items()}

    def calendar(self, key: str) -> str | None:
        """The stored calendar, or else that of a foreign ticker's suffix, such as `.DE`."""
        instruments = self.state.instruments
        spelt = calendar_of(instruments.symbol_of(key))
        return instruments.calendar_of.get(key) or (None if spelt == ASSUMED_CALENDAR else spelt)

    @cached_property
    def own_dividends(self) -> dict[tuple[str, int], float]:
        """By key and day, the dividends that came with these series' bars."""
        own = self.state.frame("actions").filter(kind="dividend", came_with=self.shape.table)
        own = own.join(self.extents, "instrument", "semi")
        rows = own.select("instrument", pl.col("ex_date").cast(pl.Int64), "amount").rows()
        return {(key, day): amount for key, day, amount in rows}

    def has_traded_on_days_like(self, key: str, days: Ints) -> NDArray[np.bool_]:
        """For days on which the assumed calendar is closed, whether this series may trade."""
        return np.isin(_kinds_of_closure(days), self._closures_ignored.get(key, []))

    @cached_property
    def _closures_ignored(self) -> dict[str, list[int]]:
        """For each series, the kinds of closed day on which it has a bar in its last year."""
        if not self.of:
            return {}
        table, per_day = self.state.table(self.shape.table), DAY_NS // self.shape.unit_ns
        lasts = self.extents["last"].to_numpy()
        scan = table.scan(int(lasts.min()) - 366 * per_day, int(lasts.max()) + 1, sorted(self.of))
        traded = table.collect(scan.select("symbol", day=STAMP.cast(pl.Int64) // per_day).unique())
        days = traded["day"].to_numpy()
        closed = traded.with_columns(kind=_kinds_of_closure(days)).filter(
            ~get_calendar(ASSUMED_CALENDAR).has_session(days)
        )
        return dict(closed.group_by("symbol").agg(pl.col("kind").unique()).rows())

    def written_at(self, key: str) -> float:
        """When the series' last bar was stored. Infinite if that is not known."""
        return math.inf if key in self._uncommitted else self._instant_of(self._last_writes[key])

    def last_written_before(self, key: str, instant: int) -> int | None:
        """The stamp that parts the bars stored before this instant from the others, if one does."""
        table = self.state.table(self.shape.table)
        ends = table.scan(keys=[key]).group_by(WRITE).agg(first=STAMP.min(), last=STAMP.max())
        writes = table.collect(ends).rows()
        early = {write: last for write, _, last in writes if self._instant_of(write) < instant}
        until = max(early.values(), default=None)
        late = (first for write, first, _ in writes if write not in early)
        return until if until is not None and all(first > until for first in late) else None

    @cached_property
    def _last_writes(self) -> dict[str, int]:
        table, lasts = self.state.table(self.shape.table), self.extents["last"].to_numpy()
        wanted = self.extents.lazy().select(symbol="instrument", stamp="last")
        scan = table.scan(int(lasts.min()), int(lasts.max()) + 1, sorted(self.of))
        scan = scan.select("symbol", WRITE, stamp=STAMP.cast(pl.Int64))
        return dict(table.collect(scan.join(wanted, ["symbol", "stamp"]).drop("stamp")).rows())

    @cached_property
    def _log(self) -> tuple[dict[str, int], list[int]]:
        """The instants of the writes found so far, and the versions still to look through."""
        return {}, list(range(1, self.state.version.number + 1))

    def _instant_of(self, write: int) -> float:
        (instants, unread), log = self._log, VersionLog(self.state.folder)
        while str(write) not in instants and unread:
            version = log.read(unread.pop())
            instants |= dict.fromkeys(version.writes, version.instant)
        return instants.get(str(write), math.inf)


def remember_adjustment(
    before: State, state: State, unit: Unit, learnt: Mapping[str, str], *, gained_rows: bool
) -> State:
    """Record up to which day a unit's series are adjusted, and how that is known."""
    shape, options = unit.shape, unit.write.options
    stated, by = stated_day(options), stated_by(options)
    if not (gained_rows or by or learnt):
        return state
    series = state.series(shape)
    if not series["basis"].count() and "adj_close" not in state.table(shape.table).columns:
        return state
    series = series.filter(
        pl.col("basis").is_in(["splits", "all"]) | pl.col("columns").list.contains("adj_close")
    )
    if series.is_empty():
        return state
    lists = pl.col(SOURCE).is_in(list(unit.lists_actions))
    spans = unit.spans.group_by(instrument="symbol").agg(
        pl.min("first"), pl.max("last"), lists=lists.all()
    )
    spans = spans.join(series, "instrument", "semi")
    if spans.is_empty():
        return state
    keys = sorted(set(spans["instrument"]).difference(unit.replacing))
    stored, rows = StoredSeries(before, shape, "", keys).of, []
    for key, first, last, listing in spans.rows():
        first_day, last_day = (bar_day(state, shape, key, stamp) for stamp in (first, last))
        day, old = max(last_day, stated or last_day), stored.get(key)
        known_by = None if by == APPEND else by  # `append` is kept only where it was needed
        if old:
            is_whole = first_day <= old.first_day and last_day >= old.last_day
            adds_bars = first_day < old.first_day or last_day > old.last_day
            listing = (listing and is_whole) or (old.lists_actions and (listing or not adds_bars))
            # A second sync of one day knows no more than the first did.
            is_restated = day == old.adjusted_to and by == DAY_STATED
            if by != LAST and day <= old.adjusted_to and not is_restated:
                known_by = old.adjusted_by
            elif not stated and old.adjusted_by == LAST:
                known_by = LAST
            day = max(day, old.adjusted_to)
        if key in learnt:
            known_by = APPEND if learnt[key] == APPEND else None
        rows.append((key, shape.table, day, known_by, listing, old and old.split_steps_to))
    names = (
        "instrument",
        "stored_in",
        "adjusted_to",
        "adjusted_by",
        "lists_actions",
        "split_steps_to",
    )
    facts = pl.DataFrame(rows, {name: SCHEMAS["series"][name] for name in names}, orient="row")
    return state.with_frame(
        "series", upsert(state.frame("series"), facts, ["instrument", "stored_in"])
    )
