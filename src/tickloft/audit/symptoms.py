"""Signs that a series was stored wrongly, though each of its bars looks sound.

Release 0.1 could write most of these. Each function gives rows of findings whose `symbol` is
still an instrument's key.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import polars as pl

from tickloft.audit import findings
from tickloft.audit.details import price
from tickloft.audit.findings import spell
from tickloft.kernels.order import by_symbol, run_starts
from tickloft.market.calendars import get_calendar
from tickloft.market.days import weekday
from tickloft.market.intervals import DAY
from tickloft.market.schema import INSTRUMENT, ORIGIN, WRITE, Origin, Shape
from tickloft.store.state import State, per_state
from tickloft.store.tables import FILE_ROWS
from tickloft.store.versions import VersionLog

_FRIDAY, _SUNDAY = 5, 7
_BARS_EACH_SIDE = 8  # a change of volume unit must show in this many bars on each side
_UNIT_STEP = 50  # half of a lot of 100 shares, to allow for a busy week
_SLIP_DAYS = 5
_ROUNDING = 1e-3
_STALE = 4  # how many times further closes lie from the next open than from their own


class DailySymptoms:
    """Finds the symptoms that show only in a whole daily series.

    `unproven` gathers the keys of adjusted series that release 0.1 topped up, and that show no sign
    of being stale.
    """

    def __init__(self, state: State, keys: list[str] | None) -> None:
        self._state, self._shape = state, Shape.bars(DAY)
        self._extents = state.extents(self._shape, keys)
        self.unproven: set[str] = set()

    def run(self) -> Iterator[pl.DataFrame]:
        table = self._state.table(self._shape.table)
        columns = [INSTRUMENT, "time", "close", "volume", WRITE, ORIGIN]
        if table.schema.get("adj_close") == pl.Float64:
            columns.append("adj_close")
        batches = self._extents.with_columns(batch=pl.col("rows").cum_sum() // (4 * FILE_ROWS))
        for batch in batches.partition_by("batch"):
            scan = table.scan(keys=batch["instrument"].to_list()).select(columns)
            rows = by_symbol(table.collect(scan))
            yield _volume_units(rows)
            yield self._early_days(rows)
            if writes := _writes_of_format_1(self._state):
                yield self._stale_top_ups(rows, writes)

    def _early_days(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Sundays without Fridays, unless the market's own week runs so."""
        weekday = pl.col("time").dt.weekday()
        sundays = rows.filter(weekday == _SUNDAY).group_by(INSTRUMENT)
        spans = sundays.agg(first=pl.min("time"), last=pl.max("time"), sundays=pl.len())
        spans = spans.filter(pl.col("sundays") >= 3)
        between = pl.col("time").is_between("first", "last")
        fridays = rows.filter(weekday == _FRIDAY).join(spans, INSTRUMENT).filter(between)
        spans = spans.join(fridays, INSTRUMENT, "anti")
        calendars = self._state.instruments.calendar_of
        likely = [
            key not in calendars or not _trades_on_sundays(calendars[key], first, last)
            for key, first, last in spans.select(
                INSTRUMENT, pl.col("first", "last").cast(int)
            ).rows()
        ]
        detail = pl.format("{} Sundays and no Friday", "sundays")
        return _found(
            spans.filter(pl.Series(likely, dtype=pl.Boolean)), findings.EARLY_DAYS, detail
        )

    def _stale_top_ups(self, rows: pl.DataFrame, writes: dict[int, int]) -> pl.DataFrame:
        """Adjusted rows that 0.1 left as they were when a later write showed a newer action."""
        made = pl.col(WRITE).replace_strict(writes, default=None, return_dtype=pl.Int64)
        adjusted = pl.col("adj_close") if "adj_close" in rows.columns else pl.lit(None, pl.Float64)
        rows = rows.select(INSTRUMENT, "time", made=made, ratio=adjusted / pl.col("close"))
        key, ratio = pl.col(INSTRUMENT), pl.col("ratio")
        top_ups = rows.with_columns(
            first=pl.min("time").over(key), last=pl.col("time").shift(), was=ratio.shift()
        ).filter(key == key.shift(), pl.col("made") > pl.col("made").shift())
        series = self._state.series(self._shape).select("basis", symbol="instrument")
        basis = pl.when(pl.col("was").is_not_null()).then(pl.lit("all")).otherwise("basis")
        top_ups = top_ups.join(series, INSTRUMENT).with_columns(basis=basis)
        top_ups = top_ups.filter(pl.col("basis").is_in(["splits", "all"]))
        ends = self._extents.select(symbol="instrument", end=pl.col("last").cast(pl.Date))
        actions = self._state.frame("actions").select("ex_date", "kind", symbol="instrument")
        # If adj_close / close steps at a dividend, the older rows are already adjusted for it.
        held = (pl.col("time") >= pl.col("ex_date")) & (pl.col("was") < ratio * (1 - 1e-6))
        held |= (pl.col("was") < 1 - 1e-6) & (pl.col("time") < pl.col("ex_date"))
        missed = top_ups.join(actions.join(ends, INSTRUMENT), INSTRUMENT).filter(
            pl.col("ex_date").is_between("last", "end", "right"),
            (pl.col("basis") == "all") | (pl.col("kind") == "split"),
            held.ne_missing(True),
        )
        causes = [
            missed.with_columns(cause=pl.format("they lack the {} of {}", "kind", "ex_date")),
            top_ups.filter(ratio < pl.col("was") * (1 - _ROUNDING)).with_columns(
                cause=pl.format("adj_close / close falls on {}", "time")
            ),
        ]
        stale = pl.concat(part.select(INSTRUMENT, "first", "last", "cause") for part in causes)
        stale = stale.sort("last", maintain_order=True).unique(INSTRUMENT, keep="last")
        self.unproven |= set(top_ups.filter(basis="all")[INSTRUMENT]) - set(stale[INSTRUMENT])
        return _found(stale, findings.STALE_ADJUSTMENT, "topped up later, and " + pl.col("cause"))


