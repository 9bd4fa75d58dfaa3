"""Removing a series or a span of it, with what was built from it and remembered of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import pairwise

import polars as pl

from tickloft.curate.moving import (
    Move,
    forget_coverage,
    forget_empty_series,
    keyed_tables,
    move_rows,
)
from tickloft.kernels.order import by_symbol
from tickloft.market.calendars import Calendar, get_calendar
from tickloft.market.intervals import DAY, MINUTE, MINUTE_NS
from tickloft.market.schema import ORIGIN, TICKS, Origin, Shape
from tickloft.market.spans import Bound, Span, day_from_number
from tickloft.sources.feed import SOURCE
from tickloft.store.tables import FILE_ROWS
from tickloft.store.transaction import Transaction
from tickloft.store.windows import bounded_windows
from tickloft.write.checks import Labels, mark_from_ticks, remember_series
from tickloft.write.options import WriteOptions
from tickloft.write.staging import Staged, Write, sorted_keys
from tickloft.write.tick_bars import BarBuilder
from tickloft.write.writer import forget_imports

_MINUTES, _DAYS = Shape.bars(MINUTE), Shape.bars(DAY)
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
    calendars = {key: _calendar(pending, key) for key in keys}
    # Ticks go first, so that no bar is rebuilt after its own table's turn.
    for shape in sorted(shapes, key=lambda shape: shape != TICKS):
        limits = {one: span.limits(shape, one) for one in set(calendars.values())}
        gone = _drop(pending, shape, [(key, *limits[calendars[key]], None) for key in keys])
        forget_coverage(pending, _days(span, calendars), shape.table)
        if len(gone) and shape in (TICKS, _MINUTES, _DAYS):
            forget_imports(pending)
        if len(gone) and shape == TICKS:
            _rebuild_bars(pending, gone, calendars)
        if len(gone) and shape == _DAYS:
            pending.state = mark_from_ticks(pending.state, gone["symbol"], pl.lit(False))
    if actions:
        low, high = span.limits(_DAYS)
        within = pl.col("ex_date").cast(pl.Int64).is_between(low, high, "left")
        pending.put("actions", before.frame("actions").filter(~(_KEY.is_in(keys) & within)))
        forget_coverage(pending, _days(span, calendars), "actions")
    lost = {"actions": len(before.frame("actions")) - len(pending.state.frame("actions"))}
    for shape in before.shapes:
        old, new = (state.table(shape.table).files for state in (before, pending.state))
        lost[shape.table] = sum(file.rows for file in old) - sum(file.rows for file in new)
    return Deleted({table: rows for table, rows in sorted(lost.items()) if rows > 0})


def forget_instruments(pending: Transaction, keys: list[str]) -> None:
    """Remove all that small tables say of instruments whose rows are gone."""
    for name in keyed_tables(pending):
        pending.put(name, pending.state.frame(name).filter(~_KEY.is_in(keys)))


def rebuild_days(pending: Transaction, keys: list[str]) -> None:
    """Build daily bars anew from stored ticks, as these instruments have another calendar now."""
    if not keys:
        return
    everything = Span(None, None).limits(_DAYS)
    built = pl.col(ORIGIN) == Origin.TICKS
    gone = move_rows(pending, _DAYS, [(key, *everything, None) for key in keys], built)["symbol"]
    if len(gone):
        ticks, stamp = pending.state.table(TICKS.table), pl.col("time").to_physical()
        ends = ticks.scan(keys=sorted(gone)).group_by("symbol")
        spans = ticks.collect(ends.agg(first=stamp.min(), last=stamp.max()))
        pending.state = mark_from_ticks(pending.state, gone, pl.lit(False))
        _rebuild_bars(pending, spans, {key: _calendar(pending, key) for key in gone})
        forget_empty_series(pending, _DAYS, gone.to_list())


def _calendar(pending: Transaction, key: str) -> Calendar | None:
    name = pending.state.instruments.calendar_of.get(key)
    return get_calendar(name) if name else None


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


def _drop(
    pending: Transaction, shape: Shape, moves: list[Move], only: pl.Expr | bool = True
) -> pl.DataFrame:
    gone = move_rows(pending, shape, moves, only)
    forget_empty_series(pending, shape, gone["symbol"].to_list())
    return gone


def _rebuild_bars(
    pending: Transaction, gone: pl.DataFrame, calendars: dict[str, Calendar | None]
) -> None:
    """Drop the bars that the deleted ticks went into, and build them from the ticks left."""
    per_minute = MINUTE_NS // _MINUTES.unit_ns
    minutes: list[Move] = []
    days: list[Move] = []
    for key, first, last in gone.select("symbol", "first", "last").rows():
        minutes.append((key, first // MINUTE_NS * per_minute, last // _MINUTES.unit_ns + 1, None))
        if calendar := calendars[key]:
            days.append((key, calendar.day_of(first), calendar.day_of(last) + 1, None))
    built = pl.col(ORIGIN) == Origin.TICKS
    dropped = {_MINUTES: move_rows(pending, _MINUTES, minutes, built)}
    dropped[_DAYS] = move_rows(pending, _DAYS, days, built)
    spans = gone.join(pl.concat(dropped.values()), on="symbol", how="semi")
    if len(spans):
        state, keys, staged = pending.state, sorted_keys(spans), Staged()
        spans = spans.select(pl.lit(0, pl.UInt32).alias(SOURCE), "symbol", "first", "last")
        names = ["the ticks left by a delete"]
        write = Write(names, pending.write_ids(names), WriteOptions())
        builder, ticks = BarBuilder(state, spans, write, None, None), state.table(TICKS.table)
        low, high = builder.extent
        windows = bounded_windows(ticks, FILE_ROWS, low, high, keys)
        edges = sorted({low, high, *(start // MINUTE_NS * MINUTE_NS for start, _ in windows)})
        for window in pairwise(edges):
            left = by_symbol(ticks.collect(ticks.scan(*window, keys)))
            staged.extend(builder.stage_minutes(left, *window, True))
        staged.extend(builder.stage_days())
        for error in staged.failures.values():
            raise error
        for edit in staged.edits.values():
            state = edit.apply(state)
        pending.state = remember_series(state, TICKS, spans["symbol"], staged, Labels())
    for shape, rows in dropped.items():
        forget_empty_series(pending, shape, rows["symbol"].to_list())
