"""Intraday and daily bars, each session from the coarsest stored series that can give it.

Where that series has only part of a session, finer ones supply the rest.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import partial
from itertools import pairwise, starmap

import numpy as np
import polars as pl

from tickloft.errors import Call, UsageError
from tickloft.kernels.fold import BAR_COLUMNS
from tickloft.kernels.grid import Grid, Take, session_grid
from tickloft.kernels.order import (
    Integers,
    by_symbol,
    by_time,
    in_time_order,
    stamps,
)
from tickloft.kernels.resample import join_parts, resample
from tickloft.kernels.runs import PackedStamps, Runs
from tickloft.kernels.tick_bars import join_day_parts, tick_bars
from tickloft.market.calendars import Calendar, Ints, date_of
from tickloft.market.conditions import ConditionTable
from tickloft.market.intervals import HOUR_NS, MINUTE, MINUTE_NS, Interval
from tickloft.market.schema import INSTRUMENT, TICKS, Shape
from tickloft.read.as_of.timing import trading_days
from tickloft.read.bars.patching import lacking_bars
from tickloft.read.bars.routes import Route, lines_up, needs_calendar
from tickloft.read.scan.memory import frame_bytes, require_room_for
from tickloft.read.scan.projection import Projection
from tickloft.read.scan.stored import StoredRows
from tickloft.read.selection import Selection

_NO_SESSIONS = pl.DataFrame(schema={"symbol": pl.String, "day": pl.Int64})


def _stack(sessions: Iterable[pl.DataFrame]) -> pl.DataFrame:
    found = [some for some in sessions if len(some)]
    return pl.concat(found) if found else _NO_SESSIONS


def _in_one_order(bands: list[pl.DataFrame]) -> pl.DataFrame:
    """Bars sorted by time and symbol, from such bars of one range of symbols after another."""
    filled = [bars for bars in bands if len(bars)] or bands[:1]
    return in_time_order(pl.concat(filled, rechunk=True)) if filled[1:] else filled[0]


def _between(bars: pl.DataFrame, low: int, high: int) -> pl.DataFrame:
    """Those of some bars in time order that are stamped in [low, high)."""
    if bars.is_empty():
        return bars
    start, stop = stamps(bars).searchsorted([low, high]).tolist()
    return bars[start:stop]


def without(bars: pl.DataFrame, keys: pl.DataFrame, excluded: pl.DataFrame) -> pl.DataFrame:
    """The bars whose row of `keys` is not among the excluded ones."""
    kept = keys.with_row_index().join(excluded, keys.columns, "anti", maintain_order="left")
    return bars[kept["index"]]


def day_stamp(day: int, shape: Shape, calendar: Calendar) -> int:
    """Where a trading day begins among a table's stamps."""
    return day if shape.dated else calendar.day_start(day) // shape.unit_ns


def _overhang(shape: Shape) -> int:
    """How far before a bin a row that counts in it may be stamped: see `resample` on minutes."""
    return MINUTE_NS // shape.unit_ns - 1 if shape.interval == MINUTE else 0


def day_extent(rows: StoredRows, calendar: Calendar) -> tuple[int, int]:
    """The first day of a table, and the day after its last."""
    if rows.table.span is None:
        return 0, 0
    first, last = rows.table.span
    if not rows.shape.dated:
        last += _overhang(rows.shape)
        first, last = (calendar.day_of(stamp * rows.shape.unit_ns) for stamp in (first, last))
    return first, last + 1


def columns_to_fold(wanted: Collection[str] | None) -> list[str]:
    """The columns of shorter bars that these columns of longer ones are made from."""
    if wanted is None:
        return list(BAR_COLUMNS)
    return [
        name for name in BAR_COLUMNS if name in wanted or (name == "volume" and "vwap" in wanted)
    ]


