"""Features as lines on the dashboard's chart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tickloft.errors import UsageError
from tickloft.market.actions import price_columns
from tickloft.market.spans import Span
from tickloft.read.selection import Selection
from tickloft.research.display import is_overlay
from tickloft.research.features.series_reader import BarRequest, estimate_rows
from tickloft.research.features.table import compute_features
from tickloft.research.formulas.specs import parse_features
from tickloft.research.formulas.units import VOLUME, degrees_of
from tickloft.research.screen import compares
from tickloft.views.chart import Chart

_MOST_COMPARED_ROWS = 20_000_000  # for one line of a chart


def with_chart_features(
    chart: Chart, selection: Selection, specs: Sequence[str], adjust: str, hours: str | None
) -> Chart:
    """The chart with its first symbol's features. A feature that is refused becomes a note."""
    lead = chart.symbols[0]
    if (own := chart.of(lead)).is_empty():
        return chart
    # With no end, the features come in the same units as the bars.
    onward = selection._replace(symbols=[lead], span=Span.parse(own["time"][0], None))
    bars = BarRequest(onward, chart.interval, adjust, hours)
    for spec in dict.fromkeys(specs):
        try:
            trees = parse_features(spec)
            read = _of_every_symbol(bars, spec) if compares(trees[spec]) else bars
            values = compute_features(read, trees, "end").filter(symbol=pl.lit(lead))
        except UsageError as error:
            chart = replace(chart, notes=[*chart.notes, error.message])
            continue
        chart = chart.with_features(values)
        pane = "volume" if degrees_of(trees[spec], price_columns(True)) == VOLUME else "own"
        if is_overlay(trees[spec], chart.features[spec], own["close"]):
            pane = "price"
        chart = replace(chart, panes={**chart.panes, spec: pane})
    return chart


def _of_every_symbol(bars: BarRequest, spec: str) -> BarRequest:
    everyone = bars._replace(selection=bars.selection._replace(symbols=None))
    if estimate_rows(everyone) > _MOST_COMPARED_ROWS:
        raise UsageError(
            f"{spec} compares all symbols, which have too many bars from here on; show a more "
            "recent range, or add it as a column of the market"
        )
    return everyone
