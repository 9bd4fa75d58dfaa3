"""Reads any table that fits in memory, such as actions or index members, into typed columns."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal

import polars as pl

from tickloft.errors import InputError
from tickloft.sources.feed import LINE, SOURCE, Failure
from tickloft.sources.tabular.columns.names import implies_day_first, name_key, role_of
from tickloft.sources.tabular.columns.roles import listing
from tickloft.sources.tabular.containers.documents import (
    is_json,
    is_spreadsheet,
    json_as_csv,
    sheets,
)
from tickloft.sources.tabular.containers.frames import columnar_table, frame_table, is_columnar
from tickloft.sources.tabular.containers.inputs import Input, open_inputs
from tickloft.sources.tabular.limits import decoding
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.table import DEFUSED, FAULT, RawTable, cell, show
from tickloft.sources.tabular.text.delimited import Text
from tickloft.sources.tabular.text.heading import find_any_heading
from tickloft.sources.tabular.text.numbers import (
    is_missing,
    read_as,
    read_numbers,
    read_ratios,
    settle_mark,
    settle_types,
)
from tickloft.sources.tabular.times.date_patterns import is_date
from tickloft.sources.tabular.times.stamps import (
    as_dates,
    first_value,
    read_stamps,
    settle_notation,
)

ColumnType = Literal["text", "number", "ratio", "date", "time", "known"]

_CLOCK = r"\d[:hT]\d|\d{9}|\d{8}\D\d"  # or a count of seconds
# 2024, 202404, 2024Q2, 2024-04 or Apr 2024
_NO_DAY = r"^((19|20)\d\d(0\d|1[0-2]|\W?\pL\d\d?)?|(\d{1,4}|\pL+\d?)\W+(\d{1,4}|\pL+))$"


@dataclass(frozen=True)
class TypedRows:
    """Typed rows, with what is needed to name a bad one in a message."""

    rows: pl.DataFrame
    name: str  # the file's path, or "the frame"
    places: pl.Series  # each row's line in its file, or its position in its frame
    unit: str

    def refuse(self, bad: pl.Series, cause: str) -> None:
        """Fail if any row is bad, naming the file and the first such line."""
        if bad.any():
            place = self.places[bad.arg_true()[0]]
            raise InputError(f"{self.name}, {self.unit} {place}: {cause}")


def read_small_table(
    source: Any,
    types: Mapping[str, ColumnType],
    *,
    required: Collection[str] = (),
    synonyms: Mapping[str, Sequence[str]] | None = None,
    options: ReadOptions | None = None,
) -> TypedRows:
    """Read a path, or a Polars, pandas or Arrow frame, or a dict of columns.

    The columns named in `types` are found whatever their case and punctuation, also under their
    `synonyms` and under the names that price files use, such as `ticker` for `symbol`. Those in
    `required` must exist and be filled. A `ratio` may be written 4:1. A `date` is the date as
    written. A `time` is a Date if all cells are dates; else a Datetime, which is in UTC if the
    cells state an offset and has no zone if they do not. `known` is a `time` that must not be
    too early: a bare date among times is the end of that day, and a bare month is refused.

    Other columns keep their names. In a frame they keep their types too, and in a text file they
    become numbers, truths, dates or times where that loses nothing.

    Of `options`, only `date_format`, `decimal` and `encoding` count.
    """
    options = options or ReadOptions()
    spellings = {name: [name, *(synonyms or {}).get(name, ())] for name in types}
    table = _open(
        source, {name_key(each) for names in spellings.values() for each in names}, options
    )
    names = _names(table, spellings)
    if missing := [name for name in required if name not in names.values()]:
        raise table.error(
            f"it needs a column {missing[0]}, which is not among {listing(table.header)}"
        )
    with decoding(table.names[0]):
        cells = _cells(table)
        result = TypedRows(cells, table.names[0], cells[LINE], table.unit)
        if FAULT in cells:
            result.refuse(cells[FAULT].is_not_null(), str(cells[FAULT].first(ignore_nulls=True)))
        numeric = [cell(at) for at, name in names.items() if types.get(name) in ("number", "ratio")]
        untyped = [cell(at) for at, name in names.items() if name not in types]
        mark = options.decimal or _decimal_mark(table, cells, numeric, untyped)
        columns = []
        for at, name in names.items():
            reader = _ColumnReader(table, cells, cell(at), mark, options.date_format)
            column, bad = reader.typed(types[name]) if name in types else (reader.untyped(), None)
            if bad is not None and bad.any():
                written = show(cells[cell(at)].filter(bad)[0])
                hint = "; give a day or an instant" if types[name] == "known" else ""
                result.refuse(bad, f"{written} is no valid {name}{hint}")
            if name in required:
                result.refuse(column.is_null(), f"the {name} is missing")
            columns.append(column.alias(name))
    return replace(result, rows=pl.DataFrame(columns))


def _open(source: Any, wanted: set[str], options: ReadOptions) -> RawTable:
    if not isinstance(source, str | os.PathLike):
        with decoding("the frame"):
            return frame_table(pl.DataFrame(source) if isinstance(source, dict | list) else source)
    item = _only(str(source), list(open_inputs(Path(source).expanduser(), None)))
    if is_columnar(item):
        return columnar_table(item)
    if is_spreadsheet(item):
        item = _only(item.name, [sheet for _, sheet in sheets(item)])
    elif is_json(item):
        item = json_as_csv(item)
    return Text(item, options, partial(find_any_heading, wanted=wanted)).table()


def _only(name: str, found: Sequence[Input | Failure]) -> Input:
    if len(found) != 1:
        raise InputError(f"{name} holds {len(found)} tables; save the one you mean on its own")
    if isinstance(found[0], Failure):
        raise found[0].error
    return found[0]


def _names(table: RawTable, spellings: Mapping[str, list[str]]) -> dict[int, str]:
    """The name that each column gets, by position. Unnamed columns are dropped."""
    names: dict[int, str] = {}
    for exactly in (True, False):
        for name, others in spellings.items():
            free = [(at, each) for at, each in enumerate(table.header) if at not in names]
            if exactly:
                found = [
                    at for other in others for at, each in free if name_key(each) == name_key(other)
                ]
            else:
                found = [at for at, each in free if len(each) > 1 and role_of(each) == name]
            if found and name not in names.values():
                names[found[0]] = name
    for at, written in enumerate(table.header):
        if at not in names and (name := written.strip()):
            if name in names.values():
                raise table.error(f"it has two columns named {show(name)}")
            names[at] = name
    return dict(sorted(names.items()))


def _cells(table: RawTable) -> pl.DataFrame:
    chunks = list(table.read({}, True))
    if not chunks:
        texts = {cell(at): pl.String() for at in range(len(table.header))}
        return pl.DataFrame(schema={SOURCE: pl.UInt32(), LINE: pl.UInt32(), **texts})
    cells = pl.concat(chunks, how="diagonal_relaxed")
    if not table.separator:
        return cells
    text = pl.col(pl.String).str.strip_chars().replace("", None)
    return cells.with_columns(text.str.replace(DEFUSED, "$1") if table.unit == "line" else text)


def _decimal_mark(
    table: RawTable, cells: pl.DataFrame, numeric: list[str], untyped: list[str]
) -> str:
    if cells.is_empty():
        return "."
    if table.separator:
        looks_numeric = r"^[-+]?[\d.,\s']+$"
        numeric = numeric + [
            name
            for name in untyped
            if (cells[name].str.contains(looks_numeric) | is_missing(cells[name])).all()
            and not is_date(str(first_value(cells[name])))
        ]
    # Most verbs that read these tables take no `decimal=`, so commas between cells have to tell.
    european = any(map(implies_day_first, table.header))
    return settle_mark(
        table, [cells], numeric, [], "." if table.separator == "," and not european else None
    )


def _not_too_early(
    texts: pl.Series, stamps: pl.Series, bad: pl.Series
) -> tuple[pl.Series, pl.Series]:
    """Move bare dates among times to their day's end, and add bare months to `bad`."""
    bad |= (texts.str.contains(_NO_DAY) & (stamps.dt.day() == 1)).fill_null(False)
    if stamps.dtype == pl.Date:
        return stamps, bad
    bare = ~texts.str.contains(_CLOCK) & (stamps.dt.truncate("1d") == stamps)
    day_ends = (stamps + timedelta(days=1, microseconds=-1)).cast(stamps.dtype)
    return day_ends.zip_with(bare.fill_null(False), stamps), bad


