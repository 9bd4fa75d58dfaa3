"""Keeps every test away from the real vendors, and from the user's keys and request counts."""

import os
import socket
import sys
import tempfile
from urllib.parse import urlsplit

import pytest

KEY = "k3y-that-must-not-leak"
SECRET = "s3cret-that-must-not-leak"


@pytest.fixture(scope="session")
def closed_port():
    """A loopback port that this run holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(scope="session")
def states(tmp_path_factory):
    """Holds each test's state. pytest would list all earlier folders to number another."""
    return tmp_path_factory.mktemp("states")


@pytest.fixture(autouse=True)
def no_real_vendors(monkeypatch, states, closed_port):
    for vendor in ("TIINGO", "FMP", "FINNHUB"):
        monkeypatch.setenv(f"{vendor}_API_KEY", KEY)
    for vendor in ("TIINGO", "FMP", "FINNHUB", "YAHOO", "ALPACA", *map(str.upper, EXCHANGES)):
        monkeypatch.setenv(f"TICKLOFT_{vendor}_URL", f"http://127.0.0.1:{closed_port}")
    for vendor in ("BINANCE", "COINBASE", "ALPACA", "FINNHUB"):
        monkeypatch.setenv(f"TICKLOFT_{vendor}_STREAM_URL", f"ws://127.0.0.1:{closed_port}")
    monkeypatch.setenv("TICKLOFT_COINBASE_URL", f"http://127.0.0.1:{closed_port}")
    monkeypatch.setenv("APCA_API_KEY_ID", KEY)
    monkeypatch.setenv("APCA_API_SECRET_KEY", SECRET)
    monkeypatch.setenv("TICKLOFT_STATE", tempfile.mkdtemp(dir=states))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("TICKLOFT_ALERTS", raising=False)


EXCHANGES = ("kraken", "binance", "coinbaseexchange", "okx", "mexc", "gemini", "bitmex")


def confine_libraries(monkeypatch, name):
    """Stop, before it is sent, any request of this vendor's library that would leave loopback.

    Gives the list of such addresses, which must stay empty.
    """
    strays = []

    def confine(owner, method, url_of):
        send = getattr(owner, method)

        def checked(*args, **options):
            if urlsplit(url := url_of(*args, **options)).hostname != "127.0.0.1":
                strays.append(url)
                raise SystemExit(f"a request would have gone to {url}")
            return send(*args, **options)

        monkeypatch.setattr(owner, method, checked)

    if name == "yahoo":
        curl, yfinance = map(_required, ("curl_cffi.requests", "yfinance"))
        confine(curl.Session, "request", lambda _, method, url, **__: url)
        yfinance.set_tz_cache_location(os.environ["TICKLOFT_STATE"])
    if name in EXCHANGES:
        _required("ccxt")
        confine(sys.modules["requests"].Session, "send", lambda _, request, **__: request.url)
    return strays


def _required(module):
    if os.environ.get("TICKLOFT_REQUIRE_ALL"):
        __import__(module)
    return pytest.importorskip(module)
