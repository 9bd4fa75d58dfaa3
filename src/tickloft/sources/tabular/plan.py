"""Settles how a table is to be read, before its first row is converted."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

import polars as pl

from tickloft.errors import Call, InputError
from tickloft.market.intervals import DAY_NS, SECOND_NS, Interval
from tickloft.market.schema import BAR_VALUES, PRICES
from tickloft.sources.feed import SOURCE
from tickloft.sources.tabular.columns.doubts import (
    check_not_snapshots,
    check_one_instrument,
    check_one_listing,
    left_empty,
)
from tickloft.sources.tabular.columns.names import names_date
from tickloft.sources.tabular.columns.other_shapes import refuse_contracts, refuse_other_shapes
from tickloft.sources.tabular.columns.roles import (
    PRICED,
    TEXTS,
    TRADE_MARKS,
    VALUES,
    Columns,
    kept_names,
    listing,
    locate,
    map_columns,
)
from tickloft.sources.tabular.columns.scales import settle_divisor
from tickloft.sources.tabular.columns.sequence import holds_running_total
from tickloft.sources.tabular.columns.symbols import settle_symbols
from tickloft.sources.tabular.columns.trades import Sides, settle_ids, settle_sides
from tickloft.sources.tabular.options import Kind, ReadOptions
from tickloft.sources.tabular.table import (
    FAULT,
    WALL,
    NotAlikeError,
    RawTable,
    Types,
    alike,
    cell,
    show,
)
from tickloft.sources.tabular.text.numbers import (
    hints_at_comma,
    may_be_grouped,
    settle_mark,
    settle_types,
    settle_widths,
)
from tickloft.sources.tabular.times.stamps import (
    Notation,
    add_clock,
    as_nanoseconds,
    epoch_answers,
    first_value,
    holds_dates,
    is_clock,
    read_stamps,
    settle_notation,
)


@dataclass
class TablePlan:
    """How one table is read. Columns are given by their positions in its header."""

    kind: Kind
    roles: dict[str, int]  # includes `time`
    extras: dict[str, int]  # the columns that are kept as they are, by their stored names
    types: dict[str, pl.DataType]  # of the extras, by cell
    notation: Notation
    date_format: str | None
    mark: str  # the decimal mark
    divisor: float  # of prices
    symbols: list[str] | None  # by source, unless a column has them
    series: int | None
    sides: Sides | None  # what the words in the column of sides mean
    id_type: pl.DataType | None
    running_total: bool  # whether the volume or size is the day's so far
    notes: list[str]


class TableChunks:
    """A table's chunks, less the rows that `where` leaves out.

    The first two are kept in memory, since planning looks at them several times.
    """

    def __init__(self, table: RawTable, where: dict[int, str], types: Types) -> None:
        self._table, self._where, self._types = table, where, types
        self.left_out: list[pl.Series] = []  # the `SOURCE` of each row left out
        self._rest = _selected(table, where, types, self.left_out)
        self._held = list(map(self._spelt_out, islice(self._rest, None if table.small else 2)))
        self.complete = table.small or len(self._held) < 2

    @property
    def first(self) -> pl.DataFrame | None:
        return self._held[0] if self._held else None

    def survey(self) -> Iterator[pl.DataFrame]:
        """Every chunk. The input is opened again only if the caller goes past those held."""
        yield from self._held
        if not self.complete:
            again = _selected(self._table, self._where, self._types)
            yield from map(self._spelt_out, islice(again, len(self._held), None))

    def _spelt_out(self, chunk: pl.DataFrame) -> pl.DataFrame:
        """Planning needs dates that are not yet read as text."""
        dates = (cell(at) for at, dtype in self._types.items() if dtype in (pl.Date, pl.Enum))
        coded = [name for name in dates if chunk[name].dtype == pl.Enum]
        return chunk.cast(dict.fromkeys(coded, pl.String)) if coded else chunk

    def consume(self) -> Iterator[pl.DataFrame]:
        """Every chunk, for the last time. Those held are let go."""
        while self._held:
            yield self._held.pop(0)
        yield from self._rest

    def close(self) -> None:
        self._rest.close()


def _selected(
    table: RawTable, where: dict[int, str], types: Types, left_out: list[pl.Series] | None = None
) -> Generator[pl.DataFrame]:
    """The chunks less the rows that `where` leaves out, which only the final pass collects."""
    for chunk in table.read(types, left_out is not None):
        for index, text in where.items():
            keep = _equals(chunk[cell(index)], text)
            if FAULT in chunk:
                keep |= chunk[FAULT].is_not_null()
            if left_out is not None:
                left_out.append(chunk[SOURCE].filter(~keep))
            chunk = chunk.filter(keep)
        if chunk.height:
            yield chunk


def _equals(column: pl.Series, text: str) -> pl.Series:
    written = column.cast(pl.String).str.strip_chars().fill_null("")
    if column.dtype.is_float():
        return (written == text) | (written == text + ".0")
    return written == (text.lower() if column.dtype == pl.Boolean else text)


def where_of(table: RawTable, options: ReadOptions) -> dict[int, str]:
    """The text that each column must hold for a row to be read."""
    try:
        return {
            locate(table.header, name, "`where=`"): str(text).strip()
            for name, text in {**table.layout.where, **(options.where or {})}.items()
        }
    except InputError as error:
        raise table.error(error.message) from None


def open_rows(table: RawTable, options: ReadOptions, kind: Kind | None) -> TableChunks:
    """Start reading. Numbers are parsed while splitting, unless a point may group thousands."""
    where = where_of(table, options)
    refuse_other_shapes(table, options, where, lambda: _selected(table, where, {}))
    columns = find_columns(table, options, kind)
    roles = columns.roles
    types: dict[int, pl.DataType] = {roles["symbol"]: pl.Categorical()} if "symbol" in roles else {}
    said = options.decimal or options.before.get("decimal")
    pointed = said == "." if said else table.separator != ";"
    if not table.separator or not pointed:
        return TableChunks(table, where, types)
    if len(columns.times) == 1 and names_date(table.header[columns.times[0]]):
        # Either may be left as text. Of an Enum, each distinct date is read only once.
        patterned = options.date_format or options.before.get("date_format")
        types[columns.times[0]] = pl.Enum([]) if patterned else pl.Date()
    numbers = [roles[role] for role in VALUES[columns.kind] if role in roles]
    rows = TableChunks(
        table, where, types | {at: pl.Float64() for at in numbers if at not in where}
    )
    first = rows.first
    if (
        first is None
        or options.decimal
        or all(first[cell(at)].dtype == pl.String for at in numbers)
    ):
        return rows
    others = [cell(at) for at in columns.others if at not in columns.times]
    if hints_at_comma(first, others) or (not said and may_be_grouped(table, first, roles)):
        rows.close()
        return TableChunks(table, where, types)
    return rows


def make_plan(
    table: RawTable, rows: TableChunks, options: ReadOptions, kind: Kind | None
) -> TablePlan | None:
    """Settle the columns, dates and numbers of a table. None if it has no rows."""
    if (first := rows.first) is None:
        return None
    columns = find_columns(table, options, kind)
    if kind is None and "symbol" in columns.roles:
        refuse_contracts(table, options, first[cell(columns.roles["symbol"])])
    at, clock = _time_columns(table, columns, first)
    patterns = options.date_format, options.before.get("date_format")
    notation = settle_notation(
        table, rows.survey(), cell(at), *patterns, symbol=options.symbol, foreign=columns.day_first
    )
    written = first[cell(at)]
    # Stamps that have their own time of day need no other.
    if clock is not None and "clock" not in columns.roles and not _dates_only(first, at, notation):
        clock = None
    if columns.kind == "ticks" and clock is None and not (kind or table.layout.kind):
        # Prices that have dates and no times are closes, not trades.
        daily = options.interval and not Interval.parse(options.interval).intraday
        if daily or (_dates_only(first, at, notation) and _spans_days(written, notation)):
            columns = find_columns(table, options, "bars")
    elif kind is None and not (options.interval or table.layout.kind) and clock is None:
        columns = _as_trades(columns, rows, first, at, notation) or columns
    if notation.unit == "serial" and columns.kind != "bars" and not names_date(table.header[at]):
        raise table.error(
            f"its times, such as {show(first_value(written))}, have no date (if they are a "
            "spreadsheet's days, name the column date)",
            choices=epoch_answers(),
        )

    roles = {**columns.roles, "time": at, **({} if clock is None else {"clock": clock})}
    lowered = [name.strip().lower() for name in table.header]
    series = lowered.index(table.layout.series) if table.layout.series in lowered else None
    spare = [index for index in columns.others if index not in roles.values()]
    sides = settle_sides(table, roles["side"], first) if "side" in roles else None
    id_type = settle_ids(table, roles["trade_id"], rows.survey()) if "trade_id" in roles else None
    header, notes = list(table.header), []
    for role, settled, flaw in (
        ("trade_id", id_type, "has lost digits, so it cannot tell trades apart"),
        ("side", sides, "does not say buy or sell"),
    ):
        if role not in roles:
            continue
        index = roles[role]
        if settled is None:
            del roles[role]
            header[index] = f"{role}_as_written" if lowered[index] == role else lowered[index]
            notes.append(f"{show(table.header[index])} {flaw}; it is kept as {header[index]}")
        # Users' programs may rely on the input's own name for it.
        if settled is None or (lowered[index] != role and role not in (options.columns or {})):
            spare.append(index)
    reserved = {"symbol", *VALUES[columns.kind][: len(BAR_VALUES)], *roles} - {"clock"}
    # These describe an instrument, and are stored under the names that the input gave them.
    described = [
        roles[role]
        for role in TEXTS[1:]
        if role in roles
        and role not in (options.columns or {})
        and lowered[roles[role]] not in (role, "x")
    ]
    # Counts are also stored under the input's own name, which users' programs may rely on.
    counts = [
        roles[role]
        for role in ("trades", "open_interest", *["volume"] * bool(table.layout.more_volume))
        if role in roles and role not in (options.columns or {}) and lowered[roles[role]] != role
    ]
    values = [cell(roles[role]) for role in VALUES[columns.kind] if role in roles]
    loose = [cell(index) for index in spare if index != series]
    suspect = cache(partial(may_be_grouped, table, first, roles))
    mark = options.decimal or settle_mark(
        table, rows.survey(), values, loose, options.before.get("decimal"), suspect
    )
    if table.separator:
        types = settle_types(rows.survey(), loose, mark)
    else:
        types = settle_widths(rows.survey(), [n for n in loose if first[n].dtype.is_numeric()])

    @cache
    def stamped() -> pl.DataFrame:
        stamps = read_stamps(written, notation)
        stamps = stamps if clock is None else add_clock(stamps, first[cell(clock)])
        return first.with_columns(as_nanoseconds(stamps.wall).alias(WALL))

    check_not_snapshots(table, roles, options, stamped)
    symbols = [options.symbol] * len(table.names) if options.symbol else None
    if symbols is None and "symbol" not in roles:
        check_one_instrument(table, first, options)
        symbols = settle_symbols(
            table, options, lambda: stamped().select(SOURCE, WALL), complete=rows.complete
        )
    numbers = [index for index in spare if index not in roles.values()]
    numbers = [index for index in numbers if types.get(cell(index), pl.String()).is_numeric()]
    notes += left_empty(table, columns.kind, roles, numbers)
    for role in ("currency", "exchange") if columns.kind == "bars" else ("currency",):
        if role in roles and not roles.keys().isdisjoint(PRICED[columns.kind]):
            check_one_listing(table, rows.survey(), roles, options, role)
    priced = next((roles[role] for role in PRICED[columns.kind] if role in roles), None)
    is_spelt = table.separator or not written.dtype.is_temporal()
    return TablePlan(
        columns.kind,
        roles,
        kept_names(header, [*described, *sorted((*spare, *counts))], reserved)
        | {role: roles[role] for role in TRADE_MARKS if role in roles},
        types | {cell(at): pl.Float64() for at in counts},
        notation,
        notation.describe(first_value(written)) if is_spelt else None,
        mark,
        settle_divisor(table, first, priced, options, epoch=notation.is_epoch),
        symbols,
        series,
        sides,
        id_type,
        holds_running_total(table, roles, options, mark, stamped),
        notes,
    )


def find_columns(table: RawTable, options: ReadOptions, kind: Kind | None) -> Columns:
    given = tuple((role, str(name)) for role, name in (options.columns or {}).items())
    try:
        return map_columns(tuple(table.header), table.layout, given, kind or table.layout.kind)
    except InputError as error:
        raise error.reworded(f"{table.names[0]}: {error.message}") from None


def _time_columns(table: RawTable, columns: Columns, first: pl.DataFrame) -> tuple[int, int | None]:
    """The stamps, and any times of day. A column named time may be either."""
    filled = [at for at in columns.times if first[cell(at)].null_count() < first.height]
    candidates = filled or list(columns.times)
    clocks = [
        at for at in candidates if not names_date(table.header[at]) and is_clock(first[cell(at)])
    ]
    stamps = [at for at in candidates if at not in clocks]
    if not stamps:
        unclaimed = set(range(len(table.header))) - {*columns.roles.values(), *clocks}
        stamps = [at for at in sorted(unclaimed) if holds_dates(first[cell(at)])]
        stamps = stamps if len(stamps) == 1 else [at for at in stamps if at == 0]
    if stamps:
        return stamps[0], columns.roles.get("clock", clocks[0] if clocks else None)
    if clocks and ":" not in str(first_value(first[cell(clocks[0])])):
        return clocks[0], None
    if clocks:
        raise table.error(
            f"{show(table.header[clocks[0]])} holds times of day, and no column holds dates; "
            "give the day with `on=`"
        )
    raise table.error(
        f"none of {listing(table.header)} is known as the date; give the day of all rows with "
        "`on=`, or name the column",
        example=Call({"columns": {"time": "NAME"}}),
    )


def _as_trades(
    columns: Columns, rows: TableChunks, first: pl.DataFrame, at: int, notation: Notation
) -> Columns | None:
    """The columns as ticks, if each row has one price and the stamps can be no bars' starts."""
    if columns.kind != "bars" or not columns.roles.keys() >= set(PRICES):
        return None
    high, *others = (cell(columns.roles[role]) for role in ("high", "low", "open", "close"))
    if first[high][0] != first[others[0]][0]:
        return None
    fractions = as_nanoseconds(read_stamps(first[cell(at)].head(200), notation).wall) % SECOND_NS
    if fractions.drop_nulls().n_unique() < 3:  # starts and ends, such as .000 and .999, make two
        return None
    if first[SOURCE][0] != first[SOURCE][-1]:
        raise NotAlikeError
    if not all(chunk[high].equals(chunk[name]) for chunk in rows.survey() for name in others):
        return None
    renamed = {"close": "price", "volume": "size", **{name: name for name in ("symbol", *TEXTS)}}
    roles = {renamed[role]: index for role, index in columns.roles.items() if role in renamed}
    kept = [index for role, index in columns.roles.items() if role not in (*renamed, *PRICES)]
    return replace(columns, kind="ticks", roles=roles, others=(*columns.others, *kept))


def _dates_only(first: pl.DataFrame, at: int, notation: Notation) -> bool:
    """Whether each file's first stamps all lie at midnight."""
    starts = first.select(SOURCE, cell(at)).group_by(SOURCE).head(200)
    clocks = as_nanoseconds(read_stamps(starts[cell(at)], notation).wall) % DAY_NS
    files = starts.with_columns(dated=clocks == 0).group_by(SOURCE).agg(pl.col("dated").all())
    return bool(alike(files["dated"]))


def _spans_days(written: pl.Series, notation: Notation) -> bool:
    """Trades may all fall on one midnight, but not on several."""
    wall = read_stamps(written, notation).wall
    return wall.dtype == pl.Date or (wall.n_unique() > 1 and bool((wall % DAY_NS == 0).all()))
