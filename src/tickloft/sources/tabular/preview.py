"""Tells how inputs were understood, without storing them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from tickloft.errors import InputError
from tickloft.market.schema import Basis
from tickloft.sources.feed import LINE, SOURCE, Failure, Feed
from tickloft.sources.tabular.convert import TableConversion
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.reader import read_apart

_ROWS_SHOWN = 5


@dataclass(frozen=True)
class Preview:
    """How an import would understand one input."""

    name: str
    layout: str
    table: str
    interval: str | None
    symbols: list[str]
    basis: Basis | None
    calendar: str | None
    rows: int
    skipped: int
    actions: int
    notes: list[str]
    first_rows: pl.DataFrame
    # The stored name or role -> the input's name for it.
    columns: dict[str, str] = field(default_factory=dict)
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    zone: str | None = None  # None if the stamps need none


def preview_files(paths: Sequence[Path], options: ReadOptions) -> Iterator[Preview | Failure]:
    """Read each input to its end, as an import would."""
    for reading in read_apart(paths, options):
        if isinstance(reading, Failure):
            yield reading
            continue
        try:
            yield preview_reading(reading)
        except InputError as error:
            yield Failure(reading.table.names[0], error)


def preview_feed(feed: Feed, layout: str) -> Preview:
    first_rows, rows = pl.DataFrame(schema=feed.shape.schema), 0
    symbols: dict[str, None] = {}
    for chunk in feed.chunks:
        if not rows:
            first_rows = chunk.head(_ROWS_SHOWN).drop(SOURCE, LINE, strict=False)
        rows += chunk.height
        symbols |= dict.fromkeys(chunk["symbol"].unique(maintain_order=True))
    return Preview(
        name=feed.names[0],
        layout=layout,
        table=feed.shape.table,
        interval=str(feed.shape.interval) if feed.shape.interval else None,
        symbols=list(symbols),
        basis=feed.basis,
        calendar=feed.calendar,
        rows=rows,
        skipped=sum(feed.skipped.values()),
        actions=0 if feed.actions is None else feed.actions.height,
        notes=feed.notes,
        first_rows=first_rows,
    )


def preview_reading(reading: TableConversion) -> Preview:
    table, plan = reading.table, reading.plan
    preview = preview_feed(reading.feed, table.layout.name)
    if plan is None:
        return preview
    places = sorted({**plan.roles, **plan.extras}.items(), key=lambda place: place[1])
    return replace(
        preview,
        columns={name: table.header[at] for name, at in places},
        separator=table.separator if table.unit == "line" else None,
        decimal=plan.mark if table.separator else None,
        date_format=plan.date_format,
        zone=", ".join(sorted(reading.timeline.zones_used)) or None,
    )