class Derivation:
    """The bars of the selected symbols, which all take one route."""

    def __init__(
        self,
        selection: Selection,
        route: Route,
        interval: Interval,
        hours: str | None,
        columns: Collection[str] | None = None,
    ) -> None:
        self._selection, self._route, self._interval = selection, route, interval
        self._shape, self._calendar = Shape.bars(interval), route.days
        self._regular = hours == "regular" or (hours is None and not interval.intraday)
        self._conditions = ConditionTable.from_text(route.conditions) if route.conditions else None
        self._columns = columns
        self._sources = [
            StoredRows.of(selection.state, selection.cache, shape)
            for shape in route.sources
            if not shape.dated or shape == self._shape
        ]

    def extent(self) -> tuple[int, int]:
        """Stamps [low, high) that enclose every bar."""
        extents = [day_extent(rows, self._calendar) for rows in self._sources if rows.table.span]
        first = min((first for first, _ in extents), default=0)
        return self._stamp(first), self._stamp(max((stop for _, stop in extents), default=0))

    def cuts(self) -> list[int]:
        """Stamps at which a long read may be cut, so that each part fits in memory."""
        symbols, found = self._selection.symbols, set()
        for rows in self._sources:
            share = len(self._selection.state.series(rows.shape)) // len(symbols) if symbols else 1
            edges = rows.edges[:: min(max(share // 4, 1), 16)]
            if rows.shape.dated:
                found.update(edges)
            else:
                found.update(self._floor(edge * rows.shape.unit_ns) for edge in edges)
        return sorted(found)

    def read(self, low: int, high: int) -> pl.DataFrame:
        """The whole bars stamped in [low, high), sorted by time and symbol."""
        first, stop = self.extent()
        low, high = max(low, first), min(high, stop)
        if low >= high:
            return pl.DataFrame(schema=self._shape.schema)
        if not any(map(self._patchers, self._sources)):
            return self._read(low, high)
        # Patching holds a source's own rows in memory, so it takes a few days at a time.
        edges = [low, *(cut for cut in self.cuts() if low < cut < high), high]
        return pl.concat(starmap(self._read, pairwise(edges)), how="diagonal_relaxed")

    def _read(self, low: int, high: int) -> pl.DataFrame:
        if self._shape.dated:
            return self._assemble(self._calendar.day_start(low), self._calendar.day_start(high))
        unit = self._shape.unit_ns
        end = self._calendar.day_start(self._calendar.day_of((high - 1) * unit) + 1)
        if len(self._sources) == 1:
            end = min(end, (high - 1) * unit + self._interval.nanoseconds)
        return _between(self._assemble(self._floor(low * unit) * unit, end), low, high)

    def _stamp(self, day: int) -> int:
        return day_stamp(day, self._shape, self._calendar)

    def _floor(self, ns: int) -> int:
        """The stamp at which this instant's bin begins or, with several sources, its day."""
        day = self._calendar.day_of(ns)
        known = self._calendar.first_day <= day <= self._calendar.last_day
        if self._shape.dated or len(self._sources) > 1 or not known:
            return self._stamp(day)
        starts, _ = self._grid(ns, ns + 1).bins(np.array([ns]))
        return int(starts[0]) // self._shape.unit_ns

    def _grid(self, low: int, high: int) -> Grid:
        days = self._calendar.day_of(low), self._calendar.day_of(high - 1)
        return session_grid(self._calendar, *days, self._interval, regular=self._regular)

    def _sessions(self, rows: pl.DataFrame, shape: Shape) -> pl.DataFrame:
        days = trading_days(stamps(rows), shape, self._calendar)
        return pl.DataFrame({"symbol": rows["symbol"], "day": days})

    def _assemble(self, low: int, high: int) -> pl.DataFrame:
        """The bars of [low, high), each session from the first source that can give it.

        `low` and `high` are in nanoseconds.
        """
        parts: list[pl.DataFrame] = []
        given = failed = _NO_SESSIONS
        for rows in self._sources:
            symbols, start, stop = self._still_wanted(rows, given, low, high)
            if start >= stop:
                continue
            bars, unusable = self._from_source(rows, symbols, start, stop)
            if self._shape.dated and rows.shape in self._route.one_venue and "volume" in bars:
                bars = bars.with_columns(volume=pl.lit(None, pl.Float64))
            if len(unusable):
                table = pl.lit(rows.shape.table).alias("table")
                failed = pl.concat([failed, unusable.with_columns(table)], how="diagonal")
            if len(bars) and (len(failed) or len(self._sources) > 1):
                bars = self._outside(bars, self._shape, pl.concat([given, unusable]))
                sessions = self._sessions(bars, self._shape)
                given = pl.concat([given, sessions if self._shape.dated else sessions.unique()])
            if len(bars):
                parts.append(bars)
        if len(failed) and len(failed := failed.join(given, ["symbol", "day"], "anti")):
            raise self._refusal(*failed.sort("day", "symbol", maintain_order=True).row(0))
        if len(parts) > 1:
            return by_time(pl.concat(parts, how="diagonal_relaxed"))
        return parts[0] if parts else pl.DataFrame(schema=self._shape.schema)

    def _still_wanted(
        self, rows: StoredRows, given: pl.DataFrame, low: int, high: int
    ) -> tuple[list[str] | None, int, int]:
        """The symbols and span for which a source may have sessions that are not yet `given`."""
        calendar, symbols = self._calendar, self._selection.symbols
        first, stop = day_extent(rows, calendar)
        first, stop = max(first, calendar.day_of(low)), min(stop, calendar.day_of(high - 1) + 1)
        if rows.shape in self._route.later:
            first = max(first, self._route.later_day)
        days = np.arange(first, stop)
        if len(given) and len(days):
            if not rows.shape.dated:
                days = self._days_with_rows(rows, first, stop)
            if symbols is None:
                keys = self._selection.state.series(rows.shape).select(
                    pl.col("instrument").alias(INSTRUMENT)
                )
                symbols = rows.instruments.show_tickers(keys)["symbol"].to_list()
            given = given.filter(pl.Series(np.isin(given["day"].to_numpy(), days)))
            counts = given["symbol"].value_counts(name="days")
            whole = counts.filter(counts["days"] == len(days))["symbol"]
            symbols = sorted(set(symbols) - set(whole))
        if symbols == [] or not len(days):
            return symbols, 0, 0
        start, end = calendar.day_start(int(days[0])), calendar.day_start(int(days[-1]) + 1)
        return symbols, max(low, start), min(high, end)

    def _days_with_rows(self, rows: StoredRows, first: int, stop: int) -> Ints:
        """The days on which a source has rows of any selected symbol. Only stamps are read."""
        shape, symbols = rows.shape, self._selection.symbols
        days = np.arange(first, stop + 1)
        starts = self._calendar.day_starts(days) // shape.unit_ns

        def held(runs: Runs, *_: int) -> Ints:
            counts, base, step = runs.stamps
            if counts.dtype.kind == "u" and counts.itemsize <= 2:
                counts = np.flatnonzero(np.bincount(counts))
            found = starts.searchsorted(PackedStamps(counts, base, step).integers(), "right") - 1
            return np.bincount(found, minlength=len(days))

        span, only_stamps = (int(starts[0]), int(starts[-1])), rows.projection(symbols, ())
        found = sum(rows.each_segment(held, symbols, *span, only_stamps), np.zeros(len(days)))
        return days[found > 0]

    def _patchers(self, rows: StoredRows) -> list[StoredRows]:
        """The finer sources that can supply what this one lacks of a session."""
        interval, later = rows.shape.interval, self._route.later
        if interval is None or not interval.intraday or not lines_up(rows.shape, self._interval):
            return []
        return [
            finer
            for finer in self._sources[self._sources.index(rows) + 1 :]
            if lines_up(finer.shape, interval) and (finer.shape in later) == (rows.shape in later)
        ]

    def _patched(
        self, rows: StoredRows, symbols: list[str] | None, low: int, high: int
    ) -> pl.DataFrame | None:
        """A source's bars with its holes filled from finer sources. None if none was filled."""
        interval, unit = rows.shape.interval, rows.shape.unit_ns
        if not (interval and (patchers := self._patchers(rows))):
            return None
        bars = stored = rows.read(symbols, low, high, projection=self._projection(rows))
        for finer in patchers if len(stored) else ():
            route = self._route._replace(sources=(finer.shape,), later=())
            finest = Derivation(self._selection, route, interval, "all", self._columns)
            offered, unusable = finest._from_source(finer, symbols, low * unit, high * unit)
            offered = self._outside(offered, rows.shape, unusable)
            if len(offered) and len(more := lacking_bars(bars, offered, interval, self._calendar)):
                bars = by_time(pl.concat([bars, more], how="diagonal_relaxed"))
        return None if bars is stored else bars

    def _outside(self, bars: pl.DataFrame, shape: Shape, sessions: pl.DataFrame) -> pl.DataFrame:
        """The bars that are in none of these sessions."""
        if bars.is_empty() or sessions.is_empty():
            return bars
        return without(bars, self._sessions(bars, shape), sessions)

    def _from_source(
        self, rows: StoredRows, symbols: list[str] | None, low: int, high: int
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """One source's bars, sorted by time and symbol, and the sessions it cannot give."""
        shape, unit = rows.shape, rows.shape.unit_ns
        if shape.dated:
            first, stop = self._calendar.day_of(low), self._calendar.day_of(high)
        else:
            first, stop = -(-low // unit), -(-high // unit)
        if shape != self._shape:
            bars, unusable = self._folded(rows, symbols, first - _overhang(shape), stop)
            if self._shape.dated:
                return _between(bars, *map(self._calendar.day_of, (low, high))), unusable
            return _between(bars, *(-(-ns // self._shape.unit_ns) for ns in (low, high))), unusable
        if (patched := self._patched(rows, symbols, first, stop)) is None:
            patched = rows.read(symbols, first, stop, projection=self._projection(rows))
        if self._regular and not shape.dated and len(patched):
            return self._regular_hours(patched, low, high)
        return patched, _NO_SESSIONS

    def _folded(
        self, rows: StoredRows, symbols: list[str] | None, low: int, high: int
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """`_from_source` for a finer source, whose rows are stamped in [low, high)."""
        fold = partial(self._fold, rows.shape)
        if (patched := self._patched(rows, symbols, low, high)) is not None:
            return fold(Runs.of(by_symbol(patched)), low, high)
        parts, unusable, size = [], [], 0.0
        for bands in rows.each_band(fold, symbols, low, high, self._projection(rows)):
            parts.append(_in_one_order([bars for bars, _ in bands]))
            unusable += [sessions for _, sessions in bands]
            require_room_for(size := size + frame_bytes(parts[-1]))
        if not parts:
            return pl.DataFrame(), _NO_SESSIONS
        if rows.shape == TICKS and self._shape.dated:
            return by_time(join_day_parts(parts)), _stack(unusable)
        return join_parts(parts, self._interval), _stack(unusable)

    def _projection(self, rows: StoredRows) -> Projection:
        """The columns of a source that the wanted ones are made from."""
        columns = self._columns
        if rows.shape == TICKS:
            columns = (*TICKS.values, *(self._conditions.columns if self._conditions else ()))
        elif rows.shape != self._shape:
            columns = columns_to_fold(columns)
        return rows.projection(self._selection.symbols, columns)

    def _fold(
        self, shape: Shape, runs: Runs, low: int, high: int
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        unit = shape.unit_ns
        grid = self._grid(low * unit, (high + _overhang(shape)) * unit)
        if self._shape.dated and shape.interval and shape.interval.nanoseconds >= HOUR_NS:
            grid = grid.through_breaks()  # hourly bars may span lunch, as Tokyo's 12:00 bar does
        if shape.interval is None:
            bars, astride = tick_bars(runs, grid, self._interval, self._conditions), None
        else:
            bars, astride = resample(runs, shape.interval, grid, self._interval)
        return in_time_order(bars), self._unusable(
            runs, bars, shape, astride, low * unit, high * unit
        )

    def _regular_hours(
        self, bars: pl.DataFrame, low: int, high: int
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        grid = self._grid(low, high)
        own, times = grid.in_unit(self._shape.unit_ns), stamps(bars)
        counts = np.diff(times.searchsorted(own.edges))
        runs, astride = Runs(bars, np.array([0]), np.array([len(bars)])), None
        if ((times - own.anchors.repeat(counts)) % own.step).any():
            runs = Runs.of(by_symbol(bars))
            _, astride = resample(runs, self._interval, grid, self._interval)
            # A stored bar that is off the grid is still usable, unless it crosses the open, a break
            # or the close.
            starts = stamps(runs.rows).take(astride)
            astride = astride[starts + own.step > own.edges[own.stretches(starts) + 1]]
        inside = pl.Series((own.takes == Take.ALL).repeat(counts))
        return bars.filter(inside), self._unusable(runs, bars, self._shape, astride, low, high)

    def _unusable(
        self,
        runs: Runs,
        bars: pl.DataFrame,
        shape: Shape,
        astride: Integers | None,
        low: int,
        high: int,
    ) -> pl.DataFrame:
        """The sessions whose `bars`, made from these runs of a source, cannot be trusted."""
        calendar, found = self._calendar, []
        if astride is not None and len(astride):
            found.append(self._sessions(runs.rows[astride], shape))
        if self._lacks_calendar or not lines_up(shape, self._interval):
            found.append(self._sessions(bars, self._shape).unique())
        if low < calendar.starts[0] or high > calendar.starts[-1]:
            known = pl.col("day").is_between(calendar.first_day, calendar.last_day)
            found.append(self._sessions(runs.gathered(), shape).filter(~known).unique())
        return _stack(found)

    @property
    def _lacks_calendar(self) -> bool:
        return not self._route.calendar and (self._regular or needs_calendar(self._interval))

    def _refusal(self, symbol: str, day: int, table: str) -> UsageError:
        source = "ticks" if table == TICKS.table else f"{table.removeprefix('bars_')} bars"
        if self._lacks_calendar:
            what = "regular hours" if table == self._shape.table else f"{self._interval} bars"
            return UsageError(
                f"{symbol} has no calendar, which is needed to get {what} from its {source}; "
                "set one such as XNYS or 24/7",
                example=Call({"calendar": "XNYS"}, "describe", (symbol,)),
            )
        self._calendar.require_years(day, day)
        sessions = (
            f"the sessions of {self._route.calendar}" if self._route.calendar else "the clock"
        )
        return UsageError(
            f"{symbol}'s {source} of {date_of(day)} do not line up with {self._interval} bins on "
            f"{sessions}, and nothing finer is stored; import finer bars or ticks, or ask for "
            "another interval or span"
        )
