"""Mending a download in which some prices or dividends are in the wrong unit.

Yahoo mixes pence with pounds, and sometimes lists a split before it has applied it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from itertools import pairwise
from math import log

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.market.calendars import Calendar
from tickloft.market.currencies import major_unit
from tickloft.market.schema import PRICES
from tickloft.sources.vendors.trading_days import days_of

Floats = NDArray[np.float64]

_SURE_SPLIT = 1.5  # a smaller one cannot be told from a day's move
_REAL_MOVE = 1.5  # by which a jump may differ from the unit, and still count as a change of unit
_PENNY_SHARE = 0.5  # below this price, a share may really jump a hundredfold and back
_LASTING_BARS = 20
_HUGE_YIELD, _TINY_YIELD = 0.25, 0.001
_MAY_COLLAPSE = ("crypto", "future", "option")


@dataclass
class Download:
    """A series' new bars in time order, with the actions of their days."""

    rows: pl.DataFrame
    actions: pl.DataFrame
    calendar: Calendar
    currency: str | None
    mended: list[str] = field(default_factory=list)  # what was changed, for the user

    def mend(self, stored: pl.DataFrame, kind: str | None) -> None:
        """`stored` has the series' stored bars of these days; `kind` is the instrument's type."""
        if self.rows.is_empty() or kind in _MAY_COLLAPSE:
            return
        self._apply_splits()
        self._mend_prices(stored)
        self._mend_dividends()

    @property
    def _minor(self) -> int | None:
        """How many units make one of the currency, if prices are quoted in pence or the like."""
        units = major_unit(self.currency)[1] if self.currency else 1
        return units if units > 1 else None

    @property
    def _days(self) -> pl.Series:
        return days_of(self.calendar, self.rows)

    def _apply_splits(self) -> None:
        """Apply each split whose step the prices still show."""
        for day, split in self.actions.select("ex_date", "split").drop_nulls().unique().rows():
            days, size = self._days, log(split) if split > 0 else 0
            at = days.search_sorted(day)
            if abs(size) < log(_SURE_SPLIT) or not 0 < at < len(days):
                continue
            moves = np.diff(_logs(self.rows["close"].to_numpy()[: at + 1]))
            if not abs(moves[-1] + size) < abs(size) / 4:
                continue
            # Only the last bars before a split may lack it. They begin with the opposite jump.
            opposite = np.flatnonzero(abs(moves[-_LASTING_BARS:] - size) < abs(size) / 4)
            first = max(at - _LASTING_BARS, 0) + int(opposite[-1]) + 1 if len(opposite) else 0
            by = pl.when(pl.int_range(pl.len()).is_between(first, at - 1)).then(split).otherwise(1)
            self.rows = self.rows.with_columns(pl.col(PRICES) / by, pl.col("volume") * by)
            paid_then = pl.col("ex_date").is_between(days[first], day, "left")
            self.actions = self.actions.with_columns(
                pl.col("dividend") / pl.when(paid_then).then(split).otherwise(1)
            )
            self.mended.append(f"the prices before {day}, which lacked that day's split")

    def _mend_prices(self, stored: pl.DataFrame) -> None:
        unit = self._minor or 100
        prices = self.rows.select(PRICES).to_numpy(order="c").astype(float).ravel()
        known = np.flatnonzero(prices > 0)
        anchors = np.full(len(prices), np.nan)
        # Across a split as large as the unit, the stored bars say nothing about it.
        if len(stored) and abs(np.log(self.actions["split"].drop_nulls().product())) < log(10):
            shared = self.rows.select("time").join(stored, "time", "left", maintain_order="left")
            anchors = _logs(shared["close"].to_numpy()).repeat(len(PRICES))
        powers = np.zeros(len(prices))
        logs = np.log(prices[known])
        for part in _without_real_jumps(logs, unit):
            powers[known[part]] = self._powers(logs[part], anchors[known[part]], unit)
        if not powers.any():
            return
        right = (
            prices * np.where(powers > 0, unit**powers, 1) / unit ** np.fmax(-powers, 0)
        ).reshape(-1, len(PRICES))
        changed = pl.Series(powers.reshape(right.shape).any(axis=1))
        # A wrong open or close has also displaced the bar's high or low.
        self.rows = self.rows.with_columns(
            pl.DataFrame(right, list(PRICES), orient="row", nan_to_null=True)
        ).with_columns(
            pl.when(changed).then(extreme(PRICES)).otherwise(name).alias(name)
            for name, extreme in (("high", pl.max_horizontal), ("low", pl.min_horizontal))
        )
        days = self._days.filter(changed)
        self.mended.append(f"prices in the wrong unit {_when(days[0], days[-1])}")

    def _powers(self, logs: Floats, anchors: Floats, unit: int) -> Floats:
        """The power of the unit by which each of these logarithmic prices must be multiplied."""
        levels = np.concatenate([[0], np.round(np.diff(logs) / log(unit)).cumsum()])
        usual = np.sort(levels)[len(levels) // 2]
        offsets = (anchors - logs) / log(unit) + levels
        offsets = offsets[abs(offsets - offsets.round()) < 0.25].round()
        anchored = np.sort(offsets)[len(offsets) // 2] if len(offsets) else None
        if self._minor:
            # Pounds for pence is the usual slip, so the higher level is believed more readily.
            top, last = levels.max(), levels[-_LASTING_BARS * len(PRICES) :]
            true = top if (levels == top).mean() >= 0.25 or (last == top).all() else usual
            if anchored is not None and (anchored > top or (levels == anchored).mean() >= 0.25):
                true = anchored
            return np.asarray(true - levels)
        # Elsewhere a jump may be real, unless the price comes back.
        true = anchored if anchored is not None and anchored in levels else usual
        right = np.flatnonzero(levels == true)
        if np.exp(np.median(logs[right])) < _PENNY_SHARE:
            return np.zeros(len(logs))
        powers = true - levels
        powers[right[-1] :] = 0
        powers[: right[0] if anchored is None else 0] = 0
        return np.asarray(powers)

    def _mend_dividends(self) -> None:
        """Judge each dividend's unit by the fall of the price on its day."""
        unit, days, closes = self._minor or 100, self._days, self.rows["close"]
        opens, amounts = self.rows["open"].fill_null(closes), self.actions["dividend"].to_list()
        listed = self.actions.select("ex_date", "dividend", "currency").iter_rows()
        for index, (day, paid, currency) in enumerate(listed):
            at = days.search_sorted(day)
            if not paid or currency not in (None, self.currency) or not 0 < at < len(days):
                continue
            before = closes[at - 1]
            fall = before - opens[at]
            huge = paid > before * (_HUGE_YIELD if self._minor else 1) > 0
            tiny = self._minor and before / unit / 100 <= paid < before * _TINY_YIELD
            if huge and fall < paid / 5:
                amounts[index] = paid / unit
            elif tiny and fall > paid * unit / 2:
                amounts[index] = paid * unit
            else:
                continue
            self.mended.append(f"a dividend in the wrong unit on {day}")
        self.actions = self.actions.with_columns(dividend=pl.Series(amounts, dtype=pl.Float64))


def _without_real_jumps(logs: Floats, unit: int) -> Iterator[slice]:
    """Cut the prices at each large jump that is not by the unit, since no level carries over it."""
    moves = np.diff(logs)
    steps = np.round(moves / log(unit))
    real = (steps != 0) & (abs(moves - steps * log(unit)) > log(_REAL_MOVE))
    edges = [0, *(np.flatnonzero(real) + 1).tolist(), len(logs)]
    return (slice(low, high) for low, high in pairwise(edges) if low < high)


def _logs(prices: Floats) -> Floats:
    return np.log(np.where(prices > 0, prices, np.nan))


def _when(first: date, last: date) -> str:
    return f"on {first}" if first == last else f"between {first} and {last}"
