"""Running short pieces of work, which release the GIL, on several cores."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Piece = TypeVar("Piece")
Result = TypeVar("Result")
# `map`, `ahead`, or an executor's `map`.
Mapper = Callable[..., Iterable[Any]]

# Such work is bound by memory, so more threads would gain little.
THREADS = min(os.cpu_count() or 1, 4)
_POOL = ThreadPoolExecutor(THREADS, "tickloft-piece")


def in_parallel(work: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
    """The caller's thread takes the first piece. `work` must not call this in turn."""
    others = [_POOL.submit(work, piece) for piece in pieces[1:]]
    return [*map(work, pieces[:1]), *(other.result() for other in others)]


def ahead(work: Callable[[Piece], Result], pieces: Iterable[Piece]) -> Iterator[Result]:
    """`map`, working on the next few pieces while the caller uses a result."""
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(THREADS, "tickloft-ahead") as pool:
        for piece in pieces:
            running.append(pool.submit(work, piece))
            if len(running) > THREADS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
