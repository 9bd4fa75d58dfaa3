"""The rank of a return within its sector, for all daily bars, each time in a new process.

The clock starts once the process has imported its engine.
"""

import sys
from functools import partial

from bench import engines
from bench.case import Case, dataset
from bench.child import child_trial, report
from bench.inputs import layouts
from bench.inputs.history import symbols

SECTORS = 11


@dataset()
def sectors(data, folder):
    import polars as pl

    names = symbols(data)
    given = {"symbol": names, "sector": [f"S{n % SECTORS}" for n in range(len(names))]}
    pl.DataFrame(given).write_parquet(folder / "sectors.parquet")


@dataset(keep=False)
def sector_store(data, folder):
    """With sectors, and the cache that earlier reads leave."""
    import polars as pl

    import tickloft

    loft = tickloft.open(engines.uncached_copy(engines.history_store(data), folder))
    loft.write_instruments(pl.read_parquet(sectors(data) / "sectors.parquet"))
    for _ in range(2):
        loft.features("sma(5)")


def tickloft_rank(store, *_):
    import tickloft

    return tickloft.open(store).features({"order": "rank(ret(20), by=sector)"})


def polars_rank(bars, sectors_file, first):
    import polars as pl

    known, close, move = pl.read_parquet(sectors_file), pl.col("close"), pl.col("move")
    rows = pl.scan_parquet(bars).with_columns(
        move=(close / close.shift(20) - 1).over("symbol"),
        sector=pl.col("symbol").replace_strict(known["symbol"], known["sector"].rank("dense")),
    )
    rows = rows.sort("time", maintain_order=True) if first == "symbol" else rows
    order = (move.rank() / move.count()).over("time", "sector")
    return rows.select("time", "symbol", order=order).collect()


def duckdb_rank(database, sectors_file, _):
    query = f"""
        select time, symbol, case when move is not null then
            (rank() over sorted + count(move) over sorted) / 2 / count(move) over peers
            end as "order"
        from (
            select time, symbol, sector,
                close / lag(close, 20) over (partition by symbol order by time) - 1 as move
            from bars join (
                select symbol::ticker as symbol, sector from {engines.sql_text(sectors_file)}
            ) using (symbol)
        )
        window peers as (partition by time, sector), sorted as (peers order by move nulls last)
        order by time, symbol
    """
    return engines.duckdb(database, read_only=True).sql(query).pl()


RANKS = {"tickloft": tickloft_rank, "polars": polars_rank, "duckdb": duckdb_rank}


def _child(engine, source, sectors_file, first, result=None):
    report(engine, partial(RANKS[engine], source, sectors_file, first), result)


def trial(engine, first, data):
    if engine == "tickloft":
        source = sector_store(data)
    elif engine == "polars":
        source = layouts.parquet_file(data, first) / "bars.parquet"
    else:
        source = layouts.duckdb_table(data, first) / "bars.duckdb"
    return child_trial(data, __name__, engine, source, sectors(data) / "sectors.parquet", first)


CASES = [
    Case(
        "rank",
        "Rank of a return within its sector, for all daily bars, in a new process",
        {"tickloft": partial(trial, "tickloft", "")}
        | {
            f"{engine}/by-{first}": partial(trial, engine, first)
            for engine in ("polars", "duckdb")
            for first in layouts.KEYS
        },
        reach=1.5,
        columns=("time", "symbol", "order"),
        ordered=True,
    )
]

if __name__ == "__main__":
    _child(*sys.argv[1:])
