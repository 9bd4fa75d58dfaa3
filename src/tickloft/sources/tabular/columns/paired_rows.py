"""Merging two rows of an input that are parts of one bar."""

from __future__ import annotations

import polars as pl

from tickloft.market.schema import PRICES
from tickloft.sources.feed import LINE, SOURCE
from tickloft.sources.tabular.table import UTC, WALL

Folded = tuple[pl.DataFrame, pl.Series]  # all rows, and the `SOURCE` of each merged one

_BAR = (SOURCE, "symbol", "time")
_PRICE_RULES = {
    "open": pl.col("open").drop_nulls().first(),
    "high": pl.max("high"),
    "low": pl.min("low"),
}


def _merge_pairs(
    rows: pl.DataFrame, paired: pl.Expr, order: str, rules: dict[str, pl.Expr]
) -> Folded:
    """A column that has no rule takes its last value, going by the column `order`."""
    rules = _PRICE_RULES | rules
    merged = (
        rows.filter(paired)
        .sort(order)
        .group_by(_BAR)
        .agg(
            rules.get(name, pl.col(name).drop_nulls().last()).alias(name)
            for name in rows.columns
            if name not in _BAR
        )
    )
    whole = pl.concat([rows.filter(~paired), merged.select(rows.columns).cast(rows.schema)])
    return whole.sort(SOURCE, LINE, maintain_order=True), merged[SOURCE]


def fold_auctions(rows: pl.DataFrame, amounts: list[str]) -> Folded:
    """Merge the bar that Asian vendors give the opening auction into the bar after it.

    `amounts` are the extra columns that are summed, such as turnover.
    """
    is_auction = pl.col(UTC) == pl.col("time").dt.epoch("ns")
    paired = (pl.len().over(_BAR) == 2) & (is_auction.sum().over(_BAR) == 1)
    rules: dict[str, pl.Expr] = {
        n: pl.when(pl.count(n) > 0).then(pl.sum(n)) for n in ("volume", "trades", *amounts)
    }
    if "volume" in rows:
        mean = (pl.col("vwap") * pl.col("volume")).sum() / pl.sum("volume")
        rules["vwap"] = pl.when(pl.count("vwap") == 2).then(mean).fill_nan(None)
    return _merge_pairs(rows, paired, UTC, rules)


def fold_live_rows(rows: pl.DataFrame) -> Folded:
    """Merge the row that Yahoo may give the latest day into that of its week or month."""
    paired = (
        (pl.col("time") == pl.col("time").max().over(SOURCE, "symbol"))
        & (pl.len().over(_BAR) == 2)
        & (pl.col(WALL).n_unique().over(_BAR) == 2)
    )
    pairs = rows.filter(paired)
    if pairs.is_empty() or not {*PRICES, "volume"} <= set(rows.columns):
        return rows, rows[SOURCE].clear()
    # Some time after the close, the period's row has caught up and holds the day already.
    close, high, low, volume = map(pl.col, ("close", "high", "low", "volume"))
    caught_up = (close.first() == close.last()) & (volume.first() >= volume.last())
    caught_up &= (high.first() >= high.last()) & (low.first() <= low.last())
    rules = {
        "volume": pl.when(caught_up).then(volume.first()).otherwise(volume.sum()),
        "dividend": pl.max("dividend"),
        "split": pl.max("split"),
    }
    return _merge_pairs(rows, paired, WALL, rules)
