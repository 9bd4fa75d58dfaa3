"""Small stores for these tests."""

from datetime import UTC, date, datetime, timedelta

import polars as pl

day = date.fromisoformat


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def weekdays(first, count):
    days = (day(first) + timedelta(n) for n in range(2 * count + 2))
    return [one for one in days if one.weekday() < 5][:count]


def write(loft, symbol, closes, *, volume=100.0, interval="1d", **options):
    """`closes` maps dates or instants to prices."""
    times = [day(time) if isinstance(time, str) else time for time in closes]
    prices = pl.Series(list(closes.values()), dtype=pl.Float64)
    frame = pl.DataFrame({"time": times, **dict.fromkeys(["open", "high", "low", "close"], prices)})
    frame = frame.with_columns(symbol=pl.lit(symbol), volume=pl.lit(volume))
    return loft.write_bars(frame, interval=interval, **options)


def write_run(loft, symbol, closes, first="2024-06-03", **options):
    return write(
        loft, symbol, dict(zip(weekdays(first, len(closes)), closes, strict=True)), **options
    )


def write_minutes(loft, symbol, first, count, *, without=(), step=1, **options):
    times = [at(first) + timedelta(minutes=n * step) for n in range(count) if n not in without]
    closes = {time: 50 + n % 7 / 100 for n, time in enumerate(times)}
    return write(loft, symbol, closes, interval=f"{step}m", **options)


def write_ticks(loft, symbol, ticks, **options):
    rows = [(at(time), symbol, float(price), float(size)) for time, price, size in ticks]
    frame = pl.DataFrame(rows, ["time", "symbol", "price", "size"], orient="row")
    return loft.write_ticks(frame, **options)


def closes(loft, symbol, **options):
    return loft.bars(symbol, **options)["close"].to_list()


def symbols(loft):
    return sorted(loft.table("instruments")["symbol"])


def gaps(loft, *selection, **options):
    def spelt(time):
        return f"{time:%m-%d %H:%M}" if isinstance(time, datetime) else f"{time:%m-%d}"

    found = loft.gaps(*selection, **options).rows()
    return [(symbol, spelt(start), spelt(end)) for symbol, start, end, _ in found]


def findings(loft, *selection, **options):
    return loft.check(*selection, **options).frame.select("symbol", "kind", "start", "end").rows()


def cover(loft, rows):
    """Record what a vendor was asked for: instrument, dataset, start, end and state."""
    from tickloft.store.transaction import transaction

    frame = pl.DataFrame(rows, ["instrument", "dataset", "start", "end", "state"], orient="row")
    with transaction(loft._store, "sync") as pending:
        pending.put("coverage", frame.with_columns(pl.col("start", "end").str.to_date()))
