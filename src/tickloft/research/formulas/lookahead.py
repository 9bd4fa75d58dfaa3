"""Showing that a Polars expression reads no later bar.

Trying it on shortened data cannot show that, since a rare flag may not fire in the trial. So each
operation in the expression must either work row by row, or be one known to look only backwards.
Anything else is refused, which also covers operations that a later Polars adds or respells.
"""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from tickloft.errors import UsageError

Json = Any

_TIME = {"Column": "time"}
_CUMULATIVE = {"CumSum", "CumProd", "CumMin", "CumMax", "CumCount"}
_DECAYING = {"EwmMean", "EwmStd", "EwmVar", "EwmSum"}
_LAGGING = {"Shift", "ShiftAndFill", "PctChange", "Diff"}
_BY_TIME = {"RollingExprBy", "EwmMeanBy", "EwmSumBy"}
_DURATION_PARTS = ("months", "weeks", "days", "nsecs")


class _Unproven(Exception):
    """Holds the part of the expression that may read later bars."""


def require_backward(name: str, expression: pl.Expr) -> bool:
    """Refuse an expression that may read later bars. Returns whether it reads earlier ones."""
    tree = None
    with suppress(pl.exceptions.PolarsError, ImportError):  # Python functions may not serialize
        tree = expression.meta.serialize(format="json")
    if tree is None or '"AnonymousFunction":' in tree:
        raise UsageError(
            f"feature {name!r} calls a Python function, which cannot be shown to look only "
            "backwards; write it with Polars' own functions, as in .log() for np.log()"
        )
    try:
        return _check(json.loads(tree))
    except _Unproven as error:
        part = error.args[0]
    if _variant(part)[0] == "Over" and _TIME in part["Over"]["partition_by"]:
        raise UsageError(
            f"feature {name!r} sees one symbol at a time, so it cannot compare symbols; "
            "name its input, and use rank(name) or zscore(name)"
        )
    raise UsageError(
        f"feature {name!r} looks ahead, or cannot be shown not to, at {str(_parsed(part))[:120]}. "
        "Use rolling or cumulative functions, as in cum_max() for max(), and shift only into the "
        "past. For a session, there are vwap(), opening_high(30), opening_low(30) and gap()"
    )


def _check(node: Json) -> bool:
    """Whether the node reads earlier rows. Raises `_Unproven` if it may read later ones."""
    kind, body = _variant(node)
    if kind == "Column" or _is_constant(node):
        return False
    if kind == "Function":
        return _check_function(node)
    if kind in ("Alias", "KeepName", "RenameAlias", "Cast", "BinaryExpr", "Ternary"):
        return _check_all(list(_operands(kind, body)))
    if kind == "Eval" and body.get("variant") in ("List", "ListAgg"):  # within each row's list
        return _check(body["expr"])
    if kind == "Agg" and _variant(body)[0] == "First":
        _check(body["First"])
    elif kind == "Agg" and _variant(body)[0] == "Min" and body["Min"].get("input") == _TIME:
        pass  # the earliest stamp is the first
    elif kind == "Gather" and _whole_number(body["idx"]) == 0:
        _check(body["expr"])
    elif kind == "Over" and _keeps_order(body) and _TIME not in body["partition_by"]:
        return _check_all([body["function"], *body["partition_by"]])
    elif kind == "Eval" and _variant(body.get("variant"))[0] == "Cumulative":
        _check(body["expr"])
    elif not (kind == "Rolling" and _ends_by_own_row(body)):
        raise _Unproven(node)
    return True


def _check_all(nodes: list[Json]) -> bool:
    return any([_check(node) for node in nodes])  # noqa: C419 (every one must be checked)


def _operands(kind: str, body: Json) -> Iterator[Json]:
    if kind == "Alias":
        yield body[0]
    elif kind == "KeepName":
        yield body
    else:
        named = {"BinaryExpr": ("left", "right"), "Ternary": ("predicate", "truthy", "falsy")}
        yield from (body[field] for field in named.get(kind, ("expr",)))


