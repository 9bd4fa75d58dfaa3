"""What converting a chain and converting a book have in common."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import polars as pl

from tickloft.errors import Answer, Call, InputError
from tickloft.market.schema import Shape
from tickloft.sources.feed import LINE, SOURCE, Feed
from tickloft.sources.tabular.columns.cleaning import (
    SIGNED_SIZE,
    Cleaner,
    Fault,
    cell_cause,
    divided,
    remark,
)
from tickloft.sources.tabular.columns.markers import Values
from tickloft.sources.tabular.columns.names import name_key, names_date, preference, role_of
from tickloft.sources.tabular.columns.other_shapes import SNAPSHOT_RULES
from tickloft.sources.tabular.columns.roles import kept_names, listing, locate
from tickloft.sources.tabular.columns.scales import settle_divisor
from tickloft.sources.tabular.columns.trades import settle_ids, spellings
from tickloft.sources.tabular.convert import TableConversion
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.plan import TableChunks, TablePlan, where_of
from tickloft.sources.tabular.reference import Reference
from tickloft.sources.tabular.table import RawTable, cell
from tickloft.sources.tabular.text.numbers import read_numbers, settle_mark, settle_types
from tickloft.sources.tabular.times.reading import Reading
from tickloft.sources.tabular.times.stamps import first_value, is_clock, settle_notation
from tickloft.sources.tabular.times.timeline import Timeline

UNWANTED = "_unwanted"  # among a chunk's values: the rows to leave out, which are not faulty


def given_roles(table: RawTable, options: ReadOptions) -> dict[str, int]:
    try:
        given = [pair for pair in (options.columns or {}).items() if pair not in SNAPSHOT_RULES]
        return {role: locate(table.header, str(name), "`columns=`") for role, name in given}
    except InputError as error:
        raise table.error(error.message) from None


def find_roles(
    header: list[str], spellings: Mapping[str, str], given: Mapping[str, int]
) -> dict[str, int]:
    """Each role's column: the one given, else one of its `spellings`, else one of the usual."""
    keys, roles = [name_key(name) for name in header], dict(given)
    for role, names in spellings.items():
        found = [at for name in names.split() for at, key in enumerate(keys) if key == name]
        usual = [at for at, name in enumerate(header) if role_of(name) == role]
        found += sorted(usual, key=lambda at: preference(role, header[at]))
        if free := [at for at in found if at not in roles.values()]:
            roles.setdefault(role, free[0])
    return roles


class ShapeCleaner(Cleaner):
    """Stamps, symbols and other columns are cleaned as always. A subclass gives `_values`."""

    def _numbers(
        self, chunk: pl.DataFrame, role: str, faults: list[Fault], *, price: bool = False
    ) -> pl.Series:
        column = chunk[cell(self._plan.roles[role])]
        numbers, bad = read_numbers(column, self._plan.mark)
        if bad is not None:
            faults.append((bad, cell_cause(role, column, "is not a number")))
        return divided(numbers, self._plan.divisor) if price else numbers

    def _words(self, chunk: pl.DataFrame, role: str, meanings: Mapping[str, str]) -> pl.Series:
        """What each cell means, whatever its case. Null if it is none of these words."""
        column = chunk[cell(self._plan.roles[role])]
        known = {cell: meanings.get(word) for cell, word in spellings(column).items()}
        return column.cast(pl.String).replace_strict(known, default=None, return_dtype=pl.String)

    def _without_markers(self, chunk: pl.DataFrame, values: Values, symbol: pl.Series) -> Values:
        return values

    def _priceless(self, values: dict[str, pl.Series]) -> pl.Series | None:
        return values.pop(UNWANTED, None)


