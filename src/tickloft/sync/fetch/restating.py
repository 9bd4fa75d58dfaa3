"""Joining a download to a series whose vendor restates its old prices, sometimes days late."""

from __future__ import annotations

from dataclasses import replace
from datetime import date

import polars as pl

from tickloft.market.actions import SMALL_SPLITS
from tickloft.market.calendars import Calendar
from tickloft.market.schema import PRICES, Shape
from tickloft.sources.vendors.base import Vendor
from tickloft.sources.vendors.trading_days import day_of, days_of
from tickloft.sync.fetch.deliveries import Delivery
from tickloft.sync.fetch.mending import mended
from tickloft.sync.plan.clock import ONE_DAY
from tickloft.sync.plan.coverage import Days
from tickloft.sync.plan.holdings import Holdings
from tickloft.sync.plan.planning import Need, lacking

_SHARED_SESSIONS = 3
_LATE_SESSIONS = 20  # by which a vendor may be late with a split
_FLOAT_NOISE = 1e-6  # Yahoo's prices pass through 32-bit floats


def shared_from(held: Holdings, need: Need, vendor: Vendor, stored: Days) -> date:
    """The first stored day to fetch again, so that the download shows any rescaling.

    It must lie before every split that the vendor may still apply. Extra days of daily bars cost no
    extra request. Intraday bars go back only as far as a recent split or jump.
    """
    target, (first, last) = need.target, stored
    earliest = max(target.back(last, _LATE_SESSIONS), first)
    if need.shape.dated:
        # A currency's closes are mended as far back as its intraday bars go.
        finer = _true_closes_in(held, need, vendor)
        since, _ = (finer and held.days(target, finer)) or stored[::-1]
        return max(min(earliest, since), first)
    bars = held.bars(target, need.shape, earliest, last)
    jumped = ~(bars["close"] / bars["close"].shift()).is_between(*SMALL_SPLITS)
    suspect_days = [*days_of(target.calendar, bars.filter(jumped)), *held.splits(target)]
    day = min([last, *(day for day in suspect_days if day > earliest)])
    return max(target.back(day, _SHARED_SESSIONS - 1), first)


def fitted(held: Holdings, need: Need, vendor: Vendor, download: Delivery) -> Delivery:
    """A download of adjusted bars, in the unit and on the basis of the stored ones."""
    assert download.rows is not None
    target, calendar = need.target, need.target.calendar
    first, last = (day_of(calendar, download.rows["time"][at]) for at in (0, -1))
    stored = held.bars(target, need.shape, first, last)
    if vendor.offers[need.shape.table].mixes_units:
        download = mended(held, need, _less_first_actions(need, first, download), stored)
    if finer := _true_closes_in(held, need, vendor):
        bars = held.bars(target, finer, first, last)
        download = _with_true_closes(download, stored, finer, bars, calendar)
    rows, actions, kind = download.rows, download.actions, download.kind
    assert rows is not None and kind
    if (
        (held.series(target.instrument, need.shape).basis, kind.basis) == ("all", "splits")
        and actions is not None
        and set(actions["currency"]) <= {None, download.facts.get("currency")}
    ):
        rows, kind = _with_dividends(rows, actions, calendar), replace(kind, basis="all")
    replaces = download.replaces or _on_another_scale(stored, rows, calendar)
    return replace(download, kind=kind, rows=rows, replaces=replaces)


def _less_first_actions(need: Need, first: date, download: Delivery) -> Delivery:
    """Leave out the first day's actions if they are stored, as no earlier price can test them."""
    target, actions, days = need.target, download.actions, download.action_days
    is_new = lacking(target, (target.back(first - ONE_DAY), first), need.marks)
    if actions is None or days is None or is_new:
        return download
    later = actions.filter(pl.col("ex_date") > first)
    return replace(download, actions=later, action_days=(first + ONE_DAY, days[1]))


def _true_closes_in(held: Holdings, need: Need, vendor: Vendor) -> Shape | None:
    """Yahoo takes a currency's daily close at the open. This is the series with the real ones."""
    is_rate = need.shape.dated and held.fact(need.target.symbol, "type") == "currency"
    if is_rate and vendor.offers[need.shape.table].mixes_units:
        return held.coarsest_intraday(need.target, vendor.name)
    return None


def _with_true_closes(
    download: Delivery, stored: pl.DataFrame, finer: Shape, bars: pl.DataFrame, calendar: Calendar
) -> Delivery:
    """A currency has no closing auction, so a day closes as the intraday bar that ends it does."""
    assert finer.interval and download.rows is not None
    length = pl.duration(nanoseconds=finer.interval.nanoseconds, time_unit="us")
    days, true = days_of(calendar, bars), pl.col("true")
    ends_day = days_of(calendar, bars.select(pl.col("time") + length)) != days
    closes = bars.select(time=days, true="close").filter(ends_day)
    rows = download.rows.join(closes, "time", "left", maintain_order="left")
    if (wrong := rows.filter(true != pl.col("close"))["time"]).is_empty():
        return download
    rows = rows.with_columns(
        high=pl.max_horizontal("high", true),
        low=pl.min_horizontal("low", true),
        close=pl.coalesce(true, "close"),
    )
    mend = f"closes from {wrong[0]} to {wrong[-1]} are those of the stored {finer.interval} bars"
    # Many changed closes would look like another instrument's, so the stored days make way.
    changed = rows.join(stored, "time").filter(true != pl.col("close_right"))["time"].sort()
    replaces = (changed[0], changed[-1]) if len(changed) else download.replaces
    return replace(download, rows=rows.drop("true"), replaces=replaces, mends=(mend,))


def _on_another_scale(stored: pl.DataFrame, rows: pl.DataFrame, calendar: Calendar) -> Days | None:
    """The newest stored days, if the vendor has restated either them or the older ones.

    That happens when it applies a split late, as the days since then were stored in the new shares
    already. They are replaced, since the write would otherwise rescale them with the older days.
    """
    if stored.is_empty():
        return None
    shared = rows.join(stored, "time", maintain_order="left").filter(pl.col("close_right") > 0)
    moved = (shared["close"] / shared["close_right"] - 1).abs() > _FLOAT_NOISE
    kept, days = (~moved).arg_true(), days_of(calendar, shared)
    if kept.is_empty():
        return None
    at = kept[0] or kept[-1] + 1
    # One older bar may itself be a correction.
    return (days[at], days[-1]) if 1 < at < len(days) and days[at] > days[0] else None


def _with_dividends(rows: pl.DataFrame, actions: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """Split-adjusted bars with their dividends taken off, as yfinance's default files have them."""
    days, closes = days_of(calendar, rows), rows["close"]
    factors = [1.0] * len(rows)  # each applies to its own bar and all before it
    for day, paid in actions.select("ex_date", "dividend").drop_nulls().rows():
        if (at := days.search_sorted(day)) and closes[at - 1] > paid:
            factors[at - 1] *= 1 - paid / closes[at - 1]
    return rows.with_columns(pl.col(PRICES) * pl.Series(factors).cum_prod(reverse=True))
