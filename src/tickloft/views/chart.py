"""As many bars as a screen can show of any range of time, with no high or low lost."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import Integers, stamps
from tickloft.market.actions import changes_nothing
from tickloft.market.intervals import DAY, DAY_NS, Interval
from tickloft.market.schema import BAR_VALUES, PRICES, Shape
from tickloft.market.spans import Bound, Span
from tickloft.read.as_of.timing import trading_days
from tickloft.read.bars.reader import bar_query
from tickloft.read.bars.unfinished import under_way
from tickloft.read.selection import Selection
from tickloft.views.futures import held_contracts, holes_of_continuous
from tickloft.views.labels import describe_read
from tickloft.views.latest import percent_change
from tickloft.views.spans import LONGEST_REST_DAYS, holes_between_series
from tickloft.views.zoom import StoredRanges, TimeRange, length_of, time_for_bars

_FEWEST_BARS = 5  # that a zoom leaves in view
_FEWEST_IN_RANGE = 2  # so that a range of one day shows that day and the close before it
_MARGIN_BARS = 30  # the fewest that are loaded on each side of the view, for panning
_REST_NS = LONGEST_REST_DAYS * DAY_NS


class Base(NamedTuple):
    """The close from which a symbol's percentages count."""

    time: date  # or an instant, if it is that of an intraday bar
    close: float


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
    intervals: list[Interval] = field(default_factory=list)  # those that all the symbols have
    notes: list[str] = field(default_factory=list)
    currencies: dict[str, str | None] = field(default_factory=dict)  # by symbol, in the order asked
    # Symbol, ex_date, kind and amount of the splits and dividends among the bars.
    actions: pl.DataFrame = field(default_factory=pl.DataFrame)
    # The first symbol's features, row for row with its bars.
    features: pl.DataFrame = field(default_factory=pl.DataFrame)
    last_stamps: Integers | None = None  # for each of `times`, that of the last bar merged in
    since: int = 0  # the first of `times` that was asked for; a few earlier ones may fill the view
    reads: dict[str, str] = field(default_factory=dict)  # what was done to each symbol's prices
    # Symbol, start and end of the holes that `gaps` does not report: those between a symbol's
    # series, and a continuous future's own.
    holes: pl.DataFrame = field(default_factory=pl.DataFrame)
    panes: dict[str, str] = field(default_factory=dict)  # by feature: price, volume or own
    # For each symbol with bars in view: its last close before the range, or else its first in it.
    bases: dict[str, Base] = field(default_factory=dict)
    # Symbol, contract, start and end of what each continuous future holds in turn.
    contracts: pl.DataFrame = field(default_factory=pl.DataFrame)
    under_way: bool = False  # whether the last of `times` is a bar that has not ended
    faults: dict[str, str] = field(default_factory=dict)  # why a symbol could not be drawn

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

    def changes(self, symbol: str) -> pl.Series:
        """For each of a symbol's bars, the percent by which its close differs from the last."""
        close = pl.col("close")
        return self.of(symbol).select(percent_change(close, close.shift())).to_series()

    def in_percent(self, symbol: str) -> pl.DataFrame:
        """A symbol's prices, and the features drawn over them, in percent from its base."""
        prices = self.of(symbol).select(PRICES)
        if symbol == self.symbols[0]:
            over = [one for one in self.features if self.panes.get(one.name) == "price"]
            prices = prices.with_columns(over)
        base = pl.lit(self.bases[symbol].close if symbol in self.bases else None, pl.Float64)
        return prices.select(percent_change(pl.all(), base).name.keep())

    def with_features(self, values: pl.DataFrame) -> Chart:
        """Each bar takes the values that stand at its end."""
        own = stamps(self.of(self.symbols[0]))
        if self.last_stamps is not None:
            own = self.last_stamps[self.times.searchsorted(own)]
        rows = stamps(values).searchsorted(own, "right") - 1
        return replace(self, features=pl.DataFrame([*self.features, *values[rows, 2:]]))


def read_chart(symbols: Sequence[str], read: Callable[[Sequence[str]], Chart]) -> Chart:
    """`read` of all the symbols or, if that is refused, of those that are not refused alone."""
    try:
        return read(symbols)
    except UsageError:
        faults = {}
        for symbol in symbols if len(symbols) > 1 else ():
            try:
                read([symbol])
            except UsageError as error:
                faults[symbol] = error.message
        if len(faults) in (0, len(symbols)):
            raise
    return replace(read([symbol for symbol in symbols if symbol not in faults]), faults=faults)


