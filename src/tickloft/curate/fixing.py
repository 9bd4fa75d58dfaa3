"""Corrections by hand, which later writes leave alone."""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import date

import polars as pl

from tickloft.errors import UsageError
from tickloft.market.actions import NO_ACTION
from tickloft.market.schema import WRITE, Shape
from tickloft.sources.feed import LINE, SOURCE, Feed
from tickloft.store.catalog import ROW_KEYS, SCHEMAS
from tickloft.write.writer import Writer

_NAME = "fix"


def fix_bar(
    writer: Writer, shape: Shape, key: str, stamp: int, values: Mapping[str, float | None]
) -> None:
    """Set some values of a bar, or add a bar to a stored series.

    With no values, the bar is marked as fixed and otherwise left as it is.
    """
    state = writer.pending.state
    table, symbol = state.table(shape.table), state.instruments.symbol_of(key)
    series = state.series(shape).filter(pl.col("instrument") == pl.lit(key))
    if series.is_empty():
        raise UsageError(
            f"{symbol} has no stored {shape.interval} bars; fix the bars that they are built from"
        )
    extras = series["columns"].to_list()[0] or ()
    own = [name for name in extras if table.schema[name] == pl.Float64]
    if unknown := values.keys() - {*shape.values, *own}:
        known = ", ".join([*shape.values, *own])
        raise UsageError(f"{symbol}'s bars have no number {min(unknown)!r}; they have {known}")
    stored = table.collect(table.scan(stamp, stamp + 1, [key]))
    time = pl.Series([stamp]).cast(shape.time_type)
    if stored.is_empty() and any(name not in values for name in ("open", "high", "low", "close")):
        raise UsageError(
            f"{symbol} has no {shape.interval} bar at {time[0]}; to add one, give its open, "
            "high, low and close"
        )
    numbers = {name: _number(name, value) for name, value in values.items()}
    row = pl.DataFrame(
        [numbers or {"close": stored["close"].item()}],
        dict.fromkeys(numbers or ["close"], pl.Float64),
    ).with_columns(
        pl.lit(0, pl.UInt32).alias(SOURCE),
        pl.lit(1, pl.UInt32).alias(LINE),
        time=time,
        symbol=pl.lit(symbol),
    )
    writer.add(Feed([_NAME], shape, [row], current_tickers=True))


def fix_action(writer: Writer, key: str, ex_date: date, kind: str, amount: float | None) -> None:
    """Set a split, a factor or a dividend as paid.

    An amount of 1 cancels a split or a factor, and 0 cancels a dividend.
    """
    amount = _number(kind, amount)
    if amount is None or amount < 0 or (kind != "dividend" and amount == 0):
        raise UsageError(f"a {kind} cannot be {amount}; {kind}={NO_ACTION[kind]:g} cancels one")
    pending = writer.pending
    if key not in pending.state.instruments.frame["instrument"]:
        raise UsageError(f"{key} is made from its contracts as it is read; fix one of those")
    action = {"instrument": key, "ex_date": ex_date, "kind": kind, "amount": amount}
    row = pl.DataFrame(
        [{**action, "basis": "raw", "fixed": True, "source": _NAME}], SCHEMAS["actions"]
    )
    if len(pending.state.frame("actions").join(row, [*action, "fixed"])):
        writer.count(already_there=1)
        return
    row = row.with_columns(pl.lit(pending.write_ids([_NAME]), pl.Int64).alias(WRITE))
    pending.upsert("actions", row, ROW_KEYS["actions"])
    writer.count(stored=1)


def _number(name: str, value: float | None) -> float | None:
    try:
        if value is None or math.isfinite(value := float(value)):
            return value
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{name} must be a finite number, not {value!r}")
