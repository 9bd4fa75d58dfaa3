"""What features take from beyond a symbol's own bars: tables, groups, benchmarks, calendars."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.order import Integers, stamps
from tickloft.read.joins import table_column
from tickloft.read.timing import known_at
from tickloft.research.comparing import Markets as Markets
from tickloft.research.evaluation import Batch
from tickloft.research.series_reader import Bars
from tickloft.research.tape import Block, Flags, Tape
from tickloft.research.trees import Floats, TableColumn

# These change with what befalls an instrument later, or tell no two apart.
_NOT_GROUPS = ("instrument", "symbol", "tags", "delisted")


def bar_ends(bars: Bars, symbol: str, times: Integers) -> Integers:
    """When bars of this symbol with these stamps end, in nanoseconds."""
    rows = pl.DataFrame({"time": pl.Series(times).cast(bars.shape.time_type), "symbol": symbol})
    ends = known_at(bars.selection.state, rows, bars.interval, bars.hours)
    return ends.to_physical().to_numpy()


def from_start(bars: Bars, tape: Tape) -> Flags:
    """Which rows of a tape lie at or after the start of this read."""
    lows = np.empty(len(tape.symbols), np.int64)
    for low, _, symbols in bars.of(sorted(tape.symbols)).selection.limits(bars.shape):
        lows[[tape.place_of[symbol] for symbol in symbols or ()]] = low
    started: Flags = tape.times >= lows.repeat(np.diff(tape.bounds))
    return started


def markets_of(bars: Bars, tape: Tape) -> Markets | None:
    """None unless the tape's symbols have several calendars."""
    calendars = bars.of(sorted(tape.symbols)).selection.by_calendar()
    named = [symbols for calendar, symbols in calendars.items() if calendar and symbols]
    if len(named) < 2:
        return None
    of_symbol = np.full(len(tape.symbols), -1)
    for market, symbols in enumerate(named):
        of_symbol[[tape.place_of[symbol] for symbol in symbols]] = market
    return Markets(of_symbol, lambda market, times: bar_ends(bars, named[market][0], times))


def groups(bars: Bars, tape: Tape, by: str | TableColumn) -> Callable[[Block], Integers]:
    """Gives the number of each row's group, or -1 where that is not known."""
    if isinstance(by, TableColumn):
        of_row = _numbered(_table_column(bars, tape.frame(), by))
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
    if values.dtype.is_nested():
        raise UsageError(f"{values.name} holds lists or records, which cannot name a group")
    if values.dtype.is_float():
        values = values.fill_nan(None)
    # A symbol stays in one group for long, so only the changes are looked up.
    lengths, changes = values.rle().struct.unnest().get_columns()
    numbers = (changes.rank("dense").cast(pl.Int32) - 1).fill_null(-1)
    return numbers.to_numpy().repeat(lengths.to_numpy())


def table_numbers(bars: Bars, batch: Batch, column: TableColumn) -> Floats:
    values = _table_column(bars, pl.DataFrame([batch.row_times, batch.row_symbols]), column)
    if not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
        name = f"{column.table}.{column.name}"
        raise UsageError(f"{name} holds no numbers; it can name groups, as in rank(x, by={name})")
    return values.cast(pl.Float64).to_numpy()


def _table_column(bars: Bars, rows: pl.DataFrame, column: TableColumn) -> pl.Series:
    state = bars.selection.state
    return table_column(state, rows, column.table, column.name, bars.interval, bars.hours)


def benchmark(bars: Bars, returns: pl.DataFrame) -> Callable[[Batch], Floats]:
    """Gives the growth of the one symbol of `bars` at each bar of a batch, from its `move`s.

    On its own calendar, bars are paired by stamp. On another, a bar is paired with the last one
    that has ended by its own end. A bar with no partner of its own gets NaN.
    """
    (symbol,) = bars.symbols()
    if returns.is_empty() and bars.selection.span.end is None:
        raise UsageError(f"the benchmark {symbol} has no {bars.interval} bars")
    (calendar,) = bars.selection.by_calendar()
    growth = np.append(np.nan, (returns["move"].fill_null(0) + 1).cum_prod().to_numpy())
    times = stamps(returns)
    ends = bar_ends(bars, symbol, times) if len(times) else times

    def paired(batch: Batch) -> Floats:
        if (batch.calendar.name if batch.calendar else None) == calendar:
            partners = times.searchsorted(batch.times, "right")
            alone = partners == times.searchsorted(batch.times)
        else:
            partners = ends.searchsorted(bar_ends(bars, batch.symbols[0], batch.times), "right")
            alone = np.diff(partners, prepend=-1) == 0
            alone[batch.bounds[:-1]] = False
        return np.where(alone, np.nan, growth[partners])

    return paired
