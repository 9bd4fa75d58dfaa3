"""A long-short of each feature's outer quantiles, after costs. It simulates no orders."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from html import escape
from itertools import pairwise
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import tickloft
from tickloft.errors import UsageError
from tickloft.kernels.order import Integers
from tickloft.read.frames import Frame, HoldsFrames
from tickloft.read.scan.memory import require_memory
from tickloft.research.formulas.comparing import ranks
from tickloft.research.formulas.trees import Floats
from tickloft.research.panel import distinct_times
from tickloft.research.studies.factor_report import COLOURS, require_quantiles
from tickloft.research.studies.labels import Label, Outcomes
from tickloft.research.studies.schedule import Clock
from tickloft.research.tape import Flags

_BASIS_POINT = 1e-4


class _Run(NamedTuple):
    """One feature's portfolio."""

    returns: Floats  # for each time
    turnover: Floats  # for each rebalance
    weights: Floats  # by rebalance and symbol; NaN where a symbol could not be traded


@dataclass(frozen=True, repr=False)
class Backtest(HoldsFrames[Frame]):
    """For each feature, a portfolio that is long its top quantile and short its bottom one."""

    rebalance: str | int
    quantiles: int
    cost_bps: float
    periods_a_year: float
    _times: pl.Series
    _symbols: list[str]
    _trades: Integers  # the positions among the times at which the portfolios trade
    _runs: Mapping[str, _Run]

    @cached_property
    def returns(self) -> Frame:
        """Time and each feature's return over that bar, after costs, from the first trade on."""
        return self._convert(self._returns)

    @property
    def _returns(self) -> pl.DataFrame:
        columns = {name: run.returns for name, run in self._runs.items()}
        return pl.DataFrame({"time": self._times, **columns})[int(self._trades[0]) :]

    @cached_property
    def turnover(self) -> Frame:
        """At each rebalance, what each feature bought and sold, as a multiple of its capital."""
        columns = {name: run.turnover for name, run in self._runs.items()}
        return self._convert(pl.DataFrame({"time": self._times.gather(self._trades), **columns}))

    @cached_property
    def weights(self) -> Frame:
        """Target weights, shaped like a `panel`, with nulls wherever nothing is to be traded.

        With several features, their rows follow each other, and a column `feature` names them.
        """
        if taken := {"time", *["feature"] * (len(self._runs) > 1)} & set(self._symbols):
            raise UsageError(f"the weights have a column {min(taken)}; leave out that symbol")
        of_time = pl.Series([None] * len(self._times), dtype=pl.UInt32)
        of_time = of_time.scatter(self._trades, np.arange(len(self._trades)))
        parts = []
        for name, run in self._runs.items():
            rows = pl.DataFrame(run.weights, self._symbols, orient="row", nan_to_null=True)
            rows = rows.select(sorted(self._symbols))[of_time].insert_column(0, self._times)
            several = len(self._runs) > 1
            parts.append(rows.insert_column(1, pl.lit(name).alias("feature")) if several else rows)
        return self._convert(pl.concat(parts))

    @cached_property
    def scores(self) -> Frame:
        """A row a feature: yearly return and volatility, Sharpe ratio, drawdown and turnover."""
        return self._convert(self._scores)

    @property
    def _scores(self) -> pl.DataFrame:
        rows = []
        for name, run in self._runs.items():
            returns = run.returns[self._trades[0] :]
            equity, years = pl.Series(1 + returns).cum_prod(), len(returns) / self.periods_a_year
            volatility = returns.std(ddof=min(len(returns) - 1, 1)) * self.periods_a_year**0.5
            with np.errstate(over="ignore"):
                yearly = np.float64(equity[-1]) ** (1 / years) - 1
            rows.append(
                {
                    "feature": name,
                    "return": yearly,
                    "volatility": volatility,
                    "sharpe": returns.sum() / years / volatility if volatility else math.nan,
                    "drawdown": _drawdowns(equity).min(),
                    "turnover": run.turnover.mean(),
                    "total_return": equity[-1] - 1,
                }
            )
        return pl.DataFrame(rows).fill_nan(None)

    def plot(self, path: str | os.PathLike[str] | None = None) -> tickloft.Figure:
        """Each feature's equity curve over its drawdown. `path` gets it as HTML."""
        from plotly.subplots import make_subplots

        figure = make_subplots(
            2,
            shared_xaxes=True,
            row_heights=[0.7, 0.3],
            vertical_spacing=0.09,
            subplot_titles=[escape(self._title, quote=False), "Drawdown"],
        )
        returns = self._returns
        for at, feature in enumerate(self._runs):
            name, equity = escape(feature, quote=False), (1 + returns[feature]).cum_prod()
            for row, line in enumerate((equity, _drawdowns(equity)), 1):
                figure.add_scatter(
                    x=returns["time"].to_numpy(),
                    y=line.to_numpy(),
                    name=name,
                    legendgroup=name,
                    showlegend=row == 1,
                    line={"color": COLOURS[at % len(COLOURS)], "width": 1.5},
                    row=row,
                    col=1,
                )
        figure.update_yaxes(title="value of 1 invested", row=1)
        figure.update_yaxes(tickformat=".0%", row=2)
        figure.update_annotations(font_size=14)
        legend = {"orientation": "h", "y": 1.15}
        figure.update_layout(template="plotly_white", height=600, legend=legend, showlegend=True)
        if path is not None:
            figure.write_html(Path(path))
        return figure

    @property
    def _title(self) -> str:
        every = f"{self.rebalance} bars" if isinstance(self.rebalance, int) else self.rebalance
        return (
            f"Top less bottom of {self.quantiles} quantiles, rebalanced every {every}, "
            f"after costs of {self.cost_bps:g} bps"
        )

    def __repr__(self) -> str:
        with pl.Config(tbl_cols=-1, tbl_width_chars=160, float_precision=4):
            return f"{self._title}\n{self._scores}"

    def _repr_html_(self) -> str:
        return self._scores._repr_html_()


