"""Verbs that read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal

import polars as pl

from tickloft.errors import UsageError
from tickloft.loft.base import Verbs, outlasting_prunes
from tickloft.market.schema import QUOTES, TICKS
from tickloft.market.spans import Moment
from tickloft.read.bars import bar_query
from tickloft.read.contents import list_series
from tickloft.read.screening import Screen
from tickloft.read.selection import StoredQuery, Symbols
from tickloft.store.state import State
from tickloft.store.versions import AsOf

Adjust = Literal["none", "splits", "all"]
Hours = Literal["regular", "all"]


class Reading(Verbs):
    @outlasting_prunes
    def bars(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        interval: str = "1d",
        adjust: Adjust = "none",
        hours: Hours | None = None,
        index: str | None = None,
        as_of: AsOf | None = None,
    ) -> pl.DataFrame:
        """Bars sorted by (time, symbol), each stamped with its start.

        `symbols` is one ticker, several, or None for all. `start` and `end` are both included;
        a date means that whole trading day of the symbol's calendar, or the UTC day without one.
        `as_of` is a version number, a snapshot's name or an instant. With `index`, a symbol has
        rows only while it is a member. If a day, week or month is still under way, a column
        `unfinished` marks it.
        """
        screen = Screen(self._select(symbols, start, end, as_of), interval, hours, index)
        return screen.whole(bar_query(screen.selection, interval, adjust, hours).read())

    @outlasting_prunes
    def ticks(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        as_of: AsOf | None = None,
    ) -> pl.DataFrame:
        """Trades sorted by (time, symbol). Those that share both keep their source order."""
        return StoredQuery(self._select(symbols, start, end, as_of), TICKS).read()

    @outlasting_prunes
    def quotes(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        as_of: AsOf | None = None,
    ) -> pl.DataFrame:
        """Bids and asks, in the order of `ticks`."""
        return StoredQuery(self._select(symbols, start, end, as_of), QUOTES).read()

    @outlasting_prunes
    def replay(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        interval: str = "1d",
        adjust: Adjust = "none",
        hours: Hours | None = None,
        index: str | None = None,
        as_of: AsOf | None = None,
    ) -> Iterator[pl.DataFrame]:
        """The rows of `bars` as a series of frames, in bounded memory.

        No timestamp is split across frames, and writes made meanwhile are not seen.
        `interval="ticks"` or `"quotes"` replays those.
        """
        screen = Screen(self._select(symbols, start, end, as_of), interval, hours, index)
        selection = screen.selection
        if interval in (TICKS.table, QUOTES.table):
            if adjust != "none" or hours == "regular":
                raise UsageError(f"{interval} are replayed as stored: leave out adjust and hours")
            batches = StoredQuery(selection, TICKS if interval == "ticks" else QUOTES).batches()
        else:
            batches = bar_query(selection, interval, adjust, hours).batches()
        return self._held(selection.state, screen.batches(batches))

    @outlasting_prunes
    def ls(self, symbols: Symbols = None, *, as_of: AsOf | None = None) -> pl.DataFrame:
        """Each stored series: symbol, interval, rows, first, last, basis and calendar."""
        state = self._store.state(as_of)
        return list_series(state, state.instruments.resolve(symbols))

    def _held(self, state: State, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """`batches`, safe from pruning from now until the iterator ends or is dropped."""

        def hold() -> Iterator[pl.DataFrame]:
            with self._store.holding(state):
                yield pl.DataFrame()
                yield from batches

        iterator = hold()
        next(iterator)
        return iterator