@per_state
def _writes_of_format_1(state: State) -> dict[int, int]:
    """The version of each write id made in format 1. Those versions are the store's oldest."""
    log, writes = VersionLog(state.folder), dict[int, int]()
    for number in range(1, state.version.number + 1):
        if (version := log.read(number)).format > 1:
            break
        writes |= dict.fromkeys(map(int, version.writes), number)
    return writes


def _trades_on_sundays(name: str, first: int, last: int) -> bool:
    calendar = get_calendar(name)
    days = calendar.days[calendar.sessions(first, last)]
    return bool((weekday(days) + 1 == _SUNDAY).any())


def _volume_units(rows: pl.DataFrame) -> pl.DataFrame:
    """Volume that steps to a level far off and stays there, while the price does not move."""
    rows = rows.filter(pl.col("volume") > 0)
    volume, close = np.log(rows["volume"].to_numpy()), rows["close"].to_numpy()
    at = np.flatnonzero(np.abs(np.diff(volume)) > np.log(_UNIT_STEP / 5)) + 1
    edges = np.append(run_starts(rows[INSTRUMENT]), len(rows))
    series = edges.searchsorted(at, "right")
    at = at[(at - _BARS_EACH_SIDE >= edges[series - 1]) & (at + _BARS_EACH_SIDE <= edges[series])]
    before, after = (
        volume[at[:, None] + np.arange(_BARS_EACH_SIDE) + shift] for shift in (-_BARS_EACH_SIDE, 0)
    )
    step = np.median(after, axis=1) - np.median(before, axis=1)
    apart = np.maximum(after.min(1) - before.max(1), before.min(1) - after.max(1)) > np.log(5)
    calm = np.abs(close[at] - close[at - 1]) <= 0.2 * np.abs(close[at - 1])
    changes = rows[at].with_columns(first="time", last="time", times=np.exp(np.abs(step)).round())
    changes = changes.with_columns(
        way=pl.Series(np.where(step > 0, "larger", "smaller"), dtype=pl.String)
    )
    changes = changes.filter(apart & calm & (np.abs(step) >= np.log(_UNIT_STEP)))
    detail = pl.format("volume is about {} times {} from here on", price("times"), "way")
    return _found(changes.filter(pl.col(ORIGIN) != Origin.FIXED), findings.VOLUME_UNIT, detail)


