"""Importing tick archives: workers turn a day into Parquet files, and the writer commits them."""

from __future__ import annotations

import hashlib
import secrets
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from tickloft.errors import ConflictError, InputError, StoreError
from tickloft.kernels.order import by_symbol
from tickloft.market.conditions import ConditionTable
from tickloft.market.days import day_number
from tickloft.market.intervals import DAY_NS
from tickloft.market.schema import INSTRUMENT, TICKS
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.sources.feed import Failure
from tickloft.sources.tabular import ReadOptions
from tickloft.sources.tabular.times.stored import NOTHING_STORED
from tickloft.sources.tick_archive.layout import ArchiveDay, TickArchive
from tickloft.sources.tick_archive.members import read_members, split_day
from tickloft.store.state import State
from tickloft.write.identity.checks import Labels
from tickloft.write.identity.recognising import Recogniser
from tickloft.write.protocol import stage
from tickloft.write.rows.spool import SortedRows
from tickloft.write.staging import DAYS, MINUTES, Staged, Write, sorted_keys
from tickloft.write.unit import Unit
from tickloft.write.writer import WORKERS, Writer

if TYPE_CHECKING:
    from tickloft.write.imports.cluster import Cluster

_SHAPES = (TICKS, MINUTES, DAYS)


@dataclass(frozen=True)
class _Task:
    """Part of one archive day, with all that a worker needs to stage it on any machine."""

    part: ArchiveDay
    write: Write
    labels: Labels
    reading: ReadOptions

    def read(self, state: State) -> tuple[list[Unit], int]:
        """The part's units, and how many rows were skipped.

        Archive members whose layout differs from the rest get units of their own.
        """
        texts = {self.labels.conditions, *state.series(TICKS)["conditions"].unique()}
        used = {name for text in texts if text for name in ConditionTable.from_text(text).columns}
        options, units = self.write.options, []
        frames, skipped = read_members(
            self.part, self.reading, lambda name: options.keep_ticks or name in used
        )
        for frame in frames:
            keyed = Recogniser(state, TICKS, options.current_tickers).of_rows(frame)
            rows = SortedRows(frame if keyed is frame else by_symbol(keyed))
            units.append(Unit(TICKS, self.write, self.labels, rows.spans, rows))
        return units, skipped


_StagedUnit = tuple[Unit, Staged | None]


def _work(task: _Task, state: State) -> tuple[list[_StagedUnit], int]:
    """Stage a part's first unit. The others, which are rare, are left to the writer."""
    units, skipped = task.read(state)
    staged_units: list[_StagedUnit] = [(unit, None) for unit in units]
    if units:
        staged_units[0] = replace(units[0], rows=None), stage(state, units[0])
    return staged_units, skipped


class _Running(NamedTuple):
    """A day whose tasks have been submitted, and the state that they were given."""

    day: ArchiveDay
    fingerprint: str
    weight: int  # its share of the input's bytes
    base: State
    tasks: list[tuple[_Task, Future]]  # type: ignore[type-arg]


