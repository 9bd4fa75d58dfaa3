"""Calling a vendor's methods: in turn, again after a passing fault, and page by page."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import TypeVar

import polars as pl

from tickloft.errors import TickloftError
from tickloft.market.calendars import Calendar
from tickloft.redaction import redact
from tickloft.sources.vendors import trading_days
from tickloft.sources.vendors.base import Page, Request, Vendor
from tickloft.sources.vendors.refusals import TransientError, VendorError
from tickloft.sources.vendors.replies import (
    ACTIONS,
    by_symbol,
    checked_bars,
    reading_reply,
    typed_actions,
)

T = TypeVar("T")


def call(vendor: Vendor, method: Callable[..., T], *arguments: object) -> T:
    """The result of one of the vendor's methods. A reply that it cannot read is a `VendorError`."""
    if vendor.paces_itself:
        with reading_reply(vendor.name):
            return method(*arguments)

    def attempt() -> T:
        vendor.pacer.admit(f"{method.__name__} {' '.join(map(_brief, arguments))}")
        try:
            return method(*arguments)
        except (ConnectionError, TimeoutError) as error:
            raise TransientError(redact(f"no whole reply from {vendor.name}: {error}")) from None
        except VendorError as error:
            error.args = (redact(str(error)),)  # a plug-in may quote an address with its key
            raise
        except TickloftError:
            raise
        except Exception as error:  # a plug-in's bug, which need not touch its other symbols
            raise VendorError(redact(f"{vendor.name} raised {error!r}")) from None

    return vendor.pacer.retry(attempt)


def all_pages(vendor: Vendor, request: Request, calendar: Calendar) -> Page:
    """The pages of a request as one, checked and in time order."""
    if request.start >= request.end:
        return Page(pl.DataFrame(schema=request.shape.schema).drop("symbol"))
    cuts_newest = vendor.offers[request.shape.table].drops == "newest"
    pages: list[Page] = []
    asked = [request]
    while True:
        pages.append(page := _checked(vendor, call(vendor, vendor.fetch, asked[-1]), request))
        if page.next is not None:
            rest: Request | None = replace(asked[-1], token=page.next)
        else:
            rest = _rest_of(asked[-1], page.rows, calendar) if cuts_newest else None
        if rest is None:
            break
        if rest in asked:
            raise VendorError(f"{vendor.name} sends the same page again and again")
        asked.append(rest)
    if len(pages) == 1:
        return page
    rows = pl.concat([page.rows for page in pages if len(page.rows)] or [page.rows])
    if request.shape.interval:
        # A bar that two pages share may have grown between them.
        bar_id = [name for name in ("symbol", "time") if name in rows.columns]
        rows = rows.unique(bar_id, keep="last").sort(bar_id)
    actions = [page.actions for page in pages if page.actions is not None]
    merged = pl.concat(actions).unique(maintain_order=True) if actions else None
    facts = {name: fact for page in pages for name, fact in page.facts.items()}
    return replace(page, rows=rows, actions=merged, facts=facts, kept_from=pages[0].kept_from)


def actions(
    vendor: Vendor, symbols: Sequence[str], first: date, last: date
) -> dict[str, pl.DataFrame]:
    """Each symbol's actions of these days."""
    found = call(vendor, vendor.actions, symbols, first, last)
    with reading_reply(vendor.name):
        rows = typed_actions(found).with_columns(found["symbol"])
    parts = by_symbol(rows.filter(pl.col("ex_date").is_between(first, last)))
    return {symbol: parts.get(symbol, ACTIONS.to_frame()) for symbol in symbols}


def _checked(vendor: Vendor, page: Page, request: Request) -> Page:
    with reading_reply(vendor.name):
        if not isinstance(getattr(page, "rows", None), pl.DataFrame):
            raise TypeError("`fetch` must give a `Page` that holds a Polars frame")
        actions = None if page.actions is None else typed_actions(page.actions)
        if actions is not None and page.actions is not None and len(request.symbols) > 1:
            actions = actions.with_columns(page.actions["symbol"])
        rows = page.rows if len(request.symbols) > 1 else page.rows.drop("symbol", strict=False)
        return replace(
            page,
            rows=checked_bars(rows, request.shape) if request.shape.interval else rows,
            actions=actions,
        )


def _rest_of(request: Request, rows: pl.DataFrame, calendar: Calendar) -> Request | None:
    """A request for the rows that a row limit may have cut from a reply's end, or None."""
    if rows.is_empty():
        return None
    following = rows["time"][-1] + request.length
    first = trading_days.day_of(calendar, following)
    if not isinstance(following, datetime):
        following = trading_days.start(calendar, first)
    if not request.start < following < request.end:
        return None
    if not trading_days.count(calendar, first, request.last):
        return None
    return replace(request, first=first, start=following.astimezone(UTC), token=None)


def _brief(argument: object) -> str:
    if isinstance(argument, Request):
        return f"{','.join(argument.symbols)} {argument.interval} {argument.first}..{argument.last}"
    return str(argument)
