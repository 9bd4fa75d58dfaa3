"""Making one instrument of two that turn out to be the same."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date, timedelta

import polars as pl

from tickloft.curate.own_tables import move_own_rows
from tickloft.curate.small_tables import COVERAGE, forget_coverage, keyed_tables
from tickloft.errors import Answer, ConflictError
from tickloft.market.likeness import OTHER_VENDOR
from tickloft.market.schema import INSTRUMENT, ORIGIN, WRITE, Origin, Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.store.catalog import ROW_KEYS
from tickloft.store.catalog.removals import REMOVED
from tickloft.store.files.edits import Edit
from tickloft.store.files.windows import bounded_windows
from tickloft.store.lookups.days import stamps_after
from tickloft.store.lookups.identities import with_removed
from tickloft.store.state import State
from tickloft.store.tables import FILE, FILE_ROWS, ROW
from tickloft.store.transaction import Transaction
from tickloft.write.adjusted.rebase import rebase_pair
from tickloft.write.adjusted.seam import UnprovenError
from tickloft.write.identity.checks import remember_instruments
from tickloft.write.identity.moving import move_rows

# Two contracts or share classes may trade within a fraction of a percent of each other, so two
# closes count as one only if rounding explains their difference.
_ROUNDING, _HALF_CENT = 1e-4, 0.00501
_ONE_DAY = timedelta(1)


def join_instruments(
    pending: Transaction, earlier: str, later: str, on: date, answer: str | None
) -> None:
    """Give the key `earlier` all that `later` has. Of two bars for one time, `later`'s stays.

    Stages nothing unless the two look like one instrument that changed its ticker on `on`.
    """
    pair = _Pair(pending.state, earlier, later, on)
    pair.check_labels()
    state = pair.on_one_scale(answer)
    edits = _Pair(state, earlier, later, on).repeated_bars()
    pending.state = state
    for edit in edits:
        pending.state = edit.apply(pending.state)
    # Options that had only a date are stamped by the calendar, which the two will now share.
    calendars = state.instruments.calendar_of
    if calendar := calendars.get(later) or calendars.get(earlier):
        both = pl.DataFrame({INSTRUMENT: [earlier, later], "calendar": calendar})
        pending.state = remember_instruments(pending.state, both)
    for shape in state.shapes:
        move_rows(pending, shape, [(later, EARLIEST, LATEST, earlier)])
    pending.put(REMOVED, with_removed(pending.state, [later], joined_to=earlier))
    move_own_rows(pending, {later: earlier})
    forget_coverage(pending, [(earlier, on, date.max), (later, date.min, on - _ONE_DAY)])
    for name in keyed_tables(pending):
        rows = pending.state.frame(name)
        if later in rows["instrument"]:
            pending.put(name, _joined(name, rows, earlier, later, on))


def _joined(name: str, rows: pl.DataFrame, earlier: str, later: str, on: date) -> pl.DataFrame:
    """A small table, with the rows of both keys merged under `earlier`."""
    key = pl.col("instrument")
    ours = pl.concat([rows.filter(key == pl.lit(one)) for one in (earlier, later)])
    ours = ours.with_columns(instrument=pl.lit(earlier))
    if name == "instruments":
        tags = ours["tags"].explode().drop_nulls().unique(maintain_order=True)
        ours = ours.select(pl.all().drop_nulls().last()).with_columns(
            listed=pl.lit(ours["listed"].filter(ours["listed"] < on).min(), pl.Date),
            delisted=pl.lit(ours["delisted"][-1], pl.Date),
            tags=tags.implode() if len(tags) else "tags",
        )
    elif name == "series":
        ours = ours.group_by("stored_in", maintain_order=True).agg(
            pl.exclude("columns", "from_ticks", "adjusted_to", "lists_actions").drop_nulls().last(),
            pl.max("adjusted_to"),
            pl.col("lists_actions").all(ignore_nulls=False),
            pl.col("columns").explode().drop_nulls().unique(maintain_order=True),
            pl.col("from_ticks").all(ignore_nulls=False),
        )
    elif name != COVERAGE:
        if "fixed" in ours.columns:
            ours = ours.sort("fixed", maintain_order=True)
        same = ROW_KEYS.get(name) or [column for column in ours.columns if column != WRITE]
        ours = ours.unique(same, keep="last", maintain_order=True)
    return pl.concat([rows.filter(~key.is_in([earlier, later])), ours.select(rows.columns)])


class _Pair:
    """Two instruments that are to be joined, and the checks that they really are one."""

    def __init__(self, state: State, earlier: str, later: str, on: date) -> None:
        self._state, self._earlier, self._later, self._on = state, earlier, later, on
        self._keys = sorted([earlier, later])
        self._old, self._new = map(state.instruments.symbol_of, (earlier, later))

    def _refusal(self, cause: str, choices: Iterable[Answer] = ()) -> ConflictError:
        return ConflictError(f"cannot join {self._old} and {self._new}: {cause}", choices=choices)

    def check_labels(self) -> None:
        ours = pl.col("instrument").is_in(self._keys)
        facts = self._state.frame("instruments").filter(ours)
        for name, plural in (("currency", "currencies"), ("expiry", "expiries")):
            if (values := facts[name].drop_nulls().cast(pl.String)).n_unique() > 1:
                raise self._refusal(f"their {plural} are {' and '.join(values)}")
        series = self._state.frame("series").filter(ours)
        bases = series.group_by("stored_in").agg(pl.col("basis").fill_null("raw").unique().sort())
        for table, (basis, *others) in bases.sort("stored_in").rows():
            if others:
                raise self._refusal(
                    f"in {table}, one has basis {basis} and the other {others[0]}; "
                    "delete one of the two series first"
                )

    def on_one_scale(self, answer: str | None) -> State:
        """The state with both series rebased to one scale.

        Adjusted prices under two tickers may come from downloads of different days.
        """
        state = self._state
        for shape in (shape for shape in state.shapes if shape.interval):
            try:
                state = rebase_pair(state, shape, self._earlier, self._later, answer)
            except UnprovenError as error:
                cause = error.message.partition("; ")[0]
                raise self._refusal(
                    f"{self._new} does not continue {self._old}: {cause}; if a ticker passed "
                    "between companies, delist the first on its last day; otherwise first import "
                    f"a download of {self._new} that overlaps the bars of {self._old}",
                    error.choices,
                ) from None
        return state

    def repeated_bars(self) -> list[Edit]:
        """Edits that leave one bar for each time, given that the two agree where both have one."""
        edits, shared, differ, early, has_history = [], 0, 0, False, False
        for shape in self._state.shapes:
            spans = self._state.extents(shape, self._keys).select("instrument", "first", "last")
            extents = {key: (first, last) for key, first, last in spans.rows()}
            has_history |= self._earlier in extents
            if self._later in extents:
                eve = pl.Series([self._on - _ONE_DAY])
                cut = stamps_after(self._state.instruments, pl.Series([self._later]), eve, shape)
                periodic = shape.dated and str(shape.interval) != "1d"  # stamped before it trades
                early |= extents[self._later][0] < cut[0] and not periodic
            if len(extents) < 2:
                continue
            low = max(first for first, _ in extents.values())
            high = min(last for _, last in extents.values()) + 1
            if low < high and not shape.interval:
                raise self._refusal(f"their {shape.table} overlap in time; delete one side's first")
            if low < high:
                edit, compared, different = self._overlap(shape, low, high)
                edits.append(edit)
                shared, differ = shared + compared, differ + different
        advice = "if a ticker passed between companies, delist the first on its last day"
        if differ * 2 > shared:
            raise self._refusal(
                f"{differ} of the {shared} closes they share differ; {advice}; if they are one "
                "instrument from two vendors, first delete the days they share from one of them"
            )
        if early and has_history and not shared:
            raise self._refusal(
                f"{self._new} has rows from before {self._on} that nothing shows to be "
                f"{self._old}'s; {advice}, and otherwise give the day of {self._new}'s first row"
            )
        return edits

    def _overlap(self, shape: Shape, low: int, high: int) -> tuple[Edit, int, int]:
        table, edit, shared, differ = self._state.table(shape.table), Edit(shape.table), 0, 0
        for window in bounded_windows(table, FILE_ROWS, low, high, self._keys):
            scan = table.scan(*window, self._keys, located=True)
            rows = table.collect(scan.select(INSTRUMENT, "time", "close", ORIGIN, FILE, ROW))
            rows = rows.filter(pl.col("time").is_duplicated()).sort(
                "time",
                pl.col(ORIGIN) == Origin.FIXED,
                pl.col(ORIGIN) == Origin.SUPPLIED,
                pl.col(INSTRUMENT) == pl.lit(self._later),
            )
            losers, winners = rows.gather_every(2), rows.gather_every(2, 1)
            edit.drop(losers)
            gap, size = (losers["close"] - winners["close"]).abs(), winners["close"].abs()
            rounded = (gap <= _HALF_CENT) & (gap <= size * OTHER_VENDOR)
            apart = ((gap > size * _ROUNDING) & ~rounded).drop_nulls()
            shared, differ = shared + len(apart), differ + int(apart.sum())
        return edit, shared, differ
