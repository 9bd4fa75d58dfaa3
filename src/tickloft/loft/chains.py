"""Verbs for option chains."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Literal

import numpy as np

from tickloft.loft.base import listed, retried_after_prune
from tickloft.loft.reading import Columns
from tickloft.loft.writing import Duplicates, Writing
from tickloft.market.schema import CONTRACT, OPTIONS
from tickloft.market.spans import Bound, Moment
from tickloft.read.bars.queries import with_columns
from tickloft.read.frames import AnyFrame, Frame, Zone
from tickloft.read.selection import StoredQuery, Symbols
from tickloft.report import Report
from tickloft.store.versions import AsOf

Right = Literal["call", "put"]


class Chains(Writing[Frame]):
    def write_options(
        self,
        frame: AnyFrame,
        *,
        symbol: str | None = None,
        on: str | date | None = None,
        interval: str | None = None,
        tz: Zone | None = None,
        calendar: str | os.PathLike[str] | None = None,
        replace: bool = False,
        current_tickers: bool = False,
        duplicates: Duplicates = "error",
        columns: Mapping[str, str | int] | None = None,
        date_format: str | None = None,
        where: Mapping[str, str] | None = None,
        stamped: Literal["start", "end"] | None = None,
        skip_bad_rows: bool = False,
    ) -> Report:
        """Upsert options' prices, by underlying, contract and time.

        Args:
            frame: Time, symbol (the underlying), expiry, strike and right, or a `contract` as the
                OCC or Deribit spell it, and any prices. `time` is when a row became known.
            interval: The rows are bars of this length, stamped with their starts.
            replace: Delete each underlying's stored rows from the frame's first to its last stamp.
            others: As for `import_files`.

        Example:
            >>> calls = pl.DataFrame({"contract": ["KO240315C00060000"], "bid": 0.2, "ask": 0.22})
            >>> loft.write_options(calls, on="2024-03-08")
        """
        return self._write(frame, OPTIONS.table, locals())

    @retried_after_prune
    def options(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        expiry: Moment | None = None,
        strike: float | Iterable[float] | None = None,
        right: Right | None = None,
        root: str | None = None,
        columns: Columns = None,
        tz: Zone | None = None,
        as_of: AsOf | None = None,
    ) -> Frame:
        """The stored rows of options on these underlyings, by time, symbol and contract.

        Args:
            expiry: Only contracts that expire on this day, or in this month or year.
            strike: Only those of this strike, or of these.
            right: Only calls, or only puts.
            root: Only those of this root, such as SPXW.
            columns: The columns to give after `time`, `symbol` and the contract's.
            others: As for `bars`.

        Example:
            >>> loft.options("FAKE", expiry="2024-03-15", right="call")
        """
        from tickloft.read.contracts import Tests, contract_rows

        tests: Tests = {}
        days = None
        if expiry is not None:
            days = Bound.parse(expiry).day, Bound.parse(expiry, last=True).day
        if strike is not None:
            strikes = [*map(float, strike if isinstance(strike, Iterable) else [strike])]
            tests["strike"] = lambda stored: np.isin(stored.to_numpy(), strikes)
        if right is not None:
            tests["right"] = lambda stored: (stored == right).to_numpy()
        if root is not None:
            tests["root"] = lambda stored: (stored == root).to_numpy()
        if columns is not None:
            columns = [*CONTRACT, *listed(columns)]
        selection = self._select(symbols, start, end, as_of, tz)
        query = with_columns(columns, StoredQuery, selection, OPTIONS)
        assert isinstance(query, StoredQuery)
        return self._shown(contract_rows(selection, query, days, tests), tz)

    @retried_after_prune
    def chain(
        self,
        symbol: str,
        at: Moment | None = None,
        *,
        tz: Zone | None = None,
        as_of: AsOf | None = None,
    ) -> Frame:
        """Each live contract's last row of a trading day, with `underlying_price` as traded.

        Args:
            symbol: The underlying.
            at: Only what was known by this instant. A date means its end. By default, the newest.
            others: As for `bars`.

        Example:
            >>> loft.chain("FAKE", at="2024-03-08")
        """
        from tickloft.read.chains import chain

        selection = self._select(symbol, None, at, as_of, tz)
        assert selection.symbols
        return self._shown(chain(selection, selection.symbols[0], selection.span.end), tz)
