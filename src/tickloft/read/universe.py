"""The symbols that traded on a day, chosen by what was known then."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import date

import numpy as np
import polars as pl

from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY
from tickloft.market.schema import QUOTES, Shape
from tickloft.market.spans import Bound, Span, day_from_number, day_number
from tickloft.read.bars import bar_query
from tickloft.read.derive import trading_days
from tickloft.read.routes import lines_up
from tickloft.read.selection import Selection
from tickloft.store.cache import Cache
from tickloft.store.state import State

_LONGEST_CLOSURE = 10  # days


def find_universe(
    state: State,
    cache: Cache,
    on: date | None,
    wanted: Mapping[str, str | Iterable[str]],
    top: int | None,
    lookback: int,
) -> list[str]:
    """`wanted` maps columns of `instruments` to the values allowed."""
    known = _with_daily_bars(state)
    for column, allowed in wanted.items():
        values = [allowed] if isinstance(allowed, str) else list(allowed)
        if column == "tags":
            known = known.filter(pl.col(column).list.eval(pl.element().is_in(values)).list.any())
        elif column == "currency":  # GBp is pence
            known = known.filter(pl.col(column).is_in(values))
        else:
            known = known.filter(pl.col(column).str.to_lowercase().is_in([*map(str.lower, values)]))
    if known.is_empty():
        return []
    newest = _newest_day(state, known)
    day = day_number(on) if on else newest
    today = day_from_number(day)
    days = max(lookback if top else 0, _LONGEST_CLOSURE)
    span = Span(Bound(day - days), Bound(day))
    symbols = None if len(known) == len(state.instruments.frame) else sorted(known["symbol"])
    bars = bar_query(Selection(state, cache, symbols, span), DAY).read()
    stamp = pl.col("time").cast(pl.Int64)
    # The day's own volume is not known until it ends, when a choice for that day comes too late.
    past = stamp.is_between(day - lookback, day - bool(on))
    traded = bars.group_by(pl.col("symbol").cast(pl.String)).agg(
        last=stamp.max(), dollars=(pl.col("close") * pl.col("volume")).abs().filter(past).sum()
    )
    sessions = {}
    for name in known["calendar"].drop_nulls().unique():
        held = get_calendar(name).days
        if held[0] <= min(day, newest) <= held[-1]:
            sessions[name] = int(held[held.searchsorted(min(day, newest), "right") - 1])
    session = pl.col("calendar").replace_strict(sessions, default=None, return_dtype=pl.Int64)
    members = known.join(traded, on="symbol").filter(
        pl.col("last") >= session.fill_null(pl.max("last").over("calendar", "exchange")),
        pl.col("last") >= day - _LONGEST_CLOSURE,
        pl.col("listed").fill_null(today) <= today,
        pl.col("delisted").fill_null(today) >= today,
    )
    if top is None:
        return sorted(members["symbol"])
    return members.sort("dollars", "symbol", descending=[True, False])["symbol"].head(top).to_list()


def _sources(state: State) -> list[Shape]:
    return [shape for shape in state.shapes if shape != QUOTES and lines_up(shape, DAY)]


def _with_daily_bars(state: State) -> pl.DataFrame:
    """The instruments whose daily bars are stored or can be derived."""
    series, key = state.frame("series"), pl.col("instrument")
    daily = state.series(Shape.bars(DAY))["instrument"]
    finer = series.filter(pl.col("stored_in").is_in([shape.table for shape in _sources(state)]))
    derived = key.is_in(finer["instrument"].implode()) & pl.col("calendar").is_not_null()
    return state.instruments.frame.filter(key.is_in(daily.implode()) | derived)


def _newest_day(state: State, known: pl.DataFrame) -> int:
    """The last day on which any of these instruments has a row."""
    keys, newest = sorted(known["instrument"]), []
    calendar = get_calendar(str(known["calendar"].drop_nulls().first() or "24/7"))
    for shape in _sources(state):
        table, found = state.table(shape.table), None
        for file in sorted(table.overlapping(keys=keys), key=lambda file: -file.last):
            if found is not None and file.last <= found:
                break
            last = table.scan(keys=keys, files=[file]).select(pl.max("time").to_physical())
            if (stamp := table.collect(last).item()) is not None:
                found = stamp if found is None else max(found, stamp)
        if found is not None:
            newest += trading_days(np.array([found]), shape, calendar).tolist()
    return int(max(newest))
