"""Reading bars by activity from ticks, and mid-price bars from quotes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from tickloft.errors import Call, UsageError
from tickloft.kernels.activity_bars import activity_bars
from tickloft.kernels.fold import BAR_COLUMNS
from tickloft.kernels.grid import session_grid
from tickloft.kernels.order import by_time, stamps
from tickloft.kernels.runs import Runs
from tickloft.kernels.threads import ahead
from tickloft.kernels.tick_bars import tick_bars
from tickloft.market.bar_rules import ActivityRule, MidPrice
from tickloft.market.conditions import ConditionTable
from tickloft.market.intervals import DAY
from tickloft.market.schema import PRICES, QUOTES, TICKS, Shape
from tickloft.market.spans import Span
from tickloft.read.adjust.adjuster import Adjustment, stamp_days
from tickloft.read.adjust.conversion import Conversion
from tickloft.read.bars.derive import day_stamp
from tickloft.read.bars.routes import Route, check_choices, needs_calendar
from tickloft.read.selection import Selection, StoredQuery

_ROWS_AT_ONCE = 2_000_000


class RuledBars:
    """Bars that are built a whole trading day at a time, with the interface of a `Query`."""

    def __init__(
        self,
        selection: Selection,
        rule: ActivityRule | MidPrice,
        adjust: str,
        hours: str | None,
        columns: Collection[str] | None = None,
    ) -> None:
        check_choices(adjust, hours)
        self._conversion = None
        if selection.currency:
            if not isinstance(rule, MidPrice):
                raise UsageError("`currency=` converts bars by time, not bars by activity")
            self._conversion = Conversion(selection, rule.interval, hours, "spread")
        if isinstance(rule, MidPrice) and adjust != "none":
            raise UsageError("mid-price bars are in the quotes' own prices; leave out `adjust=`")
        source = QUOTES if isinstance(rule, MidPrice) else TICKS
        self._markets = [
            _Market(selection._replace(symbols=symbols), route, rule, adjust, hours)
            for route, symbols in _routes(selection, source)
        ]
        self.schema = {name: _shape(rule).schema[name] for name in ("time", "symbol")}
        offered: dict[str, pl.DataType]
        if isinstance(rule, MidPrice):
            offered = dict.fromkeys([*PRICES, "spread", "quotes"], pl.Float64())
        else:
            offered = {**dict.fromkeys(BAR_COLUMNS, pl.Float64()), "start": TICKS.time_type}
        self.schema |= {name: offered[name] for name in columns or offered if name in offered}

    def read(self) -> pl.DataFrame:
        return pl.concat([pl.DataFrame(schema=self.schema), *self.batches()])

    def batches(self) -> Iterator[pl.DataFrame]:
        """The rows of `read`. No stamp is split between batches."""
        if not self._markets:
            return
        low = min(market.low for market in self._markets)
        high = max(market.high for market in self._markets)
        cuts = [cut for cut in self._markets[0].cuts() if low < cut < high]
        yield from filter(len, ahead(self._window, pairwise([low, *cuts, high])))

    def _window(self, edges: tuple[int, int]) -> pl.DataFrame:
        parts = [market.read(*edges) for market in self._markets]
        parts = [part.select(*self.schema) for part in parts if len(part)]
        bars = by_time(pl.concat(parts)) if parts else pl.DataFrame()
        return self._conversion.apply(bars) if self._conversion and parts else bars


def _shape(rule: ActivityRule | MidPrice) -> Shape:
    """The table whose stamps are of the same type as these bars'."""
    return Shape.bars(rule.interval) if isinstance(rule, MidPrice) else TICKS


def _routes(selection: Selection, source: Shape) -> list[tuple[Route, list[str]]]:
    known = selection.state.instruments.frame.select("instrument", "symbol", "calendar")
    series = selection.state.series(source).join(known, "instrument").sort("symbol")
    if selection.symbols is not None:
        series = series.filter(pl.col("symbol").is_in(selection.symbols))
    groups = series.group_by("basis", "calendar", "conditions", maintain_order=True).agg("symbol")
    return [
        (Route((source,), basis or "raw", calendar, conditions, sampled=False), symbols)
        for basis, calendar, conditions, symbols in groups.rows()
    ]


