"""Random symbols over a random two years, in time order."""

from datetime import date
from functools import partial

from bench import engines
from bench.case import Case, Trial
from bench.engines import sql_text
from bench.inputs import layouts
from bench.inputs.history import queries, symbols


def tickloft(data):
    import tickloft

    loft = tickloft.open(engines.uncached_copy(engines.history_store(data), data.empty()))
    return loft.bars


def duckdb(first, data):
    db = engines.duckdb(layouts.duckdb_table(data, first) / "bars.duckdb", read_only=True)
    everyone = symbols(data)

    def read(names, start, end):
        select = f"from bars where time between '{start}' and '{end}' and"
        if first == "symbol":
            wanted = ", ".join(f"{sql_text(name)}::ticker" for name in names[:2])
            if len(names) > 2:  # binding many literals takes longer than the scan
                wanted = f"select unnest(string_split({sql_text(','.join(names))}, ','))::ticker"
            return db.sql(f"{select} symbol in ({wanted}) order by time, symbol").to_arrow_table()
        # A mask over the enum beats IN, and unlike a join keeps the table's order without a sort.
        wanted = set(names)
        mask = "".join("1" if name in wanted else "0" for name in everyone)
        return db.sql(f"{select} get_bit('{mask}'::bit, enum_code(symbol)::int)").to_arrow_table()

    return read


def chdb(first, data):
    session = engines.chdb(layouts.clickhouse_table(data, first))

    def read(names, start, end):
        return engines.chdb_rows(
            session,
            f"select * from bars where symbol in ({', '.join(map(sql_text, names))})"
            f" and time between '{start}' and '{end}' order by time, symbol",
        )

    return read


def polars(first, data, arrow=False):
    import polars as pl

    if arrow:
        table = pl.scan_ipc(layouts.arrow_file(data, first) / "bars.arrow")
    else:
        table = pl.scan_parquet(layouts.parquet_file(data, first) / "bars.parquet")

    def read(names, start, end):
        symbol = pl.col("symbol")
        wanted = symbol == names[0] if len(names) == 1 else symbol.is_in(names)
        rows = table.filter(pl.col("time").is_between(start, end), wanted)
        if first == "symbol" and len(names) > 1:
            rows = rows.sort("time", maintain_order=True)
        return rows.collect()

    return read


def pandas(first, data):
    import pandas as pd

    path = layouts.parquet_file(data, first) / "bars.parquet"

    def read(names, start, end):
        wanted = ("symbol", "==", names[0]) if len(names) == 1 else ("symbol", "in", names)
        filters = [("time", ">=", start), ("time", "<=", end), wanted]
        rows = pd.read_parquet(path, filters=filters, dtype_backend="pyarrow")
        return rows.sort_values("time", kind="stable") if first == "symbol" else rows

    return read


def hdf5(first, data):
    """Gives a NumPy record array in which symbols are numbers and days count from 1970."""
    import h5py
    import numpy as np

    file = h5py.File(layouts.hdf5_table(data, first) / "bars.h5", "r")
    table = file["bars"]
    days, starts, since = file["days"][:], file["starts"][:], file["since"][:]
    listed, counts = np.searchsorted(days, since), np.diff(starts)
    number = {name: n for n, name in enumerate(symbols(data))}
    epoch = date(1970, 1, 1)

    def read(names, start, end):
        ids = np.array(sorted(number[name] for name in names))
        low, high = np.searchsorted(days, [(start - epoch).days, (end - epoch).days + 1])
        if first == "time":
            rows, wanted = table[starts[low] : starts[high]], np.zeros(len(number), bool)
            wanted[ids] = True
            return rows.compress(wanted[rows["symbol"]])
        # A listed symbol has a bar every session, so the index gives its rows without a search.
        lows, highs = (
            starts[ids] + (day - listed[ids]).clip(0, counts[ids]) for day in (low, high)
        )
        parts = [table[a:b] for a, b in zip(lows.tolist(), highs.tolist(), strict=True) if a < b]
        if len(parts) == 1:
            return parts[0]
        rows = np.concatenate(parts, dtype=table.dtype)
        return rows.take(np.argsort(rows["time"], kind="stable"))

    return read


def _named(data, rows):
    import numpy as np
    import polars as pl

    if not isinstance(rows, np.ndarray):
        return rows
    frame = pl.DataFrame(rows)
    names = pl.Series(symbols(data)).gather(frame["symbol"])
    return frame.with_columns(pl.col("time").cast(pl.Date), symbol=names)


def trial(connect, width, calls, data):
    asked, read = queries(data, width, calls), connect(data)
    return Trial(lambda call: read(*asked[call]), partial(_named, data))


PEERS = {
    f"{peer.__name__}/by-{first}": partial(peer, first)
    for peer in (duckdb, polars, chdb, hdf5, pandas)
    for first in layouts.KEYS
} | {f"polars/arrow-by-{first}": partial(polars, first, arrow=True) for first in layouts.KEYS}


def _case(name, width, calls, reach, by_symbol):
    """`by_symbol` names the peers for which that layout won."""
    readers = {"tickloft": tickloft} | PEERS
    best = {
        f"{peer}/by-{'symbol' if peer in by_symbol else 'time'}"
        for peer in ("duckdb", "polars", "chdb", "hdf5", "pandas")
    }
    return Case(
        name,
        "One symbol, two years" if width == 1 else f"{width:,} symbols, two years, in time order",
        {engine: partial(trial, connect, width, calls) for engine, connect in readers.items()},
        reach=reach,
        ordered=True,
        calls=calls,
        warm_ups=3,
        spare=tuple(PEERS.keys() - best),
    )


CASES = [
    _case("4", 1, 40, 3, {"duckdb", "polars", "chdb", "hdf5", "pandas"}),
    _case("5", 16, 20, 3, {"duckdb", "polars", "chdb", "hdf5"}),
    _case("6", 256, 10, 3, {"chdb", "hdf5"}),
    _case("7", 1024, 6, 3, set()),
    _case("8", 4096, 6, 3, set()),
]
