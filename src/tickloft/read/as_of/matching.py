"""Matching rows to the record that holds for their symbol at their time.

Table joins and index membership both do this. Rows share few distinct stamps, so calendars are
consulted for those alone. A row is then a cell in a grid of symbols by distinct stamps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from tickloft.kernels.as_of import Numbering, Ranges
from tickloft.kernels.columns import as_column, as_rows
from tickloft.kernels.order import CHUNK_ROWS, Integers, run_starts, stamps
from tickloft.kernels.threads import THREADS, pool
from tickloft.store.state import State, per_state

_BLOCK_ROWS = 500_000
_FEW_ROWS = 1_000_000  # with more rows, listing their symbols takes longer than it saves

# For a calendar's name: what each distinct stamp is compared with, in ascending order.
Clock = Callable[[str | None], Integers]


def instrument_numbers(state: State, instruments: pl.Series) -> Integers:
    """Each key's row in the table of instruments; -1 if it has none."""
    numbered = instruments.cast(pl.Enum(state.instruments.frame["instrument"]), strict=False)
    return numbered.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()


def every_day(days: range) -> pl.Series:
    return as_column("time", np.arange(days.start, days.stop)).cast(pl.Date)


@per_state
def _calendar_codes(state: State) -> tuple[list[str | None], Integers]:
    """The calendars in use, and each instrument's position among them."""
    own = state.instruments.frame["calendar"].to_list()
    places = {name: place for place, name in enumerate(dict.fromkeys(own))}
    return list(places), np.fromiter(map(places.get, own), np.intp, len(own))


@per_state
def _numbering(state: State) -> Numbering:
    return Numbering(state.instruments.frame["symbol"])


class Spells(NamedTuple):
    """Records, sorted by `owners`, their instruments' numbers, and then by when they begin.

    Without owners they apply to every symbol. A record holds from when the first clock reaches its
    beginning until the second reaches its end, or the owner's next record begins.
    """

    values: pl.DataFrame
    owners: Integers | None
    begins: tuple[Integers, Clock]
    ends: tuple[Integers, Clock] | None


class Placed:
    """Spells on a grid of owners by ascending stamps, which has every day if those are dates."""

    def __init__(
        self,
        state: State,
        spells: Spells,
        calendars: Sequence[str | None],
        times: pl.Series,
        queries: int,
    ) -> None:
        """`queries` is about how many rows will be looked up."""
        values, owners, begins, ends = spells
        self._times, width = times.to_physical().to_numpy(), len(times)
        names, codes = _calendar_codes(state)
        places = [calendars.index(name) if name in calendars else 0 for name in names]
        calendar_of = np.array(places, np.int64).take(codes)
        self._owner_of: Integers | None = None  # each instrument's owner, unless that is itself
        if owners is None:  # each calendar then owns a copy of the records
            copies = np.tile(np.arange(len(values)), len(calendars))
            owners = on_calendar = np.arange(len(calendars)).repeat(len(values))
            values, begins = values[as_rows(copies)], (begins[0][copies], begins[1])
            ends = ends and (ends[0][copies], ends[1])
            self._owner_of, count = calendar_of, len(calendars)
        else:
            on_calendar, count = calendar_of.take(owners), len(calendar_of)

        def cells(moments: Integers, clock: Clock) -> Integers:
            found = owners * width
            for number, name in enumerate(calendars):
                own = on_calendar == number if len(calendars) > 1 else slice(None)
                found[own] += clock(name).searchsorted(moments[own])
            return found

        stops = cells(*ends) if ends else (owners + 1) * width
        self.or_null = pl.concat([values, values.clear(1)], rechunk=True)
        self._ranges = Ranges(self.or_null, cells(*begins), stops, (count, width), queries)

    def find(self, rows: pl.DataFrame, numbers: Integers | None) -> pl.DataFrame:
        """The values for rows of these instruments. A day off the grid counts as its nearest."""
        times = stamps(rows)
        if rows["time"].dtype == pl.Date:
            steps = times - self._times[0]
            steps.clip(0, len(self._times) - 1, out=steps)
        else:
            starts = run_starts(rows["time"])
            steps = self._times.searchsorted(times[starts])
            steps = steps.repeat(np.diff(starts, append=len(rows)))
        if numbers is None:
            numbers = np.zeros(len(rows), np.intp)
        elif self._owner_of is not None:
            numbers = self._owner_of.take(numbers)
        if len(rows) < CHUNK_ROWS:  # too few to repay cutting out their part of the grid
            return self._ranges.find(np.multiply(numbers, len(self._times), dtype=np.intp) + steps)
        return self._ranges.at(numbers, steps)


