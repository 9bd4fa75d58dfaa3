"""Verbs that keep the store current from vendors."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast

from tickloft.errors import SyncFailedError, UsageError
from tickloft.loft.base import outlasting_prunes
from tickloft.loft.writing import Writing
from tickloft.read.selection import Symbols

if TYPE_CHECKING:
    from tickloft.loft import Loft
    from tickloft.sync.report import SyncReport
    from tickloft.sync.runner import Progress, Runner
    from tickloft.sync.status import Status

SettingsFile = str | os.PathLike[str] | None


class JobOptions(TypedDict, total=False):
    """The keys of a job in the settings file. docs/sync.md explains each."""

    interval: str | None
    data: str | Iterable[str] | None
    universe: dict[str, list[str]] | None
    calendar: str | None
    tz: str | None
    exchange: str | None
    keep_ticks: bool | None
    revise: int | None


class Syncing(Writing):
    def sync(
        self,
        vendor: str | None = None,
        symbols: Symbols = None,
        start: str | date | None = None,
        end: str | date | None = None,
        *,
        settings: SettingsFile = None,
        jobs: Iterable[str] | None = None,
        plan: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
        **options: Unpack[JobOptions],
    ) -> SyncReport:
        """Fetch what is missing: from `vendor`, or else for the `jobs` of the settings file.

        What succeeds is stored. If anything fails, `SyncFailedError` carries the report, and
        the settings file's jobs send their alerts. A `dry_run` stores nothing, and estimates
        each job's requests and seconds.
        """
        from tickloft.sync.report import SyncReport
        from tickloft.sync.settings import Job, parse

        values: dict[str, Any] = {"symbols": symbols, "start": start, "end": end, **options}
        values = {name: value for name, value in values.items() if value is not None}
        standing = vendor is None
        if standing and (values or plan):
            raise UsageError(
                f"name a vendor, or put {next(iter(values), 'plan')} in the settings file"
            )
        runner = self._runner(settings, progress, plan, needs_file=standing)
        if vendor is None:
            chosen = runner.settings.chosen(jobs)
        else:
            job = parse(Job, {"vendor": vendor, **values})
            chosen = {job.title: job}
        if dry_run:
            return SyncReport([runner.estimate(*job, standing=standing) for job in chosen.items()])
        alerter = runner.alerter() if standing else None
        if vendor is not None:
            runner.check(vendor)
        last = list(chosen)[-1] if standing else None
        report = SyncReport(
            [
                runner.run(name, job, standing=standing, derive=name == last)
                for name, job in chosen.items()
            ]
        )
        if alerter and not report.ok:
            runner.alert(alerter, report)
        return _unless_failed(report)

    def watch(
        self,
        settings: SettingsFile = None,
        *,
        jobs: Iterable[str] | None = None,
        progress: Progress | None = None,
    ) -> Iterator[SyncReport]:
        """Run the settings file's jobs and backup now, and then on their schedules, for ever.

        Yields each run's report. A failure is alerted and retried, not raised.
        """
        from tickloft.sync.report import SyncReport
        from tickloft.sync.settings import Job
        from tickloft.sync.watch import Duty, schedule_of, watch

        runner = self._runner(settings, progress, needs_file=True)
        alerter, chosen = runner.alerter(), runner.settings.chosen(jobs)
        for vendor in {job.vendor for job in chosen.values() if isinstance(job, Job)}:
            runner.check(vendor)
        duties = [
            Duty(schedule_of(job), partial(runner.run, name, job, standing=True, derive=True))
            for name, job in chosen.items()
        ]
        if backup := runner.settings.backup:
            duties.append(
                Duty(
                    backup.schedule, partial(runner.back_up, cast("Loft", self).backup, backup.dest)
                )
            )
        for outcome, newly_failed in watch(duties):
            report = SyncReport([outcome])
            if newly_failed:
                runner.alert(alerter, report)
            yield report

    def repair(
        self,
        symbols: Symbols = None,
        start: str | date | None = None,
        end: str | date | None = None,
        *,
        interval: str = "1d",
        source: str | None = None,
        settings: SettingsFile = None,
        plan: str | None = None,
        progress: Progress | None = None,
    ) -> SyncReport:
        """Fetch the holes that `gaps` finds again, but for those confirmed to have no trades.

        With `source`, fill every hole from that vendor instead. It must be on the series' basis
        and agree with the bars around the hole; stored bars and the series' vendor do not change.
        """
        from tickloft.market.intervals import Interval
        from tickloft.market.schema import Shape
        from tickloft.sync.repair import Holes
        from tickloft.sync.report import SyncReport

        runner = self._runner(settings, progress, plan, needs_file=False)
        if source is not None:
            runner.check(source)
        selection = self._select(symbols, start, end, None)
        gaps = cast("Loft", self).gaps(selection.symbols, start, end, interval=interval)
        holes = Holes(Shape.bars(Interval.parse(interval)), gaps, selection, source)
        return _unless_failed(SyncReport(runner.repair(holes)))

    @outlasting_prunes
    def status(self, *, runs: int = 20) -> Status:
        """Three frames: `freshness` by data set, each synced `series`, and the last `runs`."""
        from tickloft.sync.status import status

        return status(self._store.state(), runs)

    def _runner(
        self,
        settings: SettingsFile,
        progress: Progress | None,
        plan: str | None = None,
        *,
        needs_file: bool,
    ) -> Runner:
        from tickloft.sync.runner import Runner
        from tickloft.sync.settings import FILE_NAME, Settings, load

        path = Path(settings or FILE_NAME).expanduser()
        loaded = load(path) if needs_file or settings or path.exists() else Settings()
        return Runner(
            self._store, loaded, path.absolute().parent, self.import_files, progress, plan
        )


def _unless_failed(report: SyncReport) -> SyncReport:
    if not report.ok:
        raise SyncFailedError(report) from next((o.crash for o in report.outcomes if o.crash), None)
    return report
