"""Recorders' logs: append-only files of checksummed Arrow batches, which lie outside the versions.

A log is cut into segments, each named after the log and the position of its first byte. A version
notes up to which position each log was folded into it, and only segments below that are deleted.
In a bucket's store the logs are in the machine's own folder.
"""

from __future__ import annotations

import io
import json
import os
import struct
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

import polars as pl
from isal.isal_zlib import crc32

from tickloft import atomic
from tickloft.store.backends.folder import Folder

FOLDER = "live"
_MAGIC = b"\xd4TLB"
_FRAME = struct.Struct("<4sII")  # the magic, then the checksum and the length of what follows
_OPENING = struct.Struct("<qI")  # when the batch was accepted, and the length of its label
_END_OF_STREAM = 8  # bytes that close an Arrow stream


class Label(NamedTuple):
    """The table that a batch belongs to, and what its recorder says of all its rows."""

    table: str
    calendar: str | None = None
    conditions: str | None = None  # a condition table's text
    vendor: str | None = None
    exchange: str | None = None


class Piece(NamedTuple):
    """The batches in the bytes [start, stop) of a log, joined where they are alike."""

    log: str
    start: int
    stop: int
    batches: list[tuple[Label, pl.DataFrame]]
    accepted: int  # when the last of them was, in nanoseconds
    # For each damaged stretch, when the batches before and after it were accepted.
    damage: list[tuple[int, int]]


def segments(folder: Folder) -> dict[str, list[int]]:
    """Each log's segments, by their first positions in order."""
    try:  # on every read, where `Path` or an exception would take a tenth of the time
        place = folder.local(FOLDER)
        names = os.listdir(place) if os.access(place, os.F_OK) else []  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return {}
    found: dict[str, list[int]] = {}
    for name in sorted(names):
        log, _, start = name.removesuffix(".log").rpartition("-")
        if name.endswith(".log") and start.isdecimal():
            found.setdefault(log, []).append(int(start))
    return found


def segment_path(folder: Folder, log: str, start: int) -> Path:
    return folder.root / FOLDER / f"{log}-{start:016d}.log"


def claim(folder: Folder, log: str) -> AbstractContextManager[object]:
    """The lock that a log's recorder holds while it lives. TimeoutError if it is taken."""
    return Folder(folder.root).lock(f"{FOLDER}/{log}.lock", wait=False)


def is_running(folder: Folder, log: str) -> bool:
    if log not in segments(folder):  # trying its lock would leave a file
        return False
    try:
        with claim(folder, log):
            return False
    except TimeoutError:
        return True


def discard(folder: Folder, log: str, starts: list[int], *, whole: bool) -> None:
    """Delete folded segments. One that stays, as an open file does on Windows, is passed over."""
    with suppress(OSError):
        for start in starts:
            segment_path(folder, log, start).unlink(missing_ok=True)
        if whole:
            # Versions forget a log that is gone, so a power cut must not bring it back.
            atomic.flush_folder(folder.root / FOLDER)
            (folder.root / FOLDER / f"{log}.lock").unlink(missing_ok=True)


class LogWriter:
    """Appends to one log. A batch survives a kill at once, and a power cut after `flush`."""

    def __init__(self, folder: Folder, log: str) -> None:
        self._folder, self._log = folder, log
        self._start = self.segment_bytes = 0
        self._labels: dict[Label, bytes] = {}
        self._file = self._open(0)

    def append(self, label: Label, rows: pl.DataFrame) -> None:
        """Write a batch whole, or raise OSError and leave the log as it was."""
        text = self._labels.get(label) or self._labels.setdefault(label, json.dumps(label).encode())
        buffer = io.BytesIO()
        buffer.write(bytes(_FRAME.size) + _OPENING.pack(time.time_ns(), len(text)) + text)
        rows.write_ipc_stream(buffer)
        record = buffer.getbuffer()
        body = record[_FRAME.size :]
        _FRAME.pack_into(record, 0, _MAGIC, crc32(body), len(body))
        try:
            written = 0
            while written < len(record):
                written += self._file.write(record[written:])
        except BaseException:
            with suppress(OSError):
                self._file.truncate(self.segment_bytes)
            self._file.seek(self.segment_bytes)
            raise
        self.segment_bytes += len(record)

    @property
    def path(self) -> Path:
        return segment_path(self._folder, self._log, self._start)

    def rotate(self) -> None:
        """Begin a new segment, so that those before it can be folded and deleted."""
        if self.segment_bytes:
            full, self._file = self._file, self._open(self._start + self.segment_bytes)
            self._start, self.segment_bytes = self._start + self.segment_bytes, 0
            full.close()

    def close(self) -> None:
        self._file.close()

    def _open(self, start: int) -> io.FileIO:
        return io.FileIO(segment_path(self._folder, self._log, start), "x")


