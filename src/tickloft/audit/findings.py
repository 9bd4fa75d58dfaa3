"""What a check found, as a frame and as a short report."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from tickloft.read.frames import Frame, HoldsFrames

_HEADINGS: dict[str, str] = {}


def _kind(name: str, heading: str) -> str:
    """Declare a kind of finding. The report lists kinds in the order of their declaration."""
    _HEADINGS[name] = heading
    return name


DAMAGED_FILE = _kind("damaged file", "Damaged or missing files")
STALE_ADJUSTMENT = _kind("stale adjustment", "Adjusted prices that a later action outdated")
DOUBLED_HISTORY = _kind("doubled history", "Histories stored under two symbols")
DOUBLED_DIVIDEND = _kind("doubled dividend", "Dividends that may be stored twice")
EARLY_DAYS = _kind("a day early", "Days that seem to be stamped a day early")
LOST_EVENING = _kind("lost Sunday", 'Sunday evenings recorded as "no trades"')
ZERO_PRINT = _kind("zero print", "Lows of zero that may stand for no price")
VOLUME_UNIT = _kind("volume unit", "Likely changes of volume unit")
STALE_CLOSE = _kind("stale close", "Exchange rates whose close is that day's open")
UNIT_ERROR = _kind("100x error", "Likely 100x errors")
JUMP = _kind("jump", "Jumps that no action explains")
SPIKE = _kind("spike", "Spikes that the next bar undoes")
DISPUTED = _kind("disputed action", "Actions on which reports disagree")
IMPOSSIBLE = _kind("impossible bar", "Impossible bars")
CROSSED_BOOK = _kind("crossed book", "Crossed books, which may have lost an update")
MISSING_PRICE = _kind("missing price", "Missing prices")
STALE = _kind("stale run", "Stale runs")
NO_SESSION = _kind("no session", "Bars on days without a session")
UNLISTED = _kind("outside listing", "Bars outside the listing span")
GAP = _kind("gap", "Gaps")

_IMPORT_AGAIN = "import the whole history again with `replace=True`"
_REMEDIES = {
    STALE_ADJUSTMENT: f"download it anew, and {_IMPORT_AGAIN}",
    DOUBLED_HISTORY: "`delete` these days of the first symbol named",
    DOUBLED_DIVIDEND: "`fix` the dividend of the wrong day to 0, or `fix` either to confirm both",
    EARLY_DAYS: f"{_IMPORT_AGAIN} and its `calendar=`",
    LOST_EVENING: "`delete` these days and the Mondays after them, then `sync` those days again",
    ZERO_PRINT: f"{_IMPORT_AGAIN}, or `fix` each bar",
    VOLUME_UNIT: "write one side again in the other's unit; if it is real, `fix` confirms the bar",
    STALE_CLOSE: "sync its 1h bars and then its days again, or take its days from another source",
    IMPOSSIBLE: f"`fix` each bar; where -1 stands for no value, {_IMPORT_AGAIN}",
}
_LINES = 12
_NAMES = 3

WEIGHT = "_weight"  # orders the findings of one kind, worst first
SCHEMA = pl.Schema(
    {
        **dict.fromkeys(["symbol", "interval", "kind", "start", "end"], pl.String()),
        "bars": pl.Int64(),
        "detail": pl.String(),
        WEIGHT: pl.Float64(),
    }
)


def spell(times: pl.Expr, dated: bool) -> pl.Expr:
    """Dates and instants as text that `start` and `end` take, so that one column holds both."""
    return times.dt.to_string("%Y-%m-%d" if dated else "%Y-%m-%dT%H:%M:%S%.fZ")


@dataclass(frozen=True, repr=False)
class Findings(HoldsFrames[Frame]):
    """What `check` found. `str` gives a short report."""

    _frame: pl.DataFrame
    checked: str
    notes: list[str] = field(default_factory=list)

    @staticmethod
    def of(parts: list[pl.DataFrame], checked: str, notes: list[str] | None = None) -> Findings:
        rows = pl.concat([SCHEMA.to_frame(), *parts], how="diagonal_relaxed").cast(SCHEMA)
        order = [pl.col("kind").cast(pl.Enum(list(_HEADINGS))), -pl.col(WEIGHT), "symbol", "start"]
        return Findings(rows.sort(order, maintain_order=True).drop(WEIGHT), checked, notes or [])

    @cached_property
    def frame(self) -> Frame:
        """Every finding, worst first within its kind."""
        return self._convert(self._frame)

    @property
    def ok(self) -> bool:
        return self._frame.is_empty()

    @property
    def cut(self) -> bool:
        """Whether the report may leave findings out."""
        return bool((self._frame["kind"].unique_counts() > _LINES).any())

    @property
    def remedies(self) -> dict[str, str]:
        """How to mend each kind of finding in `frame`, where there is one way."""
        kinds = self._frame["kind"].unique(maintain_order=True)
        return {kind: _REMEDIES[kind] for kind in kinds if kind in _REMEDIES}

    def __len__(self) -> int:
        return len(self._frame)

    def summary(self) -> str:
        count = "no findings" if self.ok else _count(len(self), "finding")
        return "\n".join([f"Checked {self.checked}: {count}.", *self.notes])

    def __str__(self) -> str:
        lines = [self.summary()]
        several = self._frame["interval"].drop_nulls().n_unique() > 1
        for rows in self._frame.partition_by("kind"):
            heading = f"{_HEADINGS[rows['kind'][0]]}: {len(rows):,}"
            if (symbols := rows["symbol"].n_unique()) > 1:
                heading += f", in {_count(symbols, 'symbol')}"
            lines += ["", heading, *_section(rows, several)]
            if remedy := _REMEDIES.get(rows["kind"][0]):
                lines.append(f"  To mend: {remedy}.")
        return "\n".join(lines)

    __repr__ = __str__


def _section(rows: pl.DataFrame, with_interval: bool) -> list[str]:
    """The first findings of one kind, as aligned lines.

    Symbols with the same finding, as in an outage, share a line.
    """
    alike = rows.group_by("interval", "start", "end", "detail", maintain_order=True)
    shown = alike.agg(pl.col("symbol").head(_NAMES), pl.len(), pl.sum("bars"))
    if rows["kind"][0] == GAP:
        shown = shown.sort("bars", descending=True, maintain_order=True)
    shown = shown.head(_LINES).drop("bars")
    table = []
    for interval, start, end, detail, symbols, count in shown.rows():
        names = ", ".join(filter(None, symbols))
        if count > _NAMES:
            names = f"{symbols[0]} and {count - 1:,} more"
        when = start if start == end else f"{start} to {end}"
        table.append([names, (with_interval and interval) or "", when or "", detail])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        "".join(f"  {cell:{width}}" for cell, width in zip(row, widths, strict=True) if width)
        for row in table
    ]
    rest = len(rows) - shown["len"].sum()
    return [line.rstrip() for line in lines] + ([f"  ... and {rest:,} more"] if rest else [])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
