"""Features of many symbols, row for row with their bars."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import compress

import numpy as np
import polars as pl

from tickloft.kernels.threads import Mapper, ahead
from tickloft.market.spans import Span
from tickloft.read.as_of.members import Membership
from tickloft.read.scan.memory import require_allowance_for_history, require_memory
from tickloft.read.selection import Selection
from tickloft.research.features import context
from tickloft.research.features.evaluation import BarBatch, Evaluation
from tickloft.research.features.results import Results, joined
from tickloft.research.features.series_reader import (
    THINNESS,
    BarRequest,
    SeriesBars,
    SymbolGroup,
    estimate_rows,
    markets,
    recent_start,
)
from tickloft.research.features.table_figures import table_figures, unit_of
from tickloft.research.formulas.comparing import CrossSection, Markets
from tickloft.research.formulas.specs import parse_features
from tickloft.research.formulas.table_units import with_units
from tickloft.research.formulas.trees import (
    Across,
    Benchmark,
    Floats,
    Node,
    TableColumn,
    columns_of,
    looks_back,
    memory_of,
    nodes_of,
    walk,
)
from tickloft.research.tape import Flags, Tape, Values

# A batch's arrays stay in the processor's cache from one operation to the next.
_BATCH_ROWS = 200_000
# Each as-of join goes through its whole table, so batches with a join are much larger.
_JOINED_BATCH_ROWS = 4_000_000


def compute_features(
    bars: BarRequest, trees: Mapping[str, Node], units: str = "own", index: str | None = None
) -> pl.DataFrame:
    """Time, symbol and a column for each tree, for the rows that `bars` reads."""
    return FeatureRun(bars, list(trees.values()), units, index).frame(list(trees))


class FeatureRun:
    """The computation of some trees over one read of bars.

    `values` has each tree's values for the rows of `tape`. The tape may hold more rows than were
    asked for; `shown` flags the wanted ones.
    """

    def __init__(
        self, bars: BarRequest, trees: Sequence[Node], units: str = "own", index: str | None = None
    ) -> None:
        self._asked, self._own_dates = bars.selection.span, units == "own"
        below = [node for tree in trees for node in walk(tree)]
        context.require_columns(columns_of(below), bars.plain().schema())
        trees = with_units(trees, partial(unit_of, bars.selection.state))
        self._membership = None if index is None else Membership(bars.selection.state, index)
        bars = context.needing_rates(bars, self._membership)
        if any(map(_remembers_comparisons, trees)):
            bars = bars.within(Span(None, self._asked.end))
        if self._membership:
            bars = bars._replace(selection=self._membership.narrow(bars.selection))
        self._bars, self._trees = bars, trees
        self._tape: Tape | None = None
        self._compared: dict[Node, Floats] = {}
        self._benchmarks: dict[Node, Callable[[BarBatch], Floats]] = {}

    def frame(self, names: Sequence[str]) -> pl.DataFrame:
        """Time, symbol and the trees under these names, in the order of time."""
        trees, values = self._trees, list[Values]()
        if self._membership or any(isinstance(node, Across) for node in nodes_of(trees)):
            values += self.values
        else:
            results = list(self._results(trees, may_lie_in_blocks=True))
            if results and results[0].in_blocks:
                return results[0].in_time_order(names)
            values += self._on_tape(results, len(trees))
        return self.tape.in_time_order(dict(zip(names, values, strict=True)), self.shown)

    @cached_property
    def values(self) -> list[Values]:
        return self._work_out(self._trees)

    @property
    def tape(self) -> Tape:
        """The rows that the values belong to. Available only once some values are computed."""
        assert self._tape is not None
        return self._tape

    @cached_property
    def members(self) -> Flags | None:
        """Which rows belong to the index, and so count in ranks and z-scores. None for all."""
        return self._membership.holds(self.tape.frame()).to_numpy() if self._membership else None

    @cached_property
    def shown(self) -> Flags | None:
        """The rows that were asked for; None for all."""
        if self._asked == self._bars.selection.span:
            return self.members
        started = context.from_start(self._bars.within(self._asked), self.tape)
        return started if self.members is None else started & self.members

    def _work_out(self, trees: Sequence[Node]) -> list[Values]:
        """Each tree's values. Inner comparisons are done first, as they need every symbol."""
        own = [tree for tree in trees if not isinstance(tree, Across)]
        inner = [node for node in nodes_of(own) if isinstance(node, Across)]
        if pending := [node for node in inner if node not in self._compared]:
            for node, values in zip(pending, self._work_out(pending), strict=True):
                self._compared[node] = self.tape.in_tape_order(values, self.members)
        found: dict[Node, Values] = {t: self._compared[t] for t in trees if t in self._compared}
        across = [tree for tree in trees if isinstance(tree, Across) and tree not in found]
        if not across:
            own = list(dict.fromkeys(own))
            lines = self._on_tape(list(self._results(own)), len(own)) if own else []
            found |= zip(own, lines, strict=True)
            return [found[tree] for tree in trees]
        below = [*own, *(node.input for node in across)]
        found |= zip(below, self._work_out(below), strict=True)
        for node in across:
            inputs = self.tape.in_tape_order(found[node.input], self.members)
            groups = None if node.by is None else context.groups(self._bars, self.tape, node.by)
            found[node] = CrossSection(node, inputs, groups, self._markets)
        return [found[tree] for tree in trees]

    @cached_property
    def _markets(self) -> Markets | None:
        return context.markets_of(self._bars, self.tape)

    def _on_tape(self, results: Sequence[Results], lines: int) -> list[Floats]:
        """Each line of the results as one array, in the order of `tape`. The first call sets it."""
        tape, values = joined(results, lines, self._bars.shape.time_type)
        if self._tape is None:
            self._tape = tape
        elif tape.symbols != self._tape.symbols:
            values = values[:, tape.rows_of(self._tape.symbols)]
        return list(values)

    def _results(
        self, trees: Sequence[Node], *, may_lie_in_blocks: bool = False
    ) -> Iterator[Results]:
        """Evaluate trees whose comparisons, if they have any, are already in `_compared`."""
        for node in nodes_of(trees):
            if isinstance(node, Benchmark) and node not in self._benchmarks:
                self._benchmarks[node] = self._benchmark(node.symbol)
        windowed = any(map(looks_back, nodes_of(trees)))
        memories = [memory_of(tree) for tree in trees]
        memory = None if None in memories else max(filter(None, memories), default=0)
        if windowed:
            context.require_one_currency(self._bars, memory)
        # The estimate errs on the high side, so it is scaled down: refuse only what cannot fit.
        _require_room(estimate_rows(self._bars) // THINNESS, len(trees))
        parts = list(markets(self._bars, columns_of(trees)))
        for bars, calendar, prices in parts:
            history = partial(
                SeriesBars,
                calendar=calendar,
                prices=prices,
                own_dates=self._own_dates,
                windowed=windowed,
                counts_shares=any(isinstance(node, TableColumn) for node in nodes_of(trees)),
            )
            if windowed and (since := recent_start(bars, memory)):
                # Try recent bars first. Symbols that have too few of them are read again in full.
                cold: list[str] = []
                yield from self._evaluated(history(bars, since=since), trees, cold=cold)
                if not cold:
                    continue
                bars, may_lie_in_blocks = bars.of(sorted(cold)), False
            whole = history(bars, since=None if windowed else bars.selection.span.start)
            alone = may_lie_in_blocks and len(parts) == 1 and whole.is_one_group
            yield from self._evaluated(whole, trees, may_lie_in_blocks=alone)

    def _evaluated(
        self,
        history: SeriesBars,
        trees: Sequence[Node],
        *,
        cold: list[str] | None = None,
        may_lie_in_blocks: bool = False,
    ) -> Iterator[Results]:
        """Results by group. Symbols that lack warm-up bars go into `cold` instead, if given."""
        joins = any(isinstance(node, TableColumn) for node in nodes_of(trees))

        def evaluate(group: SymbolGroup, results: Results, symbols: slice) -> Flags:
            batch = history.batch(group, symbols)
            evaluation, asked = Evaluation(batch, self._outside), batch.asked()
            with np.errstate(all="ignore"):
                lines = [evaluation.values(tree)[asked] for tree in trees]
                results.put(symbols, batch.times[asked], lines)
                if cold is None:
                    return np.zeros(len(batch.symbols), np.bool_)
                return ~evaluation.is_warm(trees) & (batch.firsts < batch.bounds[1:])

        parts = len(nodes_of(trees))
        require_allowance_for_history(history.rows, len(self._bars.symbols()), parts)
        for group in history.groups(columns_of(trees)):
            counts = group.counts(history.low, in_blocks=may_lie_in_blocks)
            if not counts.any():
                continue
            _require_room(int(counts.sum()), len(trees))
            results = Results(group.symbols, counts, len(trees), self._bars.shape.time_type)
            cuts = group.cut(_JOINED_BATCH_ROWS if joins else _BATCH_ROWS)
            # A batch keeps every part's values for all its history, and each core works on one.
            sizes = sorted(group.bounds[cut.stop] - group.bounds[cut.start] for cut in cuts)
            held = 8 * parts * sum(sizes[-(os.cpu_count() or 1) :])
            require_memory(held, "the history that these features need", "ask for fewer at a time")
            mapper: Mapper = ahead if len(cuts) > 1 else map
            unfit = np.concatenate(list(mapper(partial(evaluate, group, results), cuts)))
            if cold is not None and unfit.any():
                cold.extend(compress(group.symbols, unfit))
                results.drop(unfit)
            yield results

    def _outside(self, batch: BarBatch, node: Node) -> Floats:
        """The values of a benchmark, a table's column or a comparison, for a batch's bars."""
        if isinstance(node, Benchmark):
            return self._benchmarks[node](batch)
        if isinstance(node, TableColumn):
            return table_figures(self._bars, batch, node, own_dates=self._own_dates)
        held = [batch.symbols[at] for at in np.flatnonzero(batch.firsts < batch.bounds[1:])]
        values = np.full(len(batch.times), np.nan)
        values[batch.asked()] = self._compared[node].take(self.tape.rows_of(held))
        return values

    def _benchmark(self, symbol: str) -> Callable[[BarBatch], Floats]:
        own = self._bars.selection
        other = Selection.parse(own.state, own.cache, symbol, None, None, own.currency)
        other = context.needing_rates(
            self._bars._replace(selection=other).within(self._asked), None
        ).selection
        bars = self._bars._replace(selection=other).within(Span(None, own.span.end))
        returns = compute_features(bars, parse_features({"close": "close", "move": "ret(1)"}))
        return context.benchmark(bars, returns.drop_nulls("close"))


def _require_room(rows: int, features: int) -> None:
    size = rows * (32 + 8 * features)
    require_memory(size, "these features", "ask for fewer symbols or a shorter span")


def _remembers_comparisons(tree: Node) -> bool:
    """Whether a rank or z-score from before `start` is needed."""
    return any(
        looks_back(node) and any(isinstance(below, Across) for below in walk(node))
        for node in walk(tree)
    )
