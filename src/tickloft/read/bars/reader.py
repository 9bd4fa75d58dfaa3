"""Reading bars of any interval, hours and adjustment, whole or in batches."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Set
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.grid import period_grid, period_lead, period_starts
from tickloft.kernels.order import by_symbol, by_time, in_time_order, stamps
from tickloft.kernels.resample import divides, join_parts, resample
from tickloft.kernels.runs import Runs
from tickloft.kernels.threads import THREADS, in_parallel
from tickloft.market.intervals import DAY, Interval
from tickloft.market.schema import TICKS, Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.read.adjust.adjuster import Adjustment
from tickloft.read.adjust.conversion import Conversion
from tickloft.read.bars.derive import Derivation, columns_to_fold, day_extent, without
from tickloft.read.bars.fullest_days import FullestDays
from tickloft.read.bars.routes import Route, lines_up, routes_of
from tickloft.read.futures.continuous import CONTRACT, continuous_among
from tickloft.read.futures.spliced import SplicedStream
from tickloft.read.scan.merging import side_by_side
from tickloft.read.scan.projection import KEY_COLUMNS, PLACE
from tickloft.read.scan.stored import StoredRows
from tickloft.read.selection import Selection, StoredQuery
from tickloft.store.state import State, per_state

_DAILY = Shape.bars(DAY)
_THREADED_ROWS = 200_000


def bar_query(
    selection: Selection,
    interval: str | Interval,
    adjust: str = "none",
    hours: str | None = None,
    columns: Collection[str] | None = None,
) -> StoredQuery | BarQuery:
    """Something to `read()` whole or in `batches()`, sorted by time and symbol."""
    state, symbols = selection.state, selection.symbols
    if adjust == "none" and selection.currency is None and not continuous_among(state, symbols):
        shape, derived = _table_and_derived(state, interval, hours)
        if not derived or (symbols is not None and derived.isdisjoint(symbols)):
            return StoredQuery(selection, shape, columns)
    return BarQuery(selection, _parsed(interval), adjust, hours, columns)


def _parsed(interval: str | Interval) -> Interval:
    return interval if isinstance(interval, Interval) else Interval.parse(interval)


@per_state
def _table_and_derived(
    state: State, interval: str | Interval, hours: str | None
) -> tuple[Shape, Set[str]]:
    """An interval's table, and the symbols whose bars are not simply its rows."""
    return Shape.bars(length := _parsed(interval)), routes_of(state, length, "none", hours).derived


class BarQuery:
    """Bars that are derived, adjusted, converted, spliced or kept to regular hours."""

    def __init__(
        self,
        selection: Selection,
        interval: Interval,
        adjust: str,
        hours: str | None = None,
        columns: Collection[str] | None = None,
    ) -> None:
        self._columns = columns
        self._selection, self._shape = selection, Shape.bars(interval)
        routes, symbols = routes_of(selection.state, interval, adjust, hours), selection.symbols
        self._continuous = continuous_among(selection.state, symbols)
        if symbols and self._continuous:
            symbols = [symbol for symbol in symbols if symbol not in self._continuous]
        if not routes.groups:  # none were worked out for stored bars, but a conversion needs them
            routes = routes_of(selection.state, interval, "all", hours)
        groups = routes.within(symbols, selection.span) if symbols != [] else {}
        self.streams: list[Stream | SplicedStream] = [
            Stream(selection._replace(symbols=symbols), route, interval, adjust, hours, columns)
            for route, symbols in groups.items()
        ]
        for name in self._continuous:
            own = selection._replace(symbols=[name])
            route = routes.of.get(name) or Route((self._shape,), "raw", None, None, sampled=False)
            options = interval, adjust, hours, columns
            self.streams.append(SplicedStream(own, route, *options, bar_query))
        self._conversion = None
        if selection.currency is not None:
            self._conversion = Conversion(selection, interval, hours)

    def read(
        self, low: int = EARLIEST, high: int = LATEST, *, in_time: bool = True
    ) -> pl.DataFrame:
        """The selected bars within [low, high), sorted by (time, symbol) or by (symbol, time)."""
        parts = [one.read(max(low, one.low), min(high, one.high)) for one in self.streams]
        bars = self._merge(parts)
        return bars if in_time else by_symbol(bars)

    def runs(self) -> Iterator[Runs]:
        """The same rows as `read`: each symbol's in a run, one window of time after another."""
        return (Runs.of(by_symbol(batch)) for batch in self.batches())

    def estimate_rows(self) -> int:
        """About how many stored rows the bars are made from, without reading any."""
        return sum(
            StoredQuery(stream.selection, stream.route.sources[0]).estimate_rows()
            for stream in self.streams
        )

    def batches(self) -> Iterator[pl.DataFrame]:
        """The same rows as `read`. No stamp is split between batches."""
        return map(self._merge, side_by_side([stream.batches() for stream in self.streams]))

    @cached_property
    def schema(self) -> dict[str, pl.DataType]:
        """The stored series' columns, then `vwap` and `trades` if a finer source gives them."""
        state, cache, symbols = self._selection[:3]
        stored = StoredRows.of(state, cache, self._shape).projection(symbols)
        schema = {name: kind for _, name, kind in stored.columns}
        finer = {shape for stream in self.streams for shape in stream.route.sources} - {self._shape}
        offered = {
            name
            for shape in finer
            for _, name, kind in StoredRows.of(state, cache, shape).projection(symbols).columns
            if kind.is_numeric()
        }
        for name in ("vwap", "trades"):
            if name in offered or TICKS in finer:
                schema.setdefault(name, pl.Float64())
        if self._continuous:
            schema[CONTRACT] = pl.String()
        if self._columns is None:
            return schema
        return {name: schema[name] for name in (*KEY_COLUMNS, *self._columns) if name in schema}

    def _merge(self, parts: list[pl.DataFrame]) -> pl.DataFrame:
        parts = [self._conform(part) for part in parts if len(part)]
        if not parts:
            return pl.DataFrame(schema=self.schema)
        bars = by_time(pl.concat(parts)) if len(parts) > 1 else parts[0]
        if self._conversion:
            return self._conversion.apply(bars)
        return bars

    def _conform(self, bars: pl.DataFrame) -> pl.DataFrame:
        schema = self.schema
        if bars.columns == list(schema) and bars.dtypes == list(schema.values()):
            return bars
        return pl.DataFrame(
            [
                bars[name].cast(kind, strict=False)
                if name in bars.columns
                else pl.Series(name, dtype=kind).extend_constant(None, len(bars))
                for name, kind in schema.items()
            ]
        )


