"""The one way in: feeds are batched, checked against the store, staged and committed."""

from __future__ import annotations

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from typing import Any

import polars as pl

from tickloft.errors import InputError
from tickloft.kernels.threads import THREADS
from tickloft.market.calendars import get_calendar
from tickloft.market.conditions import load_conditions
from tickloft.market.schema import Origin, Shape
from tickloft.report import Report
from tickloft.sources.feed import SOURCE, Failure, Feed
from tickloft.store.edits import same_rows
from tickloft.store.store import Store
from tickloft.store.transaction import Transaction, discard_unlisted, transaction
from tickloft.store.upkeep.pruning import SCRATCH
from tickloft.write.actions import add_actions, count_changed
from tickloft.write.bars import BarUpsert
from tickloft.write.batch import Batch, rows_of
from tickloft.write.checks import (
    Labels,
    basis_conflicts,
    market_conflicts,
    remember_instruments,
    remember_series,
)
from tickloft.write.keys import KeyMaker, listing_conflicts
from tickloft.write.options import WriteOptions
from tickloft.write.staging import Staged, Write
from tickloft.write.stale import stale_conflicts
from tickloft.write.ticks import TickWrite

# One more than the cores hides waits on the disk; the cap bounds memory.
WORKERS = min(THREADS + 1, 4)
_BATCH_ROWS = 50_000_000
_COMMIT_SECONDS = 3.0


@contextmanager
def writing(
    store: Store,
    source: str,
    options: WriteOptions | None = None,
    *,
    note: str | None = None,
    create: bool = True,
) -> Iterator[Writer]:
    """Hold the write lock. What was added is committed when the block ends well."""
    options = options or WriteOptions()
    if options.conditions:
        load_conditions(options.conditions)  # a bad table must fail before a store is made
    with (
        transaction(store, source, note, create=create) as pending,
        ThreadPoolExecutor(WORKERS, "tickloft") as pool,
    ):
        writer = Writer(pending, options, pool)
        try:
            yield writer
            writer.commit()
        finally:
            pool.shutdown(cancel_futures=True)
            shutil.rmtree(store.folder.root / SCRATCH, ignore_errors=True)


