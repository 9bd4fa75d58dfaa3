"""Converts a table of a book's updates, or of its best levels, into updates in order of arrival."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from tickloft.errors import Answer, Call
from tickloft.market.intervals import MINUTE_NS
from tickloft.market.schema import BOOK, DELETED
from tickloft.sources.feed import LINE, SOURCE
from tickloft.sources.tabular.columns.cleaning import Fault, cell_cause, remark
from tickloft.sources.tabular.columns.doubts import check_one_instrument
from tickloft.sources.tabular.columns.names import name_key
from tickloft.sources.tabular.columns.other_shapes import (
    EVENT,
    IS_BID,
    ORDER,
    SNAPSHOT,
    depth_columns,
)
from tickloft.sources.tabular.columns.roles import listing
from tickloft.sources.tabular.columns.symbols import settle_symbols
from tickloft.sources.tabular.columns.trades import spellings
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.plan import TablePlan
from tickloft.sources.tabular.shapes.conversion import (
    ShapeCleaner,
    ShapeConversion,
    find_roles,
    given_roles,
)
from tickloft.sources.tabular.table import UTC, WALL, RawTable, cell, show
from tickloft.sources.tabular.text.numbers import is_missing
from tickloft.sources.tabular.times.repeated_hour import LATER

_ROLES = {
    "time": "tsevent origintime",
    "symbol": "",
    "side": "",
    "price": "",
    "size": "size amount volume",
}
_SIDES = dict.fromkeys(["bid", "bids", "b", "buy"], "bid")
_SIDES |= dict.fromkeys(["ask", "asks", "a", "offer", "sell", "s"], "ask") | {DELETED: DELETED}
_SNAPSHOTS = dict.fromkeys(["true", "t", "1", "snap", "snapshot"], "yes")
_REMOVALS = dict.fromkeys(["delete", "deleted", "remove"], "yes")
_UPDATES = ["false", "f", "0", "set", "update", "l2update", "delta", "insert", "change", *_REMOVALS]
_SNAPSHOTS |= dict.fromkeys(_UPDATES, "no")
_FLAGGED_SIDES = {"true": "bid", "1": "bid", "false": "ask", "0": "ask"}
_VENUES = ("exchange", "venue", "publisherid")
_MESSAGES_AT_ONCE = 20_000


class _BookCleaner(ShapeCleaner):
    def _values(self, chunk: pl.DataFrame, faults: list[Fault]) -> dict[str, pl.Series]:
        roles = self._plan.roles
        if "side" not in roles:
            levels = (role for role in roles if role.startswith(("bid", "ask")))
            return {n: self._numbers(chunk, n, faults, price="price" in n) for n in levels}

        def fault(role: str, bad: pl.Series, problem: str) -> None:
            faults.append((bad, cell_cause(f"the {role}", chunk[cell(roles[role])], problem)))

        is_flag = IS_BID.fullmatch(name_key(self._table.header[roles["side"]]))
        side = self._words(chunk, "side", _FLAGGED_SIDES if is_flag else _SIDES)
        size = self._numbers(chunk, "size", faults)
        price = self._numbers(chunk, "price", faults, price=True)
        if "event" in roles:
            size = size.set(self._words(chunk, "event", _REMOVALS).is_not_null(), 0)
        level = price.is_not_null() | size.is_not_null()
        fault("side", level & (side == DELETED).fill_null(True), "is neither bid nor ask")
        fault("price", level & price.is_null(), "is missing")
        fault("size", level & ~(size >= 0).fill_null(False), "is not the level's total, 0 or more")
        rule = (self._options.columns or {}).get("snapshot")
        snapshot = pl.repeat(rule in ("first", "all"), len(chunk), eager=True)
        if "snapshot" in roles and (marks := chunk[cell(roles["snapshot"])]).dtype == pl.Boolean:
            snapshot = marks.fill_null(False)
        elif "snapshot" in roles:
            said = self._words(chunk, "snapshot", _SNAPSHOTS)
            fault("snapshot", said.is_null() & ~is_missing(marks), "is neither true nor false")
            snapshot = said.eq_missing("yes")
        return {"side": side, "snapshot": snapshot, "price": price, "size": size}

    def _skip(self, rows: pl.DataFrame, unwanted: pl.Series) -> pl.DataFrame:
        """A bad update is a missed one, so a row with no level takes its place."""
        if "side" not in rows or unwanted.all():
            return super()._skip(rows, unwanted)
        good, symbol = ~pl.col("_bad"), pl.col("symbol").cast(pl.String)
        known = pl.when(symbol.is_in(symbol.filter(good).implode())).then(symbol)
        rows = rows.with_columns(_bad=unwanted).with_columns(known.forward_fill().backward_fill())
        # Its stamp may be the bad part, so it is held between those of its neighbours.
        stamps = {WALL, UTC, LATER} & {*rows.columns}
        for name in stamps:
            stamp = pl.col(name)
            before = pl.when(good).then(stamp).forward_fill().over("symbol")
            after = pl.when(good).then(stamp).backward_fill().over("symbol")
            rows = rows.with_columns(pl.min_horizontal(pl.max_horizontal(stamp, before), after))
        return rows.with_columns(
            pl.when(good).then(pl.exclude(SOURCE, LINE, *stamps, "symbol", "snapshot")),
            pl.col("snapshot") & good.all().over("symbol", WALL),
        ).drop("_bad")


class BookConversion(ShapeConversion):
    shape, cleaner = BOOK, _BookCleaner

    def __init__(self, table: RawTable, options: ReadOptions) -> None:
        self._depth = depth_columns(table.header)
        self._snapshots = (options.columns or {}).get("snapshot")
        # Each symbol's last row so far, which the next chunk's first rows follow.
        self._last: pl.DataFrame | None = None
        super().__init__(table, options)

    def _make_plan(self, first: pl.DataFrame) -> TablePlan:
        table, options = self.table, self._options
        roles = find_roles(table.header, _ROLES, given_roles(table, options))
        # Beside whole books, other columns are of one order or trade, and not of a level.
        keys = enumerate(map(name_key, table.header))
        dropped = [at for at, key in keys if self._depth and key not in _VENUES]
        if self._depth:
            levels = {f"{side}_{what}_{n}": at for (side, n, what), at in self._depth.items()}
            roles = {role: roles[role] for role in ("time", "symbol") if role in roles} | levels
            numbers = sorted(levels)
        else:
            numbers = ["price", "size"]
            roles = self._update_roles(roles, first)
        roles, symbols = self._dated(self._with_stamps(roles, first)), None
        if options.symbol:
            symbols = [options.symbol] * len(table.names)
        elif "symbol" not in roles:
            check_one_instrument(table, first, options)
            unknown = pl.DataFrame(schema={SOURCE: pl.UInt32, WALL: pl.Int64})
            symbols = settle_symbols(table, options, lambda: unknown, complete=False)
        return self._plan_of(roles, numbers, symbols, dropped)

    def _update_roles(self, roles: dict[str, int], first: pl.DataFrame) -> dict[str, int]:
        table = self.table
        for at, key in enumerate(map(name_key, table.header)):
            if ORDER.fullmatch(key):
                raise table.error(
                    f"it holds order-by-order data, as its column {show(table.header[at])} shows; "
                    "a book is stored by price level"
                )
            named = ("snapshot", SNAPSHOT), ("event", EVENT), ("side", IS_BID)
            roles = {role: at for role, pattern in named if pattern.fullmatch(key)} | roles
        if "event" in roles and "snapshot" in spellings(first[cell(roles["event"])]).values():
            roles.setdefault("snapshot", roles["event"])
        for role in ("side", "price", "size"):
            if role not in roles:
                raise table.error(
                    f"none of {listing(table.header)} is known as the {role} of a level; name it",
                    example=Call({"columns": {role: "NAME"}}),
                )
        if self._snapshots in ("first", "all"):
            roles.pop("snapshot", None)
        elif "snapshot" not in roles:
            remark(self.feed, "no column marks snapshots, and a book is null until its first one")
        return roles

    def _require_one_venue(self, rows: pl.DataFrame) -> None:
        """Each venue has a book of its own, and the levels of two would overwrite each other."""
        assert self.plan
        for number, at in enumerate(self.plan.extras.values()):
            if name_key(name := self.table.header[at]) not in _VENUES or self.table.is_export:
                continue
            pairs = rows.select("symbol", venue=f"_{number}").unique().drop_nulls()
            if len(shared := pairs.filter(pl.col("symbol").is_duplicated())):
                venues = shared["venue"].cast(pl.String).str.strip_suffix(".0").unique().sort()
                raise self.table.error(
                    f"it holds books of {shared['symbol'][0]} from several venues; give each its "
                    "own `symbol=`",
                    choices=[Answer(f"Keep only {v}", {"where": {name: v}}) for v in venues],
                )

    def _settle(self, rows: pl.DataFrame) -> None:
        self.timeline.settle(rows, BOOK)

    def _shaped(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        rows = self.timeline.with_instants(rows, BOOK, self._cleaner.reject)
        rows = rows.with_columns(pl.col("symbol").cast(pl.Categorical))
        for part in rows.iter_slices(_MESSAGES_AT_ONCE if self._depth else len(rows) + 1):
            earlier = part.clear() if self._last is None else self._last
            both = self._in_order(pl.concat([earlier, part], how="diagonal_relaxed"))
            if self._snapshots == "first" and not self._depth:
                opening = pl.first("snapshot") & (pl.col("time") == pl.first("time"))
                both = both.with_columns(opening.over("symbol", SOURCE))
            self._require_one_venue(both)
            self._last = both.filter(pl.col("symbol").is_last_distinct())
            if self._depth:
                yield _changes(both, len(earlier), self._depth)
            else:
                yield self._with_breaks_marked(both)[len(earlier) :]

    def _with_breaks_marked(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Binance's `pu` is the id of the update before. If that is absent, it was missed."""
        assert self.plan
        extras = {name: pl.col(f"_{at}") for at, name in enumerate(self.plan.extras)}
        if self.table.is_export or not {"pu", "last_update_id"} <= extras.keys():
            return rows
        previous, last = (extras[n].cast(pl.Int64, strict=False) for n in ("pu", "last_update_id"))
        missed = (previous > last.shift().over("symbol", SOURCE)) & ~pl.col("snapshot")
        marks = rows.filter(missed).select("time", "symbol", "snapshot", SOURCE, LINE)
        return pl.concat([marks, rows], how="diagonal").sort(SOURCE, LINE, maintain_order=True)

    def _in_order(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Updates apply in their order of arrival, so none is stamped before the row it follows."""
        if rows["time"].is_sorted():
            return rows
        stamp, book = pl.col("time").to_physical(), ["symbol", SOURCE]
        reached = rows.select(stamp.cum_max().over(book)).to_series()
        late = reached - rows["time"].to_physical()
        falls, rises = (stamp.diff() < 0).sum(), (stamp.diff() > 0).any()
        newest_first = rows.select(((falls > 1) & ~rises).over(book)).to_series()
        if (far := (late > MINUTE_NS) | (newest_first & (late > 0))).any():
            raise self.table.error(
                "its stamp is over a minute before that of an earlier row, or the rows run "
                "backwards, but a book's updates must come in their order of arrival; sort them",
                rows[LINE][far.arg_true()[0]],
            )
        if (late > 0).any():
            remark(self.feed, "updates stamped before the row that they follow took its stamp")
        return rows.with_columns(time=reached.cast(BOOK.time_type))


def _changes(
    books: pl.DataFrame, carried: int, depth: dict[tuple[str, int, str], int]
) -> pl.DataFrame:
    """The updates between rows that each hold a whole book. The first `carried` were given."""
    numbered = books.select("symbol", SOURCE).with_row_index()
    previous = numbered.select(pl.col("index").shift().over("symbol", SOURCE)).to_series()
    opens, before = previous.is_null().to_numpy(), previous.fill_null(0).to_numpy()
    levels = sorted({level for _, level, _ in depth})
    # An opening row that names no level still says that the book is known, and empty.
    parts = [pl.DataFrame({"at": np.flatnonzero(opens)})]
    for side in ("bid", "ask"):
        prices, sizes = (
            books.select(f"{side}_{what}_{level}" for level in levels).to_numpy()
            for what in ("price", "size")
        )
        prices = np.where(sizes > 0, prices, np.nan)
        old = np.where(opens[:, None], np.nan, prices[before])
        same = prices[:, :, None] == old[:, None, :]
        kept = (same & (sizes[:, :, None] == sizes[before][:, None, :])).any(2)
        for price, size, unchanged in (
            (old, 0 * sizes[before], same.any(1)),
            (prices, sizes, kept),
        ):
            at, level = np.nonzero(~np.isnan(price) & ~unchanged)
            found = {"at": at, "price": price[at, level], "size": size[at, level]}
            parts.append(pl.DataFrame(found).with_columns(side=pl.lit(side)))
    updates = pl.concat(parts, how="diagonal").sort("at", maintain_order=True)
    named = pl.col("price").is_not_null() | ~pl.col("at").is_duplicated()
    updates = updates.filter(named, pl.col("at") >= carried)
    at = updates.drop_in_place("at").to_numpy()
    rows = books.drop(f"{side}_{what}_{level}" for side, level, what in depth)[at]
    return rows.hstack(updates).with_columns(snapshot=opens[at])
