"""Moves from one bar to the next that are too large to take on trust."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickloft.audit.details import price
from tickloft.audit.findings import JUMP, SPIKE, UNIT_ERROR, WEIGHT
from tickloft.market.intervals import DAY
from tickloft.market.schema import Shape

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]

UNIT_RANGE = (70, 140)  # a hundredfold, give or take a bad day
SMALLEST_JUMP = 1.4  # just under the step of a three-for-two split
_JUMP_IN_WEEKS = 1.9
_UNDONE_WITHIN = 1.2  # a jump is undone if the price returns to within this factor


def unexplained(
    now: Mapping[str, Floats],
    before: Mapping[str, Floats],
    split: Floats,
    dividend: Floats,
    shape: Shape,
) -> Flags:
    """Which bars jump, once the actions since the bar before are allowed for."""
    limit = _JUMP_IN_WEEKS if shape.dated and shape.interval != DAY else SMALLEST_JUMP

    def far(after: Floats, earlier: Floats) -> Flags:
        return (after > earlier * limit) | (after * limit < earlier)

    level, earlier = now["level"], before["level"]
    # A ratio means nothing where prices are negative, as a spread's may be.
    jumps = (earlier > 0) & (level >= 0) & far(level * split, earlier)
    jumps &= far((level + dividend) * split, earlier)
    if "adj_close" in now:
        adjusted, was = now["adj_close"], before["adj_close"]
        jumps &= ~((split == 1) & (adjusted > 0) & (was > 0)) | far(adjusted, was)
    return jumps


def described(jumps: pl.DataFrame, time_before: pl.Expr, shape: Shape) -> pl.DataFrame:
    """Findings from jumps that are sorted by series and time.

    A jump and the jump that undoes it make one finding.
    """
    ratio = pl.col("level") * pl.col("split") / pl.col("before")
    hundredfold = pl.max_horizontal(ratio, 1 / ratio).is_between(*UNIT_RANGE)
    jumps = jumps.with_columns(ratio=ratio, unit=hundredfold)
    lane, nth, unit, ratio = (pl.col(name) for name in ("lane", "nth", "unit", "ratio"))
    undone = (lane == lane.shift(-1)) & (
        (unit & unit.shift(-1) & ((ratio > 1) != (ratio.shift(-1) > 1)))
        | (
            (nth + 1 == nth.shift(-1))
            & (ratio * ratio.shift(-1)).is_between(1 / _UNDONE_WITHIN, _UNDONE_WITHIN)
        )
    )
    # Where prices go back and forth, every other jump is the way back.
    undone = undone.fill_null(False)
    opens = undone & (pl.int_range(pl.len()).over(undone.rle_id()) % 2 == 0)
    jumps = jumps.with_columns(
        opens=opens,
        end=pl.when(opens).then(pl.col("time_before").shift(-1)).otherwise("time"),
        bars=pl.when(opens).then(nth.shift(-1) - nth).otherwise(1),
        after=pl.col("level").shift(-1),
    ).filter(~pl.col("opens").shift(fill_value=False))

    percent = ((ratio - 1) * 100).round().cast(pl.Int64, strict=False).cast(pl.String)
    long_ago = (pl.col("time") - pl.col("time_before")) * shape.unit_ns > 40 * 86_400e9
    detail = pl.concat_str(
        price("before"),
        pl.when(long_ago).then(" on " + time_before),
        " to " + price("level"),
        pl.when(~unit).then(
            pl.when(ratio > 1).then(pl.lit(" (+")).otherwise(pl.lit(" (")) + percent + "%)"
        ),
        pl.when(pl.col("split") != 1).then(" after allowing for a split of " + price("split")),
        pl.when("opens").then(", then back to " + price("after")),
        pl.when(unit).then(pl.lit("; a mix of units, such as pence and pounds?")),
        ignore_nulls=True,
    )
    kind = pl.when(unit).then(pl.lit(UNIT_ERROR)).when("opens").then(pl.lit(SPIKE))
    return jumps.with_columns(
        ratio.log().abs().alias(WEIGHT), kind=kind.otherwise(pl.lit(JUMP)), detail=detail
    )
