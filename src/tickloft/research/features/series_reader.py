"""Reading bars for features: a few whole symbols at a time, with the actions that link them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from tickloft.kernels.grid import period_lead, period_starts
from tickloft.kernels.order import Integers, search_runs
from tickloft.kernels.runs import Numbers, PackedStamps, Runs
from tickloft.kernels.threads import ahead
from tickloft.market.actions import price_columns
from tickloft.market.bar_rules import ActivityRule, BarKind
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY, MINUTE_NS, SECOND_NS, Interval
from tickloft.market.schema import Shape
from tickloft.market.spans import EARLIEST, Bound, Span
from tickloft.read.bars.applied import applied_steps
from tickloft.read.bars.reader import BarQuery, bar_query
from tickloft.read.bars.routes import routes_of
from tickloft.read.selection import Query, Selection
from tickloft.research.features.evaluation import BarBatch
from tickloft.research.features.linking import StepIndex, link
from tickloft.research.formulas.trees import Floats
from tickloft.research.tape import BLOCK_ROWS, block_edges

_ROWS_HELD = 24_000_000
_DERIVED_AT_ONCE = 4_000_000
# A history shorter than this is read whole, even if only its end matters.
_SHORT_HISTORY = 1_000_000
SESSION_NS = 390 * MINUTE_NS  # a usual session, for estimates
# Estimates of rows allow for thinly traded symbols, which fill only one interval in this many.
THINNESS = 4


class BarRequest(NamedTuple):
    """The arguments of a read of bars."""

    selection: Selection
    interval: Interval
    adjust: str
    hours: str | None
    rule: ActivityRule | None = None  # only an `ActivityRequest` has one

    @property
    def shape(self) -> Shape:
        return Shape.bars(self.interval)

    @property
    def kind(self) -> BarKind:
        return BarKind(self.interval)

    @property
    def periodic(self) -> bool:
        """Whether a bar holds several days."""
        return self.shape.dated and self.interval != DAY

    def query(self, columns: Collection[str] | None = None) -> Query:
        return bar_query(*self[:4], columns)

    def runs(self, columns: Collection[str]) -> list[Runs]:
        """Each symbol's bars in a run, one window of time after another."""
        query = bar_query(*self[:4], columns)
        if isinstance(query, BarQuery) and estimate_rows(self) <= _DERIVED_AT_ONCE:
            # `runs` would give days derived from minutes a few at a time, and many short runs are
            # slow to join. So a small result is read at once.
            return [Runs.of(rows)] if len(rows := query.read(in_time=False)) else []
        return list(query.runs())

    def steps(self) -> pl.DataFrame:
        return applied_steps(*self[:4])

    def source_rows(self) -> tuple[int, int]:
        """About how many stored rows the bars are made from, and the longest one's nanoseconds."""
        query = bar_query(*self.plain()[:4], ())
        if not isinstance(query, BarQuery):
            return query.estimate_rows(), _length(self.interval)
        lengths = (_length(one.route.sources[0].interval) for one in query.streams)
        return query.estimate_rows(), max(lengths, default=0)

    def price_sets(self, columns: Collection[str]) -> list[tuple[BarRequest, Collection[str]]]:
        """The read in parts, each with the columns that hold its prices."""
        if self.adjust == "none" or set(columns).isdisjoint(
            {*price_columns(True)} - {*price_columns()}
        ):
            return [(self, price_columns())]
        routes = routes_of(self.selection.state, self.interval, self.adjust, self.hours).of
        alike: dict[bool, list[str]] = {}
        for symbol in self.symbols():
            alike.setdefault(symbol in routes and routes[symbol].sampled, []).append(symbol)
        return [(self.of(symbols), price_columns(kind)) for kind, symbols in sorted(alike.items())]

    def holds_splits(self, symbol: str) -> bool:
        """Whether a symbol's stored prices are adjusted for splits already."""
        route = routes_of(self.selection.state, self.interval, "all", self.hours).of.get(symbol)
        return route is not None and route.basis != "raw"

    def schema(self) -> pl.Schema:
        return pl.Schema(self.query().schema)

    def plain(self) -> Self:
        """The same read, unadjusted."""
        return self._replace(adjust="none")

    def of(self, symbols: list[str] | None) -> Self:
        return self._replace(selection=self.selection._replace(symbols=symbols))

    def within(self, span: Span) -> Self:
        return self._replace(selection=self.selection._replace(span=span))

    def symbols(self) -> list[str]:
        chosen = self.selection.symbols
        return sorted(self.selection.state.instruments.key_of) if chosen is None else chosen


