"""The last steps of a read: keeping an index's members, and marking bars that are under way."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date
from functools import lru_cache

import polars as pl

from tickloft.kernels.order import stamps
from tickloft.market.bar_rules import bar_rule
from tickloft.market.intervals import Interval
from tickloft.market.spans import Bound, day_number
from tickloft.read.bars import bar_query
from tickloft.read.selection import Selection

UNFINISHED = "unfinished"
_MOST_DAYS = {"d": 1, "w": 7, "mo": 31}
# Bars that ended this long before the newest version are not tested, so old ones cost nothing.
_DAYS_TESTED = 14


@lru_cache(maxsize=64)
def _first_tested_day(written: str, interval: str) -> int | None:
    """None unless these are days, weeks or months."""
    if not written or interval in ("ticks", "quotes") or bar_rule(interval):
        return None
    length = Interval.parse(interval)
    if length.unit not in _MOST_DAYS:
        return None
    day = day_number(date.fromisoformat(written[:10]))
    return day - length.count * _MOST_DAYS[length.unit] - _DAYS_TESTED


class Screen:
    """Read `selection`, and pass the rows through `whole` or `batches`."""

    def __init__(
        self, selection: Selection, interval: str, hours: str | None, index: str | None
    ) -> None:
        self._interval, self._hours, self._members = interval, hours, None
        if index is not None:
            from tickloft.read.members import Membership

            self._members = Membership(selection.state, index)
            selection = self._members.narrow(selection)
        self.selection = selection

    def whole(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`rows` are sorted by time."""
        rows = self._kept(rows)
        return self._marked(rows) if self._has_unfinished(rows) else rows

    def batches(self, batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """All batches have the same columns, so the newest bars are looked at first."""
        marking, selection = False, self.selection
        if (first := self._first_tested_day()) is not None:
            start, end = selection.span
            if end is None or end.day >= first:
                span = selection.span._replace(start=Bound(max(first, start.day if start else 0)))
                newest = bar_query(
                    selection._replace(span=span), self._interval, "none", self._hours
                )
                marking = self._has_unfinished(self._kept(newest.read()))
        for rows in filter(len, map(self._kept, batches)):
            yield self._marked(rows) if marking else rows

    def _kept(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self._members.keep(rows) if self._members else rows

    def _first_tested_day(self) -> int | None:
        return _first_tested_day(self.selection.state.version.time, self._interval)

    def _has_unfinished(self, rows: pl.DataFrame) -> bool:
        if rows.is_empty() or (first := self._first_tested_day()) is None:
            return False
        if day_number(rows.get_column("time")[-1]) < first:
            return False
        return self._under_way(rows[int(stamps(rows).searchsorted(first)) :]).any()

    def _marked(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(self._under_way(rows).alias(UNFINISHED))

    def _under_way(self, rows: pl.DataFrame) -> pl.Series:
        from tickloft.read.timing import under_way

        return under_way(self.selection.state, rows, Interval.parse(self._interval), self._hours)
