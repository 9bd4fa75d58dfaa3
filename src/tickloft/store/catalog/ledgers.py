"""The tables in which the store notes what was written, imported and synced."""

from __future__ import annotations

import polars as pl

from tickloft.store.catalog.declaration import TEXT, SmallTable

# Which days of each series were asked of a vendor, and how that went.
COVERAGE = SmallTable(
    "coverage",
    {
        **dict.fromkeys(["instrument", "dataset"], TEXT),
        **dict.fromkeys(["start", "end"], pl.Date()),
        **dict.fromkeys(["vendor", "state", "detail"], TEXT),
        "edition": pl.Int32(),
    },
    bookkeeping=True,
)

# When each recorder listened to a series and, in rows with a `reason`, what it missed meanwhile.
RECORDINGS = SmallTable(
    "recordings",
    {
        **dict.fromkeys(["instrument", "stored_in", "recorder", "reason"], TEXT),
        # `seen` is the last time, by the machine's clock, at which the feed was known to be alive.
        **dict.fromkeys(["start", "end", "seen"], pl.Datetime("ns", "UTC")),
        "first_id": pl.Int64(),  # of the trades that a gap lacks, where a venue counts them
    },
    bookkeeping=True,
)

TABLES = (
    # One row for each instrument and table. `columns` lists the series' non-standard columns.
    SmallTable(
        "series",
        {
            **dict.fromkeys(["instrument", "stored_in", "basis", "vendor", "conditions"], TEXT),
            "columns": pl.List(pl.String),
            "from_ticks": pl.Boolean(),  # on minute bars: each of their days has a daily bar too
            "has_holes": pl.Boolean(),  # on minute bars: some were deleted, and their ticks kept
            "restamped": TEXT,  # which kind of input had its stamps moved to fit the calendar
            "adjusted_to": pl.Date(),  # the day up to which adjusted prices hold actions
            "adjusted_by": TEXT,  # how that is known: "day", "sync", or an answer that is kept
            "lists_actions": pl.Boolean(),  # whether all adjusted bars came with their actions
            "split_steps_to": pl.Date(),  # see `lookups.adjusted.split_steps_to`
        },
        key=("instrument", "stored_in"),
        bookkeeping=True,
    ),
    # The days of tick archives that are stored, so that a rerun skips them.
    SmallTable(
        "imports",
        {"fingerprint": TEXT, "source": TEXT, "day": pl.Date(), "rows": pl.Int64()},
        key=("fingerprint",),
        bookkeeping=True,
    ),
    # Actions that a download up to the day `until` no longer listed. No older one brings them back.
    SmallTable(
        "withdrawn_actions",
        {"instrument": TEXT, "ex_date": pl.Date(), "kind": TEXT, "until": pl.Date()},
        key=("instrument", "ex_date", "kind"),
        bookkeeping=True,
    ),
    COVERAGE,
    RECORDINGS,
    SmallTable("answers", key=("header", "symbol", "option"), bookkeeping=True),
    SmallTable("watermarks", key=("source", "column", "options"), bookkeeping=True),
)
