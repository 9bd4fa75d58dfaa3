"""Actions that a newer download withdraws, and reports that may be a stored action misdated."""

from __future__ import annotations

from datetime import date
from functools import cached_property

import polars as pl

from tickloft.errors import Answer, ConflictError
from tickloft.kernels.disputes import SPLIT_SLIP_DAYS, near
from tickloft.market.actions import DIVIDEND_SLIP_DAYS, NO_ACTION, changes_nothing
from tickloft.market.intervals import DAY
from tickloft.market.schema import Shape
from tickloft.sources.feed import SOURCE
from tickloft.store.state import State
from tickloft.store.transaction import Transaction
from tickloft.write.adjusted.actions import (
    add_actions,
    one_per_row,
    reports_of,
    stored_actions,
    with_agreement,
)
from tickloft.write.settlements import OF_PRICES, Settlement, settling
from tickloft.write.unit import Unit

_KEY = ["instrument", "ex_date", "kind"]
_INPUT = [SOURCE, "instrument"]
_DAILY = Shape.bars(DAY)
_HALF_A_QUARTER = 45  # days; an equal action that is further away is most likely the next one
_DAILY_YIELD = 5e-4  # a fund that pays no more than this may well pay the same again tomorrow
_ROUNDED_AT_MOST = 0.03  # as when a dividend of 0.205 is reported as 0.21
_NOTES = 10
_BOTH_REAL = Answer("these are two actions, and both count", {"append": True})


