"""Converts a table's chunks into a feed's, following its plan."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import polars as pl

from tickloft.market.intervals import DAY, Interval
from tickloft.market.schema import QUOTES, TICKS, Basis, Shape
from tickloft.sources.answers import OF_A_HEADER
from tickloft.sources.feed import LINE, SOURCE, Feed, ShareColumns, TickerChange
from tickloft.sources.tabular.columns.cleaning import SIGNED_SIZE, Cleaner, remark
from tickloft.sources.tabular.columns.names import name_key, names_end
from tickloft.sources.tabular.columns.paired_rows import Folded, fold_auctions, fold_live_rows
from tickloft.sources.tabular.columns.roles import PRICED, TEXTS, VALUES
from tickloft.sources.tabular.columns.sequence import SERIAL_NAMES, RunningTotal, TieOrder
from tickloft.sources.tabular.containers.filenames import named_parts
from tickloft.sources.tabular.layouts.crsp import SHARE_COUNTS
from tickloft.sources.tabular.layouts.known import download_market
from tickloft.sources.tabular.layouts.rewrites import rewritten
from tickloft.sources.tabular.limits import decoding
from tickloft.sources.tabular.options import Kind, ReadOptions
from tickloft.sources.tabular.plan import TablePlan, find_columns, make_plan, open_rows
from tickloft.sources.tabular.reference import Reference
from tickloft.sources.tabular.table import WALL, NotAlikeError, RawTable, alike
from tickloft.sources.tabular.times.dating import Dating
from tickloft.sources.tabular.times.eras import refuse_nepali_years
from tickloft.sources.tabular.times.questions import DoubtError
from tickloft.sources.tabular.times.reading import Reading
from tickloft.sources.tabular.times.spacing import Spacing
from tickloft.sources.tabular.times.stamps import as_dates, as_nanoseconds
from tickloft.sources.tabular.times.timeline import Timeline

_AMOUNTS = ("amount", "turnover", "money", "成交额")  # names of the value traded


class TableConversion:
    """One table on its way to a feed. Making it reads the first chunk, or all of a small table."""

    def __init__(self, table: RawTable, options: ReadOptions, kind: Kind | None = None) -> None:
        table = rewritten(table, options)
        self.table, self._options, layout = table, options, table.layout
        venues = [
            named_parts(n, layout).get("exchange") or layout.exchange for n in table.file_names
        ]
        if any(venues) and not options.symbol:
            table.facts = pl.DataFrame({"exchange": venues}).with_row_index(SOURCE)
        like_an_export = layout.name == "tickloft" and bool(table.file_names)
        self.feed = Feed(
            table.names,
            TICKS,
            [],
            basis=options.basis or layout.basis,
            calendar=options.calendar or layout.calendar,
            vendor=layout.vendor,
            current_tickers=layout.current_tickers,
            stated=table.stated or ({"guessed": True} if like_an_export else None),
        )
        self._rows = open_rows(table, options, kind)
        with self._failing_cleanly():
            self.plan = make_plan(table, self._rows, options, kind)
            if self.plan:
                self._start(self.plan)
            else:
                self._without_rows(kind)

    @contextmanager
    def _failing_cleanly(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._rows.close()
            if isinstance(error, DoubtError) and len(self.table.names) == 1:
                raise error.about(self.table.names[0]) from None
            if isinstance(error, DoubtError) and not error.sources:
                raise NotAlikeError from None
            if isinstance(error, pl.exceptions.PolarsError):  # a column's type unfit for its role
                with decoding(self.table.names[0]):
                    raise
            raise

    def _start(self, plan: TablePlan) -> None:
        """Settle the feed's shape and stamps from the first rows, and set up its chunks."""
        time_name = self.table.header[plan.roles["time"]]
        table, layout, epoch = self.table, self.table.layout, plan.notation.is_epoch
        one_symbol = plan.symbols is not None and plan.series is None
        self._spacing = Spacing(table, self._options, epoch=epoch, one_symbol=one_symbol)
        self._reading = Reading(
            table,
            self._options,
            partial(remark, self.feed),
            epoch=epoch,
            named_end=names_end(time_name),
            zone_column=next(_extras_named(plan, ("timezone", "tz")), None),
        )
        self.timeline, self._dating = Timeline(self._reading), Dating(self._reading)
        self._ties = TieOrder(next(_extras_named(plan, SERIAL_NAMES), None), bool(table.file_names))
        self._total: RunningTotal | None = None
        self.feed.only_actions = plan.roles.keys().isdisjoint((*PRICED[plan.kind], "open_interest"))
        self._reference = Reference(only_actions=self.feed.only_actions)
        self._cleaner = Cleaner(table, plan, self._options, self.feed, self._reference)
        if plan.kind == "ticks":
            calendar, self.feed.conditions = alike(map(download_market, self.table.names))
            self.feed.calendar = self.feed.calendar or calendar
            self.feed.conditions = self.feed.conditions or layout.conditions
        cleaned = (self._cleaner.clean(chunk) for chunk in self._rows.consume())
        first = next(cleaned)
        while first.is_empty() and (following := next(cleaned, None)) is not None:
            first = following
        if plan.kind == "bars":
            for number, (name, at) in enumerate(plan.extras.items()):
                if name in ("interval", "timeframe"):
                    self._spacing.check_one_length(first[f"_{number}"], table.header[at])
            interval = self._spacing.interval(first)
            self.feed.shape = Shape.bars(interval)
            stated = self._options.interval or self.table.layout.interval
            if not (stated or interval.intraday or interval == DAY) and first.height <= 5:
                remark(
                    self.feed, f'read as {interval} bars; if they are days, give `interval="1d"`'
                )
            if interval.intraday:
                self.feed.basis = self._options.basis or layout.intraday_basis or self.feed.basis
            elif interval == DAY and layout.share_factor and layout.share_factor in plan.extras:
                self.feed.share_columns = ShareColumns(
                    layout.share_factor, layout.lasting_id or "", layout.returns
                )
        elif plan.kind == "quotes":
            self.feed.shape = QUOTES
        if plan.date_format and not self._options.date_format and not table.is_export:
            refuse_nepali_years(first[WALL], plan.date_format)
        self.timeline.settle(first, self.feed.shape)
        self._keep_writing(plan, first)
        self.feed.basis = self.feed.basis or self._stored_basis(first)
        if plan.running_total and not self.feed.shape.dated:
            self._total = RunningTotal("volume" if plan.kind == "bars" else "size")
        chunks = self._finished(plan, first, cleaned)
        self.feed.chunks = list(chunks) if self._rows.complete else chunks

    def _keep_writing(self, plan: TablePlan, rows: pl.DataFrame) -> None:
        """Note what options said, and the rows proved, of how these series' files are written."""
        options, written = self._options, dict(self._options.before)
        if plan.notation.proven:
            written["date_format"] = plan.notation.proven
        # Between semicolons a point needs proof too, and a fraction among the closes gives it.
        shows_mark = self.table.separator == ";" and plan.divisor == 1 and "close" in rows
        pointed = shows_mark and (rows["close"] % 1 > 0).any()
        if plan.mark == "," or pointed or "decimal" in written:
            written["decimal"] = plan.mark
        written |= {name: value for name in OF_A_HEADER if (value := getattr(options, name))}
        if (written or options.answers) and self.table.file_names and not self.table.is_export:
            self.feed.written_as = written, rows.select(SOURCE, "symbol").unique().rows()

    def _stored_basis(self, rows: pl.DataFrame) -> Basis | None:
        """The basis that these symbols' series have, for an input that states none."""
        if not self._options.stored.has_bases or self.table.is_export or rows.is_empty():
            return None
        pairs = rows.select(SOURCE, "symbol").unique().rows()
        bases = self._options.stored.bases([symbol for _, symbol in pairs], self.feed.shape)
        of_file: dict[int, set[Basis | None]] = {source: set() for source, _ in pairs}
        for source, symbol in pairs:
            of_file[source].update([bases[symbol]] if symbol in bases else [])
        return alike(each.pop() if len(each) == 1 else None for each in of_file.values())

    def _without_rows(self, kind: Kind | None) -> None:
        shapes = {
            "bars": Shape.bars(Interval.parse(self._options.interval or "1d")),
            "quotes": QUOTES,
        }
        self.feed.shape = shapes.get(find_columns(self.table, self._options, kind).kind, TICKS)
        if left_out := sum(map(len, self._rows.left_out)):
            self.feed.skipped = dict(pl.concat(self._rows.left_out).value_counts().rows())
        cause = "no row that `where=` selects" if left_out else "no rows"
        if self.table.rows_used_up:
            self.feed.skipped[0] = self.table.rows_used_up
            self.feed.ticker_changes = [
                TickerChange(self.table.names[0], self.feed.vendor, *change)
                for change in self.table.renames
            ]
        else:
            self.feed.notes += [f"{name} has {cause}" for name in self.table.names]

    def _finished(
        self, plan: TablePlan, rows: pl.DataFrame, rest: Iterator[pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        """The feed's chunks. Last rows whose meaning depends on the next chunk are moved to it."""
        shape = self.feed.shape
        with self._failing_cleanly():
            for following in rest:
                carried = 0 if shape.dated else self.timeline.unsettled_tail(rows, shape.interval)
                if not (carried or shape.interval):
                    carried = self._ties.unfinished_tail(rows)
                if carried:
                    rows, following = (
                        each.with_columns(as_nanoseconds(each[WALL]).alias(WALL))
                        for each in (rows, following)
                    )
                    following = pl.concat([rows.tail(carried), following], how="diagonal")
                yield self._finish(plan, rows.head(rows.height - carried))
                rows = following
                if shape.interval:
                    self._spacing.confirm(rows, shape.interval)
                if not shape.dated:
                    self.timeline.check_seasons(rows)
            yield self._finish(plan, rows)
            self._conclude()

    def _finish(self, plan: TablePlan, rows: pl.DataFrame) -> pl.DataFrame:
        """Turn a cleaned chunk into a feed's, and collect its actions and instruments' facts."""
        shape = self.feed.shape
        if shape.interval and shape.dated:
            rows = rows.hstack([self._dating.dates(rows, shape.interval).alias("time")])
            if shape.interval != DAY and self.table.layout.live_row:
                note = "a last row for the latest day alone was folded into its week or month"
                rows = self._reported(fold_live_rows(rows), note)
        else:
            rows = self.timeline.with_instants(rows, shape, self._cleaner.reject)
            if self.timeline.has_auctions:
                amounts = [n for n in _extras_named(plan, _AMOUNTS) if rows[n].dtype.is_numeric()]
                note = "each opening auction's bar was folded into the bar that follows it"
                rows = self._reported(fold_auctions(rows, amounts), note)
            if not shape.interval:
                rows = self._ties.oldest_first(rows)
        kept = {name: rows[f"_{at}"] for at, name in enumerate(plan.extras)}
        if SIGNED_SIZE in rows:
            kept["signed_size"] = rows[SIGNED_SIZE]
        if self._total:
            totals = rows[self._total.name]
            rows = self._total.steps(rows, self._reading.trading_days(rows))
            kept.setdefault("running_volume", totals)
            remark(self.feed, "the volumes are running totals, so each row got its own part")
            if rows[self._total.name].null_count() > totals.null_count():
                remark(self.feed, "a row's part is left empty unless an earlier total shows it")
        if "volume" in rows and str(shape.interval) == "1mo":
            rows = rows.with_columns(pl.col("volume") * self.table.layout.monthly_lots)
        kept |= self._apply_share_factors(plan, rows, kept)
        self.feed.restamped = self._reading.restamped
        names = [role for role in (*VALUES[plan.kind], *TEXTS) if role in plan.roles]
        names = [n for n in names if n not in TEXTS or plan.roles[n] not in plan.extras.values()]
        if "split" in names or "dividend" in names:
            if shape.dated and shape.interval != DAY:
                remark(
                    self.feed,
                    "bars longer than a day give no ex-dates: dividends and splits stay columns",
                )
            else:
                days = rows["time"] if shape.dated else as_dates(rows[WALL])
                self._reference.add_actions(rows, days)
                names = [name for name in names if name not in ("split", "dividend")]
        facts = [n for n in (TEXTS[1:] if shape.interval else ("currency",)) if n in plan.roles]
        if facts or self.table.facts is not None:
            self._reference.add_facts(rows, facts)
        return pl.DataFrame(
            [
                *(rows[name] for name in ("time", "symbol", *names)),
                *(column.alias(name) for name, column in kept.items()),
                rows[SOURCE],
                rows[LINE],
            ]
        )

    def _apply_share_factors(
        self, plan: TablePlan, rows: pl.DataFrame, kept: dict[str, pl.Series]
    ) -> dict[str, pl.Series]:
        """Daily factors become splits. Longer bars have no ex-dates, so they get `adj_close`."""
        layout, shape = self.table.layout, self.feed.shape
        if layout.share_factor not in kept or not shape.dated:
            return {}
        factors = kept[layout.share_factor].cast(pl.Float64, strict=False)
        if shape.interval == DAY:
            securities = kept.get(layout.lasting_id or "", rows["symbol"])
            counts = next((kept[name] for name in SHARE_COUNTS if name in kept), None)
            self._reference.add_share_factors(rows, factors, securities, counts)
        elif "adj_close" not in plan.roles:
            return {"adj_close": rows["close"] / factors.set((factors <= 0).fill_null(False), None)}
        return {}

    def _reported(self, folded: Folded, note: str) -> pl.DataFrame:
        rows, sources = folded
        if len(sources):
            self._cleaner.count_skipped(sources)
            remark(self.feed, note)
        return rows

    def _conclude(self) -> None:
        """Complete the feed's counts, notes, actions and instruments, after its last chunk."""
        for sources in self._rows.left_out:
            self._cleaner.count_skipped(sources)
        self._cleaner.report_bad_rows()
        if self._ties.backwards:
            remark(
                self.feed, "the rows run newest first, so those that share a stamp were reversed"
            )
        if reused := self._reference.reused_tickers():
            remark(
                self.feed,
                f"more than one security had the ticker {', '.join(reused[:5])}"
                + f" and {len(reused) - 5:,} others" * (len(reused) > 5)
                + "; to keep them apart, mark each change with `reuse`, or make "
                f"{self.table.layout.lasting_id} the symbol with `columns=`",
            )
        if not (self.feed.shape.dated and self.feed.shape.interval != DAY):
            self.feed.actions = self._reference.actions()
        self.feed.instruments = self._reference.instruments(self.table.facts)


def _extras_named(plan: TablePlan, names: tuple[str, ...]) -> Iterator[str]:
    """What a cleaned chunk calls the extra columns that have one of these names."""
    return (f"_{at}" for at, name in enumerate(plan.extras) if name_key(name) in names)
