"""Writing own tables. Only the files that hold a corrected row are rewritten."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count, pairwise
from operator import and_

import numpy as np
import polars as pl

from tickloft.errors import ConflictError, UsageError
from tickloft.kernels.order import by_symbol, stable_order, stamps
from tickloft.kernels.threads import ahead
from tickloft.market.futures import RollRule
from tickloft.market.schema import INSTRUMENT, SHAPES
from tickloft.report import Report
from tickloft.sources.own_tables import Stamping
from tickloft.sources.tabular.small_table import TypedRows
from tickloft.store.catalog import DERIVED_PREFIXES, TABLES
from tickloft.store.files.columns import TYPES, type_name
from tickloft.store.files.edits import Edit
from tickloft.store.lookups.instruments import Instruments
from tickloft.store.lookups.own_tables import (
    EVERY_SYMBOL,
    PLACE,
    REGISTER,
    OwnTable,
    Unit,
    known_times,
    own_table,
    own_tables,
    registered,
    shown_column,
    stored_column,
)
from tickloft.store.tables import FILE, FILE_ROWS, OWN_PREFIX, ROW, Table
from tickloft.store.transaction import Transaction
from tickloft.write.identity.checks import remember_instruments
from tickloft.write.identity.keys import KeyMaker, key_maker

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_BUILT_IN_PREFIXES = ("bars_", OWN_PREFIX, *DERIVED_PREFIXES)
# In each of these, a later type holds the values of an earlier one.
_WIDENINGS = (("integer", "long", "double"), ("timestamp", "timestamp_ns"), ("clock", "clock_ns"))
_NAMES_SHOWN = 5


def checked_name(name: str) -> str:
    """The name in lower case, if a user's table may have it."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot name a table; use up to 64 letters, digits and _, a letter first"
        )
    name = name.lower()
    if name in TABLES or name in SHAPES or name.startswith(_BUILT_IN_PREFIXES):
        raise UsageError(f"{name} is a name of the store's own; choose another, such as my_{name}")
    return name


def write_table(
    pending: Transaction,
    name: str,
    given: TypedRows,
    stamping: Stamping,
    units: Mapping[str, Unit],
    replacing: bool,
) -> Report:
    """Add rows and correct those whose key is stored. `replacing` starts the table anew."""
    old, known_at = own_tables(pending.state).get(name), stamping.known_at
    has_symbols, values = "symbol" in given.rows.schema, given.rows.drop("symbol", strict=False)
    symbols = given.rows.with_columns([] if has_symbols else pl.lit(EVERY_SYMBOL).alias("symbol"))
    rows = pl.DataFrame([known_times(values[known_at]), symbols["symbol"], *map(_storable, values)])
    unnamed = Table(pending.state.folder, OWN_PREFIX).with_columns(rows.schema)
    table = OwnTable(name, has_symbols=has_symbols, stored=unnamed, **stamping._asdict())
    if old and not replacing:
        _require_same_key(old, table, given.name)
        table = replace(table, stored=_widened(pending, old, rows, given.name).stored)
    elif old and _key(old) == _key(table) and old.schema == table.schema:
        table = replace(table, stored=old.stored)
    else:
        if old:
            drop_table(pending, old)
        table = _stored_anew(pending, table)
    kept = {name: unit for name, unit in old.units.items() if name in table.schema} if old else {}
    table = replace(table, units=kept).with_units(units)
    pending.state = registered(pending.state, table)
    rows = rows.cast({name: table.stored.schema[name] for name in rows.columns})
    rows = rows.with_columns(given.places.alias(PLACE))
    report = Report(inputs=1)
    if has_symbols:
        rows = _with_instruments(pending, table, rows, report.notes)
    pieces = [_without_repeats(table, piece, given) for piece in _split_into_files(rows)]
    report.rows_stored = upsert(pending, table, pieces, replacing=replacing)
    report.rows_already_there = len(given.rows) - report.rows_stored
    return report


def write_units(pending: Transaction, name: str, units: Mapping[str, Unit]) -> Report:
    pending.state = registered(pending.state, own_table(pending.state, name).with_units(units))
    return Report(notes=[f"{name}.{column} has the unit {unit}." for column, unit in units.items()])


