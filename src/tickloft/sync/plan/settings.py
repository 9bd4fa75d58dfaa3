"""`tickloft.toml`: what to keep current, and whom to tell when that fails."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeVar
from zoneinfo import ZoneInfo

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter

from tickloft.errors import InputError, TickloftError, UsageError
from tickloft.live.streams.registry import stream_named
from tickloft.market.calendars import date_of, get_calendar
from tickloft.market.intervals import Interval
from tickloft.market.schema import TICKS, Shape
from tickloft.market.spans import Bound
from tickloft.sources.databases.address import Address
from tickloft.sources.vendors.registry import limits_of, vendor_named
from tickloft.sync.plan import clock
from tickloft.sync.plan.symbol_lists import read_symbols
from tickloft.sync.runs.schedules import trigger

if TYPE_CHECKING:
    from tickloft.sources.tabular import ReadOptions
    from tickloft.write.options import WriteOptions

FILE_NAME = "tickloft.toml"
# Fields of the import options that only Tickloft itself sets.
_NOT_OPTIONS = {"answers", "stored", "fix", "whole_stamps", "synced"}
# The kinds of data that a job can name, and the method of a vendor that gives each.
_OF_SYMBOLS = {
    "bars": "fetch",
    "ticks": "fetch",
    "actions": "actions",
    "profiles": "profile",
    "quotes": "quotes",
    "options": "options",
    "statements": "statements",
    "changes": "renames",
}
_OF_MARKETS = {
    "rates": "rates",
    "indexes": "directory",
    "commodities": "directory",
    "archives": "archive",
}

TEMPLATE = """\
# What `tickloft sync` keeps current. Keys go in the environment or in a .env file beside this one:
# TIINGO_API_KEY, FMP_API_KEY, FINNHUB_API_KEY, APCA_API_KEY_ID and APCA_API_SECRET_KEY.
# Yahoo and crypto exchanges need none.

[plans]
tiingo = "power"      # power, commercial or starter; starter forbids storing the data
fmp = "starter"       # free, starter, premium or ultimate
finnhub = "free"      # any plan can be given as its limits: "30/second, 900/minute"

[[sync]]
vendor = "tiingo"
symbols = ["AAPL", "MSFT"]
start = 2000-01-01

# [[sync]]
# vendor = "yahoo"
# symbols = ["SAP.DE", "^GSPC", "EURUSD=X"]

# [[sync]]
# vendor = "kraken"
# symbols = ["BTC/USD"]
# interval = "1h"

# [[sync]]
# vendor = "tiingo"
# universe = { exchanges = ["NYSE", "NASDAQ"], types = ["stock"], currencies = ["USD"] }

# [[sync]]
# vendor = "fmp"
# symbols = ["KO", "XOM"]
# interval = "15m"
# start = 2024-01-01
# data = ["bars", "profiles", "statements", "rates"]

# [[sync]]
# vendor = "finnhub"
# data = ["archives"]
# exchange = "to"
# start = 2024-01-01

# [[record]]         # runs under `tickloft sync --watch`
# vendor = "binance"
# symbols = ["BTC/USDT", "ETH/USDT"]
# data = ["ticks", "quotes"]

# [[database]]
# url = "postgresql://reader@localhost/trading"
# password_env = "TRADING_PASSWORD"
# table = "bars_15m"
# watermark = "updated_at"

# [[derived]]
# features = ["sma(20)", "rsi(14)"]

# [[derived]]
# interval = "1w"

# [alerts]
# urls = ["mailto://localhost?from=tickloft@example.com&to=me@example.com"]

# [backup]
# dest = "backup"
# schedule = "0 9 * * sun"
"""


def _checked(check: Any) -> AfterValidator:
    """A validator that calls `check`, and turns its error into one that pydantic reports."""

    def validate(value: object) -> object:
        try:
            check(value)
        except (TickloftError, KeyError, OSError) as error:
            raise ValueError(str(error)) from None
        return value

    return AfterValidator(validate)


def _distinct(attribute: str, clash: str) -> AfterValidator:
    """A validator of entries, no two of which may have the same `attribute`."""

    def check(entries: Iterable[object]) -> None:
        values = [getattr(entry, attribute) for entry in entries]
        if twice := [value for value in values if values.count(value) > 1]:
            raise ValueError(f"two entries {clash.format(twice[0])}")

    return _checked(check)


def _find_plans(plans: Mapping[str, str]) -> None:
    for name, plan in plans.items():
        limits_of(vendor_named(name), plan)


def _parse_features(specs: tuple[str, ...]) -> None:
    from tickloft.research.formulas.specs import parse_features

    if specs:
        parse_features(list(specs))


def options_of(given: Mapping[str, Any]) -> tuple[ReadOptions, WriteOptions]:
    """A database job's import options. Types are checked too, as a settings file may hold any."""
    from tickloft.sources.tabular import ReadOptions
    from tickloft.write.options import WriteOptions

    reads, writes = (
        {field.name for field in fields(kind) if field.init and field.repr}
        for kind in (ReadOptions, WriteOptions)
    )
    if unknown := given.keys() - ((reads | writes) - _NOT_OPTIONS):
        raise UsageError(f"there is no import option {min(unknown)!r}")
    return (
        TypeAdapter(ReadOptions).validate_python({n: given[n] for n in given.keys() & reads}),
        TypeAdapter(WriteOptions).validate_python({n: given[n] for n in given.keys() & writes}),
    )


