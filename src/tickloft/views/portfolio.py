"""Valuing holdings: one by one, as a total in one currency, and over time."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Generic, NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.market.currencies import checked_currency, major_unit
from tickloft.market.days import day_from_number
from tickloft.market.futures import RollRule
from tickloft.market.intervals import DAY, DAY_NS
from tickloft.read.bars.reader import bar_query
from tickloft.read.frames import Frame
from tickloft.read.selection import Selection
from tickloft.store.catalog.removals import REMOVED
from tickloft.store.lookups.exchange_rates import exchange_rates
from tickloft.store.lookups.identities import identities
from tickloft.store.state import State
from tickloft.views.latest import IS_DAILY_CHANGE, latest_days, percent_change
from tickloft.views.spans import with_spans
from tickloft.views.zoom import day_before_last


class Holding(NamedTuple):
    instrument: str  # its identity, which neither a rename nor a delete gives to another company
    shares: float
    stated: str | None = None  # the currency of its prices, where the store has none
    counted_on: date | None = None  # later splits multiply the shares


_HELD = {
    "identity": pl.String(),
    "shares": pl.Float64(),
    "stated": pl.String(),
    "counted_on": pl.Date(),
}
_HISTORY = {"time": pl.Date(), "value": pl.Float64(), "change_percent": pl.Float64()}
_COLUMNS = (
    *("instrument", "symbol", "name", "shares", "counted_on", "split", "size", "time", "previous"),
    *("status", "close", "unfinished", "currency", "counted_in", "value", "weight", "gain"),
    *("change_percent", "note", "was", "successor"),
)


@dataclass
class Portfolio(Generic[Frame]):
    """What some holdings are worth, now and over time."""

    # Row for row with the holdings. `value` and the day's `gain` are in the currency `counted_in`.
    holdings: Frame
    history: Frame  # time, value in `currency`, and its `change_percent` since the first day
    subtotals: Frame  # currency, value and gain of the holdings that are counted in it
    currency: str | None = None  # of the total, the gain and the history
    total: float | None = None
    gain: float | None = None  # of the total with its dividends, from the day `since` to `day`
    day: date | None = None
    since: date | None = None
    notes: list[str] = field(default_factory=list)


def value_portfolio(
    everything: Selection,
    holdings: Sequence[Holding],
    currency: str | None,
    last: str | None = None,
) -> Portfolio[pl.DataFrame]:
    """Without `currency`, the total is in the one that most of the holdings are counted in."""
    if last:
        day_before_last(0, last)  # a malformed length is an error, not a note on the history
    rows = _valued(everything, holdings)
    counted = rows.drop_nulls(["value", "counted_in"])
    subtotals = counted.group_by(currency="counted_in").agg(
        pl.sum("value"), pl.when(pl.count("gain") > 0).then(pl.sum("gain"))
    )
    no_history = pl.DataFrame(schema=_HISTORY)
    found = Portfolio(rows.select(_COLUMNS), no_history, subtotals.sort("currency"))
    if counted.is_empty():
        return found
    usual = counted["counted_in"].mode().sort()[0]
    found.currency = target = major_unit(checked_currency(currency))[0] if currency else str(usual)
    if len(counted) < len(rows):
        left_out = rows.filter(pl.col("value").is_null() | pl.col("counted_in").is_null())
        names = ", ".join(left_out.select(pl.coalesce("symbol", "was", "instrument")).to_series())
        found.notes.append(f"Left out of the total, for want of a price or a currency: {names}.")
    # Rates are those of the store's newest day, so no holding's worth depends on the others.
    state, newest = everything.state, with_spans(everything.state)["newest"][0]
    if (rated := _last_with_rates(state, counted, target, newest)) < newest:
        found.notes.append("The rates are the last stored, which end long before other prices do.")
        newest = rated
    with _noting_refusal(found.notes):
        found.total = _converted(state, counted, pl.col("value"), newest, target)
        days = _last_days(state, counted, newest, target)
        with _noting_refusal(found.notes):
            found.history = _history(everything, counted, target, days, last, found.notes)
        if len(days) > 1:
            since, day = days[-2:].tolist()
            found.since, found.day = day_from_number(since), day_from_number(day)
            on_day = pl.when(pl.col("time") == found.day)
            paid = on_day.then(pl.col("gain") - pl.col("step")).fill_null(0)
            moved = on_day.then("gain").fill_null(0) - paid
            before = _converted(state, counted, pl.col("value") - moved, since, target)
            if counted["gain"].count() or (counted["time"] < found.day).all():
                found.gain = found.total - before + _converted(state, counted, paid, day, target)
    return found


def _last_days(state: State, counted: pl.DataFrame, newest: int, currency: str) -> np.ndarray:
    """The days of each holding's last two closes, and the later days on which a rate moved."""
    priced = pl.concat([counted["time"], counted["previous"]]).drop_nulls().cast(pl.Int64)
    days = np.unique(priced.to_numpy())
    if not len(days):
        return days
    later = np.arange(days[-1], newest + 1)
    later = later[_first_with_rates(state, counted, currency, later) :]
    for source in counted["counted_in"].unique():
        days = np.union1d(days, later[1:][np.diff(_rates(state, source, currency, later)) != 0])
    return days


