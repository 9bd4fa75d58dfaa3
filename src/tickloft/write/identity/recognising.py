"""Recognising rows that are stored already, under a ticker that has had several holders.

A ticker and a date do not always tell the instrument. A download holds the whole history of
whoever had the ticker on the day it was made, and nothing in it says which day that was. But
rows that equal an instrument's stored rows are that instrument's.
"""

from __future__ import annotations

import polars as pl

from tickloft.market.actions import changes_nothing
from tickloft.market.schema import INSTRUMENT, Shape
from tickloft.sources.feed import SOURCE
from tickloft.store.lookups.instruments import Instruments
from tickloft.store.state import State
from tickloft.write.identity.keys import key_maker
from tickloft.write.staging import STAMP

# An input's rows under one ticker, in the time of one holder. They all go to one instrument.
_GROUP = [SOURCE, "ticker", "by_date"]
_CHOSEN = {SOURCE: pl.UInt32, "ticker": pl.String, "by_date": pl.String, "chosen": pl.String}
# Names of this module's working columns, which an input's columns must not shadow.
_WORKING_COLUMNS = ("at", "ticker", "key", "by_date", "holder", "chosen")


def holders_of(instruments: Instruments, ticker: str) -> list[str]:
    """The keys of all instruments that have held a ticker. Empty if it never changed hands."""
    if ticker not in instruments.key_of and ticker not in instruments.holders:
        # A name like XYZ@2022-01-28 is unknown after a relisting or a new last day, so use XYZ.
        ticker = ticker.rpartition("@")[0]
    elif ticker not in instruments.holders:
        return []
    keys = [key for _, key in instruments.holders.get(ticker, ())]
    return sorted({*keys, *filter(None, [instruments.key_of.get(ticker)])})