def _day(*, last: bool) -> BeforeValidator:
    """A year or a month stands for its first day or, with `last`, its last."""

    def parse(value: object) -> date:
        if isinstance(value, date):
            return value
        with suppress(UsageError):
            if isinstance(value, str) and not (bound := Bound.parse(value, last=last)).clock:
                return date_of(bound.day)
        raise ValueError(f'{value!r} is not a date such as "2024", "2024-01" or "2024-01-31"')

    return BeforeValidator(parse)


def _calendar_name(given: Any) -> str:
    """The store's name for a calendar, which may be given as a file."""
    try:
        return get_calendar(given).name
    except (TickloftError, TypeError) as error:
        raise ValueError(str(error)) from None


Calendar = Annotated[str, BeforeValidator(_calendar_name)]
Schedule = Annotated[str, _checked(trigger)]
Names = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=200)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    AfterValidator(lambda names: tuple(dict.fromkeys(names))),
]
Day = Annotated[date, AfterValidator(lambda day: max(day, clock.EARLIEST))]


class _Section(pydantic.BaseModel, extra="forbid", frozen=True):
    pass


class Universe(_Section, frozen=True):
    """Which of a vendor's listings to take. An empty list takes all."""

    exchanges: Names = ()
    types: Names = ()
    currencies: Names = ()


class Job(_Section, frozen=True):
    """One `[[sync]]` entry, or the arguments of one call of `sync`."""

    resumes: ClassVar[bool] = False

    vendor: Annotated[str, _checked(vendor_named)]
    name: str | None = None
    symbols: Names = ()
    universe: Universe | None = None
    data: Annotated[Names, Field(min_length=1)] = ("bars",)
    interval: Annotated[str, _checked(Interval.parse)] = "1d"
    start: Annotated[Day, _day(last=False)] | None = None
    end: Annotated[Day, _day(last=True)] | None = None
    calendar: Calendar | None = None
    tz: Annotated[str, _checked(ZoneInfo)] | None = None
    exchange: Annotated[str, Field(pattern=r"^[a-z]{1,10}$")] | None = None
    keep_ticks: bool = True
    revise: Annotated[int, Field(ge=0, le=1000)] = 3
    schedule: Schedule | None = None

    @property
    def shapes(self) -> list[Shape]:
        by_kind = {"bars": Shape.bars(Interval.parse(self.interval)), "ticks": TICKS}
        return [shape for kind, shape in by_kind.items() if kind in self.data]

    @property
    def title(self) -> str:
        kinds = (f"{self.interval} bars" if kind == "bars" else kind for kind in self.data)
        return self.name or f"{self.vendor} {', '.join(kinds)}"

    @pydantic.model_validator(mode="before")
    @classmethod
    def _with_listed_symbols(cls, values: Any, info: pydantic.ValidationInfo) -> Any:
        """`symbols_from` names a file, relative to the settings file if there is one."""
        if not isinstance(values, Mapping) or "symbols_from" not in values:
            return values
        values, folder = dict(values), info.context or Path()
        named = values.get("symbols", ())
        listed = read_symbols(folder / Path(str(values.pop("symbols_from"))).expanduser())
        return values | {"symbols": [*([named] if isinstance(named, str) else named), *listed]}

    @pydantic.model_validator(mode="after")
    def _is_on_offer(self) -> Self:
        vendor = vendor_named(self.vendor)
        methods = _OF_SYMBOLS | _OF_MARKETS
        offered = {name for name, method in methods.items() if vendor.provides(method)}
        offered -= {TICKS.table} - vendor.offers.keys()
        if lacking := [kind for kind in self.data if kind not in offered]:
            raise ValueError(
                f"{self.vendor} has no {lacking[0]!r}; use {', '.join(sorted(offered))}"
            )
        if any(shape.table not in vendor.offers for shape in self.shapes):
            intervals = [t.removeprefix("bars_") for t in vendor.offers if t != TICKS.table]
            raise ValueError(
                f"{self.vendor} has no {self.interval} bars; use {', '.join(intervals)}"
            )
        if self.universe and not vendor.provides("universe"):
            raise ValueError(f"{self.vendor} has no ticker list; give symbols")
        if self.universe and self.symbols:
            raise ValueError("give symbols or a universe, not both")
        if _OF_SYMBOLS.keys() & self.data and not (self.universe or self.symbols):
            raise ValueError("name the symbols to fetch")
        if "archives" in self.data and not (self.exchange and self.start):
            raise ValueError("archives need an exchange, such as us or to, and a start")
        if self.start and self.end and self.start > self.end:
            raise ValueError(f"start {self.start} is after end {self.end}")
        return self


