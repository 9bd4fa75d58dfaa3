"""What a bare `sync` does without a settings file: carry on with whatever was synced before.

The `coverage` table tells which series those are. A file beside the tables adds what it cannot:
the options and plan of each command, and the symbols that a stopped run did not reach.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from tickloft.errors import UsageError
from tickloft.market.schema import Shape
from tickloft.sources.vendors.registry import vendor_named
from tickloft.store.backends.folder import Folder
from tickloft.store.store import Store
from tickloft.sync.plan import clock, coverage
from tickloft.sync.plan.holdings import Holdings
from tickloft.sync.plan.settings import Job, ResumedJob, parse
from tickloft.sync.report import Outcome

_FILE = "runs/commands.list"
# Symbols that were never stored are given up after this long without any progress.
_PATIENCE = timedelta(7)
_LOCK = "runs/commands.lock"


class RememberedSync(NamedTuple):
    """One earlier call of `sync`, as the file keeps it."""

    options: dict[str, Any]  # a job's settings, without its symbols
    plan: str | None
    symbols: list[str]
    waiting: list[str]  # the symbols of which nothing is stored yet
    until: str  # the last day on which `waiting` is asked for


def remember(store: Store, job: Job, plan: str | None, outcome: Outcome | None = None) -> None:
    """Record a command: before its run, so that a killed run is resumed, and again after it."""
    progress = outcome.rows > 0 if outcome else bool(job.symbols)
    if not (job.symbols or progress):
        return
    held, until = Holdings(store), (clock.now().date() + _PATIENCE).isoformat()
    # Bars go on to the present. Ticks take too much room for that, so they keep their end.
    left_out = {"symbols"} if {"archives", "ticks"} & set(job.data) else {"symbols", "end"}
    options = job.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
    named = dict.fromkeys(map(held.current, job.symbols))
    symbols = [s for s in named if _is_held(held, job, s) or not (outcome and s in outcome.lasting)]
    waiting = [symbol for symbol in symbols if not _is_held(held, job, symbol)]
    with store.folder.lock(_LOCK):
        kept = []
        for old in _load(store.folder):
            if _subject(old.options) == _subject(options):
                others = [s for s in old.symbols if held.current(s) not in named]
                old = old._replace(symbols=others, waiting=sorted({*old.waiting} & {*others}))
                if old.options == options:
                    symbols, waiting = [*others, *symbols], [*old.waiting, *waiting]
                    plan, until = plan or old.plan, until if progress else old.until
                if old.options == options or not others:
                    continue
            kept.append(old)
        if symbols or not job.symbols:
            kept.append(RememberedSync(options, plan, symbols, waiting, until))
        store.folder.put(_FILE, json.dumps(kept).encode())


def plans(store: Store) -> dict[str, str]:
    """The plan that was last named for each vendor."""
    return {one.options["vendor"]: one.plan for one in _load(store.folder) if one.plan}


def jobs(store: Store) -> Iterator[Job]:
    """The remembered commands as jobs, then jobs for the synced series that they leave out."""
    held, covered = Holdings(store), set[tuple[str, str, str]]()
    today = clock.now().date().isoformat()
    for options, _, symbols, waiting, until in _load(store.folder):
        job = _job(options, symbols)
        # A series that the user has deleted stays deleted.
        new = set(waiting if today <= until else ())
        wanted = [s for s in symbols if s in new or _is_held(held, job, held.current(s))]
        if wanted or not symbols:
            yield _job(options, wanted)
        for shape in job.shapes:
            named = held.key_of if job.universe else map(held.current, symbols)
            covered |= {(job.vendor, symbol, shape.table) for symbol in named}
    rest: dict[tuple[str, Shape], list[str]] = defaultdict(list)
    for (instrument, dataset), marks in coverage.read(held.state).items():
        symbol, vendor = held.state.instruments.symbol_of(instrument), marks[-1].vendor
        series = Shape.of_table(dataset)
        if series and symbol in held.key_of and (vendor, symbol, dataset) not in covered:
            rest[vendor, series].append(symbol)
    for (vendor, shape), symbols in rest.items():
        what = {"interval": str(shape.interval)} if shape.interval else {"data": ["ticks"]}
        # A resumed job takes the earlier of its start and a series' first day, so a start in the
        # far future leaves each series its own.
        yield _job({"vendor": vendor, "start": "2199-01-01", **what}, sorted(symbols))


def _job(options: dict[str, Any], symbols: list[str]) -> Job:
    try:
        vendor_named(options["vendor"])
    except UsageError:  # its extra or plug-in is gone, which must fail this job and no other
        kept = {name: options[name] for name in ("vendor", "interval", "data") if name in options}
        return ResumedJob.model_construct(**kept, symbols=tuple(symbols))
    return parse(ResumedJob, {**options, "symbols": symbols})


def _subject(options: dict[str, Any]) -> list[Any]:
    """The options that say what is synced. A later command with the same takes over a symbol."""
    return [options.get(name) for name in ("vendor", "data", "interval", "universe", "exchange")]


def _is_held(held: Holdings, job: Job, symbol: str) -> bool:
    instrument = held.key_of.get(symbol)
    if instrument is None or not job.shapes:
        return instrument is not None
    owners = [held.series(instrument, shape).vendor for shape in job.shapes]
    marks = [mark for shape in job.shapes for mark in held.marks(instrument, shape.table)]
    return job.vendor in owners or any(
        mark.vendor == job.vendor and mark.state in coverage.DONE for mark in marks
    )


def _load(folder: Folder) -> list[RememberedSync]:
    try:
        return [RememberedSync(*entry) for entry in json.loads(folder.read(_FILE))]
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return []  # the `coverage` table still names every stored series
