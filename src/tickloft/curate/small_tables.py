"""What the small tables hold of an instrument, when its rows are moved or dropped."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date

import polars as pl

from tickloft.market.schema import Shape
from tickloft.store.catalog import DERIVED_PREFIXES
from tickloft.store.tables import OWN_PREFIX
from tickloft.store.transaction import Transaction

COVERAGE = "coverage"


def forget_coverage(
    pending: Transaction, days: Sequence[tuple[str, date, date]], dataset: str | None = None
) -> None:
    """Treat each key's days, both included, as never asked of a vendor."""
    spans = pending.state.frame(COVERAGE)
    if spans.is_empty():
        return
    schema = {"instrument": pl.String, "_first": pl.Date, "_last": pl.Date}
    cuts = pl.DataFrame(days, schema, orient="row")
    both = spans.join(cuts, on="instrument", how="left", maintain_order="left")
    start, end, first, last = (pl.col(name) for name in ("start", "end", "_first", "_last"))
    hit = ((start <= last) & (end >= first)).fill_null(False)
    if dataset:
        hit &= pl.col("dataset") == pl.lit(dataset)
    if both.filter(hit).is_empty():
        return
    parts = [
        both.filter(~hit),
        both.filter(hit, start < first).with_columns(end=first - pl.duration(days=1)),
        both.filter(hit, end > last).with_columns(start=last + pl.duration(days=1)),
    ]
    rest = pl.concat(parts).select(spans.columns)
    pending.put(COVERAGE, rest.sort("instrument", "dataset", "start"))


def keyed_tables(pending: Transaction) -> list[str]:
    """The small tables whose rows belong to an instrument."""
    state = pending.state
    return [
        name
        for name in state.names
        if not Shape.of_table(name)
        and not name.startswith((*DERIVED_PREFIXES, OWN_PREFIX))
        and "instrument" in state.frame(name).columns
    ]
