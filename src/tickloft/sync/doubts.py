"""Actions that a vendor lists and its own prices contradict, or that it lists ambiguously.

Each is a question for its symbol. Until it is answered, the table `actions` holds the amount that
is in use and, as `disputed`, the other one. That is also how `check` finds it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date, timedelta
from math import log
from typing import NamedTuple

import polars as pl

from tickloft.errors import VendorError
from tickloft.market.actions import NO_ACTION
from tickloft.market.schema import INSTRUMENT, WRITE, Shape
from tickloft.market.spans import Span
from tickloft.sources.vendors.base import Doubt
from tickloft.sources.vendors.trading_days import calendar_or_clock, days_of
from tickloft.store.catalog import ROW_KEYS, SCHEMAS
from tickloft.store.state import State
from tickloft.sync.actions import actions_of
from tickloft.sync.fetch.deliveries import Delivery
from tickloft.sync.plan.holdings import DAILY
from tickloft.write.adjusted.actions import stored_actions
from tickloft.write.settlements import Settlement, settling
from tickloft.write.writer import Writer

_NEAR = timedelta(7)  # over a longer time, prices may drift as far as an action moves them
_SURE = 0.05  # prices count against an action only if it would leave so much more unexplained
_KEY = ROW_KEYS["actions"]

ExDate = tuple[str, date]  # a symbol and a day


class Move(NamedTuple):
    """Raw prices around an ex-date."""

    before: float
    open: float
    close: float

    def left(self, dividend: float, shares: float) -> float:
        """The move, in logarithms, that these actions leave unexplained at the open or close."""
        return min(abs(log((price * shares + dividend) / self.before)) for price in self[1:])


def judged(
    state: State, deliveries: Sequence[Delivery], *, last: bool
) -> tuple[list[Delivery], list[Delivery]]:
    """The deliveries of a vendor of raw prices, less the actions that those prices contradict.

    Also gives the lists of actions that must wait, as their prices may come with a later commit.
    None waits if these deliveries are the `last`.
    """
    steps = pl.col("split").is_not_null() | pl.col("factor").is_not_null()
    listed = actions_of([deliveries]).filter(steps)
    amounts = {(row["symbol"], row["ex_date"]): row for row in listed.iter_rows(named=True)}
    doubted = [(each.name, doubt.day) for each in deliveries for doubt in each.doubts]
    if not (amounts or doubted):
        return list(deliveries), []
    moves = _moves(state, deliveries, {*amounts, *doubted})
    fixed = state.instruments.show_tickers(state.frame("actions").filter("fixed"), "instrument")
    fixes = {tuple(key): amount for *key, amount in fixed.select(*_KEY, "amount").rows()}
    found: dict[str, list[Doubt]] = defaultdict(list)
    for (symbol, day), move in moves.items():
        if row := amounts.get((symbol, day)):
            sure = {kind: fixes[key] for kind in NO_ACTION if (key := (symbol, day, kind)) in fixes}
            listing = {kind: row[kind] or none for kind, none in NO_ACTION.items()}
            found[symbol] += _contradicted(day, listing, sure, move)
    unpriced = {symbol for symbol, _ in {*amounts, *doubted} - moves.keys()}
    ready, waiting = [], []
    for each in deliveries:
        if not last and each.name in unpriced and each.dataset == "actions":
            waiting.append(each)
        elif each.actions is not None and (found.get(each.name) or each.doubts):
            still = [d for d in each.doubts if not _shown(d, moves.get((each.name, d.day)))]
            own = [doubt for doubt in found[each.name] if doubt.day in each.actions["ex_date"]]
            ready.append(replace(each, actions=_without(each.actions, own), doubts=(*still, *own)))
        else:
            ready.append(each)
    return ready, waiting


def _contradicted(
    day: date, listed: dict[str, float], fixed: dict[str, float], move: Move
) -> list[Doubt]:
    """The split or spin-off without which a day's move is plainly better explained.

    The split is tried first, since a spin-off's factor was worked out from prices.
    """

    def left(amounts: dict[str, float]) -> float:
        return move.left(amounts["dividend"], amounts["split"] / amounts["factor"])

    amounts, doubts = listed | fixed, []
    for kind in ("split", "factor"):
        if kind in fixed or min(amounts["split"], amounts["factor"]) <= 0:
            continue
        if left(amounts) - left(amounts | {kind: 1}) > _SURE:
            why = f"is held back, as the price went from {move.before:g} to {move.close:g}"
            answers = {"it did not happen": 1, "it happened as listed": amounts[kind]}
            doubts.append(Doubt(day, kind, 1, amounts[kind], why, answers))
            amounts[kind] = 1
    return doubts


def _shown(doubt: Doubt, move: Move | None) -> bool:
    """Whether prices plainly bear out the dividend that is in use, and not the other."""
    if move is None or doubt.kind != "dividend":
        return False
    gap = move.left(doubt.other, 1) - move.left(doubt.used, 1)
    return 2 * gap > doubt.other / move.before - doubt.used / move.before > _SURE


def _without(actions: pl.DataFrame, doubts: Iterable[Doubt]) -> pl.DataFrame:
    for doubt in doubts:
        actions = actions.with_columns(pl.when(pl.col("ex_date") != doubt.day).then(doubt.kind))
    return actions


def _moves(state: State, deliveries: Sequence[Delivery], wanted: set[ExDate]) -> dict[ExDate, Move]:
    """The move at each ex-date that has raw bars on both sides, delivered or stored."""
    days = pl.DataFrame(list(wanted), {"symbol": pl.String, "ex_date": pl.Date}, orient="row")
    symbols, moves = set(days["symbol"]), dict[ExDate, Move]()
    delivered: dict[Shape, list[pl.DataFrame]] = defaultdict(list)
    for each in deliveries:
        if each.kind and each.kind.basis == "raw" and each.size and each.name in symbols:
            assert each.rows is not None
            rows = each.rows.with_columns(symbol=pl.lit(each.name))
            delivered[each.kind.shape].append(_dated(rows, each.kind.calendar))
    shapes = [shape for shape in {*state.shapes, *delivered} if shape.interval]
    for shape in [DAILY, *sorted((s for s in shapes if not s.dated), key=str)]:
        left = days.filter(pl.Series([key not in moves for key in days.rows()]))
        if parts := [*_stored(state, shape, left), *delivered[shape]]:
            moves |= _around(pl.concat(parts).unique(["symbol", "time"], keep="last"), left)
    return moves


def _dated(bars: pl.DataFrame, calendar: str | None) -> pl.DataFrame:
    day = days_of(calendar_or_clock(calendar), bars)
    return bars.select("symbol", "time", "open", "close", day=day)


def _stored(state: State, shape: Shape, days: pl.DataFrame) -> Iterable[pl.DataFrame]:
    """The stored raw bars near these ex-dates. Daily ones take one scan for all."""
    raw = state.series(shape).filter(basis="raw").select("instrument", symbol="instrument")
    days = days.join(state.instruments.show_tickers(raw), "symbol")
    if days.is_empty():
        return
    table = state.table(shape.table)
    for some in [days] if shape.dated else days.iter_slices(1):
        dates = some["ex_date"].to_list()
        low, high = Span.parse(min(dates) - _NEAR, max(dates) + _NEAR).limits(shape)
        scan = table.scan(low, high, sorted(set(some["instrument"])))
        bars = scan.select(INSTRUMENT, "time", "open", "close")
        if shape.dated:
            near = pl.date_ranges(pl.col("ex_date") - _NEAR, pl.col("ex_date") + _NEAR)
            asked = some.select(symbol="instrument", time=near).explode("time")
            bars = bars.join(asked.lazy(), [INSTRUMENT, "time"], "semi")
        calendar = state.instruments.calendar_of.get(some["instrument"][0])
        yield _dated(state.instruments.show_tickers(table.collect(bars)), calendar)


def _around(bars: pl.DataFrame, days: pl.DataFrame) -> dict[ExDate, Move]:
    bars = bars.filter(pl.col("close") > 0).sort("symbol", "time")
    opening = pl.when(pl.col("open") > 0).then("open").otherwise("close").first()
    daily = bars.group_by("symbol", "day").agg(opening, pl.last("close"))
    daily = daily.sort("day").with_columns(
        before=pl.col("close").shift().over("symbol"), since=pl.col("day").shift().over("symbol")
    )
    both = days.sort("ex_date").join_asof(
        daily,
        left_on="ex_date",
        right_on="day",
        by="symbol",
        strategy="forward",
        check_sortedness=False,
    )
    near = both.filter(pl.col("day") - pl.col("since") <= _NEAR)
    return {
        (row[0], row[1]): Move(*row[2:]) for row in near.select(*days.columns, *Move._fields).rows()
    }


def record(
    writer: Writer, vendor: str, deliveries: Sequence[Delivery]
) -> list[tuple[str, VendorError]]:
    """Store the deliveries' doubts. Gives each open question with its symbol."""
    doubts = [(each.name, doubt) for each in deliveries for doubt in each.doubts]
    if not doubts:
        return []
    pending, questions = writer.pending, []
    stored = {tuple(map(row.get, _KEY)): row for row in stored_actions(pending.state).to_dicts()}
    for symbol, doubt in doubts:
        key = pending.state.instruments.key_of.get(symbol), doubt.day, doubt.kind
        row = stored.get(key, {})
        held_back = doubt.used == NO_ACTION[doubt.kind]
        was_held = row.get("amount") == NO_ACTION[doubt.kind]
        if not key[0] or row.get("fixed") or (row and row["vendor"] != vendor and not was_held):
            continue  # the user or another source has settled it
        questions.append((symbol, _question(vendor, symbol, doubt)))
        new = dict(zip(_KEY, key, strict=True)) | row | {"disputed": doubt.other}
        if held_back:  # with no vendor, it is not withdrawn for being absent from the next list
            new |= {"amount": doubt.used, "basis": "raw", "source": vendor, "vendor": None}
            new |= {"came_with": None, WRITE: row.get(WRITE) or pending.write_ids([vendor])}
        if new != row:
            pending.upsert("actions", pl.DataFrame([new], SCHEMAS["actions"]), _KEY)
    return questions


def _question(vendor: str, symbol: str, doubt: Doubt) -> VendorError:
    amount = doubt.other if doubt.used == NO_ACTION[doubt.kind] else doubt.used
    size = f" of {amount:g}" if amount != NO_ACTION[doubt.kind] else ""
    return VendorError(
        f"{vendor}'s {doubt.kind}{size} on {doubt.day} {doubt.why}",
        choices=[
            settling(text, Settlement(symbol, doubt.day, doubt.kind, true))
            for text, true in doubt.answers.items()
        ],
    )
