"""Binance spot: aggregate trades, whose skipped ids are fetched with no key, quotes and books."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import polars as pl

from tickloft.live.streams.base import (
    LEVELS,
    Get,
    Heard,
    Stream,
    book_rows,
    from_milliseconds,
    json_frames,
)

_CHANNELS = {"ticks": "aggTrade", "quotes": "bookTicker", "book": "depth@100ms"}
_PAGE = 1000
# `a` is a trade's id, and a quote's ask.
_TRADE = {**dict.fromkeys("apq", pl.String), "f": pl.Int64, "T": pl.Int64, "m": pl.Boolean}
_FRAME = {"stream": pl.String, "data": pl.Struct({**_TRADE, **dict.fromkeys("sbBA", pl.String)})}
_TICK = {
    "time": from_milliseconds("T"),
    "symbol": pl.col("s"),
    "price": pl.col("p").cast(pl.Float64),
    "size": pl.col("q").cast(pl.Float64),
    "trade_id": pl.col("a").cast(pl.Int64),
    # `m` says that the buyer was the maker, so the seller was the aggressor.
    "side": pl.when("m").then(pl.lit("sell")).when(~pl.col("m")).then(pl.lit("buy")),
    "first_trade_id": pl.col("f"),
}
_QUOTE = {"symbol": "s", "bid": "b", "ask": "a", "bid_size": "B", "ask_size": "A"}
_DEPTH = pl.Struct({"s": pl.String, **dict.fromkeys("EUu", pl.Int64), "b": LEVELS, "a": LEVELS})


class Binance(Stream):
    name = "binance"
    url = "wss://data-stream.binance.vision/stream"
    offers = tuple(_CHANNELS)
    is_venue = counts_trades = True
    rest_url = "https://data-api.binance.vision"
    rest_limits = "10/second"
    # Such a snapshot weighs 250 of the 6,000 that an address may ask for in a minute.
    snapshot_levels, snapshot_limits = 5000, "16/minute"

    @staticmethod
    def spelling(symbol: str) -> str:
        return symbol.replace("/", "").replace("-", "").upper()

    @staticmethod
    def calendar(symbol: str) -> str:
        return "24/7"

    def query(self) -> str:
        return "?streams=" + "/".join(quote(name, "@") for name in self._streams(self.symbols))

    def greeting(self) -> list[Any]:
        return []

    def subscribe(self, symbols: Sequence[str]) -> list[Any]:
        return [{"method": "SUBSCRIBE", "params": self._streams(symbols), "id": 1}]

    def read(self, frames: Sequence[bytes]) -> Heard:
        heard = Heard()
        # In these, `b` and `a` are lists.
        if depths := [frame for frame in frames if b'"depthUpdate"' in frame]:
            heard.rows["book"] = _updates(depths)
            if not (frames := [frame for frame in frames if b'"depthUpdate"' not in frame]):
                return heard
        events = json_frames(frames, _FRAME)
        fields = events["data"].struct.unnest()
        for kind in self.data:
            chosen = fields.filter(events["stream"].str.ends_with(f"@{_CHANNELS[kind]}"))
            if len(chosen):
                heard.rows[kind] = chosen.select(**(_TICK if kind == "ticks" else _QUOTE))
        return heard

    def trades(self, get: Get, symbol: str, first: int, last: int) -> pl.DataFrame:
        asked = {"symbol": symbol, "fromId": first, "limit": min(last - first + 1, _PAGE)}
        page = pl.DataFrame(get("api/v3/aggTrades", asked), _TRADE | {"a": pl.Int64})
        return page.with_columns(s=pl.lit(symbol)).select(**_TICK)

    def snapshot(self, get: Get, symbol: str) -> pl.DataFrame:
        reply = get("api/v3/depth", {"symbol": symbol, "limit": self.snapshot_levels})
        book = pl.DataFrame([reply], {"lastUpdateId": pl.Int64, "bids": LEVELS, "asks": LEVELS})
        ids = dict.fromkeys(["first_id", "last_id"], "lastUpdateId")
        book = book.select("bids", "asks", symbol=pl.lit(symbol), snapshot=True, **ids)
        return book_rows(book, "bids", "asks")

    def _streams(self, symbols: Sequence[str]) -> list[str]:
        return [f"{symbol.lower()}@{_CHANNELS[kind]}" for symbol in symbols for kind in self.data]


def _updates(frames: Sequence[bytes]) -> pl.DataFrame:
    events = json_frames(frames, {"data": _DEPTH})["data"].struct.unnest()
    named = {"symbol": "s", "first_id": "U", "last_id": "u"}
    if events.null_count().sum_horizontal().item():
        raise ValueError("an update of a book lacks a field")
    return book_rows(
        events.select("b", "a", time=from_milliseconds("E"), snapshot=False, **named), "b", "a"
    )
