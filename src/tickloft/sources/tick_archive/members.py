"""Reading many of a day's members at once."""

from __future__ import annotations

import gzip
import io
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import deflate
import polars as pl

from tickloft.errors import InputError
from tickloft.kernels.order import by_symbol
from tickloft.market.schema import TICKS
from tickloft.sources.feed import LINE
from tickloft.sources.tabular import ReadOptions, read_bytes
from tickloft.sources.tars import Member, mapped
from tickloft.sources.tick_archive.layout import SUFFIX, ArchiveDay, column_names
from tickloft.sources.tick_archive.plain import Columns, PlainParser, is_plain

MAX_INFLATED_BYTES = 512 * 2**20
_PART_BYTES = 12 * 2**20  # compressed
_GZIP_MAGIC = b"\x1f\x8b\x08"


class Ticks(NamedTuple):
    """Frames to write one after another, each sorted by (symbol, time)."""

    frames: list[pl.DataFrame]
    skipped: int


def split_day(day: ArchiveDay) -> list[ArchiveDay]:
    """A day in parts that fit in memory, each with its own range of symbols."""
    parts: list[list[Member]] = [[]]
    size = 0
    for member in day.members:
        if size + member.size > _PART_BYTES and size and member.name != parts[-1][-1].name:
            parts.append([])
            size = 0
        parts[-1].append(member)
        size += member.size
    return [replace(day, members=members) for members in parts]


def read_members(day: ArchiveDay, options: ReadOptions, wanted: Callable[[str], bool]) -> Ticks:
    """`wanted` says which columns beyond time, price and size are worth parsing."""
    contents = _inflate(day, _packed(day))
    others: list[tuple[int, bytes]] = []
    frames = []
    first = next(contents)
    header = first[: first.find(b"\n") + 1]
    names = column_names(header.rstrip(b"\n"))
    numbered = enumerate(chain([first], contents))
    if names and is_plain(names) and not (options.columns or options.where or options.price_scale):
        parser = PlainParser(day, Columns.of(day, header, names, wanted))
        others = parser.parse(numbered)
        frames = [frame] if len(frame := parser.frame()) else []
    skipped = 0
    groups: dict[object, list[pl.DataFrame]] = {}
    repeats: Counter[str] = Counter()
    for index, content in chain(others, numbered):
        symbol = day.members[index].name
        name = _member_name(day, symbol)
        feed = read_bytes(bytes(content), name, replace(options, symbol=symbol))
        if feed is None:
            continue
        if feed.shape != TICKS:
            raise InputError(f"{name}: holds no trades; they need a timestamp and a price")
        if chunks := [chunk.cast({"symbol": pl.String}) for chunk in feed.chunks if len(chunk)]:
            groups.setdefault((repeats[symbol], *chunks[0].schema.items()), []).extend(chunks)
            repeats[symbol] += 1
        skipped += sum(feed.skipped.values())
    frames += [
        by_symbol(pl.concat(chunks, how="diagonal").drop(LINE)) for chunks in groups.values()
    ]
    return Ticks(frames, skipped)


def _member_name(day: ArchiveDay, symbol: str) -> str:
    return f"{day.name}/{symbol}{SUFFIX}"


def _packed(day: ArchiveDay) -> list[bytes]:
    try:
        if not isinstance(day.container, Path):
            return day.container.fetch(day.members)
        if day.container.is_dir():
            return [(day.container / f"{m.name}{SUFFIX}").read_bytes() for m in day.members]
        with mapped(day.container) as tar:
            return [tar[offset : offset + size] for _, offset, size in day.members]
    except OSError as error:
        raise InputError(f"{day.name}: cannot be read: {error}") from error


def _stated_size(packed: bytes) -> int:
    return int.from_bytes(packed[-4:], "little")


def _inflate(day: ArchiveDay, packed: list[bytes]) -> Iterator[bytes]:
    room = MAX_INFLATED_BYTES
    for member, data in zip(day.members, packed, strict=True):
        try:
            content = _inflate_member(data, room)
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise InputError(f"{_member_name(day, member.name)}: is damaged: {error}") from error
        room -= len(content)
        yield content if content.endswith(b"\n") else content + b"\n"


def _inflate_member(data: bytes, room: int) -> bytes:
    # libdeflate is twice as quick, but would silently stop after the first of several streams.
    if data.rfind(_GZIP_MAGIC) == 0 and 0 < _stated_size(data) <= room:
        try:
            return deflate.gzip_decompress(data)  # type: ignore[return-value]
        except (deflate.DeflateError, ValueError):
            pass  # the standard reader says what is wrong
    if not data:
        raise ValueError("it has no bytes")
    content = gzip.GzipFile(fileobj=io.BytesIO(data)).read(room + 1)
    if len(content) > room:
        raise ValueError(f"it inflates past {MAX_INFLATED_BYTES >> 20} MiB")
    return content
