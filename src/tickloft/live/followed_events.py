"""Events that go on from the stored ones into the present."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

import polars as pl

from tickloft.errors import UsageError
from tickloft.live.following import Follower, known_of, tickers
from tickloft.market.bar_rules import BarKind
from tickloft.market.spans import Span
from tickloft.read.frames import Frame
from tickloft.read.selection import Selection, Symbols
from tickloft.research.joining.event_tuples import Bar
from tickloft.research.joining.events import Chunk, Events, bar_chunk, row_chunks
from tickloft.store.store import Store


class FollowedEvents(Events[Frame]):
    """Ticks, quotes and bars come as they arrive.

    Actions and own tables' rows are those stored at the start, each given when its time has come.
    """

    def __init__(
        self,
        store: Store,
        symbols: Symbols,
        span: Span,
        names: Sequence[str],
        hours: str | None,
        convert: Callable[[pl.DataFrame], Frame],
    ) -> None:
        symbols = None if symbols is None else tickers(symbols)
        self._store, self._hours, self._span = store, hours, span
        selection = known_of(Selection(store.state(), store.cache, symbols, span))
        super().__init__(selection, names, hours, iter, convert)
        live = [stream.name for stream in self._streams if stream.is_live]
        self._follower = partial(Follower, store, symbols, span, live, hours=hours)

    def frame(self) -> Frame:
        if self._span.end is None:
            raise UsageError("followed events never end; iterate over them, or give `end=`")
        return super().frame()

    def _rounds(self) -> Iterator[list[pl.DataFrame]]:
        with closing(self._follower()) as follower:
            coming: list[list[pl.DataFrame]] = [[] for _ in self._streams]
            sources = [
                self._past(follower, at) if stream.is_live else self._until_now(at, coming[at])
                for at, stream in enumerate(self._streams)
            ]
            with self._store.holding(follower.selection.state):
                yield from self._merged(sources)
            for found in follower.rounds():
                parts = [self._new(follower, at, found, rows) for at, rows in enumerate(coming)]
                if any(map(len, parts)):
                    yield parts

    def _past(self, follower: Follower, at: int) -> Iterator[Chunk]:
        stream = self._streams[at]
        self._learn_columns(at, pl.DataFrame(schema=follower.schema(stream.name)))
        if stream.kind is not Bar:
            return row_chunks(follower.history(stream.name))
        return (self._as_chunk(follower, at, bars) for bars in follower.history(stream.name))

    def _as_chunk(self, follower: Follower, at: int, bars: pl.DataFrame) -> Chunk:
        interval = BarKind.of(self._streams[at].name).interval
        assert interval
        return bar_chunk(follower.selection.state, bars, interval, self._hours)

    def _until_now(self, at: int, coming: list[pl.DataFrame]) -> Iterator[Chunk]:
        now = time.time_ns()
        for rows, known, until in self._streams[at].chunks():
            due = int(known.to_physical().search_sorted(now, "right"))
            if due < len(rows):
                coming.append(self._shaped(at, rows[due:], known[due:]))
            yield rows[:due], known[:due], until

    def _new(
        self,
        follower: Follower,
        at: int,
        found: dict[str, pl.DataFrame],
        coming: list[pl.DataFrame],
    ) -> pl.DataFrame:
        stream = self._streams[at]
        if coming:
            due = int(coming[0]["time"].to_physical().search_sorted(time.time_ns(), "right"))
            rows, rest = coming[0][:due], coming[0][due:]
            coming[:1] = [rest] if len(rest) else []
            return rows
        if stream.name not in found:
            return pl.DataFrame()
        rows = found[stream.name]
        self._learn_columns(at, rows)
        if stream.kind is Bar:
            rows = self._as_chunk(follower, at, rows)[0]
        return self._shaped(at, rows, rows["time"])
