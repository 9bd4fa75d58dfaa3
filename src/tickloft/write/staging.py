"""What checking rows against the store yields, before any of it is applied."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import polars as pl

from tickloft.market.intervals import DAY, MINUTE
from tickloft.market.schema import INSTRUMENT, WRITE, Shape
from tickloft.sources.feed import SOURCE
from tickloft.store.files.columns import TYPES, stored_name, type_name
from tickloft.store.files.edits import Edit
from tickloft.store.files.windows import bounded_windows
from tickloft.store.state import State
from tickloft.store.tables import FILE_ROWS, Table
from tickloft.store.transaction import discard_unlisted
from tickloft.write.options import WriteOptions
from tickloft.write.rows.spool import IncomingRows

MINUTES, DAYS = Shape.bars(MINUTE), Shape.bars(DAY)
ROW_KEY = [INSTRUMENT, "time"]
STAMP = pl.col("time").to_physical()


@dataclass(frozen=True)
class Write:
    """The inputs being written together. SOURCE indexes `names`."""

    names: Sequence[str]
    first_id: int
    options: WriteOptions

    @property
    def ids(self) -> pl.Expr:
        source = pl.col(SOURCE).cast(pl.Int64) if self.names[1:] else pl.lit(0, pl.Int64)
        return (source + self.first_id).alias(WRITE)

    def without_replace(self) -> Write:
        return replace(self, options=replace(self.options, replace=False))


@dataclass
class Staged:
    """Files that are written but not yet in any state, with their counts and failures."""

    edits: dict[str, Edit] = field(default_factory=dict)
    # By table: the keys that gained rows, and the non-standard columns that those rows have.
    keys: dict[str, list[pl.Series]] = field(default_factory=dict)
    extras: dict[str, list[str]] = field(default_factory=dict)
    stored: int = 0
    already_there: int = 0
    skipped: int = 0
    bars_built: int = 0
    failures: dict[int, Exception] = field(default_factory=dict)  # by SOURCE
    notes: list[str] = field(default_factory=list)
    # The state that the edits apply to, if staging first had to change stored rows.
    base: State | None = None
    actions: pl.DataFrame | None = None  # to store in place of the unit's own
    learnt: dict[str, str] = field(default_factory=dict)  # by key; see `Rescaling.learnt`
    reach: tuple[int, int] = (0, 0)  # ticks: the stamps [low, high) of the days that were read

    @property
    def drops_rows(self) -> bool:
        return any(edit.dropped for edit in self.edits.values())

    def edit(self, table: str) -> Edit:
        return self.edits.setdefault(table, Edit(table))

    def extend(self, other: Staged) -> None:
        for table, edit in other.edits.items():
            self.edit(table).extend(edit)
        for table, keys in other.keys.items():
            self.keys.setdefault(table, []).extend(keys)
        self.extras |= other.extras
        self.stored += other.stored
        self.already_there += other.already_there
        self.skipped += other.skipped
        self.bars_built += other.bars_built
        self.notes += other.notes
        self.failures = other.failures | self.failures

    def discard(self, state: State) -> None:
        """Delete the files that staging wrote."""
        for table, edit in self.edits.items():
            for file in edit.added:
                state.folder.delete(f"{table}/{file.name}")
        for shape in self.base.shapes if self.base else ():
            if self.base and shape.table in self.base.changed:
                discard_unlisted(self.base.table(shape.table), state.table(shape.table))


class ColumnMapping:
    """How incoming columns are named and typed in a table."""

    def __init__(self, table: Table, shape: Shape, schema: pl.Schema) -> None:
        kinds = {
            name: type_name(name, dtype)
            for name, dtype in schema.items()
            if name not in shape.schema and not name.startswith("_")
        }
        taken = {**kinds, **table.columns}
        self._names = {name: stored_name(name, kind, taken) for name, kind in kinds.items()}
        self._types = {name: TYPES[kind].shown for name, kind in kinds.items()}
        self.extras = list(self._names.values())
        self.given = [name for name in shape.values if name in schema] + self.extras

    def conform(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Cast and rename extra columns for the table. Enums stay, as they write faster."""
        schema = rows.schema
        casts = {
            name: kind for name, kind in self._types.items() if schema[name] not in (kind, pl.Enum)
        }
        renames = {name: stored for name, stored in self._names.items() if name != stored}
        rows = rows.cast(casts) if casts else rows  # type: ignore[arg-type]
        return rows.rename(renames) if renames else rows


def as_text(rows: pl.DataFrame) -> pl.DataFrame:
    """Categorical and Enum columns as plain text, as stored rows have them."""
    coded = [name for name, kind in rows.schema.items() if kind in (pl.Categorical, pl.Enum)]
    return rows.cast(dict.fromkeys(coded, pl.String)) if coded else rows


def sorted_keys(spans: pl.DataFrame) -> list[str]:
    return spans[INSTRUMENT].unique().sort().to_list()


def extent(spans: pl.DataFrame) -> tuple[int, int]:
    """[low, high) around all spans."""
    return int(spans["first"].to_numpy().min()), int(spans["last"].to_numpy().max()) + 1


def stored_keys(table: Table, spans: pl.DataFrame, low: int, high: int) -> list[str]:
    """The sorted keys of these spans that may have stored rows in [low, high).

    Files record only a range of keys, so they would all be searched for a symbol that is new.
    """
    if not table.overlapping(low, high):
        return []
    extents = table.extents_of(sorted_keys(spans))
    return extents.filter(pl.col("first") < high, pl.col("last") >= low)["instrument"].to_list()


def plan_windows(
    table: Table, rows: IncomingRows | None, keys: list[str], low: int, high: int, step: int = 1
) -> list[tuple[int, int]]:
    """Windows over [low, high) in which both the incoming and the stored rows fit in memory.

    They meet only at multiples of `step`.
    """
    edges = rows.edges() if rows else []
    stored = [start for start, _ in bounded_windows(table, 2 * FILE_ROWS, low, high, keys)]
    inside = {edge // step * step for edge in (*edges, *stored[1:])}
    return list(pairwise([low, *sorted(edge for edge in inside if low < edge < high), high]))


def within(rows: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """The rows that lie in a span of their key, in order, with that span's SOURCE.

    A key's spans may touch but not nest.
    """
    starts = spans.select(INSTRUMENT, SOURCE, _first="first", _last="last").sort("_first")
    rows = rows.drop(SOURCE, strict=False).with_columns(_stamp=STAMP.cast(pl.Int64))
    joined = rows.join_asof(
        starts, left_on="_stamp", right_on="_first", by=INSTRUMENT, check_sortedness=False
    )
    return joined.filter(pl.col("_stamp") <= pl.col("_last")).drop("_stamp", "_first", "_last")
