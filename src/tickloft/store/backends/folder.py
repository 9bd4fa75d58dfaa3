"""The place that holds a store, reduced to the few things the store asks of it."""

from __future__ import annotations

import errno
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from tickloft import atomic
from tickloft.errors import Call, StoreError

WRITE_LOCK = "write.lock"


def is_url(location: object) -> bool:
    # A URL that went through Path has lost a slash. It must not become a folder named "s3:".
    text = str(location) if isinstance(location, str | os.PathLike) else ""
    return "://" in text or text.startswith(("s3:/", "s3:\\"))


class Folder:
    """A local folder. Names are relative, with forward slashes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = f"{root}{os.sep}"

    def __str__(self) -> str:
        return str(self.root)

    @property
    def storage_options(self) -> dict[str, str] | None:
        """For Polars and deltalake. None for a local folder."""
        return None

    def local(self, name: str) -> str:
        """A path under `root`, which is on this machine even if the store is not."""
        return self._prefix + name

    def locate(self, name: str) -> str:
        return self._prefix + name

    def paths_to(self, files: Mapping[str, int], *, narrow: bool = False) -> Sequence[str]:
        """The paths or URLs at which to read data files. `files` maps their names to sizes."""
        return [self._prefix + name for name in files]

    def explain(self, error: Exception) -> str:
        """Why a library could not use this place, in a line that is safe to show."""
        # deltalake gives its causes on further lines, each behind a coloured arrow.
        causes = re.findall(r"↳\S* (.*)", str(error))
        return ": ".join([str(error).partition("\n")[0], *causes])

    def refusal(self, error: Exception) -> StoreError:
        """What to raise when a write has failed."""
        cause = self.explain(error)
        if os.strerror(errno.ENOSPC) in cause:
            return StoreError(
                f"cannot write to {self}: {cause}; make room, or delete old versions and leftovers",
                example=Call({"keep": 1}, "prune"),
            )
        return StoreError(f"cannot write to {self}: {cause}")

    def exists(self, name: str) -> bool:
        return os.access(self._prefix + name, os.F_OK)

    def identify(self, name: str) -> object:
        """A value that differs if the file is replaced by another of the same name."""
        try:
            status = os.stat(self._prefix + name)  # noqa: PTH116  (on every read; Path is slower)
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def read(self, name: str) -> bytes:
        return atomic.patiently((self.root / name).read_bytes)

    def read_each(self, names: Sequence[str]) -> Iterator[bytes]:
        """Many small files, in order."""
        return map(self.read, names)

    def list(self, name: str = "") -> list[str]:
        try:
            return os.listdir(self._prefix + name)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def sizes(self) -> dict[str, int]:
        """Every file at any depth, with its size."""
        found = {}
        for folder, _, files in os.walk(self.root):
            for path in map(Path(folder).joinpath, files):
                with suppress(FileNotFoundError):
                    found[path.relative_to(self.root).as_posix()] = path.stat().st_size
        return found

    def intact_since(self, name: str) -> set[str]:
        """The files known not to have changed since this one was written. On a disk, none."""
        return set()

    def create(self, name: str, content: bytes) -> None:
        """`put` a new file. FileExistsError if another writer has made it."""
        if self.exists(name):
            raise FileExistsError(f"{self.locate(name)} exists")
        self.put(name, content)

    def amend(self, name: str, content: bytes) -> None:
        """`put` a file that only the holder of the write lock may change."""
        self.put(name, content)

    def put(self, name: str, content: bytes | memoryview, *, durable: bool = True) -> None:
        """Make a file appear whole or not at all and, if `durable`, survive a power cut."""
        with atomic.replacing(self.root / name, durable=durable) as draft, draft.open("wb") as file:
            file.write(content)

    def delete(self, name: str) -> int:
        """Remove a file if it is there, and give its size."""
        path = self.root / name
        try:
            size = path.stat().st_size
            path.unlink()
        except FileNotFoundError:
            return 0
        except PermissionError:
            if atomic.PLATFORM != "win32":
                raise
            return 0  # a reader has it open; the next prune deletes it
        return size

    def confirm_lock(self) -> None:
        """Fail if another writer has taken the write lock over. That happens only in a bucket."""

    def lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[object]:
        """Held until the block ends or the process dies. Without `wait`, may raise TimeoutError."""
        if sys.platform != "win32":
            return _locked(self.root / name, wait)
        from filelock import FileLock

        return FileLock(self.root / name, timeout=-1 if wait else 0, thread_local=False)


@contextmanager
def _locked(path: Path, wait: bool) -> Iterator[None]:
    """The lock that `filelock` takes on Unix. Importing that takes longer than a short replay."""
    import fcntl

    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with path.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise TimeoutError(f"{path} is locked") from None
            if os.fstat(file.fileno()).st_nlink:  # else its last holder has deleted it
                try:
                    yield
                finally:
                    fcntl.flock(file, fcntl.LOCK_UN)  # a forked child may keep the file open
                return
