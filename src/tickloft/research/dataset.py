"""Features beside a label from the future, and splits that keep that future out of training."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from tickloft.errors import UsageError
from tickloft.research.features import compute_features
from tickloft.research.series_reader import Bars
from tickloft.research.specs import Column, Features, parse_features

LABEL_END = "label_end"
_LABEL = re.compile(r"\s*fwd_(ret|logret)\(\s*([1-9]\d{0,3})\s*\)\s*")


class Split(NamedTuple):
    train: pl.DataFrame
    test: pl.DataFrame


@dataclass(frozen=True)
class Dataset:
    """`frame` has time, symbol, the features, the label and `label_end`, with no nulls.

    `label_end` is the stamp of the last bar that a row's label uses. `latest` has the features of
    the last time, whose labels are still to come.
    """

    frame: pl.DataFrame
    latest: pl.DataFrame
    features: list[str]
    label: str
    horizon: int

    def splits(self, folds: int = 5, embargo: int | None = None) -> list[Split]:
        """Walk forward: cut time into `folds + 1` equal stretches, and test on all but the first.

        Each fold trains on the rows whose label was complete more than `embargo` stamps before
        its test begins. The default embargo is the label's horizon.
        """
        embargo = self.horizon if embargo is None else embargo
        if folds < 1 or embargo < 0:
            raise UsageError("folds must be at least 1, and embargo at least 0")
        times = self.frame["time"]
        stamps = times.unique(maintain_order=True)
        short = UsageError(
            f"{len(stamps):,} times are too few for {folds:,} folds with a horizon of "
            f"{self.horizon} and an embargo of {embargo:,}; use more history or fewer folds"
        )
        if len(stamps) // (folds + 1) <= embargo:
            raise short
        edges = [len(stamps) * fold // (folds + 1) for fold in range(1, folds + 2)]
        rows = [*times.search_sorted(stamps.gather(edges[:-1]), "left"), len(times)]
        splits = []
        for edge, (start, stop) in zip(edges, pairwise(rows), strict=False):
            train = self.frame[:start].filter(pl.col(LABEL_END) < stamps[edge - embargo])
            if train.is_empty():
                raise short
            splits.append(Split(train, self.frame[start:stop]))
        return splits

    def __repr__(self) -> str:
        return f"Dataset of {len(self.features)} features and {self.label}\n{self.frame}"

    def _repr_html_(self) -> str:
        return self.frame._repr_html_()


def make_dataset(bars: Bars, features: Features, label: str) -> Dataset:
    if not (spelt := _LABEL.fullmatch(str(label))):
        raise UsageError(f"label must be like fwd_ret(5) or fwd_logret(5), not {label!r}")
    horizon, trees = int(spelt[2]), parse_features(features)
    if taken := trees.keys() & {label, LABEL_END}:
        raise UsageError(f"a feature of a data set cannot be named {min(taken)!r}")
    # The label is the past return of a later row. `LABEL_END` first holds the close.
    inputs = parse_features({label: f"{spelt[1]}({horizon})"}) | {LABEL_END: Column("close")}
    rows = compute_features(bars, trees | inputs).drop_nulls(LABEL_END)
    later = rows.select(pl.col(label, "time").shift(-horizon).over("symbol"))
    rows = rows.with_columns(later[label], later["time"].alias(LABEL_END))
    complete = rows.drop_nulls()
    if complete.is_empty():
        lacking = next(
            (c.name for c in rows if len(c) and not c.count()), "every feature and a label"
        )
        raise UsageError(f"no row has {lacking}; use more history or shorter windows")
    latest = rows.filter(pl.col("time") == pl.col("time").max()).drop(label, LABEL_END).drop_nulls()
    return Dataset(complete, latest, list(trees), label, horizon)
