"""Rebuilding bars made from ticks when their ticks, minutes, calendar or conditions change."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from tickloft.kernels.order import by_symbol
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import MINUTE_NS
from tickloft.market.schema import INSTRUMENT, ORIGIN, TICKS, WRITE, Origin, Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.sources.feed import SOURCE
from tickloft.store.files.edits import Edit
from tickloft.store.state import State
from tickloft.store.tables import FILE, ROW
from tickloft.store.transaction import Transaction
from tickloft.write.identity.checks import Labels, mark_from_ticks, remember_series
from tickloft.write.identity.moving import Move, forget_empty_series, move_rows
from tickloft.write.options import WriteOptions
from tickloft.write.rows.day_bars import with_changed_minutes
from tickloft.write.rows.tick_bars import BarBuilder
from tickloft.write.staging import DAYS, MINUTES, ROW_KEY, Staged, Write, plan_windows, sorted_keys
from tickloft.write.unit import Unit

_FROM_KEPT_TICKS = pl.col(ORIGIN) == Origin.TICKS


def forget_imports(pending: Transaction) -> None:
    """Once stored rows are removed or rebuilt, a rerun must read every day of an archive again."""
    pending.put("imports", pending.state.frame("imports").clear())


def stored_spans(state: State, keys: pl.Series) -> pl.DataFrame:
    """INSTRUMENT, and the first and last stamp of each key's stored ticks."""
    return state.extents(TICKS, sorted(keys)).select("first", "last", symbol="instrument")


