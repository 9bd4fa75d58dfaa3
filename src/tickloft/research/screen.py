"""Screening: the market's rows that meet some conditions, with features on their last days."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.market.intervals import DAY
from tickloft.read.bars.applied import applied_steps
from tickloft.read.selection import Selection
from tickloft.research.features import context
from tickloft.research.features.series_reader import BarRequest
from tickloft.research.features.table import compute_features
from tickloft.research.formulas.comparing import CrossSection
from tickloft.research.formulas.specs import parse_features
from tickloft.research.formulas.trees import Across, Call, Constant, Floats, Node, walk
from tickloft.research.tape import Block, Tape
from tickloft.views.cohorts import cohorts, read_apart
from tickloft.views.market import Screen, some_names
from tickloft.views.remembering import by_symbol
from tickloft.views.spans import LONGEST_REST_DAYS, usual_day

_FAULTS_TOLD = 3
_NO_VALUES = pl.DataFrame(schema={"symbol": pl.String, "time": pl.Date, "value": pl.Float64})


def compares(tree: Node) -> bool:
    """Whether a feature needs other symbols than its own, as a rank does."""
    return any(isinstance(node, Across) for node in walk(tree))


def screened(
    market: Screen[pl.DataFrame],
    everything: Selection,
    features: Sequence[str],
    where: Sequence[str],
) -> Screen[pl.DataFrame]:
    """The rows that meet every condition, with a column for each feature."""
    rows, notes = market.frame, list(market.notes)
    if taken := [spec for spec in features if spec in rows.columns]:
        raise UsageError(f"the market has a column {taken[0]} already")
    trees = parse_features([*features, *where])
    last_days = _LastDays(everything, rows)
    values = {spec: last_days.values(spec, tree) for spec, tree in trees.items()}
    own = (pl.Series(spec, values[spec], nan_to_null=True) for spec in features)
    reason = pl.col("symbol").replace_strict(last_days.faults, default=None, return_dtype=pl.String)
    rows = rows.with_columns(*own, note=pl.coalesce("note", reason))
    if any(map(compares, trees.values())) and (behind := (~last_days.peers).sum()):
        notes.append(f"Ranks leave out {behind:,} whose last day is long before the others'.")
    failed, unknown = np.zeros((2, len(rows)), np.bool_)
    for spec in where:
        missing = np.isnan(values[spec])
        if not (missing | np.isin(values[spec], (0, 1))).all():
            raise UsageError(f"{spec} is no condition; compare it with something, as in {spec} > 0")
        failed |= values[spec] == 0
        unknown |= missing
    if len(unjudged := rows.filter(unknown & ~failed)):
        names = unjudged["symbol"].to_list()
        notes.append(f"{len(names):,} have no value to judge by ({some_names(names)}).")
        faults = unjudged.drop_nulls(["time", "note"])["note"]
        notes += [f"{fault}." for fault in faults.head(_FAULTS_TOLD)]
    return replace(market, frame=rows.filter(~(failed | unknown)), notes=notes)


class _LastDays:
    """Features on each row's own last day.

    Ranks and the like compare those values, whichever day each is of. A rank among one day's bars
    would put a symbol first whenever it alone had that day.
    """

    def __init__(self, everything: Selection, rows: pl.DataFrame) -> None:
        self._everything, self._rows = everything, rows.select("symbol", "time")
        self._bars = BarRequest(everything, DAY, "all", None)
        self.faults: dict[str, str] = {}

    @cached_property
    def peers(self) -> np.ndarray:
        """The rows that are compared: all but those that ended long before most others."""
        days = self._rows["time"]
        behind = (pl.lit(usual_day(days), pl.Date) - days).dt.total_days() > LONGEST_REST_DAYS
        return pl.select(~behind.fill_null(False)).to_series().to_numpy()

    def values(self, name: str, node: Node) -> Floats:
        """`name` tells the node from all others, so that its values can be remembered."""
        if isinstance(node, Constant):
            return np.full(len(self._rows), node.value)
        if not compares(node):
            symbols = self._rows.drop_nulls()["symbol"]
            found = by_symbol(self._everything, symbols, name, lambda some: self._alone(some, node))
            self.faults |= dict(found["symbol", "fault"].drop_nulls().rows())
            return self._placed(found)
        if isinstance(node, Across):
            return self._compared(node, self.values(f"{name}\0", node.input))
        assert isinstance(node, Call)
        if node.window:  # such as an average of past ranks, which are those of one day's bars
            return self._placed(self._read(node, self.peers))
        inputs = [self.values(f"{name}\0{at}", child) for at, child in enumerate(node.inputs)]
        with np.errstate(all="ignore"):
            return node.compute(*inputs)

    def _placed(self, found: pl.DataFrame) -> Floats:
        rows = self._rows.join(found, ["symbol", "time"], "left", maintain_order="left")
        return rows["value"].to_numpy()

    def _read(self, node: Node, wanted: pl.Expr | np.ndarray) -> pl.DataFrame:
        """Symbol, time and value for some of the rows."""
        ends = self._rows.filter(wanted).select("symbol", last=pl.col("time").cast(pl.Int64))
        parts = [_NO_VALUES]
        for some in cohorts(self._everything, ends, 0):
            values = compute_features(self._bars._replace(selection=some), {"value": node})
            values = values.cast({"symbol": pl.String})
            parts.append(values.join(self._rows, ["symbol", "time"], "semi"))
        return pl.concat(parts, how="diagonal")

    def _alone(self, chosen: Selection, node: Node) -> pl.DataFrame:
        """Symbol, time and value, or else the `fault` that keeps a symbol from being adjusted."""
        wanted, faults = pl.col("symbol").is_in(chosen.symbols or []), dict[str, str]()
        try:
            found = self._read(node, wanted)
        except UsageError:
            list(read_apart(chosen, lambda some: applied_steps(some, DAY), faults))
            if not faults:
                raise
            found = self._read(node, wanted & ~pl.col("symbol").is_in(list(faults)))
        refused = pl.DataFrame(
            [*faults.items()], dict.fromkeys(["symbol", "fault"], pl.String), orient="row"
        )
        return pl.concat([found, refused], how="diagonal")

    def _compared(self, node: Across, inputs: Floats) -> Floats:
        found, at = np.full(len(inputs), np.nan), np.flatnonzero(self.peers & np.isfinite(inputs))
        rows, places = self._rows[at], np.arange(len(at))
        if len(at):
            days = rows["time"].to_physical().to_numpy()
            tape = Tape(rows["symbol"].to_list(), np.arange(len(at) + 1), days, pl.Date())
            groups = None if node.by is None else context.groups(self._bars, tape, node.by)
            together = Block(places, places, places, np.zeros_like(days))
            found[at] = CrossSection(node, inputs[at], groups, None)(together)
        return found
