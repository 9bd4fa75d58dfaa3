"""Running jobs and repairs. Each is logged, and a failure of one does not stop the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path

from tickloft.curate.fixing import fix_action
from tickloft.errors import Call, TickloftError, UsageError
from tickloft.redaction import logger, redact
from tickloft.sources.databases.address import Address
from tickloft.sources.vendors import asking, registry
from tickloft.sources.vendors.base import Vendor
from tickloft.sources.vendors.rate_limits import seconds_needed
from tickloft.store.backends.folder import Folder
from tickloft.store.backends.opening import open_folder
from tickloft.store.notes.activity import announcing
from tickloft.store.store import MARKER, Store
from tickloft.sync import listings, repair
from tickloft.sync.fetch import archives
from tickloft.sync.fetch.deliveries import Task
from tickloft.sync.fetch.pump import Pump
from tickloft.sync.plan import clock, remembered
from tickloft.sync.plan.holdings import Holdings
from tickloft.sync.plan.jobs import JobPlan
from tickloft.sync.plan.settings import DatabaseJob, Job, Settings, by_title, options_of
from tickloft.sync.report import Outcome
from tickloft.sync.runs import run_log
from tickloft.sync.runs.alerts import Alerter
from tickloft.sync.storing import Storer
from tickloft.write.options import WriteOptions
from tickloft.write.settlements import OF_PRICES, Settlement, parse_settlements
from tickloft.write.writer import writing

_REPLY_SECONDS = 0.3  # assumed by estimates

log = logger(__name__)

Progress = Callable[[str, int, int], None]  # takes a job's name, its tasks done, and its total


def _report_no_vendor(symbols: list[str], holes: repair.Holes, outcome: Outcome) -> None:
    """Imported series have no vendor to ask, which is a failure only if they were named."""
    if holes.selection.symbols:
        for symbol in symbols:
            outcome.fail(symbol, "it has no vendor to ask; name one with `source=`")
    else:
        more = f" and {len(symbols) - 3:,} more" if len(symbols) > 3 else ""
        outcome.note(
            f"The holes of {', '.join(symbols[:3])}{more} stay, as no sync supplied those series; "
            "`source=` names a vendor to fill them"
        )


@dataclass
class Runner:
    """Runs jobs on one store, with the user's settings and API keys."""

    store: Store
    settings: Settings
    folder: Path  # of the settings file
    progress: Progress | None = None
    plan: str | None = None  # wins over the settings

    def __post_init__(self) -> None:
        self.env = registry.environment(self.folder)
        self._plans = self.settings.plans
        self._standing: tuple[str, ...] = ()
        self._jumps: list[Settlement] = []

    def standing_jobs(
        self, names: Iterable[str] | None, *, needed: bool = True
    ) -> dict[str, Job | DatabaseJob]:
        """The jobs of the settings file or, if it has none, those that go on with earlier syncs."""
        jobs = self.settings.jobs
        if not jobs:
            jobs = by_title(remembered.jobs(self.store))
            self._plans = remembered.plans(self.store) | self._plans
        if not jobs and needed:
            raise UsageError(
                "nothing has been synced yet; list what to sync in a settings file, which the "
                "command `tickloft init` writes, or name a vendor and symbols",
                example=Call({}, "sync", ("yahoo", "AAPL")),
            )
        self._standing = tuple(jobs)
        names = [names] if isinstance(names, str) else list(names or jobs)
        if unknown := [name for name in names if name not in jobs]:
            raise UsageError(f"there is no job {unknown[0]!r}; use {', '.join(map(repr, jobs))}")
        return {name: jobs[name] for name in names}

    def alerter(self) -> Alerter:
        urls = [*self.settings.alerts.urls, *self.env.get("TICKLOFT_ALERTS", "").split()]
        return Alerter(urls, str(self.store.folder))

    def check(self, vendor: str) -> None:
        """Fail now if no request could be sent."""
        with self._connected(vendor, Outcome("", vendor, clock.now())):
            pass

    def run(
        self, name: str, job: Job | DatabaseJob, *, standing: bool, derive: bool = False
    ) -> Outcome:
        """Run one job. It is `standing` if a bare sync runs it, and not the user's arguments."""
        with self.recorded(name, job.vendor) as outcome:
            if isinstance(job, DatabaseJob):
                self._import_table(job, outcome)
            else:
                self._fetch(job, outcome, standing)
            if derive:
                self._derive(outcome)
        return outcome

    def _import_table(self, job: DatabaseJob, outcome: Outcome) -> None:
        from tickloft.write.imports.databases import TableImport, import_table

        address = Address.parse(job.url)
        if job.password_env:
            if job.password_env not in self.env:
                raise UsageError("the variable that password_env names is not set, here or in .env")
            address = replace(address, password=self.env[job.password_env])
        request = TableImport(
            address, job.table, job.in_schema, job.watermark, job.look_back, job.order_by
        )
        outcome.requests += 1
        report = import_table(self.store, request, *options_of(job.options))
        outcome.count(report)
        outcome.note(*report.notes)

    def _fetch(self, job: Job, outcome: Outcome, standing: bool) -> None:
        with (
            self._connected(job.vendor, outcome) as vendor,
            self._remembering(job, outcome, standing),
        ):
            storer = Storer(self.store, outcome, keep_ticks=job.keep_ticks)
            changes = listings.Changes(job, vendor, storer, standing)
            listed = changes.before_fetching()
            plan = JobPlan(job, Holdings(self.store, self._jumps), outcome, listed)
            log.info("%s: about %d requests to send", outcome.job, plan.requests)
            self._pump(vendor, storer, plan.tasks(vendor))
            changes.after_fetching(plan.targets)
            if months := archives.missing_months(job, Holdings(self.store), outcome.started):
                folder = registry.state_folder(self.env) / "downloads" / vendor.name
                with self._showing(outcome, len(months)) as advance:
                    archives.fetch_months(job, months, vendor, storer, folder, advance)

    @contextmanager
    def _remembering(self, job: Job, outcome: Outcome, standing: bool) -> Iterator[None]:
        """Remember a command for a later bare sync. Jobs of the settings file need no record."""
        if not standing:
            self._folder()
            remembered.remember(self.store, job, self.plan)
        try:
            yield
        finally:
            if not standing or job.resumes:
                remembered.remember(self.store, job, self.plan, outcome)

    def _derive(self, outcome: Outcome) -> None:
        """Bring stored features and derived bars up to date with whatever the job stored."""
        for entry in self.settings.derived:
            from tickloft.research.features.derived import store_derived

            try:
                symbols = list(entry.symbols) or None
                version = store_derived(self.store, entry.interval, list(entry.features), symbols)
                outcome.versions += filter(None, [version])
            except TickloftError as error:
                outcome.fail(entry.table, error)

    def estimate(self, name: str, job: Job | DatabaseJob, *, standing: bool) -> Outcome:
        """What `run` would take. Only a ticker list is fetched, and nothing is stored."""
        if isinstance(job, DatabaseJob):
            return Outcome(name, job.vendor, clock.now(), requests=1)
        outcome, held = Outcome(name, job.vendor, clock.now()), Holdings(self.store)
        kind, listed = registry.vendor_named(job.vendor), None
        if job.universe:
            with self._connected(job.vendor, outcome) as vendor:
                listed = listings.chosen(job, asking.call(vendor, vendor.universe))
        outcome.requests += JobPlan(job, held, outcome, listed).requests
        outcome.requests += listings.follows_changes(job, kind, standing) and bool(held.key_of)
        outcome.requests += 2 * len(archives.missing_months(job, held, outcome.started))
        limits = registry.limits_of(kind, self._plan(job.vendor))
        rounds = ceil(outcome.requests / kind.concurrency)
        outcome.seconds = max(
            seconds_needed(limits, outcome.requests), ceil(rounds * _REPLY_SECONDS)
        )
        return outcome

    def repair(self, holes: repair.Holes) -> list[Outcome]:
        held, outcomes = Holdings(self.store, self._jumps), []
        for name, needs in holes.by_vendor(held, clock.now()).items():
            with self.recorded(f"repair from {name}" if name else "repair", name) as outcome:
                outcomes.append(outcome)
                if name is None:
                    _report_no_vendor([need.target.symbol for need in needs], holes, outcome)
                    continue
                with self._connected(name, outcome) as vendor:
                    second = holes.source is not None
                    storer = Storer(self.store, outcome, patch=second)
                    self._pump(vendor, storer, repair.tasks(vendor, held, needs, second=second))
        return outcomes

    def settle(self, answers: str | Iterable[str]) -> None:
        """Store the user's answers about actions, and keep those about jumps for the downloads."""
        parsed = parse_settlements(answers)
        self._jumps = [each for each in parsed if each.kind == OF_PRICES]
        if not (fixes := [each for each in parsed if each.kind != OF_PRICES]):
            return
        note, options = "the answer to a sync's question", WriteOptions(fix=True)
        with writing(self.store, "fix", options, note=note, create=False) as writer:
            for symbol, day, kind, amount in fixes:
                fix_action(writer, writer.pending.state.instruments.key(symbol), day, kind, amount)

    def back_up(self, dest: str) -> Outcome:
        from tickloft.store.upkeep.backup import back_up

        place = dest if "://" in dest else self.folder / Path(dest).expanduser()
        with self.recorded("backup", None) as outcome:
            back_up(self.store, open_folder(place), verify=False, prune=False)
        return outcome

    @contextmanager
    def recorded(self, name: str, vendor: str | None) -> Iterator[Outcome]:
        """Time and log a run. An error ends only this job, and is kept in its outcome."""
        outcome = Outcome(name, vendor, clock.now(), listed_with=self._standing)
        log.info("%s: started", name)
        try:
            yield outcome
        except Exception as error:
            expected = isinstance(error, TickloftError | OSError)
            outcome.stopped = redact(str(error) if expected else f"unexpected {error!r}")
            outcome.crash = None if expected else error
        except BaseException:
            outcome.stopped = "interrupted"
            raise
        finally:
            outcome.seconds = (clock.now() - outcome.started).total_seconds()
            log.info("%s", outcome.summary().partition("\n")[0])
            for problem in outcome.problems():
                log.warning("%s: %s", name, problem)
            try:
                run_log.save(self._folder(), outcome)
            except (TickloftError, OSError) as error:
                outcome.stopped = outcome.stopped or str(error)

    @contextmanager
    def _connected(self, name: str, outcome: Outcome) -> Iterator[Vendor]:
        with registry.connect(name, self.env, self._plan(name)) as vendor:
            try:
                yield vendor
            finally:
                outcome.requests += vendor.pacer.requests
                outcome.note(*vendor.notes)

    def _folder(self) -> Folder:
        """The store's folder. The store is created first if it does not exist."""
        if not self.store.folder.exists(MARKER):
            with self.store.locked(create=True):
                pass
        return self.store.folder

    def _plan(self, vendor: str) -> str | None:
        return self.plan or self._plans.get(vendor)

    def _pump(self, vendor: Vendor, storer: Storer, tasks: Sequence[Task]) -> None:
        with self._showing(storer.outcome, len(tasks)) as advance:
            Pump(vendor.pacer, vendor.concurrency, storer.commit, advance).run(tasks)
        storer.finish()
        if vendor.pacer.stopped:
            raise vendor.pacer.stopped

    @contextmanager
    def _showing(self, outcome: Outcome, total: int) -> Iterator[Callable[..., None]]:
        """Report progress to the caller, and in the store for the dashboard."""

        def advance(done: int, waiting_rows: int = 0) -> None:
            activity.update(done, total, outcome.rows + waiting_rows)
            if self.progress:
                self.progress(outcome.job, done, total)

        with announcing(self._folder(), f"sync {outcome.job}") as activity:
            yield advance
