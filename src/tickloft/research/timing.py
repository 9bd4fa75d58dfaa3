"""When rows of any symbols became known."""

from __future__ import annotations

import numpy as np
import polars as pl

from tickloft.kernels.resample import bar_ends
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY_NS, Interval
from tickloft.store.state import State

INSTANT = pl.Datetime("ns", "UTC")


def calendars_of(state: State, symbols: pl.Series) -> pl.Series:
    """The name of each symbol's calendar, or null."""
    known = state.instruments.frame
    return symbols.replace_strict(
        known["symbol"], known["calendar"], default=None, return_dtype=pl.String
    ).alias("calendar")


def known_at(
    state: State, bars: pl.DataFrame, interval: Interval, hours: str | None = None
) -> pl.Series:
    """The end of each bar, on its symbol's calendar."""
    times, in_use = bars["time"], state.instruments.frame["calendar"].unique()
    if len(in_use) <= 1:
        return _ends(times, interval, in_use[0] if len(in_use) else None, hours)
    ends = np.empty(len(bars), np.int64)
    rows = calendars_of(state, bars["symbol"]).to_frame().with_row_index()
    for (name,), part in rows.partition_by("calendar", as_dict=True).items():
        own = _ends(times.gather(part["index"]), interval, name, hours)
        ends[part["index"].to_numpy()] = own.to_physical().to_numpy()
    return pl.Series("known_at", ends).cast(INSTANT)


def _ends(times: pl.Series, interval: Interval, name: str | None, hours: str | None) -> pl.Series:
    runs = times.rle_id()  # many symbols share each stamp
    distinct = times.filter(runs.is_first_distinct())
    calendar = get_calendar(name) if name else None
    if calendar and hours == "all" and not interval.intraday:  # such a day runs past the close
        after = bar_ends(distinct, interval, None).to_physical().to_numpy() // DAY_NS
        ends = pl.Series(calendar.day_starts(after)).cast(INSTANT)
    else:
        ends = bar_ends(distinct, interval, calendar)
    return ends.gather(runs).alias("known_at")
