"""Working out a feature for one series, with each value in the prices of its own date.

Prices adjusted as of bar `t` are the prices in the first bar's units, times one number. Most
features merely scale with that number, so one pass gives every value. The others are worked out
again after each action.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.errors import UsageError
from tickloft.kernels.adjust import SCALED_PRICES
from tickloft.kernels.order import Integers
from tickloft.research.indicators import Floats, on_complete
from tickloft.research.specs import (
    Across,
    Call,
    Column,
    Constant,
    Expression,
    Node,
    is_windowed,
    walk,
)

Values = dict[Node, Floats]

# A ratio of rounded prices, such as adj_close / close, jitters by less than this.
_JITTER = 1e-5
_PROBE_BARS = 2000
_PROBE_SCALE = 2.0**10


@dataclass
class Series:
    """One symbol's bars, oldest first, each in the units of its own date."""

    symbol: str
    times: Integers
    time_type: pl.DataType
    values: Values  # of each `Column`, and of any `Across`
    first: int = 0  # the bars before this one only warm features up
    # What puts each bar's prices and volume into the first bar's units; None if nothing does.
    factors: tuple[Floats, Floats] | None = None
    # The bars of dividend days that precede the close which `factors` rests on, and the same
    # series with factors that they can know.
    early: tuple[NDArray[np.bool_], Series] | None = None
    _complete: dict[Node, bool] = field(default_factory=dict)

    def head(self, bars: int) -> Series:
        values = {node: column[:bars] for node, column in self.values.items()}
        return Series(self.symbol, self.times[:bars], self.time_type, values)

    def scaled(self, price: Floats | float, volume: Floats | float) -> Series:
        factors: dict[Node, Floats | float] = {Column(name): price for name in SCALED_PRICES}
        factors[Column("volume")] = volume
        values = {node: column * factors.get(node, 1.0) for node, column in self.values.items()}
        return Series(self.symbol, self.times, self.time_type, values)

    @cached_property
    def in_first_units(self) -> Series:
        return self.scaled(*self.factors) if self.factors else self

    def evaluate(self, node: Node) -> Floats:
        """A tree on these bars as they are."""
        if isinstance(node, Call):
            inputs = [self.evaluate(child) for child in node.inputs]
            if node.skips_missing and not all(map(self._is_complete, node.inputs, inputs)):
                return on_complete(node.compute, *inputs)
            return node.compute(*inputs)
        if isinstance(node, Constant):
            return np.full(len(self.times), node.value)
        return self._select(node) if isinstance(node, Expression) else self.values[node]

    def _is_complete(self, node: Node, values: Floats) -> bool:
        if (complete := self._complete.get(node)) is None:
            complete = self._complete[node] = math.isfinite(np.add.reduce(values))
        return complete

    def _select(self, node: Expression) -> Floats:
        columns = [pl.Series("time", self.times).cast(self.time_type)]
        for name in node.columns:
            if name == "symbol":
                columns.append(pl.Series(name, [self.symbol]).new_from_index(0, len(self.times)))
            elif name != "time":
                columns.append(pl.Series(name, self.values[Column(name)], nan_to_null=True))
        try:
            result = pl.DataFrame(columns).with_columns(node.expression.alias("time"))
            return result["time"].cast(pl.Float64).to_numpy()
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0]
            raise UsageError(f"feature {node.name!r} gives no number a bar: {cause}") from None


