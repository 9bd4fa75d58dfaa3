"""The steps of `adj_close / close` that no stored action accounts for."""

from __future__ import annotations

import threading
from collections.abc import Iterator

import numpy as np
import polars as pl

from tickloft.kernels.adjust import dividend_factor
from tickloft.kernels.grid import period_starts
from tickloft.kernels.order import by_symbol, run_starts, stamps
from tickloft.market.actions import (
    DIVIDEND_SLIP_DAYS,
    SMALL_SPLITS,
    STEP_DAYS,
    nearest_split,
    shows_step,
)
from tickloft.market.intervals import DAY
from tickloft.market.schema import INSTRUMENT, Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.read.adjust.ex_date_closes import last_days
from tickloft.read.adjust.steps import Actions, Steps, between
from tickloft.read.as_of.timing import trading_days
from tickloft.read.bars.derive import day_stamp
from tickloft.read.bars.routes import Route
from tickloft.store.lookups.adjusted import split_steps_to
from tickloft.store.state import State

_DAILY = Shape.bars(DAY)
_ROWS_PER_READ = 4_000_000
_FLOAT_NOISE = 1e-6  # vendors pass prices through 32-bit floats
_SPLIT_ROUNDING = 1e-4  # what is left of a step when its split is taken out
_LEAST_STOCK_DIVIDEND = 0.015  # smaller steps are everyday cash dividends, and raise no question
_NEAR_A_SPLIT = 0.001, 0.06  # by itself, and beside a listed dividend
_NO_END = 2**31
_NO_STEPS = pl.DataFrame(
    schema={"owner": pl.Int64, "day": pl.Int64, "kind": pl.String}
    | {"price": pl.Float64, "volume": pl.Float64, "doubtful": pl.Boolean}
)

_PRICE, _KIND = pl.col("price"), pl.col("kind")
_IS_STEP = (_PRICE - 1).abs() > _FLOAT_NOISE
_IS_LARGE = ~_PRICE.is_between(*SMALL_SPLITS, closed="none")


