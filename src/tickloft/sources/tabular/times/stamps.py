"""Reads a column of dates or times, in a notation settled over the whole column."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import cast

import numpy as np
import polars as pl

from tickloft.errors import Answer, InputError
from tickloft.market.intervals import DAY_NS, SECOND_NS
from tickloft.sources.feed import LINE, SOURCE
from tickloft.sources.tabular.containers.filenames import symbol_in
from tickloft.sources.tabular.layouts.layout import Order
from tickloft.sources.tabular.options import is_zone
from tickloft.sources.tabular.table import RawTable, alike, show
from tickloft.sources.tabular.text.numbers import is_missing
from tickloft.sources.tabular.times.date_patterns import (
    CLOCK,
    Spelling,
    is_date,
    needs_order,
    offset_seconds,
    spelling_of,
)
from tickloft.sources.tabular.times.eras import (
    THAI_YEAR,
    fit_only_thai_years,
    in_other_era,
    with_western_dates,
)
from tickloft.sources.tabular.times.zones import to_utc

_EPOCH_NS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_LIMIT_NS = 9 * 10**18  # 1684 to 2255, which nanoseconds can hold with room for any offset
_EPOCHS_FROM_NS = 10**17  # an earlier epoch number may as well count from midnight
_SERIAL_1970 = 25_569
_MAX_SPELLINGS = 400
_ORDERS: dict[str, Order] = {"d": "dmy", "m": "mdy"}
_NUMERIC = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?")
_LEADING = r"^\D*(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)"
_ZONE_CODE = re.compile(r"%[:#]*z$")


@dataclass(frozen=True)
class Stamps:
    """Null where a stamp is missing or cannot be read."""

    wall: pl.Series  # as written: Date, or Int64 nanoseconds
    utc: pl.Series | None = None  # Int64 nanoseconds, for those that say their offset


@dataclass(frozen=True)
class Notation:
    """How a column's stamps are written."""

    unit: str | None = None  # of numbers: an epoch unit, or "serial" for a spreadsheet's days
    order: Order | None = None
    pattern: str | None = None  # the user's
    near_1970: bool = True  # whether small epoch numbers are plausible
    other_era: bool = False
    proven: str | None = field(default=None, compare=False)  # a pattern, if the dates prove `order`

    @property
    def is_epoch(self) -> bool:
        return self.unit in _EPOCH_NS

    def describe(self, example: object) -> str | None:
        if self.unit:
            return f"epoch {self.unit}" if self.is_epoch else "spreadsheet serial"
        if self.other_era:
            return str(example).strip()
        spelling = spelling_of(str(example).strip(), self.order)
        if self.pattern or not spelling:
            return self.pattern
        written = spelling.pattern[: len(spelling.pattern) - len(spelling.filler)]
        return written + ("%z" if spelling.zone_length else "")


def first_value(column: pl.Series) -> object:
    """The first cell that holds anything."""
    value = column[0] if len(column) else None
    if column.dtype == pl.String and (value is None or not any(map(str.isdigit, value))):
        column = column.filter(column.str.contains(r"\d"))
        return column[0] if len(column) else None
    return value if value is not None or column.is_empty() else column.first(ignore_nulls=True)


def is_clock(column: pl.Series) -> bool:
    """Whether a column holds times of day, which need a date beside them."""
    if column.dtype in (pl.Time, pl.Duration):
        return True
    if column.dtype.is_temporal():
        return False
    text = str(first_value(column)).strip()
    return bool(CLOCK.fullmatch(text) or re.fullmatch(r"\d{1,6}|[012]\d{8}|1899-12-3[01] .*", text))


def holds_dates(column: pl.Series) -> bool:
    if column.dtype == pl.String:
        text = str(first_value(column)).strip()
        return is_date(text) or (not text.isdigit() and in_other_era(text))
    return column.dtype in (pl.Date, pl.Datetime)


