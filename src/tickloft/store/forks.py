"""Refusing to work in a forked child that would hang.

Polars and deltalake start threads on first use. A fork copies their queues but not their
threads, so the child's first query waits for ever.
"""

from __future__ import annotations

import os
import sys
import threading

import polars as pl

from tickloft.errors import UsageError

_PROBE_SECONDS = 3
_IMPORTED_IN = os.getpid()
_works_in: dict[int, bool] = {}  # by process id
_used_in: set[int] = set()


def note_use() -> None:
    """Record that this process is about to start the libraries' threads."""
    _used_in.add(os.getpid())


def require_threads() -> None:
    """Fail if this process was forked from one that had started the libraries' threads."""
    process = os.getpid()
    if process not in _works_in:
        _works_in[process] = _used_in <= {process} and (not _may_be_forked() or _polars_answers())
    if not _works_in[process]:
        raise UsageError(
            "this process was forked after its parent had used Polars or Tickloft, and would "
            'hang; start workers with `multiprocessing.get_context("spawn")`, or give a '
            'PyTorch DataLoader `multiprocessing_context="spawn"`'
        )


def _may_be_forked() -> bool:
    if os.getpid() != _IMPORTED_IN:
        return True
    processes = sys.modules.get("multiprocessing")
    is_child = processes is not None and processes.parent_process() is not None
    return is_child and processes.get_start_method(allow_none=True) == "fork"  # type: ignore[union-attr]


def _polars_answers() -> bool:
    """Whether a small query finishes.

    The parent may have used Polars without Tickloft, and nothing else can show that.
    """
    query = pl.LazyFrame({"a": [2, 1]}).group_by("a").len().sort("a")
    probe = threading.Thread(target=query.collect, name="tickloft-probe", daemon=True)
    probe.start()
    probe.join(_PROBE_SECONDS)
    return not probe.is_alive()
