"""Staging a unit of supplied bars."""

from __future__ import annotations

import polars as pl

from tickloft.kernels.threads import Mapper
from tickloft.market.schema import Origin
from tickloft.store.state import State
from tickloft.write.bars import BarUpsert
from tickloft.write.checks import basis_conflicts
from tickloft.write.staging import Staged
from tickloft.write.stale import stale_conflicts
from tickloft.write.unit import Unit


def stage_bars(state: State, unit: Unit, mapper: Mapper) -> Staged:
    assert unit.rows is not None
    shape, write, basis = unit.shape, unit.write, unit.labels.basis
    origin = Origin.FIXED if write.options.fix else Origin.SUPPLIED
    upsert = BarUpsert(state, shape, unit.rows, write, origin, unit.replacing)
    staged = upsert.stage(mapper)
    if write.options.fix:
        return staged
    joining = unit.spans
    if unit.replacing:
        joining = joining.filter(~pl.col("symbol").is_in(unit.replacing))
    closes = upsert.shared_closes() if basis not in (None, "raw") else None
    staged.failures |= basis_conflicts(state, shape, joining, closes, write.names, basis)
    if basis in ("splits", "all") and not staged.failures:
        staged.failures |= stale_conflicts(
            state, shape, unit.rows, joining, unit.actions, write.names
        )
    return staged
