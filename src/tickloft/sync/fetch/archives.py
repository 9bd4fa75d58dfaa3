"""Monthly tick archives: each is imported while the next downloads."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import replace
from datetime import date, datetime, timedelta
from pathlib import Path

from filelock import FileLock

from tickloft.errors import ConflictError, ImportFailedError, InputError, UsageError
from tickloft.kernels.threads import pool
from tickloft.sources.vendors import asking
from tickloft.sources.vendors.base import Vendor
from tickloft.sources.vendors.refusals import StoppedError, VendorError
from tickloft.sync.fetch.deliveries import Delivery, failure
from tickloft.sync.plan import clock
from tickloft.sync.plan.coverage import FETCHED, NO_INSTRUMENT, Days, Mark, without
from tickloft.sync.plan.holdings import Holdings
from tickloft.sync.plan.settings import Job
from tickloft.sync.storing import Storer


def missing_months(job: Job, held: Holdings, now: datetime) -> list[Days]:
    """The job's months that should have an archive by now, and are not yet fetched."""
    if "archives" not in job.data or not job.start:
        return []
    done = [mark for mark in held.marks(NO_INSTRUMENT, _dataset(job)) if mark.state == FETCHED]
    months, first = [], job.start.replace(day=1)
    while first <= min(clock.last_archived(now), job.end or date.max):
        following = (first + timedelta(31)).replace(day=1)
        if without(month := (first, following - clock.ONE_DAY), done):
            months.append(month)
        first = following
    return months


def fetch_months(
    job: Job,
    months: list[Days],
    vendor: Vendor,
    storer: Storer,
    folder: Path,
    advance: Callable[[int], None],
) -> None:
    """Download and import each month, and record in the coverage how that went."""
    folder.mkdir(parents=True, exist_ok=True)
    exchange, dataset = str(job.exchange), _dataset(job)
    with FileLock(folder / f"{exchange}.lock"), pool(1, "downloads") as threads:
        downloads = (
            threads.submit(asking.call, vendor, vendor.archive, exchange, first, folder)
            for first, _ in months
        )
        ahead = next(downloads)
        try:
            for index, month in enumerate(months):
                advance(index)
                wait([ahead])
                download, ahead = ahead, next(downloads, ahead)
                name = f"{month[0]:%Y-%m}"
                try:
                    _import(storer, download.result(), job)
                    delivery = Delivery(name, dataset, mark=Mark(*month, vendor.name, FETCHED))
                except StoppedError:
                    raise
                except VendorError as error:
                    delivery = failure(vendor, name, dataset, month, error)
                storer.commit([replace(delivery, of_symbol=False)])
        except BaseException:
            vendor.pacer.stop(StoppedError("interrupted"))
            raise


def _import(storer: Storer, path: Path, job: Job) -> None:
    from tickloft.sources.tabular import ReadOptions
    from tickloft.write.imports.routing import import_paths
    from tickloft.write.options import WriteOptions

    reading, rules = ReadOptions(calendar=job.calendar), WriteOptions(keep_ticks=job.keep_ticks)
    try:
        storer.outcome.count(import_paths(storer.store, [path], reading, rules))
    except (ImportFailedError, InputError, UsageError) as error:
        causes = error.report.failures.values() if isinstance(error, ImportFailedError) else [error]
        if not all(isinstance(cause, ConflictError) for cause in causes):
            path.unlink()  # it is damaged, so the next run downloads it again
        raise VendorError(str(error)) from None
    path.unlink()


def _dataset(job: Job) -> str:
    return f"archives_{job.exchange}"
