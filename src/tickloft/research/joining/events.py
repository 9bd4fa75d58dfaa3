"""Ticks, quotes, bars, actions and own tables as one stream, in the order they became known."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from typing import Any, Generic, NamedTuple

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.order import by_time, is_sorted, stable_order, stamps
from tickloft.market.bar_rules import BarKind
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY, Interval
from tickloft.market.schema import BAR_VALUES, QUOTES, SHAPES, TICKS, Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.read.as_of.known import known_within, leeway, rows_as_known
from tickloft.read.as_of.timing import INSTANT, known_at
from tickloft.read.bars.queries import any_bars, stored_rows
from tickloft.read.bars.routes import routes_of
from tickloft.read.bars.unfinished import finished
from tickloft.read.frames import Frame
from tickloft.read.scan.memory import frame_bytes, require_memory
from tickloft.read.selection import Query, Selection
from tickloft.research.joining.actions import actions_beside
from tickloft.research.joining.event_tuples import (
    Action,
    Bar,
    Event,
    Quote,
    Record,
    Trade,
    as_tuples,
)
from tickloft.store.lookups.own_tables import OwnTable, own_tables
from tickloft.store.state import State

_EVENTS_AT_ONCE = 100_000  # how many rows are turned into Python objects at a time

_NUMBER, _TEXT = pl.Float64(), pl.String()
_COMMON = {"time": INSTANT, "stream": _TEXT, "symbol": _TEXT}
# The columns that each class always has, after the common ones.
_FIXED: dict[type[Event], dict[str, pl.DataType]] = {
    Trade: {**dict.fromkeys(TICKS.values, _NUMBER), "conditions": _TEXT},
    Quote: dict.fromkeys(QUOTES.values, _NUMBER),
    Bar: {"start": INSTANT, **dict.fromkeys(BAR_VALUES, _NUMBER)},
    Action: {"ex_date": pl.Date(), "kind": _TEXT, "amount": _NUMBER, "in_prices": pl.Boolean()},
    Record: {},
}
_CLASSES: dict[Shape, type[Event]] = {TICKS: Trade, QUOTES: Quote}

# Rows sorted by when they became known and by symbol, those instants, and a time up to which
# their stream has no more.
Chunk = tuple[pl.DataFrame, pl.Series, int]


class _Stream(NamedTuple):
    name: str
    kind: type[Event]
    chunks: Callable[[], Iterator[Chunk]]
    more: Mapping[str, pl.DataType]  # the rows' columns beyond the fixed ones of `kind`

    @property
    def is_live(self) -> bool:
        """Whether recorders add to it."""
        return self.kind is Bar or self.name in SHAPES


class Events(Generic[Frame]):
    """Iterate for one event at a time, or call `batches` for frames. Each pass starts anew."""

    def __init__(
        self,
        selection: Selection,
        names: Sequence[str],
        hours: str | None,
        hold: Callable[[Iterable[Any]], Iterator[Any]],
        convert: Callable[[pl.DataFrame], Frame],
    ) -> None:
        self._convert = convert
        self._streams, self._hold = _streams(selection, names, hours), hold
        kinds = {stream.kind for stream in self._streams}
        self.schema = dict(_COMMON)
        for kind, columns in _FIXED.items():
            self.schema |= columns if kind in kinds else {}
        # For each stream, the column of events that holds each column of its rows.
        self._names = [self._add_columns(stream) for stream in self._streams]

    def __iter__(self) -> Iterator[Event]:
        return chain.from_iterable(self._hold(self._events()))

    def batches(self) -> Iterator[Frame]:
        """Frames with the columns of every stream. No instant is split between two."""
        return self._hold(map(self._convert, map(self._batch, self._rounds())))

    def frame(self) -> Frame:
        """All events at once."""
        parts, size = [pl.DataFrame(schema=self.schema)], 0
        for part in self._hold(map(self._batch, self._rounds())):
            parts.append(part)
            require_memory(size := size + frame_bytes(part), "these events", "use `batches`")
        return self._convert(pl.concat(parts))

    def _add_columns(self, stream: _Stream) -> dict[str, str]:
        """A column whose name is taken, or has another type elsewhere, gets the stream's name."""
        names = {name: name for name in _FIXED[stream.kind]}
        for column, kind in stream.more.items():
            name = column
            while name in (*_COMMON, *stream.kind._fields, *names.values()) or (
                self.schema.setdefault(name, kind) != kind
            ):
                name += "_" + stream.name.replace(" ", "_")
            names[column] = name
        return names

    def _learn_columns(self, at: int, rows: pl.DataFrame) -> None:
        """Give the events of the stream at this position any columns that its rows have gained."""
        stream, known = self._streams[at], {"time", "symbol", *self._names[at]}
        if gained := {name: rows[name].dtype for name in rows.columns if name not in known}:
            self._streams[at] = stream = stream._replace(more={**stream.more, **gained})
            self._names[at] = self._add_columns(stream)

    def _shaped(self, at: int, rows: pl.DataFrame, known: pl.Series) -> pl.DataFrame:
        """Rows of the stream at this position, with the columns of its events."""
        names = {"symbol": "symbol", **self._names[at]}
        columns = [
            (rows[own] if own in rows.schema else pl.lit(None)).cast(self.schema[name]).alias(name)
            for own, name in names.items()
        ]
        stream = pl.lit(self._streams[at].name).alias("stream")
        return known.cast(INSTANT).to_frame("time").with_columns(stream, *columns)

    def _rounds(self) -> Iterator[list[pl.DataFrame]]:
        return self._merged([stream.chunks() for stream in self._streams])

    def _merged(self, sources: list[Iterator[Chunk]]) -> Iterator[list[pl.DataFrame]]:
        """Each stream's events, in rounds. A round ends at the time up to which all are read."""
        held = [pl.DataFrame(schema=_COMMON)] * len(sources)
        read_until = [EARLIEST] * len(sources)
        while (earliest := min(read_until)) < LATEST:
            at = read_until.index(earliest)
            if chunk := next(sources[at], None):
                rows = self._shaped(at, chunk[0], chunk[1])
                held[at] = by_time(pl.concat([held[at], rows])) if len(held[at]) else rows
            read_until[at] = chunk[2] if chunk else LATEST
            due = [
                int(rows["time"].to_physical().search_sorted(min(read_until), "right"))
                for rows in held
            ]
            if any(due):
                yield [rows[:count] for rows, count in zip(held, due, strict=True)]
                held = [rows[count:] for rows, count in zip(held, due, strict=True)]

    def _batch(self, parts: list[pl.DataFrame]) -> pl.DataFrame:
        rows = pl.concat([pl.DataFrame(schema=self.schema), *parts], how="diagonal")
        return rows if is_sorted(times := stamps(rows)) else rows[stable_order(times)]

    def _events(self) -> Iterator[Iterator[Event]]:
        for parts in self._rounds():
            busy = [
                (one, rows) for one, rows in zip(self._streams, parts, strict=True) if len(rows)
            ]
            each = [
                map(partial(as_tuples, stream.kind), rows.iter_slices(_EVENTS_AT_ONCE))
                for stream, rows in busy
            ]
            if len(busy) == 1:
                yield from each[0]
                continue
            events = list(map(chain.from_iterable, each))
            owners = np.arange(len(busy)).repeat([len(rows) for _, rows in busy])
            turns = owners.take(stable_order(np.concatenate([stamps(rows) for _, rows in busy])))
            yield map(next, map(events.__getitem__, turns.tolist()))


