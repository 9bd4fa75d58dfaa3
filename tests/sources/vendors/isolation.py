"""Keeps every test away from the real vendors, and from the user's keys and request counts."""

import socket

import pytest

KEY = "k3y-that-must-not-leak"


@pytest.fixture(scope="session")
def closed_port():
    """A loopback port that this run holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(autouse=True)
def no_real_vendors(monkeypatch, tmp_path_factory, closed_port):
    for vendor in ("TIINGO", "FMP", "FINNHUB"):
        monkeypatch.setenv(f"TICKLOFT_{vendor}_URL", f"http://127.0.0.1:{closed_port}")
        monkeypatch.setenv(f"{vendor}_API_KEY", KEY)
    monkeypatch.setenv("TICKLOFT_STATE", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("TICKLOFT_ALERTS", raising=False)
