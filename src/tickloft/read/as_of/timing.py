"""When a bar is known, and which days a store has prices for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import Integers, run_starts, stamps
from tickloft.kernels.resample import bar_ends, divides
from tickloft.market.calendars import Calendar, Ints, get_calendar
from tickloft.market.intervals import DAY, DAY_NS, Interval
from tickloft.market.schema import INSTRUMENT, Shape
from tickloft.market.spans import EARLIEST, Bound
from tickloft.store.state import State, per_state

INSTANT = pl.Datetime("ns", "UTC")


def bound_at(instant: int) -> Bound:
    """The `start` or `end` that stands for this nanosecond."""
    clock = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=instant // 1000)
    return Bound(instant // DAY_NS, clock, instant % 1000)


def each_calendar(rows: pl.DataFrame) -> Iterator[tuple[Calendar | None, pl.DataFrame]]:
    """The rows in parts, by their column `calendar`."""
    for (name,), part in rows.partition_by("calendar", as_dict=True).items():
        yield get_calendar(name) if name else None, part


def trading_days(times: Integers, shape: Shape, calendar: Calendar | None) -> Ints:
    """The trading day of each of a table's stamps. Without a calendar, its UTC day."""
    times = times.astype(np.int64)
    if shape.dated:
        return times
    return calendar.days_of(times * shape.unit_ns) if calendar else times * shape.unit_ns // DAY_NS


def last_sessions(after: Integers, calendar: Calendar | None) -> Integers:
    """The last session before each of these days. Without a calendar, the last weekday."""
    if calendar:
        return calendar.days.take(calendar.days.searchsorted(after) - 1, mode="clip")
    return np.busday_offset((after - 1).astype("M8[D]"), 0, "backward").astype(np.int64)


def calendars_of(state: State, symbols: pl.Series) -> pl.Series:
    """The name of each symbol's calendar, or null."""
    known = state.instruments.frame
    return symbols.replace_strict(
        known["symbol"], known["calendar"], default=None, return_dtype=pl.String
    ).alias("calendar")


def stamp_ends(
    times: pl.Series, interval: Interval, calendar: str | None, hours: str | None = None
) -> pl.Series:
    """When bars with these stamps end, on the calendar of this name."""
    days = get_calendar(calendar) if calendar else None
    if days and hours == "all" and not interval.intraday:  # such a day runs past the close
        after = bar_ends(times, interval, None).to_physical().to_numpy() // DAY_NS
        return pl.Series(days.day_starts(after)).cast(INSTANT)
    return bar_ends(times, interval, days)


def known_at(
    state: State, bars: pl.DataFrame, interval: Interval, hours: str | None = None
) -> pl.Series:
    """The end of each bar, on its symbol's calendar."""
    found = by_calendar(state, bars, lambda times, name: stamp_ends(times, interval, name, hours))
    if not interval.intraday and interval != DAY and hours != "all" and len(bars):
        found = np.maximum(found, _closed_day_ends(state, bars, interval))
    return pl.Series("known_at", found).cast(INSTANT)


