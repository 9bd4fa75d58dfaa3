"""Features, panels, SQL and replay by event."""

from datetime import date
from functools import partial

from bench import engines
from bench.case import Case, Trial
from bench.engines import sql_text
from bench.inputs import layouts
from bench.inputs.history import queries

FEATURES = {"sma": "sma(20)", "std": "std(20)", "ema": "ema(20)", "ret": "ret(1)"}
PANEL_SYMBOLS = 5600
EVENTS_FROM = date(2023, 1, 1)


def _loft(data):
    import tickloft

    return tickloft.open(engines.uncached_copy(engines.history_store(data), data.empty()))


def _rounded(rows):
    """Libraries differ in the last bits, and 16M rows would put some astride any rounding step.

    So the rows are compared by their order, by where values are missing, and by each day's mean.
    """
    import polars as pl

    means = pl.col(*FEATURES)
    return pl.DataFrame(rows).with_columns(
        pl.when(means.is_not_null()).then(means.mean().over("time"))
    )


def tickloft_features(data):
    loft = _loft(data)
    return Trial(lambda _: loft.features(FEATURES), _rounded)


def polars_features(first, data):
    import polars as pl

    bars = pl.scan_parquet(layouts.parquet_file(data, first) / "bars.parquet")
    close, row = pl.col("close"), pl.int_range(pl.len())
    # The average starts from the mean of its first 20 closes, as TA-Lib's does.
    seeded = pl.when(row == 19).then(close.head(20).mean()).when(row > 19).then(close)
    features = {
        "sma": close.rolling_mean(20),
        "std": close.rolling_std(20, ddof=0),
        "ema": seeded.ewm_mean(span=20, adjust=False),
        "ret": close.pct_change(),
    }
    rows = bars.select("time", "symbol", **{n: f.over("symbol") for n, f in features.items()})
    rows = rows.sort("time", maintain_order=True) if first == "symbol" else rows
    return Trial(lambda _: rows.collect(), _rounded)


def _long(panel):
    import polars as pl

    rows = pl.DataFrame(panel).unpivot(index="time", variable_name="symbol", value_name="close")
    return rows.fill_nan(None).drop_nulls()


def _panel_trial(connect, data):
    asked, pivot = queries(data, PANEL_SYMBOLS, 3), connect(data)
    return Trial(lambda call: pivot(*asked[call]), _long)


def tickloft_panel(data):
    return partial(_loft(data).panel, "close")


def _closes(data, names, start, end):
    import polars as pl

    bars = pl.scan_parquet(layouts.parquet_file(data, "time") / "bars.parquet")
    bars = bars.filter(pl.col("time").is_between(start, end), pl.col("symbol").is_in(names))
    return bars.select("time", "symbol", "close").collect()


def polars_panel(data):
    return lambda *asked: _closes(data, *asked).pivot("symbol", index="time", values="close")


def pandas_panel(data):
    import pandas as pd

    path = layouts.parquet_file(data, "time") / "bars.parquet"

    def pivot(names, start, end):
        filters = [("time", ">=", start), ("time", "<=", end), ("symbol", "in", names)]
        rows = pd.read_parquet(
            path,
            columns=["time", "symbol", "close"],
            filters=filters,
            read_dictionary=["symbol"],
            to_pandas_kwargs={"date_as_object": False},
        )
        return rows.pivot(index="time", columns="symbol", values="close").reset_index()

    return pivot


SQL = {
    "scan": "select symbol, max(time) as time, max(close) as close from bars_1d group by symbol",
    "narrow": "select time, symbol, close from bars_1d where symbol = {} and time >= '2022-01-01'",
}


def _query(name, data):
    return SQL[name].format(sql_text(queries(data, 1, 1, date(2021, 12, 1))[0][0][0]))


def tickloft_sql(name, data):
    loft, query = _loft(data), _query(name, data)
    return Trial(lambda _: loft.sql(query))


def duckdb_sql(name, data):
    """On Tickloft's own files, with a connection and a view that are already there."""
    from deltalake import DeltaTable

    files = DeltaTable(engines.history_store(data) / "bars_1d").file_uris()
    db, query = engines.duckdb(), _query(name, data)
    db.execute(f"create view bars_1d as from read_parquet([{', '.join(map(sql_text, files))}])")
    return Trial(lambda _: db.sql(query).pl())


def tickloft_events(data):
    loft = _loft(data)
    events = partial(loft.events, start=EVENTS_FROM, streams=["1d", "actions"])
    return Trial(lambda _: _consume(events()), lambda _: events().frame())


def polars_events(data):
    import polars as pl

    bars = pl.scan_parquet(layouts.parquet_file(data, "time") / "bars.parquet")
    bars = bars.filter(pl.col("time") >= EVENTS_FROM)
    return Trial(lambda _: _consume(bars.collect().iter_rows()), lambda _: bars)


def _consume(events):
    for _ in events:
        pass


CLOSES = ("time", "symbol", "close")
CASES = [
    Case(
        "12",
        "SMA, deviation, EMA and return of all symbols",
        {"tickloft": tickloft_features}
        | {f"polars/by-{first}": partial(polars_features, first) for first in layouts.KEYS},
        reach=3,
        columns=("time", "symbol", *FEATURES),
        ordered=True,
        warm_ups=3,
    ),
    Case(
        "13",
        f"Close panel, {PANEL_SYMBOLS:,} symbols, two years",
        {
            name: partial(_panel_trial, connect)
            for name, connect in (
                ("tickloft", tickloft_panel),
                ("pandas", pandas_panel),
                ("polars", polars_panel),
            )
        },
        reach=10,
        columns=CLOSES,
        calls=3,
        warm_ups=3,
        spare=("polars",),
    ),
    *(
        Case(
            f"sql-{name}",
            title,
            {"tickloft": partial(tickloft_sql, name), "duckdb": partial(duckdb_sql, name)},
            columns=CLOSES,
            calls=3,
        )
        for name, title in (("scan", "SQL: group all daily bars"), ("narrow", "SQL: one symbol"))
    ),
    Case(
        "events",
        "Replay by event: a year of all daily bars",
        {"tickloft": tickloft_events, "polars": polars_events},
        columns=("symbol", "open", "high", "low", "close", "volume"),
        ordered=True,
        warm_ups=3,
        rate=True,
    ),
]
