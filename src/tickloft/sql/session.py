"""SQL on DuckDB. Each query has a session of its own, with views of the tables it names."""

from __future__ import annotations

import functools
import glob
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from tickloft.errors import StoreError, UsageError
from tickloft.market.intervals import Interval
from tickloft.market.schema import QUOTES, SEQUENCE, TICKS, Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.read.selection import Selection, StoredQuery
from tickloft.research.derived import require_current
from tickloft.research.series_reader import Bars
from tickloft.research.timing import known_at
from tickloft.sql.bounds import TICK_READER, ZONED_NS, tick_bounds
from tickloft.store.catalog import SCHEMAS
from tickloft.store.tables import DATA_FILE_NAME, DataFile

Parameters = Sequence[Any] | Mapping[str, Any] | None

_BATCH_ROWS = 250_000
# DuckDB does not tell which files it will read, and checking all of a large table takes minutes.
# A query that may need little of one goes through Polars, which checks only what it decodes.
_CHECKED_BYTES = 2**30
_NARROWING = {"where", "limit", "describe"}
_BARS = re.compile(r"bars_(\d+[a-z]+)(?:_(adjusted|known))?")
_LISTS_TABLES = re.compile(r"\b(show|information_schema|duckdb_\w+|sqlite_master)\b")
_SEQ = "seq"

# By stored type: DuckDB's type for the file's column, and what shows it as reads do.
_TYPES = {
    "double": ("DOUBLE", "{}"),
    "long": ("BIGINT", "{}"),
    "integer": ("INTEGER", "{}"),
    "string": ("VARCHAR", "{}"),
    "boolean": ("BOOLEAN", "{}"),
    "binary": ("BLOB", "{}"),
    "date": ("DATE", "{}"),
    "timestamp": ("TIMESTAMPTZ", "{}"),
    "timestamp_ns": ("BIGINT", ZONED_NS),
    "clock": ("BIGINT", "make_timestamp({})"),
    "clock_ns": ("BIGINT", "make_timestamp_ns({})"),
}


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _new_database() -> duckdb.DuckDBPyConnection:
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": str(Path(tempfile.gettempdir(), f"tickloft-{uuid.uuid4().hex}")),
    }
    return duckdb.connect(config=settings)


@functools.cache
def _shared_database(process: int) -> duckdb.DuckDBPyConnection:
    """One for each process, as a fork has none of its parent's threads."""
    return _new_database()


def _is_one_select(db: duckdb.DuckDBPyConnection, query: str) -> bool:
    try:
        return [one.type for one in db.extract_statements(query)] == [duckdb.StatementType.SELECT]
    except duckdb.Error:
        return False


