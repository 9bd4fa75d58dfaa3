"""Fetching bars and ticks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

import polars as pl

from tickloft.market.schema import BAR_VALUES, TICKS
from tickloft.sources.vendors.base import Page, Request, Vendor
from tickloft.sources.vendors.refusals import (
    NotListedError,
    OutsidePlanError,
    StoppedError,
    TransientError,
    VendorError,
)
from tickloft.sources.vendors.replies import ACTIONS
from tickloft.sync.clock import EARLIEST, ONE_DAY
from tickloft.sync.coverage import FAILED, FETCHED, OUTSIDE_PLAN, PROVISIONAL, Days, Mark, united
from tickloft.sync.holdings import Holdings
from tickloft.sync.paging import Stretch, days_of, stretches
from tickloft.sync.pieces import Kind, Piece
from tickloft.sync.planning import Need

# Ticks are never asked for twice, so an empty day counts as one only when it is this old.
_TICKS_LATE_SESSIONS = 3
_NO_ACTIONS = pl.DataFrame(schema=ACTIONS)


def failure(vendor: Vendor, name: str, dataset: str, days: Days, error: VendorError) -> Piece:
    state = OUTSIDE_PLAN if isinstance(error, OutsidePlanError) else FAILED
    mark = Mark(*days, vendor.name, state, str(error))
    return Piece(name, dataset, mark=mark, error=str(error))


def mostly_differ(ours: pl.DataFrame, theirs: pl.DataFrame, tolerance: float) -> bool | None:
    """Whether most shared closes differ by more than this share. None if none is shared."""
    shared = ours.join(theirs, "time", suffix="_theirs").drop_nulls(["close", "close_theirs"])
    differs = (shared["close"] - shared["close_theirs"]).abs() > shared["close"].abs() * tolerance
    return 2 * differs.sum() > len(shared) if len(shared) else None


def _restated(stored: pl.DataFrame, times: pl.DataFrame, fresh: pl.DataFrame) -> pl.DataFrame:
    """The stored bars of these times in the vendor's new units, which the bars near them show."""
    ratios = (
        stored.join(times, "time", how="anti")
        .join(fresh, "time", suffix="_fresh")
        .select("time", ratio=pl.col("close_fresh") / pl.col("close"))
        .filter(pl.col("ratio").is_finite(), pl.col("ratio") > 0)
        .sort("time")
        .with_columns(pl.col("ratio").rolling_median(5, min_samples=1, center=True))
    )
    bars = stored.join(times, "time", how="semi").sort("time")
    return (
        bars.join_asof(ratios, on="time", strategy="nearest")
        .with_columns(
            pl.col("open", "high", "low", "close") * pl.col("ratio"),
            pl.col("volume") / pl.col("ratio"),
        )
        .drop_nulls("ratio")
        .drop("ratio")
    )


