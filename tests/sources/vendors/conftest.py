import os
from contextlib import ExitStack

import pytest

from tests.sources.vendors.market import Market
from tests.sources.vendors.simulated import SIMULATED
from tickloft.sources.vendors import http
from tickloft.sources.vendors.registry import connect as connect_to


@pytest.fixture
def market():
    return Market()


@pytest.fixture
def serve(market, monkeypatch, no_real_vendors):
    """Start a simulated vendor, and point the client at it."""
    monkeypatch.setattr(http, "FIRST_BACKOFF", 0.0002)
    with ExitStack() as servers:

        def start(name):
            server = servers.enter_context(SIMULATED[name](market))
            monkeypatch.setenv(f"TICKLOFT_{name.upper()}_URL", server.url)
            return server

        yield start


@pytest.fixture
def connect(serve):
    """Start a simulated vendor, and give it with a client of it."""
    with ExitStack() as clients:

        def start(name, plan="9999/second"):
            server = serve(name)
            return server, clients.enter_context(connect_to(name, os.environ, plan))

        yield start
