"""Looking into tars, and listing their members in place, which `tarfile` does far more slowly."""

from __future__ import annotations

import gzip
import io
import mmap
import tarfile
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tickloft.errors import InputError

_BLOCK = 512
_END = bytes(_BLOCK)
_BLANK_CHECKSUM = 8 * ord(" ")
_FILE_KINDS = b"0\x007"
_MAX_INFLATION = 100
_COPY_BYTES = 2**20


class Member(NamedTuple):
    name: str
    offset: int
    size: int


class TarIndex(NamedTuple):
    members: list[Member]  # the whole files
    # Why the listing stops short, and the last name seen, which may be a folder's.
    damage: str | None
    last_name: str


@contextmanager
def mapped(path: Path | str) -> Iterator[mmap.mmap]:
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as tar:
        yield tar


def list_members(tar: mmap.mmap) -> TarIndex:
    """The regular files of a ustar, GNU or PAX archive, up to any damage."""
    members: list[Member] = []
    at, name, end = 0, "", len(tar)
    overrides: dict[bytes, bytes] = {}
    while (header := tar[at : at + _BLOCK]) != _END:
        if len(header) < _BLOCK:
            return TarIndex(members, f"is cut off after {name or 'its start'}", name)
        try:
            # The low half of Adler-32 is one more than the sum of the bytes.
            total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(header[148:156]) + _BLANK_CHECKSUM
            if (total - int(header[148:155].rstrip(b"\0 "), 8)) % 65521:
                raise ValueError
            size = int(overrides[b"size"]) if b"size" in overrides else _number(header[124:136])
        except ValueError:
            return TarIndex(
                members, f"is damaged at byte {at:,}, after {name or 'its start'}", name
            )
        kind, body = header[156], at + _BLOCK
        at = body + (size + _BLOCK - 1 & -_BLOCK)
        if kind == ord("x"):
            extended = tar[body : body + size]
            if b" path=" in extended or b" size=" in extended:
                records = (line.partition(b" ")[2] for line in extended.splitlines())
                overrides = dict(record.partition(b"=")[::2] for record in records)
        elif kind == ord("L"):
            overrides = {b"path": tar[body : body + size].rstrip(b"\0")}
        elif kind not in b"gK":
            spelt = header[:100].partition(b"\0")[0]
            if overrides:
                spelt, overrides = overrides.get(b"path", spelt), {}
            elif header[345] and header[257:263] == b"ustar\0":
                spelt = header[345:500].partition(b"\0")[0] + b"/" + spelt
            name = spelt.decode(errors="replace")
            if body + size > end:
                return TarIndex(members, f"is cut off in {name}", name)
            if kind in _FILE_KINDS:
                members.append(Member(name, body, size))
            elif kind == ord("1"):  # a hard link repeats an earlier member
                target = header[157:257].partition(b"\0")[0].decode(errors="replace")
                members += [m._replace(name=name) for m in members if m.name == target][-1:]
    # A download into a preallocated file stops in zeros too, but a real end is short and blank.
    if end - at > 2**20 or tar[at:end].strip(b"\0"):
        return TarIndex(members, f"is damaged at byte {at:,}, after {name or 'its start'}", name)
    return TarIndex(members, None, name)


def _number(field: bytes) -> int:
    if field[0] & 0x80:  # sizes of 8 GiB and more
        return int.from_bytes(field[1:])
    if (number := int(field.rstrip(b"\0 ") or b"0", 8)) < 0:
        raise ValueError(field)
    return number


def first_files(
    path: Path, count: int, start: Callable[[], bytes] | None = None
) -> Iterator[tuple[str, bytes]]:
    """The names and first bytes of a tar's first files; nothing if it is no readable tar.

    `start` gives the first bytes of a tar that is not on this machine.
    """
    if not path.name.lower().endswith((".tar", ".tar.gz", ".tgz")):
        return
    head = io.BytesIO(start()) if start else None
    with (
        suppress(tarfile.TarError, OSError, EOFError, zlib.error),
        tarfile.open(path, "r|*", head) as tar,
    ):
        for entry in islice((entry for entry in tar if entry.isfile()), count):
            file = tar.extractfile(entry)
            yield entry.name, file.read(4096) if file else b""


def plain_tar(path: Path, scratch: Path) -> tuple[Path, str | None]:
    """A tar whose members can be read in any order, inflated if need be, and any damage found."""
    with path.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            return path, None
    scratch.mkdir(exist_ok=True)
    target = scratch / f"{uuid.uuid4().hex}.tar"
    limit = max(path.stat().st_size * _MAX_INFLATION, 2**30)
    # Python's gzip gives all the bytes before any damage. Faster readers drop their buffer.
    with gzip.open(path) as source, target.open("wb") as plain:
        try:
            with suppress(EOFError):  # the listing will say where it stops
                while block := source.read1(_COPY_BYTES):
                    if plain.write(block) and plain.tell() > limit:
                        raise InputError(
                            f"{path}: inflates to over {_MAX_INFLATION} times its size"
                        )
        except (zlib.error, gzip.BadGzipFile) as error:
            return target, f"is damaged ({error})"
    return target, None
