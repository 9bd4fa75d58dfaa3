"""The factor by which each stored action scales the bars before it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from datetime import date
from itertools import repeat
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.adjust import SMALL_SPLITS, STEP_DAYS, dividend_factors, shows_step
from tickloft.kernels.order import Integers
from tickloft.market.calendars import date_of
from tickloft.market.intervals import DAY, MINUTE
from tickloft.market.schema import TICKS, Shape
from tickloft.read.copies import SymbolCopy
from tickloft.read.neighbours import DAYS, nearest_days, with_neighbours
from tickloft.read.routes import Route
from tickloft.read.stored import StoredRows, Visit
from tickloft.store.cache import Cache
from tickloft.store.state import State

_DAILY = Shape.bars(DAY)
_FEW_SYMBOLS = 64
_FEW_ROWS = 8000  # a cast to an enum has to index its categories first


class Steps(NamedTuple):
    """Actions in order of ex-date, with what each multiplies earlier prices and volumes by."""

    owners: Integers  # indices into `Actions.symbols`
    days: Integers
    is_split: np.ndarray
    price: np.ndarray
    volume: np.ndarray
    paid: np.ndarray  # a dividend, in the unit of the route's prices; zero for a split

    def take(self, which: np.ndarray) -> Steps:
        return Steps(*(field[which] for field in self))


class Actions:
    """A frame of actions (symbol, day, kind, amount, basis, close), indexed for reads."""

    @staticmethod
    def of(state: State) -> Actions:
        def load() -> Actions:
            stored = state.frame("actions").rename({"instrument": "symbol"})
            idle = pl.col("amount") == (pl.col("kind") == "split").cast(pl.Float64)
            day = pl.col("ex_date").cast(pl.Int64).alias("day")
            stored = stored.filter(~idle).select("symbol", day, "kind", "amount", "basis", "close")
            return Actions(state.instruments.show_tickers(stored))

        return state.memo("actions", load)

    def __init__(self, frame: pl.DataFrame) -> None:
        self.symbols = frame["symbol"].unique().sort()
        self.enum = pl.Enum(self.symbols)
        self.owner_of = {symbol: owner for owner, symbol in enumerate(self.symbols)}
        self.frame = frame.sort("day", "symbol", "kind").with_row_index("action")
        self.owners = self.owners_of(self.frame["symbol"])
        self._by_copy: WeakKeyDictionary[SymbolCopy, Integers] = WeakKeyDictionary()
        self.days = self.frame["day"].to_numpy()
        self.is_split = (self.frame["kind"] == "split").to_numpy()

    def owners_of(self, symbols: pl.Series) -> Integers:
        """Each symbol's index; one past the last for those without actions."""
        if len(symbols) < _FEW_ROWS:
            none = repeat(len(self.symbols))
            return np.fromiter(
                map(self.owner_of.get, symbols.to_list(), none), np.int64, len(symbols)
            )
        owners = symbols.cast(self.enum, strict=False).to_physical().cast(pl.Int64)
        return owners.fill_null(len(self.symbols)).to_numpy()

    def owners_in(self, copy: SymbolCopy) -> Integers:
        """The owner of each of a cached copy's codes."""
        if (owners := self._by_copy.get(copy)) is None:
            owners = self._by_copy[copy] = self.owners_of(
                pl.Series(list(copy.code_of), dtype=pl.String)
            )
        return owners

    def select(self, symbols: list[str] | None, first_day: int, last_day: int) -> Integers:
        """The symbols' actions that change a bar of `first_day` and lie by `last_day`."""
        start, stop = map(int, self.days.searchsorted([first_day, last_day], "right"))
        if symbols is None:
            return np.arange(start, stop)
        wanted = np.zeros(len(self.symbols) + 1, np.bool_)
        wanted[list(map(self.owner_of.get, symbols, repeat(-1)))] = True
        return np.flatnonzero(wanted.take(self.owners[start:stop])) + start


