"""Running every check on the selected series, or on the store's files."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import polars as pl

from tickloft.audit.findings import DAMAGED_FILE, DISPUTED, GAP, WEIGHT, Findings, spell
from tickloft.audit.gaps import NO_TRADES, find_gaps
from tickloft.audit.prices import PriceCheck
from tickloft.errors import StoreError
from tickloft.kernels.disputes import slipped_splits
from tickloft.kernels.threads import ahead
from tickloft.market.intervals import DAY
from tickloft.market.schema import Shape
from tickloft.read.selection import Selection
from tickloft.store.delta import files_added, verify_log
from tickloft.store.store import MARKER, Store
from tickloft.store.tables import DataFile, Table


def check_series(selection: Selection, shapes: list[Shape]) -> Findings:
    state = selection.state
    parts, bars, series, guessed = [], 0, 0, set[str]()
    for shape in shapes:
        prices = PriceCheck(selection, shape)
        found = [*prices.run(), _gaps(selection, shape)]
        parts += [rows.with_columns(interval=pl.lit(str(shape.interval))) for rows in found]
        bars, series = bars + prices.bars, series + len(prices.series)
        guessed.update(prices.series.filter(pl.col("calendar").is_null())["symbol"])
    parts.append(_disputes(selection))
    notes = []
    if guessed:
        who = f"{min(guessed)} has" if len(guessed) == 1 else f"{len(guessed):,} symbols have"
        notes.append(f"{who} no calendar, so trading days are inferred from the bars.")
    checked = f"{bars:,} {'bar' if bars == 1 else 'bars'} in {series:,} series"
    return Findings.of(parts, f"{checked} of version {state.version.number}", notes)


def _gaps(selection: Selection, shape: Shape) -> pl.DataFrame:
    gaps = find_gaps(selection, shape, derived=False).filter(pl.col("reason") != NO_TRADES)
    counted = pl.col("missing").replace(0, None)
    return gaps.select(
        "symbol",
        spell(pl.col("start", "end"), gaps.schema["start"] == pl.Date),
        pl.col("missing").alias(WEIGHT),
        kind=pl.lit(GAP),
        bars=counted,
        detail=pl.format(
            "{} missing, {}", counted.cast(pl.String).fill_null("whole days"), "reason"
        ),
    )


def _disputes(selection: Selection) -> pl.DataFrame:
    """Actions that were reported with two amounts or on two days, until one is fixed."""
    actions = selection.state.frame("actions").filter(pl.col("fixed").ne_missing(True))
    amounts = actions.drop_nulls("disputed").select(
        "instrument",
        first="ex_date",
        last="ex_date",
        detail=pl.format("{} of {}, which replaced one of {}", "kind", "amount", "disputed"),
    )
    days = slipped_splits(actions, actions).with_columns(detail=pl.lit("equal splits on both days"))
    found = selection.state.instruments.show_tickers(pl.concat([amounts, days]), "instrument")
    if selection.symbols is not None:
        found = found.filter(pl.col("instrument").is_in(selection.symbols))
    low, high = selection.span.limits(Shape.bars(DAY))
    first, last = pl.col("first"), pl.col("last")
    return found.filter(last.cast(pl.Int64) >= low, first.cast(pl.Int64) < high).select(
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
        store.state()  # says that there is no store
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
