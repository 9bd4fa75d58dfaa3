"""Verbs for order books."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

import polars as pl

from tickloft.errors import UsageError
from tickloft.loft.base import retried_after_prune
from tickloft.loft.writing import Duplicates, Writing
from tickloft.market.schema import BOOK
from tickloft.market.spans import Moment
from tickloft.read.frames import AnyFrame, Frame, Zone, zone_named
from tickloft.read.selection import Symbols
from tickloft.report import Report
from tickloft.store.versions import AsOf


class Books(Writing[Frame]):
    def write_book(
        self,
        frame: AnyFrame,
        *,
        symbol: str | None = None,
        tz: Zone | None = None,
        calendar: str | os.PathLike[str] | None = None,
        replace: bool = False,
        append: bool = False,
        current_tickers: bool = False,
        duplicates: Duplicates = "error",
        columns: Mapping[str, str | int] | None = None,
        date_format: str | None = None,
        where: Mapping[str, str] | None = None,
        skip_bad_rows: bool = False,
        price_scale: float | None = None,
    ) -> Report:
        """Add a book's updates, in their order of arrival, under the rules for ticks.

        Args:
            frame: Time, symbol, side (bid or ask), price, size and snapshot. A row sets the total
                size at its price, and 0 removes the level. Adjacent rows of one stamp with
                `snapshot` true replace the book.
            others: As for `import_files`.

        Example:
            >>> levels = pl.DataFrame({"side": ["bid", "ask"], "price": [59.3, 59.4], "size": 100})
            >>> snapshot = levels.with_columns(time=pl.lit("2024-03-08T15:00:00Z"), snapshot=True)
            >>> loft.write_book(snapshot, symbol="KO")
        """
        return self._write(frame, BOOK.table, locals())

    @retried_after_prune
    def book(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        at: Moment | pl.Series | Iterable[Moment] | None = None,
        every: str | None = None,
        depth: int = 5,
        tz: Zone | None = None,
        as_of: AsOf | None = None,
    ) -> Frame:
        """The best levels: `bid_1`, `bid_size_1`, `ask_1`, `ask_size_1` and so on.

        Each row follows all updates stamped up to its `time`, and is null where the book is not
        known. With neither `at` nor `every`, there is a row for each stamp of an update.

        Args:
            at: An instant, or several, which keep their order. A date means its end.
            every: A step from `start` to `end`, such as `100ms`, `1s` or `5m`.
            depth: How many levels of each side.
            others: As for `bars`.

        Example:
            >>> loft.book("MOCK", every="1m", depth=2)
        """
        from tickloft.audit.books import moments_of, read_books

        if at is not None and (start, end, every) != (None, None, None):
            raise UsageError("give either `at=`, or `start`, `end` and `every=`")
        selection = self._select(symbols, start, end, as_of, tz)
        moments = None if at is None else moments_of(at, None if tz is None else zone_named(tz))
        return self._shown(read_books(selection, moments, every, depth), tz)
