"""Fetching what is not bars or ticks: actions, profiles, quotes, options, statements and rates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

import polars as pl

from tickloft.errors import InputError
from tickloft.market.schema import OPTIONS
from tickloft.sources.feed import LINE, SOURCE
from tickloft.sources.tabular import ReadOptions, read_frame
from tickloft.sources.vendors import asking
from tickloft.sources.vendors.base import Offer, Page, Vendor
from tickloft.sources.vendors.refusals import (
    NotListedError,
    OutsidePlanError,
    StoppedError,
    TransientError,
    VendorError,
)
from tickloft.store.catalog.research import FETCHED, REVISED, SHARE_COUNT
from tickloft.sync.fetch.deliveries import Delivery, RowKind, failure
from tickloft.sync.fetch.paging import stretches
from tickloft.sync.plan import clock
from tickloft.sync.plan.clock import ONE_DAY
from tickloft.sync.plan.coverage import Days
from tickloft.sync.plan.planning import Need, Target

RATES = Offer(days=90, since=date(1990, 1, 1))
QUOTES_A_REQUEST = 100
_ALL_PERIODS = 400
_FEW_PERIODS = 5


def actions(vendor: Vendor, wanted: Sequence[tuple[Target, Days]]) -> Iterator[Delivery]:
    """Ask for all actions each time, since one may be added or corrected long after its day."""
    span = min(days[0] for _, days in wanted), max(days[1] for _, days in wanted)
    try:
        found = asking.actions(vendor, [target.symbol for target, _ in wanted], *span)
    except StoppedError:
        raise
    except VendorError as error:
        # One unknown symbol or unreadable listing spoils a request for all.
        if len(wanted) > 1 and not isinstance(error, TransientError | OutsidePlanError):
            yield from actions(vendor, wanted[: len(wanted) // 2])
            yield from actions(vendor, wanted[len(wanted) // 2 :])
            return
        for target, days in wanted:
            delivery = failure(vendor, target.symbol, "actions", days, error)
            yield replace(delivery, error=error.reworded(f"actions: {error.message}"))
        return
    for target, (first, last) in wanted:
        symbol, rows = target.symbol, found[target.symbol]
        if (listed := vendor.listed_from.get(symbol, first)) > first:
            cause = f"the plan lists {symbol}'s splits and dividends only from {listed}"
            older = first, min(last, listed - ONE_DAY)
            delivery = failure(vendor, symbol, "actions", older, OutsidePlanError(cause))
            yield replace(delivery, error=None, note=cause)
        rows = rows.filter(rows["ex_date"].is_between(first, last)) if len(rows) else rows
        days = max(first, listed), last
        mark = target.fetched(vendor.name, *days)
        doubts = tuple(
            doubt for doubt in vendor.doubts.get(symbol, ()) if first <= doubt.day <= last
        )
        yield Delivery(symbol, "actions", actions=rows, action_days=days, mark=mark, doubts=doubts)


def profile(vendor: Vendor, symbol: str) -> Iterator[Delivery]:
    rows = asking.call(vendor, vendor.profile, symbol)
    if rows.is_empty():
        raise NotListedError(f"{vendor.name} has none")
    yield Delivery(symbol, "instruments", rows=rows.head(1).with_columns(symbol=pl.lit(symbol)))


def directory(vendor: Vendor, kind: str) -> Iterator[Delivery]:
    yield Delivery(
        kind, "instruments", rows=asking.call(vendor, vendor.directory, kind), of_symbol=False
    )


def quotes(vendor: Vendor, symbols: Sequence[str]) -> Iterator[Delivery]:
    rows = asking.call(vendor, vendor.quotes, symbols)
    index = {symbol.upper(): row for row, symbol in enumerate(rows["symbol"])}
    rows = rows.drop("symbol")
    for symbol in symbols:
        if (row := index.get(symbol.upper())) is None:
            error = NotListedError(f"{vendor.name} has no quote for it")
            yield Delivery(symbol, "quote_snapshots", error=error)
        else:
            yield Delivery(symbol, "quote_snapshots", rows=rows.slice(row, 1))


def options(vendor: Vendor, target: Target) -> Iterator[Delivery]:
    """Its chains, stamped with the instant by which all had come."""
    rows = asking.call(vendor, vendor.options, target.symbol)
    if rows.is_empty():
        raise NotListedError(f"{vendor.name} lists no options on it")
    rows = rows.with_columns(time=pl.lit(clock.now()))
    reading = ReadOptions(symbol=target.symbol, columns={"iv": "iv"} if "iv" in rows else None)
    try:
        rows = pl.concat(read_frame(rows, OPTIONS.table, reading).chunks)
    except InputError as error:
        raise VendorError(f"{vendor.name}'s chains cannot be read: {error.message}") from None
    kind = RowKind(OPTIONS, None, target.calendar.name or None)
    yield Delivery(target.symbol, OPTIONS.table, kind, rows.drop("symbol", SOURCE, LINE))


def statements(vendor: Vendor, target: Target, stored: pl.DataFrame) -> Iterator[Delivery]:
    """Fetch the newest statements; all of them if the `stored` ones may be in other shares."""

    def fetch(periods: int) -> pl.DataFrame:
        try:
            rows = asking.call(vendor, vendor.statements, target.symbol, periods)
        except OutsidePlanError:  # a small plan may allow only a few
            rows = asking.call(vendor, vendor.statements, target.symbol, _FEW_PERIODS)
        return _with_fetch_days(rows, stored, today) if len(rows) else rows

    today, rows = target.horizon.today, None
    if FETCHED in stored.schema and stored[FETCHED].count():
        rows = fetch(_FEW_PERIODS + (today - stored.select(pl.max("period_end")).item()).days // 90)
    if rows is None or (len(rows) and (rows[REVISED] & (rows[FETCHED] == today)).any()):
        rows = fetch(_ALL_PERIODS)
    if rows.is_empty() and not target.instrument:
        raise NotListedError(f"{vendor.name} has none")
    yield Delivery(target.symbol, "statements", rows=rows)


def _with_fetch_days(rows: pl.DataFrame, stored: pl.DataFrame, today: date) -> pl.DataFrame:
    """The rows with `FETCHED` and `REVISED`. A count of shares that is as stored keeps both."""
    key = ["statement", "period", "period_end", "published"]
    kinds = {SHARE_COUNT: pl.Float64(), FETCHED: pl.Date(), REVISED: pl.Boolean()}
    blank = pl.DataFrame(schema={**rows.select(key).schema, **kinds})
    old = pl.concat([blank, stored], how="diagonal_relaxed").select(blank.columns)
    old = rows.select(key).join(old, key, "left", nulls_equal=True, maintain_order="left")
    counts = rows[SHARE_COUNT] if SHARE_COUNT in rows.schema else pl.col(SHARE_COUNT)
    differs = (pl.col(SHARE_COUNT) != counts).fill_null(False)
    found = old.select(
        pl.when(differs).then(today).otherwise(FETCHED).fill_null(today).alias(FETCHED),
        (differs | pl.col(REVISED).fill_null(False)).alias(REVISED),
    )
    return rows.hstack(found)


def rates(vendor: Vendor, need: Need) -> Iterator[Delivery]:
    def fetch(first: date, last: date) -> Page:
        return Page(asking.call(vendor, vendor.rates, first, last))

    for first, last in reversed(need.spans):
        try:
            for stretch in stretches(fetch, RATES, need.target.calendar, first, last):
                mark = need.target.fetched(vendor.name, stretch.first, stretch.last)
                yield Delivery("rates", "rates", rows=stretch.page.rows, mark=mark, of_symbol=False)
                last = stretch.first - ONE_DAY
        except StoppedError:
            raise
        except VendorError as error:
            yield replace(failure(vendor, "rates", "rates", (first, last), error), of_symbol=False)
            return
