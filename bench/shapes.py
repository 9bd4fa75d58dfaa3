"""Times cases 28 to 30, each job in a new process.

python -m bench.shapes [28] [29] [30] [--scale X] [--data DIR] [--hftbacktest PYTHON]

The clock starts once the library is imported, and for hftbacktest once its loop is compiled.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

UNDERLYINGS, STRIKES, LIFE, DAYS_APART = 10, 100, 333, 17
FIRST_DAY, DAY_NS = date(2015, 1, 1), 86_400 * 10**9
MIDNIGHT, DEPTH = 1_709_856_000 * 10**9, 10
INSTANT = pl.Datetime("ns", "UTC")
CONTRACT = ["symbol", "expiry", "strike", "right"]
OPTION_COLUMNS = ["time", *CONTRACT, "bid", "ask", "volume", "open_interest", "iv"]
# An update of hftbacktest, and its flags for a level that both the venue and the trader saw.
EVENT = [("ev", "u8"), ("exch_ts", "i8"), ("local_ts", "i8"), ("px", "f8"), ("qty", "f8")]
EVENT += [("order_id", "u8"), ("ival", "i8"), ("fval", "f8")]
LEVEL, BUY, SELL = 1 | 1 << 31 | 1 << 30, 1 << 29, 1 << 28


def chains(expiries, first, stop):
    """The rows of the days [first, stop), for contracts that each live for `LIFE` days."""
    random = np.random.default_rng(first)
    days = pl.DataFrame({"day": range(first, stop)})
    rows = days.join(pl.DataFrame({"symbol": [f"U{n}" for n in range(UNDERLYINGS)]}), how="cross")
    rows = rows.join(pl.DataFrame({"listed": np.arange(expiries) * DAYS_APART}), how="cross")
    rows = rows.filter((pl.col("day") - pl.col("listed")).is_between(0, LIFE - 1))
    rows = rows.join(pl.DataFrame({"strike": 50.0 + np.arange(STRIKES)}), how="cross")
    rows = rows.join(pl.DataFrame({"right": ["call", "put"]}), how="cross")
    cents = random.integers(1, 5000, len(rows))
    return rows.with_columns(
        time=(FIRST_DAY + pl.duration(days="day")).cast(INSTANT) + timedelta(hours=21),
        expiry=FIRST_DAY + pl.duration(days=pl.col("listed") + LIFE - 1),
        bid=cents / 100,
        ask=(cents + 5) / 100,
        volume=random.geometric(0.05, len(rows)).astype(float),
        open_interest=random.geometric(0.001, len(rows)).astype(float),
        iv=random.integers(1000, 9000, len(rows)) / 10_000,
    ).select(OPTION_COLUMNS)


def make_options(folder, scale):
    """Each finished part is kept, so that an interrupted run goes on where it stopped."""
    import tickloft

    expiries = max(round(150 * scale), 2)
    days = (expiries - 1) * DAYS_APART + LIFE
    (parts := folder / "time").mkdir(parents=True, exist_ok=True)
    for first in range(0, days, 100):
        if not (part := parts / f"{first:05d}.parquet").exists():
            rows = chains(expiries, first, min(first + 100, days))
            tickloft.open(folder / "options").write_options(rows)
            rows.write_parquet(part, compression="lz4")
    (folder / "contract").mkdir(exist_ok=True)
    for number in range(UNDERLYINGS):
        if not (path := folder / "contract" / f"{number}.parquet").exists():
            rows = pl.scan_parquet(parts).filter(symbol=f"U{number}").sort(*CONTRACT, "time")
            rows.sink_parquet(folder / "draft", compression="lz4")
            (folder / "draft").rename(path)
    expiry = FIRST_DAY + timedelta(expiries // 2 * DAYS_APART + LIFE - 1)
    return str(FIRST_DAY + timedelta(days // 2)), str(expiry)


def make_book(folder, scale):
    """A day of updates around a wandering price, most of them near it, after one snapshot."""
    import tickloft

    if (folder / "events.npy").exists():
        return
    random, count = np.random.default_rng(7), int(20e6 * scale)
    moves = random.choice([-1, 0, 1], count, p=[0.005, 0.99, 0.005])
    middle = 100_000 + moves.cumsum()
    sign = np.where(moves == 0, random.choice([-1, 1], count), moves)
    # A move removes the level that it passes, so the book is never crossed.
    ticks = middle + sign * np.where(moves == 0, random.geometric(0.03, count), 0)
    sizes = random.integers(1, 1000, count) * ((random.random(count) < 0.7) & (moves == 0))
    ladder = np.r_[-2000:0, 1:2001]
    updates = pl.DataFrame(
        {
            "time": MIDNIGHT + np.r_[0 * ladder, np.sort(random.integers(1, DAY_NS, count))],
            "is_bid": np.r_[ladder, sign] < 0,
            "price": np.r_[100_000 + ladder, ticks] / 100,
            "size": np.r_[0 * ladder + 5, sizes].astype(float),
        }
    )
    rows = updates.with_columns(
        pl.col("time").cast(INSTANT),
        side=pl.when("is_bid").then(pl.lit("bid")).otherwise(pl.lit("ask")),
        snapshot=pl.col("time") == MIDNIGHT,
    )
    tickloft.open(folder / "book").write_book(rows.drop("is_bid"), symbol="COIN")
    events = np.zeros(len(updates), EVENT)
    events["ev"] = LEVEL | np.where(updates["is_bid"], BUY, SELL)
    events["exch_ts"] = events["local_ts"] = updates["time"]
    events["px"], events["qty"] = updates["price"], updates["size"]
    np.save(folder / "events.npy", events)


def tickloft_job(folder, job, argument):
    import tickloft

    tickloft.Loft  # noqa: B018
    yield
    if job == "chain":
        yield tickloft.open(folder / "options").chain("U3", argument)[OPTION_COLUMNS]
    elif job == "history":
        loft = tickloft.open(folder / "options")
        yield loft.options("U3", expiry=argument, strike=100, right="put")[OPTION_COLUMNS]
    else:
        when = {"at": argument} if job == "instant" else {"every": "1s", "end": "2024-03-08"}
        yield (
            tickloft.open(folder / "book").book("COIN", depth=DEPTH, **when).drop("time", "symbol")
        )


def _condition(job, day):
    if job == "chain":
        return f"symbol = 'U3' and time = '{day} 21:00:00+00:00'"
    return f"symbol = 'U3' and expiry = '{day}' and strike = 100 and \"right\" = 'put'"


def polars_job(folder, job, argument, order):
    day = date.fromisoformat(argument)
    tests = {"expiry": day, "strike": 100.0, "right": "put"}
    if job == "chain":
        stamp = (day - date(1970, 1, 1)).days * DAY_NS + 21 * 3600 * 10**9
        tests = {"time": pl.lit(stamp).cast(INSTANT)}
    yield
    yield pl.scan_parquet(folder / order).filter(symbol="U3", **tests).collect()


def duckdb_job(folder, job, argument, order):
    import duckdb
    import pyarrow  # noqa: F401

    yield
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    query = f"from '{folder / order}/*.parquet' where {_condition(job, argument)}"
    yield duckdb.connect(config=settings).sql(query).pl()


def loop_job(folder, job, argument):
    """A dict for each side, and `heapq` for the best levels each second."""
    from heapq import nlargest, nsmallest

    yield
    events, bids, asks, books = np.load(folder / "events.npy"), {}, {}, []
    ends = events["exch_ts"].searchsorted(MIDNIGHT + np.arange(86_400) * 10**9, "right")
    for part in np.split(events[["ev", "px", "qty"]], ends)[:-1]:
        for flags, price, size in part.tolist():
            side = bids if flags & BUY else asks
            if size:
                side[price] = size
            else:
                side.pop(price, None)
        pairs = zip(nlargest(DEPTH, bids), nsmallest(DEPTH, asks), strict=True)
        books.append([cell for bid, ask in pairs for cell in (bid, bids[bid], ask, asks[ask])])
    yield pl.DataFrame(np.array(books))


def hftbacktest_job(folder, job, argument):
    import numba
    from hftbacktest import BacktestAsset, ROIVectorMarketDepthBacktest

    @numba.njit
    def sample(test, books):
        for second in range(len(books)):
            test.elapse(10**9 if second else 0)
            depth = test.depth(0)
            for column, step in ((0, -1), (2, 1)):
                tick, found = depth.best_ask_tick if column else depth.best_bid_tick, 0
                while found < DEPTH and 0 < tick < 200_000:
                    size = depth.ask_qty_at_tick(tick) if column else depth.bid_qty_at_tick(tick)
                    if size > 0:
                        books[second, 4 * found + column] = tick / 100
                        books[second, 4 * found + column + 1] = size
                        found += 1
                    tick += step

    def run(events, seconds):
        asset = BacktestAsset().data([events]).linear_asset(1.0).constant_order_latency(0, 0)
        asset = asset.risk_adverse_queue_model().no_partial_fill_exchange().tick_size(0.01)
        asset = asset.lot_size(1.0).roi_lb(0.0).roi_ub(2000.0)
        sample(ROIVectorMarketDepthBacktest([asset]), books := np.zeros((seconds, 4 * DEPTH)))
        return books

    run(np.load(folder / "events.npy", mmap_mode="r")[:5000].copy(), 1)
    yield
    yield pl.DataFrame(run(np.load(folder / "events.npy"), 86_400))


def child(engine, folder, *arguments):
    steps = globals()[f"{engine}_job"](Path(folder), *arguments)
    next(steps)
    wall, cpu = time.perf_counter(), time.process_time()
    rows = next(steps)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    sums = [round(column.sum(), 2) for column in rows if column.dtype == pl.Float64]
    print(json.dumps([wall, cpu, [len(rows), *sums]]))


def timed(*arguments, python=sys.executable, repeat=3):
    """The median seconds on the clock and of CPU, and a digest of the rows."""
    command = [python, "-m", "bench.shapes", "child", *map(str, arguments)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(repeat)]
    return *(statistics.median(run[at] for run in runs) for at in (0, 1)), runs[0][2]


def compared(title, ours, peers, same_rows=True):
    for name, (*_, digest) in peers.items():
        if same_rows and not np.allclose(digest, ours[2], rtol=1e-9):
            sys.exit(f"{title}: the rows of {name} differ")
    name, best = min(peers.items(), key=lambda peer: peer[1][0])
    times = (f"{1000 * each[0]:,.0f} ({1000 * each[1]:,.0f})" for each in (ours, best))
    return [title, next(times), name, next(times), f"{best[0] / ours[0]:.2f}x"]


def main():
    from bench.report import markdown_table

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["28", "29", "30"])
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data")
    parser.add_argument("--hftbacktest", help="a Python that has it; else the peer is a loop")
    given = parser.parse_args()
    (folder := given.data / f"shapes-{given.scale:g}").mkdir(parents=True, exist_ok=True)
    rows = []
    if "28" in given.cases:
        for job, day in zip(("chain", "history"), make_options(folder, given.scale), strict=True):
            peers = {
                f"{engine} by {order}": timed(engine, folder, job, day, order, repeat=5)
                for engine in ("polars", "duckdb")
                for order in ("time", "contract")
            }
            rows.append(compared(f"28 {job}", timed("tickloft", folder, job, day, repeat=5), peers))
    if {"29", "30"} & set(given.cases):
        make_book(folder, given.scale)
    if "29" in given.cases:
        peer, python = ("hftbacktest" if given.hftbacktest else "loop"), given.hftbacktest
        peers = {
            peer: timed(
                peer, folder, "day", "", python=python or sys.executable, repeat=3 if python else 1
            )
        }
        rows.append(compared("29", timed("tickloft", folder, "day", ""), peers))
    if "30" in given.cases:
        early, late = (
            timed("tickloft", folder, "instant", f"2024-03-08T{clock}Z", repeat=5)
            for clock in ("00:10:00", "23:50:00")
        )
        rows.append(compared("30", late, {"early": early}, same_rows=False))
    print(markdown_table(["Case", "Tickloft, ms (CPU)", "Peer", "Peer, ms (CPU)", "Ratio"], rows))


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["child"] else main()
