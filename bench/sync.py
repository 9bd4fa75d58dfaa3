"""Times `sync` against simulated vendors, which run in a process of their own on 127.0.0.1."""

import argparse
import json
import multiprocessing
import os
import tempfile
import threading
import time
from collections import deque
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from functools import cache
from pathlib import Path
from unittest.mock import patch

from tests.sources.vendors.isolation import KEY
from tests.sources.vendors.market import NEW_YORK, Market, at, day
from tests.sources.vendors.server import Reply
from tests.sources.vendors.simulated import Fmp, Tiingo

LATENCY = 0.2
FIRST, LAST = date(2018, 6, 8), date(2024, 6, 7)


class LimitedFmp(Fmp):
    """Answers late, and refuses what exceeds its limit. All symbols share their prices."""

    def __init__(self, requests, seconds):
        from tickloft.market.calendars import date_of, get_calendar

        super().__init__(Market())
        self.requests, self.seconds = requests, seconds
        self.window, self.served, self.refused = deque(), [], 0
        self.lock = threading.Lock()
        calendar = get_calendar("XNYS")
        self.hours = {
            date_of(number): range(start // 10**9, end // 10**9, 900)
            for number, start, end in zip(
                calendar.days.tolist(),
                calendar.opens.tolist(),
                calendar.closes.tolist(),
                strict=True,
            )
            if FIRST <= date_of(number) <= LAST
        }
        self.bars_of = cache(self._bars_of)

    def reply_to(self, call):
        with self.lock:
            now = time.monotonic()
            while self.window and self.window[0] <= now - self.seconds:
                self.window.popleft()
            if len(self.window) >= self.requests:
                self.refused += 1
                return self.throttled
            self.window.append(now)
            self.served.append(now)
        time.sleep(LATENCY)
        if "historical-chart" not in call.path:
            return Reply([])
        last = day(call.query["to"])
        days = (
            last - timedelta(n) for n in range(min((last - day(call.query["from"])).days + 1, 45))
        )
        return Reply(f"[{','.join(self.bars_of(d) for d in days if d in self.hours)}]")

    def _bars_of(self, on):
        bars = [
            {"date": f"{datetime.fromtimestamp(second, NEW_YORK):%Y-%m-%d %H:%M:%S}"}
            | {"open": (p := 100 + second % 977 / 100), "low": p - 1, "high": p + 1, "close": p}
            | {"volume": second % 99_991}
            for second in reversed(self.hours[on])
        ]
        return json.dumps(bars)[1:-1]

    def report(self, _):
        return self.served, self.refused, sum(map(len, self.hours.values()))


class WideTiingo(Tiingo):
    def __init__(self, count):
        super().__init__(Market())
        self.market.add(*symbols(count), listed=day("2024-06-03"))

    def report(self, now):
        """Move to another night. Gives the requests of the last, and the true closes."""
        calls, self.calls, self.market.now = len(self.calls), [], now
        return calls, sorted(
            (s, bar[0], bar[4]) for s in self.market.companies for bar in self.market.daily(s)
        )


def symbols(count):
    return ["".join(chr(65 + n // 26**i % 26) for i in range(4)) for n in range(count)]


def _serve(pipe, kind, arguments):
    server = kind(*arguments)
    pipe.send(server.url)
    while True:
        pipe.send(server.report(pipe.recv()))


@contextmanager
def vendor(kind, *arguments):
    """A new store, and a function that asks the server for its report."""
    import tickloft

    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, kind, arguments), daemon=True)
    process.start()
    theirs.close()
    url, name = ours.recv(), kind.name.upper()

    def report(message=None):
        ours.send(message)
        return ours.recv()

    with tempfile.TemporaryDirectory() as folder:
        variables = {f"TICKLOFT_{name}_URL": url, f"{name}_API_KEY": KEY, "TICKLOFT_STATE": folder}
        try:
            with patch.dict(os.environ, variables, no_proxy="127.0.0.1"):
                yield tickloft.open(Path(folder) / "loft"), report
        finally:
            process.terminate()


def backfill(count, plan):
    from tickloft.sources.vendors.limits import parse_limits

    (limit,) = parse_limits(plan)
    with vendor(LimitedFmp, limit.requests, limit.seconds) as (loft, report):
        started, cpu = time.monotonic(), time.process_time()
        loft.sync("fmp", symbols(count), FIRST, LAST, interval="15m", plan=plan)
        seconds, cpu = time.monotonic() - started, time.process_time() - cpu
        served, refused, bars = report()
        stored = loft.ls()["rows"].to_list()
    # Only whole windows count: in the last, a burst would flatter the rate.
    windows = int((served[-1] - served[0]) // limit.seconds)
    if not windows:
        raise SystemExit(f"the run was shorter than a {limit.period}; give more symbols")
    used = sum(moment < served[0] + windows * limit.seconds for moment in served)
    print(
        f"backfill: {count:,} symbols, {sum(stored):,} bars, {len(served):,} requests at {plan} "
        f"in {seconds:.1f} s ({cpu:.1f} s of CPU), {refused} refused; "
        f"{used / (windows * limit.requests):.1%} of the limit over {windows} whole {limit.period}s"
    )
    return stored == [bars] * count


def nightly(count):
    with vendor(WideTiingo, count) as (loft, report):
        for label, now in (("first sync", "2024-06-08 05:00"), ("next night", "2024-06-11 05:00")):
            _, truth = report(at(now))
            with patch("tickloft.sync.clock.now", lambda now=now: at(now)):
                started = time.monotonic()
                loft.sync("tiingo", universe={}, start="2024-06-03", plan="1000000/hour")
                seconds = time.monotonic() - started
            requests, _ = report(at(now))
            print(f"nightly, {label}: {count:,} symbols, {requests:,} requests, {seconds:.1f} s")
        return sorted(loft.bars().select("symbol", "time", "close").rows()) == truth


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.sync", description=__doc__)
    parser.add_argument("case", choices=["backfill", "nightly"])
    parser.add_argument("--symbols", type=int, help="default: 500 to backfill, 10,000 a night")
    parser.add_argument("--plan", default="3000/minute", help="the limit of the backfill")
    args = parser.parse_args()
    if args.case == "backfill":
        complete = backfill(args.symbols or 500, args.plan)
    else:
        complete = nightly(args.symbols or 10_000)
    if not complete:
        raise SystemExit("the store does not hold what the vendor has")


if __name__ == "__main__":
    main()
