"""What a sync needs to know of the store."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from tickloft.market.calendars import date_of
from tickloft.market.days import day_number
from tickloft.market.intervals import DAY, DAY_NS
from tickloft.market.schema import BAR_VALUES, INSTRUMENT, ORIGIN, Basis, Origin, Shape
from tickloft.market.spans import Span
from tickloft.sources.vendors.trading_days import days_of
from tickloft.store.state import State
from tickloft.store.store import MARKER, Store
from tickloft.store.versions import Version
from tickloft.sync.plan import coverage
from tickloft.sync.plan.clock import ONE_DAY
from tickloft.sync.plan.planning import Target
from tickloft.write.adjusted.stored import SYNC
from tickloft.write.settlements import Settlement

DAILY = Shape.bars(DAY)


class Series(NamedTuple):
    """What the store says of a series. All is None for one that it does not hold."""

    basis: Basis | None = None
    vendor: str | None = None
    adjusted_to: date | None = None
    adjusted_by: str | None = None


class Holdings:
    """What a store holds at one version. It is empty if the store does not exist yet.

    `answers` are what the user has said in this run about jumps, whose prices are not stored yet.
    """

    def __init__(self, store: Store, answers: Sequence[Settlement] = ()) -> None:
        self._answers = answers
        exists = store.folder.exists(MARKER)
        self.state = store.state() if exists else State(store.folder, Version(0))
        self.key_of = self.state.instruments.key_of
        self._traded_on: dict[date, frozenset[str]] = {}

    @cached_property
    def _series(self) -> dict[str | None, dict[str, Series]]:
        """By instrument, then by table."""
        found: dict[str | None, dict[str, Series]] = {}
        rows = self.state.frame("series").select("instrument", "stored_in", *Series._fields)
        for instrument, table, *values in rows.iter_rows():
            found.setdefault(instrument, {})[table] = Series(*values)
        return found

    def series(self, instrument: str | None, shape: Shape) -> Series:
        return self._series.get(instrument, {}).get(shape.table, Series())

    def suppliers(self, instrument: str | None) -> set[str] | None:
        """The vendors that an instrument's series name; None if it has no series."""
        own = self._series.get(instrument)
        return {series.vendor for series in own.values() if series.vendor} if own else None

    def adjusted_between(self, target: Target, shape: Shape) -> coverage.Days:
        """A series holds the stored splits up to the first day, and none after the second."""
        series = self.series(target.instrument, shape)
        _, last = self.days(target, shape) or (None, date.min)
        return last, (series.adjusted_by == SYNC and series.adjusted_to) or date.max

    @cached_property
    def listings(self) -> dict[str, tuple[date | None, date | None]]:
        """When each ticker was listed and delisted."""
        return {symbol: (row["listed"], row["delisted"]) for symbol, row in self._facts.items()}

    @cached_property
    def _facts(self) -> dict[str, dict[str, Any]]:
        return {row["symbol"]: row for row in self.state.instruments.frame.iter_rows(named=True)}

    def fact(self, symbol: str, name: str) -> Any:
        """A column of `instruments`; None for a symbol that is not stored."""
        return self._facts.get(symbol, {}).get(name)

    def news_among(self, target: Target, facts: Mapping[str, str | None]) -> dict[str, str]:
        """The facts that are not stored yet, and the currency, which a write checks each time."""
        return {
            name: value
            for name, value in facts.items()
            if value and (name == "currency" or self.fact(target.symbol, name) is None)
        }

    def marks(self, instrument: str | None, dataset: str) -> list[coverage.Mark]:
        return (
            [] if instrument is None else coverage.read(self.state).get((instrument, dataset), [])
        )

    def current(self, symbol: str) -> str:
        """Today's ticker of the instrument that has, or last had, this one."""
        return self.state.instruments.current(symbol)

    def answers_for(self, target: Target) -> list[Settlement]:
        return [each for each in self._answers if self.current(each.symbol) == target.symbol]

    def days(self, target: Target, shape: Shape) -> coverage.Days | None:
        """The first and last trading day of a stored series."""
        extent = self.state.extent(shape, target.instrument) if target.instrument else None
        if extent is None:
            return None
        first, last = (
            stamp if shape.dated else target.calendar.day_of(stamp * shape.unit_ns)
            for stamp in (extent.first, extent.last)
        )
        return date_of(first), date_of(last)

    def bars(self, target: Target, shape: Shape, first: date, last: date) -> pl.DataFrame:
        """The stored bars of these days, in order. `fixed` marks the user's corrections."""
        columns, instrument = ["time", *BAR_VALUES], target.instrument
        if (
            first > last
            or not shape.interval
            or shape.table not in self._series.get(instrument, ())
        ):
            none = pl.DataFrame(schema=Shape.bars(shape.interval or DAY).schema)
            return none.select(columns).with_columns(fixed=False)
        table = self.state.table(shape.table)
        low, high = Span.parse(first - ONE_DAY, last + ONE_DAY).limits(shape)
        scan, fixed = table.scan(low, high, [str(instrument)]), pl.col(ORIGIN) == Origin.FIXED
        rows = table.collect(scan.select(*columns, fixed=fixed)).sort("time")
        return rows.filter(days_of(target.calendar, rows).is_between(first, last))

    def splits(self, target: Target) -> dict[date, float]:
        """An instrument's stored splits, by ex-date."""
        own = self.state.frame("actions").filter(instrument=target.instrument or "", kind="split")
        return dict(own.select("ex_date", "amount").rows())

    def coarsest_intraday(self, target: Target, vendor: str) -> Shape | None:
        """Of the instrument's intraday series from this vendor, that with the longest bars."""
        lengths = {
            shape: shape.interval.nanoseconds
            for shape in self.state.shapes
            if shape.interval
            and not shape.dated
            and self.series(target.instrument, shape).vendor == vendor
        }
        return max(lengths, key=lengths.__getitem__, default=None)

    def traded_on(self, day: date) -> frozenset[str]:
        """The keys of the instruments that have a daily bar on this day."""
        table, number = self.state.table(DAILY.table), day_number(day)
        if day not in self._traded_on and table.files:
            rows = table.collect(table.scan(number, number + 1).select(INSTRUMENT))
            self._traded_on[day] = frozenset(rows[INSTRUMENT])
        return self._traded_on.get(day, frozenset())

    def traded(self, symbols: Iterable[str]) -> dict[str, coverage.Days]:
        """The first and last UTC day on which each symbol has a bar of any interval."""
        spans = {}
        shapes = [shape for shape in self.state.shapes if shape.interval]
        for symbol in (symbol for symbol in symbols if symbol in self.key_of):
            days = [
                date_of(stamp * shape.unit_ns // DAY_NS)
                for shape in shapes
                if (extent := self.state.extent(shape, self.key_of[symbol]))
                for stamp in (extent.first, extent.last)
            ]
            if days:
                spans[symbol] = min(days), max(days)
        return spans
