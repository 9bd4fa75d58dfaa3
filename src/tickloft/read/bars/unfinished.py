"""Which bars lack part of their period, because their prices were stored before it ended.

There are three ways to be such a bar: to end after the version was made, to be or hold a day that
its write noted as early, and to hold a series' last row, if that was written before the bar's end.
"""

from __future__ import annotations

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_column, as_rows
from tickloft.kernels.grid import clock_grid, period_starts, session_grid
from tickloft.kernels.order import Integers, stamps
from tickloft.market.bar_rules import BarKind
from tickloft.market.calendars import Calendar, get_calendar
from tickloft.market.intervals import DAY, DAY_NS, Interval
from tickloft.market.schema import INSTRUMENT, ORIGIN, QUOTES, TICKS, WRITE, Origin, Shape
from tickloft.market.spans import LATEST
from tickloft.read.as_of.timing import (
    each_calendar,
    known_at,
    last_sessions,
    stamp_ends,
    stored_days,
    trading_days,
)
from tickloft.read.futures.continuous import continuous_among, with_contracts
from tickloft.store.lookups.early_bars import early_bars
from tickloft.store.lookups.recordings import first_instant, recorded
from tickloft.store.state import State, per_state
from tickloft.store.versions import VersionLog

_ASKED_ONE_BY_ONE = 8
# Whether an instrument was delisted or expired by the end of a period.
_ENDS_WITHIN = (pl.col("ended").to_physical() < pl.col("after")).fill_null(False)


class OpenBars(NamedTuple):
    """The stamps of a symbol's unfinished bars."""

    first_open: int  # this one and all later ones had not ended when the version was made
    early: list[int]  # these were stored before their end


def shape_of(kind: BarKind) -> Shape:
    """The table whose stamps are of the same type as these bars'."""
    return Shape.bars(kind.interval) if kind.interval else TICKS


def ends_of(state: State, bars: pl.DataFrame, kind: BarKind, hours: str | None) -> pl.Series:
    """When each bar ends, in nanoseconds."""
    ends = known_at(state, bars, kind.interval, hours) if kind.interval else bars["time"]
    return ends.to_physical()


def under_way(
    state: State, bars: pl.DataFrame, interval: Interval | BarKind, hours: str | None = None
) -> pl.Series:
    """Whether each bar had yet to end when its prices were stored."""
    if bars.is_empty():
        return pl.Series(dtype=pl.Boolean)
    kind = interval if isinstance(interval, BarKind) else BarKind(interval)
    found = open_bars(state, bars["symbol"].unique().cast(pl.String).to_list(), kind, hours)
    times, marks = stamps(bars), np.zeros(len(bars), np.bool_)
    suspect = times >= min(own.first_open for own in found.values())
    if early := {stamp for own in found.values() for stamp in own.early}:
        suspect |= np.isin(times, list(early))
    if len(rows := suspect.nonzero()[0]):
        owners = map(found.__getitem__, bars["symbol"][as_rows(rows)].to_list())
        pairs = zip(owners, times[rows].tolist(), strict=True)
        marks[rows] = [stamp >= own.first_open or stamp in own.early for own, stamp in pairs]
    return as_column("", marks.view(np.uint8)).cast(pl.Boolean)


def finished(state: State, bars: pl.DataFrame, kind: BarKind, hours: str | None) -> pl.Series:
    """False for a bar under way, and for a week or month in which a live symbol's prices stop."""
    done = ~under_way(state, bars, kind, hours)
    if kind.period is None or kind.period == DAY or bars.is_empty():
        return done
    keys = bars.select("time", pl.col("symbol").cast(pl.String)).to_struct()
    return done & ~keys.is_in(_cut_short(state, kind.period).to_struct().implode())


def open_bars(
    state: State, symbols: list[str] | None, kind: BarKind, hours: str | None
) -> dict[str, OpenBars]:
    """Which of each symbol's bars are unfinished."""
    known, everyone = _looked_into(state, kind, hours), state.instruments.key_of.keys()
    if new := set(everyone if symbols is None else symbols).difference(known):
        # The caller seems to loop over symbols, so do all the rest at once.
        if len(known) >= _ASKED_ONE_BY_ONE:
            new = everyone - known.keys()
        known |= _find_open_bars(state, sorted(new), kind, hours)
    return known if symbols is None else {symbol: known[symbol] for symbol in symbols}


@per_state
def _looked_into(state: State, kind: BarKind, hours: str | None) -> dict[str, OpenBars]:
    """Filled in by `open_bars`, so that each symbol is looked into once."""
    return {}


def _find_open_bars(
    state: State, symbols: list[str], kind: BarKind, hours: str | None
) -> dict[str, OpenBars]:
    known, first_open = state.instruments, cache(partial(_first_open, state, kind, hours))
    found = {s: OpenBars(first_open(known.calendar_of.get(known.key_of[s])), []) for s in symbols}
    if state.version.early or _made_of(state, kind):
        owners = _owners(state, symbols)
        parts = _with_early_days(state, owners, kind.period, hours) if kind.period else []
        for bars in filter(len, [*parts, _early_last_bars(state, owners, kind, hours)]):
            for stamp, symbol in zip(stamps(bars).tolist(), bars["symbol"], strict=True):
                found[symbol].early.append(stamp)
    return found


