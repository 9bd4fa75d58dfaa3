"""Verbs that exchange rows with databases."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from typing import Literal

import tickloft
from tickloft.errors import StoreError
from tickloft.loft.reading import Reading
from tickloft.loft.writing import Duplicates
from tickloft.market.schema import Basis
from tickloft.read.frames import Frame, Zone
from tickloft.report import Report
from tickloft.store.versions import AsOf


class Databases(Reading[Frame]):
    def import_database(
        self,
        url: str,
        table: str,
        *,
        schema: str | None = None,
        watermark: str | None = None,
        look_back: str | int | None = None,
        order_by: str | None = None,
        symbol: str | None = None,
        interval: str | None = None,
        tz: Zone | None = None,
        calendar: str | os.PathLike[str] | None = None,
        basis: Basis | None = None,
        conditions: str | os.PathLike[str] | None = None,
        keep_ticks: bool = True,
        replace: bool = False,
        append: bool = False,
        adjusted_to: str | date | None = None,
        settle: str | Iterable[str] | None = None,
        current_tickers: bool = False,
        duplicates: Duplicates = "error",
        columns: Mapping[str, str | int] | None = None,
        date_format: str | None = None,
        where: Mapping[str, str] | None = None,
        stamped: Literal["start", "end"] | None = None,
        skip_bad_rows: bool = False,
        decimal: Literal[".", ","] | None = None,
        price_scale: float | None = None,
    ) -> Report:
        """Import a table or view of PostgreSQL or MySQL, whole or not at all, as a frame would be.

        Args:
            url: A `postgresql://` or `mysql://` URL.
            table: The database's table or view.
            schema: The table's schema, if not the default one.
            watermark: A column that grows as rows are written. Later imports then read only the
                rows from its highest imported value, less `look_back=`.
            look_back: How far before the watermark to read again. By default "3d", or 10,000 for
                integers.
            order_by: The column that orders tied ticks, if not the primary key.
            others: As for `import_files`.

        Example:
            >>> loft.import_database("postgresql://db/prices", "daily", watermark="updated")
        """
        given = locals()
        from tickloft.export.reimport import Reimport
        from tickloft.sources.databases.address import Address
        from tickloft.write.imports.databases import TableImport, import_table
        from tickloft.write.options import split_options

        request = TableImport(Address.parse(url), table, schema, watermark, look_back, order_by)
        reading, options = split_options(given)
        exports = Reimport(self._in_polars().replay, reading, options)
        return import_table(self._store, request, reading, options, exports)

    def preview_database(
        self,
        url: str,
        table: str,
        *,
        schema: str | None = None,
        symbol: str | None = None,
        interval: str | None = None,
        tz: Zone | None = None,
        calendar: str | os.PathLike[str] | None = None,
        basis: Basis | None = None,
        conditions: str | os.PathLike[str] | None = None,
        keep_ticks: bool = True,
        replace: bool = False,
        append: bool = False,
        adjusted_to: str | date | None = None,
        settle: str | Iterable[str] | None = None,
        current_tickers: bool = False,
        duplicates: Duplicates = "error",
        columns: Mapping[str, str | int] | None = None,
        date_format: str | None = None,
        where: Mapping[str, str] | None = None,
        stamped: Literal["start", "end"] | None = None,
        skip_bad_rows: bool = False,
        decimal: Literal[".", ","] | None = None,
        price_scale: float | None = None,
    ) -> tickloft.Preview:
        """How `import_database` would understand the whole table. Stores nothing.

        Args:
            others: As for `import_database`.

        Example:
            >>> loft.preview_database("postgresql://db/prices", "daily")
        """
        given = locals()
        from tickloft.sources.databases.address import Address
        from tickloft.write.imports.databases import TableImport, preview_table
        from tickloft.write.imports.routing import with_zones_of
        from tickloft.write.options import split_options

        reading, _ = split_options(given)
        with suppress(StoreError):  # there may be no store yet
            reading = with_zones_of(self._store.state(), reading)
        return preview_table(TableImport(Address.parse(url), table, schema), reading)

    def export_database(
        self,
        url: str | os.PathLike[str],
        tables: str | Iterable[str] | None = None,
        *,
        schema: str | None = None,
        as_of: AsOf | None = None,
        replace: bool = False,
    ) -> tickloft.Exported:
        """Make tables in PostgreSQL, MySQL or a DuckDB file equal the store's, in one transaction.

        Only what changed since the last export is sent. A table that Tickloft did not make is never
        touched.

        Args:
            url: A `postgresql://` or `mysql://` URL, or the path of a `.duckdb` file.
            tables: Which of the store's tables to send.
            schema: Where the tables go, if not in the default schema.
            replace: Send every row again, also over another store's export.
            others: As for `bars`.

        Example:
            >>> loft.export_database("copy.duckdb", ["bars_1d", "actions"])
        """
        from tickloft.export.databases import export_store
        from tickloft.sources.databases.address import Address

        return export_store(self._store, Address.parse(url), tables, schema, as_of, replace)
