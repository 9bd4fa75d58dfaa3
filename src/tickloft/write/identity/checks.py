"""What is remembered of each instrument and series, and the writes that contradict it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from tickloft.errors import Answer, ConflictError
from tickloft.market.calendars import calendar_label, get_calendar
from tickloft.market.conditions import ConditionTable, load_conditions
from tickloft.market.schema import INSTRUMENT, TICKS, Basis, Shape
from tickloft.sources.feed import SOURCE
from tickloft.store.catalog import SCHEMAS, upsert
from tickloft.store.state import State
from tickloft.write.identity.dated_options import follow_calendars
from tickloft.write.identity.keys import key_maker
from tickloft.write.staging import DAYS, MINUTES, Staged

# For a series that was stored without a basis. Both options together give it one.
BASIS_ANSWERS = {
    basis: Answer(
        f"Both are adjusted for {held}, each up to its last bar",
        {"basis": basis, "adjusted_to": "last"},
    )
    for basis, held in (("all", "splits and dividends"), ("splits", "splits alone"))
}

REPLACE = Answer("Delete the stored series, and keep these rows alone", {"replace": True})


class Labels(NamedTuple):
    """What a source says of all its rows."""

    basis: Basis | None = None
    calendar: str | None = None
    conditions: str | None = None  # a condition table's text
    vendor: str | None = None
    came_with: str | None = None  # for actions: the table of the prices in the same input
    restamped: str | None = None  # see `Feed.restamped`

    @staticmethod
    def of(
        basis: Basis | None,
        calendar: str | None,
        conditions: str | ConditionTable | None,
        vendor: str | None,
    ) -> Labels:
        """Labels with the calendar's standard name and the condition table's full text."""
        if conditions and not isinstance(conditions, ConditionTable):
            conditions = load_conditions(conditions)
        return Labels(
            basis,
            get_calendar(calendar).name if calendar else None,
            conditions.to_text() if conditions else None,
            vendor,
        )


def market_conflicts(
    state: State, claims: pl.DataFrame, names: Sequence[str], labels: Labels, *, synced: bool = True
) -> dict[int, Exception]:
    """Inputs whose currency or market differs from the stored one or an earlier input's.

    `claims` has SOURCE, INSTRUMENT and columns of `instruments`.
    """
    failures: dict[int, Exception] = {}
    # A sync reports where an instrument is listed today, so its exchange replaces the stored one.
    facts = ["currency", "calendar"] + ([] if synced and labels.vendor else ["exchange"])
    for fact in (fact for fact in facts if fact in claims):
        known = state.frame("instruments")
        if fact == "exchange" and labels.vendor:  # another vendor may spell it otherwise
            others = state.frame("series").filter(pl.col("vendor") != labels.vendor)
            known = known.join(others, "instrument", "anti")
        known = known.select(symbol="instrument", known=fact)
        rows = claims.select(SOURCE, INSTRUMENT, fact).drop_nulls().sort(SOURCE)
        rows = rows.join(known, on=INSTRUMENT, how="left", maintain_order="left")
        if rows[SOURCE].n_unique() > 1:
            rows = rows.with_columns(pl.col("known").fill_null(pl.first(fact).over(INSTRUMENT)))
        # Case matters in a currency: GBp is pence.
        claimed, stored = (
            pl.col(name) if fact == "currency" else pl.col(name).str.to_uppercase()
            for name in (fact, "known")
        )
        for source, key, value, other in rows.filter(claimed != stored).rows():
            if fact == "calendar":
                value, other = calendar_label(value), calendar_label(other)
            symbol = key_maker(state).ticker(key)
            failures[source] = ConflictError(
                f"{names[source]}: gives {symbol} the {fact} {value}, but it has {other}, so this "
                f"looks like another instrument; give it another `symbol=`, or `describe` {symbol} "
                "anew if that has changed",
                choices=[REPLACE],
            )
    return failures


def basis_conflicts(
    state: State,
    shape: Shape,
    spans: pl.DataFrame,
    closes: pl.DataFrame | None,
    names: Sequence[str],
    basis: Basis | None,
) -> dict[int, Exception]:
    """Inputs on another basis than their series. Unknown counts as raw.

    Writing the whole of a series of unknown basis again, with equal closes, gives it a basis.
    `closes` counts, for each key, the closes that are `shared` with the store and that `differ`.
    """
    series = state.series(shape)
    bases = series["basis"]
    unlike = bases != "raw" if basis in (None, "raw") else bases.ne_missing(basis)
    if not unlike.any():
        return {}
    clashes = spans.join(series.filter(unlike).select("basis", symbol="instrument"), on=INSTRUMENT)
    if closes is not None and len(clashes):
        table = state.table(shape.table)
        keys = clashes[INSTRUMENT].unique().sort().to_list()
        stored = table.collect(table.scan(keys=keys).group_by(INSTRUMENT).agg(pl.count("close")))
        agreed = (
            closes.group_by(INSTRUMENT).agg(pl.sum("shared", "differ")).join(stored, on=INSTRUMENT)
        )
        repeated = agreed.filter(pl.col("shared") == pl.col("close"), pl.col("differ") == 0)
        relabelled = pl.col("basis").is_null() & pl.col(INSTRUMENT).is_in(
            repeated[INSTRUMENT].implode()
        )
        clashes = clashes.filter(~relabelled)
    ticker = key_maker(state).ticker
    return {
        source: ConflictError(
            f"{names[source]}: its basis is {basis or 'unknown, which counts as raw'}, but the "
            f"stored {ticker(key)} has basis {stored or 'unknown, which counts as raw'}; if they "
            "do differ, give it another `symbol=`",
            choices=[
                Answer(f"Its basis is {stored or 'raw'} too", {"basis": stored or "raw"}),
                *([BASIS_ANSWERS[basis]] if basis and not stored and shape.interval else []),
            ],
        )
        for source, key, stored in clashes.select(SOURCE, INSTRUMENT, "basis").rows()
    }


def with_stated_basis(state: State, shape: Shape, keys: pl.Series, basis: str) -> State:
    """Give a basis to those of these series that have none, unless they were built from ticks."""
    mine = (pl.col("stored_in") == shape.table) & pl.col("instrument").is_in(keys.implode())
    mine &= ~pl.col("columns").list.contains("trades")
    stated = pl.col("basis").fill_null(pl.when(mine).then(pl.lit(basis)))
    return state.with_frame("series", state.frame("series").with_columns(stated))


def _not_among(keys: pl.Series, known: pl.Series) -> pl.Series:
    """The keys not in `known`. A nightly write often has exactly those, so test that first."""
    return keys.clear() if keys.equals(known) else keys.filter(~keys.is_in(known.implode()))


def remember_instruments(state: State, claims: pl.DataFrame) -> State:
    """Add new instruments, and store the facts in `claims`. A null keeps the stored fact."""
    stored = state.frame("instruments")
    facts = [name for name in SCHEMAS["instruments"] if name in claims and name != "symbol"]
    claims = claims.select(*facts, instrument=INSTRUMENT)
    if not facts and _not_among(claims["instrument"], stored["instrument"]).is_empty():
        return state
    if not claims["instrument"].is_unique().all():
        claims = claims.group_by("instrument").agg(pl.col(facts).drop_nulls().last())
    ticker = pl.col("instrument").replace(key_maker(state).ticker_for)
    rows = claims.join(stored, on="instrument", how="left", suffix="_stored").select(
        "instrument",
        pl.coalesce("symbol", ticker),
        *(pl.coalesce(name, f"{name}_stored") for name in facts),
    )
    known = state.with_frame("instruments", upsert(stored, rows.sort("instrument"), ["instrument"]))
    return follow_calendars(state, known) if "calendar" in facts else known


def remember_series(
    state: State,
    shape: Shape,
    keys: pl.Series,
    staged: Staged,
    labels: Labels,
    replaced: Sequence[str] = (),
) -> State:
    """Record the labels of the series written, and of those of the bars built along with them."""
    own: dict[str, str | None] = {"basis": labels.basis, "vendor": labels.vendor}
    # Rows that were all there already must not make a version, whatever their header.
    own["restamped"] = labels.restamped if staged.stored or replaced else None
    if shape == TICKS:
        own["conditions"] = labels.conditions
    if shape.table not in staged.keys and not (shape == TICKS and labels.conditions):
        # No rows of this shape were stored, so label only the series that already exist.
        keys = keys.filter(keys.is_in(state.series(shape)["instrument"].implode()))
    gained = {table: pl.concat(keys) for table, keys in staged.keys.items()}
    before = state
    state = _record_series(state, shape.table, keys, own, gained, staged.extras, replaced)
    for table, built in gained.items():
        if table != shape.table:
            state = _record_series(state, table, built, {}, gained, staged.extras, ())
    if shape == MINUTES and replaced:
        state = mark_missing_minutes(state, pl.Series(replaced))
    if shape == DAYS and replaced:
        return mark_from_ticks(state, pl.Series(replaced), pl.lit(False))
    if MINUTES.table not in gained:
        return state
    earlier, had_ticks = (before.series(each)["instrument"] for each in (MINUTES, TICKS))
    key = pl.col("instrument")
    written = gained[MINUTES.table]
    # A series of minutes that begins after its ticks were stored lacks their earlier days.
    late = _not_among(had_ticks, earlier)
    if len(late):
        state = mark_missing_minutes(state, late.filter(late.is_in(written.implode())))
    unbroken = pl.col("from_ticks").fill_null(False) | ~key.is_in(
        pl.concat([earlier, late]).implode()
    )
    with_days = _with_sessions(state, written) if shape == TICKS else written.clear()
    return mark_from_ticks(state, written, unbroken & key.is_in(with_days.implode()))


def _with_sessions(state: State, keys: pl.Series) -> pl.Series:
    """The keys whose calendar knows the sessions of every stored minute."""
    first, last = (stamp * MINUTES.unit_ns for stamp in state.table(MINUTES.table).span or (0, 0))
    instruments = state.frame("instruments").filter(pl.col("instrument").is_in(keys.implode()))
    names = instruments["calendar"].drop_nulls().unique()
    known = [
        c.name for c in map(get_calendar, names) if c.starts[0] <= first <= last < c.starts[-1]
    ]
    return instruments.filter(pl.col("calendar").is_in(known))["instrument"]


def mark_from_ticks(state: State, keys: pl.Series, mark: pl.Expr) -> State:
    """Set `from_ticks` on these keys' minutes.

    It is true where each day of the minutes has its daily bar stored, so a daily read need not
    look through the minutes for missing days.
    """
    return _mark_minutes(state, keys, "from_ticks", mark)


def mark_missing_minutes(state: State, keys: pl.Series) -> State:
    """Record that some of these keys' minutes are gone, so that reads look in their ticks."""
    with_ticks = keys.filter(keys.is_in(state.series(TICKS)["instrument"].implode()))
    return _mark_minutes(state, with_ticks, "has_holes", pl.lit(True))


