"""Which days to ask for: what is missing, and the last few for revisions."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, datetime, timedelta

from tickloft.market.calendars import Calendar
from tickloft.market.schema import TICKS, Shape
from tickloft.sources.vendors import trading_days
from tickloft.sources.vendors.base import Offer
from tickloft.sync.plan.clock import EARLIEST, ONE_DAY, Horizon
from tickloft.sync.plan.coverage import (
    DONE,
    FETCHED,
    OUTSIDE_PLAN,
    PROVISIONAL,
    Days,
    Mark,
    united,
    without,
)
from tickloft.sync.plan.settings import Job

INTRADAY_HISTORY = 30  # days fetched when a job has no start
# Bars from a bulk reply are asked for again, by ticker, once they are so many sessions old.
RECHECK_AFTER = 5


@dataclass(frozen=True)
class Target:
    """A symbol to fetch, with what is known of it."""

    symbol: str
    instrument: str | None  # None until the store holds it
    calendar: Calendar  # without a name if none is known
    horizon: Horizon
    zone: str | None = None  # the market's; None if neither a calendar nor the user gives it
    listed: date | None = None
    delisted: date | None = None

    @staticmethod
    def of(
        symbol: str,
        instrument: str | None,
        calendar: str | None,
        now: datetime,
        tz: str | None = None,
        listed: date | None = None,
        delisted: date | None = None,
    ) -> Target:
        days = trading_days.calendar_or_clock(calendar, tz)
        zone = tz or (days.zone if calendar else None)
        return Target(symbol, instrument, days, Horizon.of(days, now), zone, listed, delisted)

    def on(self, calendar: str) -> Target:
        """This symbol, once its calendar is known."""
        listing = self.listed, self.delisted
        return Target.of(
            self.symbol, self.instrument, calendar, self.horizon.now, self.zone, *listing
        )

    def sessions(self, first: date, last: date) -> int:
        return trading_days.count(self.calendar, first, last)

    def back(self, day: date, sessions: int = 0) -> date:
        return trading_days.back(self.calendar, day, sessions)

    def first_kept(self, offer: Offer) -> date:
        return self.horizon.today - timedelta(offer.history) if offer.history else date.min

    def fetched(self, vendor: str, first: date, last: date) -> Mark | None:
        """The mark for days that were asked for. Those not yet settled stay open."""
        last = min(last, self.horizon.settled)
        return Mark(first, last, vendor, FETCHED) if first <= last else None


@dataclass(frozen=True)
class Need:
    """The days to fetch of one series."""

    target: Target
    shape: Shape
    spans: list[Days]
    marks: list[Mark]
    latest_will_do: bool = False  # whether the newest bar alone would keep it current

    @property
    def fetched(self) -> list[Mark]:
        return [mark for mark in self.marks if mark.state in DONE]

    @property
    def through(self) -> date:
        """The last day fetched."""
        return max((mark.last for mark in self.fetched), default=date.min)


def wanted(job: Job, target: Target, shape: Shape, offer: Offer, marks: list[Mark]) -> Days:
    """All the days that the job asks of a series."""
    first = job.start or EARLIEST
    last = min(target.horizon.last_day(shape), job.end or date.max, target.delisted or date.max)
    if not job.start and not shape.dated:
        history = timedelta(offer.history or INTRADAY_HISTORY)
        first = marks[0].first if marks else max(last, EARLIEST) - history
    if job.resumes and marks:
        first = min(first, marks[0].first)
    if (job.resumes or not job.start) and len(marks) > 1 and marks[0].state == OUTSIDE_PLAN:
        first = marks[1].first  # as far back as the plan goes
    return max(first, target.listed or EARLIEST, offer.since), last


def lacking(target: Target, days: Days, marks: list[Mark]) -> list[Days]:
    """The spans with sessions that have not been fetched."""
    fetched = [mark for mark in marks if mark.state in DONE]
    return [span for span in without(days, fetched) if target.sessions(*span)]


def need(job: Job, target: Target, shape: Shape, offer: Offer, marks: list[Mark]) -> Need:
    """The days to fetch: those that are missing, and the last `job.revise` for corrections."""
    finished = target.horizon.finished
    days = first, last = wanted(job, target, shape, offer, marks)
    fetched = [mark for mark in marks if mark.state in DONE]
    spans = lacking(target, days, marks)
    if fetched and job.revise and shape != TICKS:
        newest = min(fetched[-1].last, last)
        behind = bool(spans) and spans[-1][1] > newest
        if newest >= first and (behind or newest > target.back(finished, job.revise)):
            revised = max(target.back(newest, job.revise - 1), first)
            spans = united([*spans, (revised, last if behind else newest)])
    held = [mark for mark in marks if mark.state in (*DONE, PROVISIONAL)]
    recheck = target.back(finished, RECHECK_AFTER)
    latest_will_do = (
        shape.dated
        and last == finished
        and bool(held)
        and not any(target.sessions(*span) for span in without((first, last - ONE_DAY), held))
        and not any(m.state == PROVISIONAL and target.sessions(m.first, recheck) for m in held)
    )
    return Need(target, shape, spans, marks, latest_will_do)
