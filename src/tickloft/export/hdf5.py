"""Writing the HDF5 layout that `sources.hdf5` describes and reads."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.sources.hdf5 import import_h5py
from tickloft.store.files.columns import TYPES, type_name

_CHUNK_ROWS = 8192
# A dataset's type is described in one header message, which HDF5 limits to 64 KiB.
_HEADER_BYTES = 65_000
_FIELD_BYTES = 68


def write_hdf5(batches: Iterator[pl.DataFrame], file: IO[bytes], note: str | None) -> None:
    h5py = import_h5py(UsageError)
    if not (file.seekable() and file.readable()):
        raise UsageError("HDF5 cannot be written to a pipe; name a file")
    first = next(batches)
    for name, dtype in first.schema.items():
        if dtype.is_nested() or dtype == pl.Binary:
            raise UsageError(f"HDF5 cannot hold the {dtype} column {name!r}; use Parquet or Arrow")
    types = {name: type_name(name, dtype) for name, dtype in first.schema.items()}
    fields = [
        (name, h5py.string_dtype() if kind == "string" else _values(first[name][:0], kind).dtype)
        for name, kind in types.items()
    ]
    nullable = [
        name for name in types if types[name] != "double" and name not in ("time", "symbol")
    ]
    layouts = {"rows": fields} | (
        {"missing": [(name, bool) for name in nullable]} if nullable else {}
    )
    if (size := sum(len(name.encode()) + _FIELD_BYTES for name in types)) > _HEADER_BYTES:
        raise UsageError(
            f"an HDF5 table holds about {len(types) * _HEADER_BYTES // size:,} such columns, and "
            f"this has {len(types):,}; use Parquet or Arrow, or ask for fewer symbols"
        )
    with h5py.File(file, "w") as root:
        root.attrs.update({"types": json.dumps(types), "tickloft": note or "{}"})
        chunks = (min(max(len(first), 256), _CHUNK_ROWS),)
        for name, layout in layouts.items():
            root.create_dataset(name, (0,), np.dtype(layout), maxshape=(None,), chunks=chunks)
        for batch in chain([first], batches):
            _append(root["rows"], {n: _values(batch[n], kind) for n, kind in types.items()})
            if nullable:
                _append(root["missing"], {n: batch[n].is_null().to_numpy() for n in nullable})


def _values(column: pl.Series, kind: str) -> Any:
    column = column.cast(TYPES[kind].shown)
    if kind == "string":
        if column.str.contains("\0", literal=True).any():
            raise UsageError(f"HDF5 cannot hold the NUL character in {column.name!r}")
        return column.fill_null("").to_numpy()
    if kind != "double":
        column = column.to_physical().fill_null(strategy="zero")
    return column.to_numpy()


def _append(dataset: Any, columns: dict[str, Any]) -> None:
    records = np.empty(len(next(iter(columns.values()))), dataset.dtype)
    for name, values in columns.items():
        records[name] = values
    start = len(dataset)
    dataset.resize((start + len(records),))
    dataset[start:] = records
