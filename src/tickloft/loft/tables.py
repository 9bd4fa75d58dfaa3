"""Verbs for your own tables, and for the members of indices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import polars as pl

from tickloft.errors import UsageError
from tickloft.loft.base import Verbs, retried_after_prune
from tickloft.loft.describing import day_of
from tickloft.loft.reading import Hours
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import Interval
from tickloft.market.spans import Moment, Span
from tickloft.read.frames import Frame, TableSource, Zone
from tickloft.read.selection import Selection, Symbols
from tickloft.report import Change, Report
from tickloft.store.lookups.own_tables import Midnights, Unit, own_table, own_tables
from tickloft.store.state import State
from tickloft.store.store import MARKER
from tickloft.store.versions import AsOf


class Tables(Verbs[Frame]):
    def write_table(
        self,
        name: str,
        frame: TableSource | None = None,
        *,
        known_at: str | None = None,
        period: str | None = None,
        units: Mapping[str, Unit] | None = None,
        interval: str | None = None,
        hours: Hours | None = None,
        midnights: Midnights | None = None,
        periods: Literal["dates", "numbers"] | None = None,
        tz: str | None = None,
        date_format: str | None = None,
        replace: bool = False,
        note: str | None = None,
    ) -> Report:
        """Store rows of your own, such as earnings or signals, with when each became known.

        A row is keyed by its `symbol` and period, if the table has them, and by when it became
        known. It takes the place of a stored row with the same key.

        Args:
            name: Letters, digits and `_`. Case does not matter.
            frame: A file, or a Polars or pandas frame, with any columns. Leave it out to state
                only `units=`.
            known_at: The column that says when a row became known; a date counts from the end
                of that day. By default the one the table has, or the column `known_at`.
            period: The column that says which period a row reports on. By default as the
                table has it.
            units: By column: "per share", "shares", "money" or "none". Features carry figures
                through splits and conversions by these. The table remembers them.
            interval: Says that rows are stamped as bars of this length, as features are, and so
                are known at each bar's end.
            hours: "all" if those bars are days of all hours, which end after the close.
            midnights: Whether times at midnight are "dates" or "instants".
            periods: Whether periods such as 45382 are a spreadsheet's "dates" or "numbers".
            tz: The zone of times that have none.
            date_format: How dates are written, such as "%d/%m/%Y".
            replace: Put these rows in place of the whole table.
            note: Shown in the log beside the version.

        Example:
            >>> loft.write_table("earnings", "earnings.csv", known_at="announced", period="quarter")
        """
        from tickloft.sources.own_tables import Stamping, read_own_rows
        from tickloft.store.transaction import transaction
        from tickloft.write.tables.own_tables import checked_name, write_table, write_units

        name, source = checked_name(name), f"write_table {name.lower()}"
        if frame is None:
            if not units or any([known_at, period, interval, hours, midnights, replace]):
                raise UsageError("`write_table` needs a frame or a file, or else only `units=`")
            with transaction(self._store, source, note, create=False) as pending:
                report = write_units(pending, name, units)
            report.version = pending.committed
            return report
        state = self._state_if_any()
        stored = own_tables(state).get(name) if state else None
        length = Interval.parse(interval.removesuffix(" mid")) if interval else None
        if stored and not (replace and known_at):
            known_at, period = known_at or stored.known_at, period or stored.period
            length, hours = length or stored.interval, hours or stored.hours  # type: ignore[assignment]
        stamping = Stamping(
            known_at or ("time" if length else "known_at"),
            period,
            length,
            "all" if hours == "all" and length and not length.intraday else None,
            midnights or (stored.midnights if stored else None),
        )
        if stored and stored.period and not (periods or replace):
            periods = "dates" if stored.schema[stored.period] == pl.Date else "numbers"
        calendars = sorted(set(state.instruments.calendar_of.values())) if state else []
        given = read_own_rows(
            frame,
            stamping,
            tz,
            date_format,
            zones=[get_calendar(calendar).zone for calendar in calendars],
            stored_dated=stored.dated if stored and not replace else None,
            periods_are=periods,
        )
        with transaction(self._store, source, note) as pending:
            report = write_table(pending, name, given, stamping, units or {}, replace)
        report.version = pending.committed
        return report

    def delete_table(
        self,
        name: str,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        note: str | None = None,
    ) -> Change:
        """Delete rows of an own table or, given only its name, the table. Old versions keep them.

        Args:
            name: The name given to `write_table`.
            symbols: Whose rows to delete; by default everybody's.
            start: Delete what became known from then on. Without a zone it is in UTC.
            end: Delete what became known up to then.
            others: As for `write_table`.

        Example:
            >>> loft.write_table("earnings", "earnings.csv", known_at="announced")
            >>> loft.delete_table("earnings", "FAKE", start="2024")
        """
        from tickloft.curate.own_tables import delete_rows
        from tickloft.store.transaction import transaction
        from tickloft.write.tables.own_tables import drop_table

        span = Span.parse(start, end)
        with transaction(self._store, f"delete_table {name}", note, create=False) as pending:
            table = own_table(pending.state, name)
            if symbols is None and span == Span():
                drop_table(pending, table)
                told = f"Table {table.name} is deleted."
            else:
                chosen = Selection.parse(pending.state, self._store.cache, symbols, None, None)
                keys = chosen.state.instruments.keys(chosen.symbols)
                told = f"Rows deleted: {delete_rows(pending, table, keys, span):,}."
        return Change(pending.committed, [told])

    @retried_after_prune
    def tables(self, *, as_of: AsOf | None = None) -> Frame:
        """Your own tables: name, rows, known_at, period and columns.

        Args:
            others: As for `bars`.

        Example:
            >>> loft.tables()["name"]
        """
        from tickloft.read.scan.whole_tables import list_own_tables

        return self._shown(list_own_tables(self._store.state(as_of)))

    @retried_after_prune
    def table(self, name: str, *, tz: Zone | None = None, as_of: AsOf | None = None) -> Frame:
        """A whole table, with today's tickers as `symbol`.

        Args:
            name: One of your own tables, or one of the store's, such as "instruments".
            tz: Show times in this zone.
            others: As for `bars`.

        Example:
            >>> loft.table("actions")
        """
        from tickloft.read.scan.whole_tables import read_table

        return self._shown(read_table(self._store.state(as_of), self._store.cache, name), tz)

    def write_members(
        self,
        index: str,
        frame: TableSource,
        *,
        last_day: Literal["in", "out"] | None = None,
        date_format: str | None = None,
        replace: bool = False,
        note: str | None = None,
    ) -> Report:
        """Store who was in an index, and when. The report counts the members without prices.

        Args:
            index: Its name, such as "SP500".
            frame: A file, or a Polars or pandas frame, with a row for each spell:
                `symbol` as it was then, `added`, and `removed`, which is the first day out or
                null. A spell takes the place of the symbol's stored ones that it overlaps.
                Or the whole list for each `date`, in `symbol` or, with commas, in `tickers`.
            last_day: Whether a spell's end date is still "in" the index, or already "out".
            replace: Put these spells in place of all that the index has.
            others: As for `write_table`.

        Example:
            >>> loft.write_members("TOP", "members.csv")
        """
        from tickloft.read.as_of.members import Membership
        from tickloft.sources.members import read_members
        from tickloft.store.transaction import transaction
        from tickloft.write.tables.members import stored_spells, write_members

        state = self._state_if_any()
        given = read_members(frame, date_format, last_day, stored_spells(state, index))
        with transaction(self._store, f"write_members {index}", note) as pending:
            report = write_members(pending, index, given, replace)
        report.version = pending.committed
        if missing := Membership(pending.state, index).missing_prices(Span()):
            report.notes.append(f"{missing}.")
        return report

    def delete_members(self, index: str, *, note: str | None = None) -> Change:
        """Delete an index. Old versions keep it.

        Args:
            index: The name given to `write_members`.
            others: As for `write_table`.

        Example:
            >>> loft.write_members("TOP", "members.csv")
            >>> loft.delete_members("TOP")
        """
        from tickloft.read.as_of.members import Membership
        from tickloft.store.lookups.members import MEMBERS
        from tickloft.store.transaction import transaction

        with transaction(self._store, f"delete_members {index}", note, create=False) as pending:
            ours = pl.col("index") == pl.lit(Membership(pending.state, index).name)
            pending.put(MEMBERS, pending.state.frame(MEMBERS).filter(~ours))
        return Change(pending.committed)

    @retried_after_prune
    def members(
        self,
        index: str,
        on: Moment | None = None,
        *,
        start: Moment | None = None,
        end: Moment | None = None,
        as_of: AsOf | None = None,
    ) -> Frame:
        """An index's spells: symbol, ticker, added, removed and has_prices.

        `symbol` is today's, and `ticker` that of the spell. `has_prices` says whether the stored
        prices reach into the part of the spell that is asked for.

        Args:
            index: The name given to `write_members`.
            on: One day, for the members of that day.
            start: Only those who were members on or after this day.
            end: Only those who were members on or before this day.
            others: As for `bars`.

        Example:
            >>> loft.write_members("TOP", "members.csv")
            >>> loft.members("TOP", "2023-06-01")
        """
        from tickloft.read.as_of.members import Membership

        if on is not None:
            if start is not None or end is not None:
                raise UsageError("give `on=`, or `start=` and `end=`, but not both")
            start = end = day_of(on)
        return self._shown(
            Membership(self._store.state(as_of), index).report(Span.parse(start, end))
        )

    def _state_if_any(self) -> State | None:

        return self._store.state() if self._store.folder.exists(MARKER) else None
