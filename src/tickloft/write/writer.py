"""The writer batches feeds into units, checks, stages and applies each, and commits."""

from __future__ import annotations

import re
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import polars as pl

from tickloft.errors import ConflictError, InputError, TickloftError
from tickloft.kernels import threads
from tickloft.market.conditions import load_conditions
from tickloft.market.days import day_from_number
from tickloft.market.intervals import DAY, DAY_NS
from tickloft.market.schema import INSTRUMENT, TICKS
from tickloft.report import Contents, Report, printable, respelt
from tickloft.sources.feed import SOURCE, Failure, Feed, TickerChange
from tickloft.store.files.edits import same_rows
from tickloft.store.state import State
from tickloft.store.store import Store
from tickloft.store.transaction import Transaction, discard_unlisted, transaction
from tickloft.store.upkeep.pruning import SCRATCH
from tickloft.write import protocol
from tickloft.write.adjusted.actions import count_changed
from tickloft.write.adjusted.share_factors import SplitFinder
from tickloft.write.batch import Batch
from tickloft.write.identity.keys import KeyMaker, key_maker
from tickloft.write.options import WriteOptions
from tickloft.write.rows.replacing import Replacement, held_back
from tickloft.write.staging import Staged, Write, extent
from tickloft.write.unit import Unit

# One more than the cores hides waits on the disk; the cap bounds memory.
WORKERS = min(threads.THREADS + 1, 4)
_BATCH_ROWS = 50_000_000
_COMMIT_SECONDS = 3.0

Failures = dict[str, Exception]  # by the input's name


@contextmanager
def writing(
    store: Store,
    source: str,
    options: WriteOptions | None = None,
    *,
    note: str | None = None,
    create: bool = True,
) -> Iterator[Writer]:
    """Hold the write lock. What was added is committed unless the block raises."""
    options = options or WriteOptions()
    if options.conditions:
        load_conditions(options.conditions)  # a bad table must fail before a store is made
    with (
        transaction(store, printable(source), note and printable(note), create=create) as pending,
        threads.pool(WORKERS, "write") as pool,
    ):
        writer = Writer(pending, options, pool)
        try:
            yield writer
            writer.flush()
            writer.commit()
        finally:
            pool.shutdown(cancel_futures=True)
            shutil.rmtree(store.folder.root / SCRATCH, ignore_errors=True)


