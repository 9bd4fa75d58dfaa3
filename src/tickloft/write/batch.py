"""Inputs of one shape, labels and schema, collected so that they can be written as few units."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from pathlib import Path

import polars as pl

from tickloft.kernels.columns import as_rows
from tickloft.market.schema import INSTRUMENT, Shape
from tickloft.sources.feed import SOURCE, Feed
from tickloft.store.state import State
from tickloft.write.adjusted.actions import faulty_actions
from tickloft.write.identity.checks import Labels
from tickloft.write.identity.recognising import Recogniser
from tickloft.write.options import WriteOptions
from tickloft.write.rows.spool import NO_SPANS, Spool
from tickloft.write.staging import Write
from tickloft.write.unit import Unit


class Batch:
    """Holds the rows, actions and facts of several feeds. SOURCE numbers their inputs."""

    def __init__(
        self, feed: Feed, first: pl.DataFrame | None, options: WriteOptions, scratch: Path
    ) -> None:
        self.shape: Shape = feed.shape
        self.labels = Labels.of(
            feed.basis, feed.calendar, options.conditions or feed.conditions, feed.vendor
        )._replace(
            came_with=None if feed.only_actions else feed.shape.table, restamped=feed.restamped
        )
        self.makes_bars, self.only_actions = feed.makes_bars, feed.only_actions
        self.built = feed.built
        schema = None if first is None else {**first.schema, "symbol": None}
        self._columns = list(schema or ())
        # Feeds with equal signatures can share a batch.
        self.signature = (self.shape, self.labels, self.makes_bars, self.built, schema)
        self.spool = Spool(scratch)
        self.names: list[str] = []  # by SOURCE, as are the counts
        self.skipped: dict[int, int] = {}
        self.already_there: dict[int, int] = {}
        self.failures: dict[str, Exception] = {}
        self._current_tickers = options.current_tickers
        self._lists_actions: set[int] = set()
        self._actions: list[pl.DataFrame] = []
        self._instruments: list[pl.DataFrame] = []

    def add(
        self,
        feed: Feed,
        names: list[str],
        chunks: Iterable[pl.DataFrame],
        state: State,
        on_rows: Callable[[int], None],
    ) -> None:
        """Take a feed's rows, with instrument keys in place of their tickers."""
        offset = len(self.names)
        self.names += names
        keys = Recogniser(state, self.shape, feed.current_tickers or self._current_tickers)

        def numbered(rows: pl.DataFrame) -> pl.DataFrame:
            if not offset and rows[SOURCE].dtype == pl.UInt32:
                return rows
            # Not `with_columns`, whose query would queue behind the threads that are parsing.
            sources = as_rows(rows[SOURCE].to_numpy().astype("uint32") + offset).alias(SOURCE)
            return rows.clone().replace_column(rows.get_column_index(SOURCE), sources)

        for chunk in chunks:
            self.spool.add(numbered(keys.of_rows(chunk)))
            on_rows(len(chunk))
        self.skipped |= {offset + source: rows for source, rows in feed.skipped.items()}
        self.already_there |= {offset + source: n for source, n in feed.already_there.items()}
        if feed.actions is not None:
            self._lists_actions.update(range(offset, len(self.names)))
        if feed.actions is not None and len(feed.actions):
            self._actions.append(numbered(keys.of_actions(feed.actions)))
            faulty = faulty_actions(feed.actions, names)
            self.failures |= {names[source]: error for source, error in faulty.items()}
        if feed.instruments is not None and len(feed.instruments):
            self._instruments.append(numbered(keys.of_facts(feed.instruments)))

    def sources(self, failed: Container[str] = ()) -> list[int]:
        return [source for source, name in enumerate(self.names) if name not in failed]

    def spans(self, sources: list[int]) -> pl.DataFrame:
        return self.spool.spans.filter(_among(sources)) if self.spool.rows else NO_SPANS

    def actions(self, sources: list[int]) -> pl.DataFrame | None:
        return _rows_of(self._actions, sources)

    def waves(self, failed: Container[str]) -> list[list[int]]:
        """The inputs in groups, to be written in order.

        Inputs that overlap in time go into different groups, so that the later input wins.
        Adjusted bars go in the order of their downloads, since each is compared with the last.
        """
        wave_of = dict.fromkeys(self.sources(failed), 0)
        if self.shape.key and not self.shape.interval:  # a file for each contract is usual
            return [list(wave_of)]
        is_adjusted = self.labels.basis in ("splits", "all") or "adj_close" in self._columns
        if len(wave_of) > 1 and self.spool.rows and is_adjusted and self.shape.interval:
            wave_of |= _waves_in_time(self.spans(list(wave_of)))
        elif len(wave_of) > 1 and self.spool.rows:
            reach = pl.col("last").cum_max().shift().over(INSTRUMENT)
            clashes = (
                self.spans(list(wave_of))
                .sort(INSTRUMENT, "first")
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

    def unit(self, write: Write, sources: list[int], continued: pl.Series | None) -> Unit:
        rows = self.spool.of(sources) if self.spool.rows else None
        return Unit(
            self.shape,
            write,
            self.labels,
            rows.spans if rows else NO_SPANS,
            rows,
            self.actions(sources),
            _rows_of(self._instruments, sources),
            frozenset(self._lists_actions.intersection(sources)),
            self.makes_bars,
            continued=NO_SPANS[INSTRUMENT] if continued is None else continued,
        )


def _waves_in_time(spans: pl.DataFrame) -> dict[int, int]:
    """Each input's wave: none comes before an input of its symbols that ends earlier."""
    inputs = spans.group_by(SOURCE).agg(INSTRUMENT, "first", "last", end=pl.max("last"))
    wave_of: dict[int, int] = {}
    reached: dict[str, tuple[int, int]] = {}  # each key's last wave, and its last stamp
    for source, keys, firsts, lasts, _ in inputs.sort("end", SOURCE).iter_rows():
        known = (
            (reached[key], first) for key, first in zip(keys, firsts, strict=True) if key in reached
        )
        wave = wave_of[source] = max((at + (first <= end) for (at, end), first in known), default=0)
        for key, last in zip(keys, lasts, strict=True):
            reached[key] = wave, max(last, reached.get(key, (0, last))[1])
    return wave_of


def _among(sources: list[int]) -> pl.Expr:
    return pl.col(SOURCE).is_in(pl.Series(sources, dtype=pl.UInt32).implode())


def _rows_of(frames: list[pl.DataFrame], sources: list[int]) -> pl.DataFrame | None:
    """The rows of `frames`, actions or instrument facts, that came from these inputs."""
    if not frames:
        return None
    frames = [frame.cast({INSTRUMENT: pl.String, SOURCE: pl.UInt32}) for frame in frames]
    return pl.concat(frames, how="diagonal_relaxed").filter(_among(sources))
