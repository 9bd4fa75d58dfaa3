"""Verbs that keep the store current from vendors."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tickloft
from tickloft.errors import SyncFailedError, UsageError
from tickloft.loft.base import listed, retried_after_prune
from tickloft.loft.writing import Writing
from tickloft.market.intervals import Interval
from tickloft.market.schema import Shape
from tickloft.read.frames import Frame
from tickloft.read.selection import Symbols

if TYPE_CHECKING:
    from tickloft.sync.report import SyncReport
    from tickloft.sync.runner import Runner

SettingsFile = str | os.PathLike[str] | None
JobProgress = Callable[[str, int, int], None]


class Syncing(Writing[Frame]):
    def sync(
        self,
        vendor: str | None = None,
        symbols: Symbols = None,
        start: str | date | None = None,
        end: str | date | None = None,
        *,
        symbols_from: str | os.PathLike[str] | None = None,
        interval: str | None = None,
        data: str | Iterable[str] | None = None,
        universe: Mapping[str, str | Iterable[str]] | None = None,
        calendar: str | None = None,
        tz: str | None = None,
        exchange: str | None = None,
        keep_ticks: bool | None = None,
        revise: int | None = None,
        settle: str | Iterable[str] | None = None,
        plan: str | None = None,
        settings: SettingsFile = None,
        jobs: str | Iterable[str] | None = None,
        dry_run: bool = False,
        progress: JobProgress | None = None,
    ) -> tickloft.SyncReport:
        """Fetch what the store lacks from a vendor.

        Without `vendor`, run the jobs of the settings file or, if there are none, bring up to
        date whatever was synced before. What succeeds is stored. If anything fails,
        `SyncFailedError` carries the report.

        Args:
            vendor: yahoo, alpaca, tiingo, fmp, finnhub, an exchange such as kraken, or a plug-in.
            symbols: In the vendor's spelling.
            start: The first day, month or year. Default: all daily history, or recent intraday.
            end: The last day, month or year. Default: the present.
            symbols_from: A file with one symbol a line, or a table with a `symbol` column.
            interval: Of the bars. Default: 1d.
            data: What to fetch, such as "bars", "ticks" and "statements". Default: bars.
            universe: Instead of symbols, filters on the vendor's ticker list.
            calendar: The calendar of symbols whose spelling does not tell.
            tz: The market's zone, if no calendar fits.
            exchange: Whose archives to fetch, such as "us" or "to".
            keep_ticks: Whether to store ticks as well as the bars that they make.
            revise: How many of the last sessions to fetch again. Default: 3.
            settle: Answers to a sync's questions, such as "IR 2020-03-02 split=1".
                Each is stored as a `fix`.
            plan: The name of your plan, or its limits, such as "300/minute".
            settings: The settings file. Default: ./tickloft.toml.
            jobs: Run only the jobs of these names.
            dry_run: Store nothing, and estimate each job's requests and seconds.
            progress: Called with a job's name, its tasks done and its tasks in all.

        Example:
            >>> loft.sync("yahoo", ["AAPL", "MSFT"], start="2000")
            >>> loft.sync()  # each night
        """
        from tickloft.sync.plan.settings import Job, parse
        from tickloft.sync.report import SyncReport

        given = {
            **{"symbols": symbols, "symbols_from": symbols_from, "universe": universe},
            **{"start": start, "end": end, "interval": interval, "data": data, "revise": revise},
            **{"calendar": calendar, "tz": tz, "exchange": exchange, "keep_ticks": keep_ticks},
        }
        values: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        standing = vendor is None
        if standing and (values or plan):
            raise UsageError(
                f"name a vendor, or put {next(iter(values), 'plan')} in the settings file"
            )
        runner = self._runner(settings, progress, plan)
        if vendor is None:
            chosen = runner.standing_jobs(jobs)
        else:
            job = parse(Job, {"vendor": vendor, **values})
            chosen = {job.title: job}
        if dry_run:
            return SyncReport([runner.estimate(*job, standing=standing) for job in chosen.items()])
        alerter = runner.alerter() if standing else None
        if vendor is not None:
            runner.check(vendor)
        runner.settle(settle or ())
        last = list(chosen)[-1] if standing else None
        report = SyncReport(
            [
                runner.run(name, job, standing=standing, derive=name == last)
                for name, job in chosen.items()
            ]
        )
        if alerter and not report.ok:
            alerter.report(report)
        return _unless_failed(report)

    def watch(
        self,
        settings: SettingsFile = None,
        *,
        jobs: str | Iterable[str] | None = None,
        progress: JobProgress | None = None,
    ) -> Iterator[tickloft.SyncReport]:
        """Run what a bare `sync` would, and the backup: at once, then on schedule for ever.

        The settings' streams are recorded meanwhile. Yields each run's report. A failure is alerted
        and retried, not raised.

        Args:
            others: As for `sync`.

        Example:
            >>> for report in loft.watch():
            ...     print(report.summary())
        """
        from tickloft.sync.plan.settings import Job
        from tickloft.sync.report import SyncReport
        from tickloft.sync.runs.watch import Duty, schedule_of, watch

        runner = self._runner(settings, progress)
        names = listed(jobs or ())
        recorded = [one for one in runner.settings.record if not names or one.title in names]
        others = [name for name in names if name not in {one.title for one in recorded}]
        alerter = runner.alerter()
        chosen = {} if names and not others else runner.standing_jobs(others, needed=not recorded)
        for vendor in {job.vendor for job in chosen.values() if isinstance(job, Job)}:
            runner.check(vendor)
        duties = [
            Duty(schedule_of(job), partial(runner.run, name, job, standing=True, derive=True))
            for name, job in chosen.items()
        ]
        if backup := runner.settings.backup:
            duties.append(Duty(backup.schedule, partial(runner.back_up, backup.dest)))
        with ExitStack() as stack:
            if recorded:
                from tickloft.sync.runs.recordings import recordings

                stack.enter_context(recordings(runner, recorded, alerter))
            for outcome, newly_failed in watch(duties):
                report = SyncReport([outcome])
                if newly_failed:
                    alerter.report(report)
                yield report

    def repair(
        self,
        symbols: Symbols = None,
        start: str | date | None = None,
        end: str | date | None = None,
        *,
        interval: str = "1d",
        source: str | None = None,
        settle: str | Iterable[str] | None = None,
        settings: SettingsFile = None,
        plan: str | None = None,
        progress: JobProgress | None = None,
    ) -> tickloft.SyncReport:
        """Fetch again the holes that `gaps` finds, except those confirmed to have no trades.

        Args:
            symbols: All, if none is given.
            start: The first day to look at.
            end: The last day to look at.
            interval: Of the series.
            source: Fill every hole from this second vendor instead. It must be on the series'
                basis and agree with the bars around the hole. Stored bars do not change.
            others: As for `sync`.

        Example:
            >>> loft.sync("yahoo", "AAPL")
            >>> loft.repair("AAPL", source="fmp")
        """
        from tickloft.audit.gaps import find_gaps
        from tickloft.sync.repair import Holes
        from tickloft.sync.report import SyncReport

        runner = self._runner(settings, progress, plan)
        if source is not None:
            runner.check(source)
        runner.settle(settle or ())
        selection = self._select(symbols, start, end, None)
        shape = Shape.bars(Interval.parse(interval))
        with self._store.holding(selection.state):
            holes = Holes(shape, find_gaps(selection, shape), selection, source)
        return _unless_failed(SyncReport(runner.repair(holes)))

    @retried_after_prune
    def status(self, *, runs: int = 20) -> tickloft.Status[Frame]:
        """Frames: `freshness` by data set, `series`, the last `runs`, `failures` and `recorders`.

        Args:
            runs: How many of the last runs to give.

        Example:
            >>> loft.status().failures
        """
        from tickloft.sync.runs.status import Status, status

        return Status(*map(self._shown, vars(status(self._store.state(), runs)).values()))

    def _runner(
        self,
        settings: SettingsFile,
        progress: JobProgress | None,
        plan: str | None = None,
    ) -> Runner:
        from tickloft.sync.plan.settings import FILE_NAME, Settings, load
        from tickloft.sync.runner import Runner

        self._store.require_unpinned()
        path = Path(settings or FILE_NAME).expanduser()
        loaded = load(path) if settings or path.exists() else Settings()
        return Runner(self._store, loaded, path.absolute().parent, progress, plan)


def _unless_failed(report: SyncReport) -> SyncReport:
    if not report.ok:
        raise SyncFailedError(report) from next((o.crash for o in report.outcomes if o.crash), None)
    return report
