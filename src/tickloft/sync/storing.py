"""Committing pieces: rows, actions and the record of them make one version."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import polars as pl

from tickloft.market.schema import TICKS
from tickloft.report import cause_of
from tickloft.sources.feed import LINE, SOURCE, Feed
from tickloft.store.catalog import ROW_KEYS
from tickloft.store.store import Store
from tickloft.sync import coverage
from tickloft.sync.actions import actions_of, store_actions
from tickloft.sync.pieces import Kind, Piece
from tickloft.sync.report import Outcome
from tickloft.write.actions import faulty_actions
from tickloft.write.checks import Labels, market_conflicts, remember_instruments
from tickloft.write.options import WriteOptions
from tickloft.write.writer import Writer, writing


class Storer:
    """Stores what one job fetches. A `patch` fills holes in another vendor's series."""

    def __init__(
        self, store: Store, outcome: Outcome, *, keep_ticks: bool = True, patch: bool = False
    ) -> None:
        assert outcome.vendor
        self.store, self.outcome, self.vendor = store, outcome, outcome.vendor
        self._options, self._patch = WriteOptions(keep_ticks=keep_ticks), patch
        self._refused: dict[str, str] = {}  # symbols of which the store takes no more, and why
        self._unplaced: list[Piece] = []  # marks of symbols that have no instrument yet

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        with writing(self.store, f"sync {self.outcome.job}", self._options) as writer:
            yield writer
        self.outcome.versions += filter(None, [writer.report.version])
        self.outcome.note(*writer.report.notes)

    def commit(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            if piece.error:
                self.outcome.fail(piece.name, piece.error)
        with self.writing() as writer:
            self._check_actions(pieces)
            pieces = self._store_series(writer, [self._unless_refused(piece) for piece in pieces])
            store_actions(writer, self.vendor, pieces)
            tables = defaultdict(list)
            for piece in pieces:
                if piece.size and not piece.kind:
                    tables[piece.dataset].append(piece)
            for name, group in tables.items():
                self._store_table(writer, name, group)
            self._store_marks(writer, pieces)
        self.outcome.rows += sum(piece.size for piece in pieces)

    def describe(self, writer: Writer, instruments: pl.DataFrame) -> None:
        """Store facts about instruments, but for those that contradict what is known."""
        symbols = instruments["symbol"].to_list()
        claims = writer.keys().assign(instruments.with_row_index(SOURCE), dated_by=None)
        state = writer.pending.state
        clashes = market_conflicts(state, claims, symbols, Labels(vendor=self.vendor))
        for source, error in clashes.items():
            self._refuse(symbols[source], str(error))
        claims = claims.filter(~claims[SOURCE].is_in(list(clashes)))
        writer.pending.state = remember_instruments(state, claims)

    def _check_actions(self, pieces: Sequence[Piece]) -> None:
        names = [piece.name for piece in pieces]
        for source, error in faulty_actions(actions_of(pieces), names).items():
            self._refuse(names[source], str(error))

    def _store_series(self, writer: Writer, pieces: list[Piece]) -> list[Piece]:
        """Gives the pieces again, with those that the store refused as failures."""
        kinds: dict[Kind, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, piece in enumerate(pieces):
            if piece.kind and piece.size:
                # Stored ticks may lie between two days, so each day is an input of its own.
                day = f" {piece.mark.last}" if piece.kind.shape == TICKS and piece.mark else ""
                kinds[piece.kind][f"{self.vendor} {piece.name}{day}"].append(index)
        for kind, inputs in sorted(kinds.items(), key=lambda item: item[0].fix):
            options = replace(self._options, replace=kind.replace, fix=kind.fix)
            feed = self._feed(kind, {n: [pieces[i] for i in at] for n, at in inputs.items()})
            for name, error in writer.write(feed, options=options).items():
                self._refuse(pieces[inputs[name][0]].name, cause_of(name, error))
        return [self._unless_refused(piece) for piece in pieces]

    def _feed(self, kind: Kind, inputs: dict[str, list[Piece]]) -> Feed:
        groups = list(inputs.values())
        rows = pl.concat(
            piece.rows for group in groups for piece in group if piece.rows is not None
        )
        sizes = [sum(piece.size for piece in group) for group in groups]
        source = pl.Series(SOURCE, np.repeat(np.arange(len(groups), dtype=np.uint32), sizes))
        symbols = pl.Series("symbol", [group[0].name for group in groups]).gather(source)
        rows = rows.rechunk().with_columns(symbols, source).with_row_index(LINE, 1)
        return Feed(
            list(inputs),
            kind.shape,
            rows.iter_slices(1_000_000),
            basis=kind.basis,
            calendar=kind.calendar,
            conditions=kind.conditions,
            vendor=None if self._patch else self.vendor,
            current_tickers=True,
        )

    def _store_table(self, writer: Writer, name: str, pieces: list[Piece]) -> None:
        rows = pl.concat(
            (
                piece.rows.with_columns(symbol=pl.lit(piece.name))
                if piece.of_symbol
                else piece.rows
                for piece in pieces
                if piece.rows is not None
            ),
            how="diagonal",
        )
        if name == "instruments":
            self.describe(writer, rows)
            return
        if "symbol" in rows.columns:
            rows = writer.keys().assign(rows, dated_by=None)
            writer.pending.state = remember_instruments(writer.pending.state, rows.select("symbol"))
            rows = rows.select(pl.col("symbol").alias("instrument"), pl.exclude("symbol"))
        writer.pending.upsert(name, rows.sort(ROW_KEYS[name], maintain_order=True), ROW_KEYS[name])

    def _store_marks(self, writer: Writer, pieces: list[Piece]) -> None:
        key_of = writer.pending.state.instruments.key_of
        marks, unplaced = defaultdict(list), []
        for piece in (*self._unplaced, *pieces):
            key = key_of.get(piece.name) if piece.of_symbol else coverage.NO_INSTRUMENT
            if piece.mark and key is None:
                unplaced.append(Piece(piece.name, piece.dataset, mark=piece.mark))
            elif piece.mark and key is not None:
                marks[key, piece.dataset].append(piece.mark)
        coverage.record(writer.pending, marks)
        self._unplaced = unplaced

    def _refuse(self, symbol: str, cause: str) -> None:
        self._refused.setdefault(symbol, cause)
        self.outcome.fail(symbol, cause)

    def _unless_refused(self, piece: Piece) -> Piece:
        if (cause := self._refused.get(piece.name)) is None:
            return piece
        mark = piece.mark and piece.mark._replace(state=coverage.FAILED, detail=cause)
        return Piece(piece.name, piece.dataset, mark=mark)