@contextmanager
def _noting_refusal(notes: list[str]) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        notes.append(error.message)


def _converted(state: State, rows: pl.DataFrame, amount: pl.Expr, day: int, to: str) -> float:
    """The sum of each row's amount, at the rates of one day."""
    sums = rows.group_by("counted_in").agg(amount.sum()).sort("counted_in")
    return sum(
        float(own * _rates(state, code, to, np.array([day]))[0]) for code, own in sums.rows()
    )


def _identified(state: State, holdings: Sequence[Holding]) -> pl.DataFrame:
    """The holdings with today's `symbol`, or else with the one that it `was` when deleted.

    `successor` is the identity of an instrument that has that symbol now. Only the holder can say
    whether it is the same company.
    """
    known, removed = identities(state), state.frame(REMOVED)
    joins = dict(removed.select("identity", "joined_to").drop_nulls().rows())

    def followed(identity: str) -> str:
        return followed(joins[identity]) if identity in joins else identity

    rows = [tuple(one._replace(instrument=followed(one.instrument))) for one in holdings]
    held = pl.DataFrame(rows, _HELD, orient="row")
    for facts, by in [
        (known, "identity"),
        (state.instruments.frame.select("instrument", "multiplier"), "instrument"),
        (removed.select("identity", was="symbol"), "identity"),
        (known.select(was="symbol", successor="identity"), "was"),
    ]:
        held = held.join(facts, by, "left", maintain_order="left")
    return held


def _valued(everything: Selection, holdings: Sequence[Holding]) -> pl.DataFrame:
    held = _identified(everything.state, holdings)
    symbols = held["symbol"].drop_nulls().unique().sort().to_list()
    latest = latest_days(everything._replace(symbols=symbols), "all", None, as_stored=True)
    # The move of the price alone. The rest of the day's return was paid out.
    steps = latest_days(everything._replace(symbols=symbols), "splits", None, as_stored=True)
    latest = latest.join(steps.select("symbol", step="change"), "symbol", "left")
    step = pl.when(pl.col("contract").is_null()).then("step").fill_null(pl.col("change"))
    earned = pl.when(step != pl.col("change")).then(
        (pl.col("close") - step) * pl.col("change_percent") / 100
    )
    rows = _after_splits(
        everything.state, held.join(latest, "symbol", "left", maintain_order="left")
    )
    codes = rows.select(pl.coalesce("currency", "stated")).to_series()
    units = [major_unit(code) if code else (None, 1) for code in codes]
    per_major = pl.Series([size for _, size in units], dtype=pl.Int64)
    per_share = pl.col("multiplier").fill_null(1) / per_major
    gone, value = pl.col("symbol").is_null(), pl.col("value")
    # A market that was shut on the last day adds nothing to that day's gain.
    on_last_day = pl.col("time") == pl.col("time").filter(pl.col("counted_in").is_not_null()).max()
    # While one holding is current on that day, all that closed on it count, as they do in the line.
    current = pl.col("status").is_null()
    moved = IS_DAILY_CHANGE & (current | (on_last_day & (current & on_last_day).any()))
    long = pl.when(value > 0, pl.col("counted_in").is_not_null()).then(value)
    absent = [
        f"{name} is made of several contracts. Add the one that you hold."
        if RollRule.of(name)
        else "It is not in this store."
        for name in rows["identity"]
    ]
    return (
        rows.with_columns(
            instrument="identity",
            counted_in=pl.Series([major for major, _ in units], dtype=pl.String),
            size=pl.col("shares") * per_share / pl.col("unpriced_split").fill_null(1),
            status=pl.when(gone).then(pl.lit("gone")).otherwise("status"),
            note=pl.when(gone)
            .then(pl.coalesce(pl.col("was") + " was deleted.", pl.Series(absent, dtype=pl.String)))
            .otherwise("note"),
        )
        .with_columns(
            pl.when(moved).then("change_percent"),
            value=pl.col("size") * pl.col("close"),
            gain=pl.when(moved, on_last_day).then(pl.col("size") * pl.coalesce(earned, "change")),
            step=pl.col("size") * step,
        )
        .with_columns(weight=100 * long / long.sum().over("counted_in"))
    )


