"""Which stored series each symbol's bars are made from."""

from __future__ import annotations

from typing import Any, NamedTuple

import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.resample import divides
from tickloft.market.calendars import Calendar, get_calendar
from tickloft.market.intervals import DAY, HOUR_NS, MINUTE, Interval
from tickloft.market.schema import TICKS, Basis, Shape
from tickloft.market.spans import EARLIEST, LATEST, Span
from tickloft.market.venues import ONE_VENUE_INTRADAY
from tickloft.read.bars.bases import BasisSpan, actions_lacked, continues, mixed_bases
from tickloft.store.state import State, per_state

# Two series of one instrument often begin a few days apart. Up to this many leading days on another
# basis are left out of a read, where more would have it refused.
_RAGGED_DAYS = 14


class Route(NamedTuple):
    """All that decides how a symbol's bars are made. Symbols that share one are read together."""

    sources: tuple[Shape, ...]  # a session comes from the first that has it; finer ones fill holes
    basis: Basis
    calendar: str | None
    conditions: str | None
    sampled: bool  # whether the bars sum up samples of a price, with their `mean` and `std`
    # The last few sources may be on another basis. They give only the days from `later_day` on.
    later: tuple[Shape, ...] = ()
    later_day: int = 0
    one_venue: tuple[Shape, ...] = ()  # sources whose volume does not add up to the market's day
    # Supplied bars, longer than a minute, whose days may also have a daily bar built from ticks.
    beside_ticks: tuple[Shape, ...] = ()

    @property
    def days(self) -> Calendar:
        """The calendar, or UTC days in its absence."""
        return get_calendar(self.calendar or "24/7")


class _Apart(NamedTuple):
    """A symbol's rows on another basis, some of whose days cannot be joined to its main ones."""

    main: BasisSpan
    other: BasisSpan
    route: Route
    days: list[tuple[int, int]]  # each [first, stop) of the days that cannot be joined


def needs_calendar(interval: Interval) -> bool:
    return not interval.intraday or interval.nanoseconds > HOUR_NS


def _length(shape: Shape) -> float:
    return shape.interval.usual_days if shape.interval else 0


def lines_up(source: Shape, interval: Interval) -> bool:
    return source.interval is None or divides(source.interval, interval)


def check_choices(adjust: str, hours: str | None) -> None:
    if adjust not in ("none", "splits", "all", "difference"):
        raise UsageError(f"adjust must be none, splits, all or difference, not {adjust!r}")
    if hours not in (None, "regular", "all"):
        raise UsageError(f"hours must be regular or all, not {hours!r}")


def routes_of(state: State, interval: Interval, adjust: str, hours: str | None) -> Routes:
    check_choices(adjust, hours)
    return _routes(state, interval, hours, adjust != "none")


@per_state
def _routes(state: State, interval: Interval, hours: str | None, adjusted: bool) -> Routes:
    return Routes(state, interval, hours, adjusted)


