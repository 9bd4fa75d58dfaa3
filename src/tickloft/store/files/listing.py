"""A copy of what a table's log says of its newest version, so that a read need not replay it.

The listing holds the columns, the extents, the last page of files and a summary of each other
page. All of it can be worked out again, so whatever is missing or damaged is ignored.
"""

from __future__ import annotations

import base64
import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tickloft.errors import StoreError
from tickloft.store.backends.folder import Folder
from tickloft.store.files.delta import load_from_log
from tickloft.store.files.file_list import DataFile, FileList, FilePage, Summary, place_of
from tickloft.store.lookups import extents
from tickloft.store.sealed import seal, unseal
from tickloft.store.tables import Table
from tickloft.store.versions import Version, VersionLog, record_name

LISTING = "_listing.json"
PAGES = "_pages"
# Nearly every read needs these tables. Their listings hold their rows too, since starting Polars'
# query engine for their Parquet would take a fifth of a short read.
_LISTED_WHOLE, _MOST_LISTED_ROWS = ("instruments", "series"), 20_000


def load_table(
    folder: Folder, name: str, version: int | None, checksum: int | None = None
) -> Table:
    """A table at one Delta version, or at its newest."""
    listing = _read(folder, name)
    if listing is None:
        return load_from_log(folder, name, version, checksum)
    listed = _table_of(folder, name, listing)
    if listing["version"] == version:
        return listed
    record = listing["record"]
    if not folder.exists(record_name(record)) and VersionLog(folder).latest() < record:
        raise _lost_record(folder, record)
    return replace(load_from_log(folder, name, version, checksum), known=listed.known)


def save_listing(table: Table, version: Version) -> None:
    """Save a table's listing. Needs the write lock, and `version`'s record must exist already."""
    folder, pages = table.folder, table.file_list.pages
    listing = {
        "record": version.number,
        "version": version.tables[table.name],
        "columns": dict(table.columns),
        "files": pages[-1].files if pages else [],
    }
    if table.shape:
        with suppress(StoreError):  # a damaged file fails only the reads that need it
            listing["extents"] = extents.packed(table.extents)
    elif table.name in _LISTED_WHOLE and 0 < table.rows <= _MOST_LISTED_ROWS:
        with suppress(StoreError):
            rows = table.whole().rechunk().write_ipc_stream(None, compression="zstd")
            listing["rows"] = base64.b64encode(rows.getvalue()).decode()
    with suppress(OSError):
        for page in pages[:-1]:
            if page.saved_as is None:
                content = json.dumps(page.files).encode()
                folder.put(f"{table.name}/{PAGES}/{_digest(content)}", content, durable=False)
                page.saved_as = _digest(content)
                page.loaded = tuple(map(DataFile._make, page.files))  # frees their extents
        listing["pages"] = [(page.saved_as, *page.summary) for page in pages[:-1]]
        folder.put(f"{table.name}/{LISTING}", seal(listing), durable=False)


def unused_pages(table: Table) -> list[str]:
    used = {page.saved_as for page in table.file_list.pages}
    saved = table.folder.list(f"{table.name}/{PAGES}")
    return [f"{table.name}/{PAGES}/{name}" for name in saved if name not in used]


def require_no_later(folder: Folder, name: str, newest: Version) -> None:
    """Fail if a version after `newest` wrote this table.

    A listing is saved after its version's record. So a listing ahead of `newest` means that a
    record was lost, and not that a writer died, whose commits may be undone and its files pruned.
    """
    if (listing := _read(folder, name)) and listing["record"] > newest.number:
        raise _lost_record(folder, newest.number + 1)


def _lost_record(folder: Folder, number: int) -> StoreError:
    return StoreError(
        f"{folder.locate(record_name(number))} is missing; copy it from a backup, or delete each "
        f"table's {LISTING} to give that version up"
    )


def _read(folder: Folder, name: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        return unseal(folder.read(f"{name}/{LISTING}"))
    return None


def _table_of(folder: Folder, name: str, listing: dict[str, Any]) -> Table:
    load = _PageLoader(folder, name, listing["version"])
    pages = [
        FilePage(Summary(*summary), load, saved) for saved, *summary in listing.get("pages", ())
    ]
    pages += FileList.of(map(DataFile._make, listing["files"])).pages
    files = FileList(pages, base64.b64decode(listing.get("rows", "")))
    known = extents.KnownExtents(files, listing["extents"]) if "extents" in listing else None
    return Table(folder, name, listing["columns"], files, known)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@dataclass
class _PageLoader:
    """Loads a saved page. If that is missing or damaged, its files are taken from the Delta log."""

    folder: Folder
    table: str
    version: int

    def __call__(self, page: FilePage) -> tuple[DataFile, ...]:
        with suppress(OSError):
            content = self.folder.read(f"{self.table}/{PAGES}/{page.saved_as}")
            if _digest(content) == page.saved_as:
                return tuple(map(DataFile._make, json.loads(content)))
        start = self._position.get(tuple(page.summary.opening), 0)
        files = self._logged[start : start + page.summary.files]
        if not files or Summary.of(files).checksum != page.summary.checksum:
            raise StoreError(
                f"{self.folder}: the log of table {self.table} is damaged; restore a backup to a "
                "new place"
            )
        page.saved_as = None  # so it is saved again
        return files

    @cached_property
    def _logged(self) -> tuple[DataFile, ...]:
        return tuple(load_from_log(self.folder, self.table, self.version, None).file_list)

    @cached_property
    def _position(self) -> dict[tuple[Any, ...], int]:
        return {place_of(file): index for index, file in enumerate(self._logged)}
