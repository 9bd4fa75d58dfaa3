"""What proves the ratio between two downloads of one series: shared bars, or listed actions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, combinations
from operator import mul
from typing import NamedTuple

from tickloft.kernels.adjust import dividend_factor
from tickloft.market.actions import SMALL_SPLITS, nearest_split
from tickloft.market.likeness import SAME_VENDOR

_FLOAT_NOISE = 1e-6  # vendors pass prices through 32-bit floats
_SIX_DIGITS = 5e-6  # and some write only six significant digits
_WHOLE_SHARES = 2e-5  # by which rounding to whole shares may move the ratio of two volumes
_LARGEST_UNLISTED_SPLIT = 50  # a ratio of 100 is far more often pence for pounds
# The least that unlisted dividends may leave of a price: in general, and where equal volumes show
# that the bars are of the same trades. Anything less is refused as another instrument.
_AFTER_DIVIDENDS, _AFTER_DIVIDENDS_ON_SAME_TRADES = 0.75, 0.2


class Scale(NamedTuple):
    """What turns the values of one download into those of another."""

    price: float = 1.0
    adj: float = 1.0  # of `adj_close` and its like
    volume: float = 1.0
    shares: float = 1.0  # the splits between the two

    def then(self, other: Scale) -> Scale:
        return Scale(*map(mul, self, other))

    def over(self, other: Scale) -> Scale:
        return Scale(*(mine / theirs for mine, theirs in zip(self, other, strict=True)))

    @property
    def changes_prices(self) -> bool:
        return abs(self.price - 1) > _FLOAT_NOISE or abs(self.adj - 1) > _FLOAT_NOISE


SAME = Scale()


class Bar(NamedTuple):
    """The values of one bar that show its scale."""

    stamp: int
    day: int
    open: float | None
    high: float | None
    low: float | None
    close: float
    volume: float | None
    adj_close: float | None
    adj_volume: float | None

    @property
    def prices(self) -> tuple[float | None, ...]:
        return self.open, self.high, self.low, self.close

    @property
    def adj_ratio(self) -> float | None:
        return _ratio(self.adj_close, self.close)


class Action(NamedTuple):
    day: int
    kind: str
    amount: float
    # The closes before the ex-date and of it, in the download that lists the action.
    close_before: float | None = None
    close: float | None = None


class SharedBar(NamedTuple):
    old: Bar  # as stored
    new: Bar
    is_last: bool  # of either side, so that it may have been under way


def _ratio(one: float | None, other: float | None) -> float | None:
    return one / other if one and other and one / other > 0 else None


def _half_digit(*prices: float | None) -> float:
    """By how much these prices may have been rounded when they were saved."""
    known = [price for price in prices if price]
    digits = next((n for n in range(2, 7) if all(round(p, n) == p for p in known)), None)
    return 10.0**-digits / 2 if digits else 0.0


def _is_unmoved(old: float, new: float, half_digit: float = 0.0) -> bool:
    return abs(new - old) <= _FLOAT_NOISE * abs(old) + half_digit


class _Move(NamedTuple):
    """One price of a shared bar, before and after."""

    old: float
    new: float
    half_digit: float

    @property
    def ratio(self) -> float:
        return self.new / self.old

    @property
    def slack(self) -> float:
        """The share by which rounding may have moved `ratio`."""
        return 2 * _SIX_DIGITS + self.half_digit * (1 / abs(self.old) + 1 / abs(self.new))

    def fits(self, ratio: float, slack: float = 0.0) -> bool:
        return abs(self.ratio / ratio - 1) <= self.slack + slack


def _moves(bar: SharedBar, *, coarse: bool = False) -> list[_Move]:
    """How each price moved, starting with the open.

    Both sides are taken to be saved with the digits of the finer one, since a download's last bar
    is as traded and has whole cents without being rounded. With `coarse`, with the other's.
    """
    halves = _half_digit(*bar.old.prices), _half_digit(*bar.new.prices)
    half = max(halves) if coarse else min(halves)
    pairs = zip(bar.old.prices, bar.new.prices, strict=True)
    return [_Move(old, new, half) for old, new in pairs if old and new and new / old > 0]


def _is_borne_out(first: _Move, others: Sequence[_Move]) -> bool:
    """Whether a different price moved by the same ratio."""
    return any(move.old != first.old and move.fits(first.ratio, first.slack) for move in others)


def _may_be_chance(moves: Sequence[_Move], bar: SharedBar) -> bool:
    """Whether the prices that moved alike may just have been revised by a few ticks each."""
    first = moves[0]
    alike = [move for move in moves if move.fits(first.ratio, first.slack)]
    all_fit = all(one.fits(other.ratio, other.slack) for one, other in combinations(moves, 2))
    if all_fit or is_large(first.ratio):
        return False
    shifts = [move.new - move.old for move in alike]
    by_one_amount = max(shifts) - min(shifts) <= _FLOAT_NOISE / 4 * abs(first.old)
    return by_one_amount or _half_digit(*bar.old.prices) == _half_digit(*bar.new.prices) != 0


def _ratio_of_bar(bar: SharedBar) -> float | None:
    """The ratio that one bar proves by itself, even if it was under way or has been corrected."""
    fine, coarse = _moves(bar), _moves(bar, coarse=True)
    if not fine:
        return None
    # The open is final from a bar's first trade, so it gives the ratio and the others bear it out.
    if _is_unmoved(fine[0].old, fine[0].new):
        return 1.0
    if any(move.old == move.new for move in fine) and all(move.fits(1) for move in fine):
        return 1.0  # the others moved by no more than their last digit
    if _is_borne_out(fine[0], fine):
        return None if _may_be_chance(fine, bar) else fine[0].ratio
    if all(_is_unmoved(*move) for move in coarse):
        return 1.0
    if _is_borne_out(coarse[0], coarse):
        return None if _may_be_chance(coarse, bar) else coarse[0].ratio
    if bar.old.open and all(_is_unmoved(move.old, move.new) for move in fine[1:] or fine):
        return 1.0  # only the open was corrected
    return None


class Proof(NamedTuple):
    price: float  # the new prices over the stored ones
    slack: float  # the share by which rounding may have moved that
    bar: SharedBar


def shared_proof(shared: Sequence[SharedBar], listed: Sequence[Action], basis: str) -> Proof | None:
    """The ratio of new prices to stored ones, by the first of these bars that proves one."""
    lone = []
    for at, bar in enumerate(shared):
        if bar.old.prices == bar.new.prices:
            return Proof(1.0, 0.0, bar)
        if not (moves := _moves(bar, coarse=True)):
            continue
        first, ratio = moves[0], _ratio_of_bar(bar)
        if ratio is None:
            others = [move for other in shared[at + 1 :] for move in _moves(other, coarse=True)]
            ratio = first.ratio if _is_borne_out(first, others) else None
        if ratio is None:
            later = [action for action in listed if action.day > bar.old.day]
            factor = price_factor(later, basis, bar.old.close) if later else None
            ratio = factor if factor and factor != 1 and first.fits(factor) else None
        if ratio:
            return Proof(ratio, first.slack, bar)
        if not bar.is_last and all(move.fits(first.ratio, first.slack) for move in moves):
            lone.append(Proof(first.ratio, first.slack, bar))
    # A finished bar of one price is proof too, unless another one moved otherwise.
    agree = all(abs(one.price / lone[0].price - 1) <= 2 * one.slack for one in lone)
    return lone[0] if lone and agree else None


def first_move(shared: Sequence[SharedBar]) -> Proof | None:
    """How the first shared price moved. That is the ratio if the user says that all moved so."""
    moves = (Proof(one.ratio, one.slack, bar) for bar in shared for one in _moves(bar, coarse=True))
    return next(moves, None)


def is_large(ratio: float) -> bool:
    """Whether prices moved further than on an ordinary day."""
    return not SMALL_SPLITS[0] <= ratio <= SMALL_SPLITS[1]


def was_spike(bar: SharedBar, before: Bar) -> bool:
    """Whether a bar's new close is nearer than its stored one to the stored bar before it."""
    old, new = (abs(math.log(abs(side.close / before.close))) for side in (bar.old, bar.new))
    return new < old


