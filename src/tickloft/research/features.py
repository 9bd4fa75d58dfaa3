"""Features of many symbols, row for row with their bars."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.order import Integers
from tickloft.kernels.threads import ahead
from tickloft.market.spans import Span
from tickloft.read.memory import require_memory
from tickloft.read.selection import Selection
from tickloft.research import context
from tickloft.research.comparing import Comparison
from tickloft.research.evaluation import Batch, Evaluation
from tickloft.research.indicators import find_indicator
from tickloft.research.series_reader import Bars, Group, History, markets, recent_start
from tickloft.research.specs import parse_features
from tickloft.research.tape import Flags, Tape, Values
from tickloft.research.trees import (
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

# A batch's arrays stay in the processor's cache from one operation to the next.
_BATCH_ROWS = 100_000
# A join has to go through its table each time, so it is given many rows at once.
_JOINED_BATCH_ROWS = 4_000_000
_REUSED_BYTES = 30 * 2**20


def compute_features(
    bars: Bars, trees: Mapping[str, Node], units: str = "own", index: str | None = None
) -> pl.DataFrame:
    """Time, symbol and a column for each tree, for the rows that `bars` reads."""
    work = Work(bars, list(trees.values()), units, index)
    return work.tape.in_time_order(dict(zip(trees, work.values, strict=True)), work.shown)


class _Piece(NamedTuple):
    """Some symbols' results, one symbol after another."""

    symbols: list[str]
    lengths: Integers
    times: Integers
    values: Floats  # a line for each tree


