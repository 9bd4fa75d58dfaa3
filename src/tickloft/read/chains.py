"""A chain of options, as it was known at one moment."""

from __future__ import annotations

from datetime import date
from typing import cast

import numpy as np
import polars as pl

from tickloft.market.calendars import get_calendar
from tickloft.market.contracts import EVENT_MARKS, stamps_of_days
from tickloft.market.days import day_from_number
from tickloft.market.intervals import DAY, DAY_NS
from tickloft.market.schema import CONTRACT, OPTIONS, Shape
from tickloft.market.spans import EARLIEST, LATEST, Bound, Span
from tickloft.read.as_of.timing import known_at
from tickloft.read.selection import Selection, StoredQuery
from tickloft.store.lookups.adjusted import adjusted_days

UNDERLYING = "underlying_price"


def chain(selection: Selection, symbol: str, at: Bound | None) -> pl.DataFrame:
    """Each live contract's last row of the trading day, up to `at` or else the newest row."""
    state = selection.state
    key = state.instruments.key_of[symbol]
    name = state.instruments.calendar_of.get(key)
    calendar = get_calendar(name) if name else None
    if at is None:
        now = extent.last if (extent := state.extent(OPTIONS, key)) else 0
    else:
        now = min(max(at.instant(calendar, last=True), EARLIEST + 2 * DAY_NS), LATEST - 2 * DAY_NS)
    day = calendar.day_of(now) if calendar else now // DAY_NS
    start = Bound(day).instant(calendar)
    own = selection._replace(symbols=[symbol], span=Span())
    rows = StoredQuery(own, OPTIONS).read(start, now + 1)
    times = rows["time"].cast(pl.Int64)
    if len(rows) and (times[0] != times[-1] or any(name in rows for name in EVENT_MARKS)):
        # A root follows its underlying's ticker, so the old ones name the same contracts.
        former = state.instruments.former.filter(instrument=key)["symbol"].unique().to_list()
        root = pl.col("root").replace(former, symbol) if former else pl.col("root")
        contract = pl.struct(root, "expiry", "strike", "right")
        rows = rows.filter(contract.is_last_distinct()).sort(*CONTRACT)
    expiries = rows["expiry"].cast(pl.Int32)
    if len(rows) and cast(int, expiries.min()) < day:
        rows = rows.filter(expiries >= day)
    if UNDERLYING in rows and not rows[UNDERLYING].has_nulls():
        return rows
    # Rows that had only a date are stamped in their day's last microsecond, after all its bars.
    is_over = now >= stamps_of_days(np.array([day]), calendar)[0] and not (at and at.clock)
    until = LATEST if is_over else now
    price = _as_traded(own, key, day, until) if len(rows) else None
    prices = pl.Series(UNDERLYING, [price], pl.Float64).new_from_index(0, len(rows))
    if UNDERLYING in rows:
        return rows.with_columns(rows[UNDERLYING].fill_null(prices))
    return rows.hstack([prices])


def _as_traded(selection: Selection, key: str, day: int, until: int) -> float | None:
    """The underlying's last close of that day that was known by `until`, in that day's shares."""
    state, found = selection.state, list[tuple[bool, int, float]]()
    selection = selection._replace(span=Span(Bound(day), Bound(day)))
    for shape in state.traded_shapes:
        bases = state.series(shape).filter(instrument=key)["basis"].to_list()
        length = shape.interval
        # Dividends cannot be taken out again exactly, and a week's close is not a day's.
        if bases in ([], ["all"]) or not length or not (length.intraday or length == DAY):
            continue
        bars = StoredQuery(selection, shape, ["close"]).read().drop_nulls()
        ends = known_at(state, bars, length).to_physical()
        if ended := int((ends <= until).sum()):
            close = bars["close"][ended - 1]
            if bases == ["splits"]:
                close *= _later_splits(selection, shape, key, day_from_number(day))
            found.append((shape.dated and until == LATEST, ends[ended - 1], close))
    return max(found)[-1] if found else None


def _later_splits(selection: Selection, shape: Shape, key: str, day: date) -> float:
    """What a series that is stored adjusted for splits has been divided by, on that day."""
    last = adjusted_days(selection.state, shape).get(key, LATEST)
    splits = selection.state.frame("actions").filter(
        pl.col("ex_date") > day,
        pl.col("ex_date").to_physical() <= last,
        instrument=key,
        kind="split",
    )
    return float(splits["amount"].product())