class Stream:
    """The bars of the symbols that share one route."""

    def __init__(
        self,
        selection: Selection,
        route: Route,
        interval: Interval,
        adjust: str,
        hours: str | None,
        columns: Collection[str] | None,
    ) -> None:
        self.route, self.selection, self._interval = route, selection, interval
        self._shape = shape = Shape.bars(interval)
        self.low, self.high = selection.span.limits(shape, None if shape.dated else route.days)
        self._periodic = shape.dated and interval != DAY
        self._weeks = route.days if interval.unit == "w" else None  # says on which day they start
        if self._periodic and columns is not None:
            columns = [*columns, *columns_to_fold(columns)]
        self._columns = columns
        self.adjustment = None
        if adjust != "none":
            self.adjustment = Adjustment(selection, route, adjust, shape)

        self._derivation = None
        if route.sources != (shape,) or (hours == "regular" and interval.intraday):
            unit = DAY if self._periodic else interval
            kind = FullestDays if route.beside_ticks else Derivation
            self._derivation = kind(selection, route, unit, hours, columns)

    def read(self, low: int, high: int) -> pl.DataFrame:
        if self._derivation is None:
            return self._stored(self._shape, low, high)
        if self._periodic:
            return self._periods(low, high)
        return self._derived(low, high, self._shape)

    def batches(self) -> Iterator[pl.DataFrame]:
        if self._derivation is None:
            stored = StoredQuery(
                self.selection, self._shape, self._columns, numbered=self._numbered
            ).batches()
            return (self._adjusted(batch, self._shape) for batch in stored)
        cuts = self._derivation.cuts()
        if self._periodic:
            cuts = np.unique(
                period_starts(np.array(cuts, np.int64), self._interval, 0, self._weeks)
            ).tolist()
        edges = [self.low, *(cut for cut in cuts if self.low < cut < self.high), self.high]
        return filter(len, (self.read(low, high) for low, high in pairwise(edges)))

    def _rows(self, shape: Shape) -> StoredRows:
        return StoredRows.of(self.selection.state, self.selection.cache, shape)

    @property
    def _numbered(self) -> bool:
        """Whether rows should carry `PLACE`, by which many symbols' steps are found faster."""
        symbols = self.selection.symbols
        busy = self.adjustment is not None and not self.adjustment.idle
        return busy and (symbols is None or len(symbols) > 1)

    def _stored(self, shape: Shape, low: int, high: int) -> pl.DataFrame:
        rows, symbols = self._rows(shape), self.selection.symbols
        projection = rows.projection(symbols, self._columns, numbered=self._numbered)
        return self._adjusted(rows.read(symbols, low, high, projection=projection), shape)

    def _period(self, day: int, later: int = 0) -> int:
        return int(period_starts(np.array([day]), self._interval, later, self._weeks)[0])

    def _keys(self, bars: pl.DataFrame, length: Interval) -> pl.DataFrame:
        """Each bar's symbol, and the stamp of the period of this length that holds it."""
        starts = period_starts(stamps(bars).astype(np.int64), length, 0, self._weeks)
        return pl.DataFrame({"symbol": bars["symbol"], "period": starts})

    def _adjusted(self, bars: pl.DataFrame, shape: Shape) -> pl.DataFrame:
        if self.adjustment is None:
            return bars
        apply = self.adjustment.apply

        def scaled(part: pl.DataFrame) -> pl.DataFrame:
            return pl.DataFrame(
                [one for one in apply(part, shape).get_columns() if one.name != PLACE]
            )

        if len(bars) < _THREADED_ROWS:
            return scaled(bars)
        return pl.concat(in_parallel(scaled, list(bars.iter_slices(-(-len(bars) // THREADS)))))

    def _derived(self, low: int, high: int, shape: Shape) -> pl.DataFrame:
        assert self._derivation
        return self._adjusted(self._derivation.read(low, high), shape)

    def _refuse_any(self, first: int, stop: int) -> None:
        """Fail if a source of days or longer has bars here. For sources that do not line up."""
        for shape in (shape for shape in self.route.sources if shape.dated):
            if len(bars := self._rows(shape).read(self.selection.symbols, first, stop)):
                raise UsageError(
                    f"{bars['symbol'][0]}'s {shape.interval} bars do not line up with "
                    f"{self._interval} bins, and nothing finer is stored; import daily bars"
                )

    def _periods(self, low: int, high: int) -> pl.DataFrame:
        """Weeks or months: the stored ones, and the others from shorter periods or days."""
        extents = [day_extent(self._rows(shape), self.route.days) for shape in self.route.sources]
        low = max(low, self._period(min(first for first, _ in extents)))
        lead = period_lead(self._interval, self._weeks)
        high = min(high, max(stop for _, stop in extents) + lead)
        if low >= high:
            return pl.DataFrame()
        first, stop = self._period(low - 1 - lead, 1), self._period(high - 1 - lead, 1)
        if not any(lines_up(shape, self._interval) for shape in self.route.sources):
            self._refuse_any(first, stop)
        if self.route.sources == (_DAILY,):
            return self._periods_of_days(first, stop)
        pools: dict[Interval, pl.DataFrame] = {}
        for shape in dict.fromkeys([*self.route.sources, _DAILY]):
            finer = shape.interval
            if finer == DAY:
                bars = self._derived(first, stop, shape)
            elif shape == self._shape:
                bars = self._stored(shape, low, high)
            elif finer and shape.dated and all(divides(finer, i) for i in (self._interval, *pools)):
                bars = self._stored(shape, first, stop)
            else:
                continue
            for coarser, given in pools.items():
                bars = without(bars, self._keys(bars, coarser), self._keys(given, coarser))
            if finer and len(bars):
                pools[finer] = bars
        parts = [pools.pop(self._interval)] if self._interval in pools else []
        if pools:
            runs = Runs.of(by_symbol(pl.concat(pools.values(), how="diagonal_relaxed")))
            grid = period_grid(first, stop - 1, self._interval, self._weeks)
            parts.append(resample(runs, DAY, grid, self._interval)[0])
        return by_time(pl.concat(parts, how="diagonal_relaxed")) if parts else pl.DataFrame()

    def _periods_of_days(self, first: int, stop: int) -> pl.DataFrame:
        """Weeks or months from stored days alone, folded segment by segment to save a sort."""
        if first >= stop:
            return pl.DataFrame()
        rows, symbols = self._rows(_DAILY), self.selection.symbols
        projection = rows.projection(symbols, columns_to_fold(self._columns))
        grid = period_grid(first, stop - 1, self._interval, self._weeks)

        def fold(runs: Runs, *_: int) -> pl.DataFrame:
            if self.adjustment and not self.adjustment.idle:
                runs = Runs.of(self.adjustment.apply(runs.gathered(), _DAILY))
            return in_time_order(resample(runs, DAY, grid, self._interval)[0])

        parts = list(rows.each_segment(fold, symbols, first, stop, projection))
        return join_parts(parts, self._interval) if parts else pl.DataFrame()
