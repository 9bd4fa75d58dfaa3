"""What a read of bars really applies, for features, checks, `explain` and the labels of charts."""

from __future__ import annotations

import polars as pl

from tickloft.market.intervals import Interval
from tickloft.market.schema import Shape
from tickloft.read.adjust.adjuster import read_days, route_steps
from tickloft.read.adjust.steps import KINDS, Actions, Steps
from tickloft.read.bars.reader import bar_query
from tickloft.read.bars.routes import routes_of
from tickloft.read.futures.continuous import continuous_among
from tickloft.read.futures.rolls import roll_steps
from tickloft.read.futures.spliced import calendar_of
from tickloft.read.selection import Selection

_NO_STEPS = pl.DataFrame(
    schema={"symbol": pl.String, "ex_date": pl.Date, "kind": pl.String}
    | dict.fromkeys(["price", "add", "volume", "paid"], pl.Float64)
)


def applied_steps(
    selection: Selection,
    interval: Interval,
    adjust: str = "all",
    hours: str | None = None,
    *,
    strict: bool = True,
) -> pl.DataFrame:
    """Symbol, ex_date and kind of each step that such a read applies, in order of ex-date.

    Bars before the trading day `ex_date` have their prices multiplied by `price`, then `add`
    added, and their volume multiplied by `volume`. `paid` is a dividend in the unit of the prices.
    Without `strict`, a split that the prices do not show is listed and is no error.
    """
    if adjust == "none":
        return _NO_STEPS
    shape, found = Shape.bars(interval), [_NO_STEPS]
    groups = routes_of(selection.state, interval, adjust, hours).select(selection.symbols)
    for route, symbols in groups.items():
        first, _, final = read_days(selection.span, shape, route.days)
        own = selection._replace(symbols=symbols)
        steps = route_steps(own, route, adjust, first, final, strict=strict)
        found.append(_listed(steps, Actions.of(selection.state).symbols))
    for name in continuous_among(selection.state, selection.symbols):
        first, _, final = read_days(selection.span, shape, calendar_of(selection, name))
        steps = roll_steps(selection, name, adjust, first, final, bar_query)
        found.append(_listed(steps, Actions.of(selection.state).symbols))
    return pl.concat(found).sort("ex_date", "symbol", "kind")


def _listed(steps: Steps, symbols: pl.Series) -> pl.DataFrame:
    columns = symbols.gather(steps.owners), steps.days, pl.Series(KINDS).gather(steps.kinds)
    named = zip(_NO_STEPS.columns, (*columns, *steps[3:]), strict=True)
    return pl.DataFrame(dict(named)).cast(_NO_STEPS.schema)
