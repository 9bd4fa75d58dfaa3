"""Each table's Delta log, which records its files and lets other tools read them."""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from tickloft.errors import StoreError
from tickloft.market.spans import day_from_number
from tickloft.store.backends.folder import Folder
from tickloft.store.columns import TYPES
from tickloft.store.sealed import seal, unseal
from tickloft.store.tables import DataFile, Table
from tickloft.store.versions import Version, record_name

if TYPE_CHECKING:
    from deltalake import CommitProperties, DeltaTable

# The newest Delta version's columns and files, so that a read need not replay the log.
LISTING = "_listing.json"
_TYPE_KEY = "tickloft.type"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# By default Delta forgets old versions by itself.
_KEEP_HISTORY = {
    "delta.logRetentionDuration": "interval 36500 days",
    "delta.deletedFileRetentionDuration": "interval 36500 days",
}


def _commit_name(name: str, version: int) -> str:
    return f"{name}/_delta_log/{version:020d}.json"


def has_version(folder: Folder, name: str, version: int) -> bool:
    return folder.exists(_commit_name(name, version))


def log_files(folder: Folder, name: str, after: int, last: int) -> list[str]:
    """The commits and checkpoints of the Delta versions in (after, last]."""
    checkpoints = [
        f"{name}/_delta_log/{file}"
        for file in folder.list(f"{name}/_delta_log")
        if file[20:] == ".checkpoint.parquet" and after < int(file[:20]) <= last
    ]
    return [_commit_name(name, version) for version in range(after + 1, last + 1)] + checkpoints


def files_added(folder: Folder, name: str, versions: set[int], after: int = -1) -> set[str]:
    """The data files of these Delta versions, but for those that version `after` has too.

    One pass over the log, where opening each version would take the square of the time.
    """
    found: set[str] = set()
    fresh: set[str] = set()
    with _blaming_log(folder, name):
        for version, actions in _commits(folder, name, after, max(versions)):
            fresh -= {action["remove"]["path"] for action in actions if "remove" in action}
            fresh |= {action["add"]["path"] for action in actions if "add" in action}
            if version in versions:
                found |= fresh
                fresh.clear()
    return found


def verify_log(folder: Folder, name: str, checksums: Mapping[int, int]) -> None:
    """Fail unless the log gives each of these Delta versions the checksum it was made with."""
    columns: dict[str, str] = {}
    files: dict[str, DataFile] = {}
    with _blaming_log(folder, name):
        for version, actions in _commits(folder, name, -1, max(checksums)):
            for described in (action["metaData"] for action in actions if "metaData" in action):
                fields = json.loads(described["schemaString"])["fields"]
                columns = {field["name"]: field["metadata"][_TYPE_KEY] for field in fields}
            for action in actions:
                if "add" in action:
                    files[action["add"]["path"]] = _added_file(action["add"], columns)
                elif "remove" in action:
                    files.pop(action["remove"]["path"], None)
            if version in checksums:
                table = Table(folder, name, columns, tuple(files.values()))
                _require_checksum(table, version, checksums[version])
    # As readers open it: through its checkpoints, and up to a dead writer's commits.
    load_from_log(folder, name, max(checksums), checksums[max(checksums)])
    load_from_log(folder, name, None, None)


def _commits(folder: Folder, name: str, after: int, last: int) -> Iterator[tuple[int, list[Any]]]:
    numbers = range(after + 1, last + 1)
    commits = folder.read_each([_commit_name(name, version) for version in numbers])
    for version, commit in zip(numbers, commits, strict=True):
        if not (actions := [json.loads(line) for line in commit.splitlines()]):
            raise ValueError(f"commit {version} is empty")
        yield version, actions