class Writer:
    """Inputs that fail go into `report.failures`; nothing of them is stored."""

    def __init__(self, pending: Transaction, options: WriteOptions, pool: Executor) -> None:
        self.pending = pending
        self.options = options  # may be changed after a `flush`
        self.pool = pool
        self.report = Report()
        self.on_rows: Callable[[int], None] = lambda rows: None
        self._batch: Batch | None = None
        self._signature: object = None
        self._replaced: dict[str, set[str]] = {}  # a series is replaced once, by all its files
        self._base, self._committed_at = pending.state, time.monotonic()
        self._corrections: Counter[str] = Counter()  # of each table, since the last commit

    def add(self, feed: Feed | Failure) -> None:
        if isinstance(feed, Failure):
            self.report.failures[feed.name] = feed.error
            return
        chunks = iter(feed.chunks)
        try:
            first = next((chunk for chunk in chunks if len(chunk)), None)
        except InputError as error:
            self.report.failures |= dict.fromkeys(feed.names, error)
            return
        labels = self.labels(feed.basis, feed.calendar, feed.conditions, feed.vendor)
        schema = None if first is None else {**first.schema, "symbol": None}
        signature = (feed.shape, labels, feed.makes_bars, feed.only_actions, schema)
        if self._batch and (signature != self._signature or self._batch.spool.rows > _BATCH_ROWS):
            self.flush()
        if self._batch is None:
            self._batch = Batch(feed, labels, self.pending.state.folder.root / SCRATCH)
            self._signature = signature
        feed.current_tickers |= self.options.current_tickers
        rest = chunks if first is None else chain([first], chunks)
        self._batch.add(feed, rest, self.keys(), self.on_rows)
        self.note(*feed.notes)

    def labels(
        self, basis: Any, calendar: str | None, conditions: str | None, vendor: str | None
    ) -> Labels:
        conditions = self.options.conditions or conditions
        return Labels(
            basis,
            get_calendar(calendar).name if calendar else None,
            load_conditions(conditions).to_text() if conditions else None,
            vendor,
        )

    def keys(self) -> KeyMaker:
        state = self.pending.state
        return state.memo(KeyMaker, lambda: KeyMaker(state.instruments))

    def note(self, *notes: str) -> None:
        self.report.notes = list(dict.fromkeys([*self.report.notes, *notes]))

    def flush(self) -> None:
        """Stage what was added, so that `pending.state` and `report` include it."""
        batch, self._batch = self._batch, None
        if batch is None:
            return
        write = Write(batch.names, self.pending.write_ids(batch.names), self.options)
        try:
            for sources in batch.waves():
                while sources and (failures := self._write(batch, write, sources)):
                    batch.failures |= failures
                    sources = [source for source in sources if source not in failures]
        finally:
            batch.spool.close()
        for source, error in sorted(batch.failures.items()):
            self.report.failures[batch.names[source]] = error

    def commit(self) -> None:
        self.flush()
        self._commit_staged()

    def checkpoint(self) -> None:
        """Commit what is staged now and then, so that an interruption loses little."""
        due = time.monotonic() - self._committed_at > _COMMIT_SECONDS
        if due and self.pending.state.changed:
            self._commit_staged()

    def _commit_staged(self) -> None:
        pending, report = self.pending, self.report
        # Overlapping inputs can change a row and change it back, which is no change.
        for name in [name for name, times in self._corrections.items() if times > 1]:
            before, after = self._base.table(name), pending.state.table(name)
            if same_rows(before, after):
                discard_unlisted(after, before)
                pending.state = pending.state.with_table_of(self._base, name)
        pending.commit()
        report.version = pending.committed
        if report.version is None:
            report.rows_already_there += report.rows_stored
            report.rows_stored = report.bars_built = 0
        self._base, self._committed_at = pending.state, time.monotonic()
        self._corrections.clear()

    def _write(self, batch: Batch, write: Write, sources: list[int]) -> dict[int, Exception]:
        """Stage these inputs together or, if some fail, nothing. Gives the failures."""
        state, shape, labels = self.pending.state, batch.shape, batch.labels
        rows = batch.spool.of(sources) if batch.spool.rows else None
        spans = (
            rows.spans if rows else pl.DataFrame(schema={SOURCE: pl.UInt32, "symbol": pl.String})
        )
        actions = rows_of(batch.actions, sources)
        claims = claims_of(spans, labels, rows_of(batch.instruments, sources), actions)
        staged, replacing, closes = Staged(), [], None
        if rows and len(spans):
            if self.options.replace and shape.interval:
                replacing = sorted(set(spans["symbol"]) - self._replaced.get(shape.table, set()))
            failures = self.contradictions(claims, write, labels)
            if not self.options.fix:
                failures |= listing_conflicts(state, shape, spans, write.names)
            if failures:
                return failures
            try:
                if shape.interval:
                    origin = Origin.FIXED if self.options.fix else Origin.SUPPLIED
                    upsert = BarUpsert(state, shape, rows, write, origin, replacing)
                    staged = upsert.stage(self.map)
                    closes = upsert.shared_closes() if labels.basis not in (None, "raw") else None
                else:
                    ticks = TickWrite(
                        state,
                        shape,
                        rows,
                        write,
                        labels.calendar,
                        labels.conditions,
                        batch.makes_bars,
                    )
                    staged = ticks.stage(self.map)
            except InputError as error:
                return {source: InputError(f"{batch.names[source]}: {error}") for source in sources}
            if not self.options.fix:
                joining = spans.filter(~pl.col("symbol").is_in(replacing)) if replacing else spans
                staged.failures |= basis_conflicts(
                    state, shape, joining, closes, batch.names, labels.basis
                )
                if labels.basis in ("splits", "all") and not staged.failures:
                    staged.failures |= stale_conflicts(
                        state, shape, rows, joining, actions, batch.names
                    )
        if staged.failures:
            staged.discard(state)
            return staged.failures
        self.apply(shape, staged, claims, spans["symbol"], labels, replacing)
        if actions is not None:
            self.note(*add_actions(self.pending, actions.with_columns(write.ids), labels))
            if batch.only_actions:
                staged.stored = count_changed(actions, state, self.pending.state)
                staged.already_there = len(actions) - staged.stored
        self.count(staged, len(sources), sum(batch.skipped.get(source, 0) for source in sources))
        return {}

    def contradictions(
        self, claims: pl.DataFrame, write: Write, labels: Labels
    ) -> dict[int, Exception]:
        if self.options.replace:
            return {}
        return market_conflicts(self.pending.state, claims, write.names, labels)

    def apply(
        self,
        shape: Shape,
        staged: Staged,
        claims: pl.DataFrame,
        keys: pl.Series,
        labels: Labels,
        replaced: list[str],
    ) -> None:
        """Make staged files, and what they say of instruments and series, part of `pending`."""
        state = self.pending.state
        for edit in staged.edits.values():
            state = edit.apply(state, self.map)
            self._corrections[edit.table] += bool(edit.dropped)
        state = remember_instruments(state, claims)
        self.pending.state = remember_series(state, shape, keys, staged, labels, replaced)
        self._replaced.setdefault(shape.table, set()).update(replaced)
        if self.options.replace and staged.drops_rows:
            forget_imports(self.pending)

    def count(self, staged: Staged, inputs: int, skipped: int) -> None:
        self.report.inputs += inputs
        self.report.rows_stored += staged.stored
        self.report.rows_already_there += staged.already_there
        self.report.rows_skipped += staged.skipped + skipped
        self.report.bars_built += staged.bars_built

    def map(self, function: Callable[[Any], Any], items: list[Any]) -> Iterator[Any]:
        return self.pool.map(function, items) if len(items) > 1 else map(function, items)


def claims_of(
    spans: pl.DataFrame,
    labels: Labels,
    instruments: pl.DataFrame | None = None,
    actions: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """SOURCE and symbol of everything a write mentions, with what it says of each instrument."""
    claims = spans.select(SOURCE, "symbol")
    if actions is not None:
        claims = pl.concat([claims, actions.select(SOURCE, "symbol").unique()])
    if instruments is not None:
        claims = pl.concat([claims, instruments], how="diagonal").sort(SOURCE, maintain_order=True)
    if labels.calendar:
        claims = claims.with_columns(calendar=pl.lit(labels.calendar))
    return claims


def forget_imports(pending: Transaction) -> None:
    """Once stored rows are removed, no archive day may be taken for finished unread."""
    pending.put("imports", pending.state.frame("imports").clear())
