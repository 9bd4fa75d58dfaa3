"""What features take from beyond a symbol's own bars: tables, groups, benchmarks, calendars."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import polars as pl

from tickloft.errors import Answer, UsageError
from tickloft.kernels.order import Integers, stamps
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY_NS
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.read.adjust.conversion import currency_spells
from tickloft.read.as_of.joins import AsOfJoin
from tickloft.read.as_of.members import Membership
from tickloft.read.as_of.timing import known_at
from tickloft.research.features.evaluation import BarBatch
from tickloft.research.features.series_reader import BarRequest
from tickloft.research.formulas.comparing import Markets
from tickloft.research.formulas.indicators import find_indicator
from tickloft.research.formulas.trees import Floats, TableColumn
from tickloft.research.tape import Block, Flags, Tape
from tickloft.store.lookups.own_tables import own_table

# These cannot name groups: they either reveal later events, or differ for every instrument.
_NOT_GROUPS = ("instrument", "symbol", "tags", "delisted")


def bar_ends(bars: BarRequest, symbol: str, times: Integers) -> Integers:
    """When bars of this symbol with these stamps end, in nanoseconds."""
    rows = pl.DataFrame({"time": pl.Series(times).cast(bars.shape.time_type), "symbol": symbol})
    ends = known_at(bars.selection.state, rows, bars.interval, bars.hours)
    return ends.to_physical().to_numpy()


def from_start(bars: BarRequest, tape: Tape) -> Flags:
    """Which rows of a tape lie at or after the start of this read."""
    lows = np.empty(len(tape.symbols), np.int64)
    for low, _, symbols in bars.of(sorted(tape.symbols)).selection.limits(bars.shape):
        lows[[tape.place_of[symbol] for symbol in symbols or ()]] = low
    started: Flags = tape.times >= lows.repeat(np.diff(tape.bounds))
    return started


def markets_of(bars: BarRequest, tape: Tape) -> Markets | None:
    """Each symbol's calendar and when its bars end, or None if all share one calendar."""
    calendars = bars.of(sorted(tape.symbols)).selection.by_calendar()
    markets = {name: list(symbols) for name, symbols in calendars.items() if symbols}
    # A symbol without a calendar may close as late as any exchange, and the Americas close last.
    late = sorted(name for name in markets if name and get_calendar(name).zone[:8] == "America/")
    if late and None in markets:
        markets["XNYS" if "XNYS" in late else late[0]] += markets.pop(None)
    if len(members := list(markets.values())) < 2:
        return None
    of_symbol = np.empty(len(tape.symbols), np.int64)
    for market, symbols in enumerate(members):
        of_symbol[[tape.place_of[symbol] for symbol in symbols]] = market
    return Markets(of_symbol, lambda market, times: bar_ends(bars, members[market][0], times))


def groups(bars: BarRequest, tape: Tape, by: str | TableColumn) -> Callable[[Block], Integers]:
    """A function that gives the group number of each row of a block, or -1 if it is unknown."""
    if isinstance(by, TableColumn):
        join = AsOfJoin(state := bars.selection.state, tape.frame(), bars.interval, bars.hours)
        of_row = _numbered(join.table(own_table(state, by.table), [by.name])[by.name])
        return lambda block: block.take(of_row)
    known = bars.selection.state.instruments.frame
    facts = [name for name in known.columns if name not in _NOT_GROUPS]
    if by not in facts:
        raise UsageError(
            f"by={by} is no fact of an instrument; use one of {', '.join(facts)}, "
            f"or a table's column, as in by=groups.{by}"
        )
    values = tape.names.to_frame().join(known, "symbol", "left", maintain_order="left")[by]
    if len(values) and not values.count():
        raise UsageError(f"none of these symbols has a {by}; store it with `write_instruments`")
    of_symbol = _numbered(values)
    return lambda block: of_symbol.take(block.owners)


