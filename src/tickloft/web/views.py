"""What the dashboard asks for, as JSON."""

import shlex
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
import polars as pl
from fastapi import APIRouter, Query, Response

from tickloft.kernels.order import stamps
from tickloft.loft import Loft
from tickloft.loft.describing import day_of
from tickloft.market.schema import BAR_VALUES, Shape
from tickloft.views.chart import Chart
from tickloft.views.latest import with_changes
from tickloft.views.market import decimals_of
from tickloft.views.pacing import pace, pulse
from tickloft.views.portfolio import Holding
from tickloft.views.zoom import length_of
from tickloft.web import queries
from tickloft.web.queries import CHART_SYMBOLS, Strict, endpoint, taking
from tickloft.web.replies import send_json

_MILLISECOND_NS = 10**6
_SYNC_RUNS = 50  # enough to include the last run of each job


def view_routes(loft: Loft) -> APIRouter:
    router = APIRouter(tags=["views"])
    paced = pace(loft._store)

    limited = taking(
        "chart", symbols=CHART_SYMBOLS, features=12, points=range(10, 5001), count=range(1, 5001)
    )

    @endpoint(router, "chart", limited(Strict))
    def chart(query: Strict) -> Response:
        """Bars for drawing, in the finest interval that fits in `points`."""
        return send_json(_chart_json(loft.chart(**query.arguments())))

    @router.get("/market-page")
    def market_page(query: Annotated[queries.MarketPage, Query()]) -> Response:
        """Some of the rows of `screen`, with its counts and notes, and each feature's decimals."""
        found = loft.screen(**query.arguments())
        rows = found.frame
        return send_json(
            {
                "offset": query.offset,
                "rows": rows.slice(query.offset, query.limit),
                "total": len(rows),
                "among": found.among,
                "old": rows["status"].count(),
                "days": rows["time"].drop_nulls().n_unique(),
                "notes": found.notes,
                "filled": [column.name for column in rows if column.count()],
                "decimals": {spec: decimals_of(rows[spec]) for spec in query.features},
            }
        )

    @router.get("/search")
    def search(query: Annotated[queries.Matching, Query()]) -> Response:
        """Instruments by symbol, name or ISIN, best first."""
        found = loft.search(query.q, market=query.market, tag=query.tag)
        page = found.slice(query.offset, query.limit)
        return send_json({"total": len(found), "instruments": page.to_dicts()})

    @router.get("/identify")
    def identify(query: Annotated[queries.Identify, Query()]) -> Response:
        """Each ticker's permanent name or, if it is unknown, why and what it is now called."""
        return send_json(loft.identify(query.symbols))

    @endpoint(router, "applied", taking("applied")(Strict))
    def applied(query: Strict) -> Response:
        """In words, what a read of bars does to a symbol's prices."""
        return send_json(loft.applied(**query.arguments()))

    @endpoint(router, "history", taking("applied", without=["interval"])(Strict))
    def history(query: Strict) -> Response:
        """A symbol's daily bars with their changes, and what was `applied` to them."""
        how = query.arguments()
        symbol = how.pop("symbol")
        days = with_changes(loft.bars(symbol, **how))
        return send_json({"days": days, "applied": loft.applied(symbol, **how)})

    @router.get("/portfolio")
    def portfolio(query: Annotated[queries.Portfolio, Query()]) -> Response:
        """The worth of each holding, their total in one currency, and its daily history."""
        arguments = query.arguments()
        holdings = list(map(_parse_holding, arguments.pop("holdings")))
        return send_json(vars(loft.portfolio(holdings, **arguments)))

    @router.get("/facets")
    def facets() -> Response:
        """The markets, tags, sectors and indexes that can be filtered by."""
        return send_json(loft.facets())

    @router.get("/coverage")
    def coverage(query: Annotated[queries.Matching, Query()]) -> Response:
        """The span and the missing sessions of a page of instruments, the worst of all first."""
        found = loft.search(query.q, market=query.market, tag=query.tag)
        rows = loft.coverage(None).join(found, "symbol", "semi", maintain_order="left")
        stop = query.offset + query.limit
        page = {"offset": query.offset, "next": stop if stop < len(rows) else None}
        holed = (rows["gaps"].list.len() > 0).sum()
        return send_json(
            {"total": len(rows), "holed": holed, **page, "symbols": rows[query.offset : stop]}
        )

    @router.get("/status")
    def status() -> Response:
        """The size of each table, how fresh synced data is, the last syncs, and what failed."""
        synced = loft.status(runs=_SYNC_RUNS)
        not_current = synced.series.filter(~pl.col("state").is_in(["current", "delisted"]))
        return send_json(
            vars(synced)
            | {
                "series": not_current,
                "tables": loft.sizes(),
                "failed_imports": loft.failed_imports(),
            }
        )

    @endpoint(router, "explain", taking("explain")(Strict))
    def explain(query: Strict) -> Response:
        """The source, revisions and adjustments of one bar."""
        return send_json(vars(loft.explain(**query.arguments())))

    @router.get("/snapshots")
    def snapshots() -> Response:
        """Each snapshot's version."""
        return send_json(loft.snapshots())

    @router.get("/activity")
    def activity(query: Annotated[queries.Watched, Query()]) -> Response:
        """The newest version, and the running imports, syncs and recorders. Cheap to poll.

        `again` is the seconds after which the dashboard can get newer rows of the recorders.
        """
        facts: dict[str, Any] = {"activity": [asdict(one) for one in loft.activity()]}
        facts["recorders"] = [asdict(one) for one in loft.recorders()]
        facts |= {"version": 0, "first": None, "recorded": 0, "charted": 0, "exists": loft.exists()}
        if facts["exists"]:
            facts |= pulse(loft._store.state(), query.symbols)
        facts["again"] = paced.seconds_left
        return send_json(facts | {"command": shlex.join(["tickloft", "--store", str(loft.path)])})

    return router


