"""Settles each file's symbol, holding what its name claims against its rows."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, timedelta
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import Answer, Call
from tickloft.market.intervals import DAY_NS
from tickloft.sources.feed import SOURCE
from tickloft.sources.tabular.containers.filenames import Name, folder_symbol, read_name
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.table import WALL, RawTable, show


class _Span(NamedTuple):
    first: date
    last: date
    daily: bool  # whether there are several days, and one stamp in each
    dates: int  # how many days have rows; 0 for intraday rows


def settle_symbols(
    table: RawTable, options: ReadOptions, stamps: Callable[[], pl.DataFrame], *, complete: bool
) -> list[str]:
    """`stamps` gives the `SOURCE` and `WALL` of the first rows, which are all if `complete`."""
    if table.symbols:
        return table.symbols
    if not table.file_names:
        raise table.error("it has no symbol column; add one, or pass `symbol=`")

    @cache
    def spans() -> dict[int, _Span]:
        day = (pl.col(WALL) // DAY_NS).cast(pl.Date)
        daily = (day.n_unique() > 1) & (day.n_unique() == pl.col(WALL).n_unique())
        dates = day.n_unique() * (daily | (pl.col(WALL) % DAY_NS == 0).all())
        files = stamps().drop_nulls().group_by(SOURCE)
        found = files.agg(a=day.min(), z=day.max(), daily=daily, dates=dates)
        return {source: _Span(*span) for source, *span in found.rows()}

    def symbol_of(source: int) -> str:
        if symbol := folder_symbol(table.names[source], table.layout):
            return symbol
        name = read_name(table.file_names[source], table.layout)
        span = spans().get(source) if name.if_daily or name.period or name.terms else None
        symbol = name.if_daily if name.if_daily and span and span.daily else name.symbol
        if symbol is None:
            raise table.error(
                "neither a column nor its name gives a symbol; give one",
                example=Call({"symbol": "NAME"}),
            )
        for term, days in name.terms if span and span.dates else ():
            if options.stored.has(whole := f"{symbol}_{term}"):
                return whole
            if span and not _bears_out(span, days):
                raise table.error(
                    f"in its name, {show(term)} is neither the step nor the span of its rows",
                    choices=[
                        Answer(f"It holds prices of {symbol}", {"symbol": symbol}),
                        Answer("It is a term, and part of the symbol", {"symbol": whole}),
                    ],
                )
        if name.period and (name.of_future or (span and _may_be_expiry(name, span, complete))):
            if options.stored.intervals([symbol]) and not name.of_future:
                return symbol
            raise table.error(
                f"in its name, {show(name.period)} may date the prices or name a contract",
                choices=[
                    Answer(f"It holds prices of {symbol}", {"symbol": symbol}),
                    Answer("It holds one contract", {"symbol": f"{symbol}_{name.period}"}),
                ],
            )
        return symbol

    return [symbol_of(source) for source in range(len(table.file_names))]


def _bears_out(rows: _Span, days: int) -> bool:
    """Whether the rows cover about this many days, or lie about that far apart."""
    covered = (rows.last - rows.first).days
    if days == 1 or (rows.dates == 1 and days in (7, 30)):
        return True
    step = covered / max(rows.dates - 1, 1)
    return any(0.7 * days - 2 <= each <= 1.5 * days + 4 for each in (covered, step))


def _may_be_expiry(name: Name, rows: _Span, complete: bool) -> bool:
    """Whether the name's date is neither the period of the rows nor the day of their download."""
    digits = str(name.period).replace("-", "")
    start = date.fromisoformat((digits + "0101")[:8])
    if len(digits) < 8:  # a year or a month, whose first week may begin before it
        return rows.first < start - timedelta(7)
    return complete and int(np.busday_count(rows.last, start)) > 1
