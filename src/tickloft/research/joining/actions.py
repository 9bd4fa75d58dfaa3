"""Corporate actions, in the units of the prices that they are shown beside."""

from __future__ import annotations

from collections.abc import Mapping

import polars as pl

from tickloft.read.adjust.steps import Actions
from tickloft.store.state import State


def actions_beside(state: State, bases: Mapping[str, str]) -> pl.DataFrame:
    """The actions, with each dividend adjusted for the same splits as its symbol's prices.

    `bases` has the basis of each symbol's prices, which is raw by default. The column `in_prices`
    says whether they hold the action already.
    """
    basis = pl.col("symbol").replace_strict(bases, default="raw", return_dtype=pl.String)
    is_split, amount = pl.col("kind") == "split", pl.col("amount")
    stored = Actions.of(state).frame.with_columns(prices=basis)
    splits = stored.filter(is_split).select("symbol", split_day="day", ratio="amount")
    later = (
        stored.filter(pl.col("kind") == "dividend")
        .join(splits, "symbol")
        .filter(pl.col("split_day") > pl.col("day"))
        # An adjusted dividend holds no split from after the day up to which it is adjusted.
        .filter((pl.col("split_day") <= pl.col("adjusted_to").cast(pl.Int64)).fill_null(True))
        .sort("split_day")
        .group_by("action")
        .agg(later=pl.col("ratio").product())
    )
    # If the dividend is adjusted for later splits and the prices are not, multiply it by those
    # splits. In the opposite case, divide it.
    prices_adjusted = (pl.col("prices") != "raw").cast(pl.Int8)
    power = (pl.col("basis") == "splits").cast(pl.Int8) - prices_adjusted
    return stored.join(later, "action", "left").with_columns(
        ex_date=pl.col("day").cast(pl.Date),
        amount=amount * pl.col("later").fill_null(1).pow(power).fill_null(1),
        in_prices=(pl.col("prices") == "all") | (is_split & (pl.col("prices") == "splits")),
    )
