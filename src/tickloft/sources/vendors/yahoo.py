"""Yahoo Finance, through yfinance: split-adjusted bars with their actions, without a key."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from math import gcd
from typing import Any, ClassVar
from zoneinfo import ZoneInfo

import polars as pl

from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY
from tickloft.market.schema import BAR_VALUES, Shape
from tickloft.sources.vendors import markets
from tickloft.sources.vendors.base import Account, LastTrade, Offer, Page, Request, Vendor
from tickloft.sources.vendors.replies import ACTIONS
from tickloft.sources.vendors.trading_days import calendar_or_clock

# By interval: the days that one request may span, and the days that Yahoo keeps. Each is one
# less than its limit, which counts from the present instant and not from midnight.
_INTRADAY = {"1m": (7, 29), **dict.fromkeys(("2m", "5m", "15m", "30m"), (59, 59)), "1h": (729, 729)}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_COIN = re.compile(r"\w+-(USD[TC]?|EUR|GBP|JPY|CAD|AUD|BTC|ETH)")
_CALENDAR_OF_TYPE = {"CURRENCY": "FX", "FUTURE": "CMES", "CRYPTOCURRENCY": "24/7"}
_TYPES = {"EQUITY": "stock", "MUTUALFUND": "mutual fund", "CRYPTOCURRENCY": "crypto"}
_OPTION_COLUMNS = {
    **{name: name for name in ("bid", "ask", "volume")},
    **{"lastPrice": "close", "openInterest": "open_interest", "impliedVolatility": "iv"},
}
_OFFER: dict[str, Any] = {
    "basis": "splits",
    "with_actions": True,
    "drops": None,
    "mixes_units": True,
}


class Yahoo(Vendor):
    name = "yahoo"
    url = "https://query2.finance.yahoo.com"
    plans: ClassVar = {"free": "10/second, 2000/hour"}  # Yahoo publishes no limit
    offers: ClassVar = {
        "bars_1d": Offer(**_OFFER),
        **{
            f"bars_{interval}": Offer(**_OFFER, days=days, history=history)
            for interval, (days, history) in _INTRADAY.items()
        },
    }
    concurrency = 4
    paces_itself = True

    def __init__(self, account: Account) -> None:
        from tickloft.sources.vendors.yahoo_charts import Charts

        super().__init__(account)
        self._charts = Charts(account)

    def close(self) -> None:
        self._charts.close()

    @staticmethod
    def calendar(symbol: str) -> str | None:
        symbol = symbol.upper()
        if symbol.endswith(("=X", "=F")):
            return "FX" if symbol.endswith("X") else "CMES"
        return "24/7" if _COIN.fullmatch(symbol) else markets.calendar_of(symbol)

    def fetch(self, request: Request) -> Page:
        # A daily bar is stamped in the exchange's zone, which need not be the calendar's.
        margin = timedelta(2 if request.shape.dated else 0)
        frame, chart = self._charts.history(
            request.symbol, request.interval, request.start - margin, request.end + margin
        )
        if frame is None:
            return Page(pl.DataFrame(), ACTIONS.to_frame())
        rows = _rows(frame)
        if request.shape.dated:
            rows = rows.with_columns(time="day")
            rows = rows.filter(pl.col("day").is_between(request.first, request.last))
            rows = rows.filter(pl.col("day").ne_missing(_day_under_way(chart["meta"])))
        elif not _starts_a_bar(rows["time"][-1], request.length):
            rows = rows.head(-1)
        if not request.shape.dated and chart["meta"].get("instrumentType") == "CURRENCY":
            # Yahoo's quotes run on past Friday's close, and would make a Saturday.
            rows = rows.filter(get_calendar("FX").is_open(rows["time"].dt.epoch("ns").to_numpy()))
        facts, trade = _facts(chart["meta"]), _last_trade(chart["meta"])
        return Page(_bars(rows), _actions(rows, chart), facts=facts, last_trade=trade)

    def options(self, symbol: str) -> pl.DataFrame:
        chains = self._charts.chains(symbol)
        return pl.concat(map(_contracts, chains)) if chains else pl.DataFrame()

    def actions(self, symbols: Sequence[str], first: date, last: date) -> pl.DataFrame:
        request = Request.of(symbols[0], Shape.bars(DAY), first, last, calendar_or_clock(None))
        found = self.fetch(request).actions
        assert found is not None
        return found.with_columns(symbol=pl.lit(symbols[0]))


def _rows(frame: Any) -> pl.DataFrame:
    """yfinance's pandas frame, with `time` in UTC and `day` on the exchange's clock."""
    names = [*BAR_VALUES, "dividends", "stock splits", "capital gains"]
    values = frame.reindex(columns=[name.title() for name in names]).to_numpy(float)
    stamps = frame.index.as_unit("us")
    return pl.DataFrame(values, names, orient="row", nan_to_null=True).with_columns(
        time=pl.Series(stamps.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC"),
        day=pl.Series(stamps.tz_localize(None).to_numpy()).dt.date(),
    )


def _contracts(chain: Any) -> pl.DataFrame:
    """One expiry's calls and puts."""
    parts = []
    for side in (side for side in (chain.calls, chain.puts) if side is not None):
        values = side[list(_OPTION_COLUMNS)].to_numpy(float)
        rows = pl.DataFrame(values, list(_OPTION_COLUMNS.values()), orient="row", nan_to_null=True)
        traded = side["lastTradeDate"].dt.tz_convert(None).dt.as_unit("us").to_numpy()
        parts.append(
            rows.with_columns(
                contract=pl.Series(side["contractSymbol"].tolist(), dtype=pl.String),
                last_traded=pl.Series(traded).dt.replace_time_zone("UTC"),
                underlying_price=pl.lit(chain.underlying.get("regularMarketPrice"), pl.Float64),
            )
        )
    return pl.concat(parts)