def _streams(selection: Selection, names: Sequence[str], hours: str | None) -> list[_Stream]:
    """The named streams, in the order that events of one instant take.

    That is: own tables, bars from short to long, actions, then ticks, quotes and any other shapes.
    """
    tables = own_tables(selection.state)
    known = ", ".join(dict.fromkeys(["ticks", "quotes", "actions", *SHAPES, *sorted(tables)]))
    if not names:
        raise UsageError(f"name at least one stream: {known} or an interval")
    others = (name for name in names if name not in (*SHAPES, "actions"))
    kinds = {_bars_named(name, known) for name in others if name.lower() not in tables}
    streams = [
        _Stream(name, Record, partial(_records, selection, tables[name]), tables[name].schema)
        for name in sorted(tables.keys() & {name.lower() for name in names})
    ]
    in_order = sorted(kinds, key=lambda one: (one[0].usual_days, one[0].unit, one[1]))
    for length, is_mid in in_order:
        query = any_bars(selection, name := f"{length}{' mid' * is_mid}", "none", hours)
        chunks = partial(_bars, selection, query, length, is_mid, hours)
        streams.append(_Stream(name, Bar, chunks, _more(query, Bar)))
    if "actions" in names:
        # Actions are stated relative to the prices that come with them: the shortest bars of
        # trades, else ticks or quotes, which are raw, else daily bars.
        traded = [length for length, is_mid in in_order if not is_mid]
        raw = kinds or not SHAPES.keys().isdisjoint(names)
        prices = traded[0] if traded else None if raw else DAY
        streams.append(_Stream("actions", Action, partial(_actions, selection, prices, hours), {}))
    for shape in (shape for name, shape in SHAPES.items() if name in names):
        query = stored_rows(selection, shape)
        kind = _CLASSES.get(shape, Record)
        streams.append(_Stream(shape.table, kind, partial(_stored, query), _more(query, kind)))
    return streams


