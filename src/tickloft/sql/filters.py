"""Narrowing a read by the filter that DuckDB hands to Polars.

The filter is still applied to every row, so a part of it that is not understood only costs time.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator

import polars as pl

from tickloft.market.intervals import DAY_NS
from tickloft.market.schema import Shape
from tickloft.market.spans import EARLIEST, LATEST, Span
from tickloft.read.as_of.timing import bound_at
from tickloft.read.selection import Selection

_DAYS = LATEST // DAY_NS - 2  # on either side of 1970; nanoseconds reach no further
_TIME = pl.col("time")
# For each comparison of `time` with a constant: whether it sets a lower and an upper bound.
_COMPARISONS = {
    operator.ge: (True, False),
    operator.gt: (True, False),
    operator.le: (False, True),
    operator.lt: (False, True),
    operator.eq: (True, True),
}


def allowed_symbols(selection: Selection, condition: pl.Expr) -> list[str] | None:
    """The selected symbols whose rows may meet the condition."""
    tests = _tests_of("symbol", condition)
    if not tests:
        return selection.symbols
    everyone = selection.state.instruments.frame["symbol"]
    names = everyone if selection.symbols is None else selection.symbols
    allowed = pl.DataFrame({"symbol": names}, {"symbol": pl.String}).filter(tests)
    return allowed["symbol"].sort().to_list()


def allowed_times(shape: Shape, condition: pl.Expr) -> tuple[int, int]:
    """The first and last nanosecond at which a row may meet the condition."""
    low, high = EARLIEST, LATEST
    tests = _tests_of("time", condition)
    if shape.dated and tests:  # days are few enough to try each
        every_day = pl.select(time=pl.int_range(-_DAYS, _DAYS + 1).cast(pl.Date))
        days = every_day.filter(tests)["time"].to_physical()
        if days.is_empty():
            return low, high
        first, last = days[0], days[-1]
        return low if first == -_DAYS else first * DAY_NS, high if last == _DAYS else last * DAY_NS
    for test in tests:
        if len(sides := test.meta.pop()) != 2 or not sides[0].meta.is_literal():
            continue
        for column in (_TIME, _TIME.dt.cast_time_unit("us")):
            for compare, (below, above) in _COMPARISONS.items():
                if test.meta.eq(compare(column, sides[0])):
                    instant = pl.select(sides[0].dt.epoch("us")).item() * 1000
                    if abs(instant) < _DAYS * DAY_NS:
                        low = max(low, instant) if below else low
                        high = min(high, instant) if above else high
    return low, high


def within(span: Span, low: int, high: int) -> Span:
    """`span`, narrowed to the instants [low, high].

    An end moves only if the new one is more than two days inside the old, which is then true on any
    calendar.
    """
    start, end = span
    if low != EARLIEST and (start is None or low // DAY_NS > start.day + 2):
        start = bound_at(low)
    if high != LATEST and (end is None or high // DAY_NS < end.day - 2):
        end = bound_at(high)
    return Span(start, end)


def _tests_of(column: str, condition: pl.Expr) -> list[pl.Expr]:
    return [test for test in _conjuncts(condition) if set(test.meta.root_names()) == {column}]


def _conjuncts(condition: pl.Expr) -> Iterator[pl.Expr]:
    sides = condition.meta.pop()
    if len(sides) == 2 and condition.meta.eq(sides[1] & sides[0]):
        for side in sides:
            yield from _conjuncts(side)
    else:
        yield condition
