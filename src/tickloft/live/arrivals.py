"""The rows that reach a store after some state, each once: from the logs, or else from versions."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import polars as pl

from tickloft.errors import StoreError
from tickloft.live.folding import place_of_input
from tickloft.live.listening import feed_clock
from tickloft.live.retractions import RETRACTIONS, as_ticks, retractions_last
from tickloft.market.schema import TICKS, WRITE, Shape
from tickloft.store import logs
from tickloft.store.files.columns import shown_names
from tickloft.store.files.windows import bounded_windows
from tickloft.store.logs import LogReader
from tickloft.store.state import State
from tickloft.store.store import Store
from tickloft.store.tables import FILE_ROWS

_BUCKET_SECONDS = 1.0  # between looks for a new version in a bucket, where each is a request


class Arrivals:
    """Polls for the rows that `state` lacks.

    Rows are read from the logs as a rule. Those that were folded and deleted before they were
    read, that another machine recorded, or that any other write made, are found by their write ids.
    """

    def __init__(self, store: Store, wanted: Callable[[Shape], bool]) -> None:
        self._store, self._wanted = store, wanted
        while True:
            self.state = store.state()
            self._reader = LogReader(store.folder, self.state.version.logs)
            self.listed = logs.segments(store.folder)
            for log, starts in self.listed.items():
                self._reader.enter(log, starts)
            if store.committed() is self.state.committed:  # else a fold may have deleted a segment
                break
            self._reader.close()
        self._version, self._next_look = self.state.committed, 0.0
        self.clocks: dict[str, int] = {}  # by log: the stamp up to which it has had all rows
        self.changes = 0  # counts the versions met, and the logs that have ended

    def close(self) -> None:
        self._reader.close()

    def poll(self) -> Iterator[tuple[Shape, pl.DataFrame]]:
        """What has come since the last poll, under tickers, and in no order of time."""
        # The version is looked up first. Whatever it folded from an open segment is then read from
        # that segment, so an input that is left over was not read in part.
        newest = self._newest_version()
        listed = logs.segments(self._store.folder)
        if self.listed.keys() - listed.keys():  # a log's last fold may have come in between
            newest, listed = self._store.committed(), logs.segments(self._store.folder)
        for piece in self._reader.read(listed):
            for label, rows in retractions_last(piece.batches):
                if label.table == RETRACTIONS and self._wanted(TICKS):
                    yield TICKS, as_ticks(rows)
                elif (shape := Shape.of_table(label.table)) and self._wanted(shape):
                    yield shape, rows
            if (clock := feed_clock(piece)) is not None:
                self.clocks[piece.log] = clock
        for log in self.listed.keys() - listed.keys():
            self.clocks.pop(log, None)
            self.changes += 1
        self.listed = listed
        if newest.version.number > self._version.version.number:
            yield from self._from_versions(newest)

    def _newest_version(self) -> State:
        if self._store.folder.storage_options is not None:
            if time.monotonic() < self._next_look:
                return self._version
            self._next_look = time.monotonic() + _BUCKET_SECONDS
        return self._store.committed()

    def _from_versions(self, newest: State) -> Iterator[tuple[Shape, pl.DataFrame]]:
        store, positions = self._store, self._reader.positions
        numbers = range(self._version.version.number + 1, newest.version.number + 1)
        versions = [store.versions.read(number) for number in numbers]
        unread = [
            int(write)
            for version in versions
            for write, name in version.writes.items()
            if (place := place_of_input(name)) is None or place[1] >= positions.get(place[0], 0)
        ]
        if unread:
            with store.holding_all():  # rows keep their write id, so the very newest state has them
                holder = store.committed()
                for shape in filter(self._wanted, holder.shapes):
                    yield from ((shape, rows) for rows in self._written(holder, shape, unread))
        for version in versions:
            for log, position in version.logs.items():
                positions[log] = max(positions.get(log, 0), position)
        for log in positions.keys() - newest.version.logs.keys() - self.listed.keys():
            self._reader.forget(log)
        self._version = newest
        self.changes += 1

    def _written(self, state: State, shape: Shape, writes: list[int]) -> Iterator[pl.DataFrame]:
        table = state.table(shape.table)
        try:
            earlier = self._version.table(shape.table).file_list
            table = replace(table, files=tuple(table.file_list.changes_since(earlier)[0]))
        except StoreError:
            pass  # without the earlier list of files, all of them are searched
        is_new = pl.col(WRITE).is_in(pl.Series(writes, dtype=pl.Int64).implode())
        for window in bounded_windows(table, FILE_ROWS) if table.files else ():
            rows = table.collect(table.scan(*window).filter(is_new))
            names = [c.name for c in rows if c.name in shape.schema or c.count()]
            rows = rows.select(name for name in names if not name.startswith("_"))
            if len(rows):
                rows = rows.rename(shown_names(rows.columns, table.columns))
                yield state.instruments.show_tickers(rows)
