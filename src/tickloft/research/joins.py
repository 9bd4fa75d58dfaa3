"""As-of joins: each row beside what was public at its time, and nothing later."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import time

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.market.intervals import DAY, Interval
from tickloft.market.schema import QUOTES
from tickloft.read.selection import Selection
from tickloft.read.stored import StoredRows, Visit
from tickloft.research.timing import INSTANT, calendars_of, known_at
from tickloft.store.state import State

_KNOWN = "_known"
_PERIODS = {"quarter": ["Q1", "Q2", "Q3", "Q4"], "annual": ["FY"]}
# The US Treasury posts a day's yields after the close.
_RATES_POSTED, _RATES_ZONE = time(18), "America/New_York"


def checked_rows(rows: object) -> pl.DataFrame:
    """`rows`, if it has a symbol and a date or zoned time in each row."""
    if not isinstance(rows, pl.DataFrame) or not {"time", "symbol"} <= set(rows.columns):
        raise UsageError("give a Polars frame with time and symbol, as bars and features return")
    kind = rows.schema["time"]
    if kind != pl.Date and not getattr(kind, "time_zone", None):
        raise UsageError(f"time must be dates or instants with a zone, not {kind}")
    if rows["time"].has_nulls() or rows["symbol"].has_nulls():
        raise UsageError("every row needs a time and a symbol")
    return rows


def join_quotes(selection: Selection, trades: pl.DataFrame) -> pl.DataFrame:
    if trades.schema["time"] == pl.Date:
        raise UsageError("quotes are joined to instants, such as those of ticks, not to dates")
    stored = StoredRows.of(selection.state, selection.cache, QUOTES)
    keys = _keys(trades, _instants(trades["time"]))
    times = keys[_KNOWN].to_physical().to_numpy()
    last = _as_quotes(stored.read(selection.symbols, 0, 0))
    parts, done = [], 0
    if len(trades):
        for until, quotes in _quote_windows(stored, selection, times[0], times[-1]):
            quotes = pl.concat([last, _as_quotes(quotes)])
            due = int(times.searchsorted(until, "right"))
            parts.append(_before(keys[done:due], quotes, ["symbol"], same_instant=False))
            last, done = quotes.unique("symbol", keep="last", maintain_order=True), due
    parts.append(_before(keys[done:], last, ["symbol"], same_instant=False))
    return _beside(trades, pl.concat(parts), "quote")


def _as_quotes(quotes: pl.DataFrame) -> pl.DataFrame:
    return quotes.with_columns(pl.col("time").alias(_KNOWN)).rename({"time": "quote_time"})


def _quote_windows(
    stored: StoredRows, selection: Selection, low: int, high: int
) -> Iterator[tuple[int, pl.DataFrame]]:
    """Each symbol's last quote before `low`, then those up to `high` with each window's end."""
    symbols = selection.symbols
    visit, projection = Visit(), stored.projection(symbols)
    quoted = selection.state.series(QUOTES).select(symbol="instrument")
    lacking = set(stored.instruments.show_tickers(quoted)["symbol"]).intersection(symbols or ())
    earlier = []
    for stop, start in zip(stored.edges[:0:-1], stored.edges[-2::-1], strict=True):
        if lacking and start < low:
            span = start, min(stop, int(low))
            quotes = stored.read(sorted(lacking), *span, projection=projection, visit=visit)
            earlier.append(quotes.unique("symbol", keep="last", maintain_order=True))
            lacking -= set(earlier[-1]["symbol"])
    if earlier:
        yield low, pl.concat(earlier[::-1])
    for start, stop in stored.windows(symbols, int(low), int(high)):
        yield stop, stored.read(symbols, start, stop, projection=projection, visit=visit)


def join_statements(
    state: State, rows: pl.DataFrame, interval: str | None, statement: str, period: str
) -> pl.DataFrame:
    if period not in _PERIODS:
        raise UsageError(f"period must be quarter or annual, not {period!r}")
    stored = _table(state, "statements")
    kinds = stored["statement"].unique().sort().to_list()
    if statement not in kinds:
        raise UsageError(f"statement must be one of {', '.join(kinds)}, not {statement!r}")
    stored = stored.filter(pl.col("statement") == pl.lit(statement)).drop("statement")
    stored = pl.DataFrame(
        column
        for column in stored.rename({"instrument": "symbol"})
        if column.name[0] != "_" and (column.count() or column.name == "published")
    )
    public = (
        state.instruments.show_tickers(stored)
        .filter(pl.col("period").is_in(_PERIODS[period]), pl.col("published").is_not_null())
        .with_columns(pl.col("published").cast(INSTANT).alias(_KNOWN))
        .sort(_KNOWN, "period_end")
        # An old period that is filed again does not displace a newer one.
        .filter(pl.col("period_end") == pl.col("period_end").cum_max().over("symbol"))
    )
    keys = _keys(rows, _moments(state, rows, interval))
    return _beside(rows, _before(keys, public, ["symbol"], same_instant=False), statement)


def join_rates(state: State, rows: pl.DataFrame, interval: str | None) -> pl.DataFrame:
    stored = _table(state, "rates").sort("time")
    posted = pl.col("time").dt.combine(_RATES_POSTED).dt.replace_time_zone(_RATES_ZONE)
    # A tenor that a day lacks is null for that day, and is not carried on for years.
    public = (
        stored.with_columns(tenor="rate_" + pl.col("tenor"))
        .pivot("tenor", index="time", values="rate")
        .with_columns(posted.dt.convert_time_zone("UTC").cast(INSTANT).alias(_KNOWN))
        .rename({"time": "rates_date"})
    )
    keys = _keys(rows, _moments(state, rows, interval))
    return _beside(rows, _before(keys, public, None, same_instant=True), "rates")


def _table(state: State, name: str) -> pl.DataFrame:
    if (stored := state.frame(name)).is_empty():
        raise UsageError(f"the store has no {name}; add {name!r} to the data of an FMP sync")
    return stored


def _instants(times: pl.Series) -> pl.Series:
    return times.dt.convert_time_zone("UTC").cast(INSTANT)


def _moments(state: State, rows: pl.DataFrame, interval: str | None) -> pl.Series:
    """The instant at which each row looks at what is public."""
    dated = rows.schema["time"] == pl.Date
    if interval is None and not dated:
        return _instants(rows["time"])
    length = DAY if interval is None else Interval.parse(interval)
    if length.intraday == dated:
        raise UsageError(f"these rows are not {length} bars: their time is {rows.schema['time']}")
    times = rows["time"] if dated else _instants(rows["time"]).dt.cast_time_unit("us")
    symbols = rows["symbol"].cast(pl.String)
    ends = known_at(state, pl.DataFrame([times, symbols]), length)
    if not dated:
        return ends
    # Without a calendar the close could be at any hour, so nothing of that day is safe.
    return ends.zip_with(calendars_of(state, symbols).is_not_null(), ends.dt.offset_by("-1d"))


def _keys(rows: pl.DataFrame, moments: pl.Series) -> pl.DataFrame:
    keys = pl.DataFrame([rows["symbol"].cast(pl.String), moments.alias(_KNOWN)])
    return keys.with_row_index("_row").sort(_KNOWN)


def _before(
    keys: pl.DataFrame, public: pl.DataFrame, by: list[str] | None, *, same_instant: bool
) -> pl.DataFrame:
    return keys.join_asof(
        public, on=_KNOWN, by=by, allow_exact_matches=same_instant, check_sortedness=False
    )


def _beside(rows: pl.DataFrame, joined: pl.DataFrame, suffix: str) -> pl.DataFrame:
    """`rows` in their own order, with the joined columns. A name that is taken gets the suffix."""
    order = np.empty(len(joined), np.uint32)
    order[joined["_row"].to_numpy()] = np.arange(len(joined))
    added = joined.drop("_row", "symbol", _KNOWN)[order]
    names = [f"{name}_{suffix}" if name in rows.schema else name for name in added.columns]
    if taken := set(names) & set(rows.columns):
        raise UsageError(f"the rows already have a column {min(taken)!r}; rename or drop it")
    return rows.hstack([column.alias(name) for column, name in zip(added, names, strict=True)])