class ShapeConversion(TableConversion):
    """A subclass finds the columns' roles, and finishes each cleaned chunk."""

    shape: Shape
    cleaner: type[ShapeCleaner]

    def __init__(self, table: RawTable, options: ReadOptions) -> None:
        table = replace(table, layout=replace(table.layout, where={}, cells=None, series=None))
        self.table, self._options, self.plan = table, options, None
        calendar = options.calendar or table.layout.calendar
        self.feed = Feed(
            table.names, self.shape, [], calendar=calendar, stated=table.stated or None
        )
        self.feed.vendor = table.layout.vendor
        self._rows = TableChunks(table, where_of(table, options), {})
        with self._failing_cleanly():
            if (first := self._rows.first) is None:
                self.feed.notes += [f"{name} has no rows to store" for name in table.names]
                return
            plan = self.plan = self._make_plan(first)
            self._reading = Reading(
                self.table,
                options,
                partial(remark, self.feed),
                epoch=plan.notation.is_epoch,
                named_end=False,
            )
            self.timeline = Timeline(self._reading)
            self._cleaner = self.cleaner(
                self.table, plan, options, self.feed, Reference(only_actions=False)
            )
            chunks = self._chunks(plan)
            self.feed.chunks = list(chunks) if self._rows.complete else self._begun(chunks)

    def _make_plan(self, first: pl.DataFrame) -> TablePlan:
        raise NotImplementedError

    def _settle(self, rows: pl.DataFrame) -> None:
        """Decide from the first cleaned chunk how the stamps are meant."""
        raise NotImplementedError

    def _shaped(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """A cleaned chunk, with `time` and the shape's columns."""
        raise NotImplementedError

    def _begun(self, chunks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """The same chunks, once the first has raised its questions and labelled the feed."""
        return chain(list(islice(chunks, 1)), chunks)

    def _chunks(self, plan: TablePlan) -> Iterator[pl.DataFrame]:
        extras, first = {f"_{at}": name for at, name in enumerate(plan.extras)}, True
        with self._failing_cleanly():
            for chunk in filter(len, map(self._cleaner.clean, self._rows.consume())):
                if first:
                    self._settle(chunk)
                    self._keep_writing(plan, chunk)
                for rows in self._shaped(chunk):
                    rows = rows.rename(extras | {SIGNED_SIZE: "signed_size"}, strict=False)
                    shown = [name for name in rows.columns if name[0] != "_"]
                    order = [name for name in self.shape.schema if name in shown]
                    self.feed.restamped = self._reading.restamped
                    yield rows.select(*dict.fromkeys([*order, *shown]), SOURCE, LINE)
                first = False
            for sources in self._rows.left_out:
                self._cleaner.count_skipped(sources)
            self._cleaner.report_bad_rows()

    def _with_stamps(self, roles: dict[str, int], first: pl.DataFrame) -> dict[str, int]:
        """The roles, with a time of day beside the date. `time` is left out if there is no date."""
        header, given = self.table.header, self._options.columns or {}
        named = [at for at, name in enumerate(header) if name_key(name) in ("time", "quotetime")]
        clocks = [at for at in named if is_clock(first[cell(at)]) and not self._options.date_format]
        if not clocks or "clock" in given:
            return roles
        dates = [
            at for at, name in enumerate(header) if role_of(name) == "time" and names_date(name)
        ]
        stamp = [roles["time"]] if roles["time"] not in clocks else dates
        others = {role: at for role, at in roles.items() if role != "time"}
        return others | {"clock": clocks[0]} | ({"time": stamp[0]} if stamp else {})

    def _dated(self, roles: dict[str, int], choices: Collection[Answer] = ()) -> dict[str, int]:
        """The roles, with a column that holds the day of `on=` if no other has the time."""
        table, day = self.table, self._options.day
        if "time" in roles:
            return roles
        if day is None:
            raise table.error(
                f"none of {listing(table.header)} says on which day it was taken",
                choices=choices,
                example=None if choices else Call({"on": "YYYY-MM-DD"}),
            )
        self._rows.close()
        self.table = with_cells(table, {"date": pl.lit(day)})
        self._rows = TableChunks(self.table, where_of(table, self._options), {})
        return roles | {"time": len(table.header)}

    def _plan_of(
        self,
        roles: dict[str, int],
        numbers: list[str],
        symbols: list[str] | None,
        dropped: Collection[int] = (),
    ) -> TablePlan:
        """`numbers` are the roles that hold numbers, and the first of them is a price."""
        table, rows, options = self.table, self._rows, self._options
        assert rows.first is not None
        time, taken = cell(roles["time"]), {*roles.values(), *dropped}
        spare = [
            at
            for at, name in enumerate(table.header)
            if at not in taken and name.strip() and not name_key(name).startswith("unnamed")
        ]
        loose, values = [*map(cell, spare)], [cell(roles[role]) for role in numbers]
        pattern, mark = (options.before.get(name) for name in ("date_format", "decimal"))
        mark = options.decimal or settle_mark(table, rows.survey(), values, loose, mark)
        notation = settle_notation(table, rows.survey(), time, options.date_format, pattern)
        written, priced = rows.first[time], roles[numbers[0]]
        header, id_type = list(table.header), None
        for at in [at for at in spare if name_key(header[at]) == "tradeid"][:1]:
            id_type = settle_ids(table, at, rows.survey())
            header[at] = "trade_id" if id_type else "trade_id_as_written"
        return TablePlan(
            "quotes",
            roles,
            kept_names(header, spare, {*self.shape.schema, *roles}),
            settle_types(rows.survey(), loose, mark) if table.separator else {},
            notation,
            None if written.dtype.is_temporal() else notation.describe(first_value(written)),
            mark,
            settle_divisor(table, rows.first, priced, options, epoch=notation.is_epoch),
            symbols,
            series=None,
            sides=None,
            id_type=id_type,
            running_total=False,
            notes=[],
        )


def with_cells(table: RawTable, cells: Mapping[str, pl.Expr]) -> RawTable:
    """The table with further columns of these names."""
    added = [each.alias(cell(at)) for at, each in enumerate(cells.values(), len(table.header))]
    return replace(
        table,
        header=[*table.header, *cells],
        read=lambda *how: (chunk.with_columns(added) for chunk in table.read(*how)),
    )