class Revision:
    """What a unit says of the actions that were stored before it."""

    def __init__(self, state: State, unit: Unit, actions: pl.DataFrame | None) -> None:
        """`actions` are the unit's, as a feed has them."""
        self._state, self._unit, options = state, unit, unit.write.options
        self._reports = None
        if actions is not None:
            self._reports = self._with_settlements(one_per_row(actions, SOURCE))
        # A sync withdraws actions itself, also on days without bars.
        self._revises = bool(unit.lists_actions) and unit.shape == _DAILY
        self._revises &= not (options.synced or options.fix or unit.spans.is_empty())
        self._spans = unit.spans.rename({"symbol": "instrument"})

    def questions(self) -> dict[int, Exception]:
        """The inputs with a new action that may be a stored one on another day, by SOURCE."""
        options, current = self._unit.write.options, self._current
        if current is None or options.append or options.fix:
            return {}
        if current.is_empty() or self._state.frame("actions").is_empty():
            return {}
        failures: dict[int, Exception] = {}
        for (source,), rows in self._twins(current).partition_by(SOURCE, as_dict=True).items():
            twins = [
                (Settlement(self._state.instruments.symbol_of(key), day, kind, amount), stored)
                for key, day, kind, amount, stored in rows[*_KEY, "amount", "stored_date"].rows()
            ]
            (symbol, day, kind, amount), stored = twins[0]
            message = (
                f"{self._unit.write.names[source]}: gives {symbol} a {kind} of {amount:g} on "
                f"{day}, but one like it is stored for {stored}"
            )
            message += f", and likewise for {len(twins) - 1} more" * (len(twins) > 1)
            choices = self._choices(twins)
            if rows["is_held"].any():
                message += "; if they are one action, let the download start before both days"
                choices = [_BOTH_REAL]
            failures[source] = ConflictError(message, choices=choices)
        return failures

    def _choices(self, twins: list[tuple[Settlement, date]]) -> list[Answer]:
        """Each twin is a new action and the day of the stored one. An answer fixes one of them."""
        options = self._unit.write.options
        (first, stored), given = twins[0], options.settle
        new = [one._replace(amount=NO_ACTION[one.kind]) for one, _ in twins]
        old = [one._replace(day=day) for one, (_, day) in zip(new, twins, strict=True)]
        both = settling("these are two actions", *(one for one, _ in twins))
        return [
            settling(f"it is one action, of {stored}", *given, *new),
            settling(f"it is one action, of {first.day}", *given, *old),
            both if options.synced else _BOTH_REAL,
        ]

    def _with_settlements(self, reports: pl.DataFrame) -> pl.DataFrame:
        """The reports, with the user's answers about their instruments' actions as fixes."""
        key_of = self._state.instruments.key_of
        answers = [one for one in self._unit.write.options.settle if one.kind != OF_PRICES]
        if not (rows := [(key_of.get(symbol), *action) for symbol, *action in answers]):
            return reports
        fixes = pl.DataFrame(rows, reports.select(*_KEY, "amount").schema, orient="row")
        fixes = fixes.unique(_KEY, keep="last").join(reports[_INPUT].unique(), "instrument")
        fixes = fixes.with_columns(fixed=True, basis=pl.lit("raw"))
        return pl.concat([reports.join(fixes, _KEY, "anti"), fixes], how="diagonal")

    def _twins(self, current: pl.DataFrame) -> pl.DataFrame:
        """Each new report that is like a stored action, with that one's `stored_date`."""
        options, amount = self._unit.write.options, pl.col("amount")
        reports = reports_of(
            current.filter(pl.col("fixed").ne_missing(True)), self._unit.labels, SOURCE
        )
        day, listing = pl.col("ex_date"), (*_INPUT, "kind")
        new = reports.with_columns(
            first_listed=day.min().over(listing), last_listed=day.max().over(listing)
        ).join(self._state.frame("actions"), _KEY, "anti")
        stored = stored_actions(self._state).join(new, ["instrument", "kind"], "semi")
        stored = stored.join(self._unlisted.select(*_KEY, "is_newer"), _KEY, "left")
        stored = stored.filter(~changes_nothing(), pl.col("is_newer").ne_missing(True))
        is_dividend = pl.col("kind") == "dividend"
        slip = pl.duration(
            days=pl.when(is_dividend).then(DIVIDEND_SLIP_DAYS).otherwise(SPLIT_SLIP_DAYS)
        )
        # An instrument that is known to have actions so close together raises no more doubt.
        gap = day.diff().over("instrument", "kind", order_by="ex_date")
        stored = stored.filter(~(gap <= slip).any().over("instrument", "kind"))
        pairs = new.sort("ex_date").join_asof(
            stored.join(current, _KEY, "anti").with_columns(stored_date="ex_date").sort("ex_date"),
            on="ex_date",
            by=["instrument", "kind"],
            strategy="nearest",
            tolerance=f"{_HALF_A_QUARTER}d",
            suffix="_stored",
            check_sortedness=False,
        )
        one_vendors_bars = pl.col("vendor").eq_missing(pl.col("vendor_stored")) & (
            pl.col("came_with") == pl.col("came_with_stored")
        )
        # A vendor's prices show each of its splits, and a dated download answers for its own days.
        is_dated = options.adjusted_to is not None and not options.synced
        is_vouched = (one_vendors_bars & (~is_dividend | is_dated)).fill_null(False)
        is_close = (day - pl.col("stored_date")).abs() <= slip
        # An older download that lacks a stored action may have it on another day, however far off.
        is_lacked = pl.col("is_newer").is_not_null()
        pays_daily = is_dividend & (pl.col("close_stored") * _DAILY_YIELD > amount)
        pays_daily &= pl.col("came_with").is_not_null()
        # So may a list that passes over a stored action, as one of pay dates does.
        is_passed = pl.col("stored_date").is_between("first_listed", "last_listed")
        is_passed = is_passed.any().over(listing) & pl.col("stored_date").is_not_null()
        is_doubted = ((is_close | is_passed) & ~is_vouched) | is_lacked
        pairs = pairs.filter(is_doubted, ~pays_daily.fill_null(False))
        if len(pairs):
            is_rounded = is_dividend & near(amount, pl.col("amount_stored"), _ROUNDED_AT_MOST)
            pairs = with_agreement(self._state, pairs).filter(pl.col("agree") | is_rounded)
        # Stored prices that hold the one would be rescaled by the other too, whichever is fixed.
        is_held = one_vendors_bars & (self._unit.labels.basis == "all" and not options.synced)
        return pairs.with_columns(is_held=is_held)

    def apply(self, pending: Transaction) -> list[str]:
        """Withdraw what the unit no longer lists, and store what it does. Gives notes."""

        def noted(actions: pl.DataFrame, what: str) -> list[str]:
            shown = pending.state.instruments.show_tickers(actions.head(_NOTES), "instrument")
            return [f"{name}'s {kind} of {day} {what}" for name, day, kind in shown[_KEY].rows()]

        notes = []
        if len(gone := self._unlisted.filter("is_newer").sort(_KEY)):
            kept = pending.state.frame("actions").join(gone, _KEY, "anti", maintain_order="left")
            pending.put("actions", kept)
            pending.upsert("withdrawn_actions", gone.select(*_KEY, until=_as_day("last")), _KEY)
            notes += noted(gone, "is no longer listed")
        if self._current is not None and len(self._current):
            notes += add_actions(pending, self._unit, self._current)
        if self._outdated is not None:
            notes += noted(self._outdated, "is left out, since a newer download withdrew it")
        return notes

    @cached_property
    def _outdated(self) -> pl.DataFrame | None:
        """The reports of actions that a download as new as theirs, or newer, has withdrawn."""
        withdrawn = self._state.frame("withdrawn_actions")
        if self._reports is None or not self._revises or withdrawn.is_empty():
            return None
        both = self._reports.join(withdrawn, _KEY).join(self._spans, _INPUT)
        both = both.filter(~pl.col("instrument").is_in(self._unit.replacing))
        return both.filter(_as_day("last") <= pl.col("until")).join(
            self._state.frame("actions"), _KEY, "anti"
        )

    @cached_property
    def _current(self) -> pl.DataFrame | None:
        if self._reports is None or self._outdated is None:
            return self._reports
        return self._reports.join(self._outdated, [SOURCE, *_KEY], "anti", maintain_order="left")

    @cached_property
    def _unlisted(self) -> pl.DataFrame:
        """The actions that came with earlier bars of this vendor, and that an input's bar lacks.

        `is_newer` is whether that input reaches the last stored bar, and so withdraws them.
        """
        state, unit = self._state, self._unit
        none = pl.DataFrame(
            schema={**state.frame("actions").select(_KEY).schema, "is_newer": pl.Boolean}
        )
        if not self._revises or unit.rows is None or _DAILY not in state.shapes:
            return none
        stored = state.frame("actions").filter(
            pl.col("came_with") == _DAILY.table,
            pl.col("vendor").eq_missing(pl.lit(unit.labels.vendor, pl.String)),
            pl.col("fixed").ne_missing(True),
            pl.col("kind") != "factor",
        )
        spans = self._spans.filter(pl.col(SOURCE).is_in(list(unit.lists_actions)))
        if self._outdated is not None:
            spans = spans.join(self._outdated, _INPUT, "anti")
        # Some files show a split only as a change from the row before, so never on their first day.
        first = pl.col("first") + (pl.col("kind") == "split")
        listed = stored.clear() if self._reports is None else self._reports
        unlisted = (
            stored.join(spans, "instrument")
            .filter(pl.col("ex_date").cast(pl.Int64).is_between(first, "last"))
            .join(listed, _KEY, "anti")
        )
        if not unit.labels.vendor:  # an unknown source may have no column for that kind of action
            unlisted = unlisted.join(listed, ["instrument", "kind"], "semi")
        if unlisted.is_empty():
            return none
        bars = pl.concat(
            unit.rows.take(day, day + 1).select(
                instrument=pl.col("symbol").cast(pl.String), ex_date="time"
            )
            for day in set(unlisted["ex_date"].to_physical())
        )
        ends = state.extents(_DAILY, sorted(set(unlisted["instrument"])))
        return (
            unlisted.join(bars, ["instrument", "ex_date"], "semi")
            .join(ends.select("instrument", end="last"), "instrument")
            .select(*_KEY, "last", is_newer=pl.col("last") >= pl.col("end"))
        )


def _as_day(stamp: str) -> pl.Expr:
    return pl.col(stamp).cast(pl.Int32).cast(pl.Date)