class Recogniser:
    """Gives the rows, actions and facts of one feed their instrument keys."""

    def __init__(self, state: State, shape: Shape, current_tickers: bool) -> None:
        self._state, self._shape, self._current = state, shape, current_tickers
        self._keys = key_maker(state)
        self._chosen = pl.DataFrame(schema=_CHOSEN)
        self._newest: list[pl.DataFrame] = []  # time and key of the last row, by SOURCE and ticker

    def of_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        keyed = self._keys.assign(rows, dated_by=None if self._current else "time")
        if (doubtful := self._doubtful(rows, keyed, "time")) is None:
            return keyed
        undecided = doubtful.join(self._chosen, _GROUP, "anti")
        values = [name for name in self._shape.values if name in rows and rows[name].count()]
        if len(undecided) and values:
            self._choose(undecided, self._stored(undecided, values), ["time", *values])
        if self._current:
            self._choose_last_holders(doubtful)
        doubtful = self._with_choices(doubtful)
        self._newest.append(
            doubtful.group_by(SOURCE, "ticker").agg(pl.col("time", "key").max_by("time"))
        )
        return _rekeyed(keyed, doubtful)

    def of_actions(self, actions: pl.DataFrame) -> pl.DataFrame:
        """Actions go to the same instrument as their feed's rows, or to one that has them."""
        keyed = self._keys.assign(actions, dated_by=None if self._current else "ex_date")
        if (doubtful := self._doubtful(actions, keyed, "ex_date")) is None:
            return keyed
        if not self._newest:
            amounts = [name for name, kind in actions.schema.items() if kind == pl.Float64]
            given = doubtful.unpivot(
                amounts,
                index=[*_GROUP, "key", "ex_date"],
                variable_name="kind",
                value_name="amount",
            )
            stored = self._state.frame("actions").select("ex_date", "amount", holder="instrument")
            given = given.filter(pl.col("amount") != 0, ~changes_nothing())
            self._choose(given, stored, ["ex_date", "amount"])
        return _rekeyed(keyed, self._with_choices(doubtful))

    def of_facts(self, facts: pl.DataFrame) -> pl.DataFrame:
        """Facts describe the instrument of the input's newest row under that ticker."""
        keyed = self._keys.assign(facts, dated_by=None)
        if not self._newest:
            return keyed
        newest = (
            pl.concat(self._newest).group_by(SOURCE, "ticker").agg(pl.col("key").max_by("time"))
        )
        named = facts.select(
            pl.col(SOURCE).cast(pl.UInt32), ticker=pl.col("symbol").cast(pl.String)
        )
        return _rekeyed(keyed, named.with_row_index("at").join(newest, [SOURCE, "ticker"]))

    def _doubtful(
        self, rows: pl.DataFrame, keyed: pl.DataFrame, dated_by: str
    ) -> pl.DataFrame | None:
        """The rows whose ticker has had another holder, with their usual `key` and position."""
        instruments = self._state.instruments
        if not instruments.holders:
            return None
        tickers = [t for t in rows["symbol"].unique() if holders_of(instruments, t)]
        if not tickers:
            return None
        chosen = rows["symbol"].is_in(tickers)
        rows = rows.filter(chosen)
        return rows.select(
            pl.col(SOURCE).cast(pl.UInt32),
            dated_by,
            pl.col(pl.Float64).exclude(_WORKING_COLUMNS),
            at=chosen.arg_true(),
            ticker=pl.col("symbol").cast(pl.String),
            key=keyed[INSTRUMENT].filter(chosen).cast(pl.String),
            by_date=self._keys.assign(rows, dated_by=dated_by)[INSTRUMENT].cast(pl.String),
        )

    def _holders(self, rows: pl.DataFrame) -> pl.DataFrame:
        pairs = [
            (t, key)
            for t in rows["ticker"].unique()
            for key in holders_of(self._state.instruments, t)
        ]
        return pl.DataFrame(pairs, {"ticker": pl.String, "holder": pl.String}, orient="row")

    def _stored(self, rows: pl.DataFrame, values: list[str]) -> pl.DataFrame:
        table = self._state.table(self._shape.table)
        first, last = rows.select(first=STAMP.min(), last=STAMP.max()).row(0)
        scan = table.scan(first, last + 1, sorted(set(self._holders(rows)["holder"])))
        return table.collect(scan.select("time", *values, holder=INSTRUMENT))

    def _choose(self, rows: pl.DataFrame, stored: pl.DataFrame, compared: list[str]) -> None:
        """For each `_GROUP`, choose the holder whose stored rows match the most of its rows."""
        if stored.is_empty():
            return
        rows = rows.join(self._holders(rows), "ticker")
        same = rows.join(stored, ["holder", *compared], "semi", nulls_equal=True)
        shared = rows.join(stored, ["holder", compared[0]], "semi")
        best = (
            same.group_by(*_GROUP, "key", "holder")
            .len("same")
            .join(shared.group_by(*_GROUP, "holder").len("shared"), [*_GROUP, "holder"])
            .filter((pl.col("same") * 2 >= pl.col("shared")) | (pl.col("holder") == pl.col("key")))
            .sort("same", pl.col("holder") == pl.col("key"), "holder")
            .unique(_GROUP, keep="last")
        )
        self._chosen = pl.concat([self._chosen, best.select(*_GROUP, chosen="holder")])

    def _choose_last_holders(self, rows: pl.DataFrame) -> None:
        """Give a download under a ticker that nobody has today to the ticker's last holder.

        The download must end by that holder's last day under the ticker, or repeat its rows.
        """
        instruments, choices = self._state.instruments, []
        groups = rows.select(_GROUP).unique().join(self._chosen, _GROUP, "left")
        for (source, ticker), mine in groups.group_by(SOURCE, "ticker"):
            if ticker in instruments.key_of or ticker not in instruments.holders:
                continue
            last = instruments.holders[ticker][-1][1]
            ends_in_time = set(mine["by_date"]) <= set(holders_of(self._state.instruments, ticker))
            if last in mine["chosen"] or (ends_in_time and not mine["chosen"].count()):
                undecided = mine.filter(pl.col("chosen").is_null())["by_date"]
                choices += [(source, ticker, by_date, last) for by_date in undecided]
        self._chosen = pl.concat([self._chosen, pl.DataFrame(choices, _CHOSEN, orient="row")])

    def _with_choices(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(self._chosen, _GROUP, "left").with_columns(
            key=pl.coalesce("chosen", "key")
        )


def _rekeyed(keyed: pl.DataFrame, changes: pl.DataFrame) -> pl.DataFrame:
    """`keyed`, with the `key` of each row of `changes` at its position `at`."""
    if (keyed[INSTRUMENT].gather(changes["at"]).cast(pl.String) == changes["key"]).all():
        return keyed
    changes = changes.sort("at")
    return keyed.with_columns(
        keyed[INSTRUMENT].cast(pl.String).scatter(changes["at"], changes["key"])
    )
