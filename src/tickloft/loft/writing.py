"""Verbs that write."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from datetime import date
from typing import TYPE_CHECKING, Any, Literal, Protocol, cast, runtime_checkable

import tickloft
from tickloft.errors import InputError, StoreError, UsageError
from tickloft.loft.reading import Reading
from tickloft.market.schema import Basis
from tickloft.read.frames import AnyFrame, Frame, TableSource, Zone
from tickloft.report import Change, Progress, Report

if TYPE_CHECKING:
    from tickloft.sources.feed import Failure, Feed
    from tickloft.sources.tabular.options import ReadOptions
    from tickloft.write.writer import Writer

Duplicates = Literal["error", "first", "last"]


@runtime_checkable
class DaskClient(Protocol):
    """Dask's `Client`, described so that no type hint needs to import Dask."""

    def get_executor(self) -> Any: ...


class Writing(Reading[Frame]):
    def import_files(
        self,
        *paths: str | os.PathLike[str],
        symbol: str | None = None,
        interval: str | None = None,
        tz: Zone | None = None,
        calendar: str | os.PathLike[str] | None = None,
        basis: Basis | None = None,
        conditions: str | os.PathLike[str] | None = None,
        keep_ticks: bool = True,
        replace: bool = False,
        append: bool = False,
        adjusted_to: str | date | None = None,
        settle: str | Iterable[str] | None = None,
        current_tickers: bool = False,
        duplicates: Duplicates = "error",
        columns: Mapping[str, str | int] | None = None,
        date_format: str | None = None,
        on: str | date | None = None,
        where: Mapping[str, str] | None = None,
        stamped: Literal["start", "end"] | None = None,
        skip_bad_rows: bool = False,
        decimal: Literal[".", ","] | None = None,
        price_scale: float | None = None,
        encoding: str | None = None,
        only: Iterable[str] | None = None,
        progress: Callable[[Progress], None] | None = None,
        executor: Executor | DaskClient | None = None,
        cluster: str | None = None,
    ) -> Report:
        """Import price files and tick archives, by file, folder, glob or `s3://` URL.

        Each file, and each day of an archive, is stored whole or not at all. If any fails, the
        others are stored and `ImportFailedError` carries the report. Running the same import
        again changes nothing.

        Args:
            paths: Files, folders, globs or `s3://` URLs.
            symbol: Store the rows under this symbol.
            interval: The length of the bars, if their stamps do not settle it.
            tz: The zone of clock times that carry no offset.
            calendar: The exchange's calendar, such as "XNYS", "24/7" or "FX".
            basis: What the prices are already adjusted for: "raw", "splits" or "all".
            conditions: The table that says which trades set prices, by name or file.
            keep_ticks: Whether to store ticks as well as the bars that they make.
            replace: Replace each symbol's series of bars, or its ticks in the span written.
            append: Keep both where ticks overlap stored ones. For bars, says that they are
                adjusted up to the same day as the stored ones.
            adjusted_to: The day up to which adjusted bars are adjusted, which is the day of their
                download. "last" means each input's own last bar.
            settle: Answers to questions about one symbol, such as "KO 2024-06-07 split=1".
            current_tickers: Old rows carry today's tickers too.
            duplicates: Which to keep of two different bars for one time, or ticks for one trade.
            columns: Each role's column, by its name or position, such as "Px" for "close".
            date_format: A pattern such as "%d/%m/%Y", or "s", "ms", "us" or "ns".
            on: The day of a file that names none.
            where: Read only the rows whose columns hold these texts.
            stamped: Which end of a bar its stamp marks.
            skip_bad_rows: Skip and count the rows that cannot be read.
            decimal: The decimal mark.
            price_scale: What to multiply prices by, if they are kept as integers.
            encoding: The files' text encoding, such as "gbk" or "cp932".
            only: Import just the inputs of these names, as a report gives them.
            progress: Called with the bytes and rows done so far.
            executor: An Executor or Dask client that runs the days of archives.
            cluster: Run the days of archives on the Dask scheduler at this address.

        Example:
            >>> loft.import_files("prices/*.csv", calendar="XNYS")
        """
        given = locals()
        from tickloft.curate.ticker_maps import apply_ticker_changes
        from tickloft.export.reimport import Reimport
        from tickloft.sources.databases.address import refuse_database_urls
        from tickloft.write.imports.answers import AnswerKeeper
        from tickloft.write.imports.routing import import_paths
        from tickloft.write.options import split_options

        refuse_database_urls(paths, "import_database(url, table)")
        reading, options = split_options(given)
        reading = self._with_answers(reading)
        exports, answers = (
            Reimport(self._in_polars().replay, reading, options),
            AnswerKeeper(reading),
        )

        def sift(writer: Writer, feed: Feed) -> list[Feed | Failure]:
            answers.see(writer, feed)
            return exports(writer, feed)

        def conclude(writer: Writer) -> None:
            apply_ticker_changes(writer)
            answers.keep(writer)
            for name in sorted(writer.unseen):
                writer.fail(name, InputError(f"{name}: `only=` names it, but it is no input"))

        with ExitStack() as stack:
            if cluster:
                from tickloft.write.imports.cluster import connected

                if executor is not None:
                    raise UsageError("choose one of `executor=` and `cluster=`")
                executor = stack.enter_context(connected(cluster))
            workers = cast("Executor | None", executor)
            return import_paths(
                self._store, paths, reading, options, progress, workers, sift, conclude
            )

    def preview(
        self,
        *paths: str | os.PathLike[str],
        symbol: str | None = None,
        interval: str | None = None,
        tz: Zone | None = None,
        calendar: str | os.PathLike[str] | None = None,
        basis: Basis | None = None,
        conditions: str | os.PathLike[str] | None = None,
        keep_ticks: bool = True,
        replace: bool = False,
        append: bool = False,
        adjusted_to: str | date | None = None,
        settle: str | Iterable[str] | None = None,
        current_tickers: bool = False,
        duplicates: Duplicates = "error",
        columns: Mapping[str, str | int] | None = None,
        date_format: str | None = None,
        on: str | date | None = None,
        where: Mapping[str, str] | None = None,
        stamped: Literal["start", "end"] | None = None,
        skip_bad_rows: bool = False,
        decimal: Literal[".", ","] | None = None,
        price_scale: float | None = None,
        encoding: str | None = None,
    ) -> list[tickloft.Preview | tickloft.Failure]:
        """How `import_files` would understand each input, or why it would fail. Stores nothing.

        It does not look for conflicts with stored rows.

        Args:
            others: As for `import_files`.

        Example:
            >>> loft.preview("prices/KO.csv")
        """
        given = locals()
        from tickloft.sources.databases.address import refuse_database_urls
        from tickloft.sources.discover import discover
        from tickloft.write.imports.dry_run import preview_inputs
        from tickloft.write.imports.routing import with_zones_of
        from tickloft.write.options import split_options

        refuse_database_urls(paths, "preview_database(url, table)")
        reading, options = split_options(given)
        with suppress(StoreError):  # there may be no store yet
            reading = with_zones_of(self._store.state(), reading)
        return preview_inputs(discover(paths), self._with_answers(reading), options)

    def answers(self) -> Frame:
        """How files are written: header, option, value as JSON, and the symbols that had it.

        Those symbols' later files with that header are read alike. Another symbol's file gets the
        answer if it raises the question. To change one, import a file with the other option, or
        use `forget_answers`.

        Example:
            >>> loft.answers()
        """
        from tickloft.write.imports.answers import listed_answers

        return self._shown(listed_answers(self._store.state()))

    def forget_answers(self, header: str | None = None) -> Change:
        """Forget answers, so that their questions are asked again. No price changes.

        Args:
            header: A header as `answers` shows it. By default, all.

        Example:
            >>> loft.forget_answers()
        """
        from tickloft.store.transaction import transaction
        from tickloft.write.imports.answers import forget_answers

        with transaction(self._store, "forget_answers", create=False) as pending:
            count = forget_answers(pending, header)
            if header is not None and not count:
                raise UsageError(f"no answer is kept for the header {header!r}; see `answers`")
        return Change(pending.committed)

    def write_bars(
        self,
        frame: AnyFrame,
        *,
        symbol: str | None = None,
        interval: str | None = None,
        tz: Zone | None = None,
        calendar: str | os.PathLike[str] | None = None,
        basis: Basis | None = None,
        replace: bool = False,
        append: bool = False,
        adjusted_to: str | date | None = None,
        settle: str | Iterable[str] | None = None,
        current_tickers: bool = False,
        duplicates: Duplicates = "error",
        columns: Mapping[str, str | int] | None = None,
        date_format: str | None = None,
        where: Mapping[str, str] | None = None,
        stamped: Literal["start", "end"] | None = None,
        skip_bad_rows: bool = False,
        decimal: Literal[".", ","] | None = None,
        price_scale: float | None = None,
    ) -> Report:
        """Upsert the bars of a Polars, pandas or Arrow frame, by symbol and time.

        Args:
            frame: A Polars, pandas or Arrow frame. The time may be a pandas index.
            others: As for `import_files`.

        Example:
            >>> frame = pl.DataFrame({"date": ["2024-03-08"], "close": [59.52]})
            >>> loft.write_bars(frame, symbol="KO", calendar="XNYS")
        """
        return self._write(frame, "bars", locals())

    def write_ticks(
        self,
        frame: AnyFrame,
        *,
        symbol: str | None = None,
        tz: Zone | None = None,
        calendar: str | os.PathLike[str] | None = None,
        basis: Basis | None = None,
        conditions: str | os.PathLike[str] | None = None,
        keep_ticks: bool = True,
        replace: bool = False,
        append: bool = False,
        current_tickers: bool = False,
        duplicates: Duplicates = "error",
        columns: Mapping[str, str | int] | None = None,
        date_format: str | None = None,
        where: Mapping[str, str] | None = None,
        skip_bad_rows: bool = False,
        decimal: Literal[".", ","] | None = None,
        price_scale: float | None = None,
    ) -> Report:
        """Add trades (time, symbol, price, size), in any order, and the bars they make.

        Args:
            others: As for `write_bars`.

        Example:
            >>> trades = pl.DataFrame({"time": ["2024-03-08T15:00:00Z"], "price": 59.4, "size": 10})
            >>> loft.write_ticks(trades, symbol="KO", calendar="XNYS")
        """
        return self._write(frame, "ticks", locals())

    def write_quotes(
        self,
        frame: AnyFrame,
        *,
        symbol: str | None = None,
        tz: Zone | None = None,
        calendar: str | os.PathLike[str] | None = None,
        basis: Basis | None = None,
        replace: bool = False,
        append: bool = False,
        current_tickers: bool = False,
        duplicates: Duplicates = "error",
        columns: Mapping[str, str | int] | None = None,
        date_format: str | None = None,
        where: Mapping[str, str] | None = None,
        skip_bad_rows: bool = False,
        decimal: Literal[".", ","] | None = None,
        price_scale: float | None = None,
    ) -> Report:
        """Add quotes (time, symbol, bid, ask, bid_size, ask_size), under the rules for ticks.

        Args:
            others: As for `write_bars`.

        Example:
            >>> quotes = pl.DataFrame({"time": ["2024-03-08T15:00:00Z"], "bid": 59.3, "ask": 59.4})
            >>> loft.write_quotes(quotes, symbol="KO")
        """
        return self._write(frame, "quotes", locals())

    def write_actions(
        self,
        frame: TableSource,
        *,
        symbol: str | None = None,
        basis: Basis | None = None,
        date_format: str | None = None,
        append: bool = False,
        settle: str | Iterable[str] | None = None,
    ) -> Report:
        """Store splits, dividends and other factors.

        An action counts once however many sources report it, and the report's notes say where
        they disagree.

        Args:
            frame: A file or a frame. It has symbol and ex_date, and any of split (new
                shares per old), dividend, factor (what earlier prices are multiplied by) and the
                dividend's currency.
            symbol: The ticker of all rows.
            basis: "splits" if dividends are divided by later splits. By default they are as paid.
            append: Store an action even if an equal one is stored a few days away.
            settle: As for `import_files`.
            others: As for `write_table`.

        Example:
            >>> loft.write_actions({"symbol": ["FAKE"], "ex_date": ["2023-07-17"], "split": [4]})
        """
        from tickloft.sources.actions import read_actions
        from tickloft.write.options import split_options
        from tickloft.write.writer import writing

        given = {"date_format": date_format, "append": append, "settle": settle}
        reading, options = split_options(given)
        feed = read_actions(frame, symbol, basis, reading)
        with writing(self._store, "write_actions", options) as writer:
            writer.add(feed)
        return writer.report.raise_failure()

    def _with_answers(self, reading: ReadOptions) -> ReadOptions:
        from tickloft.write.imports.answers import stored_answers

        try:
            return dataclasses.replace(reading, answers=stored_answers(self._store.state()))
        except StoreError:  # there may be no store yet
            return reading

    def _write(self, frame: Any, kind: str, given: Mapping[str, Any]) -> Report:
        from tickloft.sources.tabular import read_frame
        from tickloft.write.imports.routing import with_known_zones
        from tickloft.write.options import split_options
        from tickloft.write.writer import writing

        reading, options = split_options(given)
        with writing(self._store, f"write_{kind}", options) as writer:
            writer.add(read_frame(frame, kind, with_known_zones(writer, reading)))
        return writer.report.raise_failure()