@dataclass(frozen=True)
class SeriesFetcher:
    vendor: Vendor
    held: Holdings
    open_start: bool = False  # whether the job takes as much history as there is

    def pieces(self, need: Need) -> Iterable[Piece]:
        if self.vendor.offers[need.shape.table].basis == "raw" or not need.fetched:
            return self._fetch(need)
        return self._fetch_adjusted(need)

    def latest(self, needs: Sequence[Need]) -> tuple[list[Piece], list[Need]]:
        """Update many series from one bulk reply. Also gives those it leaves to be fetched."""
        try:
            rows = self.vendor.latest()
        except StoppedError:
            raise
        except VendorError:
            rows = None
        found: dict[tuple[str, date], int] = {}
        if rows is not None:
            keys = zip(rows["symbol"].to_list(), rows["time"].to_list(), strict=True)
            found = {key: index for index, key in enumerate(keys)}
            bars = rows.select("time", *BAR_VALUES)
            events = rows.select(pl.col("time").alias("ex_date"), "split", "dividend")
            eventful = set(
                (rows["split"].is_not_null() | rows["dividend"].is_not_null()).arg_true()
            )
        pieces, left = [], []
        for need in needs:
            target, day = need.target, need.target.horizon.finished
            index = found.get((target.symbol.upper(), day))
            # A ticker that comes back after a silence may be another company's by now.
            before = target.sessions.back(day, 1)
            if index is not None and target.key not in self.held.traded_on(before):
                left.append(need)
                continue
            if index is None:
                # Until the day is settled, a missing row is most likely not published yet.
                left += [need] if target.horizon.settled == day else []
                continue
            pieces.append(
                Piece(
                    target.symbol,
                    need.shape.table,
                    self.kind(need),
                    bars.slice(index, 1),
                    events.slice(index, 1) if index in eventful else _NO_ACTIONS,
                    (day, day),
                    Mark(before + ONE_DAY, day, self.vendor.name, PROVISIONAL),
                )
            )
        return pieces, left

    def kind(self, need: Need) -> Kind:
        conditions = self.vendor.conditions(need.target.symbol) if need.shape == TICKS else None
        basis = self.vendor.offers[need.shape.table].basis
        return Kind(need.shape, basis, need.target.sessions.name, conditions)

    def stretches(self, need: Need, first: date, last: date) -> Iterator[Stretch]:
        """Without any bar that is still under way."""
        target, shape = need.target, need.shape
        if not shape.dated and self.vendor.wall_clock and not target.sessions.zone_known:
            raise VendorError(
                f"{self.vendor.name} stamps its bars with the exchange's clock, and the zone of "
                "this symbol is not known; give its calendar or tz"
            )

        def fetch(first: date, last: date) -> Page:
            page = self.vendor.fetch(
                Request(target.symbol, shape, first, last, target.sessions.zone)
            )
            if shape.dated or not shape.interval or last < target.horizon.settled:
                return page
            length = timedelta(microseconds=shape.interval.nanoseconds // 1000)
            return Page(page.rows.filter(page.rows["time"] <= target.horizon.now - length))

        return stretches(fetch, self.vendor.offers[shape.table].days, target.sessions, first, last)

    def _fetch(self, need: Need) -> Iterator[Piece]:
        target, dataset, kind = need.target, need.shape.table, self.kind(need)
        days = self.vendor.offers[dataset].days
        rows, spans, failed = 0, list(need.spans), False
        while spans:
            first, last = spans.pop()
            try:
                for stretch in self.stretches(need, first, last):
                    page = stretch.page
                    if not rows and need.fetched and need.shape != TICKS:
                        self._require_same_company(need, stretch)
                    whole = None if page.actions is None else (stretch.first, stretch.last)
                    mark = self._mark(need, stretch)
                    yield Piece(target.symbol, dataset, kind, page.rows, page.actions, whole, mark)
                    rows, last = rows + len(page.rows), stretch.first - ONE_DAY
            except StoppedError:
                raise
            except VendorError as error:
                failed = True
                if isinstance(error, TransientError | NotListedError):
                    spans.clear()
                elif days and not isinstance(error, OutsidePlanError):
                    # One reply that is never understood must not bar the way to older days.
                    edge = target.sessions.back(last) - timedelta(days)
                    if edge >= first:
                        spans.append((first, edge))
                        first = edge + ONE_DAY
                piece = failure(self.vendor, target.symbol, dataset, (first, last), error)
                as_far_as_it_goes = isinstance(error, OutsidePlanError) and self.open_start and rows
                yield replace(piece, error=None) if as_far_as_it_goes else piece
        settled = target.horizon.settled
        if not (rows or failed or target.key) and target.sessions.count(need.spans[0][0], settled):
            cause = f"{self.vendor.name} has nothing for it; check its spelling and the dates"
            yield Piece(target.symbol, dataset, error=cause)

    def _mark(self, need: Need, stretch: Stretch) -> Mark | None:
        """A day stays open until the vendor has had time to publish it."""
        settled = need.target.horizon.settled
        if need.shape == TICKS and stretch.page.rows.is_empty():
            settled = need.target.sessions.back(settled, _TICKS_LATE_SESSIONS)
        last = min(stretch.last, settled)
        return (
            Mark(stretch.first, last, self.vendor.name, FETCHED) if stretch.first <= last else None
        )

    def _require_same_company(self, need: Need, stretch: Stretch) -> None:
        """Unless a reply overlaps the stored bars, the vendor must still have the last of them.

        It may have dropped the ticker, which some say with an empty reply, or passed it on.
        """
        target, rows, known = need.target, stretch.page.rows, need.fetched[-1]
        if stretch.last < known.last:
            return
        if len(rows) and days_of(rows.head(1), target.sessions).item() <= known.last:
            return
        since = need.fetched[0].first if len(rows) else stretch.first
        stored = self.held.bars(target, need.shape, since, known.last).tail(1)
        if stored.is_empty():
            return
        day = days_of(stored, target.sessions).item()
        if rows.is_empty() or not any(len(s.page.rows) for s in self.stretches(need, day, day)):
            raise NotListedError(
                f"{self.vendor.name} no longer has its bar of {day}, so the symbol may have been "
                "renamed or delisted, or be another company's now"
            )

    def _fetch_adjusted(self, need: Need) -> Iterator[Piece]:
        """A split restates all of an adjusted series, so all of it is fetched each time."""
        target = need.target
        stored = self.held.bars(target, need.shape, EARLIEST, target.horizon.today)
        held = [(stored["time"][0], stored["time"][-1])] if len(stored) else []
        pieces = list(self._fetch(replace(need, spans=united([*need.spans, *held]))))
        frames = [piece.rows for piece in pieces if piece.rows is not None]
        fresh = pl.concat(frames) if frames else None
        if fresh is None or not mostly_differ(stored, fresh, 0.001):
            yield from pieces
            return
        fixed = _restated(stored, self.held.fixed_times(target, need.shape), fresh)
        fresh = pl.concat([fresh.join(fixed, "time", how="anti"), fixed], how="diagonal")
        if len(stored.join(fresh, "time", how="anti")):
            error = VendorError(
                f"{self.vendor.name} has restated its prices, but not for all the stored days; "
                "delete the series and sync it again"
            )
            yield failure(self.vendor, target.symbol, need.shape.table, need.spans[-1], error)
        else:
            kind = self.kind(need)
            yield Piece(target.symbol, need.shape.table, replace(kind, replace=True), fresh)
            yield Piece(target.symbol, need.shape.table, replace(kind, fix=True), fixed)
            yield from (replace(piece, rows=None) for piece in pieces)
