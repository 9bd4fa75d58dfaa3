"""A user's frame of splits and dividends, as a feed."""

from __future__ import annotations

from typing import Any

import polars as pl

from tickloft.errors import InputError, UsageError
from tickloft.market.intervals import DAY
from tickloft.market.schema import Basis, Shape
from tickloft.sources.feed import SOURCE, Feed
from tickloft.sources.tabular.numbers import read_numbers, read_ratios

_NAME = "the frame"
_AMOUNTS = ("split", "dividend")


def read_actions(frame: Any, symbol: str | None = None, basis: Basis | None = None) -> Feed:
    """Takes symbol, ex_date, and split or dividend or both."""
    if basis not in (None, "raw", "splits"):
        raise UsageError(f"basis must be raw (as paid) or splits for dividends, not {basis!r}")
    if any(getattr(getattr(frame, "index", None), "names", ())):
        frame = frame.reset_index()
    try:
        given = frame.collect() if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)
    except (TypeError, ValueError) as error:
        raise InputError(f"actions must be a Polars, pandas or Arrow frame: {error}") from None
    columns = {column.name.lower(): column for column in given.get_columns()}
    if symbol is not None:
        columns["symbol"] = pl.repeat(symbol, len(given), eager=True)
    if not {"symbol", "ex_date"} <= columns.keys() or columns.keys().isdisjoint(_AMOUNTS):
        raise InputError(
            f"{_NAME} needs the columns symbol, ex_date, and split or dividend; "
            f"it has {', '.join(given.columns) or 'none'}"
        )

    for name in columns.keys() & {"symbol", "ex_date", *_AMOUNTS}:
        if (kind := columns[name].dtype).is_nested() or kind == pl.Object:
            raise InputError(f"{_NAME}: {name} must hold plain values, not {kind}")

    days = columns["ex_date"]
    # The date is taken as written, whatever zone comes with it.
    parsed = {
        "symbol": columns["symbol"].cast(pl.String).replace("", None),
        "ex_date": days.cast(pl.String).str.head(10).str.to_date("%Y-%m-%d", strict=False),
    }
    bad: dict[str, pl.Series | None] = {name: values.is_null() for name, values in parsed.items()}
    for name in columns.keys() & _AMOUNTS:
        read = read_ratios if name == "split" else read_numbers
        parsed[name], bad[name] = read(columns[name], ".")
    for name, unread in bad.items():
        if unread is not None and unread.any():
            row = unread.arg_true()[0]
            raise InputError(f"{_NAME}, row {row + 1}: {columns[name][row]!r} is no valid {name}")
    actions = pl.DataFrame(parsed).select(
        pl.lit(0, pl.UInt32).alias(SOURCE),
        "symbol",
        "ex_date",
        *(
            (pl.col(name).fill_nan(None) if name in parsed else pl.lit(None, pl.Float64)).alias(
                name
            )
            for name in _AMOUNTS
        ),
    )
    return Feed([_NAME], Shape.bars(DAY), [], basis, actions=actions, only_actions=True)
