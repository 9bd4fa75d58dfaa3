"""A table's figures as known at each bar, in the shares and currency of that bar's prices."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, get_args

import numpy as np
import polars as pl

from tickloft.errors import Answer, Call, UsageError
from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import Integers
from tickloft.market.calendars import get_calendar
from tickloft.market.spans import LATEST, Bound, Span
from tickloft.read.adjust.conversion import currency_spells, quoted_in, rates_of
from tickloft.read.adjust.steps import Actions
from tickloft.read.as_of.joins import AsOfJoin
from tickloft.read.as_of.timing import known_at, stored_days
from tickloft.research.features.evaluation import BarBatch
from tickloft.research.features.series_reader import BarRequest
from tickloft.research.formulas.trees import Floats, TableColumn
from tickloft.research.joining.synced_records import statement_figure, statement_unit
from tickloft.store.lookups.own_tables import Unit, own_table, own_tables
from tickloft.store.state import State

_STATEMENTS = {"statements": "quarter", "annual_statements": "annual"}
_READINGS = {
    "restated": "They are restated for the split, as FMP's usually are",
    "as filed": "They are as filed",
}
_MEANINGS = {
    "per share": "An amount per share, such as earnings",
    "shares": "A number of shares",
    "money": "An amount for the whole company, such as income",
    "none": "A plain number, such as a ratio",
}


class _Figures(NamedTuple):
    """For each bar: the figure in force, when it became known, and its currency if it names one."""

    values: pl.Series
    known: pl.Series
    currency: pl.Series | None


def unit_of(state: State, column: TableColumn) -> Unit | None:
    if _is_synced(state, column):
        return statement_unit(column.name)
    table = own_table(state, column.table)
    table.require_columns([column.name])
    return table.unit_of(column.name)


def table_figures(
    bars: BarRequest, batch: BarBatch, column: TableColumn, *, own_dates: bool
) -> Floats:
    """A table's column for each bar of the batch. A unit that matters must be known."""
    found, name = _joined(bars, batch, column), f"{column.table}.{column.name}"
    if not (found.values.dtype.is_numeric() or found.values.dtype == pl.Boolean):
        raise UsageError(f"{name} holds no numbers; it can name groups, as in rank(x, by={name})")
    figures: Floats = found.values.cast(pl.Float64).to_numpy()
    bars = bars.of(sorted(batch.symbols))
    if column.unit == "none":
        return figures
    if column.unit == "shares":
        return figures / _split_factors(bars, batch, found.known, own_dates=own_dates)
    if column.unit == "money":
        return figures * _rates(bars, batch, found)
    splits = _split_factors(bars, batch, found.known, own_dates=own_dates)
    if column.unit == "per share":
        return figures * splits * _rates(bars, batch, found)
    moved = (splits != 1) | (_rates(bars, batch, found) != 1)
    if batch.links is not None and batch.links.volume is not None:  # a window may span a split
        steps = np.diff(batch.links.volume, prepend=1) != 0
        steps[batch.bounds[:-1]] = False
        moved |= steps
    if (moved := moved & np.isfinite(figures)).any():
        raise UsageError(
            f"{name} meets a price across a split or a conversion of "
            f"{batch.row_symbols[int(moved.argmax())]}, and has no unit; `write_table` keeps one "
            "for good, with `units=`",
            choices=[
                Answer(_MEANINGS[unit], {"table_units": {name: unit}}) for unit in get_args(Unit)
            ],
        )
    return figures


def _is_synced(state: State, column: TableColumn) -> bool:
    return column.table in _STATEMENTS and column.table not in own_tables(state)


def _joined(bars: BarRequest, batch: BarBatch, column: TableColumn) -> _Figures:
    state, rows = bars.selection.state, pl.DataFrame([batch.row_times, batch.row_symbols])
    join = AsOfJoin(state, rows, batch.shape.interval, bars.hours)
    if _is_synced(state, column):
        found = join.records(statement_figure(state, _STATEMENTS[column.table], column.name))
        values = found.get_column(
            column.name, default=pl.Series([None] * len(rows), dtype=pl.Float64)
        )
        doubted = values.is_not_null() & found["shares_of"].is_null()
        if column.unit in ("per share", "shares") and doubted.any():
            raise UsageError(
                f"statements of {batch.row_symbols.filter(doubted)[0]} were filed before a split, "
                "and nothing shows whether the vendor had restated them when they were fetched",
                choices=[
                    Answer(text, {"table_units": {"statements": answer}})
                    for answer, text in _READINGS.items()
                ],
            )
        known = found["shares_of"].fill_null(batch.row_times.cast(pl.Date))
        return _Figures(values, known, found.get_column("currency", default=None))
    table = own_table(state, column.table)
    currency = [name for name in table.schema if name.lower() == "currency"]
    beside = [] if column.unit == "none" else [table.known_at, *currency]
    found = join.table(table, list(dict.fromkeys([column.name, *beside])))
    if not beside:
        return _Figures(found[column.name], batch.row_times, None)
    known = found[table.known_at]
    if table.interval and not table.interval.intraday:  # it is in the shares of its bar's last day
        days = known.cast(pl.Int64).fill_null(0).to_numpy()
        known = pl.Series(period_starts(days, table.interval, 1, batch.calendar) - 1).cast(pl.Date)
    return _Figures(
        found[column.name], known, found[currency[0]].cast(pl.String) if currency else None
    )