def adj_ratio_moved(shared: Sequence[SharedBar]) -> float | None:
    """How `adj_close / close` moved on the first of these bars that has it on both sides."""
    for old, new, _ in shared:
        if old.adj_close and new.adj_close and (moved := _ratio(new.adj_ratio, old.adj_ratio)):
            if _is_unmoved(old.close, new.close):
                return 1.0 if _is_unmoved(old.adj_close, new.adj_close) else moved
            # The close was corrected, split or rounded anew, and so was `adj_close`.
            is_noise = abs(moved - 1) <= _ratio_slack(old, new)
            return 1.0 if is_noise or _is_unmoved(old.adj_close, new.adj_close) else moved
    return None


def _ratio_slack(*bars: Bar) -> float:
    """The share by which rounding may set these bars' `adj_close / close` apart."""
    half = min(_half_digit(bar.close, bar.adj_close) for bar in bars)
    prices = (price for bar in bars for price in (bar.close, bar.adj_close) if price)
    return _FLOAT_NOISE + sum(half / abs(price) for price in prices)


def adj_ratio_across(left: Bar, right: Bar, between: Sequence[Action], basis: str) -> float:
    """How `adj_close / close` moved between two downloads, given all actions between two bars.

    `left` is in the units of `right`.
    """
    step = dividends = 1.0
    for action in between:
        if action.kind == "dividend":
            net = right.close if basis == "raw" else left.close - action.amount
            dividends *= dividend_factor(net, action.amount) if net > 0 else 1.0
        elif action.kind == "factor":
            step *= action.amount
        elif basis == "raw":
            step /= action.amount
    moved = (_ratio(right.adj_ratio, left.adj_ratio) or 1.0) * step * dividends
    # Vendors divide a dividend by the close before it or after it, which gives different factors.
    formulas = (1 - dividends) * abs(right.close / (left.close * step) - 1) + (1 - dividends) ** 2
    return 1.0 if abs(moved - 1) <= _ratio_slack(left, right) + formulas else moved


