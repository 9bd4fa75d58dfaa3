"""Small frames written as text."""

from datetime import date

import numpy as np
import polars as pl


def day(text):
    return (date.fromisoformat(text) - date(1970, 1, 1)).days


def instants(texts, zone="UTC", unit="ns"):
    clock = pl.Series("time", [t if t.count(":") == 2 else f"{t}:00" for t in texts], pl.String)
    parsed = clock.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit=unit, time_zone=zone)
    return parsed.dt.convert_time_zone("UTC")


def ns(text, zone="UTC"):
    return instants([text], zone).to_physical()[0]


def ticks(text, zone="UTC", symbol="AAA"):
    """`[date] clock price size [conditions]; ...`, where a date holds until the next one."""
    rows, today = [], None
    for entry in text.split(";"):
        words = entry.split()
        today = words.pop(0) if ":" not in words[0] else today
        rows.append((f"{today} {words[0]}", float(words[1]), float(words[2]), "".join(words[3:])))
    times, prices, sizes, conditions = zip(*rows, strict=True)
    frame = {"symbol": symbol, "price": prices, "size": sizes, "conditions": conditions}
    return pl.DataFrame({"time": instants(times, zone), **frame})


def daily(closes, first="2024-06-03", symbol="AAA", volume=1000.0, **columns):
    """Flat bars on consecutive weekdays."""
    days = [pl.lit(date.fromisoformat(first)).dt.add_business_days(pl.int_range(len(closes)))]
    prices = dict.fromkeys(("open", "high", "low", "close"), pl.Series(closes, dtype=pl.Float64))
    time = pl.select(days).to_series()
    return pl.DataFrame({"time": time, "symbol": symbol, **prices, "volume": volume, **columns})


def random_ticks(calendar, first, seed):
    """Five days of ticks, many of them on a whole half hour or a nanosecond before it."""
    random = np.random.default_rng(seed)
    half_hours = calendar.day_start(first) + random.integers(1, 236, 400) * 1800 * 10**9
    offsets = np.where(
        random.random(400) < 0.5, random.integers(-1, 1, 400), 10**9 * np.arange(400)
    )
    trades = pl.DataFrame(
        {
            "time": pl.Series(half_hours + offsets).cast(pl.Datetime("ns", "UTC")),
            "symbol": random.choice(["A", "B"], 400),
            "price": random.normal(size=400),
            "size": random.integers(0, 9, 400).astype(float),
        }
    )
    return trades.sort("symbol", "time", maintain_order=True)


def ohlcv(bars):
    return bars.select("open", "high", "low", "close", "volume").rows()


def stamps(bars, zone="UTC", form="%H:%M"):
    return bars["time"].dt.convert_time_zone(zone).dt.strftime(form).to_list()
