"""Finds the table in a text file: its separator, its header and its first row."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tickloft.errors import Answer, Call, InputError, UsageError
from tickloft.market.schema import PRICES
from tickloft.sources.tabular.columns.names import TICKER_NAME, name_key, role_of, split_affix
from tickloft.sources.tabular.columns.other_shapes import STRIKE
from tickloft.sources.tabular.containers.filenames import stem_of
from tickloft.sources.tabular.layouts.known import (
    LAYOUT_CLOSES,
    STATED_INTERVAL,
    exported,
    find_layout,
    signature,
)
from tickloft.sources.tabular.layouts.layout import PLAIN, Layout
from tickloft.sources.tabular.limits import check_width
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.times.date_patterns import CLOCK, has_clock, is_date

_SEPARATORS = ",;\t| "
_LINES = 100  # within which the header must lie
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_NUMBER = re.compile(r"[-+$'(]*[.,]?\d[\d.,\s']*([eE][-+]?\d+|[KMB%])?\)?")
_EPOCH = re.compile(r"-?\d{9,19}(\.\d+)?")
_PREFIXED = re.compile(r"(.+)\.(Open|High|Low|Close|Volume|Adjusted)")  # as R's quantmod writes
_TICKER = re.compile(r"(?!(USD|EUR|GBP|JPY|CHF|CAD|AUD|INR)$)[A-Z0-9^][A-Z0-9=.&-]*")  # not a unit
_UNIT = re.compile(r"|[-$€£]|[A-Z]{3}|GBp|[(\[].*[)\]]")
_PRICED = {*PRICES, "price", "bid", "ask", "adj_close"}
_TITLE_SYMBOL = re.compile(r"(?i:ticker|symbol)")


class NoTableError(InputError):
    """The text holds nothing like a table of prices."""


@dataclass(frozen=True)
class Heading:
    """What a text file's first lines show: how to split its rows, and where they start."""

    separator: str
    header: list[str]
    layout: Layout
    lines: int  # how many lines come before the first row
    start: int  # how many bytes do
    width: int  # the cells in a row, counting an empty one after a trailing separator
    padded: bool
    signature: str | None = None
    cells: str | None = None  # the kinds of a row's cells, where there is no header
    labels: list[str] | None = None  # each column's symbol, in a wide table
    symbol: str | None = None
    header_line: bytes = b""

    def opening(self, data: bytes) -> re.Pattern[bytes]:
        """Matches the start of files that are laid out the same. Group 1 is their symbol."""
        first, *rest = (
            data[: self.start].split(self.symbol.encode()) if self.symbol else [data[: self.start]]
        )
        if not rest:
            return re.compile(re.escape(first))
        symbol = rb'([^\s",;|]+)'
        return re.compile(re.escape(first) + symbol + rb"(?:\1)".join(map(re.escape, rest)))


def split_line(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip("\r\n")], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [each.strip() for each in cells]


def cell_kinds(cells: Sequence[str]) -> str:
    """A letter for each cell, as `Layout.cells` spells them; 8 may be a date or a number."""
    return "".join(map(_kind, cells)).rstrip("_")


def outer_rows(data: bytes) -> str:
    """The first and the last line, in which `Layout.rows` is searched."""
    first, last = data[:500].partition(b"\n")[0], data[-500:].rstrip().rpartition(b"\n")[2]
    return (first + b"\n" + last).decode(errors="replace").lstrip("\ufeff")


def _kind(text: str) -> str:
    if not text:
        return "_"
    if _EPOCH.fullmatch(text):
        return "E"
    if is_date(text):
        return "S" if has_clock(text) else "8" if text.isdigit() else "D"
    if _NUMBER.fullmatch(text):
        return "N"
    if CLOCK.fullmatch(text):
        return "T"
    return "B" if text.lower() in ("true", "false") else "W"