def upsert(
    pending: Transaction, table: OwnTable, pieces: list[pl.DataFrame], *, replacing: bool = False
) -> int:
    """Store pieces that are each sorted by (symbol, time). Gives how many rows were new.

    A stored row keeps its values in the columns that the pieces lack.
    """
    stored = table.stored
    edit, fresh = Edit(stored.name), []
    for rows in pieces:
        old, unchanged = _stored_matches(table, rows)
        if old is not None and not replacing:
            lacking = [name for name in stored.schema if name not in rows.schema]
            edit.drop(old.filter(~unchanged).drop_nulls(FILE))
            rows = rows.hstack(old.select(lacking).get_columns())
        fresh.append(rows.filter(~unchanged))
    new_rows, total = sum(map(len, fresh)), sum(map(len, pieces))
    if replacing and (new_rows or total != stored.rows):
        pending.state = pending.state.with_table(stored.with_files([], stored.files))
        fresh, new_rows = pieces, total
    edit.added += ahead(stored.write, filter(len, fresh))
    pending.state = edit.apply(pending.state)
    return new_rows


def drop_table(pending: Transaction, table: OwnTable) -> None:
    stored = table.stored
    if stored.files:
        pending.state = pending.state.with_table(stored.with_files([], stored.files))
    pending.put(REGISTER, pending.state.frame(REGISTER).filter(pl.col("name") != table.name))


def _storable(column: pl.Series) -> pl.Series:
    kind = TYPES[type_name(column.name, column.dtype)].shown
    return column.cast(kind).alias(stored_column(column.name))


def _stored_anew(pending: Transaction, table: OwnTable) -> OwnTable:
    """The table under an unused Delta name, as a Delta column cannot change its type."""
    plain = OWN_PREFIX + table.name
    names = (plain if number == 1 else f"{plain}-{number}" for number in count(1))
    stored_in = next(name for name in names if name not in pending.state.names)
    stored = Table(table.stored.folder, stored_in, table.stored.columns)
    pending.state = pending.state.with_table(stored)
    return replace(table, stored=stored)


def _key(table: OwnTable) -> str:
    """In words, what tells the table's rows apart."""
    stamps = "dates" if table.dated else "instants"
    if table.interval:
        stamps = f"{table.interval} bars" + " of all hours" * (table.hours == "all")
    parts = ["symbol" * table.has_symbols, table.period, f"{stamps} in {table.known_at}"]
    return ", ".join(filter(None, parts))


def _require_same_key(old: OwnTable, new: OwnTable, source: str) -> None:
    if _key(old) != _key(new):
        raise ConflictError(
            f"{source}: table {old.name} is keyed by {_key(old)}, and these rows by {_key(new)}; "
            "write them alike, or start the table anew with `replace=True`"
        )


def _widened(pending: Transaction, table: OwnTable, rows: pl.DataFrame, source: str) -> OwnTable:
    """The table with columns and types that can also hold `rows`."""
    stored, columns = table.stored, dict(table.stored.columns)
    spelt = {name.lower(): name for name in columns}
    for column in rows:
        name, kind = column.name, type_name(column.name, column.dtype)
        if spelt.get(name.lower(), name) != name:
            raise ConflictError(f"{source}: table {table.name} spells {name} {spelt[name.lower()]}")
        held = columns.setdefault(name, kind)
        if held == kind or not column.count():
            continue
        if family := next((kinds for kinds in _WIDENINGS if {held, kind} <= set(kinds)), None):
            columns[name] = max(held, kind, key=family.index)
        elif not stored.collect(stored.scan().select(pl.col(name).count())).item():
            columns[name] = kind
        else:
            raise ConflictError(
                f"{source}: {shown_column(name)} holds {column.dtype}, but {stored.schema[name]} "
                f"in table {table.name}; convert it, or start the table anew with `replace=True`"
            )
    if columns == stored.columns:
        return table
    wider = replace(
        table, stored=stored.with_columns({n: TYPES[k].shown for n, k in columns.items()})
    )
    if not stored.columns.items() <= columns.items():
        drop_table(pending, table)
        wider = _stored_anew(pending, wider)
        parts = (stored.collect(stored.scan(files=[file])) for file in stored.files)
        kinds = {name: wider.stored.schema[name] for name in stored.schema}
        copies = [wider.stored.write(part.cast(kinds)) for part in parts]  # type: ignore[arg-type]
        wider = replace(wider, stored=wider.stored.with_files(copies))
    pending.state = pending.state.with_table(wider.stored)
    return wider


