"""Requests that serve many series at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

from tickloft.market.schema import BAR_VALUES
from tickloft.sources.vendors import asking
from tickloft.sources.vendors.base import Offer, Page
from tickloft.sources.vendors.refusals import StoppedError, TransientError, VendorError
from tickloft.sources.vendors.replies import ACTIONS, by_symbol, reading_reply, typed_actions
from tickloft.sync.fetch.deliveries import Delivery, failure
from tickloft.sync.fetch.fetching import SeriesFetcher
from tickloft.sync.fetch.paging import Stretch, rows_expected
from tickloft.sync.plan.clock import ONE_DAY
from tickloft.sync.plan.coverage import PROVISIONAL, Mark
from tickloft.sync.plan.planning import Need

_ROWS = 100_000  # expected of one batch, which is held until its last page is in


def grouped(offer: Offer, needs: Sequence[Need]) -> list[list[Need]]:
    """The needs in groups, each of which one request can serve."""
    if offer.symbols == 1 or offer.drops or offer.history or offer.basis != "raw":
        return [[need] for need in needs]
    alike: dict[object, list[Need]] = defaultdict(list)
    for need in needs:
        alike[need.target.calendar, *need.spans].append(need)
    groups = []
    for same in alike.values():
        (first, last), *others = same[0].spans
        rows = rows_expected(same[0].shape, same[0].target.calendar, first, last)
        fits = not others and (last - first).days < (offer.days or date.max.toordinal())
        size = min(offer.symbols, max(_ROWS // max(rows, 1), 1)) if fits else 1
        groups += [same[at : at + size] for at in range(0, len(same), size)]
    return groups


def together(fetcher: SeriesFetcher, needs: Sequence[Need]) -> Iterator[Delivery]:
    """Fetch one group. One bad symbol spoils a request, so a refused group is halved."""
    if len(needs) == 1:
        yield from fetcher.deliveries(needs[0])
        return
    vendor, days = fetcher.vendor, needs[0].spans[0]
    symbols = tuple(need.target.symbol for need in needs)
    request = replace(fetcher.request(needs[0], *days), symbols=symbols)
    try:
        page = asking.all_pages(vendor, request, needs[0].target.calendar)
        with reading_reply(vendor.name):
            bars, actions = by_symbol(page.rows), by_symbol(page.actions)
    except StoppedError:
        raise
    except TransientError as error:
        for symbol in symbols:
            yield failure(vendor, symbol, request.shape.table, days, error)
        return
    except VendorError:
        yield from together(fetcher, needs[: len(needs) // 2])
        yield from together(fetcher, needs[len(needs) // 2 :])
        return
    no_bars = page.rows.drop("symbol", strict=False).clear()
    no_actions = None if page.actions is None else ACTIONS.to_frame()
    for symbol, need in zip(symbols, needs, strict=True):
        own = Page(bars.get(symbol, no_bars), actions.get(symbol, no_actions))
        yield from replace(fetcher, at_hand=Stretch(*days, own)).deliveries(need)


def latest(fetcher: SeriesFetcher, needs: Sequence[Need]) -> tuple[list[Delivery], list[Need]]:
    """Update daily series from the vendor's newest bars. Also gives those still to be fetched."""
    vendor = fetcher.vendor
    try:
        rows = asking.call(vendor, vendor.latest)
    except StoppedError:
        raise
    except VendorError:
        return [], [need for need in needs if _is_published(need)]
    symbol_days = zip(rows["symbol"].to_list(), rows["time"].to_list(), strict=True)
    found = {symbol_day: index for index, symbol_day in enumerate(symbol_days)}
    bars = rows.select("time", *BAR_VALUES)
    events = typed_actions(rows.select("split", "dividend", ex_date="time"))
    eventful = set((rows["split"].is_not_null() | rows["dividend"].is_not_null()).arg_true())
    uneventful = events.clear()
    deliveries, left = [], []
    for need in needs:
        target, day = need.target, need.target.horizon.finished
        index, before = found.get((target.symbol.upper(), day)), target.back(day, 1)
        if index is None:
            left += [need] if _is_published(need) else []
        elif target.instrument not in fetcher.held.traded_on(before):
            left.append(need)  # a ticker that comes back may be another company's by now
        else:
            deliveries.append(
                Delivery(
                    target.symbol,
                    need.shape.table,
                    fetcher.kind(need),
                    bars.slice(index, 1),
                    events.slice(index, 1) if index in eventful else uneventful,
                    action_days=(day, day),
                    mark=Mark(before + ONE_DAY, day, vendor.name, PROVISIONAL),
                )
            )
    return deliveries, left


def _is_published(need: Need) -> bool:
    """Until the newest day is settled, a bar that is missing has most likely not come out yet."""
    return need.target.horizon.settled == need.target.horizon.finished