class Matcher:
    """Looks rows up among placed records.

    `rows` have `time`, in any order. Rows without a `symbol` column have no calendar.
    """

    def __init__(self, state: State, rows: pl.DataFrame) -> None:
        self._state, self._rows, self._has_symbols = state, rows, "symbol" in rows.columns
        self._blocks = list(rows.iter_slices(_BLOCK_ROWS)) if len(rows) > _BLOCK_ROWS else [rows]
        self._numbers: list[Callable[[], Integers | None]]
        if len(self._blocks) == 1:
            self._numbers = [cache(partial(self._number, rows))]
            return
        # Other cores look the symbols up while the caller reads and sorts its records.
        workers = pool(max(THREADS - 1, 1), "symbols")
        self._numbers = [workers.submit(self._number, block).result for block in self._blocks]
        workers.shutdown(wait=False)

    @cached_property
    def stamps(self) -> pl.Series:
        """The rows' distinct stamps in order or, if they are dates, every day of their span."""
        times = self._rows["time"]
        if times.dtype != pl.Date or times.is_empty():
            return times.gather(run_starts(times)).unique().sort()
        days = times.to_physical()
        return every_day(range(cast("int", days.min()), cast("int", days.max()) + 1))

    @cached_property
    def _present(self) -> Integers | None:
        """The numbers of the rows' instruments. None if listing them would save no time."""
        if not self._has_symbols or len(self._rows) > _FEW_ROWS:
            return None
        numbers = np.concatenate([cast("Integers", found()) for found in self._numbers])
        return np.bincount(numbers).nonzero()[0]

    @property
    def instruments(self) -> list[str] | None:
        """The sorted keys that the rows may have. None stands for all."""
        keys = self._state.instruments.frame["instrument"]
        return None if self._present is None else keys.gather(self._present).sort().to_list()

    @cached_property
    def calendars(self) -> tuple[str | None, ...]:
        """The names of the calendars that the rows may have."""
        names, codes = _calendar_codes(self._state)
        if len(names) > 1 and self._present is not None:
            names = [names[code] for code in np.unique(codes.take(self._present))]
        return tuple(names) if names and self._has_symbols else (None,)

    def place(self, spells: Spells) -> Placed:
        """Spells on a grid that is just large enough for these rows."""
        return Placed(self._state, spells, self.calendars, self.stamps, len(self._rows))

    def match(self, placed: Placed) -> pl.DataFrame:
        """For each row, the values of the record that holds for it, or nulls."""
        if self._rows.is_empty():
            return placed.or_null.clear()
        if len(self._blocks) == 1:
            return placed.find(self._rows, self._numbers[0]())
        with pool(name="matching") as workers:
            numbers = (found() for found in self._numbers)
            return pl.concat(workers.map(placed.find, self._blocks, numbers))

    def _number(self, rows: pl.DataFrame) -> Integers | None:
        """Each row's instrument. None if the rows have no symbols."""
        if not self._has_symbols:
            return None
        numbers = _numbering(self._state).of(rows["symbol"].cast(pl.String))
        if numbers is None:  # this raises the error for an unknown symbol, if there are any rows
            self._state.instruments.resolve(rows["symbol"].unique().to_list())
        return np.empty(0, np.intp) if numbers is None else numbers