class RatioSteps:
    """For one route. A symbol's steps are found when first needed, from the day asked for."""

    def __init__(self, state: State, route: Route) -> None:
        self._state, self._route, self._actions = state, route, Actions.of(state)
        self._found = _NO_STEPS
        self._steps = self._doubtful = Steps.of(_NO_STEPS)
        self._lock = threading.Lock()
        # Daily bars place a step most exactly, so intraday bars use the daily series' steps.
        dated = [shape for shape in route.sources if shape.dated]
        shapes = [*dated, _DAILY, *(shape for shape in route.sources if shape.interval)]
        self._shapes = list(dict.fromkeys(shapes)) if route.basis != "all" else []
        # For each owner: the index of the shape with its ratios, and the day they are read from.
        self._source = np.full(len(self._actions.symbols) + 1, -1)
        self._since = np.full(len(self._source), LATEST)
        for index, shape in reversed(list(enumerate(self._shapes))):
            if shape in state.shapes and "adj_close" in state.table(shape.table).schema:
                series = state.series(shape).filter(
                    pl.col("columns").list.contains("adj_close"), pl.col("basis").ne_missing("all")
                )
                self._source[self._owners(series["instrument"])] = index

    def steps(self, wanted: np.ndarray, first: int, last: int, *, doubtful: bool = False) -> Steps:
        """The steps of the `wanted` owners after day `first` and up to day `last`.

        With `doubtful`, only those that may be splits which nobody has listed.
        """
        with self._lock:
            lacking = wanted & (self._source >= 0) & (first < self._since)
            for index in np.unique(self._source[lacking]).tolist():
                due = lacking & (self._source == index)
                # A second request for earlier days is likely to be followed by more, so it reads
                # the whole history.
                since = first if (self._since[due] == LATEST).all() else EARLIEST
                kept = self._found.filter(~due[self._found["owner"]])
                self._found = pl.concat([kept, *self._find(self._shapes[index], due, since)])
                self._steps = Steps.of(self._found)
                self._doubtful = Steps.of(self._found.filter("doubtful"))
                self._since[due] = since
            steps = self._doubtful if doubtful else self._steps
        return steps.take(between(steps.days, steps.owners, wanted, first, last))

    def _owners(self, keys: pl.Series) -> np.ndarray:
        shown = self._state.instruments.show_tickers(keys.to_frame(INSTRUMENT))
        return self._actions.owners_of(shown["symbol"])

    def _find(self, shape: Shape, due: np.ndarray, since: int) -> Iterator[pl.DataFrame]:
        """Frames like `_NO_STEPS`, each for as many of the `due` owners as one read can hold."""
        state, table = self._state, self._state.table(shape.table)
        keys = state.instruments.keys(self._actions.symbols.filter(due[:-1]).to_list()) or []
        together = max(_ROWS_PER_READ * len(state.series(shape)) // max(table.rows, 1), 1)
        ratio = pl.col("adj_close").cast(pl.Float64, strict=False) / pl.col("close")
        usable = pl.when(ratio.is_finite() & (ratio > 0)).then(ratio)
        low = EARLIEST
        if since > 0:  # the margin holds the bar before, of a week or month too
            low = day_stamp(since - 2 * STEP_DAYS, shape, self._route.days)
        for at in range(0, len(keys), together):
            some = keys[at : at + together]
            scan = table.scan(low, keys=some).select(INSTRUMENT, "time", "close", ratio=usable)
            bars = by_symbol(table.collect(scan))
            if bars["ratio"].count():
                actions = state.frame("actions").filter(pl.col("instrument").is_in(some))
                changes = self._changes(bars, shape, actions.filter(kind="dividend")["instrument"])
                yield self._unexplained(changes, shape, actions)

    def _changes(self, bars: pl.DataFrame, shape: Shape, paying: pl.Series) -> pl.DataFrame:
        """Where the ratio changes: instrument, day and price, and the days it lies between.

        A change lies after the day `since` and up to `until`. One more, with no `until`, takes
        each instrument's last ratio to one.
        """
        days = trading_days(stamps(bars), shape, self._route.days)
        ends = days
        if shape.dated and shape.interval and shape.interval != DAY:
            ends = period_starts(days, shape.interval, 1, self._route.days) - 1
        starts = run_starts(bars[INSTRUMENT])
        keys = bars[INSTRUMENT].gather(starts)
        series = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(bars)))
        rows = bars["ratio"].is_not_null().arg_true().to_numpy().astype(np.int64)
        ratios, owner = bars["ratio"].to_numpy()[rows], series[rows]
        last = np.append(owner[1:] != owner[:-1], True)
        following = np.where(last, 1.0, np.roll(ratios, -1))
        change = following / ratios - 1
        at = np.flatnonzero(np.abs(change) > _FLOAT_NOISE)
        # Where an instrument has stored dividends, which are exact, changes within the vendor's
        # rounding are dropped as noise.
        closes, pair = bars["close"].to_numpy(), np.stack([at, np.minimum(at + 1, len(rows) - 1)])
        adjusted = np.abs(closes[rows[pair]]) * ratios[pair]
        rounding = 2 * _last_digit(adjusted) / adjusted[0]
        pays = keys.is_in(paying.implode()).to_numpy()[owner[at]]
        kept = ~pays | (np.abs(change[at]) > rounding)
        at = at[kept]
        row, final = rows[at], last[at]
        price, later = ratios[at] / following[at], rows[np.minimum(at + 1, len(rows) - 1)]
        next_row = np.minimum(row + 1, len(bars) - 1)
        # Across bars without a ratio, a large step lies where the close shows it best.
        large = (price <= SMALL_SPLITS[0]) | (price >= SMALL_SPLITS[1])
        for hole in np.flatnonzero(large & ~final & (later > next_row)).tolist():
            around = bars["close"][int(row[hole]) : int(later[hole]) + 1]
            misses = (around / around.shift() / price[hole]).log().abs()
            next_row[hole] = row[hole] + (misses.arg_min() or 1)
        followed = (next_row > row) & (series[next_row] == series[row])
        return pl.DataFrame(
            {
                "instrument": keys.gather(owner[at]),
                "day": np.where(followed, days[next_row], ends[row] + 1),
                "price": price,
                "close": bars["close"].gather(row),
                "close_after": bars["close"].gather(later),
                "rounding": rounding[kept] + _FLOAT_NOISE,
                "since": ends[row],
                "until": np.where(final, _NO_END, ends[later]),
                "last_day": ends[np.append(starts[1:], len(bars)) - 1][owner[at]],
            }
        ).filter(_IS_STEP)

    def _unexplained(
        self, changes: pl.DataFrame, shape: Shape, actions: pl.DataFrame
    ) -> pl.DataFrame:
        """What is left of the changes once the stored actions are taken out, as steps."""
        series = self._state.series(shape).select(
            "instrument",
            raw=pl.col("basis").fill_null("raw") == "raw",
            # CRSP's weeks and months get their `adj_close` from its factor of splits.
            only_splits=pl.col("vendor").eq_missing("crsp") & (shape != _DAILY),
            split_steps_to=split_steps_to(),
        )
        reach = last_days(self._state, self._route).rename({"last_day": "reach"})
        changes = changes.join(series, "instrument").join(reach, "instrument")
        # As with actions, a step needs a bar after it. The last ratio stands for later actions.
        is_reached, final = pl.col("day") <= pl.col("reach"), pl.col("until") == _NO_END
        changes = changes.filter(is_reached | (final & (pl.col("since") <= pl.col("reach"))))
        changes = changes.with_columns(paid=False, has_split=False)
        if len(actions):
            changes = _without(changes, actions, shape.table).filter(_IS_STEP)
        is_old = (pl.col("day") <= pl.col("split_steps_to")).fill_null(False)
        was_split = is_old & _IS_LARGE
        changes = changes.with_columns(is_split=pl.col("raw") & (pl.col("only_splits") | was_split))
        found = changes.filter(~pl.col("is_split")).select(
            "instrument",
            "day",
            "price",
            kind=pl.lit("adj_close"),
            volume=1.0,
            doubtful=pl.col("raw") & is_reached & ~is_old & _may_be_split(),
        )
        if len(splits := changes.filter("is_split")):
            implied = pl.DataFrame(self._as_splits(splits), found.schema, orient="row")
            found = pl.concat([found, implied.filter(_IS_STEP)])
        return found.with_columns(owner=self._owners(found["instrument"])).select(_NO_STEPS.columns)

    def _as_splits(self, changes: pl.DataFrame) -> Iterator[tuple[object, ...]]:
        """Each change as a split, and as a step for what the nearest usual split leaves of it."""
        for key, day, price, paid in changes.select("instrument", "day", "price", "paid").rows():
            split = nearest_split(1 / price, _NEAR_A_SPLIT[paid]) or 1 / price
            if self._route.basis == "raw":
                yield key, day, 1 / split, "split", split, False
            if not paid:
                yield key, day, price * split, "adj_close", 1.0, False


