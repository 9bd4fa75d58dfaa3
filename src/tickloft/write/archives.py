"""Importing tick archives: workers turn a day into Parquet files, and the writer commits them."""

from __future__ import annotations

import hashlib
import secrets
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from tickloft.errors import ConflictError, InputError, StoreError
from tickloft.kernels.order import by_symbol
from tickloft.market.conditions import ConditionTable
from tickloft.market.intervals import DAY, DAY_NS, MINUTE
from tickloft.market.schema import TICKS, Shape
from tickloft.market.spans import day_number
from tickloft.sources.feed import Failure
from tickloft.sources.tabular import ReadOptions
from tickloft.sources.tick_archive.layout import Day, TickArchive
from tickloft.sources.tick_archive.members import read_members, split_day
from tickloft.store.state import State
from tickloft.store.upkeep.pruning import SCRATCH
from tickloft.write.checks import Labels, basis_conflicts
from tickloft.write.keys import KeyMaker, listing_conflicts
from tickloft.write.spool import SortedRows
from tickloft.write.staging import Staged, Write
from tickloft.write.ticks import TickWrite
from tickloft.write.writer import WORKERS, Writer, claims_of

if TYPE_CHECKING:
    from tickloft.write.cluster import Cluster

_SHAPES = (TICKS, Shape.bars(MINUTE), Shape.bars(DAY))


class _Step(NamedTuple):
    staged: Staged
    spans: pl.DataFrame
    keys: list[str]
    low: int
    high: int


@dataclass(frozen=True)
class _Task:
    """Part of a day. All that a worker needs, wherever it runs."""

    part: Day
    write: Write
    labels: Labels
    reading: ReadOptions

    def read(self, state: State) -> tuple[list[pl.DataFrame], int]:
        texts = {self.labels.conditions, *state.series(TICKS)["conditions"].unique()}
        used = {name for text in texts if text for name in ConditionTable.from_text(text).columns}
        keeps = self.write.options.keep_ticks
        frames, skipped = read_members(self.part, self.reading, lambda name: keeps or name in used)
        keys = KeyMaker(state.instruments)
        dated_by = None if self.write.options.current_tickers else "time"
        keyed = [(frame, keys.assign(frame, dated_by=dated_by)) for frame in frames]
        return [frame if rows is frame else by_symbol(rows) for frame, rows in keyed], skipped

    def stage(self, state: State, frame: pl.DataFrame) -> _Step:
        rows = SortedRows(frame)
        ticks = TickWrite(
            state, TICKS, rows, self.write, self.labels.calendar, self.labels.conditions
        )
        return _Step(ticks.stage(), rows.spans, ticks.keys, ticks.low, ticks.high)


def _work(
    task: _Task, state: State
) -> tuple[_Step, list[pl.DataFrame], int] | tuple[None, list[pl.DataFrame], int]:
    """Stage a part's main frame. Irregular members, which are rare, are left to the writer."""
    frames, skipped = task.read(state)
    if not frames:
        return None, [], skipped
    return task.stage(state, frames[0]), frames[1:], skipped


class _Running(NamedTuple):
    day: Day
    fingerprint: str
    weight: int  # its share of the input's bytes
    base: State
    tasks: list[tuple[_Task, Future]]  # type: ignore[type-arg]