class ArchiveImport:
    """Stages several days at once on workers, and applies them in order, each whole or not."""

    def __init__(
        self,
        writer: Writer,
        reading: ReadOptions,
        on_bytes: Callable[[int], None],
        cluster: Cluster | None = None,
    ) -> None:
        self._writer = writer
        self._reading = replace(reading, stored=NOTHING_STORED)
        self._on_bytes = on_bytes
        self._executor = cluster or writer.pool
        self._ahead = cluster.ahead if cluster else 2 * WORKERS
        self._running: deque[_Running] = deque()
        self._replaced: dict[date, set[str]] = {}  # the keys whose ticks of a day were replaced

    def run(self, archives: Iterable[TickArchive]) -> None:
        self._writer.settle()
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
            size, listed = archive.size, list(archive.days(writer.scratch))
        except InputError as error:
            return writer.fail(str(archive.path), error)
        except OSError as error:
            return writer.fail(str(archive.path), InputError(f"{archive.path}: {error}"))
        listed = [day for day in listed if writer.wants(day.name)]
        for number, day in enumerate(listed):
            weight = size * (number + 1) // len(listed) - size * number // len(listed)
            if isinstance(day, Failure):
                writer.fail(day.name, day.error)
                self._on_bytes(weight)
                continue
            options, reading = writer.options, self._reading
            calendar = reading.calendar or day.calendar
            labels = Labels.of(reading.basis, calendar, options.conditions or day.conditions, None)
            settings = (day.fingerprint, labels, options.keep_ticks, options.append, self._reading)
            fingerprint = hashlib.sha256(repr(settings).encode()).hexdigest()[:32]
            if fingerprint in finished and not options.replace:
                writer.count(inputs=1, already_there=finished[fingerprint])
                self._on_bytes(weight)
                continue
            write = Write([writer.name_of(day.name)], secrets.randbits(62), options)
            state = writer.pending.state
            state = state if self._executor is writer.pool else _around(state, day)
            tasks = [_Task(part, write, labels, self._reading) for part in split_day(day)]
            started = [(task, self._executor.submit(_work, task, state)) for task in tasks]
            self._running.append(_Running(day, fingerprint, weight, state, started))
            while sum(len(running.tasks) for running in self._running) > self._ahead:
                self._finish_day()
        self._delete_unused_tars()

    def _delete_unused_tars(self) -> None:
        in_use = {running.day.container for running in self._running}
        for path in set(self._writer.scratch.glob("*.tar")) - in_use:
            path.unlink()

    def _finish_day(self) -> None:
        running = self._running[0]
        writer, day, write = self._writer, running.day, running.tasks[0][0].write
        pending, before, counts = writer.pending, writer.pending.state, writer.report
        replaced = set(self._replaced.get(day.day, ()))
        try:
            with writer.together():
                for task, future in running.tasks:
                    self._store_part(running.base, task, future, replaced)
                after = writer.report
                rows = after.rows_read - after.rows_skipped - counts.rows_read + counts.rows_skipped
                # A day that changed nothing is not recorded, as that alone would make a version.
                if pending.state is not before:
                    pending.name_writes(write.first_id, write.names)
                    record = {"fingerprint": running.fingerprint, "source": write.names[0]}
                    noted = pl.DataFrame([{**record, "day": day.day, "rows": rows}])
                    pending.upsert("imports", noted, ["fingerprint"])
        except (InputError, ConflictError) as error:
            writer.fail(day.name, error)
        else:
            self._replaced[day.day] = replaced
            writer.count(inputs=1)
            writer.on_rows(rows)
        self._running.popleft()
        self._on_bytes(running.weight)
        writer.checkpoint()

    def _store_part(
        self,
        base: State,
        task: _Task,
        future: Future[tuple[list[_StagedUnit], int]],
        replaced: set[str],
    ) -> None:
        """Apply what a task staged, or redo the task here if its result is out of date."""
        writer = self._writer
        try:
            staged_units, skipped = future.result()
            stale = False
            if staged_units and (staged := staged_units[0][1]):
                keys = sorted_keys(staged_units[0][0].spans)
                stale = _outdated(base, writer.pending.state, keys, staged)
                if stale := stale or not replaced.isdisjoint(keys):
                    staged.discard(base)
        except StoreError:
            # A commit since `base` may have merged away a staged file that the task was reading.
            stale = True
        if stale:
            units, skipped = task.read(writer.pending.state)
            staged_units = [(unit, None) for unit in units]
        writer.count(skipped=skipped)
        for unit, staged in staged_units:
            parts = [unit]
            if task.write.options.replace:
                parts = [unit] if staged else _replacing_once(unit, replaced)
                replaced.update(unit.spans[INSTRUMENT])
            for part in parts:
                for error in writer.store(part, staged).values():
                    raise error


def _replacing_once(unit: Unit, replaced: set[str]) -> list[Unit]:
    """Split a unit so that keys whose day this import has already replaced are only added to."""
    assert unit.rows is not None
    rows, units = unit.rows.take(EARLIEST, LATEST), []
    again = pl.col(INSTRUMENT).cast(pl.String).is_in(list(replaced))
    for (cleared,), part in rows.group_by(again, maintain_order=True):
        own = SortedRows(part)
        units.append(replace(unit, spans=own.spans, rows=own, cleared=cleared))
    return units


def _around(state: State, day: ArchiveDay) -> State:
    """`state` without the files far from a day, so that a task's size does not grow with the store.

    If a task's ticks reach into the files left out, `_outdated` notices and the task is redone.
    """
    midnight = day_number(day.day) * DAY_NS
    for shape in _SHAPES:
        table = state.table(shape.table)
        low, high = ((midnight + days * DAY_NS) // shape.unit_ns for days in (-2, 3))
        state = state.with_table(replace(table, files=tuple(table.overlapping(low, high))))
    return state


def _outdated(base: State, now: State, keys: list[str], staged: Staged) -> bool:
    """Whether another day has since changed something that the staging looked at."""
    if base.instruments.renamed != now.instruments.renamed:
        return True
    for shape in _SHAPES:
        # In any zone, a trading day's date is the UTC date of its midpoint.
        shift = DAY_NS // 2 if shape.dated else 0
        low = (staged.reach[0] + shift) // shape.unit_ns
        high = max((staged.reach[1] - shift - 1) // shape.unit_ns, low) + 1
        before, after = base.table(shape.table), now.table(shape.table)
        if before.overlapping(low, high, keys) != after.overlapping(low, high, keys):
            return True
        edit = staged.edits.get(shape.table)
        if edit and any(after.schema.get(name, kind) != kind for name, kind in edit.schema.items()):
            return True
    return False
