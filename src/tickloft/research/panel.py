"""One column of bars as a table of times by symbols."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.order import Integers
from tickloft.kernels.runs import Runs
from tickloft.market.calendars import get_calendar
from tickloft.market.schema import PRICES
from tickloft.read.as_of.members import Membership
from tickloft.read.bars.derive import day_stamp
from tickloft.read.scan.memory import require_memory
from tickloft.research.features.series_reader import BarRequest
from tickloft.research.features.table import FeatureRun
from tickloft.research.formulas.specs import Feature, parse_features
from tickloft.research.formulas.trees import Floats

# Up to this many possible stamps, the distinct ones are found by a lookup table and not by sorting.
# That covers the days of any history.
_DENSE_STAMPS = 200_000
_LONG_RUN = 100  # rows, from which a loop over runs costs less than one over all their rows
# A panel with more cells than this is refused if it would be nearly all holes.
MAX_SPARSE_CELLS = 100_000_000
_LEAST_FILLED = 0.05
_STREAM_INSTEAD = (
    "`replay` streams the same bars with a row each, and `features` gives rows too; or ask for "
    "fewer symbols, a shorter span or a longer `interval=`"
)


class _Part(NamedTuple):
    """One window of bars. Symbol `i` has the rows from `starts[i]` to `stops[i]`."""

    symbols: list[str]
    starts: Integers
    stops: Integers
    times: Integers
    values: Floats


def has_column(bars: BarRequest, name: Feature) -> bool:
    """Whether `name` is a numeric column of the bars, as opposed to a feature."""
    if not isinstance(name, str):
        return False
    if name in PRICES:
        return True
    kind = bars.plain().schema().get(name)
    return kind is not None and kind.is_numeric()


def make_panel(
    bars: BarRequest,
    column: Feature,
    symbols: Sequence[str] | None,
    fill: bool | int,
    index: str | None = None,
) -> pl.DataFrame:
    """`symbols` gives the columns and their order; None takes those that have rows."""
    if not isinstance(fill, int) or fill < 0:
        raise UsageError(f"`fill=` must be True, False or a number of rows, not {fill!r}")
    parts = _parts(bars, column, index)
    if symbols is None:
        symbols = sorted(set().union(*(part.symbols for part in parts)))
    if "time" in symbols:
        raise UsageError("a panel has a column named time, so leave out the symbol of that name")
    side = math.isqrt(len(symbols)) + 1
    depth = -(-len(symbols) // side)
    # Each symbol's line of the matrix, in the layout that `_columns` needs.
    order = np.arange(side * depth).reshape(side, depth).T
    place = dict(zip(symbols, order.ravel().tolist(), strict=False))
    stamped = [distinct_times(part.times, part.starts, part.stops) for part in parts]
    times = np.concatenate([np.empty(0, np.int64), *stamped])
    _require_size(len(times), len(symbols), sum(int((p.stops - p.starts).sum()) for p in parts))

    matrix, offset = np.full((order.size, len(times)), np.nan), 0
    for part, distinct in zip(parts, stamped, strict=True):
        lines = [place[symbol] for symbol in part.symbols]
        _spread(part, distinct, matrix.ravel(), np.array(lines, np.int64) * len(times) + offset)
        offset += len(distinct)
    if fill:
        _fill(matrix, len(times) if fill is True else fill, _listed_until(bars, place, times))
    time = pl.Series("time", times).cast(bars.shape.time_type)
    if fill and index is not None:
        _blank_outside(index, bars, matrix, place, time)
    return pl.concat([time.to_frame(), *_columns(matrix, symbols, side)], how="horizontal")


def _parts(bars: BarRequest, column: Feature, index: str | None) -> list[_Part]:
    if not (isinstance(column, str) and has_column(bars, column)):
        return _of_feature(bars, column, index)

    def decoded(runs: Runs) -> _Part:
        symbols = runs.symbols.to_list()
        return _Part(symbols, runs.starts, runs.stops, runs.times, runs.floats(column))

    if index is None:
        return [decoded(runs) for runs in bars.runs([column])]
    members = Membership(bars.selection.state, index)
    selection = members.narrow(bars.selection)._replace(keep=members.keep)
    windows = bars._replace(selection=selection).runs([column])
    kept = filter(len, (members.keep(runs.gathered()) for runs in windows))
    return [decoded(Runs.of(rows)) for rows in kept]


def _of_feature(bars: BarRequest, feature: Feature, index: str | None) -> list[_Part]:
    work = FeatureRun(bars, list(parse_features({"value": feature}).values()), index=index)
    (found,), tape = work.values, work.tape
    values = tape.in_tape_order(found, work.shown)
    if work.shown is not None:
        tape, values = tape.only(work.shown), values[work.shown]
    part = _Part(tape.symbols, tape.bounds[:-1], tape.bounds[1:], tape.times, values)
    return [part] if len(tape) else []


def _require_size(times: int, symbols: int, bars: int) -> None:
    cells, what = times * symbols, f"a panel of {times:,} times by {symbols:,} symbols"
    if cells > MAX_SPARSE_CELLS and bars < _LEAST_FILLED * cells:
        raise UsageError(
            f"{what} would take {8 * cells / 1e9:,.1f} GB for only {bars:,} bars; {_STREAM_INSTEAD}"
        )
    require_memory(8 * cells, what, _STREAM_INSTEAD)


def distinct_times(stored: Integers, starts: Integers, stops: Integers) -> Integers:
    """The sorted stamps that occur in these ascending runs."""
    longest = int((stops - starts).argmax())
    if (stops - starts).mean() > _LONG_RUN:
        # Most runs are a part of the longest, and comparing them is quicker than adding them.
        usual = stored[starts[longest] : stops[longest]]
        size, content = stored.itemsize, np.ascontiguousarray(stored).data
        runs = map(content.__getitem__, map(slice, starts.tolist(), stops.tolist()))
        places = (usual.searchsorted(stored[starts]) * size).tolist()
        odd = ~np.fromiter(map(usual.tobytes().startswith, runs, places), np.bool_, len(places))
        if not odd.any():
            return usual
        odd[longest] = True
        starts, stops, longest = starts[odd], stops[odd], int(odd[:longest].sum())
    low, high = int(stored[starts].min()), int(stored[stops - 1].max())
    times = stored
    if (stops - starts).sum() < len(stored):
        spans = map(slice, starts.tolist(), stops.tolist())
        times = np.concatenate([stored[span] for span in spans])
    # Bars mostly begin at whole multiples of their length.
    step = max(int(np.gcd.reduce(stored[starts[longest] : stops[longest]] - low)), 1)
    offsets = np.subtract(times, low, dtype=np.int64)
    if (high - low) // step <= _DENSE_STAMPS:
        slots = offsets if step == 1 else offsets // step
        if step == 1 or (slots * step == offsets).all():
            seen = np.zeros((high - low) // step + 1, np.bool_)
            seen[slots] = True
            return (np.flatnonzero(seen) * step + low).astype(stored.dtype)
    offsets.sort(kind="stable")  # merges the runs, where `np.unique` would hash each stamp
    distinct: Integers = np.compress(np.diff(offsets, prepend=-1) != 0, offsets) + low
    return distinct.astype(stored.dtype)


def _spread(part: _Part, distinct: Integers, cells: Floats, lines: Integers) -> None:
    """Copy each run to the cells from its entry in `lines` on; as one slice if it has no hole."""
    times, values = part.times, np.ascontiguousarray(part.values, np.float64)
    firsts = lines + distinct.searchsorted(times[part.starts])
    afters = lines + distinct.searchsorted(times[part.stops - 1], "right")
    target, source = cells.data, values.data  # which are sliced in a third of NumPy's time
    for line, start, stop, first, after in zip(
        *(one.tolist() for one in (lines, part.starts, part.stops, firsts, afters)), strict=True
    ):
        if after - first == stop - start:
            target[first:after] = source[start:stop]
        else:
            cells[line + distinct.searchsorted(times[start:stop])] = values[start:stop]


def _blank_outside(
    index: str, bars: BarRequest, matrix: np.ndarray, place: Mapping[str, int], time: pl.Series
) -> None:
    """Blank the values that `fill` carried into times when a symbol was not in the index."""
    names, lines = pl.Series("symbol", list(place), pl.String), np.array(list(place.values()), int)
    cells = names.to_frame().join(time.to_frame(), how="cross", maintain_order="left_right")
    held = Membership(bars.selection.state, index).holds(cells).to_numpy()
    matrix[lines] = np.where(held.reshape(len(lines), len(time)), matrix[lines], np.nan)


def _fill(matrix: np.ndarray, limit: int, stops: Mapping[int, int]) -> None:
    """Carry values forward over at most `limit` holes, and not past a line's entry in `stops`."""
    for line, values in enumerate(matrix):
        listed = values[: stops.get(line)]
        positions = np.arange(len(listed))
        last = np.maximum.accumulate(np.where(np.isnan(listed), 0, positions))
        listed[:] = np.where(positions - last <= limit, listed.take(last), np.nan)


