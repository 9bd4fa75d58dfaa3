"""PostgreSQL, through ADBC: rows travel as binary COPY in both directions."""

from __future__ import annotations

import re
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from typing import Any
from urllib.parse import quote, urlencode

import polars as pl
import pyarrow as pa
from adbc_driver_postgresql import dbapi

from tickloft.sources.databases.address import Address
from tickloft.sources.databases.connection import (
    CONNECT_SECONDS,
    STAGE,
    Column,
    Source,
    ahead,
    decimal_type,
)

# Batches are small, so that the server works on one while the driver encodes the next.
_SENT_ROWS = 4096
_EXPORT_LOCK = int.from_bytes(b"tickloft")
_TYPES: dict[str, pl.DataType | None] = {
    "int2": pl.Int16(),
    "int4": pl.Int32(),
    "int8": pl.Int64(),
    "float4": pl.Float32(),
    "date": pl.Date(),
    "timestamp": pl.Datetime("us"),
    "timestamptz": pl.Datetime("us", "UTC"),
    **dict.fromkeys(["float8", "bool", "bytea", "time"]),
    **dict.fromkeys(["_text", "_varchar", "_float8", "_int2", "_int4", "_int8"]),
}


class Postgres(Source):
    errors = (dbapi.Error, pa.ArrowException, ConnectionError)
    setup = (
        "BEGIN",
        "SET LOCAL standard_conforming_strings = on",
        "SET LOCAL TimeZone = 'UTC'",
        # Else a scan may start in the middle or run in parts, and tied ticks change places.
        "SET LOCAL synchronize_seqscans = off",
        "SET LOCAL max_parallel_workers_per_gather = 0",
    )
    key_text = 'TEXT COLLATE "C"'
    keys_last = True

    def __init__(self, address: Address) -> None:
        given = {"host": address.host, "port": address.port, "dbname": address.database}
        given |= {"user": address.user, "password": address.password}
        settings = {"connect_timeout": CONNECT_SECONDS, "application_name": "tickloft"}
        settings |= {name: value for name, value in given.items() if value}
        settings |= {**address.settings, "client_encoding": "UTF8"}
        url = f"postgresql://?{urlencode(settings, quote_via=quote)}"
        self._connection = dbapi.connect(url, autocommit=True)
        self._cursor = self._connection.cursor()

    @staticmethod
    def explain(error: Exception) -> str:
        cause = re.split(r"Query was:|\nLINE \d|\. SQLSTATE", str(error))[0]
        return re.sub(r"^.*?\[libpq\] |^.*?ERROR: ", "", cause)

    def run(self, sql: str) -> None:
        self._cursor.executescript(sql)

    def fetch(self, sql: str) -> Sequence[tuple[Any, ...]]:
        self._cursor.execute(sql)
        return list(self._cursor.fetchall())

    def lock(self) -> None:
        self.run(f"SELECT pg_advisory_xact_lock({_EXPORT_LOCK})")

    def close(self) -> None:
        self._cursor.close()
        self._connection.close()

    def column_names(self, table: str) -> list[str]:
        return [column.name for column in self.describe(table)]

    def append(self, table: str, rows: pl.DataFrame) -> None:
        arrow = rows.to_arrow(compat_level=pl.CompatLevel.oldest())
        place: dict[str, Any] = (
            {"temporary": True} if table == STAGE else {"db_schema_name": self.schema}
        )
        with self._connection.cursor() as cursor:
            cursor.adbc_ingest(table, arrow.to_reader(_SENT_ROWS), "append", **place)
        if table == STAGE:
            self.run(f"ANALYZE {STAGE}")

    def describe(self, table: str) -> list[Column]:
        found = self.fetch(
            "SELECT a.attname::text, coalesce(base.typname, t.typname)::text, "
            "greatest(a.atttypmod, t.typtypmod) - 4, "
            "coalesce(array_position(k.conkey, a.attnum), 0) "
            "FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid "
            "LEFT JOIN pg_type base ON base.oid = t.typbasetype "
            "LEFT JOIN pg_constraint k ON k.conrelid = a.attrelid AND k.contype = 'p' "
            f"WHERE a.attrelid = to_regclass({self.text(self.named(table))}) "
            "AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"
        )
        return [self._column(*row) for row in found]

    def _column(self, name: str, kind: str, modifier: int, key: int) -> Column:
        if kind in ("numeric", "money"):
            dtype = decimal_type(*divmod(modifier, 1 << 16)) if modifier >= 0 else pl.Float64()
            return Column(name, f"{self.quote(name)}::numeric::text", dtype, key, decimal=True)
        if kind in _TYPES:
            selected = f'{self.quote(name)}::"{kind}"'
            if kind.startswith(("date", "timestamp")):
                selected = f"CASE WHEN isfinite({selected}) THEN {selected} END"
            return Column(name, selected, _TYPES[kind], key)
        return Column(name, f"{self.quote(name)}::text", pl.String(), key)

    def stream(self, sql: str, columns: Sequence[Column]) -> Generator[pl.DataFrame]:
        self._cursor.execute(sql)
        frames = map(pl.DataFrame, self._cursor.fetch_record_batch())
        with closing(ahead(frames, 4)) as coming:
            try:
                for frame in coming:  # noqa: UP028 (`yield from` would close it before the cancel)
                    yield frame
            except OSError as error:  # how Arrow passes on the driver's errors
                raise ConnectionError(error) from None
            except BaseException:
                with suppress(dbapi.Error):
                    self._cursor.adbc_cancel()
                raise
