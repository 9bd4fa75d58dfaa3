"""Verbs behind the dashboard."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from tickloft.errors import UsageError
from tickloft.loft.base import Verbs, outlasting_prunes
from tickloft.loft.reading import Adjust, Hours
from tickloft.market.spans import Moment, Span
from tickloft.read.selection import Selection, Symbols
from tickloft.store.store import MARKER
from tickloft.store.versions import AsOf

if TYPE_CHECKING:
    from tickloft.store.activity import Activity
    from tickloft.views.chart import Chart


class Viewing(Verbs):
    def exists(self) -> bool:
        """Whether a write has created the store yet."""
        return self._store.folder.exists(MARKER)

    @outlasting_prunes
    def search(
        self, text: str = "", *, market: str | None = None, tag: str | None = None
    ) -> pl.DataFrame:
        """The instruments whose symbol, name or ISIN holds every word of `text`, best first."""
        from tickloft.views.search import search

        return search(self._store.state(), text, market, tag)

    @outlasting_prunes
    def facets(self) -> dict[str, list[str]]:
        """The `markets` and `tags` that `search` can be narrowed to."""
        from tickloft.views.search import facets

        return facets(self._store.state())

    @outlasting_prunes
    def latest(self, symbols: Symbols, *, as_of: AsOf | None = None) -> pl.DataFrame:
        """Each symbol's last daily bar, and its change from the close before, net of splits."""
        from tickloft.views.latest import latest_days

        return latest_days(self._select(symbols, None, None, as_of))

    @outlasting_prunes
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
        as_of: AsOf | None = None,
    ) -> Chart:
        """Bars for drawing: at most `points` in view, in the finest interval that fits.

        `last` (`1d`, `6mo`, `5y`, `ytd`) counts back from the end, in place of `start`. Prices
        are adjusted up to the newest bar, whatever `end` is. `features` are of the first symbol.
        """
        from tickloft.views.chart import ChartQuery
        from tickloft.views.warm import read_warm

        ordered = list(dict.fromkeys([symbols] if isinstance(symbols, str) else symbols))
        if not ordered or points < 10:
            raise UsageError("a chart needs a symbol, and at least 10 points")

        def read(selection: Selection) -> Chart:
            chart = ChartQuery(selection, ordered, adjust, hours).read(last, interval, points)
            if features and len(chart.bars):
                return _with_features(chart, selection, features, adjust, hours)
            return chart

        return read_warm(self._select(ordered, start, end, as_of), read)

    @outlasting_prunes
    def coverage(self, symbols: Symbols) -> pl.DataFrame:
        """Each symbol's first and last day, and its missing sessions, for drawing a map."""
        from tickloft.views.health import coverage_map

        return coverage_map(self._select(symbols, None, None, None))

    def sizes(self) -> pl.DataFrame:
        """Each table of bars, ticks or quotes: its series, rows, bytes, and first and last day."""
        from tickloft.views.health import table_sizes

        return table_sizes(self._store.state())

    def activity(self) -> list[Activity]:
        """The imports and syncs that are running now, in any process."""
        from tickloft.store.activity import running

        return running(self._store.folder)


def _with_features(
    chart: Chart, selection: Selection, specs: Sequence[str], adjust: str, hours: str | None
) -> Chart:
    from tickloft.research.features import compute_features
    from tickloft.research.series_reader import Bars
    from tickloft.research.specs import parse_features

    # With no end, the features come in the same units as the bars.
    onward = Span.parse(chart.bars.select(pl.min("time")).item(), None)
    lead = selection._replace(symbols=chart.symbols[:1], span=onward)
    bars = Bars(lead, chart.interval, adjust, hours)
    try:
        return chart.with_features(compute_features(bars, parse_features(specs), "end"))
    except UsageError as error:  # a mistyped feature should not take the prices away
        return replace(chart, notes=[*chart.notes, str(error)])
