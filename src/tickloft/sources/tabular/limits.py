"""Bounds on what is read, each far above what real price files need."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from tickloft.errors import InputError, TickloftError

MAX_LINE_BYTES = 1 << 20
MAX_COLUMNS = 20_000
MAX_NESTING = 4  # layers of archive and compression
MAX_INFLATION = 400  # times the compressed size, on top of the allowance
INFLATION_ALLOWANCE = 32 << 20
MAX_JSON_BYTES = 256 << 20
MAX_CELLS = 30_000_000  # of a sheet or JSON document, which are held whole


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")


def check_cells(name: str, rows: int, columns: int) -> None:
    check_width(name, columns)
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{name} spans {rows:,} rows of {columns:,} columns; the limit is {MAX_CELLS:,} "
            "cells, so save it as CSV or Parquet"
        )


def check_inflation(name: str, inflated: int, compressed: int) -> None:
    if inflated > INFLATION_ALLOWANCE + MAX_INFLATION * compressed:
        raise InputError(
            f"{name} inflates to over {MAX_INFLATION} times its size, which is the limit; "
            "unpack it yourself if you trust it"
        )


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turn any error of a decoder into an `InputError`. Decoders share no error class."""
    try:
        yield
    except (TickloftError, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{name} cannot be read: {cause or type(error).__name__}") from error