class Evaluator:
    def __init__(self, tree: Node) -> None:
        self._tree = tree
        self._windowed = is_windowed(tree)
        self._nodes = list(walk(tree, through=False))
        self._unproven = [n for n in self._nodes if isinstance(n, Expression) and n.windowed]
        for node in self._unproven:
            bars = self._probe_bars(holes=True)
            _refuse_lookahead(node, bars, (1, 2, 101, _PROBE_BARS // 2, _PROBE_BARS - 1))

    def __call__(self, series: Series) -> Floats:
        """The values of the bars from `series.first` on."""
        for node in self._unproven:  # its window may be longer than the probe
            _refuse_lookahead(node, series, (len(series.times) // 2,))
        if series.factors is None or not self._windowed:
            return series.evaluate(self._tree)[series.first :]
        values = self._adjusted(series)
        if series.early:
            bars, known = series.early
            values = np.where(bars[series.first :], self._adjusted(known), values)
        return values

    def _adjusted(self, series: Series) -> Floats:
        assert series.factors
        if self._degrees is None:
            return self._by_epoch(series, *series.factors)
        values = series.in_first_units.evaluate(self._tree)[series.first :]
        for factor, degree in zip(series.factors, self._degrees, strict=True):
            if degree:
                values = values / factor[series.first :] ** degree
        return values

    def _by_epoch(self, series: Series, price: Floats, volume: Floats) -> Floats:
        steps = (np.abs(price[1:] / price[:-1] - 1) > _JITTER) | (volume[1:] != volume[:-1])
        values = np.empty(len(price))
        for start, stop in pairwise([0, *(np.flatnonzero(steps) + 1).tolist(), len(price)]):
            if stop > series.first:
                then = (factor[:stop] / factor[start] for factor in (price, volume))
                values[start:stop] = series.head(stop).scaled(*then).evaluate(self._tree)[start:]
        return values[series.first :]

    @cached_property
    def _degrees(self) -> tuple[float, float] | None:
        """The powers of the price and volume units by which the feature scales, if it does.

        They are found by trial, which cannot vouch for the branches of a user's expression.
        """
        tree = self._tree
        if any(isinstance(node, Expression) for node in self._nodes):
            return None
        bars = self._probe_bars(holes=False)
        plain = bars.evaluate(tree)
        telling = np.isfinite(plain) & (plain != 0)
        if not telling.any():
            # A candle pattern that never shows. Any other silence proves nothing.
            bare = isinstance(tree, Call) and all(isinstance(n, Column) for n in tree.inputs)
            return (0, 0) if bare and np.isfinite(plain).any() else None
        degrees = []
        for unit in ((_PROBE_SCALE, 1.0), (1.0, _PROBE_SCALE)):
            up = bars.scaled(*unit).evaluate(tree)
            down = bars.scaled(*(1 / factor for factor in unit)).evaluate(tree)
            growth = np.log(np.median(up[telling] / plain[telling])) / math.log(_PROBE_SCALE)
            degree = float(np.round(2 * growth) / 2)
            noise = 1e-9 * float(np.median(np.abs(plain[telling])))
            for values in (up / _PROBE_SCALE**degree, down * _PROBE_SCALE**degree):
                if not np.allclose(values, plain, 1e-9, noise, equal_nan=True):
                    return None
            degrees.append(degree)
        return degrees[0], degrees[1]

    def _probe_bars(self, *, holes: bool) -> Series:
        invented = _invented_bars()
        values: Values = {}
        for node in self._nodes:
            names = node.columns if isinstance(node, Expression) else ()
            for leaf in (node, *map(Column, names)):
                if isinstance(leaf, Column | Across):
                    column = invented.get(getattr(leaf, "name", ""), invented["close"]).copy()
                    if holes:
                        column[100] = np.nan
                    values[leaf] = column
        return Series("", np.arange(_PROBE_BARS), pl.Datetime("us", "UTC"), values)


def _refuse_lookahead(node: Expression, series: Series, cuts: tuple[int, ...]) -> None:
    whole = series.evaluate(node)
    for cut in filter(None, cuts):
        if not np.allclose(series.head(cut).evaluate(node), whole[:cut], 1e-9, 0, equal_nan=True):
            raise UsageError(
                f"feature {node.name!r} looks ahead: its values change when later bars are left "
                "out. Use rolling or cumulative functions, and shift only into the past"
            )


@cache
def _invented_bars() -> dict[str, Floats]:
    random = np.random.default_rng(0)
    close = 100 * np.exp(random.normal(0, 0.02, _PROBE_BARS).cumsum())
    opening = np.roll(close, 1) * np.exp(random.normal(0, 0.01, _PROBE_BARS))
    wicks = np.exp(random.exponential(0.005, (2, _PROBE_BARS)))
    return {
        "open": opening,
        "high": np.maximum(opening, close) * wicks[0],
        "low": np.minimum(opening, close) / wicks[1],
        "close": close,
        "volume": random.lognormal(12, 1, _PROBE_BARS),
    }