def _listed_until(bars: BarRequest, place: Mapping[str, int], times: Integers) -> dict[int, int]:
    """For the line of each delisted symbol, how many of the times are up to its last day."""
    known = bars.selection.state.instruments.frame
    gone = known.select("symbol", "calendar", pl.col("delisted").to_physical())
    stops = {}
    for symbol, calendar, last_day in gone.drop_nulls("delisted").rows():
        if symbol in place:
            after = day_stamp(last_day + 1, bars.shape, get_calendar(calendar or "24/7"))
            stops[place[symbol]] = int(times.searchsorted(after))
    return stops


def _columns(matrix: np.ndarray, names: Sequence[str], side: int) -> Iterator[pl.DataFrame]:
    """The matrix's lines as frames of `side` columns each.

    Making thousands of Series one by one would take as long as the rest of the panel. So the matrix
    is cut into `side` long columns, and each frame is one slice of them all.
    """
    whole, length = pl.Series(matrix.ravel(), nan_to_null=True), matrix.shape[1]
    band = len(whole) // side
    bands = pl.DataFrame([whole.slice(n * band, band).alias(str(n)) for n in range(side)])
    for line, first in enumerate(range(0, len(names), side)):
        frame, own = bands.slice(line * length, length), list(names[first : first + side])
        frame = frame if len(own) == side else frame[:, : len(own)]
        frame.columns = own
        yield frame
