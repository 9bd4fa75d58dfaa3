"""Features and coarser bars, stored as tables for outside tools. Reads never use them."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Sequence

import polars as pl

from tickloft.errors import UsageError
from tickloft.market.intervals import Interval
from tickloft.market.spans import Span
from tickloft.read.selection import Selection, Symbols
from tickloft.research.features import compute_features
from tickloft.research.series_reader import Bars
from tickloft.research.specs import parse_features
from tickloft.store.state import State
from tickloft.store.store import Store
from tickloft.store.tables import DataFile, Table
from tickloft.store.transaction import transaction

# One row a table: how it was defined, and from which versions of its inputs it was made.
RECORD = "derived_tables"
_INPUTS = ("actions", "instruments", "series")
_OPERATORS = str.maketrans({"+": " plus ", "-": " minus ", "*": " times ", "/": " over "})


def store_derived(
    store: Store, interval: str, features: Sequence[str] = (), symbols: Symbols = None
) -> int | None:
    """Bring `features_<interval>` or, without features, `derived_<interval>` up to date.

    Gives the version made, or None if the table was current.
    """
    length, trees = Interval.parse(interval), parse_features(features) if features else {}
    name = f"{'features' if features else 'derived'}_{length}"
    columns = {_column(spec): tree for spec, tree in trees.items()}
    if len(columns) < len(trees) or {"time", "symbol"} & columns.keys():
        raise UsageError(f"two features would share a column of {name}; leave one out")
    with transaction(store, f"derive {name}", create=False) as pending:
        state = pending.state
        selection = Selection(state, store.cache, state.instruments.resolve(symbols), Span())
        definition = json.dumps({"features": list(trees), "symbols": selection.symbols})
        record = {"name": name, "definition": definition, "inputs": _fingerprint(state)}
        if record == _record(state, name):
            return None
        if features:
            batches = iter([compute_features(Bars(selection, length, "all", None), columns)])
        else:
            batches = Bars(selection, length, "none", None).query().batches()
        stored = table = state.table(name)
        known, files = {_content(file): file for file in stored.files}, []
        for rows in _by_period(batches, length):
            table = table.with_columns(rows.schema)
            # A period that did not change keeps its file, so versions share all but the newest.
            files.append(known.get(_content(written := table.write(rows)), written))
            if files[-1] is not written:
                table.folder.delete(f"{name}/{written.name}")
        if set(files) != set(stored.files):
            pending.state = state.with_table(Table(table.folder, name, table.columns, tuple(files)))
        pending.upsert(RECORD, pl.DataFrame([record]), ["name"])
    return pending.committed


def require_current(state: State, name: str) -> None:
    """Fail if this is a derived table whose inputs have changed since it was made."""
    if (record := _record(state, name)) and record["inputs"] != _fingerprint(state):
        kind, _, interval = name.partition("_")
        instead = "features" if kind == "features" else f"bars_{interval}"
        raise UsageError(
            f"{name} is out of date, as prices or instruments changed after it was stored; "
            f"run sync or store_derived again, or use {instead}"
        )


def _record(state: State, name: str) -> dict[str, str] | None:
    rows = state.frame(RECORD).to_dicts() if name.startswith(("features_", "derived_")) else []
    return next((row for row in rows if row["name"] == name), None)


def _fingerprint(state: State) -> str:
    inputs = [*_INPUTS, *(shape.table for shape in state.shapes if shape.table != "quotes")]
    files = sorted(file.name for name in inputs for file in state.table(name).files)
    return hashlib.sha256("".join(files).encode()).hexdigest()[:32]


def _column(spec: str) -> str:
    """A name that Spark and Delta accept: `bb_upper(20, 2)` becomes `bb_upper_20_2`."""
    return re.sub(r"[\W_]+", "_", spec.translate(_OPERATORS).lower()).strip("_")


def _content(file: DataFile) -> tuple[str, int, int]:
    return file.name.rpartition("-")[2], file.size, file.rows  # a name ends in its checksum


def _by_period(batches: Iterator[pl.DataFrame], interval: Interval) -> Iterator[pl.DataFrame]:
    """The same rows cut into calendar periods, whose edges do not move as rows are added."""
    every = "3mo" if not interval.intraday else "1w" if interval.unit == "h" else "1d"
    held: list[pl.DataFrame] = []
    for rows in filter(len, batches):
        rows = pl.concat([*held, rows])
        lengths = rows["time"].dt.truncate(every).rle().struct.field("len")
        *whole, last = (
            rows.slice(stop - length, length)
            for stop, length in zip(lengths.cum_sum(), lengths, strict=True)
        )
        yield from whole
        held = [last]
    yield from held
