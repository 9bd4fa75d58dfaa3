"""Splits blocks of CSV text into cells, keeping each row's line."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import InputError
from tickloft.kernels.threads import Mapper
from tickloft.sources.compiled.parsing import parse_block
from tickloft.sources.feed import LINE, SOURCE
from tickloft.sources.tabular.columns.names import role_of
from tickloft.sources.tabular.containers.inputs import Input
from tickloft.sources.tabular.limits import MAX_LINE_BYTES, decoding
from tickloft.sources.tabular.table import FAULT, NotAlikeError, Types, cell
from tickloft.sources.tabular.text.heading import Heading

_BLOCK_LINES = 1_250_000
_BLOCK_CELLS = 16_000_000
_REMARK = re.compile(
    r"```|\x1a|[#©].*|(?i:downloaded|source|generated|exported|copyright|disclaimer|note)\b.*"
)

# A small file, where its rows start, and the symbol in its header.
Part = tuple[Input, int, str | None]


def count_byte(data: bytes | memoryview, byte: bytes) -> int:
    """Several times faster than `bytes.count`, in pieces that stay in the cache."""
    values, step = np.frombuffer(data, np.uint8), 1 << 18
    return sum(
        int(np.count_nonzero(values[at : at + step] == byte[0])) for at in range(0, len(data), step)
    )


def check_lines(name: str, block: bytes, line: int) -> None:
    at = 0
    while len(block) - at > MAX_LINE_BYTES:
        end = block.rfind(b"\n", at, at + MAX_LINE_BYTES + 1)
        if end < 0:
            line += block.count(b"\n", 0, at)
            raise InputError(f"{name}, line {line}: over {MAX_LINE_BYTES:,} bytes, the line limit")
        at = end + 1


class _Lines(NamedTuple):
    text: bytes
    line: int  # the number of its first line
    lines: int
    last: bool


class Splitter:
    """Polars splits regular text. The `csv` module takes over where rows are uneven."""

    def __init__(self, name: str, heading: Heading, types: Types) -> None:
        self._name, self._heading = name, heading
        self._text = {cell(index): pl.String() for index in range(heading.width)}
        self._wanted = {**self._text, **{cell(index): each for index, each in types.items()}}
        # Only the compiled loop gains by reading dates as it splits them.
        dates = (name for name, dtype in self._wanted.items() if dtype in (pl.Date, pl.Enum))
        self._typed = self._wanted | dict.fromkeys(dates, pl.String())
        # A row may lack only trailing cells that do not matter. A shorter one may have been cut
        # off.
        known = [i for i, n in enumerate(heading.header) if role_of(n) not in (None, "vwap")]
        named = [i for i, n in enumerate(heading.header) if n]
        self._fewest = named[-1] + 1 if len(known) < 3 else min(known[-1] + 2, named[-1] + 1)

    def chunks(
        self, blocks: Iterator[bytes], line: int, mapper: Mapper = map
    ) -> Iterator[pl.DataFrame]:
        def attempt(piece: _Lines) -> tuple[_Lines, pl.DataFrame | None]:
            return piece, self._regular(piece.text, piece.lines)

        with decoding(self._name):
            for piece, rows in mapper(attempt, self._pieces(blocks, line)):
                if rows is None:
                    yield self._irregular(piece.text, piece.line, piece.last)
                else:
                    stop = piece.line + piece.lines
                    lines = np.arange(stop - rows.height, stop, dtype=np.uint32)
                    yield self._numbered(rows, np.zeros(rows.height, np.uint32), lines)

    def _pieces(self, blocks: Iterator[bytes], line: int) -> Iterator[_Lines]:
        block = next(blocks, None)
        while block is not None:
            check_lines(self._name, block, line)
            following = next(blocks, None)
            for text, count in self._bounded(block):
                last = following is None and block.endswith(text)
                yield _Lines(text, line, count, last)
                line += count
            block = following

    def joined(self, parts: Sequence[Part], line: int) -> pl.DataFrame:
        """Several small files as one chunk. Raises `NotAlikeError` unless all rows are regular."""
        pieces: list[bytes | memoryview] = []
        counts = []
        for item, start, _ in parts:
            pieces.append(memoryview(item.head)[start:])
            counts.append(count_byte(pieces[-1], b"\n"))
            if not item.head.endswith(b"\n"):
                pieces.append(b"\n")
                counts[-1] += 1
        block, total = b"".join(pieces), sum(counts)
        check_lines(self._name, block, line)
        rows = self._regular(block, total) if self._fits(total) else None
        if rows is None or rows.height != total:
            raise NotAlikeError
        sources = np.repeat(np.arange(len(parts), dtype=np.uint32), counts)
        firsts = (np.cumsum(counts) - counts).astype(np.uint32)
        lines = np.arange(line, line + total, dtype=np.uint32) - np.repeat(firsts, counts)
        return self._numbered(rows, sources, lines)

    def _fits(self, lines: int) -> bool:
        return lines <= _BLOCK_LINES and lines * self._heading.width <= _BLOCK_CELLS

    def _bounded(self, block: bytes) -> Iterator[tuple[bytes, int]]:
        """The block and its count of lines; in parts, if its lines are very short."""
        count = count_byte(block, b"\n") + (block[-1:] not in b"\n")
        middle = 0 if self._fits(count) else block.find(b"\n", len(block) // 2, -1) + 1
        if not middle and not self._fits(count):
            middle = block.rfind(b"\n", 0, len(block) // 2) + 1
        if middle:
            yield from self._bounded(block[:middle])
            yield from self._bounded(block[middle:])
        else:
            yield block, count

    def _numbered(self, rows: pl.DataFrame, sources: np.ndarray, lines: np.ndarray) -> pl.DataFrame:
        cells = rows.get_columns()[: len(self._heading.header)]
        rows = pl.DataFrame([pl.Series(SOURCE, sources), pl.Series(LINE, lines), *cells])
        if all(each.has_nulls() for each in cells):
            return rows.filter(pl.any_horizontal(pl.exclude(SOURCE, LINE).is_not_null()))
        return rows

    def _regular(self, block: bytes, count: int) -> pl.DataFrame | None:
        """A row for each line after any leading blank ones; None unless all are full."""
        heading = self._heading
        if block.startswith((b"\n", b"\r")):
            stripped = block.lstrip(b"\r\n")
            count -= block.count(b"\n", 0, len(block) - len(stripped))
            block = stripped
        if not block:
            return pl.DataFrame(schema=self._text)
        rows = parse_block(block, self._wanted, count) if heading.separator == "," else None
        quoted = rows is None and b'"' in block
        loosely = quoted and (
            heading.separator.encode() + b' "' in block or count_byte(block, b'"') % 2
        )
        if loosely or heading.separator == " ":
            return None
        if rows is None and self._typed != self._text:
            rows = self._parse(block, self._typed, quoted)
        if rows is None:
            if heading.header_line and heading.header_line in block:
                return None
            rows = self._parse(block, self._text, quoted)
        if rows is None or rows.height != count:
            return None
        last = rows.to_series(-1)
        if heading.width > len(heading.header) and last.null_count() < count:
            return None
        # Polars fills a short row with nulls, so only the separators can tell.
        return None if last.has_nulls() and not self._all_full(block, count, quoted) else rows

    def _parse(
        self, block: bytes, schema: dict[str, pl.DataType] | dict[str, pl.String], quoted: bool
    ) -> pl.DataFrame | None:
        # Yahoo writes null for a missing number. Looking out for it costs a tenth of the time.
        nulls = (
            {n: "null" for n, each in schema.items() if each == pl.Float64} if b"u" in block else {}
        )
        try:
            return pl.read_csv(
                block,
                has_header=False,
                separator=self._heading.separator,
                quote_char='"' if quoted else None,
                schema=schema,
                null_values=nulls or None,
            )
        except pl.exceptions.PolarsError:
            return None

    def _all_full(self, block: bytes, count: int, quoted: bool) -> bool:
        """Whether the count of separators shows that every line has all its cells."""
        separator, each = self._heading.separator.encode(), self._heading.width - 1
        values = np.frombuffer(block, np.uint8)
        if quoted:
            outside = ~np.logical_xor.accumulate(values == ord('"'))
            found = int(np.count_nonzero((values == separator[0]) & outside))
        else:
            found = count_byte(block, separator)
        if found == each * count:
            return True
        ends = np.flatnonzero(values == ord("\n"))
        lengths = np.diff(ends) - (values[ends[1:] - 1] == ord("\r"))
        return found == each * (count - int(np.count_nonzero(lengths == 1)))

    def _irregular(self, block: bytes, line: int, last: bool) -> pl.DataFrame:
        """Split with the `csv` module, and say in `FAULT` why a row is malformed."""
        header, width = self._heading.header, len(self._heading.header)
        try:
            text = io.StringIO(block.decode().replace("\r\r\n", "\n"), newline="")
        except UnicodeDecodeError as error:
            line += block.count(b"\n", 0, error.start)
            raise InputError(f"{self._name}, line {line}: not UTF-8 like the lines above") from None
        reader = csv.reader(
            text, delimiter=self._heading.separator, skipinitialspace=True, strict=True
        )
        rows: list[list[str]] = []
        lines: list[int] = []
        faults: list[str | None] = []
        while True:
            start, fault = line + reader.line_num, None
            try:
                cells = next(reader)
            except StopIteration:
                break
            except csv.Error as error:
                if line + reader.line_num > start + 1:  # it took other rows with it
                    raise InputError(f"{self._name}, line {start}: a quote is not closed") from None
                cells, fault = ["?"], f"its quotes or cells are malformed ({error})"
            if not "".join(cells).strip() or [each.strip() for each in cells] == header:
                continue
            if not fault and (len(cells) < self._fewest or "".join(cells[width:]).strip()):
                fault = f"it has {len(cells)} cells where {width} are expected"
            rows.append(cells[:width] + [""] * (width - len(cells)))
            lines.append(start)
            faults.append(fault)
        while last and rows and faults[-1] and _is_remark(rows[-1]):
            del rows[-1], lines[-1], faults[-1]
        columns = list(zip(*rows, strict=True)) or [()] * width
        return pl.DataFrame(
            [
                pl.Series(SOURCE, np.zeros(len(rows), np.uint32)),
                pl.Series(LINE, lines, pl.UInt32),
                pl.Series(FAULT, faults, pl.String),
                *(
                    pl.Series(cell(i), each, pl.String).replace("", None)
                    for i, each in enumerate(columns)
                ),
            ]
        )


def _is_remark(cells: list[str]) -> bool:
    """Whether a short line under the table is a footer and not a row that was cut off."""
    return not any(cells[1:]) and _REMARK.fullmatch(cells[0].strip()) is not None
