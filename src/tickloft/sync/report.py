"""What a sync did."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta

import polars as pl

from tickloft.errors import Spelling, TickloftError, VendorError, in_python
from tickloft.redaction import redact
from tickloft.report import Report

_SHOWN = 10


@dataclass
class Outcome:
    """One run of one job."""

    job: str
    vendor: str | None
    started: datetime
    listed_with: tuple[str, ...] = field(default=(), kw_only=True)  # all jobs of its settings
    seconds: float = 0
    requests: int = 0
    rows: int = 0  # received and stored, or found to be stored already
    versions: list[int] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # by symbol, or by what else failed
    lasting: set[str] = field(default_factory=set)  # failures that another try cannot mend
    questions: list[tuple[str, TickloftError]] = field(default_factory=list)  # with their symbols
    stopped: str | None = None  # why the job ended early
    notes: list[str] = field(default_factory=list)
    crash: Exception | None = field(default=None, repr=False)  # a fault of Tickloft's own

    @property
    def ok(self) -> bool:
        return not self.failures and not self.stopped

    def fail(self, name: str, cause: object, *, lasting: bool = False) -> None:
        if lasting:
            self.lasting.add(name)
        if isinstance(cause, VendorError) and cause.choices:
            self.questions.append((name, cause))
        self.failures.setdefault(name, redact(str(cause)).removeprefix(f"{name}: "))

    def count(self, imported: Report) -> None:
        self.versions += filter(None, [imported.version])
        self.rows += imported.rows_read

    def note(self, *notes: str) -> None:
        self.notes = list(dict.fromkeys([*self.notes, *map(redact, notes)]))

    def summary(self) -> str:
        change = f"Version {self.versions[-1]}." if self.versions else "Nothing changed."
        requests = f"{self.requests:,} request{'s' * (self.requests != 1)}"
        counts = f"{self.rows:,} row{'s' * (self.rows != 1)} from {requests}. {change}"
        if not self.vendor:
            counts = "done." if self.ok else "failed."
        return "\n".join([f"{self.job}: {counts}", *self.notes[:_SHOWN]])

    def problems(self, spelling: Spelling = in_python) -> list[str]:
        asked = {(symbol, str(error)): error.spelt(spelling) for symbol, error in self.questions}
        causes = {failure: failure[1] for failure in self.failures.items()} | asked
        lines = [f"{name}: {cause}" for (name, _), cause in sorted(causes.items())[:_SHOWN]]
        if len(causes) > _SHOWN:
            lines.append(f"and {len(causes) - _SHOWN} more")
        return [self.stopped, *lines] if self.stopped else lines


@dataclass
class SyncReport:
    """What a sync or a repair did, with an outcome for each job."""

    outcomes: list[Outcome] = field(default_factory=list)
    unsent: list[str] = field(default_factory=list)  # alerts that failed

    @property
    def ok(self) -> bool:
        return all(outcome.ok for outcome in self.outcomes)

    @property
    def requests(self) -> int:
        return sum(outcome.requests for outcome in self.outcomes)

    @property
    def versions(self) -> list[int]:
        return [version for outcome in self.outcomes for version in outcome.versions]

    def summary(self) -> str:
        return "\n".join(outcome.summary() for outcome in self.outcomes) or "Nothing to fetch."

    def estimates(self) -> pl.DataFrame:
        """For a dry run: each job's requests, and the time they need."""
        rows = [(o.job, o.requests, str(timedelta(seconds=o.seconds))) for o in self.outcomes]
        return pl.DataFrame(rows, ["job", "requests", "time"], orient="row")

    def describe_failures(self, spelling: Spelling = in_python) -> str:
        lines = [f"{one.job}: {line}" for one in self.outcomes for line in one.problems(spelling)]
        return "\n".join([*lines, *self.unsent])

    def __str__(self) -> str:
        return f"{self.summary()}\n{self.describe_failures()}".rstrip()