def _mark_minutes(state: State, keys: pl.Series, column: str, mark: pl.Expr) -> State:
    mine = (pl.col("stored_in") == MINUTES.table) & pl.col("instrument").is_in(keys.implode())
    marked = pl.when(mine).then(mark).otherwise(column).alias(column)
    return state.with_frame("series", state.frame("series").with_columns(marked))


def _record_series(
    state: State,
    table: str,
    keys: pl.Series,
    labels: Mapping[str, str | None],
    gained: Mapping[str, pl.Series],
    extras: Mapping[str, list[str]],
    replaced: Sequence[str],
) -> State:
    """Update these keys' rows of `series`. `replaced` keys lose earlier labels and columns."""
    shape = Shape.of_table(table)
    assert shape
    stored, mine = state.frame("series"), state.series(shape)
    given = {name: value for name, value in labels.items() if value is not None}
    columns = extras.get(table, []) if table in gained else []
    tests = [
        *(pl.col(name) == pl.lit(value) for name, value in given.items()),
        *(pl.col("columns").list.contains(pl.lit(name)) for name in columns),
        *([~pl.col("instrument").is_in(list(replaced))] if replaced else []),
    ]
    settled = mine.filter(tests) if tests else mine
    keys = _not_among(keys, settled["instrument"])
    if keys.is_empty():
        return state
    rows = (
        keys.unique()
        .sort()
        .to_frame("instrument")
        .join(mine, on="instrument", how="left", maintain_order="left")
    )
    kept = ~pl.col("instrument").is_in(list(replaced))
    none = pl.lit([], pl.List(pl.String))
    had = pl.when(kept).then(pl.col("columns")).fill_null(none)
    if columns:
        added = pl.concat_list(had, *map(pl.lit, columns)).list.unique(maintain_order=True)
        has_them = ~kept | pl.col("instrument").is_in(gained[table].implode())
        had = pl.when(has_them).then(added).otherwise(had)
    rows = rows.with_columns(
        *(
            (pl.lit(value) if value is not None else pl.when(kept).then(name)).alias(name)
            for name, value in labels.items()
        ),
        stored_in=pl.lit(table),
        columns=had,
    )
    return state.with_frame("series", upsert(stored, rows, ["instrument", "stored_in"]))
