"""Each symbol's last daily bar, and its change from the close before."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import polars as pl

from tickloft.market.intervals import DAY, DAY_NS, MINUTE, Interval
from tickloft.market.schema import BAR_VALUES, Shape
from tickloft.market.spans import EARLIEST
from tickloft.read.bars.reader import bar_query
from tickloft.read.bars.routes import check_choices, routes_of
from tickloft.read.bars.unfinished import under_way
from tickloft.read.selection import Selection
from tickloft.store.state import State
from tickloft.views.cohorts import cohorts, read_apart
from tickloft.views.futures import contracts_on
from tickloft.views.spans import (
    LONGEST_REST_DAYS,
    count_sessions,
    is_more_than_holidays,
    series_spans,
    with_spans,
)

_BAR = {
    "symbol": pl.String(),
    **dict.fromkeys(["time", "previous"], pl.Date()),
    **dict.fromkeys([*BAR_VALUES, "before"], pl.Float64()),
}
_COLUMNS = (
    *("symbol", "name", "market", "currency", "time", *BAR_VALUES, "change", "change_percent"),
    *("note", "previous", "status", "unfinished", "hours", "contract"),
)
_NO_CALENDAR = "days cannot be made of its bars without a calendar; give the symbol one"
_DAY = pl.col("time").cast(pl.Int64)
# Whether `change` covers one day, and not a hole in the history.
IS_DAILY_CHANGE = _DAY - pl.col("previous").cast(pl.Int64) <= LONGEST_REST_DAYS


def percent_change(close: pl.Expr, before: pl.Expr) -> pl.Expr:
    """Null from a price at or below zero, where a percentage would mislead."""
    return pl.when(before > 0).then(100 * (close - before) / before)


def with_changes(days: pl.DataFrame) -> pl.DataFrame:
    """One symbol's days, with the change from the last close and, after a hole, `since` when."""
    close = pl.col("close")
    previous = pl.when(close.is_not_null()).then("time").forward_fill().shift()
    return days.with_columns(
        change_percent=percent_change(close, close.forward_fill().shift()),
        since=pl.when(_DAY - previous.cast(pl.Int64) > LONGEST_REST_DAYS).then(previous),
    )


