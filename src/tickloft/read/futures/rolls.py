"""The contracts that a continuous series holds in turn, and the steps between them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import Answer, UsageError
from tickloft.kernels.order import stamps
from tickloft.kernels.rolls import NONE, holdings, tradable_sessions
from tickloft.market.actions import STEP_DAYS
from tickloft.market.calendars import date_of
from tickloft.market.futures import RollRule
from tickloft.market.intervals import DAY, Interval
from tickloft.market.spans import Span
from tickloft.read.adjust.steps import Actions, Steps
from tickloft.read.futures.continuous import contracts_of
from tickloft.read.selection import Query, Selection
from tickloft.store.cache.folder import Cache
from tickloft.store.state import State, per_state

# The type of `bar_query`, which is passed in because its module imports this one.
BarReader = Callable[[Selection, Interval, str, str | None, Collection[str] | None], Query]


class HeldContract(NamedTuple):
    """The days on which a continuous series holds one contract."""

    contract: str
    first_day: int
    last_day: int
    # The closes of the previous contract and of this one, on the last earlier day that has both.
    # They are NaN if no day has, and None where the series starts, or resumes after a hole.
    closes: tuple[float, float] | None


def holdings_of(selection: Selection, name: str, reader: BarReader) -> list[HeldContract]:
    """The contracts held in turn over the whole history, whatever the selection's span."""
    return _holdings(selection.state, selection.cache, name, reader)


@per_state
def _holdings(state: State, cache: Cache, name: str, reader: BarReader) -> list[HeldContract]:
    rule = RollRule.of(name)
    assert rule
    contracts = contracts_of(state, rule.root)
    symbols, expiries = contracts["symbol"].to_list(), contracts["expiry"].to_physical().to_numpy()
    everything = Selection(state, cache, sorted(symbols), Span())
    bars = reader(everything, DAY, "none", None, ["close", *filter(None, [rule.measure])]).read()
    if rule.measure and (rule.measure not in bars.columns or not bars[rule.measure].count()):
        raise UsageError(
            f"{name} rolls by {rule.measure}, which the daily bars of {rule.root}'s contracts "
            f"lack; store it with them, or roll by expiry with {rule.root}.c.{rule.rank}"
        )
    days, sessions = np.unique(stamps(bars), return_inverse=True)
    columns = bars["symbol"].cast(pl.Enum(symbols)).to_physical().to_numpy()

    def matrix(values: object) -> np.ndarray:
        filled = np.full((len(days), len(symbols)), np.nan)
        filled[sessions, columns] = values
        return filled

    closes = matrix(bars["close"].to_numpy())
    tradable = tradable_sessions(matrix(1) == 1, days[:, None] <= expiries)
    measure = matrix(bars[rule.measure].cast(pl.Float64).to_numpy()) if rule.measure else None
    held = holdings(tradable, measure, rule.rank)
    starts = np.flatnonzero(np.diff(held, prepend=NONE - 1)).tolist()
    found: list[HeldContract] = []
    before = NONE
    for start, stop in zip(starts, [*starts[1:], len(days)], strict=False):
        if (now := int(held[start])) == NONE:
            continue
        gap = None
        if before not in (NONE, now):
            both = closes[:start, [before, now]]
            both = both[~np.isnan(both).any(axis=1)]
            if len(both):
                gap = float(both[-1, 0]), float(both[-1, 1])
            elif held[start - 1] == before and days[start] - days[start - 1] <= STEP_DAYS:
                gap = np.nan, np.nan
        last = int(days[stop]) - 1 if stop < len(days) else int(expiries[now])
        found.append(HeldContract(symbols[now], int(days[start]), last, gap))
        before = now
    return found


def roll_steps(
    selection: Selection, name: str, adjust: str, first: int, last: int, reader: BarReader
) -> Steps:
    """The rolls after day `first` and up to day `last`. "all" scales, and "difference" shifts."""
    owner, rows = Actions.of(selection.state).owner_of[name], []
    for holding in holdings_of(selection, name, reader) if adjust in ("all", "difference") else ():
        if holding.closes and first < holding.first_day <= last:
            old, new = holding.closes
            if np.isnan(old):
                raise UsageError(
                    f"{name} cannot be adjusted across its roll of {date_of(holding.first_day)}, "
                    f"as no earlier day has a close of both {holding.contract} and the contract "
                    "before it; store one such day, or start the read at that roll",
                    choices=[Answer("splice its prices as traded", {"adjust": "none"})],
                )
            if adjust == "all" and min(old, new) <= 0:
                raise UsageError(
                    f"{name} cannot be scaled across its roll of {date_of(holding.first_day)}, "
                    f"from a close of {old:g} to one of {new:g}",
                    choices=[Answer("keep its price changes", {"adjust": "difference"})],
                )
            step = (new / old, 0.0) if adjust == "all" else (1.0, new - old)
            rows.append((owner, holding.first_day, "roll", *step))
    schema = {"owner": pl.Int64, "day": pl.Int64, "kind": pl.String}
    return Steps.of(
        pl.DataFrame(rows, schema | {"price": pl.Float64, "add": pl.Float64}, orient="row")
    )


def held_within(
    selection: Selection, name: str, first: int, last: int, reader: BarReader
) -> Iterator[Selection]:
    """For each contract held from day `first` to day `last`, a selection of its days."""
    for contract, start, end, _ in holdings_of(selection, name, reader):
        if (start := max(start, first)) <= (end := min(end, last)):
            span = Span.parse(date_of(start), date_of(end))
            yield Selection(selection.state, selection.cache, [contract], span)
