"""Days as numbers from 1970-01-01, and the instant at which one starts."""

from __future__ import annotations

from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from tickloft.market.intervals import SECOND_NS

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


def day_number(day: date) -> int:
    return day.toordinal() - _EPOCH_ORDINAL


def day_from_number(number: int) -> date:
    return date.fromordinal(number + _EPOCH_ORDINAL)


def weekday(days: NDArray[np.integer[Any]]) -> NDArray[np.int64]:
    """Monday is 0. Day 0 was a Thursday."""
    return (days + 3) % 7


def clock_day_start(zone: str, rollover: int, day: int) -> int:
    """The instant at which a zone's clocks stand `rollover` seconds from this day's midnight."""
    seconds = day * 86_400 + rollover
    # `datetime` holds the years 1 to 9999 only.
    clock = datetime(1970, 1, 1) + timedelta(seconds=min(max(seconds, -62 * 10**9), 253 * 10**9))
    offset = ZoneInfo(zone).utcoffset(clock) or timedelta()
    return (seconds - int(offset.total_seconds())) * SECOND_NS