def rebuild_bars(
    pending: Transaction,
    spans: pl.DataFrame,
    *,
    also_unbuilt: bool = False,
    shapes: Sequence[Shape] = (MINUTES, DAYS),
) -> None:
    """Drop the bars built in a span of each symbol's ticks, and build them from the stored ticks.

    A symbol that had no such bars gets none, unless `also_unbuilt`.
    """
    per_minute = MINUTE_NS // MINUTES.unit_ns
    minutes: list[Move] = []
    days: list[Move] = []
    for key, first, last in spans.select(INSTRUMENT, "first", "last").rows():
        minutes.append((key, first // MINUTE_NS * per_minute, last // MINUTES.unit_ns + 1, None))
        if name := pending.state.instruments.calendar_of.get(key):
            calendar = get_calendar(name)
            days.append((key, calendar.day_of(first), calendar.day_of(last) + 1, None))
    dropped = {
        shape: move_rows(pending, shape, moves, _FROM_KEPT_TICKS)
        for shape, moves in ((MINUTES, minutes), (DAYS, days))
        if shape in shapes
    }
    if not also_unbuilt:
        spans = spans.join(pl.concat(dropped.values()), on=INSTRUMENT, how="semi")
    if len(spans):
        _build(pending, spans, shapes)
    for shape, rows in dropped.items():
        forget_empty_series(pending, shape, rows[INSTRUMENT].to_list())


def _build(pending: Transaction, spans: pl.DataFrame, shapes: Sequence[Shape]) -> None:
    state, keys, staged = pending.state, sorted_keys(spans), Staged()
    spans = spans.select(pl.lit(0, pl.UInt32).alias(SOURCE), INSTRUMENT, "first", "last")
    names = ["the stored ticks"]
    write = Write(names, pending.write_ids(names), WriteOptions())
    builder = BarBuilder(state, Unit(TICKS, write, Labels(), spans))
    ticks = state.table(TICKS.table)
    for window in plan_windows(ticks, None, keys, *builder.minutes, MINUTE_NS):
        rows = by_symbol(ticks.collect(ticks.scan(*window, keys, located=True)))
        minutes = builder.stage_minutes(rows, *window)
        if MINUTES in shapes:
            staged.extend(minutes)
        else:
            minutes.discard(state)
    if DAYS in shapes:
        staged.extend(builder.stage_days())
    for error in staged.failures.values():
        staged.discard(state)
        raise error
    for edit in staged.edits.values():
        state = edit.apply(state)
    pending.state = remember_series(state, TICKS, spans[INSTRUMENT], staged, Labels())


def rebuild_days(pending: Transaction, keys: list[str]) -> None:
    """Build daily bars anew from stored ticks, as these instruments have another calendar now."""
    moves: list[Move] = [(key, EARLIEST, LATEST, None) for key in keys]
    gone = move_rows(pending, DAYS, moves, _FROM_KEPT_TICKS)[INSTRUMENT]
    if len(gone):
        pending.state = mark_from_ticks(pending.state, gone, pl.lit(False))
        rebuild_bars(pending, stored_spans(pending.state, gone), also_unbuilt=True, shapes=(DAYS,))
        forget_empty_series(pending, DAYS, gone.to_list())


def follow_new_labels(pending: Transaction, before: State, unit: Unit) -> list[str]:
    """Rebuild the bars of stored ticks if a unit changes their condition table or calendar."""
    labels, notes = unit.labels, []
    earlier = before.series(TICKS)
    theirs = pl.col("instrument").is_in(unit.spans[INSTRUMENT].implode())
    if labels.calendar and unit.write.options.replace:
        moved = before.frame("instruments").filter(theirs, pl.col("calendar") != labels.calendar)
        rebuild_days(pending, moved["instrument"].to_list())
    if labels.conditions and len(earlier):
        other = earlier.filter(theirs, pl.col("conditions").ne_missing(labels.conditions))
        if len(other) and len(spans := stored_spans(pending.state, other["instrument"])):
            rebuild_bars(pending, spans, also_unbuilt=True)
            forget_imports(pending)
            notes.append("Bars built earlier from stored ticks now follow this condition table.")
    return notes


def fill_deleted_minutes(pending: Transaction, before: State, unit: Unit) -> None:
    """Build all the minutes of a day whose minutes were deleted, once a unit has built some.

    Reads derive a day from its ticks only while it has no minutes at all.
    """
    series = pending.state.series(MINUTES)
    if not series["has_holes"].any() or not unit.write.options.keep_ticks:
        return
    holed = series.filter("has_holes").select(symbol="instrument")
    minutes, days = before.table(MINUTES.table), set[tuple[str, int, int]]()
    for key, *ends in unit.spans.join(holed, INSTRUMENT).select(INSTRUMENT, "first", "last").rows():
        calendar = get_calendar(pending.state.instruments.calendar_of.get(key, "24/7"))
        for day in map(calendar.day_of, ends):
            low, high = calendar.day_start(day), calendar.day_start(day + 1)
            stored = minutes.scan(low // MINUTES.unit_ns, high // MINUTES.unit_ns, [key])
            had_ticks = before.table(TICKS.table).overlapping(low, high, [key])
            if had_ticks and minutes.collect(stored.head(1)).is_empty():
                days.add((key, low, high - 1))
    schema = [INSTRUMENT, "first", "last"]
    for spans in pl.DataFrame(sorted(days), schema, orient="row").partition_by("first"):
        rebuild_bars(pending, spans, also_unbuilt=True, shapes=(MINUTES,))


def follow_changed_minutes(pending: Transaction, before: State, spans: pl.DataFrame) -> None:
    """Bring built daily bars in line with minutes that were supplied or fixed since `before`.

    `spans` has INSTRUMENT, first and last, in stamps of minutes.
    """
    table = pending.state.table(DAYS.table)
    edit, names = Edit(DAYS.table), ["the changed minutes"]
    built = before.series(DAYS).filter(pl.col("columns").list.contains("trades"))
    spans = spans.join(built, left_on=INSTRUMENT, right_on="instrument", how="semi")
    if spans.is_empty():
        return
    for key, first, last in spans.select(INSTRUMENT, "first", "last").rows():
        if (name := before.instruments.calendar_of.get(key)) is None:
            continue
        calendar, unit = get_calendar(name), MINUTES.unit_ns
        low, high = calendar.day_of(first * unit), calendar.day_of(last * unit) + 1
        days = table.collect(table.scan(low, high, [key], located=True))
        if len(days):
            days = days.filter(pl.col(ORIGIN).is_in([Origin.TICKS, Origin.DISCARDED_TICKS]))
        if days.is_empty():
            continue
        start, stop = (calendar.day_start(day) // unit for day in (low, high))
        old, new = (
            minutes.collect(minutes.scan(start, stop, [key]))
            for minutes in (state.table(MINUTES.table) for state in (before, pending.state))
        )
        changed = with_changed_minutes(days, old, new, calendar)
        changed = changed.join(days, [*ROW_KEY, *DAYS.values], "anti", nulls_equal=True)
        if len(changed):
            edit.drop(changed)
            write = pl.lit(pending.write_ids(names), pl.Int64).alias(WRITE)
            edit.add(table, changed.drop(FILE, ROW).with_columns(write).sort(ROW_KEY))
    pending.state = edit.apply(pending.state)
