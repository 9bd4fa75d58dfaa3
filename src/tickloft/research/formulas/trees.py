"""The parts that a feature is made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.store.lookups.own_tables import Unit

Floats = NDArray[np.float64]
# The powers of price and of volume in a value's unit: (1, 0) for a price, (1, 1) for turnover.
Degrees = tuple[float, float]
# Gives a result's degrees from those of its inputs, or None if it has none, as for `log(close)`.
Scaling = Callable[[tuple[Degrees, ...]], Degrees | None]


class Node:
    """A part of a feature."""


@dataclass(frozen=True)
class BarColumn(Node):
    """A column of the bars."""

    name: str


@dataclass(frozen=True)
class Constant(Node):
    value: float


@dataclass(frozen=True)
class SessionClock(Node):
    """Where a bar lies in its session.

    `session` numbers the sessions. `regular` does too, but is missing outside regular hours.
    `from_open` and `to_end` count minutes from the open to the bar's start and to its end.
    """

    reading: Literal["session", "regular", "from_open", "to_end"]


@dataclass(frozen=True)
class TableColumn(Node):
    """A column of one of the user's own tables, as known at each bar's end."""

    table: str
    name: str
    unit: Unit | None = None  # None until `with_units` finds it, and where it is unknown
    as_written: bool = False  # whether windows too take arithmetic on it as it was on each date


@dataclass(frozen=True)
class Benchmark(Node):
    """The growth of one unit held in another symbol, as known at each bar's end."""

    symbol: str


@dataclass(frozen=True)
class Growth(Node):
    """A column of prices in the units of its symbol's first bar, so that ratios are returns."""

    name: str


@dataclass(frozen=True)
class Lookback:
    """How a function depends on earlier bars."""

    # How many earlier bars matter; None if all do.
    memory: int | None = None
    # Whether `memory` counts only bars at which the first input changes.
    counts_changes: bool = False
    # Whether it reads exactly `memory` earlier bars, so that one call can serve many symbols.
    exact: bool = False
    # Whether it is given only the bars that have every input.
    skips_missing: bool = True


@dataclass(frozen=True, eq=False)
class Call(Node):
    """A function or an operator, applied to other nodes."""

    compute: Callable[..., Floats]
    inputs: tuple[Node, ...]
    scaling: Scaling
    window: Lookback | None = None


@dataclass(frozen=True, eq=False)
class Across(Node):
    """A comparison of the symbols that share a time and, with `by`, a group."""

    method: str
    input: Node
    by: str | TableColumn | None = None  # text names a fact of the instrument, such as sector
    tail: float = 0.0  # the share that `winsorize` clips at each end


@dataclass(frozen=True, eq=False)
class Expression(Node):
    """The user's Polars expression."""

    name: str
    expression: pl.Expr
    columns: tuple[str, ...]
    windowed: bool


def walk(node: Node, *, through: bool = True) -> Iterator[Node]:
    """A node and those below it. Without `through`, it stops at each `Across`."""
    yield node
    if isinstance(node, Call):
        for child in node.inputs:
            yield from walk(child, through=through)
    elif isinstance(node, Across) and through:
        yield from walk(node.input)


def nodes_of(trees: Iterable[Node]) -> list[Node]:
    """The distinct nodes of these trees, down to and including each `Across`."""
    return list(dict.fromkeys(node for tree in trees for node in walk(tree, through=False)))


def looks_back(node: Node) -> bool:
    """Whether this node itself reads earlier bars."""
    if isinstance(node, Call):
        return node.window is not None
    return isinstance(node, Growth) or (isinstance(node, Expression) and node.windowed)


def follows_splits(node: Node) -> bool:
    """Whether this is a figure per share or in shares, or arithmetic on one."""
    return any(column.unit in ("per share", "shares") for column in _figures_in(node))


def is_as_written(node: Node) -> bool:
    return any(column.as_written for column in _figures_in(node))


def _figures_in(node: Node) -> Iterator[TableColumn]:
    """The table columns that this node is plain arithmetic on."""
    if isinstance(node, TableColumn):
        yield node
    elif isinstance(node, Call) and node.window is None:
        for child in node.inputs:
            yield from _figures_in(child)


def columns_of(trees: Iterable[Node]) -> list[str]:
    """The columns of bars that these trees read, not counting those below an `Across`."""
    names: set[str] = set()
    for node in nodes_of(trees):
        if isinstance(node, BarColumn | Growth):
            names.add(node.name)
        elif isinstance(node, Expression):
            names.update(set(node.columns) - {"time", "symbol"})
    return sorted(names)


def memory_of(node: Node) -> int | None:
    """About how many earlier bars a value depends on; None if on all of them."""
    if isinstance(node, Expression) and node.windowed:
        return None
    if not isinstance(node, Call):
        return 0
    own = node.window.memory if node.window else 0
    below = [memory_of(child) for child in node.inputs]
    if own is None or None in below:
        return None
    return own + max(filter(None, below), default=0)
