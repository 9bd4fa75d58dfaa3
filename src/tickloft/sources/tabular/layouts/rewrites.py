"""Reshapes the tables whose cells cannot be read as they stand."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import polars as pl

from tickloft.errors import Answer
from tickloft.market.schema import BAR_VALUES, QUOTE_VALUES, TICK_VALUES
from tickloft.sources.feed import LINE, SOURCE
from tickloft.sources.tabular.columns.names import TICKER_NAME, name_key, role_of, split_affix
from tickloft.sources.tabular.containers.filenames import stem_of, symbol_in
from tickloft.sources.tabular.layouts import lean
from tickloft.sources.tabular.layouts.layout import PLAIN, Rewrite
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.table import NotAlikeError, RawTable, Types, cell, stack_symbols
from tickloft.sources.tabular.text.numbers import read_numbers
from tickloft.sources.tabular.times.stamps import holds_dates, is_clock

# A suffix such as .o or =x shows a ticker in any case.
_SUFFIXED = re.compile(r"[a-z0-9-]{1,8}(\.[a-z]{1,2}|=[xf]?)")
# In capitals these look like tickers, but in a header they are more likely fields.
_FIELD = re.compile(
    r"OPN|OP|HI|HGH|LO|LW|CLS|CLO|PRC|PX|RET|CHG|BID|ASK|MID|ADJ|EPS|RSI|ID|(.+_)?(PX|PRICE|PCT)(_.+)?"
)

# Tickers that are also names of a time column in some language.
_TIME_LIKE_TICKERS = ("DAY", "DT", "TS", "ORA", "DATA", "TID")
_FIELD_TICKERS = (*"OLCVTP", "LOW", "OPEN", *_TIME_LIKE_TICKERS)


def rewritten(table: RawTable, options: ReadOptions) -> RawTable:
    if table.layout.rewrite == "nautilus":
        table = _nautilus(table, options)
    elif table.layout.rewrite:
        table = _REWRITES[table.layout.rewrite](table)
    elif not options.columns:
        table = _stacked_if_wide(table, options)
    undated = options.day and "time" not in (options.columns or {})
    return _on_given_day(table, options) if undated else table


def _on_given_day(table: RawTable, options: ReadOptions) -> RawTable:
    """The table with the day of `on=` as a column, unless it has stamps other than times of day."""
    times = [at for at, name in enumerate(table.header) if role_of(name) == "time"]
    first = next(table.read({}, False), None)
    if first is None or not all(is_clock(first[cell(at)]) for at in times):
        return table
    if not table.header[0].strip() and holds_dates(first[cell(0)]):  # as pandas writes its index
        return table
    day = pl.lit(options.day).alias(cell(len(table.header)))
    dated = _changed(table, lambda chunk: chunk.with_columns(day))
    return replace(dated, header=[*table.header, "date"])


def _stacked_if_wide(table: RawTable, options: ReadOptions) -> RawTable:
    """A row for each symbol, from a table that has a column or several for each."""
    header = table.header
    times = [at for at, name in enumerate(header) if role_of(name) == "time" and len(name) > 1]
    if times and (times[0] == 0 or not header[0].strip()):
        times = [at for at in times if at == 0 or header[at].strip() not in _TIME_LIKE_TICKERS]
    rest = [at for at, name in enumerate(header) if name.strip() and at not in times]
    plain = table.layout is PLAIN or table.layout.base_currency
    if not plain or not rest or len(rest) == len(header):
        return table
    if 2 * sum(bool(_SUFFIXED.fullmatch(header[at])) for at in rest) > max(len(rest), 2):
        header = [name.upper() if at in rest else name for at, name in enumerate(header)]
    labels, names = [""] * len(header), list(header)
    remarks = [at for at in rest if not (role_of(header[at]) or TICKER_NAME.fullmatch(header[at]))]
    tickers = [at for at in rest if at not in remarks] if 4 * len(remarks) < len(rest) else rest
    parts = {at: found for at in rest if (found := split_affix(header[at]))}
    closes = {affix for affix, role in parts.values() if role == "close"}
    if len(parts) == len(rest) and len(closes) > 1 and all(map(_is_ticker, closes)):
        for at, (affix, role) in parts.items():
            labels[at], names[at] = affix, role
    elif _lists_tickers(table, [header[at].strip() for at in tickers], options):
        for at in tickers:
            labels[at], names[at] = table.layout.base_currency + header[at].strip(), "close"
    else:
        return table
    table.require_one_file()
    if len(rest) == 1:
        return replace(table, header=names, symbols=[labels[rest[0]]])
    if options.symbol:
        raise table.error(
            "it has columns for several symbols; leave out `symbol=` to keep them all",
            choices=[
                # Naming the symbol keeps this from being remembered for the next such file.
                Answer(
                    f"Keep only {labels[at]}",
                    {"columns": {"close": table.header[at]}, "symbol": options.symbol},
                )
                for at in rest[:12]
                if labels[at] and names[at] == "close"
            ],
        )
    return stack_symbols(replace(table, header=names), labels)


def _is_ticker(name: str) -> bool:
    return bool(TICKER_NAME.fullmatch(name)) and not _FIELD.fullmatch(name)


def _lists_tickers(table: RawTable, names: list[str], options: ReadOptions) -> bool:
    """Whether each column holds the closes of the symbol that it is named after."""
    own = symbol_in(table.file_names[0], PLAIN) if table.file_names else None
    own = options.symbol or own
    if len(names) == 1 and role_of(names[0]) is None and name_key(own or "") == name_key(names[0]):
        return True
    # C, V and LOW are tickers as well as fields, so a few such names may be among the others.
    fields = [name for name in names if role_of(name) or not _is_ticker(name) or name == "VALUE"]
    if len(fields) == len(names) or not all(
        TICKER_NAME.fullmatch(name) and len(name) <= 4 for name in fields
    ):
        return False
    if {"H", "HIGH"}.isdisjoint(names):  # without a high, these are tickers and not fields
        fields = [name for name in fields if name not in _FIELD_TICKERS]
    if 3 * len(fields) > len(names):
        return False
    if len(names) == 1:  # in KO.csv, a column named otherwise may hold anything
        return bool(options.symbol) or not own
    return not (own and re.fullmatch("[A-Z]{1,4}", own) and own not in names and len(names) < 10)


def _changed(
    table: RawTable, change: Callable[[pl.DataFrame], pl.DataFrame], *text: int
) -> RawTable:
    """The table with each chunk changed. The columns at `text` reach the change as written."""

    def read(types: Types, progress: bool) -> Iterator[pl.DataFrame]:
        kept = {at: each for at, each in types.items() if at < len(table.header) and at not in text}
        return map(change, table.read(kept, progress))

    return replace(table, read=read)


def _lean(table: RawTable) -> RawTable:
    """Symbols, and the day that the stamps lack, come from the files' names."""
    try:
        files = [lean.named(stem_of(name)) for name in table.file_names]
    except ValueError as error:
        raise table.error(f"its name holds no valid date: {error}") from None
    table = replace(table, symbols=[each.symbol + table.layout.suffix for each in files])
    if all(each.root for each in files):
        contracts = pl.DataFrame(files, lean.Named._fields, orient="row")
        table.facts = contracts.select("root", "expiry").with_row_index(SOURCE)
    if any((each.day is None) != (files[0].day is None) for each in files):
        raise NotAlikeError
    if files[0].day is None:
        return table
    midnights = pl.Series([each.day for each in files]).cast(pl.Datetime("us"))

    def dated(chunk: pl.DataFrame) -> pl.DataFrame:
        micros = (chunk[cell(0)].cast(pl.Float64, strict=False) * 1000).round()
        since = micros.cast(pl.Int64, strict=False).cast(pl.Duration("us"))
        return chunk.with_columns((midnights.gather(chunk[SOURCE]) + since).alias(cell(0)))

    return _changed(table, dated, 0)


