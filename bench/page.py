"""Times screens and the live page, and tries the server's limits."""

import multiprocessing
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from statistics import median

import httpx
import numpy as np
import polars as pl
import psutil

import tickloft
from bench.report import markdown_table
from bench.runner import private_bytes
from bench.serve import market_store, run_parts, serving
from tickloft.live import journal

CONDITIONS = ["close > 5", "close > sma(200)", "rank(ret(252), by=sector) > 0.9", "rsi(14) < 30"]
RECORDED = [f"C{number}" for number in range(50)]
BATCH_ROWS, BATCH_SECONDS, LIVE_SECONDS = 200, 0.1, 18
# Each price is the time of its trade, so the page can tell how old the one that it shows is.
WATCH_AGES = """(css) => {
  window.ages = [];
  const price = () => +document.querySelector(css).textContent.replaceAll(",", "");
  let shown = price();
  window.watch?.disconnect();
  (window.watch = new MutationObserver(() => {
    if (price() !== shown) ages.push(Date.now() / 1000 % 1e5 - shown);
    shown = price();
  })).observe(document.body, { subtree: true, characterData: true, childList: true });
}"""


def _cpu(process):
    return sum(process.cpu_times()[:2])


def _client(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}/api/", trust_env=False, timeout=120)


def screen(data):
    rows = []
    with serving(market_store(data) / "loft") as (server, port), _client(port) as api:
        for where in [[], *CONDITIONS, CONDITIONS]:
            cpu, start = _cpu(server), time.perf_counter()
            found = api.get("market-page", params={"where": where}).raise_for_status().json()
            taken = time.perf_counter() - start, _cpu(server) - cpu
            name = where if isinstance(where, str) else "all again" if where else "none"
            rows.append([name, f"{found['total']:,}", *(f"{one:.2f}" for one in taken)])
    print(markdown_table(["Condition", "Rows", "Seconds", "CPU seconds"], rows))


