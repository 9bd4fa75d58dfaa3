"""Which instruments were in an index, and when.

A spell is one stay in the index, from the day added to the day removed. Spells are stored under the
tickers of their own day, and matched to instruments on each read. So it does not matter whether
members, prices or renames were written first.
"""

from __future__ import annotations

import warnings
from datetime import date
from functools import cached_property

import numpy as np
import polars as pl

from tickloft.errors import MissingPricesWarning, UsageError
from tickloft.kernels.order import Integers
from tickloft.market.calendars import get_calendar
from tickloft.market.futures import RollRule
from tickloft.market.intervals import DAY
from tickloft.market.schema import TICKS, Shape
from tickloft.market.spans import LATEST, Bound, Span
from tickloft.read.as_of.matching import Matcher, Spells, instrument_numbers
from tickloft.read.as_of.timing import stored_days, trading_days
from tickloft.read.futures.continuous import (
    continuous_among,
    contracts_of,
    with_continuous,
    with_contracts,
)
from tickloft.read.selection import Selection
from tickloft.store.lookups.members import MEMBERS, named_index, with_instruments
from tickloft.store.state import State

_ADDED = pl.col("added").cast(pl.Int64)
_REMOVED = pl.col("removed").cast(pl.Int64).fill_null(LATEST)
_NAMES_SHOWN = 5


class Membership:
    """The members of one index through time, at one version."""

    def __init__(self, state: State, index: str) -> None:
        stored = state.frame(MEMBERS)
        if (name := named_index(state, index)) is None:
            known = ", ".join(stored["index"].unique().sort())
            others = f"the store has {known}" if known else "store one with `write_members`"
            raise UsageError(f"there is no index {index!r}; {others}")
        stored = stored.filter(pl.col("index") == pl.lit(name))
        self.continuous: list[str] = []  # the members that are continuous futures
        if state.instruments.frame["root"].count():
            named = stored["symbol"].unique().to_list()
            rules = ((symbol, RollRule.of(symbol)) for symbol in named)
            made = [
                symbol for symbol, rule in rules if rule and len(contracts_of(state, rule.root))
            ]
            state = with_continuous(state, made)
            self.continuous = continuous_among(state, named)
        self.name, self.state = name, state
        spells = with_instruments(state, stored)
        today = state.instruments.frame.select("instrument", today="symbol")
        self._spells = spells.join(today, on="instrument", how="left").select(
            "instrument", "added", "removed", ticker="symbol", symbol=pl.coalesce("today", "symbol")
        )

    @cached_property
    def spells(self) -> pl.DataFrame:
        """Symbol, added and removed, for the members that the store knows."""
        return self._spells.drop_nulls("instrument").select("symbol", "added", "removed")

    @cached_property
    def _stored_days(self) -> pl.DataFrame:
        """`stored_days`, in which a continuous future has the days of its contracts."""
        parts = [days := stored_days(self.state)]
        for name in self.continuous:
            contracts = self.state.instruments.keys(with_contracts(self.state, [name]))
            own = days.filter(pl.col("instrument").is_in(contracts or []))
            parts.append(own.select(pl.min("first"), pl.max("last"), instrument=pl.lit(name)))
        return pl.concat(parts, how="diagonal")

    def report(self, span: Span) -> pl.DataFrame:
        """The spells that meet a span, and whether the store has prices for each within it."""
        low, high = span.limits(Shape.bars(DAY))
        spells = self._spells.filter(high > _ADDED, low < _REMOVED)
        priced = (pl.col("first") < _REMOVED.clip(upper_bound=high)) & (
            pl.col("last") >= _ADDED.clip(lower_bound=low)
        )
        return (
            spells.join(self._stored_days, on="instrument", how="left")
            .select("symbol", "ticker", "added", "removed", has_prices=priced.fill_null(False))
            .sort("symbol", "added")
        )

    def instruments_on(self, day: date) -> pl.Series:
        """The keys of that day's members."""
        held = (pl.col("added") <= day) & (pl.col("removed") > day).fill_null(True)
        return self._spells.filter(held)["instrument"].drop_nulls()

    def narrow(self, selection: Selection) -> Selection:
        """`selection` without the symbols that are never members in its span."""
        if selection.symbols is None:
            self.warn_of_missing_prices(selection.span, stored_only=True)
        low, high = selection.span.limits(Shape.bars(DAY))
        # An instant may belong to the trading day before or after its date.
        members = self.spells.filter(high >= _ADDED, low <= _REMOVED)["symbol"].unique()
        if selection.symbols is not None:
            members = members.filter(members.is_in(selection.symbols))
        return selection._replace(state=self.state, symbols=members.sort().to_list())

    def holds(self, rows: pl.DataFrame) -> pl.Series:
        """Whether each row's symbol was a member on the trading day of its time."""
        matcher = Matcher(self.state, rows)

        def days(name: str | None) -> Integers:
            if matcher.stamps.dtype == pl.Date:
                return matcher.stamps.to_physical().to_numpy()
            instants = matcher.stamps.dt.epoch("ns").to_numpy()
            return trading_days(instants, TICKS, get_calendar(name) if name else None)

        owners, added, removed = self._ranges
        values = pl.DataFrame({"member": np.ones(len(owners), np.bool_)})
        placed = matcher.place(Spells(values, owners, (added, days), (removed, days)))
        return matcher.match(placed)["member"].is_not_null()

    def keep(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows of members."""
        return rows.filter(self.holds(rows))

    def missing_prices(self, span: Span, *, stored_only: bool = False) -> str | None:
        """A sentence on the members without prices in a span, if there are any.

        With `stored_only`, the span is cut to the days for which any member has prices.
        """
        if stored_only:
            span = self._priced_part(span)
        members = self.report(span).group_by("symbol").agg(pl.any("has_prices"))
        missing = members.filter(~pl.col("has_prices"))["symbol"].sort()
        if missing.is_empty():
            return None
        names = ", ".join(missing[:_NAMES_SHOWN]) + ", ..." * (len(missing) > _NAMES_SHOWN)
        return (
            f"{len(missing):,} of {len(members):,} members of {self.name} have no prices "
            f"({names}); `members` lists them"
        )

    def warn_of_missing_prices(self, span: Span, *, stored_only: bool = False) -> None:
        if sentence := self.missing_prices(span, stored_only=stored_only):
            warnings.warn(sentence, MissingPricesWarning, stacklevel=2)

    def _priced_part(self, span: Span) -> Span:
        days = self._stored_days.join(self._spells, on="instrument", how="semi")
        if days.is_empty():
            return span
        first, last = days.select(pl.min("first"), pl.max("last")).row(0)
        low, high = span.limits(Shape.bars(DAY))
        return Span(Bound(max(low, first)), Bound(min(high - 1, last)))

    @cached_property
    def _ranges(self) -> tuple[Integers, Integers, Integers]:
        """Each spell's instrument number, first day and first day out, in that order."""
        spells = self._spells.drop_nulls("instrument")
        numbers = instrument_numbers(self.state, spells["instrument"])
        spells = spells.select(_ADDED, _REMOVED, owner=numbers).sort("owner", "added")
        # Spells under two tickers of one instrument may overlap. A later one that ends sooner must
        # not cut the earlier one short.
        removed = spells.select(pl.col("removed").cum_max().over("owner")).to_series()
        return spells["owner"].to_numpy(), spells["added"].to_numpy(), removed.to_numpy()
