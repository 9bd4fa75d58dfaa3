"""Where one bar came from, what it was before, and how reads adjust it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from typing import Any

import polars as pl

from tickloft.errors import StoreError, UsageError
from tickloft.market.days import day_from_number
from tickloft.market.intervals import DAY, Interval
from tickloft.market.schema import BAR_VALUES, ORIGIN, WRITE, Origin, Shape
from tickloft.market.spans import Bound, Span
from tickloft.read.bars.applied import applied_steps
from tickloft.read.bars.reader import BarQuery, bar_query
from tickloft.read.selection import Selection
from tickloft.store.state import State
from tickloft.store.store import Store
from tickloft.store.versions import Version

_HOW = {
    Origin.SUPPLIED: "supplied",
    Origin.TICKS: "built from ticks",
    Origin.DISCARDED_TICKS: "built from ticks that were not kept",
    Origin.FIXED: "fixed",
}
_REVISIONS = {
    "version": pl.Int64(),
    "written": pl.Datetime("us", "UTC"),
    **dict.fromkeys(["how", "source", "input", "note"], pl.String()),
    **dict.fromkeys(BAR_VALUES, pl.Float64()),
}
_STEPS_SHOWN = 10


@dataclass(repr=False)
class Explanation:
    """What `explain` found.

    `revisions` are newest first. `adjustments` are the actions that scale this bar.
    """

    title: str
    bar: dict[str, Any] | None  # None if it was deleted
    revisions: pl.DataFrame
    adjusted: dict[str, Any] | None = None
    adjustments: pl.DataFrame = field(default_factory=pl.DataFrame)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [self.title]
        if self.bar:
            lines.append(f"  {_values(self.bar)}")
        if len(self.revisions):
            lines += ["", "Revisions, newest first"]
        for row in self.revisions.iter_rows(named=True):
            lines.append(f"  {_provenance(row)}")
            if row["how"] != "deleted" and len(self.revisions) > 1:
                lines.append(f"    {_values({name: row[name] for name in BAR_VALUES})}")
        if self.bar and self.adjusted and self.adjusted != self.bar:
            changed = {
                name: new for name, new in self.adjusted.items() if new != self.bar.get(name)
            }
            lines += ["", "Adjusted for splits and dividends", f"  {_values(changed)}"]
        # Splits matter most, and a century of dividends would bury them.
        steps = self.adjustments
        if len(steps):
            shown = steps.sort(pl.col("kind") != "split", "ex_date").head(_STEPS_SHOWN)
            changed_source = pl.when(pl.col("source").ne_missing(pl.col("source").shift())).then(
                "source"
            )
            for step in shown.sort("ex_date").with_columns(changed_source).iter_rows(named=True):
                source = f"  ({step['source']})" if step["source"] else ""
                lines.append(
                    f"  {step['ex_date']}  {step['kind']} {step['amount']:g}: "
                    f"prices x {step['price']:.8g}{source}"
                )
            if rest := len(steps) - len(shown):
                factor = steps["price"].product() / shown["price"].product()
                lines.append(f"  and {rest:,} more: prices x {factor:.8g}")
        return "\n".join(lines + ([""] if self.notes else []) + self.notes)

    __repr__ = __str__


def _values(bar: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} {value:.12g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in bar.items()
        if value is not None and name not in ("time", "symbol")
    )


def _provenance(row: dict[str, Any]) -> str:
    if row["version"] is None:
        return row["how"] or ""
    text = f"version {row['version']}, {row['written']:%Y-%m-%d %H:%M:%S}Z: {row['how']}"
    if row["how"] not in ("fixed", "deleted"):
        text += f" by {row['source']}"
        if row["input"] and not row["source"].endswith(row["input"]):
            text += f", from {row['input']}"
    return text + (f", with the note: {row['note']}" if row["note"] else "")


def shape_at(state: State, key: str, moment: Bound, interval: str | None) -> Shape:
    """The interval meant: as given, else a day for a date and the finest stored for a time."""
    if interval is not None:
        shape = Shape.bars(Interval.parse(interval))
        if not shape.dated and moment.clock is None:
            raise UsageError(f"a {interval} bar needs a time, as in 2024-03-08T14:30:00Z")
        return shape
    if moment.clock is None:
        return Shape.bars(DAY)
    stored = [shape.interval for shape in state.shapes if key in state.series(shape)["instrument"]]
    intraday = [one for one in stored if one and one.intraday]
    return Shape.bars(min(intraday, key=lambda one: one.nanoseconds, default=DAY))


def explain(store: Store, selection: Selection, moment: Bound, shape: Shape) -> Explanation:
    """Explain the bar that holds `moment`, for a selection of one symbol."""
    state, interval = selection.state, shape.interval
    assert selection.symbols
    assert interval
    (symbol,) = selection.symbols
    key, history = state.instruments.key(symbol), _History(store, state)
    if moment.clock and not shape.dated:
        length = timedelta(microseconds=interval.nanoseconds // 1000 - 1)
        room = moment.clock.replace(tzinfo=None) - datetime.min
        earliest = Bound.parse(moment.clock - min(length, room))
    else:
        earliest = Bound(moment.day - interval.most_days + 1)
    around = selection._replace(span=Span(earliest, moment))
    bars = bar_query(around, interval).read().tail(1)
    low, high, _ = around.limits(shape)[0]
    if len(bars):
        low = bars["time"].to_physical().item()
        high = low + 1
    revisions = pl.DataFrame([*history.revisions(shape, key, low, high)], _REVISIONS)
    when = moment.clock or day_from_number(moment.day)
    if bars.is_empty():
        if revisions.is_empty():
            raise UsageError(f"{symbol} has no {interval} bar at {when}; `gaps` may say why")
        return Explanation(f"{symbol} has no {interval} bar at {when} any more", None, revisions)

    bar = bars.row(0, named=True)
    series = state.series(shape).filter(pl.col("instrument") == pl.lit(key))
    facts = [f"basis {basis or 'unknown, taken as raw'}" for basis in series["basis"]]
    facts += [f"vendor {vendor}" for vendor in series["vendor"].drop_nulls()]
    if revisions.is_empty() or revisions["how"][0] == "deleted":
        (stream,) = BarQuery(around, interval, "none").streams
        finer = " or ".join(source.table for source in stream.route.sources if source != shape)
        facts = [f"not stored, but derived from {finer}"]
    found = Explanation(
        f"{symbol}, {interval} bar of {bar['time']}: {', '.join(facts)}", bar, revisions
    )
    onward = selection._replace(span=Span(Bound.parse(bar["time"])))
    try:
        found.adjusted = next(bar_query(onward, interval, "all").batches()).row(0, named=True)
        found.adjustments = history.sources(key, applied_steps(onward, interval))
    except UsageError as error:
        found.notes.append(f"It cannot be adjusted: {error}")
    if found.adjusted == bar:
        found.notes.append("No adjustment changes it.")
    found.notes += history.notes
    return found


class _History:
    """Walks back through versions, opening only those in which a row may have changed."""

    def __init__(self, store: Store, state: State) -> None:
        self._store, self._state = store, state
        self._read = cache(store.versions.read)
        self.notes: list[str] = []

    def _back_from(self, number: int) -> Iterator[Version]:
        return map(self._read, range(number, 0, -1))

    def _version_that_wrote(self, write: int | None, number: int) -> Version | None:
        return next((one for one in self._back_from(number) if str(write) in one.writes), None)

    def revisions(self, shape: Shape, key: str, low: int, high: int) -> Iterator[dict[str, Any]]:
        """Each form that the bar in [low, high) has had, and each deletion, newest first."""
        number, deleter = self._state.version.number, None
        while number:
            try:
                table = self._store.state(number).table(shape.table)
            except StoreError as error:
                self.notes.append(f"Earlier revisions are unknown: {error}.")
                return
            rows = table.collect(table.scan(low, high, [key])).sort("time")
            if rows.is_empty():
                losses = (v for v in self._back_from(number) if v.rows.get(shape.table, 0) < 0)
                deleter = next(losses, None)
                number = deleter.number - 1 if deleter else 0
                continue
            if deleter:
                yield {**_about(deleter), "how": "deleted"}
            row, deleter = rows.row(-1, named=True), None
            version = self._version_that_wrote(row[WRITE], number)
            about = _about(version, row[WRITE]) if version else {}
            yield {**{name: row[name] for name in BAR_VALUES}, **about, "how": _HOW[row[ORIGIN]]}
            number = version.number - 1 if version else 0

    def sources(self, key: str, steps: pl.DataFrame) -> pl.DataFrame:
        """`steps` with each action's amount and source."""
        stored = self._state.frame("actions").filter(pl.col("instrument") == pl.lit(key))
        steps = steps.join(stored, ["ex_date", "kind"], "left", maintain_order="left")
        sources: dict[int, str | None] = {}
        for write, fixed in steps.select(WRITE, "fixed").drop_nulls(WRITE).unique().rows():
            if version := self._version_that_wrote(write, self._state.version.number):
                name = f"fixed: {version.note}" if fixed else version.writes[str(write)]
                sources[write] = f"version {version.number}, {name}"
        source = pl.col(WRITE).replace_strict(sources, default=None, return_dtype=pl.String)
        inferred = pl.col(WRITE).is_null()
        return steps.select(
            "ex_date",
            "kind",
            pl.coalesce("amount", pl.when(kind="split").then("volume").otherwise("price")),
            "price",
            "volume",
            source=pl.when(inferred).then(pl.lit("adj_close / close")).otherwise(source),
        )


def _about(version: Version, write: int | None = None) -> dict[str, Any]:
    return {
        "version": version.number,
        "written": datetime.fromisoformat(version.time),
        "source": version.source,
        "input": version.writes.get(str(write)),
        "note": version.note,
    }
