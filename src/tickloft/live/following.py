"""Following a store: its stored rows, and then new ones as they arrive."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.order import stamps
from tickloft.live.arrivals import Arrivals
from tickloft.live.ended_bars import EndedBars
from tickloft.live.listening import GRACE
from tickloft.market.futures import RollRule
from tickloft.market.intervals import SECOND_NS
from tickloft.market.schema import SHAPES, TICKS, Shape
from tickloft.market.spans import EARLIEST, LATEST, Span
from tickloft.read.bars.queries import stored_rows, with_columns
from tickloft.read.selection import Selection, Symbols
from tickloft.redaction import logger
from tickloft.store.store import Store
from tickloft.write.rows.trade_ids import ID, TRADE, identified

_PAUSES = 0.001, 0.02  # seconds between polls: while rows come, and at most
_PULSE_SECONDS = 0.25
_LONGEST_HOLD = 5.0  # seconds for which rows wait for the bars that end before them
_REMEMBERED_TRADES = 100_000
_LATE = GRACE + 2 * SECOND_NS  # how long after `end` rows and bars are waited for

Round = dict[str, pl.DataFrame]  # by stream

log = logger(__name__)


class Follower:
    """Gives each stream's `history`, and after that all streams' `rounds`. Must be closed.

    A stream is the name of a shape, or whatever names bars. `bar_options` are those of `EndedBars`.
    """

    def __init__(
        self,
        store: Store,
        symbols: Symbols,
        span: Span,
        streams: Sequence[str],
        columns: Sequence[str] | None = None,
        currency: str | None = None,
        **bar_options: Any,
    ) -> None:
        store.require_unpinned()
        self._store, self._columns = store, columns
        self._bars = {n: EndedBars(n, columns, **bar_options) for n in streams if n not in SHAPES}
        self._rows = {name: _NewRows(SHAPES[name]) for name in streams if name in SHAPES}
        self._arrivals = Arrivals(store, self._is_wanted)
        try:
            state = self._arrivals.state
            self._symbols = None if symbols is None else tickers(symbols)
            self._asked = Selection(state, store.cache, self._symbols, span, currency)
            self.selection = known_of(self._asked)  # at the state that was last read
            self._history = {name: self._past(name) for name in streams}
        except BaseException:
            self.close()
            raise
        self._limits = self.selection.limits(TICKS) or [(*span.limits(TICKS), None)]
        self._held_since: float | None = None
        if unknown := sorted(set(self._symbols or ()) - state.instruments.key_of.keys()):
            log.warning("the store has no rows of %s yet; waiting for them", ", ".join(unknown[:5]))

    def close(self) -> None:
        self._arrivals.close()

    def history(self, stream: str) -> Iterator[pl.DataFrame]:
        """The stream's rows in `selection`, in order of time."""
        return filter(len, self._history[stream])

    def schema(self, stream: str) -> dict[str, pl.DataType]:
        """The columns known so far. New rows may bring more, unless columns were named."""
        return (self._rows.get(stream) or self._bars[stream]).schema

    def rounds(self) -> Iterator[Round]:
        """New rows until the span has ended. While none come, an empty round is given often."""
        ends_at = max(high for _, high, _ in self._limits)
        active = pulsed = time.monotonic()
        while True:
            over = ends_at < LATEST and time.time_ns() > ends_at + _LATE
            for found in self._poll(last=over):
                yield found
                active = pulsed = time.monotonic()
            if over:
                return
            if (now := time.monotonic()) - pulsed > _PULSE_SECONDS:
                yield {}
                pulsed = now
            time.sleep(min(max((now - active) / 100, _PAUSES[0]), _PAUSES[1]))

    def _is_wanted(self, shape: Shape) -> bool:
        return shape.table in self._rows or any(b.is_made_of(shape) for b in self._bars.values())

    def _past(self, stream: str) -> Iterator[pl.DataFrame]:
        selection = self.selection
        if stream in self._bars:
            return self._bars[stream].history(selection, self._arrivals)
        new, shape = self._rows[stream], SHAPES[stream]
        if self._columns is not None:
            chosen = ["time", "symbol", *self._columns]
            new.schema, new.fixed = {n: shape.schema.get(n, pl.Null()) for n in chosen}, True
        if selection.symbols == [] or shape not in selection.state.shapes:
            return iter(())
        new.schema = with_columns(self._columns, stored_rows, selection, shape).schema
        # Repeats are known by their ids, so a table that has any is read with all its columns.
        has_ids = "trade_id" in selection.state.table(shape.table).columns
        query = with_columns(None if has_ids else self._columns, stored_rows, selection, shape)
        return (new.past(rows, self._frontier()) for rows in query.batches())

    def _frontier(self) -> int:
        """Rows from this stamp on wait for the bars that end by then, as they do in a replay."""
        return min((bars.next_end for bars in self._bars.values()), default=LATEST)

    def _poll(self, *, last: bool) -> Iterator[Round]:
        for shape, rows in self._arrivals.poll():
            if (rows := self._chosen(shape, rows)).is_empty():
                continue
            for bars in self._bars.values():
                bars.note(shape, rows)
            if new := self._rows.get(shape.table):
                new.add(rows)
                if len(rows := new.take(self._frontier())):
                    yield {shape.table: rows}
        found: Round = {}
        if due := [n for n, bars in self._bars.items() if bars.is_due(self._arrivals) or last]:
            with self._store.holding_all():
                self.selection = known_of(self._asked._replace(state=self._store.state()))
                found = {name: self._bars[name].read(self.selection) for name in due}
        now, waiting = time.monotonic(), any(new.held for new in self._rows.values())
        self._held_since = (self._held_since or now) if waiting and not due else None
        if waiting:
            stalled = last or now - (self._held_since or now) > _LONGEST_HOLD
            frontier = LATEST if stalled else self._frontier()
            found |= {name: new.take(frontier) for name, new in self._rows.items()}
        if found := {name: rows for name, rows in found.items() if len(rows)}:
            yield found

    def _chosen(self, shape: Shape, rows: pl.DataFrame) -> pl.DataFrame:
        if self._symbols is not None:
            rows = rows.filter(rows["symbol"].is_in(self._symbols))
        if shape.interval or self._asked.span == (None, None):
            return rows
        # A date covers other stamps on each calendar. A new symbol takes the first one's.
        stamp, within = pl.col("time").to_physical(), pl.lit(None)
        for low, high, symbols in self._limits[1:]:
            theirs = pl.col("symbol").is_in(symbols or [])
            within = pl.when(theirs).then(stamp.is_between(low, high, "left")).otherwise(within)
        low, high, _ = self._limits[0]
        return rows.filter(pl.coalesce(within, stamp.is_between(low, high, "left")))


