"""Storing actions, by one rule for files, frames and syncs, so that none counts twice."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

import polars as pl

from tickloft.errors import ConflictError, InputError, UsageError
from tickloft.kernels.disputes import SAME, near, slipped_splits
from tickloft.market.actions import NO_ACTION, changes_nothing
from tickloft.market.intervals import DAY
from tickloft.market.schema import WRITE, Shape
from tickloft.sources.feed import SOURCE
from tickloft.store.lookups.exchange_rates import in_price_currency
from tickloft.store.state import State
from tickloft.store.transaction import Transaction
from tickloft.write.adjusted.proofs import runs_of
from tickloft.write.adjusted.stored import DAY_STATED, LAST, SYNC
from tickloft.write.identity.checks import Labels
from tickloft.write.unit import Unit

_KEY = ["instrument", "ex_date", "kind"]
_DAILY = Shape.bars(DAY)
_SAME_WHEN_CONVERTED = 5e-3  # a split-adjusted dividend has few digits left
_NOTES = 10
# What a source may say of an action, beside its amount.
_STATED = {
    **dict.fromkeys(["currency", "details", "basis"], pl.String()),
    "close": pl.Float64(),
    "fixed": pl.Boolean(),
}
# Stores of format 1 record an action's vendor only as a WRITE that is the checksum of its name.
_FIRST_VENDORS = {zlib.crc32(name.encode()): name for name in ("tiingo", "fmp", "finnhub")}

_AMOUNT, _KIND = pl.col("amount"), pl.col("kind")
_IS_DIVIDEND = _KIND == "dividend"


def stored_actions(state: State) -> pl.DataFrame:
    """The table `actions`, with the vendor also of those that an older release stored."""
    by_write = pl.col(WRITE).replace_strict(_FIRST_VENDORS, default=None, return_dtype=pl.String)
    return state.frame("actions").with_columns(pl.col("vendor").fill_null(by_write))


def one_per_row(actions: pl.DataFrame, source: str) -> pl.DataFrame:
    """One row for each action, with its `kind` and `amount`.

    A split of one or zero, and a dividend of zero, are how files say that there is none.
    """
    kinds = [kind for kind in NO_ACTION if kind in actions.columns]
    stated = [
        (pl.col(name) if name in actions.columns else pl.lit(None)).cast(kind).alias(name)
        for name, kind in _STATED.items()
    ]
    rows = actions.with_columns(
        *stated, pl.col("symbol").cast(pl.String), pl.col(kinds).cast(float)
    )
    index = ["symbol", "ex_date", source, *_STATED]
    rows = rows.unpivot(kinds, index=index, variable_name="kind", value_name="amount")
    rows = rows.filter(
        ((_AMOUNT != 0) & ~changes_nothing()) | (pl.col("fixed") & _AMOUNT.is_not_null())
    )
    rows = rows.with_columns(currency=pl.when(_IS_DIVIDEND).then("currency"))
    return rows.unique(maintain_order=True).rename({"symbol": "instrument"})


def faulty_actions(actions: pl.DataFrame, names: list[str]) -> dict[int, Exception]:
    """The inputs whose actions cannot be stored, by index into `names`."""
    rows = one_per_row(actions, SOURCE).select(*_KEY, SOURCE, "amount").unique(maintain_order=True)
    twice = ~_IS_DIVIDEND & (pl.len().over(*_KEY, SOURCE) > 1)
    failures: dict[int, Exception] = {}
    for symbol, day, kind, source, amount in rows.filter(twice).rows():
        message = f"gives {symbol} a {kind} of {amount:g} and another on {day}; keep one"
        failures[source] = InputError(f"{names[source]}: {message}")
    for symbol, day, kind, source, amount in rows.filter(
        ~_AMOUNT.is_finite() | (_AMOUNT < 0)
    ).rows():
        message = f"gives {symbol} a {kind} of {amount:g} on {day}; it must be above zero"
        failures[source] = InputError(f"{names[source]}: {message}")
    return failures


def action_conflicts(state: State, unit: Unit) -> dict[int, Exception]:
    """The inputs with a dividend in a currency that has no stored rate, or in a doubtful unit."""
    actions, names, labels = unit.actions, unit.write.names, unit.labels
    failures: dict[int, Exception] = {}
    if actions is None:
        return failures
    # Bars show the unit of the dividends beside them, and a sync brings the splits as well.
    if labels.basis in ("splits", "all") and not (labels.came_with or unit.write.options.synced):
        failures |= _across_unknown_splits(state, one_per_row(actions, SOURCE), names)
    if "currency" not in actions.columns:
        return failures
    for (source,), rows in one_per_row(actions, SOURCE).partition_by(SOURCE, as_dict=True).items():
        try:
            in_price_currency(state, rows)
        except UsageError as error:
            failures[source] = InputError(f"{names[source]}: {error}")
    return failures


def _across_unknown_splits(
    state: State, reports: pl.DataFrame, names: Sequence[str]
) -> dict[int, Exception]:
    """The inputs whose split-adjusted dividend is the stored one times a split that is not known.

    Such a report may be a correction, or may have been published on the other side of a split.
    """
    stored = state.frame("actions")
    both = (
        reports.filter(_IS_DIVIDEND, pl.col("close").is_null(), pl.col("fixed").ne_missing(True))
        .group_by(*_KEY, SOURCE)
        .agg(_AMOUNT.sum())
        .join(stored.filter(pl.col("fixed").ne_missing(True), basis="splits"), _KEY)
    )
    amounts = _AMOUNT, pl.col("amount_right")
    times = pl.max_horizontal(amounts) / pl.min_horizontal(amounts)
    is_split = near(times, times.round(), _SAME_WHEN_CONVERTED) & (times > 1.5)
    both = both.with_columns(times=times).filter(is_split | near(times, pl.lit(1.5), SAME))
    splits = pl.concat(rows.select(*_KEY, "amount") for rows in (stored, reports))
    splits = splits.filter(kind="split").unique(_KEY, keep="last").sort("ex_date")
    failures: dict[int, Exception] = {}
    for row in both.sort(_KEY).iter_rows(named=True):
        later = splits.filter(pl.col("ex_date") > row["ex_date"], instrument=row["instrument"])
        runs = runs_of(later["amount"].to_list())
        if all(abs(max(run, 1 / run) / row["times"] - 1) > _SAME_WHEN_CONVERTED for run in runs):
            failures[row[SOURCE]] = ConflictError(
                f"{names[row[SOURCE]]}: gives {state.instruments.symbol_of(row['instrument'])} a "
                f"dividend of {row['amount']:g} on {row['ex_date']}, but {row['amount_right']:g} "
                "is stored, as if only one were adjusted for a split; write that split first, or "
                "use `fix` to correct the dividend"
            )
    return failures


def reports_of(actions: pl.DataFrame, labels: Labels, by: str) -> pl.DataFrame:
    """One row like those of `actions` for each action of each input, which `by` numbers."""
    unit = pl.lit("splits" if labels.basis in ("splits", "all") else "raw")
    return (
        actions.group_by(*_KEY, by, maintain_order=True)
        .agg(
            # The dividends of one day add up.
            pl.when(_IS_DIVIDEND.first()).then(_AMOUNT.sum()).otherwise(_AMOUNT.first()),
            pl.col(*_STATED).drop_nulls().first(),
        )
        .with_columns(
            basis=pl.when(_IS_DIVIDEND).then(pl.coalesce("basis", unit)).otherwise(pl.lit("raw")),
            fixed=pl.col("fixed").fill_null(False),
            vendor=pl.lit(labels.vendor, pl.String),
            came_with=pl.lit(labels.came_with, pl.String),
        )
    )


def add_actions(pending: Transaction, unit: Unit, actions: pl.DataFrame) -> list[str]:
    """Store a unit's actions, given as `one_per_row` has them. Gives notes.

    A report that agrees with the stored action changes nothing, unless it settles the unit of a
    dividend. One that disagrees is noted and replaces it, unless that was fixed, or is another
    vendor's and this one does not supply the daily bars.
    """
    shown = {at: unit.write.names[at] for at in actions[SOURCE].unique()}
    rows = reports_of(in_price_currency(pending.state, actions), unit.labels, SOURCE)
    rows = rows.with_columns(
        unit.write.ids,
        source=pl.col(SOURCE).replace_strict(shown, default=None, return_dtype=pl.String),
        adjusted_to=pl.when(basis="splits").then(_adjusted_to(pending.state, unit)),
    )
    rows = _with_closes(pending.state, rows.drop(SOURCE), unit.labels)
    turn = pl.int_range(pl.len()).over(_KEY)
    notes: list[str] = []
    for kind in NO_ACTION:  # splits go first, since dividends are compared through them
        reports = rows.filter(kind == _KIND).sort(WRITE).with_columns(turn=turn)
        for part in reports.sort("turn").partition_by("turn", include_key=False):
            notes += _merge(pending, part)
    close_by = slipped_splits(rows, pending.state.frame("actions"))
    for symbol, first, last in pending.state.instruments.show_tickers(
        close_by, "instrument"
    ).rows():
        notes.append(f"{symbol} has equal splits on {first} and {last}, and both count")
    if len(notes) > _NOTES:
        notes[_NOTES:] = [f"sources disagree on {len(notes) - _NOTES:,} more actions"]
    return notes


def _adjusted_to(state: State, unit: Unit) -> pl.Expr:
    """The last day whose splits a unit's dividends can hold: today, unless an earlier is known."""
    stated = unit.write.options.adjusted_to
    latest = pl.lit(stated if isinstance(stated, date) else datetime.now(UTC).date())
    dated = state.series(unit.shape).filter(pl.col("adjusted_by").is_in([DAY_STATED, SYNC, LAST]))
    if not unit.labels.came_with or dated.is_empty():
        return latest
    days = dated["instrument"], dated["adjusted_to"]
    return pl.col("instrument").replace_strict(*days, default=latest, return_dtype=pl.Date)


