"""Following a vendor's listings, so that each history stays with its company."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

import polars as pl

from tickloft.curate import identity
from tickloft.errors import TickloftError, UsageError
from tickloft.market.schema import BAR_VALUES
from tickloft.sources.vendors import asking
from tickloft.sources.vendors.base import Request, Vendor
from tickloft.sources.vendors.refusals import (
    NotListedError,
    OutsidePlanError,
    StoppedError,
    VendorError,
)
from tickloft.sync.plan.clock import ONE_DAY
from tickloft.sync.plan.coverage import FAILED
from tickloft.sync.plan.holdings import DAILY, Holdings
from tickloft.sync.plan.planning import RECHECK_AFTER, Target
from tickloft.sync.plan.settings import Job
from tickloft.sync.storing import Storer

_LAST_BARS = timedelta(30)
_OVERRUN = timedelta(7)  # a vendor may serve an old ticker a little past its change


def chosen(job: Job, listings: pl.DataFrame) -> pl.DataFrame:
    """The listings in a job's universe."""
    assert job.universe
    filters = job.universe.exchanges, job.universe.types, job.universe.currencies
    keep = pl.repeat(True, len(listings), eager=True)
    for column, wanted in zip(("exchange", "type", "currency"), filters, strict=True):
        values = listings[column].str.to_lowercase()
        if unknown := [name for name in wanted if name.lower() not in values]:
            known = ", ".join(listings[column].drop_nulls().unique().sort())
            raise UsageError(f"the ticker list has no {column} {unknown[0]!r}; it has {known}")
        if wanted:
            keep &= values.is_in([name.lower() for name in wanted])
    listings = listings.filter(keep)
    return listings.with_columns(calendar=pl.lit(job.calendar)) if job.calendar else listings


def follows_changes(job: Job, vendor: type[Vendor], standing: bool) -> bool:
    """Whether to follow renames and delistings. A `standing` job is one that a bare sync runs."""
    unasked = (standing or vendor.announces_changes) and bool(job.shapes)
    return "changes" in job.data or (unasked and vendor.provides("renames"))


def _is_history_of(ours: pl.DataFrame, theirs: pl.DataFrame) -> bool:
    """Whether stored bars are proved to be part of another ticker's history.

    That history must have every one of them, equal in all prices and the volume. The last few are
    left out, as a vendor may have revised them. Days without trades prove nothing, nor does a price
    that never moves.
    """
    settled = ours.filter(pl.col("volume") > 0, ~pl.col("fixed")).head(-RECHECK_AFTER)
    lacking = settled.join(theirs, ["time", *BAR_VALUES], "anti", nulls_equal=True)
    return settled["close"].n_unique() > 1 and lacking.is_empty()