def tickers(symbols: str | Iterable[str]) -> list[str]:
    """Sorted. One that the store does not know is no error, as it may be about to be recorded."""
    asked = sorted({symbols} if isinstance(symbols, str) else set(symbols))
    if futures := list(filter(RollRule.of, asked)):
        raise UsageError(f"{futures[0]} is spliced from contracts; follow one of those")
    return asked


def known_of(asked: Selection) -> Selection:
    """The selection, less the symbols that its state does not know yet."""
    asked.cache.calls += 1
    known = asked.state.instruments.key_of
    return asked._replace(symbols=asked.symbols and [s for s in asked.symbols if s in known])


class _NewRows:
    """One shape's rows on their way to a follower."""

    def __init__(self, shape: Shape) -> None:
        self.schema, self.fixed = dict(shape.schema), False
        self.held: list[pl.DataFrame] = []
        self._shape, self._earliest = shape, EARLIEST
        # The store keeps a trade that comes twice once, so a follower must know the recent ones.
        self._last_stored: list[pl.DataFrame] = []
        self._recent, self._older = set[int](), set[int]()

    def past(self, rows: pl.DataFrame, frontier: int) -> pl.DataFrame:
        if "trade_id" in rows:
            self._last_stored = [pl.concat([*self._last_stored, rows]).tail(_REMEMBERED_TRADES)]
        before = int(stamps(rows).searchsorted(frontier))
        self._hold(rows[before:])
        return self._shown(rows[:before])

    def add(self, rows: pl.DataFrame) -> None:
        if self._last_stored:
            self._without_repeats(self._last_stored.pop())
        self._hold(self._without_repeats(rows) if "trade_id" in rows else rows)

    def take(self, frontier: int) -> pl.DataFrame:
        """The held rows that are stamped before the frontier, in order of time."""
        if not self.held or self._earliest >= frontier:
            return pl.DataFrame()
        rows = pl.concat(self.held, how="diagonal_relaxed") if self.held[1:] else self.held[0]
        times = stamps(rows)
        if not (times[1:] > times[:-1]).all():
            times = stamps(rows := rows.sort("time", "symbol", maintain_order=True))
        self.held = []
        if (before := int(times.searchsorted(frontier))) < len(rows):
            self._hold(rows[before:])
            rows = rows[:before]
        return self._shown(rows)

    def _hold(self, rows: pl.DataFrame) -> None:
        if len(rows):
            earliest = int(stamps(rows).min())
            self._earliest = min(self._earliest, earliest) if self.held else earliest
            self.held.append(rows)

    def _shown(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with every column that earlier ones had."""
        if rows.columns != list(self.schema):
            rows = pl.concat([pl.DataFrame(schema=self.schema), rows], how="diagonal_relaxed")
            rows = rows.select(*self.schema) if self.fixed else rows
            self.schema = dict(rows.schema)
        return rows

    def _without_repeats(self, rows: pl.DataFrame) -> pl.DataFrame:
        known = identified(rows).select(*TRADE, *(n for n in self._shape.values if n in rows))
        hashes, has_id = known.hash_rows(), known[ID].is_not_null()
        trades = hashes.filter(has_id).to_list()
        fresh = set(trades).difference(self._recent).difference(self._older)
        if len(self._recent) >= _REMEMBERED_TRADES:
            self._recent, self._older = set(), self._recent
        self._recent |= fresh
        if len(fresh) == len(trades):
            return rows
        is_fresh = hashes.is_in(pl.Series(list(fresh), dtype=hashes.dtype).implode())
        return rows.filter(~has_id | (is_fresh & hashes.is_first_distinct()))
