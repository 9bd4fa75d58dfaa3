"""Putting suspect bars into words. Each function adds `detail`, and may drop false alarms."""

from __future__ import annotations

import polars as pl

from tickloft.audit.findings import WEIGHT
from tickloft.market.schema import PRICES


def price(column: str) -> pl.Expr:
    return pl.col(column).round_sig_figs(7).cast(pl.String).str.strip_suffix(".0")


def impossible(bars: pl.DataFrame) -> pl.DataFrame:
    high, low = pl.col("high"), pl.col("low")
    top, bottom = pl.max_horizontal(PRICES), pl.min_horizontal(PRICES)
    causes = [pl.when(high < low).then("high " + price("high") + " is below low " + price("low"))]
    for name in ("open", "close"):
        value = f"{name} " + price(name)
        causes.append(pl.when(pl.col(name) > high).then(value + " is above high " + price("high")))
        causes.append(pl.when(pl.col(name) < low).then(value + " is below low " + price("low")))
    return bars.with_columns(
        (pl.max_horizontal(top - high, low - bottom) / top.abs()).alias(WEIGHT),
        detail=pl.coalesce(*causes, "volume is " + price("volume")),
    )


def stretched(bars: pl.DataFrame) -> pl.DataFrame:
    detail = "low " + price("low") + " and high " + price("high") + " in one bar"
    return bars.with_columns(detail=detail)


def incomplete(runs: pl.DataFrame) -> pl.DataFrame:
    """Name the missing prices, except those that a series never has.

    `code` has a bit for each price that a run lacks, and `has` a bit for each price found anywhere
    in its series.
    """
    lacking = pl.col("code") & pl.col("has")
    names = (pl.when(lacking & 1 << bit > 0).then(pl.lit(name)) for bit, name in enumerate(PRICES))
    detail = "no " + pl.concat_str(names, separator=", ", ignore_nulls=True)
    return runs.filter(lacking > 0).with_columns(detail=detail)


def stale(repeats: pl.DataFrame, shortest: int) -> pl.DataFrame:
    """Keep the long runs of repeated bars, counting the bar that they repeat as their first."""
    runs = repeats.with_columns(pl.col("bars") + 1, time="time_before")
    detail = pl.format("{} identical bars at {}", "bars", price("level"))
    return runs.filter(pl.col("bars") >= shortest).with_columns(detail=detail)


def unlisted(runs: pl.DataFrame) -> pl.DataFrame:
    early = pl.when(pl.col("code") == 1).then(pl.format("listed on {}", "listed"))
    return runs.with_columns(detail=early.otherwise(pl.format("delisted on {}", "delisted")))


def closed(runs: pl.DataFrame) -> pl.DataFrame:
    return runs.with_columns(detail=pl.format("{} was closed", "calendar"))


def zero_low(runs: pl.DataFrame) -> pl.DataFrame:
    return runs.with_columns(detail="low 0, and close " + price("close"))
