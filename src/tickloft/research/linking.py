"""Linking each bar's units to those of the bars before it, by the adjuster's steps.

An adjusted read scales the past by all that follows. Features go the other way, forwards from the
first bar, so that a later action leaves earlier values the same to the last bit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import Integers, run_starts
from tickloft.market.calendars import Calendar
from tickloft.market.schema import Shape
from tickloft.research.evaluation import Batch, Links
from tickloft.research.trees import Floats


class Steps:
    """The frame of `applied_steps`, indexed by symbol."""

    def __init__(self, steps: pl.DataFrame, shape: Shape, days: Calendar) -> None:
        steps = steps.sort("symbol", maintain_order=True)
        starts = run_starts(steps["symbol"]).tolist()
        spans = map(slice, starts, [*starts[1:], len(steps)])
        self.of = dict(zip(steps["symbol"].gather(starts).to_list(), spans, strict=True))
        self.price, self.volume, self.add, self.paid = (
            steps[name].to_numpy() for name in ("price", "volume", "add", "paid")
        )
        self.days, self.unit_ns = days, shape.unit_ns
        ex_dates = steps["ex_date"].to_physical().to_numpy().astype(np.int64)
        # The first stamp in the new units.
        if shape.dated and shape.interval:
            self.cuts = period_starts(ex_dates, shape.interval, 0, days)
        else:
            self.cuts = days.day_starts(ex_dates) // self.unit_ns
        self.pays_within_days = not shape.dated and bool(self.paid.any())


def link(batch: Batch, steps: Steps, closes: Callable[[], Floats], *, adjusted: bool) -> None:
    """Give the batch its links. If its bars came `adjusted`, put each into its own units."""
    owned = list(_owned(batch, steps))
    if not owned:
        return
    if adjusted:
        _undo(batch, steps, owned)
    batch.links = _links(batch, steps, owned, steps.price)
    if steps.pays_within_days:
        bars, price = _before_closes(batch, steps, owned, closes())
        if bars[batch.asked()].any():
            batch.early = bars, _links(batch, steps, owned, price)


# A symbol's bars in the batch, its steps, and the first bar that each step leaves alone.
_Owned = tuple[slice, slice, Integers]


def _owned(batch: Batch, steps: Steps) -> Iterator[_Owned]:
    bounds = batch.bounds.tolist()
    for symbol, start, stop in zip(batch.symbols, bounds, bounds[1:], strict=False):
        if own := steps.of.get(symbol):
            starts = batch.times[start:stop].searchsorted(steps.cuts[own])
            before = int(starts.searchsorted(0, "right"))  # these steps scale no bar
            if before < len(starts):
                yield slice(start, stop), slice(own.start + before, own.stop), starts[before:]


def _reach(bars: slice, starts: Integers) -> Integers:
    """How many bars lie before the first step, between each two, and after the last."""
    edges = np.concatenate([[0], starts, [bars.stop - bars.start]])
    return np.diff(edges)


def _links(batch: Batch, steps: Steps, owned: list[_Owned], price: Floats) -> Links:
    count = len(batch.times)
    links = Links(
        np.ones(count),
        np.ones(count) if "volume" in batch.columns else None,
        np.zeros(count) if any(steps.add[own].any() for _, own, _ in owned) else None,
    )
    for bars, own, starts in owned:
        reach, factors = _reach(bars, starts), 1 / _products(price[own])
        links.price[bars] = factors.repeat(reach)
        if links.volume is not None:
            links.volume[bars] = (1 / _products(steps.volume[own])).repeat(reach)
        if links.shift is not None:
            links.shift[bars] = -np.append(0, steps.add[own] * factors[1:]).cumsum().repeat(reach)
    return links


def _products(factors: Floats) -> Floats:
    return np.concatenate([[1.0], factors]).cumprod()


def _undo(batch: Batch, steps: Steps, owned: list[_Owned]) -> None:
    for bars, own, starts in owned:
        reach = _reach(bars, starts)
        price, volume = (_products(one[own][::-1])[::-1] for one in (steps.price, steps.volume))
        shift = np.append(steps.add[own] * price[1:], 0)[::-1].cumsum()[::-1]
        for name, values in batch.columns.items():
            if name in batch.prices:
                values[bars] = (values[bars] - shift.repeat(reach)) / price.repeat(reach)
            elif name == "volume":
                values[bars] /= volume.repeat(reach)


def _before_closes(
    batch: Batch, steps: Steps, owned: list[_Owned], closes: Floats
) -> tuple[np.ndarray, Floats]:
    """The bars of dividend days, and the steps as each such day's first close gives them.

    A dividend's factor rests on its day's last close, which that day's bars must not see.
    """
    early, price = np.zeros(len(closes), np.bool_), steps.price.copy()
    for bars, own, starts in owned:
        times, priced = batch.times[bars], np.flatnonzero(np.isfinite(closes[bars]))
        for at in np.flatnonzero(steps.paid[own]):
            step, later = own.start + at, priced[priced.searchsorted(starts[at]) :]
            stop, price[step] = len(times), 1.0
            if len(later):
                day = steps.days.day_of(int(times[later[0]]) * steps.unit_ns)
                stop = int(times.searchsorted(steps.days.day_start(day + 1) // steps.unit_ns))
                if (close := closes[bars][later[0]]) > 0:
                    price[step] = close / (close + steps.paid[step])
            early[bars][starts[at] : stop] = True
    return early, price