def _parse_holding(text: str) -> Holding:
    count, stated, key = text.split(":", 2)
    shares, _, day = count.partition("@")
    return Holding(key, float(shares), stated or None, day_of(day) if day else None)


def _chart_json(chart: Chart) -> dict[str, Any]:
    """Times are in milliseconds. Each series' `at` gives its bars' positions among them.

    `change_percent` is from the bar before, and all in `percent` from the series' `base`.
    """
    series: list[dict[str, Any]] = []
    for symbol, currency in chart.currencies.items():
        bars, base = chart.of(symbol), chart.bases.get(symbol)
        features = {} if series else chart.features.to_dict(as_series=False)
        series.append(
            {"symbol": symbol, "currency": currency, "features": features}
            | {"read": chart.reads.get(symbol), "base": base and base._asdict()}
            | {"at": chart.times.searchsorted(stamps(bars)).tolist()}
            | {name: bars[name].to_list() for name in BAR_VALUES}
            | {"change_percent": chart.changes(symbol).to_list()}
            | {"percent": chart.in_percent(symbol).to_dict(as_series=False)}
        )
    unit, times = Shape.bars(chart.interval).unit_ns, chart.times.astype(np.int64)
    times = times // 1000 if chart.interval.intraday else times * (unit // _MILLISECOND_NS)
    plain = ("first", "since", "stop", "from_oldest", "to_newest", "merged", "zone", "notes")
    marked = ("actions", "holes", "contracts", "under_way", "faults", "panes")
    return {
        "interval": str(chart.interval),
        "intervals": list(map(str, chart.intervals)),
        "intraday": chart.interval.intraday,
        "step": length_of(chart.interval) // _MILLISECOND_NS,
        **{name: getattr(chart, name) for name in plain},
        "times": times.tolist(),
        "series": series,
        **{name: getattr(chart, name) for name in marked},
    }
