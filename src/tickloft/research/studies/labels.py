"""Labels: returns that start at a row and end some bars later."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import MissingPricesWarning, UsageError
from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import Integers
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY
from tickloft.market.spans import LATEST
from tickloft.read.as_of.timing import known_at, stored_days, trading_days
from tickloft.read.bars.routes import lines_up
from tickloft.read.bars.unfinished import finished, open_bars
from tickloft.research.features.series_reader import SESSION_NS, BarRequest
from tickloft.research.formulas.trees import Floats
from tickloft.research.tape import Flags, Tape

# Until then, a symbol without prices may be on holiday, thinly traded, or waiting for a top-up.
_LONGEST_CLOSURE_DAYS = 10
_LABEL = re.compile(
    r"fwd_(?P<kind>ret|logret)\((?:(?P<before>open|close),)?(?P<bars>[1-9]\d{0,3})"
    r"(?(before)|(?:,(?P<after>open|close))?)\)"
)


class Label(NamedTuple):
    name: str
    kind: str  # ret or logret
    price: str  # open or close
    horizon: int

    @staticmethod
    def parse(text: str) -> Label:
        if not (parsed := _LABEL.fullmatch(re.sub(r"\s", "", text))):
            raise UsageError(
                f"label must be like fwd_ret(5), fwd_logret(5) or fwd_ret(open, 5), not {text!r}"
            )
        price = parsed["before"] or parsed["after"] or "close"
        return Label(text, parsed["kind"], price, int(parsed["bars"]))

    @property
    def backward(self) -> str:
        """The feature that has a row's label at the row where the label ends."""
        return f"{self.kind}({self.price}, {self.horizon})"

    @property
    def delay(self) -> int:
        """Bars until the first price that a row can trade at. Its own open is past by its end."""
        return int(self.price == "open")

    def between(self, starts: Floats, ends: Floats) -> Floats:
        """The label of a move between these prices; NaN from a base of zero or less."""
        with np.errstate(all="ignore"):
            ratios = np.where(starts > 0, ends / starts, np.nan)
            return np.asarray(ratios - 1 if self.kind == "ret" else np.log(ratios))


@dataclass(frozen=True)
class Outcomes:
    """What happened to the prices of a tape's rows."""

    tape: Tape
    growth: dict[str, Floats]  # by column of prices, adjusted so that ratios are returns
    backward: dict[Label, Floats]  # each label's `backward`, where a ratio of `growth` is not it
    past_end: Flags  # the rows whose bar ends after `end`
    unfinished: Flags
    # For each symbol, how many bars its market had after its last one; LATEST if it is delisted.
    outlived_by: Integers

    def label(self, label: Label, symbols: slice = slice(None)) -> tuple[Floats, Integers]:
        """For these symbols' rows: the label or NaN, and the row of the tape at which it ends."""
        first, stop, _ = symbols.indices(len(self.tape.symbols))
        bounds = self.tape.bounds[first : stop + 1]
        own = slice(bounds[0], bounds[-1])
        priced = np.isfinite(self.growth[label.price][own]) & ~self.past_end[own]
        rows = np.append(np.flatnonzero(priced) + own.start, own.stop)
        entries = priced.cumsum() + label.delay - 1
        later = rows.take(entries + label.horizon, mode="clip")
        runs_out = later >= bounds[1:].repeat(np.diff(bounds))
        later[runs_out] = 0
        if label in self.backward:
            values = self.backward[label].take(later)
        else:
            prices = self.growth[label.price]
            starts = prices.take(rows.take(entries, mode="clip"), mode="clip")
            values = label.between(starts, prices.take(later))
        values[runs_out] = np.nan
        for symbol in np.flatnonzero(outlived_by := self.outlived_by[symbols]):
            start, end = bounds[symbol : symbol + 2] - own.start
            tail = slice(end - int(runs_out[start:end].sum()), end)
            values[tail], later[tail] = self._to_last_price(
                label, bounds[symbol], tail.start + own.start, bounds[symbol + 1]
            )
            # A label whose bars have not passed for the survivors is not known for this one either.
            values[tail][outlived_by[symbol] :] = np.nan
        unknown = self.unfinished[own] | self.unfinished.take(later)
        values[unknown if label.delay else unknown | ~priced] = np.nan
        return values, later

    def warn_of_stopped(self, usable: Flags) -> None:
        """Name the symbols whose labels run to a last price that no delisting confirms."""
        stopped = usable[self.tape.bounds[1:] - 1] & ~np.isin(self.outlived_by, (0, LATEST))
        if names := self.tape.names.filter(stopped).sort().to_list():
            warnings.warn(
                f"the prices of {len(names):,} of {len(stopped):,} symbols stop early "
                f"({', '.join(names[:5])}{', ...' * (len(names) > 5)}), so their labels run to "
                "their last price; top up those that still trade, and `delist` the others",
                MissingPricesWarning,
                stacklevel=2,
            )

    def _to_last_price(self, label: Label, first: int, start: int, stop: int) -> tuple[Floats, int]:
        """The labels of rows `start` to `stop`, which end a symbol whose rows begin at `first`."""
        closes = np.flatnonzero(np.isfinite(self.growth["close"][first:stop])) + first
        if not len(closes) or start == stop:
            return np.full(stop - start, np.nan), first
        last = int(closes[-1])
        final = self.growth["close"][last]
        if final <= 0 and label.kind == "logret":
            symbol = self.tape.symbols[self.tape.bounds.searchsorted(first)]
            raise UsageError(
                f"{symbol} lost all its value, which {label.name} cannot express; use fwd_ret"
            )
        # A row with no later price to start from makes neither a gain nor a loss.
        prices = pl.Series(self.growth[label.price][start + label.delay : stop], nan_to_null=True)
        entries = prices.extend_constant(final, 1).backward_fill().to_numpy()[: stop - start]
        values = label.between(entries, final)
        values[max(last + 1 - start, 0) :] = np.nan
        return values, last


