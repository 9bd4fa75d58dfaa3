"""Bybit's archives of a book: a line of JSON for each message of its stream."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from tickloft.market.schema import BOOK
from tickloft.sources.feed import LINE, SOURCE
from tickloft.sources.tabular.containers.inputs import Input
from tickloft.sources.tabular.layouts.layout import Layout
from tickloft.sources.tabular.limits import decoding
from tickloft.sources.tabular.table import RawTable, Types, cell

_BLOCK_BYTES = 8 << 20
_LAYOUT = Layout("bybit book", calendar="24/7", vendor="bybit")
LEVELS = pl.List(pl.List(pl.String))  # pairs of a price and a size
_DATA = pl.Struct({"s": pl.String, "b": LEVELS, "a": LEVELS, "u": pl.Int64})
_MESSAGE = pl.Schema({"type": pl.String(), "ts": pl.Int64(), "data": _DATA})


def is_bybit_book(item: Input) -> bool:
    return re.match(rb'\{\s*"topic":\s*"orderbook\.', item.head) is not None


def bybit_table(item: Input) -> RawTable:
    def read(_types: Types, progress: bool) -> Iterator[pl.DataFrame]:
        line, last_id = 1, None
        with decoding(item.name), item.opener(progress) as stream:
            while lines := stream.readlines(_BLOCK_BYTES):
                messages = pl.read_ndjson(b"".join(lines), schema=_MESSAGE).unnest("data")
                yield _rows(messages.with_row_index(LINE, line), last_id)
                line, last_id = line + len(lines), messages["u"][-1]

    table = RawTable([item.name], [item.file_name], list(BOOK.schema), _LAYOUT, read, item.whole)
    return replace(table, unit="line")


def _rows(messages: pl.DataFrame, last_id: int | None) -> pl.DataFrame:
    """A row for each level. Ids rise by one, so a row with no level marks where they do not."""
    messages = messages.with_columns(
        time=(pl.col("ts") * 1_000_000).cast(BOOK.time_type),
        symbol="s",
        snapshot=pl.col("type") == "snapshot",
    )
    missed = pl.col("u") != pl.col("u").shift(fill_value=last_id) + 1
    marks = messages.filter(missed & ~pl.col("snapshot"))
    levels = book_rows(messages, "b", "a", LINE).filter(
        pl.col("price").is_not_null() | pl.col("snapshot")
    )
    return (
        pl.concat([marks, levels], how="diagonal")
        .sort(LINE, maintain_order=True)
        .select(
            pl.lit(0, pl.UInt32).alias(SOURCE),
            LINE,
            *(pl.col(name).alias(cell(at)) for at, name in enumerate(BOOK.schema)),
        )
    )


def book_rows(messages: pl.DataFrame, bids: str, asks: str, by: str = "last_id") -> pl.DataFrame:
    """A row for each level of these messages, sorted `by` a column that numbers them.

    A message with no level gets a row without one, since its number counts.
    """
    levels = (
        messages.with_columns(_pair=column)
        .drop(bids, asks)
        .filter(pl.col("_pair").list.len() > 0)
        .explode("_pair")
        .with_columns(
            side=pl.lit(side),
            price=pl.col("_pair").list.get(0).cast(pl.Float64),
            size=pl.col("_pair").list.get(1).cast(pl.Float64),
        )
        .drop("_pair")
        for side, column in (("bid", bids), ("ask", asks))
    )
    empty = messages.filter(pl.col(bids).list.len() + pl.col(asks).list.len() == 0).drop(bids, asks)
    return pl.concat([*levels, empty], how="diagonal").sort(by, maintain_order=True)
