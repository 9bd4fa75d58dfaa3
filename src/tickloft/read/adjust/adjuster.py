"""The one adjuster: scaling bars, as they are read, by the steps that follow them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tickloft.errors import Answer, Call, UsageError
from tickloft.kernels.adjust import cumulate, scale, shift
from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import Integers, stamps
from tickloft.market.actions import nearest_split, price_columns
from tickloft.market.calendars import Calendar, date_of
from tickloft.market.intervals import DAY
from tickloft.market.schema import Shape
from tickloft.market.spans import EARLIEST, LATEST, Span
from tickloft.read.adjust.factors import Factors
from tickloft.read.adjust.ratio_steps import RatioSteps
from tickloft.read.adjust.steps import Actions, Steps
from tickloft.read.bars.routes import Route
from tickloft.read.scan.projection import PLACE
from tickloft.read.selection import Selection
from tickloft.store.cache.folder import Cache
from tickloft.store.state import State, per_state

if TYPE_CHECKING:
    from tickloft.kernels.adjust import Floats

_EVERY_STEP = Answer("Adjust for every step, whatever its cause", {"adjust": "all"})
_NEAR_A_SPLIT = 0.001  # a step this close to a usual split is shown as one in the example


def stamp_days(low: int, high: int, shape: Shape, calendar: Calendar) -> tuple[int, int]:
    """The first and last trading day of the stamps [low, high)."""
    if shape.dated:
        return low, high - 1
    first = EARLIEST if low == EARLIEST else calendar.day_of(low * shape.unit_ns)
    return first, LATEST if high == LATEST else calendar.day_of((high - 1) * shape.unit_ns)


def read_days(span: Span, shape: Shape, calendar: Calendar) -> tuple[int, int, int]:
    """A read's first day, the last day asked for, and the last day of the bar that holds it.

    A week or month may run past the last day asked for. Its later days are put into the units of
    that day.
    """
    low, high = span.limits(shape, None if shape.dated else calendar)
    first, last = stamp_days(low, high, shape, calendar)
    if shape.dated and shape.interval and shape.interval != DAY and high != LATEST:
        return first, last, int(period_starts(np.array([last]), shape.interval, 1, calendar)[0]) - 1
    return first, last, last


@per_state
def _step_finders(state: State, cache: Cache, route: Route) -> tuple[Factors, RatioSteps]:
    return Factors(state, cache, route), RatioSteps(state, route)


def route_steps(
    selection: Selection,
    route: Route,
    adjust: str,
    first: int,
    last: int,
    *,
    strict: bool = True,
    choices: Sequence[Answer] = (),
) -> Steps:
    """The steps after day `first`, up to day `last`, that a route's stored prices lack.

    `choices` are the caller's ways past a step of `adj_close` that may be a split.
    """
    factors, ratios = _step_finders(selection.state, selection.cache, route)
    wanted = factors.actions.mask(selection.symbols)
    steps = factors.steps(wanted, first, last, adjust, strict=strict)
    if adjust != "splits":
        steps = steps.joined(ratios.steps(wanted, first, last))
    elif route.basis == "raw":
        _require_listed(factors.actions, ratios.steps(wanted, first, last, doubtful=True), choices)
        others = ratios.steps(wanted, first, last)
        steps = steps.joined(others.take(others.is_split))
    if adjust == "difference" and len(steps.days):
        raise UsageError(
            f"{factors.actions.symbols[int(steps.owners[0])]} has splits or dividends, and "
            "adjusting by difference is for the rolls of continuous futures",
            choices=[Answer("adjust for its splits and dividends", {"adjust": "all"})],
        )
    return steps


def _require_listed(actions: Actions, doubtful: Steps, choices: Sequence[Answer]) -> None:
    """Refuse to adjust for splits alone across a step of `adj_close` that may be one."""
    if not len(doubtful.days):
        return
    symbol, day = actions.symbols[int(doubtful.owners[0])], date_of(int(doubtful.days[0]))
    price = float(doubtful.price[0])
    split = nearest_split(1 / price, _NEAR_A_SPLIT) or round(1 / price, 2)
    step = (
        {"split": split} if abs(split * price - 1) <= _NEAR_A_SPLIT else {"factor": round(price, 6)}
    )
    raise UsageError(
        f"{symbol}'s `adj_close` has a step of {price:.4g} on {day}, and no stored action says "
        "whether that is a split. Store its action with `write_actions` or `fix`",
        example=Call({**step, "note": "from adj_close"}, "fix", (symbol, str(day))),
        choices=choices,
    )


class Scaler:
    """Puts bars into the units of `last_day`: applies earlier steps, and undoes later ones."""

    def __init__(
        self, actions: Actions, steps: Steps, calendar: Calendar, last_day: int, sampled: bool
    ) -> None:
        self.actions, self.steps = actions, steps
        self._calendar, self._last_day = calendar, last_day
        self._prices = price_columns(sampled)
        self._only: int | None = None  # the owner of all bars, where that is known

    @property
    def idle(self) -> bool:
        return not len(self.steps.days)

    def apply(self, bars: pl.DataFrame, shape: Shape) -> pl.DataFrame:
        """The bars may come in any order, and with any of their columns beside time and symbol."""
        if self.idle or bars.is_empty():
            return bars
        steps, owners, times = self.steps, self._owners(bars), stamps(bars)
        splits = steps.take(steps.is_split)
        price = volume = None
        if not set(self._prices).isdisjoint(bars.columns):
            price = self._combined(owners, times, shape, steps, steps.price)
        if len(splits.days) and "volume" in bars.columns:
            volume = self._combined(owners, times, shape, splits, splits.volume)
        adjusted = scale(bars, price, volume, self._prices)
        if steps.add.any():
            amounts = self._combined(owners, times, shape, steps, steps.add, np.add)
            adjusted = shift(adjusted, amounts, self._prices)
        if not shape.dated or shape.interval == DAY or not len(splits.days):
            return adjusted
        # A stored week or month with a split inside mixes two units in all but its close.
        inside = splits.take(self._cuts(splits.days, shape) != splits.days)
        cut = {"owner": inside.owners, "stamp": self._cuts(inside.days, shape)}
        keys = pl.DataFrame({"owner": owners, "stamp": times}).cast(pl.Int64)
        mixed = keys.to_struct().is_in(pl.DataFrame(cut).cast(pl.Int64).to_struct().implode())
        unknown = {*self._prices, "volume"}.intersection(bars.columns) - {"close"}
        return adjusted.with_columns(pl.when(~mixed).then(name).alias(name) for name in unknown)

    def _owners(self, bars: pl.DataFrame) -> Integers:
        if self._only is not None:
            return np.full(len(bars), self._only)
        if PLACE in bars.columns:
            return bars[PLACE].to_numpy()
        return self.actions.owners_of(bars["symbol"])

    def _cuts(self, days: Integers, shape: Shape) -> Integers:
        """For a step on each of these days, the first stamp that it does not scale."""
        days = days.astype(np.int64)
        if shape.dated and shape.interval:
            weeks = shape.interval != DAY
            return period_starts(days, shape.interval, 0, self._calendar) if weeks else days
        return self._calendar.day_starts(days) // shape.unit_ns

    def _combined(
        self,
        owners: Integers,
        times: Integers,
        shape: Shape,
        steps: Steps,
        values: Floats,
        combine: np.ufunc = np.multiply,
    ) -> Floats:
        """For each bar, the product or sum of the values of the steps between it and `last_day`."""
        cuts, count = self._cuts(steps.days, shape), len(self.actions.symbols) + 1
        due = int(steps.days.searchsorted(self._last_day, "right"))
        found = cumulate(
            owners, times, steps.owners[:due], cuts[:due], values[:due], count, combine
        )
        if due < len(cuts):  # later steps are undone by the same walk, with time reversed
            late = slice(len(cuts), due - 1 if due else None, -1)
            undone = cumulate(
                owners, -times, steps.owners[late], 1 - cuts[late], values[late], count, combine
            )
            found = found / undone if combine is np.multiply else found - undone
        return found


class Adjustment(Scaler):
    """The scaler for a read of one route's bars."""

    def __init__(self, selection: Selection, route: Route, adjust: str, shape: Shape) -> None:
        first_day, last_day, final_day = read_days(selection.span, shape, route.days)
        steps = route_steps(selection, route, adjust, first_day, final_day, choices=[_EVERY_STEP])
        super().__init__(Actions.of(selection.state), steps, route.days, last_day, route.sampled)
        if selection.symbols is not None and len(selection.symbols) == 1:
            self._only = self.actions.owner_of[selection.symbols[0]]
