"""What is asked of every database, in the SQL that most of them share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

import polars as pl

from tickloft.errors import DatabaseError, UsageError
from tickloft.sources.databases.address import Address

CONNECT_SECONDS = 10
NANOSECONDS = "_ns"  # a column for a tick's exact stamp, as SQL's stop at microseconds
STAGE = "tickloft_stage"
_DRIVERS = {
    "postgresql": ("postgres", "Postgres"),
    "mysql": ("mysql", "MySql"),
    "duckdb": ("duckdb_file", "DuckDb"),
}


class Column(NamedTuple):
    name: str
    selected: str  # the SQL that reads it
    dtype: pl.DataType | None  # what it is read as; None if the driver knows
    key: int = 0  # its place in the primary key, from 1
    decimal: bool = False  # whether it arrives as exact text


@contextmanager
def connect(address: Address, schema: str | None = None) -> Iterator[Connection]:
    """One transaction, which is undone unless the caller commits it."""
    module, name = _DRIVERS[address.kind]
    try:
        driver: type[Connection] = getattr(
            import_module(f"tickloft.sources.databases.{module}"), name
        )
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{address.kind}:// needs {error.name}; install it with: pip install '.[{module}]'"
        ) from None
    try:
        connection = driver(address)
        try:
            connection.start(schema)
            yield connection
        finally:
            with suppress(*driver.errors):
                connection.close()
    except driver.errors as error:
        cause = " ".join(address.redact(driver.explain(error)).split())[:500]
        raise DatabaseError(f"{address}: {cause}") from None


def decimal_type(precision: int | None, scale: int | None) -> pl.DataType:
    """The type that a DECIMAL is read as. Whole numbers are integers, to keep every digit."""
    whole = scale == 0 and precision is not None and precision <= 38
    return pl.Int128() if whole else pl.Float64()


def ahead(frames: Iterator[pl.DataFrame], count: int = 1) -> Generator[pl.DataFrame]:
    """The same frames, made on another thread while the caller works on the last one."""
    pool = ThreadPoolExecutor(1, "tickloft")
    try:
        coming = deque(pool.submit(next, frames, None) for _ in range(count))
        while (frame := coming.popleft().result()) is not None:
            coming.append(pool.submit(next, frames, None))
            yield frame
    finally:
        pool.shutdown(cancel_futures=True)


class Connection(ABC):
    """An open database that can be exported to."""

    errors: ClassVar[tuple[type[Exception], ...]]
    setup: ClassVar[tuple[str, ...]]
    current_schema: ClassVar[str] = "current_schema()"
    key_text: str = "TEXT"
    # Whether a new table gets its primary key only after it is filled, which is quicker.
    keys_last: ClassVar[bool] = False
    types: ClassVar[dict[pl.DataType, str]] = {
        pl.Float64(): "DOUBLE PRECISION",
        pl.Int64(): "BIGINT",
        pl.Int32(): "INTEGER",
        pl.String(): "TEXT",
        pl.Boolean(): "BOOLEAN",
        pl.Binary(): "BYTEA",
        pl.Date(): "DATE",
        pl.Datetime("us", "UTC"): "TIMESTAMPTZ",
        pl.Datetime("us"): "TIMESTAMP",
        pl.List(pl.String): "TEXT[]",
        pl.List(pl.Float64): "DOUBLE PRECISION[]",
        pl.List(pl.Int64): "BIGINT[]",
    }
    table_options: str = ""

    @abstractmethod
    def __init__(self, address: Address) -> None: ...

    @abstractmethod
    def run(self, sql: str) -> None: ...

    @abstractmethod
    def fetch(self, sql: str) -> Sequence[tuple[Any, ...]]: ...

    @abstractmethod
    def append(self, table: str, rows: pl.DataFrame) -> None: ...

    @abstractmethod
    def lock(self) -> None:
        """Wait until no other export to this database is running."""

    @abstractmethod
    def close(self) -> None: ...

    @staticmethod
    def explain(error: Exception) -> str:
        return str(error)

    def start(self, schema: str | None) -> None:
        for statement in self.setup:
            self.run(statement)
        self.schema: str = schema or self.fetch(f"SELECT {self.current_schema}")[0][0]
        if not self.schema:
            raise UsageError("name a database in the URL, or a schema with `schema=`")

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def text(self, value: str) -> str:
        return "'" + value.replace("'", "''") + "'"

    def listed(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    def named(self, table: str) -> str:
        """A table's quoted name, with its schema."""
        own = "" if table == STAGE else f"{self.quote(self.schema)}."
        return own + self.quote(table)

    def column_names(self, table: str) -> list[str]:
        """Empty if there is no such table."""
        found = self.fetch(
            "SELECT CAST(column_name AS CHAR(255)) FROM information_schema.columns WHERE "
            f"table_schema = {self.text(self.schema)} AND table_name = {self.text(table)}"
        )
        return [name.rstrip(" ") for (name,) in found]

    def create_schema(self) -> None:
        """Create the schema if it is missing. IF NOT EXISTS would always need the right to."""
        test = f"schema_name = {self.text(self.schema)}"
        if not self.fetch(f"SELECT 1 FROM information_schema.schemata WHERE {test}"):
            self.run(f"CREATE SCHEMA {self.quote(self.schema)}")

    def declared(self, name: str, dtype: pl.DataType, keyed: bool = False) -> str:
        kind = self.key_text if keyed and dtype == pl.String else self.types[dtype]
        return f"{self.quote(name)} {kind}"

    def create(
        self, table: str, schema: Mapping[str, pl.DataType], key: Sequence[str], keyed: bool = True
    ) -> None:
        parts = [
            self.declared(name, dtype, name in key) + " NOT NULL" * (name in key)
            for name, dtype in schema.items()
        ]
        parts += [f"PRIMARY KEY ({self.listed(key)})"] * keyed
        kind = "TEMPORARY TABLE" if table == STAGE else "TABLE"
        self.run(f"CREATE {kind} {self.named(table)} ({', '.join(parts)}){self.table_options}")

    def add_key(self, table: str, key: Sequence[str]) -> None:
        self.run(f"ALTER TABLE {self.named(table)} ADD PRIMARY KEY ({self.listed(key)})")

    @contextmanager
    def staged(
        self, rows: pl.DataFrame, key: Sequence[str], *, keyed: bool = False
    ) -> Iterator[None]:
        """Hold the rows in the temporary table `STAGE` for the length of the block."""
        self.create(STAGE, rows.schema, key, keyed=keyed)
        self.append(STAGE, rows)
        yield
        self.drop_stage()

    def drop_stage(self) -> None:
        self.run(f"DROP TABLE {STAGE}")

    def upsert(self, table: str, rows: pl.DataFrame, key: Sequence[str]) -> None:
        names = self.listed(rows.columns)
        values = [self.quote(name) for name in rows.columns if name not in key]
        with self.staged(rows, key):
            self.run(
                f"INSERT INTO {self.named(table)} ({names}) SELECT {names} FROM {STAGE} "
                f"ON CONFLICT ({self.listed(key)}) DO UPDATE SET "
                + ", ".join(f"{name} = excluded.{name}" for name in values)
            )

    def delete(self, table: str, keys: pl.DataFrame) -> None:
        """Delete the rows that match one of `keys` in its columns."""
        same = " AND ".join(f"t.{name} = s.{name}" for name in map(self.quote, keys.columns))
        with self.staged(keys, keys.columns):
            self.run(f"DELETE FROM {self.named(table)} AS t USING {STAGE} AS s WHERE {same}")

    def commit(self) -> None:
        self.run("COMMIT")


class Source(Connection):
    """An open database that can also be imported from."""

    @abstractmethod
    def describe(self, table: str) -> list[Column]:
        """The columns of a table or view. Empty if there is none of this name."""

    @abstractmethod
    def stream(self, sql: str, columns: Sequence[Column]) -> Generator[pl.DataFrame]:
        """A query's rows, a part at a time. A column that has a `dtype` may come as text."""
