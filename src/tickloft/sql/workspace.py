"""The connection of one run of a query, with the choice of how each table reaches it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import duckdb

from tickloft.sql import files
from tickloft.sql.scans import QueryRun, Scan
from tickloft.store.tables import DataFile, Table


class Workspace:
    """A DuckDB connection, and what earlier runs of the query showed about its views.

    `streamed` names the views that were too large to hold in memory. `direct` names those among
    them of which the query needs only a part. DuckDB reads their files itself, however large,
    since it can skip the columns and rows that a stream would have to bring.
    """

    def __init__(
        self, db: duckdb.DuckDBPyConnection, streamed: Collection[str], direct: Collection[str]
    ) -> None:
        self.db, self.run = db, QueryRun()
        self._streamed, self._direct, self._scans = streamed, direct, 0

    def reads_files(self, table: Table, chosen: Sequence[DataFile]) -> bool:
        """Whether DuckDB is to read these files of a table of prices itself."""
        size = sum(file.size for file in chosen)
        worthwhile = size <= files.CHECKED_BYTES or table.name in self._direct
        return size > 0 and worthwhile and files.is_readable(table)

    def register(self, scan: Scan, name: str | None = None) -> str:
        """Gives the name under which DuckDB knows the scan."""
        self._scans += 1
        name = name or f"_scan_{self._scans}"
        self.db.register(name, scan if scan.view in self._streamed else scan.lazy())
        return name

    def view(self, name: str, query: str) -> None:
        self.db.execute(f"create or replace temporary view {files.quoted(name)} as {query}")
