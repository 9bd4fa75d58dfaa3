"""Upserting one more day for every symbol, into 19 years of history and into one."""

import itertools
import shutil
import subprocess
import sys
from datetime import date, timedelta
from functools import partial

from bench import engines
from bench.case import SEED, Case, Trial, dataset
from bench.engines import sql_text
from bench.inputs import layouts
from bench.inputs.history import FIRST_DAY, LAST_DAY, history, symbols

CALLS = 20  # enough for a pass to pay its share of merging small files


@dataset()
def history_since(data, folder, since):
    import polars as pl

    bars = pl.scan_parquet(history(data) / "daily.parquet")
    bars.filter(pl.col("time") >= since).sink_parquet(folder / "bars.parquet")


@dataset(keep=False)
def store_since(data, folder, since):
    import tickloft

    tickloft.open(folder).import_files(history_since(data, since) / "bars.parquet")


@dataset()
def duckdb_keyed(data, folder, since):
    with engines.duckdb(folder / "bars.duckdb") as db:
        source = sql_text(history_since(data, since) / "bars.parquet")
        db.execute(f"create table bars as from {source} order by time, symbol")
        db.execute("alter table bars add primary key (symbol, time)")


@dataset()
def clickhouse_keyed(data, folder, since):
    with engines.chdb(folder) as session:
        layouts.create_clickhouse_table(session, "ReplacingMergeTree", "time, symbol")
        source = sql_text(history_since(data, since) / "bars.parquet")
        session.query(f"insert into bars select * from file({source})")
        session.query("optimize table bars final")


def tickloft(data, since):
    import tickloft

    loft = tickloft.open(engines.uncached_copy(store_since(data, since), data.empty()))
    return loft.write_bars, partial(loft.bars, None)


def duckdb(data, since):
    db = engines.duckdb(shutil.copy(duckdb_keyed(data, since) / "bars.duckdb", data.empty()))

    def write(bars):
        db.register("day", bars.to_arrow())
        db.execute("insert or replace into bars from day")

    def read(start, end):
        return db.sql(f"from bars where time between '{start}' and '{end}'").to_arrow_table()

    return write, read


def chdb(data, since):
    folder = shutil.copytree(clickhouse_keyed(data, since), data.scratch / "chdb", symlinks=True)
    session = engines.chdb(folder)

    def write(bars):
        day = bars.to_arrow()  # noqa: F841  (the query finds it by name)
        session.query("insert into bars select * from Python(day)")

    def read(start, end):
        sql = f"select * from bars final where time between '{start}' and '{end}'"
        return engines.chdb_rows(session, sql)

    return write, read


def tickloft_command(data, since):
    import tickloft

    store = engines.uncached_copy(store_since(data, since), data.empty())

    def write(path):
        command = [sys.executable, "-m", "tickloft", "--store", store, "import", path]
        subprocess.run(command, capture_output=True, check=True)

    return write, partial(tickloft.open(store).bars, None)


def duckdb_script(data, since):
    database = shutil.copy(duckdb_keyed(data, since) / "bars.duckdb", data.empty())
    script = """import sys, duckdb
config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
with duckdb.connect(sys.argv[1], config=config) as db:
    db.execute("insert or replace into bars from read_csv(?)", [sys.argv[2]])"""

    def write(path):
        subprocess.run([sys.executable, "-c", script, database, path], check=True)

    def read(start, end):
        with engines.duckdb(database) as db:
            return db.sql(f"from bars where time between '{start}' and '{end}'").to_arrow_table()

    return write, read


def trial(connect, since, data, as_file=False):
    import numpy as np
    import polars as pl

    write, read = connect(data, since)
    names, rng = pl.Series(symbols(data)), np.random.default_rng(SEED)
    days = (day for n in itertools.count(1) if (day := LAST_DAY + timedelta(n)).weekday() < 5)
    pending, written = [], []

    def reset():
        written.append(next(days))
        close = rng.integers(200, 20_000, len(names))
        prices = {"open": close + 3, "high": close + 9, "low": close - 7, "close": close}
        bars = pl.DataFrame({"symbol": names} | {name: c / 100 for name, c in prices.items()})
        volume = pl.Series(rng.integers(1, 10**7, len(names)), dtype=pl.Float64)
        bars = bars.select(pl.lit(written[-1]).alias("time"), pl.all(), volume=volume)
        if as_file:
            bars.write_csv(path := data.scratch / "day.csv")
        pending.append(path if as_file else bars)

    def run(call):
        write(pending.pop())
        return call

    # Engines make different numbers of passes, so the days compared are those of the first.
    return Trial(run, lambda call: read(written[call], written[call]), reset)


def _case(name, title, since):
    writers = {w.__name__: partial(trial, w, since) for w in (tickloft, duckdb, chdb)}
    return Case(name, title, writers, reach=1, rival="duckdb", calls=CALLS)


CASES = [
    _case("10a", "Add a day for every symbol to 19 years", FIRST_DAY),
    _case("10b", "Add a day for every symbol to one year", date(LAST_DAY.year, 1, 1)),
    Case(
        "top-up",
        "`tickloft import` of a day's file into 19 years, whole process",
        {
            "tickloft": partial(trial, tickloft_command, FIRST_DAY, as_file=True),
            "duckdb": partial(trial, duckdb_script, FIRST_DAY, as_file=True),
        },
        calls=2,
    ),
]
