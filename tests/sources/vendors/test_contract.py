"""How the built-in vendors treat odd replies. tests/sync runs the public contract."""

import logging
import traceback
from dataclasses import replace

import polars as pl
import pytest

from tests.sources.vendors.isolation import KEY
from tests.sources.vendors.market import day
from tests.sources.vendors.server import Reply, Server, cut_short, dropped
from tickloft.market.calendars import get_calendar
from tickloft.market.schema import Shape
from tickloft.sources.vendors import asking, refusals
from tickloft.sources.vendors.base import Request
from tickloft.sources.vendors.registry import vendor_named

KEYED = ("tiingo", "fmp", "finnhub", "alpaca")
FIRST, LAST = day("2024-06-03"), day("2024-06-05")
BARS = [(n, t) for n in KEYED for t in vendor_named(n).offers if t.startswith("bars_")]
keyed = pytest.mark.parametrize("name", KEYED)
every_vendor = pytest.mark.parametrize("name", [*KEYED, "yahoo"])


def asked(server):
    return getattr(server, "charts", server.calls)


def fetch(vendor, symbol="AAA", table="bars_1d", first=FIRST, last=LAST):
    request = Request.of(symbol, Shape.of_table(table), first, last, get_calendar("XNYS"))
    return asking.all_pages(vendor, request, get_calendar("XNYS"))


@pytest.fixture(autouse=True)
def company(market):
    return market.add("AAA")


@pytest.mark.parametrize(("name", "table"), BARS)
def test_a_closed_day_gives_no_rows_but_the_same_columns(connect, name, table):
    shape, holiday = Shape.of_table(table), day("2024-05-27")
    rows = fetch(connect(name)[1], "AAA", table, holiday, holiday).rows
    assert rows.is_empty()
    assert rows.schema == {"time": shape.time_type, **dict.fromkeys(shape.values, pl.Float64)}


@every_vendor
def test_passing_faults_are_retried(connect, market, name):
    server, vendor = connect(name)
    faults = [dropped, cut_short, lambda _: server.error_under_200, lambda _: Reply("", 502)]
    server.fault = lambda call, reply: faults and faults.pop()(reply)
    assert fetch(vendor).rows.rows() == market.daily("AAA", FIRST, LAST)
    assert len(asked(server)) == 5


@every_vendor
@pytest.mark.parametrize("status", [429, 200])
def test_a_limit_that_lasts_stops_all_requests(connect, name, status):
    server, vendor = connect(name)
    server.fault = lambda *_: replace(server.throttled, status=status)
    for _ in range(2):
        with pytest.raises(refusals.QuotaSpentError):
            fetch(vendor)
        assert len(asked(server)) == 8


@keyed
def test_a_bad_key_stops_at_once(connect, monkeypatch, name):
    monkeypatch.setenv(vendor_named(name).keys[0].split()[0], "another-key")
    server, vendor = connect(name)
    with pytest.raises(refusals.StoppedError, match="Invalid"):
        fetch(vendor)
    assert len(asked(server)) == 1


@keyed
def test_what_the_plan_lacks_is_not_retried_and_stops_nothing(connect, name):
    server, vendor = connect(name)
    server.script = [server.outside_plan]
    with pytest.raises(refusals.OutsidePlanError):
        fetch(vendor)
    assert len(fetch(vendor).rows) == 3


@every_vendor
@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"None", b"null", b"{}", b"\xff\xfe", b"[1, 2]", b"[{}]", b"[null]", b"[[]]"),
        b'[{"day": "2024-06-03", "price": 1}]',
        b'{"s": "ok"}',
        b'{"s": "later"}',
        *(b'{"bars": {}}', b'{"chart": null}', b'{"chart": {"result": [{}], "error": null}}'),
        b'{"s": "ok", "t": [1, 2], "o": [1], "h": [1], "l": [1], "c": [1, 2], "v": [1]}',
    ],
)
def test_a_reply_that_is_not_recognised_is_an_error(connect, name, body):
    server, vendor = connect(name)
    server.fault = lambda *_: Reply(body)
    with pytest.raises(refusals.VendorError, match=name):
        fetch(vendor)


@every_vendor
def test_a_price_that_is_not_a_number_is_an_error(connect, company, name):
    server, vendor = connect(name)
    close = str(company.bar(FIRST)[3]).encode()
    server.fault = lambda _, reply: Reply(reply.content.replace(close, b'"n/a"'))
    with pytest.raises(refusals.VendorError, match="not understood"):
        fetch(vendor)


@keyed
def test_repeated_rows_are_one_bar_unless_they_differ(connect, market, name):
    server, vendor = connect(name)
    bars = market.daily("AAA", FIRST, LAST)
    market.daily = lambda *_: [*bars, bars[0]]
    assert fetch(vendor).rows.rows() == bars
    market.daily = lambda *_: [*bars, (*bars[0][:-1], 7)]
    with pytest.raises(refusals.VendorError, match="different bars for 2024-06-03"):
        fetch(vendor)
    assert len(asked(server)) == 2


@pytest.mark.parametrize("name", ["tiingo", "fmp", "finnhub"])
@pytest.mark.parametrize("symbol", ["FYAI X", "ALX:AU", "A/B", "A&B=C", "A?B#C", "^X", "..", "NA"])
def test_an_odd_ticker_reaches_the_vendor_as_spelt(connect, market, name, symbol):
    market.add(symbol)
    rows = fetch(connect(name)[1], symbol).rows
    assert rows.rows() == market.daily(symbol, FIRST, LAST)


@keyed
def test_the_key_is_in_no_log_error_or_redirected_request(connect, caplog, name):
    caplog.set_level(logging.DEBUG)
    server, vendor = connect(name)
    with Server(lambda _: Reply(f"no key like {KEY}", 400)) as other:
        moved = {"Location": f"{other.url}/moved?apikey={KEY}&page=2"}
        server.fault = lambda *_: Reply("", 307, moved)
        with pytest.raises(refusals.VendorError, match=r"no key like \*\*\*") as raised:
            fetch(vendor)
    assert [call.query for call in other.calls] == [{"page": "2"}]
    assert "HTTP Request" in caplog.text
    seen = [caplog.text, repr(other.calls), *traceback.format_exception(raised.value)]
    assert KEY not in "".join(seen)
