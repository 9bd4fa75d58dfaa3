"""Reading bars symbol by symbol: in place where they are stored, else derived and sorted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.kernels.fold import Runs, floats
from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import Integers, by_symbol, stamps
from tickloft.market.calendars import Calendar
from tickloft.market.intervals import DAY, Interval
from tickloft.market.schema import Shape
from tickloft.market.spans import Bound, Span
from tickloft.read.bars import BarQuery, bar_query
from tickloft.read.copies import Projection
from tickloft.read.routes import Routes
from tickloft.read.selection import Selection, StoredQuery
from tickloft.read.stored import Visit
from tickloft.research.evaluation import Series
from tickloft.research.indicators import Floats
from tickloft.research.specs import Column

_STORED_ROWS_HELD = 24_000_000
_DERIVED_ROWS_HELD = 4_000_000
_FIRST_SYMBOLS = 256
_CLOSE = Column("close")
_BEFORE_ALL = Bound.parse("1700-01-01")


class Bars(NamedTuple):
    """The arguments of a read of bars."""

    selection: Selection
    interval: Interval
    adjust: str
    hours: str | None

    @property
    def shape(self) -> Shape:
        return Shape.bars(self.interval)

    def query(self, columns: Sequence[str] | None = None) -> StoredQuery | BarQuery:
        """With `columns`, stored bars are read with only those beside time and symbol."""
        query = bar_query(*self)
        if columns is not None and isinstance(query, StoredQuery):
            whole, wanted = query.projection, ("time", "symbol", *columns)
            query.projection = self.selection.state.memo(
                (whole, wanted),
                lambda: Projection(tuple(one for one in whole.columns if one[1] in wanted)),
            )
        return query

    def routes(self) -> Routes:
        state, key = self.selection.state, (self.interval, self.hours, self.adjust != "none")
        return state.memo(key, lambda: Routes(state, *key))

    def schema(self) -> pl.Schema:
        if isinstance(query := self.query(), StoredQuery):
            return pl.Schema({shown: kind for _, shown, kind in query.projection.columns})
        return self.within(Span(_BEFORE_ALL, _BEFORE_ALL)).query().read().schema

    def plain(self) -> Bars:
        return self._replace(adjust="none")

    def of(self, symbols: list[str] | None) -> Bars:
        return self._replace(selection=self.selection._replace(symbols=symbols))

    def within(self, span: Span) -> Bars:
        return self._replace(selection=self.selection._replace(span=span))

    def runs(self, columns: Sequence[str], visit: Visit | None = None) -> list[Runs]:
        """Each symbol's rows, as runs within frames that follow each other in time."""
        query = self.query(columns)
        if isinstance(query, BarQuery):
            bars = query.read()
            kept = [name for name in ("time", "symbol", *columns) if name in bars.schema]
            return [Runs.of(by_symbol(pl.DataFrame(bars[name] for name in kept)))] * bool(len(bars))
        if len(self.selection.limits(self.shape)) > 1:
            return [Runs.of(bars)] if len(bars := query.read(in_time=False, visit=visit)) else []
        rows, projection = query.rows, query.projection
        visit, found = visit or rows.visit(query.low, query.high), []
        for low, high in pairwise(rows.edges):
            low, high = max(low, query.low), min(high, query.high)
            if low < high:
                frame, starts, stops = rows.runs(query.symbols, low, high, projection, visit)
                if (held := (stops > starts) & bool(len(frame))).any():
                    found.append(Runs(frame, starts[held], stops[held]))
        return found


class _Steps(NamedTuple):
    cuts: Integers  # the first stamp in the new units
    price: Floats
    volume: Floats
    paid: Floats
    days: Calendar