def settle_notation(
    table: RawTable,
    chunks: Iterable[pl.DataFrame],
    name: str,
    given: str | None,
    before: str | None = None,
    *,
    symbol: str | None = None,
    foreign: bool = False,
) -> Notation:
    """How column `name` writes its stamps, from as many chunks as it takes to be sure.

    `before` is the pattern of the series' earlier files, and `symbol` the one that was given.
    `foreign` says that the header is in a language that puts the day first.
    """
    if given:
        return Notation(unit=given) if given in _EPOCH_NS else _of_pattern(given)
    lead = re.fullmatch(r"%([dm])\W%[dm]\W%[Yy]", before or "")
    hint = _ORDERS[lead[1]] if lead else table.layout.date_order
    pairs: list[pl.DataFrame] = []
    for chunk in chunks:
        column = chunk[name]
        if column.dtype.is_temporal():
            return Notation()
        if (example := first_value(column)) is None:
            continue
        if not pairs:
            if before and "%" in before and not lead:
                unread = read_stamps(column, notation := _of_pattern(before)).wall.is_null()
                if is_missing(column.filter(unread)).all():
                    return notation
            # Taiwan's years had two digits until 2010, so only one end may show the era.
            if any(in_other_era(str(each).strip()) for each in (example, column[-1])):
                return Notation(other_era=True)
            if _NUMERIC.fullmatch(str(example).strip()):
                return _settle_unit(table, chunk, name)
            sample = column.head(20).drop_nulls().cast(pl.String).str.strip_chars()
            dates = list(filter(is_date, [str(example).strip(), *sample]))
            if 2 * sum(map(needs_order, dates)) <= len(dates):
                return Notation()
        pairs.append(_day_month_pairs(chunk, name))
        if pairs[-1].select((pl.max_horizontal("a", "b") > 12).any()).item():
            break
    if not pairs:
        return Notation()
    # A file that proves the order settles it for the other files of its symbol, so it goes first.
    doubtful = pl.max_horizontal("a", "b").max().over(SOURCE) <= 12
    found: list[Notation] = []
    proven: dict[str | None, Order | None] = {}  # by symbol
    files = pl.concat(pairs).sort(doubtful, SOURCE, LINE).partition_by(SOURCE)
    for file in files:
        file_name = table.file_names[file[SOURCE][0]] if table.file_names else ""
        owner = symbol or symbol_in(file_name, table.layout)
        try:
            found.append(_settle_order(table, file, proven.get(owner, hint), foreign=foreign))
        except InputError as error:
            unlikely = tuple(filter(None, map(_scattering, files)))
            error.unlikely = [c for c in error.choices if c.options["date_format"][:2] in unlikely]
            raise
        if owner and found[-1].proven:
            proven[owner] = found[-1].order
    alike(found or [None])
    return min(found, key=lambda each: bool(each.proven), default=Notation(order=hint))


def _of_pattern(pattern: str) -> Notation:
    return Notation(pattern=pattern, other_era=THAI_YEAR in pattern)


def _day_month_pairs(chunk: pl.DataFrame, name: str) -> pl.DataFrame:
    day = (
        pl.col(name).cast(pl.String).str.extract(r"^\D*(\d\d?[-/.] ?\d\d?[-/.] ?\d+)").alias("text")
    )
    parts = (
        pl.col("text").str.extract_groups(_LEADING).struct.rename_fields(["a", "mark", "b", "y"])
    )
    return (
        chunk.select(SOURCE, LINE, day)
        .unique([SOURCE, "text"], keep="first", maintain_order=True)
        .with_columns(parts.struct.unnest())
        .with_columns(pl.col("a", "b", "y").cast(pl.Int32, strict=False))
        .drop_nulls()
    )


def _scattering(dates: pl.DataFrame) -> str | None:
    """%d or %m, if with that first the dates lie further apart, as days taken for months do."""
    first, second, year = (dates[name].to_numpy() for name in "aby")
    by_day, by_month = (
        np.abs(np.diff(372 * year + 31 * month + day)).sum()
        for day, month in ((first, second), (second, first))
    )
    return None if by_day == by_month else "%d" if by_day > by_month else "%m"


