"""Whether two series of closes are of one instrument."""

from __future__ import annotations

from typing import TypeVar

import polars as pl

# How far two closes of one bar may lie apart, as a share of the first.
SAME_VENDOR = 0.001
OTHER_VENDOR = 0.01

Closes = TypeVar("Closes", pl.Series, pl.Expr)


def differ(ours: Closes, theirs: Closes, tolerance: float = SAME_VENDOR) -> Closes:
    """For each pair of closes, whether they disagree. Null where one is missing."""
    return (ours - theirs).abs() > ours.abs() * tolerance