class ArchiveImport:
    def __init__(
        self,
        writer: Writer,
        reading: ReadOptions,
        on_bytes: Callable[[int], None],
        cluster: Cluster | None = None,
    ) -> None:
        self._writer = writer
        self._reading = replace(reading, zone_of=None, intervals_of=None)
        self._on_bytes = on_bytes
        self._executor = cluster or writer.pool
        self._ahead = cluster.ahead if cluster else 2 * WORKERS
        self._running: deque[_Running] = deque()
        self._scratch = writer.pending.state.folder.root / SCRATCH

    def run(self, archives: Iterable[TickArchive]) -> None:
        self._writer.flush()
        imports = self._writer.pending.state.frame("imports")
        finished = dict(imports.select("fingerprint", "rows").rows())
        try:
            for archive in archives:
                self._start_archive(archive, finished)
            while self._running:
                self._finish_day()
        except KeyboardInterrupt:
            self._writer.commit()  # `pending` holds whole days only
            raise
        finally:
            for running in self._running:
                for _, future in running.tasks:
                    future.cancel()

    def _start_archive(self, archive: TickArchive, finished: dict[str, int]) -> None:
        writer = self._writer
        try:
            size, listed = archive.size, list(archive.days(self._scratch))
        except (InputError, OSError) as error:
            cause = (
                error if isinstance(error, InputError) else InputError(f"{archive.path}: {error}")
            )
            writer.add(Failure(str(archive.path), cause))
            return
        for number, day in enumerate(listed):
            weight = size * (number + 1) // len(listed) - size * number // len(listed)
            if isinstance(day, Failure):
                writer.add(day)
                self._on_bytes(weight)
                continue
            labels = writer.labels(
                self._reading.basis, self._reading.calendar or day.calendar, day.conditions, None
            )
            options = writer.options
            settings = (day.fingerprint, labels, options.keep_ticks, options.append, self._reading)
            fingerprint = hashlib.sha256(repr(settings).encode()).hexdigest()[:32]
            if fingerprint in finished and not options.replace:
                writer.count(Staged(already_there=finished[fingerprint]), 1, 0)
                self._on_bytes(weight)
                continue
            write, state = Write([day.name], secrets.randbits(62), options), writer.pending.state
            state = state if self._executor is writer.pool else _around(state, day)
            tasks = [_Task(part, write, labels, self._reading) for part in split_day(day)]
            started = [(task, self._executor.submit(_work, task, state)) for task in tasks]
            self._running.append(_Running(day, fingerprint, weight, state, started))
            while sum(len(running.tasks) for running in self._running) > self._ahead:
                self._finish_day()
        self._delete_inflated()

    def _delete_inflated(self) -> None:
        in_use = {running.day.container for running in self._running}
        for path in set(Path(self._scratch).glob("*.tar")) - in_use:
            path.unlink()

    def _finish_day(self) -> None:
        running = self._running[0]
        writer, day = self._writer, running.day
        pending, before, total = writer.pending, writer.pending.state, Staged()
        try:
            for task, future in running.tasks:
                self._apply_part(running.base, task, future, total)
            rows = total.stored + total.already_there
            record = {"fingerprint": running.fingerprint, "source": day.name, "day": day.day}
            # Noting a day that changed nothing would itself make a version.
            if pending.state is not before:
                pending.name_writes(task.write.first_id, task.write.names)
                pending.upsert("imports", pl.DataFrame([{**record, "rows": rows}]), ["fingerprint"])
        except (InputError, ConflictError) as error:
            pending.state = before
            total.discard(before)
            writer.add(Failure(day.name, error))
        except BaseException:
            pending.state = before
            raise
        else:
            writer.count(total, 1, 0)
            writer.on_rows(rows)
        self._running.popleft()
        self._on_bytes(running.weight)
        writer.checkpoint()

    def _apply_part(self, base: State, task: _Task, future: Future, total: Staged) -> None:  # type: ignore[type-arg]
        pending = self._writer.pending
        try:
            step, frames, skipped = future.result()
        except StoreError:
            # A commit since `base` may have merged away a staged file that the task was reading.
            step, (frames, skipped) = None, task.read(pending.state)
        total.skipped += skipped
        if step and _outdated(base, pending.state, step):
            step.staged.discard(base)
            step, (frames, _) = None, task.read(pending.state)
        if step:
            self._apply(task, step, total)
        for frame in frames:
            self._apply(task, task.stage(pending.state, frame), total)

    def _apply(self, task: _Task, step: _Step, total: Staged) -> None:
        writer, staged, labels = self._writer, step.staged, task.labels
        total.extend(staged)
        claims = claims_of(step.spans, labels)
        failures = staged.failures or writer.contradictions(claims, task.write, labels)
        failures = failures or basis_conflicts(
            writer.pending.state, TICKS, step.spans, None, task.write.names, labels.basis
        )
        failures |= listing_conflicts(writer.pending.state, TICKS, step.spans, task.write.names)
        if failures:
            raise failures[0]
        writer.apply(TICKS, staged, claims, step.spans["symbol"], labels, [])


def _around(state: State, day: Day) -> State:
    """`state` without the files far from a day, so that a task's size does not grow with the store.

    A step whose ticks reach further is found outdated, and redone.
    """
    midnight = day_number(day.day) * DAY_NS
    for shape in _SHAPES:
        table = state.table(shape.table)
        low, high = ((midnight + days * DAY_NS) // shape.unit_ns for days in (-2, 3))
        state = state.with_table(replace(table, files=tuple(table.overlapping(low, high))))
    return state


def _outdated(base: State, now: State, step: _Step) -> bool:
    """Whether another day has since changed something that this step looked at."""
    if base.instruments.renamed != now.instruments.renamed:
        return True
    for shape in _SHAPES:
        # A trading day's date is that of its middle, whatever the zone.
        shift = DAY_NS // 2 if shape.dated else 0
        low, high = (
            (step.low + shift) // shape.unit_ns,
            (step.high - shift - 1) // shape.unit_ns + 1,
        )
        if shape.dated:
            low, high = low, max(high, low + 1)
        before, after = base.table(shape.table), now.table(shape.table)
        if before.overlapping(low, high, step.keys) != after.overlapping(low, high, step.keys):
            return True
        edit = step.staged.edits.get(shape.table)
        if edit and any(after.schema.get(name, kind) != kind for name, kind in edit.schema.items()):
            return True
    return False
