"""The unit of a write: inputs of one shape that are staged, checked and applied together."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from tickloft.market.schema import Shape
from tickloft.sources.feed import SOURCE
from tickloft.write.checks import Labels
from tickloft.write.spool import Rows
from tickloft.write.staging import Write


@dataclass(frozen=True)
class Unit:
    """No two of its inputs overlap in time within an instrument. `symbol` columns hold keys."""

    shape: Shape
    write: Write
    labels: Labels
    spans: pl.DataFrame  # SOURCE, symbol, first, last
    rows: Rows | None = None  # None if there are none, or if a worker has staged them
    actions: pl.DataFrame | None = None
    instruments: pl.DataFrame | None = None
    # The inputs that have columns for actions, even empty ones, and so show that there were none.
    lists_actions: frozenset[int] = frozenset()
    makes_bars: bool = True
    # Bars: the sorted keys whose whole series these rows replace.
    replacing: list[str] = field(default_factory=list)
    # The keys that earlier units of the same import wrote to this table.
    continued: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    # Ticks: a replace has emptied these spans, so what they hold now came with this import.
    cleared: bool = False

    @property
    def replaces_ticks(self) -> bool:
        return self.write.options.replace and not self.cleared

    @cached_property
    def claims(self) -> pl.DataFrame:
        """SOURCE and symbol of every instrument mentioned, with the facts that are stated of it."""
        claims = self.spans.select(SOURCE, "symbol")
        if self.actions is not None:
            claims = pl.concat([claims, self.actions.select(SOURCE, "symbol").unique()])
        if self.instruments is not None:
            claims = pl.concat([claims, self.instruments], how="diagonal")
            claims = claims.sort(SOURCE, maintain_order=True)
        if self.labels.calendar:
            claims = claims.with_columns(calendar=pl.lit(self.labels.calendar))
        return claims
