"""Tiingo: the ticker list, raw daily bars with their actions, and intraday bars."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Sequence
from datetime import date, timedelta
from typing import ClassVar
from urllib.parse import quote

import polars as pl

from tickloft.market.intervals import Interval
from tickloft.market.schema import BAR_VALUES, Shape
from tickloft.sources.vendors import refusals
from tickloft.sources.vendors.base import Offer, Page, Request
from tickloft.sources.vendors.http import ApiKey, HttpVendor
from tickloft.sources.vendors.markets import NEW_YORK, US
from tickloft.sources.vendors.replies import (
    bar_values,
    checked_bars,
    day,
    json_rows,
    number,
    select,
    text,
)

_LIST_HOST = "https://apimedia.tiingo.com"
_LIST_PATH = "/docs/tiingo/daily/supported_tickers.zip"
_CALENDARS = {"SHE": "XSHG", "SHG": "XSHG", "LSE": "XLON", "ASX": "XASX"}
# A ticker that still trades has a last day within this of the list's newest.
_LAG = pl.duration(days=10)
_DAILY = {
    "time": day("date"),
    **bar_values(*BAR_VALUES),
    "split": number("splitFactor").replace(1.0, None),
    "dividend": number("divCash").replace(0.0, None),
}


def _intraday(minutes: int) -> tuple[str, Offer]:
    """A table and its offer. A reply holds 10,000 bars, and a day has at most 16 hours."""
    table = Shape.bars(Interval.of_seconds(60 * minutes)).table
    note = "Tiingo's intraday volume counts only the trades on IEX, a small share of the market's."
    return table, Offer("raw", days=10_000 * min(minutes, 30) // (16 * 60), note=note)


class Tiingo(HttpVendor):
    name = "tiingo"
    url = "https://api.tiingo.com"
    keys = ("TIINGO_API_KEY",)
    plans: ClassVar = {
        "power": "10000/hour, 100000/day",
        "commercial": "20000/hour, 150000/day",
        "starter": "50/hour, 1000/day",
    }
    offers: ClassVar = {
        "bars_1d": Offer("raw", with_actions=True),
        **dict(map(_intraday, (1, 5, 15, 30, 60))),
    }
    key_places = (ApiKey(header="Authorization", prefix="Token "),)
    errors: ClassVar = {
        "run over your.*hourly": refusals.ThrottledError,
        "run over your": refusals.QuotaSpentError,
        "permission": refusals.OutsidePlanError,
        "^404|ticker.*not found": refusals.NotListedError,
        "^40[13]|invalid token": refusals.StoppedError,
    }

    @staticmethod
    def calendar(symbol: str) -> str | None:
        if symbol.isdigit():
            return "XSHG"
        return None if ":" in symbol else US

    def fetch(self, request: Request) -> Page:
        if request.shape.dated:
            rows = self._prices("daily", request.symbol, request.first, request.last)
            bars = select(rows, _DAILY)
            return Page(bars, _actions(bars))
        # Tiingo's hourly bars start on the hour and lack the session's first half hour, so hours
        # are made from 30-minute bars.
        minutes = request.length // timedelta(minutes=1)
        rows = self._prices(
            "equity/intraday",
            request.symbol,
            *request.dates(NEW_YORK),
            resampleFreq=f"{min(minutes, 30)}min",
            columns=",".join(BAR_VALUES),
            forceFill="false",
        )
        time = text("date").str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_zone="UTC")
        if "volume" not in rows.columns and len(rows):
            rows = rows.with_columns(volume=None)
        bars = select(rows, {"time": time, **bar_values(*BAR_VALUES)})
        return Page(_hours(checked_bars(bars, request.shape)) if minutes == 60 else bars)

    def actions(self, symbols: Sequence[str], first: date, last: date) -> pl.DataFrame:
        rows = self._prices("daily", symbols[0], first, last)
        return _actions(select(rows, _DAILY)).with_columns(symbol=pl.lit(symbols[0]))

    def latest(self) -> pl.DataFrame:
        rows = self.client.get("tiingo/daily/prices", {"format": "csv"}, _bulk_rows)
        bars = select(rows, {"symbol": text("ticker").str.to_uppercase(), **_DAILY}).unique()
        # Rows that are in doubt are left out, to be asked for one ticker at a time.
        return bars.filter(
            ~pl.struct("symbol", "time").is_duplicated(),
            pl.all_horizontal(pl.col(BAR_VALUES).is_finite()),
        )

    def universe(self) -> pl.DataFrame:
        url = (self.account.own_url or _LIST_HOST).rstrip("/") + _LIST_PATH
        listings = self.client.get(url, {}, _list_rows).select(
            symbol=text("ticker"),
            exchange=text("exchange"),
            type=text("assetType").str.to_lowercase(),
            currency=text("priceCurrency").str.to_uppercase(),
            calendar=text("exchange").replace_strict(_CALENDARS, default=US),
            listed=day("startDate"),
            last=day("endDate"),
        )
        end = pl.col("last")
        return (
            listings.drop_nulls(["symbol", "listed", "last"])
            .with_columns(delisted=pl.when(end < end.max() - _LAG).then(end))
            # A repeated ticker's URL serves its newest listing, and a US one before others.
            .sort("delisted", pl.col("calendar") == US, "listed", "exchange", nulls_last=True)
            .unique("symbol", keep="last")
            .sort("symbol")
        )

    def _prices(self, kind: str, symbol: str, first: date, last: date, **more: str) -> pl.DataFrame:
        # A ticker of dots alone would otherwise be read as a step in the path.
        ticker = quote(symbol, safe="") if symbol.strip(".") else symbol.replace(".", "%2E")
        params = {"startDate": first, "endDate": last, **more}
        return self.client.get(f"tiingo/{kind}/{ticker}/prices", params, json_rows)


def _actions(bars: pl.DataFrame) -> pl.DataFrame:
    actions = bars.select(pl.col("time").alias("ex_date"), "split", "dividend")
    return actions.filter(pl.any_horizontal(pl.col("split", "dividend").is_not_null())).unique(
        maintain_order=True
    )


def _hours(halves: pl.DataFrame) -> pl.DataFrame:
    """Hours that start on the half hour, as New York's session does."""
    return halves.group_by_dynamic("time", every="1h", offset="30m").agg(
        pl.first("open"),
        pl.max("high"),
        pl.min("low"),
        pl.last("close"),
        pl.when(pl.col("volume").count() > 0).then(pl.sum("volume")).alias("volume"),
    )


def _bulk_rows(body: bytes) -> pl.DataFrame | None:
    if not body.startswith(b"ticker,"):
        return None
    # CSV does not show that it was cut, so a last line without its end is not trusted.
    return pl.read_csv(body[: body.rfind(b"\n") + 1], infer_schema=False)


def _list_rows(body: bytes) -> pl.DataFrame | None:
    try:
        with zipfile.ZipFile(io.BytesIO(body)) as archive:
            return pl.read_csv(archive.read("supported_tickers.csv"), infer_schema=False)
    except (zipfile.BadZipFile, zlib.error):
        return None