def stale_closes(state: State, keys: list[str] | None) -> pl.DataFrame:
    """Years in which a currency's closes stay at their own opens, and miss the next ones.

    Currencies trade through the night, so a true close is the next day's open.
    """
    shape = Shape.bars(DAY)
    is_rate = (pl.col("calendar") == "FX") | (pl.col("type") == "currency")
    rates = state.instruments.frame.filter(is_rate | pl.col("symbol").str.ends_with("=X"))
    chosen = sorted(key for key in rates["instrument"] if keys is None or key in keys)
    table, key = state.table(shape.table), pl.col(INSTRUMENT)
    bars = table.scan(keys=chosen).select(
        INSTRUMENT, "time", "open", "high", "low", "close", ORIGIN
    )
    overnight = (pl.col("time").shift(-1) - pl.col("time")).dt.total_days() == 1
    years = (
        bars.sort(INSTRUMENT, "time")
        .with_columns(
            own=(pl.col("close") - pl.col("open")).abs(),
            missed=(pl.col("close") - pl.col("open").shift(-1)).abs(),
        )
        .filter(key == key.shift(-1), overnight, pl.col("high") > pl.col("low"))
        .filter(pl.col("own").is_not_null(), pl.col(ORIGIN) != Origin.FIXED)
        .group_by(INSTRUMENT, pl.col("time").dt.year())
        .agg(pl.sum("own", "missed"), first=pl.min("time"), last=pl.max("time"), bars=pl.len())
        .filter(pl.col("missed") > _STALE * pl.col("own"), pl.col("bars") > 1)
        .group_by(INSTRUMENT)
        .agg(pl.min("first"), pl.max("last"))
    )
    detail = pl.lit("closes repeat the open, so each is a day old")
    return _found(table.collect(years), findings.STALE_CLOSE, detail)


def doubled_histories(state: State, shape: Shape, keys: list[str] | None) -> Iterator[pl.DataFrame]:
    """Two instruments that have shared a ticker, and hold the same bars."""
    instruments, table = state.instruments, state.table(shape.table)
    keys_by_ticker = defaultdict[str, set[str]](set)
    for ticker, key in instruments.former.select(INSTRUMENT, "instrument").rows():
        keys_by_ticker[ticker] |= {key, instruments.key_of.get(ticker, key)}
    pairs = {pair for group in keys_by_ticker.values() for pair in combinations(sorted(group), 2)}
    for pair in sorted(pair for pair in pairs if keys is None or set(pair) & set(keys)):
        one, other = (state.extent(shape, key) for key in pair)
        if not (one and other):
            continue
        low, high = max(one.first, other.first), min(one.last, other.last) + 1
        if low >= high:
            continue
        left, right = (table.scan(low, high, [key]).select("time", "close") for key in pair)
        same = pl.col("close") == pl.col("close_right")
        shared = left.join(right, "time").select(
            first=pl.min("time"), last=pl.max("time"), bars=same.sum(), share=same.mean()
        )
        copy = max(pair, key=lambda key: (key not in {*instruments.former["instrument"]}, key))
        twin = instruments.symbol_of(pair[pair[0] == copy])
        doubled = table.collect(shared).filter(pl.col("share") > 0.9, pl.col("bars") > 1)
        detail = pl.format("{} bars equal those of {}", "bars", pl.lit(twin))
        doubled = doubled.with_columns(symbol=pl.lit(copy))
        yield _found(doubled, findings.DOUBLED_HISTORY, detail, dated=shape.dated)


def doubled_dividends(state: State) -> pl.DataFrame:
    """Equal dividends a few days apart, from two writes."""
    paid = state.frame("actions").filter(pl.col("kind") == "dividend", pl.col("amount") > 0)
    amount, fixed = pl.col("amount"), pl.col("fixed").fill_null(False)
    paid = paid.sort("instrument", "ex_date").with_columns(first=pl.col("ex_date").shift())
    twice = paid.filter(
        pl.col("instrument") == pl.col("instrument").shift(),
        (pl.col("ex_date") - pl.col("first")).dt.total_days() <= _SLIP_DAYS,
        (amount / amount.shift() - 1).abs() < 0.01,
        pl.col(WRITE) != pl.col(WRITE).shift(),
        ~(fixed | fixed.shift()),
    )
    twice = twice.with_columns(symbol="instrument", last="ex_date")
    return _found(twice, findings.DOUBLED_DIVIDEND, price("amount") + " on both days")


def _found(rows: pl.DataFrame, kind: str, detail: pl.Expr, *, dated: bool = True) -> pl.DataFrame:
    start, end = (spell(pl.col(edge), dated) for edge in ("first", "last"))
    return rows.with_columns(kind=pl.lit(kind), start=start, end=end, detail=detail).select(
        INSTRUMENT, "kind", "start", "end", "detail"
    )
