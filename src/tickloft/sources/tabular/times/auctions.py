"""The bar that Asian vendors give the opening auction, among bars stamped at their end.

Its stamp is the open itself. Moved back like the others, it would fall before the session, and the
day would lose its open.
"""

from __future__ import annotations

import numpy as np
import polars as pl

from tickloft.market.calendars import Calendar
from tickloft.sources.tabular.columns.paired_rows import BAR, merge_pairs
from tickloft.sources.tabular.table import UTC

_TOTALS = ("volume", "trades")


def at_opens(ends: pl.Series, calendar: Calendar) -> pl.Series:
    """Which bars end as trading begins, and so can hold nothing but an auction."""
    instants = ends.to_numpy()
    return pl.Series(calendar.is_open(instants) & ~calendar.is_open(instants - 1))


def has_auction_bars(ends: pl.Series, calendar: Calendar, length: int) -> bool:
    """Whether some bars end at an open, and none has a bar of early trading before it."""
    if calendar.name in ("XNYS", "24/7"):  # New York's shares trade right up to the open
        return False
    opening = ends.filter(at_opens(ends, calendar))
    return len(opening) > 0 and not np.isin(opening - length, ends).any()


def fold_auctions(rows: pl.DataFrame, amounts: list[str]) -> tuple[pl.DataFrame, pl.Series]:
    """Merge each auction's bar into the bar after it. Also gives each merged row's `SOURCE`.

    `amounts` are the extra columns that are summed, such as turnover.
    """
    is_auction = pl.col(UTC) == pl.col("time").dt.epoch("ns")
    paired = (pl.len().over(BAR) == 2) & (is_auction.sum().over(BAR) == 1)
    rules: dict[str, pl.Expr] = {
        n: pl.when(pl.count(n) > 0).then(pl.sum(n)) for n in (*_TOTALS, *amounts)
    }
    if "volume" in rows:
        mean = (pl.col("vwap") * pl.col("volume")).sum() / pl.sum("volume")
        rules["vwap"] = pl.when(pl.count("vwap") == 2).then(mean).fill_nan(None)
    return merge_pairs(rows, paired, UTC, rules)
