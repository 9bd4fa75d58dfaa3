"""Fetching on several threads while one commits."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence

from tickloft.sources.vendors.pacing import Pacer
from tickloft.sources.vendors.refusals import StoppedError
from tickloft.sync.fetch.deliveries import Delivery, Task

BATCH_ROWS = 1_000_000
BATCH_SECONDS = 30.0
_TICK = 0.1  # seconds between reports of progress


class Pump:
    """Runs tasks on threads, and commits their deliveries in batches while they carry on."""

    def __init__(
        self,
        pacer: Pacer,
        threads: int,
        commit: Callable[[list[Delivery]], None],
        advance: Callable[[int, int], None],  # takes the tasks done, and the rows not yet stored
    ) -> None:
        self._threads = threads
        self._pacer, self._commit, self._advance = pacer, commit, advance
        self._changed = threading.Condition()
        self._deliveries: list[Delivery] = []
        self._rows = self._done = self._working = 0
        self._crash: BaseException | None = None

    def run(self, tasks: Sequence[Task]) -> None:
        waiting = iter(tasks)
        self._done, self._working = 0, min(self._threads, len(tasks))
        # Daemons, so that Ctrl-C need not wait for a slow reply.
        threads = [
            threading.Thread(target=self._work, args=[waiting], daemon=True)
            for _ in range(self._working)
        ]
        try:
            for thread in threads:
                thread.start()
            self._drain()
        except BaseException as error:
            self._pacer.stop(StoppedError("interrupted"))
            if isinstance(error, KeyboardInterrupt):
                self._flush()
            raise
        finally:
            deadline = time.monotonic() + 2
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(deadline - time.monotonic(), 0))
        if self._crash:
            raise self._crash

    def _drain(self) -> None:
        flushed = time.monotonic()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: not self._working or self._rows >= BATCH_ROWS, _TICK)
                over, full = not self._working, self._rows >= BATCH_ROWS
            self._advance(self._done, self._rows)
            if over or full or time.monotonic() - flushed > BATCH_SECONDS:
                self._flush()
                flushed = time.monotonic()
            if over:
                return

    def _flush(self) -> None:
        with self._changed:
            deliveries, self._deliveries, self._rows = self._deliveries, [], 0
            self._changed.notify_all()
        if deliveries:
            self._commit(deliveries)

    def _work(self, waiting: Iterator[Task]) -> None:
        try:
            while (task := self._next(waiting)) is not None:
                for delivery in task:
                    self._add(delivery)
                with self._changed:
                    self._done += 1
        except StoppedError as error:
            self._pacer.stop(error)
        except BaseException as error:
            self._crash = self._crash or error
            self._pacer.stop(StoppedError("crashed"))
        finally:
            with self._changed:
                self._working -= 1
                self._changed.notify_all()

    def _next(self, waiting: Iterator[Task]) -> Task | None:
        with self._changed:
            return None if self._pacer.stopped else next(waiting, None)

    def _add(self, delivery: Delivery) -> None:
        with self._changed:
            while self._rows >= BATCH_ROWS and not self._pacer.stopped:
                self._changed.wait(_TICK)
            self._deliveries.append(delivery)
            self._rows += delivery.size
            if self._rows >= BATCH_ROWS:
                self._changed.notify_all()