def _may_be_split() -> pl.Expr:
    """Whether a step is no ordinary dividend: it is large, rises, or has a split's round ratio."""
    extra, rounding = 1 / _PRICE - 1, pl.col("rounding")  # new shares for each old one
    usual = extra.round(2), 1 / (1 / extra).round().clip(1, 16)  # such as 5%, or one for six
    miss = pl.min_horizontal((_PRICE * (1 + one) - 1).abs() for one in usual)
    is_round = miss <= rounding / 2 + _FLOAT_NOISE
    # What is left beside a listed dividend is known too roughly to tell.
    is_odd = (is_round | (extra < 0) | pl.col("paid")) & ~pl.col("has_split")
    return _IS_LARGE | (is_odd & (extra.abs() > pl.max_horizontal(rounding, _LEAST_STOCK_DIVIDEND)))


def _last_digit(prices: np.ndarray) -> np.ndarray:
    """For each column of prices, the unit they are rounded to: at most 0.01, or 0 if none."""
    unit = np.zeros(prices.shape[1])
    for digits in range(6, 1, -1):
        whole = np.abs(prices - prices.round(digits)) <= prices * 1e-14
        unit[whole.all(axis=0)] = 10.0**-digits
    return unit


def _paired(changes: pl.DataFrame, actions: pl.DataFrame) -> pl.DataFrame:
    """Each action with the change that it accounts for, and by how many days that is `off`.

    That is the change of its day. An action whose day has none was dated otherwise by the vendor,
    if a change of its size lies within a few days. It never accounts for two changes.
    """
    at, amount = pl.col("at"), pl.col("amount")
    facts = "instrument", "kind", "amount", "fixed", "basis", "currency", "came_with"
    actions = actions.select(*facts, paid_on="close", at=pl.col("ex_date").cast(pl.Int64)).sort(
        "at"
    )
    before, after = (
        actions.join_asof(
            changes.sort("since"),
            left_on="at",
            right_on="since",
            by="instrument",
            strategy=strategy,
            allow_exact_matches=strategy == "forward",
            check_sortedness=False,
        )
        for strategy in ("backward", "forward")
    )
    off = pl.max_horizontal(pl.col("since") + 1 - at, at - pl.col("until"), 0)
    drop = pl.when(kind="dividend").then(amount / pl.col("close")).otherwise(1 - amount)
    alike = (_KIND == "split") | (drop / (1 - _PRICE)).is_between(0.5, 2)
    return (
        pl.concat([before, after])
        .drop_nulls("change")
        .filter(at <= pl.col("reach"), (off == 0) | ((off <= DIVIDEND_SLIP_DAYS) & alike))
        .with_columns(off=off)
        .sort("off")
        .unique(["instrument", "at", "kind"], keep="first")
    )