def _settle_order(
    table: RawTable, dates: pl.DataFrame, hint: Order | None, *, foreign: bool
) -> Notation:
    """Whether one file's dates put the day or the month first. Raises if nothing tells."""
    first, second, year = (dates[name].to_numpy() for name in "aby")
    day_first, month_first = int((first > 12).sum()), int((second > 12).sum())
    example, line = show(dates["text"][0]), dates[LINE][0]
    mark, code = dates["mark"][0], "%Y" if year.max() > 99 else "%y"
    day, month, years = (
        Answer(f"The {part} comes first", {"date_format": mark.join(codes)})
        for part, codes in (
            ("day", ("%d", "%m", code)),
            ("month", ("%m", "%d", code)),
            ("year", ("%y", "%m", "%d")),
        )
    )
    # 21/08/30, 21/08/31, 21/09/01 are days of one year, not one day of many years.
    many_years = len(set(year)) > 2 * len(set(first)) and first.max() > 1
    if year.max() <= 31 and not month_first and many_years:
        raise table.error(f"dates such as {example} may begin with the year", line, [years, day])
    if code == "%y" and not month_first and fit_only_thai_years(first, second, year):
        pattern = mark.join(("%d", "%m", THAI_YEAR))
        raise table.error(
            f"dates such as {example} fall on weekends, unless their years are Thai",
            line,
            [Answer("The years are Thai, so that 67 is 2024", {"date_format": pattern}), day],
        )
    if day_first != month_first:  # a date in the other order is then a bad row
        shown = (day if day_first > month_first else month).options["date_format"]
        return Notation(order=_ORDERS[shown[1]], proven=shown)
    # Twelve firsts of the month in one year after another are months, not early January.
    if len(dates) > 12 and len(set(year)) > 1:
        for order, days, months in (("dmy", first, second), ("mdy", second, first)):
            if (days == 1).all() and len(set(months)) == 12:
                return Notation(order=cast(Order, order))
    # No country writes the month first with dots, but a lone date may have been typed so.
    day_first_locale = foreign or (mark == "." and (len(dates) > 1 or table.separator == ";"))
    # A spreadsheet set up for the US writes the month first under any header.
    if hint or (first == second).all() or (day_first_locale and _scattering(dates) != "%d"):
        return Notation(order=hint or "dmy")
    raise table.error(
        f"dates such as {example} may have the day or the month first", line, [day, month]
    )


def _settle_unit(table: RawTable, chunk: pl.DataFrame, name: str) -> Notation:
    value = pl.col(name)
    if chunk[name].dtype == pl.String:
        value = value.str.strip_chars().str.replace(",", ".", literal=True)
    value = value.cast(pl.Float64, strict=False).fill_nan(None)
    files = (
        chunk.select(SOURCE, LINE, value.alias("value"))
        .drop_nulls()
        .with_columns(size=pl.col("value").abs())
        .group_by(SOURCE)
        .agg(pl.col("size").quantile(0.5, "higher"), pl.col("value").min(), pl.col(LINE).first())
    )

    def notation(size: float, least: float, line: int) -> Notation:
        packed = str(int(min(size, 1e19)))
        if len(packed) in (8, 12, 14) and least >= 0 and is_date(packed) and packed[8:10] < "24":
            return Notation()
        if 10_000 <= size < 80_000:
            return Notation(unit="serial")
        # From March 1973 on, a count since 1970 is a date in one unit at most.
        for unit, scale in _EPOCH_NS.items():
            if _EPOCHS_FROM_NS <= size * scale < _LIMIT_NS:
                return Notation(unit, near_1970=unit == "s" or least < 0)
        readings = epoch_answers(u for u, scale in _EPOCH_NS.items() if size * scale < _LIMIT_NS)
        if 10_000 <= size < 1e6 and is_date(f"20{packed:0>6}"):
            readings.insert(0, Answer("They are YYMMDD", {"date_format": "%y%m%d"}))
        if len(packed) == 6 and is_date(f"{packed}01") and "01" <= packed[4:] <= "12":
            readings.insert(0, Answer("They are YYYYMM", {"date_format": "%Y%m"}))
        raise table.error(
            f"the time {size:.15g} is not a date; `date_format=` takes a pattern, or a unit "
            "since 1970 (s, ms, us or ns)",
            line,
            readings,
        )

    if files.is_empty():
        return Notation()
    return alike(notation(*row) for row in files.drop(SOURCE).iter_rows())