def _closed_day_ends(state: State, bars: pl.DataFrame, interval: Interval) -> Integers:
    """For each week or month, the end of its last day with bars after its last session.

    A market may hold a special session that its calendar lacks, as on a Saturday.
    """
    rows = bars.select("time", symbol=pl.col("symbol").cast(pl.String))
    rows = rows.with_columns(calendars_of(state, rows["symbol"]))
    found = [rows.select("time", "symbol", end=pl.lit(0, pl.Int64)).clear()]
    for calendar, own in each_calendar(rows.drop_nulls()):
        assert calendar
        periods, symbols = own["time"].unique().sort(), sorted(own["symbol"].unique())
        starts = periods.to_physical().to_numpy().astype(np.int64)
        after = period_starts(starts, interval, 1, calendar)
        # The days between two of these edges are in turn open and closed.
        closed = (last_sessions(after, calendar) + 1).clip(starts, after)
        edges = np.column_stack([closed, after]).ravel()
        for shape in (s for s in state.shapes if s.interval and divides(s.interval, DAY)):
            cuts = edges if shape.dated else calendar.day_starts(edges) // shape.unit_ns
            table, stamp = state.table(shape.table), pl.col("time").to_physical().cast(pl.Int64)
            stretch = pl.lit(pl.Series(cuts)).search_sorted(stamp, "right")
            stored = table.scan(int(cuts[0]), int(cuts[-1]), state.instruments.keys(symbols))
            stored = stored.select(INSTRUMENT, stamp, stretch=stretch)
            late = table.collect(stored.filter(pl.col("stretch") % 2 == 1))
            late = state.instruments.show_tickers(late)
            end = calendar.day_starts(trading_days(stamps(late), shape, calendar) + 1)
            found.append(late.select(periods[late["stretch"] // 2], "symbol", end=pl.Series(end)))
    ends = pl.concat(found).group_by("time", "symbol").agg(pl.max("end"))
    joined = rows.join(ends, on=["time", "symbol"], how="left", maintain_order="left")
    return joined["end"].fill_null(EARLIEST).to_numpy()


@per_state
def stored_days(state: State, shapes: tuple[Shape, ...] | None = None) -> pl.DataFrame:
    """Instrument, calendar, and the numbers of the first and last day that it has prices for.

    With `shapes`, only those tables count.
    """
    calendars = state.instruments.frame.select("instrument", "calendar")
    parts = [calendars.clear().with_columns(first=pl.lit(0, pl.Int64), last=pl.lit(0, pl.Int64))]
    for shape in state.traded_shapes if shapes is None else shapes:
        extents = calendars.join(state.extents(shape), on="instrument")
        for calendar, series in each_calendar(extents):
            first = trading_days(series["first"].to_numpy(), shape, calendar)
            last = trading_days(series["last"].to_numpy(), shape, calendar)
            if shape.dated and shape.interval:
                last = period_starts(last, shape.interval, 1, calendar) - 1
            parts.append(series.select("instrument", "calendar", first=first, last=last))
    both = pl.concat(parts, how="vertical_relaxed").group_by("instrument", "calendar")
    return both.agg(pl.min("first"), pl.max("last"))


def while_vacant(state: State, keys: pl.Series, known: Integers) -> NDArray[np.bool_]:
    """Which records were filed under a reused ticker before its new holder had begun.

    Those are late reports of the delisted company, and say nothing about the new one.
    """
    rows = pl.DataFrame({"instrument": keys.cast(pl.String), "known": known})
    rows = rows.join(_vacancies(state), "instrument", "left", maintain_order="left")
    vacant = pl.col("known").is_between("ended", "begun").fill_null(False)
    return rows.select(vacant).to_series().to_numpy()


@per_state
def _vacancies(state: State) -> pl.DataFrame:
    """For each later holder of a ticker: when its predecessor `ended`, and when it had `begun`."""
    instruments = state.instruments
    dead = instruments.former.filter(pl.col("instrument").is_in(list(instruments.retired)))
    holders = [(instruments.holder(t, d + timedelta(1)), d) for t, d, _ in dead.rows()]
    heirs = pl.DataFrame(holders, {"instrument": pl.String, "until": pl.Date}, orient="row")
    listed = instruments.frame.select("instrument", pl.col("listed").cast(pl.Int64))
    heirs = heirs.join(listed, "instrument").join(stored_days(state), "instrument")
    return heirs.group_by("instrument").agg(
        ended=pl.min("until").cast(pl.Int64) * DAY_NS,
        begun=pl.min_horizontal("listed", "first").min() * DAY_NS,
    )


def by_calendar(
    state: State, bars: pl.DataFrame, find: Callable[[pl.Series, str | None], pl.Series]
) -> Integers:
    """What `find` gives for each bar's stamp and calendar. Many symbols share each stamp."""

    def each(times: pl.Series, calendar: str | None) -> Integers:
        starts = run_starts(times)
        found = find(times.gather(starts), calendar).to_physical().to_numpy()
        return found.repeat(np.diff(starts, append=len(times)))

    times, in_use = bars["time"], state.instruments.frame["calendar"].unique()
    if len(in_use) <= 1:
        return each(times, in_use[0] if len(in_use) else None)
    found = np.empty(len(bars), np.int64)
    rows = calendars_of(state, bars["symbol"]).to_frame().with_row_index()
    for (name,), part in rows.partition_by("calendar", as_dict=True).items():
        found[part["index"].to_numpy()] = each(times.gather(part["index"]), name)
    return found
