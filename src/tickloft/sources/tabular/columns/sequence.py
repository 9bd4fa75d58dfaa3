"""What depends on the order of a symbol's rows: trades that share a stamp, and running totals."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from tickloft.errors import Answer
from tickloft.market.intervals import DAY_NS
from tickloft.sources.feed import SOURCE
from tickloft.sources.tabular.columns.names import (
    name_key,
    names_last_price,
    names_running_total,
    names_total,
    role_of,
)
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.table import WALL, NotAlikeError, RawTable, cell, files_of, show
from tickloft.sources.tabular.text.numbers import read_numbers
from tickloft.sources.tabular.times.stamps import as_nanoseconds

# The `name_key`s of columns that number trades in their order.
SERIAL_NAMES = ("id", "tradeid", "tid", "aggtradeid", "seq", "sequence", "sequencenumber")


def runs_backwards(
    times: pl.Series, symbols: pl.Series | None, serials: pl.Series | None, listed: bool = True
) -> bool:
    """Whether ticks that share a stamp are listed newest first: stamps fall, and none rises.

    `listed` is false for a program's frame, whose rows may be in no order at all.
    """
    if times.is_sorted():
        return False
    steps = np.diff(times.to_physical().to_numpy())
    if np.count_nonzero(steps < 0) <= np.count_nonzero(steps > 0) or steps.all():
        return False
    rows = pl.DataFrame({"time": times.to_physical(), "symbol": symbols, "serial": serials})
    step, serial_step = (
        pl.col(name).cast(pl.Int64, strict=False).diff().over("symbol")
        for name in ("time", "serial")
    )
    falls, rises, ties, serial_trend = rows.select(
        falls=(step < 0).sum(),
        rises=(step > 0).sum(),
        ties=(step == 0).sum(),
        trend=serial_step.filter(step == 0).sign().sum(),
    ).row(0)
    # In a frame, a step back or two may be late reports.
    by_stamps = listed or falls > 2 or (falls == 2 and ties > 1)
    return bool(falls and not rises and (serial_trend < 0 if serial_trend else by_stamps))


class TieOrder:
    """Reverses files that list their newest tick first, so that ties are in their true order."""

    def __init__(self, serial: str | None, listed: bool) -> None:
        self._serial, self._listed = serial, listed
        self.backwards: set[int] = set()

    def unfinished_tail(self, rows: pl.DataFrame) -> int:
        """How many last rows of a falling list share a stamp, which the next chunk may repeat."""
        recent = rows[WALL].tail(100_000)
        if recent.is_empty() or not recent[0] > recent[-1]:
            return 0
        return len(recent) - 1 - int((recent != recent[-1]).arg_true()[-1])

    def oldest_first(self, rows: pl.DataFrame) -> pl.DataFrame:
        if rows["time"].is_sorted() and not self.backwards:
            return rows
        parts = {source: rows[part] for source, part in files_of(rows)}
        for source, part in parts.items():
            serials = part[self._serial] if self._serial else None
            if source in self.backwards or runs_backwards(
                part["time"], part["symbol"], serials, self._listed
            ):
                self.backwards.add(source)
                parts[source] = part.reverse()
        return pl.concat(parts.values()) if self.backwards & parts.keys() else rows


def holds_running_total(
    table: RawTable,
    roles: Mapping[str, int],
    options: ReadOptions,
    mark: str,
    stamped: Callable[[], pl.DataFrame],
) -> bool:
    """Whether the volumes are the day's so far. `stamped` gives the first rows with `WALL`."""
    role, told = "size" if "size" in roles else "volume", options.columns or {}
    if role not in roles or table.is_export:
        return False
    name = table.header[roles[role]]
    if "running_volume" in told or names_running_total(name):
        return True
    # Beside a last price, a volume is often the day's so far.
    polled = role == "size" and role_of(name) == "volume"
    polled &= name_key(name) == "volumetraded" or names_last_price(
        table.header[roles.get("price", 0)]
    )
    if role in told or role in table.layout.roles or not (polled or names_total(name)):
        return False
    first = stamped().sort(WALL, maintain_order=True)
    day = [pl.col(WALL) // DAY_NS, *([pl.col(cell(roles["symbol"]))] if "symbol" in roles else [])]
    first = first.with_columns(total=read_numbers(first[cell(roles[role])], mark)[0])
    steps = first.select(pl.col("total").diff().over(SOURCE, *day)).to_series().drop_nulls()
    if len(steps) and len(table.names) > 1:
        raise NotAlikeError
    # A total falls only when a trade is cancelled or a session starts. Sizes fall as often as rise.
    rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
    if role == "size" and names_total(name):
        if falls <= max(1, rises // 4):
            return True
    elif falls * 4 >= rises and (len(steps) or role == "volume"):
        return False
    raise table.error(
        f"{show(name)} may be each row's own volume or the day's total so far",
        choices=[
            Answer("It is the day's running total", {"columns": {**told, "running_volume": name}}),
            Answer("It is each row's own volume", {"columns": {**told, role: name}}),
        ],
    )


class RunningTotal:
    """Turns a column that holds the day's volume so far into the volume of each row."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._last: pl.DataFrame | None = None  # each symbol's latest row so far

    def steps(self, rows: pl.DataFrame, trading_days: pl.DataFrame) -> pl.DataFrame:
        """The rows with their own volumes, which are null where the totals do not show them."""
        if rows.is_empty():
            return rows
        series, total = (SOURCE, "symbol"), pl.col("total")
        dates = as_nanoseconds(rows[WALL]) // DAY_NS
        own = rows.select(*series, "time", *trading_days, date=dates, total=self.name)
        own = own.with_row_index("at").drop_nulls("total")
        if self._last is not None:
            own = pl.concat([self._last, own], how="diagonal")
        own = own.sort("time", maintain_order=True)
        # A total that falls to 0 and comes straight back was missing, and has not restarted.
        earlier, later = (total.shift(rows).over(series) for rows in (1, -1))
        missing = ((total == 0) & (earlier > 0) & (later >= earlier)).fill_null(False)
        own = own.with_columns(total=pl.when(~missing).then(total))
        unknown, own = own.filter(total.is_null())["at"], own.drop_nulls("total")
        self._last = own.drop("at").group_by(series).last()
        own = own.with_columns(
            pl.col("day", "date").diff().over(series), step=total.diff().over(series)
        )
        step, new_day, new_date = pl.col("step"), pl.col("day") > 0, pl.col("date") > 0
        # A file that begins after the open's minute may have the whole morning in its first total.
        usual = step.filter(step > 0).median().over(series)
        opening = pl.when(pl.col("at_open") | (total <= 10 * usual)).then(total)
        # A total starts again with each trading day. With no calendar, a session may run past
        # midnight, so only a fall shows that. Any other fall hides the row's own volume.
        size = (
            pl.when(step.is_null())
            .then(opening)
            .when(new_day.fill_null(new_date & (step < 0)))
            .then(total)
            .when((step >= 0) & (new_day.is_not_null() | ~new_date))
            .then(step)
        )
        own = own.select("at", size=size).drop_nulls("at")
        sizes = rows[self.name].clone().scatter(own["at"], own["size"])
        return rows.with_columns(sizes.scatter(unknown.drop_nulls(), None))