def _lean_forex_days(table: RawTable) -> RawTable:
    """Lean cuts days at midnight, so its Sunday holds the first hours of Monday's session."""
    table.require_one_file()

    def joined(chunk: pl.DataFrame) -> pl.DataFrame:
        day = pl.col(cell(0)).str.to_date("%Y%m%d %H:%M", strict=False)
        sunday = day.dt.weekday() == 7
        before_monday = sunday & (day.shift(-1) == day + pl.duration(days=1))
        after_sunday = before_monday.shift()
        changes = {cell(0): pl.when(sunday).then((day + pl.duration(days=1)).dt.to_string(stamp))}
        for first in (1, 6):  # the bid's prices, then the ask's
            opening, high, low = (cell(first + at) for at in range(3))
            changes[opening] = pl.when(after_sunday).then(pl.col(opening).shift())
            for name, sign in ((high, 1), (low, -1)):
                wider = sign * pl.col(name).cast(pl.Float64, strict=False).diff() < 0
                changes[name] = pl.when(after_sunday & wider).then(pl.col(name).shift())
        kept = chunk.select(before_monday.ne_missing(True)).to_series()
        new = (change.otherwise(pl.col(name)).alias(name) for name, change in changes.items())
        return chunk.with_columns(new).filter(kept)

    stamp = "%Y%m%d 00:00"
    return _changed(_lean(table), joined, 0)


