"""What keeps a chart quick while other symbols are being written.

Each commit makes a new state, whose adjustment factors and cached segments are cold. A symbol that
the commit left alone has the same bars in the state before, where they are still warm.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import polars as pl

from tickloft.errors import StoreError, UsageError
from tickloft.market.intervals import Interval
from tickloft.market.schema import Shape
from tickloft.market.spans import Span
from tickloft.read.bars import bar_query
from tickloft.read.extents import extents_of
from tickloft.read.selection import Selection
from tickloft.store.state import State, per_state

T = TypeVar("T")


class _Recent(Generic[T]):
    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._values: dict[Hashable, T] = {}  # the longest unused first

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        with self._lock:
            if key in self._values:
                return self._values.setdefault(key, self._values.pop(key))
        return self.put(key, build())

    def put(self, key: Hashable, value: T) -> T:
        with self._lock:
            self._values[key] = value
            if len(self._values) > self._size:
                del self._values[next(iter(self._values))]
        return value


_states: _Recent[State] = _Recent(12)
_overviews: _Recent[pl.DataFrame | None] = _Recent(256)


def read_warm(selection: Selection, read: Callable[[Selection], T]) -> T:
    """`read` on the state in which these symbols were first seen as they are now."""
    newest = selection.state
    key = tuple(_basis(newest, symbol) for symbol in selection.symbols or ())
    if (state := _states.get(key, lambda: newest)) is not newest:
        try:
            return read(selection._replace(state=state))
        except StoreError:  # its other files were pruned
            _states.put(key, newest)
    return read(selection)


def overview(
    selection: Selection, symbol: str, interval: Interval, adjust: str, hours: str | None
) -> pl.DataFrame | None:
    """A symbol's whole history in days or longer, which takes folding years of minutes.

    None where some of it cannot be derived, though the rest may be.
    """

    def fold() -> pl.DataFrame | None:
        whole = selection._replace(symbols=[symbol], span=Span())
        try:
            bars = bar_query(whole, interval, adjust, hours).read()
        except UsageError:
            return None
        # A copy, since a slice would keep a whole segment of the store in memory.
        return bars[list(Shape.bars(interval).schema)][pl.int_range(len(bars), eager=True)]

    return _overviews.get((_basis(selection.state, symbol), interval, adjust, hours), fold)


@per_state
def _basis(state: State, symbol: str) -> Hashable:
    """All that a symbol's bars depend on. A file's name is unique, and its content fixed."""
    key = state.instruments.key_of[symbol]
    files = tuple(
        (first, last, *state.table(shape.table).overlapping(first, last + 1, [key]))
        for shape, (first, last) in extents_of(state, symbol).items()
    )
    tables = map(state.frame, ("instruments", "series", "actions"))
    facts = repr([rows.filter(rows["instrument"] == key).rows() for rows in tables])
    return str(state.folder), files, facts