def flush(segment: Path) -> None:
    """Make a segment survive a power cut. Its writer need not wait for this."""
    with suppress(FileNotFoundError):  # it was folded meanwhile
        atomic.flush_file(segment)
        atomic.flush_folder(segment.parent)


class LogReader:
    """Reads the logs onward from some positions.

    The segment that it is in stays open, so it is read to its end even if a fold deletes it.
    """

    def __init__(self, folder: Folder, positions: Mapping[str, int]) -> None:
        self._folder = folder
        self.positions = dict(positions)
        self._open: dict[str, tuple[int, BinaryIO]] = {}

    def __enter__(self) -> LogReader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for log in list(self._open):
            self._leave(log)

    def forget(self, log: str) -> None:
        """Drop the position of a log that is gone."""
        if log not in self._open:
            del self.positions[log]

    def enter(self, log: str, starts: list[int]) -> bool:
        """Open the segment that holds the log's position. False if it is gone."""
        if log not in self._open:
            position = self.positions.setdefault(log, 0)
            with suppress(ValueError, FileNotFoundError):
                start = max(start for start in starts if start <= position)
                self._open[log] = start, segment_path(self._folder, log, start).open("rb", 0)
        return log in self._open

    def read(self, listed: Mapping[str, list[int]]) -> Iterator[Piece]:
        """What is new in all logs, a segment at most at a time. `listed` is from `segments`."""
        for log in {**self._open, **listed}:
            yield from self.read_log(log, listed.get(log, []))

    def read_log(self, log: str, starts: list[int]) -> Iterator[Piece]:
        while self.enter(log, starts):
            start, file = self._open[log]
            position = self.positions[log]
            file.seek(position - start)
            content = file.read()
            starts = [later for later in starts if later > start] if starts else []
            piece = _decode(log, position, content)
            # It was listed before it was read, so with a later one listed it has ended.
            ended = bool(starts) or not segment_path(self._folder, log, start).exists()
            if ended and not starts and file.read(1):  # it grew, and only then was deleted
                continue
            if ended:
                piece = piece._replace(stop=position + len(content))
                self._leave(log)
            self.positions[log] = piece.stop
            if piece.stop > position:
                yield piece
            if not ended:
                return

    def _leave(self, log: str) -> None:
        self._open.pop(log)[1].close()


class _Record(NamedTuple):
    accepted: int
    label: bytes
    schema: bytes  # the two parts of an Arrow stream
    batches: memoryview
    stop: int


def _record_at(content: memoryview, at: int) -> _Record | None:
    """None unless a whole, sound record begins there."""
    body = at + _FRAME.size
    if len(content) < body + _OPENING.size:
        return None
    magic, checksum, length = _FRAME.unpack_from(content, at)
    stop = body + length
    if magic != _MAGIC or not body < stop <= len(content) or crc32(content[body:stop]) != checksum:
        return None
    accepted, label_length = _OPENING.unpack_from(content, body)
    stream = body + _OPENING.size + label_length
    batches = stream + 8 + int.from_bytes(content[stream + 4 : stream + 8], "little")
    label, schema = bytes(content[body + _OPENING.size : stream]), bytes(content[stream:batches])
    return _Record(accepted, label, schema, content[batches : stop - _END_OF_STREAM], stop)


def _decode(log: str, start: int, content: bytes) -> Piece:
    """The sound records. A torn last one is left unread, as it may still be being written."""
    view, at, stop, accepted = memoryview(content), 0, 0, 0
    by_label: dict[bytes, list[_Record]] = {}
    damage = []
    while 0 <= at < len(content):
        if (record := _record_at(view, at)) is None:
            at = content.find(_MAGIC, at + 1)
            continue
        if at > stop:
            damage.append((accepted or record.accepted - 1, record.accepted))
        by_label.setdefault(record.label, []).append(record)
        at = stop = record.stop
        accepted = record.accepted
    batches = [
        (Label(*json.loads(label)), _as_frame(schema, alike))
        for label, records in by_label.items()
        for schema, alike in groupby(records, lambda record: record.schema)
    ]
    return Piece(log, start, start + stop, batches, accepted, damage)


def _as_frame(schema: bytes, records: Iterable[_Record]) -> pl.DataFrame:
    """Small batches are decoded several times faster as one stream than one by one."""
    stream = io.BytesIO()  # Polars would copy `bytes` once more
    stream.writelines([schema, *(record.batches for record in records)])
    stream.seek(0)
    return pl.read_ipc_stream(stream)
