"""Names of continuous futures, such as ES.v.0, and a view of the store in which they exist."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from tickloft.errors import UnknownSymbolError, UsageError
from tickloft.store.state import State

CONTRACT = "contract"  # the column that says whose bar a continuous series shows
_NAME = re.compile(r"(.+)\.([cvn])\.(0|[1-9]\d{0,2})")
_TYPE = "continuous future"
_SHARED_FACTS = ("root", "exchange", "currency", "calendar", "multiplier", "sector", "industry")


class Rule(NamedTuple):
    root: str
    measure: str | None  # the column by which contracts lead; None for expiry
    rank: int

    @staticmethod
    def of(name: str) -> Rule | None:
        if not (parts := _NAME.fullmatch(name)):
            return None
        return Rule(parts[1], {"v": "volume", "n": "open_interest"}.get(parts[2]), int(parts[3]))


def contracts_of(state: State, root: str) -> pl.DataFrame:
    """The root's rows of `instruments` that have bars, in order of expiry."""
    with_rows = pl.col("instrument").is_in(state.frame("series")["instrument"].implode())
    own = (pl.col("root") == root) & pl.col("type").ne_missing(_TYPE)
    return state.instruments.frame.filter(own, with_rows).sort("expiry", "symbol")


def with_continuous(state: State, symbols: Iterable[object]) -> State:
    """`state` with an instrument for each continuous series named. It is never stored."""
    known = state.instruments.key_of
    unknown = {symbol for symbol in symbols if isinstance(symbol, str) and symbol not in known}
    names = tuple(sorted(filter(Rule.of, unknown)))
    return state.memo(("continuous", names), lambda: _extended(state, names)) if names else state


def _extended(state: State, names: tuple[str, ...]) -> State:
    instruments, series = [state.instruments.frame], [state.frame("series")]
    for name in names:
        rule = Rule.of(name)
        assert rule
        contracts = contracts_of(state, rule.root)
        if contracts.is_empty():
            raise UnknownSymbolError(
                f"unknown symbol {name!r}: no stored contract has the root {rule.root}; give each "
                "its root and expiry with `write_instruments`"
            )
        if undated := contracts.filter(pl.col("expiry").is_null())["symbol"].to_list():
            raise UsageError(
                f"{name} needs the expiry of {undated[0]}; give it with `write_instruments`"
            )
        for fact in ("currency", "calendar"):
            if len(values := contracts[fact].drop_nulls().unique().sort()) > 1:
                raise UsageError(f"{name}: its contracts differ in {fact}: {', '.join(values)}")
        named = dict.fromkeys(["instrument", "symbol"], pl.lit(name))
        facts = pl.col(*_SHARED_FACTS).drop_nulls().last()
        instruments.append(contracts.select(facts, **named, type=pl.lit(_TYPE)))
        own = series[0].filter(pl.col("instrument").is_in(contracts["instrument"].implode()))
        series.append(
            own.group_by("stored_in")
            .agg(
                pl.exclude("columns").last(),
                pl.col("columns").explode().drop_nulls().unique(maintain_order=True),
            )
            .with_columns(instrument=pl.lit(name))
        )
    extended = state.with_frame("instruments", pl.concat(instruments, how="diagonal"))
    return extended.with_frame("series", pl.concat(series, how="diagonal"))


def continuous_among(state: State, symbols: list[str] | None) -> list[str]:
    """Those of the resolved symbols that are continuous series."""
    if symbols is None or "instruments" not in state.changed:
        return []
    made = state.instruments.frame.filter(pl.col("type") == _TYPE)["symbol"]
    return sorted(set(made).intersection(symbols))
