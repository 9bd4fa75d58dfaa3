"""Rebasing: a series that is stored adjusted is rescaled by the write that shows a newer action."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain

import numpy as np
import polars as pl

from tickloft.errors import Answer, ConflictError, InputError
from tickloft.kernels.threads import Mapper
from tickloft.market.actions import NO_ACTION, SCALED_PRICES, nearest_split
from tickloft.market.calendars import date_of
from tickloft.market.intervals import DAY
from tickloft.market.likeness import SAME_VENDOR
from tickloft.market.schema import WRITE, Shape
from tickloft.market.spans import LATEST
from tickloft.sources.feed import SOURCE
from tickloft.store.files.edits import Edit
from tickloft.store.lookups.adjusted import bar_day
from tickloft.store.lookups.early_bars import is_early
from tickloft.store.state import State
from tickloft.store.tables import DataFile
from tickloft.write.adjusted.dividend_units import (
    with_dividend_closes,
    with_dividends_rescaled,
)
from tickloft.write.adjusted.proofs import (
    SAME,
    Proof,
    Scale,
    first_move,
    is_large,
    shared_proof,
    was_spike,
)
from tickloft.write.adjusted.samples import Piece
from tickloft.write.adjusted.seam import UnprovenError
from tickloft.write.adjusted.stored import DAY_STATED, SYNC, StoredSeries, stated_by, stated_day
from tickloft.write.adjusted.top_up import TopUp
from tickloft.write.identity.checks import BASIS_ANSWERS, Labels
from tickloft.write.rows.bars import OLDER
from tickloft.write.rows.spool import IncomingRows, SortedRows
from tickloft.write.staging import STAMP, as_text
from tickloft.write.unit import Unit

_AS_TRADED = Answer("Both are as traded, and these correct the stored bars", {"basis": "raw"})
_DAILY = Shape.bars(DAY)
_FACTORS = {f"_{name}": pl.Float64() for name in Scale._fields}
# `_until` is the last stamp to rescale, and `_by` the write to record on those rows, if any.
# `_day` is the day up to which they are then adjusted.
_STORED_SCALES = {"symbol": pl.String(), "_until": pl.Int64(), "_by": pl.Int64()}
_STORED_SCALES |= {"_day": pl.Int32(), **_FACTORS}
_NAMED_IN_NOTES = 5


def _scaled(schema: pl.Schema) -> Iterator[pl.Expr]:
    """Each column that adjustment changes, times its factor in one of the columns `_FACTORS`."""
    for name, kind in schema.items():
        if name in SCALED_PRICES:
            factor = "_price"
        elif name in ("volume", "adj_volume"):
            factor = "_volume" if name == "volume" else "_shares"
        elif name.startswith("adj_") and name.removeprefix("adj_") in SCALED_PRICES:
            factor = "_adj"
        else:
            continue
        if kind.is_numeric():
            values = pl.col(name) * pl.col(factor).fill_null(1)
            yield values if kind.is_float() else values.round().cast(kind)


class _RescaledRows:
    """Incoming rows that are rescaled as they are taken, and marked if they are OLDER."""

    def __init__(self, rows: IncomingRows, scales: pl.DataFrame) -> None:
        self._rows, self._scales = rows, scales
        self.schema, self.spans = rows.schema, rows.spans

    def edges(self) -> list[int]:
        return self._rows.edges()

    def take(self, low: int, high: int) -> pl.DataFrame:
        rows = as_text(self._rows.take(low, high))
        rows = rows.join(self._scales, [SOURCE, "symbol"], "left", maintain_order="left")
        return rows.with_columns(*_scaled(self.schema)).drop(*_FACTORS)


@dataclass
class Rebase:
    """The state, the new rows and their actions, all on one scale unless there are `failures`."""

    state: State
    rows: IncomingRows
    actions: pl.DataFrame | None
    notes: list[str] = field(default_factory=list)
    failures: dict[int, Exception] = field(default_factory=dict)
    learnt: dict[str, str] = field(default_factory=dict)  # by key; see `Rescaling.learnt`
    rescaled: list[str] = field(default_factory=list)  # the keys whose prices moved, on either side


def rebase(state: State, unit: Unit, rows: IncomingRows, mapper: Mapper = map) -> Rebase:
    """Compare a unit's bars with their stored series, and rescale whichever is the older."""
    shape, write, basis = unit.shape, unit.write, unit.labels.basis or "raw"
    done, stated = Rebase(state, rows, unit.actions), stated_day(write.options)
    if "close" not in rows.schema or (basis == "raw" and "adj_close" not in rows.schema):
        return done
    if stated is not None and not write.options.synced:
        done.failures = _impossible_day(state, unit, stated)
    keys = _adjusted_keys(state, shape, basis).intersection(rows.spans["symbol"])
    keys.difference_update(unit.replacing)
    series = StoredSeries(state, shape, basis, sorted(keys), set(unit.continued))
    spans = rows.spans.join(_extents(series), "symbol", "left")
    spans = spans.filter(pl.col("stored_last").is_not_null() | pl.col("symbol").is_duplicated())
    if spans.is_empty() or done.failures:
        return done
    stored, incoming = [], []
    for key, pieces in series.sampler.pieces(rows, spans, unit.actions, unit.lists_actions).items():
        answers = None if write.options.synced else write.options.settle
        known = stated, stated_by(write.options)
        top_up = TopUp(series, key, pieces, known, unit.labels, answers)
        try:
            found = top_up.rescaling()
        except UnprovenError as error:
            symbol, first = state.instruments.symbol_of(key), top_up.blamed[0].source
            for piece in top_up.blamed:
                waits = f"it waits for {write.names[first]}, where " * (piece.source != first)
                message = f"{write.names[piece.source]}: cannot continue {symbol}: {waits}"
                error_of_input = ConflictError(message + error.message, choices=error.choices)
                done.failures.setdefault(piece.source, error_of_input)
            continue
        if found.learnt:
            done.learnt[key] = found.learnt
        if top_up.is_corrected or any(s.price != 1 for s in (found.stored, *found.inputs.values())):
            done.rescaled.append(key)
        if found.stored.changes_prices:
            by = write.first_id + pieces[-1].source
            stored.append((key, found.until, by, found.day, *found.stored))
        if found.stored.shares != 1 and basis == "splits" and shape == _DAILY:
            last = series.of[key].last_day
            actions = chain(series.actions(key), *(piece.actions for piece in pieces))
            if not any(one.kind == "split" and one.day > last for one in actions):
                state = with_dividend_closes(state, state, key, last, basis)
        for source, scale in found.inputs.items():
            if scale.changes_prices or source in found.older:
                factors = scale if scale.changes_prices else SAME
                incoming.append((source, key, source in found.older, *factors))
    if done.failures:
        return done
    if stored:
        scales = pl.DataFrame(stored, _STORED_SCALES, orient="row")
        done.state = _with_series_rescaled(state, shape, basis, scales, mapper)
        done.notes.append(_note("Rebased the stored bars to this download's scale", state, scales))
    if incoming:
        schema = {SOURCE: pl.UInt32(), "symbol": pl.String(), OLDER: pl.Boolean(), **_FACTORS}
        scales = pl.DataFrame(incoming, schema, orient="row")
        done.rows = _RescaledRows(rows, scales)
        if unit.actions is not None and "dividend" in unit.actions and basis != "raw":
            done.actions = _with_rescaled_dividends(state, unit.actions, scales)
        if len(scales := scales.filter((pl.col("_price") != 1) | (pl.col("_adj") != 1))):
            done.notes.append(_note("Rescaled the new bars to match later ones", state, scales))
    return done


