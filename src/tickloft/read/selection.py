"""Which rows a read asks for, and reading them whole or in batches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, Protocol

import polars as pl

from tickloft.errors import UnknownSymbolError
from tickloft.kernels.runs import Runs
from tickloft.market.schema import Shape
from tickloft.market.spans import EARLIEST, LATEST, Moment, Span
from tickloft.read.futures.continuous import with_continuous
from tickloft.read.scan.stored import StoredRows
from tickloft.store.cache.folder import Cache
from tickloft.store.state import State, per_state

Symbols = str | Iterable[str] | None


class Selection(NamedTuple):
    """What a read asks for: some symbols and a span, at one version of the store."""

    state: State
    cache: Cache
    symbols: list[str] | None  # today's tickers, known and sorted; None for all
    span: Span
    currency: str | None = None  # that prices are converted to
    # The caller's own filter of rows. A conversion applies it first, so dropped rows need no rate.
    keep: Callable[[pl.DataFrame], pl.DataFrame] | None = None

    @staticmethod
    def parse(
        state: State,
        cache: Cache,
        symbols: Symbols,
        start: Moment | None,
        end: Moment | None,
        currency: str | None = None,
    ) -> Selection:
        cache.calls += 1
        if not isinstance(symbols, (str, list)) and isinstance(symbols, Iterable):
            symbols = list(symbols)
        try:
            tickers = state.instruments.resolve(symbols)
        except UnknownSymbolError:
            state = with_continuous(state, [symbols] if isinstance(symbols, str) else symbols or ())
            tickers = state.instruments.resolve(symbols)
        return Selection(state, cache, tickers, Span.parse(start, end), currency)

    def by_calendar(self) -> dict[str | None, list[str] | None]:
        """The symbols of each calendar. Where all share one, None may still stand for all."""
        if not self.state.instruments.calendar_of:
            return {None: self.symbols}
        if self.symbols is None:
            return _everyone_by_calendar(self.state)
        return _group(self.symbols, self.state, self.symbols)

    def limits(self, shape: Shape) -> list[tuple[int, int, list[str] | None]]:
        """Low, high and symbols for each calendar, since a date covers other stamps on each."""
        if shape.dated or self.span == (None, None):
            return [(*self.span.limits(shape), self.symbols)]
        from tickloft.market.calendars import get_calendar

        return [
            (*self.span.limits(shape, get_calendar(name) if name else None), symbols)
            for name, symbols in self.by_calendar().items()
        ]


@per_state
def _everyone_by_calendar(state: State) -> dict[str | None, list[str] | None]:
    return _group(sorted(state.instruments.key_of), state, None)


def _group(
    symbols: list[str], state: State, whole: list[str] | None
) -> dict[str | None, list[str] | None]:
    calendar_of, key_of = state.instruments.calendar_of, state.instruments.key_of
    groups: dict[str | None, list[str]] = {}
    for symbol in symbols:
        groups.setdefault(calendar_of.get(key_of[symbol]), []).append(symbol)
    return {**groups} if len(groups) > 1 else {next(iter(groups), None): whole}


class Query(Protocol):
    """Rows to be read whole or in batches, sorted by time and symbol."""

    @property
    def schema(self) -> dict[str, pl.DataType]: ...

    def read(self) -> pl.DataFrame: ...

    def batches(self) -> Iterator[pl.DataFrame]: ...


class StoredQuery:
    """The selected rows of one table, as they are stored."""

    def __init__(
        self,
        selection: Selection,
        shape: Shape,
        columns: Collection[str] | None = None,
        *,
        numbered: bool = False,
    ) -> None:
        self.rows = StoredRows.of(selection.state, selection.cache, shape)
        self.symbols = selection.symbols
        self.projection = self.rows.projection(self.symbols, columns, numbered=numbered)
        self._limits = selection.limits(shape)
        self.low, self.high, _ = self._limits[0]
        for low, high, _ in self._limits[1:]:
            self.low, self.high = min(self.low, low), max(self.high, high)

    @property
    def schema(self) -> dict[str, pl.DataType]:
        shown = self.projection
        return dict(shown.with_one_id(shown.no_rows).schema) if shown.split_ids else shown.schema

    def estimate_rows(self) -> int:
        """About how many rows are selected, without reading any."""
        return self.rows.estimate_rows(self.symbols, self.low, self.high)

    def read(
        self,
        low: int = EARLIEST,
        high: int = LATEST,
        *,
        in_time: bool = True,
    ) -> pl.DataFrame:
        """The selected rows within [low, high), sorted by (time, symbol) or (symbol, time)."""
        low, high = max(low, self.low), min(high, self.high)
        rows = self.rows.read(self.symbols, low, high, in_time=in_time, projection=self.projection)
        return self.projection.with_one_id(self._within_limits(rows))

    def batches(self) -> Iterator[pl.DataFrame]:
        """The same rows as `read`, a window of time after another."""
        batches = self.rows.batches(self.symbols, self.low, self.high, self.projection)
        yield from map(self.projection.with_one_id, filter(len, map(self._within_limits, batches)))

    def runs(self) -> Iterator[Runs]:
        """The same rows as `read`: each symbol's in a run, one window of time after another."""

        def limited(runs: Runs, *_: int) -> Runs:
            return runs if len(self._limits) == 1 else Runs.of(self._within_limits(runs.gathered()))

        selected = self.symbols, self.low, self.high, self.projection
        found = self.rows.each_segment(limited, *selected, packed=False)
        return (runs for runs in found if len(runs.starts))

    def _within_limits(self, rows: pl.DataFrame) -> pl.DataFrame:
        if len(self._limits) == 1:
            return rows
        time = pl.col("time").to_physical()
        return rows.filter(
            pl.any_horizontal(
                time.is_between(first, stop, closed="left") & pl.col("symbol").is_in(symbols or [])
                for first, stop, symbols in self._limits
            )
        )