def count_changed(actions: pl.DataFrame, before: State, after: State) -> int:
    """How many of the rows given to `add_actions` added or changed an action."""
    changed = after.frame("actions").join(before.frame("actions"), [*_KEY, WRITE], "anti")
    days = changed.select("ex_date", symbol="instrument").unique()
    return len(actions.cast({"symbol": pl.String}).join(days, days.columns, "semi"))


def _with_closes(state: State, rows: pl.DataFrame, labels: Labels) -> pl.DataFrame:
    """Give dividends their day's close, where the daily series is known to be in their unit."""
    alike = state.series(_DAILY)
    if labels.came_with != _DAILY.table:
        alike = alike.filter(pl.col("basis") == pl.lit(labels.basis, pl.String))
    wanted = rows.filter(_IS_DIVIDEND).join(alike, "instrument", "semi")
    if labels.basis == "all" or wanted.is_empty():
        return rows
    table, days = state.table(_DAILY.table), wanted["ex_date"].to_physical().to_numpy()
    bars = table.scan(int(days.min()), int(days.max()) + 1, sorted(set(wanted["instrument"])))
    bars = bars.select(found="close", instrument="symbol", ex_date="time")
    closes = table.collect(
        bars.join(wanted.lazy().select(_KEY).unique(), ["instrument", "ex_date"])
    )
    return rows.join(closes, _KEY, "left").with_columns(pl.coalesce("close", "found")).drop("found")


