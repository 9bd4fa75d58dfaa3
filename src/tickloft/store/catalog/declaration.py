"""What the store needs to know about a small table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

TEXT = pl.String()


@dataclass(frozen=True)
class SmallTable:
    """A table that is read and replaced whole.

    If it has a column `instrument`, its rows stay with their instrument when that is joined to
    another, and are deleted with it.
    """

    name: str
    # The columns it always has, even if empty or stored before one was added. It may have more.
    schema: Mapping[str, pl.DataType] = field(default_factory=dict)
    key: tuple[str, ...] = ()  # the columns that tell its rows apart; if empty, all of them
    dated_by: str | None = None  # the column that says which day a row is about
    bookkeeping: bool = False  # the store's own notes, which `diff` leaves out

    def completed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`rows` with the declared columns first, and null in those that it lacks."""
        if self.schema.keys() <= set(rows.columns):
            return rows
        if not rows.width:
            return pl.DataFrame(schema=dict(self.schema))
        return pl.concat([pl.DataFrame(schema=dict(self.schema)), rows], how="diagonal_relaxed")
