"""MySQL and MariaDB, through PyMySQL. Polars parses and spells the values, a column at a time."""

from __future__ import annotations

import os
from collections.abc import Generator, Sequence
from typing import Any, ClassVar

import polars as pl
import pymysql

from tickloft.errors import DatabaseError, UsageError
from tickloft.sources.databases.address import Address
from tickloft.sources.databases.connection import (
    CONNECT_SECONDS,
    STAGE,
    Column,
    Source,
    decimal_type,
)

_SETTINGS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key")
_FETCHED_ROWS = 50_000
_STATEMENT_BYTES = 1 << 20  # well under the smallest usual max_allowed_packet
_DAY_SECONDS = 86_400
_UTC = pl.Datetime("us", "UTC")
_TYPES: dict[str, pl.DataType] = {
    **dict.fromkeys(["tinyint", "smallint", "mediumint", "year"], pl.Int32()),
    **dict.fromkeys(["int", "bigint"], pl.Int64()),
    **dict.fromkeys(["binary", "varbinary", "tinyblob", "blob"], pl.Binary()),
    **dict.fromkeys(["mediumblob", "longblob", "geometry", "point"], pl.Binary()),
    "double": pl.Float64(),
    "date": pl.Date(),
    "datetime": pl.Datetime("us"),
    "timestamp": _UTC,
}


class MySql(Source):
    errors = (pymysql.MySQLError,)
    setup = (
        "SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', "
        "net_write_timeout = 3600",
    )
    current_schema = "DATABASE()"
    key_text = "VARCHAR(255)"
    types: ClassVar[dict[pl.DataType, str]] = {
        **{kind: "JSON" if kind == pl.List else name for kind, name in Source.types.items()},
        pl.String(): "MEDIUMTEXT",
        pl.Binary(): "MEDIUMBLOB",
        _UTC: "DATETIME(6) COMMENT 'UTC'",  # TIMESTAMP holds only 1970 to 2038
        pl.Datetime("us"): "DATETIME(6)",
    }

    def __init__(self, address: Address) -> None:
        settings: dict[str, Any] = {n: v for n, v in address.settings.items() if n != "charset"}
        if settings.keys() - set(_SETTINGS):
            raise UsageError(f"after its ?, a mysql:// URL takes only {', '.join(_SETTINGS)}")
        if "ssl_ca" in settings:
            settings |= {"ssl_verify_cert": True, "ssl_verify_identity": True}
        self._connection = pymysql.connect(
            host=address.host or None,
            port=address.port or 3306,
            user=address.user or None,
            password=(address.password or os.environ.get("MYSQL_PWD", "")).encode(),
            database=address.database or None,
            charset="utf8mb4",
            connect_timeout=CONNECT_SECONDS,
            **settings,
        )
        # Other collations treat symbols as equal if they differ by case, accent or trailing space.
        maria = "mariadb" in self.fetch("SELECT VERSION()")[0][0].lower()
        collation = "utf8mb4_nopad_bin" if maria else "utf8mb4_0900_bin"
        self.table_options = f" ENGINE=InnoDB CHARACTER SET utf8mb4 COLLATE {collation}"

    @staticmethod
    def explain(error: Exception) -> str:
        return str(error.args[-1] if error.args else error)

    def run(self, sql: str) -> None:
        self.fetch(sql)

    def fetch(self, sql: str) -> Sequence[tuple[Any, ...]]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())

    def lock(self) -> None:
        if not self.fetch(f"SELECT GET_LOCK('tickloft export', {_DAY_SECONDS})")[0][0]:
            raise DatabaseError("another export to this server has been running for a day")

    def close(self) -> None:
        self._connection.close()

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def text(self, value: str) -> str:
        return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"

    def drop_stage(self) -> None:
        self.run(f"DROP TEMPORARY TABLE {STAGE}")  # a plain DROP would commit

    def append(self, table: str, rows: pl.DataFrame, ending: str = "") -> None:
        start = f"INSERT INTO {self.named(table)} ({self.listed(rows.columns)}) VALUES ("
        cells = [_spelt(name, dtype).fill_null("NULL") for name, dtype in rows.schema.items()]
        statement = pl.col("row").str.len_bytes().cast(pl.Int64).cum_sum() // _STATEMENT_BYTES
        spelt = rows.select(row=pl.concat_str(cells, separator=",")).with_columns(part=statement)
        for part in spelt.partition_by("part"):
            self.run(f"{start}{part['row'].str.join('),(').item()}){ending}")

    def upsert(self, table: str, rows: pl.DataFrame, key: Sequence[str]) -> None:
        values = [self.quote(name) for name in rows.columns if name not in key]
        updates = ", ".join(f"{name} = VALUES({name})" for name in values)
        self.append(table, rows, f" ON DUPLICATE KEY UPDATE {updates}")

    def delete(self, table: str, keys: pl.DataFrame) -> None:
        name = self.named(table)
        # Some servers refuse any table that has no primary key, even a temporary one.
        with self.staged(keys.unique(), keys.columns, keyed=True):
            self.run(f"DELETE {name} FROM {name} JOIN {STAGE} USING ({self.listed(keys.columns)})")

    def describe(self, table: str) -> list[Column]:
        own = f"table_schema = {self.text(self.schema)} AND table_name = {self.text(table)}"
        keys = self.fetch(
            "SELECT column_name, seq_in_index FROM information_schema.statistics "
            f"WHERE {own} AND index_name = 'PRIMARY'"
        )
        found = self.fetch(
            "SELECT column_name, CAST(data_type AS CHAR), CAST(column_type AS CHAR), "
            "CAST(column_comment AS CHAR), numeric_precision, numeric_scale "
            f"FROM information_schema.columns WHERE {own} ORDER BY ordinal_position"
        )
        columns = []
        for name, kind, spelt, comment, precision, scale in found:
            selected, dtype = self.quote(name), _TYPES.get(kind, pl.String())
            if kind == "decimal":
                dtype = decimal_type(precision, scale)
            elif kind == "float":  # as it is, the server would send only six digits
                selected, dtype = f"{selected} + 0e0", pl.Float32()
            elif kind == "bit" or (kind == "bigint" and "unsigned" in spelt):
                selected, dtype = f"{selected} + 0", pl.UInt64()
            elif kind == "datetime" and comment == "UTC":
                dtype = _UTC
            columns.append(
                Column(name, selected, dtype, dict(keys).get(name, 0), kind == "decimal")
            )
        return columns

    def stream(self, sql: str, columns: Sequence[Column]) -> Generator[pl.DataFrame]:
        self._connection.decoders = {}
        cursor = self._connection.cursor(pymysql.cursors.SSCursor)
        cursor.execute(sql)
        try:
            while rows := cursor.fetchmany(_FETCHED_ROWS):
                cells = enumerate(zip(zip(*rows, strict=True), columns, strict=True))
                yield pl.DataFrame([_parsed(f"c{at}", *each) for at, each in cells])
        finally:
            # Else the driver would read the rest of an abandoned table, or warn that it cannot.
            if result := getattr(cursor, "_result", None):
                result.unbuffered_active = False


