"""Converts a table's chunks into a feed's, following its plan."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl

from tickloft.market.intervals import DAY, Interval
from tickloft.market.schema import PRICES, QUOTES, TICKS, Shape
from tickloft.sources.feed import LINE, SOURCE, Feed
from tickloft.sources.tabular.columns import ACTIONS, PRICED, TEXTS, VALUES
from tickloft.sources.tabular.layouts import download_market
from tickloft.sources.tabular.limits import decoding
from tickloft.sources.tabular.markers import (
    CANCELLED,
    Values,
    are_cancelled,
    has_signed_sizes,
    without_markers,
)
from tickloft.sources.tabular.names import (
    key,
    may_name_running_total,
    names_end,
    names_last_price,
    names_running_total,
    role_of,
)
from tickloft.sources.tabular.numbers import is_missing, read_as, read_numbers, read_ratios
from tickloft.sources.tabular.options import ADJUSTED, Kind, ReadOptions
from tickloft.sources.tabular.plan import Plan, find_columns, make_plan, open_rows
from tickloft.sources.tabular.reference import Reference, lacks_actions
from tickloft.sources.tabular.rewrites import rewritten
from tickloft.sources.tabular.sequence import SERIAL_NAMES, RunningTotal, TieOrder
from tickloft.sources.tabular.spacing import Spacing
from tickloft.sources.tabular.stamps import add_clock, as_dates, as_nanoseconds, read_stamps
from tickloft.sources.tabular.table import (
    DEFUSED,
    FAULT,
    UTC,
    WALL,
    NotAlikeError,
    Table,
    alike,
    cell,
    files_of,
    show,
)
from tickloft.sources.tabular.timeline import Timeline
from tickloft.sources.tabular.yahoo_last_row import fold_live_rows

_SCALED = {*PRICES, *ADJUSTED[:4], "vwap", "price", "bid", "ask"}
_SIGNED_SIZE = "_signed_size"
_NO_PRICE = 2.0**63  # how fixed-point files spell a missing one

# Which rows are bad, and why the one at an index is.
Fault = tuple[pl.Series, Callable[[int], str]]


class Reading:
    """One table on its way to a feed. Making it reads the first chunk, or all of a small table."""

    def __init__(self, table: Table, options: ReadOptions, kind: Kind | None = None) -> None:
        table = rewritten(table, options)
        self.table, self._options, layout = table, options, table.layout
        if layout.exchange and not options.symbol:
            table.facts = pl.DataFrame({"exchange": [layout.exchange] * len(table.names)})
            table.facts = table.facts.with_row_index(SOURCE)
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
        self._reference = Reference(only_actions=False)
        self._overridden: set[str] = set()
        self._bad_rows, self._first_bad = 0, ""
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
            if isinstance(error, pl.exceptions.PolarsError):  # a type that cannot play its role
                with decoding(self.table.names[0]):
                    raise
            raise

    def _start(self, plan: Plan) -> None:
        time_name = self.table.header[plan.roles["time"]]
        self._named_utc = re.search("utc|gmt", time_name, re.IGNORECASE) is not None
        table, layout, epoch = self.table, self.table.layout, plan.notation.is_epoch
        one_symbol = plan.symbols is not None and plan.series is None
        self._spacing = Spacing(table, self._options, epoch=epoch, one_symbol=one_symbol)
        self.timeline = Timeline(
            table, self._options, self._remark, epoch=epoch, named_end=names_end(time_name)
        )
        self._ties = TieOrder(_extra_named(plan, SERIAL_NAMES))
        self._total: RunningTotal | None = None
        self._keeps_signs: bool | None = None
        self.feed.only_actions = plan.roles.keys().isdisjoint((*PRICED[plan.kind], "open_interest"))
        self._reference = Reference(only_actions=self.feed.only_actions)
        if plan.kind == "ticks":
            calendar, self.feed.conditions = alike(map(download_market, self.table.names))
            self.feed.calendar = self.feed.calendar or calendar
            self.feed.conditions = self.feed.conditions or layout.conditions
        cleaned = (self._clean(plan, chunk) for chunk in self._rows.consume())
        first = next(cleaned)
        while first.is_empty() and (following := next(cleaned, None)) is not None:
            first = following
        if plan.kind == "bars":
            interval = self._spacing.interval(first)
            self.feed.shape = Shape.bars(interval)
            stated = self._options.interval or self.table.layout.interval
            if not (stated or interval.intraday or interval == DAY) and first.height <= 5:
                self._remark(f'read as {interval} bars; if they are days, give `interval="1d"`')
            if interval.intraday:
                self.feed.basis = self._options.basis or layout.intraday_basis or self.feed.basis
        elif plan.kind == "quotes":
            self.feed.shape = QUOTES
        if not self.feed.shape.dated:
            self.timeline.settle(first, self.feed.shape)
            self._total = _running_total(plan, table)
        chunks = self._finished(plan, first, cleaned)
        self.feed.chunks = list(chunks) if self._rows.complete else chunks

    def _without_rows(self, kind: Kind | None) -> None:
        shapes = {
            "bars": Shape.bars(Interval.parse(self._options.interval or "1d")),
            "quotes": QUOTES,
        }
        self.feed.shape = shapes.get(find_columns(self.table, self._options, kind).kind, TICKS)
        self._conclude()
        cause = "no row that `where=` selects" if self.feed.skipped else "no rows"
        if self.table.rows_used_up:
            self.feed.skipped[0] = self.table.rows_used_up
            self.feed.notes += [
                f"{self.table.names[0]}: to join its prices, rename {old} to {new} on {day}"
                for old, new, day in self.table.renames
            ]
        else:
            self.feed.notes += [f"{name} has {cause}" for name in self.table.names]

    def _clean(self, plan: Plan, chunk: pl.DataFrame) -> pl.DataFrame:
        """Typed values for the rows that are wanted, with stamps still as written."""
        faults: list[Fault] = []
        if FAULT in chunk:
            faults.append((chunk[FAULT].is_not_null(), lambda at: str(chunk[FAULT][at])))
        written = self._values(plan, chunk, faults)
        values = self._without_markers(plan, chunk, written)
        priceless = self._priceless(plan, values)
        idle = lacks_actions(values) if self.feed.only_actions else priceless
        stamps = self._stamps(plan, chunk, idle, faults)
        symbol = self._symbol(plan, chunk)
        if symbol.has_nulls():
            unnamed = symbol.is_null() if idle is None else symbol.is_null() & ~idle
            faults.append((unnamed, lambda _: "the symbol is missing"))
        texts = {
            role: self._text(chunk[cell(plan.roles[role])]) for role in TEXTS if role in plan.roles
        }
        extras = {
            f"_{n}": self._extra(plan, name, chunk[cell(i)])
            for n, (name, i) in enumerate(plan.extras.items())
        }
        if self._keeps_signs:
            extras[_SIGNED_SIZE] = written["size"]
        named = {**stamps, "symbol": symbol, **values, **texts, **extras}
        rows = pl.DataFrame([chunk[SOURCE], chunk[LINE], *(s.alias(n) for n, s in named.items())])

        unwanted = self._check(rows, faults)
        # An action moves every earlier price, whether or not the day traded.
        if priceless is not None and not values.keys().isdisjoint(ACTIONS):
            usable = pl.col(WALL).is_not_null() & pl.col("symbol").is_not_null()
            lone = rows.filter(priceless if unwanted is None else priceless & ~unwanted)
            lone = lone.filter(usable)
            self._reference.add_actions(lone, as_dates(lone[WALL]))
        if idle is not None:
            unwanted = idle if unwanted is None else unwanted | idle
        rows = rows if unwanted is None else self._skip(rows, unwanted)
        if self.feed.only_actions:
            return rows.clear()
        if self.table.layout.cells and not self._options.columns:
            self._check_guess(rows)
        return rows

    def _values(self, plan: Plan, chunk: pl.DataFrame, faults: list[Fault]) -> dict[str, pl.Series]:
        values = {}
        for role in VALUES[plan.kind]:
            if role not in plan.roles:
                continue
            column = chunk[cell(plan.roles[role])]
            if column.dtype.is_nested() or column.dtype == pl.Object:
                raise self.table.error(f"{role} must be numbers, not {column.dtype}")
            numbers, bad = (read_ratios if role == "split" else read_numbers)(column, plan.mark)
            if bad is not None:
                faults.append((bad, _cause(role, column, "is not a number")))
            if role == "split":
                faults.append(((numbers < 0).fill_null(False), _cause(role, column, "is negative")))
            values[role] = _divided(numbers, plan.divisor) if role in _SCALED else numbers
        return values

    def _without_markers(self, plan: Plan, chunk: pl.DataFrame, values: Values) -> Values:
        if self.table.is_export:
            return values
        if self._keeps_signs is None:
            self._keeps_signs = self._has_signs(plan, chunk, values)
        values = without_markers(values, plan.kind, midpoints=self.table.layout.midpoints)
        for name, at in plan.extras.items() if plan.kind == "ticks" else ():
            if marks := CANCELLED.get(key(name)):
                cancelled = are_cancelled(chunk[cell(at)], marks)
                values = values | {"price": values["price"].set(cancelled, None)}
        return values

    def _has_signs(self, plan: Plan, chunk: pl.DataFrame, values: Values) -> bool:
        if "size" not in values or "signed_size" in plan.extras or not (values["size"] < 0).any():
            return False
        signed = alike(has_signed_sizes(values["size"][part]) for _, part in files_of(chunk))
        if signed:
            self._remark("sizes are stored without their sign, which the column signed_size keeps")
        return signed

    def _priceless(self, plan: Plan, values: dict[str, pl.Series]) -> pl.Series | None:
        if self.feed.only_actions:
            return pl.repeat(True, len(next(iter(values.values()))), eager=True)
        priced = [role for role in PRICED[plan.kind] if role in values] or ["open_interest"]
        first, *others = (values[role] for role in priced)
        if not all(each.has_nulls() for each in (first, *others)):
            return None
        priceless = first.is_null()
        for each in others:
            priceless &= each.is_null()
        if self.table.layout.keeps_unpriced and "trades" in values:
            priceless &= ~(values["trades"] > 0).fill_null(False)
        return priceless

    def _stamps(
        self, plan: Plan, chunk: pl.DataFrame, priceless: pl.Series | None, faults: list[Fault]
    ) -> dict[str, pl.Series]:
        column = written = chunk[cell(plan.roles["time"])]
        with decoding(f"{self.table.names[0]}: the time"):
            stamps = read_stamps(column, plan.notation)
            if "clock" in plan.roles:
                clock = chunk[cell(plan.roles["clock"])]
                stamps = add_clock(stamps, clock)
                if stamps.wall.has_nulls():
                    written = column.cast(pl.String) + " " + clock.cast(pl.String)
        if stamps.wall.has_nulls():
            bad, absent = stamps.wall.is_null(), is_missing(written)
            like = f" like {plan.date_format}" if plan.date_format else ""
            unread = f"is not a valid date{like} from 1685 to 2254; see `date_format=`"
            faults.append((bad & ~absent, _cause("the time", written, unread)))
            absent = absent if priceless is None else absent & ~priceless
            faults.append((absent, lambda _: "the time is missing"))
        utc = stamps.utc
        if utc is None and self._named_utc:
            utc = as_nanoseconds(stamps.wall)
        return {WALL: stamps.wall} if utc is None else {WALL: stamps.wall, UTC: utc}

    def _symbol(self, plan: Plan, chunk: pl.DataFrame) -> pl.Series:
        if plan.symbols is None:
            symbol = self._spelt(chunk[cell(plan.roles["symbol"])])
        else:
            symbol = pl.Series(plan.symbols, dtype=pl.Categorical)
            symbol = (
                symbol.gather(chunk[SOURCE])
                if len(symbol) > 1
                else symbol.new_from_index(0, chunk.height)
            )
            if "symbol" in plan.roles and plan.kind != "bars":
                self._check_one_symbol(chunk[cell(plan.roles["symbol"])])
        if plan.series is None:
            return symbol
        series = chunk[cell(plan.series)].cast(pl.String).str.strip_chars().fill_null("")
        suffix = ("-" + series).set(series.is_in(["EQ", ""]), "")
        return (symbol.cast(pl.String) + suffix).cast(pl.Categorical)

    def _spelt(self, column: pl.Series) -> pl.Series:
        """Symbols as they are written; null where there is none."""
        if not self.table.separator:
            if column.dtype.is_float():
                column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
            text = self._text(column)
            return text.replace("", None) if text.min() == "" else text
        column = column.cast(pl.Categorical)
        distinct = column.unique().drop_nulls().cast(pl.String)
        if not distinct.str.contains(r"^\s|\s$|^'|^$").any():
            return column
        text = self._undefused(column.cast(pl.String).str.strip_chars())
        if not self.table.is_export:  # an apostrophe keeps a spreadsheet from dropping zeros
            text = text.str.replace(r"^'(\d+)$", "$1")
        return text.replace("", None).cast(pl.Categorical)

    def _check_one_symbol(self, column: pl.Series) -> None:
        """Ticks have no key, so nothing later would notice two instruments under one symbol."""
        self._overridden.update(self._spelt(column).drop_nulls().unique().head(2))
        if len(self._overridden) > 1:
            first, second, *_ = sorted(self._overridden)
            raise self.table.error(
                f"`symbol=` would merge {show(first)} and {show(second)}; pick one with `where=`"
            )

    def _text(self, column: pl.Series) -> pl.Series:
        if column.dtype in (pl.List, pl.Array):
            return column.cast(pl.List(pl.String)).list.join("_")
        if column.dtype != pl.String:
            return (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)
        if not self.table.separator:
            return column
        return self._undefused(column.str.strip_chars() if self.table.padded else column)

    def _undefused(self, text: pl.Series) -> pl.Series:
        in_csv = self.table.unit == "line"
        return (
            text.str.replace(DEFUSED, "$1") if in_csv and text.str.starts_with("'").any() else text
        )

    def _extra(self, plan: Plan, name: str, column: pl.Series) -> pl.Series:
        if plan.divisor != 1 and re.fullmatch(self.table.layout.other_prices or "", name):
            return _divided(read_numbers(column, plan.mark)[0], plan.divisor)
        dtype = plan.types.get(column.name)
        if column.dtype == pl.Float64:  # it has a role too, and came parsed
            return column
        if not self.table.separator:
            return column if dtype is None else column.cast(dtype)
        return (
            self._text(column) if dtype in (None, pl.String) else read_as(column, dtype, plan.mark)
        )

    def _check_guess(self, rows: pl.DataFrame) -> None:
        """Without a header, the values must bear out the order that the columns were taken in."""
        if "high" in rows:
            ends = pl.col("open", "close")
            odd = (pl.max_horizontal(ends) > pl.col("high")) | (
                pl.min_horizontal(ends) < pl.col("low")
            )
        elif "size" in rows:
            odd = (pl.col("size") / pl.col("price")).is_between(1, 1.02)  # a bid and an ask
        else:
            return
        if rows.group_by(SOURCE).agg(odd=odd.mean() > 0.5)["odd"].any():
            raise self.table.error(
                f"it has no header, and its values do not look like {', '.join(self.table.header)}"
                '; give the columns\' positions, as in `columns={"time": 1, "close": 2}`'
            )

    def _check(self, rows: pl.DataFrame, faults: list[Fault]) -> pl.Series | None:
        """Fail at the first bad row, or say which to skip."""
        found = [(bad, cause) for bad, cause in faults if bad.any()]
        if not found:
            return None
        if len(self.table.names) > 1:
            raise NotAlikeError
        at, cause = min(((bad.arg_true()[0], cause) for bad, cause in found), key=lambda x: x[0])
        if not self._options.skip_bad_rows:
            raise self.table.error(
                f"{cause(at)} (`skip_bad_rows=True` skips such rows)", rows[LINE][at]
            )
        unwanted = (
            pl.select(pl.any_horizontal(bad for bad, _ in found)).to_series().fill_null(False)
        )
        self._bad_rows += int(unwanted.sum())
        self._first_bad = self._first_bad or f"{self.table.unit} {rows[LINE][at]}: {cause(at)}"
        return unwanted

    def _reject(
        self, rows: pl.DataFrame, bad: pl.Series, cause: Callable[[int], str]
    ) -> pl.DataFrame:
        unwanted = self._check(rows, [(bad, cause)])
        return rows if unwanted is None else self._skip(rows, unwanted)

    def _skip(self, rows: pl.DataFrame, unwanted: pl.Series) -> pl.DataFrame:
        self._count_skipped(rows[SOURCE].filter(unwanted))
        return rows.filter(~unwanted)

    def _count_skipped(self, sources: pl.Series) -> None:
        for source, count in sources.value_counts().rows():
            self.feed.skipped[source] = self.feed.skipped.get(source, 0) + count

    def _finished(
        self, plan: Plan, rows: pl.DataFrame, rest: Iterator[pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        shape = self.feed.shape
        with self._failing_cleanly():
            for following in rest:
                held = 0 if shape.dated else self.timeline.unsettled_tail(rows)
                if held := held or (0 if shape.interval else self._ties.unfinished_tail(rows)):
                    rows, following = (
                        each.with_columns(as_nanoseconds(each[WALL]).alias(WALL))
                        for each in (rows, following)
                    )
                    following = pl.concat([rows.tail(held), following], how="diagonal")
                yield self._finish(plan, rows.head(rows.height - held))
                rows = following
                if shape.interval:
                    self._spacing.confirm(rows, shape.interval)
            yield self._finish(plan, rows)
            self._conclude()

    def _finish(self, plan: Plan, rows: pl.DataFrame) -> pl.DataFrame:
        shape = self.feed.shape
        if shape.interval and shape.dated:
            rows = rows.hstack([self.timeline.dates(rows, shape.interval).alias("time")])
            if shape.interval != DAY and self.table.layout.live_row:
                rows = self._with_live_rows_folded(rows)
        else:
            rows = self.timeline.with_instants(rows, shape, self._reject)
            rows = rows if shape.interval else self._ties.oldest_first(rows)
        kept = {name: rows[f"_{at}"] for at, name in enumerate(plan.extras)}
        if self._keeps_signs:
            kept["signed_size"] = rows[_SIGNED_SIZE]
        if self._total:
            totals, rows = rows[self._total.name], self._total.steps(rows)
            if self._total.applies:
                kept.setdefault("running_volume", totals)
                self._remark("the volumes are running totals, so each row got its own part")
        if (
            factors := kept.get(self.table.layout.share_factor or "")
        ) is not None and shape.interval == DAY:
            self._reference.add_share_factors(rows, factors.cast(pl.Float64, strict=False))
        names = [role for role in (*VALUES[plan.kind], *TEXTS) if role in plan.roles]
        names = [n for n in names if n not in TEXTS or plan.roles[n] not in plan.extras.values()]
        if "split" in names or "dividend" in names:
            if shape.dated and shape.interval != DAY:
                self._remark(
                    "bars longer than a day give no ex-dates: dividends and splits stay columns"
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

    def _with_live_rows_folded(self, rows: pl.DataFrame) -> pl.DataFrame:
        folded, sources = fold_live_rows(rows)
        if len(sources):
            self._count_skipped(sources)
            self._remark("a last row for the latest day alone was folded into its week or month")
        return folded

    def _remark(self, note: str) -> None:
        if note not in self.feed.notes:
            self.feed.notes.append(note)

    def _conclude(self) -> None:
        for sources in self._rows.left_out:
            self._count_skipped(sources)
        if self._bad_rows:
            self._remark(
                f"{self.table.names[0]}: skipped {self._bad_rows:,} bad "
                f"{'row at' if self._bad_rows == 1 else 'rows, the first at'} {self._first_bad}"
            )
        if not (self.feed.shape.dated and self.feed.shape.interval != DAY):
            self.feed.actions = self._reference.actions()
        self.feed.instruments = self._reference.instruments(self.table.facts)


def _divided(numbers: pl.Series, divisor: float) -> pl.Series:
    if divisor == 1:
        return numbers
    # In NumPy, because Polars multiplies by the reciprocal, which rounds twice.
    scaled = np.where(numbers.to_numpy() == _NO_PRICE, np.nan, numbers.to_numpy())
    return pl.Series(scaled / divisor, nan_to_null=True)


def _extra_named(plan: Plan, keys: tuple[str, ...]) -> str | None:
    """What a cleaned chunk calls the first kept column that has one of these keys."""
    return next((f"_{at}" for at, name in enumerate(plan.extras) if key(name) in keys), None)


def _running_total(plan: Plan, table: Table) -> RunningTotal | None:
    role = "volume" if plan.kind == "bars" else "size"
    if role not in plan.roles or table.is_export:
        return None
    name = table.header[plan.roles[role]]
    # Beside a last price, a volume is usually that of a snapshot of the day so far.
    snapshot = role_of(name) == "volume" and role == "size"
    snapshot = snapshot and names_last_price(table.header[plan.roles["price"]])
    if not (names_running_total(name) or may_name_running_total(name) or snapshot):
        return None
    if len(table.names) > 1 and not names_running_total(name):
        raise NotAlikeError  # each file's values decide
    return RunningTotal(
        role,
        sure=names_running_total(name),
        fewest=0 if role == "size" and may_name_running_total(name) else 10,
    )


def _cause(what: str, column: pl.Series, problem: str) -> Callable[[int], str]:
    cells = column.to_physical() if column.dtype.is_temporal() else column
    return lambda at: f"{what} {show(cells[at])} {problem}"
