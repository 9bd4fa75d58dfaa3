"""Verbs that record live rows."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

import tickloft
from tickloft.loft.base import listed
from tickloft.loft.reading import Reading
from tickloft.market.conditions import load_conditions
from tickloft.read.frames import Frame, Zone
from tickloft.store.logs import Label


class Recording(Reading[Frame]):
    def recorder(
        self,
        *,
        calendar: str | os.PathLike[str] | None = None,
        conditions: str | os.PathLike[str] | None = None,
        tz: Zone | None = None,
        name: str = "recorder",
    ) -> tickloft.Recorder:
        """Take live rows from a source of your own. Reads and followers see them at once.

        Args:
            name: What `recorders` and `status` call it.
            others: As for `import_files`.

        Example:
            >>> trades = pl.DataFrame({"time": ["2024-03-08T15:00:00Z"], "price": 0.6, "size": 10})
            >>> with loft.recorder(calendar="24/7") as recorder:
            ...     recorder.ticks(trades, symbol="XRP/USD")
        """
        from tickloft.live.recorder import Recorder
        from tickloft.write.options import split_options

        reading, _ = split_options({"tz": tz, "calendar": calendar})
        # The table's text goes into the log, as its file may be gone when the log is folded.
        table = None if conditions is None else load_conditions(conditions).to_text()
        return Recorder(self._store, name, Label("", reading.calendar, table), reading.tz)

    def record(
        self,
        vendor: str,
        symbols: str | Iterable[str],
        *,
        data: str | Iterable[str] = "ticks",
        stop: threading.Event | None = None,
        progress: Callable[[tickloft.Health], None] | None = None,
    ) -> tickloft.Health:
        """Record a vendor's live stream until Ctrl-C, SIGTERM or `stop`, and say how it went.

        It reconnects by itself. Trades that were skipped are fetched where the venue allows, and
        what cannot be is listed by `gaps`.

        Args:
            vendor: binance, coinbase, alpaca, finnhub or a plug-in.
            symbols: Such as BTC/USDT. `binance:BTC/USDT` keeps it apart from another venue's.
            data: Any of "ticks", "quotes" and "book".
            stop: Set this, from any thread, to end the recording.
            progress: Called each second with the recorder's health.

        Example:
            >>> import threading
            >>> threading.Timer(1, (stop := threading.Event()).set).start()
            >>> loft.record("binance", ["BTC/USDT"], data=["ticks", "quotes"], stop=stop)
        """
        from tickloft.live.session import Session, run
        from tickloft.live.streams.registry import stream_named
        from tickloft.sources.vendors.registry import environment

        names, kinds = listed(symbols), listed(data)
        session = Session(self._store, stream_named(vendor), names, kinds, environment(Path()))
        return run(session, stop, progress)

    def recorders(self) -> list[tickloft.Health]:
        """How each of this machine's recorders is doing, or how its last run ended.

        Example:
            >>> loft.recorders()
        """
        from tickloft.live.health import recorders

        return list(recorders(self._store.folder).values())
