"""Storing splits and dividends, so that no two sources make one count twice."""

from __future__ import annotations

from typing import Any

import polars as pl

from tickloft.errors import InputError
from tickloft.kernels.disputes import SAME, near, slipped_splits
from tickloft.market.intervals import DAY
from tickloft.market.schema import WRITE, Shape
from tickloft.sources.feed import SOURCE
from tickloft.store.state import State
from tickloft.store.transaction import Transaction
from tickloft.write.checks import Labels

_KEY = ["instrument", "ex_date", "kind"]
_SAME_WHEN_CONVERTED = 5e-3  # a split-adjusted dividend has few digits left
_NOTES = 10

_AMOUNT, _IS_SPLIT = pl.col("amount"), pl.col("kind") == "split"


def _one_per_row(actions: pl.DataFrame, source: str) -> pl.DataFrame:
    """A split of one or zero, and a dividend of zero, are how files say that there is none."""
    rows = actions.cast({"symbol": pl.String}).unpivot(
        ["split", "dividend"],
        index=["symbol", "ex_date", source],
        variable_name="kind",
        value_name="amount",
    )
    return rows.filter(_AMOUNT != 0, ~_IS_SPLIT | (_AMOUNT != 1)).unique(maintain_order=True)


def faulty_actions(actions: pl.DataFrame, names: list[str]) -> dict[int, Exception]:
    """The inputs whose actions cannot be stored, by index into `names`."""
    rows = _one_per_row(actions, SOURCE)
    impossible = ~_AMOUNT.is_finite() | (_AMOUNT < 0)
    twice = pl.len().over("symbol", "ex_date", SOURCE, "kind") > 1
    failures: dict[int, Exception] = {}
    for symbol, day, source, kind, amount in rows.filter(twice).rows():
        fix = "add up the dividends of one day" if kind == "dividend" else "keep one"
        message = f"gives {symbol} a {kind} of {amount:g} and another on {day}; {fix}"
        failures[source] = InputError(f"{names[source]}: {message}")
    for symbol, day, source, kind, amount in rows.filter(impossible).rows():
        message = f"gives {symbol} a {kind} of {amount:g} on {day}; it must be above zero"
        failures[source] = InputError(f"{names[source]}: {message}")
    return failures


def add_actions(pending: Transaction, actions: pl.DataFrame, labels: Labels) -> list[str]:
    """Takes symbol (a key), ex_date, split, dividend and WRITE. Gives notes for the user.

    A report that agrees with the stored action changes nothing, unless it settles the unit of a
    dividend. One that disagrees replaces it, unless it was fixed, and is noted.
    """
    adjusted = labels.basis in ("splits", "all")
    rows = _one_per_row(actions, WRITE).rename({"symbol": "instrument"})
    basis = (
        pl.when(_IS_SPLIT).then(pl.lit("raw")).otherwise(pl.lit("splits" if adjusted else "raw"))
    )
    rows = _with_closes(pending.state, rows.with_columns(basis=basis, fixed=False), labels)
    turn = pl.int_range(pl.len()).over(_KEY)
    notes = []
    # Splits go first, since dividends are compared through them.
    for kind in ("split", "dividend"):
        reports = rows.filter(pl.col("kind") == kind).sort(WRITE).with_columns(turn=turn)
        for part in reports.sort("turn").partition_by("turn", include_key=False):
            notes += _merge(pending, part)
    notes += _slipped_splits(pending.state, rows)
    if len(notes) > _NOTES:
        notes[_NOTES:] = [f"sources disagree on {len(notes) - _NOTES:,} more actions"]
    return notes


def count_changed(actions: pl.DataFrame, before: State, after: State) -> int:
    """How many of the rows given to `add_actions` added or changed an action."""
    changed = after.frame("actions").join(before.frame("actions"), [*_KEY, WRITE], "anti")
    days = changed.select("ex_date", symbol="instrument").unique()
    return len(days.join(actions.cast({"symbol": pl.String}), days.columns, "semi"))


