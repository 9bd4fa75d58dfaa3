"""Parsing plain CSV text with a compiled loop, in at most half the time that Polars takes.

Plain text is ASCII with commas, no quotes, no spaces around a cell, and no empty number. Polars
parses all other text, and any text while the loop is not loaded.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from functools import cache
from types import ModuleType

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_column, as_rows
from tickloft.kernels.order import Integers
from tickloft.kernels.threads import THREADS
from tickloft.loading import load

# Loading Numba takes about as long as it then saves on this much text. Only one core can load it.
PAYS_FROM_BYTES = THREADS * 300 * 10**6
_SAMPLE_BYTES = 4096
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_NOT_PLAIN = re.compile(rb'"|, |,,|\.\d{14}|[\x80-\xff]')
_ISO_DATE = re.compile(rb"(19|20)\d\d-\d\d-\d\d")

Types = Mapping[str, pl.DataType | type[pl.DataType] | None]


class _Loader:
    """Loads the loop once this process has been given enough text."""

    def __init__(self) -> None:
        self.expected_bytes, self._first = 0, threading.Lock()
        self._kernel: ModuleType | None = None

    def kernel(self) -> ModuleType | None:
        """The first thread to ask does the loading. The others get None, and so need not wait."""
        if self.expected_bytes >= PAYS_FROM_BYTES and self._first.acquire(blocking=False):
            self._kernel = load_kernel()
        return self._kernel


_LOADER = _Loader()
ready_kernel = _LOADER.kernel


def expect(text_bytes: int) -> None:
    """Say that this process is about to parse so much more text."""
    _LOADER.expected_bytes += text_bytes


@cache
def load_kernel() -> ModuleType | None:
    """None where Numba is switched off, or has no folder in which to keep what it compiles."""
    try:
        kernel = load("tickloft.sources.compiled.kernel")
    except RuntimeError:
        return None
    return kernel if hasattr(kernel.parse, "py_func") else None


def parse_block(block: bytes, types: Types, lines: int) -> pl.DataFrame | None:
    """A row for each line. None if the text is not plain, or if Polars would be as quick.

    A Date that the first row does not write as YYYY-MM-DD is read as an Enum.
    """
    numbers = sum(dtype == pl.Float64 for dtype in types.values())
    if 2 * numbers < len(types) or _NOT_PLAIN.search(block, 0, _SAMPLE_BYTES):
        return None
    if not (kernel := ready_kernel()):
        return None
    block = block if block.endswith(b"\n") else block + b"\n"
    cells = dict(zip(types, block[: block.find(b"\n")].rstrip().split(b","), strict=False))
    dates = (name for name, dtype in types.items() if dtype == pl.Date)
    types = {**types, **{n: pl.Enum for n in dates if not _ISO_DATE.fullmatch(cells.get(n, b""))}}
    parsed = parse_pieces(kernel, block, np.array([0]), np.array([len(block)]), types, lines)
    return parsed[0] if parsed and len(parsed[0]) == lines else None


def parse_pieces(
    kernel: ModuleType,
    text: bytes,
    starts: Integers,
    stops: Integers,
    types: Types,
    most_rows: int,
    plausible_ms: tuple[int, int] = (0, -1),
) -> tuple[pl.DataFrame, Integers] | None:
    """The rows of each text[start:stop], and how many each has. None unless all are plain.

    `types` has every column, with None for one to pass over. One column may be a Date, or an
    Int64 of stamps in milliseconds.
    An Enum gets the categories that the text has, or is left as String if few cells repeat.
    Each piece must end in a line feed, and the loop does not check `most_rows`.
    """
    numeric = [name for name, dtype in types.items() if dtype == pl.Float64]
    textual = [name for name, dtype in types.items() if dtype in _TEXT_TYPES]
    places = {name: (kernel.STAMP, 0) for name, dtype in types.items() if dtype == pl.Int64}
    places |= {name: (kernel.DATE, 0) for name, dtype in types.items() if dtype == pl.Date}
    places |= {name: (kernel.NUMBER, slot) for slot, name in enumerate(numeric)}
    places |= {name: (kernel.TEXT, slot) for slot, name in enumerate(textual)}
    roles, slots = np.array([places.get(name, (kernel.SKIP, 0)) for name in types]).T.copy()
    # Each piece may write one more row, at which it is turned down. Unused room costs no memory.
    room = most_rows + len(starts) + 3
    times, numbers = np.empty(room, np.int64), np.empty((len(numeric), room))
    codes, last_codes = np.empty((len(textual), room), np.uint32), np.zeros(len(textual), np.int64)
    letters = np.empty((len(textual), len(text)), np.uint8)
    offsets = np.zeros(codes.shape, np.uint32)
    counts = kernel.parse(
        *(np.frombuffer(text, np.uint8), starts, stops, roles, slots, plausible_ms),
        *(times, numbers, codes, last_codes, letters, offsets),
    )
    if counts.min() < 0:
        return None
    rows = counts.sum()

    def column(name: str) -> pl.Series:
        role, slot = places[name]
        if role == kernel.DATE:
            return as_column(name, times[:rows].astype(np.int32)).cast(pl.Date)
        if role != kernel.TEXT:
            return as_column(name, times[:rows] if role == kernel.STAMP else numbers[slot, :rows])
        texts = _texts(name, letters[slot], offsets[slot, : last_codes[slot] + 2])
        if types[name] == pl.Categorical:
            texts = texts.cast(pl.Categorical)
        elif types[name] == pl.Enum and 2 * len(texts) <= rows:
            texts = texts.cast(pl.Enum(texts.drop_nulls().unique(maintain_order=True)))
        return texts[as_rows(codes[slot, :rows])]

    return pl.DataFrame([column(name) for name in types if name in places]), counts


def _texts(name: str, letters: Integers, offsets: Integers) -> pl.Series:
    """What each code stands for."""
    import pyarrow as pa

    filled = np.packbits(offsets[1:] != offsets[:-1], bitorder="little")
    buffers = [*map(pa.py_buffer, (filled, offsets, letters[: offsets[-1]]))]
    return pl.Series(name, pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers))
