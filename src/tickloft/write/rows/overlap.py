"""Matching incoming ticks or quotes against stored ones, by their ids or else by their values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from tickloft.sources.feed import SOURCE
from tickloft.write.options import WriteOptions
from tickloft.write.rows.trade_ids import HAS_ID, ID, TRADE, VENUE, identified, without_foreign_ids
from tickloft.write.staging import ROW_KEY, STAMP

TOTAL = "running_volume"
_NTH = "_nth"
_BARE_ID = "id"  # it may number the trades, or only an input's rows
_POSITION = "_position"  # of an incoming row. A stored row has that of the one that it is.
_PAIRED = pl.col(_POSITION).is_not_null()
_ANY = pl.lit(True)


class Merge(NamedTuple):
    """All rows of a stamp stay in one file, so a stamp that gains a row is rewritten whole."""

    written: pl.DataFrame  # sorted by (symbol, time)
    dropped: pl.DataFrame  # stored rows, located
    added: int
    # By SOURCE and symbol, the first stamp with a row that only the `new` side has, with one that
    # only the `old` side has, and with one of either that has no id (`unnamed`).
    evidence: pl.DataFrame | None = None
    # SOURCE, symbol and time of first ticks that may be new, or may repeat the last stored ones.
    doubtful: pl.DataFrame | None = None
    # The same of ticks that equal stored ones in all but a column `id`.
    renumbered: pl.DataFrame | None = None


def keep_both(
    incoming: pl.DataFrame, stored: pl.DataFrame, values: Sequence[str], options: WriteOptions
) -> Merge:
    """Add every incoming row, but for the trades that are stored under their id."""
    incoming, stored = _numbered(incoming, stored)
    fresh = _unpaired(incoming, _paired_by_id(incoming, stored, values, options))
    dropped = stored.join(fresh, on=ROW_KEY, how="semi", maintain_order="left")
    written = pl.concat([dropped, fresh], how="diagonal").sort(ROW_KEY, maintain_order=True)
    return Merge(written, dropped, len(fresh))


def replace_stored(incoming: pl.DataFrame, stored: pl.DataFrame) -> Merge:
    shown = [
        frame.select(sorted(n for n in frame.columns if n[0] != "_" and frame[n].count()))
        for frame in (incoming, stored)
    ]
    if shown[0].equals(shown[1]):
        return Merge(incoming.clear(), stored.clear(), 0)
    return Merge(incoming, stored, len(incoming))


def add_missing(
    incoming: pl.DataFrame,
    stored: pl.DataFrame,
    values: Sequence[str],
    bounds: Callable[[], pl.DataFrame],
    options: WriteOptions,
    *,
    interleaved: bool = False,
    sets_levels: bool = False,
) -> Merge:
    """Add the incoming rows that are not stored, counting identical rows one by one.

    `stored` holds the rows within the incoming spans. `bounds` gives, by SOURCE and symbol, the
    stamps `first`, `last`, `stored_first` and `stored_last`. With `interleaved`, the two sides may
    be parts of one tape, and contradict each other only by differing on a stamp that both have.
    With `sets_levels`, rows are a book's: their order counts, and repeating the last does nothing.
    """
    incoming, stored = _numbered(incoming, stored)
    if all(TOTAL in rows and not rows[TOTAL].has_nulls() for rows in (incoming, stored)):
        # A size that was worked out from running totals depends on where its input began.
        values = [TOTAL if name == "size" else name for name in values]
    numbered = not sets_levels and _BARE_ID in incoming and _BARE_ID in stored
    compared = [*TRADE, *values, *[_BARE_ID] * numbered]
    if incoming.select(compared).equals(stored.select(compared)):
        return Merge(incoming.clear(), stored.clear(), 0)
    stored = _paired_by_id(incoming, stored, values, options).with_columns(_by_id=_PAIRED)
    unknown = _unpaired(incoming, stored)
    unknown = without_foreign_ids(unknown, stored.filter(~_PAIRED), values)
    for sides in ((HAS_ID, ~HAS_ID), (~HAS_ID, _ANY)):
        stored = _paired(unknown, stored, [*ROW_KEY, *values], *sides)
    stamps = (
        pl.concat(
            rows.select(SOURCE, *ROW_KEY, new=pl.lit(new), old=pl.lit(not new), unnamed=~HAS_ID)
            for rows, new in ((_unpaired(unknown, stored), True), (stored.filter(~_PAIRED), False))
        )
        .group_by(SOURCE, *ROW_KEY)
        .agg(pl.col("new", "old", "unnamed").any())
        .join(bounds(), on=[SOURCE, "symbol"])
    )
    new, old = pl.col("new"), pl.col("old")
    goes_on = new | ((pl.col("last") > STAMP) & sets_levels)
    continues = goes_on & old & (pl.col("first") == STAMP) & (pl.col("stored_last") == STAMP)
    continues &= pl.col("unnamed") & (not options.whole_stamps)
    inside_stored = STAMP.is_between("stored_first", "stored_last", "none") & (not interleaved)
    inside_new = STAMP.is_between("first", "last", "none") & (not interleaved)
    # A file may begin or end among the ticks of one stamp, so a side's edges prove nothing.
    only_new, only_old = new & (old | inside_stored), old & (new | inside_new)
    evidence = (
        stamps.filter(~continues.fill_null(False))
        .group_by(SOURCE, "symbol")
        .agg(
            new=pl.col("time").filter(only_new).min(),
            old=pl.col("time").filter(only_old).min(),
            unnamed=pl.col("time").filter((only_new | only_old) & pl.col("unnamed")).min(),
        )
    )
    fresh, doubtful = _unpaired(unknown, stored), None
    if len(continued := stamps.filter(continues).select(ROW_KEY)):
        last, first = (
            rows.join(continued, ROW_KEY, "semi", maintain_order="left")
            for rows in (stored.filter(~pl.col("_by_id")), unknown)
        )
        repeats = pl.col(_POSITION).is_in(list(_leading_repeats(last, first)))
        fresh = pl.concat([fresh.join(continued, ROW_KEY, "anti"), first.filter(~repeats)])
        if options.duplicates == "error" and not sets_levels:
            doubtful = first.filter(repeats).select(SOURCE, *ROW_KEY)
    dropped = stored.join(fresh, on=ROW_KEY, how="semi", maintain_order="left")
    written = _in_source_order(dropped, fresh, stamps.with_columns(_continues=continues))
    renumbered = None
    if numbered and options.duplicates == "error":
        partners = stored.filter(~pl.col("_by_id")).drop_nulls(_BARE_ID).select(_POSITION)
        taken = unknown.drop_nulls(_BARE_ID).join(partners, _POSITION, "semi")
        renumbered = taken.join(stored, [*ROW_KEY, _BARE_ID], "anti")
        renumbered = renumbered.join(fresh, _POSITION, "anti").select(SOURCE, *ROW_KEY)
    return Merge(written, dropped, len(fresh), evidence, doubtful, renumbered)


def _numbered(incoming: pl.DataFrame, stored: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    unpaired = pl.lit(None, pl.get_index_type()).alias(_POSITION)
    return identified(incoming).with_row_index(_POSITION), identified(stored).with_columns(unpaired)


def _unpaired(incoming: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    taken = stored[_POSITION].drop_nulls()
    return incoming.filter(~pl.col(_POSITION).is_in(taken.implode())) if len(taken) else incoming


def _paired_by_id(
    incoming: pl.DataFrame, stored: pl.DataFrame, values: Sequence[str], options: WriteOptions
) -> pl.DataFrame:
    if not (incoming[ID].count() and stored[ID].count()):
        return stored
    stored = _paired(incoming, stored, [*TRADE, *values], HAS_ID, HAS_ID)
    # A tick that names no venue is the trade of any venue that has its id, price and size.
    no_venue = HAS_ID & pl.col(VENUE).is_null()
    for sides in ((no_venue, HAS_ID), (HAS_ID, no_venue)):
        stored = _paired(incoming, stored, [*ROW_KEY, ID, *values], *sides)
    if options.duplicates == "first":
        stored = _paired(incoming, stored, TRADE, HAS_ID, HAS_ID)
    return stored


def _paired(
    incoming: pl.DataFrame, stored: pl.DataFrame, on: list[str], ours: pl.Expr, theirs: pl.Expr
) -> pl.DataFrame:
    """Pair off, one by one, the rows still single that pass their side's test and agree `on`."""
    old = stored.with_row_index("_at").filter(theirs & ~_PAIRED).select("_at", *on)
    new = _unpaired(incoming.filter(ours), stored).select(_POSITION, *on) if len(old) else old
    if new.is_empty():
        return stored
    new, old = (
        rows.with_columns(pl.int_range(pl.len()).over(on).alias(_NTH)) for rows in (new, old)
    )
    pairs = old.join(new, [*on, _NTH], nulls_equal=True).sort("_at")
    return stored.with_columns(stored[_POSITION].clone().scatter(pairs["_at"], pairs[_POSITION]))


