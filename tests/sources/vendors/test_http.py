import os
import time
from dataclasses import replace
from email.utils import formatdate

import pytest

from tests.sources.vendors.isolation import KEY
from tests.sources.vendors.market import day
from tests.sources.vendors.server import Reply, dropped
from tests.sources.vendors.test_contract import fetch
from tickloft.errors import UsageError
from tickloft.sources.vendors import http, pacing, refusals, registry
from tickloft.sources.vendors.rate_limits import Limiter, parse_limits, seconds_needed

MAY = day("2024-05-01")


@pytest.fixture(autouse=True)
def company(market):
    return market.add("AAA")


def test_a_quota_holds_across_runs(serve):
    server = serve("fmp")
    for _ in range(3):
        with registry.connect("fmp", os.environ, "3/day") as vendor:
            fetch(vendor)
    with (
        registry.connect("fmp", os.environ, "3/day") as vendor,
        pytest.raises(
            refusals.QuotaSpentError, match=r"3/day is spent; sync again in 24\.\d hours"
        ),
    ):
        fetch(vendor)
    assert len(server.calls) == 3


def test_two_users_of_a_key_share_its_allowance(tmp_path):
    one, two = (Limiter("x", parse_limits("9/hour, 3/minute"), tmp_path / "log") for _ in "12")
    assert [one.take(), two.take(), one.take()] == [0, 0, 0]
    assert 0 < two.take() <= 61
    one.close()
    two.close()


def test_time_needed_follows_the_tightest_limit():
    limits = parse_limits("50/hour, 1000/day")
    assert [seconds_needed(limits, n) for n in (0, 50, 51, 1001)] == [0, 0, 3600, 86_400]


@pytest.mark.parametrize("plan", ["gold", "0/minute", "5/week", "5/day, 6/day", "5/minute,"])
def test_a_plan_that_is_not_understood_is_refused(plan):
    with pytest.raises(UsageError, match="300/minute"):
        registry.limits_of(registry.vendor_named("fmp"), plan)


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(connect, monkeypatch, as_date):
    server, vendor = connect("fmp")
    pauses = []
    monkeypatch.setattr(vendor.pacer, "pause", pauses.append)
    after = formatdate(time.time() + 600, usegmt=True) if as_date else "600"
    server.script = [replace(server.throttled, headers={"Retry-After": after})]
    assert len(fetch(vendor).rows) == 3
    assert 500 < max(pauses) <= 600


def test_a_long_retry_after_ends_the_run(connect):
    server, vendor = connect("fmp")
    server.script = [replace(server.throttled, headers={"Retry-After": "40000"})]
    with pytest.raises(refusals.QuotaSpentError):
        fetch(vendor)
    assert len(server.calls) == 1


def test_a_reply_that_is_late_is_asked_for_again(connect, monkeypatch):
    monkeypatch.setattr(http, "TIMEOUT", 0.2)
    server, vendor = connect("fmp")
    server.fault = lambda *_: time.sleep(0.5 if len(server.calls) == 1 else 0)
    assert len(fetch(vendor).rows) == 3
    assert len(server.calls) > 1


def test_an_outage_ends_the_run(connect, monkeypatch):
    monkeypatch.setattr(pacing, "_OUTAGE", 2 / 24)
    server, vendor = connect("fmp")
    server.fault = lambda *_: Reply("", 503)
    for error in (refusals.TransientError, refusals.TransientError, refusals.StoppedError):
        with pytest.raises(error):
            fetch(vendor)
    assert len(server.calls) == 10


def test_a_redirect_that_embeds_the_key_is_not_followed(connect):
    server, vendor = connect("finnhub")
    server.fault = lambda *_: Reply("", 302, {"Location": f"{server.storage.url}/{KEY}/x"})
    with pytest.raises(refusals.VendorError, match="holds the key"):
        fetch(vendor)
    assert not server.storage.calls


def test_the_key_comes_from_the_environment_before_dotenv(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("FMP_API_KEY=saved\n")
    assert registry.environment(tmp_path)["FMP_API_KEY"] == KEY
    monkeypatch.delenv("FMP_API_KEY")
    assert registry.environment(tmp_path)["FMP_API_KEY"] == "saved"


@pytest.mark.parametrize(
    ("variable", "value"),
    [("FMP_API_KEY", ""), ("FMP_API_KEY", "two\nlines"), ("TICKLOFT_FMP_URL", "127.0.0.1")],
)
def test_a_bad_variable_is_named(variable, value):
    with pytest.raises(UsageError, match=variable):
        registry.connect("fmp", {**os.environ, variable: value}).__enter__()


def test_a_download_survives_any_number_of_drops_that_make_progress(connect, tmp_path):
    server, vendor = connect("finnhub")
    storage = server.storage
    storage.fault = lambda _, reply: len(storage.calls) < 9 and dropped(reply)
    assert vendor.archive("us", MAY, tmp_path).read_bytes() == server.archive(2024, 5)
    assert ["Range" in call.headers for call in storage.calls] == [False] + [True] * 8
    assert KEY not in repr(storage.calls)
    assert [path.name for path in tmp_path.iterdir()] == ["us_trade_2024-05.tar"]


@pytest.mark.parametrize("changed", [False, True])
def test_a_later_run_resumes_a_download_unless_the_file_changed(connect, market, tmp_path, changed):
    server, vendor = connect("finnhub")
    storage = server.storage
    storage.fault = lambda _, reply: dropped(reply) if len(storage.calls) == 1 else Reply("", 403)
    with pytest.raises(refusals.VendorError):
        vendor.archive("us", MAY, tmp_path)
    statuses = []
    storage.fault = lambda _, reply: statuses.append(reply.status)
    if changed:
        market.add("BBB")
    assert vendor.archive("us", MAY, tmp_path).read_bytes() == server.archive(2024, 5)
    assert statuses == [200 if changed else 206]


def test_a_download_follows_the_link_of_a_page_without_a_location(connect, tmp_path):
    server, vendor = connect("finnhub")
    server.fault = lambda _, reply: Reply(reply.body, 200, {"Content-Type": "text/html"})
    assert vendor.archive("us", MAY, tmp_path).read_bytes() == server.archive(2024, 5)
    assert server.storage.calls[0].query == {"expires": "1", "signature": "2"}


def test_an_error_is_never_saved_as_an_archive(connect, tmp_path):
    server, vendor = connect("finnhub")
    server.fault = lambda *_: replace(server.outside_plan, status=200)
    with pytest.raises(refusals.OutsidePlanError):
        vendor.archive("us", MAY, tmp_path)
    assert not list(tmp_path.iterdir())
