"""Turning changed tables into one version."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from tickloft.errors import StoreError
from tickloft.store import catalog
from tickloft.store.cache.making import copy_written
from tickloft.store.files.delta import has_version
from tickloft.store.files.listing import require_no_later, save_listing
from tickloft.store.lookups.early_bars import early_entries
from tickloft.store.state import State
from tickloft.store.store import Store
from tickloft.store.tables import DATA_FILE_NAME, Table
from tickloft.store.upkeep.compaction import close_slab, merge_in_parallel, merge_small_files
from tickloft.store.versions import FORMAT, Version


@contextmanager
def transaction(
    store: Store, source: str, note: str | None = None, *, create: bool = True
) -> Iterator[Transaction]:
    """Hold the write lock, and commit what is pending if the block ends well."""
    with store.locked(create=create) as state, store.publisher.catching_up():
        pending = Transaction(store, state, source, note)
        yield pending
        pending.commit()
    if pending.committed is not None:
        copy_written(store, state, pending.state)


class Transaction:
    """A pending write. Assign to `state` to stage a change; nobody sees it before `commit`."""

    def __init__(self, store: Store, state: State, source: str, note: str | None) -> None:
        self.state = state
        self.source = source
        self.note = note
        self.committed: int | None = None  # the last version made
        self.logs = state.version.logs  # a fold moves these on
        self._merges = True
        self._store = store
        self._base = state
        self._writes: dict[str, str] = {}

    def write_ids(self, names: Sequence[str]) -> int:
        """Give each input a write id: the number returned, plus its index."""
        first = secrets.randbits(62)
        self.name_writes(first, names)
        return first

    def name_writes(self, first: int, names: Sequence[str]) -> None:
        """Record the inputs that the write ids from `first` on stand for."""
        self._writes |= {str(first + index): name for index, name in enumerate(names)}

    def put(self, name: str, frame: pl.DataFrame) -> None:
        """Replace a small table."""
        self.state = self.state.with_frame(name, frame)

    def upsert(self, name: str, rows: pl.DataFrame, key: Sequence[str]) -> None:
        """Lay rows over a small table by key, creating it if need be."""
        if len(rows):
            self.put(name, catalog.upsert(self.state.frame(name), rows, key))

    @contextmanager
    def merging_on(self, executor: Executor) -> Iterator[None]:
        """Leave small files alone until the block ends, and then have workers merge them."""
        before, self._merges = self.state, False
        yield
        for name in (shape.table for shape in self.state.shapes):
            staged = self.state.table(name)
            if staged.file_list != before.table(name).file_list:
                merged = merge_in_parallel(staged, executor)
                if merged is not staged:
                    self.state = self.state.with_table(staged.rearranged(merged.file_list))
                    discard_unlisted(staged, self._base.table(name), merged)
        self._merges = True

    def commit(self) -> None:
        """Make a version of what is pending, unless nothing is."""
        from deltalake.exceptions import DeltaError

        base = self._base
        tables = {name: self._finish(name) for name in sorted(self.state.changed)}
        if not tables:
            return
        rows = {name: table.rows - base.table(name).rows for name, table in tables.items()}
        versions = dict(base.version.tables)
        publisher = self._store.publisher
        try:
            tables = self._tables_to_rewind() | tables
            self._store.upgrade(base, writing=tables)
            for name, table in tables.items():
                before = base.table(name)
                versions[name] = publisher.publish(before, versions.get(name), table, self.source)
        except (DeltaError, OSError) as error:
            raise base.folder.refusal(error) from None
        number, now = base.version.number + 1, base.version.next_time()
        sums = base.version.checksums | {name: table.checksum for name, table in tables.items()}
        version = Version(
            number, now, self.source, self.note, versions, rows, self._writes, sums, FORMAT
        )
        early = early_entries(base, self.state, tables, version)
        version = replace(version, early=early, logs=self.logs)
        self._store.versions.append(version)
        self._base = self.state = self.state.at(version, tables)
        self._store.advance(self.state)
        self._writes, self.committed = {}, number
        for table in tables.values():
            save_listing(table, version)

    def _finish(self, name: str) -> Table:
        """A changed table as it is to be published: small files merged, or its frame written."""
        if self.state.table(name).ranged:
            staged = self.state.table(name)
            merged = merge_small_files(staged) if self._merges else staged
            if self.committed is None:  # a long import would otherwise write all its rows twice
                merged = close_slab(self._base.table(name), merged)
            table = staged.rearranged(merged.file_list)
            discard_unlisted(staged, self._base.table(name), table)
            return table
        stored = self._base.table(name)
        if name not in catalog.SCHEMAS and self.state.table(name).file_list != stored.file_list:
            return self.state.table(name)  # written file by file, and not as a frame
        frame = self.state.frame(name)
        table = stored.with_columns(frame.schema)
        for column, kind in stored.columns.items():
            if table.columns[column] != kind:
                raise StoreError(f"column {column!r} of table {name} cannot change its type")
        return table.with_files([table.write(frame)] if len(frame) else [], stored.files)

    def _tables_to_rewind(self) -> dict[str, Table]:
        """Tables whose logs have commits of a writer that died. Publishing undoes those commits."""
        folder, recorded = self._base.folder, self._base.version.tables
        for name in folder.list():
            if name not in recorded and has_version(folder, name, 0):
                require_no_later(folder, name, self._base.version)
                self._store.publisher.discard(name)
        ahead = [name for name, at in recorded.items() if has_version(folder, name, at + 1)]
        for name in ahead:
            require_no_later(folder, name, self._base.version)
        return {name: self._base.table(name) for name in ahead}


def discard_unlisted(staged: Table, base: Table, *keeping: Table) -> None:
    """Delete the files of `staged` that were never committed and are needed no more."""
    dropped = (staged.file_list.changes_since(table.file_list)[0] for table in keeping)
    for file in set(staged.file_list.changes_since(base.file_list)[0]).intersection(*dropped):
        if DATA_FILE_NAME.fullmatch(file.name):
            staged.folder.delete(f"{staged.name}/{file.name}")
