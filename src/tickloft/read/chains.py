"""Options: the rows of some contracts, and a chain as it was known at one moment."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date
from functools import reduce

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_rows
from tickloft.kernels.order import Integers, expand_ranges, stamps
from tickloft.kernels.packing import Array
from tickloft.market.calendars import get_calendar
from tickloft.market.contracts import EVENT_MARKS, stamps_of_days
from tickloft.market.days import day_from_number
from tickloft.market.intervals import DAY, DAY_NS
from tickloft.market.schema import CONTRACT, OPTIONS, Shape
from tickloft.market.spans import EARLIEST, LATEST, Bound, Span
from tickloft.read.as_of.timing import known_at
from tickloft.read.cache.symbol_copy import SymbolCopy
from tickloft.read.scan.memory import frame_bytes, require_memory
from tickloft.read.scan.projection import Projection
from tickloft.read.scan.wanted import Roster, Wanted
from tickloft.read.selection import Selection, StoredQuery
from tickloft.store.cache.blocks import DamagedError
from tickloft.store.cache.making import ROWS, TIME, values_of
from tickloft.store.cache.segments import BY_CONTRACT, Segments
from tickloft.store.lookups.adjusted import adjusted_days
from tickloft.store.tables import may_expire

UNDERLYING = "underlying_price"
Tests = dict[str, Callable[[pl.Series], Array]]  # by column; each gives a mask
_LABELS = {values_of(name) for name in CONTRACT}
_ALL_DAYS = -(2**31), 2**31 - 1


def contract_rows(
    selection: Selection, query: StoredQuery, expiries: tuple[int, int] | None, tests: Tests
) -> pl.DataFrame:
    """The rows that expire from one day to another and pass the tests."""
    if not (expiries or tests):
        return query.read()
    state, cache, shown = selection.state, selection.cache, query.projection
    table, days = state.table(OPTIONS.table), expiries or _ALL_DAYS
    segments, parts, size = Segments(table, cache), [], 0
    for low, high, symbols in selection.limits(OPTIONS):
        keys, wanted = state.instruments.keys(symbols), Roster.of(state.instruments).wanted(symbols)
        files = {file for file in table.overlapping(low, high, keys) if may_expire(file, *days)}
        for segment in segments.within(low, high):
            if not (unread := [file for file in segment.files if file in files]):
                continue
            span, found = (max(low, segment.low), min(high, segment.high)), []
            name = segment.names[BY_CONTRACT]
            entry = cache.load(name) if cache.capacity else None
            if entry and (added := segment.lacking(BY_CONTRACT, entry)) is not None:
                try:
                    found += _from_copy(SymbolCopy(name, entry), wanted, span, days, tests, shown)
                    unread = [file for file in added if file in files]
                except DamagedError:
                    cache.discard(name)
            if unread:
                scan = table.scan(*span, keys, files=unread)
                rows = table.collect(scan.filter(pl.col("expiry").to_physical().is_between(*days)))
                for column, test in tests.items():
                    rows = rows[as_rows(np.flatnonzero(test(rows[column])))]
                found.append(shown.of(state.instruments.show_tickers(rows)))
            parts += found
            size += sum(map(frame_bytes, found))
            require_memory(size, "these rows", "narrow the span")
    rows = reduce(pl.DataFrame.vstack, parts, shown.no_rows).rechunk()
    is_in_order = (np.diff(stamps(rows)) > 0).all()
    return rows if is_in_order else rows.sort("time", "symbol", *CONTRACT, maintain_order=True)


def _from_copy(
    copy: SymbolCopy,
    wanted: Wanted,
    span: tuple[int, int],
    days: tuple[int, int],
    tests: Tests,
    shown: Projection,
) -> list[pl.DataFrame]:
    """The contracts are chosen in the copy's short list of them, and only their rows are read."""

    def picked(array: str, places: Integers) -> Array:
        """An array's values at ascending places."""
        edges = np.flatnonzero(np.diff(places, prepend=-2, append=-2) != 1)
        return copy.gather(places[edges[:-1]], places[edges[1:] - 1] + 1, array)

    codes, held = copy.find(wanted)
    order = codes.argsort()
    starts, stops = copy.starts[codes[order]], copy.starts[codes[order] + 1]
    contracts = expand_ranges(starts, stops).astype(np.intp)
    owners = held[order].astype(np.uint32).repeat(stops - starts)
    is_due: Tests = {"expiry": lambda column: _within(column.to_physical().to_numpy(), *days)}
    for name, test in (is_due | tests).items():
        if not len(contracts):
            return []
        values = picked(values_of(name), contracts)
        passed = test(copy.packing(name).unpack(values, name, CONTRACT[name]))
        contracts, owners = contracts[passed], owners[passed]
    if not len(contracts):
        return []
    starts, stops = (picked(ROWS, contracts + after).astype(np.intp) for after in (0, 1))
    times = copy.clock.integers(copy.gather(starts, stops, TIME))
    kept = np.flatnonzero(_within(times, span[0], span[1] - 1))
    contract_of = np.arange(len(contracts)).repeat(stops - starts)[kept]

    def pick(array: str) -> Array:
        if array in _LABELS:
            return picked(array, contracts)[contract_of]
        return copy.gather(starts, stops, array)[kept]

    return [copy.unpack(pick, wanted, owners[contract_of], shown)] if len(kept) else []


