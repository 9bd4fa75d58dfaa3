"""Bar lengths."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from tickloft.errors import UsageError

SECOND_NS = 10**9
MINUTE_NS = 60 * SECOND_NS
HOUR_NS = 60 * MINUTE_NS
DAY_NS = 86_400 * SECOND_NS

_CLOCK_SECONDS = {"h": 3600, "m": 60, "s": 1}
_SPELLING = re.compile(r"([1-9]\d{0,5})? ?([a-z]+?)s?", re.IGNORECASE)
# Our own units, and those of pandas, yfinance and vendors.
_UNITS = {
    "s": ("s", "sec", "second"),
    "m": ("m", "min", "minute", "t"),
    "h": ("h", "hr", "hour"),
    "d": ("d", "day"),
    "w": ("w", "wk", "week"),
    "mo": ("mo", "month"),
}
_UNIT_OF = {spelling: unit for unit, spellings in _UNITS.items() for spelling in spellings}


@dataclass(frozen=True)
class Interval:
    """A count of one unit: s, m, h, d, w or mo.

    Equal intraday lengths are spelt alike: 60m is 1h.
    """

    count: int
    unit: str

    @staticmethod
    def parse(text: str) -> Interval:
        """`5m` or `1w`, or another library's spelling such as `5min`, `1D` or `1wk`."""
        return Interval._parse(str(text))

    @staticmethod
    @lru_cache(maxsize=256)
    def _parse(text: str) -> Interval:
        match = _SPELLING.fullmatch(text)
        unit = _UNIT_OF.get(match[2].lower()) if match else None
        # "1M" is a month to pandas and Binance and a minute to others, and "1ms" is neither.
        if not match or not unit or match[2] == "M" or text.lower().endswith("ms"):
            raise UsageError(f"interval {text!r} is not understood; use 1s, 5m, 4h, 1d, 1w or 1mo")
        count = int(match[1] or 1)
        if unit in _CLOCK_SECONDS:
            return Interval.of_seconds(count * _CLOCK_SECONDS[unit])
        return Interval(count, unit)

    @staticmethod
    def of_seconds(seconds: int) -> Interval:
        """The intraday interval of this length."""
        if not 0 < seconds < 86_400:
            raise UsageError("an interval in s, m or h must be shorter than a day; use 1d or more")
        unit = next(unit for unit, size in _CLOCK_SECONDS.items() if seconds % size == 0)
        return Interval(seconds // _CLOCK_SECONDS[unit], unit)

    @property
    def intraday(self) -> bool:
        return self.unit in _CLOCK_SECONDS

    @property
    def nanoseconds(self) -> int:
        """The length of an intraday interval."""
        return self.count * _CLOCK_SECONDS[self.unit] * SECOND_NS

    @property
    def most_days(self) -> int:
        """The greatest length of a day, week or month, or of a multiple of one."""
        return self.count * {"d": 1, "w": 7, "mo": 31}[self.unit]

    @property
    def usual_days(self) -> float:
        """About how long it is, for putting intervals of any unit in order."""
        if self.intraday:
            return self.nanoseconds / DAY_NS
        return self.count * 30.4 if self.unit == "mo" else self.most_days

    def __str__(self) -> str:
        return f"{self.count}{self.unit}"


MINUTE = Interval(1, "m")
DAY = Interval(1, "d")
