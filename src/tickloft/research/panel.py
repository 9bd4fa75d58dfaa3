"""One column of bars as a table of times by symbols."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.fold import Runs, floats
from tickloft.kernels.order import Integers, by_symbol, stamps
from tickloft.market.calendars import get_calendar
from tickloft.read.derive import day_stamp
from tickloft.research.features import compute_features
from tickloft.research.series_reader import Bars
from tickloft.research.specs import Feature, parse_features

_DENSE_STAMPS = 200_000  # days of any history fit a lookup table


def has_column(bars: Bars, name: Feature) -> bool:
    if not isinstance(name, str):
        return False
    if name in bars.shape.values:
        return True
    kind = bars.plain().schema().get(name)
    return kind is not None and kind.is_numeric()


def make_panel(
    bars: Bars, column: Feature, symbols: Sequence[str] | None, fill: bool | int
) -> pl.DataFrame:
    """`symbols` gives the columns and their order; None takes those that have rows."""
    if not isinstance(fill, int) or fill < 0:
        raise UsageError(f"fill must be true, false or a number of rows, not {fill!r}")
    if isinstance(column, str) and has_column(bars, column):
        name, parts = column, bars.runs([column])
    else:
        name, rows = "value", compute_features(bars, parse_features({"value": column}))
        parts = [Runs.of(by_symbol(rows))] if len(rows) else []

    owners = [part.rows["symbol"].gather(part.starts).to_list() for part in parts]
    symbols = sorted(set().union(*owners)) if symbols is None else symbols
    if "time" in symbols:
        raise UsageError("a panel has a column named time, so leave out the symbol of that name")
    side = math.isqrt(len(symbols)) + 1
    depth = -(-len(symbols) // side)
    order = np.arange(side * depth).reshape(side, depth).T  # as `_columns` wants the lines
    place = dict(zip(symbols, order.ravel().tolist(), strict=False))
    stamped = [_distinct_times(part) for part in parts]
    times = np.concatenate([np.empty(0, np.int64), *stamped])

    matrix, offset = np.full((order.size, len(times)), np.nan), 0
    for part, names, distinct in zip(parts, owners, stamped, strict=True):
        lines = [place[symbol] for symbol in names]
        _spread(part, name, distinct, matrix[:, offset : offset + len(distinct)], lines)
        offset += len(distinct)
    if fill:
        _fill(matrix, len(times) if fill is True else fill, _listed_until(bars, place, times))

    time = pl.Series("time", times).cast(bars.shape.time_type)
    return pl.concat([time.to_frame(), *_columns(matrix, symbols, side)], how="horizontal")


def _distinct_times(part: Runs) -> Integers:
    stored = stamps(part.rows)
    spans = map(slice, part.starts.tolist(), part.stops.tolist())
    times = np.concatenate([stored[span] for span in spans], dtype=np.int64)
    low, high = int(stored[part.starts].min()), int(stored[part.stops - 1].max())
    if high - low > _DENSE_STAMPS:
        times.sort(kind="stable")  # merges the runs, where `np.unique` would hash each stamp
        return np.compress(np.diff(times, prepend=low - 1) != 0, times)
    times -= low
    seen = np.zeros(high - low + 1, np.bool_)
    seen[times] = True
    return (np.flatnonzero(seen) + low).astype(stored.dtype)


def _spread(
    part: Runs, name: str, distinct: Integers, matrix: np.ndarray, lines: Sequence[int]
) -> None:
    """Copy each run to its line of the matrix; as one slice if it has no hole."""
    times, values = stamps(part.rows), floats(part.rows, name)
    firsts = distinct.searchsorted(times[part.starts]).tolist()
    afters = distinct.searchsorted(times[part.stops - 1], "right").tolist()
    for line, start, stop, first, after in zip(
        lines, part.starts.tolist(), part.stops.tolist(), firsts, afters, strict=True
    ):
        if after - first == stop - start:
            matrix[line, first:after] = values[start:stop]
        else:
            matrix[line, distinct.searchsorted(times[start:stop])] = values[start:stop]


def _fill(matrix: np.ndarray, limit: int, stops: Mapping[int, int]) -> None:
    for line, values in enumerate(matrix):
        listed = values[: stops.get(line)]
        positions = np.arange(len(listed))
        last = np.maximum.accumulate(np.where(np.isnan(listed), 0, positions))
        listed[:] = np.where(positions - last <= limit, listed.take(last), np.nan)


def _listed_until(bars: Bars, place: Mapping[str, int], times: Integers) -> dict[int, int]:
    """For the line of each delisted symbol, how many of the times precede its end."""
    known = bars.selection.state.instruments.frame
    gone = known.select("symbol", "calendar", pl.col("delisted").to_physical())
    stops = {}
    for symbol, calendar, last_day in gone.drop_nulls("delisted").rows():
        if symbol in place:
            after = day_stamp(last_day + 1, bars.shape, get_calendar(calendar or "24/7"))
            stops[place[symbol]] = int(times.searchsorted(after))
    return stops


def _columns(matrix: np.ndarray, names: Sequence[str], side: int) -> Iterator[pl.DataFrame]:
    """The lines as frames of `side` columns, the nth of which lies in the matrix's nth band.

    Making thousands of columns one by one would take as long as all the rest.
    """
    whole, length = pl.Series(matrix.ravel(), nan_to_null=True), matrix.shape[1]
    band = len(whole) // side
    bands = pl.DataFrame([whole.slice(n * band, band).alias(str(n)) for n in range(side)])
    for line, first in enumerate(range(0, len(names), side)):
        frame, own = bands.slice(line * length, length), list(names[first : first + side])
        frame = frame if len(own) == side else frame[:, : len(own)]
        frame.columns = own
        yield frame
