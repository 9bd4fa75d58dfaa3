"""The ledger of when recorders listened, and of what they know they missed.

A recorder writes notes into its log beside the rows, so they are exactly as durable.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from tickloft.market.intervals import SECOND_NS
from tickloft.market.schema import TICKS
from tickloft.store.catalog.ledgers import RECORDINGS
from tickloft.store.logs import Label, Piece
from tickloft.store.state import State

NOTES = Label(RECORDINGS.name)
GRACE = SECOND_NS  # how long after its stamp a row is waited for, before its bar counts as ended
_INSTANT = TICKS.time_type
_SERIES = ["instrument", "stored_in"]
_GAP = [*_SERIES, "reason", "start", "first_id"]


class Note(NamedTuple):
    """Without a `reason`, the recorder listened from `start` or until `end`. With one, it is a gap.

    A gap that is noted again without an `end` has been filled.
    """

    symbol: str | None  # None stands for all that the recorder has had rows of
    stored_in: str
    start: int | None = None
    end: int | None = None
    reason: str | None = None
    first_id: int | None = None
    seen: int | None = None


_NOTE = {"symbol": pl.String(), **RECORDINGS.schema}


def as_frame(notes: Iterable[Note]) -> pl.DataFrame:
    return pl.DataFrame(list(notes), {name: _NOTE[name] for name in Note._fields}, orient="row")


def feed_clock(piece: Piece) -> int | None:
    """The stamp up to which a piece says that its recorder has had all rows."""
    beats = (
        rows.filter(rows["symbol"].is_null())["end"].to_physical()
        for label, rows in piece.batches
        if label == NOTES
    )
    return max((end - GRACE for ends in beats for end in ends), default=None)


def with_piece(state: State, piece: Piece, more: list[Note]) -> State:
    """`state`, which has the piece's rows already, with the piece's notes in the ledger."""
    stored = state.frame(RECORDINGS.name)
    is_mine = stored["recorder"] == piece.log
    notes = [
        rows if label == NOTES else _spans_of(label, rows, piece.accepted)
        for label, rows in piece.batches
    ]
    keys = state.instruments.frame.select("symbol", "instrument")
    noted = pl.concat([*notes, as_frame(more)], how="diagonal")
    noted = noted.join(keys, "symbol", "left", maintain_order="left")
    named = noted.drop_nulls("instrument").drop("symbol")
    mine = pl.concat([stored.filter(is_mine), named], how="diagonal")
    for_all = noted.filter(pl.col("symbol").is_null()).drop("symbol", "instrument")

    heard = pl.col("reason").is_null()
    beats = for_all.filter(heard).group_by("stored_in").agg(pl.max("end", "seen"))
    series = mine.select(_SERIES).unique()
    damage = [Note(None, "", *span, "the log was damaged") for span in piece.damage]
    everywhere = [
        series.join(beats, "stored_in"),
        series.join(for_all.filter(~heard), "stored_in"),
        series.join(as_frame(damage).drop("symbol", "stored_in"), how="cross"),
    ]
    mine = pl.concat([mine, *everywhere], how="diagonal")
    listened = mine.filter(heard).group_by(_SERIES).agg(pl.min("start"), pl.max("end", "seen"))
    # A feed that lags may not have reached the start of its subscription. That is no span yet, so
    # the two stamps wait in rows of their own.
    ahead = (pl.col("start") > pl.col("end")).fill_null(False)
    starts = listened.filter(ahead).select(*_SERIES, "start")
    listened = listened.with_columns(pl.when(~ahead).then("start"))
    gaps = mine.filter(~heard).unique(_GAP, keep="last").drop_nulls("end")
    mine = pl.concat([stored.clear(), listened, starts, gaps], how="diagonal")
    mine = mine.with_columns(recorder=pl.lit(piece.log)).sort(_GAP)
    return state.with_frame(RECORDINGS.name, pl.concat([stored.filter(~is_mine), mine]))


def _spans_of(label: Label, rows: pl.DataFrame, accepted: int) -> pl.DataFrame:
    """Rows show that their recorder listened, even if it was killed before its next note."""
    # A vendor may send a trade from before the subscription, which proves nothing of that time.
    begun = "received" if label.vendor and "received" in rows else "time"
    spans = rows.group_by("symbol").agg(start=pl.min(begun), end=pl.max("time"))
    return spans.with_columns(
        pl.col("symbol").cast(pl.String),
        stored_in=pl.lit(label.table),
        seen=pl.lit(accepted - GRACE).cast(_INSTANT),
    )