def _lean_factors(table: RawTable) -> RawTable:
    """A row's factors hold up to its date, so a change is an action on the next session."""
    from tickloft.market.calendars import get_calendar

    table.require_one_file()
    sessions = get_calendar("XNYS").days

    def actions(chunk: pl.DataFrame) -> pl.DataFrame:
        days = chunk[cell(0)].str.to_date("%Y%m%d", strict=False)
        price, split, *reference = (
            read_numbers(chunk[cell(at)], ".")[0] for at in range(1, len(table.header))
        )
        bad = days.is_null() | ~((price > 0) & (split > 0)).fill_null(False)
        bad |= (days <= days.shift()).fill_null(False)
        if bad.any():
            raise table.error("it is not a later date and two factors", chunk[LINE].filter(bad)[0])
        following = sessions.take(sessions.searchsorted(days.to_physical(), "right"), mode="clip")
        kept = price / price.shift(-1)
        close = reference[0] if reference else price.clear(len(price))
        # The factors are rounded to seven decimals, which must not turn 7 into 7.000007.
        columns = [
            pl.Series(following).cast(pl.Date),
            (split.shift(-1) / split).round_sig_figs(5),
            (close * (1 - kept)).round(4),
            kept.set((close > 0).fill_null(False), None),
        ]
        return chunk.select(
            SOURCE, LINE, *(each.alias(cell(at)) for at, each in enumerate(columns))
        )

    # aaa.1.csv is an earlier company with the ticker AAA. Its actions reach it by their dates.
    symbol = re.sub(r"\.\d+$", "", stem_of(table.file_names[0])).upper()
    return replace(
        _changed(table, actions, *range(4)),
        header=["date", "split", "dividend", "factor"],
        symbols=[symbol],
    )


def _lean_map(table: RawTable) -> RawTable:
    """Each row gives a ticker and the last day on which the company traded under it."""
    table.require_one_file()
    cells = pl.concat(table.read({}, True), how="diagonal")
    days = cells[cell(0)].str.to_date("%Y%m%d", strict=False)
    if (bad := days.is_null() | cells[cell(1)].is_null()).any():
        raise table.error("it is not a date and a ticker", cells[LINE].filter(bad)[0])
    spells = sorted(zip(days, cells[cell(1)].str.to_uppercase(), strict=True))
    renames = [
        (old, new, last + timedelta(1)) for (last, old), (_, new) in pairwise(spells) if old != new
    ]
    return replace(
        table,
        header=["date", "split"],
        read=lambda _types, _progress: iter(()),
        renames=renames,
        rows_used_up=cells.height,
    )


def _ninjatrader_ticks(table: RawTable) -> RawTable:
    """A space stands before the fraction of a second."""
    stamp = pl.col(cell(0)).str.replace(r"^(\d{8} \d{6}) (\d{7})$", "$1.$2")
    return _changed(table, lambda chunk: chunk.with_columns(stamp), 0)


def _nautilus(table: RawTable, options: ReadOptions) -> RawTable:
    """Prices and sizes count billionths in 8 bytes or an integer, and 1e-16ths in 16 bytes."""
    if "open" in table.header and not options.stamped:
        raise table.error(
            "Nautilus stamps a bar at its start or at its end, as its adapter was set",
            choices=[
                Answer(f"Each stamp is its bar's {side}", {"stamped": side})
                for side in ("end", "start")
            ],
        )
    scaled = (*BAR_VALUES, *TICK_VALUES, *QUOTE_VALUES)
    names = [cell(at) for at, name in enumerate(table.header) if role_of(name) in scaled]

    def number(column: pl.Series) -> pl.Series:
        decimals = 9
        if column.dtype == pl.Binary:
            wide = column.bin.size().max() == 16
            column = column.bin.reinterpret(dtype=pl.Int128 if wide else pl.Int64)
            decimals = 16 if wide else 9
        if not column.dtype.is_integer():
            return column
        # Through decimal text, since dividing a float of over 53 bits would round twice.
        return (column.cast(pl.String) + f"e-{decimals}").cast(pl.Float64)

    return _changed(table, lambda chunk: chunk.with_columns(number(chunk[n]) for n in names))


_REWRITES: dict[Rewrite, Callable[[RawTable], RawTable]] = {
    "lean": _lean,
    "lean forex days": _lean_forex_days,
    "lean factors": _lean_factors,
    "lean map": _lean_map,
    "ninjatrader ticks": _ninjatrader_ticks,
}
