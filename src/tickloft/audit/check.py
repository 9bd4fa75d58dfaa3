"""Running every check on the selected series, or on the store's files."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from functools import partial

import polars as pl

from tickloft.audit.books import crossed_books
from tickloft.audit.findings import (
    DAMAGED_FILE,
    DISPUTED,
    GAP,
    LOST_EVENING,
    WEIGHT,
    Findings,
    spell,
)
from tickloft.audit.gaps import NO_TRADES, find_gaps
from tickloft.audit.prices import PriceCheck
from tickloft.audit.symptoms import (
    DailySymptoms,
    doubled_dividends,
    doubled_histories,
    stale_closes,
)
from tickloft.errors import StoreError
from tickloft.kernels.disputes import slipped_splits
from tickloft.kernels.threads import ahead
from tickloft.market.actions import changes_nothing
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY
from tickloft.market.schema import BOOK, Shape
from tickloft.read.selection import Selection
from tickloft.store.files.delta import files_added, verify_log
from tickloft.store.state import State
from tickloft.store.store import MARKER, Store
from tickloft.store.tables import DataFile, Table

_SUNDAY = 7
_NOTES = (
    "no calendar, so trading days are inferred from the bars.",
    "many quiet bars, so only whole missing sessions count; `gaps` lists every missing bar.",
    "adjusted prices that release 0.1 topped up. If a dividend was paid since the first load, "
    "import the whole history again with `replace=True`.",
)


def check_series(selection: Selection, shapes: list[Shape]) -> Findings:
    """Run every check on the selected symbols and days, in these tables of bars or books."""
    state, instruments = selection.state, selection.state.instruments
    keys = instruments.keys(selection.symbols)
    parts, bars, series = list[pl.DataFrame](), 0, 0
    no_calendar, thin, unproven = set[str](), set[str](), set[str]()
    if BOOK in shapes:
        parts += crossed_books(selection)
    for shape in (shape for shape in shapes if shape.interval):
        prices = PriceCheck(selection, shape)
        symptoms = list(doubled_histories(state, shape, keys))
        if shape.interval == DAY:
            daily = DailySymptoms(state, keys)
            symptoms += [*daily.run(), stale_closes(state, keys)]
            unproven = set(map(instruments.symbol_of, daily.unproven))
        found = [*prices.run(), _gaps(selection, shape, thin)]
        found += [_selected(rows, selection) for rows in symptoms]
        parts += [rows.with_columns(interval=pl.lit(str(shape.interval))) for rows in found]
        bars, series = bars + prices.bars, series + len(prices.series)
        no_calendar.update(prices.series.filter(pl.col("calendar").is_null())["symbol"])
    parts += [_selected(rows, selection) for rows in (_disputes(state), doubled_dividends(state))]
    notes = [
        f"{_symbols_have(symbols)} {note}"
        for symbols, note in zip(
            (no_calendar, set(map(instruments.symbol_of, thin)), unproven), _NOTES, strict=True
        )
        if symbols
    ]
    checked = f"{bars:,} {'bar' if bars == 1 else 'bars'} in {series:,} series"
    checked += " and the books" * (BOOK in shapes)
    return Findings.of(parts, f"{checked} of version {state.version.number}", notes)


def _symbols_have(symbols: set[str]) -> str:
    return f"{min(symbols)} has" if len(symbols) == 1 else f"{len(symbols):,} symbols have"


def _selected(found: pl.DataFrame, selection: Selection) -> pl.DataFrame:
    """The findings within the symbols and days asked for, with tickers in place of keys."""
    found = selection.state.instruments.show_tickers(found)
    if selection.symbols is not None:
        found = found.filter(pl.col("symbol").is_in(selection.symbols))
    low, high = selection.span.limits(Shape.bars(DAY))
    days = (pl.col(edge).str.head(10).str.to_date("%Y-%m-%d") for edge in ("start", "end"))
    first, last = (day.cast(pl.Int64) for day in days)
    return found.filter(last >= low, first < high)


def _gaps(selection: Selection, shape: Shape, thin: set[str]) -> pl.DataFrame:
    gaps = find_gaps(selection, shape, derived=False, thin=thin)
    lost, counted = pl.lit(False), pl.col("missing").replace(0, None)
    if not shape.dated:
        # Release 0.1 dropped the Sunday evening with which Monday's session opens.
        calendars = selection.state.instruments.calendar_of
        early = {name for name in set(calendars.values()) if get_calendar(name).rollover < 0}
        keys = (key for key, name in calendars.items() if name in early)
        lost = pl.col("symbol").is_in(list(map(selection.state.instruments.symbol_of, keys)))
        lasted = pl.col("end") - pl.col("start")
        lost &= (pl.col("start").dt.weekday() == _SUNDAY) & (pl.col("reason") == NO_TRADES)
        lost &= lasted.is_between(timedelta(minutes=50), timedelta(hours=12))
    return gaps.filter((pl.col("reason") != NO_TRADES) | lost).select(
        "symbol",
        spell(pl.col("start", "end"), gaps.schema["start"] == pl.Date),
        pl.col("missing").alias(WEIGHT),
        kind=pl.when(reason=NO_TRADES).then(pl.lit(LOST_EVENING)).otherwise(pl.lit(GAP)),
        bars=counted,
        detail=pl.format(
            "{} missing, {}", counted.cast(pl.String).fill_null("whole days"), "reason"
        ),
    )


def _disputes(state: State) -> pl.DataFrame:
    """Actions that were reported with two amounts or on two days, until one is fixed."""
    actions = state.frame("actions").filter(pl.col("fixed").ne_missing(True))
    amounts = actions.drop_nulls("disputed").select(
        "instrument",
        first="ex_date",
        last="ex_date",
        detail=pl.when(changes_nothing())
        .then(pl.format("{} of {}, held back as a sync's question", "kind", "disputed"))
        .when(pl.col("vendor").is_not_null())
        .then(pl.format("{} of {}, where another listing gives {}", "kind", "amount", "disputed"))
        .otherwise(pl.format("{} of {}, which replaced one of {}", "kind", "amount", "disputed")),
    )
    days = slipped_splits(actions, actions).with_columns(detail=pl.lit("equal splits on both days"))
    first, last = pl.col("first"), pl.col("last")
    return pl.concat([amounts, days]).select(
        "detail",
        symbol="instrument",
        start=spell(first, True),
        end=spell(last, True),
        kind=pl.lit(DISPUTED),
    )


def check_files(store: Store) -> Findings:
    """Read the records, logs and data files of every version that is not pruned."""
    folder, faults = store.folder, list[str]()

    def attempt(work: Callable[[], object]) -> None:
        try:
            work()
        except (StoreError, OSError) as error:
            faults.append(str(error))

    if not folder.exists(MARKER):
        store.state()  # raises the error that says there is no store
    attempt(store.state)
    with store.holding_all():
        wanted: dict[str, dict[int, int]] = {}  # each table's Delta versions, with their checksums
        names: list[tuple[str, str]] = []
        below, spared = 0, set[int]()
        try:
            below, spared = store.versions.pruned()
        except StoreError as error:
            faults.append(str(error))
            below = store.versions.latest()
        latest = store.versions.latest()

        def read_record(number: int) -> None:
            record = store.versions.read(number)
            for name, version in record.tables.items():
                if number >= below or number in spared:
                    wanted.setdefault(name, {})[version] = record.checksums[name]
            if number == latest:
                store.require_newest(record, folder.list())

        def read_log(name: str, checksums: dict[int, int]) -> None:
            verify_log(folder, name, checksums)
            names.extend((name, file) for file in files_added(folder, name, set(checksums)))

        def verify(place: tuple[str, str]) -> None:
            attempt(partial(Table(folder, place[0]).verify, DataFile(place[1], 0, 0)))

        attempt(store.versions.snapshots)
        for number in range(1, latest + 1):
            attempt(partial(read_record, number))
        for name, versions in wanted.items():
            attempt(partial(read_log, name, versions))
        list(ahead(verify, names))
    rows = pl.DataFrame({"detail": sorted(set(faults))}, {"detail": pl.String})
    checked = f"{len(names):,} data files and the logs of {len(wanted):,} tables"
    return Findings.of([rows.with_columns(kind=pl.lit(DAMAGED_FILE))], checked)