def rebase_pair(
    state: State, shape: Shape, earlier: str, later: str, answer: str | None = None
) -> State:
    """Bring two stored series of one instrument to one scale, as if the later were a top-up.

    Raises `UnprovenError` if they come from two downloads whose scales cannot be compared.
    `answer` is the user's APPEND or LAST.
    """
    labels = state.series(shape).filter(instrument=later).select("basis", "vendor")
    basis, vendor = labels.row(0) if len(labels) else (None, None)
    basis, table = basis or "raw", state.table(shape.table)
    if not {earlier, later} <= _adjusted_keys(state, shape, basis):
        return state
    series = StoredSeries(state, shape, basis, sorted([earlier, later]))
    as_input = pl.lit(earlier).alias("symbol"), pl.lit(0, pl.UInt32).alias(SOURCE)
    rows = SortedRows(table.collect(table.scan(keys=[later])).sort("time").with_columns(as_input))
    listed = state.frame("actions").filter(instrument=later, came_with=shape.table)
    amounts = {kind: pl.when(kind=kind).then("amount") for kind in NO_ACTION}
    listed, own = listed.select(*as_input, "ex_date", **amounts), series.of[later]
    spans = rows.spans.join(_extents(series), "symbol")
    if not (pieces := series.sampler.pieces(rows, spans, listed, [0] * own.lists_actions)):
        return state
    stated = own.adjusted_to if own.adjusted_by in (DAY_STATED, SYNC) else None, own.adjusted_by
    if answer:
        stated = None, answer
    found = TopUp(series, earlier, pieces[earlier], stated, Labels(vendor=vendor)).rescaling()
    both = (earlier, found.until, found.stored), (later, LATEST, found.inputs[0])
    due = [
        (key, until, None, found.day, *scale) for key, until, scale in both if scale.changes_prices
    ]
    scales = pl.DataFrame(due, _STORED_SCALES, orient="row")
    return _with_series_rescaled(state, shape, basis, scales, map) if due else state