def _without(changes: pl.DataFrame, actions: pl.DataFrame, table: str) -> pl.DataFrame:
    """The changes, less what these actions explain. An action has priority: it may be a fix."""
    # A source that lists its actions is adjusted up to its last bar, like any series with actions.
    listed = actions.filter(pl.col("came_with").is_not_null() | pl.col("source").is_null())
    beyond = (pl.col("until") == _NO_END) & (pl.col("last_day") == pl.col("since"))
    changes = changes.filter(~(beyond & pl.col("instrument").is_in(listed["instrument"].implode())))
    changes = changes.drop("paid", "has_split").with_row_index("change")

    is_split, amount = _KIND == "split", pl.col("amount")
    as_traded = pl.col("raw") & (pl.col("basis") == "raw") & pl.col("currency").is_null()
    # The close that was stored with a dividend may be from mid-session, so its bar goes first.
    is_own = (as_traded | (pl.col("came_with") == table)) & (pl.col("at") == pl.col("until"))
    own_close = pl.when(is_own).then("close_after")
    close = pl.coalesce(own_close, "paid_on", pl.when(as_traded).then("close_after"))
    # Only a dividend of that very day and of a known unit can be measured against its change. A
    # fix, a factor or any other dividend replaces the whole of it.
    is_measured = (_KIND == "dividend") & ~pl.col("fixed") & (pl.col("off") == 0) & (close > 0)
    known = (
        _paired(changes, actions)
        .group_by("change")
        .agg(
            split=amount.filter(is_split).product(),
            dividends=pl.when((is_split | is_measured.fill_null(False)).all()).then(
                (amount / close).filter(~is_split).sum()
            ),
            paid=(~is_split).any(),
            has_split=is_split.any(),
            fixed=(is_split & pl.col("fixed")).any(),
        )
    )
    changes = changes.join(known, "change", "left")
    split, yields = pl.col("split"), pl.col("dividends")
    shown = pl.col("raw") & (split != 1) & shows_step(pl.lit(1.0), _PRICE, split)
    rest = _PRICE * pl.when(shown).then(split).otherwise(1)
    # Vendors measure a dividend against the close before it or after it. A step that is larger
    # than either gives has another cause as well, such as a spin-off.
    before = pl.col("close") / pl.when(shown).then(split).otherwise(1)
    by_ex_close = dividend_factor(pl.lit(1.0), yields)
    least = pl.min_horizontal(by_ex_close, 1 - yields * pl.col("close_after") / before)
    left = (
        pl.when(pl.col("fixed") & ~rest.is_between(*SMALL_SPLITS))
        .then(1.0)
        .when(pl.col("paid") & (rest < least - pl.col("rounding")))
        .then(rest / by_ex_close)
        .when(pl.col("paid") | (shown & ((rest - 1).abs() < _SPLIT_ROUNDING)))
        .then(1.0)
        .otherwise(rest)
    )
    return changes.with_columns(pl.col("paid", "has_split").fill_null(False), price=left)
