"""Storing what a user says of instruments, one listing span after another."""

from __future__ import annotations

from datetime import date

import polars as pl

from tickloft.curate import identity
from tickloft.errors import ConflictError
from tickloft.market.schema import INSTRUMENT
from tickloft.store.transaction import Transaction
from tickloft.write.identity.checks import remember_instruments
from tickloft.write.identity.keys import KeyMaker
from tickloft.write.rows.rebuilding import rebuild_days

_LISTED, _DELISTED = pl.col("listed"), pl.col("delisted")


def describe(pending: Transaction, rows: pl.DataFrame) -> list[str]:
    """Store the facts in `rows` that are not null. Gives notes for the user.

    A ticker may come once for each company that held it. A `listed` after the stored `delisted`
    starts a new instrument.
    """
    rows = pl.concat(
        [rows, pl.DataFrame(schema={"listed": pl.Date, "delisted": pl.Date})], how="diagonal"
    ).unique(maintain_order=True)
    rows = rows.sort("delisted", "listed", nulls_last=True, maintain_order=True)
    apart = (_DELISTED.shift() < pl.coalesce(_LISTED, _DELISTED, date.max)).over("symbol")
    rows = rows.with_columns(turn=pl.int_range(pl.len()).over("symbol"))
    if len(clashes := rows.filter(pl.col("turn") > 0, ~apart.fill_null(False))):
        raise ConflictError(
            f"{clashes['symbol'][0]} is described twice; for two companies, give the first a "
            "delisted date before the second's listed date"
        )
    notes, known = [], pending.state.instruments.key_of
    new = [symbol for symbol in rows["symbol"].unique(maintain_order=True) if symbol not in known]
    if known and new:
        more = f" and {len(new) - 5:,} more" if len(new) > 5 else ""
        notes.append(f"New to the store: {', '.join(new[:5])}{more}.")
    for turn in rows.sort("turn", maintain_order=True).partition_by("turn"):
        notes += _free_tickers(pending, turn, successors=turn["turn"][0] > 0)
        notes += _store(pending, turn.drop("turn"))
    return notes


def _free_tickers(pending: Transaction, rows: pl.DataFrame, *, successors: bool) -> list[str]:
    """Retire the delisted holders of tickers that these rows give to a later company."""
    instruments = pending.state.instruments
    dead = instruments.frame.select("instrument", "symbol", ended="delisted").drop_nulls()
    later = pl.coalesce(_LISTED, _DELISTED, date.max) if successors else _LISTED
    dead = rows.join(dead, on="symbol").filter(later > pl.col("ended"))
    days = dict(dead.select("instrument", "ended").rows())
    return identity.hand_over(pending, {k: days[k] for k in days.keys() - instruments.retired})


def _store(pending: Transaction, rows: pl.DataFrame) -> list[str]:
    """Store rows in which each ticker comes at most once."""
    instruments, notes = pending.state.instruments, []
    key_for, keys = KeyMaker(instruments).key_for, []
    starts = dict(instruments.frame.select("instrument", "listed").drop_nulls().rows())
    predecessors = {}
    for symbol, delisted in rows.select("symbol", "delisted").rows():
        key: str | None = key_for.get(symbol, symbol)
        holder = instruments.holder(symbol, delisted) if delisted else None
        if holder in instruments.retired:
            key = holder
        elif holder not in (None, key):
            notes.append(
                f"{symbol} is skipped: it was renamed, and is now {instruments.symbol_of(holder)}."
            )
            key = None
        elif holder and starts.get(holder, delisted) > delisted:
            predecessors[holder] = delisted
        keys.append(key)
    notes += identity.hand_over(pending, predecessors)
    rows = rows.with_columns(symbol=pl.Series(keys, dtype=pl.String)).drop_nulls(INSTRUMENT)
    # The other facts are stored first: delisting needs the calendar, and leaves those facts with
    # the company that ended.
    pending.state = remember_instruments(pending.state, rows.drop("delisted"))
    now = pending.state.instruments.calendar_of
    rebuild_days(
        pending, [k for k, was in instruments.calendar_of.items() if was and was != now[k]]
    )
    days = dict(rows.select(INSTRUMENT, "delisted").drop_nulls().rows())
    return notes + identity.delist(pending, days)
