"""Features that start afresh with each session, and the clock that they read."""

from __future__ import annotations

import numpy as np

from tickloft.errors import UsageError
from tickloft.kernels.order import Integers
from tickloft.market.calendars import Calendar
from tickloft.market.intervals import MINUTE_NS, Interval
from tickloft.market.schema import TICKS, Shape
from tickloft.read.as_of.timing import trading_days
from tickloft.research.formulas.trees import Floats, SessionClock


def read_clock(
    clock: SessionClock,
    times: Integers,
    firsts: Integers,
    interval: Interval,
    calendar: Calendar | None,
) -> Floats:
    """The reading at each bar. `firsts` are the positions at which a symbol's bars begin.

    Without a calendar, a session is a UTC day, and opens with the symbol's first bar of that day.
    """
    if not interval.intraday:
        if clock.reading in ("from_open", "to_end"):
            raise UsageError('an opening range needs intraday bars; pass `interval="5m"` or finer')
        return times.astype(np.float64)
    starts = times.astype(np.int64) * Shape.bars(interval).unit_ns
    days = trading_days(starts, TICKS, calendar)
    if clock.reading == "session":
        return days.astype(np.float64)
    if calendar:
        session = np.minimum(calendar.days.searchsorted(days), len(calendar.days) - 1)
        opens = calendar.opens[session]
        regular = (calendar.days[session] == days) & (starts < calendar.closes[session])
        regular &= starts + interval.nanoseconds > opens
    else:
        begins = np.diff(days, prepend=days[:1] - 1) != 0
        begins[firsts] = True
        opens, regular = starts[begins][begins.cumsum() - 1], np.ones(len(days), np.bool_)
    if clock.reading == "regular":
        return np.where(regular, days, np.nan)
    if clock.reading == "from_open":
        return np.where(regular, (starts - opens) / MINUTE_NS, np.nan)
    return (starts + interval.nanoseconds - opens) / MINUTE_NS


def vwap(session: Floats, high: Floats, low: Floats, close: Floats, volume: Floats) -> Floats:
    """The volume-weighted mean of the typical price, from the start of each session."""
    paid = (high + low + close) / 3 * volume
    known = np.isfinite(paid)
    sums = np.where(known, [paid, volume], 0)
    firsts = _sessions(session)[0]
    lengths = np.diff(firsts, append=len(session))
    # Loop over sessions or over positions within a session, whichever are fewer. Both loops add in
    # the same order, so they round alike.
    if len(firsts) < lengths.max():
        for part in np.split(sums, firsts[1:], axis=1):
            part.cumsum(axis=1, out=part)
    else:
        for later in range(1, lengths.max()):
            bars = firsts[lengths > later] + later
            sums[:, bars] += sums[:, bars - 1]
    return np.where(known, sums[0] / sums[1], np.nan)


def opening_range(
    side: str, session: Floats, from_open: Floats, to_end: Floats, prices: Floats, minutes: int
) -> Floats:
    """The high or low of a session's first minutes, from the bar that completes them."""
    inside = from_open < minutes
    if (inside & ((from_open < 0) | (to_end > minutes))).any():
        raise UsageError(
            f"these bars do not begin at the open and end {minutes} minutes after it; "
            "pass an `interval=` that divides the opening range"
        )
    firsts, numbers = _sessions(session)
    extreme = np.fmax if side == "high" else np.fmin
    ranges = extreme.reduceat(np.where(inside, prices, np.nan), firsts)
    return np.where(to_end >= minutes, ranges[numbers], np.nan)


def gap(regular: Floats, session: Floats, opens: Floats, closes: Floats) -> Floats:
    """The return from the last regular close to the session's open, from the opening bar on."""
    gaps, bars = np.full(len(session), np.nan), np.flatnonzero(np.isfinite(regular))
    openers = bars[_sessions(regular[bars])[0]]
    priced = bars[np.isfinite(closes[bars])]
    if not len(priced):
        return gaps
    openers = openers[openers > priced[0]]
    before = closes[priced[priced.searchsorted(openers) - 1]]
    moves = np.where(before > 0, opens[openers] / before - 1, np.nan)
    latest = openers.searchsorted(np.arange(len(session)), "right") - 1
    opened = np.flatnonzero(latest >= 0)
    opened = opened[session[opened] == session[openers[latest[opened]]]]
    gaps[opened] = moves[latest[opened]]
    return gaps


def _sessions(session: Floats) -> tuple[Integers, Integers]:
    """Where each session begins, and each bar's session, counted from zero."""
    begins = np.diff(session, prepend=np.nan) != 0
    return np.flatnonzero(begins), begins.cumsum() - 1
