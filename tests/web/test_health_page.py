"""The store's health in Chromium: holes, running writes, and every way for a vendor to fail."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import polars as pl
import pytest

import tickloft
from tests.builders import daily, june
from tests.sources.vendors.conftest import market, serve  # noqa: F401
from tests.sources.vendors.isolation import KEY
from tests.sources.vendors.server import Reply, cut_short, dropped
from tests.sources.vendors.simulated import Tiingo
from tests.web.serving import number, serving
from tests.web.test_views import minutes
from tickloft.errors import ImportFailedError, SyncFailedError

expect = pytest.importorskip("playwright.sync_api").expect

# Stops at its first report of progress, until a line arrives.
PAUSING_IMPORT = """
import sys, tickloft
waits = [input]
def pause(at):
    if at.bytes_done and waits:
        print(at.bytes_done / at.bytes_total, flush=True)
        waits.pop()()
tickloft.open(sys.argv[1]).import_files(*sys.argv[2:], progress=pause)
"""


def sync(loft, symbols, end="2024-06-07", **options):
    return loft.sync("tiingo", symbols, "2024-06-03", end, plan="9999/second", **options)


def failed_counts(board):
    return sum(map(number, board.column("#freshness", "failed")))


def test_sizes_writes_and_gaps_outlast_a_refresh(board, demo):
    page = board.open(view="health")
    expect(page.locator("#writes")).to_contain_text("demo_trade_2024_3.tar")
    sizes = {row["table"]: row for row in board.fields("#tables tbody tr")}
    assert sizes["ticks"]["last"] == "2024-03-28"
    assert number(sizes["ticks"]["rows"]) == len(demo.ticks(columns=[]))
    worst = page.locator("#coverage [data-symbol]").first
    worst.locator("summary").press("Enter")
    expect(worst.get_by_text("2021-05-03 to 2021-06-11: 29 sessions, not fetched")).to_be_visible()

    page.evaluate("getSelection().selectAllChildren(document.querySelector('#writes td.wraps'))")
    reading = "[scrollY, `${getSelection()}`, document.activeElement.textContent]"
    page.evaluate("scrollTo(0, 90)")
    before = page.evaluate(reading)
    page.wait_for_event("response", lambda reply: "/api/status" in reply.url)
    board.settle()
    assert all(before) and page.evaluate(reading) == before
    page.fill("#coverage-filter", "rocket")
    expect(page.locator("#coverage [data-symbol] summary")).to_have_text(["FAKE30"])


def test_coverage_counts_holes_between_series_and_within_minutes(board, desk):
    desk.write_bars(daily({-10: 1, -9: 1}, "HOLED"), calendar="XNYS")  # 21 and 22 May
    bars = minutes(june(6), june(7), "HOLED")
    evening = bars[-200::5].with_columns(pl.col("time") + timedelta(hours=4))  # and its holes
    desk.write_bars(pl.concat([bars[:100], bars[107:], evening]))
    board.open(view="health")
    [counts] = board.fields('#coverage [data-symbol="HOLED"]')
    assert counts == {"missing": "9", "bars": "7"}  # 23 May to 5 June, less Memorial Day


def test_a_failed_import_leaves_its_reason(board, desk, tmp_path):
    desk.write_bars(daily({6: 1, 7: 1}, "IMPORTED"))
    (tmp_path / "spoilt.csv").write_text("symbol,date,close\nIMPORTED,someday,1\n")
    with pytest.raises(ImportFailedError):
        desk.import_files(tmp_path / "spoilt.csv")
    board.open(view="health")
    [failure] = board.fields("#failed-imports tbody tr")
    assert "spoilt.csv" in failure["name"] and "someday" in failure["reason"]


def test_a_first_sync_with_a_wrong_key_and_then_a_wrong_symbol(
    board,
    loft,
    market,  # noqa: F811
    serve,  # noqa: F811
    monkeypatch,
):
    serve("tiingo")
    market.add("AAA")
    with monkeypatch.context() as patched, pytest.raises(SyncFailedError):
        patched.setenv("TIINGO_API_KEY", "a-mistyped-key")
        sync(loft, ["AAA"])
    seen = threading.Event()
    with serving(loft) as board.url, ThreadPoolExecutor() as pool:
        page = board.open()
        expect(page.locator("#empty")).to_contain_text("Invalid token")
        board.click("See Health")
        assert (board.column("#runs", "result"), failed_counts(board)) == (["stopped"], 1)

        def pause(_, done, total):
            if done == total:
                seen.wait(60)

        syncing = pool.submit(sync, loft, ["AAA", "NOPE"], progress=pause)
        expect(page.locator("#activity .job")).to_contain_text("Storing · 5 rows")
        assert loft.version == 0  # so those rows are not stored yet
        seen.set()
        assert isinstance(syncing.exception(), SyncFailedError)
        expect(page.locator("#runs [data-field=result]")).to_have_text(["failed", "stopped"])
        assert board.column("#freshness", "through")[0] == "2024-06-07"
        assert failed_counts(board) == 1
        page.locator("#freshness [data-field=failed] button").click()
        [ailing] = board.fields("#ailing tbody tr")
        assert ailing["symbol"] == "NOPE" and "not found" in ailing["detail"]


@pytest.fixture(scope="module")
def synced(tmp_path_factory):
    loft = tickloft.open(tmp_path_factory.mktemp("synced") / "loft")
    with serving(loft) as url:
        yield loft, url


# What the vendor does to a good reply, and what Health must then say.
FAILURES = {
    "revoked key": (lambda _: Reply({"detail": "Invalid token."}, 403), "Invalid token"),
    "used-up quota": (lambda _: Tiingo.throttled, "allocation"),
    "outside the plan": (lambda _: Tiingo.outside_plan, "permission"),
    "symbol gone": (lambda _: Reply({"detail": "Error: Ticker not found"}, 404), "not found"),
    "outage": (lambda _: Reply("", 503), "503"),
    "error under 200": (lambda _: Tiingo.error_under_200, "Not found"),
    "page that repeats the key": (lambda _: Reply(f"<b>No luck with {KEY}</b>", 400), "No luck"),
    "dropped line": (dropped, "connection"),
    "half a body": (cut_short, "something that is not data"),
}


@pytest.mark.parametrize("kind", FAILURES)
def test_health_after_a_vendor_fails_and_recovers(board, synced, market, serve, kind):  # noqa: F811
    (loft, board.url), (spoil, says), vendor = synced, FAILURES[kind], serve("tiingo")
    market.add(symbol := f"S{list(FAILURES).index(kind)}")
    sync(loft, [symbol], "2024-06-05")
    vendor.fault = lambda _, reply: spoil(reply)
    with pytest.raises(SyncFailedError):
        sync(loft, [symbol])

    page = board.open(view="health")
    expect(page.locator("#failed-syncs [data-field=reason]")).to_contain_text([says])
    assert board.column("#runs", "result")[0] in ("failed", "stopped")
    assert (
        failed_counts(board) + sum(map(number, board.column("#freshness", "outside_the_plan")[:1]))
        == 1
    )
    assert KEY not in page.content()
    assert loft.bars(symbol)["time"].max() == date(2024, 6, 5)

    vendor.fault = None
    sync(loft, [symbol])
    board.open(view="health")
    expect(page.locator("#failures")).to_be_hidden()
    assert (board.column("#runs", "result")[0], failed_counts(board)) == ("ok", 0)


def test_an_empty_store_fills_as_another_process_imports(board, loft, tmp_path):
    files = [tmp_path / "a.csv", tmp_path / "b.parquet"]
    daily({3: 10, 4: 11}).write_csv(files[0])
    daily({3: 20, 4: 21}, "BBB").write_parquet(files[1])
    with serving(loft) as board.url:
        page = board.open()
        expect(page.locator("#empty")).to_contain_text(f"{loft.path} import prices.csv")
        assert not loft.path.exists()
        command = [sys.executable, "-c", PAUSING_IMPORT, loft.path, *files]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
            share = float(writer.stdout.readline())
            page.click("#busy")
            expect(page.locator("#busy")).to_have_text(
                f"Reading {int(100 * share)}%" if share < 1 else "Storing"
            )
            expect(page.locator("#activity")).to_contain_text("a.csv and 1 more")
            writer.communicate(b"\n")
        expect(page.locator("#activity")).to_contain_text("No import or sync is running")
        expect(page.locator("#coverage [data-symbol]")).to_have_count(2)

        board.click("Chart")
        expect(page.locator("#summary [data-field=close]")).to_have_text("11.00")
        board.settle()
        with board.loading():
            loft.write_bars(daily({5: 12.5}), interval="1d")
        assert board.trace("prices 0")["close"] == [10, 11, 12.5]
        expect(page.locator("#summary [data-field=close]")).to_have_text("12.50")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
