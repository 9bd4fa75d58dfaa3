"""How a write treats what is already stored."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import tzinfo
from numbers import Real
from typing import Any, Literal

import numpy as np

from tickloft.errors import UsageError
from tickloft.market.calendars import get_calendar
from tickloft.report import printable
from tickloft.sources.tabular import ReadOptions

_TEXTS = ("symbol", "interval", "tz", "calendar", "basis", "date_format", "encoding")


@dataclass(frozen=True)
class WriteOptions:
    conditions: str | None = None  # a table's name or file; wins over what a source implies
    keep_ticks: bool = True
    replace: bool = False
    append: bool = False
    duplicates: Literal["error", "first", "last"] = "error"
    current_tickers: bool = False  # the rows are under today's tickers, whatever their dates
    fix: bool = False  # the bars are corrections, which later writes leave alone
    whole_stamps: bool = False  # the ticks of a stamp all come together, so none continue it

    def __post_init__(self) -> None:
        for option in fields(self):
            if isinstance(option.default, bool):
                _require_flag(option.name, getattr(self, option.name))
        if not isinstance(self.conditions, str | os.PathLike | None):
            raise UsageError(
                f"`conditions=` must be a table's name or file, not {self.conditions!r}"
            )
        if self.replace and self.append:
            raise UsageError("choose one of `replace=True` and `append=True`")
        if not isinstance(self.duplicates, str) or self.duplicates not in (
            "error",
            "first",
            "last",
        ):
            raise UsageError(f"`duplicates=` must be error, first or last, not {self.duplicates!r}")


def split_options(given: Mapping[str, Any]) -> tuple[ReadOptions, WriteOptions]:
    """The options for reading and for writing among a verb's arguments. None means the default."""
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(given.get("tz"), tzinfo):
        given["tz"] = str(given["tz"])  # a ZoneInfo spells its name
    for name in _TEXTS:
        if not isinstance(value := given.get(name, ""), str) or printable(value) != value:
            raise UsageError(f"`{name}=` must be text, not {value!r}")
    _require_flag("skip_bad_rows", given.get("skip_bad_rows", False))
    if isinstance(scale := given.get("price_scale", 1), bool) or not isinstance(scale, Real):
        raise UsageError(f"`price_scale=` must be a number, not {scale!r}")
    if "calendar" in given:
        get_calendar(given["calendar"])
    reads, writes = (
        {field.name: given[field.name] for field in fields(kind) if field.name in given}
        for kind in (ReadOptions, WriteOptions)
    )
    return ReadOptions(**reads), WriteOptions(**writes)


def _require_flag(name: str, value: object) -> None:
    # Text such as "false" would count as true.
    if not isinstance(value, bool | np.bool_):
        raise UsageError(f"`{name}=` must be True or False, not {value!r}")
