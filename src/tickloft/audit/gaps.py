"""The bars that a calendar and a listing span call for, and that are not stored.

So that all series can be handled in one array, each gets its own range of integers, its lane: the
lane's number times `_LANE`, plus trading time. A series' bars become stretches of its lane, and
its gaps are the expected stretches minus those.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from tickloft.audit import inferred_days
from tickloft.audit.recording_gaps import missed_spans
from tickloft.audit.trading_time import TradingClock
from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import Integers, run_starts, stamps
from tickloft.kernels.stretches import Stretches
from tickloft.kernels.threads import ahead
from tickloft.market.calendars import Calendar, get_calendar
from tickloft.market.intervals import DAY, DAY_NS, SECOND_NS
from tickloft.market.schema import INSTRUMENT, ORIGIN, TICKS, Origin, Shape
from tickloft.market.spans import EARLIEST, LATEST, Span
from tickloft.read.as_of.timing import trading_days
from tickloft.read.bars.routes import lines_up
from tickloft.read.contents import series_extents
from tickloft.read.selection import Selection
from tickloft.store.catalog.ledgers import RECORDINGS
from tickloft.store.lookups import coverage
from tickloft.store.state import State, per_state
from tickloft.store.tables import DataFile

NO_TRADES, NOT_FETCHED = "no trades", "not fetched"
_REASONS = {"fetched": NO_TRADES} | {
    each: each for each in ("failed", "outside the plan", coverage.UNCONFIRMED)
}
_LANE = 2**36  # more seconds than any calendar has
_ROUND_THE_CLOCK = 0.8  # of all bins; a market open five whole days a week has fewer
_DAYS = Shape.bars(DAY)
# A series is thinly traded if one file shows at least this many holes: in all, and per bar.
_THIN_HOLES, _THIN_SHARE = 10, 0.005


def find_gaps(
    selection: Selection, shape: Shape, *, derived: bool = True, thin: set[str] | None = None
) -> pl.DataFrame:
    """Symbol, start, end, reason, and how many sessions or bars are `missing`; 0 if unknown.

    `start` and `end` are the stamps of the first and last missing bar. With `derived`, symbols
    that lack the series are judged by the finer one that reads would build it from. With `thin`,
    a thinly traded series lacks only whole sessions, and its key is added to that set.
    """
    intraday = bool(shape.interval and shape.interval.intraday)
    kind = shape.time_type if intraday else pl.Date()
    schema = {"symbol": pl.String(), "start": kind, "end": kind, "reason": pl.String()}
    found = [pl.DataFrame(schema=schema | {"missing": pl.Int64()})]
    for search in _searches(selection, shape, derived):
        search.thin = thin
        found += search.gaps(kind)
    return selection.state.instruments.show_tickers(pl.concat(found)).sort("symbol", "start")


def _searches(selection: Selection, shape: Shape, derived: bool) -> Iterator[_Search]:
    state, keys = selection.state, selection.state.instruments.keys(selection.symbols)
    finer = [
        source
        for source in (state.traded_shapes if derived and shape.interval else ())
        if source != shape and shape.interval and lines_up(source, shape.interval)
    ]
    step = shape.interval.nanoseconds // SECOND_NS if shape.interval and not shape.dated else 0
    finer.sort(key=lambda source: state.table(source.table).rows)
    known = state.instruments.frame.select("calendar", "listed", "delisted", symbol="instrument")
    waiting = known if keys is None else known.filter(pl.col(INSTRUMENT).is_in(keys))
    for source in (shape, *finer):
        held = waiting.join(state.series(source).select(symbol="instrument"), INSTRUMENT, "semi")
        if source == shape:  # a series whose every request failed has no rows
            asked = _coverage(selection, shape).select(INSTRUMENT)
            held = pl.concat([held, waiting.join(asked, INSTRUMENT, "semi")]).unique()
        if held.is_empty():
            continue
        waiting = waiting.join(held, "symbol", "anti")
        extents = series_extents(state, source, None if keys is None else sorted(held[INSTRUMENT]))
        extents = extents.with_columns(pl.col("first", "last").to_physical().cast(pl.Int64))
        held = held.join(extents, INSTRUMENT, "left").sort(INSTRUMENT)
        if source.interval and source.interval.intraday:
            length = source.interval.nanoseconds // source.unit_ns
            bins = (pl.col("last") - pl.col("first")) // length + 1
            dense = pl.when(pl.col("rows") >= _ROUND_THE_CLOCK * bins).then(pl.lit("24/7"))
            held = held.with_columns(pl.col("calendar").fill_null(dense))
        for (name,), series in held.partition_by("calendar", as_dict=True).items():
            if not name:
                yield from _inferred_searches(selection, shape, source, series)
                # Those whose every request failed have no days to judge by.
                series, name = series.filter(pl.col("first").is_null()), "24/7"
            if len(series):
                calendar = get_calendar(name)
                clock = (
                    TradingClock.of_sessions(calendar)
                    if step
                    else TradingClock.of_days(calendar.days)
                )
                yield _Search(selection, shape, source, series, calendar, clock, step)


def _inferred_searches(
    selection: Selection, shape: Shape, source: Shape, series: pl.DataFrame
) -> Iterator[_Search]:
    """Whole UTC days, for series without a calendar. Those of one exchange judge each other."""
    state, utc = selection.state, get_calendar("24/7")
    peers = state.instruments.frame.filter(pl.col("calendar").is_null())
    peers = peers.join(state.series(source), "instrument", "semi")
    peers = peers.select("exchange", symbol="instrument").sort(INSTRUMENT)
    if peers.is_empty():
        return
    all_days = TradingClock(np.array([-_LANE // 2]), np.array([_LANE // 2]))
    unbounded = selection._replace(span=Span())
    everything = _Search(unbounded, _DAYS, source, peers, utc, all_days)
    remembered = _days_held(state)
    if source not in remembered:
        remembered[source] = everything.present()
    held = remembered[source]
    owners = held.starts // _LANE
    starts, stops = (all_days.time_of(edge % _LANE) for edge in held)
    peers = peers.with_columns(
        always=inferred_days.trade_every_day(owners, starts, stops, len(peers))
    )
    keys, asked = (
        peers[INSTRUMENT],
        peers[INSTRUMENT].is_in(series[INSTRUMENT].implode()).to_numpy(),
    )
    for group in peers.with_row_index().partition_by("exchange", "always"):
        runs = np.flatnonzero(np.isin(owners, group["index"].to_numpy()))
        if not asked[owners[runs]].any():
            continue
        always = group["always"][0]
        markets = inferred_days.markets(owners[runs], starts[runs], stops[runs])
        for ours in [runs] if always else (runs[market] for market in markets):
            wanted = ours[asked[owners[ours]]]
            days: Integers = utc.days
            if len(wanted) and not always:
                days = inferred_days.trading_days(owners[ours], starts[ours], stops[ours])
                if not source.dated:
                    days = np.setdiff1d(
                        days, _days_without_session(state, source, keys[np.unique(owners[ours])])
                    )
            if len(wanted) and len(days):
                lanes = np.unique(owners[wanted])
                members = series.filter(pl.col(INSTRUMENT).is_in(keys[lanes].implode()))
                search = _Search(selection, shape, source, members, utc, TradingClock.of_days(days))
                search.known = search.stretches(
                    lanes.searchsorted(owners[wanted]), starts[wanted], stops[wanted]
                )
                yield search


@per_state
def _days_held(state: State) -> dict[Shape, Stretches]:
    """The days of all series without a calendar, for each table that has been searched."""
    return {}


def _days_without_session(state: State, source: Shape, keys: pl.Series) -> Integers:
    """The UTC days on which these series have only the last hours of the session before."""
    table = state.table(source.table)
    day = (pl.col("time").to_physical() // (DAY_NS // source.unit_ns)).alias("day")
    sizes = table.scan(keys=keys.to_list()).group_by(day, INSTRUMENT).len()
    counts = table.collect(sizes.group_by("day").agg(pl.mean("len")))
    return inferred_days.spilled_days(counts["day"].to_numpy(), counts["len"].to_numpy())


def _coverage(selection: Selection, shape: Shape) -> pl.DataFrame:
    """What was asked of vendors: symbol (a key), start and end (days), and state."""
    spans = coverage.asked(selection.state).filter(dataset=shape.table)
    return spans.select("start", "end", "state", symbol="instrument")


@dataclass
class _Search:
    """The gaps in `shape` of the sorted `series`, going by their rows in `source`."""

    selection: Selection
    shape: Shape
    source: Shape
    series: pl.DataFrame
    calendar: Calendar
    clock: TradingClock
    step: int = 0  # the seconds of a bar where the clock counts seconds; 0 where it counts days
    known: Stretches | None = None  # what `present` would find
    thin: set[str] | None = None  # see `find_gaps`

    def gaps(self, kind: pl.DataType) -> Iterator[pl.DataFrame]:
        lanes = self.series.select(INSTRUMENT).with_row_index("lane")
        marks = _coverage(self.selection, self.source).join(lanes, INSTRUMENT)
        asked = {
            reason: self._days(marks.filter(pl.col("state") == state))
            for state, reason in _REASONS.items()
        }
        present = self.known or self.present()
        holes = self._expected(asked, marks["lane"].to_numpy()).without(present)
        for reason, spans in self._missed_by_recorders(lanes).items():
            holes = holes.without(spans)
            yield self._described(spans, reason, kind)
        for reason, spans in asked.items():
            yield self._described(holes.within(spans), reason, kind)
        yield self._described(holes.without(Stretches.union(asked.values())), NOT_FETCHED, kind)

    def _missed_by_recorders(self, lanes: pl.DataFrame) -> dict[str, Stretches]:
        """The bars that may lack rows, by reason, unless a vendor has supplied them since."""
        state = self.selection.state
        if RECORDINGS.name not in state.names:
            return {}
        limits = self.selection.span.limits(TICKS, self.calendar)
        recorded = TICKS if self.shape.traded else self.shape
        spans = missed_spans(state, recorded, lanes[INSTRUMENT], *limits).join(lanes, INSTRUMENT)
        # Only the part of a span that lies in a session lacks anything.
        sessions = TradingClock.of_sessions(self.calendar)
        starts = sessions.read(spans["start"].to_numpy() // SECOND_NS)
        stops = sessions.read(-(-spans["stop"].to_numpy() // SECOND_NS))
        if (spans := spans.filter(in_session := starts < stops)).is_empty():
            return {}
        firsts, lasts = (sessions.time_of(edge[in_session]) for edge in (starts, stops - 1))
        if self.step:
            starts, stops = (
                sessions.bins(firsts, self.step)[0],
                sessions.bins(lasts, self.step)[1],
            )
        else:
            starts, stops = (
                self.calendar.days_of(edge.astype(np.int64) * SECOND_NS) for edge in (firsts, lasts)
            )
            stops = stops + 1
        supplied, found = self._supplied(lanes, int(firsts.min()), int(lasts.max())), {}
        for reason in spans["reason"].unique():
            own = (spans["reason"] == reason).to_numpy()
            missed = self.stretches(spans["lane"].to_numpy()[own], starts[own], stops[own])
            found[reason] = missed.without(supplied)
        return found

    def _supplied(self, lanes: pl.DataFrame, first: int, last: int) -> Stretches:
        """The trading time of the bars around these seconds that were not built from ticks."""
        if not self.source.interval:
            return Stretches.union([])
        table, room = self.selection.state.table(self.source.table), 32 * DAY_NS
        low, high = (first * SECOND_NS - room, last * SECOND_NS + room)
        low, high = (edge // self.source.unit_ns for edge in (low, high))
        rows = table.scan(low, high, lanes[INSTRUMENT].to_list())
        if ORIGIN in table.columns:
            rows = rows.filter(pl.col(ORIGIN).is_in([Origin.SUPPLIED, Origin.FIXED]))
        bars = table.collect(rows.select(INSTRUMENT, "time").join(lanes.lazy(), INSTRUMENT))
        return self.stretches(
            bars["lane"].to_numpy(), *self._covered(stamps(bars).astype(np.int64))
        )

    def stretches(self, lanes: Integers, starts: Integers, stops: Integers) -> Stretches:
        offsets = lanes.astype(np.int64) * _LANE
        return Stretches.of(offsets + self.clock.read(starts), offsets + self.clock.read(stops))

    def present(self) -> Stretches:
        """The trading time that rows account for. Holds a few files at a time."""
        table, keys = self.selection.state.table(self.source.table), self.series[INSTRUMENT]
        low, high = self._read_limits()
        columns = [INSTRUMENT, "time", *([ORIGIN] if self.step and self.source.interval else [])]
        wanted = keys.to_list()
        everyone = len(keys) == len(self.selection.state.series(self.source))

        def held_in(file: DataFile) -> Stretches:
            scan = table.scan(low, high, None if everyone else wanted, files=[file])
            rows = table.collect(scan.select(columns))
            firsts = run_starts(rows[INSTRUMENT])
            names = rows[INSTRUMENT].gather(firsts)
            lanes = keys.search_sorted(names).to_numpy().astype(np.int64)
            lanes[~names.is_in(keys.implode()).to_numpy()] = -1
            sizes = np.zeros(len(keys) + 1, np.int64)  # the last is for lane -1
            sizes[lanes] = np.diff(firsts, append=len(rows))
            starts, stops = self._covered(stamps(rows).astype(np.int64))
            if self.step and self.source.interval:
                # A minute without ticks had no trades, so one bar built from ticks covers its day.
                origins = rows[ORIGIN].to_numpy()
                built = (origins == Origin.TICKS) | (origins == Origin.DISCARDED_TICKS)
                if built.any():
                    starts[built], stops[built] = self._whole_days(stamps(rows)[built])
            # Adjacent rows are merged first, so that fewer times go through the clock.
            opens = np.ones(len(rows), np.bool_)
            opens[1:] = (
                (starts[1:] > stops[:-1]) | (starts[1:] < starts[:-1]) | (stops[1:] < stops[:-1])
            )
            opens[firsts] = True
            at, ends = np.flatnonzero(opens), np.flatnonzero(np.roll(opens, -1))
            lanes = lanes.repeat(np.diff(at.searchsorted(firsts), append=len(at)))
            at, ends, lanes = at[lanes >= 0], ends[lanes >= 0], lanes[lanes >= 0]
            return self._held(lanes, starts[at], stops[ends], sizes)

        return Stretches.union(list(ahead(held_in, table.overlapping(low, high, wanted))))

    def _held(
        self, lanes: Integers, starts: Integers, stops: Integers, sizes: Integers
    ) -> Stretches:
        """Runs of rows as stretches. `sizes` has each lane's count of rows."""
        if self.thin is None or not self.step or not len(lanes):
            return self.stretches(lanes, starts, stops)
        days = self.calendar.days_of(starts.astype(np.int64) * SECOND_NS)
        within_day = (lanes[1:] == lanes[:-1]) & (days[1:] == days[:-1])
        # Even a busy series has holes outside regular hours, and one a day may be a lunch break.
        at = np.flatnonzero(
            within_day & (self.clock.read(starts[1:]) > self.clock.read(stops[:-1]))
        )
        further = (np.diff(lanes[at]) == 0) & (np.diff(days[at]) == 0)
        holes = np.bincount(lanes[at[1:][further]], minlength=len(sizes))
        thin = holes >= np.maximum(_THIN_HOLES, _THIN_SHARE * sizes)
        self.thin.update(self.series[INSTRUMENT].gather(np.flatnonzero(thin)))
        busy = ~thin[lanes]
        opening = ~busy & np.append(True, ~within_day)
        closing = ~busy & np.append(~within_day, True)
        last_days = self.calendar.days_of((stops[closing] - 1) * SECOND_NS)
        whole_days = self._day_starts(days[opening]), self._day_starts(last_days + 1)
        exact = self.stretches(lanes[busy], starts[busy], stops[busy])
        return Stretches.union([exact, self.stretches(lanes[opening], *whole_days)])

    def _read_limits(self) -> tuple[int, int]:
        """Around the span, with room for the bars that reach into it."""
        low, high = self.selection.span.limits(self.source, self.calendar)
        interval = self.shape.interval
        days = 2 + (31 * interval.count if interval and not interval.intraday else 0)
        room = days * DAY_NS // self.source.unit_ns
        return max(low - room, EARLIEST), min(high + room, LATEST)

    def _covered(self, times: Integers) -> tuple[Integers, Integers]:
        """The stretch that a row with each stamp accounts for, in the clock's unit."""
        if not self.step:
            days, interval = trading_days(times, self.source, self.calendar), self.shape.interval
            if interval is None or interval.intraday or interval == DAY:
                return days, days + 1
            days = days.astype(np.int64)
            starts = period_starts(days, interval, 0, self.calendar)
            return starts, period_starts(starts, interval, 1, self.calendar)
        if not self.source.interval:
            return self._whole_days(times)
        seconds = times // (SECOND_NS // self.source.unit_ns)
        if self.source == self.shape:
            return seconds, seconds + self.step
        return self.clock.bins(seconds, self.step)

    def _whole_days(self, times: Integers) -> tuple[Integers, Integers]:
        days = trading_days(times, self.source, self.calendar)
        return self._day_starts(days), self._day_starts(days + 1)

    def _day_starts(self, days: Integers) -> Integers:
        if not self.step:
            return days
        days = days.clip(self.calendar.first_day, self.calendar.last_day + 1)
        return self.calendar.day_starts(days) // SECOND_NS

    def _days(self, marks: pl.DataFrame) -> Stretches:
        first, last = (marks[edge].to_physical().to_numpy() for edge in ("start", "end"))
        return self.stretches(
            marks["lane"].to_numpy(), self._day_starts(first), self._day_starts(last + 1)
        )

    @cached_property
    def _span(self) -> tuple[int, int]:
        """The span asked for, up to the last bar that has ended."""
        now, span = time.time_ns(), self.selection.span
        if self.step:
            low, high = (-(-ns // SECOND_NS) for ns in span.limits(TICKS, self.calendar))
            return low, min(high, now // SECOND_NS - self.step + 1)
        low, high = span.limits(_DAYS)
        unfinished = self.calendar.days[self.calendar.closes > now]
        return max(low, -_LANE), min(high, int(unfinished[0]) if len(unfinished) else _LANE)

    def _expected(self, asked: dict[str, Stretches], synced: Integers) -> Stretches:
        """The trading time in which each series should have bars.

        That is from its first bar to its last, and further where its listing dates or its requests
        to a vendor call for it.
        """
        series, span, (low, high) = self.series, self.selection.span, self._span
        lanes, stored = np.arange(len(series)), series["first"].is_not_null().to_numpy()
        firsts, lasts = (series[edge].fill_null(0).to_numpy() for edge in ("first", "last"))
        starts, stops = self._covered(firsts)[0], self._covered(lasts)[1]
        if self.step and span.start:
            starts = self._whole_days(firsts)[0]
        if self.step and span.end:
            stops = self._whole_days(lasts)[1]
        inner = self.stretches(lanes[stored], starts[stored], stops[stored])

        # The table's own extent stands in for a bound that was not given.
        ends = self.selection.state.table(self.source.table).span or (0, 0)
        (oldest, _), (_, newest) = self._covered(np.array(ends))
        listed, delisted = (series[edge].to_physical() for edge in ("listed", "delisted"))
        listing_starts = self._day_starts(listed.fill_null(-(2**30)).to_numpy().astype(np.int64))
        listing_stops = self._day_starts(delisted.fill_null(2**30).to_numpy().astype(np.int64) + 1)
        is_synced, has_start = np.isin(lanes, synced), listed.is_not_null().to_numpy()
        has_end = has_start | delisted.is_not_null().to_numpy()
        if span.start:
            starts = np.where(has_start | is_synced, low, starts)
        else:
            starts = np.where(has_start & ~is_synced, oldest, starts)
        if span.end:
            stops = np.where(has_end | is_synced, high, newest)
        else:
            stops = np.where(has_end & ~is_synced, newest, stops)
        reaches = stored | bool(span.start and span.end)
        outer = self.stretches(lanes[reaches], starts[reaches], stops[reaches])
        refused = [spans for reason, spans in asked.items() if reason != NO_TRADES]
        outer = Stretches.union([outer.without(asked[NO_TRADES]), *refused])
        listing = self.stretches(lanes, listing_starts, listing_stops)
        expected = Stretches.union([inner, outer.within(listing)])
        return expected.within(
            self.stretches(lanes, *(np.full(len(lanes), e) for e in (low, high)))
        )

    def _described(self, holes: Stretches, reason: str, kind: pl.DataType) -> pl.DataFrame:
        clock, interval = self.clock, self.shape.interval
        starts = clock.time_of(holes.starts % _LANE)
        ends = clock.time_of(holes.stops % _LANE - 1)
        missing = holes.stops - holes.starts
        if self.step:
            ends = ends - (ends - np.maximum(clock.began(ends), starts)) % self.step
            missing = -(-missing // self.step)
            starts, ends = starts * 10**6, ends * 10**6
        elif interval and interval.intraday:
            starts, ends = starts * 86_400 * 10**6, (ends + 1) * 86_400 * 10**6
            ends -= interval.nanoseconds // 1000
            missing = np.zeros_like(missing)
        elif interval and interval != DAY:
            starts, ends = (
                period_starts(day.astype(np.int64), interval, 0, self.calendar)
                for day in (starts, ends)
            )
        return pl.DataFrame(
            {
                INSTRUMENT: self.series[INSTRUMENT].gather(holes.starts // _LANE),
                "start": pl.Series(starts).cast(kind),
                "end": pl.Series(ends).cast(kind),
                "reason": pl.repeat(reason, len(starts), dtype=pl.String, eager=True),
                "missing": missing,
            }
        )
