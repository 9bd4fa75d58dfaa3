"""Daily bars from ticks. Appending ticks extends the stored bar without rereading the day."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from tickloft.kernels.order import by_symbol
from tickloft.kernels.tick_bars import day_parts, join_day_parts, minute_bars
from tickloft.market.calendars import Calendar
from tickloft.market.conditions import ConditionTable
from tickloft.market.intervals import MINUTE_NS
from tickloft.market.schema import INSTRUMENT, ORIGIN, PRICES, TICKS, Origin
from tickloft.sources.feed import SOURCE
from tickloft.store.state import State
from tickloft.store.tables import FILE
from tickloft.write.staging import (
    DAYS,
    MINUTES,
    ROW_KEY,
    STAMP,
    as_text,
    extent,
    plan_windows,
    sorted_keys,
)

_KEY_AS_TEXT = pl.col(INSTRUMENT).cast(pl.String)


class DayBuilder:
    """Builds the days that some spans touch, for symbols of one calendar and condition table.

    It is given the ticks of the minutes `touched`. Ticks that come after all the stored ones of
    their day extend its stored bar. For other symbols it reads the rest of the day.
    """

    def __init__(
        self,
        state: State,
        spans: pl.DataFrame,
        calendar: Calendar,
        conditions: ConditionTable | None,
        touched: tuple[int, int],
    ) -> None:
        self._state, self._calendar, self._conditions = state, calendar, conditions
        self._ticks, self._touched = state.table(TICKS.table), touched
        self._keys = sorted_keys(spans)
        self.spans = spans.select(SOURCE, INSTRUMENT).with_columns(
            pl.Series(edge, calendar.days_of(spans[edge].to_numpy()), pl.Int64)
            for edge in ("first", "last")
        )
        first, stop = extent(self.spans)
        self.extent = calendar.day_start(first), calendar.day_start(stop)
        self._parts: dict[int, list[pl.DataFrame]] = {}  # by the start of their window
        self._rereading = self._keys
        self.left_out: set[str] = set()  # the keys whose stored ticks the next `add` is not given
        self._fixed = self._fixed_minutes()
        self._minutes: list[pl.DataFrame] = []  # built from ticks, for keys with a fixed minute

    def add(self, ticks: pl.DataFrame, low: int, high: int, *, only_adds: bool) -> None:
        """Take some keys' ticks of the window [low, high). FILE is set on the stored ones."""
        parts = []
        if only_adds and self._ticks.overlapping(*self.extent, self._keys):
            parts = self._extend_stored_bars(ticks)
            ticks = ticks.filter(
                _KEY_AS_TEXT.is_in(pl.Series(self._rereading, dtype=pl.String).implode())
            )
        if lacking := sorted(self.left_out.intersection(self._rereading)):
            stored = self._ticks.collect(self._ticks.scan(low, high, lacking))
            ticks = by_symbol(pl.concat([stored, as_text(ticks)], how="diagonal_relaxed"))
        self.left_out = set()
        if len(ticks) or not parts:
            parts.append(self._part(ticks))
        if self._fixed is not None:
            theirs = ticks.filter(_KEY_AS_TEXT.is_in(self._fixed[INSTRUMENT].implode()))
            self._minutes.append(minute_bars(theirs, self._conditions).with_columns(_KEY_AS_TEXT))
        self._parts.setdefault(low, []).extend(parts)

    def finish(self) -> pl.DataFrame:
        """The daily bars, once every window of the touched minutes was added."""
        for window in self._rest_of_the_days():
            ticks = self._ticks.collect(self._ticks.scan(*window, self._rereading))
            self.add(by_symbol(ticks), *window, only_adds=False)
        days = join_day_parts([part for low in sorted(self._parts) for part in self._parts[low]])
        if self._fixed is None:
            return days
        built = pl.concat(self._minutes)
        fixed = pl.concat([built.join(self._fixed, ROW_KEY, "anti"), self._fixed], how="diagonal")
        return with_changed_minutes(days, built, fixed, self._calendar)

    def _part(self, ticks: pl.DataFrame) -> pl.DataFrame:
        return day_parts(ticks, self._calendar, self._conditions).with_columns(_KEY_AS_TEXT)

    def _rest_of_the_days(self) -> Iterator[tuple[int, int]]:
        """Windows of whole minutes, before and after the touched ones, that hold stored ticks."""
        (first, stop), (low, high) = self.extent, self._touched
        for start, end in ((first, low), (high, stop)) if self._rereading else ():
            if start < end and self._ticks.overlapping(start, end, self._rereading):
                yield from plan_windows(self._ticks, None, self._rereading, start, end, MINUTE_NS)

    def _extend_stored_bars(self, ticks: pl.DataFrame) -> list[pl.DataFrame]:
        """The stored daily bars and the parts that the new ticks add to them.

        Keys whose bar cannot simply be extended are left out, and listed in `_rereading`.
        """
        is_new = ticks[FILE].is_null() if FILE in ticks else pl.repeat(True, len(ticks), eager=True)
        added = self._part(ticks.filter(is_new))
        keys = ticks[INSTRUMENT]
        out_of_turn = is_new.shift() & ~is_new & (keys == keys.shift())
        later = self._ticks.scan(self._touched[1], self.extent[1], self._keys).select(INSTRUMENT)
        table, (first, stop) = self._state.table(DAYS.table), extent(self.spans)
        stored = table.collect(table.scan(first, stop, self._keys)).join(added, ROW_KEY, "semi")
        if len(stored):
            stored = stored.filter(pl.col(ORIGIN) != Origin.DISCARDED_TICKS)
        rereading = {
            *keys.filter(out_of_turn),
            *self._ticks.collect(later.unique())[INSTRUMENT],
            *added.join(stored, ROW_KEY, "anti")[INSTRUMENT],
            *(() if self._fixed is None else self._fixed[INSTRUMENT]),
            *self._ends_in_doubt(added, stored),
        }
        self._rereading = sorted(rereading)
        extended = ~pl.col(INSTRUMENT).is_in(pl.Series(self._rereading, dtype=pl.String).implode())
        stored = stored.select(name for name in added.columns if name in stored)
        stored = pl.concat([added.clear(), stored], how="diagonal_relaxed").cast(added.schema)
        return [stored.filter(extended), added.filter(extended)]

    def _ends_in_doubt(self, added: pl.DataFrame, stored: pl.DataFrame) -> pl.Series:
        """The keys whose stored open and close may come from trades that were reported late.

        Late trades set those prices only while the day has no ordinary trade, and a bar does not
        record which kind set them. A recent stored ordinary trade removes the doubt.
        """
        if self._conditions is None or stored.is_empty():
            return stored[INSTRUMENT].clear()
        low, high = self._touched
        recent = self._ticks.collect(self._ticks.scan(low - MINUTE_NS, high, self._keys))
        settled = self._part(by_symbol(recent)).drop_nulls("open")
        return added.join(settled, ROW_KEY, "anti")[INSTRUMENT]

    def _fixed_minutes(self) -> pl.DataFrame | None:
        """The minutes that were fixed or supplied, and so count in place of their ticks."""
        table = self._state.table(MINUTES.table)
        low, high = (edge // MINUTES.unit_ns for edge in self.extent)
        if not table.overlapping(low, high, self._keys):
            return None
        adjusted = self._state.series(MINUTES).filter(pl.col("basis") != "raw")["instrument"]
        rows = table.scan(low, high, self._keys).filter(
            pl.col(ORIGIN).is_in([Origin.FIXED, Origin.SUPPLIED]),
            ~_KEY_AS_TEXT.is_in(adjusted.implode()),  # ticks are raw, so those would not add up
        )
        fixed = table.collect(rows.select(*ROW_KEY, *MINUTES.values))
        return fixed if len(fixed) else None


def with_changed_minutes(
    days: pl.DataFrame, before: pl.DataFrame, after: pl.DataFrame, calendar: Calendar
) -> pl.DataFrame:
    """Daily bars that agreed with the minutes `before`, made to agree with those `after`.

    A price that did not come from the minutes, such as an auction's close, is kept.
    """
    both = days
    for side, minutes in (("old", before), ("new", after)):
        summed = _regular_hours(minutes, calendar)
        summed = summed.rename({name: f"{name}_{side}" for name in MINUTES.values})
        both = both.join(summed, ROW_KEY, "left", maintain_order="left")

    def followed(name: str) -> pl.Expr:
        same = pl.col(name).eq_missing(pl.col(f"{name}_old"))
        return pl.when(same).then(pl.coalesce(f"{name}_new", name)).otherwise(name).alias(name)

    gained = pl.col("volume_new").fill_null(0) - pl.col("volume_old").fill_null(0)
    both = both.with_columns(*map(followed, PRICES), volume=pl.col("volume") + gained)
    ends = [pl.when(pl.col("close_new").is_not_null()).then(name) for name in ("open", "close")]
    both = both.with_columns(
        high=pl.max_horizontal("high", "high_new", *ends),
        low=pl.min_horizontal("low", "low_new", *ends),
    )
    return both.select(days.columns)


def _regular_hours(minutes: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    minutes = minutes.sort(ROW_KEY)
    stamps = minutes.select(STAMP).to_series().to_numpy() * MINUTES.unit_ns
    session = np.maximum(calendar.opens.searchsorted(stamps, "right") - 1, 0)
    regular = (calendar.opens[session] <= stamps) & (stamps < calendar.closes[session])
    day = pl.Series("time", calendar.days_of(stamps)).cast(pl.Int32).cast(pl.Date)
    return (
        minutes.with_columns(day)
        .filter(regular)
        .group_by(ROW_KEY)
        .agg(
            pl.col("open").drop_nulls().first(),
            pl.max("high"),
            pl.min("low"),
            pl.col("close").drop_nulls().last(),
            pl.sum("volume"),
        )
    )