def _check_function(node: Json) -> bool:
    inputs, function = node["Function"]["input"], node["Function"]["function"]
    name, options = _variant(function)
    if _numbers_rows(node):
        return True
    if name == "SetSortedFlag" and _ascends(node):
        return _check_all(inputs)
    looks_up = name in ("Replace", "ReplaceStrict") or (
        name == "Boolean" and _variant(options)[0] == "IsIn"
    )
    if looks_up and all(_variant(one)[0] == "Literal" for one in inputs[1:3]):
        return _check_all([inputs[0], *inputs[3:]])
    below = _check_all(inputs)
    if _looks_only_back(name, options, inputs):
        return True
    if looks_up or not _works_row_by_row(function, inputs):
        raise _Unproven(node)
    return below


def _looks_only_back(name: str, options: Json, inputs: list[Json]) -> bool:
    if name in _CUMULATIVE:
        return options.get("reverse") is False
    if name in _LAGGING:
        steps = _whole_number(inputs[1])
        return steps is not None and steps >= 0 and options != "Drop"
    if name == "RollingExpr":
        return options.get("options", {}).get("center") is False
    if name in _BY_TIME:
        length = options.get("half_life") or options.get("options", {}).get("window_size", {})
        return len(inputs) == 2 and _ascends(inputs[1]) and length.get("negative") is False
    if name == "FillNullWithStrategy":
        return _variant(options)[0] == "Forward"
    return name in _DECAYING or name == "RLEID" or options == "IsFirstDistinct"


def _works_row_by_row(function: Json, inputs: list[Json]) -> bool:
    """Polars' own judgement of one function, with plain columns standing in for its inputs."""
    plain = [one if _is_constant(one) and at else {"Column": "x"} for at, one in enumerate(inputs)]
    facts = _parsed({"Function": {"input": plain, "function": function}}).meta
    # A few functions, such as SQL's division, depend on their inputs' types.
    for schema in (None, {"x": pl.Float64()}):
        with suppress(pl.exceptions.PolarsError):
            return facts.is_row_separable(schema=schema) and facts.is_length_preserving(
                schema=schema
            )
    return False


def _numbers_rows(node: Json) -> bool:
    """Whether this is `int_range(len())`, or `int_range(n, len() + n)`."""
    kind, body = _variant(node)
    if kind != "Function" or (function := _variant(body["function"]))[0] != "Range":
        return False
    kind, options = _variant(function[1])
    if kind != "IntRange" or options.get("step") != 1:
        return False
    start, stop = _whole_number(body["input"][0]), body["input"][1]
    kind, sides = _variant(stop)
    if kind == "BinaryExpr" and sides["op"] == "Plus" and sides["left"] == "Len":
        return start is not None and start == _whole_number(sides["right"])
    return start == 0 and stop == "Len"


def _ascends(node: Json) -> bool:
    """Whether this is the time or the number of each row."""
    kind, body = _variant(node)
    if kind == "Alias":
        return _ascends(body[0])
    if kind == "Function" and _variant(body["function"])[0] == "SetSortedFlag":
        descending = '"descending": true' in json.dumps(body["function"])
        return not descending and _ascends(body["input"][0])
    return node == _TIME or _numbers_rows(node)


def _keeps_order(over: Json) -> bool:
    order = over.get("order_by", "unknown")
    in_time = order is None or (order[0] == _TIME and order[1].get("descending") is False)
    return bool(in_time and over.get("mapping") == "GroupsToRows")


def _ends_by_own_row(rolling: Json) -> bool:
    """Whether no window of `Expr.rolling` reaches past its row, so any function of it is safe."""
    period, offset = rolling["period"], rolling["offset"]
    far_enough = all(offset[part] >= period[part] for part in _DURATION_PARTS)
    return _ascends(rolling["index_column"]) and offset["negative"] is True and far_enough


def _is_constant(node: Json) -> bool:
    kind, body = _variant(node)
    return kind == "Literal" and _variant(body)[0] in ("Dyn", "Scalar")


def _whole_number(node: Json) -> int | None:
    if not _is_constant(node):
        return None
    kind, value = _variant(_variant(node["Literal"])[1])
    return int(value) if "Int" in kind else None


def _variant(node: Json) -> tuple[str, Json]:
    """The name and content of a Rust enum value: in JSON, a bare name or an object of one entry."""
    return next(iter(node.items())) if isinstance(node, dict) else (str(node), None)


def _parsed(node: Json) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")
