"""The table functions `chain` and `book`. DuckDB takes none from Python, so each call in a query's
text is made first, and its rows stand in for it.
"""

from __future__ import annotations

import re
from itertools import pairwise

import duckdb
import polars as pl

from tickloft.audit.books import moments_of, read_books
from tickloft.errors import UsageError
from tickloft.market.spans import Span
from tickloft.read.chains import chain
from tickloft.read.selection import Selection

_NAME = re.compile(rb"(?i)(chain|book)\s*\(")
_TEXT = rb"'((?:[^']|'')*)'"
_CALL = re.compile(
    rb"(?i)(chain|book)\s*\(\s*%s\s*"
    rb"(?:,\s*(?:\"?at\"?\s*(?::=|=>?)\s*)?(?:date\s*)?%s(?:::date)?\s*)?"
    rb"(?:,\s*(?:depth\s*(?::=|=>?)\s*)?(\d{1,9})\s*)?\)" % (_TEXT, _TEXT)
)
USAGE = (
    "select from chain('SPY', '2024-01-19 15:45') or from book('BTC/USDT', '2024-01-19 15:45', 5), "
    "with the symbol and the time written out in quotes"
)


def with_calls_made(query: str, selection: Selection) -> tuple[str, dict[str, pl.DataFrame]]:
    """The query with a table's name in place of each call, and those tables."""
    text, tables = query.encode(), dict[str, pl.DataFrame]()
    if not _NAME.search(text):
        return query, tables
    starts = [start for start, _ in duckdb.tokenize(query)]
    for before, start in reversed(list(pairwise(starts))):
        follows = text[before:start].lower().startswith((b"from", b"join", b","))
        if follows and (call := _CALL.match(text, start)):
            name = f"_call_{len(tables)}"
            tables[name] = _rows(selection, *(part.decode() for part in call.groups(b"")))
            text = text[:start] + name.encode() + text[call.end() :]
    return text.decode(), tables


def _rows(selection: Selection, function: str, symbol: str, at: str, depth: str) -> pl.DataFrame:
    symbols = selection.state.instruments.resolve(symbol.replace("''", "'"))
    assert symbols
    if function.lower() == "chain" and not depth:
        return chain(selection, symbols[0], Span.parse(None, at or None).end)
    if function.lower() == "chain" or not at:
        raise UsageError(USAGE)
    own = selection._replace(symbols=symbols, span=Span())
    return read_books(own, moments_of(at), None, int(depth or 5))
