"""Settles the interval of a table's bars, from its options, its name and its stamps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import Answer, UsageError
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY, DAY_NS, HOUR_NS, MINUTE_NS, Interval
from tickloft.sources.feed import LINE
from tickloft.sources.tabular.containers.filenames import interval_hinted, interval_in
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.table import UTC, WALL, RawTable, alike, files_of
from tickloft.sources.tabular.times.bar_ends import end_a_moment_early
from tickloft.sources.tabular.times.cadence import (
    Integers,
    commonest,
    could_be,
    days_apart,
    infer_from_dates,
    infer_from_instants,
    steps_of,
)
from tickloft.sources.tabular.times.questions import DoubtError
from tickloft.sources.tabular.times.zones import to_wall

FEW_STAMPS = 5  # a file with no more may hold corrections to a finer series
_OFFERED = tuple(
    map(Interval.parse, ("1s", "1m", "5m", "15m", "30m", "1h", "4h", "1d", "1w", "1mo"))
)
_LONG = tuple(map(Interval.parse, ("1w", "1mo", "3mo", "12mo")))


class _Stamps(NamedTuple):
    """One file's stamps."""

    source: int
    rows: slice
    symbols: Integers | None
    instants: Integers | None  # None for dates
    days: Integers | None  # None if they come more often than daily
    shown: Interval | None  # the interval that their steps show

    @property
    def stamps(self) -> Integers:
        stamps = self.days if self.instants is None else self.instants
        assert stamps is not None
        return stamps

    @property
    def are_few(self) -> bool:
        sample = self.stamps[:: len(self.stamps) // 64 + 1]  # spares long files the sort
        return all(len(np.unique(some)) <= FEW_STAMPS for some in (sample, self.stamps))

    @property
    def usual_step(self) -> float:
        steps = steps_of(self.stamps, self.symbols)[0]
        return commonest(steps) * (DAY_NS if self.instants is None else 1) if steps.size else np.inf

    def allow(self, interval: Interval) -> bool:
        """Whether they lie far enough apart for bars of this interval."""
        if interval.intraday:
            return self.instants is not None and self.usual_step >= _length(interval)
        return self.usual_step >= _length(interval) or self.fit(interval)

    def fit(self, interval: Interval) -> bool:
        """Whether they could belong to a series of this interval."""
        stamps = self.instants if interval.intraday else self.days
        return stamps is not None and (
            could_be(interval, stamps, self.symbols) or self.usual_step == _length(interval)
        )


class Spacing:
    """Finds one table's interval. Chunks have `WALL`, `symbol`, `SOURCE`, `LINE`, maybe `UTC`."""

    def __init__(
        self, table: RawTable, options: ReadOptions, *, epoch: bool, one_symbol: bool
    ) -> None:
        self._table, self._options = table, options
        self._epoch, self._one_symbol = epoch, one_symbol
        self._given = options.interval or table.layout.interval

    def interval(self, rows: pl.DataFrame) -> Interval:
        if self._given:
            interval = Interval.parse(self._given)
            if interval.intraday and rows.height:
                self._check_given(rows, interval)
            return interval
        if rows.is_empty():
            return DAY
        files = list(self._files(rows))
        # Files that are read as one table are of one kind, so a thin one goes by the longer ones.
        beside = {f.shown for f in files if f.shown and f.shown.intraday and not f.are_few}
        options = [self._possible(rows, file, beside) for file in files]
        unsettled = [
            (file, each) for file, each in zip(files, options, strict=True) if len(each) != 1
        ]
        if not unsettled:
            return alike(each.pop() for each in options)
        first, possible = unsettled[0]
        doubt = DoubtError(
            "its stamps do not settle the length of its bars; `interval=` takes any",
            choices=_answers(possible or filter(first.allow, _OFFERED)),
        )
        doubt.sources = {file.source for file, each in unsettled if each == possible}
        raise doubt

    def check_one_length(self, lengths: pl.Series, name: str) -> None:
        """Ask about a column, `name` in the input, that gives its rows several intervals."""
        written = lengths.drop_nulls().unique().cast(pl.String).sort().to_list()
        try:
            intervals = {each: str(Interval.parse(each)) for each in written}
        except UsageError:  # the column means something else
            return
        if len(set(intervals.values())) > 1:
            told = self._options.where or {}
            raise self._table.error(
                f"it holds bars of several intervals ({', '.join(written[:8])})",
                choices=[
                    Answer(
                        f"Keep only the {each} bars",
                        {"where": {**told, name: each}, "interval": interval},
                    )
                    for each, interval in intervals.items()
                ],
            )

    def confirm(self, rows: pl.DataFrame, interval: Interval) -> None:
        """Check that a later chunk bears out what the first one showed."""
        if self._given or rows.is_empty() or (interval == DAY and rows[WALL].dtype == pl.Date):
            return
        for found in filter(None, (file.shown for file in self._files(rows))):
            # The last few rows of an intraday file may happen to lie a day apart.
            now_daily = interval.intraday and not found.intraday and rows.height > 1000
            if now_daily or _length(found) < _length(interval):
                raise self._table.error(
                    f"from here on the bars look like {found}, and earlier ones like {interval}",
                    rows[LINE][0],
                    _answers([min(found, interval, key=_length)]),
                )

    def _check_given(self, rows: pl.DataFrame, interval: Interval) -> None:
        if rows[WALL].dtype == pl.Date:
            raise self._table.error(f"its stamps are dates, which cannot be {interval} bars")
        times, symbols = self._instants_or_wall(rows), self._symbols(rows)
        for _, part in files_of(rows):
            steps, _ = steps_of(times[part], None if symbols is None else symbols[part])
            if steps.size > 2 and np.count_nonzero(steps < interval.nanoseconds) > 0.6 * steps.size:
                raise self._table.error(
                    f"most of its stamps are less than {interval} apart, so they are not "
                    f"{interval} bars; leave out `interval=`, and ask for {interval} when reading"
                )

    def _symbols(self, rows: pl.DataFrame) -> Integers | None:
        if self._one_symbol:
            return None
        return rows["symbol"].cast(pl.Categorical).to_physical().to_numpy()

    def _instants_or_wall(self, rows: pl.DataFrame) -> Integers:
        return rows[UTC if UTC in rows and not rows[UTC].has_nulls() else WALL].to_numpy()

    def _files(self, rows: pl.DataFrame) -> Iterator[_Stamps]:
        dated = rows[WALL].dtype == pl.Date
        wall = rows[WALL].to_physical().to_numpy()
        one_date = dated and wall.min() == wall.max()
        codes = None if one_date else self._symbols(rows)
        times = wall if dated else self._instants_or_wall(rows)
        if end_a_moment_early(rows[WALL]):
            times = (times // MINUTE_NS + 1) * MINUTE_NS
        for source, part in files_of(rows):
            symbols = None if codes is None else codes[part]
            days = wall[part] if dated else days_apart(wall[part], symbols)
            shown: Interval | None = None
            if one_date:
                days, shown = wall[:1], DAY
            elif days is None and self._is_one_local_midnight(times[part]):
                days, shown = wall[part] // DAY_NS, DAY
            elif days is None:
                shown = infer_from_instants(times[part], symbols)
            elif dated or self._shows_days(wall[part]):
                shown = infer_from_dates(days, symbols) or self._before_live_row(days, symbols)
            yield _Stamps(source, part, symbols, None if dated else times[part], days, shown)

    def _possible(self, rows: pl.DataFrame, file: _Stamps, beside: set[Interval]) -> set[Interval]:
        """The intervals that a file may have. Anything but exactly one is a question."""
        shown, layout = file.shown, self._table.layout
        file_name = self._table.file_names[file.source] if self._table.file_names else ""
        if layout.naming and (named := interval_in(file_name, layout)) and file.allow(named):
            resampled = shown and _length(shown) > _length(named) and not file.are_few
            return {named, shown} if shown and resampled else {named}
        # Any other name counts only where the stamps show little, as one row of KO_weekly does.
        hinted = interval_hinted(file_name, layout)
        if hinted and (not shown or file.are_few) and file.fit(hinted):
            stored = self._stored(rows, file)
            rivals = () if hinted in stored else (shown or hinted, *filter(file.fit, stored))
            return {hinted, *rivals}
        # Lone prices a week or a month apart may just as well correct stored days.
        if shown and _length(shown) > DAY_NS and not _have_ranges(rows[file.rows]):
            stored = self._stored(rows, file)
            if DAY in stored and shown not in stored:
                return {shown, DAY}
        # Dates are days' bars, unless a series of longer ones is stored.
        plain_days = shown == DAY and file.instants is None
        if shown and ((plain_days and not self._options.stored.has_long_bars) or not file.are_few):
            return {shown}
        stored = self._stored(rows, file)
        fitting = set(filter(file.fit, stored or beside))
        if shown == DAY and not (stored and self._may_be_intraday(rows, file)):
            fitting = {interval for interval in fitting if not interval.intraday}
        if shown is None and DAY in fitting and file.usual_step < np.inf:
            # Two Mondays may be corrections to stored days, or two weeks if their prices moved.
            own = rows[file.rows]
            if not ("high" in own and "low" in own and own["high"].equals(own["low"])):
                fitting |= set(list(filter(file.fit, _LONG))[-1:])
        if shown is None or (shown == DAY and DAY not in fitting and fitting):
            return fitting
        # 13:30 and 13:35 may be five-minute bars, or corrections to two stored minutes.
        finer = {interval for interval in fitting if _length(interval) < _length(shown)}
        if shown in stored:
            finer = {interval for interval in finer if interval.intraday != shown.intraday}
        return {shown, *finer}

    def _stored(self, rows: pl.DataFrame, file: _Stamps) -> set[Interval]:
        return self._options.stored.intervals(rows["symbol"][file.rows].unique())

    def _may_be_intraday(self, rows: pl.DataFrame, file: _Stamps) -> bool:
        """Whether stamps that look daily could as well be those of shorter bars."""
        if file.instants is None:
            return False
        if (rows[WALL][file.rows].to_numpy() % DAY_NS).any():
            return True
        # One midnight is a minute like any other on a market that trades then.
        first = file.instants[:1].astype(np.int64)
        if np.ptp(file.instants):
            return False
        symbol = rows["symbol"][file.rows][0]
        if market := self._options.calendar or self._options.stored.calendar(symbol):
            return bool(get_calendar(market).is_open(first)[0])
        return (UTC in rows or self._options.tz == "UTC") and not first[0] % DAY_NS

    def _before_live_row(self, days: Integers, symbols: Integers | None) -> Interval | None:
        """The weekly or monthly interval of all rows but the last, which may be a single day."""
        earlier = days < days.max()
        if not self._table.layout.live_row:
            return None
        found = infer_from_dates(days[earlier], None if symbols is None else symbols[earlier])
        if found is None or found == DAY:
            return None
        return found if days.max() - days[earlier].max() < 2 * _length(found) // DAY_NS else None

    def _is_one_local_midnight(self, instants: Integers) -> bool:
        """A file of one day's bars may give that day as the instant at which it begins."""
        zone = self._table.layout.zone
        if not (self._epoch and zone and instants.min() == instants.max()):
            return False
        return bool(to_wall(pl.Series(instants[:1]), zone)[0] % DAY_NS == 0)

    def _shows_days(self, wall: Integers) -> bool:
        # 23:00 in summer and 00:00 in winter are midnights elsewhere: the dates are not as written.
        clocks = wall % DAY_NS
        placeable = self._epoch or bool(self._options.calendar)
        return placeable or not (clocks.min() == 0 and clocks.max() == 23 * HOUR_NS)


def _have_ranges(bars: pl.DataFrame) -> bool:
    return "high" in bars and "low" in bars and not bars["high"].equals(bars["low"])


def _length(interval: Interval) -> int:
    if interval.intraday:
        return interval.nanoseconds
    return interval.count * {"d": 1, "w": 7, "mo": 28}[interval.unit] * DAY_NS


def _answers(intervals: Iterable[Interval]) -> list[Answer]:
    ordered = map(str, sorted(intervals, key=_length))
    return [Answer(f"They are {each} bars", {"interval": each}) for each in ordered]