def _with_instruments(
    pending: Transaction, table: OwnTable, rows: pl.DataFrame, notes: list[str]
) -> pl.DataFrame:
    """`rows` with the key of the instrument that each ticker meant when the row became known."""
    state = pending.state
    keys = key_maker(state)
    keyed = _with_late_reports(state.instruments).assign(
        rows, dated_by=stored_column(table.known_at)
    )
    if len(state.instruments.former):
        # Reads show today's tickers, so a row written back must stay with its instrument.
        today = keys.assign(rows, dated_by=None)
        contested = (today[INSTRUMENT] != keyed[INSTRUMENT]).arg_true()
        _, known = _stored_matches(table, today[contested].drop(PLACE))
        back = contested.filter(known)
        keyed = keyed.with_columns(keyed[INSTRUMENT].scatter(back, today[INSTRUMENT].gather(back)))
    # An instrument named like a continuous future, such as ES.v.0, would hide that series.
    stored = [key for key in keyed[INSTRUMENT].unique() if not RollRule.of(key)]
    pending.state = remember_instruments(
        state, pl.DataFrame({INSTRUMENT: stored}, {INSTRUMENT: pl.String})
    )
    if new := sorted(pending.state.instruments.key_of.keys() - state.instruments.key_of.keys()):
        names = ", ".join(new[:_NAMES_SHOWN]) + ", ..." * (len(new) > _NAMES_SHOWN)
        notes.append(f"Symbols that are new to the store: {len(new):,} ({names}).")
    return keyed


def _with_late_reports(instruments: Instruments) -> KeyMaker:
    """A KeyMaker for reports that are published after a company's delisting.

    The dead company keeps its ticker until the next holder is renamed to it.
    """
    former = instruments.former
    if not instruments.retired:
        return KeyMaker(instruments)
    renamed = former.join(instruments.frame.select("instrument", now="symbol"), on="instrument")
    eves = renamed.group_by(symbol="now").agg(eve=pl.max("until"))
    last = pl.col("until") == pl.col("until").max().over("symbol")
    dead = last & pl.col("instrument").is_in(list(instruments.retired))
    until = pl.when(dead).then(pl.max_horizontal("until", "eve")).otherwise("until")
    former = former.join(eves, on="symbol", how="left").with_columns(until=until)
    return KeyMaker(Instruments(instruments.frame, former.drop("eve")))


def _split_into_files(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Split rows by time into a frame for each file, each sorted by (symbol, time)."""
    files = -(-len(rows) // (FILE_ROWS // 2))
    if files < 2:
        return iter([by_symbol(rows)] * files)
    times = stamps(rows)
    sample = np.sort(times[:: max(len(rows) // (files * 100), 1)])
    edges = sample[np.arange(1, files) * len(sample) // files]
    numbers = edges.searchsorted(times, "right").astype(np.uint32)
    order = stable_order(numbers)
    stops = np.bincount(numbers).cumsum().tolist()
    spans = [(start, stop) for start, stop in pairwise([0, *stops]) if start < stop]
    return ahead(lambda span: by_symbol(rows[order[span[0] : span[1]]]), spans)


def _without_repeats(table: OwnTable, rows: pl.DataFrame, given: TypedRows) -> pl.DataFrame:
    """Rows that share a key must be equal, and then count once."""

    def like_previous(names: list[str]) -> pl.Expr:
        return pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in names)

    if rows.select(like_previous(["time", INSTRUMENT]).any()).item():
        rows = rows.sort(table.key, maintain_order=True)
        values = rows.drop(PLACE)
        copies = pl.DataFrame([column.eq_missing(column.shift()) for column in values])
        rows = rows.filter(~copies.fold(and_))
        clashes = rows.filter(like_previous(table.key))[PLACE]
        key = filter(None, ["symbol" * table.has_symbols, table.period, table.known_at])
        told_apart = "" if table.period else "; if they are of different periods, give `period=`"
        given.refuse(
            given.places.is_in(clashes.implode()) if len(clashes) else pl.Series([False]),
            f"another row has the same {' and '.join(key)}, but other values{told_apart}",
        )
    return rows.drop(PLACE)


def _stored_matches(table: OwnTable, rows: pl.DataFrame) -> tuple[pl.DataFrame | None, pl.Series]:
    """The stored row with the key of each of `rows`, and whether it has the same values."""
    stored, times = table.stored, stamps(rows)
    span = (int(times.min()), int(times.max()) + 1) if len(rows) else (0, 0)
    if not stored.overlapping(*span):
        return None, pl.repeat(False, len(rows), eager=True)
    near = stored.scan(*span, rows[INSTRUMENT].unique().sort().to_list(), located=True)
    keys = rows.lazy().select(table.key)
    matches = stored.collect(near.join(keys, on=table.key, how="semi"))
    old = rows.select(table.key).join(matches, on=table.key, how="left", maintain_order="left")
    unchanged = old[ROW].is_not_null()
    for column in rows.drop(table.key):
        unchanged &= column.eq_missing(old[column.name])
    return old, unchanged
