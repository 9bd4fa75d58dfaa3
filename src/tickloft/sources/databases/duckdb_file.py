"""A DuckDB file as a target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import duckdb
import polars as pl

from tickloft.sources.databases.address import Address
from tickloft.sources.databases.connection import STAGE, Connection


class DuckDb(Connection):
    errors = (duckdb.Error,)
    setup = ("BEGIN",)

    def __init__(self, address: Address) -> None:
        self._connection = duckdb.connect(address.database)
        self.run("SET autoinstall_known_extensions = false; SET enable_progress_bar = false")
        self._catalog = self.fetch("SELECT current_database()")[0][0]

    def named(self, table: str) -> str:
        """With the catalog too, since DuckDB confuses a file and a schema of the same name."""
        return ("" if table == STAGE else f"{self.quote(self._catalog)}.") + super().named(table)

    def run(self, sql: str) -> None:
        self._connection.execute(sql)

    def fetch(self, sql: str) -> Sequence[tuple[Any, ...]]:
        return self._connection.execute(sql).fetchall()

    def append(self, table: str, rows: pl.DataFrame) -> None:
        self._connection.register("tickloft_rows", rows.to_arrow())
        self.run(f"INSERT INTO {self.named(table)} BY NAME FROM tickloft_rows")
        self._connection.unregister("tickloft_rows")

    def lock(self) -> None:
        """Opening the file has locked it."""

    def close(self) -> None:
        self._connection.close()
