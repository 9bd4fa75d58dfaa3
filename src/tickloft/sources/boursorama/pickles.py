"""The columns of a pickled pandas frame, read without running anything that the file names.

Each global on the allow-list becomes a stand-in that only records its arguments. The columns
are then picked out of that tree, so neither pandas' nor NumPy's own unpickling ever runs.
"""

from __future__ import annotations

import io
import pickle
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickloft.errors import InputError

Column = list[Any] | NDArray[Any]


class _StandIn:
    __slots__ = ("args", "state")
    args: tuple[Any, ...]
    state: Any

    def __new__(cls, *args: Any) -> _StandIn:
        made = object.__new__(cls)
        made.args, made.state = args, None
        return made

    # Also keeps a pickle from setting attributes on the classes themselves.
    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Partial(_StandIn):
    """pandas 1.3 makes its blocks through `functools.partial`."""

    __slots__ = ()

    def __call__(self, *args: Any) -> _StandIn:
        return _StandIn(*args)


_ALLOWED = {
    "DataFrame": "pandas pandas.core.frame",
    "BlockManager": "pandas.core.internals pandas.core.internals.managers",
    "new_block": "pandas.core.internals.blocks",
    "_unpickle_block": "pandas._libs.internals",
    "Index _new_Index": "pandas pandas.core.index pandas.indexes.base pandas.core.indexes.base",
    "RangeIndex": "pandas pandas.indexes.range pandas.core.indexes.range",
    "Int64Index": "pandas.core.index pandas.indexes.numeric pandas.core.indexes.numeric",
    "StringDtype StringArray": "pandas pandas.arrays pandas.core.arrays.string_",
    "ArrowStringArray": "pandas.arrays pandas.core.arrays.string_arrow",
    "__pyx_unpickle_NDArrayBacked": "pandas._libs.arrays",
    "NA": "pandas pandas._libs.missing",
    "ndarray dtype": "numpy",
    "_reconstruct": "numpy.core.multiarray numpy._core.multiarray",
    "_frombuffer": "numpy.core.numeric numpy._core.numeric",
    "_restore_array chunked_array py_buffer type_for_alias": "pyarrow.lib",
    "slice bytes bytearray": "builtins __builtin__",
    "encode": "_codecs",
}
_STAND_INS: dict[tuple[str, str], type[_StandIn]] = {("functools", "partial"): _Partial} | {
    (module, name): type(name, (_StandIn,), {"__slots__": ()})
    for names, modules in _ALLOWED.items()
    for name in names.split()
    for module in modules.split()
}
_NUMBER_TYPE = re.compile(r"[<>|=][iuf][1248]")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _STAND_INS:
            shown = f"{module}.{name}"[:100]
            raise InputError(f"its pickle names {shown!r}, which is not allowed in a snapshot")
        return _STAND_INS[module, name]


def read_columns(data: bytes, wanted: tuple[str, ...]) -> dict[str, Column]:
    """The wanted columns that the frame has, all of one length. A named index counts as one."""
    try:
        # Python 2 wrote bytes as text, which Latin-1 gives back unchanged.
        return _columns(_Unpickler(io.BytesIO(data), encoding="latin1").load(), wanted)
    except InputError:
        raise
    except Exception as error:  # a bad pickle can raise almost anything
        cause = f"{type(error).__name__}: {error}"[:100]
        raise InputError(f"is not a pickled pandas frame ({cause})") from None


def _kind(node: Any) -> str:
    return type(node).__name__


def _columns(frame: Any, wanted: tuple[str, ...]) -> dict[str, Column]:
    manager = frame.state
    if isinstance(manager, dict):
        manager = manager.get("_mgr") or manager["_data"]
    if manager.state is None:
        blocks, axes = [block.args[:2] for block in manager.args[0]], manager.args[1]
    else:  # before pandas 1.3
        layout = manager.state[3]["0.14.1"]
        blocks, axes = [(b["values"], b["mgr_locs"]) for b in layout["blocks"]], layout["axes"]
    labels, index = (axis.args[1] for axis in axes)
    names = _values(labels["data"])[0] if "data" in labels else []
    columns: dict[str, Column] = {}
    for values, placement in blocks:
        if _kind(placement) == "slice":
            places = range(len(names))[slice(*placement.args)]
        else:
            places = _values(placement)[0]  # type: ignore[assignment]
        flat, shape = _values(values)
        rows = shape[-1]
        for at, place in enumerate(places):
            if names[place] in wanted:
                columns[names[place]] = flat[at * rows : (at + 1) * rows]
    if index.get("name") in wanted and index["name"] not in columns:
        columns[index["name"]] = _values(index["data"])[0]
    if len({len(column) for column in columns.values()}) > 1:
        raise ValueError("its columns differ in length")
    return columns


def _values(node: Any) -> tuple[Column, tuple[int, ...]]:
    """An array's values in row-major order, and its shape."""
    match _kind(node):
        case "_reconstruct":
            shape, dtype, by_column, data = node.state[-4:]
            if isinstance(data, list):  # objects are listed by row, whatever the flag says
                return data, shape
            return _numbers(data, dtype, shape, "F" if by_column else "C"), shape
        case "_frombuffer":
            data, dtype, shape, order = node.args
            return _numbers(data, dtype, shape, order), shape
        case "__pyx_unpickle_NDArrayBacked":
            texts, shape = _values(next(s for s in node.state if _kind(s) == "_reconstruct"))
            return [text if isinstance(text, str) else None for text in texts], shape
        case "ArrowStringArray":
            array = node.state.get("_pa_array") or node.state["_data"]
            [chunk] = array.args[0] if _kind(array) == "chunked_array" else [array]
            texts = _arrow_texts(*chunk.args[0][:5])
            return texts, (len(texts),)
    raise TypeError(f"{_kind(node)} is not an array")


def _numbers(data: Any, dtype: Any, shape: tuple[int, ...], order: Any) -> NDArray[Any]:
    code = dtype.state[1] + dtype.args[0]
    if not _NUMBER_TYPE.fullmatch(code):
        raise TypeError(f"a column has the type {code}")
    return np.frombuffer(_bytes(data), code).reshape(shape, order=order).ravel()


def _arrow_texts(kind: Any, length: int, nulls: int, offset: int, buffers: Any) -> list[Any]:
    import pyarrow as pa

    text_type = {"string": pa.string(), "large_string": pa.large_string()}[kind.args[0]]
    memory = [buffer and pa.py_buffer(_bytes(buffer.args[0])) for buffer in buffers]
    array = pa.Array.from_buffers(text_type, length, memory, nulls, offset)
    array.validate(full=True)
    return array.to_pylist()  # type: ignore[no-any-return]


def _bytes(node: Any) -> bytes:
    """Old protocols spell bytes as calls."""
    while isinstance(node, _StandIn):
        node = node.args[0] if node.args else b""
    return node.encode("latin1") if isinstance(node, str) else bytes(memoryview(node))
