"""Mapping a file into memory, only while nobody can change it.

A map is several times as quick as reading, but touching it after its file has shrunk kills the
process. Windows does not let a mapped file shrink. Linux lends a file out: whoever opens it for
writing waits until the loan ends.
"""

from __future__ import annotations

import mmap
import os
import signal
import sys
import threading
import time
from contextlib import suppress

if sys.platform == "linux":
    import fcntl

# A file's times move in steps, so a write this soon after another may leave them as they are.
_SETTLED_NS = 30_000_000


class SafeMap:
    """In a `with` block, gives the file's content for that block only, or None if it is unsafe."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor, self._size = descriptor, size
        self._content: memoryview | None = None
        self._users, self._counting = 0, threading.Lock()
        self._is_kept = False
        # Within a block: a number that stays the same only while the content does, if there is one.
        self.edition: int | None = None

    def __enter__(self) -> memoryview | None:
        with self._counting:
            if not self._users:
                self._is_kept = self._begin()
            self._users += 1
            return self._content if self._is_kept else None

    def __exit__(self, *_: object) -> None:
        with self._counting:
            self._users -= 1
            if self._is_kept and not self._users:
                _let_go(self._descriptor)

    def _begin(self) -> bool:
        with suppress(OSError):
            if _keep_unchanged(self._descriptor):
                status = os.fstat(self._descriptor)
                if status.st_size == self._size:
                    self.edition = _edition(status.st_ctime_ns)
                    self._content = self._content or memoryview(
                        mmap.mmap(self._descriptor, self._size, access=mmap.ACCESS_READ)
                    )
                    return True
        _let_go(self._descriptor)
        return False


def _edition(changed_ns: int) -> int | None:
    """The time of the last change, if the next is sure to have another."""
    is_fine = sys.platform == "linux" and changed_ns % 10**9  # some file systems keep whole seconds
    return changed_ns if is_fine and time.time_ns() - changed_ns > _SETTLED_NS else None


def _keep_unchanged(descriptor: int) -> bool:
    """Raises OSError on a file of another user, on a network share, or while it is written."""
    if sys.platform != "linux":
        return sys.platform == "win32"
    # A waiting writer is announced by a signal. The default one would end the process.
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    return True


def _let_go(descriptor: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
