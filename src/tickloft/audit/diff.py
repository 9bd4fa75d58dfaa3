"""The rows that differ between two versions."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from tickloft.errors import UsageError
from tickloft.export.text import as_plain
from tickloft.store.catalog import DATE_COLUMNS, DERIVED_PREFIXES, ROW_KEYS, declared
from tickloft.store.files.comparison import unshared_rows
from tickloft.store.lookups.own_tables import own_tables
from tickloft.store.state import State
from tickloft.store.tables import Table

SCHEMA = pl.Schema(dict.fromkeys(["table", "change", "symbol", "time", "detail"], pl.String()))
_NTH, _OLD, _NEW = "_nth", "_old", "_new"


class Diff:
    """Compares two states of a store, and puts each changed row into words."""

    def __init__(self, old: State, new: State, symbols: list[str] | None) -> None:
        """`symbols` are tickers of either version."""
        self._states = old, new
        self._tickers = dict(old.instruments.frame.select("instrument", "symbol").rows())
        self._tickers |= dict(new.instruments.frame.select("instrument", "symbol").rows())
        self._own = {
            each.stored.name: each for at in (old, new) for each in own_tables(at).values()
        }
        self._keys = None
        if symbols is not None:
            new.instruments.resolve(s for s in symbols if s not in old.instruments.key_of)
            found = (state.instruments.key_of.get(s) for state in (old, new) for s in symbols)
            self._keys = sorted(set(filter(None, found)))

    def batches(self, table: str | None = None) -> Iterator[pl.DataFrame]:
        """Frames of SCHEMA, table after table."""
        old, new = (state.version.tables for state in self._states)
        names = sorted({*old, *new})
        own = [own_tables(state).get(str(table).lower()) for state in self._states]
        asked = {table, *(each.stored.name for each in own if each)}
        if table is not None and asked.isdisjoint(names):
            raise UsageError(f"neither version has a table {table!r}; they have {', '.join(names)}")
        return (
            changes
            for name in names
            if old.get(name) != new.get(name)
            if name in asked
            or not (table or declared(name).bookkeeping or name.startswith(DERIVED_PREFIXES))
            for changes in self._table(name)
            if len(changes)
        )

    def _table(self, name: str) -> Iterator[pl.DataFrame]:
        return (self._changes(*sides) for sides in unshared_rows(name, *self._states, self._keys))

    def _changes(self, table: Table, old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
        shape = table.shape
        if shape and shape.interval:
            key = ["_key", "time"]
        elif own := self._own.get(table.name):
            key = ["_key", *own.key[1:]]
        elif table.name in ROW_KEYS:
            key = ["_key", *(name for name in ROW_KEYS[table.name] if name != "instrument")]
        else:  # identical ticks are real, so they are matched one by one
            nth = pl.int_range(pl.len()).over(pl.struct(pl.all())).alias(_NTH)
            old, new = old.with_columns(nth), new.with_columns(nth)
            key = old.columns
        values = [name for name in old.columns if name not in key]
        old = old.rename({name: f"{_OLD}{name}" for name in values})
        rows = old.with_columns(pl.lit(True).alias(_OLD)).join(
            new.with_columns(pl.lit(True).alias(_NEW)),
            on=key,
            how="full",
            coalesce=True,
            nulls_equal=True,
            maintain_order="left_right",
        )
        added, removed = pl.col(_OLD).is_null(), pl.col(_NEW).is_null()
        differs = {name: pl.col(name).ne_missing(pl.col(f"{_OLD}{name}")) for name in values}
        rows = rows.filter(pl.any_horizontal(added, removed, *differs.values()))
        dated_by = next((name for name in DATE_COLUMNS if name in key), None)

        rows = rows.with_columns(_symbol=pl.col("_key").replace(self._tickers))
        rows = rows.sort(*filter(None, [dated_by]), "_symbol", maintain_order=True)
        shown = as_plain(rows)

        def text(name: str, side: str = "") -> pl.Expr:
            spelt = pl.lit(shown[side + name]).cast(pl.String)
            return spelt.str.strip_suffix(".0") if rows.schema[name].is_float() else spelt

        parts = [f"{name} " + text(name) for name in key if name[0] != "_" and name != dated_by]
        for name in values:
            was, now = text(name, _OLD), text(name)
            changed = was.fill_null("null") + " -> " + now.fill_null("null")
            value = pl.when(added).then(now).when(removed).then(was).when(differs[name])
            parts.append(f"{name} " + value.then(changed))
        change = pl.when(added).then(pl.lit("added")).when(removed).then(pl.lit("removed"))
        return rows.select(
            table=pl.lit(table.name),
            change=change.otherwise(pl.lit("changed")),
            symbol="_symbol",
            time=text(dated_by) if dated_by else pl.lit(None, pl.String),
            detail=pl.concat_str(parts, separator=", ", ignore_nulls=True),
        )
