"""Commands that keep the store current from vendors."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tickloft
from tickloft.cli.app import open_loft, say
from tickloft.cli.commands import SYMBOLS, Output, command, with_output
from tickloft.cli.progress import status_line, sync_progress
from tickloft.declarations import options_of
from tickloft.errors import SyncFailedError, UsageError

if TYPE_CHECKING:
    import polars as pl

_verbose = click.option("--verbose", "-v", is_flag=True, help="Log each step and request.")


@command("init", verbs=[])
@click.option("--settings", type=Path, metavar="FILE", help="Default: ./tickloft.toml.")
def init(settings: Path | None) -> None:
    """Write a settings file that lists what to sync."""
    from tickloft.sync.plan.settings import FILE_NAME, write_template

    write_template(path := settings or Path(FILE_NAME))
    say(f"Wrote {path}. List what you want in it, set your key, and run: tickloft sync")


@command("sync", without=["universe"], vendor="[VENDOR]", symbols=SYMBOLS)
@click.option("--watch", is_flag=True, help="Keep running each job on its schedule.")
@_verbose
def sync(watch: bool, verbose: bool, **given: Any) -> None:
    """Fetch what is missing from a vendor.

    Without a vendor, runs the settings' jobs, or else updates whatever was synced before.
    """
    _show_log(verbose)
    loft = open_loft()
    if watch:
        if given.keys() - options_of("watch"):
            raise UsageError(
                "--watch runs what a bare sync would, and takes only --settings and --job"
            )
        for report in loft.watch(**given):
            say(f"{report.outcomes[0].started:%Y-%m-%d %H:%M} UTC {report}")
    elif "dry_run" in given:
        report = loft.sync(**given)
        Output().emit(report.estimates())
        if not report.ok:
            raise SyncFailedError(report)
    else:
        _run(loft.sync, given)


@command("repair", symbols=SYMBOLS)
@_verbose
def repair(verbose: bool, **given: Any) -> None:
    """Fetch the holes in a series again."""
    _show_log(verbose)
    _run(open_loft().repair, given)


@command("record", vendor="VENDOR", symbols="SYMBOL...")
def record(**given: Any) -> None:
    """Record live trades and quotes until stopped."""
    with status_line() as show:
        health = open_loft().record(**given, progress=show)
    say(health)


@command("status", verbs=[])
@with_output
@click.option("--series", is_flag=True, help="List every series.")
@click.option("--runs", is_flag=True, help="List only the runs, and more of them.")
@click.option("--failures", is_flag=True, help="List what failed in the last runs, and why.")
@click.option("--recorders", is_flag=True, help="List only recorders.")
def status(out: Output, **wanted: bool) -> None:
    """Show how fresh the data is, the last runs, and the recorders."""
    found = open_loft().status(runs=100 if wanted["runs"] else 10)
    if chosen := [name for name in ("failures", "recorders", "series", "runs") if wanted[name]]:
        out.emit(getattr(found, chosen[0]))
    elif out.file or out.format not in (None, "table"):
        out.emit(found.freshness)
    elif not any(map(len, (found.recorders, found.freshness, found.runs))):
        say("Nothing has been synced yet; try `tickloft sync yahoo AAPL`.")
    else:
        last_runs = _in_brief(found.runs) if sys.stdout.isatty() and not out.format else found.runs
        for number, rows in enumerate(filter(len, (found.recorders, found.freshness, last_runs))):
            sys.stdout.buffer.write(b"\n" * (number > 0))
            out.emit(rows)


def _in_brief(runs: pl.DataFrame) -> pl.DataFrame:
    """Few enough columns that the cause of a failure fits on a terminal."""
    started = runs["started"].dt.truncate("1s")
    return runs.select(started, "job", "result", "rows", "detail")


def _show_log(verbose: bool) -> None:
    """Show Tickloft's log on stderr until the command ends."""
    if not verbose:
        return
    import logging

    class StderrHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(self.format(record))

    log, handler = logging.getLogger("tickloft"), StderrHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s"))
    context = click.get_current_context()
    context.call_on_close(partial(log.setLevel, log.level))
    context.call_on_close(partial(log.removeHandler, handler))
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)


def _run(verb: Callable[..., tickloft.SyncReport], given: dict[str, Any]) -> None:
    try:
        with sync_progress() as progress:
            report = verb(**given, progress=progress)
    except SyncFailedError as error:
        say(error.report.summary())
        raise
    except KeyboardInterrupt:
        say("Stopped. Run it again to carry on.")
        raise
    say(report.summary())
