"""What `replace` does: once, for all the inputs of an import together."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import polars as pl

from tickloft.errors import ConflictError
from tickloft.market.intervals import DAY_NS
from tickloft.market.schema import ORIGIN, WRITE, Origin, Shape
from tickloft.sources.feed import SOURCE
from tickloft.store.state import State
from tickloft.store.transaction import Transaction
from tickloft.write.adjusted.dividend_units import keep_dividend_yields
from tickloft.write.batch import Batch
from tickloft.write.identity.checks import Labels
from tickloft.write.options import WriteOptions
from tickloft.write.rows.spool import SortedRows
from tickloft.write.staging import DAYS, Write
from tickloft.write.unit import Unit

_SHOWN = 10
_ENDINGS = re.compile(r"(\.(csv|tsv|txt|json|parquet|xlsx?|gz|zip|bz2|xz|zst))+$", re.IGNORECASE)


class Replacement:
    """Bars replace whole series. Ticks replace the stretches of time that the inputs cover."""

    def __init__(
        self, pending: Transaction, batches: Sequence[Batch], failed: Collection[str]
    ) -> None:
        self._pending, self._before = pending, pending.state
        self._cleared: set[Shape] = set()
        self._replaced: dict[Shape, set[str]] = {}
        self._fixes: dict[Shape, pl.DataFrame] = {}
        spans: dict[Shape, list[pl.DataFrame]] = {}
        again = [pl.DataFrame(schema={"symbol": pl.String, "ex_date": pl.Date})]
        for batch in (batch for batch in batches if not batch.built):
            sources = batch.sources(failed)
            spans.setdefault(batch.shape, []).append(batch.spans(sources))
            if (actions := batch.actions(sources)) is not None:
                again.append(actions.select("symbol", "ex_date"))
        self._spans = {shape: pl.concat(frames) for shape, frames in spans.items()}
        for shape, frame in self._spans.items():
            if shape.interval and len(frame):
                self._forget(shape, frame["symbol"].unique().sort().to_list(), pl.concat(again))

    def clearings(self) -> Iterator[Unit]:
        """Units that empty the stretches of ticks which several inputs share.

        If each input replaced its own span in turn, it would erase the ticks of those before it.
        """
        for shape, spans in self._spans.items():
            if not shape.interval and len(joined := _joined_by_day(spans)) < len(spans):
                self._cleared.add(shape)
                names = ["the ticks left by a replace"]
                write = Write(names, self._pending.write_ids(names), WriteOptions(replace=True))
                stored = self._before.series(shape)
                joined = joined.filter(pl.col("symbol").is_in(stored["instrument"].implode()))
                sampled = self._sampled(shape)
                for (samples,), part in joined.group_by(pl.col("symbol").is_in(sampled)):
                    rows = SortedRows(
                        pl.DataFrame(schema={**shape.schema, SOURCE: pl.UInt32}), part
                    )
                    yield Unit(shape, write, Labels(), part, rows, makes_bars=not samples)

    def plan(self, unit: Unit, batch: Batch) -> Unit:
        """The unit, set to replace only what no earlier unit has replaced."""
        if not unit.shape.interval:
            return replace(unit, cleared=unit.shape in self._cleared)
        if batch.built:
            return unit
        done = self._replaced.get(unit.shape, ())
        return replace(unit, replacing=sorted(set(unit.spans["symbol"]).difference(done)))

    def stored(self, unit: Unit) -> None:
        """Take note of a unit that was stored, so that later ones add to its series."""
        self._replaced.setdefault(unit.shape, set()).update(unit.replacing)
        if unit.shape == DAYS and unit.labels.basis == "splits":
            keys = sorted(self._replaced[DAYS].intersection(unit.spans["symbol"]))
            self._pending.state = keep_dividend_yields(self._before, self._pending.state, keys)

    def notes(self) -> list[str]:
        """Tell which fixes and actions were dropped along with the old rows."""
        state, notes = self._pending.state, []
        for shape, fixes in self._fixes.items():
            table = state.table(shape.table)
            kept = table.scan(keys=sorted(set(fixes["symbol"]))).filter(_FIXED)
            lost = fixes.join(table.collect(kept.select(fixes.columns)), fixes.columns, "anti")
            if len(lost):
                notes.append(
                    f"`replace=True` dropped your fixes of {shape.interval} bars: "
                    f"{self._listed(lost)}. Version {self._before.version.number} has them."
                )
        key = ["instrument", "ex_date", "kind"]
        gone = self._before.frame("actions").join(state.frame("actions"), key, "anti")
        if len(gone):
            notes.append(
                "`replace=True` dropped the actions that came with the old rows and not with the "
                f"new: {self._listed(gone.select(symbol='instrument', time='ex_date').unique())}."
            )
        return notes

    def _listed(self, rows: pl.DataFrame) -> str:
        rows = self._before.instruments.show_tickers(rows).sort("symbol", "time")
        more = f" and {len(rows) - _SHOWN:,} more" if len(rows) > _SHOWN else ""
        shown = rows.head(_SHOWN).select("symbol", "time").rows()
        return ", ".join(f"{symbol} {time}" for symbol, time in shown) + more

    def _forget(self, shape: Shape, keys: list[str], again: pl.DataFrame) -> None:
        """Note the series' fixes, and drop its actions but for those on days that come `again`."""
        table = self._before.table(shape.table)
        if not table.overlapping(keys=keys):
            return
        rows = table.scan(keys=keys)
        if len(fixes := table.collect(rows.filter(_FIXED).select("symbol", "time"))):
            self._fixes[shape] = fixes
        actions = self._pending.state.frame("actions")
        theirs = pl.col("instrument").is_in(keys) & ~pl.col("fixed").fill_null(False)
        if actions.filter(theirs).is_empty():
            return
        # Stores of format 1 show where an action came from only by the write that made it.
        writes = table.collect(rows.select(pl.col(WRITE).unique()))[WRITE]
        came = pl.col(WRITE).is_in(writes.implode()) & pl.col("source").is_null()
        came |= pl.col("came_with").eq_missing(shape.table)
        returns = pl.struct(symbol="instrument", ex_date="ex_date").is_in(
            again.to_struct().implode()
        )
        self._pending.put("actions", actions.filter(~(theirs & came & ~returns).fill_null(False)))

    def _sampled(self, shape: Shape) -> list[str]:
        from tickloft.sources.boursorama import VENDOR

        return self._before.series(shape).filter(vendor=VENDOR)["instrument"].to_list()


