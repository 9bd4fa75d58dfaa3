"""Reads files in order, joining small ones that are laid out alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

from tickloft.errors import InputError, UsageError
from tickloft.kernels.threads import ahead
from tickloft.market.schema import SHAPES
from tickloft.sources.answers import OF_A_HEADER, combined, earlier_answer, header_key
from tickloft.sources.feed import Failure, Feed
from tickloft.sources.tabular.containers.documents import (
    is_json,
    is_spreadsheet,
    json_as_csv,
    sheets,
    workbook_metadata,
)
from tickloft.sources.tabular.containers.filenames import symbol_in
from tickloft.sources.tabular.containers.frames import (
    CHUNK_ROWS,
    columnar_table,
    frame_table,
    is_columnar,
)
from tickloft.sources.tabular.containers.inputs import Input, open_inputs
from tickloft.sources.tabular.convert import TableConversion
from tickloft.sources.tabular.layouts.layout import PLAIN
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.recalling import as_before
from tickloft.sources.tabular.shapes import convert
from tickloft.sources.tabular.shapes.bybit import bybit_table, is_bybit_book
from tickloft.sources.tabular.table import RawTable, with_metadata
from tickloft.sources.tabular.text.delimited import Text
from tickloft.sources.tabular.text.heading import NoTableError
from tickloft.sources.tabular.text.splitter import Part
from tickloft.sources.tabular.times.questions import DoubtError

_JOINED_BYTES = 64 << 20


def read_files(
    paths: Sequence[Path],
    options: ReadOptions,
    on_bytes: Callable[[int], None] | None = None,
    wanted: Callable[[str], bool] = lambda name: True,
) -> Iterator[Feed | Failure]:
    """A feed or a failure for every file and archive member, in order.

    `on_bytes` is told of each further count of bytes read from disk. `wanted` picks inputs by name.
    """

    def read_group(group: _Group) -> list[Feed | Failure]:
        return list(_read_joined(group.leader, group.parts, options))

    gathered = _gather(paths, options, on_bytes, wanted)
    for joined, found in groupby(gathered, lambda each: isinstance(each, _Group)):
        if joined:
            yield from chain.from_iterable(ahead(read_group, found))
        else:
            yield from (_feed_of(_attempt(each, options)) for each in found)


class _Group(NamedTuple):
    """Small files that are read as one table, under the heading of `leader`."""

    leader: Text
    parts: list[Part]


def _gather(
    paths: Sequence[Path],
    options: ReadOptions,
    on_bytes: Callable[[int], None] | None,
    wanted: Callable[[str], bool],
) -> Iterator[Any]:
    """Groups of small files, held in memory, and other inputs, readable only until the next."""
    leader: Text | None = None
    parts: list[Part] = []
    room = 0
    for path in paths:
        for item in (each for each in open_inputs(path, on_bytes) if wanted(each.name)):
            part = leader.fit(item) if leader and isinstance(item, Input) else None
            if leader and (part is None or len(part[0].head) > room):
                yield _Group(leader, parts)
                leader, part = None, None
            if part:
                parts.append(part)
                room -= len(part[0].head)
                continue
            for found in _tables(item, options):
                if isinstance(found, Text) and found.joinable and (part := found.fit(found.item)):
                    leader, parts = found, [part]
                    room = min(_JOINED_BYTES, found.bytes_in(CHUNK_ROWS)) - len(found.item.head)
                elif not isinstance(found, RawTable) or wanted(found.names[0]):
                    yield found
    if leader:
        yield _Group(leader, parts)


def read_frame(frame: Any, kind: str, options: ReadOptions) -> Feed:
    """A Polars, pandas or Arrow frame, under the same rules as a file."""
    if kind != "bars" and kind not in SHAPES:
        raise UsageError(f"kind must be one of bars, {', '.join(SHAPES)}, not {kind!r}")
    return convert(frame_table(frame), options, kind).feed


def read_bytes(data: bytes, name: str, options: ReadOptions) -> Feed | None:
    """One CSV file's text; None if it has no rows."""
    if not data.strip():
        return None
    file_name = name.replace("\\", "/").rpartition("/")[2].rpartition(":")[2]
    reading = TableConversion(Text(Input.of_bytes(name, file_name, data), options).table(), options)
    return reading.feed if reading.plan or reading.feed.skipped else None


def read_apart(paths: Sequence[Path], options: ReadOptions) -> Iterator[TableConversion | Failure]:
    """Every input on its own, with the decisions that were made about it."""
    for path in paths:
        for item in open_inputs(path, None):
            yield from (_attempt(found, options) for found in _tables(item, options))


