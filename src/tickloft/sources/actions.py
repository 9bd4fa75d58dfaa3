"""A user's frame or file of actions, as a feed."""

from __future__ import annotations

from typing import Any

import polars as pl

from tickloft.errors import InputError, UsageError
from tickloft.market.actions import NO_ACTION
from tickloft.market.intervals import DAY
from tickloft.market.schema import Basis, Shape
from tickloft.sources.feed import SOURCE, Feed
from tickloft.sources.tabular import ReadOptions
from tickloft.sources.tabular.small_table import ColumnType, TypedRows, read_small_table

_TYPES: dict[str, ColumnType] = {
    **dict.fromkeys(["symbol", "currency", "kind", "basis"], "text"),
    **dict.fromkeys(["dividend", "factor", "close"], "number"),
    **dict.fromkeys(["split", "amount"], "ratio"),
    "ex_date": "date",
}
_SYNONYMS = {"ex_date": ["ex_dividend_date", "date", "time"], "kind": ["type", "action"]}
# Columns of `loft.table("actions")` that describe how it was stored, and not the action.
_BOOKKEEPING = ("disputed", "source", "vendor", "came_with", "instrument")


def read_actions(
    source: Any,
    symbol: str | None = None,
    basis: Basis | None = None,
    options: ReadOptions | None = None,
) -> Feed:
    """Takes symbol and ex_date, and any of split, dividend and factor, or kind and amount."""
    if basis not in (None, "raw", "splits"):
        raise UsageError(f"basis must be raw (as paid) or splits for dividends, not {basis!r}")
    required = ["ex_date"] if symbol is not None else ["symbol", "ex_date"]
    table = read_small_table(source, _TYPES, required=required, synonyms=_SYNONYMS, options=options)
    rows = table.rows.drop(_BOOKKEEPING, strict=False)
    if symbol is not None:
        rows = rows.with_columns(symbol=pl.lit(symbol))
    if {"kind", "amount"} <= set(rows.columns):
        rows = _one_column_a_kind(table, rows)
    else:
        # Its currency unit is unknown, and the stored close is used instead.
        rows = rows.drop("close", strict=False)
    if NO_ACTION.keys().isdisjoint(rows.columns):
        raise InputError(
            f"{table.name} needs a column split, dividend or factor; "
            f"it has {', '.join(table.rows.columns)}"
        )
    if "basis" in rows.columns:
        table.refuse(~rows["basis"].is_in(["raw", "splits"]), "basis must be raw or splits")
    amounts = (
        (pl.col(kind).fill_nan(None) if kind in rows.columns else pl.lit(None, pl.Float64)).alias(
            kind
        )
        for kind in NO_ACTION
    )
    actions = _with_details(table, rows).with_columns(*amounts, pl.lit(0, pl.UInt32).alias(SOURCE))
    return Feed([table.name], Shape.bars(DAY), [], basis, actions=actions, only_actions=True)


def _one_column_a_kind(table: TypedRows, rows: pl.DataFrame) -> pl.DataFrame:
    """Turn the columns `kind` and `amount` into split, dividend and factor."""
    kinds = rows["kind"].str.to_lowercase()
    unknown = ~kinds.is_in(list(NO_ACTION)).fill_null(False)
    table.refuse(unknown, "the kind must be split, dividend or factor")
    if not NO_ACTION.keys().isdisjoint(rows.columns):
        raise InputError(f"{table.name}: give either kind and amount, or a column for each kind")
    amounts = (pl.when(kinds == kind).then("amount").alias(kind) for kind in NO_ACTION)
    return rows.with_columns(amounts).drop("kind", "amount")


def _with_details(table: TypedRows, rows: pl.DataFrame) -> pl.DataFrame:
    """Other columns are kept as JSON. Numbers among them may be actions, so they are refused."""
    known = {"symbol", "ex_date", "currency", "basis", "close", *NO_ACTION}
    own = {"fixed": pl.Boolean, "details": pl.String}
    others = [
        column
        for column in rows.get_columns()
        if column.name not in known and own.get(column.name) != column.dtype
    ]
    rows = rows.drop(column.name for column in others)
    others = [column for column in others if column.count()]
    for column in others:
        if column.dtype.is_numeric() and (column.cast(float).fill_nan(None) != 0).any():
            raise InputError(
                f"{table.name}: column {column.name} is no known action. If earlier prices are to "
                "be multiplied by it, as for a spin-off or rights, name it factor; else drop it"
            )
    if not others:
        return rows
    return rows.with_columns(details=pl.DataFrame(others).to_struct().struct.json_encode())
