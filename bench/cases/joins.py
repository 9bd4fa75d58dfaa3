"""An as-of join of all daily bars to a table of records, each time in a new process.

The process first imports its engine and loads the bars as a Polars frame, which is not timed.
Timed are opening the store or file, reading the records from it, and the join.
"""

import sys
from functools import partial

from bench import engines
from bench.case import SEED, Case, dataset
from bench.child import child_trial, report
from bench.inputs import layouts

RECORDS = 1_000_000


@dataset()
def records(data, folder):
    """Each record is dated on a day that its symbol traded, and counts from the next."""
    import numpy as np
    import polars as pl

    bars = pl.read_parquet(_bars_file(data), columns=["symbol", "time"])
    rows = bars.sample(min(round(RECORDS * data.scale), len(bars)), seed=SEED)
    values = np.random.default_rng(SEED).normal(size=(2, len(rows))).round(2)
    rows = rows.rename({"time": "announced"}).with_columns(eps=values[0], surprise=values[1])
    rows.sort("announced", "symbol").write_parquet(folder / "records.parquet")


@dataset(keep=False)
def records_store(data, folder):
    import tickloft

    loft = tickloft.open(engines.uncached_copy(engines.history_store(data), folder))
    loft.write_table("earnings", records(data) / "records.parquet", known_at="announced")


def _bars_file(data):
    return layouts.parquet_file(data, "time") / "bars.parquet"


def tickloft_join(bars, store):
    import tickloft

    return tickloft.open(store).join(bars, "earnings")


def polars_join(bars, path):
    import polars as pl

    joined = bars.lazy().join_asof(
        pl.scan_parquet(path),
        left_on="time",
        right_on="announced",
        by="symbol",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    return joined.collect()


def duckdb_join(bars, path):
    db = engines.duckdb()
    db.register("bars", bars)
    return db.sql(
        f"select b.*, r.announced, r.eps, r.surprise from bars b asof left join "
        f"{engines.sql_text(path)} r on b.symbol = r.symbol and b.time > r.announced"
    ).pl()


JOINS = {"tickloft": tickloft_join, "polars": polars_join, "duckdb": duckdb_join}


def _child(engine, bars_file, source, result=None):
    import polars as pl

    bars = pl.read_parquet(bars_file, columns=["time", "symbol", "close"]).rechunk()
    report(engine, partial(JOINS[engine], bars, source), result)


def trial(engine, data):
    source = records_store(data) if engine == "tickloft" else records(data) / "records.parquet"
    return child_trial(data, __name__, engine, _bars_file(data), source)


CASES = [
    Case(
        "join",
        "As-of join of all daily bars to a million records, in a new process",
        {engine: partial(trial, engine) for engine in JOINS},
        reach=1.5,
        columns=("time", "symbol", "announced", "eps", "surprise"),
    )
]

if __name__ == "__main__":
    _child(*sys.argv[1:])
