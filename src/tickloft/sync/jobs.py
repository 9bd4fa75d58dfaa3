"""One run of one job: find its symbols, plan, fetch and commit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

import polars as pl

from tickloft.market.intervals import DAY
from tickloft.market.schema import Shape
from tickloft.sources.vendors.base import Vendor
from tickloft.sources.vendors.markets import US
from tickloft.sources.vendors.registry import vendor_named
from tickloft.sync import planning, reference
from tickloft.sync.clock import sessions_of
from tickloft.sync.coverage import NO_INSTRUMENT
from tickloft.sync.fetching import SeriesFetcher
from tickloft.sync.holdings import Holdings
from tickloft.sync.paging import requests_needed
from tickloft.sync.pieces import Piece, Task
from tickloft.sync.planning import Horizon, Need, Target
from tickloft.sync.report import Outcome
from tickloft.sync.settings import Job

# Up to this many series are updated one by one, which also brings their revisions.
BULK_FROM = 25
_DAILY = Shape.bars(DAY)


@dataclass(frozen=True)
class Errand:
    """Something to fetch, and about how many requests that takes."""

    through: date  # how far it has been fetched before
    name: str
    requests: int
    fetch: Callable[[Vendor], Task]


class Plan:
    """What a job lacks. Making it sends no request."""

    def __init__(
        self, job: Job, held: Holdings, outcome: Outcome, listings: pl.DataFrame | None
    ) -> None:
        self._job, self._held, self._outcome = job, held, outcome
        self._vendor = vendor_named(job.vendor)
        self.targets = self._targets(listings)
        self._in_bulk: list[Need] = []
        self._errands: list[Errand] = []
        for shape in job.shapes:
            self._plan_series(shape)
        if "actions" in job.data and not job.shapes:
            self._plan_actions([self._need(target, _DAILY, "actions") for target in self.targets])
        self._plan_reference()

    @property
    def requests(self) -> int:
        return bool(self._in_bulk) + sum(errand.requests for errand in self._errands)

    def tasks(self, vendor: Vendor) -> list[Task]:
        """Sends the bulk request, whose reply decides what else is needed."""
        # The stalest go first, or a quota too small for one run would always end at the same place.
        errands = sorted(self._errands, key=lambda errand: (errand.through, errand.name))
        tasks = [errand.fetch(vendor) for errand in errands]
        if not self._in_bulk:
            return tasks
        pieces, left = self._fetcher(vendor).latest(self._in_bulk)
        return [lambda: pieces, *(self._series_task(need, vendor) for need in left), *tasks]

    def _targets(self, listings: pl.DataFrame | None) -> list[Target]:
        job, held = self._job, self._held
        if listings is not None:
            rows = listings.select("symbol", "calendar", "listed", "delisted").rows()
        else:
            symbols = dict.fromkeys(map(held.current, job.symbols))
            ends = {symbol: held.listings.get(symbol, (None, None))[1] for symbol in symbols}
            rows = [(s, self._vendor.calendar(s), None, end) for s, end in ends.items()]
            self._outcome.note(
                *(f"{s} is now {held.current(s)}" for s in job.symbols if s not in symbols),
                *(f"{symbol} was delisted on {end}" for symbol, end in ends.items() if end),
            )
        targets = []
        for symbol, calendar, listed, delisted in rows:
            key = held.key_of.get(symbol)
            known = held.state.instruments.calendar_of.get(key) if key else None
            sessions = sessions_of(job.calendar or calendar or known, job.tz)
            horizon = Horizon.of(sessions, self._outcome.started)
            targets.append(Target(symbol, key, sessions, horizon, listed, delisted))
        return targets

    def _need(self, target: Target, shape: Shape, dataset: str) -> Need:
        return planning.need(self._job, target, shape, self._held.marks(target.key, dataset))

    def _plan_series(self, shape: Shape) -> None:
        name, offer = self._vendor.name, self._vendor.offers[shape.table]
        needs = []
        for target in self.targets:
            _, owner = self._held.labels.get((target.key, shape.table), (None, None))
            if owner in (None, name):
                needs.append(self._need(target, shape, shape.table))
            else:
                self._outcome.fail(
                    target.symbol,
                    f"its {shape.table} come from {owner}; fill holes with `tickloft repair --from "
                    f"{name}`, or delete the series to change vendors",
                )
        if "actions" in self._vendor.extras and not offer.with_actions:
            self._plan_actions(needs)
        needs = [need for need in needs if need.spans]
        if "latest" in self._vendor.extras and sum(n.latest_will_do for n in needs) > BULK_FROM:
            self._in_bulk += [need for need in needs if need.latest_will_do]
            needs = [need for need in needs if not need.latest_will_do]
        for need in needs:
            count = sum(requests_needed(offer, need.target.sessions, *days) for days in need.spans)
            task = partial(self._series_task, need)
            self._errands.append(Errand(need.through, need.target.symbol, count, task))

    def _series_task(self, need: Need, vendor: Vendor) -> Task:
        return partial(self._fetcher(vendor).pieces, need)

    def _fetcher(self, vendor: Vendor) -> SeriesFetcher:
        return SeriesFetcher(vendor, self._held, open_start=not self._job.start)

    def _plan_actions(self, needs: Sequence[Need]) -> None:
        """Raw prices need the actions of all their days."""
        for need in needs:
            target = need.target
            days = first, last = planning.wanted(self._job, target, need.shape, need.marks)
            marks = self._held.marks(target.key, "actions")
            if first <= last and (need.spans or planning.lacking(target, days, marks)):
                fetch = partial(reference.actions, target=target, days=days)
                self._add(
                    target.symbol, "actions", fetch, self._vendor.action_requests, need.through
                )

    def _plan_reference(self) -> None:
        data, state = self._job.data, self._held.state
        live = [target.symbol for target in self.targets if not target.delisted]
        if "profiles" in data:
            named = set(state.instruments.frame.drop_nulls("name")["symbol"])
            for symbol in live:
                through = date.max if symbol in named else date.min
                self._add(symbol, "profile", partial(reference.profile, symbol=symbol), 1, through)
        for at in range(0, len(live) if "quotes" in data else 0, reference.QUOTES_A_REQUEST):
            some = live[at : at + reference.QUOTES_A_REQUEST]
            self._add(f"{some[0]} and on", "quotes", partial(reference.quotes, symbols=some))
        if "statements" in data:
            stored, ends = state.frame("statements"), {}
            if len(stored):
                ends = dict(stored.group_by("instrument").agg(pl.max("period_end")).iter_rows())
            for target in self.targets:
                newest = ends.get(target.key)
                fetch = partial(reference.statements, target=target, newest=newest)
                self._add(target.symbol, "statements", fetch, 6, date.max if newest else date.min)
        for kind in sorted({"indexes", "commodities"} & set(data)):
            self._add(kind, "list", partial(reference.directory, kind=kind))
        if "rates" in data:
            sessions = sessions_of(US)
            horizon = Horizon.of(sessions, self._outcome.started)
            whole = Target("rates", NO_INSTRUMENT, sessions, horizon, reference.FIRST_RATES)
            need = self._need(whole, _DAILY, "rates")
            count = sum(requests_needed(reference.RATES, sessions, *days) for days in need.spans)
            self._add("rates", "rates", partial(reference.rates, need=need), count)

    def _add(
        self,
        name: str,
        what: str,
        fetch: Callable[[Vendor], Iterable[Piece]],
        requests: int = 1,
        through: date = date.min,
    ) -> None:
        def task(vendor: Vendor) -> Task:
            return reference.reporting(name, what, partial(fetch, vendor))

        self._errands.append(Errand(through, name, requests, task))
