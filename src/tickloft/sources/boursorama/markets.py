"""Where a symbol trades, from its prefix and the list that shows it."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

PEA_PME = "peapme"  # not a market: the list of shares eligible for that savings plan


class Market(NamedTuple):
    exchange: str | None
    calendar: str | None


_BY_PREFIX = {
    "1rP": Market("Euronext Paris", "XPAR"),
    "1rEP": Market("Euronext Growth Paris", "XPAR"),
    "1rA": Market("Euronext Amsterdam", "XAMS"),
    "FF11_": Market("Euronext Brussels", "XBRU"),
    "FF55-": Market("Madrid", "XMAD"),
    "1u": Market("London", "XLON"),
    "1g": Market("Milan", "XMIL"),
    "1z": Market("Xetra", "XETR"),
}
_PREFIXES = tuple(_BY_PREFIX)
# Despite its name, the `amsterdam` list is mostly American shares, which have no prefix.
_NASDAQ = Market("Nasdaq", "XNAS")
_UNKNOWN = Market(None, None)
_FRENCH_LISTS = frozenset(["compA", "compB", PEA_PME])


def market_of(symbol: str, shown_in: Collection[str]) -> Market:
    if symbol.startswith(_PREFIXES):
        return next(market for prefix, market in _BY_PREFIX.items() if symbol.startswith(prefix))
    american = "amsterdam" in shown_in and _FRENCH_LISTS.isdisjoint(shown_in)
    return _NASDAQ if american and symbol[0].isalpha() else _UNKNOWN


@lru_cache(maxsize=2**15)
def hours_of(symbol: str, shown_in: tuple[str, ...]) -> str | None:
    """The calendar that says when a symbol can trade. The French lists follow Paris."""
    french = not _FRENCH_LISTS.isdisjoint(shown_in)
    return market_of(symbol, shown_in).calendar or ("XPAR" if french else None)