class Session:
    """One query. `read_table` gives a small table as users see it."""

    def __init__(
        self,
        everything: Selection,
        read_table: Callable[[str], pl.DataFrame],
        frames: Mapping[str, Any] | None,
    ) -> None:
        self._everything, self._state = everything, everything.state
        self._read_table, self._frames = read_table, frames or {}
        self._scans: list[Any] = []
        self._words: set[str] = set()
        self._tick_span = EARLIEST, LATEST

    def read(self, query: str, parameters: Parameters) -> pl.DataFrame:
        with self._running(query, parameters) as result:
            return _shown(result.to_arrow_table(_BATCH_ROWS))

    def batches(self, query: str, parameters: Parameters) -> Iterator[pl.DataFrame]:
        """At least one frame, so that an empty result has its columns."""
        with self._running(query, parameters) as result:
            reader, empty = result.to_arrow_reader(_BATCH_ROWS), True
            for batch in reader:
                empty = False
                yield _shown(pa.Table.from_batches([batch]))
            if empty:
                yield _shown(reader.schema.empty_table())

    @contextmanager
    def _running(self, query: str, parameters: Parameters) -> Iterator[duckdb.DuckDBPyRelation]:
        if not isinstance(query, str) or not query.strip():
            raise UsageError("give a query, such as: select * from bars_1d")
        # A lone SELECT leaves nothing behind, so it can spare the start of a database.
        self._db = _shared_database(os.getpid()).cursor()
        if not (only_reads := _is_one_select(self._db, query)):
            self._db = _new_database()
        with self._db:
            try:
                self._db.execute("set timezone = 'UTC'; set enable_progress_bar = false")
                for name, frame in self._frames.items():
                    self._db.register(name, frame)
                names = self._named_in(query.lower())
                for name in names:
                    self._offer(name)
                if only_reads and (streams := {TICKS.table, QUOTES.table}.intersection(names)):
                    self._tick_span = tick_bounds(self._db, query, parameters)
                    for name in streams if self._tick_span != (EARLIEST, LATEST) else ():
                        self._offer(name)
                result = self._db.sql(query, params=parameters)
                # A statement such as COPY has no result.
                yield self._db.sql("select true as done") if result is None else result
            except (duckdb.Error, OSError) as error:
                for scan in self._scans:
                    if scan.error:
                        raise scan.error from None
                cause = self._state.folder.explain(error)
                if DATA_FILE_NAME.search(cause):
                    raise StoreError(f"{self._state.folder} cannot be read: {cause}") from None
                raise UsageError(self._explain(error)) from None

    def _explain(self, error: Exception) -> str:
        message = str(error).strip()
        if missing := re.match(r"Catalog Error: Table with name (.*) does not exist", message):
            return f"there is no table {missing[1]}; the store has {', '.join(self._tables())}"
        return message

    def _tables(self) -> list[str]:
        adjusted = (f"{shape.table}_adjusted" for shape in self._state.shapes if shape.interval)
        return sorted({*self._state.names, *SCHEMAS, *adjusted})

    def _named_in(self, query: str) -> list[str]:
        """The tables and views whose names are among the words of a query."""
        words = set(re.findall(r"\w+", query))
        known = {*self._tables(), TICKS.table, QUOTES.table}
        named = {word for word in words if word in known or _BARS.fullmatch(word)}
        if _LISTS_TABLES.search(query):
            named.update(self._tables())
        self._words = words
        return sorted(named - {name.lower() for name in self._frames})

    def _offer(self, name: str) -> None:
        if spelt := _BARS.fullmatch(name):
            try:
                interval = Interval.parse(spelt[1])
            except UsageError:
                return
            self._offer_bars(name, interval, spelt[2])
        elif shape := Shape.of_table(name):
            self._view(name, self._stored(shape, None))
        else:
            if name in self._words:
                require_current(self._state, name)
            self._offer_table(name)

    def _offer_table(self, name: str) -> None:
        table = self._state.table(name)
        if len(table.files) > 1 and self._readable(name):
            self._view(name, f"from {self._files(name, table.files)}")
            return
        self._db.register(name, self._read_table(name).to_arrow())

    def _offer_bars(self, name: str, interval: Interval, variant: str | None) -> None:
        bars = Bars(self._everything, interval, "all" if variant == "adjusted" else "none", None)
        derived = bars.plain().routes().derived
        if variant is None and not derived:
            self._view(name, self._stored(bars.shape, None))
            return

        def read(selection: Selection) -> Iterator[pl.DataFrame]:
            for rows in bars._replace(selection=selection).query().batches():
                ends = [known_at(self._state, rows, interval)] if variant == "known" else []
                yield rows.with_columns(ends)

        schema = bars.plain().schema()
        if variant == "known":
            schema["known_at"] = TICKS.time_type
        only_listed = name not in self._words
        if variant or only_listed or not self._state.table(bars.shape.table).files:
            self._scan(self._everything, bars.shape, schema, read, name)
            return
        selection = self._everything._replace(symbols=sorted(derived))
        made = self._scan(selection, bars.shape, schema, read)
        columns = ", ".join(map(_name, schema))
        both = f"({self._stored(bars.shape, derived)}) union all by name {made}"
        self._view(name, f"select {columns} from ({both})")

    def _stored(self, shape: Shape, without: set[str] | None) -> str:
        """A query for a table's rows under today's tickers, but for those of some symbols."""
        state, table = self._state, self._state.table(shape.table)
        projection = StoredQuery(self._everything, shape).projection.columns
        schema = pl.Schema({shown: kind for _, shown, kind in projection})
        order = _SEQ + "_" * (_SEQ in schema)
        span = (EARLIEST, LATEST) if shape.interval else self._tick_span
        large = sum(file.size for file in table.overlapping(*span)) > _CHECKED_BYTES
        narrow = shape.table not in self._words or self._words & _NARROWING
        if (large and narrow) or not (table.files and self._readable(shape.table)):
            return self._through_polars(shape, schema, without, order)
        columns = {
            shown: _TYPES[table.columns[stored]][1].format(_name(stored))
            for stored, shown, _ in projection
        }
        if not shape.interval:
            columns[order] = _name(SEQUENCE)

        def select(symbol: str, files: Sequence[DataFile]) -> str:
            shown = {**columns, "symbol": symbol}
            listed = ", ".join(f"{value} as {_name(name)}" for name, value in shown.items())
            rows = self._files(
                shape.table, files, "read_parquet" if shape.interval else TICK_READER
            )
            if span != (EARLIEST, LATEST):
                rows = f"(from {rows} where time >= {span[0]} and time < {span[1]})"
            return f"select {listed} from {rows}"

        def among(keys: Sequence[str]) -> str:
            return f"({', '.join(map(_text, keys))})"

        key_of, renamed = state.instruments.key_of if without else {}, state.instruments.renamed
        apart = sorted({*renamed, *(key_of[symbol] for symbol in without or ())})
        query = select("symbol", table.overlapping(*span) or table.files[:1])
        if not apart:
            return query
        # Renamed rows are read apart, so that a filter on the symbol still skips row groups.
        query += f" where symbol not in {among(apart)}"
        moved = sorted(key for key, symbol in renamed.items() if symbol not in (without or ()))
        if files := table.overlapping(*span, moved):
            pairs = ", ".join(among([key, renamed[key]]) for key in moved)
            tickers = f"(values {pairs}) renamed(_key, _ticker)"
            query += f" union all {select('_ticker', files)} join {tickers} on symbol = _key"
        return query

    def _through_polars(
        self, shape: Shape, schema: pl.Schema, without: set[str] | None, order: str
    ) -> str:
        def read(selection: Selection) -> Iterator[pl.DataFrame]:
            position = (
                [] if shape.interval else [pl.int_range(pl.len(), dtype=pl.Int32).alias(order)]
            )
            for rows in StoredQuery(selection, shape).batches():
                yield rows.with_columns(position)

        selection = self._everything
        if without:
            kept = self._state.instruments.key_of.keys() - without
            selection = selection._replace(symbols=sorted(kept))
        if not shape.interval:
            schema[order] = pl.Int32()
        return self._scan(selection, shape, schema, read)

    def _readable(self, name: str) -> bool:
        """Whether DuckDB can read a table's files itself, without any extension."""
        table = self._state.table(name)
        local = (
            not table.folder.storage_options
            or "://" not in (table.reach(table.files, narrow=True)[0])
        )
        return local and all(kind in _TYPES for kind in table.columns.values())

    def _files(self, name: str, files: Sequence[DataFile], reader: str = "read_parquet") -> str:
        # With the schema given, no footer is read until a query needs that file.
        table = self._state.table(name)
        places = table.reach(files, narrow=True)
        paths = ", ".join(_text(glob.escape(place)) for place in places)
        schema = ", ".join(
            f"{_text(column)}: {{name: {_text(column)}, type: '{_TYPES[kind][0]}', "
            "default_value: null}"
            for column, kind in table.columns.items()
        )
        return f"{reader}([{paths}], schema = map {{{schema}}}, hive_partitioning = false)"

    def _scan(
        self, selection: Selection, shape: Shape, schema: pl.Schema, read: Any, name: str = ""
    ) -> str:
        """Register rows that `read` gives, and return a query for them."""
        from tickloft.sql.scans import Scan

        self._scans.append(Scan(selection, shape, schema, read, name.endswith("_adjusted")))
        name = name or f"_scan_{len(self._scans)}"
        self._db.register(name, self._scans[-1])
        return f"from {name}"

    def _view(self, name: str, query: str) -> None:
        self._db.execute(f"create or replace temporary view {_name(name)} as {query}")


def _shown(table: pa.Table) -> pl.DataFrame:
    for at, field in enumerate(table.schema):
        if pa.types.is_interval(field.type):
            table = table.set_column(at, field.name, _durations(table[at].combine_chunks()))
    # Names may repeat, as after a join.
    names: list[str] = []
    for name in table.column_names:
        while name in names:
            name += "_"
        names.append(name)
    try:
        return pl.DataFrame(pl.from_arrow(table.rename_columns(names), rechunk=False))
    except pl.exceptions.ComputeError as error:
        cause = str(error).splitlines()[0]
        raise UsageError(f"cast the result to types that Polars has: {cause}") from None


def _durations(intervals: pa.Array) -> pa.Array:
    """Polars has no intervals. A month counts as 30 days, as it does when DuckDB compares them."""
    layout = np.dtype([("months", "i4"), ("days", "i4"), ("ns", "i8")])
    parts = np.frombuffer(intervals.buffers()[1], layout)[intervals.offset :][: len(intervals)]
    days = parts["months"].astype(np.int64) * 30 + parts["days"]
    missing = intervals.is_null().to_numpy(zero_copy_only=False)
    return pa.array(days * 86_400_000_000 + parts["ns"] // 1000, pa.duration("us"), missing)
