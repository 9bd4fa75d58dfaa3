"""Crypto exchanges, through ccxt: raw bars, without a key."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from difflib import get_close_matches
from typing import Any, ClassVar, TypeVar

import ccxt
import polars as pl
import requests

from tickloft.errors import UsageError
from tickloft.market.intervals import DAY, Interval
from tickloft.market.schema import BAR_VALUES, Shape
from tickloft.sources.vendors import refusals
from tickloft.sources.vendors.base import Account, Offer, Page, Request, Vendor
from tickloft.sources.vendors.replies import reading_reply, reply_error, with_own_host

T = TypeVar("T")

_FIRST_EXCHANGE = date(2010, 7, 1)
_SMALLEST_CAP = 100  # bars in a reply, for an exchange of which ccxt does not say
_WINDOW_BARS = 20_000  # fetched page by page before any of them is stored
_DAY_MS = 86_400_000
_TYPES = {"spot": "crypto", "swap": "perpetual"}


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
                offers[table] = Offer(days=days, rows=rows, drops=None, since=_FIRST_EXCHANGE)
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

    def close(self) -> None:
        self._session.close()

    @staticmethod
    def calendar(symbol: str) -> str | None:
        return "24/7"

    def fetch(self, request: Request) -> Page:
        market = self._market(request.symbol.removeprefix(f"{self.name}:"))
        cap, step = _cap(self._exchange, market), request.length // timedelta(milliseconds=1)
        since, end = request.token or _milliseconds(request.start), _milliseconds(request.end)
        timeframe = self.timeframes[request.shape.table]
        candles = self._call(
            lambda: self._exchange.fetch_ohlcv(market["symbol"], timeframe, since, cap)
        )
        with reading_reply(self.name):
            schema = {"time": pl.Int64, **dict.fromkeys(BAR_VALUES, pl.Float64)}
            rows = pl.DataFrame([candle[:6] for candle in candles], schema, orient="row")
            if rows.null_count().select("time", "open", "high", "low", "close").row(0) != (0,) * 5:
                raise ValueError("a bar has no time or no price")
            if request.shape.dated and (rows["time"] % _DAY_MS != 0).any():
                raise ValueError("its days do not start at midnight UTC; sync 1h bars instead")
        stamps = rows["time"]
        # Some exchanges answer for a window of `cap` bars, so an empty page is not the end.
        following = stamps[-1] + step if len(rows) else since + cap * step
        kept_from = None
        if (
            len(rows)
            and stamps[0] > since
            and self._keeps_only_newest(stamps, market, request, cap)
        ):
            kept_from = datetime.fromtimestamp(stamps[0] / 1000, UTC)
        time = pl.from_epoch("time", "ms").dt.replace_time_zone("UTC")
        return Page(
            rows.filter(stamps < end).with_columns(time.dt.date() if request.shape.dated else time),
            next=following if following < end else None,
            facts={
                "exchange": self.name,
                "currency": market["quote"],
                "type": _TYPES.get(market["type"], market["type"]),
            },
            kept_from=kept_from,
        )

    def _keeps_only_newest(
        self, stamps: pl.Series, market: Any, request: Request, cap: int
    ) -> bool:
        """Whether a reply that starts late does so because older bars are not kept.

        Such an exchange sends one full page that ends in the present, whatever it is asked. A
        market that was quiet, or not yet listed, has a short page or one with more after it.
        """
        if len(stamps) < cap - 1:
            return False
        timeframe, after = self.timeframes[request.shape.table], stamps[-1] + 1
        later = self._call(
            lambda: self._exchange.fetch_ohlcv(market["symbol"], timeframe, after, cap)
        )
        return len(later) <= 1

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
            raise reply_error(self._name, status, reply.content, reply.headers, _refusal)
        return reply


def _is_data(body: bytes) -> bool:
    try:
        parsed = json.loads(body)
    except ValueError:
        return False
    return isinstance(parsed, list) or (isinstance(parsed, dict) and bool(parsed))


def _refusal(status: int, message: str) -> type[refusals.VendorError] | None:
    """418 is a ban for ignoring a limit, and 451 means that the user's country is not served."""
    return refusals.StoppedError if status in (418, 451) else None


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
    """The most bars in one reply."""
    features = (exchange.features or {}).get(market["type"]) or {}
    if market["type"] != "spot":
        features = features.get("inverse" if market.get("inverse") else "linear") or {}
    return int((features.get("fetchOHLCV") or {}).get("limit") or _SMALLEST_CAP)


def _milliseconds(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)
