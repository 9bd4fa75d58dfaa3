"""Inputs of one shape and schema that are written together, each all or nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl

from tickloft.errors import InputError
from tickloft.market.schema import Shape
from tickloft.sources.feed import SOURCE, Feed
from tickloft.write.actions import faulty_actions
from tickloft.write.checks import Labels
from tickloft.write.keys import KeyMaker
from tickloft.write.spool import Spool


class Batch:
    def __init__(self, feed: Feed, labels: Labels, scratch: Path) -> None:
        self.shape: Shape = feed.shape
        self.labels = labels
        self.makes_bars, self.only_actions = feed.makes_bars, feed.only_actions
        self.spool = Spool(scratch)
        self.names: list[str] = []
        self.failures: dict[int, Exception] = {}
        self.skipped: dict[int, int] = {}
        self.actions: list[pl.DataFrame] = []
        self.instruments: list[pl.DataFrame] = []

    def add(
        self,
        feed: Feed,
        chunks: Iterable[pl.DataFrame],
        keys: KeyMaker,
        on_rows: Callable[[int], None],
    ) -> None:
        offset = len(self.names)
        self.names += feed.names

        def adopt(rows: pl.DataFrame, dated_by: str | None) -> pl.DataFrame:
            rows = keys.assign(rows, dated_by=None if feed.current_tickers else dated_by)
            return rows.with_columns(pl.col(SOURCE).cast(pl.UInt32) + offset) if offset else rows

        try:
            for chunk in chunks:
                if len(chunk):
                    self.spool.add(adopt(chunk, "time"))
                    on_rows(len(chunk))
        except InputError as error:
            self.failures |= dict.fromkeys(range(offset, len(self.names)), error)
            return
        self.skipped |= {offset + source: rows for source, rows in feed.skipped.items()}
        if feed.actions is not None and len(feed.actions):
            self.actions.append(adopt(feed.actions, "ex_date"))
            faulty = faulty_actions(feed.actions, feed.names)
            self.failures |= {offset + source: error for source, error in faulty.items()}
        if feed.instruments is not None and len(feed.instruments):
            self.instruments.append(adopt(feed.instruments, None))

    def waves(self) -> list[list[int]]:
        """Inputs in groups to write one after another, as some overlap and the later must win."""
        wave_of = dict.fromkeys(set(range(len(self.names))) - set(self.failures), 0)
        if len(wave_of) > 1 and self.spool.rows:
            reach = pl.col("last").cum_max().shift().over("symbol")
            clashes = (
                self.spool.spans.filter(pl.col(SOURCE).is_in(list(wave_of)))
                .sort("symbol", "first")
                .with_columns(clash=(pl.col("first") > reach).fill_null(True).cum_sum())
                .filter(pl.col("clash").is_duplicated())
            )
            next_wave: dict[int, int] = {}
            for source, shared in clashes.group_by(SOURCE).agg("clash").sort(SOURCE).rows():
                wave_of[source] = max(next_wave.get(clash, 0) for clash in shared)
                next_wave |= dict.fromkeys(shared, wave_of[source] + 1)
        waves: dict[int, list[int]] = {}
        for source, wave in sorted(wave_of.items()):
            waves.setdefault(wave, []).append(source)
        return [waves[wave] for wave in sorted(waves)]


def rows_of(frames: list[pl.DataFrame], sources: list[int]) -> pl.DataFrame | None:
    """What some inputs gave of actions or instruments."""
    if not frames:
        return None
    frames = [frame.cast({"symbol": pl.String, SOURCE: pl.UInt32}) for frame in frames]
    return pl.concat(frames, how="diagonal_relaxed").filter(pl.col(SOURCE).is_in(sources))
