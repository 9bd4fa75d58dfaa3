"""How a write treats what is already stored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import date, tzinfo
from typing import Any, Literal

from tickloft.errors import Answer, UsageError
from tickloft.market.calendars import get_calendar
from tickloft.sources.tabular import ReadOptions
from tickloft.write.settlements import Settlement, parse_settlements


@dataclass(frozen=True)
class WriteOptions:
    conditions: str | None = None  # a condition table's name or file; overrides the source's
    keep_ticks: bool = True
    replace: bool = False
    append: bool = False
    # The day up to which adjusted bars are adjusted. "last" means each input's own last bar.
    adjusted_to: date | Literal["last"] | None = None
    settle: tuple[Settlement, ...] = ()
    basis: str | None = None  # as the caller stated it, and not as a layout did
    duplicates: Literal["error", "first", "last"] = "error"
    current_tickers: bool = False  # the rows are under today's tickers, whatever their dates
    fix: bool = False  # the bars are corrections, which later writes leave alone
    whole_stamps: bool = False  # an input that has a stamp has all of that stamp's ticks
    synced: bool = False  # a sync fetches and withdraws actions itself, even on days without bars
    # The names of the inputs to store, as a report gives them. None means all.
    only: frozenset[str] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.replace and self.append:
            raise UsageError("choose one of `replace=True` and `append=True`")

    def allows(self, choice: Answer) -> bool:
        """Whether a choice's options can be added to these."""
        return not all(
            getattr(self, name) or name in choice.options for name in ("replace", "append")
        )


def split_options(given: Mapping[str, Any]) -> tuple[ReadOptions, WriteOptions]:
    """The options for reading and for writing among a verb's arguments. None means the default."""
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(given.get("tz"), tzinfo):
        given["tz"] = str(given["tz"])  # a ZoneInfo spells its name
    if "calendar" in given:
        get_calendar(given["calendar"])
    if given.get("adjusted_to", "last") != "last":
        given["adjusted_to"] = _day(given["adjusted_to"])
    given["settle"] = parse_settlements(given.get("settle", ()))
    if "only" in given:
        given["only"] = frozenset(given["only"])
    reads, writes = (
        {each.name: given[each.name] for each in fields(kind) if each.name in given}
        for kind in (ReadOptions, WriteOptions)
    )
    return ReadOptions(**reads), WriteOptions(**writes)


def _day(given: str | date) -> date:
    try:
        return date.fromisoformat(given if isinstance(given, str) else given.isoformat()[:10])
    except ValueError:
        raise UsageError(
            f'`adjusted_to=` must be a day such as 2024-03-08, or "last", not {given!r}'
        ) from None
