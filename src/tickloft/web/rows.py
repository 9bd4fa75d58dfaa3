"""The verbs that read rows, as JSON, CSV or Arrow."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import polars as pl
from fastapi import APIRouter, Query, Response

from tickloft.errors import UsageError
from tickloft.export.files import or_empty
from tickloft.loft import Loft
from tickloft.market.schema import SHAPES, Shape
from tickloft.web import queries
from tickloft.web.queries import Formatted, taking
from tickloft.web.replies import FORMATS, require_room, send_rows

# The endpoints that give just what their verb does.
_PLAIN = {
    "options": "The rows of options on these underlyings.",
    "chain": "Each live contract's last row of a trading day.",
    "book": "A book's best levels. `replay?interval=book` streams its updates.",
    "latest": "Each symbol's last daily bar, and its change.",
    "members": "An index's spells, and whether each has prices.",
    "tables": "Your own tables, which `table/{name}` reads.",
    "gaps": "The bars that a calendar calls for and the store lacks.",
    "ls": "The stored series.",
}
_BARS = "Bars sorted by time and symbol, streamed from one version in bounded memory."
_SCREEN = "The rows of `market` that meet every condition."
_MOST_LATEST = 500  # symbols
_SELECTING = ("symbols", "start", "end", "as_of")


def _only(arguments: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name in names}


def row_routes(loft: Loft) -> APIRouter:
    bodies: dict[str, Any] = {media_type: {} for media_type, _ in FORMATS.values()}
    router = APIRouter(tags=["rows"], responses={200: {"content": bodies}})

    def route(
        verb: str, description: str | None = None
    ) -> Callable[[queries.Reply], queries.Reply]:
        limits = {"symbols": _MOST_LATEST} if verb == "latest" else {}
        model = taking(verb, without=["follow", "files"], **limits)(Formatted)
        return queries.endpoint(router, verb, model, description)

    def replayed(query: Formatted, **fixed: Any) -> Response:
        arguments = query.arguments() | fixed
        interval = arguments.pop("interval")

        def empty() -> pl.DataFrame:
            trades: dict[str, Callable[..., pl.DataFrame]] = {
                "ticks": loft.ticks,
                "quotes": loft.quotes,
            }
            if interval not in SHAPES:
                return loft.bars(interval=interval, **arguments)
            if interval not in trades:
                return pl.DataFrame(schema=SHAPES[interval].schema)
            return trades[interval](**_only(arguments, (*_SELECTING, "columns")))

        return send_rows(or_empty(loft.replay(interval=interval, **arguments), empty), query)

    def selected(query: Formatted) -> Iterator[pl.DataFrame]:
        selecting = _only(query.arguments(), (*_SELECTING, "interval", "hours", "index"))
        return loft.replay(**selecting, columns=[])

    def plain(verb: str, query: Formatted) -> Response:
        return send_rows(getattr(loft, verb)(**query.arguments()), query)

    route("bars", _BARS)(replayed)
    route("replay", _BARS)(replayed)
    route("ticks", "Trades sorted by time and symbol, streamed.")(
        partial(replayed, interval="ticks")
    )
    route("quotes", "Bids and asks, in the same way.")(partial(replayed, interval="quotes"))
    for verb, description in _PLAIN.items():
        route(verb, description)(partial(plain, verb))

    @route("features")
    def features(query: Formatted) -> Response:
        """Time, symbol and a column for each feature."""
        require_room(selected(query), len(query.arguments()["features"]) + 2)
        return plain("features", query)

    @route("panel")
    def panel(query: Formatted) -> Response:
        """Time, then a column for each symbol."""
        require_room(selected(query), 0, len(query.arguments().get("symbols") or loft.search()))
        return plain("panel", query)

    @queries.endpoint(router, "screen", queries.Screen, _SCREEN)
    @queries.endpoint(router, "market", queries.Market)
    def market(query: queries.Market) -> Response:
        """Each instrument's last close, returns, traded value and sparkline."""
        arguments = query.arguments()
        columns = arguments.pop("columns", None)
        rows = loft.screen(**arguments).frame
        if unknown := [name for name in columns or () if name not in rows.columns]:
            raise UsageError(f"the market has no column {unknown[0]!r}")
        kept = [name for name in rows.columns if not columns or name in ("symbol", *columns)]
        if query.format == "csv" and "spark" in kept:
            kept.remove("spark")
        return send_rows(rows[kept], query)

    @route("universe")
    def universe(query: Formatted) -> Response:
        """The symbols that traded on a day, dead ones included."""
        symbols = pl.Series("symbol", loft.universe(**query.arguments()), pl.String)
        return send_rows(symbols.to_frame(), query)

    @route("check")
    def check(query: Formatted) -> Response:
        """Gaps and suspect prices."""
        return send_rows(loft.check(**query.arguments()).frame, query)

    @route("diff")
    def diff(query: Formatted) -> Response:
        """The rows added, removed and changed between two versions, streamed."""
        arguments = query.arguments()
        changes = or_empty(loft.diff_batches(**arguments), lambda: loft.diff(**arguments))
        return send_rows(changes, query)

    @router.get("/log")
    def log(query: Annotated[queries.Log, Query()]) -> Response:
        """The versions, newest first."""
        return send_rows(loft.log(query.limit), query)

    @router.get("/table/{name}")
    def table(name: str, query: Annotated[queries.Table, Query()]) -> Response:
        """A whole table, such as `instruments` or `actions`."""
        if Shape.of_table(name):
            raise UsageError("read bars, ticks and quotes from their own endpoints, which stream")
        return send_rows(loft.table(name, **query.arguments()), query)

    return router
