"""Following the trade ids of a venue that counts its trades: dropping repeats, finding holes."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

import polars as pl

from tickloft.audit.recording_gaps import NOT_RECORDING
from tickloft.live.listening import Note
from tickloft.market.schema import TICKS

SKIPPED = "the venue skipped trades"
_FEW_ROWS = 200  # are quicker looked at one by one
_MOST_HOLES = 100  # of one symbol, that a late trade can still fill


@dataclass(eq=False)
class Hole:
    """Trades that are known to be missing. Their gap is in the log from the start."""

    symbol: str
    gap: Note
    missing: list[range]

    def take(self, trade_id: int) -> bool:
        """Whether this trade was missing. It no longer is."""
        for at, ids in enumerate(self.missing):
            if trade_id in ids:
                sides = range(ids.start, trade_id), range(trade_id + 1, ids.stop)
                self.missing[at : at + 1] = filter(None, sides)
                return True
        return False


@dataclass
class _Count:
    first: int  # lower ids are from before the recording, and only the store knows those
    last: int
    stamp: int  # of the last trade
    resumed: bool = False  # whether that trade is an earlier run's
    holes: deque[Hole] = field(default_factory=lambda: deque(maxlen=_MOST_HOLES))
    outages: list[Note] = field(default_factory=list)  # gaps that the next id will settle


class TradeCounter:
    """Knows each symbol's last trade id.

    `before` and `after` collect the notes to log around the rows. In that order, a kill at any
    point leaves a gap wherever a trade is missing.
    """

    def __init__(self) -> None:
        self._counts: dict[str, _Count] = {}
        self.found: list[Hole] = []  # holes that the caller has yet to fetch
        self.before: list[Note] = []
        self.after: list[Note] = []

    def resume(self, symbol: str, trade_id: int, stamp: int) -> None:
        """Carry on from an earlier run's last trade."""
        self._counts[symbol] = _Count(trade_id, trade_id, stamp, resumed=True)

    def note_outage(self, gap: Note) -> None:
        """Have a gap withdrawn once the next id shows exactly what is missing."""
        if count := self._counts.get(gap.symbol or ""):
            count.outages = [*count.outages[-_MOST_HOLES:], gap]

    def is_settled(self) -> bool:
        return not any(count.outages or count.resumed for count in self._counts.values())

    def admit(self, ticks: pl.DataFrame) -> pl.DataFrame:
        """The ticks that are not repeats."""
        counts, repeats = self._counts, []
        rows = ticks.select("symbol", "trade_id", pl.col("time").to_physical()).with_row_index()
        if len(rows) > _FEW_ROWS:
            rows = rows.filter(~rows["symbol"].is_in(self._count_steady_symbols(rows)))
        for at, symbol, trade_id, stamp in rows.iter_rows():
            count = counts.get(symbol)
            if count is None or (
                trade_id <= count.last and stamp > count.stamp and not count.holes
            ):
                counts[symbol] = _Count(trade_id, trade_id, stamp)  # or it has begun to count anew
                self.before.append(Note(symbol, TICKS.table, start=stamp))
            elif trade_id > count.last:
                if trade_id > count.last + 1 or count.outages or count.resumed:
                    self._settle(symbol, count, trade_id - 1, stamp)
                count.last, count.stamp = trade_id, stamp
            elif trade_id >= count.first and not self._fills(count, trade_id, stamp):
                repeats.append(at)
        return ticks.filter(~pl.int_range(pl.len()).is_in(repeats)) if repeats else ticks

    def reach(self, symbol: str, trade_id: int, now: int) -> None:
        """The venue says that this is the symbol's newest trade."""
        if (count := self._counts.get(symbol)) and trade_id >= count.last:
            self._settle(symbol, count, trade_id, max(now, count.stamp))
            count.last = trade_id

    def _count_steady_symbols(self, rows: pl.DataFrame) -> list[str]:
        """Count at once the trades of the symbols whose ids just go on, and give those symbols."""
        ids, steady = pl.col("trade_id"), []
        runs = rows.group_by("symbol").agg(
            first=ids.first(), last=ids.last(), stamp=pl.last("time"), rise=(ids.diff() == 1).all()
        )
        for symbol, first, last, stamp, rise in runs.iter_rows():
            count = self._counts.get(symbol)
            if rise and count and first == count.last + 1 and not (count.outages or count.resumed):
                count.last, count.stamp = last, stamp
                steady.append(symbol)
        return steady

    def _settle(self, symbol: str, count: _Count, newest_missing: int, until: int) -> None:
        if newest_missing > count.last:
            causes = [gap.reason for gap in count.outages] + [NOT_RECORDING] * count.resumed
            reason, first = causes[0] if causes else SKIPPED, count.last + 1
            gap = Note(symbol, TICKS.table, min(count.stamp, until), until, reason, first)
            count.holes.append(hole := Hole(symbol, gap, [range(first, newest_missing + 1)]))
            self.before.append(gap)
            self.found.append(hole)
        self.before += [gap._replace(end=None) for gap in count.outages]
        if count.resumed:
            self.before.append(Note(symbol, TICKS.table, start=count.stamp))
        count.outages, count.resumed = [], False

    def _fills(self, count: _Count, trade_id: int, stamp: int) -> bool:
        for hole in count.holes:
            if hole.take(trade_id):
                count.stamp = max(count.stamp, stamp)  # a heartbeat gives an id without its stamp
                if not hole.missing:
                    count.holes.remove(hole)
                    self.after.append(hole.gap._replace(end=None))
                return True
        return False
