"""The day up to which each series' prices are adjusted."""

from __future__ import annotations

import polars as pl

from tickloft.market.calendars import get_calendar
from tickloft.market.schema import Shape
from tickloft.market.spans import LATEST
from tickloft.store.state import State, per_state


def bar_day(state: State, shape: Shape, key: str, stamp: int) -> int:
    """The trading day of one of an instrument's stamps."""
    if shape.dated:
        return stamp
    calendar = get_calendar(state.instruments.calendar_of.get(key, "24/7"))
    return calendar.day_of(stamp * shape.unit_ns)


@per_state
def adjusted_days(state: State, shape: Shape) -> dict[str, int]:
    """Each series' `adjusted_to`. It is never before its last bar, which stands in for a null."""
    series = state.series(shape).select("instrument", pl.col("adjusted_to").cast(pl.Int64))
    rows = series.join(state.extents(shape).select("instrument", "last"), "instrument").rows()
    days = ((key, stated, bar_day(state, shape, key, last)) for key, stated, last in rows)
    return {key: last if stated is None else max(stated, last) for key, stated, last in days}


def split_steps_to() -> pl.Expr:
    """For a row of `series`, the last day on which a large step of `adj_close` is a split.

    Formats 1 and 2 read such steps as splits, so the bars that they stored keep that meaning.
    Their series have no `adjusted_to`, and the write that gives them one records this day.
    """
    is_old = pl.col("adjusted_to").is_null() & pl.col("columns").list.contains("adj_close")
    return pl.col("split_steps_to").cast(pl.Int64).fill_null(pl.when(is_old).then(LATEST))
