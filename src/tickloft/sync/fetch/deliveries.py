"""What fetching threads hand to the one that commits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from tickloft.errors import VendorError
from tickloft.market.schema import Basis, Shape
from tickloft.sources.vendors.base import Doubt, LastTrade, Vendor
from tickloft.sources.vendors.refusals import OutsidePlanError, StoppedError
from tickloft.sync.plan.coverage import FAILED, OUTSIDE_PLAN, Days, Mark


@dataclass(frozen=True)
class RowKind:
    """What rows must share to be written together."""

    shape: Shape
    basis: Basis | None
    calendar: str | None
    conditions: str | None = None


@dataclass(frozen=True)
class Delivery:
    """Something to store about `name`: a symbol, or a whole data set such as rates."""

    name: str
    dataset: str
    kind: RowKind | None = None
    rows: pl.DataFrame | None = None  # bars or ticks if `kind` is set, else rows of `dataset`
    actions: pl.DataFrame | None = None
    action_days: Days | None = None  # the days for which `actions` is complete
    mark: Mark | None = None
    error: VendorError | None = None
    note: str | None = None
    facts: Mapping[str, str] = field(default_factory=dict)  # columns of `instruments`
    replaces: Days | None = None  # days whose stored rows are dropped first
    doubts: tuple[Doubt, ...] = ()
    mends: tuple[str, ...] = ()  # how the rows or actions differ from what was sent
    last_trade: LastTrade | None = None
    of_symbol: bool = True  # whether `name` is a symbol

    @property
    def size(self) -> int:
        return 0 if self.rows is None else self.rows.height


Task = Iterable[Delivery]  # lazy, so that its requests are sent by the thread that takes it


def joined(deliveries: Sequence[Delivery]) -> Delivery | None:
    """A series' deliveries, given newest first, as one download. None if they have no rows."""
    if not (found := [one for one in reversed(deliveries) if one.size]):
        return None
    actions = [one.actions for one in found if one.actions is not None]
    days = [day for one in found for day in one.action_days or ()]
    return replace(
        found[-1],
        rows=pl.concat(one.rows for one in found if one.rows is not None),
        actions=pl.concat(actions) if actions else None,
        action_days=(min(days), max(days)) if days else None,
    )


def failure(vendor: Vendor, name: str, dataset: str, days: Days, error: VendorError) -> Delivery:
    """A delivery that reports an error, and marks these days as not fetched."""
    state = OUTSIDE_PLAN if isinstance(error, OutsidePlanError) else FAILED
    mark = Mark(*days, vendor.name, state, str(error)) if days[0] <= days[1] else None
    return Delivery(name, dataset, mark=mark, error=error)


def reporting(names: Sequence[str], what: str, task: Task) -> Iterator[Delivery]:
    """The task, with a vendor's error turned into a failure of `names`, so other tasks go on."""
    try:
        yield from task
    except StoppedError:
        raise
    except VendorError as error:
        for name in names:
            yield Delivery(name, what, error=error.reworded(f"{what}: {error.message}"))