@dataclass(frozen=True)
class _ColumnReader:
    table: RawTable
    cells: pl.DataFrame
    name: str
    mark: str
    date_format: str | None

    def typed(self, kind: ColumnType) -> tuple[pl.Series, pl.Series | None]:
        """The values, and which cells could not be read."""
        column = self.cells[self.name]
        if column.dtype.is_nested() or column.dtype == pl.Binary:
            return column, column.is_not_null()
        if kind == "text":
            if column.dtype.is_float():  # pandas makes floats of whole numbers beside a blank
                column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
            return column.cast(pl.String).replace("", None), None
        if kind in ("number", "ratio"):
            return (read_ratios if kind == "ratio" else read_numbers)(column, self.mark)
        stamps = self._stamps(as_written=kind == "date")
        bad = stamps.is_null() & ~is_missing(column)
        if bad.any():  # databases write the last day of the year 9999 for "not yet"
            bad &= ~column.cast(pl.String).str.contains("9999.?12.?31|(31.?12|12.?31).?9999")
        if kind == "known" and not column.dtype.is_temporal():
            return _not_too_early(column.cast(pl.String), stamps, bad.fill_null(False))
        return stamps, bad.fill_null(False)

    def untyped(self) -> pl.Series:
        column = self.cells[self.name]
        if not self.table.separator or column.is_empty():
            return column
        dtype = settle_types([self.cells], [self.name], self.mark)[self.name]
        if dtype != pl.String:
            return read_as(column, dtype, self.mark)
        if is_date(str(first_value(column))):
            stamps, bad = self.typed("time")
            return column if bad is not None and bad.any() else stamps
        return column

    def _stamps(self, *, as_written: bool) -> pl.Series:
        column = self.cells[self.name]
        if column.dtype in (pl.Categorical, pl.Enum, pl.Null):
            column = column.cast(pl.String)
        cells = self.cells.select(SOURCE, LINE, column)
        notation = settle_notation(self.table, [cells], self.name, self.date_format)
        stamps = read_stamps(column, notation)
        if as_written or stamps.wall.dtype == pl.Date:
            return as_dates(stamps.wall)
        if stamps.utc is None:
            if (as_dates(stamps.wall).cast(pl.Datetime("ns")).to_physical() == stamps.wall).all():
                return as_dates(stamps.wall)  # pandas and spreadsheets hold dates as midnights
            return stamps.wall.cast(pl.Datetime("ns"))
        return stamps.utc.cast(pl.Datetime("ns", "UTC"))