def split_of(actions: Sequence[Action]) -> float:
    return math.prod(action.amount for action in actions if action.kind == "split")


def price_factor(
    actions: Sequence[Action], basis: str, last_close: float, *, by_ex_close: bool = False
) -> float:
    """What a download's actions multiply earlier prices by.

    Yahoo measures a dividend against the close before it, less the dividend. Where the download
    has no such close, it is `last_close`, from one that holds none of these actions. With
    `by_ex_close` it is measured against the ex-date's close, as other vendors do.
    """
    split, factor = split_of(actions), 1.0
    for action in reversed(actions) if basis == "all" else ():
        if action.kind == "factor":
            factor *= action.amount
        elif action.kind == "dividend":
            close = (by_ex_close and action.close) or action.close_before
            net = close / factor if close else last_close / split - action.amount
            factor *= dividend_factor(net, action.amount) if net > 0 else 1.0
    return 1.0 if basis == "raw" else factor / split


def runs_of(splits: Sequence[float]) -> list[float]:
    """The products of all runs of consecutive splits: what one download may hold over another."""
    return [run for start in range(len(splits)) for run in accumulate(splits[start:], mul)]


def volume_moves(shared: Sequence[SharedBar], column: str = "volume") -> list[float]:
    ratios = (_ratio(getattr(bar.new, column), getattr(bar.old, column)) for bar in shared)
    return [ratio for ratio in ratios if ratio]


class Movement(NamedTuple):
    """How the shared bars moved from one download to another, which may be the newer."""

    price: float
    slack: float
    volumes: Sequence[float]
    known: Sequence[Action]  # the actions after those bars
    basis: str

    def reversed(self) -> Movement:
        return self._replace(price=1 / self.price, volumes=[1 / one for one in self.volumes])

    def by_volumes(self) -> Scale | None:
        """The whole scale, if the volumes show a split that fits the prices."""
        if self._same_trades:
            return None
        for volume in self.volumes:
            # A volume may also have been revised, so it counts only if something bears it out.
            for split in self._splits:
                if abs(split / volume - 1) <= SAME_VENDOR and self._fits(split):
                    return self.scale(split, split)
            for split in (nearest_split(volume, _WHOLE_SHARES) or 0, round(volume, 2)):
                if split and abs(split / volume - 1) <= _WHOLE_SHARES and self._fits(split):
                    return self.scale(split, split)
            alike = sum(abs(other / volume - 1) <= 5 * _WHOLE_SHARES for other in self.volumes)
            is_inverse = abs(volume * self.price - 1) <= min(self.slack, abs(self.price - 1) / 10)
            if is_inverse or (alike > 1 and self._fits(volume)):
                return self.scale(volume, volume)
        return None

    def by_prices(self) -> Scale | None:
        """The whole scale, if known or usual splits and dividends could move prices so."""
        usual = nearest_split(1 / self.price, max(self.slack, SAME_VENDOR))
        splits = [split for split in (*self._splits, 1.0) if self._fits(split)]
        if (
            usual
            and max(usual, 1 / usual) <= _LARGEST_UNLISTED_SPLIT
            and not (splits and self.known)
        ):
            splits.append(usual)
        if not splits:  # several splits in a row come to no usual one
            near = ((round(volume, 4), volume) for volume in self.volumes)
            splits = [one for one, volume in near if abs(one / volume - 1) <= _FLOAT_NOISE]
            splits = [split for split in splits if self._fits(split)]
        if not splits:
            return None
        split = max(splits)  # which leaves the least to dividends
        return self.scale(split, 1.0 if self._same_trades else split)

    @property
    def _same_trades(self) -> bool:
        return any(abs(volume - 1) <= _WHOLE_SHARES for volume in self.volumes)

    @property
    def _splits(self) -> list[float]:
        return runs_of([action.amount for action in self.known if action.kind == "split"])

    def _fits(self, split: float) -> bool:
        least, slack = 1.0, max(self.slack, SAME_VENDOR)
        if self.basis == "all":
            pays = self._same_trades or any(action.kind != "split" for action in self.known)
            least = _AFTER_DIVIDENDS_ON_SAME_TRADES if pays else _AFTER_DIVIDENDS
        return least - slack <= self.price * split <= 1 + slack

    def scale(self, split: float, volume: float) -> Scale:
        if self.basis == "all":
            return Scale(self.price, self.price, volume, split)
        # Splits alone moved these prices, so the split is their ratio without its rounding.
        is_exact = split == 1 or abs(self.price * split - 1) <= self.slack
        price = 1 / split if is_exact else self.price
        return Scale(price, price, volume, 1 / price)
