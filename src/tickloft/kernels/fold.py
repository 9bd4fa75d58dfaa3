"""The one kernel that turns ticks or bars into bars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_column, as_rows
from tickloft.kernels.grid import Take
from tickloft.kernels.order import CHUNK_ROWS, Integers, expand_ranges, search_runs
from tickloft.kernels.runs import Numbers, PackedStamps, Runs
from tickloft.market.conditions import EVERY_USE, Use
from tickloft.market.intervals import Interval
from tickloft.market.schema import BAR_VALUES, Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tickloft.kernels.grid import Grid
    from tickloft.kernels.packing import Floats
    from tickloft.market.calendars import Ints

BAR_COLUMNS = (*BAR_VALUES, "vwap", "trades")
# A bar's first and last price among late-reported trades, which may set its high and low but not
# its open or close.
LATE_COLUMNS = ("first_late", "last_late")
_ROWS_A_SEARCH = 24  # finding an edge in a run costs as much as looking at so many rows
_MINUTE = 60_000_000  # in the unit of intraday bars' stamps


class _Bins(NamedTuple):
    """The bin of each of some times: its stretch of the grid, its bar's stamp, and its end."""

    stretches: Ints
    stamps: Ints
    ends: Ints

    @staticmethod
    def of(times: Ints, grid: Grid) -> _Bins:
        stretches = grid.stretches(times)
        ends = grid.edges.take(stretches + 1)
        if not grid.step:
            return _Bins(stretches, grid.days.take(stretches), ends)
        anchors, edges = grid.anchors.take(stretches), grid.edges.take(stretches)
        starts = (times - anchors) // grid.step * grid.step + anchors
        # A stretch from which nothing is taken is one bin.
        binned = grid.takes.take(stretches) != Take.NONE
        stamps = np.where(binned, np.maximum(starts, edges), edges)
        return _Bins(
            stretches, stamps, np.where(binned, np.minimum(starts + grid.step, ends), ends)
        )


def fold(
    runs: Runs,
    values: Sequence[Numbers | Floats],
    grid: Grid,
    interval: Interval,
    uses: NDArray[np.uint8] | None = None,
    columns: Sequence[str] = BAR_COLUMNS,
    width: int = 0,
) -> tuple[pl.DataFrame, Ints]:
    """Bars, run after run, from rows that have one of `values` for each of `BAR_COLUMNS`.

    NaN stands for null. An empty array of volumes or vwaps means unknown, and an empty array of
    trades means one trade a row. `uses` says which parts of a bar each row may set.

    Also gives the positions of the rows that, being `width` long, reach out of their bin. The grid
    and the width count in the unit of the rows' `time`.
    """
    numbers = [one if isinstance(one, Numbers) else Numbers(one) for one in values]
    times, lengths, held = runs.stamps, runs.stops - runs.starts, None
    if lengths.sum() < len(times.counts) or (runs.starts[1:] != runs.stops[:-1]).any():
        held = expand_ranges(runs.starts, runs.stops)
        times, numbers = times._replace(counts=times.counts.take(held)), _taken(numbers, held)
        uses = None if uses is None else uses.take(held)
    run_stops = lengths.cumsum()

    # A group is the rows of one run in one bin. A daily bar may span several.
    firsts, bins = _groups(times, run_stops, grid)
    stops = np.append(firsts[1:], len(times.counts))[: len(firsts)]
    owners = np.repeat(np.arange(len(lengths)), np.diff(firsts.searchsorted(run_stops), prepend=0))
    astride = _astride(times, stops, owners, bins, grid, width) if width else firsts[:0]

    prices = (Use.INTRADAY_PRICES,) * 2 if interval.intraday else (Use.DAILY_RANGE, Use.DAILY_ENDS)
    takes, stamps, sizes = grid.takes.take(bins.stretches), bins.stamps, stops - firsts
    rows: Integers | None = None
    wanted = _is_taken(takes, np.uint8(EVERY_USE), *prices)
    if uses is not None:
        taken = _is_taken(takes.repeat(sizes), uses, *prices)
        if not taken.all():
            rows, sizes = np.flatnonzero(taken), np.add.reduceat(taken, firsts, dtype=np.int64)
        wanted = sizes > 0
    chosen = np.flatnonzero(wanted)
    opening = np.ones(len(chosen), np.bool_)
    if not grid.step:
        opening[1:] = (np.diff(stamps.take(chosen)) != 0) | (np.diff(owners.take(chosen)) != 0)
    # Unwanted groups between bars are folded too and then dropped, which is quicker than removing
    # their rows. Rows are removed only if such a group lies inside a bar, as a lunch break does.
    if rows is None and (~opening[1:] & (np.diff(chosen) > 1)).any():
        sizes = sizes * wanted
        rows = expand_ranges(firsts, firsts + sizes)
    if rows is not None:
        numbers, uses = _taken(numbers, rows), None if uses is None else uses.take(rows)
        firsts = sizes.cumsum() - sizes
    cuts, chosen = ~wanted & (sizes > 0), chosen[opening]
    dropping, cuts[chosen] = cuts.any(), True
    kept = np.flatnonzero(wanted[cuts]) if dropping else slice(None)
    bars = _Bars(numbers, firsts[cuts], int(sizes.sum()), uses, prices)
    stamps, owners = stamps.take(chosen), owners.take(chosen)
    if interval.intraday and runs.time_type == pl.Datetime("ns", "UTC"):
        stamps = stamps // 1000
    folded = [
        as_column("time", stamps).cast(Shape.bars(interval).time_type),
        runs.symbols[as_rows(owners)].alias("symbol"),
        *(_with_nulls(name, bars.column(name)[kept]) for name in columns),
    ]
    return pl.DataFrame(folded), astride if held is None else held.take(astride).astype(np.int64)


