"""The arithmetic of adjustment."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import polars as pl

from tickloft.kernels.order import Integers, is_sorted, stable_order
from tickloft.market.actions import SCALED_PRICES

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Floats = NDArray[np.float64]

Number = TypeVar("Number", float, pl.Expr)

# Two threads that make many short NumPy calls spend their time handing the GIL back and forth, so
# this lock has them take turns.
_WALKING = threading.Lock()


def cumulate(
    owners: Integers,
    stamps: Integers,
    step_owners: Integers,
    cuts: Integers,
    steps: Floats,
    count: int,
    combine: np.ufunc = np.multiply,
) -> Floats:
    """For each row, the product of its owner's steps whose cut lies after the row's stamp.

    Owners lie below `count`, and `cuts` ascend. Steps are multiplied newest first, so a row's
    product is the same to the last bit whichever other rows are given. With `np.add` as
    `combine`, it is their sum.
    """
    if not is_sorted(stamps):
        order = stable_order(stamps)
        products = np.empty(len(stamps))
        products[order] = cumulate(
            owners.take(order), stamps.take(order), step_owners, cuts, steps, count, combine
        )
        return products
    products = np.empty(len(stamps))
    running = np.full(count, float(combine.identity))
    reach = stamps.searchsorted(cuts.astype(stamps.dtype))  # how many rows lie before each cut
    reach, step_owners, steps = reach[::-1], step_owners[::-1].copy(), steps[::-1].copy()
    lasts = np.flatnonzero(reach != np.append(reach[1:], 0)[: len(reach)])
    row, step = len(stamps), 0
    with _WALKING:
        for last, rows in zip((lasts + 1).tolist(), reach[lasts].tolist(), strict=True):
            running.take(owners[rows:row], out=products[rows:row], mode="clip")
            combine.at(running, step_owners[step:last], steps[step:last])
            row, step = rows, last
    running.take(owners[:row], out=products[:row], mode="clip")
    return products


def scale(
    bars: pl.DataFrame,
    price: Floats | None,
    volume: Floats | None,
    prices: Sequence[str] = SCALED_PRICES,
) -> pl.DataFrame:
    """Bars with each row's prices and volume multiplied by its factors."""
    factors = {} if volume is None else {"volume": pl.Series(volume)}
    if price is not None:
        factors |= dict.fromkeys(prices, pl.Series(price))
    columns = [column for column in bars.get_columns() if column.name in factors]
    columns = [column for column in columns if column.dtype.is_numeric()]
    scaled = {column.name: column * factors[column.name] for column in columns}
    return pl.DataFrame([scaled.get(column.name, column) for column in bars.get_columns()])


def shift(bars: pl.DataFrame, amounts: Floats, prices: Sequence[str]) -> pl.DataFrame:
    """Bars with each row's amount added to its prices. A spread such as `std` does not move."""
    moved = [name for name in prices if name in bars.columns and name != "std"]
    return bars.with_columns(
        pl.col(name) + pl.Series(amounts) for name in moved if bars[name].dtype.is_numeric()
    )


def dividend_factor(close: Number, dividend: Number) -> Number:
    """What a dividend multiplies earlier prices by, given its ex-date's close in the same unit."""
    return close / (close + dividend)


def dividend_factors(dividends: pl.DataFrame, splits: pl.DataFrame) -> pl.DataFrame:
    """`dividends` with the factor on earlier prices, `price`, and `paid` in the unit of `close`.

    Both frames have symbol, day, amount and `bar_day`: the day of the first bar on or after the
    ex-date, if any. A dividend also has that bar's `close`, the basis of that close in `prices`,
    its own `basis`, and in `own_close` the close that its source gave with it, if any.
    `own_bar` is whether it came with that very bar, and so has been rescaled along with it.
    """
    ratio, split_day = pl.col("amount_right"), pl.col("day_right")
    raw_prices, as_paid = pl.col("prices") == "raw", pl.col("basis") == "raw"
    # A raw close reflects the splits up to its own day. An adjusted close reflects every split up
    # to the end of its series.
    so_far, within = split_day <= pl.col("bar_day"), pl.col("bar_day_right").is_not_null()
    in_close = pl.when(raw_prices).then(so_far).otherwise(within)
    in_amount = (split_day <= pl.col("adjusted_to").cast(pl.Int64)).fill_null(True)
    units = (
        dividends.join(splits, "symbol")
        .filter(split_day > pl.col("day"))
        .sort("day_right")
        .group_by("action")
        .agg(later=ratio.filter(in_amount).product(), in_close=ratio.filter(in_close).product())
    )
    amount, close, own_close = pl.col("amount"), pl.col("close"), pl.col("own_close")
    paid = pl.when(as_paid).then(amount).otherwise(amount * pl.col("later").fill_null(1))
    alike = pl.col("prices") == pl.col("basis")
    per_share = paid / pl.col("in_close").fill_null(1)
    converted = pl.when(alike & ~as_paid).then(amount).otherwise(per_share)
    # A source's close and its dividend are adjusted for the same splits, so their ratio is right
    # even if some of those splits are not stored.
    by_own_close = (own_close > 0) & ~(alike & (as_paid | pl.col("own_bar")))
    price = (
        pl.when(close.is_null())
        .then(1.0)
        .when(by_own_close)
        .then(dividend_factor(own_close, amount))
        .when(close > 0)
        .then(dividend_factor(close, converted))
        .otherwise(1.0)
    )
    paid = pl.when(by_own_close).then(amount * close / own_close).otherwise(converted)
    return dividends.join(units, "action", "left").with_columns(price=price, paid=paid)
