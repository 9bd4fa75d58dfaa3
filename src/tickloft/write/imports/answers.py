"""Keeping in the store how files are written, by header and by series."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from tickloft.sources.answers import ANY_SYMBOL, OF_A_HEADER, Answers, combined
from tickloft.sources.feed import Feed
from tickloft.sources.tabular import ReadOptions
from tickloft.store.state import State
from tickloft.store.transaction import Transaction
from tickloft.write.writer import Writer

_TABLE = "answers"
_SCHEMA = dict.fromkeys(["header", "symbol", "option", "value"], pl.String())  # the value is JSON


def _rows(state: State) -> pl.DataFrame:
    rows = pl.concat([pl.DataFrame(schema=_SCHEMA), state.frame(_TABLE)], how="diagonal")
    return rows.with_columns(pl.col("symbol").fill_null(ANY_SYMBOL))


def listed_answers(state: State) -> pl.DataFrame:
    """A row for each value, with the series that have it."""
    symbols = pl.col("symbol").filter(pl.col("symbol") != ANY_SYMBOL).sort().str.join(", ")
    key = ["header", "option", "value"]
    return _rows(state).group_by(key).agg(symbols=symbols).sort(key)


def stored_answers(state: State) -> Answers:
    return Answers(_rows(state).rows())


def forget_answers(pending: Transaction, header: str | None) -> int:
    """Forget those of one header, or all. Gives how many there were."""
    rows = _rows(pending.state)
    kept = rows.clear() if header is None else rows.filter(pl.col("header") != header)
    if len(kept) < len(rows):
        pending.put(_TABLE, kept)
    return len(rows) - len(kept)


class AnswerKeeper:
    """Keeps how an import's files were read, for those that were stored."""

    def __init__(self, reading: ReadOptions) -> None:
        # Nothing in another symbol's 38,923 would show a decimal mark to be the wrong one.
        given = {name: getattr(reading, name) for name in OF_A_HEADER if name != "decimal"}
        # Beside `symbol=`, a close named like a ticker picks one symbol out of a wide file.
        close = str((reading.columns or {}).get("close", ""))
        if reading.symbol and (close.isupper() or close.upper() == reading.symbol.upper()):
            del given["columns"]
        self._given = {name: value for name, value in given.items() if value}
        self._seen: list[tuple[str, str, str, Mapping[str, Any]]] = []

    def see(self, writer: Writer, feed: Feed) -> None:
        if feed.header and feed.written_as:
            options, series = feed.written_as
            names = [writer.name_of(name) for name in feed.names]
            self._seen += [(names[at], feed.header, symbol, options) for at, symbol in series]

    def keep(self, writer: Writer) -> None:
        """Call it once all inputs are stored. It makes no version if the write made none."""
        pending = writer.pending
        if not (self._seen and (pending.committed or pending.state.changed)):
            return
        earlier = stored_answers(pending.state)
        now: dict[tuple[str, str], Mapping[str, Any]] = {}
        for name, header, symbol, options in self._seen:
            if name in writer.report.failures:
                continue
            # An answer that a file has proven false for its header answers for no other file.
            of_header = now.get((header, ANY_SYMBOL), earlier.of_header(header))
            standing = {
                option: value
                for option, value in of_header.items()
                if option in ("columns", "price_scale") or options.get(option, value) == value
            }
            now[header, ANY_SYMBOL] = combined(standing, self._given)
            now[header, symbol] = options
        now = {(h, s): new for (h, s), new in now.items() if new != earlier.of_series(h).get(s, {})}
        if now:
            kept = [row for row in _rows(pending.state).rows() if row[:2] not in now]
            kept += [
                (*key, option, json.dumps(value, ensure_ascii=False))
                for key, options in now.items()
                for option, value in options.items()
            ]
            pending.put(_TABLE, pl.DataFrame(sorted(kept), _SCHEMA, orient="row"))