def with_agreement(state: State, both: pl.DataFrame) -> pl.DataFrame:
    """Reports beside stored actions, with whether the two `agree` once they are in one unit."""
    amount, known = _AMOUNT, pl.col("amount_stored")
    as_paid = (pl.col("basis") == "raw") & (pl.col("basis_stored") == "raw")
    both = both.with_row_index()

    # A split-adjusted amount holds the splits up to the day on which it was published.
    splits = state.frame("actions").filter(_KIND == "split")
    splits = splits.select("instrument", split_day="ex_date", split="amount")
    later = both.join(splits, "instrument").filter(pl.col("split_day") > pl.col("ex_date"))
    held = pl.col("split").cum_prod().over("index", order_by="split_day")
    converts = later.filter(
        (near(amount * held, known, _SAME_WHEN_CONVERTED) & (pl.col("basis") != "raw"))
        | (near(amount, known * held, _SAME_WHEN_CONVERTED) & (pl.col("basis_stored") != "raw"))
    )
    yields = amount / pl.col("close"), known / pl.col("close_stored")
    roughly = pl.any_horizontal(
        pl.col("index").is_in(converts["index"].implode()),
        near(amount, known, _SAME_WHEN_CONVERTED),
        near(*yields, _SAME_WHEN_CONVERTED).fill_null(False),
    )
    return both.with_columns(
        agree=pl.when(as_paid).then(near(amount, known, SAME)).otherwise(roughly)
    )


