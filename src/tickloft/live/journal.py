"""A recorder's log while it is written: appending, flushing, and folding it into versions."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress

import polars as pl

from tickloft.errors import StoreError, UsageError
from tickloft.kernels.order import stamps
from tickloft.live import health, listening
from tickloft.live.folding import fold, new_log
from tickloft.live.health import Health
from tickloft.live.listening import GRACE, NOTES, Note
from tickloft.live.retractions import RETRACTIONS
from tickloft.redaction import redact
from tickloft.store import logs
from tickloft.store.logs import Label, LogWriter
from tickloft.store.store import Store

FOLD_SECONDS = 60.0
BEAT_SECONDS = 1.0
# A segment is folded whole, so this bounds a fold's memory, and keeps its rows to one file.
SEGMENT_BYTES = 36 * 2**20
_IDLE_FOLD_SECONDS = 3600.0  # for a log that holds only notes
_LAST_FOLD_SECONDS = 5.0  # how long to wait for the write lock when closing
_UNFOLDED = "the rows stay in the log, as a fold failed: "


class Journal:
    """One run of a recorder. Appending waits for no other write, since a thread does the folds."""

    def __init__(self, store: Store, name: str) -> None:
        self.health = Health(name)
        # While this is false the feed is not known to be alive, so the clock closes no bar.
        self.listening = True
        self._store, self._log = store, new_log(store.folder)
        self._newest: dict[str, tuple[int, int]] = {}  # by table: a stamp, and when it came
        self._lock = threading.Lock()
        self._closed, self._fold_due = threading.Event(), threading.Event()
        self._rows_at_rotation = 0
        self._held = ExitStack()
        try:
            store.require_writable(create=True)
            self._held.enter_context(logs.claim(store.folder, self._log))
            self._writer = LogWriter(store.folder, self._log)
        except OSError as error:
            self._held.close()
            raise store.folder.refusal(error) from error
        health.forget_ended(store.folder, name)
        health.publish(store.folder, self._log, self.health)
        self._threads = [
            threading.Thread(target=work, name=f"tickloft{work.__name__}", daemon=True)
            for work in (self._beat, self._fold_often)
        ]
        for thread in self._threads:
            thread.start()

    def close(self, failure: BaseException | None = None) -> None:
        """Fold the log and stop. If a long write is running, the fold is left to the next."""
        with self._lock:
            if self._closed.is_set():
                return
            self._closed.set()
        self._fold_due.set()
        for thread in self._threads:
            thread.join()
        if failure:
            self.health.state, self.health.detail = "failed", redact(str(failure))
        else:
            self.health.state = "stopped"
        self.health.rows_a_second = 0
        health.publish(self._store.folder, self._log, self.health)
        with self._held, suppress(OSError):
            try:
                if notes := self._heartbeat():
                    self._writer.append(NOTES, listening.as_frame(notes))
                logs.flush(self._writer.path)
            finally:
                self._writer.close()
        deadline = time.monotonic() + _LAST_FOLD_SECONDS
        while not self._fold() and time.monotonic() < deadline:
            time.sleep(0.05)
        health.publish(self._store.folder, self._log, self.health)  # with any failure of the fold

    def append(self, label: Label, rows: pl.DataFrame) -> None:
        """Log rows that have their stored types."""
        if rows.is_empty():
            return
        newest, table = int(stamps(rows).max()), label.table
        with self._lock:
            self._write(label, rows)
            self.health.rows += len(rows)
            if table not in self._newest or newest >= self._newest[table][0]:
                self._newest[table] = newest, (now := time.time_ns())
                self.health.lag = (now - newest) / 1e9

    def note(self, notes: Iterable[Note]) -> None:
        if notes := list(notes):
            with self._lock:
                self._write(NOTES, listening.as_frame(notes))

    def retract(self, label: Label, rows: pl.DataFrame) -> None:
        """Log that the venue has cancelled or corrected trades that were logged with this label."""
        with self._lock:
            self._write(label._replace(table=RETRACTIONS), rows)

    def _write(self, label: Label, rows: pl.DataFrame) -> None:
        if self._closed.is_set():
            raise UsageError("this recorder is closed")
        try:
            if self._writer.segment_bytes >= SEGMENT_BYTES:
                self._writer.rotate()
                self._fold_due.set()
            self._writer.append(label, rows)
        except OSError as error:
            raise self._store.folder.refusal(error) from error

    def _heartbeat(self) -> list[Note]:
        """Notes that move each feed's clock on from its newest row, as far as the present."""
        now = time.time_ns()
        return [
            Note(None, table, end=min(stamp + now - came, now), seen=now - GRACE)
            for table, (stamp, came) in self._newest.copy().items()
            if self.listening
        ]

    def _beat(self) -> None:
        """Each second: say that the feed is alive, flush the log, and show how it is going."""
        rows, then, flushed = 0, time.monotonic(), self._writer.path
        while not self._closed.wait(BEAT_SECONDS):
            with suppress(StoreError, UsageError, OSError, KeyboardInterrupt):  # not ours to raise
                self.note(self._heartbeat())
                for path in {flushed, flushed := self._writer.path}:
                    logs.flush(path)
            now = time.monotonic()
            self.health.rows_a_second = (self.health.rows - rows) / (now - then)
            rows, then = self.health.rows, now
            health.publish(self._store.folder, self._log, self.health)

    def _fold_often(self) -> None:
        """Fold each minute, and when a segment is full. Only this thread waits for other writes."""
        rotated = time.monotonic()
        while True:
            full = self._fold_due.wait(FOLD_SECONDS)
            self._fold_due.clear()
            if self._closed.is_set():
                return
            idle = self.health.rows == self._rows_at_rotation
            if not full and (not idle or time.monotonic() - rotated > _IDLE_FOLD_SECONDS):
                with self._lock, suppress(OSError):
                    self._writer.rotate()
                    self._rows_at_rotation, rotated = self.health.rows, time.monotonic()
            with suppress(KeyboardInterrupt):  # Polars raises it in any thread that it works for
                while not self._fold() and not self._closed.wait(0.2):
                    pass

    def _fold(self) -> bool:
        """False if another write holds the lock. After a failure the rows stay in the log."""
        try:
            with self._store.exclusive(wait=False) as state:
                fold(self._store, state, ended_only=True)
        except TimeoutError:
            return False
        except (StoreError, OSError) as error:
            self.health.detail = self.health.detail or f"{_UNFOLDED}{error}"
        else:
            if (self.health.detail or "").startswith(_UNFOLDED):
                self.health.detail = None
        return True
