"""Knows option chains and order books, whose prices and sizes are no instrument's trades."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import islice

import polars as pl

from tickloft.errors import Answer, InputError
from tickloft.market.contracts import is_contract
from tickloft.market.schema import BOOK, OPTIONS, Shape
from tickloft.sources.tabular.columns.names import name_key, role_of
from tickloft.sources.tabular.columns.trades import spellings
from tickloft.sources.tabular.options import ReadOptions
from tickloft.sources.tabular.table import RawTable, cell, show

STRIKE = re.compile(
    "(option|opt)?(strike|strk)(price|pr|pric|px)?|exerciseprice|行权价|履約價|権利行使価格"
)
RIGHT = re.compile("(option|opt|optn)(type|typ|tp|right)|right|putcall|callput|cpflag")
_CONTRACT = re.compile(
    "(option|contract|osi|occ|opra)(symbol|ticker|name|id)?|instrumentname|instid|localsymbol"
)
# A strike beside a right, as in SPY 240621C500, NIFTY24JUN23000CE, IO2406-C-3500 or ESM4 C5000.
_LIKE_A_CONTRACT = re.compile(
    r"\d(\d{5}[CP]\d|[-_ ][CP][-_ ]?\d+$|\d{3}[CP]E$|.*\d[-_ ](C|P|CE|PE|CALL|PUT)$)"
)
SNAPSHOT = re.compile("(is)?snapshot|updatetype")
IS_BID = re.compile("(side)?isbid")
_BOOK = re.compile("(is)?snapshot|(first|last|final)updateid")
_TIER = re.compile("(price|book)?level")
_LEVEL = re.compile(f"{_TIER.pattern}|depth|position")
ORDER = re.compile("order(id|no|number|ref|reference(number)?)")
EVENT = re.compile("(md)?(update)?action|operation|(event|msg|message)(type)?|type")
_NO_STRIKE = {"0", "0.00", "-1", "-0.01", "xx"}  # in the rows of futures and shares
_RIGHTS = {"c", "p", "call", "put", "ce", "pe"}
_BOOK_SIDES = {"bid", "ask", "bids", "asks", "offer"}
_BOOK_EVENTS = {"a", "add", "insert", "modify", "change", "changed", "delete", "deleted", "remove"}
_BOOK_EVENTS |= {"l2update", "delta", "make", "take"}
_ORDER_EVENTS = {"d", "1", "3", "new", "open", "created", "cancel"}
# One side of one level, such as bid_px_00, asks[3].amount or bid_size_1.
_DEPTH = re.compile(r"(bid|ask)s?(?=\D*(\d+))\2?(?:px|price|(sz|size|amount|qty|volume))?\2?")
# What `columns=` may give as the snapshot, for a book that has no such column.
SNAPSHOT_RULES = {
    ("snapshot", "first"): "Each row sets a level's total size, and those of the first stamp are "
    "the whole book",
    ("snapshot", "all"): "The rows of each stamp are the whole book",
    ("snapshot", "none"): "Each row sets a level's total size, in a book whose snapshot is stored",
}
_HOLDS = {OPTIONS: "an option chain", BOOK: "order-book updates"}


class OtherShapeError(InputError):
    """The rows belong in `shape`. An import takes them there, and a write of ticks refuses."""

    shape: Shape


def _belongs_in(shape: Shape, table: RawTable, column: str) -> OtherShapeError:
    error = OtherShapeError(
        f"{table.names[0]}: it holds {_HOLDS[shape]}, as its column {show(column)} shows; these "
        f"cannot be stored as trades, quotes or bars, so use `write_{shape.table}`"
    )
    error.shape = shape
    return error


def depth_columns(header: Iterable[str]) -> dict[tuple[str, int, str], int]:
    """Where each (side, level, "price" or "size") is, if a row holds several levels of a book."""
    found = {}
    for at, name in enumerate(header):
        if match := _DEPTH.fullmatch(name_key(name)):
            found[match[1], int(match[2]), "size" if match[3] else "price"] = at
    levels = {level for _, level, _ in found}
    return found if len(levels) > 1 and len(found) == 4 * len(levels) else {}


def refuse_contracts(table: RawTable, options: ReadOptions, symbols: pl.Series) -> None:
    """Fail if the symbols are option contracts, unless the store has them as instruments."""
    if table.is_export or "symbol" in (options.columns or {}):
        return
    names = [*map(str, symbols.unique().drop_nulls())]
    column = table.header[int(symbols.name[1:])]

    def new(test: Callable[[str], object]) -> list[str]:
        found = [name for name in names if test(name) and not options.stored.has(name)]
        # `symbol=` makes a lone contract an instrument, and names the underlying of several.
        return found if len(found) > bool(options.symbol) else []

    if new(is_contract):
        raise _belongs_in(OPTIONS, table, column)
    has_strikes = any(STRIKE.fullmatch(name_key(name)) for name in table.header)
    if not has_strikes and (doubtful := new(_LIKE_A_CONTRACT.search)):
        as_symbols = {"columns": {**(options.columns or {}), "symbol": column}}
        raise table.error(
            f"{show(min(doubtful))} looks like an option in a spelling that is not known; a chain "
            "needs columns for the expiry, the strike and the right",
            choices=[Answer("Store each symbol as an instrument of its own", as_symbols)],
        )


def refuse_other_shapes(
    table: RawTable,
    options: ReadOptions,
    where: Mapping[int, str],
    chunks: Callable[[], Iterable[pl.DataFrame]],
) -> None:
    """Fail if the rows that `where` selects are of a chain or a book. Most headers need no rows."""
    for shape in _HOLDS:
        if table.header[: len(shape.schema)] == list(shape.schema) and not options.symbol:
            raise _belongs_in(shape, table, table.header[3])
    if table.is_export:
        return
    told = options.columns or {}
    if "snapshot" in told:
        raise _belongs_in(BOOK, table, str(told.get("side", "side")))
    keys = [name_key(name) for name in table.header]

    def named(pattern: re.Pattern[str]) -> list[int]:
        return [at for at, key in enumerate(keys) if pattern.fullmatch(key)]

    for at in named(_CONTRACT):
        for chunk in islice(chunks(), 1):
            refuse_contracts(table, options, chunk[cell(at)])
    strikes, rights, events = named(STRIKE), named(RIGHT), named(EVENT)
    roles, flags = [*map(role_of, table.header)], named(IS_BID)
    sides = [at for at, role in enumerate(roles) if role == "side"] + flags
    picks_trades = not where.keys().isdisjoint(events)
    orders = named(ORDER)
    booked = not picks_trades and bool(sides or orders)
    by_layout = picks_trades and not options.where
    # A last price beside the levels makes them a trade's, as in many exchanges' snapshots.
    priced = options.columns or not {"price", "close"}.isdisjoint(roles)
    if (depth := depth_columns(table.header)) and (by_layout or not priced):
        raise _belongs_in(BOOK, table, table.header[max(depth.values())])
    if by_layout and orders and "bidpx00" not in keys:
        raise table.error(
            "it holds order-by-order data, of which only the trades can be stored",
            choices=[Answer("Store its trades alone", {"where": dict(table.layout.where)})],
        )
    tiers = named(_TIER) if {"bid", "ask"} <= {*roles} and not sides else []
    if not (strikes or rights or booked or tiers):
        return
    words: dict[int, set[str]] = {at: set() for at in (*strikes, *rights, *events, *sides, *tiers)}
    for chunk in chunks():
        for at, found in words.items():
            if not chunk[cell(at)].dtype.is_nested():
                found.update(spellings(chunk[cell(at)]).values())
        if not (strikes or rights):  # options may follow futures, but a book shows at once
            break

    contracts = [at for at in strikes if words[at] - _NO_STRIKE]
    contracts += [at for at in rights if words[at] & _RIGHTS]
    expiries = [key for key in keys if key.startswith(("exp", "exd", "xpry", "matur"))]
    one_named = options.symbol and all(len(found) <= 1 for found in words.values())
    if contracts and not (one_named and (re.search(r"\d", options.symbol or "") or not expiries)):
        raise _belongs_in(OPTIONS, table, table.header[contracts[0]])
    for at in tiers:
        if "1" in words[at] and words[at] & {"0", "2"}:
            best = {**(options.where or {}), table.header[at]: "0" if "0" in words[at] else "1"}
            raise table.error(
                f"it holds a book, as its column {show(table.header[at])} shows, with a bid and an "
                "ask in each row; a book is stored from rows of one side",
                choices=[Answer("Keep only the best level, as quotes", {"where": best})],
            )
    if not booked:
        return
    if sides and not orders and (marks := named(SNAPSHOT)):
        raise _belongs_in(BOOK, table, table.header[marks[0]])
    changes = _BOOK_EVENTS | _ORDER_EVENTS if orders else _BOOK_EVENTS
    marks = [at for at in events if words[at] & changes]
    if marks and orders:
        raise table.error(
            f"it holds order-by-order data, as its column {show(table.header[orders[0]])} shows; "
            "these cannot be stored as trades, quotes or bars. A book is stored by price level, "
            "from columns time, side, price, size and snapshot"
        )
    if not sides:
        return
    resting, traded = bool(flags or words[sides[0]] & _BOOK_SIDES), "trade_id" in roles
    for at in events if (marks or resting) and not (traded or orders) else ():
        if "snapshot" in words[at]:
            raise _belongs_in(BOOK, table, table.header[at])
    levels = [at for at in named(_LEVEL) if resting or keys[at] != "position"]
    books = [
        Answer(text, {"columns": dict([*told.items(), rule])})
        for rule, text in SNAPSHOT_RULES.items()
    ]
    books = [] if orders else books
    if marks := marks or named(_BOOK) or flags * (not traded) or levels * (not traded):
        raise table.error(
            f"it holds order-book updates, as its column {show(table.header[marks[0]])} shows, and "
            "no column marks the snapshots",
            choices=books,
        )
    if resting and not (traded or table.layout.sides or "side" in told):
        trades = Answer(
            "Every row is a trade", {"columns": {**told, "side": table.header[sides[0]]}}
        )
        raise table.error(
            "its sides are bids and asks, as in order-book updates", choices=[trades, *books]
        )
