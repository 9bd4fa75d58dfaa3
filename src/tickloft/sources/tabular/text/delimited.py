"""CSV files: their encoding, their heading, and their text a block at a time."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from tickloft.errors import Answer, InputError
from tickloft.kernels.threads import ahead
from tickloft.sources.tabular.columns.names import role_of
from tickloft.sources.tabular.containers.documents import BREAKS
from tickloft.sources.tabular.containers.filenames import stem_of
from tickloft.sources.tabular.containers.inputs import Input
from tickloft.sources.tabular.layouts.known import find_layout
from tickloft.sources.tabular.limits import MAX_LINE_BYTES, decoding
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.table import (
    DEFUSED,
    RawTable,
    Types,
    stack_symbols,
)
from tickloft.sources.tabular.text.heading import (
    Heading,
    cell_kinds,
    find_heading,
    outer_rows,
    split_line,
)
from tickloft.sources.tabular.text.numbers import shows_point
from tickloft.sources.tabular.text.splitter import Part, Splitter, check_lines, count_byte

BLOCK_BYTES = 24 << 20
_SCRIPTS = {
    "gb18030": "Simplified Chinese",
    "cp932": "Japanese",
    "cp949": "Korean",
    "cp950": "Traditional Chinese",
    "cp1251": "Cyrillic",
}
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", *_SCRIPTS]

_AS_SPACES = str.maketrans(dict.fromkeys(BREAKS.values(), " "))


class Text:
    """A CSV file whose heading has been found, and the small files joined to it."""

    def __init__(
        self, item: Input, options: ReadOptions, find: Callable[..., Heading] = find_heading
    ) -> None:
        self.item = item
        self._encoding = _encoding(item, options.encoding)
        self._recode = self._encoding != "utf_8" or b"\n" not in item.head[:MAX_LINE_BYTES]
        head = item.head
        if self._recode:
            with decoding(item.name):
                blocks = self._blocks(False)
                head = b"".join(blocks) if item.whole else next(blocks)
            if item.whole:
                self.item = replace(item, head=head)
        check_lines(item.name, head, item.first_line)
        self.heading = find(head, item.name, item.file_name, options)
        self._opening: re.Pattern[bytes] | None = None

    @property
    def joinable(self) -> bool:
        """Whether other small files can be read in one table with this one."""
        item = self.item
        return item.whole and item.unit == "line" and not (self._recode or self.heading.labels)

    def bytes_in(self, rows: int) -> int:
        """About how many bytes this many of the file's rows take."""
        return rows * len(self.item.head) // (count_byte(self.item.head, b"\n") + 1)

    def fit(self, other: Input) -> Part | None:
        """Another file's rows, if it is small and laid out like this one."""
        heading = self.heading
        self._opening = self._opening or heading.opening(self.item.head)
        match = self._opening.match(other.head) if other.whole and other.unit == "line" else None
        if not match or match.end() == len(other.head):
            return None
        kinds, rows = None, ""
        if heading.cells:
            line = other.head[match.end() : match.end() + 1000].partition(b"\n")[0]
            cells = split_line(line.decode(errors="replace"), heading.separator)
            kinds, rows = cell_kinds(cells), outer_rows(other.head)
            if len(kinds) != len(heading.cells):
                return None
        layout = find_layout(heading.signature, kinds, stem_of(other.file_name), other.name, rows)
        if layout is not heading.layout:
            return None
        return other, match.end(), match[1].decode(errors="replace") if match.groups() else None

    def table(self, parts: Sequence[Part] = ()) -> RawTable:
        """This file's table or, given `parts`, that of the files which `fit` accepted."""
        heading = self.heading
        parts = parts or [(self.item, heading.start, heading.symbol)]
        table = RawTable(
            [item.name for item, _, _ in parts],
            [item.file_name for item, _, _ in parts],
            [re.sub(DEFUSED, r"\1", name).translate(_AS_SPACES) for name in heading.header],
            replace(heading.layout, basis=self.item.basis) if self.item.basis else heading.layout,
            lambda types, progress: self._read(parts, types, progress),
            small=self.item.whole,
            separator=heading.separator,
            padded=heading.padded,
            shows_point=all(shows_point(item.head, start) for item, start, _ in parts),
            symbols=[symbol or "" for _, _, symbol in parts] if heading.symbol else None,
            unit=self.item.unit,
            preamble=self.item.head[: heading.start],
        )
        return stack_symbols(table, heading.labels) if heading.labels else table

    def _read(self, parts: Sequence[Part], types: Types, progress: bool) -> Iterator[pl.DataFrame]:
        splitter = Splitter(self.item.name, self.heading, types)
        line = self.item.first_line + self.heading.lines
        if len(parts) > 1:
            return iter([splitter.joined(parts, line)])
        if self.item.whole:
            item, start, _ = parts[0]
            chunks = splitter.chunks(iter([item.head[start:]]), line)
            return (
                chunks if item.unit == "line" or item.head.isascii() else map(_with_breaks, chunks)
            )
        return splitter.chunks(self._blocks(progress, self.heading.start), line, ahead)

    def _blocks(self, progress: bool, skip: int = 0) -> Iterator[bytes]:
        """UTF-8 text, cut between rows."""
        with self.item.opener(progress) as stream:
            source = io.TextIOWrapper(stream, self._encoding) if self._recode else stream

            def take(size: int, line: bool = False) -> bytes:
                piece = source.readline(size) if line else source.read(size)
                return piece.encode() if isinstance(piece, str) else piece

            def take_block() -> list[bytes]:
                if self._recode or not self.item.path:
                    return [take(BLOCK_BYTES), take(MAX_LINE_BYTES + 1, line=True)]
                # Finding the block's end before reading it spares a copy.
                start = stream.tell()
                stream.seek(start + BLOCK_BYTES)
                size = BLOCK_BYTES + len(stream.readline(MAX_LINE_BYTES + 1))
                stream.seek(start)
                return [stream.read(size)]

            while skip > 0 and (passed := take(MAX_LINE_BYTES + 1, line=True)):
                skip -= len(passed)
            while (pieces := take_block())[0]:
                # An odd count means a line break inside quotes, or else a stray quote.
                quotes = sum(count_byte(piece, b'"') for piece in pieces if b'"' in piece)
                while quotes % 2 and len(pieces) < 100 and pieces[-1].endswith(b"\n"):
                    pieces.append(take(MAX_LINE_BYTES + 1, line=True))
                    quotes += pieces[-1].count(b'"')
                yield b"".join(pieces)