def _first_lines(data: bytes, name: str) -> tuple[list[bytes], list[str]]:
    raw = [match[0] for match, _ in zip(_LINE.finditer(data), range(_LINES), strict=False)]
    lines = [line.decode(errors="replace").lstrip("\ufeff") for line in raw]
    if any("\0" in line for line in lines[:5]):
        raise InputError(
            f"{name} is not CSV, Parquet, Arrow, JSON or a workbook",
            choices=[Answer("It is UTF-16 without a byte-order mark", {"encoding": "utf-16-le"})],
        )
    for number, line in enumerate(lines):
        check_width(f"{name}, line {number + 1},", max(map(line.count, _SEPARATORS[:-1])) + 1)
    return raw, lines


def find_any_heading(
    data: bytes, name: str, _file_name: str, _options: ReadOptions, wanted: set[str]
) -> Heading:
    """The heading of a table that need not hold prices. `wanted` has likely `name_key`s."""
    raw, lines = _first_lines(data, name)
    candidates = []
    for separator in _SEPARATORS[:-1]:
        rows = [split_line(line, separator) for line in lines]
        widths = [len(row) for row in rows if any(row)]
        for at, row in enumerate(rows):
            # A title fills few of the table's cells.
            if any(row) and 2 * sum(map(bool, row)) >= max(widths[-20:]):
                known = sum(name_key(each) in wanted or role_of(each) in wanted for each in row)
                regular = widths.count(len(row)) * (len(row) > 1)
                candidates.append(((known, regular, sum(map(bool, row)) > 1, -at), separator, row))
            if sum(kind in "DSEN8" for kind in map(_kind, row[:12])) > 1 and candidates:
                break
    if not candidates:
        raise InputError(f"{name} is empty")
    (*_, above), separator, header = max(candidates, key=lambda each: each[0])
    count = 1 - above
    return Heading(
        separator, header, PLAIN, count, sum(map(len, raw[:count])), len(header), padded=False
    )


def find_heading(data: bytes, name: str, file_name: str, options: ReadOptions) -> Heading:
    """The heading of a table of prices or actions, given the file's first bytes."""
    raw, lines = _first_lines(data, name)
    stem = stem_of(file_name)
    given = map(str, (options.columns or {}).values())
    named = {name_key(each) for each in given if not each.isdecimal()}
    found = _best_header(lines, named) or _header_of_tickers(lines)
    if found:
        try:
            heading = _below_header(lines, *found, stem, name)
        except UsageError as error:
            raise InputError(f"{name}: in {STATED_INTERVAL}, {error}") from None
    else:
        heading = _without_header(lines, name, stem, options, outer_rows(data))
    header_line = raw[found[0]].removeprefix(b"\xef\xbb\xbf") if found else b""
    return replace(heading, start=sum(map(len, raw[: heading.lines])), header_line=header_line)


def _best_header(lines: list[str], named: set[str]) -> tuple[int, str] | None:
    """The line and separator that give the most known names, a price among them."""
    best, most = None, 0
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            if separator not in line or (separator == " " and re.search(r"[,;\t|\d]", line)):
                continue
            cells = split_line(line, separator)
            if sum(kind in "DSEN8" for kind in map(_kind, cells[:12])) >= 2 and most >= 3:
                return best  # the rows have begun
            if _lists_tickers(cells, lines[max(number - 2, 0) : number + 3]):
                continue
            roles = {_role_in(each) for each in cells} - {None}
            given = named.intersection(map(name_key, cells)) if named else set()
            struck = any(STRIKE.fullmatch(name_key(each)) for each in cells)
            priced = given or struck or roles & _PRICED or _names_actions(cells)
            score = len(roles) + struck + 2 * len(given)
            # C, L and P are also tickers and venues, so a line that has numbers needs more known
            # names to count as a header.
            enough = 3 if any(_kind(each) in "DSEN8" for each in cells[:12]) else 1
            if priced and score > most and score >= enough:
                best, most = (number, separator), score
    return best


