"""Suspect bars, found in one pass over a table, a window of time after another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.audit import details, findings, moves
from tickloft.audit.findings import WEIGHT, spell
from tickloft.audit.moves import Flags
from tickloft.audit.screen import Screened, on_closed_days, suspects
from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import Integers, by_symbol, run_starts, stamps
from tickloft.kernels.threads import ahead
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY, DAY_NS, SECOND_NS
from tickloft.market.schema import BAR_VALUES, INSTRUMENT, ORIGIN, PRICES, Origin, Shape
from tickloft.market.spans import EARLIEST, LATEST, Span
from tickloft.read.bars.applied import applied_steps
from tickloft.read.selection import Selection
from tickloft.store.files.windows import banded_windows
from tickloft.store.lookups.days import stamps_after
from tickloft.store.tables import FILE_ROWS

_ROUNDING = 1e-6  # adjusted prices often pass through 32-bit floats
_STALE_DAYS, _STALE_INTRADAY = 5, 30
# Days read before `start`, so that the first bar has one to be compared with.
_LEAD_DAYS, _LEAD_INTRADAY = 45, 5
_LANE = 2**36  # more than any time in seconds, so that a lane and a time sort as one integer


class PriceCheck:
    """Finds suspect bars in one table.

    Each series has a lane, which is its index among the sorted keys. A bar's level is its close, or
    another of its prices if the close is missing.
    """

    def __init__(self, selection: Selection, shape: Shape) -> None:
        state, self._shape = selection.state, shape
        self._state, self._table = state, state.table(shape.table)
        self._keys = state.instruments.keys(selection.symbols)
        series = state.series(shape).select("instrument", pl.col("basis").fill_null("raw"))
        if self._keys is not None:
            series = series.filter(pl.col("instrument").is_in(self._keys))
        self.series = series.join(state.instruments.frame, on="instrument").sort("instrument")
        names = self.series["calendar"]
        limits = {
            name: selection.span.limits(shape, get_calendar(name) if name else None)
            for name in names.unique()
        }
        self._limits = np.array([limits[name] for name in names], np.int64).reshape(-1, 2)
        self._listing = self._listing_span()
        self._columns = [*BAR_VALUES]
        if self._table.schema.get("adj_close") == pl.Float64:
            self._columns.append("adj_close")
        self._actions = self._load_actions(selection)
        self.bars = 0
        # Each series' last bar and its count of bars, carried from one window to the next.
        count = len(self.series)
        self._last = {name: np.full(count, np.nan) for name in (*self._columns, "level")}
        self._last_time = np.full(count, EARLIEST)
        self._seen = np.zeros(count, np.int64)
        self._has = np.zeros(count, np.uint8)  # a bit for each of PRICES
        self._found: dict[str, list[pl.DataFrame]] = defaultdict(list)

    def run(self) -> list[pl.DataFrame]:
        if self.series.is_empty():
            return []
        lead = _LEAD_DAYS if self._shape.dated else _LEAD_INTRADAY * DAY_NS // self._shape.unit_ns
        low, high = max(int(self._limits.min()) - lead, EARLIEST), int(self._limits.max())
        windows = banded_windows(self._table, FILE_ROWS, low, high, self._keys)
        for screened in filter(None, ahead(self._screen, windows)):
            self._examine(screened)
        return [self._finished(rows) for rows in self._described()]

    def _listing_span(self) -> tuple[Integers, Integers]:
        """Each lane's first stamp since its listing, and the first after its delisting."""
        keys, listed, delisted = self.series["instrument", "listed", "delisted"]
        last_days = delisted.to_physical().fill_null(0)
        stop = stamps_after(self._state.instruments, keys, last_days, self._shape)
        first = np.where(listed.is_null(), EARLIEST, self._first_stamps(keys, listed))
        return first, np.where(delisted.is_null(), LATEST, stop)

    def _first_stamps(self, keys: pl.Series, days: pl.Series) -> pl.Series:
        """The stamp of the first bar that holds any of each key's day."""
        numbers, interval = days.to_physical().fill_null(0).to_numpy(), self._shape.interval
        if interval and not interval.intraday:
            numbers, calendar_of = numbers.astype(np.int64), self._state.instruments.calendar_of
            names = np.array([calendar_of.get(key) or "" for key in keys], str)
            for name in set(names.tolist()):
                own, calendar = names == name, get_calendar(name) if name else None
                numbers[own] = period_starts(numbers[own], interval, 0, calendar)
        return stamps_after(self._state.instruments, keys, pl.Series(numbers - 1), self._shape)

    def _load_actions(self, selection: Selection) -> pl.DataFrame:
        """The steps that each series' prices should show, with the first stamp of each ex-date."""
        assert self._shape.interval
        lanes = self.series.select("instrument", "symbol").with_row_index("lane")
        # The days before `start` that are screened may have steps too.
        selection = selection._replace(span=Span(None, selection.span.end))
        steps = applied_steps(selection, self._shape.interval, strict=False).join(lanes, "symbol")
        paid = pl.col("kind") == "dividend"
        return steps.select(
            "lane",
            cut=self._first_stamps(steps["instrument"], steps["ex_date"]),
            split=pl.when(paid).then(1.0).otherwise(1 / pl.col("price")),
            dividend="paid",
        )

    def _screen(self, window: tuple[int, int, list[str] | None]) -> Screened | None:
        """Read a window, and keep only the bars that need a closer look.

        This changes nothing, so several windows can be screened at once.
        """
        table = self._table
        scan = table.scan(*window).select(INSTRUMENT, "time", ORIGIN, *self._columns)
        rows = table.collect(scan)
        if rows["close"].has_nulls():  # a bar whose trades set no price has nothing to check
            rows = rows.filter(pl.any_horizontal(pl.col(PRICES).is_not_null()))
        if rows.is_empty():
            return None
        rows = rows if len(table.overlapping(*window)) == 1 else by_symbol(rows)
        firsts, times = run_starts(rows[INSTRUMENT]), stamps(rows)
        sizes = np.diff(firsts, append=len(rows))
        owners = self.series["instrument"].search_sorted(rows[INSTRUMENT].gather(firsts)).to_numpy()
        low, high = times[firsts].min(), times[firsts + sizes - 1].max()

        closed = self._closed(owners, sizes, times)
        kept = suspects(rows, self._shape) | closed
        listed, delisted = (edges[owners] for edges in self._listing)
        if (listed > low).any() or (delisted <= high).any():
            kept |= (times < listed.repeat(sizes)) | (times >= delisted.repeat(sizes))
        if len(actions := self._actions.filter(pl.col("cut").is_between(low, high))):
            kept[self._bars_at(actions, owners.astype(np.int64).repeat(sizes), times)] = True
        kept[:-1] |= kept[1:]
        kept[firsts] = kept[firsts + sizes - 1] = True
        at = np.flatnonzero(kept)
        starts = at.searchsorted(firsts)
        positions = at - firsts.repeat(np.diff(starts, append=len(at)))
        since = self._limits[owners, 0]
        counted = len(rows) if since.max() <= low else int((times >= since.repeat(sizes)).sum())
        return Screened(rows[at], owners, sizes, starts, positions, closed[at], counted)

    def _examine(self, screened: Screened) -> None:
        """Test a window's suspect bars, and add what is found. Windows must come in time order."""
        rows, owners, firsts = screened.rows, screened.owners, screened.firsts
        sizes = np.diff(firsts, append=len(rows))
        lanes, times = owners.astype(np.int64).repeat(sizes), stamps(rows).astype(np.int64)
        # A bar can be compared with the one before it only if screening kept that one too.
        comparable = np.diff(screened.positions, prepend=0) == 1
        comparable[firsts] = True
        now = {name: rows[name].to_numpy() for name in self._columns}
        now["level"] = rows.select(pl.coalesce(PRICES[::-1])).to_series().to_numpy()

        def carried(values: NDArray, last: NDArray) -> NDArray:  # type: ignore[type-arg]
            """Each bar's previous value. Updates `last` for the next window."""
            earlier = np.roll(values, 1)
            earlier[firsts], last[owners] = last[owners], values[firsts + sizes - 1]
            return earlier

        before = {name: carried(values, self._last[name]) for name, values in now.items()}
        earlier = carried(times, self._last_time)
        nth = screened.positions + self._seen[lanes]
        self._seen[owners] += screened.sizes
        self.bars += screened.counted
        bars = {"lane": lanes, "nth": nth, "time": times, "time_before": earlier}

        def pick(at: Integers) -> pl.DataFrame:
            columns = {**bars, **now, "before": before["level"]}
            return pl.DataFrame({n: values[at] for n, values in columns.items()}, nan_to_null=True)

        def keep_runs(kind: str, codes: NDArray[np.uint8] | Flags) -> None:
            """Keep each run of bars that share a code other than zero."""
            at = np.flatnonzero(codes)
            if len(at):
                follows = (np.diff(nth[at]) == 1) & (np.diff(lanes[at]) == 0)
                opens = np.append(True, ~follows | (codes[at[1:]] != codes[at[:-1]]))
                starts, ends = at[opens], at[np.roll(opens, -1)]
                if kind == findings.STALE:  # a short run matters only at a window's edge
                    edge = np.isin(starts, firsts) | np.isin(ends, firsts + sizes - 1)
                    kept = edge | (ends - starts + 2 >= self._stale_run)
                    starts, ends = starts[kept], ends[kept]
                runs = {"end": times[ends], "bars": ends - starts + 1, "code": codes[starts]}
                self._found[kind].append(pick(starts).hstack(pl.DataFrame(runs)))

        lacking = sum(np.isnan(now[n]).view(np.uint8) << bit for bit, n in enumerate(PRICES))
        self._has[owners] |= np.bitwise_or.reduceat(~lacking, firsts)
        self._has[owners[sizes < screened.sizes]] = 2 ** len(PRICES) - 1  # the bars screened out
        keep_runs(findings.MISSING_PRICE, lacking)  # type: ignore[arg-type]
        same = np.logical_and.reduce([_same(now[name], before[name]) for name in PRICES])
        origins = rows[ORIGIN].to_numpy()
        if not self._shape.dated:  # quiet minutes repeat their prices, but hardly their volume
            same &= _same(now["volume"], before["volume"])
            same &= (origins == Origin.SUPPLIED) | (origins == Origin.FIXED)
        keep_runs(findings.STALE, same & comparable)
        early, late = times < self._listing[0][lanes], times >= self._listing[1][lanes]
        keep_runs(findings.UNLISTED, early + 2 * late.view(np.uint8))
        keep_runs(findings.NO_SESSION, screened.closed)
        zero = (now["low"] == 0) & (now["close"] > 0) & (now["high"] < 2 * now["close"])
        keep_runs(findings.ZERO_PRINT, zero & (origins != Origin.FIXED))
        self._found[findings.IMPOSSIBLE].append(pick(np.flatnonzero(_impossible(now))))
        stretched = (now["low"] > 0) & (now["high"] >= moves.UNIT_RANGE[0] * now["low"])
        self._found[findings.UNIT_ERROR].append(pick(np.flatnonzero(stretched)))

        split, dividend = self._actions_between(lanes, earlier, times)
        at = np.flatnonzero(moves.unexplained(now, before, split, dividend, self._shape))
        at = at[comparable[at] & (origins[at] != Origin.FIXED)]
        self._found[findings.JUMP].append(pick(at).with_columns(split=split[at]))

    @property
    def _stale_run(self) -> int:
        return _STALE_DAYS if self._shape.dated else _STALE_INTRADAY

    def _closed(self, owners: Integers, sizes: Integers, times: Integers) -> Flags:
        closed, names = np.zeros(len(times), np.bool_), self.series["calendar"].gather(owners)
        if self._shape.interval == DAY or not self._shape.dated:
            for name in names.drop_nulls().unique():
                shut = on_closed_days(times, self._shape, get_calendar(name))
                if shut.any():
                    closed |= shut & (names == name).fill_null(False).to_numpy().repeat(sizes)
        return closed

    def _bars_at(self, actions: pl.DataFrame, lanes: Integers, times: Integers) -> Integers:
        """For each action, the index of its series' first bar from the ex-date on.

        If there is no such bar, the index points into another series or at the last bar, so callers
        must check.
        """
        unit = max(SECOND_NS // self._shape.unit_ns, 1)
        cuts = (
            actions["lane"].to_numpy().astype(np.int64) * _LANE + actions["cut"].to_numpy() // unit
        )
        at: Integers = (lanes * _LANE + times // unit).searchsorted(cuts)
        return at.clip(max=len(times) - 1)

    def _actions_between(
        self, lanes: Integers, earlier: Integers, times: Integers
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For each bar, the splits and dividends since the one before it."""
        split, dividend = np.ones(len(times)), np.zeros(len(times))
        actions = self._actions.filter(pl.col("cut") <= times.max())
        if len(actions):
            owners, cuts = actions["lane"].to_numpy(), actions["cut"].to_numpy()
            at = self._bars_at(actions, lanes, times)
            due = (lanes[at] == owners) & (earlier[at] < cuts) & (cuts <= times[at])
            np.multiply.at(split, at[due], actions["split"].to_numpy()[due])
            np.add.at(dividend, at[due], actions["dividend"].to_numpy()[due])
        return split, dividend

    def _described(self) -> Iterator[pl.DataFrame]:
        """Frames of lane, kind, time, end, bars, detail and WEIGHT."""
        facts = self.series.select("listed", "delisted", "calendar", has=pl.Series(self._has))
        wording: dict[str, Callable[[pl.DataFrame], pl.DataFrame]] = {
            findings.IMPOSSIBLE: details.impossible,
            findings.UNIT_ERROR: details.stretched,
            findings.MISSING_PRICE: details.incomplete,
            findings.STALE: partial(details.stale, shortest=self._stale_run),
            findings.UNLISTED: details.unlisted,
            findings.NO_SESSION: details.closed,
            findings.ZERO_PRINT: details.zero_low,
        }
        for kind, parts in self._found.items():
            rows = pl.concat(parts).sort("lane", "nth")
            if kind == findings.JUMP:
                yield moves.described(rows, self._time("time_before"), self._shape)
                continue
            rows = _joined_runs(rows) if "code" in rows else rows.with_columns(end="time", bars=1)
            rows = rows.hstack(facts[rows["lane"]])
            yield wording[kind](rows.with_columns(pl.col("bars").alias(WEIGHT), kind=pl.lit(kind)))

    def _time(self, column: str) -> pl.Expr:
        return spell(pl.col(column).cast(self._shape.time_type), self._shape.dated)

    def _finished(self, rows: pl.DataFrame) -> pl.DataFrame:
        low, high = self._limits[rows["lane"]].T
        rows = rows.filter((rows["end"].to_numpy() >= low) & (rows["time"].to_numpy() < high))
        return rows.with_columns(self.series["symbol"].gather(rows["lane"])).select(
            "symbol",
            "kind",
            "bars",
            "detail",
            WEIGHT,
            start=self._time("time"),
            end=self._time("end"),
        )


def _same(now: NDArray[np.float64], before: NDArray[np.float64]) -> Flags:
    same: Flags = (now == before) | (np.isnan(now) & np.isnan(before))
    return same


def _impossible(bar: dict[str, NDArray[np.float64]]) -> Flags:
    top, bottom = np.fmax(bar["open"], bar["close"]), np.fmin(bar["open"], bar["close"])
    slack = np.abs(bar["level"]) * _ROUNDING
    above = np.fmax(top, bar["low"]) > bar["high"] + slack
    flags: Flags = above | (bottom < bar["low"] - slack) | (bar["volume"] < 0)
    return flags


def _joined_runs(runs: pl.DataFrame) -> pl.DataFrame:
    """`runs`, with the parts of each run that a window's edge cut joined together."""
    follows = pl.all_horizontal(
        pl.col("lane") == pl.col("lane").shift(),
        pl.col("code") == pl.col("code").shift(),
        pl.col("nth") == (pl.col("nth") + pl.col("bars")).shift(),
    )
    return runs.group_by(
        (~follows).fill_null(True).cum_sum().alias("run"), maintain_order=True
    ).agg(pl.exclude("end", "bars").first(), pl.last("end"), pl.sum("bars"))