def _tables(item: Input | Failure, options: ReadOptions) -> list[Text | RawTable | Failure]:
    if isinstance(item, Failure):
        return [item]
    try:
        if item.whole and (not item.head or item.head.isspace()):
            raise InputError(f"{item.name} is empty")
        if is_columnar(item):
            return [columnar_table(item)]
        if is_bybit_book(item):
            return [bybit_table(item)]
        if is_spreadsheet(item):
            return list(_sheet_tables(item, options))
        return [Text(json_as_csv(item) if is_json(item) else item, options)]
    except InputError as error:
        return [Failure(item.name, error)]


def _sheet_tables(item: Input, options: ReadOptions) -> list[RawTable]:
    """The sheets that hold prices. Where there are several, their names are their symbols."""
    tables: dict[str, RawTable] = {}
    errors: list[InputError] = []
    metadata = workbook_metadata(item)
    for name, sheet in sheets(item):
        try:
            tables[name] = with_metadata(Text(sheet, options).table(), metadata)
        except NoTableError as error:
            errors.append(error)
    if not tables:
        raise errors[0] if errors else InputError(f"{item.name} is empty")
    if len(tables) > 1:
        return [replace(t, names=[f"{item.name}:{n}"], file_names=[n]) for n, t in tables.items()]
    ((name, table),) = tables.items()
    named = symbol_in(item.file_name, table.layout) or not (
        name.isupper() and symbol_in(name, PLAIN)
    )
    return [table if named else replace(table, file_names=[name])]


def _attempt(found: Text | RawTable | Failure, options: ReadOptions) -> TableConversion | Failure:
    if isinstance(found, Failure):
        return found
    try:
        return _recalled(found.table() if isinstance(found, Text) else found, options)
    except InputError as error:
        return Failure(found.item.name if isinstance(found, Text) else found.names[0], error)


def _recalled(table: RawTable, options: ReadOptions) -> TableConversion:
    """A file's conversion, with the roles and the scale that its series' earlier files had."""
    header = header_key(table.header)
    options = as_before(table, options, header)
    unsaid = (name for name in ("columns", "price_scale") if not getattr(options, name))
    taken = {name: options.before[name] for name in unsaid if name in options.before}
    conversion = _converted(table, replace(options, **taken) if taken else options, header)
    conversion.feed.header = header
    conversion.feed.notes += [
        f"Read with `{name}=` {value}, like the series' earlier files with this header"
        for name, value in taken.items()
    ]
    return conversion


def _converted(table: RawTable, options: ReadOptions, header: str | None) -> TableConversion:
    """A question that was answered for the header is not asked again."""
    try:
        conversion = convert(table, options)
    except InputError as error:
        error.header, given = header, {name: getattr(options, name) for name in OF_A_HEADER}
        earlier = options.answers.of_header(header)
        answer = earlier_answer(error.choices, earlier, joined=len(table.names) > 1)
        said = {name: value for name, value in given.items() if value}
        if (
            not answer
            or answer in error.unlikely
            or (answered := combined(answer.options, said)) == said
        ):
            raise
        conversion = _converted(table, replace(options, **answered), header)
        conversion.feed.notes.append(
            f"As answered for an earlier file with this header: {answer.text}"
        )
    return conversion


def _feed_of(result: TableConversion | Failure) -> Feed | Failure:
    return result if isinstance(result, Failure) else result.feed


def _read_joined(leader: Text, parts: list[Part], options: ReadOptions) -> Iterator[Feed | Failure]:
    """Halve the group until each file that is bad, or unlike the others, stands alone."""
    if len(parts) == 1:
        item = parts[0][0]
        for found in [leader] if item is leader.item else _tables(item, options):
            yield _feed_of(_attempt(found, options))
        return
    result = _attempt(leader.table(parts), options)
    if isinstance(result, Failure) and isinstance(doubt := result.error, DoubtError):
        # Read alone, a thin file would show nothing amiss, so it gets the question here.
        names = (parts[source][0].name for source in sorted(doubt.sources))
        yield from (Failure(name, doubt.about(name)) for name in names)
        if others := [part for source, part in enumerate(parts) if source not in doubt.sources]:
            yield from _read_joined(leader, others, options)
    elif isinstance(result, Failure):
        yield from _read_joined(leader, parts[: len(parts) // 2], options)
        yield from _read_joined(leader, parts[len(parts) // 2 :], options)
    else:
        yield result.feed
