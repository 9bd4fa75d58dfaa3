"""An invented market that never closes."""

from __future__ import annotations

import time
from collections.abc import Iterator

import numpy as np
import polars as pl

from tickloft.market.intervals import SECOND_NS
from tickloft.market.schema import TICKS

PRICES = {"FAKE/USD": 64_000.0, "MOCK/USD": 3_100.0, "DUMMY/USD": 140.0}
_TRADES_A_SECOND = 20  # of each symbol
_MOVE = 4e-5  # from one trade to the next
_BATCH_SECONDS = 0.1


def invented_trades(prices: dict[str, float], since: int) -> Iterator[pl.DataFrame]:
    """Trades that walk on from these prices: those since a stamp, and then as they come."""
    random = np.random.default_rng()
    while True:
        now, parts = time.time_ns(), []
        for symbol, price in prices.items():
            count = 1 + random.poisson(_TRADES_A_SECOND * max(now - since, 0) / SECOND_NS)
            moves = random.normal(0, _MOVE, count)
            walk = price * np.exp(moves.cumsum())
            prices[symbol] = walk[-1]
            times = np.sort(random.integers(min(since, now - 1), now, count))
            times[0] = min(since, now - 1)  # a recording counts from its first trade
            trades = {
                "time": pl.Series(times),
                "symbol": symbol,
                "price": walk.round(2),
                "size": (random.exponential(500 / price, count) + 1e-4).round(4),
                "side": np.where(moves > 0, "buy", "sell"),
            }
            parts.append(pl.DataFrame(trades).cast({"time": TICKS.time_type}))
        yield pl.concat(parts).sort("time")
        since = now
        time.sleep(_BATCH_SECONDS)
