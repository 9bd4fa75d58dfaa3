"""Everything a store holds at one version, loaded as it is needed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import polars as pl

from tickloft.market.schema import Shape
from tickloft.store.backends.folder import Folder
from tickloft.store.catalog import declared
from tickloft.store.files.listing import load_table
from tickloft.store.forks import note_use
from tickloft.store.lookups.extents import Extent
from tickloft.store.lookups.instruments import Instruments
from tickloft.store.tables import Table
from tickloft.store.versions import Version

T = TypeVar("T")
Arguments = ParamSpec("Arguments")
_ABSENT = object()


def per_state(
    derive: Callable[Concatenate[State, Arguments], T],
) -> Callable[Concatenate[State, Arguments], T]:
    """Call `derive(state, ...)` once for each state and hashable arguments.

    The result is kept in the state, and so is freed with it.
    """

    @wraps(derive)
    def remembered(state: State, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> T:
        key = (derive, arguments, *options.items())
        result: T = state._memo.get(key, _ABSENT)
        if result is _ABSENT:
            result = state._memo[key] = derive(state, *arguments, **options)
        return result

    return remembered


class State:
    """The store at one version.

    A state never changes: a write derives new states from it, and commits the last of them.
    """

    def __init__(self, folder: Folder, version: Version) -> None:
        self.folder = folder
        self.version = version
        self.changed: frozenset[str] = frozenset()  # tables that differ from `version`
        # Where recorders' logs are laid over the version: its own state, and how many rows they add
        # under each ticker.
        self._committed: State | None = None
        self.unfolded: Mapping[str, int] = {}
        self._tables: dict[str, Table] = {}
        self._frames: dict[str, pl.DataFrame] = {}
        self._series: dict[str, pl.DataFrame] = {}  # by table
        self._memo: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_memo": {}}

    @property
    def committed(self) -> State:
        """This state without what recorders' logs add to its version."""
        return self._committed or self

    @property
    def names(self) -> list[str]:
        return sorted({*self.version.tables, *self.changed})

    @cached_property
    def shapes(self) -> list[Shape]:
        """The tables of time series that exist."""
        return [shape for name in self.names if (shape := Shape.of_table(name))]

    @cached_property
    def traded_shapes(self) -> list[Shape]:
        """Those of them from which bars can be made."""
        return [shape for shape in self.shapes if shape.traded]

    def table(self, name: str) -> Table:
        """A table's files. One that was never written is empty."""
        if name not in self._tables:
            note_use()
            version = self.version.tables.get(name)
            self._tables[name] = (
                Table(self.folder, name)
                if version is None
                else load_table(self.folder, name, version, self.version.checksums[name])
            )
        return self._tables[name]

    def frame(self, name: str) -> pl.DataFrame:
        """A small table, whole."""
        if name not in self._frames:
            self._frames[name] = declared(name).completed(self.table(name).whole())
        return self._frames[name]

    @cached_property
    def instruments(self) -> Instruments:
        return Instruments(self.frame("instruments"), self.frame("former_tickers"))

    def series(self, shape: Shape) -> pl.DataFrame:
        """The rows of `series` for one table."""
        if shape.table not in self._series:
            rows = self.frame("series")
            mine = rows["stored_in"] == shape.table
            self._series[shape.table] = rows if mine.all() else rows.filter(mine)
        return self._series[shape.table]

    def extents(self, shape: Shape, instruments: Sequence[str] | None = None) -> pl.DataFrame:
        """Instrument, first, last and rows of each series in a table, or of these sorted keys.

        Stamps are the integers behind `time`, both included. No stored row is read, except in a
        store of format 1 that has not been written to since.
        """
        table = self.table(shape.table)
        return table.extents if instruments is None else table.extents_of(instruments)

    def extent(self, shape: Shape, instrument: str) -> Extent | None:
        """One series' row of `extents`. None if it has no rows."""
        return _extent(self, shape, instrument)

    def first_unfolded(self, table: str) -> int | None:
        """The first stamp in a table's files that only this state has, being made from logs."""
        if self._committed is None or table not in self.changed:
            return None
        added, _ = self.table(table).file_list.changes_since(self._committed.table(table).file_list)
        return added[0].first if added else None

    def with_table(self, table: Table) -> State:
        state = self._branch(table.name)
        state._tables[table.name] = table
        return state

    def with_frame(self, name: str, frame: pl.DataFrame) -> State:
        """This state with a small table replaced; itself if that changes nothing."""
        stored = self.frame(name)
        if frame.equals(stored) or (frame.is_empty() and stored.is_empty()):
            return self
        state = self._branch(name)
        state._frames[name] = frame
        return state

    def with_table_of(self, other: State, name: str) -> State:
        """This state with one table of time series as `other` has it."""
        state = self.with_table(other.table(name))
        if name not in other.changed:
            state.changed -= {name}
        return state

    def at(self, version: Version, tables: dict[str, Table] | None = None) -> State:
        """The state at `version`, reusing what is loaded. `tables` are those just committed."""
        if tables is None:
            mine, theirs = self.version.tables, version.tables
            stale = {name for name in {*mine, *theirs} if mine.get(name) != theirs.get(name)}
        else:
            stale = set()
        state = self._copy(version, stale)
        state._tables |= tables or {}
        return state

    def moved_to(self, folder: Folder) -> State:
        """This state in a folder that has the same files, and takes new ones elsewhere."""
        state = self._copy(self.version, set())
        state.folder = folder
        state._tables = {
            name: replace(table, folder=folder) for name, table in state._tables.items()
        }
        return state

    def laid_over(self, committed: State, version: Version, unfolded: Mapping[str, int]) -> State:
        """This state as the newest one: `committed`, and the logs up to `version.logs`."""
        state = self._copy(version, set())
        state.changed, state._committed, state.unfolded = self.changed, committed, unfolded
        return state

    def _branch(self, name: str) -> State:
        state = self._copy(self.version, {name})
        state.changed = self.changed | {name}
        state._committed, state.unfolded = self._committed, self.unfolded
        return state

    def _copy(self, version: Version, stale: set[str]) -> State:
        state = State(self.folder, version)
        state._tables = {k: v for k, v in self._tables.copy().items() if k not in stale}
        state._frames = {k: v for k, v in self._frames.copy().items() if k not in stale}
        if "series" not in stale:
            state._series = self._series.copy()
        if "instruments" in self.__dict__ and not stale & {"instruments", "former_tickers"}:
            state.instruments = self.instruments
        return state


@per_state
def _extent(state: State, shape: Shape, instrument: str) -> Extent | None:
    found = state.extents(shape, [instrument])
    return Extent(*found.row(0)[1:]) if len(found) else None
