"""Finding the days with prices that lie next to ex-dates."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from tickloft.kernels.grid import Take, period_starts, session_grid
from tickloft.kernels.order import stamps
from tickloft.market.actions import STEP_DAYS
from tickloft.market.calendars import Calendar
from tickloft.market.intervals import MINUTE
from tickloft.market.schema import INSTRUMENT
from tickloft.read.as_of.timing import trading_days
from tickloft.read.bars.derive import day_extent, day_stamp
from tickloft.read.bars.routes import Route
from tickloft.read.scan.stored import StoredRows
from tickloft.store.state import State

DAYS = pl.DataFrame(
    schema={"symbol": pl.String, "bar_day": pl.Int64, "open": pl.Float64, "close": pl.Float64}
)
_ROWS_PER_READ = 2_000_000
_INTRADAY_REACH = 16
LONG_WEEKEND = 4  # days


def with_neighbours(actions: pl.DataFrame, days: pl.DataFrame) -> pl.DataFrame:
    """Each action with the prices of its day, or of the next priced day, and the close before."""
    days = days.sort("bar_day")
    before = days.select("symbol", day_before="bar_day", close_before="close")
    return _join(_join(actions.sort("day"), days, "bar_day", False), before, "day_before", True)


def _join(actions: pl.DataFrame, days: pl.DataFrame, on: str, back: bool) -> pl.DataFrame:
    return actions.join_asof(
        days,
        left_on="day",
        right_on=on,
        by="symbol",
        strategy="backward" if back else "forward",
        allow_exact_matches=not back,
        check_sortedness=False,
    )


def days_around(rows: StoredRows, actions: pl.DataFrame) -> pl.DataFrame:
    """Like `DAYS`, in one pass over daily bars: each ex-date, and the days just before a split."""
    day = pl.col("day")
    earlier = pl.when(kind="split").then(LONG_WEEKEND).otherwise(0)
    wanted = actions.select("symbol", bar_day=pl.int_ranges(day - earlier, day + 1))
    wanted = wanted.explode("bar_day")
    days = wanted["bar_day"].to_numpy()
    return _dated(rows, wanted["symbol"], int(days.min()), int(days.max()) + 1, wanted)


def _dated(
    rows: StoredRows, symbols: pl.Series, low: int, high: int, wanted: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Opens and closes, read straight from the files so that a small look-up fills no cache."""
    instruments = rows.instruments
    scan = rows.table.scan(low, high, instruments.keys(symbols.unique().sort().to_list()))
    scan = scan.select(INSTRUMENT, pl.col("time").cast(pl.Int64).alias("bar_day"), "open", "close")
    if wanted is not None:
        key_of = {symbol: key for key, symbol in instruments.renamed.items()}
        wanted = wanted.with_columns(pl.col("symbol").replace(key_of)) if key_of else wanted
        scan = scan.join(wanted.lazy(), [INSTRUMENT, "bar_day"], "semi")
    return instruments.show_tickers(rows.table.collect(scan).drop_nulls("close"))


def nearest_days(
    rows: StoredRows, calendar: Calendar, actions: pl.DataFrame, *, back: bool
) -> Iterator[pl.DataFrame]:
    """Frames like `DAYS` of each action's first day with a price or, with `back`, the one before.

    A week or month counts as its last day.
    """
    if actions.is_empty() or not rows.edges:
        return
    first, stop = day_extent(rows, calendar)
    most, together = _INTRADAY_REACH, 1
    if rows.shape.dated and rows.shape.interval:
        stop = int(period_starts(np.array([stop - 1]), rows.shape.interval, 1, calendar)[0])
        most = together = max(_ROWS_PER_READ // actions["symbol"].n_unique(), 1)
    day = pl.col("day")
    actions = actions.filter(day < stop + back * STEP_DAYS)
    actions = actions.select("symbol", day.clip(first), group=day.clip(first) // together)
    for pending in actions.sort("day").partition_by("group", include_key=False):
        low, high, reach = pending["day"][0] - back, pending["day"][-1] + (not back), 4
        limit = max(low - STEP_DAYS, first)
        while len(pending) and (high > limit if back else low < stop):
            days = priced_days(rows, calendar, sorted(set(pending["symbol"])), low, high)
            joined = _join(pending, days, "bar_day", back)
            yield joined.select(DAYS.columns).drop_nulls("bar_day")
            pending = pending.filter(joined["bar_day"].is_null())
            low, high = (low - reach, low) if back else (high, high + reach)
            reach = min(4 * reach, most)


def priced_days(
    rows: StoredRows, calendar: Calendar, symbols: list[str], first: int, stop: int
) -> pl.DataFrame:
    """The first price and the close of the days [first, stop), sorted by symbol and day."""
    shape, interval = rows.shape, rows.shape.interval
    low, high = (day_stamp(day, shape, calendar) for day in (first, stop))
    if shape.dated and interval:
        low, high = period_starts(np.array([low, high]), interval, 0, calendar).tolist()
        bars = _dated(rows, pl.Series(symbols), low, high).sort("symbol", "bar_day")
        ends = period_starts(bars["bar_day"].to_numpy(), interval, 1, calendar) - 1
        return bars.with_columns(bar_day=pl.Series(ends, dtype=pl.Int64))
    projection = rows.projection([], ["open", "close"] if interval else ["price"])
    bars = rows.read(symbols, low, high, in_time=False, projection=projection)
    if interval is None:
        bars = bars.with_columns(open="price", close="price")
    bars = bars.select("time", "symbol", "open", "close").drop_nulls("close")
    days = trading_days(stamps(bars), shape, calendar)
    grid = session_grid(calendar, first, stop - 1, MINUTE, regular=True).in_unit(shape.unit_ns)
    regular = grid.takes[grid.stretches(stamps(bars))] == Take.ALL
    close = pl.col("close")
    return (
        bars.with_columns(bar_day=days, regular=regular)
        .group_by("symbol", "bar_day", maintain_order=True)
        .agg(pl.first("open"), pl.coalesce(close.filter("regular").last(), close.last()))
    )


def last_days(state: State, route: Route) -> pl.DataFrame:
    """Each instrument's `last_day` in a route's sources. A week or month counts in full."""
    parts = []
    for shape in route.sources:
        extents = state.extents(shape)
        days = trading_days(extents["last"].to_numpy(), shape, route.days)
        if shape.dated and shape.interval:
            days = period_starts(days, shape.interval, 1, route.days) - 1
        parts.append(extents.select("instrument", last_day=pl.Series(days, dtype=pl.Int64)))
    return pl.concat(parts).group_by("instrument").max() if parts[1:] else parts[0]