@dataclass
class Changes:
    """Applies the renames, reused tickers and delistings that a vendor shows for one job."""

    job: Job
    vendor: Vendor
    storer: Storer
    standing: bool

    def before_fetching(self) -> pl.DataFrame | None:
        """Apply renames and reuses of tickers. Gives the listings of a job with a universe."""
        held = Holdings(self.storer.store)
        if self.job.universe:
            return self._follow_list(held)
        if follows_changes(self.job, type(self.vendor), self.standing):
            self._announced("renames", lambda: self._follow_renames(held))
        elif self.vendor.provides("universe"):
            failing = self._failing(held)
            for symbol in self.job.symbols:
                if held.current(symbol) not in held.key_of:
                    self._find_former_ticker(symbol, failing)
        return None

    def after_fetching(self, targets: Sequence[Target]) -> None:
        follows = follows_changes(self.job, type(self.vendor), self.standing)
        if follows and self.vendor.provides("delistings"):
            self._announced("delistings", lambda: self._follow_delistings(targets))

    def _announced(self, what: str, follow: Callable[[], None]) -> None:
        try:
            follow()
        except StoppedError:
            raise
        except VendorError as error:
            if isinstance(error, OutsidePlanError) and "changes" not in self.job.data:
                self.storer.outcome.note(f"{what} are outside the plan, and are not followed")
            else:
                self.storer.outcome.fail(what, error)

    def _follow_renames(self, held: Holdings) -> None:
        """Apply the vendor's renames, each only if the stored bars end about when it happened."""
        mine = {*self.job.symbols, *map(held.current, self.job.symbols)}
        if not held.key_of:  # there is nothing to rename
            return
        renames = asking.call(self.vendor, self.vendor.renames, sorted(mine))
        traded = held.traded(
            renames["old"].filter(renames["old"].is_in(mine) | renames["new"].is_in(mine))
        )
        today = self.storer.outcome.started.date()
        for on, old, new in renames.filter(pl.col("date") <= today).rows():
            first, last = traded.get(old, (on, on))
            if old != new and first < on and last < on + _OVERRUN and self._rename(old, new, on):
                traded[new] = traded.pop(old)

    def _follow_delistings(self, targets: Sequence[Target]) -> None:
        """A delisting counts only if the bars agree, since a ticker may have been reused."""
        held = Holdings(self.storer.store)
        traded = held.traded(target.symbol for target in targets if not target.delisted)
        end = self.job.end or date.max
        due = {t.symbol: t.back(min(t.horizon.settled, end)) for t in targets}
        quiet = {symbol: last for symbol, (_, last) in traded.items() if last < due[symbol]}
        if not quiet:
            return
        today = self.storer.outcome.started.date()
        ended = asking.call(self.vendor, self.vendor.delistings, list(quiet), min(quiet.values()))
        found = ended.sort("delisted", descending=True).rows()
        ends = {
            symbol: on for symbol, on in found if symbol in quiet and quiet[symbol] <= on <= today
        }
        if ends:
            with self.storer.writing() as writer:
                rows = pl.DataFrame({"symbol": list(ends), "delisted": list(ends.values())})
                self.storer.describe(writer, rows)

    def _follow_list(self, held: Holdings) -> pl.DataFrame:
        """Apply what the vendor's ticker list shows, and give the listings that the job takes."""
        everything = asking.call(self.vendor, self.vendor.universe)
        listings = chosen(self.job, everything)
        ends = dict(everything.select("symbol", "last").iter_rows())
        by_start: dict[date | None, list[str]] = {}
        for symbol, (listed, _) in held.listings.items():
            by_start.setdefault(listed, []).append(symbol)
        for symbol, listed, last in listings.select("symbol", "listed", "last").iter_rows():
            if held.listings.get(symbol, (None,))[0] != listed and listed in by_start:
                ended = [old for old in by_start[listed] if ends.get(old, date.min) < last]
                try:
                    self._find_former_ticker(symbol, ended)
                except StoppedError:
                    raise
                except VendorError as error:
                    # Skip it for now. If it was renamed, its history would be stored twice.
                    self.storer.outcome.fail(symbol, error)
                    listings = listings.filter(listings["symbol"] != symbol)
        held = Holdings(self.storer.store)
        # The list may still show a renamed company's old ticker. Skip it, or it is stored twice.
        former = held.state.instruments.former.join(listings, "symbol")
        moved = former.filter(pl.col("listed") <= pl.col("until"))["symbol"]
        listings = listings.filter(
            ~pl.col("symbol").is_in([s for s in moved if s not in held.key_of])
        )
        with self.storer.writing() as writer:
            for symbol, last in self._reused(held, listings).items():
                writer.note(*identity.retire(writer.pending, symbol, last))
            self.storer.describe(writer, listings.drop("last"))
            # A ticker that was taken for delisted during a long halt may trade again.
            stored = writer.pending.state.frame("instruments")
            live = stored["symbol"].is_in(
                listings.filter(pl.col("delisted").is_null())["symbol"].implode()
            )
            writer.pending.put("instruments", stored.with_columns(pl.when(~live).then("delisted")))
        return listings

    def _reused(self, held: Holdings, listings: pl.DataFrame) -> dict[str, date]:
        """Tickers whose listing starts after their stored bars end, with the last stored day."""
        later = {
            symbol: listed
            for symbol, listed in listings.select("symbol", "listed").iter_rows()
            if any(day and day < listed for day in held.listings.get(symbol, ()))
        }
        ends = {symbol: last for symbol, (_, last) in held.traded(later).items()}
        return {symbol: last for symbol, last in ends.items() if last < later[symbol]}

    def _failing(self, held: Holdings) -> list[str]:
        """The symbols whose latest request for daily bars failed."""
        return [
            symbol
            for symbol, key in held.key_of.items()
            if (marks := held.marks(key, DAILY.table)) and marks[-1].state == FAILED
        ]

    def _find_former_ticker(self, new: str, candidates: list[str]) -> None:
        """Rename the candidate, if any, whose last bars are part of this ticker's history."""
        if not candidates:
            return
        held = Holdings(self.storer.store)
        lasts = {old: last for old, (_, last) in held.traded(candidates).items()}
        if not lasts:
            return
        probe = Target.of(new, None, self.vendor.calendar(new), self.storer.outcome.started)
        days = min(lasts.values()) - _LAST_BARS, max(lasts.values())
        request = Request.of(new, DAILY, *days, probe.calendar)
        try:
            theirs = asking.all_pages(self.vendor, request, probe.calendar).rows
        except NotListedError:
            return
        found = []
        for old, last in lasts.items():
            target = replace(probe, symbol=old, instrument=held.key_of[old])
            if _is_history_of(held.bars(target, DAILY, last - _LAST_BARS, last), theirs):
                found.append(old)
        if len(found) > 1:
            both = f"its history has the bars of both {found[0]} and {found[1]}"
            self.storer.outcome.fail(new, f"{both}; `rename` the one that became it", lasting=True)
        elif found:
            self._rename(found[0], new, lasts[found[0]] + ONE_DAY)

    def _rename(self, old: str, new: str, on: date) -> bool:
        try:
            with self.storer.writing() as writer:
                writer.note(*identity.rename(writer.pending, old, new, on))
                writer.note(f"{old} became {new} on {on}")
        except TickloftError as error:
            self.storer.outcome.fail(old, error)
            return False
        return True
