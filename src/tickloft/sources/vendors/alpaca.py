"""Alpaca: raw consolidated US bars, many symbols a request, with actions and renames."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any, ClassVar

import polars as pl

from tickloft.sources.vendors import refusals
from tickloft.sources.vendors.base import Offer, Page, Request
from tickloft.sources.vendors.http import ApiKey, HttpVendor
from tickloft.sources.vendors.markets import NEW_YORK, US
from tickloft.sources.vendors.replies import ACTIONS, bar_values, json_object, reading_reply

_FIRST_DAY = date(2016, 1, 1)
_SYMBOLS = 100
_PAGE = 10_000
# Hours are left out: Alpaca's follow the clock, so its 09:00 bar mixes early trades with the open.
_TIMEFRAMES = {"1d": "1Day", **{f"{minutes}m": f"{minutes}Min" for minutes in (1, 5, 15, 30)}}
_WINDOW_DAYS = {"1m": 180, "5m": 900}
_BAR = {"t": pl.String, **dict.fromkeys("ohlcv", pl.Float64)}
_ADJUSTING = "forward_split,reverse_split,stock_dividend,cash_dividend,spin_off,name_change"
_ENDING = "cash_merger,stock_merger,stock_and_cash_merger,redemption,worthless_removal"
# Actions are listed by the day on which they are processed, which for a dividend is its pay day.
_PROCESSING = timedelta(120)
_HALT = timedelta(30)  # how far before a spin-off the parent's last close is looked for

Event = dict[str, Any]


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

    @staticmethod
    def key(*values: str) -> list[ApiKey]:
        return [ApiKey(values[0], "APCA-API-KEY-ID"), ApiKey(values[1], "APCA-API-SECRET-KEY")]

    @staticmethod
    def refusal(status: int, message: str) -> type[refusals.VendorError] | None:
        message = message.lower()
        if "subscription does not permit" in message:
            return refusals.OutsidePlanError
        if "invalid symbol" in message:
            return refusals.NotListedError
        if "too many requests" in message:
            return refusals.ThrottledError
        return refusals.StoppedError if status in (401, 403) else None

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
        with reading_reply(self.name):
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
        rows, unpriced = [], {}
        with reading_reply(self.name):
            for symbol, events in self._company_actions(symbols, first, date.max).items():
                for kind, event in events:
                    if first <= (day := date.fromisoformat(event["ex_date"])) <= last:
                        amount = self._amount(kind, event)
                        rows.append({"symbol": symbol, "ex_date": day} | amount)
                        if None in amount.values():
                            unpriced[symbol, day] = event
        found = pl.DataFrame(rows, {"symbol": pl.String(), **ACTIONS})
        # One day can have a regular and a special dividend, or several spin-offs.
        split, dividend, spun = pl.col("split"), pl.col("dividend"), 1 / pl.col("factor") - 1
        found = found.group_by("symbol", "ex_date", maintain_order=True).agg(
            pl.when(split.count() > 0).then(split.product()).alias("split"),
            pl.when(dividend.count() > 0).then(dividend.sort().sum()).alias("dividend"),
            pl.when(spun.count() > 0).then(1 / (1 + spun.sum())).alias("factor"),
        )
        for (symbol, day), event in unpriced.items():
            that_day = (pl.col("symbol") == symbol) & (pl.col("ex_date") == day)
            with reading_reply(self.name):
                gap = self._opening_gap(
                    event, *found.filter(that_day).select(split, dividend).row(0)
                )
            factor = pl.when(that_day).then(pl.lit(gap, pl.Float64))
            found = found.with_columns(factor=pl.coalesce(factor, "factor"))
        return found

    def renames(self, symbols: Sequence[str]) -> pl.DataFrame:
        changes: set[tuple[date, str, str]] = set()
        asked: set[str] = set()
        new = set(symbols)
        while new:  # a new ticker may have changed again since
            asked |= new
            with reading_reply(self.name):
                events = self._events(sorted(new), "name_change", _FIRST_DAY)
                changes |= {_change(event) for _, event in events}
            new = {to for _, old, to in changes if old in asked} - asked
        schema = {"date": pl.Date, "old": pl.String, "new": pl.String}
        return pl.DataFrame(sorted(changes), schema, orient="row")

    def delistings(self, symbols: Sequence[str], since: date) -> pl.DataFrame:
        with reading_reply(self.name):
            ends = [
                (
                    event.get("acquiree_symbol") or event["symbol"],
                    date.fromisoformat(event.get("effective_date") or event["process_date"]),
                )
                for _, event in self._events(symbols, _ENDING, since)
            ]
        return pl.DataFrame(ends, {"symbol": pl.String, "delisted": pl.Date}, orient="row")

    def _company_actions(
        self, symbols: Sequence[str], first: date, before: date
    ) -> dict[str, list[tuple[str, Event]]]:
        """The actions of the companies that had these tickers just before a day.

        Alpaca's bars follow a company through its renames, but its actions stay under the ticker
        of their own day, which may have been another company's.
        """
        by_ticker: dict[str, list[tuple[str, Event]]] = defaultdict(list)
        taken: dict[str, tuple[date, str]] = {}  # when each ticker was taken, and the one before
        for kind, event in self._events(symbols, _ADJUSTING, first):
            if kind != "name_changes":
                by_ticker[event.get("source_symbol") or event["symbol"]].append((kind, event))
                continue
            day, old, new = _change(event)
            if old != new and day < before:
                taken[new] = max(taken.get(new, (day, old)), (day, old))
        found = {}
        for symbol in symbols:
            since, former = taken.get(symbol.upper(), (date.min, None))
            found[symbol] = self._company_actions([former], first, since)[former] if former else []
            found[symbol] += [
                (kind, event)
                for kind, event in by_ticker[symbol.upper()]
                if since <= date.fromisoformat(event["ex_date"]) < before
            ]
        return found

    def _amount(self, kind: str, event: Event) -> dict[str, float | None]:
        if kind == "cash_dividends":
            return {"dividend": float(event["rate"])}
        if kind == "stock_dividends":
            return {"split": 1 + event["rate"]}
        if kind == "spin_offs":
            return {"factor": self._parents_share(event)}
        return {"split": event["new_rate"] / event["old_rate"]}

    def _parents_share(self, event: Event) -> float | None:
        """The parent's part of a holding's value at the ex-date's close; None without prices."""
        parent, child = event["source_symbol"], event["new_symbol"]
        day = date.fromisoformat(event["ex_date"])
        # `asof` makes the tickers mean what they did then. A day's bar is stamped before noon UTC.
        params = {"timeframe": "1Day", "start": day, "end": f"{day}T12:00:00Z", "asof": day}
        try:
            bars = self._bars([parent, child], params)["bars"] or {}
        except (refusals.NotListedError, refusals.OutsidePlanError):
            bars = {}
        if not (bars.get(parent) and bars.get(child)):
            return None
        spun = bars[child][0]["c"] * event["new_rate"] / event["source_rate"]
        return float(bars[parent][0]["c"] / (bars[parent][0]["c"] + spun))

    def _opening_gap(
        self, event: Event, split: float | None, dividend: float | None
    ) -> float | None:
        """The factor of a spin-off that has no price: the parent's fall overnight.

        `split` and `dividend` are the parent's on that day, and explain their part of the fall.
        """
        parent, day = event["source_symbol"], date.fromisoformat(event["ex_date"])
        params = {"timeframe": "1Day", "start": day - _HALT, "end": f"{day}T12:00:00Z", "asof": day}
        try:
            bars = (self._bars([parent], params)["bars"] or {}).get(parent) or []
        except refusals.OutsidePlanError:  # the day has not begun
            return None
        if len(bars) < 2 or not bars[-1]["t"].startswith(str(day)):
            return None
        factor = float((bars[-1]["o"] + (dividend or 0)) * (split or 1) / bars[-2]["c"])
        if factor >= 1:
            return None
        self.notes.append(
            f"{parent} spun off {event['new_symbol']} on {day}, for which alpaca has no price; "
            f"its factor of {factor:.4f} is {parent}'s fall at the open, and `fix` can change it"
        )
        return factor

    def _bars(self, symbols: Sequence[str], params: dict[str, Any]) -> dict[str, Any]:
        # Without `feed`, some accounts get IEX's trades alone.
        fixed = {"symbols": ",".join(symbols), "adjustment": "raw", "feed": "sip", "limit": _PAGE}
        return self.client.get(
            "v2/stocks/bars", fixed | params, partial(json_object, having="bars")
        )

    def _events(self, symbols: Sequence[str], types: str, first: date) -> list[tuple[str, Event]]:
        """Each corporate action once, with the name of its list."""
        events: dict[str, tuple[str, Event]] = {}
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
                    events |= {repr({**event, "id": kind}): (kind, event) for event in some}
                if not (token := reply["next_page_token"]):
                    break
                if token in tokens:
                    raise ValueError("it sends the same page again and again")
                tokens.add(token)
                params["page_token"] = token
        return list(events.values())


def _change(event: Event) -> tuple[date, str, str]:
    return date.fromisoformat(event["process_date"]), event["old_symbol"], event["new_symbol"]


def _stamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
