"""Filling holes, from a series' own vendor or from a second one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import partial

import polars as pl

from tickloft.audit.gaps import NO_TRADES
from tickloft.market.calendars import date_of
from tickloft.market.likeness import OTHER_VENDOR, differ
from tickloft.market.schema import Shape
from tickloft.read.selection import Selection
from tickloft.sources.vendors import asking
from tickloft.sources.vendors.base import Vendor
from tickloft.sources.vendors.refusals import VendorError
from tickloft.sources.vendors.trading_days import day_of, days_of
from tickloft.sync.fetch import reference
from tickloft.sync.fetch.deliveries import Delivery, Task, joined, reporting
from tickloft.sync.fetch.fetching import SeriesFetcher
from tickloft.sync.fetch.mending import mended
from tickloft.sync.plan.clock import ONE_DAY
from tickloft.sync.plan.coverage import MISREAD, PROVISIONAL, united
from tickloft.sync.plan.holdings import Holdings
from tickloft.sync.plan.planning import Need, Target

_NEIGHBOURS = 3  # sessions on either side of a hole, on which a second vendor must agree


@dataclass(frozen=True)
class Holes:
    """The gaps of a selection. Without `source`, provisional and misread days count too."""

    shape: Shape
    gaps: pl.DataFrame
    selection: Selection
    source: str | None

    def by_vendor(self, held: Holdings, now: datetime) -> dict[str | None, list[Need]]:
        """What to ask of each vendor. Series that no sync supplied are under None."""
        table, instruments = self.shape.table, held.state.instruments
        since, until = self.selection.span
        spans: dict[str, list[tuple[date, date]]] = defaultdict(list)
        for symbol, start, end, reason in self.gaps.select(
            "symbol", "start", "end", "reason"
        ).rows():
            if self.source or reason != NO_TRADES:
                spans[symbol].append((start, end))
        for symbol in () if self.source else self.selection.symbols or held.key_of:
            for mark in held.marks(held.key_of[symbol], table):
                days = (
                    max(mark.first, date_of(since.day)) if since else mark.first,
                    min(mark.last, date_of(until.day)) if until else mark.last,
                )
                if mark.state in (PROVISIONAL, MISREAD) and days[0] <= days[1]:
                    spans[symbol].append(days)
        needs: dict[str | None, list[Need]] = defaultdict(list)
        for symbol, found in spans.items():
            key = held.key_of[symbol]
            target = Target.of(symbol, key, instruments.calendar_of.get(key), now)
            marks = held.marks(key, table)
            wanted = united(
                # Include the closed days before the hole, so that the marks join up.
                (
                    target.back(first - ONE_DAY) + ONE_DAY,
                    min(last, target.horizon.last_day(self.shape)),
                )
                for first, last in (map(partial(day_of, target.calendar), span) for span in found)
            )
            own = (held.series(key, self.shape).vendor or marks[-1].vendor) if marks else None
            needs[self.source or own].append(Need(target, self.shape, wanted, marks))
        return needs


def tasks(vendor: Vendor, held: Holdings, needs: list[Need], *, second: bool) -> list[Task]:
    """A task for each need. `second` means that the vendor is not the series' own."""
    fetcher = SeriesFetcher(vendor, held)
    fill = _patches if second else _refetched
    return [reporting([need.target.symbol], "repair", fill(fetcher, need)) for need in needs]


def _refetched(fetcher: SeriesFetcher, need: Need) -> Iterator[Delivery]:
    yield from fetcher.deliveries(need)
    if _has_separate_actions(fetcher.vendor, need):
        days = need.spans[0][0], need.spans[-1][1]
        yield from reference.actions(fetcher.vendor, [(need.target, days)])


def _patches(fetcher: SeriesFetcher, need: Need) -> Iterator[Delivery]:
    """The bars that a second vendor has in the holes. The series keeps its first vendor."""
    vendor, held, target, shape = fetcher.vendor, fetcher.held, need.target, need.shape
    if shape.table not in vendor.offers:
        raise VendorError(f"{vendor.name} has no {shape.interval} bars")
    if vendor.is_venue and str(held.fact(target.symbol, "exchange")).lower() != vendor.name:
        raise VendorError(f"{vendor.name}'s prices are its own, and fill no other exchange's holes")
    basis, kind = held.series(target.instrument, shape).basis, fetcher.kind(need)
    if (basis or "raw") != kind.basis:
        raise VendorError(f"its basis is {basis or 'raw'}, and {vendor.name}'s is {kind.basis}")
    calendar, reach = target.calendar, target.horizon.last_day(shape)
    in_holes = pl.any_horizontal(pl.col("day").is_between(*days) for days in need.spans)
    patches = []
    for first, last in united(
        (
            target.back(first - ONE_DAY, _NEIGHBOURS - 1),
            min(target.back(last, -_NEIGHBOURS), reach),
        )
        for first, last in need.spans
    ):
        stretches = fetcher.stretches(need, first, last)
        sent = joined([fetcher.delivery(need, stretch) for stretch in stretches])
        ours = held.bars(target, shape, first, last)
        if sent and vendor.offers[shape.table].mixes_units:
            sent = mended(held, need, sent, ours)
        if not sent or (theirs := sent.rows) is None:
            continue
        new = theirs.with_columns(day=days_of(calendar, theirs)).filter(in_holes).drop("day")
        new = new.join(ours, "time", "anti") if len(ours) else new
        shared = ours.join(theirs, "time")
        apart = differ(shared["close"], shared["close_right"], OTHER_VENDOR).drop_nulls()
        alike = len(apart) and 2 * apart.sum() <= len(apart)
        if len(new) and len(ours) and not alike:
            raise VendorError(
                f"{vendor.name}'s bars from {first} to {last} do not match the stored ones, "
                "so they may be of another instrument"
            )
        patches.append(replace(sent, rows=new))
    if not (patch := joined(patches[::-1])) or patch.rows is None:
        return
    actions, filled = patch.actions, days_of(calendar, patch.rows).unique()
    if _has_separate_actions(vendor, need):
        days = need.spans[0][0], need.spans[-1][1]
        actions = asking.actions(vendor, [target.symbol], *days)[target.symbol]
    yield Delivery(
        target.symbol,
        shape.table,
        replace(kind, basis=basis),
        patch.rows,
        None if actions is None else actions.filter(pl.col("ex_date").is_in(filled.implode())),
        doubts=tuple(doubt for one in patches for doubt in one.doubts if doubt.day in filled),
        mends=tuple(mend for one in patches for mend in one.mends),
    )


def _has_separate_actions(vendor: Vendor, need: Need) -> bool:
    return vendor.provides("actions") and not vendor.offers[need.shape.table].with_actions