def _mids(quotes: pl.DataFrame) -> pl.DataFrame:
    """The mid price and spread after each quote that leaves both sides standing."""
    quotes = quotes.with_columns(pl.col("bid", "ask").fill_nan(None))
    if quotes["bid"].has_nulls() or quotes["ask"].has_nulls():
        day, whole = ("symbol", "day"), pl.col("bid").is_not_null() & pl.col("ask").is_not_null()
        # A feed that sends one side at a time may write the other's size as 0. In a feed of
        # both sides, that says that the side is gone.
        quotes = quotes.with_columns(whole=whole, two_sided=whole.cum_max().over(day))
        quotes = quotes.with_columns(
            pl.col(side)
            .fill_null(pl.when(pl.col("two_sided"), pl.col(f"{side}_size") == 0).then(np.nan))
            .forward_fill()
            .over(day)
            .fill_nan(None)
            for side in ("bid", "ask")
        )
        # Drop a one-sided quote that crosses the other side, since that side must be out of date.
        quotes = quotes.filter(pl.col("whole") | (pl.col("bid") <= pl.col("ask")))
    bid, ask = pl.col("bid"), pl.col("ask")
    return quotes.select("time", "symbol", price=(bid + ask) / 2, spread=ask - bid).drop_nulls()


class _Market:
    """The symbols that share a calendar, a basis and a condition table."""

    def __init__(
        self,
        selection: Selection,
        route: Route,
        rule: ActivityRule | MidPrice,
        adjust: str,
        hours: str | None,
    ) -> None:
        self._rule, self._shape, self._calendar = rule, _shape(rule), route.days
        self._regular = hours == "regular" or (hours is None and self._shape.dated)
        by_session = self._regular or (isinstance(rule, MidPrice) and needs_calendar(rule.interval))
        if by_session and not route.calendar:
            symbol = (selection.symbols or [""])[0]
            raise UsageError(
                f"{symbol} has no calendar, which these bars need; set one such as XNYS or 24/7",
                example=Call({"calendar": "XNYS"}, "describe", (symbol,)),
            )
        self._conditions = ConditionTable.from_text(route.conditions) if route.conditions else None
        self._adjustment = None
        if adjust != "none" and route.basis != "all":
            self._adjustment = Adjustment(selection, route, adjust, TICKS)
        (source,) = route.sources
        self._rows = StoredQuery(selection._replace(span=Span()), source)

        keys = selection.state.instruments.keys(selection.symbols)
        held = selection.state.extents(source, keys)
        self._rows_held = int(held["rows"].sum())
        edges = [*held["first"], *held["last"]] or [0]
        self._days = range(self._calendar.day_of(min(edges)), self._calendar.day_of(max(edges)) + 1)
        low, high = selection.span.limits(self._shape, self._calendar)
        self.low = max(low, self._stamp(self._days.start))
        self.high = min(high, self._stamp(self._days.stop))

    def cuts(self) -> list[int]:
        """The starts of days at which a long read is cut, so that each part fits in memory."""
        step = max(_ROWS_AT_ONCE * len(self._days) // max(self._rows_held, 1), 1)
        return sorted({self._stamp(day) for day in self._days[step::step]})

    def read(self, low: int, high: int) -> pl.DataFrame:
        """The bars stamped in [low, high)."""
        low, high, calendar = max(low, self.low), min(high, self.high), self._calendar
        if low >= high:
            return pl.DataFrame()
        first, last = stamp_days(low, high, self._shape, calendar)
        edges = calendar.day_start(first), calendar.day_start(last + 1)
        rows = self._rows.read(*edges, in_time=False)
        if rows.is_empty():
            return rows
        days = calendar.days_of(stamps(rows).astype(np.int64))
        calendar.require_years(int(days.min()), int(days.max()))
        if isinstance(self._rule, MidPrice):
            bars = self._mid_bars(rows.with_columns(day=days), self._rule, first, last)
        else:
            hours = session_grid(calendar, first, last, DAY, regular=self._regular)
            bars = activity_bars(rows, self._rule, calendar, hours, self._conditions)
        if bars.is_empty():
            return bars
        bars = bars.filter(pl.col("time").to_physical().is_between(low, high, "left"))
        return self._adjustment.apply(bars, TICKS) if self._adjustment else bars

    def _mid_bars(
        self, quotes: pl.DataFrame, rule: MidPrice, first: int, last: int
    ) -> pl.DataFrame:
        mids = _mids(quotes)
        if mids.is_empty():
            return mids
        grid = session_grid(self._calendar, first, last, rule.interval, regular=self._regular)
        bars, spreads = (
            tick_bars(Runs.of(mids.with_columns(price=column)), grid, rule.interval, None)
            for column in ("price", "spread")
        )
        return bars.with_columns(spread=spreads["close"], quotes="trades")

    def _stamp(self, day: int) -> int:
        return day_stamp(day, self._shape, self._calendar)
