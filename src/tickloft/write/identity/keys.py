"""Giving incoming rows the permanent key of the instrument their ticker meant on their date."""

from __future__ import annotations

from collections.abc import Container, Sequence
from itertools import count

import numpy as np
import polars as pl

from tickloft.errors import ConflictError
from tickloft.kernels.order import encode_symbols
from tickloft.market.intervals import DAY
from tickloft.market.schema import INSTRUMENT, TICKS, Shape
from tickloft.market.spans import EARLIEST
from tickloft.sources.feed import SOURCE
from tickloft.store.lookups.days import stamps_after
from tickloft.store.lookups.instruments import Instruments
from tickloft.store.state import State, per_state


class KeyMaker:
    """Turns tickers into keys.

    A ticker is its own key, unless its instrument was renamed or another instrument has that key.
    """

    def __init__(self, instruments: Instruments) -> None:
        self._instruments = instruments
        self.key_for = {symbol: key for key, symbol in instruments.renamed.items()}
        for key in instruments.renamed:
            if key not in instruments.key_of:
                self.key_for[key] = free_key(key, instruments.renamed, instruments.key_of)
        self.ticker_for = {key: symbol for symbol, key in self.key_for.items()}

    def ticker(self, key: str) -> str:
        """Today's ticker of a key, for messages."""
        return self.ticker_for.get(key, key)

    def assign(self, rows: pl.DataFrame, *, dated_by: str | None = "time") -> pl.DataFrame:
        """`rows` with keys in `symbol`. Without `dated_by`, tickers mean what they do today."""
        former = self._instruments.former
        if rows.is_empty() or (not self.key_for and former.is_empty()):
            return rows
        codes, symbols = encode_symbols(rows["symbol"])
        keys = symbols.replace(self.key_for)
        former = former.join(symbols.to_frame("symbol").with_row_index("code"), on="symbol")
        if dated_by and len(former):
            dates, ticker = rows[dated_by], codes
            shape = Shape.bars(DAY) if dates.dtype == pl.Date else TICKS
            times = (dates.to_physical() if shape.dated else dates.dt.epoch("ns")).to_numpy()
            latest_first = pl.col("until").rank("ordinal", descending=True).over("symbol")
            for holders in former.with_columns(nth=latest_first).sort("nth").partition_by("nth"):
                ends = np.full(len(symbols), EARLIEST)
                targets = np.zeros(len(symbols), np.uint32)
                ends[holders["code"]] = stamps_after(
                    self._instruments, holders["instrument"], holders["until"], shape
                )
                targets[holders["code"]] = np.arange(len(keys), len(keys) + len(holders))
                keys = pl.concat([keys, holders["instrument"]])
                codes = np.where(times < ends[ticker], targets[ticker], codes)
        elif keys.equals(symbols):
            return rows
        return rows.with_columns(keys.gather(codes).alias(INSTRUMENT))


@per_state
def key_maker(state: State) -> KeyMaker:
    return KeyMaker(state.instruments)


def free_key(ticker: str, *taken: Container[str]) -> str:
    """A key for a new instrument whose ticker is already some instrument's key."""
    candidates = (f"{ticker}~{number}" for number in count(2))
    return next(key for key in candidates if not any(key in names for names in taken))


def listing_conflicts(
    state: State, shape: Shape, spans: pl.DataFrame, names: Sequence[str]
) -> dict[int, Exception]:
    """Inputs with rows after their instrument's end. Only the user knows whose those are."""
    instruments, failures = state.instruments, dict[int, Exception]()
    if not (instruments.frame["expiry"].count() or instruments.frame["delisted"].count()):
        return failures

    def rows_after(end: pl.Expr, grace: str) -> pl.DataFrame:
        ended = instruments.frame.select(end=end, ticker="symbol", symbol="instrument")
        both = spans.join(ended.drop_nulls(), on=INSTRUMENT)
        cuts = stamps_after(instruments, both[INSTRUMENT], both["end"].dt.offset_by(grace), shape)
        return both.filter(both["last"] >= cuts)

    # A contract's ticker comes back, as ESZ3 does after ten years.
    expired = rows_after(pl.when(pl.col("delisted").is_null()).then("expiry"), "1y")
    for source, ticker, expiry in expired.select(SOURCE, "ticker", "end").rows():
        failures[source] = ConflictError(
            f"{names[source]}: has rows for {ticker} long after its expiry on {expiry}; if they "
            f"are a later contract's, `delist` {ticker} on that day and `reuse` it, or give them "
            "another `symbol=`; if the expiry is wrong, correct it with `describe`"
        )
    late = rows_after(pl.col("delisted"), "0d")
    for (source,), rows in late.sort("ticker").partition_by(SOURCE, as_dict=True).items():
        key, ticker, delisted = rows.select(INSTRUMENT, "ticker", "end").row(0)
        more = f" (and so for {len(rows) - 1:,} more symbols)" if len(rows) > 1 else ""
        other = (
            f"give them the symbol {instruments.retired[key]}"
            if key in instruments.retired
            else f"run `reuse {ticker}`"
        )
        failures[source] = ConflictError(
            f"{names[source]}: has rows for {ticker} after its delisting on {delisted}{more}; "
            f"if they are another company's, {other}; if it traded on, run `relist {ticker}`"
        )
    return failures
