"""The days that each symbol's series span, and whether they still keep up with their market."""

from __future__ import annotations

from datetime import date
from typing import cast

import numpy as np
import polars as pl

from tickloft.market.calendars import Ints, get_calendar
from tickloft.market.intervals import DAY, DAY_NS
from tickloft.read.as_of.timing import stored_days
from tickloft.read.futures.continuous import continuous_among, with_contracts
from tickloft.store.state import State, per_state
from tickloft.views.search import listed

_SPANS = {"symbol": pl.String(), "table": pl.String(), "first": pl.Int64(), "last": pl.Int64()}
# A market may be shut this long while others trade, as over the Chinese New Year.
LONGEST_REST_DAYS = 10
_UNKNOWN_HOLIDAYS = 2  # weekdays in a row on which a market without a calendar may be shut


@per_state
def series_spans(state: State) -> pl.DataFrame:
    """Symbol, table, and the numbers of the first and last trading day of each series of prices."""
    parts = [pl.DataFrame(schema=_SPANS)]
    for shape in state.traded_shapes:
        days = stored_days(state, (shape,)).rename({"instrument": "symbol"})
        parts.append(days.with_columns(table=pl.lit(shape.table)).select(*_SPANS))
    spans = state.instruments.show_tickers(pl.concat(parts, how="vertical_relaxed"))
    for name in continuous_among(state, list(state.instruments.key_of)):
        own = spans.filter(pl.col("symbol").is_in(with_contracts(state, [name]) or []))
        own = own.group_by("table").agg(pl.min("first"), pl.max("last"))
        spans = pl.concat([spans, own.with_columns(symbol=pl.lit(name)).select(*_SPANS)])
    return spans


@per_state
def with_spans(state: State) -> pl.DataFrame:
    """`listed`, with the `first` and `last` day of any prices and the day that is `due`.

    A symbol should have prices up to `due`: the last ended day that any symbol of its calendar
    has. If that whole market has fallen far behind, the store's `newest` day counts instead.
    """
    # Neither the end of a week or month, nor a mistyped year, may make other symbols look old.
    last, committed = pl.col("last"), state.version.instant
    periods = [shape.table for shape in state.shapes if shape.dated and shape.interval != DAY]
    real = last.filter(~pl.col("table").is_in(periods), last <= committed // DAY_NS + 1)
    spans = series_spans(state).group_by("symbol").agg(pl.min("first"), last.max(), real=real.max())
    known = listed(state).join(spans, "symbol", "left", maintain_order="left")
    ended = {
        name: _last_ended_session(name, committed)
        for name in known["calendar"].drop_nulls().unique()
    }
    over = pl.col("calendar").replace_strict(
        ended, default=committed // DAY_NS - 1, return_dtype=pl.Int64
    )
    newest = pl.coalesce(pl.max("real"), last.max())
    peers = pl.max("real").over(pl.coalesce("calendar", "exchange"))
    due = pl.when(newest - peers <= LONGEST_REST_DAYS).then(peers).otherwise(newest)
    return known.with_columns(newest=newest, due=pl.when(due > over).then(over).otherwise(due))


def _last_ended_session(calendar: str, instant: int) -> int:
    sessions = get_calendar(calendar)
    return int(sessions.days.take(sessions.closes.searchsorted(instant, "right") - 1, mode="clip"))


def _sessions_between(first: Ints, last: Ints, calendar: str | None) -> Ints:
    """How many sessions lie from each `first` to `last`. Without a calendar, weekdays count."""
    stop = np.maximum(last + 1, first)
    if calendar is None:
        return np.asarray(np.busday_count(first.astype("M8[D]"), stop.astype("M8[D]")), np.int64)
    days = get_calendar(calendar).days
    return days.searchsorted(stop) - days.searchsorted(first)


def count_sessions(rows: pl.DataFrame, first: pl.Expr, last: pl.Expr) -> pl.Series:
    """`_sessions_between` for each row, on its `calendar`. Zero where either day is null."""
    days = rows.select("calendar", first=first, last=last).with_row_index()
    counts = np.zeros(len(rows), np.int64)
    known = days.drop_nulls(["first", "last"])
    for (calendar,), own in known.partition_by("calendar", as_dict=True).items():
        edges = own["first"].to_numpy(), own["last"].to_numpy()
        counts[own["index"].to_numpy()] = _sessions_between(*edges, calendar)
    return pl.Series(counts)


def is_more_than_holidays(sessions: str) -> pl.Expr:
    """Whether a column of `count_sessions` shows a hole. Weekdays may include unknown holidays."""
    return pl.col(sessions) > pl.col("calendar").is_null().cast(pl.Int64) * _UNKNOWN_HOLIDAYS


def usual_day(days: pl.Series) -> date | None:
    """The day that most rows have, which a few symbols that run ahead or behind do not move."""
    return cast("date | None", days.drop_nulls().mode().max())


def holes_between_series(state: State, symbols: list[str] | None) -> pl.DataFrame:
    """Symbol, start, end and sessions `missing` where one series ends before the next begins."""
    spans = series_spans(state)
    if symbols is not None:
        spans = spans.filter(pl.col("symbol").is_in(symbols))
    reached = pl.col("last").cum_max().shift().over("symbol")
    holes = (
        spans.sort("symbol", "first")
        .select("symbol", start=reached + 1, end=pl.col("first") - 1)
        .filter(pl.col("start") <= pl.col("end"))
        .join(state.instruments.frame.select("symbol", "calendar"), "symbol")
    )
    missing = count_sessions(holes, pl.col("start"), pl.col("end"))
    days = pl.col("start", "end").cast(pl.Date)
    return holes.select("symbol", days, missing=missing).filter(pl.col("missing") > 0)
