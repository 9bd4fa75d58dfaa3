"""Fetching missed trades and books' snapshots, in a thread that never keeps the socket waiting."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import polars as pl

from tickloft.errors import VendorError
from tickloft.live.counting import Hole
from tickloft.live.streams.base import Get, Stream
from tickloft.live.streams.registry import address
from tickloft.redaction import logger
from tickloft.sources.vendors.http import Client
from tickloft.sources.vendors.pacing import Pacer
from tickloft.sources.vendors.rate_limits import Limiter, parse_limits
from tickloft.sources.vendors.refusals import StoppedError
from tickloft.sources.vendors.registry import state_folder
from tickloft.sources.vendors.replies import json_value, reading_reply

MOST_TRADES = 1_000_000  # fetched for one hole; for more, the venue's files are quicker

log = logger(__name__)


class Refiller:
    """Calls `deliver` with each page of a hole's trades. A hole that fails stays a gap."""

    def __init__(
        self, stream: Stream, env: Mapping[str, str], deliver: Callable[[pl.DataFrame], None]
    ) -> None:
        self._stream, self._deliver = stream, deliver
        self._url = address(type(stream), env, rest=True)
        self._counts = state_folder(env) / f"requests-{stream.name}-stream.sqlite"
        self._thread = ThreadPoolExecutor(1, "tickloft-refill")
        self._pacer: Pacer | None = None
        self._closed = False
        self._asked = self._done = 0

    @property
    def busy(self) -> bool:
        return self._done < self._asked

    def add(self, hole: Hole, symbol: str) -> None:
        """`symbol` is in the vendor's spelling."""
        if self._stream.rest_url and len(hole.missing[0]) <= MOST_TRADES and not self._closed:
            self._asked += 1
            self._thread.submit(self._fill, hole, symbol)

    def snapshot(self, symbol: str, deliver: Callable[[pl.DataFrame | None], None]) -> None:
        """Fetch a book, and call `deliver` with it, or with None if that fails."""

        def fetch() -> None:
            stream, book = self._stream, None
            try:
                with self._asking(f"{stream.name} books", stream.snapshot_limits) as get:
                    book = stream.snapshot(get, symbol)
            except (VendorError, OSError) as error:
                log.warning("%s's book cannot be fetched: %s", symbol, error)
            finally:
                if not self._closed:
                    deliver(book)

        if not self._closed:
            self._thread.submit(fetch)

    def close(self) -> None:
        self._closed = True
        if pacer := self._pacer:
            pacer.stop(StoppedError("closed"))
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _fill(self, hole: Hole, symbol: str) -> None:
        stream = self._stream
        try:
            with self._asking(stream.name, stream.rest_limits) as get:
                missing = list(hole.missing)  # late trades may have filled it meanwhile
                first, last = (missing[0].start, missing[-1].stop - 1) if missing else (1, 0)
                while first <= last and not self._closed:
                    page = stream.trades(get, symbol, first, last)
                    if (page := page.filter(page["trade_id"].is_between(first, last))).is_empty():
                        break
                    self._deliver(page)
                    first = int(page["trade_id"].to_numpy().max()) + 1
        except (VendorError, OSError) as error:
            log.warning("%s's missing trades cannot be fetched: %s", hole.symbol, error)
        finally:
            self._done += 1

    @contextmanager
    def _asking(self, counted_as: str, limits: str) -> Iterator[Get]:
        """A pacer gives up for good in an outage, so each task has a new one."""
        name = self._stream.name
        self._pacer = pacer = Pacer(
            name, Limiter(counted_as, parse_limits(limits), self._counts), 1
        )
        client = Client(name, self._url, (), pacer)
        with closing(pacer), closing(client), reading_reply(name):
            yield partial(client.get, parse=json_value)
