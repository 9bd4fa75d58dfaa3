"""Each symbol's last day, and how it moved."""

from __future__ import annotations

from typing import Any

import polars as pl

from tickloft.errors import UsageError
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY, MINUTE, Interval
from tickloft.market.schema import BAR_VALUES
from tickloft.market.spans import Bound, Span
from tickloft.read.bars import bar_query
from tickloft.read.extents import extents_of
from tickloft.read.selection import Selection
from tickloft.views.search import MARKET

_SCHEMA = {
    **dict.fromkeys(["symbol", "name", "market", "currency"], pl.String()),
    "time": pl.Date(),
    **dict.fromkeys([*BAR_VALUES, "change", "change_percent"], pl.Float64()),
    "note": pl.String(),
}


def latest_days(selection: Selection) -> pl.DataFrame:
    state = selection.state
    listed = state.instruments.frame.select("symbol", "name", MARKET, "currency", "calendar")
    if selection.symbols is not None:
        listed = listed.filter(pl.col("symbol").is_in(selection.symbols))
    rows = [
        facts | _latest(selection._replace(symbols=[facts["symbol"]]), facts["calendar"])
        for facts in listed.sort("symbol").to_dicts()
    ]
    return pl.DataFrame(rows, _SCHEMA)


def _latest(selection: Selection, calendar: str | None) -> dict[str, Any]:
    [symbol] = selection.symbols or []
    day_of = get_calendar(calendar or "24/7").day_of
    spans = {
        shape: [stamp if shape.dated else day_of(stamp * shape.unit_ns) for stamp in extent]
        for shape, extent in extents_of(selection.state, symbol).items()
    }
    if not spans:
        return {"note": f"{symbol} has no bars or ticks"}
    first, last = min(span[0] for span in spans.values()), max(span[1] for span in spans.values())
    try:
        bars, note = _last_two(selection, DAY, first, last), None
    except UsageError as error:
        # Days cannot be cut, but the last price is still known.
        newest = max(spans, key=lambda shape: spans[shape][1])
        bars, note = _last_two(selection, newest.interval or MINUTE, first, last), str(error)
        return {"close": bars[-1]["close"] if bars else None, "note": note}
    if not bars:
        return {"note": f"{symbol} has no daily bars"}
    day = {name: bars[-1][name] for name in ("time", *BAR_VALUES)}
    if len(bars) == 2:
        before = bars[0]["close"]
        day["change"] = day["close"] - before
        day["change_percent"] = 100 * day["change"] / before if before > 0 else None
    return day


def _last_two(
    selection: Selection, interval: Interval, first: int, last: int
) -> list[dict[str, Any]]:
    """Adjusted for splits, so that a split does not show as a crash."""
    days = 10
    while True:
        recent = selection._replace(span=Span(Bound(max(last - days, first)), Bound(last)))
        bars = bar_query(recent, interval, "splits").read().drop_nulls("close")
        if len(bars) >= 2 or last - days <= first:
            return bars.tail(2).to_dicts()
        days *= 8
