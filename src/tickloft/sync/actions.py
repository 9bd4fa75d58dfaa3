"""Withdrawing the actions that a vendor reported once and no longer does."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from tickloft.market.schema import INSTRUMENT
from tickloft.sources.feed import SOURCE
from tickloft.sources.vendors.replies import ACTIONS
from tickloft.sync.fetch.deliveries import Delivery
from tickloft.write.adjusted.actions import stored_actions
from tickloft.write.writer import Writer

_KEY = ["instrument", "ex_date", "kind"]


def actions_of(inputs: Sequence[Sequence[Delivery]]) -> pl.DataFrame:
    """The deliveries' actions in the form of `Feed.actions`. SOURCE indexes `inputs`."""
    rows = [
        (source, delivery.name, *action)
        for source, deliveries in enumerate(inputs)
        for delivery in deliveries
        if delivery.actions is not None and delivery.actions.height
        for action in delivery.actions.iter_rows()
    ]
    return pl.DataFrame(rows, {SOURCE: pl.UInt32(), "symbol": pl.String(), **ACTIONS}, orient="row")


def withdraw(writer: Writer, vendor: str, deliveries: Sequence[Delivery]) -> None:
    """Drop the vendor's stored actions that these deliveries should list, and do not.

    Where a delivery replaces bars, their dividends are dropped too, as it lists them again. Left in
    place, they would be rescaled with the older bars.
    """
    spans = pl.DataFrame(
        [
            (
                each.name,
                each.dataset,
                *each.action_days,
                *(each.replaces or (None, None)),
                each.size,
            )
            for each in deliveries
            if each.action_days
        ],
        {
            **dict.fromkeys(("symbol", "dataset"), pl.String),
            **dict.fromkeys(("first", "last", "first_replaced", "last_replaced"), pl.Date),
            "bars": pl.Int64,
        },
        orient="row",
    )
    state = writer.pending.state
    if spans.is_empty() or state.frame("actions").is_empty():
        return
    reported = (
        _keyed(writer, actions_of([deliveries]).drop(SOURCE, "currency"))
        .unpivot(index=["instrument", "ex_date"], variable_name="kind")
        .drop_nulls("value")
    )
    kinds = reported.select("instrument", "kind").unique().with_columns(has_others=True)
    replaced = pl.col("ex_date").is_between("first_replaced", "last_replaced") & (
        (pl.col("kind") == "dividend") & (pl.col("came_with") == pl.col("dataset"))
    )
    withdrawn = (
        stored_actions(state)
        .filter(pl.col("vendor") == pl.lit(vendor), pl.col("fixed").ne_missing(True))
        .join(_keyed(writer, spans), "instrument")
        .join(kinds, ["instrument", "kind"], "left")
        # An empty reply proves nothing: it is also what a dropped ticker gets.
        .filter(
            pl.col("ex_date").is_between("first", "last"),
            (pl.col("bars") > 0) | pl.col("has_others"),
        )
        .join(reported, _KEY, "left")
        .filter(pl.col("value").is_null() | replaced)
    )
    if len(withdrawn):
        kept = state.frame("actions").join(withdrawn, _KEY, "anti", maintain_order="left")
        writer.pending.put("actions", kept)


def _keyed(writer: Writer, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with a column `instrument` of keys, in place of their tickers."""
    return writer.keys().assign(rows, dated_by=None).rename({INSTRUMENT: "instrument"})
