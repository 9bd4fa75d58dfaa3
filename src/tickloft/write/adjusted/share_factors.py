"""Finds the splits that fall between two inputs whose rows carry a cumulative share factor.

Within an input, a change of the factor is a split. But the vendor counts the factor back from the
day of the download, so a change between two inputs is a split only if the prices prove it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import polars as pl

from tickloft.errors import InputError
from tickloft.market.actions import SMALL_SPLITS
from tickloft.market.calendars import get_calendar
from tickloft.market.schema import INSTRUMENT
from tickloft.sources.feed import SOURCE, Feed
from tickloft.store.state import State
from tickloft.write.adjusted.seam import ONE_DOWNLOAD
from tickloft.write.identity.keys import key_maker
from tickloft.write.options import WriteOptions

_BAR = ["key", "security", "session"]
_EXPLAINED = (0.97, 1.03)  # a return includes dividends, so allow a small difference
_RETURN_ROUNDING = 1e-4
# Whether a row's input has earlier or later rows of its symbol.
_HAS_EARLIER = pl.col("time") > pl.min("time").over(SOURCE, "symbol")
_HAS_LATER = pl.col("time") < pl.max("time").over(SOURCE, "symbol")
_IS_OUTERMOST = ~(_HAS_EARLIER & _HAS_LATER)


class SplitFinder:
    """Remembers the first and last rows of a write's inputs, which may not be stored yet."""

    def __init__(self) -> None:
        self._edges: list[pl.DataFrame] = []

    def watch(
        self, feed: Feed, chunks: Iterable[pl.DataFrame], state: State, options: WriteOptions
    ) -> Iterator[pl.DataFrame]:
        """The feed's chunks. After the last, its actions include the splits at its edges."""
        parts = []
        for chunk in chunks:
            parts.append(chunk.filter(_IS_OUTERMOST))
            yield chunk
        if not parts:
            return
        rows = pl.concat(parts).filter(_IS_OUTERMOST)
        keys = key_maker(state).assign(rows)[INSTRUMENT]
        symbol = pl.col("symbol").cast(pl.String)
        places = rows.select(SOURCE, symbol, has_earlier=_HAS_EARLIER, has_later=_HAS_LATER)
        own = _described(rows.with_columns(key=keys), feed).hstack(places)
        stored = [] if options.replace else _stored_beside(own, feed, state)
        splits = _splits(own, [*self._edges, *stored], feed, append=options.append)
        self._edges.append(own.drop(SOURCE, "symbol"))
        if len(splits):
            known = [] if feed.actions is None else [feed.actions]
            feed.actions = pl.concat([*known, splits], how="diagonal_relaxed")


def _described(rows: pl.DataFrame, feed: Feed) -> pl.DataFrame:
    assert feed.share_columns and feed.calendar
    names = feed.share_columns

    def number(*choices: str) -> pl.Expr:
        given = (pl.col(name).cast(pl.Float64, strict=False) for name in choices if name in rows)
        return pl.coalesce(*given, pl.lit(None, pl.Float64))

    days = rows["time"].to_physical().to_numpy()
    return rows.select(
        "time",
        close=number("close"),
        key=pl.col("key").cast(pl.String),
        security=number(names.security).fill_null(0),
        session=pl.Series(get_calendar(feed.calendar).days.searchsorted(days)),
        factor=number(names.factor),
        change=number(*names.returns),
    )


def _stored_beside(own: pl.DataFrame, feed: Feed, state: State) -> list[pl.DataFrame]:
    """The stored rows within a week of the inputs' first and last days."""
    if feed.shape not in state.shapes:
        return []
    table, days = state.table(feed.shape.table), own["time"].to_physical().unique().to_numpy()
    near = pl.Series([day + step for day in days.tolist() for step in range(-7, 8)]).unique()
    rows = table.scan(int(days.min()) - 7, int(days.max()) + 8, sorted(set(own["key"])))
    found = table.collect(rows.filter(pl.col("time").is_in(near.cast(pl.Date).implode())))
    return [_described(found.with_columns(key=INSTRUMENT), feed).with_columns(stored=True)]


def _splits(
    own: pl.DataFrame, others: list[pl.DataFrame], feed: Feed, *, append: bool
) -> pl.DataFrame:
    rows = pl.concat([own.with_columns(stored=False), *others], how="diagonal")
    rows = rows.filter(pl.col("factor") > 0, pl.col("close") > 0)
    flags = pl.col("has_earlier", "has_later").any().over(_BAR)
    rows = rows.with_columns(flags, pl.col("stored").fill_null(False))
    rows = rows.with_columns(in_store=pl.col("stored").any().over(_BAR))
    rows = rows.unique(_BAR, keep="first", maintain_order=True)
    pairs = rows.join(rows.with_columns(pl.col("session") + 1), _BAR, suffix="_before")
    source, source_before = pl.col(SOURCE), pl.col(f"{SOURCE}_before")
    pairs = pairs.filter(
        pl.coalesce(source, source_before).is_not_null(),
        # Skip pairs within one input or within the store, whose splits are already known.
        ~(pl.col("has_earlier") | pl.col("has_later_before")),
        ~(pl.col("in_store") & pl.col("in_store_before")),
    )

    pairs = pairs.with_columns(
        pl.coalesce(source, source_before),
        pl.coalesce("symbol", "symbol_before"),
        by_factor=pl.col("factor_before") / pl.col("factor"),
        by_price=pl.col("close_before") / pl.col("close") * (1 + pl.col("change").fill_null(0)),
    )
    # The day's return is net of its split, so with the two closes it proves whether there was one.
    # Without it the closes must bear out just one of the two readings.
    by_factor, by_price = pl.col("by_factor"), pl.col("by_price")
    has_return = pl.col("change").is_not_null()

    def fits(split: pl.Expr) -> pl.Expr:
        rest = by_price / split
        return (
            pl.when(has_return)
            .then(rest.is_between(*_EXPLAINED))
            .otherwise(rest.is_between(*SMALL_SPLITS))
        )

    def is_proved(split: pl.Expr, other: pl.Expr) -> pl.Expr:
        is_exact = has_return & ((by_price / split - 1).abs() < _RETURN_ROUNDING)
        return is_exact | (fits(split) & ((split == other) | ~fits(other)))

    is_split, is_none = is_proved(by_factor, pl.lit(1)) | append, is_proved(pl.lit(1), by_factor)
    if len(doubtful := pairs.filter(~(is_split | is_none))):
        row = doubtful.sort("symbol").row(0, named=True)
        raise InputError(
            f"{feed.names[row[SOURCE]]}: {row['symbol']} moves from {row['close_before']:g} to "
            f"{row['close']:g} on {row['time']}, where other rows meet these, and the factors of "
            "two downloads cannot show whether that is a split; overlap the stored rows by one "
            "day",
            choices=[ONE_DOWNLOAD],
        )
    pairs = pairs.filter(is_split).with_columns(split=by_factor.round_sig_figs(6))
    return pairs.filter(pl.col("split") != 1).select(SOURCE, "symbol", "split", ex_date="time")
