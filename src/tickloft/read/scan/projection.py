"""Which of a table's columns a read shows, and under which names."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from tickloft.market.schema import Shape
from tickloft.store.files.columns import shown_names
from tickloft.store.state import State

KEY_COLUMNS = ("time", "symbol")
PLACE = "_place"  # the position of a row's symbol among all of today's tickers, sorted
_REMEMBERED = 256
_ID = "trade_id"


def _is_id(name: str) -> bool:
    return name.partition("__")[0] == _ID


@dataclass(frozen=True, eq=False)
class Projection:
    """Columns as (stored name, shown name, type). If `numbered`, PLACE follows them."""

    columns: tuple[tuple[str, str, pl.DataType], ...]
    numbered: bool = False

    @cached_property
    def schema(self) -> dict[str, pl.DataType]:
        schema = {shown: dtype for _, shown, dtype in self.columns}
        return schema | {PLACE: pl.UInt32()} if self.numbered else schema

    @cached_property
    def without_symbols(self) -> Projection:
        return Projection(tuple(one for one in self.columns if one[0] != "symbol"))

    @cached_property
    def by_place(self) -> Projection:
        """With PLACE to stand for the symbols."""
        return Projection(self.without_symbols.columns, numbered=True)

    @cached_property
    def symbol_at(self) -> int:
        return [*self.schema].index("symbol")

    @cached_property
    def split_ids(self) -> list[str]:
        """The columns that trade ids are split over, if some are numbers and some text."""
        ids = [name for name in self.schema if _is_id(name)]
        has_text = any(self.schema[name] == pl.String for name in ids)
        return ids if has_text and len(ids) > 1 else []

    def with_one_id(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows of this projection, with split ids joined into one column of text."""
        if not self.split_ids:
            return rows
        # Stores of format 2 hold numbered ids as floats.
        ids = rows.select(self.split_ids)
        ids = ids.with_columns(pl.col(pl.Float64).cast(pl.String).str.strip_suffix(".0"))
        joined = rows.with_columns(ids.select(pl.coalesce(pl.all().cast(pl.String)).alias(_ID)))
        return joined.drop(name for name in self.split_ids if name != _ID)

    @cached_property
    def no_rows(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema)

    def of(self, rows: pl.DataFrame) -> pl.DataFrame:
        """These columns of stored rows, without PLACE. One that the rows lack is null."""
        present = {column.name: column for column in rows.get_columns()}
        return pl.DataFrame(
            [
                present[stored].alias(shown)
                if stored in present
                else pl.Series(shown, dtype=dtype).clear(len(rows))
                for stored, shown, dtype in self.columns
            ]
        )


class Projections:
    """The projections of one table. Equal requests get the same object."""

    def __init__(self, state: State, shape: Shape) -> None:
        self._shape, self._table = shape, state.table(shape.table)
        self._renamed = state.instruments.renamed
        self._extras = [
            name for name in self._table.columns if name not in shape.schema and name[0] != "_"
        ]
        self._series = state.series(shape) if self._extras else None
        self._known: dict[object, Projection] = {}

    def __call__(
        self,
        symbols: list[str] | None,
        columns: Collection[str] | None = None,
        *,
        numbered: bool = False,
    ) -> Projection:
        """The standard columns, then the others that these series have.

        With `columns`: time, symbol, and those of the named columns that exist, in the order given.
        """
        extras = self._extras_of(symbols) if self._extras else None
        key = extras, None if columns is None else tuple(columns), numbered
        if (projection := self._known.get(key)) is None:
            if len(self._known) > _REMEMBERED:
                self._known.clear()
            projection = self._known[key] = Projection(self._columns(extras, columns), numbered)
        return projection

    def _columns(
        self, extras: frozenset[str] | None, wanted: Collection[str] | None
    ) -> tuple[tuple[str, str, pl.DataType], ...]:
        names = [*self._shape.schema, *(name for name in self._extras if name in (extras or ()))]
        shown = shown_names(names, self._table.columns) if extras else {}
        stored = {shown.get(name, name): name for name in names}
        chosen = stored if wanted is None else dict.fromkeys([*KEY_COLUMNS, *wanted])
        types = self._table.schema
        if _ID in chosen and any(types[name] == pl.String for name in filter(_is_id, names)):
            chosen = dict.fromkeys([*chosen, *filter(_is_id, stored)])
        return tuple((stored[name], name, types[stored[name]]) for name in chosen if name in stored)

    def _extras_of(self, symbols: list[str] | None) -> frozenset[str]:
        owned, kinds = self._extras_by_symbol
        if symbols is not None:
            kinds = {owned[symbol] for symbol in symbols if symbol in owned}
        return next(iter(kinds)) if len(kinds) == 1 else frozenset().union(*kinds)

    @cached_property
    def _extras_by_symbol(self) -> tuple[dict[str, frozenset[str]], set[frozenset[str]]]:
        assert self._series is not None
        # Joined into text, since Polars cannot group by a list of over a thousand names.
        listed = self._series["columns"].list.join("\0").fill_null("").to_list()
        kinds = {names: frozenset(names.split("\0")) for names in set(listed)}
        keys = self._series["instrument"].to_list()
        symbols = [self._renamed.get(key, key) for key in keys]
        return dict(zip(symbols, map(kinds.__getitem__, listed), strict=True)), set(kinds.values())