class Factors:
    """The factors of the actions for one route. Each is worked out when first needed."""

    def __init__(self, state: State, cache: Cache, route: Route, actions: Actions) -> None:
        self.actions = actions
        self._state, self._cache, self._route = state, cache, route
        # NaN until worked out. Symbols that the route's tables lack have nothing to scale.
        keys = pl.concat(state.series(shape).select(symbol="instrument") for shape in route.sources)
        owners = actions.owners_of(state.instruments.show_tickers(keys)["symbol"])
        self._price = np.where(np.isin(actions.owners, owners), np.nan, 1.0)
        self._volume = np.ones(len(actions.days))
        self._paid = np.zeros(len(actions.days))
        self._stepless = np.zeros(len(actions.days), np.bool_)
        self._lock, self._visit = threading.Lock(), Visit()

    def steps(
        self,
        symbols: list[str] | None,
        first_day: int,
        last_day: int,
        dividends: bool,
        visit: Visit,
    ) -> Steps:
        """What the series' basis lacks, after `first_day` and up to `last_day`."""
        actions, basis = self.actions, self._route.basis
        chosen = actions.select(symbols, first_day, last_day)
        chosen = chosen[np.where(actions.is_split[chosen], basis == "raw", dividends)]
        with self._lock:
            if len(pending := chosen[np.isnan(self._price[chosen])]):
                # Looking up closes is part of the same read, and no reason to fill the cache.
                self._visit = Visit(0, visit.missed)
                self._work_out(pending)
        if len(stepless := chosen[self._stepless[chosen]]):
            split = actions.frame.row(int(stepless[0]), named=True)
            raise UsageError(
                f"{split['symbol']} has a split of {split['amount']:g} on {date_of(split['day'])}, "
                "but its prices show no step there. If they are adjusted already, import them "
                "again with --basis splits (or all) and --replace; if the split is wrong, fix it"
            )
        chosen = chosen[(self._price[chosen] != 1) | (self._volume[chosen] != 1)]
        columns = (
            actions.owners,
            actions.days,
            actions.is_split,
            self._price,
            self._volume,
            self._paid,
        )
        return Steps(*columns).take(chosen)

    def _work_out(self, pending: Integers) -> None:
        actions = self.actions
        owners = np.unique(actions.owners[pending])
        related = np.isin(actions.owners, owners)
        # A few daily series cost as little whole as in part. Splits set a dividend's unit.
        if len(owners) > _FEW_SYMBOLS or self._route.sources != (_DAILY,):
            related &= actions.is_split
        frame = actions.frame[np.union1d(pending, np.flatnonzero(related))]
        frame = with_neighbours(frame.rename({"close": "own_close"}), self._days_around(frame))
        is_split = pl.col("kind") == "split"
        splits, dividends = frame.filter(is_split), frame.filter(~is_split)

        held = splits.filter(pl.col("bar_day").is_not_null())
        whole = pl.col("amount").product().over("symbol", "bar_day")
        before = pl.col("close_before")
        stepless = (
            ~whole.is_between(*SMALL_SPLITS)
            & (pl.col("bar_day") - pl.col("day_before") <= STEP_DAYS)
            & (pl.min_horizontal(before, "close") > 0)
            & ~shows_step(before, pl.col("close"), whole)
            & ~((pl.col("open") > 0) & shows_step(before, pl.col("open"), whole)).fill_null(False)
        )
        self._stepless[held.filter(stepless)["action"].to_numpy()] = True
        self._volume[held["action"].to_numpy()] = held["amount"].to_numpy()
        self._price[splits["action"].to_numpy()] = 1 / self._volume[splits["action"].to_numpy()]
        if len(dividends):
            dividends = dividends.with_columns(prices=pl.lit(self._route.basis))
            today = (date.fromisoformat(self._state.version.time[:10]) - date_of(0)).days
            splits = splits.filter(pl.col("day") <= today)
            found = dividend_factors(dividends, splits)
            self._paid[found["action"].to_numpy()] = found["paid"].to_numpy()
            if self._route.sources[0] != _DAILY and _DAILY in self._state.shapes:
                found = dividend_factors(self._with_official_closes(dividends), splits)
            self._price[found["action"].to_numpy()] = found["price"].to_numpy()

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
        splits = actions.filter(pl.col("kind") == "split")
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
        return nearest_days(rows, self._route.days, actions, self._visit, back=back)
