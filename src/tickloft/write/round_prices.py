"""Telling from its digits whether a bar has been adjusted since it traded.

Shares trade at round prices, and a download's last bar still has them. A later split or dividend
turns them into long fractions. Some sources round those again, and some have no round prices at
all, so a bar says something only beside a bar of the other sort, or in Yahoo's 32-bit floats.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from tickloft.write.scales import Bar

_FINEST_TICK_DIGITS = 4


def holds_later_actions(bar: Bar, last: Bar) -> bool:
    """Whether a bar was plainly adjusted for something after it. `last` ends a later download."""
    # yfinance takes the adjusted close from Yahoo as it is, and scales the other prices itself.
    by_yfinance = _is_32_bit(bar.close) and not all(map(_is_32_bit, _prices(bar)))
    return is_scaled(bar) and (by_yfinance or _is_as_traded(last))


def lacks_later_actions(bar: Bar, others: Iterable[Bar]) -> bool:
    """Whether a bar is plainly as it traded. `others` are bars from the same source."""
    unrounded = any(_is_32_bit(p) and p != round(p, 6) for p in _prices(bar))
    return _is_as_traded(bar) and (unrounded or any(map(is_scaled, others)))


def is_scaled(bar: Bar) -> bool:
    on_tick = [*map(_is_on_a_tick, _prices(bar))]
    return not _is_whole_cents(bar.close) and 2 * sum(on_tick) <= len(on_tick)


def _is_as_traded(bar: Bar) -> bool:
    return _is_whole_cents(bar.close) and all(map(_is_on_a_tick, _prices(bar)))


def _prices(bar: Bar) -> list[float]:
    return [price for price in bar.prices if price]


def _is_whole_cents(price: float) -> bool:
    return math.isclose(price, round(price, 2), rel_tol=1.2e-7, abs_tol=1e-6)


def _is_on_a_tick(price: float) -> bool:
    tick = round(price, _FINEST_TICK_DIGITS)
    as_sent = float(np.float32(tick))  # such as 97.690002441, or 97.690002 in Yahoo's files
    return math.isclose(price, tick, rel_tol=1e-12) or price in (as_sent, round(as_sent, 6))


def _is_32_bit(price: float) -> bool:
    return math.isclose(price, float(np.float32(price)), rel_tol=1e-14)
