"""How much a store holds, and where its daily history has holes."""

from __future__ import annotations

import polars as pl

from tickloft.audit.gaps import find_gaps
from tickloft.market.intervals import DAY
from tickloft.market.schema import Shape
from tickloft.read.contents import series_extents
from tickloft.read.selection import Selection
from tickloft.store.state import State

_TABLES = {
    "table": pl.String(),
    **dict.fromkeys(["series", "rows", "bytes"], pl.Int64()),
    **dict.fromkeys(["first", "last"], pl.Date()),
}
_SPANS = {"symbol": pl.String(), "first": pl.Date(), "last": pl.Date()}
_CELLS = 400  # gaps closer than this share of the whole span are drawn as one


def table_sizes(state: State) -> pl.DataFrame:
    """Each table of time series, from what its files say of themselves. Days are UTC."""
    rows = []
    for shape in state.shapes:
        if files := state.table(shape.table).files:
            ends = pl.Series([min(f.first for f in files), max(f.last for f in files)])
            sizes = sum(file.rows for file in files), sum(file.size for file in files)
            days = ends.cast(shape.time_type).cast(pl.Date)
            rows.append((shape.table, len(state.series(shape)), *sizes, *days))
    return pl.DataFrame(rows, _TABLES, orient="row")


def coverage_map(selection: Selection) -> pl.DataFrame:
    """Symbol, first and last day, sessions `missing`, and their `gaps`. The worst come first."""
    gaps, spans = find_gaps(selection, Shape.bars(DAY)), _spans(selection)
    start = pl.col("start").to_physical()
    cell = (start - start.min()) * _CELLS // (start.max() - start.min() + 1)
    drawn = (
        gaps.group_by("symbol", "reason", cell=cell, maintain_order=True)
        .agg(pl.min("start"), pl.max("end"), pl.sum("missing"))
        .group_by("symbol")
        .agg(pl.sum("missing"), gaps=pl.struct("start", "end", "reason", "missing"))
    )
    return (
        spans.join(drawn, "symbol", "full", coalesce=True)
        .with_columns(pl.col("missing").fill_null(0), pl.col("gaps").fill_null([]))
        .sort("missing", "symbol", descending=[True, False])
    )


def _spans(selection: Selection) -> pl.DataFrame:
    """Each symbol's first and last day in its daily bars or, without any, its other bars."""
    state, found = selection.state, pl.DataFrame(schema=_SPANS)
    waiting = set(state.instruments.keys(selection.symbols) or ())
    for shape in sorted(state.shapes, key=lambda shape: shape.interval != DAY):
        if shape.interval and waiting:
            extents = series_extents(state, shape, sorted(waiting))
            found = pl.concat([found, extents.select(*_SPANS).cast(found.schema)])
            waiting -= set(extents["symbol"])
    return state.instruments.show_tickers(found)
