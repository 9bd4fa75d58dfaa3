"""Keeping stored dividends in step with daily bars that change their scale."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from tickloft.market.intervals import DAY
from tickloft.market.likeness import SAME_VENDOR
from tickloft.market.schema import Shape
from tickloft.store.state import State
from tickloft.write.staging import STAMP

_DAILY = Shape.bars(DAY)


def keep_dividend_yields(before: State, after: State, keys: Sequence[str]) -> State:
    """Keep the size of the dividends whose daily bars were replaced by ones on another scale.

    A split since the old download, listed or not, moves the last bar that old and new share. If
    the old bars were raw, an earlier split changes the scale too, and moves the first shared bar.
    """
    unsized = after.frame("actions").filter(pl.col("close").is_null(), kind="dividend")
    series = before.series(_DAILY).filter(
        pl.col("instrument").is_in(list(keys)), pl.col("basis").ne_missing("all")
    )
    basis_of = dict(series.join(unsized, "instrument", "semi").select("instrument", "basis").rows())
    if not basis_of:
        return after
    old, new = (
        table.collect(table.scan(keys=sorted(basis_of)).select("symbol", "time", "close"))
        for table in (before.table(_DAILY.table), after.table(_DAILY.table))
    )
    moves = old.join(new, ["symbol", "time"]).select(
        "symbol", day=STAMP, moved=pl.col("close_right") / pl.col("close")
    )
    moves = moves.filter(pl.col("moved") > 0, pl.col("moved").is_finite()).sort("day")
    ends = moves.group_by("symbol").agg(pl.last("day", "moved"), first=pl.first("moved"))
    for key, day, last, first in ends.rows():
        basis = basis_of[key] or "raw"
        if max(abs(last - 1), abs(first - 1) * (basis == "raw")) > SAME_VENDOR:
            after = with_dividend_closes(before, after, key, day, basis)
    return after


def with_dividend_closes(before: State, state: State, key: str, last_day: int, basis: str) -> State:
    """Give a key's dividends their ex-date's close, from the daily bars as they were `before`.

    A dividend and its close give a yield, which stays right when the bars are rescaled by a split
    that nobody has listed.
    """
    actions, table = before.frame("actions"), before.table(_DAILY.table)
    own = actions.filter(pl.col("ex_date").cast(pl.Int64) <= last_day, instrument=key)
    bars = table.collect(table.scan(keys=[key]).select("close", ex_date="time"))
    splits = pl.when((pl.col("kind") == "split") & (basis != "raw")).then("amount").otherwise(1.0)
    close = pl.col("close_of_bar") * pl.when(basis="raw").then("later").otherwise(1.0)
    closes = (
        own.sort("ex_date", pl.col("kind") != "split")
        .with_columns(later=splits.cum_prod(reverse=True))
        .filter(pl.col("basis").is_in(["raw", basis]), kind="dividend")
        .join(bars, "ex_date", suffix="_of_bar")
        .select("instrument", "ex_date", "kind", "basis", "amount", close=close)
    )
    actions, same = state.frame("actions"), closes.columns[:-1]
    closes = closes.join(actions.filter(pl.col("close").is_null()), same, "semi")
    return state.with_frame("actions", actions.update(closes, same))


def with_dividends_rescaled(state: State, shape: Shape, scales: pl.DataFrame) -> State:
    """Keep split-adjusted dividends in the unit of the rescaled bars that they came with."""
    shares = scales.filter(pl.col("_shares") != 1).select("_shares", "_day", instrument="symbol")
    if shares.is_empty():
        return state
    stored = state.frame("actions")
    # Any other source's dividends go with the daily series, which is what they are compared to.
    home = pl.col("came_with").fill_null("bars_1d") == shape.table
    due = (pl.col("kind") == "dividend") & (pl.col("basis") == "splits") & home
    divisor = pl.when(due).then("_shares").fill_null(1)
    day = pl.col("_day").cast(pl.Date)
    rescaled = stored.join(shares, "instrument", "left", maintain_order="left").with_columns(
        pl.col("amount", "close", "disputed") / divisor,
        # A null stands for today, and so stays.
        adjusted_to=pl.when(due, pl.col("adjusted_to") < day).then(day).otherwise("adjusted_to"),
    )
    return state.with_frame("actions", rescaled.select(stored.columns))
