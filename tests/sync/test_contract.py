"""The public contract, run on each built-in vendor and on a plug-in in a package of its own."""

import shutil
import sys
from pathlib import Path

import pytest

import tickloft
from tests.sources.vendors.market import at, day
from tickloft import testing
from tickloft.market.intervals import Interval
from tickloft.sources.vendors.registry import vendor_named


class Simulated(testing.VendorContract):
    symbol, calendar, plan = "AAA", "XNYS", "9999/second"
    first, last = day("2024-03-07"), day("2024-03-12")
    intervals = ("1d", "5m")

    @pytest.fixture(autouse=True)
    def served(self, market, serve):
        self.market, market.now = market, at("2024-03-16 05:00")
        market.add(self.symbol, calendar=self.calendar, listed=day("2024-03-01"))
        serve(self.vendor)

    def expected(self, interval):
        if interval == "1d":
            return self.market.daily(self.symbol, self.first, self.last)
        minutes = Interval.parse(interval).nanoseconds // (60 * 10**9)
        return self.market.intraday(self.symbol, minutes, self.first, self.last)


class TestTiingo(Simulated):
    vendor = "tiingo"


class TestFmp(Simulated):
    vendor = "fmp"


class TestFinnhub(Simulated):
    vendor = "finnhub"


class TestAlpaca(Simulated):
    vendor = "alpaca"


class TestYahoo(Simulated):
    vendor = "yahoo"


class TestKraken(Simulated):
    vendor, symbol, calendar, intervals = "kraken", "BTC/USD", "24/7", ("1d", "1h")


class TestBinance(Simulated):
    vendor, symbol, calendar = "binance", "BTC/USDT:USDT", "24/7"


class TestCoinbase(Simulated):
    vendor, symbol, calendar = "coinbaseexchange", "BTC/USD", "24/7"


TOY = '''
from datetime import UTC, datetime, timedelta

import polars as pl

from tickloft import NotListedError, Offer, Page, Vendor


class Toy(Vendor):
    """Each reply has only the first 20 hours that were asked for."""

    name = "toy"
    offers = {"bars_1h": Offer(drops=DROPS)}
    plans = {"any": "9999/second"}
    calendar = staticmethod(lambda symbol: "24/7")
    failures = [ConnectionError("the line dropped")]

    def fetch(self, request):
        if self.failures:
            raise self.failures.pop()
        if request.symbol != "TOY":
            raise NotListedError("toy has no such symbol")
        hours = pl.datetime_range(request.start, request.end, "1h", closed="left", eager=True)
        price = pl.col("time").dt.hour() + 100
        rows = hours.head(20).to_frame("time")
        return Page(rows.with_columns(open=price, high=price, low=price, close=price))
'''


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a package and its entry point where an installer would."""

    def installed(drops='"newest"', place="toy_vendor:Toy"):
        (site := tmp_path / "site").mkdir()
        (site / "toy_vendor.py").write_text(TOY.replace("DROPS", drops))
        (about := site / "toy_vendor-1.dist-info").mkdir()
        (about / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-vendor\nVersion: 1\n")
        (about / "entry_points.txt").write_text(f"[tickloft.vendors]\ntoy = {place}\n")
        monkeypatch.syspath_prepend(site)

    yield installed
    sys.modules.pop("toy_vendor", None)
    vendor_named.cache_clear()


class TestPlugIn(testing.VendorContract):
    vendor, symbol = "toy", "TOY"
    first, last = day("2024-03-07"), day("2024-03-12")

    @pytest.fixture(autouse=True)
    def installed(self, install, monkeypatch):
        monkeypatch.setattr("tickloft.sources.vendors.pacing.FIRST_BACKOFF", 0.001)
        install()


def test_a_plug_in_that_is_gone_fails_only_its_own_job(install, loft, market, serve, tmp_path):
    install(), serve("tiingo"), market.add("AAA")
    loft.sync("toy", "TOY", "2024-06-07", interval="1h")
    loft.sync("tiingo", "AAA")
    shutil.rmtree(tmp_path / "site")
    vendor_named.cache_clear()
    with pytest.raises(tickloft.SyncFailedError, match="'toy' is not known") as raised:
        loft.sync()
    assert [outcome.ok for outcome in raised.value.report.outcomes] == [False, True]


def test_the_contract_finds_a_cap_that_is_not_declared(install, tmp_path):
    install(drops="None")
    with pytest.raises(AssertionError, match="is a cap or a zone not declared"):
        TestPlugIn().test_bars_are_stored_whole_and_fit_their_calendar(tmp_path)


@pytest.mark.parametrize(
    ("place", "cause"),
    [("toy_vendor:Tot", "cannot be loaded"), ("toy_vendor:pl", "not a subclass")],
)
def test_a_broken_plug_in_is_named(install, loft, place, cause):
    install(place=place)
    with pytest.raises(tickloft.UsageError, match=f"the plug-in toy .* {cause}"):
        loft.sync("toy", "TOY")


@pytest.mark.parametrize(("name", "extra"), [("yahoo", "yahoo"), ("kraken", "ccxt")])
def test_a_missing_extra_is_named(loft, monkeypatch, name, extra):
    vendor_named.cache_clear()
    Path("tickloft.toml").unlink()
    monkeypatch.setattr("tickloft.sources.vendors.registry.find_spec", lambda _: None)
    with pytest.raises(tickloft.UsageError, match=rf"pip install '\.\[{extra}\]'"):
        loft.sync(name, "AAA")
