"""Books as far as they are known: replayed from their updates, less what recorders missed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from tickloft.audit.findings import CROSSED_BOOK, WEIGHT, spell
from tickloft.audit.recording_gaps import missed_spans
from tickloft.errors import UsageError
from tickloft.kernels.order import Integers
from tickloft.market.calendars import Calendar, get_calendar
from tickloft.market.intervals import DAY_NS, Interval
from tickloft.market.schema import BOOK
from tickloft.market.spans import EARLIEST, LATEST, Bound, Moment, Span
from tickloft.read.books import books_at, level_names, stamps_of_updates
from tickloft.read.scan.memory import frame_bytes, require_memory
from tickloft.read.selection import Selection
from tickloft.store.cache.checkpoints import BookHistory

_MOST_LEVELS = 10_000


class KnownBook:
    """One symbol's book, less what its recorders missed."""

    def __init__(self, selection: Selection, symbol: str) -> None:
        state, self.symbol = selection.state, symbol
        key = state.instruments.key_of[symbol]
        name = state.instruments.calendar_of.get(key)
        self._calendar: Calendar | None = get_calendar(name) if name else None
        self._span = selection.span.limits(BOOK, self._calendar)
        self._extent = state.extent(BOOK, key)
        self._history = BookHistory(state.table(BOOK.table), selection.cache, key)
        self._missed = missed_spans(state, BOOK, pl.Series([key]), EARLIEST, LATEST)

    def at(self, moments: Sequence[Bound] | Integers, depth: int) -> pl.DataFrame:
        """The levels at these moments, in their order. A date means its end."""
        if not isinstance(moments, np.ndarray):
            instants = (each.instant(self._calendar, last=True) for each in moments)
            moments = np.array([min(max(at, EARLIEST), LATEST - 1) for at in instants], np.int64)
        require_memory(64 * depth * len(moments), "these books", "ask for fewer instants or levels")
        order = moments.argsort(kind="stable")
        parts = books_at(self._history, moments[order], depth, self._missed)
        rows = pl.concat([no_books(depth).drop("symbol"), *parts])
        rows = rows if (np.diff(order) > 0).all() else rows[order.argsort()]
        return rows.insert_column(1, pl.lit(self.symbol).alias("symbol"))

    def every(self, step: int, depth: int) -> pl.DataFrame:
        """The levels at steps from the span's start. An open side reaches as far as the updates."""
        low, high = self._span
        if self._extent is None:
            return no_books(depth)
        low = -(-self._extent.first // step) * step if low == EARLIEST else low
        high = self._extent.last + step if high == LATEST else high
        require_memory(64 * depth * (high - low) / step, "these books", "use a longer `every=`")
        return self.at(low + step * np.arange(-((low - high) // step)), depth)

    def after_each_stamp(self, depth: int) -> Iterator[pl.DataFrame]:
        return (self.at(part, depth) for part in stamps_of_updates(self._history, *self._span))


def no_books(depth: int) -> pl.DataFrame:
    levels = dict.fromkeys(level_names(depth), pl.Float64)
    return pl.DataFrame(schema={"time": BOOK.time_type, "symbol": pl.String, **levels})


def known_books(selection: Selection) -> list[KnownBook]:
    """Those of the selected symbols or, with none named, of all that have a book."""
    state = selection.state
    having = map(state.instruments.symbol_of, state.series(BOOK)["instrument"])
    symbols = sorted(having) if selection.symbols is None else selection.symbols
    return [KnownBook(selection, symbol) for symbol in symbols]


def moments_of(
    at: Moment | pl.Series | Iterable[Moment], zone: ZoneInfo | None = None
) -> list[Bound] | Integers:
    if isinstance(at, pl.Series):  # as Python's datetimes, its instants would lose nanoseconds
        if at.has_nulls() or not (at.dtype in (pl.String, pl.Date, pl.Datetime) or at.is_empty()):
            raise UsageError(f"`at=` must hold dates or instants and no nulls, not {at.dtype}")
        if getattr(at.dtype, "time_zone", None):
            return at.dt.epoch("ns").to_numpy()
    spans = (Span.parse(None, one) for one in ([at] if isinstance(at, str | date) else at))
    return [end for span in spans if (end := (span.in_zone(zone) if zone else span).end)]


def read_books(
    selection: Selection, moments: Sequence[Bound] | Integers | None, every: str | None, depth: int
) -> pl.DataFrame:
    """The levels at some moments, at steps of `every`, or else after each stamp."""
    if not 0 < depth <= _MOST_LEVELS:
        raise UsageError(f"`depth=` must be from 1 to {_MOST_LEVELS:,}, not {depth}")
    step, books = None if every is None else _nanoseconds(every), known_books(selection)
    parts, size = [no_books(depth)], 0
    for book in books:
        if moments is not None:
            found: Iterable[pl.DataFrame] = [book.at(moments, depth)]
        else:
            found = [book.every(step, depth)] if step else book.after_each_stamp(depth)
        for part in found:
            parts.append(part)
            require_memory(size := size + frame_bytes(part), "these books", "narrow the span")
    rows = pl.concat(parts)
    return rows.sort("time", "symbol") if books[1:] else rows


def crossed_books(selection: Selection) -> Iterator[pl.DataFrame]:
    """A finding for each run of stamps after which the best bid lay above the best ask."""
    excess = pl.col("bid_1") - pl.col("ask_1")
    crossed = (excess > 0).fill_null(False)
    for book in known_books(selection):
        runs, uncrossed = [], 0
        for rows in book.after_each_stamp(1):
            rows = rows.with_columns(run=(~crossed).cum_sum().cast(pl.Int64) + uncrossed)
            uncrossed = rows["run"][-1] if len(rows) else uncrossed
            runs.append(rows.filter(crossed))
        if runs:
            yield (
                pl.concat(runs)
                .group_by("run")
                .agg(
                    pl.first("symbol"),
                    pl.len().alias(WEIGHT),
                    start=spell(pl.min("time"), dated=False),
                    end=spell(pl.max("time"), dated=False),
                    detail=pl.format("bid {} above ask {}", pl.first("bid_1"), pl.first("ask_1")),
                )
                .drop("run")
                .with_columns(kind=pl.lit(CROSSED_BOOK), interval=pl.lit(BOOK.table))
            )


def _nanoseconds(step: str) -> int:
    if milliseconds := re.fullmatch(r"([1-9]\d{0,8})ms", step):
        return int(milliseconds[1]) * 10**6
    length = Interval.parse(step)
    if not (length.intraday or length.unit == "d"):
        raise UsageError(f"`every=` must be a fixed length such as 100ms, 1s or 1d, not {step!r}")
    return length.nanoseconds if length.intraday else length.count * DAY_NS
