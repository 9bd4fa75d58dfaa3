"""What is known of how one table's stamps are meant, and which market each row is on."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from tickloft.market.calendars import Calendar, get_calendar
from tickloft.market.intervals import MINUTE_NS
from tickloft.market.schema import Shape
from tickloft.sources.feed import SOURCE
from tickloft.sources.tabular.options import ReadOptions, is_zone
from tickloft.sources.tabular.table import UTC, WALL, NotAlikeError, RawTable, alike, files_of
from tickloft.sources.tabular.times.cadence import Integers
from tickloft.sources.tabular.times.questions import ENDS, STARTS, DoubtError, zone_answers
from tickloft.sources.tabular.times.stored import Habits, header_mark, read_note, write_note

Positions = Integers | slice  # some rows of a chunk


class Reading:
    """The zone and side of stamps come from an option, the layout, the stored series or a proof.

    That is their order of rank. What an option or a proof said is stored with the series.
    """

    def __init__(
        self,
        table: RawTable,
        options: ReadOptions,
        remark: Callable[[str], None],
        *,
        epoch: bool,
        named_end: bool,
        zone_column: str | None = None,
    ) -> None:
        self.table, self.options, self.remark, self.epoch = table, options, remark, epoch
        self.stamped: str | None = options.stamped or ("end" if named_end else None)
        self.zone = options.tz or table.layout.zone
        self._zone_column = zone_column
        self._calendar = options.calendar or table.layout.calendar
        self.stored, self.mark = options.stored, ""
        self.recalled: Habits = {}  # of earlier inputs with this header, less what is said now
        self.learnt: dict[str, str] = {}  # what options and proofs say of this one
        self._of_other_headers: dict[str, Habits] = {}
        self.zones_used: set[str] = set()

    @property
    def marketless(self) -> bool:
        return not (self._calendar or self.stored.has_calendars)

    @property
    def restamped(self) -> str | None:
        """The note to store with the series. None leaves the stored one as it is."""
        habits = {**self.recalled, **self.learnt}
        return write_note({**self._of_other_headers, self.mark: habits}) if habits else None

    def calendars(self, rows: pl.DataFrame) -> dict[Calendar | None, Positions]:
        """The rows of each market, which an option, the layout or the store names."""
        if self._calendar or not self.stored.has_calendars:
            return {get_calendar(self._calendar) if self._calendar else None: slice(None)}
        symbols: dict[Calendar | None, list[str]] = {}
        for symbol in rows["symbol"].unique():
            name = self.stored.calendar(symbol)
            symbols.setdefault(get_calendar(name) if name else None, []).append(symbol)
        if len(symbols) == 1:
            return dict.fromkeys(symbols, slice(None))
        written = rows["symbol"].cast(pl.String)
        return {
            market: written.is_in(each).arg_true().to_numpy() for market, each in symbols.items()
        }

    def trading_days(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Each row's trading `day`, or null without a market, and whether it is `at_open`."""
        instants, days = rows["time"].dt.epoch("ns").to_numpy(), np.full(rows.height, np.nan)
        at_open = np.zeros(rows.height, bool)
        for calendar, positions in self.calendars(rows).items():
            if calendar:
                days[positions] = calendar.days_of(instants[positions])
                minutes = instants[positions] // MINUTE_NS
                at_open[positions] = np.isin(minutes, calendar.opens // MINUTE_NS)
        return pl.DataFrame({"day": days, "at_open": at_open}, nan_to_null=True)

    def groups(self, rows: pl.DataFrame) -> Iterator[tuple[int, Calendar | None, Positions]]:
        """The rows of each market in each file. One decision holds for each such group."""
        for calendar, positions in self.calendars(rows).items():
            if isinstance(positions, slice):
                yield from ((source, calendar, part) for source, part in files_of(rows))
            else:
                found = files_of(rows.select(SOURCE)[positions])
                yield from ((source, calendar, positions[part]) for source, part in found)

    def recall(self, rows: pl.DataFrame, shape: Shape) -> None:
        """Take what the series' earlier inputs with this header showed, unless it is said now."""
        uses_zone = rows[WALL].dtype != pl.Date and (UTC not in rows or rows[UTC].has_nulls())
        # A zone also dates an epoch number, and confirms stamps that say UTC.
        uses_zone |= (self.epoch and shape.dated) or (UTC in rows and self.options.tz == "UTC")
        if self.options.tz and uses_zone:
            self.learnt["tz"] = self.options.tz
        if self.options.stamped and shape.interval:
            self.learnt["stamped"] = self.options.stamped
        header = header_mark(self.table.header)
        self.mark = header + ("d" if rows[WALL].dtype == pl.Date else "z" if UTC in rows else "c")
        if not self.stored.has_notes:
            return
        notes = self.stored.notes(rows["symbol"].unique().to_list(), shape)
        read = {note: read_note(note, shape) for note in set(notes.values())}
        self._of_other_headers = {
            mark: habits
            for mark, habits in next(iter(read.values()), {}).items()
            if all(each.get(mark) == habits for each in read.values())
        }
        # Release 0.2's marks name the header alone.
        own = {note: each.get(self.mark, each.get(header, {})) for note, each in read.items()}
        self.recalled = self._agreed(rows, {symbol: own[note] for symbol, note in notes.items()})
        self.zone = self.zone or self.recalled.get("tz") or None
        self.stamped = self.stamped or self.recalled.get("stamped")
        if self.recalled.get("tz") and uses_zone:
            self.remark(f"the clock times were read as {self.zone}, like those before them")
        if self.recalled.get("stamped") == "end" and rows[WALL].dtype != pl.Date:
            if self.table.header[:2] == ["time", "symbol"] and UTC in rows:
                raise DoubtError(
                    "earlier inputs with these columns were stamped at the ends of bars, but rows "
                    "read from the store have these columns too, and are stamped at their starts",
                    choices=[STARTS, ENDS],
                )
            self.remark("the stamps were read as the ends of bars, like those before them")

    def take_as_ends(self, proof: str) -> None:
        self.stamped = "end"
        self.remark(f"the stamps fit {proof} only as the ends of bars, and were read so")

    def take_stated_zone(self, rows: pl.DataFrame) -> None:
        """Take the zone from a column that names it, unless the user or the layout has."""
        if self.zone or not self._zone_column or UTC in rows:
            return
        named = rows[self._zone_column].cast(pl.String)
        files = (named[part].unique().drop_nulls() for _, part in files_of(rows))
        self.zone = alike(
            each[0] if len(each) == 1 and is_zone(each[0]) else None for each in files
        )

    def _agreed(self, rows: pl.DataFrame, of_symbol: dict[str, Habits]) -> Habits:
        """The habits of all these symbols' series, less those that an option or layout replaces."""
        said = {name for name, value in (("tz", self.zone), ("stamped", self.stamped)) if value}
        pairs = {
            pair for each in of_symbol.values() for pair in each.items() if pair[0] not in said
        }
        # A new symbol in a known file is written like the others, but a new file may not be.
        if len(self.table.names) > 1 and (moving := pairs - {("local", "")}):
            listed = rows.select(SOURCE, "symbol").unique().rows()
            known = {n for n, symbol in listed if of_symbol.get(symbol, {}).items() >= moving}
            if len(known) < rows[SOURCE].n_unique():
                raise NotAlikeError
        if len(habits := dict(pairs)) < len(pairs):
            zones = sorted(value for name, value in pairs if name == "tz" and value)
            raise DoubtError(
                "earlier inputs with these columns were stamped in one way for some of its "
                "symbols, and in another for others",
                choices=zone_answers(*zones) if len(zones) > 1 else [STARTS, ENDS],
            )
        return habits
