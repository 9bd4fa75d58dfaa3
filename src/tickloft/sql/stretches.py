"""Finding the stretch of ticks that a query needs.

DuckDB skips no data by a filter on nanoseconds with a zone. But where a view is a union of
stretches that each state their bounds, it drops those whose bounds contradict the query's. A trial
run on empty stretches shows which are left.
"""

from __future__ import annotations

from contextlib import suppress
from itertools import pairwise
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from tickloft.market.spans import EARLIEST, LATEST
from tickloft.store.tables import FILE_ROWS, Table
from tickloft.store.windows import estimate_edges

_MOST_STRETCHES = 48


def bounded(rows: str, low: int, high: int) -> str:
    """A query for those rows of a table that lie in [low, high)."""
    bounds = [f"time >= {_instant(low)}"] if low != EARLIEST else []
    bounds += [f"time < {_instant(high)}"] if high != LATEST else []
    return f"from {rows} where {' and '.join(bounds) or 'true'}"


class Trial:
    """An empty stand-in for a view of ticks, which notes the stretches that DuckDB asks for."""

    def __init__(self, table: Table, schema: dict[str, pl.DataType]) -> None:
        rows = max(table.rows // _MOST_STRETCHES, FILE_ROWS // 2)
        self._edges = [EARLIEST, *estimate_edges(table.files, rows)[1:-1], LATEST]
        self._empty = pl.DataFrame(schema=schema).to_arrow()
        self._stretches = [_Stretch(self._empty, *span) for span in pairwise(self._edges)]

    @property
    def worthwhile(self) -> bool:
        return len(self._stretches) > 1

    def query(self, db: duckdb.DuckDBPyConnection, name: str) -> str:
        parts = []
        for number, stretch in enumerate(self._stretches):
            db.register(f"_{name}_{number}", stretch)
            parts.append(bounded(f"_{name}_{number}", stretch.low, stretch.high))
        return " union all ".join(parts)

    def asked_for(self) -> tuple[int, int]:
        """[low, high) around all that was asked for. If nothing was, all time."""
        asked = [stretch for stretch in self._stretches if stretch.asked] or self._stretches
        return asked[0].low, asked[-1].high


def try_query(db: duckdb.DuckDBPyConnection, query: str, parameters: Any) -> None:
    with suppress(duckdb.Error):  # the real run will tell what is wrong
        db.sql(query, params=parameters).limit(1).to_arrow_table()


class _Stretch:
    def __init__(self, empty: pa.Table, low: int, high: int) -> None:
        self._empty, self.low, self.high, self.asked = empty, low, high, False

    def __arrow_c_schema__(self) -> object:
        return self._empty.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        self.asked = True
        return self._empty.__arrow_c_stream__()


def _instant(nanoseconds: int) -> str:
    return f"'{np.datetime64(nanoseconds, 'ns')}+00'::timestamptz_ns"
