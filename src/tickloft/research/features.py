"""Features of many symbols, row for row with their bars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.market.spans import EARLIEST, Span
from tickloft.read.selection import StoredQuery
from tickloft.read.stored import Visit
from tickloft.research.evaluation import Evaluator
from tickloft.research.indicators import find_indicator
from tickloft.research.placing import Placer
from tickloft.research.series_reader import Bars, History
from tickloft.research.specs import Across, Call, Node, columns_of, is_windowed, walk
from tickloft.research.timing import calendars_of, known_at


def compute_features(bars: Bars, trees: Mapping[str, Node], units: str = "own") -> pl.DataFrame:
    """Time, symbol and a column for each tree, for the rows that `bars` reads."""
    if units not in ("own", "end"):
        raise UsageError(f"units must be own or end, not {units!r}")
    span = bars.selection.span
    if span.start and any(map(_remembers_comparisons, trees.values())):
        whole = compute_features(bars.within(Span(None, span.end)), trees, units)
        asked = bars.plain().query(()).read().select("time", "symbol")
        return asked.join(whole, ["time", "symbol"], "left", maintain_order="left")
    work = _Work(bars, units == "own")
    values = work.columns(list(trees.values()))
    return work.rows.hstack(
        [column.alias(name) for name, column in zip(trees, values, strict=True)]
    )


def _remembers_comparisons(tree: Node) -> bool:
    """Whether a rank or z-score from before `start` is needed."""
    return any(
        isinstance(node, Call) and node.windowed and any(isinstance(n, Across) for n in walk(node))
        for node in walk(tree)
    )


class _Work:
    def __init__(self, bars: Bars, own_dates: bool) -> None:
        self._bars, self._own_dates = bars, own_dates
        query = bars.plain().query(())
        # One visit for the rows and their history, so that a first look builds no cache.
        self._visit = Visit()
        if isinstance(query, StoredQuery):
            self._visit = query.rows.visit(EARLIEST, query.high)
            rows = query.read(visit=self._visit)
        else:
            rows = query.read()
        self._schema = bars.plain().schema()
        self.rows = pl.DataFrame([rows["time"], rows["symbol"]])
        self._compared: dict[Across, pl.Series] = {}

    def columns(self, trees: Sequence[Node]) -> list[pl.Series]:
        below = (node for tree in trees for node in walk(tree, through=False))
        across = list(dict.fromkeys(node for node in below if isinstance(node, Across)))
        if pending := [node for node in across if node not in self._compared]:
            inputs = self.columns([node.input for node in pending])
            for node, values in zip(pending, inputs, strict=True):
                self._compared[node] = self._compare(node.method, values)
        own = [tree for tree in trees if not isinstance(tree, Across)]
        needed = [node for node in across if any(node in walk(t, through=False) for t in own)]
        found = iter(self._per_symbol(own, needed) if own else ())
        return [self._compared[t] if isinstance(t, Across) else next(found) for t in trees]

    def _per_symbol(self, trees: Sequence[Node], across: Sequence[Across]) -> list[pl.Series]:
        columns = columns_of(trees)
        for name in columns:
            self._require(name)
        compared = {node: self._compared[node].to_numpy() for node in across}
        placer = Placer(self.rows["time"], len(trees))
        with np.errstate(all="ignore"):
            evaluators = [Evaluator(tree) for tree in trees]
            warm = any(map(is_windowed, trees))
            history = History(self._bars, self._visit, own_dates=self._own_dates, warm=warm)
            for series in history.series(columns) if len(self.rows) else ():
                times = series.times[series.first :]
                if not compared:
                    placer.add(times, [evaluate(series) for evaluate in evaluators])
                    continue
                rows, unasked = placer.rows(times), np.full(series.first, np.nan)
                for node, values in compared.items():
                    series.values[node] = np.append(unasked, values.take(rows))
                placer.put(rows, [evaluate(series) for evaluate in evaluators])
        return placer.finish()

    def _require(self, name: str) -> None:
        usable = [n for n, kind in self._schema.items() if kind.is_numeric() and n[:4] != "adj_"]
        if name in usable:
            return
        if name.startswith("adj_"):
            raise UsageError(f"{name} holds later actions; use {name[4:]}, which is adjusted")
        hint = f"; for the function, write {name}()" if find_indicator(name.lower()) else ""
        raise UsageError(
            f"these bars have no numbers named {name!r}, only {', '.join(usable)}{hint}"
        )

    def _compare(self, method: str, values: pl.Series) -> pl.Series:
        state, rows = self._bars.selection.state, self.rows.with_columns(value=values)
        if state.instruments.frame["calendar"].drop_nulls().n_unique() < 2:
            return rows.select(_compared(method, pl.col("value"))).to_series()
        # A market is not compared with one that closes after it.
        rows = rows.with_columns(
            calendars_of(state, rows["symbol"]),
            known_at(state, rows, self._bars.interval, self._bars.hours),
        )
        calendar, end = pl.col("calendar"), pl.col("known_at")
        result = rows.select(_compared(method, pl.col("value"))).to_series()
        for name in rows["calendar"].drop_nulls().unique():
            member = calendar.eq_missing(pl.lit(name))
            seen = calendar.is_null() | (end <= end.filter(member).max().over("time"))
            peers = rows.with_columns(value=pl.when(seen).then("value"))
            own = pl.when(member).then(_compared(method, pl.col("value"))).otherwise(result)
            result = peers.select(own).to_series()
        return result


def _compared(method: str, value: pl.Expr) -> pl.Expr:
    if method == "rank":
        return (value.rank() / value.count()).over("time")
    varies = value.max() > value.min()
    return pl.when(varies).then((value - value.mean()) / value.std()).over("time")
