"""Crypto exchanges, through ccxt: raw bars, without a key."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from functools import partial
from typing import Any, ClassVar, TypeVar

import ccxt
import polars as pl
import requests

from tickloft.errors import UsageError
from tickloft.market.intervals import DAY, Interval
from tickloft.market.schema import BAR_VALUES, PRICES, Shape
from tickloft.sources.vendors import refusals
from tickloft.sources.vendors.base import Account, Offer, Page, Request, Vendor
from tickloft.sources.vendors.candle_pages import FIRST_EXCHANGE, SMALLEST_CAP, Candle, Pager
from tickloft.sources.vendors.replies import json_value, reading_reply, reply_error, with_own_host

T = TypeVar("T")

_FIRST_DAY = datetime.fromtimestamp(FIRST_EXCHANGE / 1000, UTC).date()
_WINDOW_BARS = 20_000  # fetched page by page before any of them is stored
_KEPT_BARS = {"kraken": 720}  # how many of its newest bars an exchange documents that it keeps
_DAY_MS = 86_400_000
_TYPES = {"spot": "crypto", "swap": "perpetual"}
# 418 is a ban for ignoring a limit, and 451 means that the user's country is not served.
_ERRORS = {"^418|^451": refusals.StoppedError}


def exchange_named(name: str) -> type[Vendor]:
    """A vendor class for one of ccxt's exchanges."""
    exchange = getattr(ccxt, name)()
    if not exchange.has.get("fetchOHLCV"):
        raise UsageError(f"{name} serves no bars")
    offers, timeframes = {}, {}
    for timeframe in exchange.timeframes or ():
        with suppress(UsageError):  # such as 1M, which is a month
            interval = Interval.parse(timeframe)
            if interval.intraday or interval == DAY:
                table = Shape.bars(interval).table
                days = max(_WINDOW_BARS * exchange.parse_timeframe(timeframe) // 86_400, 1)
                rows = _cap(exchange, {"type": "spot"})
                offers[table] = Offer(days=days, rows=rows, drops=None, since=_FIRST_DAY)
                timeframes[table] = timeframe
    plans = {"public": f"{max(int(60_000 / exchange.rateLimit), 1)}/minute"}
    members = {"name": name, "offers": offers, "plans": plans, "timeframes": timeframes}
    return type(name.title(), (Exchange,), members)


class Exchange(Vendor):
    """A crypto exchange. It has one thread, since ccxt's own pacing works only with one."""

    timeframes: ClassVar[dict[str, str]]  # ccxt's spelling of each table's interval
    paces_itself = True
    is_venue = True

    def __init__(self, account: Account) -> None:
        super().__init__(account)
        self._session = _Session(self.name, account)
        self._exchange = getattr(ccxt, self.name)(
            {"session": self._session, "enableRateLimit": not account.own_limits, "timeout": 30_000}
        )
        # ccxt trims a reply to what was asked, which would hide that an exchange ignored it.
        self._exchange.filter_by_since_limit = lambda rows, *_, **__: rows
        self._pagers: dict[tuple[str, str], Pager] = {}

    def close(self) -> None:
        self._session.close()

    @staticmethod
    def calendar(symbol: str) -> str | None:
        return "24/7"

    def fetch(self, request: Request) -> Page:
        market = self._market(request.symbol.removeprefix(f"{self.name}:"))
        timeframe = self.timeframes[request.shape.table]
        if (series := (market["symbol"], timeframe)) not in self._pagers:
            step = request.length // timedelta(milliseconds=1)
            ask = partial(self._candles, *series)
            self._pagers[series] = Pager(
                ask, step, _cap(self._exchange, market), _KEPT_BARS.get(self.name, 0)
            )
        span = _milliseconds(request.start), _milliseconds(request.end)
        candles, kept_from = self._pagers[series].between(*span)
        schema = {"time": pl.Int64, **dict.fromkeys(BAR_VALUES, pl.Float64)}
        rows = pl.DataFrame([candle[:6] for candle in candles], schema, orient="row")
        if rows.null_count().select(PRICES).row(0) != (0,) * len(PRICES):
            raise ValueError("a bar has no price")
        if request.shape.dated and (rows["time"] % _DAY_MS != 0).any():
            raise ValueError("its days do not start at midnight UTC; sync 1h bars instead")
        time = pl.from_epoch("time", "ms").dt.replace_time_zone("UTC")
        return Page(
            rows.with_columns(time.dt.date() if request.shape.dated else time),
            facts={
                "exchange": self.name,
                "currency": market["quote"],
                "type": _TYPES.get(market["type"], market["type"]),
            },
            kept_from=datetime.fromtimestamp(kept_from / 1000, UTC) if kept_from else None,
        )

    def _candles(self, symbol: str, timeframe: str, since: int, count: int) -> list[Candle]:
        return list(self._call(lambda: self._exchange.fetch_ohlcv(symbol, timeframe, since, count)))

    def _market(self, symbol: str) -> Any:
        """Only ccxt's own spelling is taken: an exchange may use one id for spot and futures."""
        try:
            markets = self._call(self._exchange.load_markets)
        except refusals.TransientError as error:  # every symbol needs the list of markets
            raise refusals.StoppedError(f"{self.name} seems to be down: {error}") from None
        if symbol not in markets:
            near = get_close_matches(symbol.upper(), markets)
            hint = f"did you mean {' or '.join(near)}?" if near else "write it as BTC/USD"
            raise refusals.NotListedError(f"{self.name} has no such market; {hint}")
        return markets[symbol]

    def _call(self, ask: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                with reading_reply(self.name):
                    return ask()
            except ccxt.BaseError as error:
                raise _error_kind(error)(" ".join(str(error).split())[:300]) from None

        return self.pacer.retry(attempt)


class _Session(requests.Session):
    """Counts ccxt's requests, and stops replies that it would read as having no bars."""

    def __init__(self, name: str, account: Account) -> None:
        super().__init__()
        self._name, self._account = name, account

    def request(self, method: Any, url: Any, *more: Any, **options: Any) -> requests.Response:
        url = with_own_host(url, self._account.own_url)
        self._account.pacer.admit(url)
        try:
            reply = super().request(method, url, *more, **options)
        except requests.RequestException as error:
            raise refusals.TransientError(f"no whole reply from {self._name}: {error}") from None
        status = reply.status_code
        if status in (418, 429, 451) or status >= 500 or (reply.ok and not _is_data(reply.content)):
            raise reply_error(self._name, status, reply.content, reply.headers, _ERRORS)
        return reply


def _is_data(body: bytes) -> bool:
    parsed = json_value(body)
    return isinstance(parsed, list) or (isinstance(parsed, dict) and bool(parsed))


def _error_kind(error: Exception) -> type[refusals.VendorError]:
    if isinstance(error, ccxt.RateLimitExceeded | ccxt.DDoSProtection):
        return refusals.ThrottledError
    if isinstance(error, ccxt.OperationFailed):  # which includes every fault of the network
        return refusals.TransientError
    if isinstance(error, ccxt.AuthenticationError):
        return refusals.StoppedError
    if isinstance(error, ccxt.BadSymbol):
        return refusals.NotListedError
    # Some exchanges refuse a start that is too long ago. Paging then finds how far back they go.
    return refusals.OutsidePlanError if isinstance(error, ccxt.BadRequest) else refusals.VendorError


def _cap(exchange: Any, market: Any) -> int:
    """ccxt's figure for the most bars in one reply. It is only how many are asked for."""
    features = (exchange.features or {}).get(market["type"]) or {}
    if market["type"] != "spot":
        features = features.get("inverse" if market.get("inverse") else "linear") or {}
    return int((features.get("fetchOHLCV") or {}).get("limit") or SMALLEST_CAP)


def _milliseconds(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)
