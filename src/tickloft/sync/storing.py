"""Committing deliveries: rows, actions and the record of them make one version."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import polars as pl

from tickloft.errors import TickloftError, VendorError
from tickloft.market.schema import INSTRUMENT, ORIGIN, TICKS, Origin
from tickloft.market.spans import Span
from tickloft.redaction import logger
from tickloft.report import cause_of
from tickloft.sources.feed import LINE, SOURCE, Feed
from tickloft.sources.vendors import trading_days
from tickloft.sources.vendors.refusals import TransientError
from tickloft.sources.vendors.registry import vendor_named
from tickloft.sources.vendors.trading_days import calendar_or_clock
from tickloft.store.catalog import ROW_KEYS
from tickloft.store.store import Store
from tickloft.sync import doubts
from tickloft.sync.actions import actions_of, withdraw
from tickloft.sync.fetch.deliveries import Delivery, RowKind
from tickloft.sync.plan import clock, coverage
from tickloft.sync.plan.holdings import DAILY
from tickloft.sync.report import Outcome
from tickloft.write.identity.checks import Labels, market_conflicts, remember_instruments
from tickloft.write.identity.moving import move_rows
from tickloft.write.options import WriteOptions
from tickloft.write.writer import Writer, writing

log = logger(__name__)

_ONLY_ACTIONS = RowKind(DAILY, None, None)


class Storer:
    """Stores what one job fetches. A `patch` fills holes in another vendor's series."""

    def __init__(
        self, store: Store, outcome: Outcome, *, keep_ticks: bool = True, patch: bool = False
    ) -> None:
        assert outcome.vendor
        self.store, self.outcome, self.vendor = store, outcome, outcome.vendor
        self._options, self._patch = WriteOptions(keep_ticks=keep_ticks, synced=True), patch
        daily = vendor_named(self.vendor).offers.get(DAILY.table)
        self._action_basis = daily.basis if daily else "raw"  # dividends are in the unit of prices
        self._refused: dict[str, str] = {}  # symbols of which the store takes no more, and why
        self._waiting: list[Delivery] = []  # actions whose bars may yet come
        self._unplaced: list[Delivery] = []  # marks of symbols that have no instrument yet

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        with writing(self.store, f"sync {self.outcome.job}", self._options) as writer:
            yield writer
        self.outcome.versions += filter(None, [writer.report.version])
        self.outcome.note(*writer.report.notes)

    def finish(self) -> None:
        """Store the actions that were waiting for their bars."""
        if self._waiting:
            self.commit([], last=True)

    def commit(self, deliveries: Sequence[Delivery], *, last: bool = False) -> None:
        for delivery in deliveries:
            if error := delivery.error:
                # A vendor may yet correct the prices that raised a question.
                passing = isinstance(error, TransientError) or error.choices
                self.outcome.fail(delivery.name, error, lasting=not passing)
        self.outcome.note(*(delivery.note for delivery in deliveries if delivery.note))
        with self.writing() as writer:
            if self._action_basis == "raw":
                deliveries, self._waiting = doubts.judged(
                    writer.pending.state, [*self._waiting, *deliveries], last=last
                )
            deliveries = self._store_series(writer, deliveries)
            for symbol, question in doubts.record(writer, self.vendor, deliveries):
                self.outcome.fail(symbol, question, lasting=True)
            tables = defaultdict(list)
            for delivery in deliveries:
                if delivery.size and not delivery.kind:
                    tables[delivery.dataset].append(delivery)
            for name, group in tables.items():
                self._store_table(writer, name, group)
            self._store_marks(writer, deliveries)
        self.outcome.rows += sum(delivery.size for delivery in deliveries)
        log.info("%s: %d rows stored so far", self.outcome.job, self.outcome.rows)

    def describe(self, writer: Writer, instruments: pl.DataFrame) -> None:
        """Store facts about instruments, except those that contradict what is known."""
        symbols = instruments["symbol"].to_list()
        claims = writer.keys().assign(instruments.with_row_index(SOURCE), dated_by=None)
        state = writer.pending.state
        clashes = market_conflicts(state, claims, symbols, Labels(vendor=self.vendor))
        for source, error in clashes.items():
            self._refuse(symbols[source], error)
        claims = claims.filter(~claims[SOURCE].is_in(list(clashes)))
        writer.pending.state = remember_instruments(state, claims)

    def _store_series(self, writer: Writer, deliveries: Sequence[Delivery]) -> list[Delivery]:
        """Gives the deliveries again, with those that the store refused as failures.

        A refused symbol changes nothing, so after a refusal the others are written without it.
        """
        while True:
            deliveries = [self._unless_refused(delivery) for delivery in deliveries]
            with writer.together() as undo:
                withdraw(writer, self.vendor, deliveries)
                _drop_replaced(writer, deliveries)
                if not (refusals := self._write(writer, deliveries)):
                    return deliveries
                undo()
            for symbol, cause in refusals.items():
                self._refuse(symbol, cause)

    def _write(self, writer: Writer, deliveries: Sequence[Delivery]) -> dict[str, VendorError]:
        """Gives the symbols that were refused, and why."""
        kinds: dict[RowKind, dict[str, list[Delivery]]] = defaultdict(lambda: defaultdict(list))
        for delivery in deliveries:
            if delivery.kind and delivery.size:
                # Stored ticks may lie between two days, so each day is an input of its own.
                is_ticks = delivery.kind.shape == TICKS
                day = f" {delivery.mark.last}" if is_ticks and delivery.mark else ""
                # The version keeps an input's name, and `explain` shows it.
                mends = f", mended: {'; '.join(delivery.mends)}" * bool(delivery.mends)
                kinds[delivery.kind][f"{self.vendor} {delivery.name}{day}{mends}"].append(delivery)
            elif delivery.actions is not None and len(delivery.actions):
                kinds[_ONLY_ACTIONS][f"{self.vendor} {delivery.name}"].append(delivery)
        refusals = {}
        # Lists of actions come last, since they overrule another vendor's only once the daily bars
        # are stored. Exchange rates come first, since a dividend may be paid in another currency.
        for kind in sorted(kinds, key=lambda kind: (kind is _ONLY_ACTIONS, kind.calendar != "FX")):
            inputs = kinds[kind]
            # A vendor's prices hold the actions up to the last session that has begun.
            today = trading_days.last_opened(calendar_or_clock(kind.calendar), clock.now())
            options = replace(self._options, adjusted_to=today)
            for name, error in writer.write(self._feed(kind, inputs), options=options).items():
                refusals[inputs[name][0].name] = self._cause(name, error)
        return refusals

    def _feed(self, kind: RowKind, inputs: dict[str, list[Delivery]]) -> Feed:
        groups, only_actions = list(inputs.values()), kind is _ONLY_ACTIONS
        symbols = pl.Series("symbol", [group[0].name for group in groups])
        chunks: Iterable[pl.DataFrame] = []
        if not only_actions:
            rows = pl.concat(p.rows for group in groups for p in group if p.rows is not None)
            sizes = [sum(delivery.size for delivery in group) for group in groups]
            source = pl.Series(SOURCE, np.repeat(np.arange(len(groups), dtype=np.uint32), sizes))
            rows = rows.rechunk().with_columns(symbols.gather(source), source)
            chunks = rows.with_row_index(LINE, 1).iter_slices(1_000_000)
        facts = [
            {SOURCE: index, "symbol": group[0].name, **group[0].facts}
            for index, group in enumerate(groups)
            if group[0].facts
        ]
        has_actions = any(delivery.actions is not None for group in groups for delivery in group)
        return Feed(
            list(inputs),
            kind.shape,
            chunks,
            basis=self._action_basis if only_actions else kind.basis,
            calendar=kind.calendar,
            conditions=kind.conditions,
            vendor=None if self._patch else self.vendor,
            current_tickers=True,
            only_actions=only_actions,
            actions=actions_of(groups) if has_actions else None,
            instruments=pl.from_dicts(
                facts, schema_overrides={SOURCE: pl.UInt32}, infer_schema_length=None
            )
            if facts
            else None,
        )

    def _store_table(self, writer: Writer, name: str, deliveries: list[Delivery]) -> None:
        rows = pl.concat(
            (
                delivery.rows.with_columns(symbol=pl.lit(delivery.name))
                if delivery.of_symbol
                else delivery.rows
                for delivery in deliveries
                if delivery.rows is not None
            ),
            how="diagonal",
        )
        if name == "instruments":
            self.describe(writer, rows)
            return
        if "symbol" in rows.columns:
            rows = writer.keys().assign(rows, dated_by=None)
            writer.pending.state = remember_instruments(
                writer.pending.state, rows.select(INSTRUMENT)
            )
            rows = rows.select(pl.col(INSTRUMENT).alias("instrument"), pl.exclude(INSTRUMENT))
        writer.pending.upsert(name, rows.sort(ROW_KEYS[name], maintain_order=True), ROW_KEYS[name])

    def _store_marks(self, writer: Writer, deliveries: list[Delivery]) -> None:
        key_of = writer.pending.state.instruments.key_of
        marks, unplaced = defaultdict(list), []
        for delivery in (*self._unplaced, *deliveries):
            key = key_of.get(delivery.name) if delivery.of_symbol else coverage.NO_INSTRUMENT
            if delivery.mark and key is None:
                unplaced.append(Delivery(delivery.name, delivery.dataset, mark=delivery.mark))
            elif delivery.mark and key is not None:
                marks[key, delivery.dataset].append(delivery.mark)
        coverage.record(writer.pending, marks)
        self._unplaced = unplaced

    def _cause(self, name: str, error: Exception) -> VendorError:
        """Why the store refused an input. Of a write's remedies, a sync takes only `settle=`."""
        if not isinstance(error, TickloftError) or not (error.choices or error.example):
            return VendorError(cause_of(name, error))
        cause = error.message.removeprefix(f"{name}: ")
        if choices := [choice for choice in error.choices if "settle" in choice.options]:
            return VendorError(cause, choices=choices)
        return VendorError(
            f"{cause}; to take {self.vendor}'s prices instead, `delete` it and sync again"
        )

    def _refuse(self, symbol: str, cause: Exception) -> None:
        self._refused.setdefault(symbol, str(cause))
        self.outcome.fail(symbol, cause, lasting=True)

    def _unless_refused(self, delivery: Delivery) -> Delivery:
        if (cause := self._refused.get(delivery.name)) is None:
            return delivery
        mark = delivery.mark and delivery.mark._replace(state=coverage.FAILED, detail=cause)
        return Delivery(delivery.name, delivery.dataset, mark=mark)


def _drop_replaced(writer: Writer, deliveries: Sequence[Delivery]) -> None:
    """Drop the stored rows of the days that deliveries replace, except the user's fixes."""
    days: dict[RowKind, dict[str, list[coverage.Days]]] = defaultdict(lambda: defaultdict(list))
    for delivery in deliveries:
        if delivery.kind and delivery.replaces:
            instrument = writer.pending.state.instruments.key_of[delivery.name]
            days[delivery.kind][instrument].append(delivery.replaces)
    for kind, spans in days.items():
        shape, calendar = kind.shape, calendar_or_clock(kind.calendar)
        moves = [
            [
                (key, *Span.parse(*span).limits(shape, calendar), None)
                for span in coverage.united(own)
            ]
            for key, own in spans.items()
        ]
        for some in zip_longest(*moves):  # `move_rows` takes one span of an instrument at a time
            move_rows(writer.pending, shape, [*filter(None, some)], pl.col(ORIGIN) != Origin.FIXED)
