"""Continuous futures on the page: which are on offer, what they hold, and their holes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from tickloft.errors import UsageError
from tickloft.market.futures import RollRule
from tickloft.market.intervals import DAY
from tickloft.read.bars.reader import bar_query
from tickloft.read.futures.continuous import continuous_among, with_continuous
from tickloft.read.futures.rolls import holdings_of
from tickloft.read.selection import Selection
from tickloft.store.cache.folder import Cache
from tickloft.store.state import State, per_state
from tickloft.views.spans import count_sessions, is_more_than_holidays, series_spans

_HELD = {"symbol": pl.String(), "contract": pl.String(), "start": pl.Int64(), "end": pl.Int64()}


@per_state
def _offered(state: State) -> list[list[str]]:
    """For each root that can be rolled, its front series by each rule, the usual one first."""
    series = state.frame("series").select("instrument", "columns")
    contracts = state.instruments.frame.drop_nulls("root").join(series, "instrument")
    found = []
    for (root,), own in contracts.sort("root").partition_by("root", as_dict=True).items():
        columns = own["columns"].explode().drop_nulls()
        rules = ["v", "c", *["n"] * ("open_interest" in columns)]
        with suppress(UsageError):  # such as a contract without an expiry
            with_continuous(state, [f"{root}.c.0"])
            found.append([f"{root}.{rule}.0" for rule in rules])
    return found


def with_offered(state: State, typed: str = "") -> State:
    """`state` with every continuous future on offer, and any other that `typed` names."""
    names = [name for own in _offered(state.committed) for name in own]
    if (rule := RollRule.of(typed.strip())) and f"{rule.root}.c.0" in names:
        names.append(typed.strip())
    return with_continuous(state, names)


def with_one_for_each_root(state: State, cache: Cache) -> State:
    """`state` with each root's series by volume or, if its contracts have none, by expiry."""
    return with_continuous(state, _usual_series(state.committed, cache))


@per_state
def _usual_series(state: State, cache: Cache) -> list[str]:
    def can_roll(name: str) -> bool:
        try:
            holdings_of(Selection.parse(state, cache, name, None, None), name, bar_query)
        except UsageError:
            return False
        return True

    return [own[0 if can_roll(own[0]) else 1] for own in _offered(state)]


def held_contracts(selection: Selection) -> pl.DataFrame:
    """Symbol, contract, start and end of what each selected continuous future holds in turn."""
    rows = []
    for name in continuous_among(selection.state, selection.symbols):
        with suppress(UsageError):  # a read of its bars gives the reason
            held = holdings_of(selection, name, bar_query)
            rows += [(name, one.contract, one.first_day, one.last_day) for one in held]
    spells = pl.DataFrame(rows, _HELD, orient="row")
    if rows:
        # The last contract may be held until it expires, but the series ends with its bars.
        lasts = dict(series_spans(selection.state).sort("last")["symbol", "last"].rows())
        priced = pl.min_horizontal("end", pl.col("contract").replace_strict(lasts))
        is_last = pl.col("symbol").is_last_distinct()
        spells = spells.with_columns(end=pl.when(is_last).then(priced).otherwise("end"))
    return spells.cast({"start": pl.Date, "end": pl.Date})


def contracts_on(selection: Selection, days: pl.DataFrame) -> pl.Expr:
    """For rows of `days` that are continuous futures, the contract held at their `time`."""
    held = held_contracts(selection._replace(symbols=days["symbol"].to_list()))
    held = held.join(days, "symbol").filter(pl.col("time").is_between("start", "end"))
    named = dict(held["symbol", "contract"].rows())
    return pl.col("symbol").replace_strict(named, default=None, return_dtype=pl.String)


def holes_of_continuous(selection: Selection) -> Iterator[pl.DataFrame]:
    """Symbol, start, end and sessions `missing` of each hole in a continuous future's days."""
    for name in continuous_among(selection.state, selection.symbols):
        days = bar_query(selection._replace(symbols=[name]), DAY, columns=["close"]).read()
        day = pl.col("time").cast(pl.Int64)
        calendar = pl.lit(selection.state.instruments.calendar_of.get(name), pl.String)
        between = days.select(
            symbol=pl.lit(name), start=day.shift() + 1, end=day - 1, calendar=calendar
        )
        missing = count_sessions(between, pl.col("start"), pl.col("end"))
        holes = between.with_columns(missing=missing).filter(is_more_than_holidays("missing"))
        yield holes.drop("calendar").cast({"start": pl.Date, "end": pl.Date})