@contextmanager
def _blaming_log(folder: Folder, name: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise _damaged_log(folder, name, folder.explain(error)) from None


def _damaged_log(folder: Folder, name: str, cause: str) -> StoreError:
    return StoreError(
        f"{folder}: the log of table {name} is damaged: {cause}; restore a backup to a new place"
    )


def _require_checksum(table: Table, version: int | None, checksum: int | None) -> None:
    if checksum not in (None, table.checksum):
        raise _damaged_log(table.folder, table.name, f"commit {version} is not as it was written")


def load_table(
    folder: Folder, name: str, version: int | None, checksum: int | None = None
) -> Table:
    """A table at one Delta version, or at its newest."""
    listing = _listing(folder, name)
    if listing and listing["version"] == version:
        files = tuple(DataFile(*file) for file in listing["files"])
        return Table(folder, name, listing["columns"], files)
    if listing and not folder.exists(record_name(listing["record"])):
        raise _lost_record(folder, listing["record"])
    return load_from_log(folder, name, version, checksum)


def require_no_later(folder: Folder, name: str, newest: Version) -> None:
    """Fail if a version after `newest` wrote this table.

    A listing is saved after its version's record. So it tells a version that was lost from one
    that a dead writer never made, whose commits are undone and whose files are pruned.
    """
    if (listing := _listing(folder, name)) and listing["record"] > newest.number:
        raise _lost_record(folder, newest.number + 1)


def _lost_record(folder: Folder, number: int) -> StoreError:
    return StoreError(
        f"{folder.locate(record_name(number))} is missing; copy it from a backup, or delete each "
        f"table's {LISTING} to give that version up"
    )


def _listing(folder: Folder, name: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        return unseal(folder.read(f"{name}/{LISTING}"))
    return None


def load_from_log(folder: Folder, name: str, version: int | None, checksum: int | None) -> Table:
    from deltalake.exceptions import DeltaError

    try:
        table = _from_log(folder, name, _open_log(folder, name, version))
    except (DeltaError, OSError, ValueError, KeyError, pl.exceptions.PolarsError) as error:
        cause = folder.explain(error)
        raise StoreError(
            f"{folder}: the log of table {name} is damaged or out of reach: {cause}"
        ) from None
    _require_checksum(table, version, checksum)
    return table


def _open_log(folder: Folder, name: str, version: int | None = None) -> DeltaTable:
    from deltalake import DeltaTable

    return DeltaTable(folder.locate(name), version, folder.storage_options)


def _once(source: str) -> CommitProperties:
    """A retry would commit on top of a change that the key checks never saw."""
    from deltalake import CommitProperties

    return CommitProperties(max_commit_retries=0, custom_metadata={"tickloft": source})


def _from_log(folder: Folder, name: str, log: DeltaTable) -> Table:
    columns = {field.name: field.metadata[_TYPE_KEY] for field in log.schema().fields}
    table = Table(folder, name, columns)
    added = pl.DataFrame(log.get_add_actions(flatten=True))
    if added.is_empty():
        return table
    described = [pl.col("path", "size_bytes", "num_records")]
    if table.shape:
        described += [
            pl.col("min.time", "max.time").to_physical(),
            pl.col("min.symbol", "max.symbol"),
        ]
    return table.with_files(DataFile(*row) for row in added.select(described).rows())


class Publisher:
    """Commits tables to their logs. Only the holder of the write lock may use it."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._logs: dict[str, DeltaTable] = {}

    def publish(self, before: Table, version: int | None, after: Table, source: str) -> int:
        """Take the log from `before`, at `version`, to `after`. Gives the new Delta version."""
        from deltalake import Field
        from deltalake.transaction import AddAction, RemoveAction

        log = self._rewind(after, version)
        properties, published = _once(source), log.version()
        known = {field.name for field in log.schema().fields}
        if new := [_field(name, kind) for name, kind in after.columns.items() if name not in known]:
            fields = [Field.from_json(json.dumps(field)) for field in new]
            log.alter.add_columns(fields, commit_properties=properties)
            published += 1
            log = self._logs[after.name] = _open_log(self._folder, after.name, published)
        now = time.time_ns() // 10**6
        old, current = set(before.files), set(after.files)
        actions: list[Any] = [
            AddAction(file.name, file.size, {}, now, True, _statistics(after, file))
            for file in after.files
            if file not in old
        ]
        actions += [RemoveAction(file.name, True, now) for file in old - current]
        if actions:
            log.create_write_transaction(
                actions, "append", log.schema(), commit_properties=properties
            )
            published += 1
        return published

    def save_listing(self, table: Table, version: Version) -> None:
        listing = {"record": version.number, "version": version.tables[table.name]}
        content = seal({**listing, "columns": dict(table.columns), "files": table.files})
        with suppress(OSError):  # the log holds the same facts
            self._folder.put(f"{table.name}/{LISTING}", content, durable=False)

    def _rewind(self, table: Table, version: int | None) -> DeltaTable:
        """The table's log, without what a writer that died had added after `version`."""
        if version is None:
            log = self._logs[table.name] = self._start(table)
            return log
        if table.name in self._logs:
            self._logs[table.name].update_incremental()
        else:
            self._logs[table.name] = _open_log(self._folder, table.name)
        log = self._logs[table.name]
        self._folder.confirm_lock()  # so what lies beyond `version` is no live writer's
        if (newest := log.version()) < version:
            raise _damaged_log(self._folder, table.name, f"commit {newest + 1} is missing")
        if newest > version:
            log.restore(version, commit_properties=_once("undo"))
            log = self._logs[table.name] = _open_log(self._folder, table.name, newest + 1)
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
            commit_properties=_once("create"),
        )

    def discard(self, name: str) -> None:
        """Remove the log of a table that no version names."""
        self._folder.delete(f"{name}/{LISTING}")
        shutil.rmtree(self._folder.locate(f"{name}/_delta_log"), ignore_errors=True)


def _field(name: str, kind: str) -> dict[str, Any]:
    return {
        "name": name,
        "type": TYPES[kind].delta,
        "nullable": True,
        "metadata": {_TYPE_KEY: kind},
    }


def _statistics(table: Table, file: DataFile) -> str:
    statistics: dict[str, Any] = {"numRecords": file.rows}
    if table.shape:
        kind = table.columns["time"]
        statistics |= {
            "minValues": {"time": _spell(file.first, kind), "symbol": file.lowest_key},
            "maxValues": {"time": _spell(file.last, kind), "symbol": file.highest_key},
            "nullCount": {"time": 0, "symbol": 0},
        }
    return json.dumps(statistics)


def _added_file(add: dict[str, Any], columns: Mapping[str, str]) -> DataFile:
    statistics = json.loads(add["stats"])
    described = add["path"], add["size"], statistics["numRecords"]
    if "minValues" not in statistics:
        return DataFile(*described)
    low, high = statistics["minValues"], statistics["maxValues"]
    first, last = (_stamp(values["time"], columns["time"]) for values in (low, high))
    return DataFile(*described, first, last, low["symbol"], high["symbol"])


def _stamp(spelt: Any, kind: str) -> int:
    if kind == "date":
        return (date.fromisoformat(spelt) - _EPOCH.date()).days
    if kind == "timestamp":
        return (datetime.fromisoformat(spelt) - _EPOCH) // timedelta(microseconds=1)
    return int(spelt)


def _spell(stamp: int, kind: str) -> int | str:
    if kind == "date":
        return day_from_number(stamp).isoformat()
    if kind == "timestamp":
        moment = _EPOCH + timedelta(microseconds=stamp)
        return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")
    return stamp