def epoch_answers(units: Iterable[str] = _EPOCH_NS) -> list[Answer]:
    words = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
    return [Answer(f"They count {words[unit]} from 1970", {"date_format": unit}) for unit in units]


def read_stamps(column: pl.Series, notation: Notation) -> Stamps:
    dtype = column.dtype
    if dtype == pl.Date:
        return Stamps(_within(column, _LIMIT_NS // DAY_NS))
    if isinstance(dtype, pl.Datetime):
        scale = _EPOCH_NS[dtype.time_unit]
        instants = _scaled(column.to_physical(), scale)
        if dtype.time_zone in (None, "UTC"):
            return Stamps(instants, instants if dtype.time_zone else None)
        return Stamps(_scaled(column.dt.replace_time_zone(None).to_physical(), scale), instants)
    if notation.unit == "serial":
        days = _decimals(column).cast(pl.Float64) - _SERIAL_1970
        if (days == days.floor()).all():
            return Stamps(_within(days, _LIMIT_NS // DAY_NS).cast(pl.Int32).cast(pl.Date))
        return Stamps(_scaled((days * 86_400_000).round().cast(pl.Int64, strict=False), 10**6))
    if notation.unit:
        instants = _read_epochs(column, _EPOCH_NS[notation.unit])
        if not notation.near_1970:  # a far smaller number is in a coarser unit than the others
            instants = _null_unless(instants, instants >= _LIMIT_NS // 1000)
        return Stamps(instants, instants)
    text = column.cast(pl.String)
    if dtype.is_float():
        text = text.str.strip_suffix(".0")
    if notation.other_era:
        text = with_western_dates(text, thai=bool(notation.pattern))
    elif notation.pattern:
        return _read_pattern(text.str.strip_chars(), notation.pattern)
    return _read_text(text, notation.order)


def in_the_past(stamps: Stamps) -> Stamps:
    """Prices' stamps with two-digit years. Only a month that is under way may end after today."""
    days = as_dates(stamps.wall)
    ahead = days > datetime.now(UTC).date() + timedelta(31)
    if not ahead.any():
        return stamps
    back = (days - days.dt.offset_by("-100y")).dt.total_days() * ahead
    if stamps.wall.dtype == pl.Date:
        return Stamps((days.to_physical() - back).cast(pl.Date))
    back *= DAY_NS
    return Stamps(stamps.wall - back, None if stamps.utc is None else stamps.utc - back)


def add_clock(days: Stamps, clock: pl.Series) -> Stamps:
    if clock.dtype in (pl.Time, pl.Duration):
        as_time = clock.dtype == pl.Time
        times = Stamps(clock.to_physical() if as_time else clock.dt.total_nanoseconds())
    else:
        text = clock.cast(pl.String).str.strip_chars().str.replace(r"^1899-12-3[01] ", "")
        if str(first_value(text)).isdigit():  # leading zeros are often lost
            longest = cast(int, text.str.len_bytes().max())
            text = text.str.zfill(4 if longest <= 4 else 6 if longest <= 6 else 9)
        times = _read_text("1970-01-01 " + text, None)
    midnight = as_nanoseconds(days.wall) // DAY_NS * DAY_NS
    return Stamps(midnight + times.wall, None if times.utc is None else midnight + times.utc)


def as_nanoseconds(wall: pl.Series) -> pl.Series:
    return wall.to_physical().cast(pl.Int64) * DAY_NS if wall.dtype == pl.Date else wall


def as_dates(wall: pl.Series) -> pl.Series:
    return wall if wall.dtype == pl.Date else (wall // DAY_NS).cast(pl.Int32).cast(pl.Date)


def _null_unless(column: pl.Series, keep: pl.Series) -> pl.Series:
    return (
        column
        if keep.all(ignore_nulls=False)
        else pl.select(pl.when(keep).then(column)).to_series()
    )


def _within(column: pl.Series, limit: int) -> pl.Series:
    numbers = column.cast(pl.Int32) if column.dtype == pl.Date else column
    least, most = cast(int | None, numbers.min()), cast(int, numbers.max())
    if least is None or (-limit <= least and most <= limit):
        return column
    return _null_unless(column, numbers.is_between(-limit, limit))


def _scaled(numbers: pl.Series, scale: int) -> pl.Series:
    numbers = _within(numbers, _LIMIT_NS // scale)
    return numbers if scale == 1 else numbers * scale


def _decimals(column: pl.Series) -> pl.Series:
    text = column.cast(pl.String).str.strip_chars().str.replace(",", ".", literal=True)
    return text.cast(pl.Decimal(38, 12), strict=False)


def _read_epochs(column: pl.Series, scale: int) -> pl.Series:
    if column.dtype.is_integer() or column.dtype == pl.String:
        whole = column.cast(pl.Int64, strict=False)
        if whole.null_count() == column.null_count() or column.dtype != pl.String:
            return _scaled(whole, scale)
    # Through decimals, since a float cannot hold nanoseconds since 1970.
    numbers = _within(_decimals(column).cast(pl.Float64), _LIMIT_NS // scale)
    exact = (_null_unless(_decimals(column), numbers.is_not_null()) * scale).cast(
        pl.Int64, strict=False
    )
    if column.dtype == pl.String:  # a spreadsheet shows 1.78019E+12, and saves what it shows
        return _null_unless(
            exact, ~column.str.contains(r"^\s*\d([.,]\d{1,5})?E\+").fill_null(False)
        )
    return exact


def _read_pattern(text: pl.Series, pattern: str) -> Stamps:
    wall = _parse(text, Spelling(pattern, fraction_at=0))
    if "%s" in pattern:
        return Stamps(wall, wall)
    if not _ZONE_CODE.search(pattern):
        # The pattern says how the date is written. A time may follow it all the same.
        if wall.null_count() > text.null_count() and (
            lead := re.match(r"%([dmy])\W%[dm]\W%[dYy]$", pattern)
        ):
            order = _ORDERS.get(lead[1])
            loose = _read_text(text if order else "20" + text, order)
            return loose if loose.wall.null_count() < wall.null_count() else Stamps(wall)
        return Stamps(wall)
    bare = _ZONE_CODE.sub("", pattern)
    local = text.str.replace(r"(Z|[-+]\d\d(:?\d\d)?)$", "")
    return Stamps(_parse(local, Spelling(bare, fraction_at=0)), wall)


def _read_text(text: pl.Series, order: Order | None) -> Stamps:
    """Most columns have one spelling. Cells that it misses are grouped by form and retried."""
    stamps = _read_like(text, str(first_value(text)), order)
    if stamps.wall.null_count() == text.null_count():
        return stamps
    missed = (stamps.wall.is_null() & text.is_not_null()).arg_true()
    rest = pl.DataFrame({"at": missed, "text": text.gather(missed).str.strip_chars()})
    rest = rest.filter(~is_missing(rest["text"]))
    looks = rest.with_columns(look=pl.col("text").str.replace_all(r"\d", "0"))
    groups = looks.group_by("look", maintain_order=True).agg("at", "text").head(_MAX_SPELLINGS)
    patches = []
    for at, cells in zip(groups["at"], groups["text"], strict=True):
        example = next(filter(is_date, cells.head(20)), cells[0])
        if (more := _read_like(cells, example, order)).wall.null_count() < len(cells):
            patches.append((at, more))
    return _merge(stamps, patches)


def _merge(stamps: Stamps, patches: list[tuple[pl.Series, Stamps]]) -> Stamps:
    if not patches:
        return stamps
    at = pl.concat([each for each, _ in patches])
    parts = [each for _, each in patches]
    if all(each.wall.dtype == pl.Date for each in (stamps, *parts)):
        return Stamps(stamps.wall.clone().scatter(at, pl.concat([each.wall for each in parts])))
    wall = as_nanoseconds(stamps.wall).clone()
    wall.scatter(at, pl.concat([as_nanoseconds(each.wall) for each in parts]))
    if all(each.utc is None for each in (stamps, *parts)):
        return Stamps(wall)
    utc, *others = (
        pl.repeat(None, len(each.wall), dtype=pl.Int64, eager=True)
        if each.utc is None
        else each.utc
        for each in (stamps, *parts)
    )
    return Stamps(wall, utc.clone().scatter(at, pl.concat(others)))


def _read_like(text: pl.Series, example: str, order: Order | None) -> Stamps:
    spelling = spelling_of(example, order)
    if spelling is None:
        return Stamps(pl.repeat(None, len(text), dtype=pl.Date, eager=True))
    if not spelling.zone_length:
        return Stamps(_parse(text, spelling))
    zones = text.str.tail(spelling.zone_length)
    if "/" in (zone := example[-spelling.zone_length :]):  # a name, such as US/Eastern
        wall = as_nanoseconds(_parse(text.str.head(-spelling.zone_length), spelling))
        wall = _null_unless(wall, (zones == zone) & is_zone(zone.strip()))
        if wall.null_count() == len(wall):
            return Stamps(wall)
        instants = to_utc(wall, zone.strip(), "null")
        return Stamps(_null_unless(wall, instants.is_not_null()), instants)
    seconds = {each: offset_seconds(each) for each in zones.drop_nulls().unique().head(1000)}
    offsets = zones.replace_strict(seconds, default=None, return_dtype=pl.Int64) * SECOND_NS
    wall = _parse(text.str.head(-spelling.zone_length), spelling)
    wall = _null_unless(as_nanoseconds(wall), offsets.is_not_null())
    return Stamps(wall, wall - offsets)


def _parse(text: pl.Series, spelling: Spelling) -> pl.Series:
    pattern = spelling.pattern
    if spelling.length:
        text = _null_unless(text, text.str.len_bytes() == spelling.length)
    if spelling.replaced:
        old, new = spelling.replaced
        text = _null_unless(text, text.str.contains(old, literal=True)).str.replace(
            old, new, literal=True
        )
    if spelling.filler:
        text += spelling.filler
    if not re.search(r"%-?[HIkTRXs+c]", pattern):
        days = text.str.to_date(pattern, strict=False, cache=pattern != "%Y-%m-%d")
        return _within(_last_century(days, pattern), _LIMIT_NS // DAY_NS)
    micros = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    wall = _scaled(_last_century(micros, pattern).to_physical(), 1000)
    # Parsing straight to nanoseconds would wrap a stamp that is out of range.
    longest = cast(int | None, text.str.len_bytes().max()) if "f" in pattern else None
    if longest and spelling.fraction_at is not None and longest - spelling.fraction_at > 7:
        nanos = text.str.to_datetime(pattern, time_unit="ns", strict=False, cache=False)
        return wall + nanos.to_physical() % 1000
    return wall


def _last_century(stamps: pl.Series, pattern: str) -> pl.Series:
    """Prices are of the past, so a two-digit year that lies ahead is a century earlier."""
    if "%y" not in pattern:
        return stamps
    ahead = stamps.dt.date() > date(datetime.now(UTC).year + 1, 12, 31)
    return stamps.zip_with(~ahead.fill_null(False), stamps.dt.offset_by("-100y"))