def _bars_named(name: str, known: str) -> tuple[Interval, bool]:
    """The length of a stream's bars, and whether they are of mid prices."""
    with suppress(UsageError):
        if (kind := BarKind.of(name)).interval:
            return kind.interval, kind.of_quotes
    raise UsageError(f"there is no stream {name!r}; use {known} or an interval like 5m or '5m mid'")


def _more(query: Query, kind: type[Event]) -> dict[str, pl.DataType]:
    usual = {"time", "symbol", *_FIXED[kind]}
    return {name: dtype for name, dtype in query.schema.items() if name not in usual}


def _stored(query: Query) -> Iterator[Chunk]:
    return row_chunks(query.batches())


def row_chunks(batches: Iterable[pl.DataFrame]) -> Iterator[Chunk]:
    return ((rows, rows["time"], rows["time"].to_physical()[-1]) for rows in batches)


def _bars(
    selection: Selection, query: Query, interval: Interval, is_mid: bool, hours: str | None
) -> Iterator[Chunk]:
    kind = BarKind(interval, is_mid)
    for rows in query.batches():
        rows = rows.filter(finished(selection.state, rows, kind, hours))
        if len(rows):
            yield bar_chunk(selection.state, rows, interval, hours)


def bar_chunk(state: State, bars: pl.DataFrame, interval: Interval, hours: str | None) -> Chunk:
    """Bars, stamped with their ends."""
    ends = known_at(state, bars, interval, hours)
    rows = bars.with_columns(start=pl.col("time").cast(INSTANT), time=ends)
    starts = rows["start"].to_physical().to_numpy()
    if not np.array_equal(np.sign(np.diff(starts)), np.sign(np.diff(stamps(rows)))):
        rows = by_time(rows)
    return rows, rows["time"], int(starts[-1])


def _records(selection: Selection, table: OwnTable) -> Iterator[Chunk]:
    """The rows that became known within the span, about a file's worth at a time."""
    state, slack = selection.state, leeway(table)
    limits = selection.limits(TICKS)
    first, stop = min(one[0] for one in limits), max(one[1] for one in limits)
    low, high = max(first - slack, EARLIEST), min(stop + slack, LATEST)
    cuts = sorted({file.first for file in table.stored.files if low < file.first < high})
    for since, until in pairwise([low, *cuts, high]):
        rows, known = rows_as_known(
            state, table, state.instruments.keys(selection.symbols), since, until
        )
        within = known_within(selection, rows, known)
        yield rows.filter(within), known.filter(within), until - slack - 1


def _actions(selection: Selection, prices: Interval | None, hours: str | None) -> Iterator[Chunk]:
    routes = routes_of(selection.state, prices, "all", hours).of if prices else {}
    actions = actions_beside(selection.state, {name: one.basis for name, one in routes.items()})
    parts = [actions.clear().with_columns(time=pl.lit(None, pl.Int64))]
    for name, symbols in selection.by_calendar().items():
        calendar = get_calendar(name or "24/7")
        low, high = selection.span.limits(TICKS, calendar)
        own = actions if symbols is None else actions.filter(pl.col("symbol").is_in(symbols))
        own = own.with_columns(time=pl.Series(calendar.day_starts(own["day"].to_numpy())))
        parts.append(own.filter(pl.col("time").is_between(low, high, closed="left")))
    # A split comes before its day's dividend, which is paid on the new shares.
    found = pl.concat(parts).sort("time", "symbol", "kind", descending=[False, False, True])
    yield found, found["time"], LATEST
