"""The query for whatever `interval=` may name: stored rows, bars by time, or bars by a rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tickloft.errors import UsageError
from tickloft.market.bar_rules import ActivityRule, MidPrice, bar_rule
from tickloft.read.bars.reader import bar_query
from tickloft.read.futures.continuous import continuous_among
from tickloft.read.futures.spliced import across_rolls
from tickloft.read.selection import Query, Selection, StoredQuery

Columns = str | Iterable[str] | None


def with_columns(columns: Columns, query: Callable[..., Query], *arguments: Any) -> Query:
    """`query(*arguments)`, narrowed to these columns. A column that it lacks is refused."""
    if columns is None:
        return query(*arguments)
    names = [columns] if isinstance(columns, str) else list(columns)
    chosen = query(*arguments, names)
    if lacking := [name for name in names if name not in chosen.schema]:
        known = ", ".join(query(*arguments).schema)
        raise UsageError(f"there is no column {lacking[0]!r} in these rows; they have {known}")
    return chosen


def stored_rows(selection: Selection, *options: Any) -> Query:
    return across_rolls(selection, lambda some: StoredQuery(some, *options), bar_query)


def any_bars(selection: Selection, interval: str, *options: Any) -> Query:
    if rule := bar_rule(interval):
        return ruled_bars(selection, rule, *options)
    return bar_query(selection, interval, *options)


def ruled_bars(selection: Selection, rule: ActivityRule | MidPrice, *options: Any) -> Query:
    from tickloft.read.bars.ruled_bars import RuledBars

    if options[0] != "none" and continuous_among(selection.state, selection.symbols):
        raise UsageError("these bars of a continuous future are spliced; leave out `adjust=`")
    return across_rolls(selection, lambda some: RuledBars(some, rule, *options), bar_query)
