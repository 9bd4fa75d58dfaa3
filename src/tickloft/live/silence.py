"""Noticing a subscription that has stalled while its connection lives on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import SECOND_NS

SHORTEST_SECONDS = 20.0
_LONGEST = 3600 * SECOND_NS
_TIMES_USUAL = 4
_FORGETTING = 0.999  # for each batch, so that one quiet night is not the measure for ever

Subscription = tuple[str, str]  # a table and a symbol


class Silence:
    """A subscription is stalled if, in its market's hours, it is much quieter than it has been."""

    def __init__(self, calendars: Mapping[Subscription, str | None], now: int) -> None:
        self._calendars = calendars
        self.since = dict.fromkeys(calendars, now)  # when each was last heard or asked for
        self._usual = dict.fromkeys(calendars, 0.0)  # its longest recent silence

    def restart(self, now: int) -> None:
        self.since = dict.fromkeys(self.since, now)

    def heard(self, table: str, symbols: Iterable[str], now: int) -> None:
        for key in ((table, symbol) for symbol in symbols):
            self._usual[key] = max(now - self.since[key], self._usual[key] * _FORGETTING)
            self.since[key] = now

    def stalled(self, now: int) -> dict[Subscription, int]:
        """Those that have stalled, and since when. Each is then given longer the next time."""
        markets = set(filter(None, self._calendars.values()))
        closed = {name for name in markets if not get_calendar(name).is_open(np.array([now]))[0]}
        found = {}
        for key, since in self.since.items():
            allowed = max(SHORTEST_SECONDS * SECOND_NS, _TIMES_USUAL * self._usual[key])
            if self._calendars[key] in closed:
                self.since[key] = now
            elif now - since > min(allowed, _LONGEST):
                found[key] = since
                self.heard(key[0], [key[1]], now)
        return found