def _numbered(values: pl.Series) -> Integers:
    """A number from zero for each distinct value, and -1 for a missing one."""
    if values.dtype.is_nested():
        raise UsageError(f"{values.name} holds lists or records, which cannot name a group")
    if values.dtype.is_float():
        values = values.fill_nan(None)
    # A symbol stays in one group for long, so only the changes are looked up.
    lengths, changes = values.rle().struct.unnest().get_columns()
    numbers = (changes.rank("dense").cast(pl.Int32) - 1).fill_null(-1)
    return numbers.to_numpy().repeat(lengths.to_numpy())


def needing_rates(bars: BarRequest, members: Membership | None) -> BarRequest:
    """The same read, in which bars that only warm features up may go without an exchange rate."""
    if bars.selection.currency is None:
        return bars
    low = min(low for low, _, _ in bars.selection.limits(bars.shape))

    def keep(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.filter(pl.col("time").to_physical().cast(pl.Int64) >= low)
        return members.keep(rows) if members else rows

    return bars._replace(selection=bars.selection._replace(keep=keep))


def require_one_currency(bars: BarRequest, memory: int | None) -> None:
    """Ask for a currency if windows of this many bars would span a change of a symbol's own."""
    state, (start, end) = bars.selection.state, bars.selection.span
    symbols = pl.Series(bars.symbols(), dtype=pl.String)
    if bars.selection.currency or (spells := currency_spells(state, symbols)).is_empty():
        return
    first = EARLIEST
    if start and memory is not None:  # with weekends and holidays
        first = start.day - int(1.5 * memory * max(bars.interval.usual_days, 1)) - 7
    changes = spells.with_columns(before=pl.col("currency").shift().over("symbol")).filter(
        pl.col("currency") != pl.col("before"),
        (pl.col("since") // DAY_NS).is_between(first, end.day if end else LATEST),
    )
    for symbol, before, after in changes.select("symbol", "before", "currency").rows():
        raise UsageError(
            f"{symbol}'s prices change from {before} to {after}, so features need one currency",
            choices=[Answer(f"Convert to {code}", {"currency": code}) for code in (after, before)],
        )


def require_columns(names: Iterable[str], schema: Mapping[str, pl.DataType]) -> None:
    """Refuse a column that these bars lack, or that knows the future."""
    usable = [n for n, kind in schema.items() if kind.is_numeric() and not n.startswith("adj_")]
    for name in names:
        if name in usable:
            continue
        if name.startswith("adj_"):
            raise UsageError(f"{name} holds later actions; use {name[4:]}, which is adjusted")
        hint = f"; for the function, write {name}()" if find_indicator(name.lower()) else ""
        raise UsageError(
            f"these bars have no numbers named {name!r}, only {', '.join(usable)}{hint}"
        )


def benchmark(bars: BarRequest, returns: pl.DataFrame) -> Callable[[BarBatch], Floats]:
    """A function that gives the benchmark's growth at each bar of a batch.

    `bars` selects the benchmark alone, and `returns` has its return over each bar as `move`. Bars
    on the benchmark's calendar are paired with its bars by stamp. On another calendar, a bar is
    paired with the benchmark's last bar that has ended by then. A bar gets NaN if it has no
    partner, or the same one as the bar before.
    """
    (symbol,) = bars.symbols()
    if returns.is_empty() and bars.selection.span.end is None:
        raise UsageError(f"the benchmark {symbol} has no {bars.interval} bars")
    (calendar,) = bars.selection.by_calendar()
    growth = np.append(np.nan, (returns["move"].fill_null(0) + 1).cum_prod().to_numpy())
    times = stamps(returns)
    ends = bar_ends(bars, symbol, times) if len(times) else times

    def paired(batch: BarBatch) -> Floats:
        if (batch.calendar.name if batch.calendar else None) == calendar:
            partners = times.searchsorted(batch.times, "right")
            alone = partners == times.searchsorted(batch.times)
        else:
            partners = ends.searchsorted(bar_ends(bars, batch.symbols[0], batch.times), "right")
            alone = np.diff(partners, prepend=-1) == 0
            alone[batch.bounds[:-1]] = False
        return np.where(alone, np.nan, growth[partners])

    return paired
