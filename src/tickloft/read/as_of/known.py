"""The one rule for when a row of an own table is known.

A row stamped as a bar is known at that bar's end, a date at the midnight that ends it in the
symbol's market, and an instant at that instant. Joins, features, SQL and events all go by this.
"""

from __future__ import annotations

import polars as pl

from tickloft.kernels.order import by_time
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY_NS
from tickloft.market.periods import period_order
from tickloft.market.schema import INSTRUMENT, TICKS, Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.read.as_of.timing import INSTANT, by_calendar, known_at, stamp_ends, while_vacant
from tickloft.read.futures.continuous import with_continuous
from tickloft.read.selection import Selection
from tickloft.store.lookups.own_tables import OwnTable, known_times, stored_column
from tickloft.store.state import State


def known_instants(
    state: State, table: OwnTable, written: pl.Series, symbols: pl.Series | None
) -> pl.Series:
    """When rows count that have these values in the table's `known_at` column.

    Without `symbols`, a row counts once it does so in every market of the store.
    """
    if not (table.interval or table.dated):
        return written.cast(INSTANT)
    interval = table.interval
    times = written.cast(Shape.bars(interval).time_type) if interval else known_times(written)

    def on(times: pl.Series, calendar: str | None) -> pl.Series:
        if interval:
            return stamp_ends(times, interval, calendar, table.hours).to_physical()
        return _in_market(times.to_physical(), calendar)

    if symbols is None:
        calendars = state.instruments.frame["calendar"].drop_nulls().unique().to_list() or [None]
        latest = pl.max_horizontal(pl.lit(on(times, name)) for name in calendars)
        return pl.select(latest).to_series().cast(INSTANT)
    if state.instruments.frame["root"].count():
        state = with_continuous(state, symbols.unique())
    rows = pl.DataFrame({"time": times, "symbol": symbols})
    if interval:
        return known_at(state, rows, interval, table.hours)
    return pl.Series(by_calendar(state, rows, on)).cast(INSTANT)


def leeway(table: OwnTable) -> int:
    """How far a row's stored `time` may lie from the instant at which it is known, either way."""
    days = table.interval.most_days if table.interval and not table.interval.intraday else 0
    return (days + 2) * DAY_NS if table.interval or table.dated else 0


def rows_as_known(
    state: State,
    table: OwnTable,
    keys: list[str] | None = None,
    low: int = EARLIEST,
    high: int = LATEST,
) -> tuple[pl.DataFrame, pl.Series]:
    """The rows whose stored `time` is in [low, high), as users see them, and when each is known.

    They are sorted by that instant, then by symbol and period.
    """
    stored = table.stored
    rows = stored.collect(stored.scan(low, high, keys if table.has_symbols else None))
    if table.has_symbols and state.instruments.retired:
        rows = rows.filter(
            ~while_vacant(state, rows[INSTRUMENT], rows["time"].to_physical().to_numpy())
        )
    rows = state.instruments.show_tickers(rows)
    if table.period:
        rows = rows[period_order(rows[stored_column(table.period)]).arg_sort()]
    symbols = rows["symbol"] if table.has_symbols else None
    known = known_instants(state, table, rows[stored_column(table.known_at)], symbols)
    rows = by_time(rows.with_columns(time=known))
    shown = [rows[stored_column(name)].alias(name) for name in table.schema]
    return pl.DataFrame([rows["symbol"]] * table.has_symbols + shown), rows["time"]


def known_within(selection: Selection, rows: pl.DataFrame, known: pl.Series) -> pl.Series:
    """Whether each row became known within the span, which differs from calendar to calendar.

    A row without a symbol counts if it did so on any of them.
    """
    limits = selection.limits(TICKS)
    within = pl.repeat(False, len(rows), eager=True)
    for low, high, symbols in limits:
        own = rows["symbol"].is_in(symbols or []) if limits[1:] and "symbol" in rows else True
        within |= known.to_physical().is_between(low, high, "left") & own
    return within


def _in_market(midnights: pl.Series, calendar: str | None) -> pl.Series:
    """The instants at which these local midnights fall in a calendar's zone."""
    # A daily bar without a calendar ends at that very midnight, and must not see the row.
    if calendar is None:
        return midnights + 1
    zone, clock = get_calendar(calendar).zone, midnights.cast(pl.Datetime("ns"))
    # Where clocks skip midnight, the day begins an hour later.
    usual, skipped = (
        times.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null")
        for times in (clock, clock.dt.offset_by("1h"))
    )
    return usual.fill_null(skipped).to_physical()
