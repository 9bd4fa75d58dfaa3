"""Tickloft's HDF5 layout, read back.

The compound dataset `rows` has a field for each column. Times are integers, and the attribute
`types` gives each column's type. A missing number is NaN; for the other columns that can lack
a value, the dataset `missing` marks where they do.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from tickloft.store.files.columns import TYPES

_BATCH_ROWS = 2**18
_FOREIGN = "Tickloft did not export it; save its table as Parquet or CSV"


def import_h5py(error: type[Exception]) -> Any:
    try:
        import h5py
    except ImportError:
        raise error("HDF5 needs h5py: pip install '.[hdf5]'") from None
    return h5py


def read_hdf5(source: Path | IO[bytes], metadata: dict[str, Any]) -> Iterator[pl.DataFrame]:
    """The export's rows, as one frame or more. `metadata` is filled before the first."""
    h5py = import_h5py(ValueError)  # the caller names the file in any such error
    with h5py.File(source, "r") as root:
        if "types" not in root.attrs or "tickloft" not in root.attrs:
            raise ValueError(_FOREIGN)
        types = {name: TYPES[kind].shown for name, kind in json.loads(root.attrs["types"]).items()}
        rows = _own_dataset(h5py, root, "rows")
        missing = _own_dataset(h5py, root, "missing") if "missing" in list(root) else None
        metadata.update(json.loads(root.attrs["tickloft"]))
        for start in range(0, max(len(rows), 1), _BATCH_ROWS):
            records = rows[start : start + _BATCH_ROWS]
            marks = None if missing is None else missing[start : start + _BATCH_ROWS]
            yield pl.DataFrame([_column(n, kind, records, marks) for n, kind in types.items()])


def _own_dataset(h5py: Any, root: Any, name: str) -> Any:
    """The dataset, unless it points into other files or claims rows that were never written."""
    if isinstance(root.get(name, getlink=True), h5py.HardLink):
        dataset = root[name]
        if not dataset.is_virtual and not dataset.external:
            stored = dataset.id.get_storage_size() * (100 if dataset.compression else 1)
            if stored >= dataset.nbytes:
                return dataset
    raise ValueError(_FOREIGN)


def _column(name: str, dtype: pl.DataType, records: Any, marks: Any) -> pl.Series:
    if dtype == pl.String:
        column = pl.Series(name, records[name].tolist(), pl.Binary).cast(pl.String)
    else:
        column = pl.Series(name, np.ascontiguousarray(records[name]), nan_to_null=True).cast(dtype)
    if marks is not None and name in marks.dtype.names:
        column = column.scatter(np.flatnonzero(marks[name]), None)
    return column
