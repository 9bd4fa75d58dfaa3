"""Committing a table's new files and columns to its Delta log."""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from tickloft.kernels.threads import pool
from tickloft.market.days import day_from_number
from tickloft.store.backends.folder import Folder
from tickloft.store.files.columns import TYPES
from tickloft.store.files.delta import EPOCH, TYPE_KEY, damaged_log, open_log
from tickloft.store.files.listing import LISTING
from tickloft.store.tables import DataFile, Table

if TYPE_CHECKING:
    from deltalake import CommitProperties, DeltaTable

# By default Delta forgets old versions by itself.
_KEEP_HISTORY = {
    "delta.logRetentionDuration": "interval 36500 days",
    "delta.deletedFileRetentionDuration": "interval 36500 days",
}


class Publisher:
    """Commits tables to their logs. Only the holder of the write lock may use it."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._logs: dict[str, DeltaTable] = {}
        self._behind: set[str] = set()  # an open log does not show the commit that it made
        self._updates: dict[str, Future[None]] = {}

    @contextmanager
    def catching_up(self) -> Iterator[None]:
        """While the block stages a write, have the open logs read the last write's commits."""
        behind, self._behind = self._behind & self._logs.keys(), set()
        with pool(1, "log") as side:
            self._updates = {n: side.submit(self._logs[n].update_incremental) for n in behind}
            try:
                yield
            finally:
                self._updates = {}

    def publish(self, before: Table, version: int | None, after: Table, source: str) -> int:
        """Take the log from `before`, at `version`, to `after`. Gives the new Delta version."""
        from deltalake import Field
        from deltalake.transaction import AddAction, RemoveAction

        log = self._rewind(after, version)
        properties, published = _without_retries(source), log.version()
        known = {field.name for field in log.schema().fields}
        if new := [_field(name, kind) for name, kind in after.columns.items() if name not in known]:
            fields = [Field.from_json(json.dumps(field)) for field in new]
            log.alter.add_columns(fields, commit_properties=properties)
            published += 1
            log = self._logs[after.name] = open_log(self._folder, after.name, published)
        now = time.time_ns() // 10**6
        added, removed = after.file_list.changes_since(before.file_list)
        actions: list[Any] = [
            AddAction(file.name, file.size, {}, now, True, _statistics(after, file))
            for file in added
        ]
        actions += [RemoveAction(file.name, True, now) for file in removed]
        if actions:
            log.create_write_transaction(
                actions, "append", log.schema(), commit_properties=properties
            )
            published += 1
            self._behind.add(after.name)
        return published

    def _rewind(self, table: Table, version: int | None) -> DeltaTable:
        """The table's log, without what a writer that died had added after `version`."""
        update = self._updates.pop(table.name, None)
        if version is None:
            log = self._logs[table.name] = self._start(table)
            return log
        if update:
            update.result()
        elif table.name in self._logs:
            self._logs[table.name].update_incremental()
        else:
            self._logs[table.name] = open_log(self._folder, table.name)
        log = self._logs[table.name]
        self._folder.confirm_lock()  # so any commit past `version` is a dead writer's
        if (newest := log.version()) < version:
            raise damaged_log(self._folder, table.name, f"commit {newest + 1} is missing")
        if newest > version:
            log.restore(version, commit_properties=_without_retries("undo"))
            log = self._logs[table.name] = open_log(self._folder, table.name, newest + 1)
        return log

    def _start(self, table: Table) -> DeltaTable:
        self.discard(table.name)
        return self._create(table, "error")

    def _create(self, table: Table, mode: Literal["error", "overwrite"]) -> DeltaTable:
        from deltalake import DeltaTable, Schema

        fields = [_field(name, kind) for name, kind in table.columns.items()]
        return DeltaTable.create(
            self._folder.locate(table.name),
            Schema.from_json(json.dumps({"type": "struct", "fields": fields})),
            mode,
            configuration=_KEEP_HISTORY,
            storage_options=self._folder.storage_options,
            commit_properties=_without_retries("create"),
        )

    def discard(self, name: str) -> None:
        """Remove the log of a table that no version names."""
        self._folder.delete(f"{name}/{LISTING}")
        shutil.rmtree(self._folder.locate(f"{name}/_delta_log"), ignore_errors=True)


def _without_retries(source: str) -> CommitProperties:
    """Properties of a commit that is not retried.

    A retry would commit on top of a change that the write's checks never saw.
    """
    from deltalake import CommitProperties

    return CommitProperties(max_commit_retries=0, custom_metadata={"tickloft": source})


def _field(name: str, kind: str) -> dict[str, Any]:
    return {
        "name": name,
        "type": TYPES[kind].delta,
        "nullable": True,
        "metadata": {TYPE_KEY: kind},
    }


def _statistics(table: Table, file: DataFile) -> str:
    statistics: dict[str, Any] = {"numRecords": file.rows}
    if table.ranged:
        kind = table.columns["time"]
        statistics |= {
            "minValues": {"time": _spell(file.first, kind), "symbol": file.lowest_key},
            "maxValues": {"time": _spell(file.last, kind), "symbol": file.highest_key},
            "nullCount": {"time": 0, "symbol": 0},
        }
    return json.dumps(statistics)


def _spell(stamp: int, kind: str) -> int | str:
    if kind == "date":
        return day_from_number(stamp).isoformat()
    if kind == "timestamp":
        moment = EPOCH + timedelta(microseconds=stamp)
        return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")
    return stamp