def _header_of_tickers(lines: list[str]) -> tuple[int, str] | None:
    """The line and separator that give a date's name, and then mostly tickers."""
    for number, line in enumerate(lines):
        for separator in _SEPARATORS[:-1]:
            first, *others = split_line(line, separator) or [""]
            tickers = sum(_kind(each) == "W" for each in filter(TICKER_NAME.fullmatch, others))
            if len(first) > 1 and role_of(first) == "time" and 2 * tickers > len(others):
                return number, separator
    return None


def _role_in(name: str) -> str | None:
    if name.lower() in LAYOUT_CLOSES:
        return "close"
    return role_of(name) or (parts[1] if (parts := split_affix(name)) else None)


def _names_actions(cells: list[str]) -> bool:
    roles = {"time" if name_key(each) == "exdate" else role_of(each) for each in cells}
    return "time" in roles and not roles.isdisjoint(("split", "dividend"))


def _lists_tickers(cells: list[str], near: list[str]) -> bool:
    """Whether this is yfinance's row of tickers, in which C, LOW and OPEN are no column names."""
    if cells[0] not in ("Ticker", "") or not all(map(_TICKER.fullmatch, cells[1:])):
        return False
    return 2 * len(set(cells[1:])) < len(cells) or any(line.startswith("Price") for line in near)


def _unprefixed(name: str) -> str:
    match = _PREFIXED.fullmatch(name)
    return match[2].replace("Adjusted", "Adj Close") if match else name


def _below_header(lines: list[str], at: int, separator: str, stem: str, name: str) -> Heading:
    """The heading of a file whose header is line `at`."""
    header = split_line(lines[at], separator)
    rows = [split_line(line, separator) for line in lines[at + 1 : at + 21]]
    # Between the header and the rows may lie units, remarks or more of the header.
    skipped = next((i for i, row in enumerate(rows) if not _is_preamble(row, header)), len(rows))
    between = [row for row in rows[:skipped] if any(row)]
    above = [row for line in lines[:at] if any(row := split_line(line, separator))]

    labels = _ticker_row(header, [*between[:1], *above[-1:]], between)
    from_yfinance = labels is not None
    if labels:
        header[0] = between[-1][0] if between and not any(between[-1][1:]) else "Date"
    elif not any(role_of(each) in ("close", "price") for each in header):
        labels = [match[1] if (match := _PREFIXED.fullmatch(each)) else "" for each in header]
        header = [_unprefixed(each) for each in header]
    symbols = set(filter(None, labels or ()))
    if not symbols:
        symbols = {r[1] for r in above if any(r[1:2]) and _TITLE_SYMBOL.fullmatch(name_key(r[0]))}
        labels = None

    header_signature = signature(header, from_yfinance)
    layout = find_layout(header_signature, None, stem, name)
    first = rows[skipped] if skipped < len(rows) else header
    if header[-1] == STATED_INTERVAL and first is not header and len(first) == len(header):
        layout = exported(first[-1])
    if layout.unnamed_last and len(first) == len(header) + 1:
        header.append(layout.unnamed_last)
    return Heading(
        separator,
        header,
        layout,
        lines=at + 1 + skipped,
        start=0,
        width=len(header) + (len(first) == len(header) + 1 and not first[-1]),
        padded=any(separator + " " in line for line in lines[at : at + 2]),
        signature=header_signature,
        labels=labels if len(symbols) > 1 else None,
        symbol=symbols.pop() if len(symbols) == 1 else None,
    )


def _is_preamble(cells: list[str], header: list[str]) -> bool:
    """Whether a line under the header is more of the header, its units or a list's title."""
    if not any(cells):
        return True
    if not any(cells[1:]):
        return role_of(cells[0]) == "time" or role_of(header[0]) in ("name", "isin")
    if role_of(header[0]) in ("name", "isin", "symbol") and cells[0] not in ("", "-"):
        return False
    if cells[0] in ("Ticker", "") and all(map(_TICKER.fullmatch, cells[1:])):
        return cells[0] == "Ticker" or len(set(cells[1:])) == 1 or _repeats(header)
    units = all(
        _UNIT.fullmatch(c) for c, n in zip(cells, header, strict=False) if role_of(n) in _PRICED
    )
    return units and not any(kind in "DSEN8T" for kind in map(_kind, cells))


