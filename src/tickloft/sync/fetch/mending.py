"""Mending a download that mixes pence with pounds, or lists a split that its prices do not hold.

A true price can jump by any amount, so a jump proves nothing. The proof is another record of the
same trades: a stored bar, or the vendor's last trade. A jump that looks like one of those faults
and has no proof is a question. Once it is answered, the stored bars prove the answer each night.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from math import log, prod
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.errors import VendorError
from tickloft.market.calendars import Calendar
from tickloft.market.currencies import major_unit
from tickloft.market.likeness import SAME_VENDOR
from tickloft.market.schema import PRICES
from tickloft.sources.vendors.base import Doubt, LastTrade
from tickloft.sources.vendors.trading_days import days_of, last_opened
from tickloft.sync.fetch.deliveries import Delivery
from tickloft.sync.plan.holdings import DAILY, Holdings
from tickloft.sync.plan.planning import Need
from tickloft.write.settlements import OF_PRICES, Settlement, settling

Floats = NDArray[np.float64]

_SHARES = ("stock", "etf", "mutual fund")
_QUOTED_IN_BOTH_UNITS = ("GBP", "ZAR", "ILS", "KWD")
# These decide only what is asked about.
_DAYS_MOVE = log(1.25)  # by which a jump may miss a whole unit
_PLAIN_SPLIT = log(1.5)  # a smaller split's step cannot be told from a day's move
_SLIP_BARS = 3  # how far from its listed day a split's step is looked for
_PLAIN_YIELD = 0.05  # a smaller dividend may hide in a day's move
_WEEK = timedelta(7)


def mended(held: Holdings, need: Need, delivery: Delivery, stored: pl.DataFrame) -> Delivery:
    """The delivery with its faults mended. `stored` has the series' bars of the same days."""
    rows, actions, target = delivery.rows, delivery.actions, need.target
    kind = delivery.facts.get("type") or held.fact(target.symbol, "type")
    if rows is None or rows.is_empty() or actions is None or str(kind).lower() not in _SHARES:
        return delivery
    days, splits = days_of(target.calendar, rows), held.splits(target)
    own = rows.select("time").join(stored, "time", "left", maintain_order="left")
    witnesses = [Witness(_prices(own), _prices(own), *held.adjusted_between(target, need.shape))]
    if not need.shape.dated and held.series(target.instrument, DAILY).basis == "splits":
        daily = held.bars(target, DAILY, days[0], days[-1])
        daily = days.to_frame("time").join(daily, "time", "left", maintain_order="left")
        low, high = (daily.select(name).to_numpy() for name in ("low", "high"))
        witnesses.append(Witness(low, high, *held.adjusted_between(target, DAILY)))
    download = Download(
        target.symbol,
        rows,
        actions,
        target.calendar,
        delivery.facts.get("currency"),
        delivery.last_trade,
        held.answers_for(target),
    )
    fixed = own["fixed"].fill_null(False).to_numpy()
    changed = (own["volume"] != rows["volume"]).drop_nulls()
    new_volumes = len(changed) > 0 and changed.all()
    download.mend(witnesses, fixed, splits, lists_all=need.shape.dated, new_volumes=new_volumes)
    return replace(
        delivery,
        rows=download.rows,
        actions=download.actions,
        note=download.note and f"{target.symbol}: {download.note}",
        mends=tuple(download.mended),
        doubts=tuple(download.doubts),
    )


class Witness(NamedTuple):
    """Another record of a download's trades: the range in which it puts each price, or NaN.

    A stored bar of the same time gives each price itself, and a stored day its low and high.
    """

    low: Floats
    high: Floats
    holds_to: date = date.min  # it holds the stored splits up to this day
    lacks_after: date = date.max  # and no split after this one

    def agrees(self, prices: Floats) -> NDArray[np.bool_]:
        """Whether each price lies in its range, but for rounding."""
        return (self.low * (1 - SAME_VENDOR) <= prices) & (prices <= self.high * (1 + SAME_VENDOR))

    def powers(self, prices: Floats, unit: int) -> Floats:
        """The power of the unit that brings each price into its range; NaN if none does."""
        powers = np.round((_logs(self.high) - _logs(prices)) / log(unit))
        return np.where(self.agrees(prices * unit**powers), powers, np.nan)