_FIXED = pl.col(ORIGIN) == Origin.FIXED


def _joined_by_day(spans: pl.DataFrame) -> pl.DataFrame:
    """One span for each run of a symbol's spans that overlap or share a day."""
    reach = pl.col("last").cum_max().shift().over("symbol")
    apart = (pl.col("first") // DAY_NS > reach // DAY_NS).fill_null(True)
    return (
        spans.sort("symbol", "first")
        .group_by("symbol", run=apart.cum_sum())
        .agg(pl.min("first"), pl.max("last"))
        .select(pl.lit(0, pl.UInt32).alias(SOURCE), "symbol", "first", "last")
    )


def held_back(
    state: State, batches: Sequence[Batch], failed: Collection[str], unread: Collection[str]
) -> dict[str, Exception]:
    """The inputs that would replace a stored series without the rows of an input that failed."""
    series_of: dict[str, set[tuple[str, str]]] = {}
    for batch in batches:
        for source, key in batch.spans(batch.sources(unread)).select(SOURCE, "symbol").rows():
            series_of.setdefault(batch.names[source], set()).add((batch.shape.table, key))
    stored = set(state.frame("series").select("stored_in", "instrument").rows())
    wanted = stored.intersection(series for all_ in series_of.values() for series in all_)
    blocked = {series: name for name in failed for series in series_of.get(name, ())}
    by_name = _named_by_symbol(state, series_of) if unread else None
    for name in unread:
        keys = {key for part in _parts(name) for key in by_name.get(part, ())} if by_name else ()
        blocked |= {series: name for series in wanted if not keys or series[1] in keys}
    held: dict[str, Exception] = {}
    waiting = {name: series & wanted for name, series in series_of.items() if name not in failed}
    # An input is stored whole or not at all, so one that is held back blocks its other series.
    while hit := [
        name for name, series in waiting.items() if not series.isdisjoint(blocked.keys())
    ]:
        for name in hit:
            culprit = blocked[min(waiting[name] & blocked.keys())]
            held[name] = ConflictError(
                f"{name}: not stored, since `replace=True` would lose the rows of {culprit}, "
                "which failed; mend that or leave it out, and import again"
            )
            blocked |= {series: culprit for series in waiting.pop(name) if series not in blocked}
    return held


def _named_by_symbol(
    state: State, series_of: dict[str, set[tuple[str, str]]]
) -> dict[tuple[str, ...], set[str]] | None:
    """Keys by their tickers' words, if each readable file holds just the symbol in its name.

    Only then can the name of a file that cannot be read tell whose rows it holds.
    """
    instruments, keys_of = state.instruments, dict[tuple[str, ...], set[str]]()
    given = {key for series in series_of.values() for _, key in series}
    for ticker, key in (
        *instruments.key_of.items(),
        *instruments.former.select("symbol", "instrument").rows(),
        *((instruments.symbol_of(key), key) for key in given),
    ):
        keys_of.setdefault(_words(ticker), set()).add(key)
    for name, series in series_of.items():
        named = {key for part in _parts(name) for key in keys_of.get(part, ())}
        if not {key for _, key in series} <= named:
            return None
    return keys_of


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", text.upper()))


def _parts(name: str) -> list[tuple[str, ...]]:
    """Every run of words in a file's name."""
    words = _words(_ENDINGS.sub("", re.split(r"[/\\:]", name)[-1]))
    return [words[start:stop] for stop in range(len(words) + 1) for start in range(stop)]
