"""The last steps of a read: keeping an index's members, and marking bars that are under way."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator

import polars as pl

from tickloft.kernels.order import stamps
from tickloft.market.bar_rules import BarKind
from tickloft.market.days import day_number
from tickloft.market.intervals import DAY_NS
from tickloft.market.schema import SHAPES
from tickloft.market.spans import LATEST, Span
from tickloft.read.bars.queries import any_bars
from tickloft.read.selection import Selection
from tickloft.store.lookups.recordings import first_instant
from tickloft.store.state import State, per_state

UNFINISHED = "unfinished"


@per_state
def _first_tested_day(state: State, interval: str) -> int | None:
    """No bar before this day can be unfinished, so reads of old bars cost nothing more.

    None unless these are bars.
    """
    if not state.version.time or interval in SHAPES:
        return None
    kind, since = BarKind.of(interval), state.version.instant
    if not kind.period or any(shape.interval != kind.period for shape in state.traded_shapes):
        since = first_instant(state)  # any series' last bar may be derived from a part of it
    early = (first for entries in state.version.early.values() for _, first, _ in entries)
    return (min([since, *(day * DAY_NS for day in early)]) - kind.longest) // DAY_NS


class Screen:
    """Keeps an index's members and marks unfinished bars.

    The caller reads this object's `selection`, and passes the rows through `whole` or `batches`.
    """

    def __init__(
        self, selection: Selection, interval: str, hours: str | None, index: str | None
    ) -> None:
        self._interval, self._hours, self._members = interval, hours, None
        if index is not None:
            from tickloft.read.as_of.members import Membership

            self._members = Membership(selection.state, index)
            selection = self._members.narrow(selection)._replace(keep=self._members.keep)
        self.selection = selection

    def whole(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Screen a whole result, which must be sorted by time."""
        marks = self._marks(rows := self._kept(rows))
        return rows if marks is None else rows.with_columns(marks)

    def batches(self, batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Screen each batch.

        All batches must have the same columns, so the bars that may be unfinished are read first.
        """
        marking = any(self._marks(self._kept(rows)) is not None for rows in self._doubtful_bars())
        for rows in filter(len, map(self._kept, batches)):
            if marking:
                marks = self._marks(rows)
                rows = rows.with_columns(
                    pl.lit(False).alias(UNFINISHED) if marks is None else marks
                )
            yield rows

    def _doubtful_bars(self) -> Iterator[pl.DataFrame]:
        """The bars that had not ended, and then each day's that were stored too early."""
        state = self.selection.state
        if (first := self._first_tested_day()) is None:
            return
        lasts = ((state.table(s.table).span or (0, 0))[1] * s.unit_ns for s in state.shapes)
        if max(lasts, default=0) < first * DAY_NS:
            return
        from tickloft.read.bars.unfinished import open_bars, shape_of

        shape = shape_of(kind := BarKind.of(self._interval))
        for low, high, symbols in self.selection.limits(shape):
            found = open_bars(state, symbols, kind, self._hours)
            first_open = min((own.first_open for own in found.values()), default=LATEST)
            if first_open < high:
                yield self._read(symbols, max(first_open, low) * shape.unit_ns)
            by_day: dict[int, list[tuple[str, int]]] = {}
            for symbol, own in found.items():
                for instant in (one * shape.unit_ns for one in own.early if low <= one < high):
                    by_day.setdefault(instant // DAY_NS, []).append((symbol, instant))
            for owners, instants in (zip(*bars, strict=True) for bars in by_day.values()):
                yield self._read(sorted(set(owners)), min(instants), max(instants))

    def _read(self, symbols: list[str] | None, first: int, last: int | None = None) -> pl.DataFrame:
        """These symbols' bars from one instant to another, or to the end of the selection."""
        from tickloft.read.as_of.timing import bound_at

        span = Span(bound_at(first), self.selection.span.end if last is None else bound_at(last))
        chosen = self.selection._replace(symbols=symbols, span=span)
        return any_bars(chosen, self._interval, "none", self._hours).read()

    def _kept(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self._members.keep(rows) if self._members else rows

    def _first_tested_day(self) -> int | None:
        """None if no bar of this read can be unfinished."""
        first = _first_tested_day(self.selection.state, self._interval)
        end = self.selection.span.end
        return None if first is None or (end and end.day + 1 < first) else first

    def _marks(self, rows: pl.DataFrame) -> pl.Series | None:
        """Which of the rows are unfinished. None if none is."""
        if (first := self._first_tested_day()) is None or rows.is_empty():
            return None
        if day_number(rows["time"][-1]) < first:
            return None
        from tickloft.read.bars.unfinished import open_bars, under_way

        state, kind = self.selection.state, BarKind.of(self._interval)
        found = open_bars(state, self.selection.symbols, kind, self._hours).values()
        low = min(min([own.first_open, *own.early]) for own in found)
        before = bisect_left(stamps(rows), low)
        marks = under_way(state, rows[before:], kind, self._hours)
        if not marks.any():
            return None
        return pl.concat([pl.repeat(False, before, eager=True), marks]).alias(UNFINISHED)
