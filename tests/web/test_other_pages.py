"""The portfolio, the store's health and the frame of the page, in Chromium."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.builders import daily
from tests.sources.vendors.conftest import market, serve  # noqa: F401
from tests.web.serving import number, serving, shown
from tickloft.errors import SyncFailedError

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


def test_a_portfolio_keeps_currencies_apart(board, demo):
    page = board.open(view="portfolio")
    held = {"FAKE": 10, "MOCK": 2.5, "FAUX.PA": 7, "SAMPLED": 3, "OIL": 100}
    for at, (symbol, shares) in enumerate(held.items()):
        page.get_by_label("Symbol", exact=True).fill(symbol)
        page.get_by_label("Shares", exact=True).fill(str(shares))
        board.click("Add holding")
        expect(page.locator("#holdings tbody tr")).to_have_count(at + 1)

    def values(*symbols):
        return [held[symbol] * demo.bars(symbol)["close"][-1] for symbol in symbols]

    def totals():
        cards = page.locator("[data-currency]:has(.total)").all()
        return {
            c.get_attribute("data-currency"): number(c.locator(".total").inner_text())
            for c in cards
        }

    euros = shown(sum(values("FAUX.PA")))
    assert totals() == {"EUR": euros, "USD": shown(sum(values("FAKE", "MOCK")))}
    pie = page.locator("[data-currency=USD] .pie")
    expect(pie.locator(".slice")).to_have_count(2)
    assert pie.evaluate("(pie) => pie.data[0].values") == pytest.approx(values("FAKE", "MOCK"))

    page.fill("#stated", "USD")
    board.click("Set currency")
    board.click("Remove MOCK")
    held["FAKE"] = 20
    page.get_by_label("Shares of FAKE").fill("20")
    page.keyboard.press("Tab")
    page.wait_for_url("**hold=20*")
    right = {"EUR": euros, "USD": shown(sum(values("FAKE", "SAMPLED", "OIL")))}
    assert totals() == right

    board.click("Chart")
    assert "hold" not in board.state
    board.open(view="portfolio")  # the browser remembers
    expect(page.locator(".total")).to_have_count(2)
    assert totals() == right
    page.get_by_label("Symbol", exact=True).fill("fake")
    page.get_by_label("Shares", exact=True).fill("1")
    board.click("Add holding")
    expect(page.get_by_role("alert")).to_contain_text("did you mean FAKE")


def test_health_shows_sizes_writes_and_gaps(board, demo):
    page = board.open(view="health")
    expect(page.locator("#writes")).to_contain_text("demo_trade_2024_3.tar")
    sizes = {row["table"]: row for row in board.fields("#tables tbody tr")}
    assert number(sizes["bars_1d"]["rows"]) == len(demo.bars())
    assert sizes["ticks"]["last"] == "2024-03-28"
    worst = page.locator(".strip[data-symbol]").first
    expect(worst).to_have_text("PRETEND29")
    expect(worst.locator(".hole")).to_have_attribute(
        "title", "2021-05-03 to 2021-06-11: 29 sessions, not fetched"
    )
    page.fill("#coverage-filter", "rocket")
    expect(page.locator(".strip[data-symbol]")).to_have_text(["FAKE3"])
    with board.loading():
        board.click("FAKE")
    assert "G" in board.trace("marks")["text"]


def test_a_sync_shows_while_it_runs_and_after(board, loft, market, serve):  # noqa: F811
    serve("tiingo")
    market.add("AAA")
    loft.write_bars(daily({3: 1, 4: 2}, "OTHER"))
    seen = threading.Event()
    with serving(loft) as board.url, ThreadPoolExecutor() as pool:
        page = board.open(view="health")
        options = {"plan": "9999/second", "progress": lambda *_: seen.wait(60)}
        syncing = pool.submit(
            loft.sync, "tiingo", ["AAA", "NOPE"], "2024-06-03", "2024-06-07", **options
        )
        expect(page.locator("#activity .job")).to_contain_text("sync tiingo")
        seen.set()
        assert isinstance(syncing.exception(), SyncFailedError)
        expect(page.locator("#runs [data-field=result]")).to_have_text(["failed"])
        expect(page.locator("#runs")).to_contain_text("NOPE")
        [fresh], [right] = board.fields("#freshness tbody tr"), loft.status().freshness.to_dicts()
        assert fresh == {name: str(right[name]) for name in fresh}
        assert fresh["through"] == "2024-06-07"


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
            expect(page.get_by_role("progressbar")).to_have_js_property("value", share)
            expect(page.locator("#activity")).to_contain_text("a.csv and 1 more")
            writer.communicate(b"\n")
        expect(page.locator("#activity")).to_contain_text("Nothing is being written")
        expect(page.locator(".strip[data-symbol]")).to_have_count(2)

        board.click("Chart")
        expect(page.locator("#summary [data-field=close]")).to_have_text("11.00")
        with board.loading():
            loft.write_bars(daily({5: 12.5}), interval="1d")
        assert board.trace("prices 0")["close"] == [10, 11, 12.5]
        expect(page.locator("#summary [data-field=close]")).to_have_text("12.50")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_themes_and_a_phone(board):
    board.page.set_viewport_size({"width": 360, "height": 740})
    board.page.emulate_media(color_scheme="dark")
    page = board.open(symbols=["FAKE", "MOCK", "FICTIF.PA"], hold=["5::FAKE", "1::OIL"])

    def colours():
        return page.evaluate("getComputedStyle(document.body).backgroundColor"), board.layout(
            "font.color"
        )

    assert colours() == ("rgb(11, 15, 22)", "#8d9bb1")
    page.click("#theme")
    assert (colours(), board.state["theme"]) == (("rgb(243, 245, 248)", "#5d6a7e"), ["light"])
    for view, part in (("Chart", "#history table"), ("Portfolio", ".pie"), ("Health", ".strips")):
        board.click(view)
        expect(page.locator(part)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_api_docs_need_no_network(board):
    board.page.goto(f"{board.url}/docs")
    expect(board.page.locator(".opblock-summary-path", has_text="/api/replay")).to_be_visible()


def test_demo_serve_leads_to_the_page(tmp_path):
    command = [sys.executable, "-m", "tickloft", "demo", "--serve", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stderr if line.startswith("Serving"))
            address = httpx.URL(line.partition(" at ")[2].split()[0])
            assert (address.host, address.params["symbols"]) == ("127.0.0.1", "FAKE")
            with httpx.Client(trust_env=False, timeout=60) as client:
                assert "<title>Tickloft" in client.get(address).text
                assert client.get(address.join("api/search")).json()["total"] == 7
        finally:
            server.terminate()
