"""Removes markers: the numbers with which vendors say none, sell, midpoint or cancelled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import polars as pl

from tickloft.market.schema import PRICES
from tickloft.sources.tabular.options import ADJUSTED, Kind

Values = dict[str, pl.Series]

# Columns, by `name_key`, and the values in them that say that a row is no trade. The codes are the
# US tape's: errors, cancelled trades, and the records that cancel or correct another.
_TAPE_CODES = ("7", "8", "10", "11", "12")
CANCELLED = {
    "correction": _TAPE_CODES,
    "corr": _TAPE_CODES,
    "trcorr": _TAPE_CODES,
    "tradecorrectionindicator": _TAPE_CODES,
    "update": ("canceled", "incorrect"),
    "u": ("canceled", "incorrect"),
    "type": ("correction",),  # Refinitiv
    "cancelled": ("1", "true", "y", "yes"),
    "canceled": ("1", "true", "y", "yes"),
}
# Cboe's option trades have one of these codes on a cancel, or on the trade that it cancelled.
CANCELLED_OPTIONS = CANCELLED | dict.fromkeys(
    ["tradeconditionid", "canceledtradeconditionid"], ("40", "41", "42", "43", "44")
)


def are_cancelled(column: pl.Series, marks: tuple[str, ...]) -> pl.Series:
    text = column.cast(pl.String).str.strip_chars().str.to_lowercase().str.strip_suffix(".0")
    return text.str.strip_chars_start("0").is_in(marks).fill_null(False)


def without_markers(
    values: Values, kind: Kind, series: Sequence[pl.Series] = (), *, midpoints: bool = False
) -> Values:
    """The values with nulls for markers. The caller drops rows that are left without a price.

    `series` are the columns that tell instruments apart, if there are several.
    """
    if kind == "bars":
        return _of_bars(_of_midpoints(values) if midpoints else values, series)
    return _of_ticks(values) if kind == "ticks" else _of_quotes(values)


def _any_at_most(values: Values, name: str, limit: float) -> bool:
    """Whether any value is at or below the limit. Most inputs need no more than this test."""
    least = cast(float | None, values[name].min()) if name in values else None
    return least is not None and least <= limit


def _blanked(values: Values, where: pl.Series, *names: str) -> Values:
    where = where.fill_null(False)
    return values | {name: values[name].set(where, None) for name in names if name in values}


def _all(*tests: pl.Series) -> pl.Series:
    return pl.select(pl.all_horizontal(*tests)).to_series()


def _of_bars(values: Values, series: Sequence[pl.Series]) -> Values:
    prices = [name for name in PRICES if name in values]
    if any(_any_at_most(values, name, 0) for name in prices):
        if "volume" in values:  # with volume, zero and less are prices that traded
            idle = _idle(values, prices, series)
            for marker in (0, -1):
                marked = _all(idle, *((values[name] == marker).fill_null(True) for name in prices))
                if "close" in values and "low" in values:  # a halted day may repeat an old range
                    marked |= _all(idle, values["close"] == marker, values["low"] > 0)
                values = _blanked(values, marked, *prices, *ADJUSTED[:4], "vwap")
        if len(prices) == len(PRICES):
            # An open, high and low of 0 beside a positive close are missing values.
            flat = _all(*(values[name] == 0 for name in PRICES[:3]), values["close"] > 0)
            values = _blanked(values, flat, *PRICES[:3], *ADJUSTED[:3])
            unopened = _all(values["open"] == 0, values["low"] > 0, values["high"] >= values["low"])
            values = _blanked(values, unopened, "open")
    if _any_at_most(values, "volume", -1) and "vwap" in values:
        values = _blanked(values, (values["volume"] == -1) & (values["vwap"] == -1), "vwap")
    for name in ("volume", "trades", "open_interest"):
        if _any_at_most(values, name, -1):
            values = _blanked(values, values[name] == -1, name)
    return values


def _idle(values: Values, prices: list[str], series: Sequence[pl.Series]) -> pl.Series:
    """The bars without trades, of instruments for which 0 and -1 can be no prices."""
    volume, lowest = pl.col("volume"), pl.min_horizontal(prices)
    groups = [pl.lit(each) for each in series] or [pl.lit(0)]
    # An instrument that has other negative prices, as a spread does, may well settle at 0 or -1.
    signed = ((lowest < 0) & (lowest != -1)).any().over(groups)
    blank = volume.is_not_null().any().over(groups) & (len(prices) > 1)
    rows = pl.DataFrame({name: values[name] for name in (*prices, "volume")})
    return rows.select((volume <= 0).fill_null(blank) & ~signed).to_series()


def _of_midpoints(values: Values) -> Values:
    """On a day without trades, CRSP's close is minus the midpoint, and its range is the quote."""
    if "close" in values:
        close = values["close"]
        values = _blanked(values, close <= 0, *PRICES[:3]) | {"close": close.abs()}
    for name in values.keys() & {*PRICES, "volume"}:
        absent = values[name] < 0 if name == "volume" else values[name] <= 0
        values = _blanked(values, absent, name)
    return values


def _of_ticks(values: Values) -> Values:
    if not _any_at_most(values, "size", 0):
        return values
    size = values["size"]
    empty = ((values["price"] == 0) & (size == 0)) | ((values["price"] == -1) & (size <= 0))
    values = _blanked(values, empty, "price")
    # If every size is -1, sizes are unknown. Among other sizes, -1 is a sale of one unit.
    if len(size) > 1 and (size == -1).all():
        return _blanked(values, size == -1, "size")
    return values | {"size": size.abs()}


def has_signed_sizes(sizes: pl.Series) -> bool:
    return bool((sizes < 0).any()) and not (len(sizes) > 1 and (sizes == -1).all())


def _of_quotes(values: Values) -> Values:
    for side, other in (("bid", "ask"), ("ask", "bid")):
        size = f"{side}_size"
        if _any_at_most(values, side, 0):
            price = values[side]
            if size in values:
                absent = price.is_in([0.0, -1.0]) & (values[size] <= 0).fill_null(True)
            else:  # without a size, only an ask below its bid is surely none
                absent = (
                    price.is_in([0.0, -1.0]) & (price < values.get(other, price)) & (side == "ask")
                )
            values = _blanked(values, absent, side)
            if size in values:  # size 0 marks a withdrawn side, and null an unchanged one
                values = values | {size: values[size].set(absent.fill_null(False), 0)}
        if _any_at_most(values, size, -1):
            values = _blanked(values, values[size] == -1, size)
    return values
