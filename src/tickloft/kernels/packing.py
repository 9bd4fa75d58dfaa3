"""Columns as narrow arrays, from which every value comes back bit for bit.

A packed value means the same wherever it stands, so the array can be sliced and reordered freely.
"""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.kernels.columns import as_column, as_rows
from tickloft.kernels.order import CHUNK_ROWS, coarsen

Array = NDArray[Any]
Floats = NDArray[np.float64]

_NOTHING = np.empty(0, np.uint8)
_NULL = -(2**31)
_LOWEST_FIT = _NULL + 2**24  # lower values are positions in the list of misfits
_MOST_DIGITS = 9
_MOST_MISFITS = 1 / 8  # of the rows; with more, plain floats are hardly larger
_SAMPLE = 1024


@dataclass(frozen=True, eq=False)
class Packing:
    """How to read a packed array: a few `settings`, and any `extra` bytes that it needs."""

    settings: tuple[int, ...] = ()
    extra: Array = field(default_factory=lambda: _NOTHING)

    def unpack(self, values: Array, name: str, dtype: pl.DataType) -> pl.Series:
        raise NotImplementedError

    def floats(self, values: Array) -> Floats:
        """Numbers, with NaN for null."""
        return self.unpack(values, "", pl.Float64()).to_numpy()

    def plain(self, values: Array, dtype: pl.DataType) -> Array | None:
        """The numbers behind the values. None if they are not numbers, or if any may be null."""
        return None


class Decimals(Packing):
    """Floats as whole multiples of `1 / divisor`. Any others, the misfits, are in `extra`."""

    @property
    def divisor(self) -> int:
        return self.settings[0]

    def all_fit(self, values: Array) -> bool:
        return not len(self.extra) or bool(values.min(initial=0) >= _LOWEST_FIT)

    def floats(self, values: Array) -> Floats:
        # NumPy divides exactly, where Polars would multiply by the reciprocal.
        floats: Floats = values / self.divisor if self.divisor > 1 else values.astype(np.float64)
        if not self.all_fit(values):
            listed = np.flatnonzero(values < _LOWEST_FIT)
            floats[listed] = self.extra.view(np.float64).take(values.take(listed) - _NULL)
        return floats

    def plain(self, values: Array, dtype: pl.DataType) -> Array | None:
        return None if len(self.extra) and (values == _NULL).any() else self.floats(values)

    def unpack(self, values: Array, name: str, dtype: pl.DataType) -> pl.Series:
        column = as_column(name, self.floats(values))
        return _with_nulls(column, values == _NULL) if len(self.extra) else column


class PlainFloats(Packing):
    """Floats as they are. NaN stands for null, so the column must not have had both."""

    def floats(self, values: Array) -> Floats:
        return values

    def plain(self, values: Array, dtype: pl.DataType) -> Array | None:
        return None if self.settings[0] else values

    def unpack(self, values: Array, name: str, dtype: pl.DataType) -> pl.Series:
        # A read-only array belongs to a cached copy, which must not outlive the read in a result.
        values = values if values.flags.writeable else values.copy()
        if self.settings[0]:
            return pl.Series(name, values, nan_to_null=True)
        return as_column(name, values)


