"""A lock in object storage. It lapses unless renewed, so a holder must expect to lose it."""

from __future__ import annotations

import json
import os
import random
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

from tickloft.errors import StoreError, UsageError
from tickloft.store.backends.objects import Object, Objects

_DEFAULT_SECONDS = 30.0
_LONGEST_PAUSE = 1.0
_CLOCK = ".clock"


class Lease:
    """One claim on a lock.

    The caller ensures that no other live process claims it with the same `machine`, so a claim
    found under that name is taken over at once.
    """

    def __init__(self, objects: Objects, name: str, machine: str) -> None:
        self._objects, self._name, self._machine = objects, name, machine
        self._holder = uuid.uuid4().hex
        self._seconds = _lease_seconds()
        self._ended = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, name="tickloft-lease", daemon=True)
        # Whether a write of an earlier holder, or of this one, may still be on its way.
        self.unsettled = False

    def acquire(self, *, wait: bool) -> None:
        pause, watched, lapses = 0.02, None, 0.0
        while True:
            claim, found = self._read()
            held = claim.get("holder") and claim.get("machine") != self._machine
            if found and held and found.tag != watched:
                age = 0 if watched else self._age(found)
                watched, lapses = found.tag, time.monotonic() + claim["seconds"] - age
            if not held or time.monotonic() > lapses:
                self.unsettled = bool(claim.get("holder") or claim.get("unsettled"))
                if self._objects.swap(self._name, self._claim(self._holder), found):
                    self._heartbeat.start()
                    return
            if not wait:
                raise TimeoutError(f"{self._objects.url}/{self._name} is held")
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def confirm(self) -> None:
        if self._read()[0].get("holder") != self._holder:
            raise StoreError(
                f"another writer took {self._objects.url} over while this one was silent for "
                f"{self._seconds:g} seconds or more; run it again to finish"
            )

    def release(self) -> None:
        self._ended.set()
        self._heartbeat.join()
        self._renew(None)

    def _beat(self) -> None:
        while not self._ended.wait(self._seconds / 4):
            self._renew(self._holder)

    def _renew(self, holder: str | None) -> None:
        with suppress(OSError):  # a lease that cannot be renewed simply lapses
            claim, found = self._read()
            if claim.get("holder") == self._holder:
                self._objects.swap(self._name, self._claim(holder), found)

    def _claim(self, holder: str | None) -> bytes:
        claim = {"holder": holder, "machine": self._machine, "seconds": self._seconds}
        # An object's tag is a hash of its content, so no two claims may be alike.
        claim |= {"unsettled": self.unsettled, "nonce": uuid.uuid4().hex}
        return json.dumps(claim).encode()

    def _read(self) -> tuple[dict[str, Any], Object | None]:
        try:
            content, found = self._objects.get(self._name)
        except FileNotFoundError:
            return {}, None
        with suppress(ValueError):
            return json.loads(content), found
        return {}, found  # a folder's lock file, copied here with its store

    def _age(self, found: Object) -> float:
        """A lower bound on an object's age in seconds, by the service's clock alone."""
        self._objects.put(_CLOCK, b"")
        now = self._objects.stat(_CLOCK) or found
        return max((now.modified - found.modified).total_seconds() - 1, 0)


def _lease_seconds() -> float:
    setting = os.environ.get("TICKLOFT_LEASE_SECONDS", _DEFAULT_SECONDS)
    with suppress(ValueError):
        if 0 < float(setting) <= 86_400:
            return float(setting)
    raise UsageError(f"TICKLOFT_LEASE_SECONDS must be above 0 and at most 86400, not {setting!r}")