@dataclass
class Download:
    """A series' new bars in time order, with the actions of their days."""

    symbol: str
    rows: pl.DataFrame
    actions: pl.DataFrame
    calendar: Calendar
    currency: str | None
    last_trade: LastTrade | None = None
    answers: Sequence[Settlement] = ()
    mended: list[str] = field(default_factory=list)  # what was changed, and by what proof
    suspect: list[str] = field(default_factory=list)  # what looks wrong, and is stored as sent
    doubts: list[Doubt] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._days = days_of(self.calendar, self.rows)
        self._unit = max(major_unit(self.currency or "")[1], 100)  # pence or the like in a pound

    def mend(
        self,
        witnesses: Sequence[Witness],
        fixed: NDArray[np.bool_],
        stored_splits: Mapping[date, float],
        *,
        lists_all: bool = True,
        new_volumes: bool = False,
    ) -> None:
        """The first witness is the series itself, and `fixed` marks the bars that a user corrected.

        Unless the download `lists_all` its splits, the stored ones are looked for as well. It has
        `new_volumes` if none equals that of the stored bar.
        """
        listed = dict(self.actions.select("ex_date", "split").drop_nulls().rows())
        splits = listed if lists_all else {**stored_splits, **listed}
        splits = {day: split for day, split in splits.items() if split > 0 and day > self._days[0]}
        for day, split in sorted(splits.items(), reverse=True):
            is_stored = day in stored_splits
            usable = [
                one
                for one in witnesses
                if day > one.lacks_after or (is_stored and day <= one.holds_to)
            ]
            self._apply_split(day, split, usable, fixed)
        # A large split moves prices as a change of unit does, so stored ones then prove no unit.
        # Before it is listed, only the volumes show it.
        may_be_split = new_volumes or not 0.1 < prod(splits.values()) < 10
        self._mend_units(() if may_be_split else witnesses)
        self._settle_jumps(witnesses, fixed)
        self._doubt_dividends(listed)

    @property
    def note(self) -> str | None:
        parts = [f"mended {each}" for each in self.mended]
        parts += [f"stored as sent, though {each}" for each in self.suspect]
        return "; ".join(parts) + " (`fix` corrects it)" * bool(self.suspect) or None

    def _apply_split(
        self, day: date, split: float, witnesses: Sequence[Witness], fixed: NDArray[np.bool_]
    ) -> None:
        """Divide the prices that lack a split. Each witness surely holds it, or surely lacks it."""
        days, sent = self._days, _prices(self.rows)
        at, day_of_bar = days.search_sorted(day), days.to_physical().to_numpy()
        # How far each close fell from the one before, as a share of the split's step.
        falls = np.r_[0, -np.diff(_logs(sent[:, -1])), 0] / (log(split) or np.inf)
        lacks, holds = np.zeros((2, len(sent)), bool)
        for witness in witnesses:
            is_older = day > witness.lacks_after
            prices = sent * (split if is_older else 1)
            # Whole days are judged, as one stray trade may lie as far out as a small split would.
            agreeing = (witness.agrees(prices / by).any(1) & ~fixed for by in (1, split))
            as_sent, divided = (np.isin(day_of_bar, day_of_bar[bars]) for bars in agreeing)
            holds |= as_sent & ~divided
            # With no step on the listed day, the vendor applied the split early or misdated it.
            if not is_older or falls[at] > 0.5:
                lacks |= divided & ~as_sent
        if lacks[:at].any():
            # A bar that no stored one speaks for is on the scale of the bars next to it.
            said = pl.Series(lacks).set(pl.Series(~(lacks | holds)), None)
            before = np.arange(len(sent)) < at
            lacks |= said.backward_fill().forward_fill().to_numpy() & before
            self._divide(lacks, day, split, "stored prices show")
            return
        steps = np.flatnonzero(abs(falls - 1) < 0.25)
        steps = steps[abs(steps - at) <= _SLIP_BARS]
        if abs(log(split)) < _PLAIN_SPLIT or not len(steps) or holds[:at].any():
            return
        at = int(steps[abs(steps - at).argmin()])
        doubt = (
            f"its price goes from {sent[at - 1, -1]:g} to {sent[at, -1]:g} on {days[at]}, as if "
            f"the earlier ones lacked the split of {split:g} on {day}"
        )
        choices = {f"they lack it: divide them by {split:g}": 1 / split, "it really did": 1}
        if self._answer(days[at], doubt, choices) != 1:
            self._divide(np.arange(len(sent)) < at, day, split, "you answered")

    def _divide(self, lacks: NDArray[np.bool_], day: date, split: float, proof: str) -> None:
        by, days = pl.Series(np.where(lacks, split, 1)), self._days.filter(lacks)
        self.rows = self.rows.with_columns(pl.col(PRICES) / by, pl.col("volume") * by)
        paid_then = pl.col("ex_date").is_between(days[0], days[-1])
        self.actions = self.actions.with_columns(
            pl.col("dividend") / pl.when(paid_then).then(split).otherwise(1)
        )
        self.mended.append(
            f"prices {_when(days[0], days[-1])} divided by {split:g}, as {proof} "
            f"that they lacked the split of {day}"
        )

    def _mend_units(self, witnesses: Sequence[Witness]) -> None:
        """Mend each run of prices of which some are another record's, but for the unit.

        A proof reaches no further than the next jump that may be a change of unit.
        """
        unit, sent = self._unit, _prices(self.rows)
        if not len(at := np.flatnonzero(sent > 0)):
            return
        logs, powers = np.log(sent.ravel()[at]), np.zeros(sent.size)
        jumps = np.round(np.diff(logs) / log(unit))
        stored = np.array([one.powers(sent, unit) for one in witnesses]).reshape(-1, sent.size)
        for run in np.split(np.arange(len(at)), np.flatnonzero(jumps) + 1):
            said = {power for power in np.unique(stored[:, at[run]]) if np.isfinite(power)}
            if run[-1] == len(at) - 1 and self.last_trade and self.last_trade.price > 0:
                trade = self._closing_trade
                (power,) = Witness(trade, trade).powers(sent[-1, -1:], unit)
                # The last trade alone may be what is wrong, unless the prices before agree with it.
                if np.isfinite(power) and (said or (run[0] and jumps[run[0] - 1] == -power)):
                    said.add(power)
                # If it trades at these prices, it may be the stored ones that are wrong.
                if abs(log(self.last_trade.price) - logs[-1]) <= _DAYS_MOVE:
                    said.add(0)
            if len(said) == 1:
                powers[at[run]] = said.pop()
        self._rescale(powers, "other prices of that time show them in the wrong unit")

    def _settle_jumps(self, witnesses: Sequence[Witness], fixed: NDArray[np.bool_]) -> None:
        """Ask about the jumps by a whole unit that are left, unless the stored prices have them."""
        unit, sent = self._unit, _prices(self.rows)
        # A bar that the user has fixed stays as it is, whatever is sent.
        if not len(at := np.flatnonzero((sent > 0) & ~fixed[:, None])):
            return
        logs = np.log(sent.ravel()[at])
        stored = [_logs(np.broadcast_to(one.high, sent.shape).ravel()[at]) for one in witnesses]
        jumps = _whole_units(np.diff(logs), unit)
        jumps[(_whole_units(np.diff(stored), unit) == jumps).any(0)] = 0
        # Where nothing is stored, a whole download may be in one wrong unit.
        to_trade = _whole_units(_logs(self._closing_trade) - logs[-1], unit)
        jumps = np.r_[jumps, to_trade * np.isnan(stored).all()]
        if not len(odd := np.flatnonzero(jumps)):
            return
        first, last = (
            self._days[int(at[min(each + 1, len(at) - 1)]) // 4] for each in odd[[0, -1]]
        )
        doubt = f"prices jump {unit}-fold {_when(first, last)}"
        if odd[0] == len(at) - 1:
            doubt = f"prices are {unit}-fold from its last trade {_when(first, last)}"
        if major_unit(self.currency or "")[0] not in _QUOTED_IN_BOTH_UNITS:
            self.suspect.append(doubt)
            return
        levels = np.r_[0, jumps.cumsum()]
        mends = {unit: (levels.max() - levels)[:-1], 1 / unit: (levels.min() - levels)[:-1]}
        texts = {
            unit: f"the low ones are in the wrong unit: multiply them by {unit}",
            1 / unit: f"the high ones are in the wrong unit: divide them by {unit}",
        }
        choices = {texts[by]: by for by, each in mends.items() if each.any()}
        by = self._answer(first, f"its {doubt}", choices | {"store them as sent": 1})
        powers = np.zeros(sent.size)
        powers[at] = mends.get(by, 0)
        self._rescale(powers, "you answered")

    def _answer(self, day: date, doubt: str, choices: Mapping[str, float]) -> float:
        """The choice that the user has made about a day's jump. Without one, raises the question.

        No answer is stored before the prices are, so each choice repeats the earlier answers.
        """
        given = [each._replace(symbol=self.symbol) for each in self.answers]
        spelt = {by: Settlement(self.symbol, day, OF_PRICES, by) for by in choices.values()}
        if chosen := [by for by, answer in spelt.items() if str(answer) in map(str, given)]:
            return chosen[0]
        raise VendorError(
            f"no new bar is stored, as {doubt}",
            choices=[settling(text, *given, spelt[by]) for text, by in choices.items()],
        )

    def _rescale(self, powers: Floats, proof: str) -> None:
        """Multiply each open, high, low and close by its power of the unit."""
        if not powers.any():
            return
        unit, days, powers = self._unit, self._days, powers.reshape(-1, len(PRICES))
        right = _prices(self.rows) * unit ** np.fmax(powers, 0) / unit ** np.fmax(-powers, 0)
        changed = pl.Series(np.count_nonzero(powers, axis=1)) > 0
        # A wrong open or close has also displaced the bar's high or low.
        self.rows = self.rows.with_columns(
            pl.DataFrame(right, list(PRICES), orient="row", nan_to_null=True)
        ).with_columns(
            pl.when(changed).then(extreme(PRICES)).otherwise(name).alias(name)
            for name, extreme in (("high", pl.max_horizontal), ("low", pl.min_horizontal))
        )
        for power in np.unique(powers[powers != 0]):
            wrong = days.filter((powers == power).any(axis=1))
            self.mended.append(
                f"prices {_when(wrong[0], wrong[-1])} multiplied by {float(unit) ** power:g}, as "
                f"{proof}"
            )

    @property
    def _closing_trade(self) -> Floats:
        """The price of the vendor's last trade if it is of the last bar's day, or else NaN."""
        trade = self.last_trade
        if trade and last_opened(self.calendar, trade.time) == self._days[-1]:
            return np.array([trade.price])
        return np.array([np.nan])

    def _doubt_dividends(self, splits: Mapping[date, float]) -> None:
        """Hold back each large dividend after which the share trades on at its old price."""
        unit, days, closes = self._unit, self._days, self.rows["close"]
        amounts = self.actions["dividend"].to_list()
        listed = self.actions.select("ex_date", "dividend", "currency").iter_rows()
        for index, (day, paid, currency) in enumerate(listed):
            at = days.search_sorted(day)
            if not paid or currency not in (None, self.currency) or not 0 < at < len(days):
                continue
            before = closes[at - 1]
            if not paid > before * _PLAIN_YIELD > 0:
                continue
            near = (days - day).abs() <= _WEEK  # the ex-date may be a few days off
            traded = self.rows["volume"].filter(near & (days >= day)).sum() > 0
            moved = np.ptp(np.r_[before, closes.filter(near).drop_nulls()])
            if not traded or moved >= min(paid, before) / 2:
                continue
            amounts[index] = None
            as_paid = paid * prod(split for on, split in splits.items() if on > day)
            answers = {
                f"it was {unit} times smaller": as_paid / unit,
                "it was paid as listed": as_paid,
                "none was paid": 0,
            }
            why = f"is held back, as the price stayed near {before:g}"
            self.doubts.append(Doubt(day, "dividend", 0, as_paid, why, answers))
        self.actions = self.actions.with_columns(dividend=pl.Series(amounts, dtype=pl.Float64))


def _whole_units(moves: Floats, unit: int) -> Floats:
    """The power of the unit that each move, in logarithms, looks like; 0 if it looks like none."""
    powers = np.round(moves / log(unit))
    return np.where(abs(moves - powers * log(unit)) <= _DAYS_MOVE, powers, 0)


def _prices(bars: pl.DataFrame) -> Floats:
    """Each bar's open, high, low and close."""
    return bars.select(PRICES).to_numpy(order="c").astype(float)


def _logs(prices: Floats) -> Floats:
    return np.log(np.where(prices > 0, prices, np.nan))


def _when(first: date, last: date) -> str:
    return f"on {first}" if first == last else f"between {first} and {last}"
