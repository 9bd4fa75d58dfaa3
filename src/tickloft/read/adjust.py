"""Scaling bars, as they are read, by the actions that follow them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tickloft.kernels.adjust import SCALED_PRICES, SMALL_SPLITS, cumulate, scale
from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import Integers, stamps
from tickloft.market.intervals import DAY
from tickloft.market.schema import BAR_VALUES, PRICES, Shape
from tickloft.read.copies import SymbolCopy
from tickloft.read.derive import trading_days
from tickloft.read.routes import Route
from tickloft.read.selection import Selection
from tickloft.read.steps import Actions, Factors, Steps
from tickloft.read.stored import StoredRows, Visit

if TYPE_CHECKING:
    from tickloft.kernels.adjust import Floats

_RATIO = pl.col("adj_close").cast(pl.Float64, strict=False) / pl.col("close")
_USABLE_RATIO = pl.when(_RATIO.is_finite() & (_RATIO > 0)).then(_RATIO).alias("ratio")
_ROWS_PER_READ = 3_000_000
_KERNEL_SYMBOLS = 128  # fewer are not worth loading Numba for
_DAILY = Shape.bars(DAY)


class Adjustment:
    """Puts one route's bars from `first_day` on into the units of `last_day`.

    A week or month may run on to `final_day`; its later days are put into the same units.
    """

    def __init__(
        self,
        selection: Selection,
        route: Route,
        adjust: str,
        days: tuple[int, int, int],
        visit: Visit,
    ) -> None:
        state, cache = selection.state, selection.cache
        self._selection, self._route, self._visit = selection, route, visit
        self._prices = (*SCALED_PRICES, "mean", "std") if route.sampled else SCALED_PRICES
        first_day, self._last_day, final_day = days
        self.by_ratio = route.by_ratio and adjust == "all"

        def build() -> Factors:
            jumps = route.by_ratio and route.basis == "raw" and adjust == "splits"
            return Factors(state, cache, route, self._jumps() if jumps else Actions.of(state))

        factors = state.memo(("factors", route, route.by_ratio and adjust), build)
        self.actions = factors.actions
        dividends = adjust == "all"
        self.steps = factors.steps(selection.symbols, first_day, final_day, dividends, visit)

    @property
    def idle(self) -> bool:
        return not (self.by_ratio or len(self.steps.days))

    def read(self, rows: StoredRows, low: int, high: int) -> pl.DataFrame:
        """The selected stored bars in [low, high), adjusted, sorted by time and symbol."""
        symbols = self._selection.symbols
        plain = not (self.by_ratio or self.idle) and not (rows.shape.dated and rows.shape != _DAILY)
        if plain and len(symbols or self.actions.symbols) >= _KERNEL_SYMBOLS:
            shown = rows.projection(symbols).no_rows.columns
            if set(self._prices[len(PRICES) :]).isdisjoint(shown):
                cuts = self._cuts(self.steps.days, rows.shape)
                scaled = rows.gathered(symbols, low, high, partial(self._gather_scaled, cuts))
                if scaled is not None:
                    return scaled
        return self.apply(rows.read(symbols, low, high, visit=self._visit), rows.shape)

    def _gather_scaled(
        self, cuts: Integers, bars: pl.DataFrame, rows: Integers, codes: Integers, index: SymbolCopy
    ) -> pl.DataFrame:
        from tickloft.kernels.read_kernel import scale_rows

        steps, owners, times = self.steps, self.actions.owners_in(index), stamps(bars)
        reach = times.searchsorted(cuts.astype(times.dtype))
        values = tuple(bars[name].to_numpy() for name in BAR_VALUES)
        for column in values:
            column.flags.writeable = False  # so that all have one type
        scaled, count = np.empty((len(values), len(rows))), len(self.actions.symbols) + 1
        scale_rows(
            rows,
            codes,
            owners,
            count,
            steps.owners,
            reach,
            steps.price,
            steps.volume,
            values,
            scaled,
        )
        others = pl.DataFrame([column for column in bars if column.name not in BAR_VALUES])
        others = others if len(rows) == len(bars) else others[rows]
        columns = {column.name: column for column in others}
        for name, column in zip(BAR_VALUES, scaled, strict=True):
            columns[name] = pl.Series(name, column, nan_to_null=bars[name].has_nulls())
        return pl.DataFrame([columns[name] for name in bars.columns])

    def apply(self, bars: pl.DataFrame, shape: Shape) -> pl.DataFrame:
        if self.idle or bars.is_empty():
            return bars
        adjusted = scale(bars, *self.factors(bars, shape), self._prices)
        if not shape.dated or shape.interval == DAY or not self.steps.is_split.any():
            return adjusted
        # A stored week or month with a split inside mixes two units in all but its close.
        splits = self.steps.take(self.steps.is_split)
        inside = splits.take(self._cuts(splits.days, shape) != splits.days)
        cut = {"owner": inside.owners, "stamp": self._cuts(inside.days, shape)}
        keys = pl.DataFrame({"owner": self._owners(bars), "stamp": stamps(bars)}).cast(pl.Int64)
        mixed = keys.to_struct().is_in(pl.DataFrame(cut).cast(pl.Int64).to_struct().implode())
        unknown = {*SCALED_PRICES, "volume"}.intersection(bars.columns) - {"close"}
        return adjusted.with_columns(pl.when(~mixed).then(name).alias(name) for name in unknown)

    def factors(self, bars: pl.DataFrame, shape: Shape) -> tuple[Floats | None, Floats | None]:
        """What each bar's prices and volume are multiplied by; None where that is one for all."""
        if self.by_ratio:
            return self._ratios(bars, shape), None
        steps = self.steps
        if not len(steps.days):
            return None, None
        owners, times = self._owners(bars), stamps(bars)
        price = self._products(owners, times, shape, steps, steps.price)
        if not steps.is_split.any():
            return price, None
        splits = steps.take(steps.is_split)
        return price, self._products(owners, times, shape, splits, splits.volume)

    def _owners(self, bars: pl.DataFrame) -> Integers:
        symbols = self._selection.symbols
        if symbols is not None and len(symbols) == 1:
            return np.full(len(bars), self.steps.owners[0])
        return self.actions.owners_of(bars["symbol"])

    def _cuts(self, days: Integers, shape: Shape) -> Integers:
        """The first stamp that an action of each day leaves alone."""
        days = days.astype(np.int64)
        if shape.dated and shape.interval:
            return days if shape.interval == DAY else period_starts(days, shape.interval)
        return self._route.days.day_starts(days) // shape.unit_ns

    def _products(
        self, owners: Integers, times: Integers, shape: Shape, steps: Steps, values: Floats
    ) -> Floats:
        cuts, count = self._cuts(steps.days, shape), len(self.actions.symbols) + 1
        due = int(steps.days.searchsorted(self._last_day, "right"))
        products = cumulate(owners, times, steps.owners[:due], cuts[:due], values[:due], count)
        if due < len(cuts):  # the same walk, with time reversed
            late = slice(len(cuts), due - 1 if due else None, -1)
            products /= cumulate(
                owners, -times, steps.owners[late], 1 - cuts[late], values[late], count
            )
        return products

    def _ratios(self, bars: pl.DataFrame, shape: Shape) -> Floats:
        """`adj_close / close`. A bar without one takes the next bar's, and the newest take one."""
        if "adj_close" not in bars.columns:
            bars = bars.with_columns(adj_close=None)
        rows = bars.select("symbol", _USABLE_RATIO)
        ratios = rows["ratio"].to_numpy(writable=True)
        if rows["ratio"].has_nulls():
            days = trading_days(stamps(bars), shape, self._route.days)
            holes = rows.with_columns(day=days).with_row_index().filter(pl.col("ratio").is_null())
            holes = holes.drop("ratio").sort("day")
            ratios[holes["index"].to_numpy()] = 1
            for known in self._stored_ratios(holes["symbol"]):
                found = holes.join_asof(
                    known, on="day", by="symbol", strategy="forward", check_sortedness=False
                ).drop_nulls("ratio")
                ratios[found["index"].to_numpy()] = found["ratio"].to_numpy()
        return ratios

    def _stored_ratios(self, symbols: pl.Series) -> Iterator[pl.DataFrame]:
        """Symbol, day and ratio of these symbols' whole history, a few symbols at a time."""
        state, shape = self._selection.state, self._route.sources[0]
        rows = StoredRows.of(state, self._selection.cache, shape)
        share = _ROWS_PER_READ / max(sum(file.rows for file in rows.table.files), 1)
        names, together = sorted(set(symbols)), max(int(len(state.series(shape)) * share), 1)
        for at in range(0, len(names), together):
            bars = rows.read(
                names[at : at + together], in_time=False, visit=Visit(0, self._visit.missed)
            )
            if "adj_close" in bars.columns:
                days = pl.Series("day", trading_days(stamps(bars), shape, self._route.days))
                yield bars.select("symbol", days, _USABLE_RATIO).drop_nulls()

    def _jumps(self) -> Actions:
        """The splits that `adj_close` holds: the steps in its ratio too large for a dividend."""
        state = self._selection.state
        keys = state.series(self._route.sources[0]).select(symbol="instrument")
        amount = pl.col("ratio") / pl.col("ratio").shift().over("symbol")
        found = [
            known.select("symbol", "day", amount=amount).filter(
                ~pl.col("amount").is_between(*SMALL_SPLITS)
            )
            for known in self._stored_ratios(state.instruments.show_tickers(keys)["symbol"])
        ]
        splits = pl.concat([Actions.of(state).frame.drop("action").clear(), *found], how="diagonal")
        return Actions(splits.with_columns(kind=pl.lit("split")))