def _repeats(header: list[str]) -> bool:
    return len(set(header)) < len(header) and header.count("") < 2


def _ticker_row(
    header: list[str], near: list[list[str]], between: list[list[str]]
) -> list[str] | None:
    """The symbols in pandas' two-level header, as yfinance writes it."""
    index_named = any(role_of(row[0]) == "time" and not any(row[1:]) for row in between)
    for row in near:
        if len(row) != len(header) or not all(row[1:]):
            continue
        # After reset_index, the tickers lie under the names, with nothing under Date.
        flattened = not row[0] and role_of(header[0]) == "time" and row in between
        tickers = all(map(_TICKER.fullmatch, row[1:]))
        several = len(set(row[1:])) == 1 or _repeats(header)
        if row[0] == "Ticker" or index_named or (flattened and tickers and several):
            return ["", *row[1:]]
    return None


def _without_header(
    lines: list[str], name: str, stem: str, options: ReadOptions, rows: str
) -> Heading:
    """Rows with no known names above them: either no header, or one that we cannot read."""
    for separator in ",;" if lines and not options.columns else "":
        # These layouts are known by the file's name, and their rows may hold no usual stamp.
        cells = split_line(lines[0], separator)
        layout = find_layout(None, kinds := cell_kinds(cells), stem, name, rows)
        if layout.rewrite:
            header = layout.columns.split(",")[: len(cells)]
            return Heading(separator, header, layout, 0, 0, len(header), False, cells=kinds)
    for at, line in enumerate(lines):
        separator = max(_SEPARATORS[-2::-1], key=lambda each: _stamped_width(line, each))
        if not _stamped_width(line, separator):
            continue
        cells = split_line(line, separator)
        start = at
        while start and re.match("[DSE8]", cell_kinds(split_line(lines[start - 1], separator))):
            start -= 1  # a row that has a stamp and no number
        above = next((split_line(x, separator) for x in reversed(lines[:start]) if x.strip()), [])
        beside_index = len(above) == len(cells) == 2 and above[1] and not above[0]
        if beside_index or sum(map(bool, above)) > max(1, len(cells) // 2):
            layout = find_layout(signature(above), None, stem, name)
            return Heading(separator, above, layout, start, 0, len(above), False, signature(above))
        kinds = cell_kinds(cells)
        layout = PLAIN if options.columns else find_layout(None, kinds, stem, name, rows)
        if layout is PLAIN and not options.columns:
            raise InputError(
                f"{name} has no header, and its {len(cells)} columns fit no known layout; "
                "give their positions",
                example=Call({"columns": {"time": 1, "close": 5}}),
            )
        header = layout.columns.split(",")[: len(kinds)] if layout.columns else []
        header += [f"column_{n + 1}" * bool(cells[n]) for n in range(len(header), len(cells))]
        padded = separator + " " in line
        return Heading(separator, header, layout, at, 0, len(header), padded, cells=kinds)
    first = next((line.strip() for line in lines if line.strip()), "")
    raise NoTableError(
        f"{name} holds no table of prices: no line among the first {_LINES} names a close, price "
        f"or bid, and it begins {first[:80]!r}; name them",
        example=Call({"columns": {"time": "NAME", "close": "NAME"}}),
    )


def _stamped_width(line: str, separator: str) -> int:
    """Scores a separator by its count of cells; 0 unless they include a stamp and a number."""
    kinds = cell_kinds(split_line(line, separator))
    clean = kinds.count("W") <= len(kinds) // 2
    return (
        len(kinds) * (1 if separator == "," else 3)
        if clean and re.search("[EDS8].*N|N.*[EDS8]", kinds)
        else 0
    )
