"""Corporate actions: their kinds, the columns they scale, and how they show in prices."""

from __future__ import annotations

import polars as pl

from tickloft.market.schema import PRICES

# The kinds of action, each with the amount that means that nothing happened.
NO_ACTION = {"split": 1.0, "dividend": 0.0, "factor": 1.0}
# A split within this range can hide in an ordinary day's move.
SMALL_SPLITS = (0.8, 1.25)
# Two bars can show a split only if they are at most this many days apart. Over a longer gap, prices
# may drift as far as a split moves them.
STEP_DAYS = 35
# Sources date one dividend up to two sessions apart, and a weekend may lie between.
DIVIDEND_SLIP_DAYS = 4
SCALED_PRICES = (*PRICES, "vwap")


def price_columns(sampled: bool = False) -> tuple[str, ...]:
    """The columns that adjustment and currency conversion scale.

    Bars that are built from `sampled` prices also have a mean and a standard deviation.
    """
    return (*SCALED_PRICES, "mean", "std") if sampled else SCALED_PRICES


def changes_nothing() -> pl.Expr:
    """Whether a row of `actions` changes nothing. A fix stores such a row to cancel an action."""
    return pl.col("amount") == (pl.col("kind") != "dividend").cast(pl.Float64)


def shows_step(before: pl.Expr, after: pl.Expr, split: pl.Expr) -> pl.Expr:
    """Whether a price moved at least half as far as a split would move it, in logarithms."""
    return (before / after).log() / split.log() >= 0.5


def nearest_split(ratio: float, tolerance: float) -> float | None:
    """The usual split, such as 4, 3/2 or 1/10, within a relative `tolerance` of `ratio`."""
    larger = max(ratio, 1 / ratio)
    for old in (1, 2, 3, 4, 5):
        new = round(larger * old)
        if new > old and (old == 1 or new <= 25) and abs(new / old / larger - 1) <= tolerance:
            return new / old if ratio > 1 else old / new
    return None