class Writer:
    """Stores each input whole or not at all. Feeds that share a name are parts of one input."""

    def __init__(self, pending: Transaction, options: WriteOptions, pool: Executor) -> None:
        self.pending, self.pool = pending, pool
        self.scratch = pending.state.folder.root / SCRATCH
        self.on_rows: Callable[[int], None] = lambda rows: None
        # The changes that the feeds listed, which the caller applies.
        self.ticker_changes: list[TickerChange] = []
        self._seams = SplitFinder()
        self.options, self._report = options, Report()
        self.unseen = set(options.only or ())  # the names in `only` that no input has had yet
        self._containers = {
            outer for name in options.only or () for outer in _with_containers(name)
        }
        self.name_of: Callable[[str], str] = printable  # an input's name as reports show it
        self._batches: list[Batch] = []
        self._unread: Failures = {}  # the inputs since the last flush that could not be read
        self._written: dict[str, pl.Series] = {}  # table -> the keys that were given rows there
        self._base, self._committed_at = pending.state, time.monotonic()
        # Since the last commit: how often each table was edited, and which lost rows.
        self._edits: Counter[str] = Counter()
        self._corrected: set[str] = set()

    @property
    def report(self) -> Report:
        """A copy of the report. It leaves out feeds that are only queued."""
        report = self._report
        return replace(report, failures=dict(report.failures), notes=list(report.notes))

    def wants(self, name: str) -> bool:
        """Whether the option `only` names this input, something in it, or what it lies in."""
        if (only := self.options.only) is None:
            return True
        name = self.name_of(name)
        self.unseen.discard(name)
        return name in self._containers or not only.isdisjoint(_with_containers(name))

    def keys(self) -> KeyMaker:
        return key_maker(self.pending.state)

    def add(self, *feeds: Feed | Failure) -> None:
        """Queue feeds. A replace waits for `flush`, as it must know all of its inputs."""
        for feed in feeds:
            self._unread |= self._queue(self._batches, feed, self.options)
        batches = self._batches
        # A batch is complete once the next begins, unless the two share an input.
        complete = len(batches) > 1 and set(batches[-1].names).isdisjoint(batches[-2].names)
        if complete and not self.options.replace:
            self._batches = batches[:-1]
            self.flush()
            self._batches = batches[-1:]

    def flush(self) -> None:
        """Store what was queued, so that `pending.state` and `report` include it."""
        batches, unread = self._batches, self._unread
        self._batches, self._unread = [], {}
        self._report.failures |= self._store_batches(batches, unread, self.options)

    def settle(self) -> None:
        """Flush before inputs that bypass the queue, unless a replace must wait for the rest."""
        if not self.options.replace:
            self.flush()

    def write(self, *feeds: Feed, options: WriteOptions | None = None) -> Failures:
        """Store feeds now. Gives the inputs that failed, for the caller to report."""
        options, batches, unread = options or self.options, list[Batch](), Failures()
        for feed in feeds:
            unread |= self._queue(batches, feed, options)
        return self._store_batches(batches, unread, options)

    def store(self, unit: Unit, staged: Staged | None = None) -> dict[int, Exception]:
        """Check, stage and apply a unit. If any of its inputs fail, nothing of it is applied.

        A worker may have `staged` it already. Gives the failures, by SOURCE.
        """
        before = self.pending.state
        failures = protocol.check(before, unit)
        try:
            if not failures:
                staged = staged or protocol.stage(before, unit, self.map)
                failures = staged.failures
            if staged and not failures:
                with self.together():
                    self.note(*protocol.apply(self.pending, unit, staged, self.map))
        except (InputError, ConflictError) as error:
            names, sources = unit.write.names, unit.claims[SOURCE].unique()
            failures = {
                source: error.reworded(f"{names[source]}: {error.message}") for source in sources
            }
        for failure in failures.values():
            if isinstance(failure, TickloftError):
                failure.choices = tuple(filter(unit.write.options.allows, failure.choices))
        if staged and failures:
            staged.discard(before)
        elif staged:
            self._tally(unit, staged)
        return failures

    @contextmanager
    def together(self) -> Iterator[Callable[[], None]]:
        """Undo what the block stored and counted if it raises or calls the yielded function."""
        state, report, written = self.pending.state, self.report, dict(self._written)

        def undo() -> None:
            undone, self.pending.state = self.pending.state, state
            self._report = replace(report, failures=self._report.failures)
            self._written = dict(written)
            for shape in undone.shapes:
                if shape.table in undone.changed:
                    discard_unlisted(undone.table(shape.table), state.table(shape.table))

        try:
            yield undo
        except BaseException:
            undo()
            raise

    @contextmanager
    def showing(self, show: Callable[[str], str]) -> Iterator[None]:
        """Within the block, `show` respells the names of inputs in reports and versions."""
        self.name_of = lambda text: printable(show(text))
        try:
            yield
        finally:
            self.name_of = printable

    def note(self, *notes: str) -> None:
        if notes:
            self._report.notes = list(
                dict.fromkeys([*self._report.notes, *map(self.name_of, notes)])
            )

    def fail(self, name: str, error: Exception) -> None:
        """Report an input that was refused before it became a feed."""
        self._report.failures |= self._shown([name], error)

    def count(
        self, *, inputs: int = 0, stored: int = 0, already_there: int = 0, skipped: int = 0
    ) -> None:
        report = self._report
        report.inputs += inputs
        report.rows_stored += stored
        report.rows_already_there += already_there
        report.rows_skipped += skipped

    def checkpoint(self) -> None:
        """Commit every few seconds, so that an interruption loses little."""
        if time.monotonic() - self._committed_at > _COMMIT_SECONDS and self.pending.state.changed:
            self.commit()

    def commit(self) -> None:
        """Make a version of what is stored so far. Queued feeds stay queued."""
        pending, report = self.pending, self._report
        # Overlapping inputs can change a row and change it back, which is no change.
        for name in [name for name in self._corrected if self._edits[name] > 1]:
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
        self._edits.clear()
        self._corrected.clear()

    def map(self, function: Callable[[Any], Any], items: list[Any]) -> Iterator[Any]:
        return self.pool.map(function, items) if len(items) > 1 else map(function, items)

    def _queue(self, batches: list[Batch], feed: Feed | Failure, options: WriteOptions) -> Failures:
        """Read a feed into the last batch, or a new one. Gives the inputs that cannot be read."""
        if isinstance(feed, Failure):
            return self._shown([feed.name], feed.error)
        chunks: Iterator[pl.DataFrame] = (chunk for chunk in feed.chunks if len(chunk))
        if feed.share_columns:
            chunks = self._seams.watch(feed, chunks, self.pending.state, options)
        try:
            first = next(chunks, None)
        except InputError as error:
            return self._shown(feed.names, error)
        last, batch = batches[-1] if batches else None, Batch(feed, first, options, self.scratch)
        if last and last.signature == batch.signature and last.spool.rows <= _BATCH_ROWS:
            batch = last
        else:
            batch.spool.share_memory(last.spool if last and options.replace else None)
            batches.append(batch)
        rows = chunks if first is None else chain([first], chunks)
        try:
            batch.add(
                feed, [*map(self.name_of, feed.names)], rows, self.pending.state, self.on_rows
            )
        except InputError as error:
            batch.failures |= self._shown(feed.names, error)
            return self._shown(feed.names, error)
        self.note(*feed.notes)
        self.ticker_changes += feed.ticker_changes
        return {}

    def _store_batches(
        self, batches: Sequence[Batch], unread: Failures, options: WriteOptions
    ) -> Failures:
        """Store the inputs that can be stored, starting over when a failure implicates others."""
        failures = dict(unread)
        for batch in batches:
            failures = batch.failures | failures
        try:
            writes = [Write(b.names, self.pending.write_ids(b.names), options) for b in batches]
            while True:
                if options.replace and failures:
                    failures |= held_back(self.pending.state, batches, failures, unread)
                with self.together() as undo:
                    late, stored = self._attempt(batches, writes, failures, options)
                    failures |= late
                    if not late or (not options.replace and stored.isdisjoint(late)):
                        self.count(inputs=len(stored))
                        return failures
                    undo()
        finally:
            for batch in batches:
                batch.spool.close()

    def _attempt(
        self, batches: Sequence[Batch], writes: list[Write], failed: Failures, options: WriteOptions
    ) -> tuple[Failures, set[str]]:
        """Gives the inputs that failed, and the names of those of which something was stored."""
        late, stored = Failures(), set[str]()
        replacement = None
        if options.replace:
            replacement = Replacement(self.pending, batches, failed)
            for unit in replacement.clearings():
                for error in self.store(unit).values():
                    raise error
        for batch, write in zip(batches, writes, strict=True):
            for sources in batch.waves(failed | late):
                while sources:
                    unit = batch.unit(write, sources, self._written.get(batch.shape.table))
                    unit = replacement.plan(unit, batch) if replacement else unit
                    if not (failures := self._store_counted(batch, unit, sources)):
                        if replacement:
                            replacement.stored(unit)
                        stored.update(batch.names[source] for source in sources)
                        break
                    late |= {batch.names[source]: failures[source] for source in sorted(failures)}
                    sources = [source for source in sources if source not in failures]
        if replacement:
            self.note(*replacement.notes())
        return late, stored

    def _store_counted(self, batch: Batch, unit: Unit, sources: list[int]) -> dict[int, Exception]:
        before, report = self.pending.state, self.report
        if failures := self.store(unit):
            return failures
        if batch.built:
            self._report.contents = report.contents
            self._report.bars_built += self._report.rows_stored - report.rows_stored
            self._report.rows_stored = report.rows_stored
            self._report.rows_already_there = report.rows_already_there
        if batch.only_actions and unit.actions is not None:
            self._count_actions(unit.actions, before)
        self.count(
            already_there=sum(batch.already_there.get(source, 0) for source in sources),
            skipped=sum(batch.skipped.get(source, 0) for source in sources),
        )
        return {}

    def _count_actions(self, actions: pl.DataFrame, before: State) -> None:
        changed = count_changed(actions, before, self.pending.state)
        self.count(stored=changed, already_there=len(actions) - changed)

    def _tally(self, unit: Unit, staged: Staged) -> None:
        self.count(stored=staged.stored, already_there=staged.already_there, skipped=staged.skipped)
        self._report.bars_built += staged.bars_built
        if rows := staged.stored + staged.already_there:
            new, known = _contents(unit, rows, self.keys()), self._report.contents
            new = known[new.kind].joined(new) if new.kind in known else new
            self._report.contents = known | {new.kind: new}
        for edit in staged.edits.values():
            self._edits[edit.table] += bool(edit.added or edit.dropped)
            if edit.dropped:
                self._corrected.add(edit.table)
        if unit.shape.interval:
            keys, earlier = unit.spans[INSTRUMENT], self._written.get(unit.shape.table)
            keys = keys if earlier is None else pl.concat([earlier, keys]).unique()
            self._written[unit.shape.table] = keys

    def _shown(self, names: Sequence[str], error: Exception) -> Failures:
        return dict.fromkeys(map(self.name_of, names), respelt(error, self.name_of))


def _with_containers(name: str) -> list[str]:
    """An input's name, and those of the archives or workbook that it lies in."""
    return [name[: colon.start()] for colon in re.finditer(":|$", name)]


def _contents(unit: Unit, rows: int, keys: KeyMaker) -> Contents:
    shape, (low, high) = unit.shape, extent(unit.spans)
    length = "daily" if shape.interval == DAY else shape.interval
    kind = f"{length} bars" if length else shape.table
    kind = {"options": "rows of options", "book": "book updates"}.get(kind, kind)
    if shape == TICKS and unit.makes_bars:
        kind = "trades"
    days = (day_from_number(stamp * shape.unit_ns // DAY_NS) for stamp in (low, high - 1))
    symbols = unit.spans[INSTRUMENT]
    symbols = symbols.replace(keys.ticker_for) if keys.ticker_for else symbols
    return Contents(kind, rows, frozenset(symbols.to_list()), *days)
