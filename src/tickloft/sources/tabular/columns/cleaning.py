"""Gives a chunk's cells their types, and refuses or skips its unusable rows."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from tickloft.errors import Answer, Call
from tickloft.kernels.order import distinct
from tickloft.market.schema import PRICES
from tickloft.sources.feed import LINE, SOURCE, Feed
from tickloft.sources.tabular.columns.markers import (
    CANCELLED,
    Values,
    are_cancelled,
    has_signed_sizes,
    without_markers,
)
from tickloft.sources.tabular.columns.names import name_key
from tickloft.sources.tabular.columns.roles import ACTIONS, PRICED, TEXTS, VALUES
from tickloft.sources.tabular.columns.trades import read_ids, read_sides
from tickloft.sources.tabular.layouts.crsp import Distributions
from tickloft.sources.tabular.limits import decoding
from tickloft.sources.tabular.options import ADJUSTED, ReadOptions
from tickloft.sources.tabular.plan import TablePlan
from tickloft.sources.tabular.reference import Reference, lacks_actions
from tickloft.sources.tabular.table import (
    DEFUSED,
    FAULT,
    UTC,
    WALL,
    RawTable,
    alike,
    cell,
    files_of,
    show,
)
from tickloft.sources.tabular.text.numbers import is_missing, read_as, read_numbers, read_ratios
from tickloft.sources.tabular.times.stamps import (
    Stamps,
    add_clock,
    as_dates,
    as_nanoseconds,
    in_the_past,
    read_stamps,
)

_SCALED = {*PRICES, *ADJUSTED[:4], "vwap", "price", "bid", "ask"}
SIGNED_SIZE = "_signed_size"
_NO_PRICE = 2.0**63  # how fixed-point files spell a missing one
_NO_SYMBOL = "the symbol is missing"

# A mask of bad rows, and a function that gives the cause for a row's index.
Fault = tuple[pl.Series, Callable[[int], str]]


def remark(feed: Feed, note: str) -> None:
    if note not in feed.notes:
        feed.notes.append(note)


class Cleaner:
    """Types and checks one table's chunks. Each row it drops is counted in `Feed.skipped`."""

    def __init__(
        self,
        table: RawTable,
        plan: TablePlan,
        options: ReadOptions,
        feed: Feed,
        reference: Reference,
    ) -> None:
        self._table, self._plan, self._options = table, plan, options
        self._feed, self._reference, self._only_actions = feed, reference, feed.only_actions
        self._named_utc = re.search("(?i)utc|gmt", table.header[plan.roles["time"]]) is not None
        self._overridden: set[str] = set()  # the table's own symbols, where an option gives one
        self._bad_rows, self._first_bad = 0, ""
        self._last_day = pl.Series(dtype=pl.Date)  # of the chunk before, if years have two digits
        self.keeps_signs = False  # chunks have `SIGNED_SIZE` from the first with a sign on
        feed.notes += plan.notes
        self._distributions = None
        if table.layout.midpoints:
            told = (
                "dividend" in (options.columns or {})
                or table.layout.roles.get("dividend") != "divamt"
            )
            self._distributions = Distributions(list(plan.extras), told=told)
            reference.payouts = self._distributions.payouts

    def report_bad_rows(self) -> None:
        if self._bad_rows:
            where = "row at" if self._bad_rows == 1 else "rows, the first at"
            note = f"skipped {self._bad_rows:,} bad {where} {self._first_bad}"
            remark(self._feed, f"{self._table.names[0]}: {note}")

    def clean(self, chunk: pl.DataFrame) -> pl.DataFrame:
        """Typed values for the rows that are wanted, with stamps still as written."""
        faults: list[Fault] = []
        if FAULT in chunk:
            faults.append((chunk[FAULT].is_not_null(), lambda at: str(chunk[FAULT][at])))
        written = self._values(chunk, faults)
        symbol = self._symbol(chunk)
        values = self._without_markers(chunk, written, symbol)
        priceless = self._priceless(values)
        empty = lacks_actions(values) if self._only_actions else priceless
        stamps = self._stamps(chunk, empty, faults)
        if symbol.has_nulls():
            unnamed = symbol.is_null() if empty is None else symbol.is_null() & ~empty
            faults.append((unnamed, lambda _: _NO_SYMBOL))
        texts = {
            role: self._text(chunk[cell(self._plan.roles[role])])
            for role in TEXTS
            if role in self._plan.roles
        }
        extras = {
            f"_{n}": self._extra(name, chunk[cell(i)], faults)
            for n, (name, i) in enumerate(self._plan.extras.items())
        }
        counts = {self._plan.roles.get(role): role for role in ("trades", "open_interest")}
        for n, at in enumerate(self._plan.extras.values()):
            if at in counts:  # its copy under the input's own name holds no marker either
                extras[f"_{n}"] = values[counts[at]]
        if self.keeps_signs:
            extras[SIGNED_SIZE] = written["size"]
        named = {**stamps, "symbol": symbol, **values, **texts, **extras}
        rows = pl.DataFrame([chunk[SOURCE], chunk[LINE], *(s.alias(n) for n, s in named.items())])

        unwanted = self._check(rows, faults)
        if self._distributions:
            rows, repeats = self._distributions.one_a_day(rows, unwanted)
            if repeats is not None:
                unwanted = repeats if unwanted is None else unwanted | repeats
        # A row without a price is dropped, but its action still adjusts every earlier price.
        if priceless is not None and not values.keys().isdisjoint(ACTIONS):
            usable = pl.col(WALL).is_not_null() & pl.col("symbol").is_not_null()
            unpriced = rows.filter(priceless if unwanted is None else priceless & ~unwanted)
            unpriced = unpriced.filter(usable)
            self._reference.add_actions(unpriced, as_dates(unpriced[WALL]))
        if empty is not None:
            unwanted = empty if unwanted is None else unwanted | empty
        rows = rows if unwanted is None else self._skip(rows, unwanted)
        if self._only_actions:
            return rows.clear()
        if self._table.layout.cells and not self._options.columns:
            self._check_guess(rows)
        return rows

    def _values(self, chunk: pl.DataFrame, faults: list[Fault]) -> dict[str, pl.Series]:
        values = {}
        for role in VALUES[self._plan.kind]:
            if role not in self._plan.roles:
                continue
            column = chunk[cell(self._plan.roles[role])]
            if column.dtype.is_nested() or column.dtype == pl.Object:
                raise self._table.error(f"{role} must be numbers, not {column.dtype}")
            numbers, bad = (read_ratios if role == "split" else read_numbers)(
                column, self._plan.mark
            )
            if bad is not None:
                faults.append((bad, cell_cause(role, column, "is not a number")))
            if role == "split":
                faults.append(
                    ((numbers < 0).fill_null(False), cell_cause(role, column, "is negative"))
                )
            values[role] = divided(numbers, self._plan.divisor) if role in _SCALED else numbers
        if (at := self._plan.extras.get(self._table.layout.more_volume or "")) is not None:
            more, bad = read_numbers(chunk[cell(at)], self._plan.mark)
            if bad is not None:
                faults.append((bad, cell_cause("volume", chunk[cell(at)], "is not a number")))
            values |= {"volume": values["volume"] + more} if "volume" in values else {}
        return values

    def _without_markers(self, chunk: pl.DataFrame, values: Values, symbol: pl.Series) -> Values:
        if self._table.is_export:
            return values
        self.keeps_signs = self.keeps_signs or self._has_signs(chunk, values)
        written, midpoints = values, self._table.layout.midpoints
        values = without_markers(
            values, self._plan.kind, (chunk[SOURCE], symbol), midpoints=midpoints
        )
        priced = (role for role in PRICED[self._plan.kind] if role in values and not midpoints)
        if any(values[role].null_count() > written[role].null_count() for role in priced):
            remark(self._feed, "prices of 0 or -1 at which nothing traded were taken as missing")
        for name, at in self._plan.extras.items() if self._plan.kind == "ticks" else ():
            if marks := CANCELLED.get(name_key(name)):
                cancelled = are_cancelled(chunk[cell(at)], marks)
                values = values | {"price": values["price"].set(cancelled, None)}
        return values

    def _has_signs(self, chunk: pl.DataFrame, values: Values) -> bool:
        """Whether the sizes are signed by the side of the trade. If so, the user gets a note."""
        if (
            "size" not in values
            or "signed_size" in self._plan.extras
            or not (values["size"] < 0).any()
        ):
            return False
        signed = alike(has_signed_sizes(values["size"][part]) for _, part in files_of(chunk))
        if signed:
            remark(
                self._feed,
                "sizes are stored without their sign, which the column signed_size keeps",
            )
        return signed

    def _priceless(self, values: dict[str, pl.Series]) -> pl.Series | None:
        """Which rows have no price; None if it is plain that all have one."""
        if self._only_actions:
            return pl.repeat(True, len(next(iter(values.values()))), eager=True)
        priced = [role for role in PRICED[self._plan.kind] if role in values] or ["open_interest"]
        first, *others = (values[role] for role in priced)
        if not all(each.has_nulls() for each in (first, *others)):
            return None
        priceless = first.is_null()
        for each in others:
            priceless &= each.is_null()
        if self._table.layout.keeps_unpriced and "trades" in values:
            priceless &= ~(values["trades"] > 0).fill_null(False)
        return priceless

    def _stamps(
        self, chunk: pl.DataFrame, priceless: pl.Series | None, faults: list[Fault]
    ) -> dict[str, pl.Series]:
        column = written = chunk[cell(self._plan.roles["time"])]
        if self._table.separator and column.dtype == pl.Date and self._plan.notation.unit:
            column = written = column.cast(pl.String)  # earlier rows had numbers for dates
        with decoding(f"{self._table.names[0]}: the time"):
            if isinstance(column.dtype, pl.Enum):
                stamps = read_stamps(column.dtype.categories, self._plan.notation)
                codes, utc = column.to_physical(), stamps.utc
                stamps = Stamps(stamps.wall[codes], None if utc is None else utc[codes])
                written = column.cast(pl.String) if stamps.wall.has_nulls() else column
            else:
                stamps = read_stamps(column, self._plan.notation)
            if "%y" in (self._plan.date_format or "") and not self._only_actions:
                stamps = self._of_one_century(in_the_past(stamps))
            if "clock" in self._plan.roles:
                clock = chunk[cell(self._plan.roles["clock"])]
                stamps = add_clock(stamps, clock)
                if stamps.wall.has_nulls():
                    written = column.cast(pl.String) + " " + clock.cast(pl.String)
        if stamps.wall.has_nulls():
            bad, absent = stamps.wall.is_null(), is_missing(written)
            like = f" like {self._plan.date_format}" if self._plan.date_format else ""
            unread = f"is not a valid date{like} from 1685 to 2254; see `date_format=`"
            faults.append((bad & ~absent, cell_cause("the time", written, unread)))
            absent = absent if priceless is None else absent & ~priceless
            faults.append((absent, lambda _: "the time is missing"))
        utc = stamps.utc
        if utc is None and self._named_utc:
            utc = as_nanoseconds(stamps.wall)
        return {WALL: stamps.wall} if utc is None else {WALL: stamps.wall, UTC: utc}

    def _of_one_century(self, stamps: Stamps) -> Stamps:
        """Refuse two-digit years that run on past the present one, and so would be torn apart."""
        days = self._last_day.append(as_dates(stamps.wall).drop_nulls())
        self._last_day = days.tail(1)
        if (days.dt.year().diff().abs() >= 99).any():
            raise self._table.error(
                "its two-digit years run on past the present one, so their century is not known; "
                "write them with four digits"
            )
        return stamps

    def _symbol(self, chunk: pl.DataFrame) -> pl.Series:
        if self._plan.symbols is None:
            symbol = self._spelt(chunk[cell(self._plan.roles["symbol"])])
        else:
            symbol = pl.Series(self._plan.symbols, dtype=pl.Categorical)
            symbol = (
                symbol.gather(chunk[SOURCE])
                if len(symbol) > 1
                else symbol.new_from_index(0, chunk.height)
            )
            if "symbol" in self._plan.roles and self._plan.kind != "bars":
                self._check_one_symbol(chunk[cell(self._plan.roles["symbol"])])
        if self._plan.series is None:
            return symbol
        series = chunk[cell(self._plan.series)].cast(pl.String).str.strip_chars().fill_null("")
        suffix = ("-" + series).set(series.is_in(["EQ", ""]), "")
        return (symbol.cast(pl.String) + suffix).cast(pl.Categorical)

    def _spelt(self, column: pl.Series) -> pl.Series:
        """Symbols as they are written; null where there is none."""
        if not self._table.separator:
            if column.dtype.is_float():
                column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
            text = self._text(column)
            return text.replace("", None) if text.min() == "" else text
        column = column.cast(pl.Categorical)
        if not distinct(column).cast(pl.String).str.contains(r"^\s|\s$|^'|^$").any():
            return column
        text = self._undefused(column.cast(pl.String).str.strip_chars())
        if not self._table.is_export:  # an apostrophe keeps a spreadsheet from dropping zeros
            text = text.str.replace(r"^'(\d+)$", "$1")
        return text.replace("", None).cast(pl.Categorical)

    def _check_one_symbol(self, column: pl.Series) -> None:
        """Refuse a `symbol=` that merges two. Ticks may share a stamp, so no later check would."""
        self._overridden.update(self._spelt(column).drop_nulls().unique().head(2))
        if len(self._overridden) > 1:
            first, second, *_ = sorted(self._overridden)
            name = self._table.header[self._plan.roles["symbol"]]
            raise self._table.error(
                f"`symbol=` would merge {show(first)} and {show(second)}; omit it to keep both",
                choices=[
                    Answer(
                        f"Keep only the rows of {each}",
                        {"where": {**(self._options.where or {}), name: each}},
                    )
                    for each in (first, second)
                ],
            )

    def _text(self, column: pl.Series) -> pl.Series:
        if column.dtype in (pl.List, pl.Array):
            return column.cast(pl.List(pl.String)).list.join("_")
        if column.dtype != pl.String:
            return (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)
        if not self._table.separator:
            return column
        return self._undefused(column.str.strip_chars() if self._table.padded else column)

    def _undefused(self, text: pl.Series) -> pl.Series:
        """CSV text without the apostrophe that keeps a spreadsheet from running it."""
        in_csv = self._table.unit == "line"
        return (
            text.str.replace(DEFUSED, "$1") if in_csv and text.str.starts_with("'").any() else text
        )

    def _extra(self, name: str, column: pl.Series, faults: list[Fault]) -> pl.Series:
        if name == "trade_id" and self._plan.id_type:
            return read_ids(column, self._plan.id_type)
        if name == "side" and self._plan.sides:
            sides, bad = read_sides(column, self._plan.sides)
            if bad is not None:
                faults.append((bad, cell_cause("the side", column, "is neither buy nor sell")))
            return sides
        if self._plan.divisor != 1 and re.fullmatch(self._table.layout.other_prices or "", name):
            return divided(read_numbers(column, self._plan.mark)[0], self._plan.divisor)
        dtype = self._plan.types.get(column.name)
        if column.dtype == pl.Float64:  # the column also has a role, so it is already parsed
            return column
        if not self._table.separator:
            return column if dtype is None else column.cast(dtype)
        return (
            self._text(column)
            if dtype in (None, pl.String)
            else read_as(column, dtype, self._plan.mark)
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
            if self._table.layout.name == "no header":
                self._check_price_first(rows)
        else:
            return
        if rows.group_by(SOURCE).agg(odd=odd.mean() > 0.5)["odd"].any():
            raise self._table.error(
                f"it has no header, and its values do not look like {', '.join(self._table.header)}"
                "; give the columns' positions",
                example=Call({"columns": {"time": 1, "close": 2}}),
            )

    def _check_price_first(self, rows: pl.DataFrame) -> None:
        """Sizes jump from one trade to the next, and prices do not."""
        price, size = (pl.col(name).abs().log().diff().abs() for name in ("price", "size"))
        jumps = rows.group_by(SOURCE).agg(odd=((price > size) & (price > 0.1)).mean() > 0.25)
        if jumps["odd"].any():
            raise self._table.error(
                "it has no header, and its second column varies as sizes do",
                choices=[
                    Answer(f"It has time, {a} and {b}", {"columns": {"time": 1, a: 2, b: 3}})
                    for a, b in (("size", "price"), ("price", "size"))
                ],
            )

    def _check(self, rows: pl.DataFrame, faults: list[Fault]) -> pl.Series | None:
        """Fail at the first bad row, or say which to skip."""
        found = [(bad, cause) for bad, cause in faults if bad.any()]
        if not found:
            return None
        self._table.require_one_file()
        at, cause = min(((bad.arg_true()[0], cause) for bad, cause in found), key=lambda x: x[0])
        unwanted = (
            pl.select(pl.any_horizontal(bad for bad, _ in found)).to_series().fill_null(False)
        )
        if not self._options.skip_bad_rows:
            share = f"{int(unwanted.sum()):,} of {len(unwanted):,}" + " so far" * (
                not self._table.small
            )
            choices = [Answer(f"Leave out every bad row: {share}", {"skip_bad_rows": True})]
            choices *= not (self._table.small and unwanted.all())
            lasting = self._table.layout.lasting_id
            if cause(at) == _NO_SYMBOL and lasting in self._plan.extras:
                told = {**(self._options.columns or {}), "symbol": lasting}
                choices.insert(0, Answer(f"Name all rows by their {lasting}", {"columns": told}))
            raise self._table.error(cause(at), rows[LINE][at], choices)
        self._bad_rows += int(unwanted.sum())
        self._first_bad = self._first_bad or f"{self._table.unit} {rows[LINE][at]}: {cause(at)}"
        return unwanted

    def reject(
        self, rows: pl.DataFrame, bad: pl.Series, cause: Callable[[int], str]
    ) -> pl.DataFrame:
        """Fail at the first bad row or, with `skip_bad_rows`, give the good ones."""
        unwanted = self._check(rows, [(bad, cause)])
        return rows if unwanted is None else self._skip(rows, unwanted)

    def _skip(self, rows: pl.DataFrame, unwanted: pl.Series) -> pl.DataFrame:
        self.count_skipped(rows[SOURCE].filter(unwanted))
        return rows.filter(~unwanted)

    def count_skipped(self, sources: pl.Series) -> None:
        for source, count in sources.value_counts().rows():
            self._feed.skipped[source] = self._feed.skipped.get(source, 0) + count


def divided(numbers: pl.Series, divisor: float) -> pl.Series:
    if divisor == 1:
        return numbers
    # In NumPy, because Polars multiplies by the reciprocal, which rounds twice.
    scaled = np.where(numbers.to_numpy() == _NO_PRICE, np.nan, numbers.to_numpy())
    return pl.Series(scaled / divisor, nan_to_null=True)


def cell_cause(what: str, column: pl.Series, problem: str) -> Callable[[int], str]:
    cells = column.to_physical() if column.dtype.is_temporal() else column
    return lambda at: f"{what} {show(cells[at])} {problem}"