def _within(numbers: Integers, first: int, last: int) -> Array:
    return (numbers >= first) & (numbers <= last)


def chain(selection: Selection, symbol: str, at: Bound | None) -> pl.DataFrame:
    """Each live contract's last row of the trading day, up to `at` or else the newest row."""
    state = selection.state
    key = state.instruments.key_of[symbol]
    name = state.instruments.calendar_of.get(key)
    calendar = get_calendar(name) if name else None
    if at is None:
        now = extent.last if (extent := state.extent(OPTIONS, key)) else 0
    else:
        now = min(max(at.instant(calendar, last=True), EARLIEST + 2 * DAY_NS), LATEST - 2 * DAY_NS)
    day = calendar.day_of(now) if calendar else now // DAY_NS
    start = Bound(day).instant(calendar)
    own = selection._replace(symbols=[symbol], span=Span())
    rows = StoredQuery(own, OPTIONS).read(start, now + 1)
    times = stamps(rows)
    if len(rows) and (times[0] != times[-1] or any(name in rows for name in EVENT_MARKS)):
        rows = rows.filter(pl.struct(*CONTRACT).is_last_distinct()).sort(*CONTRACT)
    if (expired := rows["expiry"].to_physical().to_numpy() < day).any():
        rows = rows[as_rows(np.flatnonzero(~expired))]
    if UNDERLYING in rows and not rows[UNDERLYING].has_nulls():
        return rows
    # Rows that had only a date are stamped in their day's last microsecond, after all its bars.
    is_over = now >= stamps_of_days(np.array([day]), calendar)[0] and not (at and at.clock)
    until = LATEST if is_over else now
    price = _as_traded(own, key, day, until) if len(rows) else None
    prices = pl.Series(UNDERLYING, [price], pl.Float64).new_from_index(0, len(rows))
    if UNDERLYING in rows:
        return rows.with_columns(rows[UNDERLYING].fill_null(prices))
    return rows.hstack([prices])


def _as_traded(selection: Selection, key: str, day: int, until: int) -> float | None:
    """The underlying's last close of that day that was known by `until`, in that day's shares."""
    state, found = selection.state, list[tuple[bool, int, float]]()
    selection = selection._replace(span=Span(Bound(day), Bound(day)))
    for shape in state.traded_shapes:
        bases = state.series(shape).filter(instrument=key)["basis"].to_list()
        length = shape.interval
        # Dividends cannot be taken out again exactly, and a week's close is not a day's.
        if bases in ([], ["all"]) or not length or not (length.intraday or length == DAY):
            continue
        bars = StoredQuery(selection, shape, ["close"]).read().drop_nulls()
        ends = known_at(state, bars, length).to_physical()
        if ended := int((ends <= until).sum()):
            close = bars["close"][ended - 1]
            if bases == ["splits"]:
                close *= _later_splits(selection, shape, key, day_from_number(day))
            found.append((shape.dated and until == LATEST, ends[ended - 1], close))
    return max(found)[-1] if found else None


def _later_splits(selection: Selection, shape: Shape, key: str, day: date) -> float:
    """What a series that is stored adjusted for splits has been divided by, on that day."""
    last = adjusted_days(selection.state, shape).get(key, LATEST)
    splits = selection.state.frame("actions").filter(
        pl.col("ex_date") > day,
        pl.col("ex_date").to_physical() <= last,
        instrument=key,
        kind="split",
    )
    return float(splits["amount"].product())
