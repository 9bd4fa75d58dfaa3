"""Settles whether prices are written as whole numbers of a small unit."""

from __future__ import annotations

import polars as pl

from tickloft.errors import Answer
from tickloft.sources.feed import SOURCE
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.table import RawTable, alike, cell, show
from tickloft.sources.tabular.text.numbers import read_numbers

_UNITS = {10**4: "ten-thousandths", 10**9: "billionths"}


def settle_divisor(
    table: RawTable, first: pl.DataFrame, at: int | None, options: ReadOptions, *, epoch: bool
) -> float:
    """What the prices are divided by. `at` is a column of them."""
    if options.price_scale:
        # Dividing by 1e9 gives the nearest float, which multiplying by 1e-9 does not.
        return float(f"{1 / options.price_scale:.15g}")
    parts = table.layout.fixed_point
    if parts is None or at is None:
        return table.layout.price_parts or 1
    price = pl.col("price")
    prices = first.select(SOURCE, price=read_numbers(first[cell(at)], ".")[0])
    likely = parts or (10**4 if table.layout.cells else 10**9)
    files = prices.group_by(SOURCE).agg(
        whole=(price == price.floor()).all(),
        large=(price.abs().max() >= min(likely, 10**6)).fill_null(False),
    )
    if not alike(files["whole"]):
        return 1
    large, integers = alike(files["large"]), bool(parts) and _written_as_integers(table, at)
    # The layout says what integers mean, and their size only raises the question. A spreadsheet
    # drops the zeros of 5000.000000000, but no epoch in nanoseconds survives it.
    if integers and (epoch or large):
        return parts
    if not (integers or large):
        return 1
    seen = prices["price"].drop_nulls().first()
    raise table.error(
        f"its prices are whole numbers, such as {show(seen).replace('.0', '')}, on a scale that "
        "it does not state",
        choices=[
            Answer(f"They count {_UNITS[likely]}", {"price_scale": 1 / likely}),
            Answer("They are the prices themselves", {"price_scale": 1}),
        ],
    )


def _written_as_integers(table: RawTable, at: int) -> bool:
    rows = next(table.read({}, False))
    if rows[cell(at)].dtype != pl.String:
        return rows[cell(at)].dtype.is_integer()
    pointed = rows.group_by(SOURCE).agg(pl.col(cell(at)).str.contains(r"[.,]").any())
    return not alike(pointed[cell(at)])
