"""Adjusted bars that continue a series which was adjusted before its latest split."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from tickloft.errors import ConflictError
from tickloft.market.actions import SMALL_SPLITS, STEP_DAYS, shows_step
from tickloft.market.intervals import DAY_NS
from tickloft.market.schema import Shape
from tickloft.sources.feed import SOURCE
from tickloft.store.state import State
from tickloft.write.spool import Rows


def stale_conflicts(
    state: State,
    shape: Shape,
    rows: Rows,
    spans: pl.DataFrame,
    actions: pl.DataFrame | None,
    names: Sequence[str],
) -> dict[int, Exception]:
    """Inputs that hold a split which the stored bars just before them plainly do not."""
    stored = state.frame("actions").filter(pl.col("kind") == "split")
    splits = stored.select("ex_date", symbol="instrument", split="amount")
    if actions is not None:
        splits = pl.concat([splits, actions.select(splits.columns).cast(splits.schema)])
    splits = splits.filter(pl.col("split") > 0).unique(["symbol", "ex_date"], keep="last")
    per_day = DAY_NS // shape.unit_ns
    ex_stamp = pl.col("ex_date").cast(pl.Int64) * per_day
    spans = spans.join(state.series(shape).select(symbol="instrument"), "symbol", "semi")
    near = ex_stamp.is_between(pl.col("first") - STEP_DAYS * per_day, "last")
    table = state.table(shape.table)
    failures: dict[int, Exception] = {}
    suspects = spans.join(splits, "symbol").filter(near).partition_by(SOURCE, "symbol")
    for held in suspects if "close" in rows.schema else ():
        source, symbol, first = held.select(SOURCE, "symbol", "first").row(0)
        earlier = table.scan(first - STEP_DAYS * per_day, first, [symbol]).drop_nulls("close")
        earlier = earlier.top_k(1, by="time").select(
            stamp=pl.col("time").to_physical(), before="close"
        )
        later = rows.take(first, first + 1).filter(pl.col("symbol") == pl.lit(symbol))
        split, before, after = pl.col("split").product(), pl.first("before"), pl.first("close")
        held = held.join(table.collect(earlier), how="cross").filter(ex_stamp > pl.col("stamp"))
        held = held.join(later.select("close"), how="cross")
        jumps = (
            ~split.is_between(*SMALL_SPLITS)
            & (before / after > 0)
            & shows_step(before, after, split)
        )
        if len(held) and held.select(jumps).item():
            failures[source] = ConflictError(
                f"{names[source]}: its prices are adjusted for {symbol}'s split of "
                f"{held['ex_date'].max()!s}, but the stored ones before them are on an older "
                "basis; import the whole history again with --replace"
            )
    return failures
