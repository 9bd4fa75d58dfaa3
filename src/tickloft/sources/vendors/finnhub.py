"""Finnhub: candles, ticks and monthly archives."""

from __future__ import annotations

from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from tickloft.market.schema import TICKS
from tickloft.sources.vendors import markets, refusals
from tickloft.sources.vendors.base import Offer, Page, Request
from tickloft.sources.vendors.http import ApiKey, HttpVendor
from tickloft.sources.vendors.replies import bar_values, json_object

_RESOLUTIONS = {"bars_1m": "1", "bars_5m": "5", "bars_15m": "15", "bars_30m": "30", "bars_1h": "60"}
TICKS_A_PAGE = 25_000


class Finnhub(HttpVendor):
    name = "finnhub"
    url = "https://finnhub.io/api/v1"
    keys = ("FINNHUB_API_KEY",)
    plans: ClassVar = {"free": "30/second, 60/minute"}
    offers: ClassVar = {
        "bars_1d": Offer("splits"),
        **dict.fromkeys(_RESOLUTIONS, Offer("raw", days=28)),
        "ticks": Offer("raw", days=1, drops=None),
    }
    key_places = (ApiKey(header="X-Finnhub-Token"),)
    errors: ClassVar = {
        "have access to this resource": refusals.OutsidePlanError,
        "API limit reached": refusals.ThrottledError,
        "^401|API key": refusals.StoppedError,
    }
    calendar = staticmethod(markets.calendar_of)

    @staticmethod
    def conditions(symbol: str) -> str | None:
        return "finnhub-us" if markets.calendar_of(symbol) == markets.US else None

    def fetch(self, request: Request) -> Page:
        return self._ticks(request) if request.shape == TICKS else Page(self._candles(request))

    def archive(self, exchange: str, month: date, folder: Path) -> Path:
        target = folder / f"{exchange}_trade_{month:%Y-%m}.tar"
        if not target.exists():
            folder.mkdir(parents=True, exist_ok=True)
            params = {
                "exchange": exchange,
                "dataType": "trade",
                "year": month.year,
                "month": month.month,
            }
            self.client.download("bulk-download", params, target)
        return target

    def _candles(self, request: Request) -> pl.DataFrame:
        start, end = request.start, request.end
        if request.shape.dated:
            # A daily stamp is midnight in UTC or in New York: the same UTC date either way.
            start = datetime.combine(request.first, time(), UTC)
            end = datetime.combine(request.last + timedelta(1), time(), UTC)
        params = {
            "symbol": request.symbol,
            "resolution": _RESOLUTIONS.get(request.shape.table, "D"),
            "from": max(int(start.timestamp()), 0),
            "to": max(int(end.timestamp()) - 1, 0),
        }
        reply = self.client.get("stock/candle", params, partial(json_object, having="s"))
        if reply["s"] not in ("ok", "no_data"):
            raise ValueError(f"its status is {reply['s']!r}")
        rows = pl.DataFrame(
            [pl.Series(k, reply[k] if reply["s"] == "ok" else [], pl.Float64) for k in "tohlcv"]
        )
        stamp = (pl.col("t") * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
        return rows.select(
            time=stamp.dt.date() if request.shape.dated else stamp, **bar_values(*"ohlcv")
        )

    def _ticks(self, request: Request) -> Page:
        """Ticks are served by date, and a session that opens on the evening before has two."""
        first, last = request.dates(request.zone or markets.NEW_YORK)
        day, skip = request.token or (first, 0)
        params = {"symbol": request.symbol, "date": day, "limit": TICKS_A_PAGE, "skip": skip}
        reply = self.client.get("stock/tick", params, partial(json_object, having="count"))
        ticks, total = _tick_page(reply), reply.get("total")
        if len(ticks) != reply["count"] or reply.get("skip", skip) != skip:
            raise ValueError("its ticks are not the ones it counts")
        skip += len(ticks)
        has_more = len(ticks) >= TICKS_A_PAGE if total is None else skip < total
        if has_more and ticks.is_empty():
            raise ValueError(f"it ends after {skip} of {total} ticks")
        if first != last:
            ticks = ticks.filter(pl.col("time").is_between(request.start, request.end, "left"))
        next_day = (day + timedelta(1), 0) if day < last else None
        return Page(ticks, next=(day, skip) if has_more else next_day)


def _tick_page(reply: dict[str, Any]) -> pl.DataFrame:
    count = reply["count"]

    def needed(field: str, kind: type[pl.DataType]) -> pl.Series:
        return pl.Series(reply[field] if count else [], dtype=kind)

    codes = pl.Series(reply.get("c") or [None] * count, dtype=pl.List(pl.String))
    ticks = pl.DataFrame(
        {
            "time": (needed("t", pl.Int64) * 1_000_000).cast(TICKS.time_type),
            "price": needed("p", pl.Float64),
            "size": needed("v", pl.Float64),
            "venue": pl.Series(reply.get("x") or [None] * count, dtype=pl.String),
            "conditions": codes.list.join("_").replace("", None),
        }
    )
    if ticks["time"].has_nulls() or ticks["price"].has_nulls():
        raise ValueError("a tick has no time or no price")
    return ticks