def _encoding(item: Input, given: str | None) -> str:
    if given and item.unit == "line":
        return given
    if item.unit != "line" or item.head.isascii():
        return "utf_8"
    from charset_normalizer import from_bytes

    # A head may stop inside a character, so it is cut after a line of UTF-8 or of UTF-16.
    end = len(item.head) if item.whole or b"\0" in item.head else item.head.rfind(b"\n") + 1
    fits = from_bytes(item.head[:end], cp_isolation=_ENCODINGS, threshold=math.inf)
    # A few words among numbers fit several encodings, and the columns' names show which is meant.
    texts = {fit.encoding: str(fit) for fit in fits}
    best = max(_ENCODINGS, key=lambda name: (_known_names(texts.get(name, "")), name in texts))
    # Nearly any bytes are Windows-1252, but no Western word has four accents in a row.
    western = best == "cp1252" and not re.search(r"[^\x00-\x7f]{4}", texts[best])
    if not (best in texts and (best.startswith("utf") or western or _known_names(texts[best]))):
        raise InputError(
            f"{item.name} is not text in UTF-8, UTF-16 or Windows-1252",
            choices=[
                Answer(f"It is {text}", {"encoding": name}) for name, text in _SCRIPTS.items()
            ],
        )
    return best


def _known_names(text: str) -> int:
    """How many known names of columns have letters that only the right encoding gives."""
    cells = re.split(r'[,;\t|\r\n"]', text[:2000])
    return len({role_of(each) for each in cells if not each.isascii()} - {None})


def _with_breaks(chunk: pl.DataFrame) -> pl.DataFrame:
    """Put back the line breaks that `BREAKS` stood in for."""
    cells = pl.col(pl.String, pl.Categorical).cast(pl.String)
    return chunk.with_columns(cells.str.replace_many(list(BREAKS.values()), list(BREAKS)))
