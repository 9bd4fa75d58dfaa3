"""Verbs that put things in the order they became known: as-of joins and events."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeVar

import polars as pl

import tickloft
from tickloft.errors import UsageError
from tickloft.loft.base import listed, retried_after_prune
from tickloft.loft.reading import Hours, Reading
from tickloft.market.bar_rules import MidPrice, bar_rule
from tickloft.market.intervals import Interval
from tickloft.market.schema import Shape
from tickloft.market.spans import LATEST, Moment, Span
from tickloft.read.frames import Frame, HasColumns
from tickloft.read.selection import Symbols
from tickloft.store.lookups.own_tables import own_table
from tickloft.store.state import State
from tickloft.store.versions import AsOf

if TYPE_CHECKING:
    from tickloft.read.as_of.joins import AsOfJoin


# A Polars or pandas frame. A join gives the kind that it was given.
Rows = TypeVar("Rows", bound=pl.DataFrame | HasColumns)

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


class Joining(Reading[Frame]):
    @retried_after_prune
    def join(
        self,
        rows: Rows,
        table: str,
        *,
        columns: str | Iterable[str] | None = None,
        tolerance: str | timedelta | None = None,
        interval: str | None = None,
        hours: Hours | None = None,
        as_of: AsOf | None = None,
    ) -> Rows:
        """Each row beside the last record of an own table that was known by its bar's end.

        In a table with periods, that is the newest period known, as last revised by then. The rows
        are a Polars or pandas frame, and come back as one of the same kind.

        Args:
            rows: They have `time`, and `symbol` if the table has symbols.
            table: An own table, by the name given to `write_table`.
            columns: The table's columns to add; by default all.
            tolerance: How old a record may be, such as "90d" or "36h". Older ones give nulls.
            interval: The length of the bars whose starts `time` holds. "ticks" says that they are
                instants. By default it is that of the stored bars which the rows are; other dates
                are days, and other instants are taken as they are.
            hours: "all" if the rows are days of all hours, which end after the close.
            others: As for `bars`.

        Example:
            >>> loft.write_table("earnings", "earnings.csv", known_at="announced")
            >>> loft.join(loft.bars("FAKE"), "earnings", columns=["eps"], tolerance="120d")
        """
        from tickloft.research.joining.rows import beside, join_columns

        state = self._store.state(as_of)
        own = own_table(state, table)
        keys = join_columns(rows, need_symbols=own.has_symbols)
        if not (names := list(dict.fromkeys(own.schema if columns is None else listed(columns)))):
            raise UsageError(f"`columns=` takes names of the table's columns, not {columns!r}")
        join = partial(self._joined, state, rows, keys, interval, hours, tolerance)
        return beside(rows, join(lambda to: to.table(own, names)), own.name)

    @retried_after_prune
    def join_quotes(self, trades: Rows, *, as_of: AsOf | None = None) -> Rows:
        """Each row beside its symbol's bid and ask from strictly before its time.

        Args:
            trades: A Polars or pandas frame with `symbol`, and instants in `time`.
            others: As for `bars`.

        Example:
            >>> loft.join_quotes(loft.ticks("FAKE", "2024-03-08", "2024-03-08"))
        """
        from tickloft.research.joining.quotes import last_quotes
        from tickloft.research.joining.rows import beside, join_columns

        keys = join_columns(trades)
        selection = self._select(keys["symbol"].unique().to_list(), None, None, as_of)
        return beside(trades, last_quotes(selection, keys), "quote")

    @retried_after_prune
    def join_statements(
        self,
        rows: Rows,
        statement: str = "income",
        period: Literal["quarter", "annual"] = "quarter",
        *,
        tolerance: str | timedelta | None = None,
        interval: str | None = None,
        as_of: AsOf | None = None,
    ) -> Rows:
        """Each bar beside the newest synced statement that was published before the bar's end.

        Args:
            statement: "income", "balance" or "cash_flow".
            period: "quarter" or "annual".
            others: As for `join`.

        Example:
            >>> loft.sync("fmp", "AAPL", data=["bars", "statements"])
            >>> loft.join_statements(loft.bars("AAPL"), "balance", "annual")
        """
        from tickloft.research.joining.rows import beside, join_columns
        from tickloft.research.joining.synced_records import statement_records

        state = self._store.state(as_of)
        join = partial(self._joined, state, rows, join_columns(rows), interval, None, tolerance)
        records = statement_records(state, statement, period)
        return beside(rows, join(lambda to: to.records(records)), statement)

    @retried_after_prune
    def join_rates(
        self,
        rows: Rows,
        *,
        tolerance: str | timedelta | None = None,
        interval: str | None = None,
        as_of: AsOf | None = None,
    ) -> Rows:
        """Each bar beside the Treasury yields public at its end, as `rate_10y` and so on.

        Args:
            others: As for `join`.

        Example:
            >>> loft.sync("fmp", data="rates")
            >>> loft.join_rates(loft.bars("FAKE", interval="1h"), interval="1h")
        """
        from tickloft.research.joining.rows import beside, join_columns
        from tickloft.research.joining.synced_records import rate_records

        state, keys = self._store.state(as_of), join_columns(rows, need_symbols=False)
        join = partial(self._joined, state, rows, keys, interval, None, tolerance)
        return beside(rows, join(lambda to: to.records(rate_records(state))), "rates")

    @retried_after_prune
    def events(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        streams: str | Iterable[str] = ("1d", "actions"),
        *,
        hours: Hours | None = None,
        as_of: AsOf | None = None,
        follow: bool = False,
    ) -> tickloft.Events[Frame]:
        """Several streams in the order they became known: a bar at its end, prices unadjusted.

        Iterate for single events, or call `.batches()` for frames. A bar whose period is not over
        is left out.

        Args:
            streams: Any of "ticks", "quotes", "actions", own tables, and intervals such as "5m"
                or "5m mid". An event has every column of its row.
            follow: Then give new ticks, quotes and bars as they arrive, until `end` has passed.
            others: As for `bars`.

        Example:
            >>> for event in loft.events("FAKE", "2024", streams=["1h", "actions"]):
            ...     print(event.time, event.stream)
        """
        from tickloft.research.joining.events import Events

        names = listed(streams)
        if follow:
            from tickloft.live.followed_events import FollowedEvents

            if as_of is not None:
                raise UsageError("`follow=True` does not take `as_of=`")
            span = Span.parse(start, end)
            return FollowedEvents(self._store, symbols, span, names, hours, self._converter())
        selection = self._select(symbols, start, end, as_of)
        hold = partial(self._held, selection.state)
        return Events(selection, names, hours, hold, self._converter())

    def _joined(
        self,
        state: State,
        rows: pl.DataFrame | HasColumns,
        keys: pl.DataFrame,
        interval: str | None,
        hours: str | None,
        tolerance: str | timedelta | None,
        find: Callable[[AsOfJoin], pl.DataFrame],
    ) -> pl.DataFrame:
        """What `find` takes from the as-of join of these rows, whose time and symbol are `keys`."""
        from tickloft.read.as_of.joins import AsOfJoin
        from tickloft.research.joining.row_lengths import joined_as_bars

        def join(length: Interval | None) -> pl.DataFrame:
            return find(AsOfJoin(state, keys, length, hours, _nanoseconds(tolerance)))

        if interval is not None:
            return join(_length(interval))
        has_close = "close" in rows.columns
        return joined_as_bars(state, self._store.cache, keys, join, has_close=has_close)


def _length(interval: str) -> Interval | None:
    """How long after its stamp a row is known. None if it is stamped when it is known."""
    if rule := bar_rule(interval):
        return rule.interval if isinstance(rule, MidPrice) else None
    return Shape.named(interval).interval


def _nanoseconds(tolerance: str | timedelta | None) -> int | None:
    if tolerance is None:
        return None
    if isinstance(tolerance, timedelta) and tolerance >= timedelta(0):
        return min(tolerance // timedelta(microseconds=1) * 1000, LATEST // 2)
    spelt = isinstance(tolerance, str) and re.fullmatch(r"(\d{1,9}) ?([a-z]+|[DHW])", tolerance)
    if not spelt or spelt[2].lower() not in _SECONDS:
        raise UsageError(
            f"`tolerance=` takes a timedelta or a length like 30m, 36h or 90d, not {tolerance!r}"
        )
    return min(int(spelt[1]) * _SECONDS[spelt[2].lower()] * 10**9, LATEST // 2)
