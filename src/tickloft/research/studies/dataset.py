"""Features beside a label from the future, and splits that keep that future out of training."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Generic, NamedTuple, cast

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.market.calendars import get_calendar
from tickloft.read.frames import Frame, HoldsFrames
from tickloft.research.features.series_reader import BarRequest
from tickloft.research.features.table import FeatureRun
from tickloft.research.formulas.specs import Feature, Features, parse_condition, parse_features
from tickloft.research.formulas.trees import Floats, Growth
from tickloft.research.studies.backtest import Backtest, run_backtest
from tickloft.research.studies.factor_report import FactorReport, report_factors
from tickloft.research.studies.labels import Label, Outcomes, outcomes_of
from tickloft.research.studies.schedule import Clock
from tickloft.research.tape import Flags

LABEL_END = "label_end"
_MAX_LABELS = 20
_SYMBOLS_TRIED_AT_ONCE = 16


class Split(NamedTuple, Generic[Frame]):
    """The rows to train on, and the later rows to test on."""

    train: Frame
    test: Frame


@dataclass(frozen=True, eq=False)
class Dataset(HoldsFrames[Frame]):
    """Features beside forward returns."""

    _features: dict[str, Floats]
    _labels: list[Label]
    _usable: Flags  # the rows that were asked for and have every feature
    _outcomes: Outcomes
    _clock: Clock
    _adjust: str

    @property
    def features(self) -> list[str]:
        return list(self._features)

    @property
    def labels(self) -> list[str]:
        return [label.name for label in self._labels]

    @property
    def label(self) -> str:
        """The first label."""
        return self.labels[0]

    @property
    def horizon(self) -> int:
        """The bars of the longest label."""
        return max(label.horizon for label in self._labels)

    @cached_property
    def frame(self) -> Frame:
        """Time, symbol, the features, the labels and `label_end`, with no nulls.

        `label_end` is the stamp of the last bar that a row's labels use.
        """
        return self._convert(self._frame)

    @cached_property
    def _frame(self) -> pl.DataFrame:
        tape, columns, kept = self._outcomes.tape, dict(self._features), self._usable.copy()
        ends = np.zeros(len(tape))
        for label in self._labels:
            columns[label.name], later = self._outcomes.label(label)
            kept &= np.isfinite(columns[label.name])
            np.maximum(ends, later, out=ends)
        self._outcomes.warn_of_stopped(self._usable)
        rows = tape.in_time_order({**columns, LABEL_END: ends}, kept)
        times = pl.Series(LABEL_END, tape.times).cast(tape.time_type)
        return rows.with_columns(times.gather(rows[LABEL_END].cast(pl.Int64)))

    @cached_property
    def latest(self) -> Frame:
        """The features of the last time, whose labels are still to come."""
        tape = self._outcomes.tape
        newest = tape.times == tape.times[~self._outcomes.past_end].max()
        return self._convert(tape.in_time_order(self._features, self._usable & newest))

    def splits(self, folds: int = 5, embargo: int | None = None) -> list[Split[Frame]]:
        """Walk forward: cut time into `folds + 1` equal stretches, and test on all but the first.

        Each fold trains on the rows whose label was complete more than `embargo` stamps before
        its test begins. The default embargo is the longest label's horizon.
        """
        embargo = self.horizon if embargo is None else embargo
        if folds < 1 or embargo < 0:
            raise UsageError("folds must be at least 1, and embargo at least 0")
        times = self._frame["time"]
        stamps = times.unique(maintain_order=True)
        too_short = UsageError(
            f"{len(stamps):,} times are too few for {folds:,} folds with a horizon of "
            f"{self.horizon} and an embargo of {embargo:,}; use more history or fewer folds"
        )
        if len(stamps) // (folds + 1) <= embargo:
            raise too_short
        edges = [len(stamps) * fold // (folds + 1) for fold in range(1, folds + 2)]
        rows = [*times.search_sorted(stamps.gather(edges[:-1]), "left"), len(times)]
        splits = []
        for edge, (start, stop) in zip(edges, pairwise(rows), strict=False):
            train = self._frame[:start].filter(pl.col(LABEL_END) < stamps[edge - embargo])
            if train.is_empty():
                raise too_short
            splits.append(Split(self._convert(train), self._convert(self._frame[start:stop])))
        return splits

    def report(self, quantiles: int = 5, label: str | None = None) -> FactorReport[Frame]:
        """How well each feature orders the symbols: rank IC, returns by quantile, and turnover.

        `label` is one of `labels`; by default the first.

        Example:
            loft.dataset("ret(60)", "fwd_ret(open, 20)").report().plot("momentum.html")
        """
        chosen = self._label(label)
        report = report_factors(self._frame, self.features, chosen.name, chosen.horizon, quantiles)
        return cast("FactorReport[Frame]", report.shown_by(self._convert))

    def backtest(
        self, rebalance: str | int = "1mo", quantiles: int = 5, cost_bps: float = 10
    ) -> Backtest[Frame]:
        """Hold each feature's top quantile long and its bottom one short, and count the costs.

        Args:
            rebalance: A period such as "1w", "1mo" or "1q", whose last bar ranks the symbols, or
                a number of bars. Trades are at the first price that the first label could use.
            quantiles: How many equal groups the symbols are put into.
            cost_bps: Basis points charged on all that is bought or sold.

        Example:
            >>> loft.dataset("ret(60)", "fwd_ret(open, 20)").backtest("1mo", quantiles=2).scores
        """
        if self._adjust == "difference":
            raise UsageError('a backtest compounds returns, so it needs `adjust="all"`')
        study = self._outcomes, self._features, self._usable, self._label(None), self._clock
        result = run_backtest(*study, rebalance, quantiles, cost_bps)
        return cast("Backtest[Frame]", result.shown_by(self._convert))

    def _label(self, name: str | None) -> Label:
        for label in self._labels:
            if name in (None, label.name):
                return label
        raise UsageError(f"the data set has no label {name!r}, only {', '.join(self.labels)}")

    def __repr__(self) -> str:
        return (
            f"Dataset of {len(self.features)} features and {', '.join(self.labels)}\n{self._frame}"
        )

    def _repr_html_(self) -> str:
        return self._frame._repr_html_()


def make_dataset(
    bars: BarRequest,
    features: Features,
    labels: str | Iterable[str],
    index: str | None = None,
    where: Feature | None = None,
) -> Dataset:
    parsed = [
        Label.parse(text) for text in dict.fromkeys([labels] if isinstance(labels, str) else labels)
    ]
    if not 0 < len(parsed) <= _MAX_LABELS:
        raise UsageError(f"give from 1 to {_MAX_LABELS} labels, such as 'fwd_ret(5)'")
    trees = parse_features(features)
    if taken := trees.keys() & {*(label.name for label in parsed), LABEL_END}:
        raise UsageError(f"a feature of a data set cannot be named {min(taken)!r}")
    conditions = [] if where is None else [parse_condition(where, trees)]
    prices = list(dict.fromkeys(["close", *(label.price for label in parsed)]))
    # A label is mostly the ratio of two adjusted prices, worked out only when it is needed. That is
    # wrong where rolls are added to prices, and within an ex-dividend day, whose factor needs its
    # close. There a label is computed as a feature: the backward return of the row where it ends.
    eager = parsed if bars.interval.intraday or bars.adjust == "difference" else []
    returns = [parse_features(label.backward)[label.backward] for label in eager]
    work = FeatureRun(
        bars, [*trees.values(), *conditions, *map(Growth, prices), *returns], index=index
    )
    lines = iter([work.tape.in_tape_order(line, work.members) for line in work.values])
    columns, tests = {name: next(lines) for name in trees}, [next(lines) for _ in conditions]
    growth = {price: next(lines) for price in prices}
    outcomes = outcomes_of(bars, work.tape, growth, dict(zip(eager, lines, strict=True)))

    usable = ~outcomes.past_end if work.shown is None else work.shown & ~outcomes.past_end
    for values in tests:
        if usable.any() and not (usable := usable & np.isfinite(values) & (values != 0)).any():
            raise UsageError(f"no row meets the condition {where}")
    for name, values in columns.items():
        if usable.any() and not (usable := usable & np.isfinite(values)).any():
            raise UsageError(f"no row has {name}; use more history or shorter windows")
    _require_labels(outcomes, parsed, usable)
    market, *others = bars.of(sorted(work.tape.symbols)).selection.by_calendar()
    clock = Clock(bars.interval, get_calendar(market if market and not others else "24/7"))
    return Dataset(columns, parsed, usable, outcomes, clock, bars.adjust)


def _require_labels(outcomes: Outcomes, labels: list[Label], usable: Flags) -> None:
    """Fail unless some usable row has every label. Mostly the first symbols show that."""
    bounds = outcomes.tape.bounds
    for first in range(0, len(bounds) - 1, _SYMBOLS_TRIED_AT_ONCE):
        symbols = slice(first, min(first + _SYMBOLS_TRIED_AT_ONCE, len(bounds) - 1))
        known = [np.isfinite(outcomes.label(label, symbols)[0]) for label in labels]
        if (usable[bounds[first] : bounds[symbols.stop]] & np.all(known, axis=0)).any():
            return
    names = " and ".join(label.name for label in labels)
    raise UsageError(f"no row has {names} beside its features; use more history or shorter windows")
