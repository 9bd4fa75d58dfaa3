"""Sending one vendor's requests within its limits, and again if they fail for a passing cause."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

import tenacity

from tickloft.redaction import logger
from tickloft.sources.vendors.rate_limits import Limiter
from tickloft.sources.vendors.refusals import (
    QuotaSpentError,
    StoppedError,
    ThrottledError,
    TransientError,
)

T = TypeVar("T")

FIRST_BACKOFF = 0.5  # seconds; doubles with each try
_TRIES = 5
_THROTTLED_TRIES = 8  # their waits add up to more than a minute, the usual window of a limit
_LONGEST_RETRY_AFTER = 900
_OUTAGE = 2  # for each thread, this many requests in a row that failed every try end the run

log = logger(__name__)


class Pacer:
    """Holds one vendor's requests to its limits, and retries them. A run's threads share it."""

    def __init__(self, vendor: str, limiter: Limiter, threads: int) -> None:
        self.requests = 0
        self.stopped: StoppedError | None = None
        self._vendor, self._limiter, self._threads = vendor, limiter, threads
        self._lock = threading.Lock()
        self._turn = threading.Lock()
        self._halted = threading.Event()
        self._failures_in_a_row = 0

    def admit(self, what: str, *, limited: bool = True) -> None:
        """Wait until the limits allow one more request, then count and log it."""
        self.pause(0)
        if limited:
            with self._turn:  # one thread waits for the next slot, and the others for that thread
                self.pause(0)
                while wait := self._limiter.take():
                    if wait > 5:
                        log.info("waiting %.0f s for %s's limit", wait, self._vendor)
                    self.pause(wait)
        with self._lock:
            self.requests += 1
        log.debug("asking %s: %s", self._vendor, what)

    def retry(self, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it raises no `TransientError`, or has had its tries."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            wait=_backoff,
            stop=_give_up,
            sleep=self.pause,
            before_sleep=_announce,
            reraise=True,
        )
        try:
            result = retrying(attempt)
        except ThrottledError as error:
            spent = QuotaSpentError(f"the quota is spent; sync again later to carry on ({error})")
            self.stop(spent)
            raise spent from None
        except StoppedError as error:
            self.stop(error)
            raise
        except TransientError as error:
            with self._lock:
                self._failures_in_a_row += 1
            if self._failures_in_a_row >= _OUTAGE * max(self._threads, 4):
                self.stop(StoppedError(f"{self._vendor} seems to be down: {error}"))
            raise
        self._failures_in_a_row = 0
        return result

    def pause(self, seconds: float) -> None:
        """Sleep, but raise at once if the run is stopped."""
        if self._halted.wait(seconds) and self.stopped:
            raise type(self.stopped)(*self.stopped.args)

    def stop(self, reason: StoppedError) -> None:
        """Fail every waiting and later request."""
        self.stopped = self.stopped or reason
        self._halted.set()

    def close(self) -> None:
        self.stop(StoppedError("closed"))
        with self._turn:
            self._limiter.close()


def retry_after(header: str | None) -> float | None:
    """The seconds that a Retry-After header asks for."""
    value = (header or "").strip()
    if value.isdecimal():
        return max(float(value), 0.001)
    moment = parsedate_tz(value)
    return max(mktime_tz(moment) - time.time(), 0.001) if moment else None


def _failure(state: tenacity.RetryCallState) -> TransientError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, TransientError)
    return error


def _announce(state: tenacity.RetryCallState) -> None:
    log.info("%s; trying again in %.1f s", _failure(state), state.upcoming_sleep)


def _backoff(state: tenacity.RetryCallState) -> float:
    doubled = FIRST_BACKOFF * 2.0 ** (state.attempt_number - 1)
    return _failure(state).retry_after or doubled * random.uniform(1, 1.25)


def _give_up(state: tenacity.RetryCallState) -> bool:
    error = _failure(state)
    tries = _THROTTLED_TRIES if isinstance(error, ThrottledError) else _TRIES
    return state.attempt_number >= tries or (error.retry_after or 0) > _LONGEST_RETRY_AFTER