class Work:
    """Has `values` for each tree, for the rows of `tape`. Of those, `shown` were asked for."""

    def __init__(
        self, bars: Bars, trees: Sequence[Node], units: str = "own", index: str | None = None
    ) -> None:
        if units not in ("own", "end"):
            raise UsageError(f"units must be own or end, not {units!r}")
        # Once it has freed a block this large, glibc reuses smaller ones. Until then it hands each
        # temporary array back to the system, which doubles the time of a first call.
        np.empty(_REUSED_BYTES, np.uint8)
        self._asked, self._own_dates = bars.selection.span, units == "own"
        self._require(bars, trees)
        if any(map(_remembers_comparisons, trees)):
            bars = bars.within(Span(None, self._asked.end))
        self._membership = None
        if index is not None:
            from tickloft.read.members import Membership

            self._membership = Membership(bars.selection.state, index)
            bars = bars._replace(selection=self._membership.narrow(bars.selection))
        self._bars = bars
        self._tape: Tape | None = None
        self._compared: dict[Node, Floats] = {}
        self._benchmarks: dict[Node, Callable[[Batch], Floats]] = {}
        self.values = self._work_out(trees)

    @property
    def tape(self) -> Tape:
        assert self._tape is not None
        return self._tape

    @cached_property
    def members(self) -> Flags | None:
        """The rows that are compared with each other; None for all."""
        return self._membership.holds(self.tape.frame()).to_numpy() if self._membership else None

    @cached_property
    def shown(self) -> Flags | None:
        """The rows that were asked for; None for all."""
        if self._asked == self._bars.selection.span:
            return self.members
        started = context.from_start(self._bars.within(self._asked), self.tape)
        return started if self.members is None else started & self.members

    def _work_out(self, trees: Sequence[Node]) -> list[Values]:
        """The trees' comparisons come first, since they need every symbol."""
        own = [tree for tree in trees if not isinstance(tree, Across)]
        inner = [node for node in nodes_of(own) if isinstance(node, Across)]
        if pending := [node for node in inner if node not in self._compared]:
            for node, values in zip(pending, self._work_out(pending), strict=True):
                self._compared[node] = self.tape.in_tape_order(values, self.members)
        found: dict[Node, Values] = {t: self._compared[t] for t in trees if t in self._compared}
        across = [tree for tree in trees if isinstance(tree, Across) and tree not in found]
        if not across:
            own = list(dict.fromkeys(own))
            found |= zip(own, self._per_symbol(own) if own else (), strict=True)
            return [found[tree] for tree in trees]
        below = [*own, *(node.input for node in across)]
        found |= zip(below, self._work_out(below), strict=True)
        for node in across:
            inputs = self.tape.in_tape_order(found[node.input], self.members)
            groups = None if node.by is None else context.groups(self._bars, self.tape, node.by)
            found[node] = Comparison(node.method, inputs, groups, self._markets)
        return [found[tree] for tree in trees]

    @cached_property
    def _markets(self) -> context.Markets | None:
        return context.markets_of(self._bars, self.tape)

    def _per_symbol(self, trees: Sequence[Node]) -> list[Floats]:
        for node in nodes_of(trees):
            if isinstance(node, Benchmark) and node not in self._benchmarks:
                self._benchmarks[node] = self._benchmark(node.symbol)
        pieces, size = [], 0
        for piece in self._pieces(trees):
            pieces.append(piece)
            size += len(piece.times) * (40 + 16 * len(trees))
            require_memory(size, "these features", "ask for fewer symbols or a shorter span")
        symbols, lengths, times, values = _joined(pieces, len(trees))
        tape = Tape(symbols, np.append(0, lengths.cumsum()), times, self._bars.shape.time_type)
        if self._tape is None:
            self._tape = tape
        elif symbols != self._tape.symbols:
            values = values[:, tape.rows_of(self._tape.symbols)]
        return list(values)

    def _pieces(self, trees: Sequence[Node]) -> Iterator[_Piece]:
        columns, windowed = columns_of(trees), any(map(looks_back, nodes_of(trees)))
        memories = [memory_of(tree) for tree in trees]
        memory = None if None in memories else max(filter(None, memories), default=0)
        start = self._bars.selection.span.start
        for bars, calendar, prices in markets(self._bars, columns):
            history = partial(
                History,
                calendar=calendar,
                prices=prices,
                own_dates=self._own_dates,
                windowed=windowed,
            )
            if windowed and (since := recent_start(bars, memory)):
                # Symbols that these bars do not warm up are read again, from their first.
                cold: list[str] = []
                yield from self._evaluated(history(bars, since=since), trees, cold)
                if not cold:
                    continue
                bars = bars.of(sorted(cold))
            yield from self._evaluated(history(bars, since=None if windowed else start), trees)

    def _evaluated(
        self, history: History, trees: Sequence[Node], cold: list[str] | None = None
    ) -> Iterator[_Piece]:
        """With `cold`, symbols with too few bars before `start` are left out, and added to it."""
        joins = any(isinstance(node, TableColumn) for node in nodes_of(trees))
        for group in history.groups(columns_of(trees)):
            cuts = group.cut(_JOINED_BATCH_ROWS if joins else _BATCH_ROWS)
            room = None
            if self._bars.selection.span.start is None and len(cuts) > 1:
                # Every row is wanted, so each batch can write straight to its place.
                room = _room(group, len(trees), self._bars.shape.dated)
            work = partial(self._evaluate, history, group, trees, cold, room)
            pieces = list(ahead(work, cuts) if len(cuts) > 1 else map(work, cuts))
            yield from [room] if room else pieces

    def _evaluate(
        self,
        history: History,
        group: Group,
        trees: Sequence[Node],
        cold: list[str] | None,
        room: _Piece | None,
        symbols: slice,
    ) -> _Piece:
        batch = history.batch(group, symbols)
        evaluation = Evaluation(batch, self._outside)
        with np.errstate(all="ignore"):
            found = [evaluation.values(tree) for tree in trees]
            if cold is not None:
                unfit = ~evaluation.is_warm(trees) & (batch.firsts < batch.bounds[1:])
                cold.extend(batch.symbols[at] for at in np.flatnonzero(unfit))
                batch.firsts = np.where(unfit, batch.bounds[1:], batch.firsts)
        asked, lengths = batch.asked(), batch.bounds[1:] - batch.firsts
        times = batch.times[asked]
        if room:
            span = slice(group.bounds[symbols.start], group.bounds[symbols.stop])
            room.times[span], values = times, room.values[:, span]
        else:
            values = np.empty((len(trees), len(times)))
        for line, column in zip(values, found, strict=True):
            line[:] = column[asked]
            if (infinite := np.isinf(line)).any():
                line[infinite] = np.nan
        names = [batch.symbols[at] for at in np.flatnonzero(lengths).tolist()]
        return _Piece(names, lengths[lengths > 0], times, values)

    def _outside(self, batch: Batch, node: Node) -> Floats:
        if isinstance(node, Benchmark):
            return self._benchmarks[node](batch)
        if isinstance(node, TableColumn):
            return context.table_numbers(self._bars, batch, node)
        held = [batch.symbols[at] for at in np.flatnonzero(batch.firsts < batch.bounds[1:])]
        values = np.full(len(batch.times), np.nan)
        values[batch.asked()] = self._compared[node].take(self.tape.rows_of(held))
        return values

    def _benchmark(self, symbol: str) -> Callable[[Batch], Floats]:
        own = self._bars.selection
        other = Selection.parse(own.state, own.cache, symbol, None, None, own.currency)
        bars = self._bars._replace(selection=other).within(Span(None, own.span.end))
        returns = compute_features(bars, parse_features({"close": "close", "move": "ret(1)"}))
        return context.benchmark(bars, returns.drop_nulls("close"))

    @staticmethod
    def _require(bars: Bars, trees: Sequence[Node]) -> None:
        below = [node for tree in trees for node in walk(tree)]
        schema = bars.plain().schema()
        usable = [n for n, kind in schema.items() if kind.is_numeric() and not n.startswith("adj_")]
        for name in columns_of(below):
            if name in usable:
                continue
            if name.startswith("adj_"):
                raise UsageError(f"{name} holds later actions; use {name[4:]}, which is adjusted")
            hint = f"; for the function, write {name}()" if find_indicator(name.lower()) else ""
            raise UsageError(
                f"these bars have no numbers named {name!r}, only {', '.join(usable)}{hint}"
            )


def _remembers_comparisons(tree: Node) -> bool:
    """Whether a rank or z-score from before `start` is needed."""
    return any(
        looks_back(node) and any(isinstance(below, Across) for below in walk(node))
        for node in walk(tree)
    )


def _room(group: Group, lines: int, dated: bool) -> _Piece:
    rows = int(group.bounds[-1])
    times = np.empty(rows, np.int32 if dated else np.int64)
    return _Piece(group.symbols, np.diff(group.bounds), times, np.empty((lines, rows)))


def _joined(pieces: Sequence[_Piece], lines: int) -> _Piece:
    if len(pieces) == 1:
        return pieces[0]
    none = np.empty(0, np.int32)
    return _Piece(
        [symbol for piece in pieces for symbol in piece.symbols],
        np.concatenate([none, *(piece.lengths for piece in pieces)]),
        np.concatenate([none, *(piece.times for piece in pieces)]),
        np.hstack([np.empty((lines, 0)), *(piece.values for piece in pieces)]),
    )
