"""The symbols that a read asks for, in the forms that the cache and the result need."""

from __future__ import annotations

from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.kernels.columns import as_column, as_rows
from tickloft.kernels.order import Integers
from tickloft.store.cache.making import encode_keys
from tickloft.store.lookups.instruments import Instruments, SortedSymbols

_ROSTERS: WeakKeyDictionary[Instruments, Roster] = WeakKeyDictionary()


class Roster:
    """Today's tickers. A ticker's place is its position among all of them, sorted."""

    @staticmethod
    def of(instruments: Instruments) -> Roster:
        """One object for as long as the instruments do not change."""
        if (roster := _ROSTERS.get(instruments)) is None:
            roster = _ROSTERS[instruments] = Roster(instruments.key_of)
        return roster

    def __init__(self, key_of: dict[str, str]) -> None:
        self.key_of = key_of

    @cached_property
    def everyone(self) -> Wanted:
        return Wanted(self, sorted(self.key_of))

    @cached_property
    def place_of(self) -> dict[str, int]:
        return {symbol: place for place, symbol in enumerate(self.everyone.symbols)}

    def wanted(self, symbols: list[str] | None) -> Wanted:
        return self.everyone if symbols is None else Wanted(self, symbols)


class Wanted:
    """Some of today's tickers, sorted."""

    def __init__(self, roster: Roster, symbols: list[str]) -> None:
        self.roster, self.symbols = roster, symbols
        self.is_everyone = len(symbols) == len(roster.key_of)

    @cached_property
    def names(self) -> pl.Series:
        return pl.Series("symbol", list(self.symbols), pl.String)

    def names_at(self, positions: Integers) -> pl.Series:
        if len(self.symbols) == 1:
            return self.names.new_from_index(0, len(positions))
        return self.names[as_rows(positions)]

    @cached_property
    def keys(self) -> NDArray[Any]:
        return encode_keys([self.roster.key_of[symbol] for symbol in self.symbols])

    @cached_property
    def is_wanted(self) -> pl.Series:
        """1 or 0 for each place. Polars gathers bytes faster than booleans."""
        flags = np.zeros(len(self.roster.key_of), np.uint8)
        flags[self.places] = 1
        return as_column("", flags)

    @cached_property
    def places(self) -> Integers:
        if self.is_everyone:
            return np.arange(len(self.symbols))
        if isinstance(self.symbols, SortedSymbols):
            return self.symbols.places
        return np.array([*map(self.roster.place_of.__getitem__, self.symbols)], np.intp)
