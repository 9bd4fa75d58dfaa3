"""Working out what each stored action multiplies earlier prices by, from the closes around it."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from datetime import date

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.adjust import dividend_factors
from tickloft.kernels.order import Integers
from tickloft.market.actions import SMALL_SPLITS, STEP_DAYS, shows_step
from tickloft.market.calendars import date_of
from tickloft.market.intervals import DAY, MINUTE
from tickloft.market.schema import TICKS, Shape
from tickloft.read.neighbours import DAYS, nearest_days, priced_days, with_neighbours
from tickloft.read.routes import Route
from tickloft.read.steps import Actions, Steps, between
from tickloft.read.stored import StoredRows
from tickloft.store.cache import Cache
from tickloft.store.exchange_rates import in_price_currency
from tickloft.store.state import State

_DAILY = Shape.bars(DAY)
_FEW_SYMBOLS = 64
# A small split counts as absent from the prices if it would leave a move this many times the
# usual one. The usual move is never taken as below the first figure, and is the second where
# there are too few days to measure it.
_UNUSUAL = 5
_LEAST_MOVE, _ASSUMED_MOVE = 0.01, 0.04
_MOVES_NEEDED = 8

_KIND, _AMOUNT = pl.col("kind"), pl.col("amount")


class Factors:
    """The steps of the stored actions for one route. Each is worked out when first needed."""

    def __init__(self, state: State, cache: Cache, route: Route) -> None:
        self.actions = actions = Actions.of(state)
        self._state, self._cache, self._route = state, cache, route
        series = pl.concat(state.series(shape) for shape in route.sources)
        series = state.instruments.show_tickers(series.select("basis", symbol="instrument"))
        self._known_raw = series.filter(pl.col("basis") == "raw")["symbol"]
        # Adjusted prices hold every split, unless the user has fixed one that the vendor missed.
        fixed = actions.frame["fixed"].fill_null(False).to_numpy()
        lacked = np.where(actions.is_split, fixed | (route.basis == "raw"), route.basis != "all")
        held = np.isin(actions.owners, actions.owners_of(series["symbol"]))
        count = len(actions.days)
        self._steps = Steps(
            actions.owners,
            actions.days,
            actions.kinds,
            price=np.where(held & lacked, np.nan, 1.0),  # NaN until worked out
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
            split = actions.frame.row(int(stepless[0]), named=True)
            raise UsageError(
                f"{split['symbol']} has a split of {split['amount']:g} on {date_of(split['day'])}, "
                "but its prices show no step there. If they are adjusted already, write them "
                'again with `basis="splits"` (or "all") and `replace=True`; if they are as '
                'traded, with `basis="raw"`; if the split is wrong, fix it'
            )
        return steps.take(chosen[(steps.price[chosen] != 1) | (steps.volume[chosen] != 1)])

    def _work_out(self, pending: Integers) -> None:
        actions, steps = self.actions, self._steps
        owners = np.unique(actions.owners[pending])
        related = np.isin(actions.owners, owners)
        # A few daily series cost as little whole as in part. Splits set a dividend's unit.
        few = len(owners) <= _FEW_SYMBOLS and self._route.sources == (_DAILY,)
        related &= actions.is_split | (few & np.isnan(steps.price))
        related[pending] = True
        frame = actions.frame[np.flatnonzero(related)]
        frame = with_neighbours(frame.rename({"close": "own_close"}), self._days_around(frame))
        splits = frame.filter(_KIND == "split")
        price = np.ones(len(steps.price))
        if len(splits):
            applied = self._applied_splits(splits)
            steps.volume[applied["action"].to_numpy()] = applied["amount"].to_numpy()
            price /= steps.volume
        others = frame.filter(_KIND == "factor", pl.col("bar_day").is_not_null())
        price[others["action"].to_numpy()] = others["amount"].to_numpy()
        if len(dividends := frame.filter(_KIND == "dividend")):
            dividends = self._converted(dividends).with_columns(prices=pl.lit(self._route.basis))
            today = (date.fromisoformat(self._state.version.time[:10]) - date_of(0)).days
            splits = splits.filter(pl.col("day") <= today)
            found = dividend_factors(dividends, splits)
            steps.paid[found["action"].to_numpy()] = found["paid"].to_numpy()
            if self._route.sources[0] != _DAILY and _DAILY in self._state.shapes:
                found = dividend_factors(self._with_official_closes(dividends), splits)
            price[found["action"].to_numpy()] = found["price"].to_numpy()
        steps.price[related] = price[related]

    def _converted(self, dividends: pl.DataFrame) -> pl.DataFrame:
        """A write converts what it can. Here are those whose instrument got its currency later."""
        if not dividends["currency"].count():
            return dividends
        keys = pl.col("symbol").replace_strict(self._state.instruments.key_of)
        dated = dividends.with_columns(instrument=keys, ex_date=pl.col("day").cast(pl.Date))
        return in_price_currency(self._state, dated)

    def _applied_splits(self, splits: pl.DataFrame) -> pl.DataFrame:
        """The splits that scale this route's bars. Marks those that its prices contradict."""
        whole = _AMOUNT.product().over("symbol", "bar_day")
        before = pl.col("close_before")
        at_open = ((pl.col("open") > 0) & shows_step(before, pl.col("open"), whole)).fill_null(
            False
        )
        splits = splits.filter(pl.col("bar_day").is_not_null()).with_columns(
            shown=pl.when(pl.min_horizontal(before, "close") > 0).then(
                shows_step(before, pl.col("close"), whole) | at_open
            ),
            large=~whole.is_between(*SMALL_SPLITS),
            hole=pl.col("bar_day") - pl.col("day_before"),
            leftover=(pl.col("close") * whole / before).log().abs(),
        )
        if self._route.basis != "raw":
            return splits.filter("fixed", "shown")
        # Prices that are known to be as traded get the benefit of any doubt.
        known = pl.col("symbol").is_in(self._known_raw.implode())
        absent = splits.filter(~pl.col("shown"))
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
        """The deviation of the daily returns around a day, unswayed by the few large ones."""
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
        closes = pl.concat([DAYS, *self._near(_DAILY, dividends.join(series, "symbol"))])
        closes = closes.select("symbol", "bar_day", daily="close").unique().join(series, "symbol")
        return dividends.join(closes, ["symbol", "bar_day"], "left").with_columns(
            close=pl.coalesce("daily", "close"), prices=pl.coalesce("daily_basis", "prices")
        )

    def _days_around(self, actions: pl.DataFrame) -> pl.DataFrame:
        """The open and close of the days next to each action, from the route's own sources."""
        shapes = list(self._route.sources)
        if TICKS in shapes and len(self._state.series(minutes := Shape.bars(MINUTE))):
            shapes.insert(shapes.index(TICKS), minutes)
        splits = actions.filter(_KIND == "split")
        found = DAYS
        for shape in shapes:
            if shape == TICKS:  # the last resort, and the slowest
                actions = actions.join(found, "symbol", "anti")
            else:
                on = {"left_on": ["symbol", "day"], "right_on": ["symbol", "bar_day"]}
                actions = actions.join(found, how="anti", **on)  # type: ignore[arg-type]
            before = splits.join(actions, "action", "semi")
            parts = [*self._near(shape, actions), *self._near(shape, before, back=True)]
            found = pl.concat([found, *parts]).unique(["symbol", "bar_day"], keep="first")
        return found

    def _near(
        self, shape: Shape, actions: pl.DataFrame, *, back: bool = False
    ) -> Iterator[pl.DataFrame]:
        rows = StoredRows.of(self._state, self._cache, shape)
        return nearest_days(rows, self._route.days, actions, back=back)
