"""Remembering the figures of many symbols, for sorting, scrolling and other pages."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import polars as pl

from tickloft.read.futures.continuous import continuous_among, with_contracts
from tickloft.read.selection import Selection
from tickloft.store.state import State, per_state

_KEPT = 64  # figures of one version; each is a few numbers a symbol


@dataclass
class _Figure:
    rows: pl.DataFrame | None = None
    # For each symbol that was worked out, how many rows recorders had added to it by then.
    recorded: dict[str, int] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


@per_state
def _figures(state: State) -> Callable[[str], _Figure]:
    return lru_cache(_KEPT)(lambda name: _Figure())


def _recorded_rows(state: State, symbols: list[str]) -> dict[str, int]:
    """How many rows recorders have added to each symbol since the state's version."""
    counts = {symbol: state.unfolded.get(symbol, 0) for symbol in symbols}
    for name in continuous_among(state, symbols):
        counts[name] = sum(
            state.unfolded.get(one, 0) for one in with_contracts(state, [name]) or ()
        )
    return counts


def by_symbol(
    everything: Selection, symbols: pl.Series, name: str, work: Callable[[Selection], pl.DataFrame]
) -> pl.DataFrame:
    """The rows that `work` gives for these symbols.

    It is asked only for the symbols that are new, or that have had live rows since it last was.
    """
    figure = _figures(everything.state.committed)(name)
    counts, symbol = _recorded_rows(everything.state, symbols.to_list()), pl.col("symbol")
    with figure.lock:
        due = sorted(one for one, count in counts.items() if figure.recorded.get(one, -1) < count)
        if figure.rows is None or due:
            kept = [] if figure.rows is None else [figure.rows.filter(~symbol.is_in(due))]
            fresh = work(everything._replace(symbols=due))
            figure.rows = pl.concat([*kept, fresh], how="vertical_relaxed", rechunk=True)
            figure.recorded |= {one: counts[one] for one in due}
        return figure.rows.filter(symbol.is_in(symbols.implode()))
