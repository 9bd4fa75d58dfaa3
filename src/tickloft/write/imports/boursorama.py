"""Importing Boursorama's snapshots. A day's ticks and bars are stored together or not at all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl

from tickloft.errors import ConflictError, UsageError
from tickloft.kernels.threads import THREADS, ahead
from tickloft.market.calendars import get_calendar
from tickloft.market.days import day_number
from tickloft.market.intervals import DAY, DAY_NS
from tickloft.market.schema import INSTRUMENT, ORIGIN, TICKS, Origin, Shape
from tickloft.sources.boursorama import VENDOR
from tickloft.sources.boursorama.board import ROUND, read_board
from tickloft.sources.boursorama.cleaning import CleanedDay, DayCleaner, feeds
from tickloft.sources.boursorama.finding import SnapshotFiles
from tickloft.sources.boursorama.markets import PEA_PME, market_of
from tickloft.sources.tabular import ReadOptions
from tickloft.write.identity.checks import remember_instruments
from tickloft.write.staging import ROW_KEY, STAMP
from tickloft.write.writer import Writer

_BATCH_ROWS = 2_000_000
_ROUND_NS = int(ROUND.total_seconds()) * 10**9
_TAGS = {PEA_PME: "pea-pme", "compA": "compA", "compB": "compB"}
_INAPPLICABLE = ("symbol", "interval", "tz", "calendar", "columns", "where", "price_scale")


def import_snapshots(
    writer: Writer, paths: Sequence[Path], reading: ReadOptions, on_bytes: Callable[[int], None]
) -> None:
    if given := [name for name in _INAPPLICABLE if getattr(reading, name)]:
        raise UsageError(f"{paths[0]}: {given[0]} does not apply to Boursorama's snapshots")
    writer.settle()
    listing = SnapshotFiles(paths, writer.scratch)
    for failure in listing.failures:
        writer.fail(failure.name, failure.error)
    writer.note(*listing.notes)
    by_day = listing.days()
    if not by_day:
        return
    companies, cleaner = _Companies(writer), DayCleaner()
    foreign = _foreign_symbols(writer)
    batch: list[CleanedDay] = []
    # Unpickling holds the GIL, so extra threads are there to decompress other files meanwhile.
    boards = ahead(partial(read_board, skip_bad_rows=reading.skip_bad_rows), by_day, THREADS + 2)
    for snapshots, board in zip(by_day, boards, strict=True):
        for failure in board.failures:
            writer.fail(failure.name, failure.error)
        if board.rows_read:
            batch.append(_without(writer, cleaner.clean(board), foreign))
        on_bytes(sum(snapshot.size for snapshot in snapshots))
        if snapshots is by_day[-1] or sum(len(day.ticks) for day in batch) > _BATCH_ROWS:
            companies.add(_store(writer, [day for day in batch if _covers_stored(writer, day)]))
            # A company's latest name is known only at the end, but each commit needs a name.
            companies.store(final=snapshots is by_day[-1])
            writer.checkpoint()
            batch = []


def _foreign_symbols(writer: Writer) -> set[str]:
    """Symbols with prices from another source, which these sparse samples must not overwrite."""
    if writer.options.replace:
        return set()
    state = writer.pending.state
    others = state.frame("series").filter(pl.col("vendor").ne_missing(VENDOR))
    return set(state.instruments.show_tickers(others, "instrument")["instrument"])


def _without(writer: Writer, day: CleanedDay, foreign: set[str]) -> CleanedDay:
    """The day without the `foreign` symbols, each of which is reported as a failure."""
    taken = sorted(foreign & day.companies.keys())
    if not taken:
        return day
    for symbol in taken:
        name = f"the snapshots of {symbol}"
        cause = (
            f"{name}: the store has this symbol from another source; import the snapshots into "
            "a store of their own, or use `replace=True` to write over those days"
        )
        writer.fail(name, ConflictError(cause))
    ours = ~pl.col("symbol").is_in(taken)
    companies = {symbol: c for symbol, c in day.companies.items() if symbol not in foreign}
    return day._replace(
        ticks=day.ticks.filter(ours), bars=day.bars.filter(ours), companies=companies
    )


def _covers_stored(writer: Writer, day: CleanedDay) -> bool:
    """Whether a day's files cover all that is stored of it. If not, it is reported as a failure.

    Volume is a running total from the day's start, so a day cannot be added to in parts.
    """
    table, cause = writer.pending.state.table(TICKS.table), None
    low, high = (get_calendar("XPAR").day_start(day_number(day.day) + n) for n in (0, 1))
    if table.overlapping(low, high):
        keys = writer.keys().assign(day.ticks)[INSTRUMENT].unique().sort().to_list()
        given = STAMP.is_between(day.first - _ROUND_NS, day.last + _ROUND_NS)
        for key in table.collect(table.scan(low, high, keys).filter(~given).head(1))[INSTRUMENT]:
            cause = (
                f"{writer.keys().ticker(key)} already has prices from earlier or later that day; "
                "import all of a day's snapshots together"
            )
    settled = cause or writer.options.replace
    if not settled and (symbol := _changed_bar_without_ticks(writer, day, low, high)):
        cause = (
            f"would change the bar of {symbol}, whose snapshots were not kept; "
            "give all of the day's snapshots, with `replace=True`"
        )
    if cause:
        writer.fail(day.name, ConflictError(f"{day.name}: {cause}"))
    return not cause


def _changed_bar_without_ticks(writer: Writer, day: CleanedDay, low: int, high: int) -> str | None:
    """A symbol whose stored bar would change, and which has no stored ticks that day.

    Without those ticks, nothing shows whether the files given cover the whole day.
    """
    state, number = writer.pending.state, day_number(day.day)
    bars, ticks = state.table(Shape.bars(DAY).table), state.table(TICKS.table)
    if day.bars.is_empty() or not bars.overlapping(number, number + 1):
        return None
    text = pl.col(INSTRUMENT).cast(pl.String)
    stored = bars.collect(bars.scan(number, number + 1).filter(pl.col(ORIGIN) != Origin.FIXED))
    stored = stored.with_columns(text)
    if ticks.overlapping(low, high):
        kept = ticks.collect(ticks.scan(low, high).select(text).unique())
        stored = stored.join(kept, INSTRUMENT, "anti")
    values = [name for name in day.bars.columns if name in stored and name not in ROW_KEY]
    given = writer.keys().assign(day.bars.with_columns(_ticker="symbol")).with_columns(text)
    changed = given.join(stored, INSTRUMENT, suffix="_stored").filter(
        pl.any_horizontal(pl.col(name).ne_missing(pl.col(f"{name}_stored")) for name in values)
    )
    return min(changed["_ticker"], default=None)


def _store(writer: Writer, days: list[CleanedDay]) -> list[CleanedDay]:
    """Write the days, report those that fail, and give those that were stored."""
    if not days:
        return days
    ticks, bars = feeds(days)
    if writer.options.keep_ticks:
        failures = writer.write(ticks, bars)
    else:
        bars.skipped = {source: day.rows_read for source, day in enumerate(days)}
        failures = writer.write(bars)
    for name, error in failures.items():
        writer.fail(name, error)
    return [day for day in days if day.name not in failures]


@dataclass
class _Company:
    shown_in: set[str] = field(default_factory=set)
    name: str | None = None
    named_on: int = 0


class _Companies:
    """Collects each company's name and lists from the days, for the table `instruments`."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._known: dict[str, _Company] = {}
        # Each key's last stored day. Older snapshots must not bring back an older name.
        self._stored_until: dict[str, int] = {}
        for shape in (TICKS, Shape.bars(DAY)):
            for key, _, last, _ in writer.pending.state.extents(shape).rows():
                day = last * shape.unit_ns // DAY_NS
                self._stored_until[key] = max(day, self._stored_until.get(key, day))

    def add(self, days: list[CleanedDay]) -> None:
        for day in days:
            number = day_number(day.day)
            for symbol, company in day.companies.items():
                known = self._known.get(symbol) or self._known.setdefault(symbol, _Company())
                known.shown_in.update(company.shown_in)
                if company.name:
                    known.name, known.named_on = company.name, number

    def store(self, *, final: bool) -> None:
        if not self._known:
            return
        pending, rows = self._writer.pending, []
        symbols = pl.DataFrame({"symbol": list(self._known)})
        keys = self._writer.keys().assign(symbols, dated_by=None)[INSTRUMENT].cast(pl.String)
        stored = keys.to_frame("instrument").join(
            pending.state.frame("instruments"), on="instrument", how="left", maintain_order="left"
        )
        described = stored.select("instrument", "name", "exchange", "calendar", "tags").rows()
        for (symbol, known), (key, name, exchange, calendar, tags) in zip(
            self._known.items(), described, strict=True
        ):
            if name is None or (final and known.named_on >= self._stored_until.get(key, 0)):
                name = known.name or name
            market = market_of(symbol, known.shown_in)
            calendar = calendar or (market.calendar and get_calendar(market.calendar).name)
            shown = sorted(_TAGS[each] for each in known.shown_in & _TAGS.keys())
            tags = list(dict.fromkeys([*(tags or []), *shown])) or tags
            rows.append((key, name, exchange or market.exchange, calendar, tags))
        schema = dict.fromkeys([INSTRUMENT, "name", "exchange", "calendar"], pl.String())
        claims = pl.DataFrame(rows, {**schema, "tags": pl.List(pl.String)}, orient="row")
        pending.state = remember_instruments(pending.state, claims)
