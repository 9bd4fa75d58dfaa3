"""Parsing the members that share one plain header as if they were one file.

A day has thousands of members, and the general reader takes milliseconds for each. Whatever is
not plain is left to that reader, to read or to explain.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_rows
from tickloft.kernels.order import Integers, stamps, symbol_order
from tickloft.market.days import day_number
from tickloft.market.schema import TICKS
from tickloft.sources.compiled.parsing import expect, parse_pieces, ready_kernel
from tickloft.sources.feed import SOURCE
from tickloft.sources.tabular import type_text
from tickloft.sources.tabular.columns.markers import CANCELLED
from tickloft.sources.tabular.columns.names import name_key, role_of
from tickloft.sources.tabular.text.splitter import count_byte
from tickloft.sources.tick_archive.layout import ArchiveDay

_DAY_MS = 86_400_000
_GROUP_BYTES = 2**23
_SHORTEST_ROW = len("1700000000000,1\n")
NUMBERS = ("price", "size")
FEW_VALUES = ("exchange", "conditions")  # as codes, these are quicker to classify and write
_TYPES: dict[str, type[pl.DataType]] = {
    "time": pl.Int64,
    **dict.fromkeys(NUMBERS, pl.Float64),
    **dict.fromkeys(FEW_VALUES, pl.Categorical),
}
_NO_TEXT = pl.Series(dtype=pl.Enum([]))

Content = tuple[int, bytes]  # a member's index in its day, and its text
Parsed = tuple[pl.DataFrame, Integers]  # some members' rows, and how many each has


class Columns(NamedTuple):
    """What the members of a day hold."""

    header: bytes
    names: list[str]
    kept: list[str]
    plausible_ms: tuple[int, int]  # other stamps are in another unit, for the general reader

    @staticmethod
    def of(
        day: ArchiveDay, header: bytes, names: list[str], wanted: Callable[[str], bool]
    ) -> Columns:
        kept = [name for name in names if name in ("time", *NUMBERS) or wanted(name)]
        midnight = day_number(day.day) * _DAY_MS
        return Columns(header, names, kept, (midnight - 7 * _DAY_MS, midnight + 7 * _DAY_MS))


def is_plain(names: list[str]) -> bool:
    """Whether the other columns can be kept as they are. A member's name settles its symbol."""
    return len(set(names)) == len(names) and all(
        name.isidentifier()
        and name[0] != "_"
        and role_of(name) in (None, "symbol")
        and name_key(name) not in CANCELLED
        for name in names
        if name not in _TYPES
    )


class PlainParser:
    def __init__(self, day: ArchiveDay, columns: Columns) -> None:
        self._symbols = [member.name for member in day.members]
        self._columns = columns
        self._counts = np.zeros(len(self._symbols), np.int64)
        self._parts: list[pl.DataFrame] = []

    def parse(self, members: Iterable[Content]) -> list[Content]:
        """Take members, in order. Gives back those that are not plain."""
        others: list[Content] = []
        group: list[Content] = []
        size, symbols = 0, self._symbols
        for index, text in members:
            repeated = index and symbols[index] == symbols[index - 1]
            if repeated or not text.startswith(self._columns.header):
                others.append((index, text))
                continue
            group.append((index, text))
            if (size := size + len(text)) > _GROUP_BYTES:
                others += self._take(group)
                group, size = [], 0
        return sorted(others + self._take(group))

    def frame(self) -> pl.DataFrame:
        """All rows taken, sorted by (symbol, time)."""
        if not self._parts:
            return pl.DataFrame()
        codes = np.repeat(np.arange(len(self._symbols), dtype=np.uint32), self._counts)
        symbols = pl.Series("symbol", self._symbols, pl.Categorical)[as_rows(codes)]
        frame = pl.DataFrame([symbols, *map(_typed, pl.concat(self._parts, rechunk=True))])
        frame = frame.with_columns(pl.lit(0, pl.UInt32).alias(SOURCE))
        order = symbol_order(codes, stamps(frame))
        return frame if order is None else frame[as_rows(order)]

    def _take(self, group: list[Content]) -> list[Content]:
        """Parse members together. If that fails, halve them until the odd ones are found."""
        if group and (parsed := _parse(self._columns, [text for _, text in group])):
            rows, self._counts[[index for index, _ in group]] = parsed
            self._parts.append(rows)
            return []
        half = len(group) // 2
        return self._take(group[:half]) + self._take(group[half:]) if half else group


