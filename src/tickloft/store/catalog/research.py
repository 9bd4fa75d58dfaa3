"""The tables that research joins to prices."""

from __future__ import annotations

from tickloft.store.catalog.declaration import SmallTable

TABLES = (
    SmallTable(
        "statements",
        key=("instrument", "statement", "period", "period_end", "published"),
        dated_by="period_end",
    ),
    SmallTable("quote_snapshots", key=("instrument", "time"), dated_by="time"),
    SmallTable("rates", key=("time", "tenor"), dated_by="time"),
)
