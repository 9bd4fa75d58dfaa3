"""What a backup holds. The manifest is written last, so it always describes a whole backup."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from isal.isal_zlib import crc32

from tickloft.errors import StoreError
from tickloft.store.backends.folder import Folder
from tickloft.store.sealed import seal, unseal
from tickloft.store.versions import VersionLog

MANIFEST = "backup.json"


class Entry(NamedTuple):
    size: int
    checksum: int

    @staticmethod
    def of(content: bytes) -> Entry:
        return Entry(len(content), crc32(content))


@dataclass
class Manifest:
    version: int = 0
    tables: dict[str, int] = field(default_factory=dict)  # their Delta versions
    snapshots: dict[str, int] = field(default_factory=dict)
    kept: list[int] = field(default_factory=list)  # the versions whose data it holds
    files: dict[str, Entry] = field(default_factory=dict)

    @staticmethod
    def load(folder: Folder) -> Manifest | None:
        try:
            stored = unseal(folder.read(MANIFEST))
            files = {name: Entry(*entry) for name, entry in stored.pop("files").items()}
            return Manifest(**stored, files=files)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise StoreError(
                f"{folder.locate(MANIFEST)} is damaged ({error}); back up to a new place"
            ) from error

    def save(self, folder: Folder) -> None:
        folder.amend(MANIFEST, seal(asdict(self)))

    def save_history(self, folder: Folder) -> None:
        """Write the files that list the backup's snapshots and its pruned versions."""
        kept, below = set(self.kept), self.version
        while below - 1 in kept:
            below -= 1
        log = VersionLog(folder)
        log.save_pruned(below, {number for number in kept if number < below})
        log.save_snapshots(self.snapshots)
