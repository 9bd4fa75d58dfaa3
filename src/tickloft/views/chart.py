"""As many bars as a screen can show of any stretch of time, with no high or low lost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import Integers, stamps
from tickloft.market.intervals import DAY, Interval
from tickloft.market.schema import Shape
from tickloft.market.spans import Span
from tickloft.read.bars import BarQuery, bar_query
from tickloft.read.derive import trading_days
from tickloft.read.selection import Selection
from tickloft.views.warm import overview
from tickloft.views.zoom import Holdings, Window, time_for

_FEWEST_BARS = 5
_MARGIN_BARS = 30  # at least, on each side


@dataclass(frozen=True)
class Chart:
    """The bars in view and, for panning, some on either side."""

    interval: Interval
    bars: pl.DataFrame  # each symbol's in time order
    first: int = 0  # `times[first:stop]` are in view
    stop: int = 0
    from_oldest: bool = True  # whether nothing is left to pan to on that side
    to_newest: bool = True
    merged: int = 1  # how many bars of `interval` each one here stands for
    zone: str = "UTC"
    intervals: list[Interval] = field(default_factory=list)  # all that could be asked for
    notes: list[str] = field(default_factory=list)
    currencies: dict[str, str | None] = field(default_factory=dict)  # by symbol, in the order asked
    # Symbol, ex_date, kind and amount of the splits and dividends among the bars.
    actions: pl.DataFrame = field(default_factory=pl.DataFrame)
    # Of the first symbol, row for row with its bars.
    features: pl.DataFrame = field(default_factory=pl.DataFrame)
    last_stamps: Integers | None = None  # of the bars merged into each of `times`

    @property
    def symbols(self) -> list[str]:
        return list(self.currencies)

    @cached_property
    def times(self) -> Integers:
        return np.unique(stamps(self.bars))

    @property
    def in_view(self) -> int:
        return self.stop - self.first

    def of(self, symbol: str) -> pl.DataFrame:
        return self.bars if len(self.symbols) == 1 else self.bars.filter(symbol=pl.lit(symbol))

    def with_features(self, values: pl.DataFrame) -> Chart:
        """Each bar takes the values that stand at its end."""
        own = stamps(self.of(self.symbols[0]))
        if self.last_stamps is not None:
            own = self.last_stamps[self.times.searchsorted(own)]
        rows = stamps(values).searchsorted(own, "right") - 1
        return replace(self, features=values[rows, 2:])


class ChartQuery:
    """Prices are adjusted up to the newest bar, so that panning never rescales them."""

    def __init__(
        self, selection: Selection, symbols: Sequence[str], adjust: str, hours: str | None
    ) -> None:
        self._held = Holdings(selection.state, symbols)
        self._span, self._adjust, self._hours = selection.span, adjust, hours
        self._selection = selection._replace(symbols=sorted(self._held.symbols), span=Span())
        self._notes = [f"{name} has no bars." for name in symbols if name not in self._held.symbols]

    def read(self, last: str | None, interval: str, points: int) -> Chart:
        held = self._held
        if not held.symbols:
            return Chart(DAY, pl.DataFrame(schema=Shape.bars(DAY).schema), notes=self._notes)
        if not (intervals := held.intervals()):
            raise UsageError(
                f"{', '.join(held.symbols)} share no interval; show them apart, or give a "
                "calendar to those that have only intraday bars"
            )
        window = held.window(self._span, last)
        if interval == "auto":
            chart = self._fitted(window, points)
        else:
            chart = self._newest(window, Interval.parse(interval), points)
        listed = self._selection.state.instruments.frame.select("symbol", "currency")
        currency_of = dict(listed.filter(listed["symbol"].is_in(held.symbols)).rows())
        return replace(
            chart,
            zone=held.calendar.zone,
            intervals=intervals,
            notes=[*self._notes, *chart.notes],
            currencies={symbol: currency_of[symbol] for symbol in held.symbols},
            actions=self._actions(chart),
        )

    def _actions(self, chart: Chart) -> pl.DataFrame:
        state, edges = self._selection.state, chart.times[[0, -1] if len(chart.times) else []]
        actions = state.frame("actions")
        if actions.is_empty() or not len(edges):
            return pl.DataFrame()
        first, last = trading_days(edges, Shape.bars(chart.interval), self._held.calendar).tolist()
        if not chart.interval.intraday:
            last = period_starts(np.array([last]), chart.interval, 1).item() - 1
        idle = pl.when(kind="split").then(1).otherwise(0)
        found = actions.filter(
            pl.col("instrument").is_in(state.instruments.keys(self._held.symbols) or []),
            pl.col("ex_date").to_physical().is_between(first, last),
            pl.col("amount") != idle,
        ).select(pl.col("instrument").alias("symbol"), "ex_date", "kind", "amount")
        return state.instruments.show_tickers(found).sort("ex_date")

    def _fitted(self, window: Window, points: int) -> Chart:
        """The finest interval that fits."""
        candidates, whole = self._held.candidates(window), self._held.whole
        likely = [one for one in candidates if window.length <= time_for(points, one)]
        likely = likely or candidates[-1:]
        chart, errors = None, []
        # Finer ones are a last resort, for when none of the likely ones can be derived.
        for interval in [*likely, *reversed(candidates[: -len(likely)])]:
            if chart and (chart.in_view <= points or interval not in likely):
                break
            try:
                chart = self._load(window, interval, whole)
            except UsageError as error:  # such as hours from bars that straddle the open
                errors.append(error)
        if chart is None:
            raise errors[0]
        return _merge(chart, points)

    def _newest(self, window: Window, interval: Interval, points: int) -> Chart:
        """As much of the window's end as fits in this interval."""
        reach = self._held.reach(interval)
        high = window.within(reach).high
        wanted = Window(high - window.length, high).within(reach)
        cut = Window(max(wanted.low, high - time_for(points, interval)), high)
        chart = self._load(cut, interval, reach, points)
        if cut != wanted or chart.in_view > points:
            note = f"The range holds too many {interval} bars, so its end is shown."
            return replace(chart, first=max(chart.first, chart.stop - points), notes=[note])
        return chart

    def _load(
        self, window: Window, interval: Interval, bounds: Window, most: int | None = None
    ) -> Chart:
        margin = max(window.length // 2, time_for(_MARGIN_BARS, interval))
        wide = Window(window.low - margin, window.high + margin).within(bounds)
        bars = self._bars(interval, *self._stamps(wide, interval))
        times = np.unique(stamps(bars))
        first, stop = times.searchsorted(self._stamps(window, interval)).tolist()
        first = max(min(first, stop - _FEWEST_BARS), 0)
        stop = min(max(stop, first + _FEWEST_BARS), len(times))

        shown = min(stop - first, most or len(times))
        spare = max(shown // 2, _MARGIN_BARS)
        low, high = max(stop - shown - spare, 0), min(stop + spare, len(times))
        if high - low < len(times):
            bars = bars.filter(bars["time"].to_physical().is_between(times[low], times[high - 1]))
        from_oldest = low == 0 and wide.low == bounds.low
        to_newest = high == len(times) and wide.high == bounds.high
        return Chart(interval, bars, max(first - low, 0), stop - low, from_oldest, to_newest)

    def _stamps(self, window: Window, interval: Interval) -> tuple[int, int]:
        """[low, high) of the stamps of the bars that reach into a window."""
        if interval.intraday:
            unit = Shape.bars(interval).unit_ns
            return (window.low - interval.nanoseconds) // unit + 1, -(-window.high // unit)
        first, last = map(self._held.calendar.day_of, (window.low, window.high - 1))
        return int(period_starts(np.array([first]), interval)[0]), last + 1

    def _bars(self, interval: Interval, low: int, high: int) -> pl.DataFrame:
        schema, parts, rest = Shape.bars(interval).schema, [], []
        for symbol in self._selection.symbols or ():
            whole = None
            if not interval.intraday and self._held.has_intraday(symbol):
                whole = overview(self._selection, symbol, interval, self._adjust, self._hours)
            if whole is None:
                rest.append(symbol)
            else:
                parts.append(whole[slice(*stamps(whole).searchsorted([low, high]).tolist())])
        if rest:
            query = bar_query(
                self._selection._replace(symbols=rest), interval, self._adjust, self._hours
            )
            sources = query.streams if isinstance(query, BarQuery) else [query]
            parts += [source.read(low, high) for source in sources]
        parts = [part[list(schema)] for part in parts if len(part)]
        return pl.concat([pl.DataFrame(schema=schema), *parts], how="vertical_relaxed")


def _merge(chart: Chart, points: int) -> Chart:
    """Join neighbouring bars, where no longer interval can be derived."""
    size = -(-chart.in_view // points)
    if size <= 1:
        return chart
    times = chart.times
    starts = np.unique([0, *range(chart.first % size, len(times), size)])
    leaders = times[starts][times[starts].searchsorted(stamps(chart.bars), "right") - 1]
    time = pl.Series("time", leaders).cast(chart.bars.schema["time"])
    bars = (
        chart.bars.with_columns(time)
        .group_by("time", "symbol", maintain_order=True)
        .agg(
            pl.col("open").drop_nulls().first(),
            pl.max("high"),
            pl.min("low"),
            pl.col("close").drop_nulls().last(),
            pl.when(pl.count("volume") > 0).then(pl.sum("volume")),
        )
    )
    first, stop = starts.searchsorted([chart.first, chart.stop]).tolist()
    last_stamps = times[np.append(starts[1:], len(times)) - 1]
    return replace(chart, bars=bars, first=first, stop=stop, merged=size, last_stamps=last_stamps)
