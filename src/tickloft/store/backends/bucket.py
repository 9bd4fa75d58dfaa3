"""A place in object storage that behaves as a folder."""

from __future__ import annotations

import hashlib
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from tickloft.errors import StoreError, UsageError
from tickloft.store.backends.folder import WRITE_LOCK, Folder
from tickloft.store.backends.lease import Lease
from tickloft.store.backends.mirror import Mirror
from tickloft.store.backends.objects import Objects, RequestError, split_url
from tickloft.store.tables import named_checksum

_KEPT_BYTES = 2**20  # files this small are likely to be read or merged again soon
_NARROW_BYTES = 64 * 2**20  # past this, a read of few symbols asks for its row groups only
_MACHINE = "machine"


class Bucket(Folder):
    """A store's place in S3. `root` is a local folder for its cache, scratch files and locks."""

    def __init__(self, url: str) -> None:
        if set(split_url(url)[1]) & set("?#%*\\"):
            raise UsageError(f"{url.partition('?')[0]}: a store's URL cannot hold ? # % * or \\")
        self.objects = Objects(url)
        place = f"{self.storage_options.get('aws_endpoint_url')} {self.objects.url}"
        caches = os.environ.get("TICKLOFT_CACHE_DIR") or user_cache_path("tickloft")
        name = hashlib.sha256(place.encode()).hexdigest()[:16]
        super().__init__(Path(caches).expanduser().absolute() / "s3" / name)
        with suppress(OSError):  # reads work without this folder
            self.root.mkdir(0o700, parents=True, exist_ok=True)
        self._local = Folder(self.root)
        self._mirror = Mirror(self, self.root / "files")
        self.write_lease: Lease | None = None
        self._conditions_hold = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self.objects.url,)

    def __str__(self) -> str:
        return self.objects.url

    @property
    def storage_options(self) -> dict[str, str]:
        return self.objects.options

    def locate(self, name: str) -> str:
        return f"{self.objects.url}/{name}"

    def paths_to(self, files: Mapping[str, int], *, narrow: bool = False) -> list[str]:
        wasteful = narrow and self._mirror.unchecked_bytes(files) > _NARROW_BYTES
        paths = None if wasteful else self._mirror.fetch(files)
        return paths or [self.locate(name) for name in files]

    def explain(self, error: Exception) -> str:
        return self.objects.explain(error)

    def exists(self, name: str) -> bool:
        return self.objects.stat(name) is not None

    def identify(self, name: str) -> object:
        with suppress(RequestError):  # this runs after a commit, which must not seem to fail
            return (found := self.objects.stat(name)) and found.tag
        return None

    def read(self, name: str) -> bytes:
        return self.objects.get(name)[0]

    def read_each(self, names: Sequence[str]) -> Iterator[bytes]:
        return self.objects.get_each(names)

    def sizes(self) -> dict[str, int]:
        return {found.name: found.size for found in self.objects.walk()}

    def intact_since(self, name: str) -> set[str]:
        """The service checks what it holds, so only a later write can have changed an object."""
        if not (mark := self.objects.stat(name)):
            return set()
        return {found.name for found in self.objects.walk() if found.modified < mark.modified}

    def create(self, name: str, content: bytes) -> None:
        if not self.objects.swap(name, content, None):
            self.confirm_lock()
            raise FileExistsError(f"another writer made {self.locate(name)} first; run this again")

    def amend(self, name: str, content: bytes) -> None:
        replacing = self.objects.stat(name)
        self.confirm_lock()
        swapped = self.objects.swap(name, content, replacing)
        self.confirm_lock()  # else the new holder may have acted on the old content
        if not swapped:
            raise StoreError(f"another writer changed {self.locate(name)} first; run this again")

    def put(self, name: str, content: bytes | memoryview, *, durable: bool = True) -> None:
        self.objects.put(name, content)
        if len(content) < _KEPT_BYTES and named_checksum(name) is not None:
            self._mirror.keep(name, content)

    def delete(self, name: str) -> int:
        self._local.delete(name)  # a lease also has a local lock file
        if found := self.objects.stat(name):
            self.objects.delete(name)
        return found.size if found else 0

    def confirm_lock(self) -> None:
        if self.write_lease:
            self.write_lease.confirm()

    @contextmanager
    def lock(self, name: str, *, wait: bool = True) -> Iterator[object]:
        # This machine's processes first queue for the local lock. So a lease that is still held in
        # this machine's name belongs to a dead process.
        with self._local.lock(name, wait=wait):
            lease = Lease(self.objects, name, self._machine)
            lease.acquire(wait=wait)
            try:
                if name == WRITE_LOCK:
                    self._require_conditions()
                    self.write_lease = lease
                yield lease
            except RequestError:
                lease.unsettled = True
                raise
            finally:
                if name == WRITE_LOCK:
                    self.write_lease = None
                lease.release()

    @cached_property
    def _machine(self) -> str:
        with self._local.lock(f"{_MACHINE}.lock"):
            if not self._local.exists(_MACHINE):
                self._local.put(_MACHINE, uuid.uuid4().hex.encode())
            return self._local.read(_MACHINE).decode()

    def _require_conditions(self) -> None:
        """Some services accept the conditions of a write, and ignore them."""
        if not self._conditions_hold and self.objects.swap(WRITE_LOCK, b"{}", None):
            raise StoreError(
                f"the service at {self} ignores If-None-Match, so two writers could overwrite "
                "each other; use one that supports conditional writes"
            )
        self._conditions_hold = True

    def list(self, name: str = "") -> list[str]:
        return self.objects.children(name)
