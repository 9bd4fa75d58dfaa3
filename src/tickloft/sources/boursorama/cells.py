"""Numbers as the site printed them."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.errors import InputError
from tickloft.sources.boursorama.pickles import Column

Floats = NDArray[np.float64]

# White space splits thousands; (c) marks a closing price and (s) a suspended one.
_DECORATION = re.compile(r"\s|\([cs]\)$")
_DECIMAL = re.compile(r"[-+]?(\d{1,20}(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?", re.A)


def as_numbers(column: Column, role: str, skip_bad: bool) -> Floats:
    """NaN stands for a cell without a value."""
    if not isinstance(column, list):
        return np.where(np.isfinite(column), column.astype(np.float64), np.nan)
    values = _usual(column)
    for row in np.flatnonzero(~np.isfinite(values)).tolist():
        cell = column[row]
        number = _number(cell)
        if number is None and not skip_bad:
            shown = repr(cell[:40]) if isinstance(cell, str) else "its value"
            raise InputError(
                f"row {row + 1}: {role}: {shown} is not a number; "
                "use `skip_bad_rows=True` to leave such rows out"
            )
        values[row] = math.nan if number is None else number
    return values


def _usual(cells: list[Any]) -> Floats:
    """The commonest spellings, a whole column at a time. The other cells are NaN."""
    with suppress(TypeError, UnicodeError):
        texts = "\n".join([*cells, ""]).replace("(c)\n", "\n").replace(" ", "").split("\n")[:-1]
        if len(texts) == len(cells):
            numbers = pl.Series(texts, dtype=pl.String).cast(pl.Float64, strict=False)
            return numbers.to_numpy(writable=True)
    return np.full(len(cells), np.nan)


def _number(cell: Any) -> float | None:
    if isinstance(cell, str):
        text = _DECORATION.sub("", cell.strip())
        return float(text) if _DECIMAL.fullmatch(text) else math.nan if text in ("", "-") else None
    if isinstance(cell, float | int):
        return float(cell) if abs(cell) < 1e300 else math.nan
    return math.nan if cell is None else None
