"""Inputs in object storage. Files are downloaded; workers read a day's members where they lie."""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tickloft.errors import InputError
from tickloft.sources.feed import Failure
from tickloft.sources.tars import Member
from tickloft.sources.tick_archive.layout import (
    DAY_FOLDER,
    SUFFIX,
    ArchiveDay,
    TarArchive,
    describe_day,
    holds_trades,
    is_member,
)
from tickloft.store.backends.objects import Object, Objects, split_url
from tickloft.store.store import MARKER

_WILDCARD = re.compile(r"[*?[]")
_SNIFFED_BYTES = 2**18


@dataclass(frozen=True)
class RemoteFile:
    bucket: Objects
    key: str
    size: int

    @property
    def path(self) -> str:
        return f"{self.bucket.url}/{self.key}"

    def start(self) -> bytes:
        """The first bytes, enough to recognise the format."""
        return self.bucket.get_ranges(self.key, [(0, min(self.size, _SNIFFED_BYTES))])[0]

    def download(self, folder: Path) -> Path:
        """Save it under its bucket and object name, which may give its symbol or layout."""
        path = folder / self.path.removeprefix("s3://")
        try:
            if not path.resolve().is_relative_to(folder.resolve()):
                raise OSError("its name leads out of the folder for downloads")
            self.bucket.download(self.key, path)
        except OSError as error:
            raise InputError(f"{self.path}: cannot be downloaded: {error}") from None
        return path


@dataclass(frozen=True)
class RemoteTar(RemoteFile):
    """A tick archive in a bucket. A tar has no index, so it is downloaded to be listed.

    With `in_place`, its days are then read from the bucket, and not from the download.
    """

    in_place: bool = False

    def days(self, scratch: Path) -> Iterator[ArchiveDay | Failure]:
        scratch.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=scratch) as folder:
            copy, kept = self.download(Path(folder)), scratch / f"{uuid.uuid4().hex}.tar"
            show = showing_urls(Path(folder))
            try:
                listed = list(TarArchive(copy).days(scratch))
            except InputError as error:
                raise InputError(show(str(error))) from None
            copy.replace(kept)
        for day in listed:
            if isinstance(day, Failure):
                yield with_urls(day, show)
            elif day.container == copy:
                yield replace(day, name=show(day.name), container=self if self.in_place else kept)
            else:
                yield replace(day, name=show(day.name))

    def fetch(self, members: Sequence[Member]) -> list[bytes]:
        return self.bucket.get_ranges(self.key, [(at, size) for _, at, size in members])


class _Members(NamedTuple):
    bucket: Objects
    folder: str

    def fetch(self, members: Sequence[Member]) -> list[bytes]:
        return list(self.bucket.get_each([f"{self.folder}/{m.name}{SUFFIX}" for m in members]))


@dataclass(frozen=True)
class RemoteDay(RemoteFile):
    """One day of an unpacked archive. `key` is its folder."""

    files: tuple[Object, ...]

    def days(self, scratch: Path) -> Iterator[ArchiveDay | Failure]:
        members = [Member(_name(file).removesuffix(SUFFIX), 0, file.size) for file in self.files]
        tags = repr([file.tag for file in self.files]).encode()
        yield describe_day(self.path, _Members(self.bucket, self.key), members, tags)


def discover_url(url: str, is_data: Callable[[str], bool]) -> list[RemoteFile | Failure]:
    """The inputs that an object, a folder or a glob stands for. `is_data` judges a file's name."""
    name, key = split_url(url)
    bucket = Objects(f"s3://{name}")
    try:
        exact = bucket.stat(key) if key and not url.endswith("/") else None
        folders: dict[str, list[Object]] = {}
        for found in [exact] if exact else _matches(bucket, key, is_data):
            folders.setdefault(found.name.rpartition("/")[0], []).append(found)
        inputs = [item for folder in folders.items() for item in _as_inputs(bucket, *folder)]
    except OSError as error:
        return [Failure(url, InputError(f"{url}: cannot be read: {error}"))]
    return [*inputs] or [Failure(url, InputError(f"{url}: there are no such data files"))]


def showing_urls(folder: Path) -> Callable[[str], str]:
    """A function that turns the paths of downloads in `folder` back into URLs, in any text."""
    local = re.compile(re.escape(str(folder)) + r"[/\\]([^\s:]*)")
    return lambda text: local.sub(lambda path: "s3://" + path[1].replace("\\", "/"), text)


def with_urls(failure: Failure, show: Callable[[str], str]) -> Failure:
    error = failure.error
    error.args = tuple(show(part) if isinstance(part, str) else part for part in error.args)
    return Failure(show(failure.name), error)


def _matches(bucket: Objects, key: str, is_data: Callable[[str], bool]) -> list[Object]:
    wildcard = _WILDCARD.search(key)
    base = key[: wildcard.start()].rpartition("/")[0] if wildcard else key
    listed = sorted(bucket.walk(base), key=lambda found: found.name.split("/"))
    stores = tuple(found.name.removesuffix(MARKER) for found in listed if _name(found) == MARKER)
    pattern = key.split("/") if key else []

    def is_wanted(below: list[str]) -> bool:
        hidden = any(folder.startswith((".", "__")) for folder in below[:-1])
        return not below or (is_data(below[-1]) and not hidden)

    return [
        found
        for found in listed
        if not found.name.startswith(stores)
        and any(map(is_wanted, _remainders(found.name.split("/"), pattern)))
    ]


def _remainders(parts: list[str], pattern: list[str]) -> Iterator[list[str]]:
    """What is left of an object's name after each way in which a glob matches its start."""
    if pattern in ([], ["**"]):
        yield parts
    elif pattern[0] == "**":
        for skipped in range(len(parts)):
            yield from _remainders(parts[skipped:], pattern[1:])
    elif parts and fnmatchcase(parts[0], pattern[0]):
        yield from _remainders(parts[1:], pattern[1:])


def _as_inputs(bucket: Objects, folder: str, files: list[Object]) -> Iterator[RemoteFile]:
    """Tell the members of tick archives from ordinary files."""
    if DAY_FOLDER.fullmatch(folder.rpartition("/")[2]):
        members = tuple(file for file in files if is_member(_name(file)))
        if holds_trades(RemoteFile(bucket, m.name, m.size).start() for m in members[:20]):
            yield RemoteDay(bucket, folder, sum(member.size for member in members), members)
            files = [file for file in files if not is_member(_name(file))]
    for file in files:
        remote = RemoteFile(bucket, file.name, file.size)
        is_archive = TarArchive.recognises(Path(_name(file)), remote.start)
        yield RemoteTar(bucket, file.name, file.size) if is_archive else remote


def _name(found: Object) -> str:
    return PurePosixPath(found.name).name
