"""A user's frame or file of facts about instruments."""

from __future__ import annotations

from typing import Any

import polars as pl

from tickloft.errors import UsageError
from tickloft.market.calendars import get_calendar
from tickloft.sources.tabular import ReadOptions
from tickloft.sources.tabular.small_table import ColumnType, read_small_table

_TYPES: dict[str, ColumnType] = {
    **dict.fromkeys(["symbol", "name", "exchange", "currency", "type", "isin"], "text"),
    **dict.fromkeys(["sector", "industry", "calendar", "root"], "text"),
    **dict.fromkeys(["listed", "delisted", "expiry"], "date"),
    "multiplier": "number",
}
_SYNONYMS = {"expiry": ["expiration", "expiration_date", "expiry_date"]}


def read_instruments(
    source: Any, options: ReadOptions | None = None
) -> tuple[pl.DataFrame, list[str]]:
    """The known columns, typed, and the names of the others."""
    table = read_small_table(
        source, _TYPES, required=["symbol"], synonyms=_SYNONYMS, options=options
    )
    rows = table.rows.select(name for name in _TYPES if name in table.rows.columns)
    others = {name.lower(): table.rows[name] for name in table.rows.columns if name not in _TYPES}
    if (tags := others.pop("tags", None)) is not None:
        if not isinstance(tags.dtype, pl.List):
            table.refuse(tags.is_not_null() & tags.dtype.is_nested(), "tags must be text or a list")
            text = (tags.fill_nan(None) if tags.dtype.is_float() else tags).cast(pl.String)
            tags = text.replace("", None).str.split(",").list.eval(pl.element().str.strip_chars())
        rows = rows.with_columns(tags=tags.cast(pl.List(pl.String)))
    if "listed" in rows and "delisted" in rows:
        table.refuse(rows["listed"] > rows["delisted"], "listed is after delisted")
    if "multiplier" in rows:
        table.refuse(rows["multiplier"] <= 0, "the multiplier must be above zero")
    for calendar in rows["calendar"].drop_nulls().unique() if "calendar" in rows else ():
        try:
            name = get_calendar(calendar).name
        except UsageError as error:
            table.refuse(rows["calendar"] == calendar, str(error))
        rows = rows.with_columns(pl.col("calendar").replace(calendar, name))
    return rows, [name for name in others if name != "instrument"]
