"""Letting open pages share one reading of the recorders' logs.

While rows stream in, every read would otherwise build a state of its own, and remember nothing.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import polars as pl

from tickloft.market.futures import RollRule
from tickloft.read.selection import Selection
from tickloft.store.state import State, per_state
from tickloft.store.store import LiveRows, Store

_SHARED_SECONDS = 0.25  # between readings, so that the server leaves the recorder time to work
_WATCHED_SECONDS = 3  # a symbol that no page has asked for since is no longer worked out
# Set for the dashboard's own requests. Any other read sees every row that was accepted before it.
may_lag: ContextVar[bool] = ContextVar("may_lag", default=False)


class Paced:
    """Live rows that a read which `may_lag` gets as they were a moment ago."""

    def __init__(self, live: LiveRows) -> None:
        self._live, self.fold = live, live.fold
        self._lock = threading.Lock()
        self._shared: State | None = None
        self._until = 0.0

    def newest(self, store: Store) -> State:
        if not may_lag.get():
            return self._live.newest(store)
        with self._lock:
            state = self._shared
            if (
                not state
                or time.monotonic() > self._until
                or state.committed is not store.committed()
            ):
                state = self._shared = self._live.newest(store)
                self._until = time.monotonic() + _SHARED_SECONDS
            return state

    @property
    def seconds_left(self) -> float:
        """How long pages will go on getting the same rows, so that none asks again in vain."""
        return max(self._until - time.monotonic(), 0)


def pace(store: Store) -> Paced:
    """Have the pages that are served from this store share their readings of its logs."""
    assert store.live
    if not isinstance(store.live, Paced):
        store.live = Paced(store.live)
    return store.live


def pulse(state: State, symbols: list[str]) -> dict[str, Any]:
    """What a page polls: the version, and how many live rows all and these symbols have."""
    recorded = sum(state.unfolded.values())
    own = (recorded if RollRule.of(one) else state.unfolded.get(one, 0) for one in symbols)
    return {
        "version": state.version.number,
        "first": state.instruments.frame["symbol"].min(),
        "recorded": recorded,
        "charted": sum(own),
    }


@per_state
def _watched(state: State) -> tuple[threading.Lock, dict[str, float]]:
    """When a page last asked for each symbol."""
    return threading.Lock(), {}


@per_state
def _worked_out(state: State) -> dict[str, tuple[set[str], pl.DataFrame]]:
    return {}


def for_all_pages(
    selection: Selection, name: str, work: Callable[[Selection], pl.DataFrame]
) -> pl.DataFrame:
    """The rows that `work` gives. Pages share one call, since ten symbols cost what one does."""
    state, own, now = selection.state, selection.symbols, time.monotonic()
    if not may_lag.get() or not state.unfolded or own is None:
        return work(selection)
    (lock, asked), done = _watched(state.committed), _worked_out(state)
    with lock:
        asked |= dict.fromkeys(own, now)
        if name not in done or not done[name][0].issuperset(own):
            watched = {symbol for symbol, when in asked.items() if now - when < _WATCHED_SECONDS}
            done[name] = watched, work(selection._replace(symbols=sorted(watched)))
        return done[name][1].filter(pl.col("symbol").is_in(own))
