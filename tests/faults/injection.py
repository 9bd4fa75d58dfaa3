"""Running a verb with something going wrong in the middle of it."""

import errno
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
from deltalake import DeltaTable

from tests.faults.verbs import VERBS, surroundings
from tickloft.store.backends.objects import Objects

# Importing takes far longer than any verb here, so children are forked from a process that has.
# It must run no query: a fork has none of Polars's threads.
CHILDREN = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
CHILDREN.set_forkserver_preload(["tests.faults.preload"])
PATIENCE = 120


@contextmanager
def at_each_step(site, disturb):
    """Call `disturb(number, needs_space)` before each change to the site's files.

    Gives a list of `needs_space`, a step each.
    """
    steps, numbers = [], count()

    def watch(owner, name, applies=lambda *_, **__: True, needs_space=True):
        original = getattr(owner, name)

        def watched(*arguments, **options):
            if applies(*arguments, **options):
                steps.append(needs_space)
                disturb(next(numbers), needs_space)
            return original(*arguments, **options)

        patch.setattr(owner, name, watched)

    def inside(path, *_, **__):
        return path.is_relative_to(site.root)

    with pytest.MonkeyPatch.context() as patch:
        watch(Path, "open", lambda path, mode="r", *_, **__: "r" not in mode and inside(path))
        watch(Path, "replace", inside)
        watch(Path, "unlink", lambda path, **_: inside(path) and path.exists(), needs_space=False)
        watch(os, "fsync")
        for name in ("create", "create_write_transaction", "restore"):
            watch(DeltaTable, name)
        for name in ("put", "swap", "delete") if site.url else ():
            watch(Objects, name, needs_space=name != "delete")
        yield steps


@contextmanager
def at_each_database_call(site, disturb):
    """As `at_each_step`, but before each call of a method that talks to a database."""
    steps = []

    def watched(frame, event, _):
        ours = frame.f_globals.get("__name__", "").startswith("tickloft.sources.databases")
        if event == "call" and ours and "self" in frame.f_code.co_varnames[:1]:
            steps.append(True)
            disturb(len(steps) - 1, True)

    sys.setprofile(watched)
    try:
        yield steps
    finally:
        sys.setprofile(None)


def disk_full_from(first):
    def disturb(number, needs_space):
        if number >= first and needs_space:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return disturb


def be_killed(site, verb, step, delay, stepping=at_each_step):
    """`verb` is a name in VERBS, or a function.

    The delay lets the kill land inside the libraries' own writes.
    """

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def disturb(number, _):
        if number == step:
            threading.Timer(delay, die).start() if delay else die()

    sys.setswitchinterval(1e-4)
    with stepping(site, disturb):
        VERBS.get(verb, verb)(site)


def run_out_of_file_size(site, verb, limit):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    VERBS.get(verb, verb)(site)


class Child:
    """Runs `work(*arguments)` in a process of its own."""

    def __init__(self, environment, work, *arguments):
        self._replies, sending = CHILDREN.Pipe(duplex=False)
        self._process = CHILDREN.Process(
            target=_serve, args=(sending, environment, work, arguments), daemon=True
        )
        self._process.start()
        sending.close()

    def has_ended(self):
        return self._replies.poll()

    def outcome(self):
        """What it returned or raised, or KILLED."""
        try:
            assert self._replies.poll(PATIENCE), "the child hangs"
            return self._replies.recv()
        except EOFError:
            self._process.join()
            assert self._process.exitcode == -signal.SIGKILL
            return KILLED
        finally:
            self._process.kill()
            self._process.join()


KILLED = "killed"


def _serve(sending, environment, work, arguments):
    with surroundings(environment):
        try:
            outcome = work(*arguments)
        except Exception as error:
            outcome = error
    sending.send(outcome)
