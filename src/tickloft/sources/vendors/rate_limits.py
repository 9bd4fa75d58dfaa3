"""Request limits that hold across threads, processes and runs."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from pyrate_limiter import Rate, RateItem, SQLiteBucket

from tickloft.errors import UsageError
from tickloft.sources.vendors.refusals import QuotaSpentError, StoppedError

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}
_SPELLING = re.compile(rf"\s*([1-9]\d{{0,8}})\s*/\s*({'|'.join(_SECONDS)})\s*")
# The network may bunch requests up, so each window is treated as a little longer than it is.
_MARGIN = 1.01
# An hourly allowance is waited for; a daily one ends the run.
_LONGEST_WAIT = 3600 * _MARGIN + 1


@dataclass(frozen=True)
class Limit:
    """At most `requests` in any stretch of one `period`."""

    requests: int
    period: str

    @property
    def seconds(self) -> int:
        return _SECONDS[self.period]

    def __str__(self) -> str:
        return f"{self.requests}/{self.period}"


def parse_limits(text: str) -> list[Limit]:
    """Read limits such as `50/hour, 1000/day`."""
    matches = [_SPELLING.fullmatch(part) for part in text.split(",")]
    limits = [Limit(int(match[1]), match[2]) for match in matches if match]
    if len({limit.period for limit in limits}) < len(matches):
        raise UsageError(f"limits {text!r} are not understood; write them as 300/minute, 9000/day")
    binding = [one for one in limits if not any(_implies(other, one) for other in limits)]
    return sorted(binding, key=lambda limit: limit.seconds)


def _implies(one: Limit, other: Limit) -> bool:
    """Whether keeping to one limit keeps to another. pyrate-limiter refuses such a pair."""
    if one.seconds > other.seconds:
        return one.requests <= other.requests
    return one != other and one.requests * other.seconds <= other.requests * one.seconds


def seconds_needed(limits: Sequence[Limit], requests: int) -> int:
    """How long the limits make this many requests wait, starting from a full allowance."""
    return max(max(requests - 1, 0) // limit.requests * limit.seconds for limit in limits)


class Limiter:
    """A log of recent requests in an SQLite file, shared by all who use one API key.

    A file lock makes processes take turns. The caller must make its threads take turns.
    """

    def __init__(self, vendor: str, limits: Sequence[Limit], path: Path) -> None:
        rates = [Rate(limit.requests, int(limit.seconds * 1000 * _MARGIN)) for limit in limits]
        self._vendor, self._limits, self._path = vendor, limits, path
        self._processes = FileLock(path.with_suffix(".lock"))
        with self._turn():
            self._bucket = SQLiteBucket.init_from_file(rates, db_path=str(path))
            self._bucket.conn.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
            self._bucket.leak(self._bucket.now())  # type: ignore[no-untyped-call]

    def take(self) -> float:
        """Count one request and return 0, or return the seconds until one is allowed."""
        with self._turn():
            item = RateItem("request", self._bucket.now())  # type: ignore[no-untyped-call]
            if self._bucket.put(item):
                return 0
            milliseconds = self._bucket.waiting(item)
        assert isinstance(milliseconds, int)
        wait = max(milliseconds, 1) / 1000
        if wait > _LONGEST_WAIT:
            raise QuotaSpentError(
                f"{self._vendor}'s quota of {self._limits[-1]} is spent; "
                f"sync again in {wait / 3600:.1f} hours to carry on"
            )
        return wait

    @contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            with self._processes:  # which also makes the folder
                yield
        except (sqlite3.Error, OSError) as error:
            raise StoppedError(
                f"cannot count requests in {self._path}: {error}; make room on its disk, delete "
                "it if it is damaged, or set TICKLOFT_STATE to another folder"
            ) from error

    def close(self) -> None:
        self._bucket.close()  # type: ignore[no-untyped-call]