def latest_days(
    selection: Selection, adjust: str, hours: str | None, *, as_stored: bool = False
) -> pl.DataFrame:
    """A row for each symbol, with the last daily bar that `bars` gives for these options.

    With `as_stored`, that bar is not adjusted for later actions, and only the change is net of any.
    """
    check_choices(adjust, hours)
    state, known = selection.state, with_spans(selection.state)
    if selection.symbols is not None:
        known = known.filter(pl.col("symbol").is_in(selection.symbols))
    notes = dict.fromkeys(without_days(selection, hours), _NO_CALENDAR)
    daily = known.filter(~pl.col("symbol").is_in(list(notes)))
    days = _last_days(selection, daily, adjust, hours, as_stored, notes)
    days = days.with_columns(unfinished=under_way(state, days, DAY, hours) if len(days) else False)
    others = known.join(days, "symbol", "anti")
    found = pl.concat([days, _last_prices(selection, others)], how="diagonal")
    rows = known.join(found, "symbol", "left", maintain_order="left")

    before, symbol = pl.col("before"), pl.col("symbol")
    rows = rows.with_columns(
        missed=count_sessions(rows, pl.coalesce(_DAY, "last") + 1, pl.col("due"))
    )
    stored = series_spans(state).filter(table=Shape.bars(DAY).table)
    last_stored = symbol.replace_strict(stored["symbol"], stored["last"], default=EARLIEST)
    today = pl.max_horizontal("newest", state.version.instant // DAY_NS)
    return rows.with_columns(
        pl.col("unfinished").fill_null(False),
        hours=pl.when(last_stored < _DAY).then(pl.lit(hours or "regular")),
        change=pl.col("close") - before,
        change_percent=percent_change(pl.col("close"), before),
        contract=contracts_on(selection, rows),
        status=pl.when(pl.col("delisted").cast(pl.Int64) <= today)
        .then(pl.lit("delisted"))
        .when(pl.col("expiry").cast(pl.Int64) < today)
        .then(pl.lit("expired"))
        .when(is_more_than_holidays("missed"))
        .then(pl.lit("stale")),
        note=pl.when(pl.col("last").is_null())
        .then(symbol + " has no bars or ticks")
        .otherwise(symbol.replace_strict(notes, default=None, return_dtype=pl.String))
        .fill_null(pl.when(pl.col("time").is_null()).then(symbol + " has no daily bars")),
    ).select(_COLUMNS)


def without_days(selection: Selection, hours: str | None) -> list[str]:
    """The symbols that have only intraday prices, and no calendar to make days of them."""
    groups = routes_of(selection.state, DAY, "all", hours).groups
    return [
        symbol
        for route, symbols in groups.items()
        if not route.calendar and not any(source.dated for source in route.sources)
        for symbol in symbols
    ]


def _last_days(
    selection: Selection,
    ends: pl.DataFrame,
    adjust: str,
    hours: str | None,
    as_stored: bool,
    notes: dict[str, str],
) -> pl.DataFrame:
    """Each symbol's last bar with a close, and the `previous` day with its close, `before`."""

    def last_bars(some: Selection, adjust: str = "none") -> pl.DataFrame:
        columns = ["close"] if as_stored and adjust != "none" else BAR_VALUES
        bars = bar_query(some, DAY, adjust, hours, columns).read(in_time=False).drop_nulls("close")
        symbol = pl.col("symbol")
        follows = pl.when(symbol == symbol.shift())
        bars = bars.select("symbol", "time", *columns).with_columns(
            before=follows.then(pl.col("close").shift()),
            previous=follows.then(pl.col("time").shift()),
        )
        return bars.filter(symbol.ne_missing(symbol.shift(-1))).cast({"symbol": pl.String})

    def last_of(parts: list[pl.DataFrame]) -> pl.DataFrame:
        parts = [pl.DataFrame(schema=_BAR), *parts]
        return pl.concat(parts, how="diagonal").unique("symbol", keep="last")

    stored: list[pl.DataFrame] = []
    adjusted: list[pl.DataFrame] = stored if adjust == "none" else []
    days_back = LONGEST_REST_DAYS
    while len(ends):
        for cohort in cohorts(selection, ends, days_back):
            stored += read_apart(cohort, last_bars, notes)
            if adjust != "none":
                # An end would leave out the actions after it.
                span = cohort.span if as_stored else cohort.span._replace(end=None)
                adjusted += read_apart(
                    cohort._replace(span=span), partial(last_bars, adjust=adjust), notes
                )
        settled = [*notes, *last_of(adjusted).drop_nulls("before")["symbol"]]
        ends = ends.filter(
            ~pl.col("symbol").is_in(settled), pl.col("last") - days_back > pl.col("first")
        )
        days_back *= 8
    # Where adjusting is refused, the stored bar stays, and has no change.
    bars = last_of(stored if as_stored else [*stored, *adjusted]).drop("before", "previous")
    changes = last_of(adjusted).select("symbol", "before", "previous", adjusted="close")
    # The close before is put into the units of the bar that is returned.
    close, other = pl.col("close"), pl.col("adjusted")
    unit = pl.when((other != close) & (other != 0)).then(close / other).otherwise(1)
    return (
        bars.join(changes, "symbol", "left").with_columns(pl.col("before") * unit).drop("adjusted")
    )


def _newest_series(state: State, symbols: pl.DataFrame) -> Iterator[tuple[Interval, pl.DataFrame]]:
    """The `series_spans` row of each symbol that ends last, by interval. Ticks count as minutes."""
    spans = series_spans(state).join(symbols, "symbol", "semi")
    newest = spans.sort("last", "table").unique("symbol", keep="last")
    for (table,), ends in newest.partition_by("table", as_dict=True).items():
        shape = Shape.of_table(table)
        assert shape
        yield shape.interval or MINUTE, ends


def _last_prices(selection: Selection, symbols: pl.DataFrame) -> pl.DataFrame:
    """The last close in any interval, of symbols that have no daily bars."""
    found = [pl.DataFrame(schema={"symbol": pl.String(), "close": pl.Float64()})]
    for interval, ends in _newest_series(selection.state, symbols):

        def closes(some: Selection, interval: Interval = interval) -> pl.DataFrame:
            bars = bar_query(some, interval, columns=["close"]).read().drop_nulls("close")
            return bars.group_by(pl.col("symbol").cast(pl.String)).agg(pl.last("close"))

        for cohort in cohorts(selection, ends, 0 if interval.intraday else 31 * interval.count):
            found += read_apart(cohort, closes, {})
    return pl.concat(found)
