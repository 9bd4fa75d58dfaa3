"""How much a store holds, and where its history has holes."""

from __future__ import annotations

import polars as pl

from tickloft.audit.gaps import NOT_FETCHED, find_gaps
from tickloft.market.intervals import DAY
from tickloft.market.schema import Shape
from tickloft.market.spans import Span
from tickloft.read.selection import Selection
from tickloft.store.cache.folder import Cache
from tickloft.store.state import State, per_state
from tickloft.views.spans import holes_between_series, series_spans, with_spans

_TABLES = {
    "table": pl.String(),
    **dict.fromkeys(["series", "rows", "bytes"], pl.Int64()),
    **dict.fromkeys(["first", "last"], pl.Date()),
}
_CELLS = 400  # gaps closer than this share of the whole span are drawn as one


def table_sizes(state: State) -> pl.DataFrame:
    """Each table of time series, from the statistics of its files. Days are UTC."""
    rows = []
    for shape in state.shapes:
        if files := state.table(shape.table).files:
            ends = pl.Series([min(f.first for f in files), max(f.last for f in files)])
            sizes = sum(file.rows for file in files), sum(file.size for file in files)
            days = ends.cast(shape.time_type).cast(pl.Date)
            rows.append((shape.table, len(state.series(shape)), *sizes, *days))
    return pl.DataFrame(rows, _TABLES, orient="row")


def coverage_map(selection: Selection) -> pl.DataFrame:
    """Each symbol's first and last day in any series, and its `gaps`. The worst come first.

    `missing` counts sessions, and `missing_bars` the holes in series of other intervals than 1d.
    The latter is null where no calendar says which intraday bars to expect.
    """
    # The whole map is dear, so it follows versions and not live rows, once there is a version.
    if selection.symbols is None and selection.state.committed.version.number:
        return _whole_map(selection.state.committed, selection.cache)
    return _map(selection)


@per_state
def _whole_map(state: State, cache: Cache) -> pl.DataFrame:
    return _map(Selection(state, cache, None, Span()))


def _map(selection: Selection) -> pl.DataFrame:
    state, gaps = selection.state, _gaps(selection)
    start, daily = pl.col("start").to_physical(), pl.col("interval") == str(DAY)
    cell = (start - start.min()) * _CELLS // (start.max() - start.min() + 1)
    drawn = (
        gaps.group_by("symbol", "interval", "reason", cell=cell, maintain_order=True)
        .agg(pl.min("start"), pl.max("end"), pl.sum("missing"))
        .group_by("symbol")
        .agg(
            pl.col("missing").filter(daily).sum(),
            gaps=pl.struct("start", "end", "reason", "missing", "interval"),
            missing_bars=pl.col("missing").filter(~daily).sum(),
        )
    )
    spans = with_spans(state).drop_nulls("last")
    if selection.symbols is not None:
        spans = spans.filter(pl.col("symbol").is_in(selection.symbols))
    counts, bars = pl.col("missing", "missing_bars"), pl.col("missing_bars")
    timed = [shape.table for shape in state.shapes if shape.interval and not shape.dated]
    intraday = series_spans(state).filter(pl.col("table").is_in(timed))["symbol"]
    unknown = (
        pl.col("symbol").is_in(intraday.implode()) & pl.col("calendar").is_null() & (bars == 0)
    )
    return (
        spans.select("symbol", "calendar", pl.col("first", "last").cast(pl.Date))
        .join(drawn, "symbol", "full", coalesce=True)
        .with_columns(counts.fill_null(0), pl.col("gaps").fill_null([]))
        .sort("missing", "missing_bars", "symbol", descending=[True, True, False])
        .with_columns(pl.when(~unknown).then(bars))
        .with_columns(has_calendar=pl.col("calendar").is_not_null())
        .drop("calendar")
    )


def _gaps(selection: Selection) -> pl.DataFrame:
    """The gaps within each series of bars and between series, with their ends as dates."""
    state, daily = selection.state, Shape.bars(DAY)
    sessions = find_gaps(selection, daily)
    between = holes_between_series(state, selection.symbols)
    # A hole that a sync has asked a vendor for is already in `sessions`, with its reason.
    known = between.join(sessions, "symbol", suffix="_known").filter(
        pl.col("start_known") <= pl.col("end"), pl.col("end_known") >= pl.col("start")
    )
    between = between.join(known, ["symbol", "start"], "anti")
    sessions = pl.concat(
        [sessions, between.with_columns(reason=pl.lit(NOT_FETCHED))], how="diagonal"
    )
    found = [sessions.with_columns(interval=pl.lit(str(DAY)))]
    for shape in state.shapes:
        if shape.interval and shape != daily:
            holes = find_gaps(selection, shape, derived=False, thin=set())
            days = pl.col("start", "end").cast(pl.Date)
            found.append(holes.with_columns(days, interval=pl.lit(str(shape.interval))))
    return pl.concat(found).sort("symbol", "start")
