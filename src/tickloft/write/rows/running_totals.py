"""Carrying a day's running total from one input to the next, in whatever order they came.

A reader sees one input, so it cannot know how much of that input's first total came before it.
"""

from __future__ import annotations

import numpy as np
import polars as pl

from tickloft.kernels.order import by_symbol
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY_NS
from tickloft.market.schema import INSTRUMENT, ORIGIN, TICKS, WRITE, Origin
from tickloft.sources.feed import SOURCE
from tickloft.store.files.edits import Edit
from tickloft.store.state import State
from tickloft.store.tables import FILE, ROW
from tickloft.store.transaction import Transaction
from tickloft.write.rows.overlap import TOTAL
from tickloft.write.rows.rebuilding import rebuild_bars
from tickloft.write.staging import ROW_KEY, STAMP, extent, plan_windows, sorted_keys
from tickloft.write.unit import Unit

_NOT_ZERO = pl.col(TOTAL).ne_missing(0)  # a total of 0 may stand for a missing one


def join_stored_totals(pending: Transaction, unit: Unit) -> Edit:
    """Mend the volumes where the unit's rows, now stored, meet others. Gives the applied edit."""
    state, shape, keys = pending.state, unit.shape, sorted_keys(unit.spans)
    table, edit = state.table(shape.table), Edit(shape.table)
    if (
        not (shape == TICKS or shape.interval)
        or shape.dated
        or table.schema.get(TOTAL) != pl.Float64
    ):
        return edit
    (low, high), day, first_id = extent(unit.spans), DAY_NS // shape.unit_ns, unit.write.first_id
    ours = pl.col(WRITE).is_between(first_id, first_id + len(unit.write.names), "left")
    open_to_change = ours | ours.shift()
    if shape.interval:
        open_to_change &= pl.col(ORIGIN).ne_missing(Origin.FIXED)
    before, changes = list[pl.DataFrame](), []
    for window in plan_windows(table, None, keys, low - day, high + day):
        stored = table.collect(table.scan(*window, keys, located=True))
        rows = by_symbol(pl.concat([*before, stored.filter(_NOT_ZERO)]))
        # Where two inputs meet within one stamp, their totals show which came first.
        rows = rows.sort(*ROW_KEY, pl.min(TOTAL).over(*ROW_KEY, WRITE), maintain_order=True)
        before = [rows.unique(INSTRUMENT, keep="last", maintain_order=True)]
        if len(mended := _mended(state, unit, rows, WRITE, open_to_change)):
            # All rows of a stamp stay in one file.
            tied = by_symbol(stored.join(mended, ROW_KEY, "semi", maintain_order="left"))
            edit.drop(tied)
            edit.add(table, tied.update(mended, [FILE, ROW], include_nulls=True).drop(FILE, ROW))
            changes.append(mended.select(INSTRUMENT, stamp=STAMP))
    pending.state = edit.apply(state)
    if changes and shape == TICKS:
        ends = {"first": pl.min("stamp"), "last": pl.max("stamp")}
        rebuild_bars(pending, pl.concat(changes).group_by(INSTRUMENT).agg(**ends))
    return edit


def with_joined_totals(state: State, unit: Unit, ticks: pl.DataFrame) -> pl.DataFrame:
    """The same for incoming ticks that will not be stored, and so meet only each other."""
    ticks = ticks.with_row_index(ROW)
    mended = _mended(state, unit, ticks.filter(_NOT_ZERO), SOURCE, pl.lit(True))
    return ticks.update(mended.select(ROW, "size"), ROW, include_nulls=True).drop(ROW)


def _mended(
    state: State, unit: Unit, rows: pl.DataFrame, input_id: str, wanted: pl.Expr
) -> pl.DataFrame:
    """The rows that follow another input's in one trading day, if their volume must change."""
    name, total, key = (
        "volume" if unit.shape.interval else "size",
        pl.col(TOTAL),
        pl.col(INSTRUMENT),
    )
    volume, rise = pl.col(name), pl.col("_rise")
    # A recorder's batches are one input, but each was read as if it began the day.
    begins = (pl.col(input_id) != pl.col(input_id).shift()) | (volume == total).fill_null(True)
    rows = rows.with_columns(_rise=total.diff(), _since=STAMP.shift())
    rows = rows.filter(wanted, begins, key == key.shift(), rise.is_not_null())
    own = pl.when(rise >= 0).then(rise)
    rows = rows.filter(own.ne_missing(volume)).with_columns(own.alias(name))
    known = state.instruments.calendar_of
    markets = np.array([unit.labels.calendar or known.get(each) or "" for each in rows[INSTRUMENT]])
    ends = rows.select("_since", STAMP).to_numpy() * unit.shape.unit_ns
    kept = (rows["_rise"] >= 0).to_numpy() | (markets != "")  # with none, a fall may begin a day
    for market in set(markets):
        since, until = map(get_calendar(market or "24/7").days_of, ends[markets == market].T)
        kept[markets == market] &= since == until
    return rows.filter(kept).drop("_rise", "_since")
