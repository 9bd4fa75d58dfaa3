"""CSV in its plainest form, parsed several times as quickly as by a general parser.

That form has commas, no quotes, short decimal numbers, and ISO dates or epoch milliseconds.
Anything else is turned down, and left to the general reader to read or to explain.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.kernels.columns import as_rows
from tickloft.sources.plain_csv.machine_code import call_kernel

# What a column holds. A row has one STAMP or DATE at most.
STAMP, DATE, NUMBER, OPTIONAL_NUMBER, SKIP, TEXT = range(6)
RECENT_BITS = 12  # a column's recent texts are looked up in a table of 2**12 places


class Cells:
    """The quick parser's output: up to `most` rows, from up to `size` bytes.

    Rows that are turned down count too. The compiled loop checks neither limit, so the caller must.
    Room that is not used costs no memory.
    """

    def __init__(
        self, roles: Sequence[int], most: int, size: int, plausible_ms: tuple[int, int] = (0, 0)
    ) -> None:
        self.rows, self.in_order = 0, True
        self._roles, self._plausible = np.array(roles, np.int64), plausible_ms
        numeric, texts = np.isin(self._roles, (NUMBER, OPTIONAL_NUMBER)), self._roles == TEXT
        self._slots = (np.where(texts, texts.cumsum(), numeric.cumsum()) - 1).astype(np.int64)
        self._room = most + 3, size
        self._times = np.empty(self._room[0], np.int64)
        self._numbers = np.empty((numeric.sum(), self._room[0]))
        # A text cell holds a code. Code 0 is null, and a text that is not recent gets a new one.
        self._codes = np.empty((texts.sum(), self._room[0]), np.uint32)
        self._last_codes = np.zeros(texts.sum(), np.int64)
        self._letters = np.empty((texts.sum(), size), np.uint8)
        self._offsets = np.zeros((texts.sum(), self._room[0]), np.uint32)
        self._recent = np.zeros((texts.sum(), 2**RECENT_BITS), np.int64)
        self._recent_codes = np.zeros(self._recent.shape, np.uint32)

    def parse(
        self, text: bytes, starts: NDArray[np.int64], stops: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """Take stretches of lines. Each stretch must end in a line feed.

        Gives each one's number of rows, or -1 if it is turned down.
        """
        counts = np.empty(len(starts), np.int64)
        in_order = call_kernel(
            (
                *(np.frombuffer(text, np.uint8), starts, stops, counts, self._roles, self._slots),
                *(self._last_codes, self._recent, self._times, self._numbers, self._codes),
                *(self._letters, self._offsets, self._recent_codes),
            ),
            (len(starts), len(self._roles), *self._plausible, self.rows, *self._room),
        )
        self.rows += int(counts.clip(0).sum())
        self.in_order &= bool(in_order)
        return counts

    def column(self, index: int, name: str) -> pl.Series:
        role = self._roles[index]
        if role == TEXT:
            return self._spread(self._texts(index, name), index)
        if role in (STAMP, DATE):
            dtype = pl.Date() if role == DATE else pl.Datetime("ns", "UTC")
            return pl.Series(name, self._times[: self.rows]).cast(dtype)
        numbers = self._numbers[self._slots[index], : self.rows]
        return pl.Series(
            name, numbers, nan_to_null=role == OPTIONAL_NUMBER and np.isnan(numbers.sum())
        )

    def coded(self, index: int, name: str, *, shared: bool) -> pl.Series:
        """A text column of few values: a Categorical if `shared`, else an Enum of just those."""
        texts = self._texts(index, name)
        dtype = pl.Categorical() if shared else pl.Enum(texts.drop_nulls().unique().sort())
        return self._spread(texts.cast(dtype), index)

    def _spread(self, texts: pl.Series, index: int) -> pl.Series:
        return texts[as_rows(self._codes[self._slots[index], : self.rows])]

    def _texts(self, index: int, name: str) -> pl.Series:
        """What each code stands for."""
        import pyarrow as pa

        slot = self._slots[index]
        offsets = self._offsets[slot, : self._last_codes[slot] + 2]
        filled = np.packbits(offsets[1:] != offsets[:-1], bitorder="little")
        buffers = [*map(pa.py_buffer, (filled, offsets, self._letters[slot, : offsets[-1]]))]
        return pl.Series(name, pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers))
