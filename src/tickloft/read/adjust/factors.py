"""Working out what each stored action multiplies earlier prices by, from the closes around it."""

from __future__ import annotations

import math
import threading
from datetime import date

import numpy as np
import polars as pl

from tickloft.errors import Call, UsageError
from tickloft.kernels.adjust import dividend_factors
from tickloft.kernels.order import Integers
from tickloft.market.actions import SMALL_SPLITS, STEP_DAYS, shows_step
from tickloft.market.calendars import date_of
from tickloft.market.intervals import DAY, MINUTE
from tickloft.market.schema import TICKS, WRITE, Shape
from tickloft.market.spans import EARLIEST
from tickloft.read.adjust.ex_date_closes import (
    DAYS,
    LONG_WEEKEND,
    days_around,
    last_days,
    nearest_days,
    priced_days,
    with_neighbours,
)
from tickloft.read.adjust.steps import KINDS, Actions, Steps, between
from tickloft.read.bars.routes import Route
from tickloft.read.scan.stored import StoredRows
from tickloft.store.cache.folder import Cache
from tickloft.store.lookups.exchange_rates import in_price_currency
from tickloft.store.state import State

_DAILY = Shape.bars(DAY)
_FEW_SYMBOLS = 64
# A small split counts as absent from the prices if it would leave a move this many times the
# usual one. The usual move is never taken as below the first figure, and is the second where
# there are too few days to measure it.
_UNUSUAL = 5
_LEAST_MOVE, _ASSUMED_MOVE = 0.01, 0.04
_MOVES_NEEDED = 8
_SAME_STEP = 0.9, 1.1  # sources measure one event from different closes

_KIND, _AMOUNT = pl.col("kind"), pl.col("amount")


def _repeating_factors(actions: pl.DataFrame, prices: np.ndarray) -> Integers:
    """The factors, unless fixed, that repeat that day's split or dividend from another write."""
    own = pl.Series(prices[actions["action"].to_numpy()])
    size = pl.when(_KIND == "split").then(1 / _AMOUNT).otherwise(own).log()
    steps = actions.select("action", "symbol", "day", "kind", "fixed", WRITE, size=size)
    factors = steps.filter(_KIND == "factor", pl.col("fixed").ne_missing(True))
    pairs = factors.join(steps.filter(_KIND != "factor"), ["symbol", "day"])
    alike = (pl.col("size") / pl.col("size_right")).is_between(*_SAME_STEP)
    return pairs.filter(alike, pl.col(WRITE) != pl.col(f"{WRITE}_right"))["action"].to_numpy()