class ResumedJob(Job, frozen=True):
    """Carries on with series that were synced before, each from its own first day."""

    resumes: ClassVar[bool] = True


class DatabaseJob(_Section, frozen=True):
    """A table to import. docs/databases.md explains each key."""

    vendor: ClassVar[str] = "database"

    url: Annotated[str, _checked(Address.parse), Field(repr=False)]
    table: str
    name: str | None = None
    password_env: str | None = None
    in_schema: Annotated[str | None, Field(alias="schema")] = None
    watermark: str | None = None
    look_back: str | int | None = None
    order_by: str | None = None
    options: Annotated[dict[str, Any], _checked(options_of)] = Field(default_factory=dict)
    schedule: Schedule = "0 5 * * *"

    @property
    def title(self) -> str:
        return self.name or f"{Address.parse(self.url).kind} {self.table}"


class Recorded(_Section, frozen=True):
    """A live stream to record for as long as a watch runs."""

    vendor: Annotated[str, _checked(stream_named)]
    symbols: Annotated[Names, Field(min_length=1)]
    data: Annotated[Names, Field(min_length=1)] = ("ticks",)
    name: str | None = None

    @property
    def title(self) -> str:
        return self.name or f"record {self.vendor} {self.symbols[0]}"


class Alerts(_Section, frozen=True):
    urls: Annotated[tuple[str, ...], Field(repr=False)] = ()


class Backup(_Section, frozen=True):
    dest: Annotated[str, Field(min_length=1)]
    schedule: Schedule = "0 9 * * *"


class Derived(_Section, frozen=True):
    """Bars or features to store after each sync."""

    interval: Annotated[str, _checked(Interval.parse)] = "1d"
    features: Annotated[Names, _checked(_parse_features)] = ()
    symbols: Names = ()

    @property
    def table(self) -> str:
        return f"{'features' if self.features else 'derived'}_{Interval.parse(self.interval)}"


class Settings(_Section, frozen=True):
    plans: Annotated[dict[str, str], _checked(_find_plans)] = Field(default_factory=dict)
    sync: tuple[Job, ...] = ()
    database: tuple[DatabaseJob, ...] = ()
    record: Annotated[
        tuple[Recorded, ...], _distinct("title", "are called {!r}; join them, or name one")
    ] = ()
    derived: Annotated[
        tuple[Derived, ...], _distinct("table", "would both write {}; join them")
    ] = ()
    alerts: Alerts = Alerts()
    backup: Backup | None = None

    @property
    def jobs(self) -> dict[str, Job | DatabaseJob]:
        return by_title([*self.sync, *self.database])


def by_title(listed: Iterable[Job | DatabaseJob]) -> dict[str, Job | DatabaseJob]:
    """Titles that several jobs share are numbered."""
    jobs: dict[str, Job | DatabaseJob] = {}
    for number, job in enumerate(listed, 1):
        jobs[f"{job.title} ({number})" if job.title in jobs else job.title] = job
    return jobs


Section = TypeVar("Section", bound=_Section)


def parse(section: type[Section], values: Mapping[str, Any], folder: Path | None = None) -> Section:
    try:
        return section.model_validate(values, context=folder)
    except pydantic.ValidationError as error:
        # Values stay out of the message: an alert's URL holds a password.
        first = error.errors()[0]
        place = " ".join(f"#{p + 1}" if isinstance(p, int) else p for p in first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            cause = "there is no such setting"
        raise UsageError(cause if cause.startswith(place) else f"{place}: {cause}") from None


def load(path: Path) -> Settings:
    try:
        return parse(Settings, tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
    except FileNotFoundError:
        raise UsageError(f"{path} does not exist; `tickloft init` writes one") from None
    except (OSError, ValueError, UsageError) as error:
        raise InputError(f"{path}: {error}") from None


def write_template(path: Path) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(TEMPLATE)
    except OSError as error:
        raise UsageError(f"{path} was not written: {error.strerror}") from None
