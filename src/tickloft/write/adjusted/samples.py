"""Picking, from new rows and stored ones, the few bars that show how their scales compare."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from tickloft.market.actions import NO_ACTION, changes_nothing
from tickloft.market.calendars import get_calendar
from tickloft.market.schema import ORIGIN, Origin, Shape
from tickloft.sources.feed import SOURCE
from tickloft.store.files.windows import bounded_windows
from tickloft.store.lookups.adjusted import bar_day
from tickloft.store.state import State
from tickloft.store.tables import FILE_ROWS
from tickloft.write.adjusted.proofs import Action, Bar, SharedBar
from tickloft.write.rows.spool import IncomingRows
from tickloft.write.staging import STAMP, extent, plan_windows, sorted_keys

_VALUES = Bar._fields[2:]
_PIECE = [SOURCE, "symbol"]
_SHARED_BARS = 3  # enough to see past one that was corrected


@dataclass
class Piece:
    """What one input has of one series. `head` and `tail` are its first and last bar."""

    source: int
    head: Bar
    tail: Bar
    lists_actions: bool
    actions: list[Action] = field(default_factory=list)
    shared: list[SharedBar] = field(default_factory=list)  # the first few that are stored too
    neighbour: Bar | None = None  # the last stored bar if it ends later, else the next one


class Sampler:
    """Samples the series of one table. Of raw ones, only bars with `adj_close` count."""

    def __init__(self, state: State, shape: Shape, basis: str) -> None:
        self._state, self._shape, self._table = state, shape, state.table(shape.table)
        self._priced = pl.col("close") != 0
        if basis == "raw":
            self._priced &= pl.col("adj_close").is_not_null()

    def pieces(
        self,
        rows: IncomingRows,
        spans: pl.DataFrame,
        actions: pl.DataFrame | None,
        lists_actions: Collection[int],
    ) -> dict[str, list[Piece]]:
        """For each key, its pieces in order of time.

        `spans` are those of `rows` that matter, with the `stored_first` and `stored_last` of each.
        """
        listed = self._listed(actions, spans)
        ends, shared, closes = self._compared(rows, spans, listed)
        last_of = dict(spans.select("symbol", "stored_last").rows())
        found: dict[tuple[int, str], Piece] = {}
        for source, key, *values in ends.iter_rows():
            bar = self._bar(key, *values)
            found.setdefault((source, key), Piece(source, bar, bar, source in lists_actions))
            found[source, key].tail = bar
        for source, key, stamp, *both in shared.iter_rows():
            piece = found[source, key]
            new, old = both[: len(_VALUES)], both[len(_VALUES) :]
            is_last = stamp in (piece.tail.stamp, last_of[key])
            piece.shared.append(
                SharedBar(self._bar(key, stamp, *old), self._bar(key, stamp, *new), is_last)
            )
        listed = listed.join(closes, [*_PIECE, "day"], "left").drop("stamp").sort("day", "kind")
        for source, key, *action in listed.iter_rows():
            if (source, key) in found:
                found[source, key].actions.append(Action(*action))
        for source, key, *values in self._neighbours(spans, shared):
            if (source, key) in found:
                found[source, key].neighbour = self._bar(key, *values)
        pieces = defaultdict(list)
        for (_, key), piece in sorted(found.items(), key=lambda item: item[1].head.stamp):
            pieces[key].append(piece)
        return pieces

    def bar_before(self, key: str, day: int) -> Bar | None:
        """The last stored bar before a day."""
        stamp = self._first_stamp(key, day)
        wanted = pl.DataFrame({SOURCE: 0, "symbol": key, "at": stamp, "last": stamp})
        extents = self._state.extents(self._shape, [key])
        found = self._nearest(wanted.with_columns(first=extents["first"]), "backward")
        return next((self._bar(*row[1:]) for row in found), None)

    def _bar(self, key: str, stamp: int, *values: Any) -> Bar:
        return Bar(stamp, bar_day(self._state, self._shape, key, stamp), *values)

    def _first_stamp(self, key: str, day: int) -> int:
        if self._shape.dated:
            return day
        calendar = get_calendar(self._state.instruments.calendar_of.get(key, "24/7"))
        return calendar.day_start(day) // self._shape.unit_ns

    def _stored(self, low: int, high: int, keys: list[str]) -> pl.LazyFrame:
        scan = self._table.scan(low, high, keys)
        origin = pl.col(ORIGIN) if ORIGIN in self._table.schema else pl.lit(0).alias(ORIGIN)
        return scan.select("symbol", *_values(self._table.schema), origin).filter(self._priced)

    def _listed(self, actions: pl.DataFrame | None, spans: pl.DataFrame) -> pl.DataFrame:
        """SOURCE, symbol, day, kind, amount and the day's first stamp, of the inputs' actions."""
        if actions is None:
            actions = spans.select(*_PIECE, ex_date=pl.lit(None, pl.Date), split=1.0).clear()
        kinds = [kind for kind in NO_ACTION if kind in actions.columns]
        listed = (
            actions.with_columns(pl.col(kinds).cast(float), day=pl.col("ex_date").cast(pl.Int64))
            .unpivot(kinds, index=[*_PIECE, "day"], variable_name="kind", value_name="amount")
            .filter(pl.col("amount") > 0, ~changes_nothing())
            .unique()
            .group_by(*_PIECE, "day", "kind")
            .agg(pl.sum("amount"))
        )
        stamps = [self._first_stamp(*row) for row in listed.select("symbol", "day").iter_rows()]
        return listed.with_columns(stamp=pl.Series(stamps, dtype=pl.Int64))

    def _compared(
        self, rows: IncomingRows, spans: pl.DataFrame, listed: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        """Each piece's outer bars, its first shared bars, and its closes around its ex-dates."""
        keys = sorted_keys(spans)
        overlaps = (
            pl.col("first") <= pl.col("stored_last"),
            pl.col("last") >= pl.col("stored_first"),
        )
        stored_keys = sorted_keys(spans.filter(overlaps))
        ex_dates = listed.select(*_PIECE, "day", "stamp").unique().sort("stamp")
        nth = pl.int_range(pl.len()).over(_PIECE)
        is_outer, is_early = (nth == 0) | (nth == pl.len().over(_PIECE) - 1), nth < _SHARED_BARS
        ends, shared, closes = [], [], []
        for window in plan_windows(self._table, rows, stored_keys, *extent(spans)):
            new = rows.take(*window).select(
                SOURCE, pl.col("symbol").cast(pl.String), *_values(rows.schema)
            )
            new = new.filter(self._priced, pl.col("symbol").is_in(keys))
            ends.append(new.filter(is_outer))
            old = self._stored(*window, stored_keys).filter(pl.col(ORIGIN) != Origin.FIXED)
            old_bars = self._table.collect(old.drop(ORIGIN))
            both = new.join(old_bars, ["symbol", "stamp"], maintain_order="left")
            shared.append(both.filter(is_early))
            around = ex_dates
            for strategy, name in (("backward", "close_before"), ("forward", "close")):
                around = around.join_asof(
                    new.select(*_PIECE, "stamp", pl.col("close").alias(name)),
                    on="stamp",
                    by=_PIECE,
                    strategy=strategy,  # type: ignore[arg-type]
                    allow_exact_matches=strategy == "forward",
                    check_sortedness=False,
                )
            closes.append(around.filter(pl.coalesce("close_before", "close").is_not_null()))
        nearest = pl.col("close_before").drop_nulls().last(), pl.col("close").drop_nulls().first()
        around = pl.concat(closes).group_by(*_PIECE, "day").agg(nearest)
        return pl.concat(ends).filter(is_outer), pl.concat(shared).filter(is_early), around

    def _neighbours(self, spans: pl.DataFrame, shared: pl.DataFrame) -> Iterator[tuple[Any, ...]]:
        """SOURCE, key and the values of the stored bar next to each span that shares none."""
        spans = spans.join(shared, _PIECE, "anti")
        first, last = pl.col("stored_first"), pl.col("stored_last")
        later = spans.filter(pl.col("last") >= last)
        earlier = spans.filter(pl.col("last") < last)
        yield from self._nearest(
            later.select(*_PIECE, at=last + 1, first=first, last=last), "backward"
        )
        yield from self._nearest(
            earlier.select(*_PIECE, at="last", first="last", last=last), "forward"
        )

    def _nearest(self, wanted: pl.DataFrame, strategy: Any) -> Iterator[tuple[Any, ...]]:
        """For each row, the stored bar next to the stamp `at`, between `first` and `last`."""
        if wanted.is_empty():
            return
        pending, (low, high) = wanted.select(*_PIECE, "at").sort("at"), extent(wanted)
        at = pending["at"].to_numpy()
        # The bar is nearly always right there, so the rest of the history is read only if not.
        assert self._shape.interval
        margin = 1 if self._shape.dated else self._shape.interval.nanoseconds // self._shape.unit_ns
        if strategy == "backward":
            cut = max(int(at[0]) - 7 * margin, low)
            stretches = [(cut, high), (low, cut)]
        else:
            cut = min(int(at[-1]) + 7 * margin, high)
            stretches = [(low, cut), (cut, high)]
        for stretch in (one for one in stretches if one[0] < one[1]):
            windows = list(bounded_windows(self._table, FILE_ROWS, *stretch, sorted_keys(pending)))
            for window in reversed(windows) if strategy == "backward" else windows:
                scan = self._stored(*window, sorted_keys(pending)).drop(ORIGIN).sort("stamp")
                joined = pending.join_asof(
                    self._table.collect(scan),
                    left_on="at",
                    right_on="stamp",
                    by="symbol",
                    strategy=strategy,
                    allow_exact_matches=False,
                    check_sortedness=False,
                )
                yield from joined.drop_nulls("stamp").drop("at").iter_rows()
                if (pending := pending.filter(joined["stamp"].is_null())).is_empty():
                    return


def _values(schema: Collection[str]) -> list[pl.Expr]:
    """The stamp and the values of `Bar`, null where a table lacks them."""
    values = (pl.col(name) if name in schema else pl.lit(None).alias(name) for name in _VALUES)
    return [
        STAMP.cast(pl.Int64).alias("stamp"),
        *(value.cast(pl.Float64, strict=False) for value in values),
    ]
