"""Routing each input to its reader."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tickloft.errors import ImportFailedError
from tickloft.report import Progress, Report, printable, respelt
from tickloft.sources.boursorama.finding import holds_page_snapshots
from tickloft.sources.compiled.parsing import expect
from tickloft.sources.discover import Input, discover
from tickloft.sources.feed import Failure, Feed
from tickloft.sources.tabular import ReadOptions, read_files
from tickloft.sources.tabular.times.stored import StoredFacts
from tickloft.sources.tick_archive.layout import DayFolder
from tickloft.store.notes.activity import announcing
from tickloft.store.notes.failed_imports import noting_failure
from tickloft.store.state import State
from tickloft.store.store import Store
from tickloft.write.imports.archives import ArchiveImport
from tickloft.write.options import WriteOptions
from tickloft.write.writer import Writer, writing

if TYPE_CHECKING:
    from tickloft.write.imports.cluster import Cluster

# Turns a feed that was read from a file or table into the feeds to store.
FeedFilter = Callable[[Writer, Feed], Sequence[Feed | Failure]]


def with_known_zones(writer: Writer, reading: ReadOptions) -> ReadOptions:
    return with_zones_of(writer.pending.state, reading, replacing=writer.options.replace)


def with_zones_of(state: State, reading: ReadOptions, *, replacing: bool = False) -> ReadOptions:
    """`reading`, with what is stored of each symbol: its calendar and the facts of its series."""
    instruments, series = state.instruments, state.frame("series")
    if replacing:  # the new rows need not be on the basis of those that they replace
        series = series.with_columns(basis=None)
    return replace(reading, stored=StoredFacts(instruments.key_of, instruments.calendar_of, series))


def import_paths(
    store: Store,
    paths: Sequence[str | os.PathLike[str]],
    reading: ReadOptions,
    options: WriteOptions,
    progress: Callable[[Progress], None] | None = None,
    executor: Executor | None = None,
    sift: FeedFilter | None = None,
    conclude: Callable[[Writer], None] | None = None,
) -> Report:
    """Import files, folders and globs. Raises `ImportFailedError` if any input fails.

    `conclude` is called when all inputs are stored, and its changes join the last version.
    """
    inputs = discover(paths)
    more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
    source = printable(f"import {os.fspath(paths[0]) if paths else ''}{more}")
    with noting_failure(store.folder, source):
        missing = [item for item in inputs if isinstance(item, Failure)]
        if len(missing) == len(inputs):  # a mistyped path must not leave an empty store behind
            failures = {printable(f.name): respelt(f.error, printable) for f in missing}
            raise ImportFailedError(Report(failures=failures))
        # The import is announced until its last commit is made.
        with ExitStack() as announcement, writing(store, source, options) as writer:
            activity = announcement.enter_context(announcing(store.folder, source))

            def advance(at: Progress) -> None:
                activity.update(*at)
                if progress:
                    progress(at)

            _import_inputs(writer, inputs, reading, advance, executor, sift)
            if conclude:
                writer.flush()
                conclude(writer)
        if writer.report.failures:
            raise ImportFailedError(writer.report)
    return writer.report


def _import_inputs(
    writer: Writer,
    inputs: list[Input],
    reading: ReadOptions,
    progress: Callable[[Progress], None],
    executor: Executor | None,
    sift: FeedFilter | None,
) -> None:
    """`executor` may also be a Dask client."""
    reading = with_known_zones(writer, reading)
    inputs = [item for item in inputs if any(map(writer.wants, _names(item)))]
    status = Progress(0, sum(map(_size, inputs)), 0)

    def advance(size: int = 0, rows: int = 0) -> None:
        nonlocal status
        status = Progress(status.bytes_done + size, status.bytes_total, status.rows + rows)
        progress(status)

    expect(status.bytes_total)
    writer.on_rows = lambda rows: advance(rows=rows)
    with ExitStack() as stack:
        cluster = None
        if executor is not None:
            from tickloft.write.imports.cluster import checked_cluster

            cluster = stack.enter_context(
                checked_cluster(executor, writer.pending.state.folder, inputs)
            )
        if not any(isinstance(getattr(item, "path", None), str) for item in inputs):  # no URLs
            return _route(writer, inputs, reading, advance, cluster, sift)
        from tickloft.write.imports.remote_files import downloaded

        writer.scratch.mkdir(exist_ok=True)
        for batch, show in downloaded(inputs, writer.scratch):
            with writer.showing(show):
                _route(writer, batch, reading, advance, cluster, sift)


def _route(
    writer: Writer,
    inputs: list[Input],
    reading: ReadOptions,
    advance: Callable[[int], None],
    cluster: Cluster | None,
    sift: FeedFilter | None,
) -> None:
    # Boursorama's snapshots are imported together, since one day may span several inputs.
    snapshots = dict.fromkeys(i for i in inputs if isinstance(i, Path) and holds_page_snapshots(i))
    if snapshots:
        from tickloft.write.imports.boursorama import import_snapshots

        import_snapshots(writer, list(snapshots), reading, advance)
        inputs = [item for item in inputs if not (isinstance(item, Path) and item in snapshots)]
    for kind, grouped in groupby(inputs, _kind):
        group: list[Any] = list(grouped)
        if kind == "archives" and cluster:
            with writer.pending.merging_on(cluster):
                ArchiveImport(writer, reading, advance, cluster).run(cluster.listed(group))
        elif kind == "archives":
            ArchiveImport(writer, reading, advance).run(group)
        else:
            if cluster and kind == "files":
                writer.note("Only tick archives run on the workers; other files were read here.")
            feeds = read_files(group, reading, advance, writer.wants) if kind == "files" else group
            for feed in feeds:
                writer.add(*(sift(writer, feed) if sift and isinstance(feed, Feed) else [feed]))
                writer.checkpoint()


def _kind(item: Input) -> str:
    return (
        "files" if isinstance(item, Path) else "failed" if isinstance(item, Failure) else "archives"
    )


def _names(item: Input) -> list[str]:
    """What a report may call an input. A folder that holds one day goes by its absolute path."""
    if isinstance(item, Failure):
        return [item.name]
    if isinstance(item, DayFolder):
        return [str(item.path), str(item.path.absolute())]
    return [str(item if isinstance(item, Path) else item.path)]


def _size(item: Input) -> int:
    with suppress(OSError):
        if not isinstance(item, Failure):
            return item.stat().st_size if isinstance(item, Path) else item.size
    return 0
