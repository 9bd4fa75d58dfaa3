"""A file of arrays, of which only the parts that are needed are read and checked.

The arrays come first. Then comes the running CRC-32 at the end of each block of them, so that any
run of blocks is checked in one pass; then a JSON header; then that header's length and CRC-32.
"""

from __future__ import annotations

import json
import os
import struct
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from tickloft.kernels.order import Integers, expand_ranges
from tickloft.store.cache.mapping import SafeMap

BLOCK_BYTES = 4096
_ENDING = struct.Struct("<II")
_NEAR_BLOCKS = 3  # reading across a gap this short is quicker than two reads


class DamagedError(Exception):
    """The file is not as it was written."""


def write_blocks(file: BinaryIO, facts: Any, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write arrays, and `facts` about them that JSON can hold."""
    places, checksums, running = {}, [0], 0
    for name, array in arrays.items():
        places[name] = array.dtype.str, len(array), (len(checksums) - 1) * BLOCK_BYTES
        content = np.ascontiguousarray(array).view(np.uint8).data
        whole = len(content) - len(content) % BLOCK_BYTES
        rest = bytes(content[whole:]).ljust(BLOCK_BYTES, b"\0") if whole < len(content) else b""
        for part in (content[:whole], rest):
            file.write(part)
            checksums += [
                running := crc32(part[at : at + BLOCK_BYTES], running)
                for at in range(0, len(part), BLOCK_BYTES)
            ]
    file.write(np.array(checksums, np.uint32).data)
    header = json.dumps({"facts": facts, "arrays": places, "blocks": len(checksums) - 1}).encode()
    file.write(header + _ENDING.pack(len(header), crc32(header)))


class BlockFile:
    """All that it gives has been checked. Any method may raise `DamagedError`."""

    def __init__(self, path: Path) -> None:
        self._file, self._seeking = path.open("rb", buffering=0), threading.Lock()
        weakref.finalize(self, self._file.close)
        self.size = os.fstat(self._file.fileno()).st_size
        length, checksum = _ENDING.unpack(self._bytes(self.size - _ENDING.size, _ENDING.size))
        header = self._bytes(self.size - _ENDING.size - length, length)
        if not length or crc32(header) != checksum:
            raise DamagedError
        found = json.loads(bytes(header))
        self.facts: Any = found["facts"]
        self._places: dict[str, tuple[np.dtype[Any], int, int]] = {
            name: (np.dtype(kind), rows, offset)
            for name, (kind, rows, offset) in found["arrays"].items()
        }
        blocks = found["blocks"]
        self._checksums = self._bytes(blocks * BLOCK_BYTES, 4 * (blocks + 1)).cast("I")
        self._held: dict[str, NDArray[Any]] = {}
        self._map = SafeMap(self._file.fileno(), self.size)
        self._mapped: memoryview | None = None
        self._sound = bytearray()  # while mapped: 1 for each block that has been checked
        self._sound_in: dict[int | None, bytearray] = {}  # the same, by the map's edition

    @contextmanager
    def mapped(self) -> Iterator[BlockFile]:
        """The same file, quicker for large reads. Its read-only arrays must not leave the block.

        A block is checked only once, for as long as the system vouches that it is unchanged.
        """
        with self._map as content:
            twin, edition = self._twin(), self._map.edition
            if content:
                if edition is None or (sound := self._sound_in.get(edition)) is None:
                    self._sound_in.clear()
                    sound = self._sound_in[edition] = bytearray(len(self._checksums))
                twin._mapped, twin._sound = content, sound
            yield twin

    def _twin(self) -> BlockFile:
        twin = object.__new__(BlockFile)  # `copy.copy` would show in a read of a few symbols
        twin.__dict__.update(self.__dict__)
        return twin

    def holding(self, name: str) -> BlockFile:
        """The same file, with one array read once and kept."""
        held, array = self._twin(), self.whole(name)
        held._held, array.flags.writeable = {name: array}, False
        return held

    def length(self, name: str) -> int:
        return self._places[name][1]

    def whole(self, name: str) -> NDArray[Any]:
        """An array that is safe to keep."""
        array = self.read(name, 0, self.length(name))
        return array.copy() if self._mapped and name not in self._held else array

    def read(self, name: str, start: int, stop: int) -> NDArray[Any]:
        """The rows [start, stop) of an array."""
        if name in self._held:
            return self._held[name][start:stop]
        kind, _, offset = self._places[name]
        first, skipped = divmod(offset + start * kind.itemsize, BLOCK_BYTES)
        blocks = -(-(skipped + (stop - start) * kind.itemsize) // BLOCK_BYTES)
        if self._mapped:
            self._check_mapped(self._mapped, first, first + blocks)
            return np.frombuffer(self._mapped, kind, stop - start, offset + start * kind.itemsize)
        content = np.empty(blocks * BLOCK_BYTES, np.uint8)
        self._read_into(content.data, first * BLOCK_BYTES)
        self._check(content.data, first)
        return np.ndarray(stop - start, kind, content, skipped)

    def read_few(self, name: str, ranges: Iterable[tuple[int, int]]) -> NDArray[Any]:
        """A few ranges of an array's rows, one after another, in memory of their own."""
        kind, _, offset = self._places[name]
        size, mapped, joined = kind.itemsize, self._mapped, bytearray()
        for start, stop in ranges:
            begin, end = offset + start * size, offset + stop * size
            first, after = begin // BLOCK_BYTES, -(-end // BLOCK_BYTES)
            if mapped:
                self._check_mapped(mapped, first, after)
                joined += mapped[begin:end]
            else:
                base, content = first * BLOCK_BYTES, bytearray((after - first) * BLOCK_BYTES)
                self._read_into(view := memoryview(content), base)
                self._check(view, first)
                joined += view[begin - base : end - base]
        return np.frombuffer(joined, kind)

    def in_place(self, name: str, starts: Integers, stops: Integers) -> NDArray[Any] | None:
        """A whole array, of which only these ranges may be used. None if they need checking."""
        if name in self._held or not self._mapped:
            return self._held.get(name)
        kind, rows, offset = self._places[name]
        if (
            len(starts)
            and not self._sound[(offset + starts.item(0) * kind.itemsize) // BLOCK_BYTES]
        ):
            return None  # as in every first read, which this spares the full test
        per_block, sound = BLOCK_BYTES // kind.itemsize, np.frombuffer(self._sound, np.bool_)
        firsts, lasts = starts // per_block, -(-stops // per_block)
        is_sound = sound[offset // BLOCK_BYTES :].take(expand_ranges(firsts, lasts)).all()
        return np.frombuffer(self._mapped, kind, rows, offset) if is_sound else None

    def read_each(
        self, name: str, starts: Integers, stops: Integers
    ) -> tuple[NDArray[Any], Integers]:
        """An array that holds these separate ranges of rows, and where each one starts in it."""
        if (whole := self.in_place(name, starts, stops)) is not None:
            return whole, starts
        kind, _, offset = self._places[name]
        per_block, order = BLOCK_BYTES // kind.itemsize, starts.argsort()
        firsts, lasts = starts.take(order) // per_block, -(-stops.take(order) // per_block)
        opens = np.append(True, firsts[1:] > lasts[:-1] + (0 if self._mapped else _NEAR_BLOCKS))
        firsts, lasts = firsts[opens], lasts[np.append(opens[1:], True)]
        content = self._gathered(firsts + offset // BLOCK_BYTES, lasts + offset // BLOCK_BYTES)
        shifts = np.empty(len(starts), np.int64)
        shifts[order] = ((lasts - firsts).cumsum() - lasts).take(opens.cumsum() - 1) * per_block
        return content.view(kind), starts + shifts

    def _gathered(self, firsts: Integers, stops: Integers) -> NDArray[np.uint8]:
        """These ranges of blocks, one after another."""
        ends = (stops - firsts).cumsum() * BLOCK_BYTES
        if self._mapped:
            blocks = np.ndarray((len(self._checksums) - 1, BLOCK_BYTES), np.uint8, self._mapped)
            content = blocks.take(numbers := expand_ranges(firsts, stops), axis=0).ravel()
        else:
            content, done = np.empty(ends[-1], np.uint8), 0
            for first, end in zip(firsts.tolist(), ends.tolist(), strict=True):
                self._read_into(content.data[done:end], first * BLOCK_BYTES)
                done = end
        # A call for each range would leave threads queueing for the GIL, so one call checks all.
        # A CRC's state only enters as an XOR with the next four bytes. Applying that XOR at each
        # seam therefore makes the CRC go on as if it had passed over the blocks in between.
        running, words, seams = np.asarray(self._checksums), content.view("<u4"), ends[:-1] // 4
        skipped = running.take(stops[:-1]) ^ running.take(firsts[1:])
        words[seams] ^= skipped
        if crc32(content.data, running.item(firsts[0])) != running.item(stops[-1]):
            raise DamagedError
        words[seams] ^= skipped
        if self._mapped:
            np.asarray(self._sound)[numbers] = 1
        return content

    def _check_mapped(self, mapped: memoryview, first: int, stop: int) -> None:
        if self._sound.find(0, first, stop) >= 0:
            self._check(mapped[first * BLOCK_BYTES : stop * BLOCK_BYTES], first)
            self._sound[first:stop] = b"\1" * (stop - first)

    def _check(self, content: memoryview, first: int) -> None:
        stop = first + len(content) // BLOCK_BYTES
        if crc32(content, self._checksums[first]) != self._checksums[stop]:
            raise DamagedError

    def _bytes(self, offset: int, size: int) -> memoryview:
        if not 0 <= offset <= self.size - size:
            raise DamagedError
        self._read_into(content := np.empty(size, np.uint8).data, offset)
        return content

    def _read_into(self, content: memoryview, offset: int) -> None:
        try:
            if sys.platform == "win32":  # which cannot read from a given place in one call
                with self._seeking:
                    self._file.seek(offset)
                    size = self._file.readinto(content)
            else:
                size = os.preadv(self._file.fileno(), [content], offset)
        except OSError:
            raise DamagedError from None
        if size < len(content):
            raise DamagedError
