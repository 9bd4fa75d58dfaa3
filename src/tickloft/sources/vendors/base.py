"""What a vendor provides. It only translates: pacing, paging and storing are done for it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from tickloft.market.calendars import Calendar
from tickloft.market.schema import Basis, Shape
from tickloft.sources.vendors import trading_days
from tickloft.sources.vendors.pacing import Pacer

CONCURRENCY = 24


@dataclass(frozen=True)
class Offer:
    """How a vendor serves one table of bars or ticks."""

    basis: Basis = "raw"
    days: int | None = None  # the most calendar days to ask for at once
    rows: int | None = None  # the most rows in one reply; only used for estimates
    with_actions: bool = False  # whether pages carry the splits and dividends of their days
    # Which rows a reply that is too long loses without saying so. None if it never does, or if
    # its pages give a token.
    drops: Literal["oldest", "newest"] | None = "oldest"
    symbols: int = 1  # how many one request may name
    since: date = date.min  # the vendor has nothing before this day
    history: int | None = None  # how many calendar days back it keeps
    delay: timedelta = timedelta()  # how old a bar must be before it may be asked for
    note: str | None = None  # what a user must know about these rows
    # Whether adjusted prices may mix pounds with pence, or lack a split. See `mending`.
    mixes_units: bool = False


@dataclass(frozen=True)
class Request:
    """The rows of the trading days from `first` to `last`, both included.

    Those days run from the instant `start` to just before `end`. An FX Monday starts on Sunday,
    so ask for intraday rows by `start` and `end`, or by `dates`.
    """

    symbols: tuple[str, ...]  # more than one only if the offer allows it
    shape: Shape
    first: date
    last: date
    start: datetime
    end: datetime
    zone: str | None = None  # the market's, if it is known
    token: Any = None  # the `next` of the page before

    @staticmethod
    def of(symbol: str, shape: Shape, first: date, last: date, calendar: Calendar) -> Request:
        start, end = (trading_days.start(calendar, day) for day in (first, last + timedelta(1)))
        return Request((symbol,), shape, first, last, start, end, calendar.zone)

    @property
    def symbol(self) -> str:
        return self.symbols[0]

    @property
    def interval(self) -> str:
        """Such as `5m` or `1d`; `ticks` for ticks."""
        return self.shape.name

    @property
    def length(self) -> timedelta:
        """How long one bar lasts."""
        interval = self.shape.interval
        if interval and interval.intraday:
            return timedelta(microseconds=interval.nanoseconds // 1000)
        return timedelta(1 if interval else 0)

    def dates(self, zone: str) -> tuple[date, date]:
        """The first and last date that the request touches on this zone's clocks."""
        last = self.end - timedelta(microseconds=1)
        return self.start.astimezone(ZoneInfo(zone)).date(), last.astimezone(ZoneInfo(zone)).date()


class LastTrade(NamedTuple):
    time: datetime
    price: float


@dataclass(frozen=True)
class Page:
    """One reply.

    `rows` has `time` (a date for daily bars, else the bar's start with a zone), then `open`,
    `high`, `low`, `close` and `volume`; also `symbol` if the request named several.
    """

    rows: pl.DataFrame
    actions: pl.DataFrame | None = None  # ex_date, and any of split, dividend, factor
    next: Any = None  # a token that asks for the rest; None on the last page
    facts: Mapping[str, str | None] = field(default_factory=dict)  # name, currency, calendar, ...
    kept_from: datetime | None = None  # set if the vendor keeps no rows before this instant
    last_trade: LastTrade | None = None  # shows the unit of prices, if the offer `mixes_units`


@dataclass(frozen=True)
class Account:
    """What one run knows about the user's access to a vendor."""

    pacer: Pacer
    keys: tuple[str, ...] = ()  # the values of the vendor's `keys`
    own_url: str | None = None  # from TICKLOFT_<NAME>_URL
    own_limits: bool = False  # whether the user spelt out the limits


class Doubt(NamedTuple):
    """An action of which the user must say what is true."""

    day: date
    kind: str
    used: float  # the amount that holds until then
    other: float
    why: str
    answers: Mapping[str, float]  # what may be true, and the amount if so


