"""Frames in and out of the bar kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from tickloft.kernels.order import Integers, expand_ranges, run_starts, stamps
from tickloft.market.conditions import Use
from tickloft.market.intervals import Interval
from tickloft.market.schema import BAR_VALUES, Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tickloft.kernels.grid import Grid
    from tickloft.market.calendars import Ints

BAR_COLUMNS = (*BAR_VALUES, "vwap", "trades")
LATE_COLUMNS = ("first_late", "last_late")
_ABSENT = np.empty(0)
_NO_USES = np.empty(0, np.uint8)


def floats(frame: pl.DataFrame, name: str) -> NDArray[np.float64]:
    """A column with NaN for null; empty if there is no such column."""
    column = frame.get_column(name, default=None)
    return _ABSENT if column is None else column.cast(pl.Float64).to_numpy()


class Runs(NamedTuple):
    """Stretches [start, stop) of a frame, each holding one symbol's rows in time order."""

    rows: pl.DataFrame
    starts: Integers
    stops: Integers

    @staticmethod
    def of(rows: pl.DataFrame) -> Runs:
        """All rows of a frame that is sorted by symbol and time."""
        symbols = rows.get_column("symbol")
        if symbols.dtype == pl.String:
            starts = run_starts(symbols)
        else:
            codes = symbols.to_physical().to_numpy()
            starts = np.append(0, np.flatnonzero(codes[1:] != codes[:-1]) + 1)
        return Runs(rows, starts, np.append(starts, len(rows))[1:])

    @property
    def symbols(self) -> pl.Series:
        """Of each run."""
        return self.rows.get_column("symbol").gather(self.starts)

    @property
    def times(self) -> Integers:
        """The integer stamp of each row."""
        return stamps(self.rows)

    def floats(self, name: str) -> NDArray[np.float64]:
        """A column with NaN for null; empty if there is no such column."""
        return floats(self.rows, name)

    def gathered(self) -> pl.DataFrame:
        if (self.stops - self.starts).sum() == len(self.rows):
            return self.rows
        return self.rows[expand_ranges(self.starts, self.stops)]


def _with_nulls(name: str, values: NDArray[np.float64]) -> pl.Series:
    return pl.Series(name, values, nan_to_null=bool(np.isnan(values.min(initial=0))))


def fold(
    runs: Runs,
    values: Sequence[NDArray[np.float64]],
    grid: Grid,
    interval: Interval,
    uses: NDArray[np.uint8] | None = None,
    columns: Sequence[str] = BAR_COLUMNS,
    width: int = 0,
) -> tuple[pl.DataFrame, Ints]:
    """Bars, run after run, from rows whose `values` stand in for `BAR_COLUMNS`.

    Also gives the rows that, being `width` long, reach out of their bin. The grid and the width
    count in the unit of the rows' `time`.
    """
    from tickloft.kernels.bar_kernel import fold_bars

    symbols, times = runs.rows.get_column("symbol"), runs.rows.get_column("time")
    starts, stops = runs.starts.astype(np.int64), runs.stops.astype(np.int64)
    most = int((stops - starts).sum())
    outputs = (*BAR_COLUMNS, *LATE_COLUMNS)
    # Pages that no bar reaches are never touched, and so cost nothing.
    keys, bars = np.empty((3, most), np.int64), np.empty((len(outputs), most))
    prices = (Use.INTRADAY_PRICES,) * 2 if interval.intraday else (Use.DAILY_RANGE, Use.DAILY_ENDS)
    arguments: Any = (
        *(starts, stops, times.to_physical().cast(pl.Int64).to_numpy(), *values),
        *(_NO_USES if uses is None else uses, *map(int, prices)),
        *(grid.edges, grid.anchors, grid.days, grid.takes, grid.step, width, keys, bars),
    )
    made, astride = fold_bars(*arguments)
    in_nanoseconds = interval.intraday and times.dtype == pl.Datetime("ns", "UTC")
    stamps = keys[1, :made] // (1000 if in_nanoseconds else 1)
    folded = pl.DataFrame(
        [
            pl.Series("time", stamps).cast(Shape.bars(interval).time_type),
            symbols.gather(keys[0, :made]),
            *(_with_nulls(name, bars[outputs.index(name), :made].copy()) for name in columns),
        ]
    )
    return folded, keys[2, :astride].copy()
