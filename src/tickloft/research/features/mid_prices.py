"""Reading mid-price bars wherever research reads bars of trades."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import polars as pl

from tickloft.kernels.adjust import dividend_factor, scale, shift
from tickloft.kernels.order import by_symbol, stamps
from tickloft.kernels.runs import Runs
from tickloft.market.bar_rules import BarKind
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY
from tickloft.market.schema import PRICES, QUOTES
from tickloft.market.spans import LATEST
from tickloft.read.adjust.steps import Actions
from tickloft.read.as_of.timing import stored_days
from tickloft.read.bars.applied import applied_steps
from tickloft.read.bars.queries import any_bars
from tickloft.read.futures.continuous import continuous_among
from tickloft.read.selection import Query, StoredQuery
from tickloft.research.features.series_reader import BarRequest
from tickloft.research.joining.actions import actions_beside

_PRICES = (*PRICES, "spread")


class MidRequest(BarRequest):
    """The arguments of a read of mid-price bars."""

    __slots__ = ()

    @property
    def kind(self) -> BarKind:
        return BarKind(self.interval, of_quotes=True)

    def query(self, columns: Collection[str] | None = None) -> Query:
        """The bars unadjusted; `runs` adjusts them."""
        return any_bars(self.selection, f"{self.interval} mid", "none", self.hours, columns)

    def runs(self, columns: Collection[str]) -> list[Runs]:
        steps = self.steps()
        batches = map(by_symbol, self.query(columns).batches())
        return [Runs.of(self._adjusted(rows, steps) if len(steps) else rows) for rows in batches]

    def _adjusted(self, rows: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
        """The rows with every step after their own day applied."""
        price = pl.col("price").cum_prod(reverse=True)
        add = (pl.col("add") * price.shift(-1, fill_value=1)).cum_sum(reverse=True)
        onward = steps.with_columns(price.over("symbol"), add.over("symbol"))
        onward = onward.unique(["symbol", "ex_date"], keep="first", maintain_order=True)
        found = self._days(rows).join_asof(
            onward,
            on="ex_date",
            by="symbol",
            strategy="forward",
            allow_exact_matches=False,
            check_sortedness=False,
        )
        rows = scale(rows, found["price"].fill_null(1).to_numpy(), None, _PRICES)
        return shift(rows, found["add"].fill_null(0).to_numpy(), PRICES)

    def source_rows(self) -> tuple[int, int]:
        return StoredQuery(self.selection, QUOTES).estimate_rows(), 10**9

    def price_sets(self, columns: Collection[str]) -> list[tuple[BarRequest, Collection[str]]]:
        return [(self, _PRICES)]

    def holds_splits(self, symbol: str) -> bool:
        return False

    def steps(self) -> pl.DataFrame:
        """The listed actions and rolls. A dividend's factor comes from its ex-date's last mid."""
        state = self.selection.state
        futures = self.of(continuous_among(state, self.selection.symbols)).selection
        rolls = applied_steps(futures, DAY, self.adjust)
        if self.adjust == "none" or Actions.of(state).frame.is_empty():
            return rolls
        actions = actions_beside(state, {}).filter(pl.col("symbol").is_in(self.symbols()))
        kind, amount = pl.col("kind"), pl.col("amount")
        lasts = state.instruments.show_tickers(stored_days(state, (QUOTES,)), "instrument")
        end = self.selection.span.end
        actions = actions.join(lasts.select("last", symbol="instrument"), "symbol").filter(
            pl.col("day") <= pl.min_horizontal("last", end.day if end else LATEST)
        )
        if self.adjust == "splits":
            actions = actions.filter(kind == "split")
        payers = actions.filter(kind == "dividend")["symbol"].unique().sort().to_list()
        actions = actions.select("symbol", "ex_date", "kind", "amount").sort("ex_date")
        actions = actions.join_asof(
            self.of(payers)._last_mids(),
            on="ex_date",
            by="symbol",
            strategy="forward",
            check_sortedness=False,
        )
        after_dividend = dividend_factor(pl.col("close"), amount).fill_null(1)
        steps = actions.select(
            "symbol",
            "ex_date",
            "kind",
            price=pl.when(kind="split")
            .then(1 / amount)
            .when(kind="dividend")
            .then(after_dividend)
            .otherwise(amount),
            add=0.0,
            volume=pl.when(kind="split").then(amount).otherwise(1.0),
            paid=pl.when(kind="dividend").then(amount).otherwise(0.0),
        )
        return pl.concat([rolls, steps]).sort("ex_date", "symbol", "kind")

    def _last_mids(self) -> pl.DataFrame:
        """Symbol, `ex_date` and `close` for each trading day, in the currency of the dividends."""
        parts = [
            pl.DataFrame(schema={"symbol": pl.String, "ex_date": pl.Date, "close": pl.Float64})
        ]
        quoted = self._replace(selection=self.selection._replace(currency=None))
        for rows in quoted.query(["close"]).batches() if self.selection.symbols else ():
            days = self._days(rows).with_columns(rows["close"])
            parts.append(days.group_by("symbol", "ex_date").agg(pl.last("close")))
        return pl.concat(parts).unique(["symbol", "ex_date"], keep="last").sort("ex_date")

    def _days(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Each row's symbol, and its trading day as `ex_date`."""
        days = stamps(rows).astype(np.int64)
        for name, symbols in () if self.shape.dated else self.selection.by_calendar().items():
            own = rows["symbol"].is_in(symbols).to_numpy() if symbols is not None else slice(None)
            days[own] = get_calendar(name or "24/7").days_of(days[own] * self.shape.unit_ns)
        return rows.select("symbol", ex_date=pl.Series(days).cast(pl.Date))
