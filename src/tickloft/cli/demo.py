"""tickloft demo"""

from __future__ import annotations

import shlex
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

import tickloft
from tickloft.cli.app import say
from tickloft.cli.commands import command
from tickloft.cli.importing import run_import
from tickloft.cli.progress import status_line
from tickloft.cli.serve import browser_option, port_option, run_server

STORE = "tickloft-demo"
_NEXT_STEPS = [
    "serve",
    "ls",
    "bars FAKE MOCK --interval 1w --adjust all",
    "ticks FAKE --start 2024-03-08 --end 2024-03-08",
    "bars --interval 1m -o bars.parquet",
]
_LIVE_STEPS = ["bars FAKE/USD --interval 5s --follow", "latest", "status", "serve"]
_HOUR_NS = 3600 * 10**9


@command("demo", verbs=[])
@click.option("--serve", is_flag=True, help="Then open the dashboard.")
@click.option("--live", is_flag=True, help="Record an invented market instead, until stopped.")
@port_option
@browser_option
def demo(serve: bool, live: bool, port: int, browser: bool) -> None:
    """Fill a store with invented prices and ticks, and show some bars."""
    import tempfile

    from tickloft.cli.output import as_table
    from tickloft.sources.demo import demo_history, demo_instruments, write_demo_archive
    from tickloft.sources.demo_shapes import demo_book, demo_chains

    store = click.get_current_context().obj or STORE
    loft = tickloft.open(store)
    if live:
        return _record(loft, store, (port, browser) if serve else None)
    loft.write_instruments(demo_instruments())
    loft.write_bars(demo_history(), basis="raw")
    with tempfile.TemporaryDirectory() as folder:
        archive = write_demo_archive(Path(folder) / "demo_trade_2024_3.tar")
        say(f"Importing an archive of invented trades into {store}")
        run_import(loft, [str(archive)], {"calendar": "XNYS"})
    loft.write_options(demo_chains(loft.bars("FAKE")))
    loft.write_book(demo_book("MOCK", loft.bars("MOCK", "2024-03-08")["open"][0]))
    if serve:
        return run_server(loft, port, browser, page="?symbols=FAKE")
    bars = loft.bars(["FAKE", "MOCK"], "2024-03-08", "2024-03-08", interval="1m")
    print(f"\n{as_table(bars.head(8))}\n\nTry next:")
    for step in _NEXT_STEPS:
        print(f"  tickloft --store {shlex.quote(store)} {step}")
    print(f'\nOr in Python:\n  for bars in tickloft.open({store!r}).replay(interval="1m"): ...')


def _record(loft: tickloft.Loft, store: str, serving: tuple[int, bool] | None) -> None:
    from concurrent.futures import ThreadPoolExecutor, wait

    from tickloft.live.demo import PRICES, invented_trades
    from tickloft.live.session import ending_at_sigterm

    stop = threading.Event()
    with ending_at_sigterm(), loft.recorder(calendar="24/7", name="demo") as recorder:
        known = [symbol for symbol in loft.table("instruments")["symbol"] if symbol in PRICES]
        closes = dict(loft.latest(known).select("symbol", "close").drop_nulls().rows())
        # About an hour of history gives a chart something to show at once. It begins on the hour,
        # or its first bar would lack a part and show as a gap.
        now = time.time_ns()
        since = now if known else (now - _HOUR_NS // 2) // _HOUR_NS * _HOUR_NS
        trades = invented_trades(PRICES | closes, since)
        recorder.ticks(next(trades))

        def feed(show: Callable[[tickloft.Health], None]) -> None:
            while not stop.is_set():
                recorder.ticks(next(trades))
                show(recorder.health)

        say(f"Recording invented trades into {store} (Ctrl-C stops it). In another terminal, try:")
        for step in _LIVE_STEPS:
            say(f"  tickloft --store {shlex.quote(store)} {step}")
        with suppress(KeyboardInterrupt), status_line() as show, ThreadPoolExecutor(1) as thread:
            feeding = thread.submit(feed, show)
            try:
                if serving:
                    run_server(loft, *serving, page="?symbols=FAKE%2FUSD")
                else:
                    while not wait([feeding], 0.2).done:  # Ctrl-C would not end an endless wait
                        pass
                    feeding.result()
            finally:
                stop.set()
    say(str(recorder.health))
