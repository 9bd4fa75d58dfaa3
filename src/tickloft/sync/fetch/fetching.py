"""Fetching the bars or ticks that one series needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

import polars as pl

from tickloft.errors import InputError
from tickloft.market.schema import TICKS
from tickloft.sources.tabular.conventions import vet
from tickloft.sources.vendors import asking
from tickloft.sources.vendors.base import Page, Request, Vendor
from tickloft.sources.vendors.refusals import (
    NotListedError,
    OutsidePlanError,
    StoppedError,
    TransientError,
    VendorError,
)
from tickloft.sources.vendors.trading_days import day_of, days_of, hours
from tickloft.sync.fetch import restating
from tickloft.sync.fetch.deliveries import Delivery, RowKind, failure, joined
from tickloft.sync.fetch.paging import NotKeptError, Stretch, stretches
from tickloft.sync.plan.clock import ONE_DAY
from tickloft.sync.plan.coverage import FAILED, FETCHED, MISREAD, OUTSIDE_PLAN, Days, Mark, without
from tickloft.sync.plan.holdings import Holdings
from tickloft.sync.plan.planning import Need, lacking

# A fetched day of ticks is never asked for again, so an empty day is marked as fetched only once it
# is this many sessions old.
_TICKS_LATE_SESSIONS = 3
_PIECED_DAYS = timedelta(35)  # how far back to look for days that several replies made whole


@dataclass(frozen=True)
class SeriesFetcher:
    """Turns a series' `Need` into deliveries."""

    vendor: Vendor
    held: Holdings
    open_start: bool = False  # whether the job takes as much history as there is
    at_hand: Stretch | None = None  # this series' part of a reply for many symbols

    def deliveries(self, need: Need) -> Iterator[Delivery]:
        if self.vendor.offers[need.shape.table].basis == "raw":
            return self._fetch(need)
        return self._fetch_adjusted(need)

    def kind(self, need: Need, page: Page | None = None) -> RowKind:
        conditions = self.vendor.conditions(need.target.symbol) if need.shape == TICKS else None
        calendar = need.target.calendar.name or (page and page.facts.get("calendar")) or None
        return RowKind(need.shape, self.vendor.offers[need.shape.table].basis, calendar, conditions)

    def request(self, need: Need, first: date, last: date) -> Request:
        target = need.target
        request = Request.of(target.symbol, need.shape, first, last, target.calendar)
        newest = target.horizon.now - self.vendor.offers[need.shape.table].delay
        return replace(request, end=min(request.end, newest), zone=target.zone)

    def stretches(self, need: Need, first: date, last: date) -> Iterator[Stretch]:
        """The vendor's rows of these days, newest stretch first, less any unfinished bar."""
        target, offer = need.target, self.vendor.offers[need.shape.table]

        def fetch(first: date, last: date) -> Page:
            request = self.request(need, first, last)
            if self.at_hand and self.at_hand.first <= first and last <= self.at_hand.last:
                page = self.at_hand.page
            else:
                page = asking.all_pages(self.vendor, request, target.calendar)
            if need.shape.dated or need.shape == TICKS or last < target.horizon.settled:
                return page
            begun_by = target.horizon.now - offer.delay - request.length
            return replace(page, rows=page.rows.filter(page.rows["time"] <= begun_by))

        kept = target.first_kept(offer)
        yield from stretches(fetch, offer, target.calendar, max(first, kept), last)
        if first < kept and target.sessions(first, min(last, kept - ONE_DAY)):
            raise NotKeptError(kept)

    def _fetch(self, need: Need) -> Iterator[Delivery]:
        target, dataset = need.target, need.shape.table
        days = self.vendor.offers[dataset].days
        rows, spans, failed = 0, list(need.spans), False
        received: list[pl.DataFrame] = []  # from a vendor that keeps only its newest bars
        while spans:
            first, last = spans.pop()
            try:
                for stretch in self.stretches(need, first, last):
                    market = None if target.calendar.name else stretch.page.facts.get("calendar")
                    if market and not (rows or need.shape.dated):
                        # These days were cut at a guessed midnight, perhaps in mid-session.
                        yield from self._fetch(replace(need, target=target.on(market)))
                        return
                    if not rows and need.fetched and need.shape != TICKS:
                        self._require_same_company(need, stretch)
                    yield self.delivery(need, stretch)
                    received += [stretch.page.rows] if stretch.page.kept_from else []
                    rows, last = rows + len(stretch.page.rows), stretch.first - ONE_DAY
            except StoppedError:
                raise
            except VendorError as error:
                failed = True
                if isinstance(error, TransientError | NotListedError):
                    spans.clear()
                elif days and not isinstance(error, OutsidePlanError):
                    # Skip only this window, so that one bad reply does not hide all older days.
                    edge = target.back(last) - timedelta(days)
                    if edge >= first:
                        spans.append((first, edge))
                        first = edge + ONE_DAY
                if isinstance(error, NotKeptError) and (rows or target.instrument):
                    yield from self._not_kept(need, (first, last), received, error)
                    continue
                delivery = failure(self.vendor, target.symbol, dataset, (first, last), error)
                if isinstance(error, OutsidePlanError) and self.open_start and rows:
                    delivery = replace(delivery, error=None)
                yield delivery
        expected = target.sessions(need.spans[0][0], target.horizon.settled)
        if expected and not (rows or failed or target.instrument):
            cause = f"{self.vendor.name} has nothing for it; check its spelling and the dates"
            yield Delivery(target.symbol, dataset, error=NotListedError(cause))

    def _not_kept(
        self, need: Need, days: Days, received: list[pl.DataFrame], error: NotKeptError
    ) -> Iterator[Delivery]:
        """Mark days that are no longer served in full. Earlier replies may have made them whole."""
        target, dataset, name = need.target, need.shape.table, self.vendor.name
        for first, last in lacking(target, days, need.marks):
            whole = self._whole_days(need, max(first, last - _PIECED_DAYS), last, received)
            for day in whole:
                yield Delivery(target.symbol, dataset, mark=target.fetched(name, day, day))
            for lost in without((first, last), [Mark(day, day, name, FETCHED) for day in whole]):
                known = [mark for mark in need.marks if mark.state == OUTSIDE_PLAN]
                note = f"{name} keeps only recent {dataset}: {error}"
                delivery = failure(self.vendor, target.symbol, dataset, lost, error)
                yield replace(delivery, error=None, note=note if without(lost, known) else None)

    def _whole_days(
        self, need: Need, first: date, last: date, received: list[pl.DataFrame]
    ) -> list[date]:
        """The days that have every bar so far, between the stored and the received ones."""
        if need.shape.dated or not received:
            return []
        calendar, length = need.target.calendar, self.request(need, first, last).length
        parts = [self.held.bars(need.target, need.shape, first, last), *received]
        times = pl.concat(part.select("time") for part in parts).unique().sort("time")
        whole = []
        for day, count in days_of(calendar, times).value_counts().rows():
            opening, close = hours(calendar, day)
            due = (min(close, times["time"][-1] + length) - opening) / length
            whole += [day] if first <= day <= last and count >= due else []
        return sorted(whole)

    def delivery(self, need: Need, stretch: Stretch) -> Delivery:
        target, page, days = need.target, stretch.page, (stretch.first, stretch.last)
        last, kind = stretch.last, self.kind(need, page)
        try:
            vetted = vet(page.rows, need.shape, kind.calendar, self.vendor.name)
        except InputError as error:
            raise VendorError(str(error)) from None
        if need.shape == TICKS and page.rows.is_empty():
            last = min(last, target.back(target.horizon.settled, _TICKS_LATE_SESSIONS))
        misread = any(
            mark.state == MISREAD and mark.first <= stretch.last and stretch.first <= mark.last
            for mark in need.marks
        )
        return Delivery(
            target.symbol,
            need.shape.table,
            kind,
            vetted.rows,
            page.actions,
            action_days=None if page.actions is None else days,
            mark=target.fetched(self.vendor.name, stretch.first, last),
            note=next(iter(vetted.notes), None),
            facts=self.held.news_among(target, page.facts),
            replaces=days if misread and len(page.rows) else None,
            last_trade=page.last_trade,
        )

    def _require_same_company(self, need: Need, stretch: Stretch) -> None:
        """Raise if the vendor has dropped the ticker, or passed it to another company.

        Some vendors say so only with an empty reply. So unless a reply overlaps the stored bars,
        the vendor must still have the last of them.
        """
        target, rows, known = need.target, stretch.page.rows, need.fetched[-1]
        if stretch.last < known.last or stretch.page.kept_from:
            return
        if len(rows) and day_of(target.calendar, rows["time"][0]) <= known.last:
            return
        since = need.fetched[0].first if len(rows) else stretch.first
        stored = self.held.bars(target, need.shape, since, known.last).tail(1)
        if stored.is_empty():
            return
        day = day_of(target.calendar, stored["time"][0])
        try:
            if len(rows) and any(len(one.page.rows) for one in self.stretches(need, day, day)):
                return
        except NotKeptError:
            return
        raise NotListedError(
            f"{self.vendor.name} no longer has its bar of {day}, so the symbol may have been "
            "renamed or delisted, or be another company's now"
        )

    def _fetch_adjusted(self, need: Need) -> Iterator[Delivery]:
        """One download that reaches the newest stored bars, handed over as one delivery.

        The vendor rescales all old prices at a split. The shared bars show the store by how much.
        """
        target, kept = need.target, need.target.first_kept(self.vendor.offers[need.shape.table])
        stored, spans = self.held.days(target, need.shape), need.spans
        if stored and (served := [span for span in spans if span[1] >= kept]):
            shared = restating.shared_from(self.held, need, self.vendor, stored)
            whole = min(served[0][0], shared), max(served[-1][1], stored[1])
            spans = [*(span for span in spans if span[1] < whole[0]), whole]
        deliveries = list(self._fetch(replace(need, spans=spans)))
        errors = [one.error for one in deliveries if one.mark and one.mark.state == FAILED]
        if stored and errors and errors[0]:
            # The rest may not meet the stored bars, and then its scale cannot be told.
            yield failure(self.vendor, target.symbol, need.shape.table, spans[-1], errors[0])
            return
        if download := joined(deliveries):
            if stored and stored[1] < kept and self.vendor.provides("actions"):
                # No bar is shared, so only the splits in between can show the rescaling.
                between = stored[1] + ONE_DAY, kept - ONE_DAY
                lists = [*asking.actions(self.vendor, [target.symbol], *between).values()]
                lists += [] if download.actions is None else [download.actions]
                download = replace(download, actions=pl.concat(lists))
            try:
                yield restating.fitted(self.held, need, self.vendor, download)
            except VendorError as question:
                yield failure(self.vendor, target.symbol, need.shape.table, spans[-1], question)
                return
        for delivery in deliveries:
            yield replace(delivery, rows=None, actions=None, action_days=None)
