"""Applies the rules for files, on markers and stamps, to the rows that vendors' adapters give."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import InputError
from tickloft.market.calendars import Calendar, calendar_label, get_calendar
from tickloft.market.intervals import DAY, DAY_NS
from tickloft.market.schema import QUOTES, Shape
from tickloft.sources.tabular.columns.markers import without_markers
from tickloft.sources.tabular.columns.roles import PRICED, VALUES
from tickloft.sources.tabular.columns.sequence import runs_backwards
from tickloft.sources.tabular.options import Kind
from tickloft.sources.tabular.times.session_fit import Activity, looks_local, proves_ends
from tickloft.sources.tabular.times.trading_days import proves_a_day_later


class Vetted(NamedTuple):
    rows: pl.DataFrame
    skipped: int  # rows that held nothing but markers
    notes: list[str]


def vet(rows: pl.DataFrame, shape: Shape, calendar: str | None, name: str) -> Vetted:
    """One symbol's rows without markers, and with ties in their true order.

    An adapter states what its stamps mean, and nobody is there to ask. So stamps that the calendar
    proves to mean something else raise `InputError`, and are never moved.
    """
    if rows.is_empty():
        return Vetted(rows, 0, [])
    kind: Kind = "bars" if shape.interval else "quotes" if shape == QUOTES else "ticks"
    given = {each: rows[each].cast(pl.Float64) for each in VALUES[kind] if each in rows}
    values = without_markers(given, kind)
    kept = rows.with_columns(values[each] for each in values if values[each] is not given[each])
    prices = [each for each in PRICED[kind] if each in given]
    if any(values[each].null_count() > given[each].null_count() for each in prices):
        priced = pl.any_horizontal(pl.col(prices).is_not_null())
        kept = kept.filter(priced | ~rows.select(priced).to_series())
    if not shape.interval and runs_backwards(kept["time"], None, None):
        kept = kept.reverse()
    if calendar and kept.height and (misfit := _misfit(kept, shape, get_calendar(calendar))):
        raise InputError(
            f"{name}: the stamps fit the sessions of {calendar_label(calendar)} only {misfit}; "
            "check the instrument's calendar, or correct the vendor's adapter"
        )
    skipped = rows.height - kept.height
    return Vetted(
        kept, skipped, ["rows with only a marker for a price were skipped"] * (skipped > 0)
    )


def _misfit(rows: pl.DataFrame, shape: Shape, calendar: Calendar) -> str | None:
    """How the stamps would have to be read to fit the calendar; None if nothing is amiss."""
    stamps = rows["time"].to_physical().cast(pl.Int64) * shape.unit_ns
    if shape.interval == DAY and proves_a_day_later(np.unique(stamps) // DAY_NS, calendar):
        return "a day later"
    if shape.dated or calendar.name == "24/7":
        return None
    activity = Activity.of(stamps, rows, shape.interval.nanoseconds if shape.interval else None)
    if looks_local(activity, calendar):
        return f"if their UTC clocks are read as {calendar.zone} time"
    return "as the ends of bars" if shape.interval and proves_ends(activity, calendar) else None
