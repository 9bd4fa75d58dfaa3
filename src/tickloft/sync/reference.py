"""Fetching what is not bars or ticks: actions, profiles, quotes, statements and rates."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date

import polars as pl

from tickloft.sources.vendors.base import Offer, Page, Vendor
from tickloft.sources.vendors.refusals import OutsidePlanError, StoppedError, VendorError
from tickloft.sync.clock import ONE_DAY
from tickloft.sync.coverage import FETCHED, Days, Mark
from tickloft.sync.fetching import failure
from tickloft.sync.paging import stretches
from tickloft.sync.pieces import Piece, Task
from tickloft.sync.planning import Need, Target

RATES = Offer("raw", days=90)
FIRST_RATES = date(1990, 1, 1)
QUOTES_A_REQUEST = 100
_ALL_PERIODS = 400
_FEW_PERIODS = 5


def reporting(name: str, dataset: str, fetch: Callable[[], Iterable[Piece]]) -> Task:
    """A task whose refusal is reported, and stops no other."""

    def task() -> Iterator[Piece]:
        try:
            yield from fetch()
        except StoppedError:
            raise
        except VendorError as error:
            yield Piece(name, dataset, error=f"{dataset}: {error}")

    return task


def actions(vendor: Vendor, target: Target, days: Days) -> Iterator[Piece]:
    """All of them each time, since one may be added or corrected long after its day."""
    try:
        found = vendor.actions(target.symbol, *days)
    except StoppedError:
        raise
    except VendorError as error:
        piece = failure(vendor, target.symbol, "actions", days, error)
        yield replace(piece, error=f"actions: {error}")
        return
    found = found.filter(found["ex_date"].is_between(*days))
    last = min(days[1], target.horizon.settled)
    mark = Mark(days[0], last, vendor.name, FETCHED) if days[0] <= last else None
    yield Piece(target.symbol, "actions", actions=found, action_days=days, mark=mark)


def profile(vendor: Vendor, symbol: str) -> Iterator[Piece]:
    rows = vendor.profile(symbol)
    if rows.is_empty():
        raise VendorError(f"{vendor.name} has none")
    yield Piece(symbol, "instruments", rows=rows.head(1).with_columns(symbol=pl.lit(symbol)))


def directory(vendor: Vendor, kind: str) -> Iterator[Piece]:
    yield Piece(kind, "instruments", rows=vendor.directory(kind), of_symbol=False)


def quotes(vendor: Vendor, symbols: Sequence[str]) -> Iterator[Piece]:
    rows = vendor.quotes(symbols)
    index = {symbol.upper(): row for row, symbol in enumerate(rows["symbol"])}
    rows = rows.drop("symbol")
    for symbol in symbols:
        if (row := index.get(symbol.upper())) is None:
            yield Piece(symbol, "quote_snapshots", error=f"{vendor.name} has no quote for it")
        else:
            yield Piece(symbol, "quote_snapshots", rows=rows.slice(row, 1))


def statements(vendor: Vendor, target: Target, newest: date | None) -> Iterator[Piece]:
    """`newest` is the end of the last period stored. Funds and indexes have none."""
    periods = _FEW_PERIODS + (target.horizon.today - newest).days // 90 if newest else _ALL_PERIODS
    try:
        rows = vendor.statements(target.symbol, periods)
    except OutsidePlanError:  # a small plan may allow only a few
        rows = vendor.statements(target.symbol, _FEW_PERIODS)
    if rows.is_empty() and not target.key:
        raise VendorError(f"{vendor.name} has none")
    yield Piece(target.symbol, "statements", rows=rows)


def rates(vendor: Vendor, need: Need) -> Iterator[Piece]:
    def fetch(first: date, last: date) -> Page:
        return Page(vendor.rates(first, last))

    for first, last in reversed(need.spans):
        try:
            for stretch in stretches(fetch, RATES.days, need.target.sessions, first, last):
                end = min(stretch.last, need.target.horizon.settled)
                mark = (
                    Mark(stretch.first, end, vendor.name, FETCHED) if stretch.first <= end else None
                )
                yield Piece("rates", "rates", rows=stretch.page.rows, mark=mark, of_symbol=False)
                last = stretch.first - ONE_DAY
        except StoppedError:
            raise
        except VendorError as error:
            yield replace(failure(vendor, "rates", "rates", (first, last), error), of_symbol=False)
            return