def _record(path, stop, calls):
    """Record at a steady rate, and report how long each batch took, on the clock and in CPU."""
    calls.cancel_join_thread()  # the last reports are not read
    journal.FOLD_SECONDS = LIVE_SECONDS - 3  # so that each count of pages meets a fold
    with tickloft.open(path).recorder(calendar="24/7") as recorder:
        while not stop.wait(BATCH_SECONDS - time.time() % BATCH_SECONDS):
            now, cpu = time.time(), time.thread_time()
            symbols = pl.Series("symbol", RECORDED * (BATCH_ROWS // len(RECORDED)))
            trade = {"time": datetime.fromtimestamp(now, UTC), "price": round(now % 1e5, 2)}
            recorder.ticks(pl.DataFrame({"symbol": symbols, **trade, "size": 1.0}))
            calls.put((now, time.time() - now, time.thread_time() - cpu))


def _as_a_page(port, symbol, stop):
    """Ask what a page asks. Ten browsers drawing on this machine would be all that is measured."""
    chart, seen = {"last": "1d", "interval": "1m", "points": 1500}, None
    with _client(port) as api, suppress(httpx.TransportError):
        api.headers["X-Requested-With"] = "dashboard"
        while not stop.wait(0.15):
            pulse = api.get("activity", params={"symbols": symbol}).json()
            if seen != (seen := (pulse["version"], pulse["charted"])):
                api.get("chart", params={"symbols": symbol, **chart}).raise_for_status()
                api.get("latest", params={"symbols": symbol, "adjust": "all"}).raise_for_status()


def live(data):
    from playwright.sync_api import sync_playwright

    path, spawn, rows = data.empty() / "loft", multiprocessing.get_context("spawn"), []
    stop, calls = spawn.Event(), spawn.Queue()
    recorder = spawn.Process(target=_record, args=(path, stop, calls), daemon=True)
    recorder.start()
    calls.get(timeout=120)
    with serving(path) as (server, port), sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, price = browser.new_page(bypass_csp=True), "#readout [data-field=close]"
        for count in (0, 1, 10):
            if count == 1:
                page.goto(f"http://127.0.0.1:{port}/?symbols={RECORDED[0]}&range=1d&interval=1m")
                page.wait_for_selector(price, timeout=120_000)
            if count:
                page.evaluate(WATCH_AGES, price)
            for symbol in RECORDED[1:count]:
                threading.Thread(target=_as_a_page, args=(port, symbol, stop), daemon=True).start()
            start, cpu = time.time(), _cpu(server)
            time.sleep(LIVE_SECONDS)
            cpu = (_cpu(server) - cpu) / LIVE_SECONDS
            # A price is replaced by one that the next batch or a later one brought.
            ages = [age - BATCH_SECONDS for age in page.evaluate("window.ages ?? []")]
            made = np.array([calls.get() for _ in range(calls.qsize())])
            made = made[(made[:, 0] > start) & (made[:, 0] < start + LIVE_SECONDS)]
            waits = f"{median(ages):.2f}, {max(ages):.2f}" if ages else ""
            clock, used = (1000 * np.percentile(made[:, column], [50, 95]) for column in (1, 2))
            batch = f"{clock[0]:.1f}, {clock[1]:.1f}", f"{used[0]:.1f}"
            rate = f"{len(made) * BATCH_ROWS / LIVE_SECONDS:,.0f}"
            rows.append([str(count), waits, rate, *batch, f"{cpu:.2f}"])
    stop.set()
    recorder.join()
    heading = ["Pages", "Longest wait of a tick, s: median, worst", "Ticks recorded a second"]
    costs = ["A batch, ms: median, 95%", "Its CPU, ms", "Server's cores"]
    print(markdown_table([*heading, *costs], rows))


@contextmanager
def _capped(store):
    """A server that the system allows 2 GB, as `ulimit -d` does."""
    start = "import resource as r, tickloft.cli; r.setrlimit(r.RLIMIT_DATA, (2 * 10**9,) * 2); "
    command = [sys.executable, "-c", start + "tickloft.cli.main()", "--store", store, "serve"]
    with psutil.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server, int(re.search(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[1])
        finally:
            server.kill()


def limits(data):
    loft, first = tickloft.open(data.empty() / "loft"), datetime(2022, 1, 1, tzinfo=UTC)
    times = pl.datetime_range(first, first + timedelta(minutes=999_999), "1m", eager=True)
    bars = pl.DataFrame({"time": times, "close": 100.0 + np.arange(len(times)) % 7, "volume": 1.0})
    for number in range(8):
        loft.write_bars(bars, symbol=f"C{number}", calendar="24/7")

    def features(count, **more):
        return {"interval": "1m", "features": [f"obv()+{n}" for n in range(count)], **more}

    last = {"start": times[-1].isoformat()}
    requests = {
        "One row of 100 features": ("features", features(100, symbols="C0", **last), 1),
        "A row of 100 features for each symbol": ("features", features(100, **last), 1),
        "All rows of 10 features": ("features", features(10, format="arrow"), 1),
        "All bars as JSON": ("bars", {"interval": "1m"}, 1),
        "One row of 20 features, 6 at once": ("features", features(20, symbols="C0", **last), 6),
        "A panel of 8M values, 6 at once": ("panel", {"interval": "1m", "format": "arrow"}, 6),
        "8M rows of a feature, 2 at once": ("features", features(1, format="arrow"), 2),
        "A chart, afterwards": ("chart", {"symbols": "C0", "last": "1d"}, 1),
    }
    rows, peak = [], 0
    with _capped(loft.path) as (server, port), _client(port) as api, ThreadPoolExecutor(9) as pool:
        stalled = [socket.create_connection(("127.0.0.1", port)) for _ in range(20)]
        for line in stalled:
            line.sendall(
                b"GET /api/bars?interval=1m&format=csv HTTP/1.1\r\nHost: localhost\r\n\r\n"
            )
        for name, (verb, parameters, count) in requests.items():
            start = time.perf_counter()
            replies = [pool.submit(api.get, verb, params=parameters) for _ in range(count)]
            while not all(reply.done() for reply in replies):
                peak = max(peak, private_bytes(server))
                time.sleep(0.01)
            statuses = " ".join(str(reply.result().status_code) for reply in replies)
            rows.append([name, statuses, f"{time.perf_counter() - start:.2f}", f"{peak / 1e9:.2f}"])
        for line in stalled:
            line.close()
    print("Under a limit of 2 GB, with 20 clients that ask for all bars and read none\n")
    print(markdown_table(["Request", "Status", "Seconds", "Server's peak so far, GB"], rows))


if __name__ == "__main__":
    run_parts("bench.page", __doc__, screen, live, limits)
