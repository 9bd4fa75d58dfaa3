"""Running a query on DuckDB. Each has a session of its own, with views of the tables it names."""

from __future__ import annotations

import functools
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from tickloft.errors import StoreError, UsageError
from tickloft.read.frames import with_index_as_columns
from tickloft.read.scan.memory import require_memory
from tickloft.read.selection import Selection
from tickloft.sql.functions import USAGE, with_calls_made
from tickloft.sql.scans import MustStreamError, QueryRun
from tickloft.sql.views import Views, view_names
from tickloft.sql.workspace import Workspace
from tickloft.store.tables import DATA_FILE_NAME

_BATCH_ROWS = 250_000
# These statements have effects outside the session, which would be repeated if a later statement
# made the query start again.
_HAS_SIDE_EFFECTS = {duckdb.StatementType.ATTACH, duckdb.StatementType.COPY}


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
    """One database for each process, as a fork has none of its parent's threads."""
    return _new_database()


class Session:
    """One query, on the prices of a selection."""

    def __init__(self, selection: Selection, frames: Mapping[str, Any] | None) -> None:
        self._selection, self._frames = selection, frames or {}

    def read(self, query: str, parameters: Any) -> pl.DataFrame:
        [rows] = self._results(query, parameters, _at_once)
        return rows

    def batches(self, query: str, parameters: Any) -> Iterator[pl.DataFrame]:
        """At least one frame, so that an empty result has its columns."""
        return self._results(query, parameters, _in_batches)

    def _results(
        self,
        query: str,
        parameters: Any,
        fetch: Callable[[duckdb.DuckDBPyRelation], Iterator[pa.Table]],
    ) -> Iterator[pl.DataFrame]:
        if not isinstance(query, str) or not query.strip():
            raise UsageError("give a query, such as: select * from bars_1d")
        query, made = with_calls_made(query, self._selection)
        frames, kinds = {**self._frames, **made}, _statement_kinds(query)
        may_restart = _HAS_SIDE_EFFECTS.isdisjoint(kinds[:-1])
        streamed = set() if may_restart else set(re.findall(r"\w+", query.lower()))
        picked_from: set[str] = set()
        while True:
            # A single SELECT changes nothing, so it can share a database and not start one.
            is_one_select = kinds == [duckdb.StatementType.SELECT]
            with _shared_database(os.getpid()).cursor() if is_one_select else _new_database() as db:
                workspace = Workspace(db, streamed, streamed & picked_from)
                try:
                    db.execute("set timezone = 'UTC'; set enable_progress_bar = false")
                    for name, frame in frames.items():
                        db.register(name, with_index_as_columns(frame))
                    views = Views(workspace, self._selection)
                    views.make(query, parameters, frames, only_reads=is_one_select)
                    result = db.sql(query, params=parameters)
                    # A statement such as COPY has no result.
                    for rows in fetch(db.sql("select true as done") if result is None else result):
                        workspace.run.make_final()
                        yield _shown(rows)
                    return
                except (duckdb.Error, OSError, MustStreamError) as error:
                    if workspace.run.too_large <= streamed:
                        raise self._explained(error, workspace.run) from None
            streamed |= workspace.run.too_large
            picked_from |= workspace.run.picked_from

    def _explained(self, error: Exception, run: QueryRun) -> Exception:
        state, message = self._selection.state, str(error).strip()
        if run.error:
            return run.error
        if DATA_FILE_NAME.search(cause := state.folder.explain(error)):
            return StoreError(f"{state.folder} cannot be read: {cause}")
        if missing := re.match(r"Catalog Error: Table with name (.*) does not exist", message):
            message = (
                f"there is no table {missing[1]}; the store has {', '.join(view_names(state))}"
            )
        elif re.match(r"(?i)Catalog Error: \w+ Function with name (chain|book) does not", message):
            message = USAGE
        return UsageError(message)


def _statement_kinds(query: str) -> list[duckdb.StatementType]:
    with _shared_database(os.getpid()).cursor() as db:
        try:
            return [statement.type for statement in db.extract_statements(query)]
        except duckdb.Error:  # running the query will tell what is wrong
            return []


def _at_once(result: duckdb.DuckDBPyRelation) -> Iterator[pa.Table]:
    parts, size = [], 0
    for part in _in_batches(result):
        parts.append(part)
        require_memory(size := size + part.nbytes, "this result", "stream it with `sql_batches`")
    yield pa.concat_tables(parts)


def _in_batches(result: duckdb.DuckDBPyRelation) -> Iterator[pa.Table]:
    reader, empty = result.to_arrow_reader(_BATCH_ROWS), True
    for batch in reader:
        empty = False
        yield pa.Table.from_batches([batch])
    if empty:
        yield reader.schema.empty_table()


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
