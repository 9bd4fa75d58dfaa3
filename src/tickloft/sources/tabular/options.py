"""What a user may say about an input that the input does not say itself."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, ClassVar, Literal, get_args
from zoneinfo import ZoneInfo

from tickloft.errors import UsageError
from tickloft.market.intervals import Interval
from tickloft.market.schema import BAR_VALUES, CONTRACT, GREEKS, QUOTE_VALUES, TICK_VALUES, Basis
from tickloft.sources.answers import Answers
from tickloft.sources.tabular.times.stored import NOTHING_STORED, StoredFacts

Kind = Literal["bars", "ticks", "quotes"]

ADJUSTED = tuple(f"adj_{name}" for name in BAR_VALUES)
# The roles that `columns` can give a column. `clock` is a time of day beside a date.
ROLES = (
    *("time", "clock", "symbol", *BAR_VALUES, *TICK_VALUES, *QUOTE_VALUES, *ADJUSTED),
    *("vwap", "trades", "open_interest", "dividend", "split", "factor"),
    *("trade_id", "side", "running_volume", "conditions", "exchange", "currency", "isin", "name"),
    *("contract", *CONTRACT, "iv", "iv_percent", *GREEKS, "underlying_price", "snapshot"),
)


@dataclass(frozen=True)
class ReadOptions:
    """Everything is optional, and whatever is given wins over what a file implies.

    The repr is part of the fingerprint by which a rerun skips an archive's finished days, so new
    fields must stay out of it.
    """

    symbol: str | None = None
    interval: str | None = None
    # For clock times that carry no offset: an IANA name, an offset such as -05:00, or both.
    tz: str | None = None
    calendar: str | None = None
    basis: Basis | None = None
    # Role -> the input's name for it, or its position from 1 where there is no header.
    columns: Mapping[str, str | int] | None = None
    # A strftime pattern, or the unit of epoch numbers: s, ms, us or ns.
    date_format: str | None = None
    # Column -> text. Rows that hold anything else are skipped.
    where: Mapping[str, str] | None = None
    # Which end of a bar its stamp marks. Unless said, the start.
    stamped: Literal["start", "end"] | None = None
    skip_bad_rows: bool = False
    # The decimal mark, where the numbers do not show it.
    decimal: Literal[".", ","] | None = None
    # What to multiply prices by, for those written as scaled integers.
    price_scale: float | None = None
    # The encoding of text files, where it is guessed wrongly.
    encoding: str | None = None
    # The day of an input that names none: its rows have only times of day, or no stamps at all.
    on: str | date | None = field(default=None, repr=False)
    # The fields from here on are set by Tickloft, and not by users.
    answers: Answers = field(default_factory=Answers, compare=False, repr=False)
    # The answers that are kept for this file's series. What the file itself shows comes first.
    before: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    stored: StoredFacts = field(default=NOTHING_STORED, compare=False, repr=False)

    # Lets the sync settings be checked against these fields.
    __pydantic_config__: ClassVar = {"arbitrary_types_allowed": True}

    def __post_init__(self) -> None:
        if self.symbol is not None and not (isinstance(self.symbol, str) and self.symbol.strip()):
            raise UsageError(f"symbol must be text that is not empty, not {self.symbol!r}")
        if self.interval is not None:
            Interval.parse(self.interval)
        if self.tz is not None and not is_zone(zone_and_offset(self.tz)[0]):
            raise UsageError(
                f"time zone {self.tz!r} is not known; use a name such as America/New_York or UTC, "
                "or an offset such as -05:00"
            )
        _check_choice("basis", self.basis, get_args(Basis))
        _check_choice("stamped", self.stamped, ("start", "end"))
        _check_choice("decimal", self.decimal, (".", ","))
        for name, pairs in (("columns", self.columns), ("where", self.where)):
            if not isinstance(pairs, Mapping | None):
                raise UsageError(f"{name} must be a dict, not {pairs!r}")
        for role, column in (self.columns or {}).items():
            if not isinstance(column, str | int):
                raise UsageError(f"columns must give a name or a position for {role}: {column!r}")
            _check_choice("each key of columns", role, ROLES)
        if self.date_format not in (None, "s", "ms", "us", "ns"):
            _check_pattern(str(self.date_format))
        if self.encoding is not None:
            _check_encoding(self.encoding)
        if self.price_scale is not None and not 0 < self.price_scale < float("inf"):
            raise UsageError(f"price_scale must be above zero, not {self.price_scale!r}")
        if self.on is not None:
            _parse_day(self.on)

    @property
    def day(self) -> date | None:
        """The day that `on` gives."""
        return None if self.on is None else _parse_day(self.on)


def _parse_day(given: object) -> date:
    try:
        return given.date() if isinstance(given, datetime) else date.fromisoformat(str(given))
    except ValueError:
        raise UsageError(f"on must be a day such as 2025-06-17, not {given!r}") from None


def zone_and_offset(clock: str) -> tuple[str, int]:
    """The zone that a clock follows, and the seconds by which it is ahead of that.

    Many brokers' clocks are America/New_York+07:00, which is no country's zone.
    """
    match = re.fullmatch(r"(.*)([-+])([01][0-9]|2[0-3]):([0-5][0-9])", clock)
    if not match:
        return clock, 0
    zone, sign, hours, minutes = match.groups()
    return zone or "UTC", 3600 * int(sign + hours) + 60 * int(sign + minutes)


def is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True


def _check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        raise UsageError(
            f"encoding {name!r} is not known; use a name such as utf-8, cp1252, gbk or cp932"
        ) from None


def _check_pattern(pattern: str) -> None:
    whole_date = re.search("%(Ey|[YyFDsc+])", pattern)
    if not whole_date or bool(re.search("%-?[HIk]", pattern)) != bool(re.search("%-?M", pattern)):
        raise UsageError(
            f"date_format {pattern!r} is not understood; use a pattern such as %d/%m/%Y or "
            "%Y%m%d %H:%M, or one of s, ms, us and ns"
        )


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
