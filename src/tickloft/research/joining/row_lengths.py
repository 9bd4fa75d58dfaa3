"""Telling which bars a join's rows are, when the caller does not say."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import polars as pl

from tickloft.errors import Answer, UsageError
from tickloft.kernels.columns import as_rows
from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import run_starts
from tickloft.market.calendars import Ints
from tickloft.market.intervals import DAY, DAY_NS, SECOND_NS, Interval
from tickloft.market.schema import Shape
from tickloft.market.spans import Span
from tickloft.read.selection import Selection, StoredQuery
from tickloft.store.cache.folder import Cache
from tickloft.store.state import State


def joined_as_bars(
    state: State,
    cache: Cache,
    keys: pl.DataFrame,
    join: Callable[[Interval | None], pl.DataFrame],
    *,
    has_close: bool,
) -> pl.DataFrame:
    """`join` with the interval of the stored series that the rows are, if they are one.

    Rows that may be bars, or may be plain days or instants, are a question where that matters.
    """
    sure, possible = _lengths(state, cache, keys, has_close=has_close)
    found = join(sure)
    if any(not join(length).equals(found) for length in possible):
        dated = keys.schema["time"] == pl.Date
        plain = "Days" if dated else "Instants", {"interval": "1d" if dated else "ticks"}
        raise UsageError(
            "these rows may be bars, which also see what became known between their start and end",
            choices=[
                *(Answer(f"Bars of {length}", {"interval": str(length)}) for length in possible),
                Answer(*plain),
            ],
        )
    return found


def _lengths(
    state: State, cache: Cache, keys: pl.DataFrame, *, has_close: bool
) -> tuple[Interval | None, list[Interval]]:
    """The stored interval of which the rows are every bar, or else the intervals they may have."""
    dated = keys.schema["time"] == pl.Date
    shapes = [s for s in state.shapes if s.interval not in (None, DAY) and s.dated == dated]
    if keys.is_empty() or "symbol" not in keys.schema or not (shapes or (dated and has_close)):
        return None, []
    times = keys["time"][as_rows(run_starts(keys["time"]))]
    instants = np.unique(times.dt.epoch("ns").to_numpy())
    if (instants % SECOND_NS).any():
        return None, []
    possible, is_held = _periods(instants // DAY_NS) if dated and has_close else [], False
    for shape in shapes:
        assert shape.interval
        stored = _stored_keys(state, cache, shape, keys)
        own = keys.select(pl.col("time").cast(shape.time_type), "symbol").unique()
        shared = len(own.join(stored, ["time", "symbol"], "semi"))
        # A single stamp may start a bar of any length, so it proves nothing.
        if shared == len(own) == len(stored) and len(instants) > 1 and (has_close or not dated):
            return shape.interval, []
        is_held |= shared > 0
        if shared == len(own) and not dated:
            possible.append(shape.interval)
    gap = int(np.diff(instants).min(initial=DAY_NS))
    if is_held and gap < DAY_NS:  # longer bars are derived from the stored ones
        possible.insert(0, Interval.of_seconds(gap // SECOND_NS))
    return None, list(dict.fromkeys(possible))


def _periods(days: Ints) -> list[Interval]:
    """A week or a month, if there are several days and each begins one."""
    fitting = (Interval(1, unit) for unit in ("w", "mo") if len(days) > 1)
    return [length for length in fitting if (period_starts(days, length, 0, None) == days).all()]


def _stored_keys(state: State, cache: Cache, shape: Shape, keys: pl.DataFrame) -> pl.DataFrame:
    """Time and symbol of these symbols' stored bars, from the rows' first time to their last."""
    known = state.instruments.key_of
    symbols = sorted(symbol for symbol in keys["symbol"].unique() if symbol in known)
    span = Span.parse(*keys.select(first=pl.min("time"), last=pl.max("time")).row(0))
    return StoredQuery(Selection(state, cache, symbols, span), shape, ()).read()