class Counts(Packing):
    """Integers, dates and times as counts of `step` from `base`."""

    @property
    def base(self) -> int:
        return self.settings[0]

    @property
    def step(self) -> int:
        return self.settings[1]

    def count_to(self, value: int) -> int:
        """The lowest count that stands for `value` or more."""
        return -((self.settings[0] - value) // self.settings[1])

    def integers(self, values: Array, dtype: pl.DataType | None = None) -> Array:
        kind = np.int32 if isinstance(dtype, pl.Date) else np.int64
        integers: Array = np.multiply(values, self.step, dtype=kind, casting="unsafe")
        integers += self.base
        return integers

    def plain(self, values: Array, dtype: pl.DataType) -> Array | None:
        return None if len(self.settings) > 2 else self.integers(values, dtype)

    def unpack(self, values: Array, name: str, dtype: pl.DataType) -> pl.Series:
        column = as_column(name, self.integers(values, dtype))
        if len(self.settings) > 2:
            column = _with_nulls(column, values == self.settings[2])
        return column.cast(dtype)


class Nulls(Packing):
    """A column that has no values, so that only their count matters."""

    def unpack(self, values: Array, name: str, dtype: pl.DataType) -> pl.Series:
        return pl.Series(name, [None], dtype).new_from_index(0, len(values))


class Coded(Packing):
    """Anything else, as positions in a list of values."""

    @cached_property
    def _listed(self) -> pl.Series:
        return pl.read_ipc_stream(self.extra.tobytes()).to_series().rechunk()

    def unpack(self, values: Array, name: str, dtype: pl.DataType) -> pl.Series:
        return self._listed[as_rows(values)].alias(name)


PACKINGS = {kind.__name__: kind for kind in (Decimals, PlainFloats, Counts, Coded)}


def unpack_joined(
    parts: Mapping[str, Sequence[tuple[Packing, Array]]],
    types: Mapping[str, pl.DataType],
    order: Array | None,
) -> dict[str, pl.Series]:
    """Columns of one length, each of several packed arrays, with their rows in this order.

    Making a column costs more than unpacking a few rows, so all floats are slices of one.
    """
    columns, floats = {}, {}
    for name, own in parts.items():
        dtype = types[name]
        numbers = [
            one for packing, values in own if (one := packing.plain(values, dtype)) is not None
        ]
        if len(numbers) < len(own):
            column = pl.concat([packing.unpack(values, name, dtype) for packing, values in own])
            columns[name] = column if order is None else column[as_rows(order)]
        elif type(dtype) is pl.Float64:
            floats[name] = numbers
        else:
            joined = np.concatenate(numbers)
            columns[name] = as_column(name, joined if order is None else joined[order]).cast(dtype)
    if floats:
        lines = np.concatenate([*chain(*floats.values())]).reshape(len(floats), -1)
        whole = as_column("", (lines if order is None else lines.take(order, axis=1)).ravel())
        for line, name in enumerate(floats):
            columns[name] = whole.slice(line * lines.shape[1], lines.shape[1]).alias(name)
    return columns


def _with_nulls(column: pl.Series, missing: NDArray[np.bool_]) -> pl.Series:
    return column.scatter(np.flatnonzero(missing), None) if missing.any() else column


def narrowest(highest: int) -> np.dtype[Any]:
    """The smallest unsigned type that holds `highest`."""
    return np.min_scalar_type(highest)


def pack(column: pl.Series) -> tuple[Packing, Array]:
    """Pack a column that is not all null."""
    dtype, packed = column.dtype, None
    if dtype == pl.Float64:
        packed = _pack_floats(column)
    elif dtype.is_integer() or dtype.is_temporal() or dtype == pl.Boolean:
        packed = _pack_integers(column)
    return packed or _pack_coded(column)


def _pack_floats(column: pl.Series) -> tuple[Packing, Array] | None:
    floats, nulls = column.to_numpy(), column.null_count()
    sample = column.drop_nulls() if nulls else column
    divisor = _best_divisor(sample.to_numpy() if nulls else floats)
    if divisor:
        values, misfit = np.empty(len(floats), np.int32), np.empty(len(floats), np.bool_)
        for start in range(0, len(floats), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            values[chunk], misfit[chunk] = _scaled(floats[chunk], divisor)
        if nulls:
            missing = column.is_null().to_numpy()
            values[missing], misfit[missing] = _NULL, False
        listed = np.flatnonzero(misfit)
        if len(listed) <= min(len(floats) * _MOST_MISFITS, _LOWEST_FIT - _NULL - 1):
            values[listed] = np.arange(len(listed)) + (_NULL + 1)
            misfits = np.append(np.nan, floats[listed]) if nulls or len(listed) else _NOTHING
            return Decimals((divisor,), misfits.view(np.uint8)), values
    if nulls and np.isnan(floats).sum() > nulls:
        return None
    return PlainFloats((nulls,)), floats


def _scaled(floats: Floats, divisor: Any) -> tuple[Array, NDArray[np.bool_]]:
    """The nearest multiples, and which of them would not give the same bits back."""
    with np.errstate(all="ignore"):
        scaled = floats * divisor
        values = np.rint(scaled, out=scaled).astype(np.int32)
    np.divide(values, divisor, out=scaled)
    return values, (scaled.view(np.int64) != floats.view(np.int64)) | (values < _LOWEST_FIT)


def _best_divisor(floats: Floats) -> int | None:
    sample = floats[:: len(floats) // _SAMPLE + 1].copy()
    divisors = 10 ** np.arange(_MOST_DIGITS + 1)
    misfits = _scaled(sample, divisors[:, None])[1].mean(axis=1)
    return int(divisors[misfits.argmin()]) if misfits.min() <= _MOST_MISFITS else None


def _pack_integers(column: pl.Series) -> tuple[Packing, Array] | None:
    physical = column.to_physical().cast(pl.Int64)
    filled = physical.fill_null(strategy="min") if column.has_nulls() else physical
    counts, base, step = coarsen(filled.to_numpy())
    highest = int(counts.max())
    if not column.has_nulls():
        return Counts((base, step)), counts.astype(narrowest(highest))
    if highest + 1 >= 2**64:
        return None
    counts[column.is_null().to_numpy()] = highest + 1
    return Counts((base, step, highest + 1)), counts.astype(narrowest(highest + 1))


def _pack_coded(column: pl.Series) -> tuple[Packing, Array]:
    column = column.alias("value")
    codes = np.arange(len(column))
    # Floats that compare equal can differ in their bits, so those are all kept.
    if column.dtype not in (pl.Float64, pl.List(pl.Float64)):
        firsts = column.to_frame().with_row_index().select(pl.first("index").over("value"))
        first_of = firsts.to_series().to_numpy()
        is_first = first_of == codes
        column, codes = column.filter(is_first), (is_first.cumsum() - 1).take(first_of)
    listed = io.BytesIO()
    column.to_frame().write_ipc_stream(listed)
    extra = np.frombuffer(listed.getbuffer(), np.uint8)
    return Coded((), extra), codes.astype(narrowest(len(column)))
