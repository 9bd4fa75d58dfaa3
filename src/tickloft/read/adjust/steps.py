"""The dated steps that adjust an instrument's bars, whatever they were worked out from."""

from __future__ import annotations

from itertools import repeat
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.kernels.order import Integers
from tickloft.market.actions import changes_nothing
from tickloft.market.schema import WRITE
from tickloft.store.state import State, per_state

KINDS = ("split", "dividend", "factor", "adj_close", "roll")
KIND = pl.Enum(KINDS)
_FACTS = "kind", "amount", "fixed", "came_with", WRITE
_UNIT = "basis", "close", "currency", "adjusted_to"  # of a dividend's amount
_FEW_ROWS = 8000  # for fewer, a dict is quicker than building an Enum


class Steps(NamedTuple):
    """Adjustment steps, in order of day.

    Bars before a step's day have their prices multiplied by `price`, then `add` added, and their
    volume multiplied by `volume`.
    """

    owners: Integers  # indices into `Actions.symbols`
    days: Integers
    kinds: Integers  # indices into KINDS
    price: np.ndarray
    add: np.ndarray
    volume: np.ndarray
    paid: np.ndarray  # a dividend, in the unit of the prices; zero for any other kind

    @staticmethod
    def of(rows: pl.DataFrame) -> Steps:
        """From a frame of owner, day and kind, and any of price, add, volume and paid."""
        rows = rows.cast({"kind": KIND}).sort("day", "owner", "kind")
        neutral = {"price": 1.0, "add": 0.0, "volume": 1.0, "paid": 0.0}
        return Steps(
            *(
                rows[name].to_physical().cast(pl.Int64).to_numpy()
                for name in ("owner", "day", "kind")
            ),
            *(
                rows[name].to_numpy() if name in rows.columns else np.full(len(rows), value)
                for name, value in neutral.items()
            ),
        )

    @property
    def is_split(self) -> np.ndarray:
        return np.asarray(self.kinds == KINDS.index("split"))

    def take(self, which: np.ndarray) -> Steps:
        return Steps(*(field[which] for field in self))

    def joined(self, others: Steps) -> Steps:
        if not len(others.days):
            return self
        both = Steps(*map(np.concatenate, zip(self, others, strict=True)))
        return both.take(np.argsort(both.days, kind="stable"))


class Actions:
    """The stored actions of one version, in order of ex-date, indexed for reads.

    An action's owner is its symbol's position among all the store's sorted symbols.
    """

    @staticmethod
    def of(state: State) -> Actions:
        return _actions(state)

    def __init__(self, state: State) -> None:
        self.symbols = state.instruments.frame["symbol"].sort()
        self.owner_of = {symbol: owner for owner, symbol in enumerate(self.symbols.to_list())}
        self._enum: pl.Enum | None = None
        stored = state.instruments.show_tickers(state.frame("actions"), "instrument")
        days = stored["ex_date"].to_physical().to_numpy().astype(np.int64)
        owners = self.owners_of(stored["instrument"])
        kinds = stored["kind"].cast(KIND).to_physical().to_numpy().astype(np.int64)
        order = np.argsort((days * (len(self.symbols) + 1) + owners) * len(KINDS) + kinds)
        order = order[~stored.select(changes_nothing()).to_series().to_numpy()[order]]
        self._stored, self._order = stored, order
        self.days, self.owners, self.kinds = days[order], owners[order], kinds[order]
        self.fixed = stored["fixed"].fill_null(False).to_numpy()[order]
        self.is_split = self.kinds == KINDS.index("split")

    @property
    def frame(self) -> pl.DataFrame:
        return self.rows(np.arange(len(self.days)))

    def rows(self, actions: Integers) -> pl.DataFrame:
        """The actions at these positions, which become the column `action`."""
        rows = self._stored.select(pl.col("instrument").alias("symbol"), *_FACTS, *_UNIT)
        return rows.select(pl.all().gather(self._order[actions])).with_columns(
            action=pl.Series(actions), day=pl.Series(self.days[actions])
        )

    def owners_of(self, symbols: pl.Series) -> Integers:
        """Each symbol's position; one past the last for any that the store does not know."""
        if len(symbols) < _FEW_ROWS:
            none = repeat(len(self.symbols))
            return np.fromiter(
                map(self.owner_of.get, symbols.to_list(), none), np.int64, len(symbols)
            )
        self._enum = self._enum or pl.Enum(self.symbols)
        owners = symbols.cast(self._enum, strict=False).to_physical().cast(pl.Int64)
        return owners.fill_null(len(self.symbols)).to_numpy()

    def mask(self, symbols: list[str] | None) -> np.ndarray:
        """For each owner, whether it is one of these symbols."""
        wanted = np.full(len(self.symbols) + 1, symbols is None)
        wanted[list(map(self.owner_of.get, symbols or (), repeat(-1)))] = True
        return wanted


@per_state
def _actions(state: State) -> Actions:
    return Actions(state)


def between(
    days: Integers, owners: Integers, wanted: np.ndarray, first: int, last: int
) -> Integers:
    """The positions of the wanted owners' steps after day `first`, up to day `last`."""
    start, stop = map(int, days.searchsorted([first, last], "right"))
    return np.flatnonzero(wanted.take(owners[start:stop])) + start