def _parse(columns: Columns, texts: Sequence[bytes]) -> Parsed | None:
    # The loop saves twice as much a byte on ticks' short rows as on bars.
    expect(2 * sum(map(len, texts)))
    kernel = ready_kernel()
    parsed = parse_compiled(kernel, columns, texts) if kernel else parse_with_polars(columns, texts)
    return None if parsed is None or _may_hold_markers(parsed[0]) else parsed


def _may_hold_markers(rows: pl.DataFrame) -> bool:
    """A size below zero, or a price of zero or less, may be a vendor's way to say something."""
    least = {name: rows[name].to_numpy().min(initial=1) for name in NUMBERS if name in rows}
    return bool(least["price"] <= 0 or least.get("size", 0) < 0)


def parse_compiled(kernel: ModuleType, columns: Columns, texts: Sequence[bytes]) -> Parsed | None:
    """Like `parse_with_polars`."""
    lengths, text = np.fromiter(map(len, texts), np.int64, len(texts)), b"".join(texts)
    stops = lengths.cumsum()
    starts, most_rows = stops - lengths + len(columns.header), len(text) // _SHORTEST_ROW
    types = {n: _TYPES.get(n, pl.String) if n in columns.kept else None for n in columns.names}
    return parse_pieces(kernel, text, starts, stops, types, most_rows, columns.plausible_ms)


def parse_with_polars(columns: Columns, texts: Sequence[bytes]) -> Parsed | None:
    """The members' rows, with stamps in milliseconds. None unless every row is plain."""
    coded = [name for name in FEW_VALUES if name in columns.kept]
    types = {n: dtype for n, dtype in _TYPES.items() if n in columns.kept and n not in coded}
    schema = {name: types.get(name, pl.String) for name in columns.names}
    # A row of zeros takes the place of each header, to show where each member begins.
    zeros = b",".join([b"0"] * len(schema)) + b"\n"
    text = zeros.join([b"", *(memoryview(text)[len(columns.header) :] for text in texts)])
    try:
        rows = pl.read_csv(text, has_header=False, schema=schema, quote_char=None)
    except pl.exceptions.PolarsError:
        return None
    if rows["time"].has_nulls():  # a blank line gives a row of nulls
        rows = rows.filter(pl.any_horizontal(pl.all().is_not_null()))
    # Polars fills a short row with nulls, so only the count of commas shows one.
    commas = count_byte(text, b",")
    if commas != len(rows) * (rows.width - 1) or rows["time"].has_nulls() or b'"' in text:
        return None
    is_header = rows["time"] == 0
    starts = is_header.arg_true().to_numpy()
    counts = np.diff(starts, append=len(rows)) - 1
    # Polars makes a Categorical from text in half the time that it takes while parsing.
    rows = rows[columns.kept].with_columns(pl.col(coded).cast(pl.Categorical)).filter(~is_header)
    plain = len(starts) == len(texts) and rows["time"].is_between(*columns.plausible_ms).all()
    return (rows, counts) if plain and all(map(_has_plain_cells, rows.drop("time"))) else None


def _has_plain_cells(column: pl.Series) -> bool:
    if column.name in NUMBERS:
        return bool(np.isfinite(column.to_numpy()).all())
    texts = column.unique().cast(pl.String) if column.name in FEW_VALUES else column
    return texts.equals(texts.str.strip_chars())


def _typed(column: pl.Series) -> pl.Series:
    if column.name == "time":
        return (column * 10**6).cast(TICKS.time_type)
    if column.name in FEW_VALUES:
        return _as_enum(column)
    return column if column.name in NUMBERS else type_text(column)


def _as_enum(column: pl.Series) -> pl.Series:
    """A cast would look up the text of every row."""
    distinct = column.unique().drop_nulls()
    codes, texts = distinct.to_physical().to_numpy(), distinct.cast(pl.String)
    places = np.zeros(codes.max(initial=0) + 1, np.uint32)
    places[codes] = np.arange(len(codes))
    by_code = texts.cast(pl.Enum(texts.sort()))[as_rows(places)] if len(texts) else _NO_TEXT
    return by_code.gather(column.to_physical()).alias(column.name)
