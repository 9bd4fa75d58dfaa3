"""Showing progress on stderr."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import tickloft
from tickloft.cli.app import say
from tickloft.report import printable

_LOGGED_SECONDS = 60


@contextmanager
def import_progress() -> Iterator[Callable[[tickloft.Progress], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        "Importing",
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        "{task.fields[rows]:,} rows",
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        "left",
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task("Importing", total=None, rows=0)
        yield lambda at: bar.update(
            task, completed=at.bytes_done, total=at.bytes_total, rows=at.rows
        )


@contextmanager
def sync_progress() -> Iterator[tickloft.JobProgress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task("Planning", total=None)
        yield lambda job, done, total: bar.update(
            task, description=job, completed=done, total=total
        )


@contextmanager
def status_line() -> Iterator[Callable[[tickloft.Health], None]]:
    """Shows a recorder's health: in place on a terminal, else each minute and at each change."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        with Live(console=Console(stderr=True), transient=True, auto_refresh=False) as line:
            yield lambda health: line.update(Text(printable(str(health))), refresh=True)
        return
    shown: object = None

    def log(health: tickloft.Health) -> None:
        nonlocal shown
        if shown != (shown := (health.state, health.detail, time.time() // _LOGGED_SECONDS)):
            say(str(health))

    yield log
