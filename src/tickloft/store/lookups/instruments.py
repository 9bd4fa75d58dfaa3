"""Looking up instruments: tickers to permanent keys, and back."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from difflib import get_close_matches
from functools import cached_property
from operator import itemgetter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.errors import UnknownSymbolError, UsageError


def retired_name(ticker: str, delisted: date) -> str:
    """The symbol of a delisted instrument whose ticker has passed to another."""
    return f"{ticker}@{delisted}"


_MANY = 500  # from this many symbols on, sorting by position beats sorting text
_MOST_COMPARED = 2000


def _close_matches(typed: str, names: list[str]) -> list[str]:
    """`difflib` is slow, so it sees only the names that begin and end most like the typed one."""
    if len(names) > _MOST_COMPARED:
        column, sizes = pl.Series(names), range(1, min(len(typed), 32) + 1)
        marks = [column.str.starts_with(typed[:size]) for size in sizes]
        marks += [column.str.ends_with(typed[-size:]) for size in sizes]
        alike = sum(
            (mark.cast(pl.UInt8) for mark in marks), pl.zeros(len(names), pl.UInt8, eager=True)
        )
        names = column[alike.arg_sort(descending=True)[:_MOST_COMPARED]].to_list()
    return get_close_matches(typed, names, cutoff=0.5)


class _SortedTickers:
    """All tickers in order, so that a long list of them can be sorted by position."""

    def __init__(self, tickers: list[str]) -> None:
        self.tickers = np.array(tickers, object)
        self._place_of = {ticker: place for place, ticker in enumerate(tickers)}

    def pick(self, symbols: list[str]) -> SortedSymbols:
        chosen = np.zeros(len(self.tickers), np.bool_)
        chosen[np.fromiter(itemgetter(*symbols)(self._place_of), np.intp, len(symbols))] = True
        picked = SortedSymbols(self.tickers[chosen].tolist())
        picked.places = chosen.nonzero()[0]
        return picked


class SortedSymbols(list[str]):
    """Sorted tickers, with their positions among all the store's sorted tickers."""

    places: NDArray[np.intp]


class Instruments:
    """An index of the tables `instruments` and `former_tickers`."""

    def __init__(self, frame: pl.DataFrame, former: pl.DataFrame) -> None:
        self.frame = frame
        self.former = former

    @cached_property
    def key_of(self) -> dict[str, str]:
        """Today's ticker -> key."""
        return dict(
            zip(self.frame["symbol"].to_list(), self.frame["instrument"].to_list(), strict=True)
        )

    @cached_property
    def renamed(self) -> dict[str, str]:
        """Key -> today's ticker, where the two differ."""
        differs = self.frame["instrument"] != self.frame["symbol"]
        if not differs.any():
            return {}
        return dict(self.frame.filter(differs).select("instrument", "symbol").rows())

    @cached_property
    def calendar_of(self) -> dict[str, str]:
        """Key -> calendar name, where there is one."""
        keys, names = self.frame["instrument"].to_list(), self.frame["calendar"].to_list()
        return {key: name for key, name in zip(keys, names, strict=True) if name is not None}

    @cached_property
    def holders(self) -> dict[str, list[tuple[date, str]]]:
        """Ticker -> the last day and key of each former holder, oldest first."""
        holders: dict[str, list[tuple[date, str]]] = {}
        for symbol, until, key in self.former.sort("until").rows():
            holders.setdefault(symbol, []).append((until, key))
        return holders

    @cached_property
    def retired(self) -> dict[str, str]:
        """Key -> last ticker, for the delisted instruments whose ticker has passed to another."""
        return {
            key: ticker
            for ticker, until, key in self.former.rows()
            if self.symbol_of(key) == retired_name(ticker, until)
        }

    def symbol_of(self, key: str) -> str:
        return self.renamed.get(key, key)

    def key(self, symbol: str) -> str:
        """The key of one of today's tickers, which must be known."""
        if not isinstance(symbol, str):
            raise UsageError(f"symbol must be text, not {symbol!r}")
        self.resolve(symbol)
        return self.key_of[symbol]

    def holder(self, ticker: str, day: date) -> str | None:
        """The key of the instrument that a ticker meant on a day."""
        earlier = (key for until, key in self.holders.get(ticker, ()) if day <= until)
        return next(earlier, self.key_of.get(ticker))

    def current(self, ticker: str) -> str:
        """The ticker itself if it is in use, else today's symbol of its last holder."""
        if ticker in self.key_of or ticker not in self.holders:
            return ticker
        return self.symbol_of(self.holders[ticker][-1][1])

    def resolve(self, symbols: str | Iterable[str] | None) -> list[str] | None:
        """The sorted distinct tickers asked for, all known. None stands for every one."""
        if symbols is None:
            return None
        if isinstance(symbols, str):
            if symbols in self.key_of:
                return [symbols]
            symbols = [symbols]
        if isinstance(symbols, list) and len(symbols) > _MANY:
            with suppress(KeyError, TypeError):  # the code below names a bad symbol
                return self._sorted.pick(symbols)
        try:
            wanted = set(symbols)
        except TypeError:
            raise UsageError(f"symbols must be text or a list of text, not {symbols!r}") from None
        if not wanted <= self.key_of.keys():
            raise self._unknown(sorted(wanted - self.key_of.keys(), key=str))
        return sorted(wanted)

    @cached_property
    def _sorted(self) -> _SortedTickers:
        return _SortedTickers(self.frame["symbol"].sort().to_list())

    def keys(self, symbols: list[str] | None) -> list[str] | None:
        """The sorted keys of resolved tickers."""
        if symbols is None or not self.renamed:
            return symbols
        return sorted(self.key_of[symbol] for symbol in symbols)

    def show_tickers(self, rows: pl.DataFrame, column: str = "symbol") -> pl.DataFrame:
        """`rows` with the keys in `column` replaced by today's tickers."""
        return rows.with_columns(pl.col(column).replace(self.renamed)) if self.renamed else rows

    def _unknown(self, symbols: list[str]) -> UnknownSymbolError:
        symbol = symbols[0]
        message = f"unknown symbol {symbol!r}"
        if len(symbols) > 1:
            message += f" (and {len(symbols) - 1} more)"
        if symbol in self.holders:
            return UnknownSymbolError(f"{message}; it is now {self.current(symbol)}")
        folded = {known.upper(): known for known in self.key_of}
        near = [folded[name] for name in _close_matches(str(symbol).upper(), list(folded))]
        return UnknownSymbolError(
            f"{message}; did you mean {', '.join(near)}?" if near else message
        )
