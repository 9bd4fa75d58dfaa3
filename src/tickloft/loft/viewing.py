"""Verbs behind the dashboard."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import Any

import polars as pl

import tickloft
from tickloft.errors import UsageError
from tickloft.loft.base import retried_after_prune
from tickloft.loft.finding import Finding, distinct
from tickloft.loft.reading import Adjust, Hours
from tickloft.market.intervals import Interval
from tickloft.market.spans import Moment
from tickloft.read.frames import Frame
from tickloft.read.selection import Symbols
from tickloft.store.store import MARKER
from tickloft.store.versions import AsOf

Held = (
    tuple[str, float] | tuple[str, float, str | None] | tuple[str, float, str | None, date | None]
)


class Viewing(Finding[Frame]):
    def exists(self) -> bool:
        """Whether a write has created the store yet.

        Example:
            >>> loft.exists()
        """
        return self._store.folder.exists(MARKER)

    @retried_after_prune
    def facets(self) -> dict[str, list[str]]:
        """The `markets`, `tags`, `sectors` and `indexes` that `market` can be narrowed to.

        Example:
            >>> loft.facets()["tags"]
        """
        from tickloft.views.search import facets

        return facets(self._store.state())

    @retried_after_prune
    def identify(self, symbols: str | Sequence[str]) -> Frame:
        """A row for each ticker `asked`, with its `symbol` and permanent name, `instrument`.

        That name is never given to another company, even after a delete. An unknown ticker has
        an `error` instead and, if it was renamed, what it is called `now`.

        Args:
            symbols: One ticker, or several.

        Example:
            >>> loft.identify(["FAKE", "NOPE"])
        """
        from tickloft.views.search import identify

        return self._shown(identify(self._select(None, None, None, None), distinct(symbols)))

    @retried_after_prune
    def market(
        self,
        text: str = "",
        *,
        market: str | None = None,
        tag: str | None = None,
        sector: str | None = None,
        index: str | None = None,
        features: str | Sequence[str] = (),
        as_of: AsOf | None = None,
    ) -> Frame:
        """The rows of `screen` without conditions.

        Args:
            others: As for `screen`.

        Example:
            >>> loft.market(tag="Large cap", features="rsi(14)")
        """
        return self.screen(
            features=features,
            text=text,
            market=market,
            tag=tag,
            sector=sector,
            index=index,
            as_of=as_of,
        ).frame

    @retried_after_prune
    def portfolio(
        self,
        holdings: Sequence[Held],
        *,
        currency: str | None = None,
        last: str | None = None,
        as_of: AsOf | None = None,
    ) -> tickloft.Portfolio[Frame]:
        """The worth of each holding at its last close, their `total`, and its daily `history`.

        Args:
            holdings: Each is an `instrument`, as `identify` gives it, and a number of shares.
                A third item states the currency of prices that have none in the store. A fourth
                is the day on which the shares were counted, so that later splits multiply them.
            currency: That of the total. By default, the one that most holdings are in.
            last: How much `history` to give, such as `6mo`, `5y` or `ytd`. Its `change_percent`
                counts from the close before. By default, all.
            others: As for `bars`.

        Example:
            >>> loft.portfolio([("FAKE", 10), ("MOCK", 25)]).total
        """
        from tickloft.views.portfolio import Holding, value_portfolio

        held = [Holding(*one) for one in holdings]
        found = value_portfolio(self._select(None, None, None, as_of), held, currency, last)
        shown: dict[str, Any] = {
            name: self._shown(value) if isinstance(value, pl.DataFrame) else value
            for name, value in vars(found).items()
        }
        return tickloft.Portfolio(**shown)

    @retried_after_prune
    def chart(
        self,
        symbols: str | Sequence[str],
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        last: str | None = None,
        interval: str = "auto",
        adjust: Adjust = "all",
        hours: Hours | None = None,
        features: Sequence[str] = (),
        points: int = 500,
        count: int | None = None,
        prefer: str | None = None,
        as_of: AsOf | None = None,
    ) -> tickloft.Chart:
        """Bars for drawing, in the finest interval that fits.

        Of several symbols, one that cannot be read is left out, with its reason in `faults`.

        Args:
            symbols: One ticker, or several. Dates are trading days of the first one's calendar.
            last: `1d`, `6mo`, `5y` or `ytd`, counted back from the end in place of `start`.
            interval: `auto`, or one to keep to.
            adjust: As for `bars`, but up to the newest bar whatever `end` is.
            features: Specs, which are worked out for the first symbol.
            points: The most bars in view.
            count: Show just so many bars up to `end`, of `interval` or `prefer`.
            prefer: With `count`, the interval that `auto` takes if it is stored for the span.
            others: As for `bars`.

        Example:
            >>> loft.chart("FAKE", last="6mo").bars
        """
        from tickloft.views.chart import ChartQuery, read_chart

        ordered = distinct(symbols)
        if not ordered or points < 10:
            raise UsageError("a chart needs a symbol, and at least 10 points")
        selection = self._select(ordered, start, end, as_of)

        def read(some: Sequence[str]) -> tickloft.Chart:
            query = ChartQuery(selection, some, adjust, hours)
            return query.read(last, interval, points, count, prefer)

        chart = read_chart(ordered, read)
        if not features or chart.bars.is_empty():
            return chart
        from tickloft.research.features.on_views import with_chart_features

        return with_chart_features(chart, selection, distinct(features), adjust, hours)

    @retried_after_prune
    def applied(
        self,
        symbol: str,
        *,
        interval: str = "1d",
        adjust: Adjust = "all",
        hours: Hours | None = None,
    ) -> str:
        """In words, what `bars` does to a symbol's whole history with these options.

        Args:
            symbol: One ticker.
            others: As for `bars`.

        Example:
            >>> loft.applied("FAKE")
        """
        from tickloft.views.labels import describe_read

        selection = self._select([symbol], None, None, None)
        return describe_read(selection, Interval.parse(interval), adjust, hours)

    @retried_after_prune
    def coverage(self, symbols: Symbols) -> Frame:
        """Each symbol's first and last day, and its missing sessions and bars, worst first.

        Args:
            symbols: One ticker or several. None means all.

        Example:
            >>> loft.coverage(["FAKE", "MOCK"])
        """
        from tickloft.views.health import coverage_map

        return self._shown(coverage_map(self._select(symbols, None, None, None)))

    def sizes(self) -> Frame:
        """Each table of bars, ticks or quotes: its series, rows, bytes, and first and last day.

        Example:
            >>> loft.sizes()
        """
        from tickloft.views.health import table_sizes

        return self._shown(table_sizes(self._store.state()))

    def activity(self) -> list[tickloft.Activity]:
        """The imports and syncs that are running now, in any process.

        Example:
            >>> [job.label for job in loft.activity()]
        """
        from tickloft.store.notes.activity import running

        return running(self._store.folder)

    def failed_imports(self) -> Frame:
        """Time, source, name and reason for each failed input of the last 20 imports that had any.

        Example:
            >>> loft.failed_imports()
        """
        from tickloft.store.notes.failed_imports import failed_imports

        return self._shown(failed_imports(self._store.folder))