def _with_closes(state: State, rows: pl.DataFrame, labels: Labels) -> pl.DataFrame:
    """Give dividends their day's close, where the daily series is known to be in their unit."""
    daily = Shape.bars(DAY)
    alike = state.series(daily).filter(pl.col("basis") == pl.lit(labels.basis, pl.String))
    wanted = rows.filter(~_IS_SPLIT).join(alike, "instrument", "semi")
    if labels.basis == "all" or wanted.is_empty():
        return rows.with_columns(close=pl.lit(None, pl.Float64))
    table, days = state.table(daily.table), wanted["ex_date"].to_physical().to_numpy()
    bars = table.scan(int(days.min()), int(days.max()) + 1, sorted(set(wanted["instrument"])))
    bars = bars.select("close", instrument="symbol", ex_date="time")
    closes = table.collect(
        bars.join(wanted.lazy().select(_KEY).unique(), ["instrument", "ex_date"])
    )
    return rows.join(closes, _KEY, "left")


def _merge(pending: Transaction, reports: pl.DataFrame) -> list[str]:
    stored = pending.state.frame("actions")
    both = reports.join(stored, _KEY, suffix="_stored")
    amount, known = _AMOUNT, pl.col("amount_stored")
    alike = pl.col("basis") == pl.col("basis_stored")
    both = both.filter(~(alike & near(amount, known, SAME))).with_row_index()

    # A split-adjusted amount holds the splits up to the day on which it was published.
    splits = stored.filter(_IS_SPLIT).select("instrument", split_day="ex_date", split="amount")
    later = both.join(splits, "instrument").filter(pl.col("split_day") > pl.col("ex_date"))
    held = pl.col("split").cum_prod().over("index", order_by="split_day")
    converts = later.filter(
        (near(amount * held, known, _SAME_WHEN_CONVERTED) & (pl.col("basis") != "raw"))
        | (near(amount, known * held, _SAME_WHEN_CONVERTED) & (pl.col("basis_stored") != "raw"))
    )
    yields = amount / pl.col("close"), known / pl.col("close_stored")
    agree = pl.any_horizontal(
        pl.col("index").is_in(converts["index"].implode()),
        near(amount, known, _SAME_WHEN_CONVERTED),
        near(*yields, _SAME_WHEN_CONVERTED).fill_null(False),
    ) & ~(alike & (pl.col("basis") == "raw"))

    certainty, stored_certainty = (
        2 * pl.col(f"close{side}").is_not_null() + (pl.col(f"basis{side}") == "raw")
        for side in ("", "_stored")
    )
    settles = (certainty > stored_certainty) | (stored_certainty == 0)
    both = both.with_columns(agree=agree, fixed_stored=pl.col("fixed_stored").fill_null(False))
    replacing = both.filter(~pl.col("fixed_stored"), ~pl.col("agree") | settles)
    new = reports.join(stored, _KEY, "anti")
    pending.upsert("actions", pl.concat([new, replacing.select(new.columns)]).sort(_KEY), _KEY)
    # A vendor that revises its own report writes under the same id, and disputes nobody.
    overruled = replacing.filter(~pl.col("agree"), pl.col(WRITE) != pl.col(f"{WRITE}_stored"))
    if len(overruled):
        pending.upsert("actions", overruled.select(*_KEY, disputed="amount_stored"), _KEY)
    disputed = pending.state.instruments.show_tickers(both.filter(~pl.col("agree")), "instrument")
    return [_disagreement(row) for row in disputed.sort(_KEY).iter_rows(named=True)]


def _disagreement(row: dict[str, Any]) -> str:
    new, old = (
        f"{row[f'amount{side}']:g}" + (" (split-adjusted)" if row[f"basis{side}"] != "raw" else "")
        for side in ("", "_stored")
    )
    outcome = f"the fixed {old} stays" if row["fixed_stored"] else f"it replaces the stored {old}"
    return (
        f"sources disagree on {row['instrument']}'s {row['kind']} of {row['ex_date']}: "
        f"this one gives {new}, and {outcome}"
    )


def _slipped_splits(state: State, reports: pl.DataFrame) -> list[str]:
    pairs = slipped_splits(reports, state.frame("actions"))
    return [
        f"sources disagree on the day of {symbol}'s split, {first} or {last}; fix the wrong one"
        for symbol, first, last in state.instruments.show_tickers(pairs, "instrument").rows()
    ]