class ChartQuery:
    """Prices are adjusted up to the newest bar, so that panning never rescales them."""

    def __init__(
        self, selection: Selection, symbols: Sequence[str], adjust: str, hours: str | None
    ) -> None:
        self._stored = StoredRanges(selection.state, symbols)
        self._span, self._adjust, self._hours = selection.span, adjust, hours
        self._selection = selection._replace(symbols=sorted(self._stored.symbols), span=Span())
        self._notes = [
            f"{name} has no bars." for name in symbols if name not in self._stored.symbols
        ]
        self._fewest = _FEWEST_BARS

    def read(
        self, last: str | None, interval: str, points: int, count: int | None, prefer: str | None
    ) -> Chart:
        stored = self._stored
        if not stored.symbols:
            return Chart(DAY, pl.DataFrame(schema=Shape.bars(DAY).schema), notes=self._notes)
        if not (intervals := stored.intervals()):
            raise UsageError(
                f"{', '.join(stored.symbols)} share no interval; show them apart, or give a "
                "calendar to those that have only intraday bars"
            )
        time_range = stored.time_range(self._span, last)
        self._fewest = _FEWEST_IN_RANGE if last else _FEWEST_BARS
        if interval != "auto":
            chart = self._in_fixed_interval(time_range, Interval.parse(interval), points, count)
        elif count and prefer and (kept := Interval.parse(prefer)) in stored.candidates(time_range):
            chart = self._with_count(time_range, kept, stored.whole, min(count, points))
        else:
            chart = self._finest_that_fits(time_range, points)
        listed = self._selection.state.instruments.frame.select("symbol", "currency")
        currency_of = dict(listed.filter(listed["symbol"].is_in(stored.symbols)).rows())
        is_open = self._is_under_way(chart)
        between = holes_between_series(self._selection.state, stored.symbols)
        return replace(
            chart,
            zone=stored.calendar.zone,
            intervals=intervals,
            notes=[*self._notes, *chart.notes, *self._notes_on(chart, last, is_open)],
            under_way=is_open,
            bases=self._bases(chart, None if count else time_range.low),
            contracts=held_contracts(self._selection),
            currencies={symbol: currency_of[symbol] for symbol in stored.symbols},
            actions=self._actions(chart),
            reads=self._read_labels(chart),
            holes=pl.concat([between, *holes_of_continuous(self._selection)]).unique(
                maintain_order=True
            ),
        )

    def _read_labels(self, chart: Chart) -> dict[str, str]:
        if chart.bars.is_empty():
            return {}
        first = pl.Series(chart.times[[chart.first]]).cast(chart.bars.schema["time"]).item()
        onward = self._selection._replace(span=Span(Bound.parse(first), None))
        options = chart.interval, self._adjust, self._hours
        return {
            symbol: describe_read(onward._replace(symbols=[symbol]), *options)
            for symbol in self._stored.symbols
        }

    def _is_under_way(self, chart: Chart) -> bool:
        if chart.bars.is_empty() or not chart.to_newest:
            return False
        last = chart.bars.filter(pl.col("time") == pl.max("time"))
        return bool(under_way(self._selection.state, last, chart.interval, self._hours).any())

    def _notes_on(self, chart: Chart, last: str | None, is_open: bool) -> Iterator[str]:
        if is_open and chart.stop == len(chart.times):
            yield f"The last {chart.interval} bar is unfinished."
        if not chart.in_view or last or self._span == Span():
            return
        low, high = self._stamps(self._stored.asked(self._span), chart.interval)
        if not ((chart.times >= low) & (chart.times < high)).any():
            names = ", ".join(self._stored.symbols)
            yield f"There are no bars of {names} in the range asked for, so the nearest are shown."

    def _bases(self, chart: Chart, asked: int | None) -> dict[str, Base]:
        """Bases are closes of the finest bars, so that the chart's interval changes no percentage.

        `asked` is the instant at which the range begins, which may lie inside the first bar.
        """
        if not chart.in_view:
            return {}
        stored, bases = self._stored, {}
        since = int(chart.times[chart.since])
        low = self._instant(since, chart.interval)
        reach = length_of(chart.interval) * chart.merged
        if asked is not None and low < asked < low + reach:
            low = asked
        for symbol in stored.symbols:
            own = stamps(chart.of(symbol).drop_nulls("close"))
            own = own[(own >= since) & (own <= chart.times[chart.stop - 1])]
            if not len(own):
                continue
            # The first bar may hold only prices from before the range, so the next is read too.
            begins = self._instant(int(own[:2][-1]), chart.interval)
            around = TimeRange(low - _REST_NS, begins + reach)
            bars = chart.of(symbol)
            # Intraday bars begin with the range, so the one before it closes as any finer one does.
            follows = chart.interval.intraday and stamps(bars)[0] < since
            finest = chart.interval if follows else stored.finest(symbol, chart.interval, around)
            if not follows and (finest != chart.interval or chart.merged > 1):
                bars = self._bars(finest, *self._stamps(around, finest), symbol)
            bars = bars.drop_nulls("close")
            first = self._stamps(TimeRange(low, low + 1), finest)[0]
            rested = self._instant(first, finest) - _REST_NS
            oldest = self._stamps(TimeRange(rested, low), finest)[0]
            at = int(stamps(bars).searchsorted(first))
            if at and stamps(bars)[at - 1] >= oldest:
                at -= 1
                rested = self._instant(int(stamps(bars)[at]), finest)
            # Intraday bars may stop before a session's close, which a daily bar then has.
            days = stored.days_closed_in(symbol, TimeRange(rested, low)) if finest.intraday else []
            if days and symbol not in stored.lacking(DAY):
                closes = self._bars(DAY, days[0], days[-1] + 1, symbol).drop_nulls("close")
                bars, at = (closes, -1) if len(closes) else (bars, at)
            if at < len(bars):
                bases[symbol] = Base(*bars["time", "close"].row(at))
        return bases

    def _instant(self, stamp: int, interval: Interval) -> int:
        if interval.intraday:
            return stamp * Shape.bars(interval).unit_ns
        return self._stored.calendar.day_start(stamp)

    def _actions(self, chart: Chart) -> pl.DataFrame:
        state, edges = self._selection.state, chart.times[[0, -1] if len(chart.times) else []]
        actions = state.frame("actions")
        if actions.is_empty() or not len(edges):
            return pl.DataFrame()
        first, last = trading_days(
            edges, Shape.bars(chart.interval), self._stored.calendar
        ).tolist()
        if not chart.interval.intraday:
            last = (
                period_starts(np.array([last]), chart.interval, 1, self._stored.calendar).item() - 1
            )
        found = actions.filter(
            pl.col("instrument").is_in(state.instruments.keys(self._stored.symbols) or []),
            pl.col("ex_date").to_physical().is_between(first, last),
            ~changes_nothing(),
        ).select(pl.col("instrument").alias("symbol"), "ex_date", "kind", "amount")
        return state.instruments.show_tickers(found).sort("ex_date")

    def _finest_that_fits(self, time_range: TimeRange, points: int) -> Chart:
        candidates, whole = self._stored.candidates(time_range), self._stored.whole
        likely = [one for one in candidates if time_range.length <= time_for_bars(points, one)]
        likely = likely or candidates[-1:]
        chart, errors = None, []
        # Finer intervals are tried only if none of the likely ones can be derived.
        for interval in [*likely, *reversed(candidates[: -len(likely)])]:
            if chart and (chart.in_view <= points or interval not in likely):
                break
            try:
                chart = self._load(time_range, interval, whole)
            except UsageError as error:  # such as hours from bars that straddle the open
                errors.append(error)
        if chart is None:
            raise errors[0]
        return _merge(chart, points)

    def _in_fixed_interval(
        self, time_range: TimeRange, interval: Interval, points: int, count: int | None
    ) -> Chart:
        lacking = self._stored.lacking(interval)
        notes = [f"{name} has no {interval} bars; it has {held}." for name, held in lacking.items()]
        if count:
            reach = self._stored.reach(interval)
            chart = self._with_count(time_range, interval, reach, min(count, points))
        else:
            chart = self._end_that_fits(time_range, interval, points)
        return replace(chart, notes=[*notes, *chart.notes])

    def _with_count(
        self, time_range: TimeRange, interval: Interval, bounds: TimeRange, count: int
    ) -> Chart:
        """This many bars up to the range's end, so that panning leaves the zoom as it is."""
        high, length = time_range.within(bounds).high, time_for_bars(2 * count, interval)
        while True:
            wide = TimeRange(high - length, high + length).within(bounds)
            bars = self._bars(interval, *self._stamps(wide, interval))
            times = np.unique(stamps(bars))
            stop = int(times.searchsorted(self._stamps(TimeRange(wide.low, high), interval)[1]))
            # Both sides need bars to pan to, however long a hole lies between.
            before = stop > count + _MARGIN_BARS or wide.low == bounds.low
            after = len(times) > max(stop, count) + _MARGIN_BARS or wide.high == bounds.high
            if before and after:
                stop = min(max(stop, count), len(times))
                chart = Chart(
                    interval, bars, max(stop - count, 0), stop, since=max(stop - count, 0)
                )
                return _trimmed(chart, wide, bounds, count)
            length *= 4

    def _end_that_fits(self, time_range: TimeRange, interval: Interval, points: int) -> Chart:
        """As much of the range's end as fits in this interval."""
        reach = self._stored.reach(interval)
        high = time_range.within(reach).high
        wanted = TimeRange(high - time_range.length, high).within(reach)
        cut = TimeRange(max(wanted.low, high - time_for_bars(points, interval)), high)
        chart = self._load(cut, interval, reach, points)
        if chart.in_view and (cut != wanted or chart.in_view > points):
            note = f"The range holds too many {interval} bars, so its end is shown."
            first = max(chart.first, chart.stop - points)
            return replace(chart, first=first, since=first, notes=[note])
        return chart

    def _load(
        self, time_range: TimeRange, interval: Interval, bounds: TimeRange, most: int | None = None
    ) -> Chart:
        margin = max(time_range.length // 2, time_for_bars(_MARGIN_BARS, interval))
        wide = TimeRange(time_range.low - margin, time_range.high + margin).within(bounds)
        bars = self._bars(interval, *self._stamps(wide, interval))
        times = np.unique(stamps(bars))
        since, stop = times.searchsorted(self._stamps(time_range, interval)).tolist()
        first = max(min(since, stop - self._fewest), 0)
        stop = min(max(stop, first + self._fewest), len(times))
        since = since if since < stop else first
        return _trimmed(Chart(interval, bars, first, stop, since=since), wide, bounds, most)

    def _stamps(self, time_range: TimeRange, interval: Interval) -> tuple[int, int]:
        """[low, high) of the stamps of the bars that reach into a range."""
        if interval.intraday:
            unit = Shape.bars(interval).unit_ns
            return (time_range.low - interval.nanoseconds) // unit + 1, -(-time_range.high // unit)
        first, last = map(self._stored.calendar.day_of, (time_range.low, time_range.high - 1))
        return int(
            period_starts(np.array([first]), interval, 0, self._stored.calendar)[0]
        ), last + 1

    def _bars(
        self, interval: Interval, low: int, high: int, only: str | None = None
    ) -> pl.DataFrame:
        schema = Shape.bars(interval).schema
        chosen = self._selection._replace(symbols=[only]) if only else self._selection
        query = bar_query(chosen, interval, self._adjust, self._hours, BAR_VALUES)
        return query.read(low, high).select(*schema).cast(pl.Schema(schema))


def _trimmed(chart: Chart, loaded: TimeRange, bounds: TimeRange, most: int | None) -> Chart:
    """Keep the last `most` bars in view, and half as many on each side."""
    times, bars = chart.times, chart.bars
    shown = min(chart.in_view, most or len(times))
    spare = max(shown // 2, _MARGIN_BARS)
    low, high = max(chart.stop - shown - spare, 0), min(chart.stop + spare, len(times))
    if high - low < len(times):
        bars = bars.filter(bars["time"].to_physical().is_between(times[low], times[high - 1]))
    return replace(
        chart,
        bars=bars,
        first=max(chart.first - low, 0),
        since=max(chart.since - low, 0),
        stop=chart.stop - low,
        from_oldest=low == 0 and loaded.low == bounds.low,
        to_newest=high == len(times) and loaded.high == bounds.high,
    )


def _merge(chart: Chart, points: int) -> Chart:
    """Join neighbouring bars, where no longer interval can be derived."""
    size = -(-chart.in_view // points)
    if size <= 1:
        return chart
    times = chart.times
    starts = np.unique([0, *range(chart.first % size, len(times), size)])
    merged_stamps = times[starts][times[starts].searchsorted(stamps(chart.bars), "right") - 1]
    time = pl.Series("time", merged_stamps).cast(chart.bars.schema["time"])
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
    return replace(
        chart, bars=bars, first=first, since=first, stop=stop, merged=size, last_stamps=last_stamps
    )
