"""Questions and notes about columns that might have changed how a table is read."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import polars as pl

from tickloft.errors import Answer
from tickloft.market.intervals import DAY_NS
from tickloft.market.schema import BAR_VALUES
from tickloft.sources.feed import SOURCE
from tickloft.sources.tabular.columns.names import may_name_instrument, names_last_price
from tickloft.sources.tabular.columns.roles import PRICED, VALUES
from tickloft.sources.tabular.containers.filenames import symbol_in
from tickloft.sources.tabular.options import Kind, ReadOptions
from tickloft.sources.tabular.table import WALL, RawTable, cell, show
from tickloft.sources.tabular.text.numbers import is_missing


def check_one_instrument(table: RawTable, first: pl.DataFrame, options: ReadOptions) -> None:
    """Ask before rows that differ in a column such as stock_id all take their file's symbol."""
    for at, name in enumerate(table.header):
        if not may_name_instrument(name) or table.symbols:
            continue
        own = symbol_in(table.file_names[0], table.layout) if table.file_names else None
        counts = first.group_by(SOURCE).agg(pl.col(cell(at)).drop_nulls().n_unique())[cell(at)]
        if (counts > bool(own)).any():
            told = {**(options.columns or {}), "symbol": name}
            raise table.error(
                f"it has no symbol column, unless {show(name)} is one",
                choices=[
                    Answer(f"{show(name)} holds the symbols", {"columns": told}),
                    *([Answer(f"All rows are of {own}", {"symbol": own})] if own else []),
                ],
            )


def check_not_snapshots(
    table: RawTable,
    roles: dict[str, int],
    options: ReadOptions,
    stamped: Callable[[], pl.DataFrame],
) -> None:
    """Ask before a polled last price, beside the day's open, high and low, is taken for bars."""
    told = options.columns or {}
    if "close" in told or not roles.keys() >= set(BAR_VALUES):
        return
    last, volume = table.header[roles["close"]], table.header[roles["volume"]]
    if not names_last_price(last):
        return
    series = [SOURCE, *(cell(roles[role]) for role in ("symbol",) if role in roles)]
    opens, closes = (pl.col(cell(roles[role])).n_unique() for role in ("open", "close"))
    days = stamped().group_by(*series, pl.col(WALL) // DAY_NS).agg(opens=opens, closes=closes)
    if (days["opens"] == 1).all() and (days["closes"] > 2).any():
        raise table.error(
            "its open stays the same all day, as in snapshots of the day so far",
            choices=[
                Answer(
                    "Each row has the last price and the day's volume",
                    {"columns": {**told, "price": last, "running_volume": volume}},
                ),
                Answer("Each row is a bar", {"columns": {**told, "close": last}}),
            ],
        )


def check_one_listing(
    table: RawTable,
    chunks: Iterable[pl.DataFrame],
    roles: dict[str, int],
    options: ReadOptions,
    role: str,
) -> None:
    """Rows that go back and forth between currencies, or exchanges, are two listings.

    One that gives way to another for good is a change in one history, and stays in its column.
    """
    if table.is_export or role in (options.columns or {}):
        return
    series = [SOURCE, *([cell(roles["symbol"])] if "symbol" in roles else [])]
    code = pl.col(cell(roles[role])).cast(pl.String).str.strip_chars().alias("code")
    changed = pl.col("code").ne_missing(pl.col("code").shift().over(series))
    runs = pl.concat(chunk.select(*series, code).filter(changed) for chunk in chunks)
    runs = runs.filter(~is_missing(runs["code"])).filter(changed)
    mixed = runs.filter((pl.len() > pl.col("code").n_unique()).over(series))
    if codes := sorted(set(mixed["code"])):
        name, where, told = table.header[roles[role]], options.where or {}, options.columns or {}
        picks = (
            Answer(f"Keep only the rows in {c}", {"where": {**where, name: c}}) for c in codes[:8]
        )
        whole = Answer(
            "Store the numbers as they are, as one series", {"columns": {**told, role: name}}
        )
        raise table.error(
            f"a symbol's prices have more than one {role} ({', '.join(codes[:8])})",
            choices=[*picks, whole],
        )


def left_empty(table: RawTable, kind: Kind, roles: dict[str, int], unused: list[int]) -> list[str]:
    """A note on the prices and volumes that stay empty, if columns of numbers have no role."""
    empty = [role for role in VALUES[kind][: len(BAR_VALUES)] if role not in roles]
    if table.is_export or not (empty and unused) or roles.keys().isdisjoint(PRICED[kind]):
        return []
    names = ", ".join(show(table.header[at]) for at in unused[:8]) + ", ..." * (len(unused) > 8)
    return [f"{', '.join(empty)} left empty, and no role for {names}; `columns=` gives roles"]