def _parsed(name: str, cells: tuple[Any, ...], column: Column) -> pl.Series:
    """A zero date is a missing one."""
    values = pl.Series(name, cells, pl.Binary if column.dtype == pl.Binary else pl.String)
    if column.dtype == pl.Date:
        return values.str.to_date("%Y-%m-%d", strict=False)
    if column.dtype == pl.Datetime("ns", "UTC"):  # MySQL has no such type, so it is an integer
        return values.cast(pl.Int64)
    if isinstance(column.dtype, pl.Datetime):
        clock = values.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
        return clock.dt.replace_time_zone(column.dtype.time_zone)
    return values


def _spelt(name: str, dtype: pl.DataType) -> pl.Expr:
    """Each value as an SQL literal. Text is sent as hex, so no server setting can misread it."""
    column = pl.col(name)
    if dtype == pl.List:
        as_json = pl.struct(v=column).struct.json_encode().str.slice(5).str.strip_suffix("}")
        column, dtype = pl.when(column.is_not_null()).then(as_json), pl.String()
    if dtype in (pl.String, pl.Binary):
        start = "_utf8mb4 x'" if dtype == pl.String else "x'"
        return start + column.cast(pl.Binary).bin.encode("hex") + "'"
    if dtype.is_temporal():
        return column.dt.to_string("'%F'" if dtype == pl.Date else "'%F %T%.6f'")
    # MySQL has neither infinity nor NaN.
    return (pl.when(column.is_finite()).then(column) if dtype.is_float() else column).cast(
        pl.String
    )