def _taken(numbers: list[Numbers], rows: Integers) -> list[Numbers]:
    """These rows of each column. An array that several columns share is gathered only once."""
    rows = rows.astype(np.intp, copy=False)
    distinct = {id(one.values): one.values for one in numbers}
    taken = {key: values.take(rows) if len(values) else values for key, values in distinct.items()}
    return [one._replace(values=taken[id(one.values)]) for one in numbers]


def _is_taken(
    takes: NDArray[np.uint8], uses: NDArray[np.uint8] | np.uint8, range_use: int, ends_use: int
) -> NDArray[np.bool_]:
    """Whether rows with these uses count in a bar, in stretches with these `takes`."""
    useful = uses & int(range_use | ends_use | Use.VOLUME) != 0
    after_hours = (takes == int(Take.AUCTION)) & (uses & int(Use.SESSION_ONLY) != 0)
    taken: NDArray[np.bool_] = (takes != int(Take.NONE)) & useful & ~after_hours
    return taken


def _groups(times: PackedStamps, run_stops: Integers, grid: Grid) -> tuple[Ints, _Bins]:
    """The first row of each group, and its bin."""
    rows = len(times.counts)
    if not rows:
        return np.empty(0, np.int64), _Bins.of(np.empty(0, np.int64), grid)
    # Runs are in time order, so their ends hold the extremes. The last stop wraps to row 0.
    ends = times.counts.take(np.append(run_stops - 1, run_stops), mode="wrap")
    first, last = (int(count) * times.step + times.base for count in (ends.min(), ends.max()))
    low, high = grid.stretches(np.array([first, last])).tolist()
    if not grid.step and (high - low) * len(run_stops) * _ROWS_A_SEARCH < rows:
        edges = -((times.base - grid.edges[low + 1 : high + 1]) // times.step)
        run_starts = np.append(0, run_stops[:-1])
        found = search_runs(times.counts, run_starts, run_stops, edges)
        cuts = np.vstack([run_starts, found, run_stops]).T
        firsts = cuts[:, :-1][cuts[:, :-1] < cuts[:, 1:]]
        return firsts, _Bins.of(times.integers(firsts), grid)
    marks = [grid.edges[max(low, 1) : high + 1], grid.anchors[low : high + 1] * bool(grid.step)]
    step = int(np.gcd.reduce(np.concatenate([*marks, [grid.step]]))) or 1
    cells = _cells(times, first, last, step)
    if cells is None:
        bins = _Bins.of(times.integers(), grid)
        labels = bins.ends
    else:
        # Many rows share a cell, so the bin is worked out once for each cell and then looked up.
        bins = _Bins.of(np.arange(int(cells.counts.max()) + 1) * cells.step + cells.base, grid)
        numbered = np.cumsum(np.diff(bins.ends, prepend=bins.ends[0]) != 0)
        labels = numbered.astype(np.min_scalar_type(numbered[-1])).take(cells.counts)
    opening = np.empty(rows + 1, np.bool_)
    np.not_equal(labels[1:], labels[:-1], out=opening[1:-1])
    opening[0] = opening[run_stops] = True
    firsts = np.flatnonzero(opening[:-1])
    at = firsts if cells is None else cells.counts.take(firsts).astype(np.intp)
    return firsts, _Bins(*(column.take(at) for column in bins))


def _cells(times: PackedStamps, first: int, last: int, step: int) -> PackedStamps | None:
    """Times from `first` to `last`, rounded down to cells no longer than `step`.

    None if there would be more cells than rows.
    """
    counts, rows = times.counts, len(times.counts)
    if counts.dtype.kind == "u" and counts.max() < rows:
        return times
    if (last - first) // step >= rows:
        return None
    cells = np.empty(rows, np.min_scalar_type(last // step - first // step))
    for start in range(0, rows, CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        cells[chunk] = times._replace(counts=counts[chunk]).integers() // step - first // step
    return PackedStamps(cells, first // step * step, step)


def _astride(
    times: PackedStamps, stops: Ints, owners: Ints, bins: _Bins, grid: Grid, width: int
) -> Ints:
    """The last rows of groups that reach past the end of their bin, where that matters."""
    lasts = times.integers(stops - 1)
    late = np.flatnonzero(lasts + width > bins.ends)
    if not len(late) or width == _MINUTE:  # a late minute is moved, whatever follows it
        return stops.take(late) - 1
    time, end, stretch = lasts[late], bins.ends[late], bins.stretches[late]
    anchor, take = grid.anchors[stretch], grid.takes[stretch]
    # The first bin of a day is cut short, since bins count back from the open.
    harmless = (time == grid.edges[stretch]) & (time < anchor)

    # Overrunning the end of a stretch is harmless for a bar that is aligned to the open, or that
    # the next bar follows at that very edge: such a bar really ends there. It is also harmless if
    # the next stretch goes to the same bar, or if both are left out.
    following = np.minimum(late + 1, len(stops) - 1)
    followed = (following > late) & (owners[following] == owners[late])
    followed &= times.integers(np.minimum(stops[late], len(times.counts) - 1)) == end
    after = np.minimum(stretch + 1, len(grid.takes) - 1)
    same_bar = (grid.days[stretch] == grid.days[after]) & (not grid.step)
    alike = (after > stretch) & (take == grid.takes[after]) & (same_bar | (take == Take.NONE))
    harmless |= (end == grid.edges[stretch + 1]) & (
        ((time - anchor) % width == 0) | followed | alike
    )
    astride: Ints = stops.take(late[~harmless]) - 1
    return astride


class _Bars:
    """The columns of bars, from consecutive rows. Bar `i` has the rows from `firsts[i]` on."""

    def __init__(
        self,
        numbers: list[Numbers],
        firsts: Ints,
        rows: int,
        uses: NDArray[np.uint8] | None,
        prices: Sequence[int],
    ) -> None:
        self._numbers = dict(zip(BAR_COLUMNS, numbers, strict=True))
        self._firsts, self._stops = firsts, np.append(firsts[1:], rows)
        self._uses, (self._range, self._ends) = uses, map(int, prices)
        self._allowed: dict[tuple[int, int, int], Numbers] = {}
        self._volume: Floats | None = None

    def column(self, name: str) -> Floats:
        if not len(self._firsts):
            return np.empty(0)
        if name in ("open", "close"):
            return self._end(self._setting(name, self._ends), last=name == "close")
        if name in LATE_COLUMNS:
            late = self._setting(
                "open" if name == "first_late" else "close", self._range, self._ends
            )
            return self._end(late, last=name == "last_late")
        if name in ("high", "low"):
            return self._extreme(self._setting(name, self._range), highest=name == "high")
        if name == "trades":
            counts = self._numbers[name]
            return self._sum(counts) if len(counts.values) else (self._stops - self._firsts) * 1.0
        return self._volumes() if name == "volume" else self._vwaps()

    def _setting(self, name: str, use: int, unless: int = 0) -> Numbers:
        """A column with NaN in the rows that lack `use`, or that have `unless`."""
        numbers = self._numbers[name]
        if not len(numbers.values) or (self._uses is None and not unless):
            return numbers
        if self._uses is None:
            return Numbers(np.empty(0))
        if (key := (id(numbers.values), use, unless)) not in self._allowed:
            allowed = (self._uses & use != 0) & (self._uses & unless == 0)
            whole = allowed.all()
            self._allowed[key] = (
                numbers if whole else Numbers(np.where(allowed, numbers.floats(), np.nan))
            )
        return self._allowed[key]

    def _unknown(self) -> Floats:
        return np.full(len(self._firsts), np.nan)

    def _end(self, numbers: Numbers, *, last: bool) -> Floats:
        """Each bar's first or last value that is not NaN."""
        if not len(numbers.values):
            return self._unknown()
        ends = numbers.floats(numbers.values.take(self._stops - 1 if last else self._firsts))
        holes = np.flatnonzero(np.isnan(ends))
        if len(holes):
            firsts, stops = self._firsts[holes], self._stops[holes]
            rows = expand_ranges(firsts, stops).astype(np.int64)
            known = np.append(rows[~np.isnan(numbers.values.take(rows))], len(numbers.values))
            nearest = known[known.searchsorted(stops) - 1 if last else known.searchsorted(firsts)]
            found = (nearest >= firsts) & (nearest < stops)
            ends[holes[found]] = numbers.values.take(nearest[found])
        return ends

    def _extreme(self, numbers: Numbers, *, highest: bool) -> Floats:
        if not len(numbers.values):
            return self._unknown()
        most, least = (np.maximum, np.minimum) if numbers.divisor else (np.fmax, np.fmin)
        return numbers.floats((most if highest else least).reduceat(numbers.values, self._firsts))

    def _sum(self, numbers: Numbers) -> Floats:
        # Whole numbers add up exactly either way. Fractions are always added as floats, so that
        # a sum does not depend on whether its rows came packed.
        if numbers.divisor == 1:
            values, longest = numbers.values, int((self._stops - self._firsts).max())
            fits = max(int(values.max()), -int(values.min())) * longest < 2**31
            kind = np.int32 if fits else np.int64  # widening every value takes longer than adding
            return np.add.reduceat(values, self._firsts, dtype=kind).astype(np.float64)
        return np.add.reduceat(numbers.floats(), self._firsts)

    def _volumes(self) -> Floats:
        if self._volume is None:
            volumes = self._setting("volume", int(Use.VOLUME))
            total = self._sum(volumes) if len(volumes.values) else self._unknown()
            if len(volumes.values) and np.isnan(total).any():
                known = ~np.isnan(volumes.values)
                total = self._sum(Numbers(np.where(known, volumes.values, 0)))
                total[~np.logical_or.reduceat(known, self._firsts)] = np.nan
            self._volume = total
        return self._volume

    def _vwaps(self) -> Floats:
        prices, volumes = self._numbers["vwap"], self._setting("volume", int(Use.VOLUME)).floats()
        if not (len(prices.values) and len(volumes)):
            return self._unknown()
        with np.errstate(all="ignore"):
            turnover = prices.floats() * volumes
            if np.isnan(turnover.min()):
                turnover[np.isnan(volumes) | (volumes == 0)] = 0
            total = self._volumes()
            return np.where(total != 0, self._sum(Numbers(turnover)) / total, np.nan)


def _with_nulls(name: str, values: Floats) -> pl.Series:
    if np.isnan(values.min(initial=0)):
        return pl.Series(name, values, nan_to_null=True)
    return as_column(name, values)
