"""Moving stored rows from one instrument to another, or dropping them."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from tickloft.kernels.order import by_symbol
from tickloft.market.schema import INSTRUMENT, Shape
from tickloft.store.tables import DataFile, Table
from tickloft.store.transaction import Transaction
from tickloft.write.staging import STAMP

_MOVE = {INSTRUMENT: pl.String, "_low": pl.Int64, "_high": pl.Int64, "_target": pl.String}
_TALLY = {
    "rows": pl.len().cast(pl.Int64),
    "first": STAMP.min().cast(pl.Int64),
    "last": STAMP.max().cast(pl.Int64),
}

# A key, the stamps [low, high), and the key that those rows get. None drops them.
Move = tuple[str, int, int, str | None]


def move_rows(
    pending: Transaction, shape: Shape, moves: Sequence[Move], only: pl.Expr | bool = True
) -> pl.DataFrame:
    """Move the rows that pass `only`, by rewriting their files. A key has one move at most.

    Gives INSTRUMENT, rows, first and last of what was moved.
    """
    table, plan = pending.state.table(shape.table), pl.DataFrame(moves, _MOVE, orient="row")
    keys = sorted(plan[INSTRUMENT])
    low, high = min((m[1] for m in moves), default=0), max((m[2] for m in moves), default=0)
    hit = STAMP.is_between(pl.col("_low"), pl.col("_high"), "left").fill_null(False) & only
    tally = [pl.DataFrame(schema={INSTRUMENT: pl.String, **dict.fromkeys(_TALLY, pl.Int64)})]
    losing, written = [], []
    for file in table.overlapping(low, high, keys):
        rows = (
            table.scan(low, high, keys, files=[file]).join(plan.lazy(), on=INSTRUMENT).filter(hit)
        )
        found = table.collect(rows.group_by(INSTRUMENT).agg(**_TALLY))
        if found.is_empty():
            continue
        tally.append(found)
        losing.append(file)
        if found["rows"].sum() < file.rows or plan["_target"].count():
            written += _rewritten(table, file, plan, hit)
    if losing:
        pending.state = pending.state.with_table(table.with_files(written, losing))
    return (
        pl.concat(tally).group_by(INSTRUMENT).agg(pl.sum("rows"), pl.min("first"), pl.max("last"))
    )


def _rewritten(table: Table, file: DataFile, plan: pl.DataFrame, hit: pl.Expr) -> list[DataFile]:
    table.verify(file)  # else the damage would get a fresh checksum
    rows = table.collect(table.scan(files=[file]))
    rows = rows.join(plan, on=INSTRUMENT, how="left", maintain_order="left")
    rows = rows.with_columns(symbol=pl.when(hit).then("_target").otherwise(INSTRUMENT))
    rows = rows.drop_nulls(INSTRUMENT).select(*table.schema)
    return [table.write(by_symbol(rows))] if len(rows) else []


def forget_empty_series(pending: Transaction, shape: Shape, keys: Sequence[str]) -> None:
    """Drop from `series` those of these keys that have no rows left in the table."""
    left = pending.state.extents(shape, sorted(keys))["instrument"]
    emptied = pl.col("instrument").is_in(sorted(set(keys) - set(left)))
    gone = emptied & (pl.col("stored_in") == pl.lit(shape.table))
    pending.put("series", pending.state.frame("series").filter(~gone))
