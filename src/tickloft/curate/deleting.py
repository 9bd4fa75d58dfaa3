"""Removing a series or a span of it, with the bars built from it and its ledger entries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from tickloft.curate.own_tables import forget_own_rows
from tickloft.curate.small_tables import forget_coverage, keyed_tables
from tickloft.market.calendars import Calendar, get_calendar
from tickloft.market.days import day_from_number
from tickloft.market.schema import BOOK, DELETED, INSTRUMENT, ORIGIN, TICKS, WRITE, Origin, Shape
from tickloft.market.spans import Bound, Span
from tickloft.store.catalog.removals import REMOVED
from tickloft.store.lookups.identities import with_removed
from tickloft.store.state import State
from tickloft.store.transaction import Transaction
from tickloft.write.identity.checks import mark_from_ticks, mark_missing_minutes
from tickloft.write.identity.moving import Move, forget_empty_series, move_rows
from tickloft.write.rows.rebuilding import forget_imports, rebuild_bars
from tickloft.write.staging import DAYS, MINUTES, ROW_KEY, STAMP

_KEY = pl.col("instrument")


@dataclass
class Deleted:
    """What a delete removed, by table."""

    rows: dict[str, int] = field(default_factory=dict)
    version: int | None = None  # None if there was nothing to remove

    def __str__(self) -> str:
        if not self.version:
            return "Nothing matched, so nothing changed."
        counts = ", ".join(f"{rows:,} of {table}" for table, rows in self.rows.items())
        return (
            f"Rows deleted: {counts or 'none'}. Version {self.version}; "
            "earlier versions keep them until they are pruned."
        )


def delete(
    pending: Transaction, keys: list[str], span: Span, shapes: Sequence[Shape], *, actions: bool
) -> Deleted:
    """Delete what a read of these keys, span and tables would give."""
    before = pending.state
    named = before.instruments.calendar_of
    calendars = {key: get_calendar(named[key]) if named.get(key) else None for key in keys}
    holes = None
    # Deleting ticks rebuilds bars, so ticks go first, or deleted bars could come back.
    for shape in sorted(shapes, key=lambda shape: shape != TICKS):
        limits = {one: span.limits(shape, one) for one in set(calendars.values())}
        earlier = pending.state
        moves: list[Move] = [(key, *limits[calendars[key]], None) for key in keys]
        if shape == BOOK:
            gone = holes = _drop_updates(pending, moves)
        else:
            gone = _drop(pending, shape, moves)
        forget_coverage(pending, _days(span, calendars), shape.table)
        if len(gone) and shape in (TICKS, MINUTES, DAYS):
            forget_imports(pending)
        if len(gone) and shape == TICKS:
            rebuild_bars(pending, gone)
        if len(gone) and shape == MINUTES and DAYS not in shapes:
            _rebuild_days_of_fixed_minutes(pending, earlier, gone)
        if len(gone) and shape == MINUTES and TICKS not in shapes:
            pending.state = mark_missing_minutes(pending.state, gone[INSTRUMENT])
        if len(gone) and shape == DAYS:
            pending.state = mark_from_ticks(pending.state, gone[INSTRUMENT], pl.lit(False))
    if actions:
        low, high = span.limits(DAYS)
        within = pl.col("ex_date").cast(pl.Int64).is_between(low, high, "left")
        pending.put("actions", before.frame("actions").filter(~(_KEY.is_in(keys) & within)))
        forget_coverage(pending, _days(span, calendars), "actions")
    lost = {"actions": len(before.frame("actions")) - len(pending.state.frame("actions"))}
    for shape in before.shapes:
        old, new = (state.table(shape.table).files for state in (before, pending.state))
        lost[shape.table] = sum(file.rows for file in old) - sum(file.rows for file in new)
    if holes is not None and len(holes):
        _mark_holes(pending, holes)
    return Deleted({table: rows for table, rows in sorted(lost.items()) if rows > 0})


def forget_instruments(pending: Transaction, keys: list[str]) -> None:
    """Remove all that small tables say of instruments whose rows are gone."""
    pending.put(REMOVED, with_removed(pending.state, keys))
    forget_own_rows(pending, keys)
    for name in keyed_tables(pending):
        pending.put(name, pending.state.frame(name).filter(~_KEY.is_in(keys)))


def _rebuild_days_of_fixed_minutes(pending: Transaction, before: State, gone: pl.DataFrame) -> None:
    """Rebuild from ticks each daily bar that was affected by a fixed minute, now deleted."""
    keys = sorted(gone[INSTRUMENT])
    old, left = (
        table.collect(table.scan(keys=keys).filter(pl.col(ORIGIN) == Origin.FIXED).select(ROW_KEY))
        for table in (before.table(MINUTES.table), pending.state.table(MINUTES.table))
    )
    stamp = STAMP * MINUTES.unit_ns
    spans = (
        old.join(left, ROW_KEY, "anti")
        .group_by(INSTRUMENT)
        .agg(first=stamp.min(), last=stamp.max())
    )
    rebuild_bars(pending, spans, shapes=(DAYS,))


def _days(span: Span, calendars: dict[str, Calendar | None]) -> list[tuple[str, date, date]]:
    def day(bound: Bound | None, calendar: Calendar | None, otherwise: date) -> date:
        if bound is None:
            return otherwise
        return day_from_number(
            (calendar or get_calendar("24/7")).day_of(bound.instant(calendar))
            if bound.clock
            else bound.day
        )

    return [
        (key, day(span.start, calendar, date.min), day(span.end, calendar, date.max))
        for key, calendar in calendars.items()
    ]


def _drop_updates(pending: Transaction, moves: list[Move]) -> pl.DataFrame:
    """Drop updates of books, and give the emptied spans that follow rows which stay."""
    extents = {key: pending.state.extent(BOOK, key) for key, *_ in moves}
    begun = [key for key, low, *_ in moves if (extent := extents[key]) and extent.first < low]
    has_begun = pl.col(INSTRUMENT).is_in(begun)
    gone = _drop(pending, BOOK, moves, ~(has_begun & pl.col("side").eq_missing(DELETED)))
    return gone.filter(has_begun)


def _mark_holes(pending: Transaction, holes: pl.DataFrame) -> None:
    """Make each book unknown from its hole on. Both ends are marked, as one may be refilled."""
    table, ends = pending.state.table(BOOK.table), pl.concat_list("first", "last")
    marks = holes.select(INSTRUMENT, time=ends).explode("time").unique().sort(ROW_KEY)
    marks = marks.with_columns(
        pl.col("time").cast(BOOK.time_type),
        pl.lit(pending.write_ids([pending.source]), table.schema[WRITE]).alias(WRITE),
        side=pl.lit(DELETED),
        snapshot=False,
    )
    pending.state = pending.state.with_table(table.with_files([table.write(marks)], []))


def _drop(
    pending: Transaction, shape: Shape, moves: list[Move], only: pl.Expr | bool = True
) -> pl.DataFrame:
    gone = move_rows(pending, shape, moves, only)
    forget_empty_series(pending, shape, gone[INSTRUMENT].to_list())
    return gone
