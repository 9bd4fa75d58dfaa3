"""Boursorama's snapshots to stored prices and daily bars."""

import bz2
import io
import tarfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

from bench.case import Case, Trial
from bench.engines import CORES
from bench.inputs.snapshots import openings, snapshots

COLUMNS = ("time", "symbol", "open", "high", "low", "close", "volume", "mean", "std")


def _as_bars(ticks):
    """Ticks under the names of bars, so that one digest covers both."""
    import polars as pl

    prices = (pl.col("price").alias(name) for name in COLUMNS[2:] if name != "volume")
    return ticks.select("time", "symbol", *prices, volume="size")


def _days(path):
    """Each day's members: list, clock, offset and size."""
    days = {}
    with tarfile.open(path) as tar:
        for member in tar:
            market, clock = member.name.rpartition("/")[2].removesuffix(".bz2").split(" ", 1)
            days.setdefault(clock[:10], []).append((market, clock, member.offset_data, member.size))
    return days


def _contents(path, members):
    with path.open("rb") as file:
        for _, _, offset, size in members:
            file.seek(offset)
            yield file.read(size)


def tickloft(data):
    import tickloft

    path, store = snapshots(data) / "boursorama.tar", data.empty()

    def rows(_):
        loft = tickloft.open(store)
        yield loft.table("bars_1d")
        yield from map(_as_bars, loft.replay(interval="ticks"))

    return Trial(lambda _: tickloft.open(store).import_files(path), rows, data.empty)


def pandas(data):
    import pandas as pd

    path, out = snapshots(data) / "boursorama.tar", data.empty()
    days = _days(path)
    opens = [openings(pd.Timestamp(day)) for day in days]

    def run(_):
        with ProcessPoolExecutor(CORES) as pool:
            names = pool.map(partial(_pandas_day, path, out), days, days.values(), opens)
            pd.concat(names).groupby("symbol").last().to_parquet(out / "companies.parquet")

    def rows(_):
        import polars as pl

        yield pl.scan_parquet(out / "bars-*.parquet")
        yield _as_bars(pl.scan_parquet(out / "ticks-*.parquet"))

    return Trial(run, rows, data.empty)


def _pandas_day(path, out, day, members, opens):
    """Only the rules that this input needs."""
    import numpy as np
    import pandas as pd

    frames = [pd.read_pickle(io.BytesIO(bz2.decompress(body))) for body in _contents(path, members)]
    rows = pd.concat(frames, ignore_index=True)
    clocks = pd.to_datetime([clock for _, clock, _, _ in members])
    rows["time"] = clocks.repeat([len(frame) for frame in frames])
    rows["symbol"] = rows["symbol"].astype("category")
    names = rows.drop_duplicates("symbol", keep="last")[["symbol", "name"]].astype(str)
    closed = pd.Timestamp(day) + pd.Timedelta(days=1)
    opening = pd.to_datetime(
        np.where(
            rows["symbol"].str.startswith("1rP"),
            *((opening or closed).as_unit("us").asm8 for opening in opens),
        )
    )
    # Before the open a line shows its last session, unless nothing traded in that.
    rows = rows[(opening < closed) & ((rows["time"] > opening) | (rows["volume"] == 0))]
    rows = rows.drop_duplicates(["symbol", "time"])
    codes, texts = pd.factorize(rows["last"])
    prices = texts.str.replace(r"\s|\([cs]\)", "", regex=True).astype(float)
    rows = rows.assign(price=prices.to_numpy()[codes])
    rows = rows[rows["price"] != 0].sort_values("symbol", kind="stable")
    if rows.empty:
        return names
    each = rows.groupby("symbol", observed=True)
    rows["size"] = each["volume"].diff().fillna(rows["volume"])
    traded = rows[rows["volume"] > 0].groupby("symbol", observed=True)
    bars = traded["price"].ohlc().assign(volume=traded["size"].sum(), time=pd.Timestamp(day).date())
    bars = bars.join(each["price"].agg(["mean", "std"]))
    bars.reset_index().to_parquet(out / f"bars-{day}.parquet", compression="lz4")
    flat = (each["price"].diff() == 0) & (rows["size"] == 0)
    ticks = rows.loc[
        ~(flat & flat.shift(-1, fill_value=False)), ["time", "symbol", "price", "size"]
    ]
    ticks["time"] = ticks["time"].dt.tz_localize("Europe/Paris").dt.tz_convert("UTC")
    ticks.to_parquet(out / f"ticks-{day}.parquet", index=False, compression="lz4")
    return names


def inflate(data):
    path = snapshots(data) / "boursorama.tar"
    days = _days(path)

    def day_bytes(members):
        return sum(len(bz2.decompress(body)) for body in _contents(path, members))

    def run(_):
        with ThreadPoolExecutor(CORES) as pool:
            return {"bytes": list(pool.map(day_bytes, days.values()))}

    return Trial(run)


CASES = [
    Case(
        "snapshots",
        "A month of Boursorama's snapshots",
        {"tickloft": tickloft, "pandas": pandas},
        reach=1.5,
        columns=COLUMNS,
    ),
    Case("snapshots-floor", "The same files, only inflated", {"bz2": inflate}, columns=("bytes",)),
]
