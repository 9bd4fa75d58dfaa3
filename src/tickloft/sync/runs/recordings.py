"""The recordings that run beside a watch: started again after a failure, and alerted."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from tickloft.errors import TickloftError
from tickloft.live.session import Session, ending_at_sigterm
from tickloft.live.streams.registry import stream_named
from tickloft.sync.plan.settings import Recorded
from tickloft.sync.runner import Runner
from tickloft.sync.runs.alerts import Alerter

PATIENCE_SECONDS = 60.0  # of reconnecting before an alert, and between tries after a failure
_LOOK_SECONDS = 0.2


@contextmanager
def recordings(runner: Runner, entries: Sequence[Recorded], alerter: Alerter) -> Iterator[None]:
    """Record until the block ends. A recording that cannot even start raises at once."""
    ended = threading.Event()
    with ending_at_sigterm(), ExitStack() as stack:
        for entry in entries:
            asked = stream_named(entry.vendor), entry.symbols, entry.data
            start = partial(Session, runner.store, *asked, runner.env, entry.title)
            keeper = threading.Thread(target=_keep, args=(start(), start, alerter, ended))
            keeper.daemon = True
            keeper.start()
            stack.callback(keeper.join)
            stack.callback(ended.set)
        yield


def _keep(
    session: Session, start: Callable[[], Session], alerter: Alerter, ended: threading.Event
) -> None:
    """Alerts once for each outage, which lasts until rows come again."""
    alerted, rows, well = False, 0, time.monotonic()
    while not ended.wait(_LOOK_SECONDS):
        health, failed = session.health, session.wait(0)
        if health.state == "running":
            well = time.monotonic()
        if health.rows > rows:
            alerted, rows = False, health.rows
        if not alerted and (failed or time.monotonic() - well > PATIENCE_SECONDS):
            alerted = True
            alerter.send(health.name, str(health))
        if failed and not ended.wait(PATIENCE_SECONDS):
            with suppress(TickloftError):  # it is tried again after another wait
                session, rows = start(), 0
    session.stop()
