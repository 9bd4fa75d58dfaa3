"""A tick archive to stored one-minute bars, with and without the ticks."""

import subprocess
from functools import partial
from pathlib import Path

from bench import engines
from bench.case import Case, Trial
from bench.engines import sql_text
from bench.inputs.archive import archives

BAR_COLUMNS = ("time", "symbol", "open", "high", "low", "close", "volume", "vwap", "trades")


def _as_bars(ticks):
    """Ticks under the names of bars, so that one digest covers both."""
    import polars as pl

    return ticks.select(
        "time",
        "symbol",
        *(pl.col("price").alias(name) for name in ("open", "high", "low", "close", "vwap")),
        volume="size",
        trades=pl.concat_str("exchange", "conditions", ignore_nulls=True).hash() % 2**32,
    )


def stored_rows(store, keep_ticks):
    import tickloft

    loft = tickloft.open(store)
    yield from loft.replay(interval="1m")
    if keep_ticks:
        for day in loft.bars(interval="1d")["time"].unique():
            yield _as_bars(loft.ticks(start=day, end=day))


def tickloft(keep_ticks, data):
    import tickloft

    tars, store = sorted(archives(data).glob("*.tar")), data.empty()

    def run(_):
        tickloft.open(store).import_files(*tars, keep_ticks=keep_ticks)

    return Trial(run, lambda _: stored_rows(store, keep_ticks), data.empty)


def peer(connect, keep_ticks, data):
    """Untars, then has the peer turn each day's folder into bars-DAY and ticks-DAY.parquet."""
    tars, out = sorted(archives(data).glob("*.tar")), data.empty()
    convert = connect(data)

    def run(_):
        for tar in tars:
            subprocess.run(["tar", "-xf", tar, "-C", out], check=True)
        convert(sorted(out.iterdir()), out, keep_ticks)

    def rows(_):
        import polars as pl

        yield pl.scan_parquet(out / "bars*.parquet")
        if keep_ticks:
            yield _as_bars(pl.scan_parquet(out / "ticks*.parquet"))

    return Trial(run, rows, data.empty)


# Each peer reads a gzip file on one thread, so "first" and "last" follow the file's order. None
# of them promises that; the digest checks it.


def duckdb(data):
    db = engines.duckdb()
    db.execute("set preserve_insertion_order = false")
    bars = """select time_bucket(interval 1 minute, time) as time, symbol, {first} as open,
        max(price) as high, min(price) as low, {last} as close, sum(size) as volume,
        sum(price * size) / sum(size) as vwap, count(*) as trades from {ticks} group by all"""

    def store(query, path):
        db.execute(f"copy ({query}) to {sql_text(path)} (compression lz4_raw)")

    def convert(days, out, keep_ticks):
        for day in days:
            ticks = f"""(select epoch_ms(timestamp) as time,
                parse_filename(filename)[:-8] as symbol, price, volume as size, exchange, conditions
                from read_csv({sql_text(day / "*.csv.gz")}, auto_detect = false, header = true,
                    buffer_size = 262144, max_line_size = 1024,
                    columns = {{timestamp: bigint, price: double, volume: double,
                        exchange: text, conditions: text}}))"""
            first, last = "first(price)", "last(price)"
            if keep_ticks:
                db.execute(f"create or replace table ticks as {ticks}")
                store("from ticks", out / f"ticks-{day.name}.parquet")
                ticks, first, last = "ticks", "arg_min(price, rowid)", "arg_max(price, rowid)"
            query = bars.format(ticks=ticks, first=first, last=last)
            store(query, out / f"bars-{day.name}.parquet")

    return convert