def _day_under_way(meta: Mapping[str, Any]) -> date | None:
    """The unfinished day of a currency or future, which Yahoo keeps open until midnight."""
    period = meta.get("currentTradingPeriod", {}).get("regular", {})
    if meta.get("instrumentType") not in ("CURRENCY", "FUTURE") or "start" not in period:
        return None
    if not period["start"] <= datetime.now(UTC).timestamp() < period["end"]:
        return None
    return datetime.fromtimestamp(period["end"] - 60, ZoneInfo(meta["exchangeTimezoneName"])).date()


def _starts_a_bar(stamp: datetime, length: timedelta) -> bool:
    """Whether a row is a bar, and not Yahoo's last trade. Sessions open on a quarter hour."""
    return stamp.timestamp() % gcd(length.seconds, 15 * 60) == 0


def _bars(rows: pl.DataFrame) -> pl.DataFrame:
    """Old index rows give 0 for an open, high or low that is not known."""
    no_range = (pl.col("high") == 0) & (pl.col("close") > 0)
    no_open = (pl.col("open") == 0) & (no_range | (pl.col("low") > 0))
    return rows.drop_nulls("close").select(
        "time",
        pl.when(no_open).then(None).otherwise("open").alias("open"),
        *(pl.when(no_range).then(None).otherwise(name).alias(name) for name in ("high", "low")),
        "close",
        "volume",
    )


def _actions(rows: pl.DataFrame, chart: Mapping[str, Any]) -> pl.DataFrame:
    dividend, gain = (pl.col(name).fill_null(0) for name in ("dividends", "capital gains"))
    # A fund's dividend already includes that day's capital gain, unless it is the smaller.
    paid = pl.when(dividend >= gain).then(dividend).otherwise(dividend + gain)
    # yfinance drops the currency of a dividend that is not paid in that of the prices.
    zone = ZoneInfo(chart["meta"]["exchangeTimezoneName"])
    currencies = {
        (_EPOCH + timedelta(seconds=event["date"])).astimezone(zone).date(): event["currency"]
        for event in chart.get("events", {}).get("dividends", {}).values()
        if event.get("currency")
    }
    return rows.select(
        ex_date="day",
        split=pl.col("stock splits").replace(0, None),
        dividend=paid.replace(0, None),
        currency=pl.col("day").replace_strict(currencies, default=None, return_dtype=pl.String),
    ).filter(pl.col("split").is_not_null() | pl.col("dividend").is_not_null())


def _last_trade(meta: Mapping[str, Any]) -> LastTrade | None:
    time, price = meta.get("regularMarketTime"), meta.get("regularMarketPrice")
    return LastTrade(_EPOCH + timedelta(seconds=time), float(price)) if time and price else None


def _facts(meta: Mapping[str, Any]) -> dict[str, str | None]:
    kind = meta.get("instrumentType") or ""
    return {
        "name": meta.get("longName") or meta.get("shortName"),
        "exchange": meta.get("fullExchangeName") or meta.get("exchangeName"),
        "currency": meta.get("currency") or None,
        "type": _TYPES.get(kind, kind.lower()) or None,
        "calendar": _CALENDAR_OF_TYPE.get(kind)
        or markets.CALENDAR_OF_ZONE.get(meta.get("exchangeTimezoneName", "")),
    }