class Vendor(ABC):
    """A source of prices. A subclass needs only `name`, `offers` and `fetch`.

    Each other method that it defines adds a kind of data. Methods are called from up to
    `concurrency` threads. Raise `TransientError` to be tried again, `NotListedError` for an
    unknown symbol, `OutsidePlanError` for what the user may not have, and `StoppedError` if no
    further request can succeed.
    """

    name: ClassVar[str]
    offers: ClassVar[dict[str, Offer]]  # by table: bars_1d, bars_5m, ticks
    url: ClassVar[str] = ""
    keys: ClassVar[tuple[str, ...]] = ()  # variables that must be set; "A or B" accepts either
    plans: ClassVar[dict[str, str]] = {"default": "10/second"}  # the first is the default
    concurrency: ClassVar[int] = 1
    # False if each call is one request. True if the class sends its requests through `pacer`.
    paces_itself: ClassVar[bool] = False
    action_requests: ClassVar[int] = 1  # for one symbol's actions; only used for estimates
    # True for an exchange, whose BTC/USD is not the instrument that others call BTC/USD.
    is_venue: ClassVar[bool] = False
    # True if every plan announces renames, so that every sync can follow them.
    announces_changes: ClassVar[bool] = False

    def __init__(self, account: Account) -> None:
        self.account = account
        self.pacer = account.pacer
        self.base_url = account.own_url or self.url
        self.notes: list[str] = []  # for the user, at the end of the run
        # For each symbol whose older actions the plan withholds, the day from which they are
        # listed.
        self.listed_from: dict[str, date] = {}
        # By symbol, what the last call of `actions` for it could not decide.
        self.doubts: dict[str, list[Doubt]] = {}

    @abstractmethod
    def fetch(self, request: Request) -> Page:
        """One page of bars, or all the ticks of one day. No rows means that nothing traded."""

    def close(self) -> None:  # noqa: B027
        """Release connections at the end of a run."""

    @classmethod
    def provides(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Vendor, method)

    @staticmethod
    def calendar(symbol: str) -> str | None:
        """The calendar that the symbol's spelling implies."""
        return None

    @staticmethod
    def conditions(symbol: str) -> str | None:
        """The table of trade conditions that the symbol's ticks use."""
        return None

    def actions(self, symbols: Sequence[str], first: date, last: date) -> pl.DataFrame:
        """symbol, ex_date, and any of split, dividend, factor; at least those of these days."""
        raise NotImplementedError

    def universe(self) -> pl.DataFrame:
        """symbol, exchange, type, currency, calendar, listed, last (day with a bar), delisted."""
        raise NotImplementedError

    def latest(self) -> pl.DataFrame:
        """Every symbol's newest daily bar, with symbol, split and dividend."""
        raise NotImplementedError

    def renames(self, symbols: Sequence[str]) -> pl.DataFrame:
        """date, old, new, oldest first; at least for these symbols."""
        raise NotImplementedError

    def delistings(self, symbols: Sequence[str], since: date) -> pl.DataFrame:
        """symbol, delisted; at least for these symbols."""
        raise NotImplementedError

    def profile(self, symbol: str) -> pl.DataFrame:
        """symbol, then any columns of `instruments`."""
        raise NotImplementedError

    def directory(self, kind: str) -> pl.DataFrame:
        """The `indexes` or `commodities`: symbol, then any columns of `instruments`."""
        raise NotImplementedError

    def quotes(self, symbols: Sequence[str]) -> pl.DataFrame:
        """Rows of `quote_snapshots`, for those of the symbols that are known."""
        raise NotImplementedError

    def options(self, symbol: str) -> pl.DataFrame:
        """All its chains as they stand now, as `write_options` takes them but with no time."""
        raise NotImplementedError

    def statements(self, symbol: str, periods: int) -> pl.DataFrame:
        """Rows of `statements`, for the newest periods."""
        raise NotImplementedError

    def rates(self, first: date, last: date) -> pl.DataFrame:
        """Rows of `rates`, from one request."""
        raise NotImplementedError

    def archive(self, exchange: str, month: date, folder: Path) -> Path:
        """Download a month of an exchange's trades, unless it is there already."""
        raise NotImplementedError
