"""Collects the actions, and the facts about instruments, that come with a table's prices."""

from __future__ import annotations

import polars as pl

from tickloft.errors import Answer
from tickloft.sources.feed import SOURCE
from tickloft.sources.tabular.columns.roles import ACTIONS
from tickloft.sources.tabular.layouts.crsp import actions_of
from tickloft.sources.tabular.times.questions import DoubtError

_NO_ACTION = {"split": [0.0, 1.0], "dividend": [0.0], "factor": [1.0]}
_SERIES = (SOURCE, "symbol")
_SECURITY = (SOURCE, "security")


def lacks_actions(values: dict[str, pl.Series]) -> pl.Series:
    lacks = (column.is_in(_NO_ACTION[name]).fill_null(True) for name, column in values.items())
    return pl.select(pl.all_horizontal(lacks)).to_series()


class Reference:
    """Gathers actions and instruments' facts chunk by chunk, and gives them at the end."""

    def __init__(self, *, only_actions: bool) -> None:
        self._only_actions = only_actions
        self._actions: list[pl.DataFrame] = []
        self._share_factors: list[pl.DataFrame] = []
        self._facts: list[pl.DataFrame] = []
        self.payouts: list[pl.DataFrame] = []  # CRSP's, which replace the rows' dividends

    def add_actions(self, rows: pl.DataFrame, days: pl.Series) -> None:
        amounts = {
            name: pl.when(~pl.col(name).is_in(_NO_ACTION[name])).then(name)
            if name in rows
            else pl.lit(None, pl.Float64)
            for name in ("split", "dividend", "factor")
            if name in rows or name != "factor"
        }
        # Beside prices, a currency is the instrument's. In a list of actions it is the dividend's.
        currency = ["currency"] if self._only_actions and "currency" in rows else []
        given = pl.any_horizontal(pl.col(name).is_not_null() for name in ACTIONS if name in amounts)
        actions = rows.with_columns(ex_date=days, **amounts).filter(given)
        symbol = pl.col("symbol").cast(pl.String)
        self._actions.append(actions.select(SOURCE, symbol, "ex_date", *amounts, *currency))

    def add_share_factors(
        self,
        rows: pl.DataFrame,
        factors: pl.Series,
        securities: pl.Series,
        counts: pl.Series | None = None,
    ) -> None:
        """Takes a factor for each day, by which prices are divided to make them comparable.

        Factors are compared within one of `securities`, since a ticker may pass to another.
        `counts` is the like factor for numbers of shares.
        """
        days = rows.select(
            *_SERIES, ex_date="time", prices=factors, shares=counts, security=securities
        ).with_columns(pl.col("shares").cast(pl.Float64, strict=False).replace(0, None))
        watched = map(pl.col, ("prices", "shares", "symbol"))
        changes = pl.any_horizontal(c.ne_missing(c.shift().over(_SECURITY)) for c in watched)
        self._share_factors.append(
            days.filter(pl.col("prices") > 0).sort("ex_date").filter(changes)
        )

    def reused_tickers(self) -> list[str]:
        """The tickers under which the share factors had more than one security."""
        if not self._share_factors:
            return []
        held = pl.concat(self._share_factors).select("symbol", "security").unique()["symbol"]
        return sorted(set(held.filter(held.is_duplicated())))

    def add_facts(self, rows: pl.DataFrame, names: list[str]) -> None:
        self._facts.append(rows.select(*_SERIES, *names).unique(maintain_order=True))

    def actions(self) -> pl.DataFrame | None:
        """Empty, and not None, if the table has columns for actions and reports none."""
        moves = None
        if self._share_factors:
            factors = pl.col("prices", "shares")
            moves = (
                pl.concat(self._share_factors)
                .sort("ex_date")
                .with_columns(
                    factors.shift().over(_SECURITY) / factors, pl.col("symbol").cast(pl.String)
                )
                .filter(pl.any_horizontal(factors != 1))
            )
        if moves is not None or self.payouts:
            self._actions.clear()
            days = actions_of(moves, self.payouts)
            if unclear := days.filter("in_doubt").select("symbol", "ex_date").head(1).rows():
                raise DoubtError(
                    f"the payout of {unclear[0][0]} on {unclear[0][1]} may be a dividend, a "
                    "spin-off or the price paid in a merger; DISTCD, FACPR and CFACSHR would tell",
                    choices=[
                        Answer(
                            "Payouts are cash dividends, unless the day's factor equals them",
                            {"columns": {"dividend": "DIVAMT"}},
                        )
                    ],
                )
            self.add_actions(days, days["ex_date"])
        if not self._actions:
            return None
        return pl.concat(self._actions, how="diagonal").unique(maintain_order=True)

    def instruments(self, named: pl.DataFrame | None) -> pl.DataFrame | None:
        """The facts on which all of a symbol's rows agree, plus those from file names, `named`."""
        if not self._facts:
            return None
        facts = pl.concat(self._facts).with_columns(pl.col("symbol").cast(pl.String))
        known = pl.exclude(*_SERIES).replace(["", "-"], None).drop_nulls()
        facts = facts.group_by(_SERIES, maintain_order=True).agg(
            pl.when(known.n_unique() == 1).then(known.first())
        )
        return facts if named is None else facts.join(named, on=SOURCE, maintain_order="left")