def _leading_repeats(stored: pl.DataFrame, incoming: pl.DataFrame) -> Iterator[int]:
    """The positions of each symbol's first incoming ticks, if they equal its last stored ones.

    Only those could be repeats: pages of a download overlap at their ends, in every column.
    """
    both = [n for n in incoming.columns if n[0] != "_" and n in stored and stored[n].count()]
    both = [name for name in both if name not in ROW_KEY and incoming[name].count()]
    ends = stored.select("symbol", "time", *both).rows_by_key("symbol")
    for symbol, rows in incoming.select("symbol", _POSITION, *both).rows_by_key("symbol").items():
        last, first = [row[1:] for row in ends[symbol]], [row[1:] for row in rows]
        sizes = range(min(len(last), len(first)), 0, -1)
        size = next((n for n in sizes if last[-n] == first[0] and last[-n:] == first[:n]), 0)
        yield from (row[0] for row in rows[:size])


def _in_source_order(
    stored: pl.DataFrame, fresh: pl.DataFrame, stamps: pl.DataFrame
) -> pl.DataFrame:
    """The stored and fresh rows of some stamps, in the order that the incoming rows show."""
    shared = stored.group_by(ROW_KEY).agg(_whole=_PAIRED.all(), _shared=pl.min(_POSITION))
    # An input that ends on a stamp which it did not begin on holds that stamp's first ticks.
    leads = (pl.col("first") < STAMP) & (pl.col("last") == STAMP)
    stamps = stamps.select(*ROW_KEY, "_continues", _leads=leads).join(shared, ROW_KEY)
    rows = pl.concat([stored, fresh.with_columns(_fresh=True)], how="diagonal")
    comes_first = (pl.col(_POSITION) < pl.col("_shared")).fill_null(pl.col("_leads"))
    side = pl.when(comes_first & ~pl.col("_continues")).then(-1).otherwise(1)
    return (
        rows.join(stamps, ROW_KEY, "left", maintain_order="left")
        .sort(
            *ROW_KEY,
            pl.when(~pl.col("_whole") & pl.col("_fresh")).then(side).otherwise(0),
            pl.when(pl.col("_whole") | pl.col("_fresh")).then(_POSITION),
            maintain_order=True,
        )
        .select(rows.columns)
    )
