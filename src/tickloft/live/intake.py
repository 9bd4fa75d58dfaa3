"""From a stream's frames to a journal: typed rows, each trade once, and a gap for what is lost."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from tickloft.errors import StoreError, UsageError, VendorError
from tickloft.live import health
from tickloft.live.accepting import require_storable
from tickloft.live.books import BookKeeper
from tickloft.live.counting import TradeCounter
from tickloft.live.journal import Journal
from tickloft.live.listening import Note
from tickloft.live.refilling import Refiller
from tickloft.live.retractions import RETRACTIONS
from tickloft.live.silence import Silence, Subscription
from tickloft.live.streams.base import Heard, Stream
from tickloft.market.schema import BOOK, SHAPES, TICKS, Shape
from tickloft.market.spans import Span
from tickloft.read.selection import Selection, StoredQuery
from tickloft.redaction import redact
from tickloft.sources.tabular.columns.markers import without_markers
from tickloft.sources.vendors.refusals import TransientError
from tickloft.sources.vendors.registry import keys_of
from tickloft.store.logs import Label
from tickloft.store.store import Store

UNREADABLE = "a frame could not be read"
_NO_UPDATES = pl.DataFrame(schema={**BOOK.schema, "received": BOOK.time_type})
_UNREAD_BYTES = 16 * 2**20  # of frames that are kept


class Intake:
    """One run's subscriptions. Symbols are stored as the user spelt them."""

    def __init__(
        self,
        store: Store,
        kind: type[Stream],
        symbols: Sequence[str],
        data: Sequence[str],
        env: Mapping[str, str],
        name: str,
    ) -> None:
        self._wire = {s: kind.spelling(s.removeprefix(f"{kind.name}:")) for s in symbols}
        self._stored = {wire: symbol for symbol, wire in self._wire.items()}
        if len(self._stored) < len(self._wire):
            twice = next(s for s, wire in self._wire.items() if self._stored[wire] != s)
            raise UsageError(f"{twice} and {self._stored[self._wire[twice]]} are one symbol")
        self.stream = kind(list(self._stored), data, keys_of(kind, env))
        self._labels: dict[Label, list[str]] = {}
        for symbol, wire in self._wire.items():
            exchange = kind.name if kind.is_venue else None
            for table in data:
                conditions = kind.conditions(wire) if table == TICKS.table else None
                label = Label(table, kind.calendar(wire), conditions, kind.name, exchange)
                self._labels.setdefault(label, []).append(symbol)
        calendars = {(k.table, s): k.calendar for k, some in self._labels.items() for s in some}
        self.silence = Silence(calendars, time.time_ns())
        self._counter = TradeCounter()
        self._refiller = Refiller(self.stream, env, self._refill)
        levels = kind.snapshot_levels
        self._books = BookKeeper(self._ask_for_book if levels else None, levels)
        self._lock = threading.Lock()  # fetched trades come from the refiller's thread
        self._unread = store.folder.root / health.FOLDER / f"unread-{kind.name}.txt"
        self._last_read = time.time_ns()

        store.require_writable(create=True)
        selection = Selection(state := store.state(), store.cache, None, Span())
        for label, some in self._labels.items():
            require_storable(state, label, some)
        for symbol in symbols if kind.counts_trades and TICKS.table in data else ():
            self._resume(selection, symbol)
        self.journal = Journal(store, name)
        self.journal.health.symbols, self.journal.listening = list(symbols), False

    def close(self, failure: BaseException | None) -> None:
        self._refiller.close()
        with self._lock:
            self._books.close()
            with suppress(StoreError):  # it may be the failure
                self._log_books()
            self.journal.close(failure)

    def is_caught_up(self) -> bool:
        """Whether no trade is known or feared to be missing that may yet be fetched."""
        with self._lock:
            return self._counter.is_settled() and not self._refiller.busy

    def subscribe(self, symbols: Iterable[str]) -> list[Any]:
        return self.stream.subscribe(sorted({self._wire[symbol] for symbol in symbols}))

    def note_start(self, now: int) -> None:
        self.journal.note(Note(symbol, table, now) for table, symbol in self.silence.since)

    def note_outage(self, since: Mapping[Subscription, int], until: int, reason: str) -> None:
        """A gap in each of these subscriptions. Where trades are counted, ids will settle it."""
        gaps = [Note(symbol, table, at, until, reason) for (table, symbol), at in since.items()]
        with self._lock:
            # A book's gap is timed by the venue's clock, and lasts until its next snapshot.
            self._note([gap for gap in gaps if gap.stored_in != BOOK.table])
            self._lose_books((symbol for table, symbol in since if table == BOOK.table), reason)
            for gap in gaps:
                if gap.stored_in == TICKS.table:
                    self._counter.note_outage(gap)

    def take(self, frames: Sequence[bytes], received: int) -> list[Any]:
        """Log the frames' rows, and give the replies. A vendor's error is raised after the rest."""
        try:
            heard = self.stream.read(frames)
            typed = {
                table: self._typed(SHAPES.get(table, TICKS), rows, received)
                for table, rows in heard.rows.items()
                if table in (*self.stream.data, RETRACTIONS) and len(rows)
            }
        except Exception as error:  # a plug-in may raise anything at an unexpected frame
            if len(frames) > 1:
                return self._take_halves(frames, received)
            if isinstance(error, VendorError):
                raise
            self._keep_unread(frames[0], error, received)
            return []
        self._store(heard, typed, received)
        self._last_read = received
        return heard.replies

    def _take_halves(self, frames: Sequence[bytes], received: int) -> list[Any]:
        replies, half = [], len(frames) // 2
        try:
            replies += self.take(frames[:half], received)
        finally:
            replies += self.take(frames[half:], received)
        return replies

    def _typed(self, shape: Shape, rows: pl.DataFrame, received: int) -> pl.DataFrame:
        """The subscribed symbols' rows, with stored names and types. Raises if any is unsound."""
        if not self._stored.keys() >= (named := set(rows["symbol"].unique())):
            if None in named:
                raise ValueError("a row has no symbol")
            rows = rows.filter(rows["symbol"].is_in(list(self._stored)))
        columns = rows.to_dict()
        now = pl.repeat(received, len(rows), dtype=pl.Int64, eager=True).cast(shape.time_type)
        if shape == BOOK:
            if not (rows["price"].is_finite() & (rows["size"] >= 0)).all():
                raise ValueError("a level is not a price and a size")
            symbols = rows["symbol"].replace_strict(self._stored, return_dtype=pl.String)
            return rows.with_columns(symbols, received=now)
        if not getattr((times := columns.pop("time", now)).dtype, "time_zone", None):
            raise ValueError("`time` must be a time with a zone")
        values = {name: columns.pop(name).cast(pl.Float64) for name in shape.values}
        needed = [times, *([values["price"]] if shape.traded else [])]
        needed += [columns["trade_id"]] if shape.traded and self.stream.counts_trades else []
        if any(column.has_nulls() for column in needed):
            raise ValueError("a row lacks its time, its price or its id")
        if not all(column.is_finite().all() for column in values.values()):
            raise ValueError("a value is not a finite number")
        values = without_markers(values, "ticks" if shape.traded else "quotes")
        symbols = columns.pop("symbol").replace_strict(self._stored, return_dtype=pl.String)
        first = {"time": times.cast(shape.time_type), "symbol": symbols}
        typed = pl.DataFrame(first | values | columns | {"received": now})
        return typed.drop_nulls("price") if shape.traded and typed["price"].has_nulls() else typed

    def _store(self, heard: Heard, typed: dict[str, pl.DataFrame], received: int) -> None:
        beating = {self._stored[s]: last for s, last in heard.last_ids.items() if s in self._stored}
        for table in self.stream.data:
            symbols = typed[table]["symbol"].unique().to_list() if table in typed else []
            self.silence.heard(table, [*symbols, *beating], received)
        with self._lock:
            if self.stream.counts_trades and TICKS.table in typed:
                typed[TICKS.table] = self._counter.admit(typed[TICKS.table])
            if BOOK.table in typed:
                self._books.take(typed.pop(BOOK.table))
                self._log_books()
            for symbol, last in beating.items():
                self._counter.reach(symbol, last, received)
            self._log(typed)
            if RETRACTIONS in typed:
                for label, rows in self._labelled({TICKS.table: typed[RETRACTIONS]}):
                    self.journal.retract(label, rows)

    def _refill(self, page: pl.DataFrame) -> None:
        ticks = self._typed(TICKS, page, time.time_ns())
        with self._lock:
            self._log({TICKS.table: self._counter.admit(ticks)})

    def _ask_for_book(self, symbol: str) -> None:
        def deliver(rows: pl.DataFrame | None) -> None:
            rows = None if rows is None else self._typed(BOOK, rows, time.time_ns())
            with self._lock:
                self._books.take_snapshot(symbol, rows)
                self._log_books()

        self._refiller.snapshot(self._wire[symbol], deliver)

    def _lose_books(self, symbols: Iterable[str], reason: str) -> None:
        for symbol in symbols:
            self._books.lose(symbol, reason)
        self._log_books()

    def _log_books(self) -> None:
        books = self._books
        rows, notes, books.rows, books.notes = books.rows, books.notes, [], []
        if rows:
            self._log({BOOK.table: pl.concat([_NO_UPDATES, *rows], how="diagonal")})
        self._note(notes)

    def _log(self, typed: Mapping[str, pl.DataFrame]) -> None:
        counter = self._counter
        before, after, counter.before, counter.after = counter.before, counter.after, [], []
        self._note(before)
        for label, rows in self._labelled(typed):
            self.journal.append(label, rows)
        self._note(after)
        holes, counter.found = counter.found, []
        for hole in (hole for hole in holes if hole.missing):
            self._refiller.add(hole, self._wire[hole.symbol])

    def _labelled(self, typed: Mapping[str, pl.DataFrame]) -> Iterator[tuple[Label, pl.DataFrame]]:
        for label, symbols in self._labels.items():
            if (rows := typed.get(label.table)) is not None:
                everyone = len(symbols) == len(self._wire)
                yield label, rows if everyone else rows.filter(rows["symbol"].is_in(symbols))

    def _note(self, notes: list[Note]) -> None:
        self.journal.note(notes)
        self.journal.health.gaps += sum(-1 if n.end is None else 1 for n in notes if n.reason)

    def _keep_unread(self, frame: bytes, error: Exception, received: int) -> None:
        self.journal.health.unread += 1
        cause = str(error).partition("\n")[0][:200]
        line = redact(f"{received} {type(error).__name__}: {cause}: {frame[:65536]!r}\n")
        with suppress(OSError), self._unread.open("a", encoding="utf-8") as file:
            if file.tell() < _UNREAD_BYTES:
                file.write(line)
        # It may have held any symbol's rows. Where trades are counted, their ids will show that.
        counted = (BOOK.table, TICKS.table) if self.stream.counts_trades else (BOOK.table,)
        tables = [table for table in self.stream.data if table not in counted]
        if received > self._last_read:  # else one gap stands for this batch already
            with self._lock:
                self._note([Note(None, table, received, received, UNREADABLE) for table in tables])
            self._last_read = received
        if BOOK.table in self.stream.data and not self.stream.snapshot_levels:
            # No id would show a lost update, and only a new connection brings new snapshots.
            with self._lock:
                self._lose_books(self._wire, UNREADABLE)
            raise TransientError(UNREADABLE)

    def _resume(self, selection: Selection, symbol: str) -> None:
        """Count on from the last stored trade, if it was recorded. A file may count otherwise."""
        state = selection.state
        key = state.instruments.key_of.get(symbol)
        if key and TICKS in state.shapes and (extent := state.extent(TICKS, key)):
            rows = StoredQuery(selection._replace(symbols=[symbol]), TICKS).read(extent.last)
            if {"received", "trade_id"} <= set(rows.columns):
                ids = rows.drop_nulls("received")["trade_id"].cast(pl.Int64, strict=False)
                if ids.count():
                    self._counter.resume(symbol, max(ids.drop_nulls()), extent.last)