def _merge(pending: Transaction, reports: pl.DataFrame) -> list[str]:
    """Store the reports that are new or that win. Gives notes on disagreements."""
    stored = stored_actions(pending.state)
    new = reports.join(stored, _KEY, "anti")
    both = reports.join(stored, _KEY, suffix="_stored")
    alike = pl.col("basis") == pl.col("basis_stored")
    both = both.filter(~(alike & near(_AMOUNT, pl.col("amount_stored"), SAME)))
    if both.is_empty():
        pending.upsert("actions", new.sort(_KEY), _KEY)
        return []
    # Only the vendor of the daily bars overrules another, or two would take turns every night.
    homes = pending.state.series(_DAILY).select("instrument", home="vendor")
    vendor = pl.col("vendor")
    outranked = (vendor != pl.col("vendor_stored")) & vendor.ne_missing(pl.col("home"))
    fixed = pl.col("fixed_stored").fill_null(False) & ~pl.col("fixed")
    both = with_agreement(pending.state, both.join(homes, "instrument", "left"))
    both = both.with_columns(wins=pl.col("fixed") | (~fixed & ~outranked.fill_null(False)))
    certainty, stored_certainty = (
        2 * pl.col(f"close{side}").is_not_null() + (pl.col(f"basis{side}") == "raw")
        for side in ("", "_stored")
    )
    settles = (certainty > stored_certainty) | (stored_certainty == 0)
    # The close that a dividend was paid on does not change with its amount.
    as_paid = pl.when(alike & (pl.col("basis") == "raw")).then("close_stored")
    replacing = both.filter("wins", ~pl.col("agree") | settles).with_columns(
        close=pl.coalesce("close", as_paid)
    )
    pending.upsert("actions", pl.concat([new, replacing.select(new.columns)]).sort(_KEY), _KEY)
    # A vendor that revises its own report disputes nobody.
    revised = (vendor == pl.col("vendor_stored")).fill_null(False)
    overruled = replacing.filter(~pl.col("agree"), ~revised)
    pending.upsert("actions", overruled.select(*_KEY, disputed="amount_stored"), _KEY)
    disputed = pending.state.instruments.show_tickers(both.filter(~pl.col("agree")), "instrument")
    return [_disagreement(row) for row in disputed.sort(_KEY).iter_rows(named=True)]


def _disagreement(row: dict[str, Any]) -> str:
    new, old = (
        f"{row[f'amount{side}']:g}" + (" (split-adjusted)" if row[f"basis{side}"] != "raw" else "")
        for side in ("", "_stored")
    )
    keeper = "the fixed" if row["fixed_stored"] else f"{row['vendor_stored']}'s"
    outcome = f"it replaces the stored {old}" if row["wins"] else f"{keeper} {old} stays"
    return (
        f"sources disagree on {row['instrument']}'s {row['kind']} of {row['ex_date']}: "
        f"this one gives {new}, and {outcome}"
    )