def _first_open(state: State, kind: BarKind, hours: str | None, market: str | None) -> int:
    """The stamp of the first bar on a calendar that had not ended when the version was made."""
    interval, now = kind.interval, state.version.instant
    calendar = get_calendar(market) if market else None
    if interval is None:  # a bar by activity ends with a trade that is stored, or else is the last
        return LATEST
    if interval.intraday:
        return int(_bins(np.array([now]), interval, calendar)[0])
    # A few days of each period are enough, however long it is.
    days = np.arange(0, 2 * interval.most_days + 4, max(interval.most_days // 8, 1))
    starts = period_starts(days + state.version.first_open_day(interval), interval, 0, calendar)
    ends = stamp_ends(as_column("", starts).cast(pl.Date), interval, market, hours)
    return int(starts[(ends.to_physical().to_numpy() > now).argmax()])


def _bins(instants: Integers, interval: Interval, calendar: Calendar | None) -> Integers:
    """The stamp of the intraday bar that holds each instant."""
    days = trading_days(instants, TICKS, calendar)
    grid = clock_grid(interval)
    if calendar:
        grid = session_grid(calendar, days.min(), days.max(), interval, regular=False)
    return grid.bins(instants.astype(np.int64))[0] // Shape.bars(interval).unit_ns


def _owners(state: State, symbols: list[str]) -> pl.DataFrame:
    """Each symbol beside the instruments that store its rows: its own, or its contracts."""
    known = state.instruments.frame
    parts = [known.filter(pl.col("symbol").is_in(pl.Series(symbols, dtype=pl.String).implode()))]
    for name in continuous_among(state, symbols):
        contracts = known.filter(pl.col("symbol").is_in(with_contracts(state, [name]) or []))
        parts.append(contracts.with_columns(symbol=pl.lit(name), delisted=None, expiry=None))
    rows = pl.concat(parts, how="vertical_relaxed")
    return rows.select("symbol", "instrument", "calendar", ended=pl.coalesce("delisted", "expiry"))


def _with_early_days(
    state: State, owners: pl.DataFrame, interval: Interval, hours: str | None
) -> list[pl.DataFrame]:
    """The periods that are, or are built from, a stored bar that was written before its end."""
    own, parts = Shape.bars(interval), []
    for shape in {own, Shape.bars(DAY)} if hours != "all" else {own}:
        if shape.table not in state.version.early:
            continue
        rows = early_bars(state, shape.table, sorted(set(owners["instrument"])))
        rows = rows.rename({INSTRUMENT: "instrument"}).join(owners, on="instrument")
        rows = _with_periods(rows.with_columns(day=pl.col("time").to_physical()), interval)
        # A recorder that listened to the period's end would have written any later trade.
        heard = recorded(state).filter(table=TICKS.table).select("instrument", "seen")
        if len(heard) and len(rows := rows.join(heard, "instrument", "left")):
            ends = known_at(state, rows, interval, hours).to_physical()
            rows = rows.filter((ends > rows["seen"]).fill_null(True))
        parts.append(rows if shape == own else _not_stored(state, rows, own))
    return parts


def _early_last_bars(
    state: State, owners: pl.DataFrame, kind: BarKind, hours: str | None
) -> pl.DataFrame:
    """Each symbol's last bar, if the last rows that it is made of were written before its end."""
    own, parts = shape_of(kind), []
    for shape in _made_of(state, kind):
        series = owners.join(state.extents(shape).select("instrument", "last"), on="instrument")
        series = series.with_columns(begins=pl.col("last") * shape.unit_ns)
        recent = series.filter(pl.col("begins") > first_instant(state) - kind.longest)
        recent = recent.with_columns(table=pl.lit(shape.table))
        parts += [_in_bars(part, shape, kind, calendar) for calendar, part in each_calendar(recent)]
    if not parts:
        return pl.DataFrame()
    lasts = pl.concat(parts).filter(pl.col("time") == pl.col("time").max().over("symbol"))
    if kind.period and kind.period != DAY:  # a dead instrument's last week will get no more days
        lasts = lasts.filter(~_ENDS_WITHIN)
    if kind.period and hours != "all":
        lasts = _not_stored(state, lasts, own)
    return _all_early(state, lasts.with_columns(end=ends_of(state, lasts, kind, hours)))


def _made_of(state: State, kind: BarKind) -> list[Shape]:
    """The tables whose last rows tell whether these bars are whole."""
    if kind.of_quotes or not kind.interval:
        return [shape for shape in state.shapes if shape == (QUOTES if kind.of_quotes else TICKS)]
    finer = [s for s in state.traded_shapes if not s.dated or s.interval == DAY]
    if kind.period:  # a write notes which stored periods are early
        return [shape for shape in finer if shape.interval != kind.period]
    timed = (shape for shape in finer if not shape.dated)
    return [s for s in timed if not s.interval or s.interval.nanoseconds <= kind.longest]


def _in_bars(
    lasts: pl.DataFrame, shape: Shape, kind: BarKind, calendar: Calendar | None
) -> pl.DataFrame:
    """Last rows of one table and calendar, with the stamp of the bar that holds each as `time`."""
    interval, times = kind.interval, lasts["last"].to_numpy()
    days = trading_days(times, shape, calendar)
    if interval is None:  # what is left of a day's trades makes a bar at that day's very end
        times = (calendar or get_calendar("24/7")).day_starts(days + 1) - 1
    elif not interval.intraday:
        return _with_periods(lasts.with_columns(day=days), interval)
    elif shape.interval != interval:  # a stored bar keeps its stamp, even off the grid
        times = _bins(times * shape.unit_ns, interval, calendar)
    return lasts.with_columns(time=pl.Series(times).cast(shape_of(kind).time_type))


def _all_early(state: State, lasts: pl.DataFrame) -> pl.DataFrame:
    """Those of the last rows whose symbol's last rows were all written before their `end`.

    Recorded rows count as written when their feed was last known to be alive.
    """
    lasts = lasts.filter(pl.col("end") > first_instant(state))
    parts = []
    for (name,), part in lasts.partition_by("table", as_dict=True).items():
        table, last = state.table(name), part["last"].to_numpy()
        scan = table.scan(int(last.min()), int(last.max()) + 1, sorted(set(part["instrument"])))
        stamp = pl.col("time").to_physical().cast(pl.Int64)
        built = pl.col(ORIGIN) == Origin.TICKS if ORIGIN in table.columns else pl.lit(False)
        scan = scan.select(WRITE, instrument=INSTRUMENT, last=stamp, built=built)
        parts.append(table.collect(scan.join(part.lazy(), on=["instrument", "last"])))
    if not parts:
        return lasts
    rows = pl.concat(parts).join(recorded(state), ["instrument", "table"], "left")
    is_recorded = (pl.col("heard") >= pl.col("begins")).fill_null(False)
    late = set(rows.filter(is_recorded, pl.col("seen") >= pl.col("end"))["symbol"])
    rows = rows.filter(~is_recorded, ~(pl.col("built") & is_recorded.any().over("symbol")))
    log = VersionLog(state.folder)
    for (end,), ending in rows.partition_by("end", as_dict=True).items():
        # A day's stamp is its UTC midnight, and its trading may begin on the day before.
        since = int(ending["begins"].to_numpy().min()) - DAY_NS
        early = log.made_between(set(ending[WRITE]), since, end, state.version)
        late.update(ending.filter(~pl.col(WRITE).is_in(list(early)))["symbol"])
    return lasts.filter(~pl.col("symbol").is_in(pl.Series(list(late), dtype=pl.String).implode()))


def _with_periods(rows: pl.DataFrame, interval: Interval) -> pl.DataFrame:
    """`rows` with the period of their `day`: its stamp as `time`, and the day `after` it."""
    parts = [rows.clear().with_columns(time=pl.lit(None, pl.Date), after=pl.lit(0, pl.Int64))]
    for calendar, part in each_calendar(rows):
        days = part["day"].to_numpy().astype(np.int64)
        start, after = (period_starts(days, interval, later, calendar) for later in (0, 1))
        parts.append(part.with_columns(time=pl.Series(start).cast(pl.Date), after=after))
    return pl.concat(parts)


def _not_stored(state: State, periods: pl.DataFrame, own: Shape) -> pl.DataFrame:
    """Without the periods that have a stored bar of their own, which a read prefers."""
    if own not in state.shapes or periods.is_empty():
        return periods
    table, days = state.table(own.table), stamps(periods)
    rows = table.scan(int(days.min()), int(days.max()) + 1, sorted(set(periods["instrument"])))
    stored = table.collect(rows.select("time", instrument=INSTRUMENT))
    return periods.join(stored, on=["time", "instrument"], how="anti")


@per_state
def _cut_short(state: State, interval: Interval) -> pl.DataFrame:
    """Each live symbol's last period, if its prices stop before that period's last session."""
    owners = _owners(state, state.instruments.frame["symbol"].to_list())
    lasts = owners.join(stored_days(state).select("instrument", day="last"), on="instrument")
    lasts = lasts.filter(pl.col("day") == pl.col("day").max().over("symbol"))
    alive = _with_periods(lasts, interval).filter(~_ENDS_WITHIN)
    parts = [
        part.filter(part["day"].to_numpy() < last_sessions(part["after"].to_numpy(), calendar))
        for calendar, part in each_calendar(alive)
    ]
    return pl.concat([alive.clear(), *parts]).select("time", "symbol")
