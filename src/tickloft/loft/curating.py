"""Verbs that inspect and correct data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

import polars as pl

import tickloft
from tickloft.errors import UsageError
from tickloft.loft.base import listed, retried_after_prune
from tickloft.loft.describing import Describing, day_of
from tickloft.market.actions import NO_ACTION
from tickloft.market.schema import BOOK, Shape
from tickloft.market.spans import Bound, Moment, Span
from tickloft.read.frames import Frame, Zone
from tickloft.read.futures.continuous import with_contracts
from tickloft.read.selection import Selection, Symbols
from tickloft.report import Report
from tickloft.store.versions import AsOf


def _with_contracts(selection: Selection) -> Selection:
    """A continuous future is audited through its contracts."""
    return selection._replace(symbols=with_contracts(selection.state, selection.symbols))


class Curating(Describing[Frame]):
    @retried_after_prune
    def gaps(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        interval: str = "1d",
        tz: Zone | None = None,
        as_of: AsOf | None = None,
    ) -> Frame:
        """Missing bars, against the calendar and the listing span: symbol, start, end, reason.

        The columns `start` and `end` hold the stamps of the first and last bar missing. The reason
        is "not fetched", "failed", "outside the plan", or "no trades" where a vendor was asked and
        has none. A bar of which a recorder may have missed a part is listed too, with the cause.

        Args:
            interval: That of bars. `ticks` or `quotes` gives the sessions without any.
            others: As for `bars`.

        Example:
            >>> loft.gaps("FAKE")
        """
        from tickloft.audit.gaps import find_gaps

        selection = _with_contracts(self._select(symbols, start, end, as_of, tz))
        with self._store.holding(selection.state):
            return self._shown(find_gaps(selection, Shape.named(interval)).drop("missing"), tz)

    @retried_after_prune
    def check(
        self,
        symbols: Symbols = None,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        interval: str | None = None,
        files: bool = False,
        as_of: AsOf | None = None,
    ) -> tickloft.Findings[Frame]:
        """Look for gaps and suspect prices in the stored bars, and crossed books. Changes nothing.

        Args:
            interval: Only the bars of this interval; by default all that are stored.
            files: Verify instead the checksums and logs of the whole store.
            others: As for `bars`.

        Example:
            >>> print(loft.check("FAKE"))
        """
        from tickloft.audit.check import check_files, check_series

        if files:
            if any(given is not None for given in (symbols, start, end, interval, as_of)):
                raise UsageError("`files=True` checks the whole store; give nothing else with it")
            return self._found(check_files(self._store))
        selection = _with_contracts(self._select(symbols, start, end, as_of))
        shapes = [shape for shape in selection.state.shapes if shape.interval or shape == BOOK]
        if interval is not None:
            if (shape := Shape.named(interval)) not in shapes:
                stored = ", ".join(shape.name for shape in shapes) or "none"
                raise UsageError(f"check reads stored bars, not {interval}; the store has {stored}")
            shapes = [shape]
        with self._store.holding(selection.state):
            return self._found(check_series(selection, shapes))

    def _found(self, findings: tickloft.Findings) -> tickloft.Findings[Frame]:
        return cast("tickloft.Findings[Frame]", findings.shown_by(self._converter()))

    @retried_after_prune
    def diff(
        self,
        old: AsOf,
        new: AsOf | None = None,
        symbols: Symbols = None,
        *,
        table: str | None = None,
    ) -> Frame:
        """The rows added, removed and changed from one version to another, or to the newest.

        The columns are table, change, symbol, time and detail.

        Args:
            old: A version number, a snapshot's name or an instant.
            new: Likewise. By default, the newest version.
            symbols: Only the rows of these.
            table: Only this table, such as `bars_1d` or `actions`.

        Example:
            >>> loft.diff(1, 2, "DUMMY")
        """
        from tickloft.audit.diff import SCHEMA

        batches = self._in_polars().diff_batches(old, new, symbols, table=table)
        return self._shown(pl.concat([SCHEMA.to_frame(), *batches]))

    def diff_batches(
        self,
        old: AsOf,
        new: AsOf | None = None,
        symbols: Symbols = None,
        *,
        table: str | None = None,
    ) -> Iterator[Frame]:
        """The rows of `diff` as a series of frames, in bounded memory.

        Args:
            others: As for `diff`.

        Example:
            >>> for changes in loft.diff_batches(1, table="actions"):
            ...     print(len(changes))
        """
        from tickloft.audit.diff import Diff

        wanted = None if symbols is None else listed(symbols)
        before, after = self._store.committed(old), self._store.committed(new)
        with self._store.holding(before), self._store.holding(after):
            yield from map(self._shown, Diff(before, after, wanted).batches(table))

    @retried_after_prune
    def explain(
        self, symbol: str, time: Moment, *, interval: str | None = None, as_of: AsOf | None = None
    ) -> tickloft.Explanation:
        """The source, revisions and adjustments of the bar that holds a date or an instant.

        Args:
            symbol: Its ticker.
            time: The date or instant.
            interval: By default a date means the daily bar, and an instant the finest one stored.
            others: As for `bars`.

        Example:
            >>> print(loft.explain("FAKE", "2023-07-14"))
        """
        from tickloft.audit.explain import explain, shape_at

        day_of(time)
        selection, moment = self._select([symbol], None, None, as_of), Bound.parse(time)
        shape = shape_at(selection.state, selection.state.instruments.key(symbol), moment, interval)
        return explain(self._store, selection, moment, shape)

    def fix(
        self,
        symbol: str,
        time: Moment,
        *,
        note: str,
        interval: str | None = None,
        **values: float | None,
    ) -> Report:
        """Correct the bar stamped `time`, or the action of that ex-date. Later writes keep it.

        Args:
            time: The bar's stamp, or the ex-date.
            note: Why. It is kept with the version.
            values: Columns of the bar, or `split`, `dividend` (as paid) and `factor`. `split=1`,
                `dividend=0` and `factor=1` cancel an action. With no values the bar is confirmed as
                it stands.
            others: As for `explain`.

        Example:
            >>> loft.fix("FAKE", "2023-07-14", volume=1_250_000, note="from the exchange")
        """
        from tickloft.audit.explain import shape_at
        from tickloft.curate.fixing import fix_action, fix_bar
        from tickloft.write.options import WriteOptions
        from tickloft.write.writer import writing

        if not note.strip():
            raise UsageError("a fix needs a note that says why")
        day, moment, options = day_of(time), Bound.parse(time), WriteOptions(fix=True)
        actions = {kind: values.pop(kind) for kind in NO_ACTION if kind in values}
        with writing(
            self._store, f"fix {symbol} {time}", options, note=note, create=False
        ) as writer:
            selection = self._select([symbol], time, time, None)
            key = selection.state.instruments.key(symbol)
            if values or not actions:
                shape = shape_at(selection.state, key, moment, interval)
                fix_bar(writer, shape, key, selection.limits(shape)[0][0], values)
            for kind, amount in actions.items():
                fix_action(writer, key, day, kind, amount)
            writer.flush()
            writer.report.raise_failure()
        return writer.report

    def delete(
        self,
        symbols: Symbols,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        interval: str | None = None,
        note: str | None = None,
    ) -> tickloft.Deleted:
        """Delete stored rows, as a new version. Earlier versions keep them until they are pruned.

        Bars built from deleted ticks are rebuilt from those left. Symbols given with nothing else
        are removed altogether. None as `symbols` means all of them.

        Args:
            symbols: One ticker or several.
            interval: That of bars, or "ticks", "quotes", "options", "book" or "actions". By default
                all but actions.
            note: Why. It is kept with the version.
            others: As for `bars`.

        Example:
            >>> loft.delete("DUMMY", "2019", "2020", interval="1d")
        """
        from tickloft.curate.deleting import delete, forget_instruments
        from tickloft.store.transaction import transaction

        span = Span.parse(start, end)
        whole = interval is None and span == Span()
        if whole and symbols is None:
            raise UsageError("that would delete everything; name symbols, a span or an interval")
        named: list[Shape] = [] if interval in (None, "actions") else [Shape.named(str(interval))]
        if any(bound and bound.clock for bound in span) and (not named or named[0].dated):
            raise UsageError("to delete by the time of day, give an `interval=` that is intraday")
        with transaction(self._store, "delete", note, create=False) as pending:
            state = pending.state
            chosen = state.instruments.resolve(symbols)
            keys = state.instruments.keys(chosen)
            keys = sorted(state.instruments.key_of.values()) if keys is None else keys
            if chosen:
                more = f" and {len(chosen) - 1:,} more" if len(chosen) > 1 else ""
                pending.source = f"delete {chosen[0]}{more}"
            shapes = state.shapes if interval is None else named
            deleted = delete(pending, keys, span, shapes, actions=whole or interval == "actions")
            if whole:
                forget_instruments(pending, keys)
        deleted.version = pending.committed
        return deleted