def _drawdowns(equity: pl.Series) -> pl.Series:
    return equity / equity.cum_max().clip(lower_bound=1) - 1


def run_backtest(
    outcomes: Outcomes,
    features: Mapping[str, Floats],
    usable: Flags,
    label: Label,
    clock: Clock,
    rebalance: str | int,
    quantiles: int,
    cost_bps: float,
) -> Backtest:
    """`usable` flags the rows that may be held, which says nothing of what followed them."""
    require_quantiles(quantiles)
    if isinstance(cost_bps, bool) or not isinstance(cost_bps, Real) or not 0 <= cost_bps < 1e4:
        raise UsageError(f"`cost_bps=` must be a number from 0 to under 10,000, not {cost_bps!r}")
    grid = _Grid(outcomes)
    signals = clock.rebalances(grid.times, rebalance)
    signals = signals[signals + label.delay < len(grid.times)]
    rows = grid.rows_at(signals)
    held = (rows >= 0) & usable.take(rows)
    targets = {
        name: _targets(values.take(rows), held, quantiles) for name, values in features.items()
    }
    for name, weights in targets.items():
        if not weights.any():
            raise UsageError(
                f"no rebalance has symbols in both outer quantiles of {name}; read more symbols "
                "or more history, or pass fewer `quantiles=` or a shorter `rebalance=`"
            )
    first = min(int(weights.any(axis=1).argmax()) for weights in targets.values())
    trades = signals[first:] + label.delay
    fills, stuck = grid.fills(outcomes.growth[label.price], trades)
    runs = {
        name: _hold(weights[first:], trades, fills, stuck, grid, cost_bps * _BASIS_POINT)
        for name, weights in targets.items()
    }
    times = pl.Series("time", grid.times).cast(outcomes.tape.time_type)
    a_year = clock.periods_a_year(grid.times)
    return Backtest(
        rebalance, quantiles, cost_bps, a_year, times, outcomes.tape.symbols, trades, runs
    )


