"""The stretch of ticks that a query can need.

Files hold tick times as integers. DuckDB cannot skip data by a filter on the zoned timestamp
that a view makes of them, so the filter is read from the query's plan.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import duckdb

from tickloft.market.spans import EARLIEST, LATEST, Bound

# Ticks and quotes are read under this alias of read_parquet, which marks them in a plan.
TICK_READER = "parquet_scan"
ZONED_NS = "make_timestamp_ns({})::timestamptz_ns"

_LOWER = ("COMPARE_GREATERTHAN", "COMPARE_GREATERTHANOREQUALTO", "COMPARE_EQUAL")
_UPPER = ("COMPARE_LESSTHAN", "COMPARE_LESSTHANOREQUALTO", "COMPARE_EQUAL")

Node = dict[str, Any]


def tick_bounds(db: duckdb.DuckDBPyConnection, query: str, parameters: Any) -> tuple[int, int]:
    """[low, high) that holds every tick and quote that one SELECT reads. In doubt, all time."""
    try:
        plan = db.execute(f"explain (format json) {query}", parameters).fetchall()[0][1]
        spans = [_span(db, filters) for filters in _filters(json.loads(plan), [])]
    except duckdb.Error:  # the query itself will tell
        spans = []
    lows, highs = zip(*spans or [(EARLIEST, LATEST)], strict=True)
    return min(lows), max(highs)


def _filters(nodes: list[Node], above: list[str]) -> Iterator[list[str]]:
    """For each scan of ticks, the conditions that all its rows must meet."""
    for node in nodes:
        details = node.get("extra_info", {})
        if node["name"].strip().lower() == TICK_READER:
            own = details.get("Filters", [])
            yield [*above, *([own] if isinstance(own, str) else own)]
        condition = details.get("Expression") if node["name"] == "FILTER" else None
        yield from _filters(node["children"], [condition] if isinstance(condition, str) else [])


def _span(db: duckdb.DuckDBPyConnection, conditions: list[str]) -> tuple[int, int]:
    low, high = EARLIEST, LATEST
    for condition in conditions:
        text = db.execute("select json_serialize_sql(?)", [f"select {condition}"]).fetchall()[0][0]
        for statement in json.loads(text).get("statements", ()):
            for kind, instant in _comparisons(statement["node"]["select_list"][0]):
                low = max(low, instant) if kind in _LOWER else low
                high = min(high, instant + 1) if kind in _UPPER else high
    return low, high


def _comparisons(node: Node) -> Iterator[tuple[str, int]]:
    """Each comparison of the time with a constant that this condition implies."""
    match node:
        case {"type": "CONJUNCTION_AND", "children": parts}:
            for part in parts:
                yield from _comparisons(part)
        case {"type": "COMPARE_BETWEEN", "input": time, "lower": lower, "upper": upper}:
            yield from _comparisons({"type": _LOWER[0], "left": time, "right": lower})
            yield from _comparisons({"type": _UPPER[0], "left": time, "right": upper})
        case {
            "type": kind,
            "left": {"child": {"function_name": "make_timestamp_ns", "arguments": [argument]}},
            "right": {"class": "CAST", "child": {"literal": {"text": str(text)}}},
        } if argument["expression"].get("column_names") == ["time"] and text[:4].isdecimal():
            yield kind, Bound.parse(text).instant()
