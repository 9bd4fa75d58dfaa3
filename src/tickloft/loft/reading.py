"""Verbs that read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, Literal, TypeVar

import polars as pl

from tickloft.errors import UsageError
from tickloft.loft.base import Verbs, listed, retried_after_prune
from tickloft.market.schema import QUOTES, SHAPES, TICKS
from tickloft.market.spans import Moment, Span
from tickloft.read.bars.queries import Columns as Columns
from tickloft.read.bars.queries import any_bars, stored_rows, with_columns
from tickloft.read.bars.screening import Screen
from tickloft.read.contents import list_series
from tickloft.read.frames import Frame, Zone, zone_named
from tickloft.read.selection import Symbols
from tickloft.store.state import State
from tickloft.store.versions import AsOf

Adjust = Literal["none", "splits", "all", "difference"]
Hours = Literal["regular", "all"]
Batch = TypeVar("Batch")


class Reading(Verbs[Frame]):
    @retried_after_prune
    def bars(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        interval: str = "1d",
        adjust: Adjust = "none",
        hours: Hours | None = None,
        index: str | None = None,
        currency: str | None = None,
        columns: Columns = None,
        tz: Zone | None = None,
        as_of: AsOf | None = None,
    ) -> Frame:
        """Bars sorted by (time, symbol), each stamped with its start.

        If any is still under way, a column `unfinished` marks it.

        Args:
            symbols: One ticker or several. By default, all.
            start: The first day or instant. A date means that whole trading day of the symbol's
                calendar, or the UTC day without one.
            end: The last day or instant, which is included.
            interval: Such as `5m`, `1d` or `1w`. What is not stored is derived from finer rows.
                Also `500 trades`, `1e4 volume` or `1e6 dollars` of ticks, and `5m mid` of quotes.
            adjust: Adjust prices for `splits`, or for `all`, which adds dividends and rolls.
                `difference` shifts the earlier bars of a continuous future such as `ES.v.0`.
            hours: The `regular` session, or `all` hours. By default days are regular and shorter
                bars are all.
            index: Keep a symbol's rows only while it is a member of this index.
            currency: Convert prices to this, at the last rate known by each bar's end.
            columns: The columns to give after `time` and `symbol`. Fewer are quicker to read.
            tz: Show times in this zone, and read a start or end that is a clock time in it.
                The dates of daily bars stay as they are.
            as_of: A version number, a snapshot's name or an instant.

        Example:
            >>> loft.bars(["FAKE", "MOCK"], "2024-03", interval="1h", columns=["close"])
        """
        selection = self._select(symbols, start, end, as_of, tz, currency)
        screen = Screen(selection, interval, hours, index)
        query = with_columns(columns, any_bars, screen.selection, interval, adjust, hours)
        return self._shown(screen.whole(query.read()), tz)

    @retried_after_prune
    def ticks(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        columns: Columns = None,
        tz: Zone | None = None,
        as_of: AsOf | None = None,
    ) -> Frame:
        """Trades sorted by (time, symbol). Those that share both keep their source order.

        Args:
            others: As for `bars`.

        Example:
            >>> loft.ticks("FAKE", "2024-03-08T14:30:00Z", "2024-03-08T14:35:00Z")
        """
        selection = self._select(symbols, start, end, as_of, tz)
        return self._shown(with_columns(columns, stored_rows, selection, TICKS).read(), tz)

    @retried_after_prune
    def quotes(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        columns: Columns = None,
        tz: Zone | None = None,
        as_of: AsOf | None = None,
    ) -> Frame:
        """Bids and asks, in the order of `ticks`.

        Args:
            others: As for `bars`.

        Example:
            >>> loft.quotes("FAKE", "2024-03-08", columns=["bid", "ask"])
        """
        selection = self._select(symbols, start, end, as_of, tz)
        return self._shown(with_columns(columns, stored_rows, selection, QUOTES).read(), tz)

    @retried_after_prune
    def replay(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        interval: str = "1d",
        adjust: Adjust = "none",
        hours: Hours | None = None,
        index: str | None = None,
        currency: str | None = None,
        columns: Columns = None,
        tz: Zone | None = None,
        as_of: AsOf | None = None,
        follow: bool = False,
    ) -> Iterator[Frame]:
        """The rows of `bars` as a series of frames, in bounded memory.

        No stored timestamp is split across frames. Only `follow` sees writes made meanwhile.

        Args:
            interval: That of bars, or `ticks`, `quotes`, `options` or `book` to replay those.
            follow: Then give new rows as they arrive, late ones included, until `end` has passed.
                A bar comes when it has ended.
            others: As for `bars`.

        Example:
            >>> for batch in loft.replay(interval="1m", columns=["close"]):
            ...     print(batch["time"][0], len(batch))
        """
        if interval in SHAPES and (adjust != "none" or hours == "regular" or currency):
            raise UsageError(
                f"{interval} are replayed as stored: leave out `adjust=`, `hours=` and `currency=`"
            )
        if follow:
            if index is not None or as_of is not None:
                raise UsageError("`follow=True` takes neither `index=` nor `as_of=`")
            options = {"adjust": adjust, "hours": hours, "currency": currency}
            frames = self._followed(symbols, start, end, interval, columns, tz, **options)
            return (self._shown(rows, tz) for rows in frames if len(rows))
        selection = self._select(symbols, start, end, as_of, tz, currency)
        screen = Screen(selection, interval, hours, index)
        selection = screen.selection
        if interval in SHAPES:
            query = with_columns(columns, stored_rows, selection, SHAPES[interval])
        else:
            query = with_columns(columns, any_bars, selection, interval, adjust, hours)
        batches = screen.batches(query.batches())
        return self._held(selection.state, map(self._converter(tz), batches))

    @retried_after_prune
    def ls(self, symbols: Symbols = None, *, as_of: AsOf | None = None) -> Frame:
        """Each stored series: symbol, interval, rows, first, last, basis and calendar.

        Args:
            others: As for `bars`.

        Example:
            >>> loft.ls("FAKE")
        """
        state = self._store.state(as_of)
        return self._shown(list_series(state, state.instruments.resolve(symbols)))

    def _followed(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        interval: str = "ticks",
        columns: Columns = None,
        tz: Zone | None = None,
        **options: Any,
    ) -> Iterator[pl.DataFrame]:
        """Stored rows and then new ones. While none come, a frame without rows is given often."""
        from tickloft.live.following import Follower

        span = Span.parse(start, end)
        span = span if tz is None else span.in_zone(zone_named(tz))
        names = None if columns is None else listed(columns)
        follower = Follower(self._store, symbols, span, [interval], names, **options)
        past = self._held(follower.selection.state, follower.history(interval))

        def frames() -> Iterator[Any]:
            with closing(follower):
                yield None
                yield from past
                for found in follower.rounds():
                    yield (
                        found[interval] if found else pl.DataFrame(schema=follower.schema(interval))
                    )

        next(iterator := frames())  # from here on, dropping the iterator closes the follower
        return iterator

    def _held(self, state: State, batches: Iterable[Batch]) -> Iterator[Batch]:
        """`batches`, safe from pruning from now until the iterator ends or is dropped."""

        def hold() -> Iterator[Any]:
            with self._store.holding(state):
                yield None
                yield from batches

        iterator = hold()
        next(iterator)  # takes the hold now, not at the caller's first batch
        return iterator