def unstated_basis_questions(state: State, unit: Unit, moved: pl.DataFrame) -> dict[int, Exception]:
    """The inputs whose shared bars were rescaled, although neither side has a basis.

    `moved` has SOURCE and symbol wherever the first shared close changed.
    """
    unknown = state.series(unit.shape).filter(pl.col("basis").is_null())
    keys = sorted(set(moved["symbol"]).intersection(unknown["instrument"]))
    if not keys or unit.rows is None:
        return {}
    series, failures = StoredSeries(state, unit.shape, "all", keys), dict[int, Exception]()
    spans = unit.rows.spans.join(moved, [SOURCE, "symbol"], "semi").join(_extents(series), "symbol")
    for key, pieces in series.sampler.pieces(unit.rows, spans, None, ()).items():
        for piece in pieces:
            # A finished bar of one price that changed is an ordinary correction here.
            proof = shared_proof([bar._replace(is_last=True) for bar in piece.shared], (), "all")
            proof = proof or _exact_split(series, key, piece)
            if proof and abs(proof.price - 1) > proof.slack and not _is_small_shift(proof):
                failures[piece.source] = ConflictError(
                    f"{unit.write.names[piece.source]}: the bars it shares with the stored "
                    f"{state.instruments.symbol_of(key)} are {proof.price:.6g} times as high, as "
                    "if rescaled, but no basis was given; if it is another instrument, give it "
                    "another `symbol=`",
                    choices=[*BASIS_ANSWERS.values(), _AS_TRADED],
                )
    return failures


def _exact_split(series: StoredSeries, key: str, piece: Piece) -> Proof | None:
    """The first shared price's move, if it is just a usual split's and the new bars follow it."""
    move = first_move(piece.shared)
    if not move or piece.tail.stamp <= series.of[key].last or not is_large(move.price):
        return None
    old, new, _ = move.bar
    is_round = float(f"{old.close:.2g}") == old.close  # such a price may well double by chance
    if (
        is_round
        or not nearest_split(move.price, move.slack)
        or is_large(piece.tail.close / new.close)
    ):
        return None
    before = series.sampler.bar_before(key, old.day)
    return move if before and not was_spike(move.bar, before) else None


def _is_small_shift(proof: Proof) -> bool:
    """Whether all prices moved by one small amount, which a correction does and no ratio can."""
    prices = zip(proof.bar.old.prices, proof.bar.new.prices, strict=True)
    shifts = [round(new - old, 9) for old, new in prices if old and new]
    return len(shifts) > 1 and len(set(shifts)) == 1 and abs(proof.price - 1) <= SAME_VENDOR


