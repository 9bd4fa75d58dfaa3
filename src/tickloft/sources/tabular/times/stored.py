"""What the store knows of each symbol. These facts come before any test of an input's stamps."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import polars as pl

from tickloft.market.intervals import DAY, Interval
from tickloft.market.schema import Basis, Shape

# How one kind of input writes a series' stamps. The keys are
#   tz       the zone of its clocks; empty if release 0.2 moved them and did not note by which
#   local    its clocks were seen to be those of each symbol's market
#   stamped  start or end
#   nights   night sessions carry the date of their trading day
#   days     1 or -1, by which bare dates miss their trading day
#   eves     1 if daily stamps with a time of day lie on the evening before
Habits = Mapping[str, str]


class StoredFacts:
    """A plain copy of the facts, so that no source sees the store. `series` is its table."""

    def __init__(
        self, key_of: Mapping[str, str], calendars: Mapping[str, str], series: pl.DataFrame
    ) -> None:
        self._key_of, self._calendars, self._series = key_of, calendars, series
        self.has_calendars = any(calendars.values())
        self.has_notes, self.has_bases = (
            series[name].null_count() < series.height for name in ("restamped", "basis")
        )

    @cached_property
    def has_long_bars(self) -> bool:
        shapes = map(Shape.of_table, self._series["stored_in"].unique())
        return any(shape and shape.dated and shape.interval != DAY for shape in shapes)

    def has(self, symbol: str) -> bool:
        return symbol in self._key_of

    def calendar(self, symbol: str) -> str | None:
        return self._calendars.get(self._key_of.get(symbol, ""))

    def intervals(self, symbols: Iterable[str]) -> set[Interval]:
        """The intervals at which any of these symbols has bars."""
        shapes = map(Shape.of_table, self._of(symbols)["stored_in"].unique())
        return {shape.interval for shape in shapes if shape and shape.interval}

    def bases(self, symbols: Sequence[str], shape: Shape) -> dict[str, Basis | None]:
        """The basis of each of these symbols that has a series of this shape."""
        own = self._of(symbols).filter(stored_in=shape.table)
        by_key = dict(own.select("instrument", "basis").rows())
        return {each: by_key[key] for each in symbols if (key := self._key_of.get(each)) in by_key}

    def notes(self, symbols: Sequence[str], shape: Shape) -> dict[str, str]:
        """Each symbol's note for this shape. A new intraday series takes that of another."""
        noted = self._of(symbols).drop_nulls("restamped")
        tables = {table: Shape.of_table(table) for table in noted["stored_in"].unique()}
        by_key: dict[str, str] = {}
        for key, table, note in noted.select("instrument", "stored_in", "restamped").rows():
            if (other := tables[table]) == shape:
                by_key[key] = note
            elif other and not (other.dated or shape.dated):
                by_key.setdefault(key, note)
        return {each: by_key[key] for each in symbols if (key := self._key_of.get(each)) in by_key}

    def others_have(self, mark: str, habit: str) -> bool:
        """Whether any series has this habit, such as `tz=UTC`, for this kind of input."""
        pattern = rf"(^|;){mark} ([^;]* )?{habit}( |;|$)"
        return self.has_notes and bool(self._series["restamped"].str.contains(pattern).any())

    def _of(self, symbols: Iterable[str]) -> pl.DataFrame:
        keys = [self._key_of[symbol] for symbol in symbols if symbol in self._key_of]
        return self._series.filter(self._series["instrument"].is_in(keys))


NOTHING_STORED = StoredFacts(
    {},
    {},
    pl.DataFrame(
        schema=dict.fromkeys(("instrument", "stored_in", "basis", "restamped"), pl.String)
    ),
)


def header_mark(header: list[str]) -> str:
    """Names a kind of input. A series that several sources feed keeps the habits of each."""
    return f"{zlib.crc32(ascii(header).lower().encode()):08x}"


def read_note(note: str, shape: Shape) -> dict[str, Habits]:
    """The habits of each kind of input, from a note such as `5e1f0a2bc stamped=end tz=UTC`."""
    # Release 0.2 wrote a bare `stamped` for ends of bars, and for dates that were a day early.
    bare_stamped = "days=1" if shape.dated else "stamped=end"
    found: dict[str, Habits] = {}
    for mark, *words in map(str.split, filter(None, note.split(";"))):
        pairs = ((bare_stamped if word == "stamped" else word).partition("=") for word in words)
        found[mark] = {name: value for name, _, value in pairs}
    return found


def write_note(habits: Mapping[str, Habits]) -> str:
    return ";".join(
        " ".join([mark, *(f"{name}={value}".rstrip("=") for name, value in sorted(each.items()))])
        for mark, each in sorted(habits.items())
        if each
    )
