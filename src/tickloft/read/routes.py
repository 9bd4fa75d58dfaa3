"""Which stored series each symbol's bars are made from."""

from __future__ import annotations

from typing import Any, NamedTuple

import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.resample import divides
from tickloft.market.calendars import Calendar, get_calendar
from tickloft.market.intervals import DAY, MINUTE, Interval
from tickloft.market.schema import TICKS, Basis, Shape
from tickloft.sources.boursorama import VENDOR as BOURSORAMA
from tickloft.store.state import State

_HOUR_NS = 3600 * 10**9


class Route(NamedTuple):
    """All that decides how a symbol's bars are made. Symbols that share one are read together."""

    sources: tuple[Shape, ...]  # the first that has a session gives it
    basis: Basis
    calendar: str | None
    conditions: str | None
    sampled: bool  # whether the bars sum up samples of a price, with their `mean` and `std`

    @property
    def days(self) -> Calendar:
        """The calendar, or UTC days in its absence."""
        return get_calendar(self.calendar or "24/7")


def needs_calendar(interval: Interval) -> bool:
    return not interval.intraday or interval.nanoseconds > _HOUR_NS


def _length(shape: Shape) -> float:
    interval = shape.interval
    if interval is None or interval.intraday:
        return interval.nanoseconds / 86_400e9 if interval else 0
    return interval.count * {"d": 1, "w": 7, "mo": 30.4}[interval.unit]


def lines_up(source: Shape, interval: Interval) -> bool:
    return source.interval is None or divides(source.interval, interval)


def check_choices(adjust: str, hours: str | None) -> None:
    if adjust not in ("none", "splits", "all", "difference"):
        raise UsageError(f"adjust must be none, splits, all or difference, not {adjust!r}")
    if hours not in (None, "regular", "all"):
        raise UsageError(f"hours must be regular or all, not {hours!r}")


def routes_of(state: State, interval: Interval, adjust: str, hours: str | None) -> Routes:
    check_choices(adjust, hours)
    key = interval, hours, adjust != "none"
    return state.memo(key, lambda: Routes(state, *key))


class Routes:
    """Every symbol's route to one interval, at one version."""

    def __init__(self, state: State, interval: Interval, hours: str | None, adjusted: bool) -> None:
        self._interval, self._hours, self._adjusted = interval, hours, adjusted
        target = Shape.bars(interval)
        finer = [shape for shape in state.shapes if shape.interval or shape == TICKS]
        finer = [shape for shape in finer if shape == target or _length(shape) < _length(target)]
        finer.sort(key=lambda shape: (not lines_up(shape, interval), -_length(shape)))
        if hours == "all" and not interval.intraday:
            # Stored days hold regular hours, so they serve only where nothing finer does.
            finer.sort(key=lambda shape: (not lines_up(shape, interval), shape.dated))
        self._shapes = {shape.table: shape for shape in finer}

        self.groups: dict[Route, list[str]] = {}
        if adjusted or hours == "regular" or finer not in ([], [target]):
            for facts, symbols in self._facts(state).rows():
                self.groups.setdefault(self._route(**facts), []).extend(symbols)
        self.of = {symbol: route for route, symbols in self.groups.items() for symbol in symbols}
        # Symbols whose bars are more than the rows stored at this interval.
        self.derived = {
            symbol
            for route, symbols in self.groups.items()
            if route.sources != (target,) or (hours == "regular" and interval.intraday)
            for symbol in symbols
        }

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
        series = state.frame("series").filter(pl.col("stored_in").is_in(list(self._shapes)))
        if not self._interval.intraday:
            # These ticks are samples of a price, and every day that traded has its bar already.
            sampled = (pl.col("stored_in") == TICKS.table) & pl.col("vendor").eq_missing(BOURSORAMA)
            series = series.filter(~sampled)
        # Bars built from ticks are on the basis of those.
        ticks = state.series(TICKS).select("instrument", tick_basis="basis")
        series = series.join(ticks, "instrument", "left")
        built = pl.col("columns").list.contains("trades")
        fields = pl.struct(
            "stored_in",
            "conditions",
            basis=pl.coalesce("basis", pl.when(built).then("tick_basis"), pl.lit("raw")),
            sampled=pl.col("vendor").eq_missing(BOURSORAMA),
            from_ticks=pl.col("from_ticks"),
            built=built & pl.col("vendor").is_null(),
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

        Minutes built from those no longer show which trade was the closing auction.
        """
        daily = not self._interval.intraday and self._hours != "all"
        marked = TICKS.table in held and held[TICKS.table]["conditions"]
        return bool(daily and marked and held[Shape.bars(MINUTE).table]["built"])

    def _route(self, series: list[dict[str, Any]], calendar: str | None) -> Route:
        interval = self._interval
        held = {one["stored_in"]: one for one in series}
        sources = [shape for table, shape in self._shapes.items() if table in held]
        if not calendar and needs_calendar(interval):
            ready = [s for s in sources if s.interval == interval or s.dated]
            sources = ready or sources
        first = held[sources[0].table]
        sources = [shape for shape in sources if held[shape.table]["basis"] == first["basis"]]

        # Ticks are written with their minutes and days, so they have no other sessions to add.
        minutes, days = Shape.bars(MINUTE), Shape.bars(DAY)
        if minutes in sources and lines_up(minutes, interval):
            spare = {TICKS}
            if days in sources and self._hours != "all" and held[minutes.table]["from_ticks"]:
                spare.add(minutes)
            elif self._needs_conditions(held) and TICKS in sources:
                spare.clear()
                sources.remove(TICKS)
                sources.insert(sources.index(minutes), TICKS)
            sources = [shape for shape in sources if shape not in spare]

        basis = first["basis"]
        return Route(
            tuple(sources),
            basis if self._adjusted else "raw",
            None if all(shape.dated for shape in sources) else calendar,
            held[TICKS.table]["conditions"] if TICKS in sources else None,
            self._adjusted and first["sampled"],
        )