def _with_rescaled_dividends(
    state: State, actions: pl.DataFrame, scales: pl.DataFrame
) -> pl.DataFrame:
    """The inputs' actions in the new unit. An older download repeats a stored dividend as it is."""
    stored = state.frame("actions").filter(kind="dividend", basis="splits")
    stored = stored.select("ex_date", symbol="instrument", _stored="amount")
    paid = pl.col("dividend")
    return (
        actions.join(scales, [SOURCE, "symbol"], "left", maintain_order="left")
        .join(stored, ["symbol", "ex_date"], "left", maintain_order="left")
        .with_columns(
            dividend=pl.coalesce(
                pl.when(pl.col(OLDER), paid > 0).then("_stored"),
                paid / pl.col("_shares").fill_null(1),
            )
        )
        .select(actions.columns)
    )


def _impossible_day(state: State, unit: Unit, stated: int) -> dict[int, Exception]:
    """The inputs that cannot be adjusted up to the stated day."""
    # A day yet to come would make every real download an older one, which overwrites nothing.
    is_to_come = date_of(stated - 1) > datetime.now(UTC).date()
    failures: dict[int, Exception] = {}
    for source, key, last in unit.spans.select(SOURCE, "symbol", "last").rows():
        day = bar_day(state, unit.shape, key, last)
        if day > stated or (is_to_come and day < stated):
            cause = f"has bars up to {date_of(day)}" if day > stated else "exists already"
            failures[source] = InputError(
                f"{unit.write.names[source]}: {cause}, so `adjusted_to=` cannot be "
                f"{date_of(stated)}"
            )
    return failures


def _adjusted_keys(state: State, shape: Shape, basis: str) -> set[str]:
    """The adjusted series on a basis. Rows on another basis are refused elsewhere."""
    series = state.series(shape).filter(pl.col("basis").fill_null("raw") == basis)
    if basis == "raw":
        series = series.filter(pl.col("columns").list.contains("adj_close"))
    return set(series["instrument"])


def _extents(series: StoredSeries) -> pl.DataFrame:
    return series.extents.select(symbol="instrument", stored_first="first", stored_last="last")


def _with_series_rescaled(
    state: State, shape: Shape, basis: str, scales: pl.DataFrame, mapper: Mapper
) -> State:
    """Rewrite the stored bars by `scales`. Fixed bars are rescaled too, and stay fixed."""
    table, edit = state.table(shape.table), Edit(shape.table)

    early = is_early(state, shape.table)

    def rewrite(file: DataFile) -> Edit:
        part = Edit(shape.table)
        rows = table.collect(table.scan(files=[file]))
        factors = rows.select("symbol", "time").join(
            scales, "symbol", "left", maintain_order="left"
        )
        due = pl.col("_until") >= STAMP
        factors = factors.select(pl.when(due).then(pl.col("_by", *_FACTORS)))
        if factors["_price"].count():
            # A bar that was stored while under way keeps its write, which marks it as unfinished.
            written = pl.coalesce(pl.when(~early).then("_by"), WRITE).alias(WRITE)
            rescaled = rows.hstack(factors).with_columns(*_scaled(rows.schema), written)
            part.add(table, rescaled.select(rows.columns))
            part.dropped[file.name] = [np.arange(file.rows)]
        return part

    for part in mapper(rewrite, table.overlapping(keys=scales["symbol"].sort().to_list())):
        edit.extend(part)
    state = edit.apply(state)
    return state if basis == "raw" else with_dividends_rescaled(state, shape, scales)


def _note(what: str, state: State, scales: pl.DataFrame) -> str:
    named = []
    for key, price, adj in scales.unique("symbol", keep="first")["symbol", "_price", "_adj"].rows():
        changes = [f"prices x {price:.8g}"] if price != 1 else []
        changes += [f"adj_close x {adj:.8g}"] if adj != price else []
        named.append(f"{state.instruments.symbol_of(key)} ({', '.join(changes)})")
    more = f" and {len(named) - _NAMED_IN_NOTES:,} more" if named[_NAMED_IN_NOTES:] else ""
    return f"{what}: {', '.join(sorted(named)[:_NAMED_IN_NOTES])}{more}."