class Factors:
    """The steps of the stored actions for one route. Each is worked out when first needed."""

    def __init__(self, state: State, cache: Cache, route: Route) -> None:
        self.actions = actions = Actions.of(state)
        self._state, self._cache, self._route = state, cache, route
        # Adjusted prices hold every split, unless the user has fixed one that the vendor missed.
        lacked = np.where(
            actions.is_split, actions.fixed | (route.basis == "raw"), route.basis != "all"
        )
        last_day = np.full(len(actions.symbols) + 1, EARLIEST)
        if len(actions.days):
            ends = state.instruments.show_tickers(last_days(state, route), "instrument")
            last_day[actions.owners_of(ends["instrument"])] = ends["last_day"].to_numpy()
        self._within = actions.days <= last_day[actions.owners]  # whether a bar follows it
        self._asked_before = False
        count = len(actions.days)
        self._steps = Steps(
            actions.owners,
            actions.days,
            actions.kinds,
            price=np.where(self._within & lacked, np.nan, 1.0),  # NaN until worked out
            add=np.zeros(count),
            volume=np.ones(count),
            paid=np.zeros(count),
        )
        self._stepless = np.zeros(count, np.bool_)
        self._lock = threading.Lock()

    def steps(
        self, wanted: np.ndarray, first_day: int, last_day: int, adjust: str, *, strict: bool
    ) -> Steps:
        """The steps of the `wanted` owners after `first_day` and up to `last_day`.

        With `strict`, a split that the prices do not show is an error.
        """
        actions, steps = self.actions, self._steps
        chosen = between(actions.days, actions.owners, wanted, first_day, last_day)
        if adjust == "splits":
            chosen = chosen[actions.is_split[chosen]]
        with self._lock:
            if len(pending := chosen[np.isnan(steps.price[chosen])]):
                self._work_out(pending)
        if strict and len(stepless := chosen[self._stepless[chosen]]):
            split = actions.rows(stepless).row(0, named=True)
            raise UsageError(
                f"{split['symbol']} has a split of {split['amount']:g} on {date_of(split['day'])}, "
                "but its prices show no step there. If they are adjusted already, or are surely as "
                "traded, replace them with a write that states their basis. If the split is wrong, "
                "cancel it",
                example=Call(
                    {"split": 1, "note": "no split"},
                    "fix",
                    (split["symbol"], str(date_of(split["day"]))),
                ),
            )
        return steps.take(chosen[(steps.price[chosen] != 1) | (steps.volume[chosen] != 1)])

    def _work_out(self, pending: Integers) -> None:
        actions, steps = self.actions, self._steps
        owned = np.isin(actions.owners, actions.owners[pending], kind="table")
        # A second read of a few daily series is likely to be followed by more, so all their steps
        # are worked out at once.
        few = len(np.unique(actions.owners[pending])) <= _FEW_SYMBOLS
        whole = few and self._asked_before and self._route.sources == (_DAILY,)
        due, self._asked_before = owned & np.isnan(steps.price) & whole, True
        due[pending] = True
        frame = actions.rows(self._with_related(np.flatnonzero(due), np.flatnonzero(owned)))
        frame = with_neighbours(frame.rename({"close": "own_close"}), self._days_around(frame))
        # A spin-off on a split's day moves the prices too, and may hide the split's step.
        spun_off = _AMOUNT.filter(_KIND == "factor").product().over("symbol", "day")
        splits = frame.with_columns(spun_off=spun_off).filter(_KIND == "split")
        volume = np.ones(len(due))
        if len(splits):
            applied = self._applied_splits(splits.with_columns(due=due[splits["action"]]))
            volume[applied["action"].to_numpy()] = applied["amount"].to_numpy()
        price = 1 / volume
        factors = frame.filter(_KIND == "factor", pl.col("bar_day").is_not_null())
        price[factors["action"].to_numpy()] = factors["amount"].to_numpy()
        if len(dividends := frame.filter(_KIND == "dividend")):
            dividends = self._converted(dividends).with_columns(
                prices=pl.lit(self._route.basis),
                own_bar=pl.col("came_with").eq_missing(self._route.sources[0].table),
            )
            today = (date.fromisoformat(self._state.version.time[:10]) - date_of(0)).days
            # A dividend's unit depends on splits outside the days asked for too.
            others = np.flatnonzero(owned & actions.is_split & (actions.days <= today))
            followed = pl.when(pl.Series(self._within[others])).then("day")
            splits = actions.rows(others).with_columns(bar_day=followed)
            found = dividend_factors(dividends, splits)
            steps.paid[found["action"].to_numpy()] = found["paid"].to_numpy()
            if self._route.sources[0] != _DAILY and _DAILY in self._state.shapes:
                found = dividend_factors(self._with_official_closes(dividends), splits)
            price[found["action"].to_numpy()] = found["price"].to_numpy()
        if len(factors):
            price[_repeating_factors(frame, price)] = 1.0
        steps.volume[due], steps.price[due] = volume[due], price[due]

    def _with_related(self, due: Integers, owned: Integers) -> Integers:
        """These actions, and those of their owners' others that bear on their steps.

        A factor may repeat or hide its day's other actions, and two splits with no bar between
        them show as one step.
        """
        actions = self.actions
        steps = due[actions.kinds[due] != KINDS.index("dividend")]
        places, own = (actions.owners[at] * 2**32 + actions.days[at] for at in (steps, owned))
        close_by = np.isin(own, places[:, None] + np.arange(-STEP_DAYS, STEP_DAYS))
        close_by &= actions.is_split[owned] & self._within[owned]
        return np.union1d(due, owned[np.isin(own, places) | close_by])

    def _converted(self, dividends: pl.DataFrame) -> pl.DataFrame:
        """The dividends in the currency of their prices.

        A write converts those that it can. This is for instruments that got their currency later.
        """
        if not dividends["currency"].count():
            return dividends
        keys = pl.col("symbol").replace_strict(self._state.instruments.key_of)
        dated = dividends.with_columns(instrument=keys, ex_date=pl.col("day").cast(pl.Date))
        return in_price_currency(self._state, dated)

    def _applied_splits(self, splits: pl.DataFrame) -> pl.DataFrame:
        """The splits that scale this route's bars. Marks those that its prices contradict."""
        whole = _AMOUNT.product().over("symbol", "bar_day")
        # Only a factor that moves prices the other way can hide a split. One that moves them the
        # same way may be another source's report of that split, so it is left out.
        hides = pl.col("spun_off").log() * whole.log() > 0
        before = pl.col("close_before") * pl.when(hides).then("spun_off").otherwise(1)
        at_open = (pl.col("open") > 0) & shows_step(before, pl.col("open"), whole)
        splits = splits.filter(pl.col("bar_day").is_not_null()).with_columns(
            shown=pl.when(pl.min_horizontal(before, "close") > 0).then(
                shows_step(before, pl.col("close"), whole) | at_open.fill_null(False)
            ),
            large=~whole.is_between(*SMALL_SPLITS),
            hole=pl.col("bar_day") - pl.col("day_before"),
            leftover=(pl.col("close") * whole / before).log().abs(),
        )
        if self._route.basis != "raw":
            return splits.filter("fixed", "shown")
        # A split that the prices do not show is marked. Prices declared raw are trusted more: only
        # a large split with bars close on both sides counts against them.
        if (absent := splits.filter("due", ~pl.col("shown"))).is_empty():
            return splits
        series = pl.concat(map(self._state.series, self._route.sources)).filter(basis="raw")
        raw = self._state.instruments.show_tickers(series, "instrument")["instrument"]
        known = pl.col("symbol").is_in(raw.implode())
        plainly = absent.filter("large", ~known | (pl.col("hole") <= STEP_DAYS))
        self._stepless[plainly["action"].to_numpy()] = True
        doubtful = absent.filter(
            ~pl.col("large"),
            ~known,
            (pl.col("close") / before).log().abs() < pl.col("leftover") / 3,
        )
        for split in doubtful.iter_rows(named=True):
            sessions = max(split["hole"] * 5 / 7 - 2, 1) if split["hole"] <= STEP_DAYS else 1
            moves = split["leftover"] / math.sqrt(sessions) / _UNUSUAL
            if moves > _LEAST_MOVE and moves > self._usual_move(split["symbol"], split["day"]):
                self._stepless[split["action"]] = True
        return splits

    def _usual_move(self, symbol: str, day: int) -> float:
        """The deviation of daily returns around a day, by the median so as to ignore outliers."""
        rows = StoredRows.of(self._state, self._cache, self._route.sources[0])
        days = priced_days(rows, self._route.days, [symbol], day - STEP_DAYS, day + STEP_DAYS)
        moves = days["close"].log().diff().abs().drop_nans().drop_nulls().to_numpy()
        return 1.4826 * float(np.median(moves)) if len(moves) >= _MOVES_NEEDED else _ASSUMED_MOVE

    def _with_official_closes(self, dividends: pl.DataFrame) -> pl.DataFrame:
        """Prefer the stored daily close, which holds the auction, so that all intervals agree."""
        series = self._state.series(_DAILY).select(
            symbol="instrument", daily_basis=pl.col("basis").fill_null("raw")
        )
        series = self._state.instruments.show_tickers(series).filter(pl.col("daily_basis") != "all")
        closes = self._days_in(_DAILY, dividends.join(series, "symbol"))
        closes = closes.select("symbol", "bar_day", daily="close").unique().join(series, "symbol")
        return dividends.join(closes, ["symbol", "bar_day"], "left").with_columns(
            close=pl.coalesce("daily", "close"),
            prices=pl.coalesce("daily_basis", "prices"),
            own_bar=pl.when(pl.col("daily").is_null())
            .then("own_bar")
            .otherwise(pl.col("came_with").eq_missing(_DAILY.table)),
        )

    def _days_around(self, actions: pl.DataFrame) -> pl.DataFrame:
        """The open and close of the days next to each action, from the route's own sources."""
        shapes = list(self._route.sources)
        if TICKS in shapes and len(self._state.series(minutes := Shape.bars(MINUTE))):
            shapes.insert(shapes.index(TICKS), minutes)
        found = DAYS
        for shape in shapes:
            actions = actions.join(found.rename({"bar_day": "day"}), ["symbol", "day"], "anti")
            found = pl.concat([found, self._days_in(shape, actions)])
        return found.unique(["symbol", "bar_day"], keep="first")

    def _days_in(self, shape: Shape, actions: pl.DataFrame) -> pl.DataFrame:
        """From one table: each action's day or the next with a price, and a split's day before."""
        rows, calendar = StoredRows.of(self._state, self._cache, shape), self._route.days
        found, splits = DAYS, actions.filter(_KIND == "split")
        if shape == _DAILY and len(actions):
            found = days_around(rows, actions)
            known = with_neighbours(actions.select("symbol", "day", "kind"), found)
            day = pl.col("day")
            actions = known.filter(day.ne_missing(pl.col("bar_day"))).select("symbol", "day")
            far = (day - pl.col("day_before") > LONG_WEEKEND).fill_null(True)
            splits = known.filter(_KIND == "split", far).select("symbol", "day")
        later = nearest_days(rows, calendar, actions, back=False)
        return pl.concat([found, *later, *nearest_days(rows, calendar, splits, back=True)])
