"""Alpaca: raw consolidated US bars, many symbols a request, with actions and renames."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import cache, partial
from math import prod
from typing import Any, ClassVar

import polars as pl

from tickloft.sources.vendors import alpaca_events, refusals
from tickloft.sources.vendors.alpaca_events import Day, Event
from tickloft.sources.vendors.base import Doubt, Offer, Page, Request
from tickloft.sources.vendors.http import ApiKey, HttpVendor
from tickloft.sources.vendors.markets import NEW_YORK, US
from tickloft.sources.vendors.replies import ACTIONS, bar_values, json_object

_FIRST_DAY = date(2016, 1, 1)
_SYMBOLS = 100
_PAGE = 10_000
# Hours are left out: Alpaca's follow the clock, so its 09:00 bar mixes early trades with the open.
_TIMEFRAMES = {"1d": "1Day", **{f"{minutes}m": f"{minutes}Min" for minutes in (1, 5, 15, 30)}}
_WINDOW_DAYS = {"1m": 180, "5m": 900}
_BAR = {"t": pl.String, **dict.fromkeys("ohlcv", pl.Float64)}
_RENAMING = "name_change,reverse_split"
_ADJUSTING = (
    f"{_RENAMING},forward_split,stock_dividend,cash_dividend,capital_gains_distribution,spin_off,"
    "reorganization"
)
_ENDING = (
    "cash_merger,stock_merger,stock_and_cash_merger,redemption,worthless_removal,reorganization"
)
# Actions are listed by the day on which they are processed, which for a dividend is its pay day.
_PROCESSING = timedelta(120)
_HALT = timedelta(30)  # how far before a spin-off the parent's last close is looked for


class Alpaca(HttpVendor):
    name = "alpaca"
    url = "https://data.alpaca.markets"
    keys = ("APCA_API_KEY_ID or ALPACA_API_KEY", "APCA_API_SECRET_KEY or ALPACA_SECRET_KEY")
    plans: ClassVar = {"free": "200/minute", "plus": "10000/minute"}
    offers: ClassVar = {
        f"bars_{interval}": Offer(
            days=_WINDOW_DAYS.get(interval),
            rows=_PAGE,
            drops=None,
            symbols=_SYMBOLS,
            since=_FIRST_DAY,
            delay=timedelta(minutes=16),  # the free plan refuses the last 15
        )
        for interval in _TIMEFRAMES
    }
    concurrency = 8
    announces_changes = True
    key_places = (ApiKey("APCA-API-KEY-ID"), ApiKey("APCA-API-SECRET-KEY"))
    errors: ClassVar = {
        "subscription does not permit": refusals.OutsidePlanError,
        "invalid symbol": refusals.NotListedError,
        "too many requests": refusals.ThrottledError,
        "^40[13]": refusals.StoppedError,
    }

    @staticmethod
    def calendar(symbol: str) -> str | None:
        return US

    def fetch(self, request: Request) -> Page:
        params = {
            "timeframe": _TIMEFRAMES[request.interval],
            "start": _stamp(request.start),
            "end": _stamp(request.end - timedelta(seconds=1)),
            **({"page_token": request.token} if request.token else {}),
        }
        reply = self._bars(request.symbols, params)
        time = pl.col("t").str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_zone="UTC")
        if request.shape.dated:
            time = time.dt.convert_time_zone(NEW_YORK).dt.date()
        spelt = {symbol.upper(): symbol for symbol in request.symbols}
        found = {spelt[name.upper()]: bars for name, bars in (reply["bars"] or {}).items()}
        bars = [bar for some in found.values() for bar in some]
        rows = pl.DataFrame({field: [bar[field] for bar in bars] for field in _BAR}, _BAR)
        rows = rows.select(time=time, **bar_values(*"ohlcv"))
        if len(request.symbols) > 1:
            owners = [symbol for symbol, some in found.items() for _ in some]
            rows = rows.with_columns(symbol=pl.Series(owners, dtype=pl.String))
        return Page(rows, next=reply["next_page_token"] or None)

    def actions(self, symbols: Sequence[str], first: date, last: date) -> pl.DataFrame:
        rows, foreign = [], set()
        # A rename shortly before these days decides whose their actions are.
        about = self._events_by_ticker(symbols, first - _PROCESSING)
        for symbol in symbols:
            days = alpaca_events.by_day(alpaca_events.of_company(symbol.upper(), about))
            doubts = self.doubts[symbol] = []
            for day in sorted(day for day in days if first <= day <= last):
                amounts = self._amounts(day, days[day], doubts)
                rows.append({"symbol": symbol, "ex_date": day} | amounts)
                if any(paid[0].get("foreign") for paid in days[day].dividends.values()):
                    foreign.add(symbol)
        if foreign:
            more = f" and {len(foreign) - 1} more" * (len(foreign) > 1)
            self.notes.append(f"alpaca may give the dividends of {min(foreign)}{more} net of tax")
        return pl.DataFrame(rows, {"symbol": pl.String(), **ACTIONS})

    def renames(self, symbols: Sequence[str]) -> pl.DataFrame:
        events: list[Event] = []
        changes: list[tuple[date, str, str]] = []
        asked: set[str] = set()
        new = set(symbols)
        while new:  # a new ticker may have changed again since
            asked |= new
            events += self._events(sorted(new), _RENAMING, _FIRST_DAY)
            changes = [each[:3] for each in alpaca_events.changes(events)]
            new = {to for _, old, to in changes if old in asked} - asked
        schema = {"date": pl.Date, "old": pl.String, "new": pl.String}
        return pl.DataFrame(changes, schema, orient="row")

    def delistings(self, symbols: Sequence[str], since: date) -> pl.DataFrame:
        ends = [
            (
                event.get("acquiree_symbol") or event["symbol"],
                date.fromisoformat(event.get("effective_date") or event["process_date"]),
            )
            for event in self._events(symbols, _ENDING, since)
            if not alpaca_events.survives(event)
        ]
        return pl.DataFrame(ends, {"symbol": pl.String, "delisted": pl.Date}, orient="row")

    def _events_by_ticker(
        self, symbols: Sequence[str], first: date
    ) -> Callable[[str], list[Event]]:
        """Gives the events that name a ticker. These symbols' are asked for together."""
        together = self._events(symbols, _ADJUSTING, first)
        known: dict[str, list[Event]] = {symbol.upper(): [] for symbol in symbols}
        for event in together:
            for ticker in {value for name, value in event.items() if name.endswith("symbol")}:
                known.get(ticker, []).append(event)

        @cache
        def about(ticker: str) -> list[Event]:
            if ticker in known:
                return known[ticker]
            try:
                return self._events([ticker], _ADJUSTING, first)
            except refusals.NotListedError:  # a former ticker may be spelt as none is today
                return []

        return about

    def _amounts(self, day: date, listed: Day, doubts: list[Doubt]) -> dict[str, object]:
        """A day's actions. What the listings leave open is added to `doubts`."""
        paid, *others = totals = listed.totals_paid
        if others:
            why = f"may be {others[0]:g}, as that day has two listings that may be of one payment"
            answers = {f"{amount:g} was paid in all": amount for amount in totals}
            doubts.append(Doubt(day, "dividend", paid, others[0], why, answers))
        factor = self._parents_share(day, listed, paid) if listed.spin_offs else None
        if isinstance(factor, Doubt):
            doubts.append(factor)
            factor = None
        currencies = {event.get("currency") or "USD" for event, *_ in listed.dividends.values()}
        return {
            "split": prod(listed.splits) if listed.splits else None,
            "dividend": paid or None,
            "factor": factor,
            "currency": min(currencies - {"USD"}, default=None),
        }

    def _parents_share(self, day: date, listed: Day, dividend: float) -> float | Doubt | None:
        """The part of a holding's value that is not spun off, at the close of the ex-date."""
        event, split = next(iter(listed.spin_offs.values())), prod(listed.splits)
        parent, children = str(alpaca_events.ticker(event)), [name for name, _ in listed.spin_offs]
        # `asof` makes the tickers mean what they did then. A day's bar is stamped before noon UTC.
        params = {"timeframe": "1Day", "start": day - _HALT, "end": f"{day}T12:00:00Z", "asof": day}
        try:
            try:
                bars = self._bars([parent, *children], params)["bars"] or {}
            except refusals.NotListedError:
                bars = self._bars([parent], params)["bars"] or {}
        except refusals.OutsidePlanError:  # the day has not begun
            return None
        then = {name: some[-1] for name, some in bars.items() if some[-1]["t"][:10] == str(day)}
        if parent not in then:
            return None
        # The dividend is applied by a step of its own, so here it counts as still held.
        close = then[parent]["c"] + dividend
        before = bars[parent][-2]["c"] if bars[parent][1:] else None
        if then.keys() >= set(children):
            spun = sum(then[child]["c"] * rate for child, rate in listed.spin_offs)
            told = {alpaca_events.is_per_old_share(event, each) for each in listed.splits.values()}
            per_old_share = True in told
            if None in told and before:  # then the holding's value shows which shares are counted
                others = (close + spun) * split, close + spun  # the split may not be true
                per_old_share = all(
                    abs(close * split + spun - before) < abs(other - before) for other in others
                )
            return float(close / (close + spun / (split if per_old_share else 1)))
        # The day's split and dividend explain their part of the fall.
        left = min(round((then[parent]["o"] + dividend) * split / before, 6), 1) if before else 1
        answers = {"it was worth the fall at the open": left} if left < 1 else {}
        why = f"is held back, as alpaca has no price for the spin-off of {', '.join(children)}"
        return Doubt(day, "factor", 1, left, why, answers | {"it was worth next to nothing": 1})

    def _bars(self, symbols: Sequence[str], params: dict[str, Any]) -> dict[str, Any]:
        # Without `feed`, some accounts get IEX's trades alone.
        fixed = {"symbols": ",".join(symbols), "adjustment": "raw", "feed": "sip", "limit": _PAGE}
        return self.client.get(
            "v2/stocks/bars", fixed | params, partial(json_object, having="bars")
        )

    def _events(self, symbols: Sequence[str], types: str, first: date) -> list[Event]:
        events: list[Event] = []
        parse = partial(json_object, having="corporate_actions")
        for at in range(0, len(symbols), _SYMBOLS):
            params: dict[str, object] = {
                "symbols": ",".join(symbols[at : at + _SYMBOLS]),
                "types": types,
                "start": first,
                "end": datetime.now(UTC).date() + _PROCESSING,
                "limit": 1000,
            }
            tokens = set()
            while True:
                reply = self.client.get("v1/corporate-actions", params, parse)
                for kind, some in (reply["corporate_actions"] or {}).items():
                    events += [event | {"list": kind} for event in some]
                if not (token := reply["next_page_token"]):
                    break
                if token in tokens:
                    raise ValueError("it sends the same page again and again")
                tokens.add(token)
                params["page_token"] = token
        return events


def _stamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
