"""What one job lacks, as a list of fetches. Planning sends no request."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from math import ceil

import polars as pl

from tickloft.market.schema import Shape
from tickloft.sources.vendors.base import Offer, Vendor
from tickloft.sources.vendors.markets import US
from tickloft.sources.vendors.registry import vendor_named
from tickloft.sync.fetch import batches, reference
from tickloft.sync.fetch.deliveries import Task, reporting
from tickloft.sync.fetch.fetching import SeriesFetcher
from tickloft.sync.fetch.paging import requests_needed, rows_expected
from tickloft.sync.plan import planning
from tickloft.sync.plan.coverage import NO_INSTRUMENT
from tickloft.sync.plan.holdings import DAILY, Holdings
from tickloft.sync.plan.planning import Need, Target
from tickloft.sync.plan.settings import Job
from tickloft.sync.report import Outcome

# Up to this many series are updated one by one, which also brings their revisions.
BULK_FROM = 25
_NAMED = 5  # renamed and delisted symbols, in a note
_USUAL_EXPIRIES = 20  # each takes a request


@dataclass(frozen=True)
class Fetch:
    """Something to ask of a vendor."""

    names: Sequence[str]  # the symbols, or the data set, under which a failure is reported
    what: str
    run: Callable[[Vendor], Task]
    requests: int = 1  # an estimate
    through: date = date.min  # how far it has been fetched before

    def task(self, vendor: Vendor) -> Task:
        return reporting(self.names, self.what, self.run(vendor))


class JobPlan:
    """The fetches that would bring one job's data up to date."""

    def __init__(
        self, job: Job, held: Holdings, outcome: Outcome, listings: pl.DataFrame | None
    ) -> None:
        self._job, self._held, self._outcome = job, held, outcome
        self._vendor = vendor_named(job.vendor)
        self.targets = [target for target in self._targets(listings) if self._may_supply(target)]
        self._live = [target.symbol for target in self.targets if not target.delisted]
        self._in_bulk: list[Need] = []
        planners: dict[str, Callable[[], Iterable[Fetch]]] = {
            "actions": self._actions_alone,
            "profiles": self._profiles,
            "quotes": self._quotes,
            "options": self._options,
            "statements": self._statements,
            "rates": self._rates,
            "indexes": partial(self._directory, "indexes"),
            "commodities": partial(self._directory, "commodities"),
        }
        self._fetches = [fetch for shape in job.shapes for fetch in self._series(shape)]
        self._fetches += [f for name in job.data if name in planners for f in planners[name]()]

    @property
    def requests(self) -> int:
        return bool(self._in_bulk) + sum(fetch.requests for fetch in self._fetches)

    def tasks(self, vendor: Vendor) -> list[Task]:
        """The tasks to run. This sends any bulk request, whose reply decides what else to ask."""
        # The stalest go first. Otherwise a quota that is too small for one run would never reach
        # the last symbols.
        fetches = sorted(self._fetches, key=lambda fetch: (fetch.through, fetch.names[0]))
        tasks = [fetch.task(vendor) for fetch in fetches]
        if not self._in_bulk:
            return tasks
        deliveries, left = batches.latest(self._fetcher(vendor), self._in_bulk)
        return [deliveries, *(self._bars([need]).task(vendor) for need in left), *tasks]

    def _targets(self, listings: pl.DataFrame | None) -> Iterator[Target]:
        job, held = self._job, self._held
        if listings is not None:
            rows = listings.select("symbol", "calendar", "listed", "delisted").rows()
        else:
            symbols = dict.fromkeys(map(held.current, job.symbols))
            ends = {symbol: held.fact(symbol, "delisted") for symbol in symbols}
            rows = [(s, self._vendor.calendar(s), None, end) for s, end in ends.items()]
            renamed = [f"{s} is now {held.current(s)}" for s in job.symbols if s not in symbols]
            dead = [f"{symbol} was delisted on {end}" for symbol, end in ends.items() if end]
            # These come up every night, so they share a line and leave room for what is news.
            if standing := [*renamed, *dead]:
                more = f"; and {len(standing) - _NAMED:,} more" if standing[_NAMED:] else ""
                self._outcome.note("; ".join(standing[:_NAMED]) + more)
        for symbol, implied, *listing in rows:
            # A calendar implied by a ticker's spelling is only a guess, so the stored one wins over
            # it. A vendor's ticker list wins over both.
            known = held.fact(symbol, "calendar")
            calendar = job.calendar or (known or implied if listings is None else implied or known)
            instrument = held.key_of.get(symbol)
            yield Target.of(symbol, instrument, calendar, self._outcome.started, job.tz, *listing)

    def _may_supply(self, target: Target) -> bool:
        """False, with a failure noted, if an exchange would add to another source's prices."""
        name, symbol = self._vendor.name, target.symbol
        if not self._vendor.is_venue or self._held.suppliers(target.instrument) in (None, {name}):
            return True
        exchange = self._held.fact(symbol, "exchange")
        if str(exchange).lower() == name:
            return True
        self._outcome.fail(
            symbol,
            f"it holds the prices of {exchange or 'an unnamed exchange'}; "
            f"sync {name}:{symbol} to keep {name}'s beside them",
            lasting=True,
        )
        return False

    def _need(self, target: Target, shape: Shape, offer: Offer, dataset: str) -> Need:
        marks = self._held.marks(target.instrument, dataset)
        return planning.need(self._job, target, shape, offer, marks)

    def _series(self, shape: Shape) -> Iterator[Fetch]:
        name, offer = self._vendor.name, self._vendor.offers[shape.table]
        self._outcome.note(*filter(None, [offer.note]))
        needs = []
        for target in self.targets:
            owner = self._held.series(target.instrument, shape).vendor
            if owner in (None, name):
                needs.append(self._need(target, shape, offer, shape.table))
            else:
                self._outcome.fail(
                    target.symbol,
                    f"its {shape.table} come from {owner}; fill holes with "
                    f'`repair` and `source="{name}"`, or delete the series to change vendors',
                    lasting=True,
                )
        if self._vendor.provides("actions") and not offer.with_actions:
            yield from self._actions(needs, offer)
        needs = [need for need in needs if need.spans]
        if self._vendor.provides("latest") and sum(n.latest_will_do for n in needs) > BULK_FROM:
            self._in_bulk += [need for need in needs if need.latest_will_do]
            needs = [need for need in needs if not need.latest_will_do]
        yield from map(self._bars, batches.grouped(offer, needs))

    def _bars(self, needs: list[Need]) -> Fetch:
        shape, target, spans = needs[0].shape, needs[0].target, needs[0].spans
        offer = self._vendor.offers[shape.table]
        spans = [(max(first, target.first_kept(offer)), last) for first, last in spans]
        requests = sum(requests_needed(offer, shape, target.calendar, *days) for days in spans)
        if len(needs) > 1 and offer.rows:
            rows = len(needs) * rows_expected(shape, target.calendar, *spans[0])
            requests = ceil(rows / offer.rows)
        return Fetch(
            [need.target.symbol for need in needs],
            shape.table,
            lambda vendor: batches.together(self._fetcher(vendor), needs),
            requests,
            min(need.through for need in needs),
        )

    def _fetcher(self, vendor: Vendor) -> SeriesFetcher:
        return SeriesFetcher(vendor, self._held, open_start=not self._job.start)

    def _actions_alone(self) -> Iterable[Fetch]:
        if self._job.shapes:
            return []
        offer = self._vendor.offers.get(DAILY.table, Offer())
        return self._actions([self._need(t, DAILY, offer, "actions") for t in self.targets], offer)

    def _actions(self, needs: Sequence[Need], offer: Offer) -> Iterator[Fetch]:
        """Requests for the actions of all wanted days, which raw prices need to be adjusted."""
        due = []
        for need in needs:
            target = need.target
            days = first, last = planning.wanted(self._job, target, need.shape, offer, need.marks)
            marks = self._held.marks(target.instrument, "actions")
            if first <= last and (need.spans or planning.lacking(target, days, marks)):
                due.append((need, days))
        for at in range(0, len(due), offer.symbols):
            some = due[at : at + offer.symbols]
            yield Fetch(
                [need.target.symbol for need, _ in some],
                "actions",
                partial(reference.actions, wanted=[(need.target, days) for need, days in some]),
                self._vendor.action_requests,
                min(need.through for need, _ in some),
            )

    def _profiles(self) -> Iterator[Fetch]:
        for symbol in self._live:
            through = date.max if self._held.fact(symbol, "name") else date.min
            yield Fetch([symbol], "profile", partial(reference.profile, symbol=symbol), 1, through)

    def _quotes(self) -> Iterator[Fetch]:
        for at in range(0, len(self._live), reference.QUOTES_A_REQUEST):
            some = self._live[at : at + reference.QUOTES_A_REQUEST]
            yield Fetch(some, "quotes", partial(reference.quotes, symbols=some))

    def _options(self) -> Iterator[Fetch]:
        for target in (target for target in self.targets if not target.delisted):
            run = partial(reference.options, target=target)
            yield Fetch([target.symbol], "options", run, _USUAL_EXPIRIES)

    def _statements(self) -> Iterator[Fetch]:
        stored = self._held.state.frame("statements")
        by_key = stored.partition_by("instrument", as_dict=True) if len(stored) else {}
        for target in self.targets:
            own = by_key.get((target.instrument,), stored.clear())
            run = partial(reference.statements, target=target, stored=own)
            yield Fetch([target.symbol], "statements", run, 6, date.max if len(own) else date.min)

    def _directory(self, kind: str) -> Iterator[Fetch]:
        yield Fetch([kind], "list", partial(reference.directory, kind=kind))

    def _rates(self) -> Iterator[Fetch]:
        whole, offer = Target.of("rates", NO_INSTRUMENT, US, self._outcome.started), reference.RATES
        need = self._need(whole, DAILY, offer, "rates")
        requests = sum(requests_needed(offer, DAILY, whole.calendar, *days) for days in need.spans)
        yield Fetch(["rates"], "rates", partial(reference.rates, need=need), requests)
