"""Asking yfinance for a chart, so that an outage, an empty range and a revision all show.

yfinance reports most failures as "no prices", and keeps replies in memory. So it is given a
session that judges each reply first, and only good ones reach it.
"""

from __future__ import annotations

import itertools
import re
import threading
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import quote

import yfinance
from curl_cffi import CurlError
from curl_cffi.requests import Session
from yfinance.exceptions import YFException

from tickloft.sources.vendors import refusals
from tickloft.sources.vendors.base import Account
from tickloft.sources.vendors.replies import json_object, reading_reply, reply_error, with_own_host

_CHART = "/v8/finance/chart/"
_OPTIONS = "/v7/finance/options/"
_COOKIE_PAGE = "https://fc.yahoo.com"
_ISIN = re.compile(r"[A-Z]{2}[A-Z0-9]{9}\d")
_TIMEOUT = 30
_ERRORS = {
    "must be within the last|granularity data are allowed": refusals.OutsidePlanError,
    "Too Many Requests": refusals.ThrottledError,
    # A chart needs no login, so these statuses are passing faults of Yahoo's edge servers.
    "^40[134]": refusals.TransientError,
}
_calls = itertools.count(1)


class _NoRowsError(Exception):
    """Yahoo says that it has no bars in the range."""


class Charts:
    def __init__(self, account: Account) -> None:
        self._pacer = account.pacer
        self._session = _Session(account)
        self._hid_exceptions = yfinance.config.debug.hide_exceptions
        yfinance.config.debug.hide_exceptions = False

    def close(self) -> None:
        yfinance.config.debug.hide_exceptions = self._hid_exceptions

    def history(
        self, symbol: str, interval: str, start: datetime, end: datetime
    ) -> tuple[Any, dict[str, Any]]:
        """A pandas frame, or None if nothing traded, and the chart as Yahoo sent it."""
        first, last = int(start.timestamp()), int(end.timestamp())
        params = {
            "period1": first,
            "period2": last,
            "interval": "15m" if interval == "30m" else interval,  # yfinance joins the halves
            "includePrePost": False,
            "events": "div,splits,capitalGains",
        }

        def ask() -> Any:
            return self._ticker(symbol).history(
                start=first,
                end=last,
                interval=interval,
                auto_adjust=False,
                # yfinance caches replies by their arguments, so a timeout that differs each time
                # defeats its cache.
                timeout=_TIMEOUT + next(_calls) / 1e9,
            )

        frame = self._call(symbol, params, ask)
        return (None, {}) if frame is None or frame.empty else (frame, self._session.call.chart)

    def chains(self, symbol: str) -> list[Any]:
        """yfinance's calls, puts and underlying, for each expiry."""
        ticker, call = self._ticker(symbol), partial(self._call, symbol, {})
        chains = (call(partial(ticker.option_chain, day)) for day in call(lambda: ticker.options))
        return [chain for chain in chains if chain.calls is not None]

    def _ticker(self, symbol: str) -> Any:
        if _ISIN.fullmatch(symbol.upper()):  # yfinance would search for it, and take any listing
            raise refusals.NotListedError("it is an ISIN; give Yahoo's ticker, such as SAP.DE")
        return yfinance.Ticker(symbol, self._session)

    def _call(self, symbol: str, params: dict[str, Any], ask: Callable[[], Any]) -> Any:
        def attempt() -> Any:
            self._session.expect(symbol.upper(), params)
            try:
                return ask()
            except _NoRowsError:
                return None
            except (YFException, CurlError) as error:
                raise refusals.TransientError(f"no whole reply from yahoo: {error}") from None
            finally:
                self._session.expect(None, params)

        return self._pacer.retry(attempt)


class _Session(Session):  # type: ignore[type-arg]
    """yfinance has one session for the whole process, so others' requests pass through it too."""

    def __init__(self, account: Account) -> None:
        super().__init__(impersonate="chrome")
        self._account = account
        self._cookie_page: Any = None
        self.call = threading.local()

    def expect(self, symbol: str | None, params: dict[str, Any]) -> None:
        """Say which chart this thread is about to ask yfinance for."""
        self.call.symbol, self.call.params = symbol, params
        self.call.reply, self.call.refused = None, False

    def request(self, method: Any, url: str, **options: Any) -> Any:  # type: ignore[override]
        for_cookie = url == _COOKIE_PAGE
        call, url = self.call, with_own_host(url, self._account.own_url)
        if getattr(call, "symbol", None) is None:
            return super().request(method, url, **options)
        # Where the cookie is not kept, yfinance would ask for it again before each chart.
        if for_cookie and self._cookie_page is not None:
            return self._cookie_page
        path = next((path for path in (_CHART, _OPTIONS) if path in url), None)
        if path is None:  # for a cookie, a crumb or consent
            self._account.pacer.admit(url)
            reply = super().request(method, url, **options)
            self._cookie_page = reply if for_cookie else self._cookie_page
            return reply
        # For a new ticker yfinance first asks for any chart, only to learn its zone. Sending the
        # real request then, and giving its reply twice, halves the requests.
        if call.reply is not None:
            return call.reply
        # yfinance does not quote the symbol, which could otherwise change the path or the query.
        expiry = re.search(r"\?date=\d+$", url) if path == _OPTIONS else None
        url = url.partition(path)[0] + path + quote(call.symbol, safe="=")
        url += expiry[0] if expiry else ""
        if path == _CHART:
            given = options["params"]
            options["params"] = call.params | {key: given[key] for key in given.keys() & {"crumb"}}
        self._account.pacer.admit(f"{url} {call.params}")
        reply = super().request(method, url, **options)
        if reply.status_code == 401 and not call.refused:
            call.refused, self._cookie_page = True, None  # yfinance asks again with a new crumb
        elif path == _OPTIONS:
            if reply.status_code != 200 or not json_object(reply.content, "optionChain"):
                raise _error(reply)
        elif "//consent.yahoo.com/" not in reply.url:  # a form, which yfinance fills in
            call.chart, call.reply = _judged(reply), reply
        return reply


def _judged(reply: Any) -> dict[str, Any]:
    """A chart that has bars. Any other reply is raised as what it means."""
    document = json_object(reply.content, "chart")
    chart = document["chart"] if document and isinstance(document["chart"], dict) else {}
    reason = str(chart.get("error") or "")
    if "Data doesn't exist for startDate" in reason:
        raise _NoRowsError
    if "No data found" in reason:
        raise refusals.NotListedError(
            "yahoo does not know it; check its spelling, or if it has changed its ticker or "
            "stopped trading, `rename` or `delist` it"
        )
    if reply.status_code == 200 and chart.get("result") and not reason:
        with reading_reply("yahoo"):
            (result,) = chart["result"]
            if not result.get("timestamp") and not any(result["indicators"]["quote"][0].values()):
                raise _NoRowsError
            return dict(result)
    raise _error(reply)


def _error(reply: Any) -> refusals.VendorError:
    return reply_error("yahoo", reply.status_code, reply.content, reply.headers, _ERRORS)