class _Grid:
    """The finished bars of a tape, seen as a grid of symbols by times.

    Most symbols have a close at every time from their first to their last, and are read where they
    lie. Only those with holes are copied onto the grid.
    """

    def __init__(self, outcomes: Outcomes) -> None:
        tape, self._closes = outcomes.tape, outcomes.growth["close"]
        self._stamps, self._starts, self._lasts = tape.times, tape.bounds[:-1], tape.bounds[1:] - 1
        self.times = distinct_times(tape.times, tape.bounds[:-1], tape.bounds[1:])
        self._unusable = outcomes.past_end | outcomes.unfinished
        if self._unusable.any():
            self.times = self.times[self.times <= tape.times[~self._unusable].max()]
        first, last = (self.times.searchsorted(tape.times[r]) for r in (self._starts, self._lasts))
        self._origins = self._starts - first  # the row that each symbol would have at time 0
        self._has_holes = self._origins + last != self._lasts
        self._has_holes |= np.isnan(np.add.reduceat(self._closes, self._starts))
        self._has_holes[self._starts.searchsorted(np.flatnonzero(self._unusable), "right") - 1] = 1
        self._lines = self._has_holes.cumsum() - 1
        shape = int(self._has_holes.sum()), len(self.times)
        require_memory(8 * math.prod(shape), "this backtest", "use fewer symbols or longer bars")
        self._carried = np.empty(shape)
        for line, symbol in zip(self._carried, np.flatnonzero(self._has_holes), strict=True):
            own = slice(self._starts[symbol], self._lasts[symbol] + 1)
            priced = np.isfinite(self._closes[own]) & ~self._unusable[own]
            places = self.times.searchsorted(tape.times[own][priced])
            counts = np.diff(places, prepend=0, append=len(line))
            line[:] = np.append(np.nan, self._closes[own][priced]).repeat(counts)

    def rows_at(self, places: Integers) -> Integers:
        """For each of these positions among the times, and each symbol, its row or -1."""
        rows, wanted = places[:, None] + self._origins, self.times[places]
        rows[(rows < self._starts) | (rows > self._lasts)] = -1
        for symbol in np.flatnonzero(self._has_holes):
            start = self._starts[symbol]
            own = self._stamps[start : self._lasts[symbol] + 1]
            found = own.searchsorted(wanted).clip(max=len(own) - 1)
            there = (own[found] == wanted) & ~self._unusable[start + found]
            rows[:, symbol] = np.where(there, start + found, -1)
        return rows

    def closes(self, symbols: Integers, start: int, stop: int) -> Floats:
        """For these symbols, which must have begun, the last close so far at each of the times."""
        rows = self._origins[symbols, None] + np.arange(start, stop)
        found = self._closes.take(np.minimum(rows, self._lasts[symbols, None], out=rows))
        if len(with_holes := np.flatnonzero(self._has_holes[symbols])):
            found[with_holes] = self._carried[self._lines[symbols[with_holes]], start:stop]
        return found

    def fills(self, prices: Floats, trades: Integers) -> tuple[Floats, Flags]:
        """By rebalance and symbol: the price that it trades at, and whether it cannot be traded.

        Without a price, a symbol counts at its last close. If it trades again later, it cannot be
        traded now, since selling at that old price would escape what happened meanwhile.
        """
        rows, ended = self.rows_at(trades), self._stamps[self._lasts] < self.times[trades, None]
        fills = prices.take(rows)
        unpriced = (rows < 0) | np.isnan(fills)
        latest = np.where(ended, self._closes[self._lasts], np.nan)
        latest[:, self._has_holes] = self._carried[:, trades].T
        at, symbols = np.nonzero(unpriced & (rows >= 0))  # a bar with a close but no open
        latest[at, symbols] = np.fmax(latest[at, symbols], self._closes[rows[at, symbols]])
        return np.where(unpriced, latest, fills), unpriced & ~ended


def _targets(values: Floats, held: Flags, quantiles: int) -> Floats:
    """By rebalance and symbol, equal weights that sum to 1 on each side, or none at all."""
    counts, quantile = held.sum(axis=1), np.zeros(values.shape, np.int8)
    if len(times := held.nonzero()[0]):
        # A place is a whole or, in a tie, a half. Rounding to that removes the error of the
        # division in `ranks`, which could move a symbol across a quantile's edge.
        places = np.round(2 * ranks(values[held], times, times) * counts[times]) / 2
        quantile[held] = np.ceil(places * quantiles / counts[times])
    top, bottom = quantile == quantiles, quantile == 1
    longs, shorts = top.sum(axis=1, keepdims=True), bottom.sum(axis=1, keepdims=True)
    both = (longs > 0) & (shorts > 0) & (counts[:, None] >= quantiles)
    return np.asarray(top * (both / longs.clip(1)) - bottom * (both / shorts.clip(1)))


def _hold(
    targets: Floats,
    trades: Integers,
    fills: Floats,
    stuck: Flags,
    grid: _Grid,
    cost: float,
) -> _Run:
    """Trade to each target in turn, and value what is held at every close until the next."""
    equity, turnover = np.ones(len(grid.times)), np.zeros(len(trades))
    targets = np.where(stuck | ~(fills > 0), np.nan, targets)
    units, cash = np.zeros(fills.shape[1]), 1.0
    for at, (start, stop) in enumerate(pairwise([*trades.tolist(), len(equity)])):
        values = np.where(units != 0, units * fills[at], 0)
        if (capital := cash + values.sum()) <= 0:
            equity[start:] = 0
            break
        traded = np.flatnonzero(~np.isnan(targets[at]))
        change = targets[at, traded] * capital - values[traded]
        turnover[at] = np.abs(change).sum() / capital
        cash -= change.sum() + cost * turnover[at] * capital
        units[traded] = targets[at, traded] * capital / fills[at, traded]
        held = np.flatnonzero(units)
        prices = grid.closes(held, start, stop)
        equity[start:stop] = cash + np.einsum("i,ij->j", units[held], prices)
    # A portfolio that has lost everything stays at nothing.
    equity[np.logical_or.accumulate(equity <= 0)] = 0
    before = np.append(1, equity[:-1])
    returns = np.divide(equity, before, out=np.ones(len(equity)), where=before > 0) - 1
    return _Run(returns, turnover, targets)
