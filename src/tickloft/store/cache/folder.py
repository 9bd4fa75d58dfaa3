"""The folder of cached copies: disposable, capped in size, and shared by all processes.

An entry is named `TABLE.STAMP.ORDER`, after the table and the first stamp of the segment that it
copies. Its header lists the data files it was made from, so a reader can tell if it is current.
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tickloft.atomic import TEMPORARY_PREFIX, replacing
from tickloft.errors import UsageError
from tickloft.store.cache.blocks import BlockFile, DamagedError, write_blocks

_LAYOUT = 4  # the version of the entries' layout; raise it when the layout changes
_DEFAULT_GB = 16.0
_OPEN_ENTRIES = 128  # each holds a file descriptor
# Deleted once they are this old: drafts of processes that died, and entries of release 0.1.
_LEFTOVER_SECONDS = 600


class Cache:
    """The entries of one store's cache, and what this process remembers about using them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.writable = True
        self.calls = 0  # how many verbs have read through this handle
        self.open: dict[str, Any] = {}  # by entry name: the reader's object for each open entry
        self.usage: dict[str, Any] = {}  # what readers remember about each table
        self.making: dict[str, int] = {}  # the thread that is making each of these entries
        self._last_call: dict[str, int] = {}

    @property
    def capacity(self) -> int:
        setting = os.environ.get("TICKLOFT_CACHE_GB", _DEFAULT_GB)
        try:
            return int(float(setting) * 1e9)
        except (ValueError, OverflowError):
            raise UsageError(f"TICKLOFT_CACHE_GB must be a number, not {setting!r}") from None

    def keep_open(self, name: str, entry: object) -> None:
        self.open[name] = entry
        for oldest in list(self.open)[:-_OPEN_ENTRIES]:
            self.open.pop(oldest, None)

    def load(self, name: str) -> BlockFile | None:
        """Open an entry. A damaged one is deleted."""
        path = self.root / name
        try:
            entry = BlockFile(path)
            if entry.facts["entry"] != [_LAYOUT, name]:
                raise DamagedError
        except DamagedError:
            self.discard(name)
            return None
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)  # the longest unused entries are evicted first
        return entry

    def spare(self, name: str) -> None:
        """Keep the present call from evicting an entry that it reads."""
        self._last_call[name] = self.calls

    def save(
        self, name: str, files: list[str], facts: dict[str, Any], arrays: Mapping[str, NDArray[Any]]
    ) -> None:
        """Write an entry that copies rows of these data files, if it fits and the disk takes it."""
        self.discard(name)
        try:
            self.root.mkdir(exist_ok=True)
            with replacing(self.root / name) as draft, draft.open("wb") as file:
                write_blocks(file, {"entry": [_LAYOUT, name], "files": files, **facts}, arrays)
        except FileNotFoundError:
            pass  # the folder was cleared meanwhile
        except OSError:
            # Windows refuses to replace an entry that is open, which is no reason to give up.
            self.writable = os.access(self.root / name, os.W_OK)
        if not self.make_room(0):
            self.discard(name)

    def discard(self, name: str) -> None:
        self.open.pop(name, None)
        with suppress(OSError):
            (self.root / name).unlink()

    def names(self) -> list[str]:
        try:
            return os.listdir(self.root)  # noqa: PTH208
        except OSError:
            return []

    def make_room(self, size: int, *, evict: bool = True) -> bool:
        """Evict the longest unused entries until `size` more bytes fit, if that can be done.

        Entries that the present call has read stay. Otherwise a read larger than the cache would
        keep evicting its own entries.
        """
        idle, excess = [], size - self.capacity
        for name in self.names():
            with suppress(OSError):
                status = (self.root / name).stat()
                if name.startswith(TEMPORARY_PREFIX) or name.endswith(".arrow"):
                    if status.st_mtime < time.time() - _LEFTOVER_SECONDS:
                        self.discard(name)
                    continue
                excess += status.st_size
                if evict and self._last_call.get(name) != self.calls:
                    idle.append((name in self.open, status.st_mtime, status.st_size, name))
        if excess > sum(size for _, _, size, _ in idle):
            return False
        for _, _, size, name in sorted(idle):
            if excess > 0:
                self.discard(name)
                excess -= size
        return True

    def forget(self, files: Collection[str]) -> None:
        """Delete every entry that may hold rows of these data files, named `table/file`."""
        gone = set(files)
        for name in self.names():
            table = name.partition(".")[0]
            with suppress(DamagedError, OSError, KeyError):
                copied = BlockFile(self.root / name).facts["files"]
                if gone.isdisjoint(f"{table}/{file}" for file in copied):
                    continue
            self.discard(name)

    def clear(self) -> None:
        for name in self.names():
            self.discard(name)
