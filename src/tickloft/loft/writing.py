"""Verbs that write."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from tickloft.errors import ImportFailedError, StoreError, UsageError
from tickloft.loft.base import Verbs
from tickloft.market.schema import Basis
from tickloft.report import Report
from tickloft.sources.databases.address import refuse_database_urls

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from tickloft.sources.feed import Failure
    from tickloft.sources.tabular import Preview
    from tickloft.sources.tabular.options import Kind, ReadOptions
    from tickloft.write.importing import Progress
    from tickloft.write.options import WriteOptions


class Options(TypedDict, total=False):
    """What `import_files` and the `write_` verbs take. docs/importing-files.md explains each."""

    symbol: str | None
    interval: str | None
    tz: str | None
    calendar: str | None
    basis: Basis | None
    conditions: str | os.PathLike[str] | None
    keep_ticks: bool
    replace: bool
    append: bool
    current_tickers: bool
    duplicates: Literal["error", "first", "last"]
    columns: Mapping[str, str] | None
    date_format: str | None
    where: Mapping[str, str] | None
    stamped: Literal["start", "end"] | None
    skip_bad_rows: bool
    decimal: Literal[".", ","] | None
    price_scale: float | None


class Writing(Verbs):
    def import_files(
        self,
        *paths: str | os.PathLike[str],
        progress: Callable[[Progress], None] | None = None,
        executor: Executor | None = None,
        cluster: str | None = None,
        **options: Unpack[Options],
    ) -> Report:
        """Import price files and tick archives, by file, folder or glob.

        Each file, and each day of an archive, is stored whole or not at all. If any fails, the
        others are stored and `ImportFailedError` carries the report. Running the same import
        again adds nothing twice. Paths may be `s3://` URLs. The days of archives run on threads,
        on `executor` (an Executor or a Dask client), or at the Dask scheduler address `cluster`.
        """
        from tickloft.sources.discover import discover
        from tickloft.sources.feed import Failure
        from tickloft.store.activity import announcing
        from tickloft.write.importing import import_inputs
        from tickloft.write.writer import writing

        refuse_database_urls(paths, "import_database(url, table)")
        reading, rules = split_options(options)
        if cluster:
            from tickloft.write.cluster import connected

            if executor is not None:
                raise UsageError("choose one of executor and cluster")
            with connected(cluster) as client:
                return self.import_files(*paths, progress=progress, executor=client, **options)
        inputs = discover(paths)
        missing = {item.name: item.error for item in inputs if isinstance(item, Failure)}
        if len(missing) == len(inputs):  # a mistyped path must not leave an empty store behind
            raise ImportFailedError(Report(failures=missing))
        more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        source = f"import {os.fspath(paths[0])}{more}"
        with ExitStack() as outlasting_commit, writing(self._store, source, rules) as writer:
            activity = outlasting_commit.enter_context(announcing(self._store.folder, source))

            def advance(at: Progress) -> None:
                activity.update(*at)
                if progress:
                    progress(at)

            import_inputs(writer, inputs, reading, advance, executor)
        if writer.report.failures:
            raise ImportFailedError(writer.report)
        return writer.report

    def preview(
        self, *paths: str | os.PathLike[str], **options: Unpack[Options]
    ) -> list[Preview | Failure]:
        """How `import_files` would understand each input, or why it would fail. Stores nothing.

        Conflicts with rows that are already stored are not looked for.
        """
        from tickloft.sources.discover import discover
        from tickloft.write.dry_run import rehearse
        from tickloft.write.importing import with_zones_of

        refuse_database_urls(paths, "preview_database(url, table)")
        reading, rules = split_options(options)
        with suppress(StoreError):  # there may be no store yet
            reading = with_zones_of(self._store.state(), reading)
        return rehearse(discover(paths), reading, rules)

    def write_bars(self, frame: Any, **options: Unpack[Options]) -> Report:
        """Upsert the bars of a Polars, pandas or Arrow frame, by symbol and time."""
        return self._write(frame, "bars", options)

    def write_ticks(self, frame: Any, **options: Unpack[Options]) -> Report:
        """Add trades (time, symbol, price, size), in any order, and the bars they make."""
        return self._write(frame, "ticks", options)

    def write_quotes(self, frame: Any, **options: Unpack[Options]) -> Report:
        """Add quotes (time, symbol, bid, ask, bid_size, ask_size), under the rules for ticks."""
        return self._write(frame, "quotes", options)

    def write_actions(
        self, frame: Any, *, symbol: str | None = None, basis: Basis | None = None
    ) -> Report:
        """Store splits and dividends: symbol, ex_date, split (new shares per old), dividend.

        Dividends are as paid, unless `basis` is "splits". An action counts once however many
        sources report it, and the report's notes say where they disagree.
        """
        from tickloft.sources.actions import read_actions
        from tickloft.write.writer import writing

        feed = read_actions(frame, symbol, basis)
        with writing(self._store, "write_actions") as writer:
            writer.add(feed)
        for error in writer.report.failures.values():
            raise error
        return writer.report

    def _write(self, frame: Any, kind: Kind, options: Options) -> Report:
        from tickloft.sources.tabular import read_frame
        from tickloft.write.importing import with_known_zones
        from tickloft.write.writer import writing

        reading, rules = split_options(options)
        with writing(self._store, f"write_{kind}", rules) as writer:
            writer.add(read_frame(frame, kind, with_known_zones(writer, reading)))
        for error in writer.report.failures.values():
            raise error
        return writer.report


def split_options(options: Options) -> tuple[ReadOptions, WriteOptions]:
    from tickloft.market.calendars import get_calendar
    from tickloft.sources.tabular import ReadOptions
    from tickloft.write.options import WriteOptions

    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(
            f"unknown option {min(unknown)!r}; use {', '.join(Options.__annotations__)}"
        )
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if "tz" in given:
        given["tz"] = str(given["tz"])  # a ZoneInfo spells its name
    if "calendar" in given:
        get_calendar(given["calendar"])
    rules = {
        field.name: given.pop(field.name) for field in fields(WriteOptions) if field.name in given
    }
    return ReadOptions(**given), WriteOptions(**rules)
