"""Features of bars cut by trades, volume or dollars. Such a bar is stamped when it is complete."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tickloft.errors import UsageError
from tickloft.kernels.order import by_symbol
from tickloft.kernels.runs import Runs
from tickloft.market.bar_rules import ActivityRule
from tickloft.market.intervals import Interval
from tickloft.market.schema import TICKS, Shape
from tickloft.read.bars.queries import ruled_bars
from tickloft.read.selection import Query, Selection, StoredQuery
from tickloft.research.features.series_reader import BarRequest
from tickloft.research.formulas.trees import Across, Benchmark, Node, SessionClock, nodes_of

# Bars of one second are also built from ticks, so a read of them finds the actions that apply to
# the ticks.
_SECOND = Interval(1, "s")


class ActivityRequest(BarRequest):
    """The arguments of a read of bars by activity."""

    __slots__ = ()

    @property
    def shape(self) -> Shape:
        return TICKS

    def query(self, columns: Collection[str] | None = None) -> Query:
        assert self.rule
        return ruled_bars(self.selection, self.rule, self.adjust, self.hours, columns)

    def runs(self, columns: Collection[str]) -> list[Runs]:
        return [Runs.of(by_symbol(rows)) for rows in self.query(columns).batches()]

    def source_rows(self) -> tuple[int, int]:
        return StoredQuery(self.selection, TICKS).estimate_rows(), 0  # ticks tell no count of bars


def activity_request(
    selection: Selection, rule: ActivityRule, adjust: str, hours: str | None, trees: Iterable[Node]
) -> BarRequest:
    """The read of the bars that `rule` cuts, if these features can be computed on them."""
    if any(isinstance(one, Across | Benchmark | SessionClock) for one in nodes_of(trees)):
        raise UsageError(
            "ranks, benchmarks and session features need bars by time; pass an interval such as 5m"
        )
    return ActivityRequest(selection, _SECOND, adjust, hours, rule)