def _after_splits(state: State, rows: pl.DataFrame) -> pl.DataFrame:
    """All counts as of one day, the new `counted_on`, so that they can be added up and edited.

    `split` is the ratio that a count was multiplied by. `unpriced_split` is that of the splits
    which the count includes, but the last price does not.
    """
    today = max([datetime.now(UTC).date(), *rows["counted_on"].drop_nulls()])
    rows, day, ratio = rows.with_row_index(), pl.col("ex_date"), pl.col("amount")
    later = day > pl.coalesce("counted_on", "time")
    splits = state.frame("actions").filter(kind="split").select("instrument", "ex_date", "amount")
    ratios = (
        rows.join(splits, "instrument")
        .filter(day <= pl.max_horizontal("time", today))
        .group_by("index")
        .agg(
            split=pl.when(later.any()).then(ratio.filter(later).product()),
            unpriced_split=ratio.filter(day > pl.col("time")).product(),
        )
    )
    return rows.join(ratios, "index", "left", maintain_order="left").with_columns(
        shares=pl.col("shares") * pl.col("split").fill_null(1),
        counted_on=pl.max_horizontal("time", today),
    )


def _rates(state: State, source: str, target: str, days: np.ndarray) -> np.ndarray:
    """The last rates known by the end of these UTC days."""
    return exchange_rates(state, source, target, (days + 1) * DAY_NS, "the portfolio")


def _has_rates(state: State, counted: pl.DataFrame, currency: str, days: np.ndarray) -> bool:
    try:
        for source in counted["counted_in"].unique():
            _rates(state, source, currency, days)
    except UsageError:
        return False
    return True


def _last_with_rates(state: State, counted: pl.DataFrame, currency: str, newest: int) -> int:
    """`newest` or, if the rates have lapsed by then, their last day since the holdings' prices.

    Later prices of a symbol that is not held must not take the total away.
    """

    def lacks_rates(day: int) -> bool:
        return not _has_rates(state, counted, currency, np.array([day]))

    priced = counted.select(pl.max("time").cast(pl.Int64)).item()
    if priced is None or not lacks_rates(newest) or lacks_rates(priced):
        return newest
    return int(priced) + bisect_left(range(priced, newest + 1), True, key=lacks_rates) - 1


def _first_with_rates(state: State, counted: pl.DataFrame, currency: str, days: np.ndarray) -> int:
    """The position from which on all these days have every rate that is needed."""

    def has_rates(start: int) -> bool:
        return _has_rates(state, counted, currency, days[start:])

    return 0 if has_rates(0) else bisect_left(range(len(days)), True, key=has_rates)


def _history(
    everything: Selection,
    counted: pl.DataFrame,
    currency: str,
    last_days: np.ndarray,
    last: str | None,
    notes: list[str],
) -> pl.DataFrame:
    """Today's shares at each day's closes, from the first day on which all have a price and a rate.

    With `last`, it begins at the close before that stretch.
    Closes are adjusted for splits only, as a dividend leaves the portfolio.
    """
    if undated := counted.filter(pl.col("time").is_null())["symbol"].to_list():
        raise UsageError(f"there is no value over time, as {undated[0]} has no daily bars")
    selection = everything._replace(symbols=counted["symbol"].unique().sort().to_list())
    bars = bar_query(selection, DAY, "splits", None, ["close"]).read().drop_nulls("close")
    series = bars.cast({"symbol": pl.String, "time": pl.Int64}).partition_by("symbol", as_dict=True)
    days = bars["time"].unique().sort().cast(pl.Int64).to_numpy()
    begins, (youngest,) = max((own["time"][0], symbol) for symbol, own in series.items())
    days = np.union1d(days, last_days)
    if last:
        start = int(days.searchsorted(day_before_last(int(days[-1]), last), "right"))
        days = days[max(start - 1, 0) :]
    if begins > days[0]:
        notes.append(f"The history begins with the first price of {youngest}.")
    days = days[days >= begins]
    sources = counted["counted_in"].unique()
    if start := _first_with_rates(everything.state, counted, currency, days):
        days = days[start:]
        notes.append("Earlier days are left out for want of exchange rates.")
    rates = {source: _rates(everything.state, source, currency, days) for source in sources}
    values = np.zeros(len(days))
    for symbol, size, source, close in counted["symbol", "size", "counted_in", "close"].rows():
        times, closes = (series[symbol,][name].to_numpy() for name in ("time", "close"))
        # A split after the last bar scales these closes but not the last price, so it is undone.
        unit = close / closes[-1] if closes[-1] else 1
        values += size * unit * closes[times.searchsorted(days, "right") - 1] * rates[source]
    history = pl.DataFrame({"time": days, "value": values}).cast({"time": pl.Date})
    return history.with_columns(change_percent=percent_change(pl.col("value"), pl.first("value")))
