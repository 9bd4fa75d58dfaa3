"""The rows of chosen option contracts, from the copies by contract or else from Parquet."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from tickloft.kernels.columns import as_rows
from tickloft.kernels.order import Integers, expand_ranges, stamps
from tickloft.kernels.packing import Array, Counts, Packing
from tickloft.market.schema import CONTRACT, OPTIONS
from tickloft.read.cache.symbol_copy import SymbolCopy
from tickloft.read.scan.memory import require_memory
from tickloft.read.scan.projection import Projection
from tickloft.read.scan.wanted import Roster, Wanted
from tickloft.read.selection import Selection, StoredQuery
from tickloft.store.cache.blocks import DamagedError
from tickloft.store.cache.making import ROWS, TIME, values_of
from tickloft.store.cache.segments import BY_CONTRACT, Segments
from tickloft.store.tables import may_expire

Tests = dict[str, Callable[[pl.Series], Array]]  # by column; each gives a mask
_PLAIN = Counts((0, 1))  # integers as they are
_ALL_DAYS = -(2**31), 2**31 - 1


def contract_rows(
    selection: Selection, query: StoredQuery, expiries: tuple[int, int] | None, tests: Tests
) -> pl.DataFrame:
    """The rows that expire from one day to another and pass the tests."""
    if not (expiries or tests):
        return query.read()
    state, cache, shown = selection.state, selection.cache, query.projection
    table, days = state.table(OPTIONS.table), expiries or _ALL_DAYS
    segments, parts, count = Segments(table, cache), [], 0
    for low, high, symbols in selection.limits(OPTIONS):
        keys, wanted = state.instruments.keys(symbols), Roster.of(state.instruments).wanted(symbols)
        files = {file for file in table.overlapping(low, high, keys) if may_expire(file, *days)}
        low = max(low, min((file.first for file in files), default=high))
        high = min(high, max((file.last + 1 for file in files), default=low))
        packed: list[_Packed] = []
        for segment in segments.within(low, high):
            unread = [file for file in segment.files if file in files]
            span, name = (
                (max(low, segment.low), min(high, segment.high)),
                segment.names[BY_CONTRACT],
            )
            entry = cache.load(name) if unread and cache.capacity else None
            if entry and (added := segment.lacking(BY_CONTRACT, entry)) is not None:
                try:
                    if found := _from_copy(
                        SymbolCopy(name, entry), wanted, span, days, tests, shown
                    ):
                        packed.append(found)
                        count += len(found.owners)
                    unread = [file for file in added if file in files]
                except DamagedError:
                    cache.discard(name)
            if unread:
                scan = table.scan(*span, keys, files=unread)
                rows = table.collect(scan.filter(pl.col("expiry").to_physical().is_between(*days)))
                parts.append(shown.of(state.instruments.show_tickers(_passing(rows, tests))))
                count += len(parts[-1])
            require_memory(16 * len(shown.columns) * count, "these rows", "narrow the span")
        if packed:
            parts.append(_passing(_unpacked(packed, wanted, shown), tests))
    if not parts:
        return shown.no_rows.clone()
    rows = pl.concat(parts) if parts[1:] else parts[0]
    is_in_order = (np.diff(stamps(rows)) > 0).all()
    return rows if is_in_order else rows.sort("time", "symbol", *CONTRACT, maintain_order=True)


def _passing(rows: pl.DataFrame, tests: Tests) -> pl.DataFrame:
    for name, test in tests.items():
        if not (passed := test(rows[name])).all():
            rows = rows[as_rows(np.flatnonzero(passed))]
    return rows


class _Packed(NamedTuple):
    """Some rows of a copy. A column in which the copy has only nulls is left out."""

    owners: Integers  # each row's position among the wanted symbols
    columns: dict[str, tuple[Packing, Array]]


def _from_copy(
    copy: SymbolCopy,
    wanted: Wanted,
    span: tuple[int, int],
    days: tuple[int, int],
    tests: Tests,
    shown: Projection,
) -> _Packed | None:
    """The rows of the expiries and strikes asked for, found in the copy's list of contracts."""
    codes, held = copy.find(wanted)
    firsts, ends = copy.starts[codes], copy.starts[codes + 1]

    def listed(name: str) -> Array:
        return copy.gather(firsts, ends, values_of(name))

    expiries = cast(Counts, copy.packing("expiry")).integers(listed("expiry"))
    chosen = np.flatnonzero((expiries >= days[0]) & (expiries <= days[1]))
    if "strike" in tests and len(chosen):
        strikes = copy.packing("strike").unpack(listed("strike")[chosen], "", pl.Float64())
        chosen = chosen[tests["strike"](strikes)]
    if not len(chosen):
        return None
    contracts = expand_ranges(firsts, ends)[chosen].astype(np.intp)
    starts, stops = (
        copy.gather(at, at + 1, ROWS).astype(np.intp) for at in (contracts, contracts + 1)
    )
    times = copy.clock.integers(copy.gather(starts, stops, TIME))
    kept = np.flatnonzero((times >= span[0]) & (times < span[1]))
    places = chosen.repeat(stops - starts)[kept]
    columns: dict[str, tuple[Packing, Array]] = {"time": (_PLAIN, times[kept])}
    columns["expiry"] = _PLAIN, expiries[places]
    for name in (copy.columns.keys() - columns.keys()) & {name for name, _, _ in shown.columns}:
        if name in CONTRACT:
            columns[name] = copy.packing(name), listed(name)[places]
        else:
            columns[name] = copy.packing(name), copy.gather(starts, stops, values_of(name))[kept]
    return _Packed(held.repeat(ends - firsts)[places], columns)


def _unpacked(parts: list[_Packed], wanted: Wanted, shown: Projection) -> pl.DataFrame:
    """Making a column costs more than filling it, so parts that are packed alike are joined."""

    def column(stored: str, name: str, dtype: pl.DataType) -> pl.Series:
        def packed_as(part: _Packed) -> object:
            packing = part.columns[stored][0] if stored in part.columns else None
            return packing and (type(packing), packing.settings, packing.extra.tobytes())

        pieces: list[pl.Series] = []
        for kind, group in groupby(parts, packed_as):
            if kind:
                packings, values = zip(*(part.columns[stored] for part in group), strict=True)
                pieces.append(packings[0].unpack(np.concatenate(values), name, dtype))
            else:
                count = sum(len(part.owners) for part in group)
                pieces.append(pl.Series(name, [None], dtype).new_from_index(0, count))
        return pl.concat(pieces) if pieces[1:] else pieces[0]

    symbols = wanted.names_at(np.concatenate([part.owners for part in parts]))
    return pl.DataFrame([symbols if one[0] == "symbol" else column(*one) for one in shown.columns])