def _rates(bars: BarRequest, batch: BarBatch, found: _Figures) -> Floats | float:
    """What converts each figure to its prices' own currency, and from there as those are."""
    state, target = bars.selection.state, bars.selection.currency
    changes = currency_spells(state, pl.Series(batch.symbols))
    if target is None and found.currency is None and changes.is_empty():
        return 1.0
    rows = pl.DataFrame([batch.row_times, batch.row_symbols])
    length = batch.shape.interval
    ends = known_at(state, rows, length, bars.hours) if length else batch.row_times
    rows = rows.with_columns(end=ends.to_physical())
    quoted = quoted_in(state, rows)
    then = _days(found.known, batch).astype(np.int64)
    day_ends = (batch.calendar or get_calendar("24/7")).day_starts(then + 1)
    stated = quoted_in(state, rows.with_columns(end=day_ends))
    if found.currency is not None:
        named = found.currency.str.strip_chars().replace("", None)
        _require_prices_currency(rows.with_columns(currency=named).filter(quoted.is_null()))
        stated = named.fill_null(stated)
    # Where there is no figure, or the prices name no currency, there is nothing to convert.
    stated = stated.zip_with(found.values.is_not_null() & quoted.is_not_null(), quoted)
    keep = bars.selection.keep or _asked_rows(batch)
    rates = rates_of(state, rows.with_columns(source=stated, target=quoted), keep)
    if target is not None:
        rates *= rates_of(state, rows.with_columns(source=quoted, target=pl.lit(target)), keep)
    return rates


def _require_prices_currency(rows: pl.DataFrame) -> None:
    """Figures in two currencies cannot both be in that of prices that name none."""
    used = rows.select("symbol", "currency").drop_nulls().unique().sort("symbol", "currency")
    if len(mixed := used.filter(pl.col("symbol").is_duplicated())):
        (symbol, first), (_, second) = mixed.head(2).rows()
        raise UsageError(
            f"{symbol} has figures in {first} and in {second}, and no currency to convert them "
            "to; give it that of its prices",
            example=Call({"currency": second}, "describe", (symbol,)),
        )


def _asked_rows(batch: BarBatch) -> Callable[[pl.DataFrame], pl.DataFrame]:
    """A filter for the numbered rows of a batch, which drops those that only warm features up."""
    asked = np.zeros(len(batch.times), np.bool_)
    asked[batch.asked()] = True
    return lambda rows: rows.filter(asked[rows["index"].to_numpy()])


def _split_factors(
    bars: BarRequest, batch: BarBatch, known: pl.Series, *, own_dates: bool
) -> Floats:
    """What puts a figure per share, as of the time it became `known`, into each bar's shares."""
    factors = np.ones(len(batch.times))
    known_days, days = _days(known, batch), _days(batch.row_times, batch)
    if bars.periodic:  # a week or month is in the units of its last day
        days = period_starts(days.astype(np.int64), bars.interval, 1, batch.calendar) - 1
    if len(since := known_days[known.is_not_null().to_numpy()]):
        # Called for its check: it refuses a step of `adj_close` that may be an unlisted split.
        onward = bars.within(Span(Bound(int(since.min())), bars.selection.span.end))
        onward._replace(adjust="splits").steps()
    splits = _splits(bars)
    later = {} if own_dates else bars.steps().partition_by("symbol", as_dict=True)
    for symbol, start, stop in zip(batch.symbols, batch.bounds, batch.bounds[1:], strict=False):
        own = slice(start, stop)
        if (steps := splits.get((symbol,))) is not None:
            # Prices that are stored adjusted already reflect the splits after their own day too.
            until = steps["held_to"][0] if bars.holds_splits(symbol) else days[own]
            factors[own] *= _product(steps, known_days[own], until)
        if (steps := later.get((symbol,))) is not None:
            factors[own] *= _product(steps, days[own], LATEST)
    return factors


def _days(times: pl.Series, batch: BarBatch) -> Integers:
    """The trading day of each time. A null gets an arbitrary day."""
    if times.dtype == pl.Date:
        return times.cast(pl.Int64).fill_null(0).to_numpy()
    instants = times.dt.epoch("ns").fill_null(0).to_numpy()
    return (batch.calendar or get_calendar("24/7")).days_of(instants)


def _splits(bars: BarRequest) -> dict[tuple[str, ...], pl.DataFrame]:
    """By symbol: each split's `ex_date` and `price` factor, and the day prices are `held_to`."""
    state = bars.selection.state
    stored = Actions.of(state).frame.filter(
        pl.col("kind") == "split", pl.col("symbol").is_in(bars.symbols())
    )
    lasts = stored_days(state, tuple(state.shapes)).join(
        state.frame("series").group_by("instrument").agg(series_to=pl.max("adjusted_to")),
        "instrument",
    )
    lasts = state.instruments.show_tickers(lasts, "instrument")
    stored = stored.join(lasts, left_on="symbol", right_on="instrument").select(
        "symbol",
        ex_date=pl.col("day").cast(pl.Date),
        price=1 / pl.col("amount"),
        held_to=pl.max_horizontal("last", pl.col("series_to").cast(pl.Int64)),
    )
    return stored.sort("ex_date").partition_by("symbol", as_dict=True)


def _product(steps: pl.DataFrame, after: Integers, until: Integers | int) -> Floats:
    """The product of the steps' price factors after day `after`, up to and including `until`."""
    days = steps["ex_date"].to_physical().to_numpy().astype(np.int64)
    products = np.append(1.0, steps["price"].to_numpy()).cumprod()
    by_until, by_after = (products[days.searchsorted(day, "right")] for day in (until, after))
    return np.asarray(by_until / by_after)
