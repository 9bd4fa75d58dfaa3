"""Daily CSV files to a stored table in which no symbol has a day twice."""

from functools import partial

from bench import engines
from bench.case import Case, Trial
from bench.engines import sql_text
from bench.inputs.history import PRICES, history
from bench.inputs.yahoo import yahoo


class OneFile:
    values = (*PRICES, "volume")
    header = ("symbol", "time", *values)

    def __init__(self, data):
        self.path = self.glob = history(data) / "daily.csv"


class PerSymbol:
    values = (*PRICES, "adj_close", "volume")
    header = ("time", *values)

    def __init__(self, data):
        self.path = yahoo(data)
        self.glob = self.path / "*.csv"


def _types(files, text, day, number):
    return {name: {"symbol": text, "time": day}.get(name, number) for name in files.header}


def _require_unique(rows, keys):
    if rows != keys:
        raise ValueError(f"{rows} rows have {keys} keys")


def _stored_parquet(out):
    import polars as pl

    return pl.scan_parquet(out / "bars.parquet")


def tickloft(files, data):
    import tickloft

    store = data.empty()
    return Trial(
        lambda _: tickloft.open(store).import_files(files.path),
        lambda _: iter(tickloft.open(store).replay()),
        data.empty,
    )


def duckdb(files, data, primary_key=False):
    import duckdb  # noqa: F401  (outside the timed part)

    out, types = data.empty(), _types(files, "text", "date", "double")
    symbol = "symbol" if "symbol" in types else "parse_filename(filename, true) as symbol"
    source = f"""select time, {symbol}, {", ".join(files.values)}
        from read_csv({sql_text(files.glob)}, auto_detect = false, header = true,
            columns = {types})"""

    def run(_):
        with engines.duckdb(out / "bars.duckdb") as db:
            db.execute("set preserve_insertion_order = false")
            db.execute(f"create table bars as {source}")
            if primary_key:
                db.execute("alter table bars add primary key (symbol, time)")
            else:
                keys = "select count(distinct time) as n from bars group by symbol"
                check = f"select (select count(*) from bars), sum(n) from ({keys})"
                _require_unique(*db.execute(check).fetchone())

    def rows(_):
        with engines.duckdb(out / "bars.duckdb") as db:
            yield from db.sql("from bars").to_arrow_reader()

    return Trial(run, rows, data.empty)


def polars(files, data):
    import polars as pl

    out, types = data.empty(), _types(files, pl.String, pl.Date, pl.Float64)

    def run(_):
        path = None if "symbol" in types else "symbol"
        bars = pl.scan_csv(
            files.glob, schema=types, has_header=False, skip_rows=1, include_file_paths=path
        )
        if path:
            stem = pl.col(path).str.slice(len(str(files.path)) + 1).str.head(-4)
            bars = bars.with_columns(stem)
        bars.sink_parquet(out / "bars.parquet", compression="lz4")
        days = _stored_parquet(out).group_by("symbol").agg(pl.len(), pl.col("time").n_unique())
        _require_unique(*days.select("len", "time").sum().collect(engine="in-memory").row(0))

    return Trial(run, lambda _: _stored_parquet(out), data.empty)


def chdb(files, data):
    """A ReplacingMergeTree keeps one row for each key."""
    session = engines.chdb(data.empty())
    session.query("set input_format_with_names_use_header = 0, precise_float_parsing = 1")
    types = _types(files, "LowCardinality(String)", "Date32", "Float64")
    structure = ", ".join(f"{name} {kind}" for name, kind in types.items())
    symbol = "symbol" if "symbol" in types else "toLowCardinality(left(_file, -4)) as symbol"
    if "symbol" not in types:
        session.query("set input_format_parallel_parsing = 0")

    def run(_):
        session.query(
            f"""create table bars engine = ReplacingMergeTree order by (symbol, time) as
            select time, {symbol}, {", ".join(files.values)}
            from file({sql_text(files.glob)}, CSVWithNames, '{structure}')"""
        )

    def rows(_):
        for part in range(8):
            sql = f"select * from bars final where cityHash64(symbol) % 8 = {part}"
            yield engines.chdb_rows(session, sql)

    return Trial(run, rows, lambda: session.query("drop table if exists bars sync"))


def pandas(files, data):
    import pandas as pd

    out, types = data.empty(), _types(files, "category", "date32[pyarrow]", float)

    def read(path):
        return pd.read_csv(path, engine="pyarrow", names=list(types), skiprows=1, dtype=types)

    def run(_):
        if "symbol" in types:
            bars = read(files.path)
        else:
            bars = pd.concat({path.stem: read(path) for path in files.path.iterdir()})
            bars = bars.reset_index(0, names=["symbol", "row"])
        _require_unique(len(bars), len(bars) - bars.duplicated(["symbol", "time"]).sum())
        bars.to_parquet(out / "bars.parquet", index=False, compression="lz4")

    return Trial(run, lambda _: _stored_parquet(out), data.empty)


def _case(name, title, files, **options):
    loaders = {
        "tickloft": tickloft,
        "duckdb/primary-key": partial(duckdb, primary_key=True),
        "duckdb/checked": duckdb,
        "polars": polars,
        "chdb": chdb,
        "pandas": pandas,
    }
    return Case(
        name,
        title,
        {
            engine: lambda data, load=load: load(files(data), data)
            for engine, load in loaders.items()
        },
        columns=("time", "symbol", *files.values),
        **options,
    )


CASES = [
    _case(
        "3",
        "Load the daily CSV, keys unique",
        OneFile,
        reach=2.5,
        rival="duckdb/primary-key",
        first_call=True,
    ),
    _case(
        "yahoo",
        "Load 5,000 per-symbol Yahoo files",
        PerSymbol,
        reach=2,
        spare=("duckdb/primary-key",),
    ),
]