def polars(data):
    import polars as pl

    schema = {"timestamp": pl.Int64, "price": pl.Float64, "volume": pl.Float64}
    schema |= {"exchange": pl.String, "conditions": pl.String}
    price, size = pl.col("price"), pl.col("size")

    def convert(days, out, keep_ticks):
        for day in days:
            ticks = pl.scan_csv(day / "*.csv.gz", schema=schema, include_file_paths="path").select(
                pl.col("timestamp").cast(pl.Datetime("ms")).alias("time"),
                pl.col("path").str.slice(len(str(day)) + 1).str.head(-7).alias("symbol"),
                "price",
                pl.col("volume").alias("size"),
                "exchange",
                "conditions",
            )
            if keep_ticks:
                ticks = ticks.collect()
                ticks.write_parquet(out / f"ticks-{day.name}.parquet", compression="lz4")
            ticks.lazy().group_by("symbol", pl.col("time").dt.truncate("1m")).agg(
                open=price.first(),
                high=price.max(),
                low=price.min(),
                close=price.last(),
                volume=size.sum(),
                vwap=(price * size).sum() / size.sum(),
                trades=pl.len(),
            ).sink_parquet(out / f"bars-{day.name}.parquet", compression="lz4")

    return convert


def chdb(data):
    session = engines.chdb(data.empty("chdb"))
    session.query("set output_format_parquet_compression_method = 'lz4'")
    session.query("set input_format_parallel_parsing = 0, input_format_csv_detect_header = 0")
    session.query("set max_read_buffer_size = 65536, use_cache_for_count_from_files = 0")
    columns = "timestamp Int64, price Float64, volume Float64, exchange String, conditions String"
    bars = """select toDateTime64(toStartOfMinute(t.time), 3, 'UTC') as time, symbol,
        {first} as open, max(price) as high, min(price) as low, {last} as close,
        sum(size) as volume, sum(price * size) / sum(size) as vwap, count() as trades
        from {ticks} as t group by all"""

    def convert(days, out, keep_ticks):
        for day in days:
            ticks = f"""(select fromUnixTimestamp64Milli(timestamp, 'UTC') as time,
                left(_file, -7) as symbol, price, volume as size, exchange, conditions
                from file({sql_text(day / "*.csv.gz")}, CSVWithNames, '{columns}'))"""
            first, last = "any(price)", "anyLast(price)"
            if keep_ticks:
                stored = f"file({sql_text(out / f'ticks-{day.name}.parquet')})"
                session.query(f"insert into function {stored} select * from {ticks}")
                ticks = stored
                first, last = "argMin(price, _row_number)", "argMax(price, _row_number)"
            session.query(
                f"insert into function file({sql_text(out / f'bars-{day.name}.parquet')})"
                f" {bars.format(ticks=ticks, first=first, last=last)}"
            )

    return convert


def pandas(data):
    from concurrent.futures import ProcessPoolExecutor

    def convert(days, out, keep_ticks):
        with ProcessPoolExecutor(engines.CORES) as pool:
            list(pool.map(partial(_pandas_day, out, keep_ticks), days))

    return convert


def _pandas_day(out, keep_ticks, day: Path):
    import pandas as pd

    types = {"volume": float, "exchange": object, "conditions": object}
    files = {path.name.removesuffix(".csv.gz"): path for path in day.iterdir()}
    ticks = pd.concat({name: pd.read_csv(path, dtype=types) for name, path in files.items()})
    ticks = ticks.reset_index(0, names=["symbol", "row"]).rename(columns={"volume": "size"})
    ticks["time"] = pd.to_datetime(ticks.pop("timestamp"), unit="ms")
    if keep_ticks:
        ticks.to_parquet(out / f"ticks-{day.name}.parquet", index=False, compression="lz4")
    ticks["value"] = ticks["price"] * ticks["size"]
    minutes = ticks.groupby(["symbol", ticks["time"].dt.floor("min")], sort=False)
    bars = minutes["price"].ohlc().assign(volume=minutes["size"].sum(), trades=minutes.size())
    bars["vwap"] = minutes["value"].sum() / bars["volume"]
    bars.reset_index().to_parquet(out / f"bars-{day.name}.parquet", compression="lz4")


def _case(name, title, keep_ticks, reach):
    peers = {p.__name__: partial(peer, p, keep_ticks) for p in (duckdb, polars, chdb, pandas)}
    ours = {"tickloft": partial(tickloft, keep_ticks)}
    return Case(name, title, ours | peers, reach=reach, columns=BAR_COLUMNS)


CASES = [
    _case("1", "A tick archive to stored 1m bars", False, 5),
    _case("2", "The same, ticks stored too", True, 3),
]