class History:
    """Each selected symbol's bars from its first up to `end`, a bounded number held at a time.

    With `own_dates`, bars come in the units of their own date, with the factors that link them.
    Without, they are the adjusted bars of a read. Without `warm`, they begin at `start`.
    """

    def __init__(self, bars: Bars, visit: Visit, *, own_dates: bool, warm: bool) -> None:
        self._asked, self._visit = bars, visit
        self._periodic = bars.shape.dated and bars.interval != DAY
        start, end = bars.selection.span
        if end and self._periodic and own_dates:  # a period's own date is its last
            end = Bound(int(period_starts(np.array([end.day]), bars.interval, 1)[0]) - 1)
        self._bars = bars.within(Span(None if warm else start, end))
        self._steps: dict[str, _Steps] = {}
        self._by_ratio: set[str] = set()
        if bars.adjust != "none":
            self._find_adjustments()
        adjusted = bool(self._steps or self._by_ratio)
        self._own_dates = own_dates and adjusted
        # A period with an action inside is right only as the adjusted read gives it.
        self._reads_adjusted = adjusted and (self._periodic or not own_dates)
        # A dividend's factor rests on its day's close, which that day's bars must not see.
        self._minds_closes = self._own_dates and warm and not bars.shape.dated

    def series(self, columns: Sequence[str]) -> Iterator[Series]:
        """In order of symbol. Those with no bar from `start` on are left out."""
        selection, shape = self._asked.selection, self._asked.shape
        if self._minds_closes and "close" not in columns:
            columns = [*columns, "close"]
        everyone = selection.symbols
        if everyone is None:
            everyone = sorted(selection.state.instruments.key_of)
        limits = selection.limits(shape)
        low_of = {symbol: low for low, _, symbols in limits[1:] for symbol in symbols or ()}
        source = self._bars if self._reads_adjusted else self._bars.plain()
        together, stored = _FIRST_SYMBOLS, isinstance(source.query(), StoredQuery)
        if stored:
            rows = sum(file.rows for file in selection.state.table(shape.table).files)
            together = _STORED_ROWS_HELD * len(selection.state.series(shape)) // max(rows, 1) + 1
        done = 0
        while group := everyone[done : done + together]:
            chosen = selection.symbols if len(group) == len(everyone) else group
            done, rows = done + len(group), 0
            ratios = self._ratios([symbol for symbol in group if symbol in self._by_ratio])
            for series in self._split(source.of(chosen), columns):
                rows += len(series.times)
                low = low_of.get(series.symbol, limits[0][0])
                if low > int(series.times[-1]):
                    continue
                if low > int(series.times[0]):
                    series.first = int(series.times.searchsorted(low))
                yield self._linked(series, ratios) if self._own_dates else series
            if not stored:
                together = min(8 * together, _DERIVED_ROWS_HELD * together // max(rows, 1) + 1)

    def _split(self, bars: Bars, columns: Sequence[str]) -> Iterator[Series]:
        pieces: dict[str, list[tuple[list[np.ndarray], slice]]] = {}
        for frame, starts, stops in bars.runs(columns, self._visit):
            arrays = [stamps(frame), *(_numbers(frame, name) for name in columns)]
            spans = map(slice, starts.tolist(), stops.tolist())
            for symbol, span in zip(frame["symbol"].gather(starts).to_list(), spans, strict=True):
                pieces.setdefault(symbol, []).append((arrays, span))
        nodes, time_type = [Column(name) for name in columns], bars.shape.time_type
        for symbol, found in sorted(pieces.items()):
            times, *values = (
                _joined([arrays[at][span] for arrays, span in found])
                for at in range(len(columns) + 1)
            )
            yield Series(symbol, times, time_type, dict(zip(nodes, values, strict=True)))

    def _find_adjustments(self) -> None:
        shape = self._bars.shape
        for stream in BarQuery(*self._bars).streams:
            if (adjustment := stream.adjustment) is None:
                continue
            if adjustment.by_ratio:
                self._by_ratio.update(self._bars.routes().groups[stream.route])
                continue
            steps = adjustment.steps.take(np.argsort(adjustment.steps.owners, kind="stable"))
            days = steps.days.astype(np.int64)
            if shape.dated:
                cuts = period_starts(days, self._bars.interval)
            else:
                cuts = stream.route.days.day_starts(days) // shape.unit_ns
            owners, starts = np.unique(steps.owners, return_index=True)
            names = adjustment.actions.symbols.gather(owners)
            for name, span in zip(names, pairwise([*starts, len(days)]), strict=True):
                own = slice(*span)
                self._steps[name] = _Steps(
                    cuts[own],
                    steps.price[own],
                    steps.volume[own],
                    steps.paid[own],
                    stream.route.days,
                )

    def _ratios(self, symbols: list[str]) -> dict[str, Floats]:
        """The adjusted close over the stored one. A bar without a close keeps the last ratio."""
        if not (symbols and self._own_dates):
            return {}
        bars, ratios = self._bars.of(symbols), {}
        both = self._split(bars, ["close"]), self._split(bars.plain(), ["close"])
        for adjusted, stored in zip(*both, strict=True):
            ratio = pl.Series(adjusted.values[_CLOSE] / stored.values[_CLOSE], nan_to_null=True)
            ratio = ratio.fill_null(strategy="forward").fill_null(strategy="backward")
            ratios[stored.symbol] = ratio.fill_null(1).to_numpy()
        return ratios

    def _linked(self, series: Series, ratios: dict[str, Floats]) -> Series:
        if (ratio := ratios.get(series.symbol)) is not None:
            factors, applied = (ratio / ratio[0], np.ones(len(ratio))), (ratio[0], 1.0)
        elif steps := self._steps.get(series.symbol):
            starts = series.times.searchsorted(steps.cuts)
            factors = _links(series, starts, steps.price), _links(series, starts, steps.volume)
            applied = steps.price.cumprod()[-1], steps.volume.cumprod()[-1]
            if self._minds_closes and steps.paid.any():
                bars, price = _before_closes(series, steps, starts, self._bars.shape)
                if bars[series.first :].any():
                    known = _links(series, starts, price), factors[1]
                    series.early = bars, replace(series, factors=known)
        else:
            return series
        if self._reads_adjusted:
            undo = (1 / (factor * whole) for factor, whole in zip(factors, applied, strict=True))
            series.values = series.scaled(*undo).values
        series.factors = factors
        return series


def _links(series: Series, starts: Integers, steps: Floats) -> Floats:
    """Products that run forward in time leave earlier values the same to the last bit."""
    reach = np.diff(starts, prepend=0, append=len(series.times))
    return np.repeat(np.reciprocal(np.append(1.0, steps).cumprod()), reach)


def _before_closes(
    series: Series, steps: _Steps, starts: Integers, shape: Shape
) -> tuple[NDArray[np.bool_], Floats]:
    """The bars of dividend days, and the steps as each such day's first close gives them."""
    times, closes = series.times, series.values[_CLOSE]
    priced = np.flatnonzero(np.isfinite(closes))
    bars, price = np.zeros(len(times), np.bool_), steps.price.copy()
    for step in np.flatnonzero(steps.paid):
        later = priced[priced.searchsorted(starts[step]) :]
        stop, price[step] = len(times), 1.0
        if len(later):
            day = steps.days.day_of(int(times[later[0]]) * shape.unit_ns)
            stop = int(times.searchsorted(steps.days.day_start(day + 1) // shape.unit_ns))
            if (close := closes[later[0]]) > 0:
                price[step] = close / (close + steps.paid[step])
        bars[starts[step] : stop] = True
    return bars, price


def _numbers(frame: pl.DataFrame, name: str) -> Floats:
    return floats(frame, name) if name in frame.schema else np.full(len(frame), np.nan)


def _joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
    first, *others = arrays
    return np.concatenate([first, *others]) if others else first
