"""Trades that their venue takes back: a cancelled one goes, and a corrected one is replaced.

A retraction is stamped when it was made, so its trade is found by id, venue, price and size among
those of that trading day.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import polars as pl

from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY_NS
from tickloft.market.schema import INSTRUMENT, TICKS
from tickloft.store.logs import Label
from tickloft.store.transaction import Transaction
from tickloft.write.identity.moving import forget_empty_series, move_rows
from tickloft.write.rows.rebuilding import rebuild_bars
from tickloft.write.rows.trade_ids import ID, VENUE, identified, identity
from tickloft.write.staging import STAMP

RETRACTIONS = "retractions"  # in place of a table, in a batch's label
CORRECTED = "corrected_"  # before the name of each column that a correction gives
_SAME_TRADE = [INSTRUMENT, ID, VENUE, "price", "size"]

Batch = tuple[Label, pl.DataFrame]


def as_ticks(retractions: pl.DataFrame) -> pl.DataFrame:
    """For a follower, which has had the trades: each one reversed, and then any correction.

    A reversal has the trade's size negated, so that sums of volume and of value come out right.
    """
    new = {n.removeprefix(CORRECTED): n for n in retractions.columns if n.startswith(CORRECTED)}
    rows = retractions.with_row_index("_place")
    parts = [rows.with_columns(-pl.col("size"), cancelled=True)]
    if new:
        parts.append(rows.with_columns(**new).drop_nulls("price"))
    rows = pl.concat(parts, how="diagonal").sort("_place", maintain_order=True)
    return rows.drop("_place", *new.values())


def retractions_last(batches: Iterable[Batch]) -> list[Batch]:
    """A log's reader groups batches by label, so a retraction may stand before its trade."""
    return sorted(batches, key=lambda batch: batch[0].table == RETRACTIONS)


def retract(pending: Transaction, retractions: pl.DataFrame, calendar: str | None) -> pl.DataFrame:
    """Drop the stored trades that are named. Gives their corrections, which are yet to be written.

    A retraction of a trade that is not stored does nothing.
    """
    day_of, keys = get_calendar(calendar or "24/7").day_of, pending.state.instruments.key_of
    named = identified(retractions).with_columns(STAMP, ticker="symbol")
    named = named.with_columns(pl.col("symbol").replace_strict(keys, default=None))
    if (named := named.drop_nulls(INSTRUMENT)).is_empty() or TICKS not in pending.state.shapes:
        return pl.DataFrame()
    table, ours = pending.state.table(TICKS.table), sorted(set(named[INSTRUMENT]))
    low, high = min(named["time"]) - DAY_NS, max(named["time"]) + DAY_NS
    described = [
        pl.col(INSTRUMENT).cast(pl.String),
        *identity(table.schema),
        *map(pl.col, ("price", "size")),
        STAMP,
    ]
    scan = table.scan(low, high, ours).select(described)
    stored = table.collect(scan.filter(pl.col(ID).is_in(named[ID].implode())))

    def trade_of(row: dict[str, Any]) -> tuple[Any, ...]:
        return day_of(row["time"]), *(row[name] for name in _SAME_TRADE)

    # One at a time, since a correction may itself be corrected or cancelled.
    standing = {trade_of(row): row for row in stored.iter_rows(named=True)}
    gone, corrections = [], dict[tuple[Any, ...], dict[str, Any]]()
    for row in named.iter_rows(named=True):
        was = corrections.pop(trade_of(row), None)
        if not was and (was := standing.pop(trade_of(row), None)):
            gone.append(was)
        if was and row.get(f"{CORRECTED}price") is not None:
            new = {n.removeprefix(CORRECTED): v for n, v in row.items() if n.startswith(CORRECTED)}
            new = row | new | {"time": was["time"], ID: str(new.get("trade_id", row[ID]))}
            corrections[trade_of(new)] = new
    if gone:
        these = pl.DataFrame(gone, stored.schema).to_struct().implode()
        moves = [(key, low, high, None) for key in ours]
        spans = move_rows(pending, TICKS, moves, pl.struct(described).is_in(these))
        forget_empty_series(pending, TICKS, ours)
        rebuild_bars(pending, spans)
    columns = [name for name in retractions.columns if not name.startswith(CORRECTED)]
    rows = pl.DataFrame(list(corrections.values()), named.schema, strict=False)
    rows = rows.with_columns(STAMP.cast(TICKS.time_type), symbol="ticker")
    return rows.select(columns).sort("time", maintain_order=True)
