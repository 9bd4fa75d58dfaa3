"""Verbs that run SQL."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from tickloft.loft.base import retried_after_prune
from tickloft.loft.reading import Reading
from tickloft.market.spans import Moment
from tickloft.read.frames import AnyFrame, Frame, Zone
from tickloft.read.selection import Symbols
from tickloft.store.versions import AsOf

Parameters = Sequence[Any] | Mapping[str, Any] | None


class Sql(Reading[Frame]):
    @retried_after_prune
    def sql(
        self,
        query: str,
        parameters: Parameters = None,
        *,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        frames: Mapping[str, AnyFrame] | None = None,
        tz: Zone | None = None,
        as_of: AsOf | None = None,
    ) -> Frame:
        """Run DuckDB SQL on the store's tables, `bars_<interval>` and `bars_<interval>_adjusted`.

        Those views hold the rows that a read of `symbols`, `start` and `end` gives.

        Args:
            query: One statement, or several of which the last gives the result.
            parameters: Values for `?` as a list, or for `$name` as a mapping.
            symbols: Keep the views of bars, ticks and quotes to these symbols.
            frames: Your own Polars or pandas frames, as tables of these names. A named
                index of a pandas frame becomes a column.
            tz: Show the times of the result in this zone. The query itself runs in UTC.
            others: As for `bars`.

        Example:
            >>> loft.sql("select symbol, max(close) from bars_1d group by all", start="2024")
        """
        from tickloft.sql.session import Session

        return self._shown(
            Session(self._select(symbols, start, end, as_of, tz), frames).read(query, parameters),
            tz,
        )

    @retried_after_prune
    def sql_batches(
        self,
        query: str,
        parameters: Parameters = None,
        *,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        frames: Mapping[str, AnyFrame] | None = None,
        tz: Zone | None = None,
        as_of: AsOf | None = None,
    ) -> Iterator[Frame]:
        """The result of `sql` as a series of frames, without holding all of it.

        Args:
            others: As for `sql`.

        Example:
            >>> for frame in loft.sql_batches("from ticks", symbols="DUMMY"):
            ...     print(len(frame))
        """
        from tickloft.sql.session import Session

        selection = self._select(symbols, start, end, as_of, tz)
        results = Session(selection, frames).batches(query, parameters)
        batches = self._held(selection.state, map(self._converter(tz), results))
        return chain([next(batches)], batches)  # so that a bad query fails in this call
