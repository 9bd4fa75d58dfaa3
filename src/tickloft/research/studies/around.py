"""Returns in a window of bars around each row of an own table."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tickloft.errors import UsageError
from tickloft.kernels.order import Integers, expand_ranges
from tickloft.market.intervals import DAY_NS
from tickloft.market.spans import Bound, Span
from tickloft.read.as_of.known import known_instants, known_within, rows_as_known
from tickloft.read.as_of.timing import known_at, stored_days
from tickloft.read.scan.memory import require_memory
from tickloft.research.features.series_reader import BarRequest
from tickloft.research.features.table import FeatureRun
from tickloft.research.formulas.specs import MAX_PARAMETER, parse_features
from tickloft.research.formulas.trees import Benchmark, Node
from tickloft.research.studies.factor_report import COLOURS
from tickloft.research.studies.labels import outcomes_of
from tickloft.store.lookups.own_tables import OwnTable

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_SESSION_DAYS = 6 / 24  # about the shortest trading day
_STANDARD_ERRORS = 2


def windows_around(
    bars: BarRequest, table: OwnTable, before: int, after: int, benchmark: str | None
) -> pl.DataFrame:
    """Symbol, event_time, offset, time, ret and abnormal, sorted by the first three."""
    if not (0 <= before <= MAX_PARAMETER and 0 <= after <= MAX_PARAMETER):
        raise UsageError(f"`before=` and `after=` count bars, from 0 to {MAX_PARAMETER:,}")
    events = _events(bars, table)
    require_memory(
        64 * len(events) * (before + after + 1), "these windows", "ask for fewer events or bars"
    )
    trees = list(parse_features(["close", "ret(1)"]).values())
    trees += [Benchmark(benchmark)] if benchmark else []
    offsets, end = range(-before, after + 1), bars.selection.span.end
    # Read only the days around the events. Thinly traded symbols need more, and are read again.
    days = events["known"].to_numpy() // DAY_NS if len(events) else np.zeros(1, np.int64)
    first = Bound(int(days.min()) - _days_for(before + 1, bars))
    last = Bound(int(days.max()) + _days_for(after + 1, bars))
    near = Span(first, end if end and end.day <= last.day else last)
    found = _windows(bars.within(near), events, trees, offsets)
    counts = events.join(found.group_by("event").len(), "event", "left").fill_null(0)
    short = counts.filter(pl.col("len") < len(offsets))["symbol"].implode()
    stored = stored_days(bars.selection.state)
    more = pl.col("first") < first.day
    more = more if near.end is end else more | (pl.col("last") > last.day)
    has_more = bars.selection.state.instruments.show_tickers(stored.filter(more), "instrument")[
        "instrument"
    ]
    again = events.filter(pl.col("symbol").is_in(short), pl.col("symbol").is_in(has_more.implode()))
    if len(again):
        whole = _windows(bars.within(Span(None, end)), again, trees, offsets)
        found = pl.concat([found.join(again, "event", "anti"), whole])
    rows = events.join(found, "event").sort("event", "offset")
    return rows.select("symbol", "event_time", "offset", "time", "ret", "abnormal")


def _days_for(count: int, bars: BarRequest) -> int:
    """About how many days hold this many bars, with weekends and holidays."""
    length = bars.interval.usual_days
    return int(1.5 * count * (length / _SESSION_DAYS if bars.interval.intraday else length)) + 7


def _events(bars: BarRequest, table: OwnTable) -> pl.DataFrame:
    """Event, symbol, event_time and `known`, for the rows that became known within the span."""
    selection, state = bars.selection, bars.selection.state
    rows, _ = rows_as_known(state, table, state.instruments.keys(selection.symbols))
    rows = rows.select(*["symbol"] * table.has_symbols, event_time=rows[table.known_at])
    if not table.has_symbols:
        rows = rows.join(
            pl.DataFrame({"symbol": bars.symbols()}, {"symbol": pl.String}), how="cross"
        )
    rows = rows.unique().sort("symbol", "event_time")
    known = known_instants(state, table, rows["event_time"], rows["symbol"]).to_physical()
    rows = rows.with_columns(known=known).filter(known_within(selection, rows, known))
    return rows.with_row_index("event")


def _windows(
    bars: BarRequest, events: pl.DataFrame, trees: list[Node], offsets: range
) -> pl.DataFrame:
    """Event, offset, time, ret and abnormal. Only finished bars with a close count."""
    bars = bars.of(events["symbol"].unique().sort().to_list())
    work = FeatureRun(bars, trees)
    lines, tape = work.values, work.tape
    closes, returns, *growth = (tape.in_tape_order(line, None) for line in lines)
    outcomes = outcomes_of(bars, tape, {}, {})
    kept = np.isfinite(closes) & ~outcomes.past_end & ~outcomes.unfinished
    tape, returns = tape.only(kept), returns[kept]
    theirs = np.full(len(tape), np.nan)
    if growth:
        theirs[1:] = growth[0][kept][1:] / growth[0][kept][:-1] - 1
        theirs[tape.bounds[:-1]] = np.nan
    frame = tape.frame()
    ends = known_at(bars.selection.state, frame, bars.interval, bars.hours).to_physical().to_numpy()
    parts: list[Integers] = [np.empty((4, 0), np.int64)]
    for (symbol,), own in events.partition_by("symbol", as_dict=True).items():
        if (place := tape.place_of.get(symbol)) is not None:
            start, stop = tape.bounds[place : place + 2]
            zeros = ends[start:stop].searchsorted(own["known"].to_numpy(), "right") + start
            # Before the first bar or after the last, it is not known which bar would be 0.
            inside = (zeros > start) & (zeros < stop)
            zeros = zeros[inside]
            lows, highs = (
                np.maximum(zeros + offsets.start, start),
                np.minimum(zeros + offsets.stop, stop),
            )
            parts.append(np.array([own["event"].to_numpy()[inside], zeros, lows, highs]))
    numbers, zeros, lows, highs = np.hstack(parts)
    rows = expand_ranges(lows, highs)
    columns = {
        "event": pl.Series(numbers.repeat(highs - lows), dtype=events.schema["event"]),
        "offset": rows - zeros.repeat(highs - lows),
        "time": frame["time"].gather(rows),
        "ret": returns[rows],
        "abnormal": returns[rows] - theirs[rows],
    }
    return pl.DataFrame(columns).fill_nan(None)


def mean_path(windows: pl.DataFrame) -> Figure:
    """The mean return at each offset, summed, with a band of two standard errors."""
    from plotly.graph_objects import Figure

    if not {"offset", "ret", "abnormal"} <= set(windows.columns) or windows.is_empty():
        raise UsageError("give the rows of `around`, with at least one event")
    figure, events = Figure(), windows["offset"].value_counts()["count"].max()
    for name, colour in zip(("ret", "abnormal"), COLOURS, strict=False):
        value = pl.col(name).fill_nan(None)
        if not windows.select(value.count()).item():
            continue
        steps = windows.group_by("offset").agg(
            mean=value.mean(), variance=value.var() / value.count()
        )
        steps = steps.sort("offset").fill_null(0)
        x, path = steps["offset"].to_numpy(), steps["mean"].cum_sum().to_numpy()
        band = _STANDARD_ERRORS * steps["variance"].cum_sum().sqrt().to_numpy()
        figure.add_scatter(
            x=np.append(x, x[::-1]),
            y=np.append(path + band, (path - band)[::-1]),
            fill="toself",
            fillcolor=colour,
            opacity=0.12,
            mode="none",
            hoverinfo="skip",
            legendgroup=name,
            showlegend=False,
        )
        figure.add_scatter(
            x=x, y=path, name=name, legendgroup=name, mode="lines", line_color=colour
        )
    figure.add_vline(0, line_dash="dot", line_color="#94a3b8")
    figure.update_layout(
        template="plotly_white",
        title=f"Mean return around {events!s} events, summed, with two standard errors",
        xaxis_title="bars from the first that ended after the event",
        yaxis_tickformat=".2%",
        showlegend=True,
    )
    return figure
