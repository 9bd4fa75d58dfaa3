"""A table of 15m bars into and out of a PostgreSQL server on loopback."""

import atexit
import time
from contextlib import ExitStack

from bench.case import SEED, Case, Trial, dataset

ROWS, SYMBOLS = 20_000_000, 2_000
COLUMNS = (
    'time timestamptz NOT NULL, symbol text COLLATE "C" NOT NULL, '
    "open float8, high float8, low float8, close float8, volume float8"
)


@dataset()
def quarter_hours(data, folder):
    import numpy as np
    import polars as pl

    chance, row = np.random.default_rng(SEED), np.arange(int(ROWS * data.scale))
    close = chance.uniform(5, 500, SYMBOLS)[row % SYMBOLS] * chance.uniform(0.98, 1.02, len(row))
    spreads = {"open": 0.001, "high": 0.003, "low": -0.003, "close": 0}
    bars = pl.DataFrame(
        {
            "time": pl.Series((1_704_067_200 + row // SYMBOLS * 900) * 10**6).cast(
                pl.Datetime("us", "UTC")
            ),
            "symbol": pl.Series([f"S{n:04}" for n in range(SYMBOLS)]).gather(row % SYMBOLS),
            **{name: (close * (1 + by)).round(2) for name, by in spreads.items()},
            "volume": chance.integers(1, 100_000, len(row)).astype(float),
        }
    )
    bars.write_parquet(folder / "bars.parquet")
    bars.write_csv(folder / "bars.csv", include_header=False)


@dataset(keep=False)
def quarter_hours_store(data, folder):
    import tickloft

    tickloft.open(folder).import_files(quarter_hours(data) / "bars.parquet", interval="15m")


def server():
    from tests.sources.databases.servers import running

    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(running("postgresql", durable=True))


def copy_into(database, folder, keyed):
    """In one transaction, from CSV that is ready on disk. A key is quickest built afterwards."""
    with database.connect() as connection, connection.transaction():
        connection.execute(f"CREATE TABLE bars_15m ({COLUMNS})")
        copying = connection.cursor().copy("COPY bars_15m FROM STDIN (FORMAT csv)")
        with copying as copy, (folder / "bars.csv").open("rb") as file:
            while block := file.read(1 << 20):
                copy.write(block)
        if keyed:
            connection.execute("ALTER TABLE bars_15m ADD PRIMARY KEY (symbol, time)")


def filled(data):
    folder, database = quarter_hours(data), server()
    if not data.built:
        copy_into(database, folder, keyed=False)
        database("VACUUM ANALYZE bars_15m", "CHECKPOINT")
    return database


def with_cpu(run, rows, reset=lambda: None):
    spent = []

    def timed(_):
        before = time.process_time()
        result = run()
        spent.append(time.process_time() - before)
        return result

    return Trial(timed, rows, reset, lambda: f"client {spent[-1]:.1f} s of CPU")


def tickloft_in(data):
    import tickloft

    url, store = filled(data).url, data.empty()
    return with_cpu(
        lambda: tickloft.open(store).import_database(url, "bars_15m"),
        lambda _: tickloft.open(store).replay(interval="15m"),
        data.empty,
    )


def read_sql(data):
    """In chunks, since whole it would hold a Python object for each cell. It stores nothing."""
    import pandas as pd
    import sqlalchemy

    engine = sqlalchemy.create_engine(filled(data).url.replace("://", "+psycopg://"))
    return with_cpu(
        lambda: list(pd.read_sql("SELECT * FROM bars_15m", engine, chunksize=500_000)),
        lambda frames: frames,
    )


def outward(database, run):
    def rows(_):
        import polars as pl
        from adbc_driver_postgresql import dbapi

        with dbapi.connect(database.url) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT * FROM bars_15m")
            return [pl.DataFrame(batch) for batch in cursor.fetch_record_batch()]

    def reset():
        database("DROP SCHEMA public CASCADE", "CREATE SCHEMA public", "CHECKPOINT")

    return with_cpu(run, rows, reset)


def tickloft_out(data):
    import tickloft

    loft, database = tickloft.open(quarter_hours_store(data)), server()
    return outward(database, lambda: loft.export_database(database.url))


def copy(keyed):
    def engine(data):
        folder, database = quarter_hours(data), server()
        return outward(database, lambda: copy_into(database, folder, keyed))

    return engine


CASES = [
    Case(
        "postgres-in",
        "A PostgreSQL table into the store",
        {"tickloft": tickloft_in, "pandas": read_sql},
        reach=5,
        rate=True,
    ),
    Case(
        "postgres-out",
        "The store into a keyed PostgreSQL table",
        {"tickloft": tickloft_out, "copy": copy(True), "copy/no-key": copy(False)},
        reach=0.7,
        rate=True,
        spare=("copy/no-key",),
    ),
]
