"""What every vendor must do. A new one joins by being in VENDORS and SIMULATED."""

import logging
import traceback
from dataclasses import replace

import polars as pl
import pytest

from tests.sources.vendors.isolation import KEY
from tests.sources.vendors.market import day
from tests.sources.vendors.server import Reply, Server, cut_short, dropped
from tickloft.market.schema import Shape
from tickloft.sources.vendors import refusals
from tickloft.sources.vendors.base import Request
from tickloft.sources.vendors.registry import VENDORS

DAILY = Request("AAA", Shape.of_table("bars_1d"), day("2024-06-03"), day("2024-06-05"), "UTC")
BARS = [(n, t) for n, vendor in VENDORS.items() for t in vendor.offers if t.startswith("bars_")]
every_vendor = pytest.mark.parametrize("name", VENDORS)


@pytest.fixture(autouse=True)
def company(market):
    return market.add("AAA")


@pytest.mark.parametrize(("name", "table"), BARS)
def test_bars_are_the_truth_on_the_stated_basis_across_a_clock_change(
    connect, market, company, name, table
):
    company.splits[day("2024-05-01")] = 2
    _, vendor = connect(name)
    shape, first, last = Shape.of_table(table), day("2024-03-08"), day("2024-03-11")
    if vendor.offers[table].days == 3:
        first = day("2024-03-09")
    rows = vendor.fetch(Request("AAA", shape, first, last, "America/New_York")).rows
    if shape.dated:
        truth = market.daily("AAA", first, last)
    else:
        truth = market.intraday("AAA", shape.interval.nanoseconds // (60 * 10**9), first, last)
    if vendor.offers[table].basis == "splits":
        truth = [(t, *(p / 2 for p in prices), v * 2) for t, *prices, v in truth]
    assert truth and rows.rows() == truth
    assert rows.schema == {"time": shape.time_type, **dict.fromkeys(shape.values, pl.Float64)}


@pytest.mark.parametrize(("name", "table"), BARS)
def test_a_closed_day_gives_no_rows_but_the_same_columns(connect, name, table):
    shape, holiday = Shape.of_table(table), day("2024-05-27")
    rows = connect(name)[1].fetch(Request("AAA", shape, holiday, holiday, "America/New_York")).rows
    assert rows.is_empty()
    assert rows.schema == {"time": shape.time_type, **dict.fromkeys(shape.values, pl.Float64)}


@every_vendor
def test_passing_faults_are_retried(connect, market, name):
    server, vendor = connect(name)
    faults = [dropped, cut_short, lambda _: server.error_under_200, lambda _: Reply("", 502)]
    server.fault = lambda call, reply: faults and faults.pop()(reply)
    assert vendor.fetch(DAILY).rows.rows() == market.daily("AAA", DAILY.first, DAILY.last)
    assert len(server.calls) == 5


@every_vendor
@pytest.mark.parametrize("status", [429, 200])
def test_a_limit_that_lasts_stops_all_requests(connect, name, status):
    server, vendor = connect(name)
    server.fault = lambda *_: replace(server.throttled, status=status)
    for _ in range(2):
        with pytest.raises(refusals.QuotaSpentError):
            vendor.fetch(DAILY)
        assert len(server.calls) == 8


@every_vendor
def test_a_bad_key_stops_at_once(connect, monkeypatch, name):
    monkeypatch.setenv(f"{name.upper()}_API_KEY", "another-key")
    server, vendor = connect(name)
    with pytest.raises(refusals.StoppedError, match="Invalid"):
        vendor.fetch(DAILY)
    assert len(server.calls) == 1


@every_vendor
def test_what_the_plan_lacks_is_not_retried_and_stops_nothing(connect, name):
    server, vendor = connect(name)
    server.script = [server.outside_plan]
    with pytest.raises(refusals.OutsidePlanError):
        vendor.fetch(DAILY)
    assert len(vendor.fetch(DAILY).rows) == 3


@every_vendor
@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"None", b"null", b"{}", b"\xff\xfe", b"[1, 2]", b"[{}]", b"[null]", b"[[]]"),
        b'[{"day": "2024-06-03", "price": 1}]',
        b'{"s": "ok"}',
        b'{"s": "later"}',
        b'{"s": "ok", "t": [1, 2], "o": [1], "h": [1], "l": [1], "c": [1, 2], "v": [1]}',
    ],
)
def test_a_reply_that_is_not_recognised_is_an_error(connect, name, body):
    server, vendor = connect(name)
    server.fault = lambda *_: Reply(body)
    with pytest.raises(refusals.VendorError, match=name):
        vendor.fetch(DAILY)


@every_vendor
def test_a_price_that_is_not_a_number_is_an_error(connect, company, name):
    server, vendor = connect(name)
    close = str(company.bar(DAILY.first)[3]).encode()
    server.fault = lambda _, reply: Reply(reply.content.replace(close, b'"n/a"'))
    with pytest.raises(refusals.VendorError, match="not understood"):
        vendor.fetch(DAILY)


@every_vendor
def test_repeated_rows_are_one_bar_unless_they_differ(connect, market, name):
    server, vendor = connect(name)
    bars = market.daily("AAA", DAILY.first, DAILY.last)
    market.daily = lambda *_: [*bars, bars[0]]
    assert vendor.fetch(DAILY).rows.rows() == bars
    market.daily = lambda *_: [*bars, (*bars[0][:-1], 7)]
    with pytest.raises(refusals.VendorError, match="different bars for 2024-06-03"):
        vendor.fetch(DAILY)
    assert len(server.calls) == 2


@every_vendor
@pytest.mark.parametrize("symbol", ["FYAI X", "ALX:AU", "A/B", "A&B=C", "A?B#C", "^X", "..", "NA"])
def test_an_odd_ticker_reaches_the_vendor_as_spelt(connect, market, name, symbol):
    market.add(symbol)
    rows = connect(name)[1].fetch(replace(DAILY, symbol=symbol)).rows
    assert rows.rows() == market.daily(symbol, DAILY.first, DAILY.last)


@every_vendor
def test_the_key_is_in_no_log_error_or_redirected_request(connect, caplog, name):
    caplog.set_level(logging.DEBUG)
    server, vendor = connect(name)
    with Server(lambda _: Reply(f"no key like {KEY}", 400)) as other:
        moved = {"Location": f"{other.url}/moved?apikey={KEY}&page=2"}
        server.fault = lambda *_: Reply("", 307, moved)
        with pytest.raises(refusals.VendorError, match=r"no key like \*\*\*") as raised:
            vendor.fetch(DAILY)
    assert [call.query for call in other.calls] == [{"page": "2"}]
    assert "HTTP Request" in caplog.text
    seen = [caplog.text, repr(other.calls), *traceback.format_exception(raised.value)]
    assert KEY not in "".join(seen)