def outcomes_of(
    bars: BarRequest, tape: Tape, growth: dict[str, Floats], backward: dict[Label, Floats]
) -> Outcomes:
    past_end, unfinished = np.zeros((2, len(tape)), np.bool_)
    outlived_by = np.zeros(len(tape.symbols), np.int64)
    if not len(tape):
        return Outcomes(tape, growth, backward, past_end, unfinished, outlived_by)
    state, lasts = bars.selection.state, tape.bounds[1:] - 1
    rows = pl.DataFrame([pl.Series("time", tape.times[lasts]).cast(tape.time_type), tape.names])
    unfinished[lasts] = ~finished(state, rows, bars.kind, bars.hours).to_numpy()
    for symbol, found in open_bars(state, tape.symbols, bars.kind, bars.hours).items():
        for stamp in found.early:
            own = slice(*tape.bounds[tape.place_of[symbol] :][:2])
            unfinished[own] |= tape.times[own] == stamp
    delisted_on, end = _last_days(bars, tape), bars.selection.span.end
    for name, symbols in bars.of(sorted(tape.symbols)).selection.by_calendar().items():
        places, last_day = [tape.place_of[symbol] for symbol in symbols or ()], LATEST - 1
        if end:
            limit = end.instant(get_calendar(name) if name else None, last=True)
            ends = known_at(state, rows[places], bars.interval, bars.hours).to_physical().to_numpy()
            past_end[lasts[places]] = ends - 1 > limit
            last_day = get_calendar(name or "24/7").day_of(limit + 1) - 1
        later = _bars_after(bars, name, tape.times[lasts[places]], last_day)
        if bars.periodic:  # the week or month in which prices stop has all that it will have
            unfinished[lasts[places]] &= later == 0
        outlived_by[places] = np.where(delisted_on[places] <= last_day, LATEST, later)
    return Outcomes(tape, growth, backward, past_end, unfinished, outlived_by * ~past_end[lasts])


def _bars_after(bars: BarRequest, market: str | None, lasts: Integers, last_day: int) -> Integers:
    """For symbols that stop at these stamps, how many bars their market had up to `last_day`.

    It went on for as long as half of its other instruments did, so one series that is more up to
    date than the rest stops nobody. Without a calendar, every weekday is a session.
    """
    state, calendar = bars.selection.state, get_calendar(market or "24/7")
    days = trading_days(lasts, bars.shape, calendar)
    shapes = tuple(shape for shape in state.shapes if lines_up(shape, bars.interval))
    stored = stored_days(state, shapes).filter(pl.col("calendar").eq_missing(market))
    ends = np.sort(np.append(stored["last"].to_numpy(), days.min() - 1))
    reached = ends.take((ends.searchsorted(days) + 1 + len(ends)) // 2, mode="clip")
    reached = reached.clip(max=last_day)
    if not (stopped := reached - days > _LONGEST_CLOSURE_DAYS).any():
        return np.zeros(len(days), np.int64)
    length = DAY if bars.interval.intraday else bars.interval
    later = np.arange(days.min(), ends[-1] + length.most_days)
    sessions = later[calendar.has_session(later) if market else np.is_busday(later.astype("M8[D]"))]
    periods = period_starts(sessions, length, 0, calendar)
    closing = sessions[np.diff(periods, append=later[-1] + 1) != 0]  # each period's last session
    own = np.unique(periods).searchsorted(days, "right")
    passed = closing.searchsorted(reached, "right") - own
    a_session = SESSION_NS // bars.interval.nanoseconds if bars.interval.intraday else 1
    return np.where(stopped, passed.clip(0) * max(a_session, 1), 0)


def _last_days(bars: BarRequest, tape: Tape) -> Integers:
    """The day on which each symbol was delisted or expired, or LATEST.

    A day after all the store's prices does not count, as the prices up to it may just be missing.
    """
    state = bars.selection.state
    facts = tape.names.to_frame().join(
        state.instruments.frame, "symbol", "left", maintain_order="left"
    )
    if not (facts["delisted"].count() or facts["expiry"].count()):
        return np.full(len(facts), LATEST)
    newest = pl.lit(stored_days(state, tuple(state.shapes))["last"].max()).cast(pl.Date)
    delisted, expiry = pl.col("delisted"), pl.col("expiry")
    last = pl.min_horizontal(
        pl.when(delisted <= newest.dt.add_business_days(1, roll="backward")).then(delisted),
        pl.when(expiry <= newest).then(expiry),
    )
    return facts.select(last.cast(pl.Int64).fill_null(LATEST)).to_series().to_numpy()
