"""Keeping the stored splits and dividends what their vendors now say they are."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import polars as pl

from tickloft.market.intervals import DAY
from tickloft.market.schema import WRITE, Shape
from tickloft.sources.feed import SOURCE
from tickloft.sources.vendors.registry import VENDORS
from tickloft.sources.vendors.replies import ACTIONS
from tickloft.sync.pieces import Piece
from tickloft.write.actions import add_actions
from tickloft.write.checks import Labels, remember_instruments
from tickloft.write.writer import Writer

_KEY = ["instrument", "ex_date", "kind"]
_SAME = 1e-4


def actions_of(pieces: Sequence[Piece]) -> pl.DataFrame:
    """SOURCE is the index of the piece."""
    rows = [
        (source, piece.name, *action)
        for source, piece in enumerate(pieces)
        if piece.actions is not None and piece.actions.height
        for action in piece.actions.iter_rows()
    ]
    return pl.DataFrame(rows, {SOURCE: pl.UInt32(), "symbol": pl.String(), **ACTIONS}, orient="row")


def store_actions(writer: Writer, vendor: str, pieces: Sequence[Piece]) -> None:
    if all(piece.actions is None for piece in pieces):
        return
    pending = writer.pending
    reported = (
        _keyed(writer, actions_of(pieces).drop(SOURCE))
        .unpivot(index=["instrument", "ex_date"], variable_name="kind", value_name="amount")
        .drop_nulls("amount")
    )
    _withdraw(writer, vendor, pieces, reported)
    reported = _unless_anothers(writer, vendor, reported)
    if reported.is_empty():
        return
    rows = reported.select(
        "ex_date",
        pl.lit(_write_id(vendor), pl.Int64).alias(WRITE),
        symbol="instrument",
        **{k: pl.when(pl.col("kind") == k).then("amount") for k in ("split", "dividend")},
    )
    pending.name_writes(_write_id(vendor), [vendor])
    pending.state = remember_instruments(pending.state, rows.select("symbol"))
    writer.note(*add_actions(pending, rows, Labels("raw", vendor=vendor)))


def _write_id(vendor: str) -> int:
    """All of a vendor's actions share one, which tells them from those of others."""
    return zlib.crc32(vendor.encode())


def _keyed(writer: Writer, rows: pl.DataFrame) -> pl.DataFrame:
    return writer.keys().assign(rows, dated_by=None).rename({"symbol": "instrument"})


def _withdraw(writer: Writer, vendor: str, pieces: Sequence[Piece], reported: pl.DataFrame) -> None:
    """Drop what the vendor reported before for these days, and does not now."""
    spans = pl.DataFrame(
        [(p.name, *p.action_days, p.size > 0) for p in pieces if p.action_days],
        {"symbol": pl.String, "first": pl.Date, "last": pl.Date, "has_bars": pl.Boolean},
        orient="row",
    )
    stored = writer.pending.state.frame("actions")
    kinds = reported.select("instrument", "kind").unique().with_columns(has_others=True)
    withdrawn = (
        stored.filter(pl.col(WRITE) == _write_id(vendor), pl.col("fixed").ne_missing(True))
        .join(_keyed(writer, spans), "instrument")
        .join(kinds, ["instrument", "kind"], "left")
        # An empty reply proves nothing: it is also what a dropped ticker gets.
        .filter(
            pl.col("ex_date").is_between("first", "last"), pl.col("has_bars") | pl.col("has_others")
        )
        .join(reported, reported.columns, "anti")
    )
    writer.pending.put("actions", stored.join(withdrawn, _KEY, "anti", maintain_order="left"))


def _unless_anothers(writer: Writer, vendor: str, reported: pl.DataFrame) -> pl.DataFrame:
    """Only the vendor of the daily bars overrules another, or two would take turns every night."""
    state = writer.pending.state
    others = {_write_id(name): name for name in VENDORS if name != vendor}
    mine = state.series(Shape.bars(DAY)).filter(pl.col("vendor") == pl.lit(vendor))
    theirs = state.frame("actions").filter(pl.col(WRITE).is_in(list(others)))
    theirs = theirs.join(mine, "instrument", "anti").select(*_KEY, WRITE, stored="amount")
    disputed = reported.join(theirs, _KEY).filter(
        ~pl.col("amount").is_close(pl.col("stored"), rel_tol=_SAME)
    )
    writer.note(
        *(
            f"{vendor} gives {symbol}'s {kind} of {day} as {amount:g}; "
            f"{others[write]}'s {stored:g} stays"
            for symbol, day, kind, amount, write, stored in state.instruments.show_tickers(
                disputed, "instrument"
            ).rows()
        )
    )
    return reported.join(theirs, _KEY, "anti")
