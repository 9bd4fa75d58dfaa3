"""An invented US market of 2024 and 2025: the truth that the simulated vendors serve."""

import zlib
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

NEW_YORK = ZoneInfo("America/New_York")
CLOSED = {
    date.fromisoformat(f"{year}-{day}")
    for year, days in {
        2024: "01-01 01-15 02-19 03-29 05-27 06-19 07-04 09-02 11-28 12-25",
        2025: "01-01 01-09 01-20 02-17 04-18 05-26 06-19 07-04 09-01 11-27 12-25",
    }.items()
    for day in days.split()
}


def day(text):
    return date.fromisoformat(text)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def sessions(first, last):
    days = (first + timedelta(n) for n in range((last - first).days + 1))
    return [d for d in days if d.weekday() < 5 and d not in CLOSED]


@dataclass
class Company:
    seed: str
    listed: date = date(2024, 1, 2)
    delisted: date | None = None
    exchange: str = "NYSE"
    kind: str = "Stock"
    splits: dict = field(default_factory=dict)
    dividends: dict = field(default_factory=dict)
    halted: set = field(default_factory=set)
    revised: dict = field(default_factory=dict)  # what is added to a day's closes

    def bar(self, on, minute=-1):
        """Raw open, high, low, close and volume."""
        noise = zlib.crc32(f"{self.seed} {on} {minute}".encode())
        level = 100 + zlib.crc32(self.seed.encode()) % 300 + noise % 200 / 100
        for ex_date, ratio in self.splits.items():
            level /= ratio if on >= ex_date else 1
        close = level + 0.1 + self.revised.get(on, 0)
        return (*(round(p, 2) for p in (level, level + 1, level - 1, close)), 1000 + noise % 9000)


class Market:
    def __init__(self):
        self.now = at("2024-06-08 05:00")
        self.companies = {}
        self.renames = []

    def add(self, *symbols, **facts):
        for symbol in symbols:
            self.companies[symbol] = Company(f"{symbol} {facts.get('listed')}", **facts)
        return self.companies[symbols[0]]

    def rename(self, old, new, on):
        self.companies[new] = self.companies.pop(old)
        self.renames.append((on, old, new))

    def days(self, symbol, first=date.min, last=date.max):
        """The days it has traded on, the one under way included."""
        company = self.companies[symbol]
        local = self.now.astimezone(NEW_YORK)
        today = local.date() - timedelta(local.time() < time(9, 30))
        last = min(last, today, company.delisted or today)
        return [d for d in sessions(max(first, company.listed), last) if d not in company.halted]

    def daily(self, symbol, first=date.min, last=date.max):
        return [(d, *self.companies[symbol].bar(d)) for d in self.days(symbol, first, last)]

    def intraday(self, symbol, minutes, first=date.min, last=date.max):
        """Bars that have begun. The one under way has only part of its volume."""
        bars = []
        for on in self.days(symbol, first, last):
            for minute in range(0, 390, minutes):
                start = datetime.combine(on, time(9, 30), NEW_YORK) + timedelta(minutes=minute)
                *prices, volume = self.companies[symbol].bar(on, minute)
                if start <= self.now:
                    whole = start + timedelta(minutes=minutes) <= self.now
                    bars.append((start.astimezone(UTC), *prices, volume if whole else 1))
        return bars

    def ticks(self, symbol, on):
        """Each trade twice over, since identical trades are real."""
        bars = self.intraday(symbol, 60, on, on)
        return [(start, price, 100) for start, price, *_ in bars for _ in range(2)]

    def split_since(self, symbol, on):
        """How many of today's shares one share of that day has become."""
        ratio = 1
        for ex_date, split in self.companies[symbol].splits.items():
            ratio *= split if on < ex_date <= self.now.date() else 1
        return ratio
