"""From what the site showed during a day to prices, traded volume and daily bars."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.market.calendars import get_calendar
from tickloft.market.days import day_number
from tickloft.market.intervals import DAY
from tickloft.market.schema import TICKS, Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.sources.boursorama import VENDOR
from tickloft.sources.boursorama.board import Board, Company
from tickloft.sources.boursorama.cells import Floats
from tickloft.sources.boursorama.markets import hours_of
from tickloft.sources.feed import LINE, SOURCE, Feed

Mask = NDArray[np.bool_]

_CLOSED = LATEST  # the opening time of a day without a session


class CleanedDay(NamedTuple):
    day: date
    name: str  # for messages
    first: int  # the first and last stamps that were shown, stale or not
    last: int
    rows_read: int
    ticks: pl.DataFrame
    bars: pl.DataFrame
    companies: dict[str, Company]


class DayCleaner:
    """Cleans days in order, since a stale row is known by how the day before ended."""

    def __init__(self) -> None:
        self._ended: dict[str, tuple[float, float]] = {}  # symbol -> price, volume

    def clean(self, board: Board) -> CleanedDay:
        symbols, shown = list(board.companies), ~np.isnan(board.price)
        kept = shown & ~self._stale(board, symbols, shown)
        total = _traded_so_far(board.volume, kept)
        size = np.diff(total, axis=0, prepend=0)
        # Until something trades, the price shown is the last day's close.
        traded = np.logical_or.accumulate(kept & (board.volume != 0))
        # From here on there is a row for each snapshot kept, by symbol and then by time.
        number, round_ = np.nonzero(kept.T)
        at = round_, number
        stamp, price, size, traded = board.stamp[at], board.price[at], size[at], traded[at]
        names = pl.Series("symbol", symbols, pl.String)
        flat = (np.diff(number) == 0) & (np.diff(price) == 0) & (size[1:] == 0)
        ends = np.ones(len(number), bool)
        ends[1:-1] = ~(flat[:-1] & flat[1:])
        ticks = pl.DataFrame(
            {
                "time": pl.Series(stamp[ends]).cast(TICKS.time_type),
                "symbol": names.gather(number[ends]),
                "price": price[ends],
                "size": size[ends],
            }
        )
        bars = _bars(number, price, size, traded)
        bars = bars.select(
            pl.lit(board.day).alias("time"), names.gather(bars["number"]), pl.exclude("number")
        )
        stamps = board.stamp[shown]
        first, last = (int(stamps.min()), int(stamps.max())) if len(stamps) else (0, 0)
        name = f"the snapshots of {board.day}"
        return CleanedDay(
            board.day, name, first, last, board.rows_read, ticks, bars, board.companies
        )

    def _stale(self, board: Board, symbols: list[str], shown: Mask) -> Mask:
        """The rows that repeat an earlier session."""
        if not shown.any():
            return shown
        each, rounds = np.arange(len(symbols)), len(shown)
        hours = (hours_of(symbol, c.shown_in) for symbol, c in board.companies.items())
        opens = np.array([_session_open(name, board.day) for name in hours])
        first, last = shown.argmax(axis=0), rounds - 1 - shown[::-1].argmax(axis=0)
        price, volume = board.price[first, each], board.volume[first, each]
        ended = np.array([self._ended.get(symbol, (np.nan, np.nan)) for symbol in symbols])
        finals = zip(*(g[last, each].tolist() for g in (board.price, board.volume)), strict=True)
        self._ended.update(zip(symbols, finals, strict=True))

        leading = np.logical_and.accumulate(~shown | (board.volume == volume))
        then = board.volume[np.minimum(leading.sum(axis=0), rounds - 1), each]
        restarts = ~leading[-1] & (then >= 0) & (then < np.abs(volume))
        closed = opens == _CLOSED
        early = (board.stamp[first, each] < opens) & ~closed
        repeats = (price == ended[:, 0]) & (volume == ended[:, 1])
        stale = leading & (volume != 0) & (early | repeats | restarts)
        # Volume that grows shows trading, whatever the calendar says.
        lowest = np.fmin.accumulate(np.where(shown, board.volume, np.nan))
        grows = (shown & (board.volume > lowest)).any(axis=0)
        return stale | (closed & ~grows)  # type: ignore[no-any-return]


@lru_cache(maxsize=64)
def _session_open(name: str | None, day: date) -> int:
    number = day_number(day)
    if (
        name is None
        or not (calendar := get_calendar(name)).first_day <= number <= calendar.last_day
    ):
        return EARLIEST
    opens = calendar.opens[calendar.sessions(number, number)]
    return int(opens[0]) if len(opens) else _CLOSED


def _traded_so_far(volume: Floats, kept: Mask) -> Floats:
    """The day's volume so far, never falling. Of a negative count, only the rise is known."""
    negative = np.fmax.accumulate(np.where(kept & (volume < 0), volume, np.nan))
    rise = negative - np.fmin.reduce(negative, axis=0, initial=0)
    counted = np.maximum.accumulate(np.where(kept & (volume > 0), volume, 0))
    return counted + np.nan_to_num(rise)  # type: ignore[no-any-return]


def _bars(number: NDArray[np.intp], price: Floats, size: Floats, traded: Mask) -> pl.DataFrame:
    # Sums are NumPy's, in a fixed order, so that the same files give the very same figures.
    starts = np.flatnonzero(np.diff(number, prepend=-1))
    counts = np.diff(starts, append=len(number))
    base = price[starts]
    mean = base + np.add.reduceat(price - base.repeat(counts), starts) / counts
    squares = np.add.reduceat((price - mean.repeat(counts)) ** 2, starts)
    trades = np.add.reduceat(traded, starts, dtype=np.intp)
    paid, ends = np.where(traded, price, np.nan), starts + counts
    bars = {
        "number": number[starts],
        "open": price[ends - np.maximum(trades, 1)],
        "high": np.fmax.reduceat(paid, starts),
        "low": np.fmin.reduceat(paid, starts),
        "close": price[ends - 1],
        "volume": np.add.reduceat(size, starts),
        "mean": mean,
        "std": np.sqrt(squares / np.where(counts > 1, counts - 1, np.nan)),
    }
    return pl.DataFrame(bars, nan_to_null=True).filter(trades > 0)


def feeds(days: Sequence[CleanedDay]) -> tuple[Feed, Feed]:
    """The ticks and the daily bars of these days, each of which is one input."""

    def feed(shape: Shape, frames: list[pl.DataFrame]) -> Feed:
        chunks = (
            frame.with_row_index(LINE, 1).with_columns(pl.lit(source, pl.UInt32).alias(SOURCE))
            for source, frame in enumerate(frames)
        )
        names = [day.name for day in days]
        return Feed(names, shape, chunks, basis="raw", vendor=VENDOR, makes_bars=False)

    ticks = feed(TICKS, [day.ticks for day in days])
    ticks.skipped = {source: day.rows_read - len(day.ticks) for source, day in enumerate(days)}
    bars = feed(Shape.bars(DAY), [day.bars for day in days])
    bars.built = True
    return ticks, bars
