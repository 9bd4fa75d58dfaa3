"""Verbs about instruments: what they are, and which ticker meant which when."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import date
from typing import TYPE_CHECKING, Literal

from tickloft.errors import UsageError
from tickloft.loft.base import Verbs, retried_after_prune
from tickloft.market.days import day_from_number
from tickloft.market.spans import Bound, Moment
from tickloft.read.frames import Frame, TableSource
from tickloft.report import Change
from tickloft.store.versions import AsOf

if TYPE_CHECKING:
    from tickloft.store.transaction import Transaction

Choice = str | Iterable[str] | None


def day_of(moment: Moment) -> date:
    """The day that a moment names. A year or a month is refused, as its day would be a guess."""
    first, last = Bound.parse(moment), Bound.parse(moment, last=True)
    if first.day != last.day:
        raise UsageError(f"{moment!r} is not one day; write it like 2024-03-08")
    return day_from_number(first.day)


class Describing(Verbs[Frame]):
    def write_instruments(self, frame: TableSource, *, date_format: str | None = None) -> Change:
        """Store facts about instruments, from a frame or the path of a file.

        It has `symbol` and any of name, exchange, currency, type, isin, sector, industry,
        calendar, tags, listed and delisted; a future also has root, expiry and multiplier. A null
        leaves what is stored. A ticker may come once for each company that held it, with listing
        spans that do not overlap.

        Args:
            frame: A CSV, Excel, JSON or Parquet file, or a Polars, pandas or Arrow frame.
            others: As for `write_table`.

        Example:
            >>> loft.write_instruments({"symbol": ["FAKE"], "currency": ["USD"]})
        """
        from tickloft.curate.describing import describe
        from tickloft.sources.instruments import read_instruments
        from tickloft.sources.tabular import ReadOptions

        rows, unknown = read_instruments(frame, ReadOptions(date_format=date_format))
        change = self._change("write_instruments", lambda at: describe(at, rows), create=True)
        if unknown:
            change.notes.append(f"These columns are not kept: {', '.join(unknown)}.")
        return change

    def describe(
        self,
        symbols: str | Iterable[str],
        *,
        name: str | None = None,
        exchange: str | None = None,
        currency: str | None = None,
        type: str | None = None,
        isin: str | None = None,
        sector: str | None = None,
        industry: str | None = None,
        calendar: str | None = None,
        tags: str | Iterable[str] | None = None,
        listed: Moment | None = None,
        delisted: Moment | None = None,
        root: str | None = None,
        expiry: Moment | None = None,
        multiplier: float | None = None,
    ) -> Change:
        """Store the same facts about one or more instruments. What is left out stays as it is.

        Args:
            symbols: One ticker, or several.
            name, exchange, type, isin, sector, industry: Any text.
            currency: That of its prices, such as "USD" or "GBp".
            calendar: Its market's calendar, such as "XNYS" or "24/7".
            tags: These take the place of the tags that it has.
            listed: Its first day.
            delisted: Its last day.
            root: A future's product.
            expiry: A future's last day.
            multiplier: What one point of a future's price is worth.

        Example:
            >>> loft.describe(["FAKE", "MOCK"], sector="Industrials")
        """
        facts = {fact: value for fact, value in locals().items() if value is not None}
        del facts["self"], facts["symbols"]
        if not facts:
            raise UsageError('give a fact to store, such as `calendar="XNYS"`')
        facts |= {
            day: day_of(facts[day]) for day in facts.keys() & {"listed", "delisted", "expiry"}
        }
        names = [symbols] if isinstance(symbols, str) else symbols
        return self.write_instruments([{"symbol": symbol, **facts} for symbol in names])

    def rename(
        self,
        old: str,
        new: str,
        on: Moment,
        *,
        append: bool = False,
        adjusted_to: Literal["last"] | None = None,
    ) -> Change:
        """Record that `old` trades as `new` from the day `on`. Its whole history reads as `new`.

        Rows already stored as `new` join it, unless they look like another company's. A company
        that held `new` and was delisted earlier stays reachable under a name like XYZ@2022-01-28.

        Args:
            old: The ticker until now.
            new: The ticker from now on.
            on: The first day under the new ticker.
            append: Says that adjusted bars under the two tickers are on one scale.
            adjusted_to: "last" says that each ticker's are adjusted up to its own last bar.

        Example:
            >>> loft.rename("MOCK", "SOUP", on="2024-03-11")
        """
        from tickloft.curate.identity import rename
        from tickloft.write.adjusted.stored import stated_by
        from tickloft.write.options import WriteOptions

        day, answer = day_of(on), stated_by(WriteOptions(append=append, adjusted_to=adjusted_to))
        return self._change(f"rename {old} {new}", lambda at: rename(at, old, new, day, answer))

    def delist(self, symbol: str, on: Moment) -> Change:
        """Record an instrument's last day. Rows stored after it become a new instrument.

        Later writes past that day are refused until `reuse` or `relist` says whose they are.

        Args:
            symbol: Its ticker.
            on: Its last day.

        Example:
            >>> loft.delist("DUMMY", on="2024-03-28")
        """
        from tickloft.curate.identity import delist

        day = day_of(on)
        return self._change(
            f"delist {symbol}", lambda at: delist(at, {at.state.instruments.key(symbol): day})
        )

    def relist(self, symbol: str) -> Change:
        """Take back a delisting, and join what was stored under the ticker since.

        Args:
            symbol: The delisted ticker.

        Example:
            >>> loft.delist("DUMMY", on="2024-03-28")
            >>> loft.relist("DUMMY")
        """
        from tickloft.curate.identity import relist

        return self._change(f"relist {symbol}", lambda at: relist(at, symbol))

    def reuse(self, symbol: str) -> Change:
        """Give a delisted instrument's ticker to a new one, which takes the rows after that day.

        Args:
            symbol: The delisted ticker.

        Example:
            >>> loft.delist("DUMMY", on="2024-03-28")
            >>> loft.reuse("DUMMY")
        """
        from tickloft.curate.identity import reuse

        return self._change(f"reuse {symbol}", lambda at: reuse(at, symbol))

    @retried_after_prune
    def universe(
        self,
        on: Moment | None = None,
        *,
        index: str | None = None,
        exchange: Choice = None,
        type: Choice = None,
        currency: Choice = None,
        sector: Choice = None,
        industry: Choice = None,
        tag: Choice = None,
        top: int | None = None,
        lookback: int = 90,
        as_of: AsOf | None = None,
    ) -> list[str]:
        """The symbols that traded on a day, or in the last session before it, dead ones included.

        They are sorted by name or, with `top`, by dollar volume.

        Args:
            on: The day; by default the newest stored one.
            index: Keep that day's members. A warning counts those without prices.
            exchange, type, currency, sector, industry, tag: Keep those with one of these values.
            top: Keep so many with the most dollar volume before that day.
            lookback: Over how many days that volume is counted.
            others: As for `bars`.

        Example:
            >>> loft.universe("2023-06-01", currency="USD", top=3)
        """
        from tickloft.read.as_of.universe import find_universe

        if (top is not None and top < 1) or not 1 <= lookback <= 36_500:
            raise UsageError("`top=` must be at least 1, and `lookback=` from 1 to 36,500 days")
        filters = {"exchange": exchange, "type": type, "currency": currency, "sector": sector}
        filters |= {"industry": industry, "tags": tag}
        wanted = {column: values for column, values in filters.items() if values is not None}
        state, day = self._store.state(as_of), None if on is None else day_of(on)
        return find_universe(state, self._store.cache, day, wanted, top, lookback, index)

    def _change(
        self, source: str, stage: Callable[[Transaction], list[str]], *, create: bool = False
    ) -> Change:
        """Run `stage` in a transaction. The lines that it returns become the change's notes."""
        from tickloft.store.transaction import transaction

        with transaction(self._store, source, create=create) as pending:
            notes = stage(pending)
        return Change(pending.committed, notes)