class SymbolGroup:
    """The bars of many symbols as they were read: in windows of time, a run for each symbol.

    They stay in the reader's compact encoding until `arrays` decodes a few symbols.
    """

    def __init__(self, bars: BarRequest, columns: Sequence[str]) -> None:
        self._stamp_type = np.int32 if bars.shape.dated else np.int64
        windows = bars.runs(columns)
        everyone = pl.concat([pl.Series(dtype=pl.String), *(runs.symbols for runs in windows)])
        names = everyone.unique().sort()
        self.symbols: list[str] = names.to_list()
        # For each symbol and window, where its run starts and stops.
        self._spans = np.zeros((2, len(names), len(windows)), np.int64)
        if windows:
            places = everyone.cast(pl.Enum(names)).to_physical().to_numpy()
            numbers = np.arange(len(windows)).repeat([len(runs.starts) for runs in windows])
            self._spans[:, places, numbers] = np.hstack([[w.starts, w.stops] for w in windows])
        self.bounds = np.append(0, (self._spans[1] - self._spans[0]).sum(axis=1).cumsum())

        def picked(runs: Runs) -> tuple[PackedStamps, list[Numbers]]:
            return runs.stamps, [runs.numbers(name) for name in columns]

        found = list(ahead(picked, windows) if len(windows) > 1 else map(picked, windows))
        self._stamps = [stamps for stamps, _ in found]
        self._columns = {
            name: _filled([numbers[at] for _, numbers in found], self._stamps)
            for at, name in enumerate(columns)
        }

    def counts(self, low: int, *, in_blocks: bool) -> Integers:
        """Each symbol's count of rows from stamp `low` on, by block of time or as one block."""

        def of_window(window: int) -> Integers:
            stamps, (starts, stops) = self._stamps[window], self._spans[:, :, window]
            if low > EARLIEST:
                first = -((stamps.base - low) // stamps.step)
                starts = search_runs(stamps.counts, starts, stops, [first])[0]
            edges = block_edges(stamps.counts, starts, stops) if in_blocks else [starts, stops]
            return np.diff(edges, axis=0)

        if not self.symbols:
            return np.zeros((0, 1), np.int64)
        counts = np.vstack([of_window(window) for window in range(len(self._stamps))])
        # Small windows share a block.
        blocks = counts.sum(axis=1).cumsum() // BLOCK_ROWS * in_blocks
        return np.add.reduceat(counts, np.flatnonzero(np.diff(blocks, prepend=-1))).T

    def cut(self, rows: int) -> list[slice]:
        """Slices of `symbols`, each with about this many rows."""
        edges = self.bounds.searchsorted(np.arange(0, self.bounds[-1], rows))
        return [slice(*pair) for pair in pairwise(sorted({*edges.tolist(), len(self.symbols)}))]

    def arrays(self, symbols: slice) -> tuple[Integers, dict[str, Floats]]:
        """The stamps and columns of these symbols, one symbol after another."""
        starts, stops = self._spans[:, symbols]
        held = stops > starts
        windows, starts, stops = held.nonzero()[1], starts[held], stops[held]
        runs = list(zip(windows.tolist(), map(slice, starts.tolist(), stops.tolist()), strict=True))

        def joined(arrays: Sequence[np.ndarray], kind: type) -> np.ndarray:
            return np.concatenate([arrays[window][span] for window, span in runs], dtype=kind)

        def scale(values: np.ndarray, apply: np.ufunc, by: list[int], identity: int) -> None:
            if len(set(by)) > 1:
                apply(
                    values, np.array(by, values.dtype)[windows].repeat(stops - starts), out=values
                )
            elif by[0] != identity:
                apply(values, by[0], out=values)

        times = joined([stamps.counts for stamps in self._stamps], self._stamp_type)
        scale(times, np.multiply, [stamps.step for stamps in self._stamps], 1)
        scale(times, np.add, [stamps.base for stamps in self._stamps], 0)
        columns = {}
        for name, parts in self._columns.items():
            columns[name] = values = joined([part.values for part in parts], np.float64)
            scale(values, np.divide, [part.divisor or 1 for part in parts], 1)
        return times, columns


def _filled(parts: list[Numbers], stamps: list[PackedStamps]) -> list[Numbers]:
    """One column's parts, with NaN for the windows that lack the column."""
    return [
        part if len(part.values) else Numbers(np.broadcast_to(np.nan, len(own.counts)))
        for part, own in zip(parts, stamps, strict=True)
    ]


class SeriesBars:
    """The bars from `since` on, of symbols that share a calendar and their columns of prices.

    With `own_dates`, each bar is in the units of its own date, and batches carry the links between
    those units. Otherwise the bars are those of an adjusted read.
    """

    def __init__(
        self,
        bars: BarRequest,
        calendar: str | None,
        prices: Collection[str],
        since: Bound | None,
        *,
        own_dates: bool,
        windowed: bool,
        counts_shares: bool,
    ) -> None:
        self._counts_shares = counts_shares
        self._calendar = get_calendar(calendar) if calendar else None
        self.low = bars.selection.span.limits(bars.shape, self._calendar)[0]
        self._prices, end = prices, bars.selection.span.end
        if end and bars.periodic and own_dates:  # a period's own date is its last
            day = end.day - period_lead(bars.interval, self._calendar)
            after = period_starts(np.array([day]), bars.interval, 1, self._calendar)
            end = Bound(int(after[0]) - 1)
        self._bars = bars.within(Span(since, end))
        self._linked = own_dates and bars.adjust != "none" and (windowed or bars.periodic)
        # A week or month with an action inside it must be built from adjusted days. `link` then
        # undoes the later steps.
        self._source = self._bars if bars.periodic or not own_dates else self._bars.plain()
        self.rows = estimate_rows(self._source)
        self.is_one_group = since == bars.selection.span.start or self.rows <= _ROWS_HELD

    def groups(self, columns: Sequence[str]) -> Iterator[SymbolGroup]:
        """One group if all rows are returned anyway, or are few; else groups of bounded size."""
        if self._steps and self._steps.pays_within_days and "close" not in columns:
            columns = [*columns, "close"]
        if self.is_one_group:
            yield SymbolGroup(self._source, columns)
            return
        everyone = self._source.symbols()
        together = max(len(everyone) * _ROWS_HELD // self.rows, 1)
        for at in range(0, len(everyone), together):
            yield SymbolGroup(self._source.of(everyone[at : at + together]), columns)

    def batch(self, group: SymbolGroup, symbols: slice) -> BarBatch:
        times, columns = group.arrays(symbols)
        bounds = group.bounds[symbols.start : symbols.stop + 1] - group.bounds[symbols.start]
        firsts = bounds[:-1]
        if self.low > int(times[firsts].min()):
            firsts = search_runs(times, firsts, bounds[1:], [self.low])[0]
        names, shape = group.symbols[symbols], self._bars.shape
        batch = BarBatch(names, bounds, firsts, times, columns, self._prices, shape, self._calendar)
        batch.counts_shares = self._counts_shares
        if self._steps:
            link(batch, self._steps, partial(self._own_closes, batch), adjusted=self._bars.periodic)
        return batch

    @cached_property
    def _steps(self) -> StepIndex | None:
        if not self._linked or (steps := self._bars.steps()).is_empty():
            return None
        return StepIndex(steps, self._bars.shape, self._calendar or get_calendar("24/7"))

    def _own_closes(self, batch: BarBatch) -> Floats:
        """The closes in the currency that dividends are paid in."""
        source = self._source.of(batch.symbols)
        if source.selection.currency is None:
            return batch.columns["close"]
        unconverted = source._replace(selection=source.selection._replace(currency=None))
        return SymbolGroup(unconverted, ["close"]).arrays(slice(None))[1]["close"]


def markets(
    bars: BarRequest, columns: Collection[str]
) -> Iterator[tuple[BarRequest, str | None, Collection[str]]]:
    """Split the read into parts that each have one calendar and one set of price columns."""
    for calendar, symbols in bars.selection.by_calendar().items():
        for part, prices in bars.of(symbols).price_sets(columns):
            yield part, calendar, prices


def recent_start(bars: BarRequest, memory: int | None) -> Bound | None:
    """A day from which most symbols have `memory` bars before `start`.

    None if reading from that day would save little over reading the whole history.
    """
    start, end = bars.selection.span
    if start is None or memory is None or bars.periodic:
        return None
    days = memory + 2.0
    if bars.interval.intraday:
        days *= min(THINNESS * bars.interval.nanoseconds / SESSION_NS, 1)
    since = Bound(start.day - int(1.5 * days) - 7)  # with weekends and holidays
    whole, recent = (bars.within(Span(first, end)).source_rows()[0] for first in (None, since))
    return since if whole > max(_SHORT_HISTORY, 2 * recent) else None


def estimate_rows(bars: BarRequest) -> int:
    """About how many bars a read gives, erring on the high side."""
    rows, longest = bars.source_rows()
    return int(rows * min(THINNESS * longest / _length(bars.interval), 1))


def _length(interval: Interval | None) -> int:
    """About how many nanoseconds of trading a bar or, for None, a tick stands for."""
    if interval is None:
        return SECOND_NS
    return interval.nanoseconds if interval.intraday else SESSION_NS
