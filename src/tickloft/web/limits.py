"""Limits on the memory and the work of one request, and of all that are under way."""

from __future__ import annotations

import asyncio
import threading
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tickloft.errors import TickloftError, UsageError
from tickloft.read.scan.memory import allowance, memory_bytes, return_freed_memory

HELD_BYTES = 700_000_000  # by the reads and features of all requests together
WORKED_VALUES = 1_000_000_000  # by one request's features: bars of history, times their parts
MOST_STREAMS = 64
MOST_FOLLOWERS = 16  # each keeps one of the server's 40 threads
_PEAK_PER_BYTE = 3  # a result is read, built and put in order
_SMALL_BYTES = 8_000_000  # a request that holds less never waits
_STREAM_BYTES = 400_000_000  # the most that a replay keeps: segments read ahead, and its batches
_MOST_WAITING = 24  # each takes a thread, and the page's small requests need some too
_WAIT_SECONDS = 15.0
_STALL_SECONDS = 5.0  # a client that takes nothing for so long loses its turn to one that waits


class TooLargeError(UsageError):
    """A request would pass a stated limit."""


class BusyError(TickloftError):
    """Other requests hold all that the server may use."""


class _Pool:
    """An amount that requests take shares of, and wait for."""

    def __init__(self, size: float) -> None:
        self.size, self.waiting = size, 0
        self._shares: dict[Claim, float] = {}
        self._changed = threading.Condition()

    def take(self, claim: Claim, share: float) -> None:
        """Let a request's share grow to this size."""

        def fits() -> bool:
            return sum(self._shares.values()) - self._shares.get(claim, 0) + share <= self.size

        with self._changed:
            if share <= self._shares.get(claim, 0):
                return
            self.waiting += 1
            patience = _WAIT_SECONDS if self.waiting <= _MOST_WAITING else 0
            has_room = self._changed.wait_for(fits, patience)
            self.waiting -= 1
            if not has_room:
                raise BusyError("the server is busy with other large requests; try again shortly")
            self._shares[claim] = share

    def resize(self, claim: Claim, share: float) -> None:
        """Set a share to what is in use already, without waiting."""
        with self._changed:
            if claim in self._shares:
                self._shares[claim] = share
                self._changed.notify_all()

    def release(self, claim: Claim) -> None:
        with self._changed:
            if self._shares.pop(claim, None):
                self._changed.notify_all()

    def is_kept_waiting_by(self, claim: Claim) -> bool:
        return self.waiting > 0 and claim in self._shares


class Claim:
    """What one request has taken, until its reply is sent."""

    def __init__(self, held: _Pool, streamed: _Pool, followers: threading.Semaphore) -> None:
        self._held, self._streamed, self._followers = held, streamed, followers
        self._is_large = self._follows = False

    def hold(self, size: float, what: str) -> None:
        if size > self._held.size:
            raise TooLargeError(
                f"{what} would take {size / 1e6:,.0f} MB, and a request may take "
                f"{self._held.size / 1e6:,.0f} MB; ask for fewer symbols, features or days"
            )
        if size > _SMALL_BYTES:
            self._is_large = True
            self._held.take(self, min(_PEAK_PER_BYTE * size, self._held.size))

    def work(self, values: float) -> None:
        if values > WORKED_VALUES:
            raise TooLargeError(
                f"these features and the history that they need come to more than "
                f"{WORKED_VALUES:,} values; ask for fewer symbols or features at a time"
            )

    def open_stream(self) -> None:
        """Wait for room for the largest stream, since only reading shows how large this one is."""
        self._streamed.take(self, min(_STREAM_BYTES, self._streamed.size))

    def open_follower(self) -> None:
        """A follower may stay for ever, so the next one is refused and does not wait."""
        self._follows = self._followers.acquire(blocking=False)
        if not self._follows:
            raise BusyError(f"the server has {MOST_FOLLOWERS} followers already; try again later")
        self.open_stream()

    def size_stream(self, size: float) -> None:
        whole = self._streamed.size
        self._streamed.resize(self, min(max(size, whole / MOST_STREAMS), _STREAM_BYTES, whole))

    def release(self) -> None:
        if self._is_large:
            return_freed_memory()
        if self._follows:
            self._followers.release()
        self._held.release(self)
        self._streamed.release(self)


def current_claim() -> Claim:
    claim = allowance.get()
    assert isinstance(claim, Claim)
    return claim


class Limits:
    """Middleware that gives each request a `Claim`, and drops stalled clients in the way."""

    def __init__(self, app: ASGIApp) -> None:
        memory = memory_bytes()
        self._app, self._pools = app, (_Pool(min(HELD_BYTES, memory / 4)), _Pool(memory / 4))
        self._followers = threading.Semaphore(MOST_FOLLOWERS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        claim = Claim(*self._pools, self._followers)

        async def send_or_drop(message: Message) -> None:
            sending = asyncio.ensure_future(send(message))
            try:
                while not (await asyncio.wait([sending], timeout=_STALL_SECONDS))[0]:
                    if any(pool.is_kept_waiting_by(claim) for pool in self._pools):
                        raise _StalledError
                sending.result()
            finally:
                sending.cancel()

        token = allowance.set(claim)
        try:
            with suppress(_StalledError):  # the server cuts a reply that is left unfinished
                await self._app(scope, receive, send_or_drop)
        finally:
            allowance.reset(token)
            claim.release()


class _StalledError(Exception):
    pass
