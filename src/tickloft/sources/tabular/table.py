"""Rows as an input holds them, before any column has a meaning."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, TypeVar

import numpy as np
import polars as pl

from tickloft.errors import Answer, Call, InputError, UsageError
from tickloft.market.calendars import get_calendar
from tickloft.sources.feed import LINE, SOURCE
from tickloft.sources.tabular.layouts.known import exported
from tickloft.sources.tabular.layouts.layout import Layout

# An apostrophe that keeps a spreadsheet from running a cell as a formula, and what follows it.
DEFUSED = r"^'('*[=+\-@\t\r])"
WALL = "_wall"  # in converted chunks: the stamp as written, as Date or Int64 nanoseconds
UTC = "_utc"  # beside it, as Int64 nanoseconds, where stamps say their offset
FAULT = "_fault"  # in some chunks: why the row could not be split into cells

T = TypeVar("T")
Types = Mapping[int, pl.DataType]


@dataclass
class RawTable:
    """One input, or several with one header.

    `read` may be called again and again. Its chunks have `SOURCE`, `LINE` and the cells under
    `cell(0)`, `cell(1)` and so on, so that no name of a user's reaches a Polars selector. It is
    given the types that would save work, which it may ignore, and whether to report progress.
    """

    names: list[str]
    file_names: list[str]  # empty for a frame
    header: list[str]
    layout: Layout
    read: Callable[[Types, bool], Iterator[pl.DataFrame]]
    small: bool = True  # whether it may be held in memory
    separator: str | None = None  # None if the cells have types of their own
    padded: bool = False  # whether spaces follow the separators
    shows_point: bool = False  # whether each file's first rows prove that a point is decimal
    symbols: list[str] | None = None  # each file's symbol, where the header names it
    unit: str = "row"
    facts: pl.DataFrame | None = None  # `SOURCE`, and what each file's name says of its instrument
    stated: Mapping[str, Any] = field(default_factory=dict)  # an export's metadata
    renames: Sequence[tuple[str, str, date]] = ()  # old ticker, new ticker and its first day
    preamble: bytes = b""  # the text before the first row
    rows_used_up: int = 0  # the rows that became `renames`, which `read` does not give

    @property
    def is_export(self) -> bool:
        """Whether Tickloft wrote it, so that its stamps and values are to be taken as they are."""
        named = self.layout.name == "tickloft" and self.layout.kind is not None
        return named or bool(self.stated) or any(n.startswith("tickloft_") for n in self.header)

    def require_one_file(self) -> None:
        """For a decision that joined files cannot share."""
        if len(self.names) > 1:
            raise NotAlikeError

    def error(
        self,
        cause: str,
        line: int | None = None,
        choices: Iterable[Answer] = (),
        example: Call | None = None,
    ) -> InputError:
        place = "" if line is None else f", {self.unit} {line}"
        return InputError(f"{self.names[0]}{place}: {cause}", choices=choices, example=example)


class NotAlikeError(InputError):
    """Files that were joined need different decisions, so they must be read apart."""


def cell(index: int) -> str:
    return f"c{index}"


def files_of(rows: pl.DataFrame) -> Iterator[tuple[int, slice]]:
    """Each joined file that has rows in a chunk, and where they lie."""
    if rows.is_empty():
        return
    first, last = rows[SOURCE][0], rows[SOURCE][-1]
    if first == last:
        yield first, slice(0, rows.height)
        return
    ends = np.searchsorted(rows[SOURCE].to_numpy(), np.arange(last + 2, dtype=np.uint32)).tolist()
    for source in range(first, last + 1):
        if ends[source] < ends[source + 1]:
            yield source, slice(ends[source], ends[source + 1])


def alike(decisions: Iterable[T]) -> T:
    """The decision that each of the joined files would have led to on its own."""
    first, *others = set(decisions)
    if others:
        raise NotAlikeError
    return first


def show(value: object) -> str:
    """A cell, fit for a one-line message."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:40] + "...")


def with_metadata(table: RawTable, metadata: Mapping[str, Any]) -> RawTable:
    """The table of an export, which states what its rows may not show."""
    stated = [metadata.get(name) for name in ("interval", "basis", "calendar")]
    table = replace(table, stated=metadata)
    if not any(stated):
        return table
    try:
        layout = exported(*stated)
        if layout.calendar:
            get_calendar(layout.calendar)
    except UsageError as error:
        raise table.error(f"its metadata is damaged: {error}") from None
    return replace(table, layout=layout)


def stack_symbols(table: RawTable, labels: Sequence[str]) -> RawTable:
    """A row per symbol from a wide table, whose labels give each column's symbol, if any."""
    shared = [index for index, label in enumerate(labels) if not label]
    places: dict[str, dict[str, int]] = {}
    for index, label in enumerate(labels):
        if label and places.setdefault(label, {}).setdefault(table.header[index], index) != index:
            raise table.error(f"{show(label)} has two columns named {show(table.header[index])}")
    fields = list(dict.fromkeys(name for columns in places.values() for name in columns))
    header = [*(table.header[index] for index in shared), *fields, "symbol"]

    def origins(columns: dict[str, int]) -> Iterator[tuple[int, int]]:
        for new, old in enumerate([*shared, *map(columns.get, fields)]):
            if old is not None:
                yield new, old

    def read(types: Types, progress: bool) -> Iterator[pl.DataFrame]:
        wanted = {
            old: types[new] for p in places.values() for new, old in origins(p) if new in types
        }
        for chunk in table.read(wanted, progress):
            kept = [chunk[name] for name in (SOURCE, LINE, FAULT) if name in chunk]
            parts = [
                pl.DataFrame(
                    [*kept, *(chunk[cell(old)].alias(cell(new)) for new, old in origins(columns))]
                ).with_columns(pl.lit(symbol).alias(cell(len(header) - 1)))
                for symbol, columns in places.items()
            ]
            yield pl.concat(parts, how="diagonal_relaxed", rechunk=True)

    return replace(table, header=header, read=read)
