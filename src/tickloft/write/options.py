"""How a write treats what is already stored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tickloft.errors import UsageError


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
        if self.replace and self.append:
            raise UsageError("choose one of replace and append")
        if self.duplicates not in ("error", "first", "last"):
            raise UsageError(f"duplicates must be error, first or last, not {self.duplicates!r}")
