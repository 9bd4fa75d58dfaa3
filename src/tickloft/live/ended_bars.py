"""Bars for a follower: each once, when it has ended."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import polars as pl

from tickloft.live.arrivals import Arrivals
from tickloft.live.listening import GRACE
from tickloft.market.bar_rules import BarKind
from tickloft.market.intervals import DAY_NS, MINUTE_NS, SECOND_NS
from tickloft.market.schema import QUOTES, TICKS, Shape
from tickloft.market.spans import EARLIEST, LATEST, Bound
from tickloft.read.bars.queries import any_bars, with_columns
from tickloft.read.bars.unfinished import ends_of, finished
from tickloft.read.selection import Query, Selection
from tickloft.store import logs
from tickloft.store.lookups.recordings import recorded
from tickloft.store.state import State

_SESSION_STEP = 5 * MINUTE_NS  # sessions open and close on multiples of this
_STAMP = pl.col("time").to_physical().cast(pl.Int64)


class EndedBars:
    """Reads bars as any read does, again each time that a recorder's clock passes a bar's end.

    So a quiet bar ends without another trade, but only while its feed is known to be alive.
    """

    def __init__(
        self,
        name: str,
        columns: Sequence[str] | None,
        adjust: str = "none",
        hours: str | None = None,
    ) -> None:
        self._name, self._columns, self._adjust, self._hours = name, columns, adjust, hours
        self._kind = kind = BarKind.of(name)
        self._source = QUOTES if kind.of_quotes else TICKS
        self._step = math.gcd(kind.longest, _SESSION_STEP) if kind.interval else SECOND_NS
        self.schema: dict[str, pl.DataType] = {}
        self.next_end = LATEST  # the next instant at which a recorded bar may end
        self._given: dict[str, int] = {}  # each symbol's last stamp
        # By symbol: an instant from which it may have bars to give, and what they wait for.
        self._waiting: dict[str, tuple[int, object]] = {}
        self._clocks: dict[str, int] = {}
        self._changes = 0
        self._was_recording = False  # whether any recorder ran when rows were last followed

    def is_made_of(self, shape: Shape) -> bool:
        return shape == self._source or (shape.traded and self._source.traded)

    def history(self, selection: Selection, arrivals: Arrivals) -> Iterator[pl.DataFrame]:
        self._was_recording = bool(arrivals.listed)
        query = self._query(selection)
        self.schema, heard = query.schema, self._heard(selection.state)
        if running := [limit for limit, _ in heard.values() if limit < LATEST]:
            self.next_end = self._end_after(max(running))
        return (self._ended(selection.state, bars, heard) for bars in query.batches())

    def note(self, shape: Shape, rows: pl.DataFrame) -> None:
        """Take note of new rows, of which bars will be made."""
        if self.is_made_of(shape):
            firsts = rows.group_by("symbol").agg(_STAMP.min() * shape.unit_ns)
            for symbol, first in firsts.iter_rows():
                self._waiting[symbol] = min(first, self._waiting.get(symbol, (LATEST,))[0]), None
            if self.next_end == LATEST and not shape.interval:
                self.next_end = self._end_after(int(firsts["time"].to_numpy().min()))

    def is_due(self, arrivals: Arrivals) -> bool:
        """Whether a bar may have ended since this was last asked."""
        self._was_recording = bool(arrivals.listed)
        clocks = {log: self._end_after(clock) for log, clock in arrivals.clocks.items()}
        if (clocks, arrivals.changes) == (self._clocks, self._changes):
            return False
        self._clocks, self._changes = clocks, arrivals.changes
        self.next_end = max(clocks.values(), default=self.next_end if arrivals.listed else LATEST)
        return bool(self._waiting)

    def read(self, selection: Selection) -> pl.DataFrame:
        """The bars that have ended and were not given yet."""
        state, span = selection.state, selection.span
        heard, known = self._heard(state), state.instruments.key_of
        symbols = [
            symbol
            for symbol, (_, awaited) in sorted(self._waiting.items())
            if symbol in known and awaited != heard.get(symbol, ())
        ]
        if not symbols:
            return pl.DataFrame()
        low = min(self._waiting.pop(symbol)[0] for symbol in symbols) - self._kind.longest
        if span.start is None or span.start.instant() + DAY_NS < low:
            start = Bound.parse(datetime.fromtimestamp(low // SECOND_NS, UTC))
            span = span._replace(start=start)
        bars = self._query(selection._replace(symbols=symbols, span=span)).read()
        given = pl.col("symbol").replace_strict(
            self._given, default=EARLIEST, return_dtype=pl.Int64
        )
        return self._ended(state, bars.filter(given < _STAMP), heard)

    def _query(self, selection: Selection) -> Query:
        options = self._name, self._adjust, self._hours
        return with_columns(self._columns, any_bars, selection, *options)

    def _end_after(self, instant: int) -> int:
        return (instant // self._step + 1) * self._step

    def _heard(self, state: State) -> dict[str, tuple[int, int]]:
        """For each recorded symbol: by when its bars must end, and when it was last listened to.

        While any recorder runs, rows may yet follow those of a symbol's last recording. And a state
        may be ahead of the rows that were followed, so no bar comes from `next_end` on.
        """
        spans = recorded(state).filter(table=self._source.table).drop_nulls()
        spans = state.instruments.show_tickers(
            spans.select("instrument", "heard", "seen"), "instrument"
        )
        # A recorder that has only just ended may have rows that the state or the follower lacks.
        running = self._was_recording or bool(logs.segments(state.committed.folder))
        return {
            symbol: (min(end - GRACE, self.next_end - 1) if running else LATEST, seen)
            for symbol, end, seen in spans.iter_rows()
        }

    def _ended(
        self, state: State, bars: pl.DataFrame, heard: dict[str, tuple[int, int]]
    ) -> pl.DataFrame:
        if bars.is_empty():
            return bars
        limits = {symbol: limit for symbol, (limit, _) in heard.items()}
        limit = bars["symbol"].replace_strict(limits, default=LATEST, return_dtype=pl.Int64)
        ended = ends_of(state, bars, self._kind, self._hours) <= limit
        ended &= finished(state, bars, self._kind, self._hours)
        unit = DAY_NS if bars["time"].dtype == pl.Date else 1000 if self._kind.interval else 1
        for symbol, first in bars.filter(~ended).group_by("symbol").agg(_STAMP.min()).iter_rows():
            self._waiting.setdefault(symbol, (first * unit, heard.get(symbol, ())))
        bars = bars.filter(ended)
        self._given.update(bars.group_by("symbol").agg(_STAMP.max()).iter_rows())
        return bars
