"""Followed frames for a pipe or an HTTP reply, which must be readable before they end."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import polars as pl


def with_first_columns(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Each frame with the columns and types of the first, since a header is written only once."""
    schema = None
    for rows in frames:
        schema = schema or rows.cast({pl.Null: pl.String}).schema
        if rows.schema != schema:
            lacking = {name: None for name in schema if name not in rows}
            rows = rows.with_columns(**lacking).select(*schema).cast(schema, strict=False)
        yield rows


def json_lines(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    for rows in frames:
        hexed = rows.with_columns(c.bin.encode("hex") for c in rows if c.dtype == pl.Binary)
        yield hexed.write_ndjson().encode()
