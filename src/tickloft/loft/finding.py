"""Verbs that find instruments: by their names, and by their last prices."""

from __future__ import annotations

from collections.abc import Sequence

import tickloft
from tickloft.loft.base import Verbs, listed, retried_after_prune
from tickloft.loft.reading import Adjust, Hours
from tickloft.read.frames import Frame
from tickloft.read.selection import Symbols
from tickloft.store.versions import AsOf


def distinct(names: str | Sequence[str]) -> list[str]:
    return list(dict.fromkeys(listed(names)))


class Finding(Verbs[Frame]):
    @retried_after_prune
    def search(self, text: str = "", *, market: str | None = None, tag: str | None = None) -> Frame:
        """The instruments whose symbol, name, ISIN or former ticker holds every word, best first.

        Continuous futures are among them.

        Args:
            text: Words of a symbol, name or ISIN. Case, accents and punctuation do not matter.
            market: Only this exchange, or this calendar of instruments without one.
            tag: Only those with this tag, in any case.

        Example:
            >>> loft.search("rocket")
        """
        from tickloft.views.futures import with_offered
        from tickloft.views.search import search

        return self._shown(search(with_offered(self._store.state(), text), text, market, tag))

    @retried_after_prune
    def latest(
        self,
        symbols: Symbols,
        *,
        adjust: Adjust = "splits",
        hours: Hours | None = None,
        as_of: AsOf | None = None,
    ) -> Frame:
        """Each symbol's last daily bar, and its change from the close of the day `previous`.

        `status` is "delisted", "expired", or "stale" if others of its market have later prices.
        `hours` says which trades a day holds, if it is derived from intraday bars. `contract` is
        the one that a continuous future holds. None as `symbols` means all of them.

        Args:
            symbols: One ticker or several.
            adjust: What the bar, and its change, are adjusted for.
            hours: The `regular` session or `all` hours, for days that are derived.
            others: As for `bars`.

        Example:
            >>> loft.latest(["FAKE", "MOCK"])
        """
        from tickloft.views.latest import latest_days
        from tickloft.views.pacing import for_all_pages

        chosen, name = self._select(symbols, None, None, as_of), f"latest {adjust} {hours}"
        rows = for_all_pages(chosen, name, lambda some: latest_days(some, adjust, hours))
        return self._shown(rows)

    @retried_after_prune
    def screen(
        self,
        where: str | Sequence[str] = (),
        *,
        features: str | Sequence[str] = (),
        sort: str = "symbol",
        text: str = "",
        market: str | None = None,
        tag: str | None = None,
        sector: str | None = None,
        index: str | None = None,
        as_of: AsOf | None = None,
    ) -> tickloft.Screen[Frame]:
        """The instruments that meet conditions on their last day, in `frame`.

        Each row has the last close, returns in percent, traded value and sparkline, as of the
        instrument's own last day, `time`. All but the close are adjusted. `notes` names those
        that could not be judged.

        Args:
            where: Conditions such as `rsi(14) < 30`, all of which must hold.
            features: Specs, each of which adds a column. Ranks are among the instruments that pass
                the filters, whatever the conditions keep.
            sort: A column, after a minus to descend. Stale, delisted and expired rows come last,
                unless it holds text or days.
            sector: Only this sector.
            index: Only its members, as of the last day that most of them have.
            others: As for `search` and `bars`.

        Example:
            >>> loft.screen("close > sma(50)", features="rsi(14)", sort="-rsi(14)").frame
        """
        from tickloft.views.futures import with_one_for_each_root
        from tickloft.views.market import in_order, market_rows

        stored = self._select(None, None, None, as_of)
        everything = stored._replace(state=with_one_for_each_root(stored.state, stored.cache))
        found = market_rows(everything, text, market, tag, sector, index)
        if features or where:
            from tickloft.research.screen import screened

            found = screened(found, everything, distinct(features), distinct(where))
        return tickloft.Screen(self._shown(in_order(found.frame, sort)), found.among, found.notes)
