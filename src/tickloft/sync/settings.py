"""`tickloft.toml`: what to keep current, and whom to tell when that fails."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar
from zoneinfo import ZoneInfo

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from tickloft.errors import InputError, TickloftError, UsageError
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import Interval
from tickloft.market.schema import TICKS, Shape
from tickloft.sources.databases.address import Address
from tickloft.sources.vendors.registry import limits_of, vendor_named
from tickloft.sync import clock
from tickloft.sync.database import options_of

if TYPE_CHECKING:
    from apscheduler.triggers.cron import CronTrigger

FILE_NAME = "tickloft.toml"
PER_SYMBOL = ("bars", "ticks", "actions", "profiles", "quotes", "statements", "changes")
WHOLE = ("rates", "indexes", "commodities", "archives")

TEMPLATE = """\
# What `tickloft sync` keeps current. Keys go in the environment or in a .env file beside this one:
# TIINGO_API_KEY, FMP_API_KEY, FINNHUB_API_KEY.

[plans]
tiingo = "power"      # power, commercial or starter; starter forbids storing the data
fmp = "starter"       # free, starter, premium or ultimate
finnhub = "free"      # any plan can be given as its limits: "30/second, 900/minute"

[[sync]]
vendor = "tiingo"
symbols = ["AAPL", "MSFT"]
start = 2000-01-01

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

_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")


def trigger(schedule: str) -> CronTrigger:
    """The times, in UTC, of a line of five cron fields."""
    from apscheduler.triggers.cron import CronTrigger

    # APScheduler counts days from Monday, and joins the two day fields with "and"; cron differs.
    fields = schedule.split()
    if len(fields) == 5 and any(character.isdigit() for character in fields[4]):
        raise ValueError(f"name the days of the week: {', '.join(_WEEKDAYS)}")
    if len(fields) == 5 and "*" not in (fields[2], fields[4]):
        raise ValueError("give days of the month or days of the week, not both")
    times = CronTrigger.from_crontab(schedule, timezone="UTC")
    if not times.get_next_fire_time(None, clock.now()):
        raise ValueError("that day never comes")
    return times


def _checked(check: Any) -> AfterValidator:
    def validate(value: object) -> object:
        try:
            check(value)
        except (TickloftError, KeyError, OSError) as error:
            raise ValueError(str(error)) from None
        return value

    return AfterValidator(validate)


def _parse_features(specs: tuple[str, ...]) -> None:
    from tickloft.research.specs import parse_features

    if specs:
        parse_features(list(specs))


def _date(value: object) -> date:
    try:
        return value if isinstance(value, date) else date.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a date such as 2024-01-31") from None


Schedule = Annotated[str, _checked(trigger)]
Names = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=200)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    AfterValidator(lambda names: tuple(dict.fromkeys(names))),
]
Day = Annotated[
    date,
    BeforeValidator(_date),
    AfterValidator(lambda day: max(day, clock.EARLIEST)),
]


class _Section(pydantic.BaseModel, extra="forbid", frozen=True):
    pass


class Universe(_Section, frozen=True):
    """Which of a vendor's listings to take. An empty list takes all."""

    exchanges: Names = ()
    types: Names = ()
    currencies: Names = ()


class Job(_Section, frozen=True):
    vendor: Annotated[str, _checked(vendor_named)]
    name: str | None = None
    symbols: Names = ()
    universe: Universe | None = None
    data: Annotated[Names, Field(min_length=1)] = ("bars",)
    interval: Annotated[str, _checked(Interval.parse)] = "1d"
    start: Day | None = None
    end: Day | None = None
    calendar: Annotated[str, _checked(get_calendar)] | None = None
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

    @pydantic.model_validator(mode="after")
    def _is_on_offer(self) -> Self:
        vendor = vendor_named(self.vendor)
        offered = {"bars", *(vendor.offers.keys() | vendor.extras)}
        offered &= {*PER_SYMBOL, *WHOLE}
        if lacking := [kind for kind in self.data if kind not in offered]:
            raise ValueError(
                f"{self.vendor} has no {lacking[0]!r}; use {', '.join(sorted(offered))}"
            )
        if any(shape.table not in vendor.offers for shape in self.shapes):
            intervals = [t.removeprefix("bars_") for t in vendor.offers if t != TICKS.table]
            raise ValueError(
                f"{self.vendor} has no {self.interval} bars; use {', '.join(intervals)}"
            )
        if self.universe and "universe" not in vendor.extras:
            raise ValueError(f"{self.vendor} has no ticker list; give symbols")
        if self.universe and self.symbols:
            raise ValueError("give symbols or a universe, not both")
        if not (self.universe or self.symbols) and set(self.data) & set(PER_SYMBOL):
            raise ValueError("name the symbols to fetch")
        if "archives" in self.data and not (self.exchange and self.start):
            raise ValueError("archives need an exchange, such as us or to, and a start")
        if self.start and self.end and self.start > self.end:
            raise ValueError(f"start {self.start} is after end {self.end}")
        return self


class DatabaseJob(_Section, frozen=True):
    """A table to import. docs/databases.md explains each key."""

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
    plans: dict[str, str] = Field(default_factory=dict)
    sync: tuple[Job, ...] = ()
    database: tuple[DatabaseJob, ...] = ()
    derived: tuple[Derived, ...] = ()
    alerts: Alerts = Alerts()
    backup: Backup | None = None

    @property
    def jobs(self) -> dict[str, Job | DatabaseJob]:
        """By title, numbered where several share one."""
        jobs: dict[str, Job | DatabaseJob] = {}
        listed: list[Job | DatabaseJob] = [*self.sync, *self.database]
        for number, job in enumerate(listed, 1):
            jobs[f"{job.title} ({number})" if job.title in jobs else job.title] = job
        return jobs

    def chosen(self, names: Iterable[str] | None) -> dict[str, Job | DatabaseJob]:
        jobs = self.jobs
        if not jobs:
            raise UsageError("the settings file has no [[sync]] section, so there is nothing to do")
        names = [names] if isinstance(names, str) else list(names or jobs)
        if unknown := [name for name in names if name not in jobs]:
            raise UsageError(f"there is no job {unknown[0]!r}; use {', '.join(map(repr, jobs))}")
        return {name: jobs[name] for name in names}

    @pydantic.field_validator("derived")
    @classmethod
    def _one_for_each_table(cls, entries: tuple[Derived, ...]) -> tuple[Derived, ...]:
        tables = [entry.table for entry in entries]
        if twice := [table for table in tables if tables.count(table) > 1]:
            raise ValueError(f"two entries would both write {twice[0]}; join them")
        return entries

    @pydantic.field_validator("plans")
    @classmethod
    def _plans_exist(cls, plans: dict[str, str]) -> dict[str, str]:
        try:
            for name, plan in plans.items():
                limits_of(vendor_named(name), plan)
        except UsageError as error:
            raise ValueError(str(error)) from None
        return plans


Section = TypeVar("Section", bound=_Section)


def parse(section: type[Section], values: Mapping[str, Any]) -> Section:
    try:
        return section.model_validate(values)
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
        return parse(Settings, tomllib.loads(path.read_text(encoding="utf-8-sig")))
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