class Routes:
    """Every symbol's route to one interval, at one version."""

    def __init__(self, state: State, interval: Interval, hours: str | None, adjusted: bool) -> None:
        self._interval, self._hours, self._adjusted = interval, hours, adjusted
        target = Shape.bars(interval)
        finer = list(state.traded_shapes)
        finer = [shape for shape in finer if shape == target or _length(shape) < _length(target)]
        finer.sort(key=lambda shape: (not lines_up(shape, interval), -_length(shape)))
        if hours == "all" and not interval.intraday:
            # Stored days hold regular hours, so they serve only where nothing finer does.
            finer.sort(key=lambda shape: (not lines_up(shape, interval), shape.dated))
        self._shapes = {shape.table: shape for shape in finer}

        self.groups: dict[Route, list[str]] = {}
        self._apart: dict[str, list[_Apart]] = {}
        if adjusted or hours == "regular" or finer not in ([], [target]):
            for facts, symbols in self._facts(state).rows():
                for behind, alike in self._by_scale(state, symbols, facts["series"]).items():
                    (basis, route), *others = self._by_units(dict(behind), **facts)
                    if not others:
                        self.groups.setdefault(route, []).extend(alike)
                        continue
                    for symbol in alike:
                        joined = self._across_bases(state, symbol, basis, route, others)
                        self.groups.setdefault(joined, []).append(symbol)
        self.of = {symbol: route for route, symbols in self.groups.items() for symbol in symbols}
        # Symbols whose bars are more than the rows stored at this interval.
        self.derived = {
            symbol
            for route, symbols in self.groups.items()
            if route.sources != (target,) or (hours == "regular" and interval.intraday)
            for symbol in symbols
        }.union(self._apart)

    def within(self, symbols: list[str] | None, span: Span) -> dict[Route, list[str] | None]:
        """Like `select`, but a span that has rows only on another basis is read from those."""
        groups = self.select(symbols)
        moved = {
            symbol: route
            for symbol in (self._apart if symbols is None else self._apart.keys() & symbols)
            if (route := self._route_apart(symbol, span))
        }
        if not moved:
            return groups
        regrouped: dict[Route, list[str]] = {}
        for symbol in sorted(self.of) if symbols is None else symbols:
            if route := moved.get(symbol) or self.of.get(symbol):
                regrouped.setdefault(route, []).append(symbol)
        return {**regrouped}

    def _route_apart(self, symbol: str, span: Span) -> Route | None:
        """The route on another basis, if only it has rows in the span. Fails if both do."""
        first, stop = (
            span.start.day if span.start else EARLIEST,
            span.end.day + 1 if span.end else LATEST,
        )
        for main, other, route, days in self._apart[symbol]:
            for low, high in ((max(first, low), min(stop, high)) for low, high in days):
                if low < high and not main.meets(first, stop):
                    return route
                if low < high and (low >= main.stop or high - low > _RAGGED_DAYS):
                    raise mixed_bases(symbol, main, other)
        return None

    def _across_bases(
        self,
        state: State,
        symbol: str,
        basis: Basis,
        route: Route,
        others: list[tuple[Basis, Route]],
    ) -> Route:
        """`route`, going on into later days on another basis where those are in the same units."""
        key = state.instruments.key_of[symbol]
        main = BasisSpan.of(state, key, route.sources, basis)
        for other_basis, offer in others:
            other = BasisSpan.of(state, key, offer.sources, other_basis)
            days = [
                (other.first, min(main.first, other.stop)),
                (max(main.stop, other.first), other.stop),
            ]
            daily = all(shape.interval == DAY or not shape.dated for shape in offer.sources)
            if (
                other.stop > main.stop
                and daily
                and not route.later
                and continues(state, key, main, other)
            ):
                route = route._replace(
                    sources=(*route.sources, *offer.sources),
                    calendar=route.calendar or offer.calendar,
                    conditions=route.conditions or offer.conditions,
                    later=offer.sources,
                    one_venue=(*route.one_venue, *offer.one_venue),
                    later_day=days.pop()[0],
                )
            if days := [(first, stop) for first, stop in days if first < stop]:
                self._apart.setdefault(symbol, []).append(_Apart(main, other, offer, days))
        return route

    def select(self, symbols: list[str] | None) -> dict[Route, list[str] | None]:
        """The sorted symbols of each route. Where all share one, None may still stand for all."""
        if len(self.groups) == 1 and (symbols is None or len(symbols) > 1):
            return dict.fromkeys(self.groups, symbols)
        if symbols is None:
            return {route: sorted(members) for route, members in self.groups.items()}
        # Symbols of one route share one object, and hashing a route is slow.
        groups: dict[int, tuple[Route, list[str]]] = {}
        for symbol in symbols:
            if route := self.of.get(symbol):
                groups.setdefault(id(route), (route, []))[1].append(symbol)
        return dict(groups.values())

    def _facts(self, state: State) -> pl.DataFrame:
        """The symbols, grouped by all the facts of their series that decide a route."""
        series = state.frame("series").filter(pl.col("stored_in").is_in(list(self._shapes)))
        # A source that samples a price, and sees no trades, gives each day a mean and a deviation.
        columns = pl.col("columns")
        days = state.series(Shape.bars(DAY))
        samplers = days.filter(columns.list.contains("mean"), columns.list.contains("std"))
        # This is judged by vendor, since a symbol that never traded has samples but no daily bars.
        series = series.join(samplers.select("vendor", sampled=True).unique(), "vendor", "left")
        if not self._interval.intraday:
            # Samples are no trades, and their import wrote a daily bar for each day that traded.
            series = series.filter(
                (pl.col("stored_in") != TICKS.table) | pl.col("sampled").is_null()
            )
        # Bars built from ticks have the basis of the ticks.
        ticks = state.series(TICKS).select("instrument", tick_basis="basis")
        series = series.join(ticks, "instrument", "left")
        built = pl.col("columns").list.contains("trades")
        fields = pl.struct(
            "stored_in",
            "conditions",
            basis=pl.coalesce("basis", pl.when(built).then("tick_basis"), pl.lit("raw")),
            sampled=pl.col("sampled").is_not_null(),
            has_holes=pl.col("has_holes"),
            from_ticks=pl.col("from_ticks"),
            built=built & pl.col("vendor").is_null(),
            one_venue=pl.col("vendor").is_in(ONE_VENUE_INTRADAY),
        )
        facts = pl.struct("series", "calendar")
        return (
            series.sort("stored_in")
            .group_by("instrument")
            .agg(series=fields)
            .join(state.instruments.frame.select("instrument", "symbol", "calendar"), "instrument")
            .group_by(facts=facts)
            .agg("symbol")
        )

    def _needs_conditions(self, held: dict[str, dict[str, Any]]) -> bool:
        """Whether days that were stored before their calendar was known must come from ticks.

        Minute bars will not do, since they do not show which trade was the closing auction.
        """
        daily = not self._interval.intraday and self._hours != "all"
        marked = TICKS.table in held and held[TICKS.table]["conditions"]
        return bool(daily and marked and held[Shape.bars(MINUTE).table]["built"])

    def _by_scale(
        self, state: State, symbols: list[str], series: list[dict[str, Any]]
    ) -> dict[frozenset[tuple[Shape, int]], list[str]]:
        """The symbols, by how many actions each of their series is behind the newest."""
        adjusted = [(self._shapes[one["stored_in"]], one["basis"]) for one in series]
        adjusted = [(shape, basis) for shape, basis in adjusted if basis != "raw"]
        if len(adjusted) < 2:
            return {frozenset(): symbols}
        groups: dict[frozenset[tuple[Shape, int]], list[str]] = {}
        for symbol in symbols:
            lacking = actions_lacked(state, state.instruments.key_of[symbol], adjusted)
            groups.setdefault(frozenset(lacking.items()), []).append(symbol)
        return groups

    def _by_units(
        self, behind: dict[Shape, int], series: list[dict[str, Any]], calendar: str | None
    ) -> list[tuple[Basis, Route]]:
        """A route through the series of each basis that hold the same actions.

        That of the preferred source comes first.
        """
        interval = self._interval
        held = {one["stored_in"]: one for one in series}
        sources = [shape for table, shape in self._shapes.items() if table in held]
        if not calendar and needs_calendar(interval):
            ready = [s for s in sources if s.interval == interval or s.dated]
            sources = ready or sources
        alike: dict[tuple[Basis, int], list[Shape]] = {}
        for shape in sources:
            units = held[shape.table]["basis"], behind.get(shape, 0)
            alike.setdefault(units, []).append(shape)
        return [(basis, self._route(own, held, calendar)) for (basis, _), own in alike.items()]

    def _route(
        self, sources: list[Shape], held: dict[str, dict[str, Any]], calendar: str | None
    ) -> Route:
        interval, first = self._interval, held[sources[0].table]
        # A write of ticks also stores their minutes and days. So ticks, and for days their minutes
        # too, are spare sources that need not be read, unless some of those bars were deleted.
        minutes, days = Shape.bars(MINUTE), Shape.bars(DAY)
        beside_ticks: list[Shape] = []
        if minutes in sources and lines_up(minutes, interval):
            has_ticks = TICKS in sources or held[minutes.table]["built"]
            if has_ticks and days in sources and sources[0].dated:
                beside_ticks = [s for s in sources if not s.dated and _length(s) > _length(minutes)]
            spare = set() if held[minutes.table]["has_holes"] else {TICKS}
            if days in sources and self._hours != "all" and held[minutes.table]["from_ticks"]:
                spare = {TICKS} if beside_ticks else {TICKS, minutes}
            elif self._needs_conditions(held) and TICKS in sources:
                spare.clear()
                sources.remove(TICKS)
                sources.insert(sources.index(minutes), TICKS)
            sources = [shape for shape in sources if shape not in spare]

        basis = first["basis"]
        return Route(
            tuple(sources),
            basis if self._adjusted else "raw",
            calendar if interval.unit == "w" or not all(shape.dated for shape in sources) else None,
            held[TICKS.table]["conditions"] if TICKS in sources else None,
            self._adjusted and first["sampled"],
            one_venue=tuple(s for s in sources if held[s.table]["one_venue"] and not s.dated),
            beside_ticks=tuple(beside_ticks),
        )
