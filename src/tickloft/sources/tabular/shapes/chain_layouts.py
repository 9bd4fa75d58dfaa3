"""How vendors name a chain's columns, and the rewrites that give each contract a row."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from typing import NamedTuple

import polars as pl

from tickloft.market.schema import CONTRACT, GREEKS
from tickloft.sources.feed import SOURCE
from tickloft.sources.tabular.columns.names import name_key
from tickloft.sources.tabular.columns.other_shapes import STRIKE
from tickloft.sources.tabular.containers.filenames import stem_of
from tickloft.sources.tabular.layouts import lean
from tickloft.sources.tabular.layouts.layout import Layout
from tickloft.sources.tabular.shapes.conversion import find_roles, with_cells
from tickloft.sources.tabular.table import RawTable, alike, cell, stack_symbols

_NEW_YORK = "America/New_York"
# Names, best first, beyond those that these roles have in any file of prices.
VALUES = {
    "bid": "bideod bid1price",
    "ask": "askeod bestoffer ask1price",
    "open": "",
    "high": "",
    "low": "",
    "close": "close clspric closeprice lastprice last lastsale latest lasttradeprice ltp "
    "lastpx tradeprice price",
    "volume": "contracts noofcontracts volumecontracts volu totalvolume totaltradedvolume",
    "open_interest": "openint opnintrst",
    "iv": "iv impliedvolatility implvolatility impliedvol implvol midiv greeksmidiv "
    "ivmid markiv volatility",
    "iv_percent": "ivpct impliedvolatilitypct",
    "bid_size": "bidsizeeod bid1size",
    "ask_size": "asksizeeod ask1size",
    **{name: f"{name} greeks{name}" for name in GREEKS},
    "underlying_price": "underlyingprice underlyinglast activeunderlyingprice underlyingclose "
    "underlyingvalue undrlygpric stockprice stockpriceclose stkpx spotprice spot "
    "unadjustedstockprice",
    "multiplier": "multiplier contractmultiplier",
}
LABELS = {
    "time": "quoteunixtime quotedatetime quotereadtime snapshottime quotedate datadate eoddate "
    "timekey",
    "expiry": "expiry expiration expirationdate expirydate expiredate expirdate expirydt xprydt "
    "exdate expdate exp maturity maturitydate striketime",
    "root": "optionroot root rootsymbol tradingclass",
    "symbol": "underlyingsymbol underlyingticker undsymbol actsymbol underlying ticker",
}
CONTRACTS = "contract contractsymbol optionsymbol optionticker osi osisymbol occsymbol contractid"
_BARCHART_NAME = re.compile(
    r"\$?(?P<root>.+?)-(?:options|volatility-greeks)-exp-(?P<expiry>\d{4}-\d\d-\d\d)-.*?"
    r"(?P<day>\d\d-\d\d-\d{4})(?: ?\(\d+\))?"
)
_NSE_NAME = re.compile(r"option-chain-ED-(?P<root>.+)-(?P<expiry>\d\d-\w{3}-\d{4})(?: ?\(\d+\))?")
_SIDE = r"(?P<side>c|p|calls?|puts?|ce|pe)"
_SIDED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_SIDE}(?:[ _.-]+|(?-i:(?<=[a-z])(?=[A-Z])))(?P<name>.+)",
        rf"(?P<name>.+?)[ _.-]+{_SIDE}",
    )
]


Cells = dict[str, pl.Expr]  # further columns, by name


def _column(table: RawTable, key: str) -> pl.Expr:
    """The cells of the column with this `name_key`, or nulls if there is none."""
    keys = [*map(name_key, table.header)]
    return pl.col(cell(keys.index(key))) if key in keys else pl.lit(None)


def _milliseconds(counts: pl.Expr) -> pl.Expr:
    return counts.cast(pl.Int64, strict=False).cast(pl.Duration("ms"))


def _in_file_names(table: RawTable, pattern: re.Pattern[str]) -> Cells:
    """The pattern's groups in the name of each row's file, less those that did not match."""
    found = [pattern.fullmatch(stem_of(name)) for name in table.file_names]
    if not alike(match is not None for match in found or [None]):
        return {}
    files = pl.DataFrame([match.groupdict() for match in found if match])
    named = (column for column in files if alike(column.is_not_null()))
    return {column.name: pl.lit(column).gather(pl.col(SOURCE)) for column in named}


def _barchart(table: RawTable) -> Cells:
    """Only a download's name has its underlying, its expiry and its day."""
    named = _in_file_names(table, _BARCHART_NAME)
    return named and {
        "root": named["root"].str.to_uppercase(),
        "expiry": named["expiry"],
        "quote_date": named["day"].str.to_date("%m-%d-%Y", strict=False),
    }


def _binance(table: RawTable) -> Cells:
    """A row sums up the hour that it names, so it is known at that hour's end."""
    midnight = _column(table, "date").cast(pl.String).str.to_datetime("%Y-%m-%d", strict=False)
    hours = _column(table, "hour").cast(pl.Int64, strict=False) + 1
    return {"quote_datetime": (midnight + pl.duration(hours=hours)).dt.replace_time_zone("UTC")}


def _cboe_table(table: RawTable) -> Cells:
    """The preamble has the clock time in New York at which the table was saved."""
    pattern = rb"Date: (\w+ \d+),? (\d{4})(?:,| at) (\d+:\d\d [AP]M) E[SD]?T"
    with suppress(ValueError):
        if found := re.search(pattern, table.preamble):
            taken = datetime.strptime(b" ".join(found.groups()).decode(), "%B %d %Y %I:%M %p")
            return {"quote_datetime": pl.lit(taken)}
    return {}


def _eodhd(table: RawTable) -> Cells:
    """A row's id ends in its day. Without one, it is of the last day with a quote or a trade."""

    def day_in(key: str) -> pl.Expr:
        text = _column(table, key).cast(pl.String).str.replace(r"(\d)T", "$1 ")
        utc = text.str.head(19).str.to_datetime("%F %T", time_zone="UTC", strict=False)
        written = text.str.extract(r"\d{4}-\d\d-\d\d", 0).str.to_date("%F", strict=False)
        return utc.dt.convert_time_zone(_NEW_YORK).dt.date().fill_null(written)

    last = pl.max_horizontal(map(day_in, ("biddate", "askdate", "lasttradetime")))
    return {"quote_date": day_in("id").fill_null(last)}


def _lean(table: RawTable) -> Cells:
    """Each file is one contract's, and its name says which."""
    if any(re.search(r"[/\\]futureoption[/\\]", name) for name in table.names):
        raise table.error("it holds Lean's options on futures, whose underlying it does not name")
    cells = _in_file_names(table, lean.OPTION_NAME)
    cells = {name: cells[name] for name in (*CONTRACT, "day") if name in cells}
    if (day := cells.pop("day", None)) is not None:  # the stamps count its milliseconds
        midnight = day.str.to_date("%Y%m%d", strict=False).cast(pl.Datetime("ms"))
        cells["quote_datetime"] = midnight + _milliseconds(pl.col(cell(0)))
    return cells | {"root": cells["root"].str.to_uppercase(), "strike": cells["strike"] + "e-4"}


def _nasdaq(table: RawTable) -> Cells:
    """Its expiries have no year, but a link ends in a contract, as in aapl--240621c00500000."""
    parts = _column(table, "drilldownurl").str.extract_groups(r"([^/]+?)-*(\d{6})[cp]\d{8}$").struct
    expiry = parts[1].str.to_date("%y%m%d", strict=False)
    return {"root": parts[0].str.to_uppercase(), "expiry": expiry}


def _optionmetrics(table: RawTable) -> Cells:
    """Its symbols are contracts, such as "SPXW 240315C5000000", and nothing else has the root."""
    names = _column(table, "optionname").cast(pl.String)
    return {"option_root": names.str.extract(r"^(\S+) +\d{6}[CP]")}


def _schwab(table: RawTable) -> Cells:
    """A row is known once both its last quote and its last trade are."""
    stamps = (_column(table, f"{of}timeinlong") for of in ("quote", "trade"))
    latest = pl.max_horizontal(each.cast(pl.Int64, strict=False) for each in stamps)
    return {"quote_datetime": latest.replace(0, None).cast(pl.Datetime("ms", "UTC"))}


def _thetadata(table: RawTable) -> Cells:
    return {"quote_time": _milliseconds(_column(table, "msofday"))}


class ChainLayout(NamedTuple):
    name: str
    has: str = ""  # the `name_key`s that identify it
    zone: str | None = None
    in_fractions: bool = True  # whether a column `iv` is known not to be in percent
    strike_parts: int = 1
    renames: Mapping[str, str] = {}  # of the columns whose `name_key` would mislead
    cells: Callable[[RawTable], Cells] | None = None  # made once the columns are renamed


_THETADATA = ChainLayout(
    "thetadata", zone=_NEW_YORK, renames={"symbol": "root", "created": "quote_datetime"}
)
_LAYOUTS = (
    ChainLayout("yfinance", "contractsymbol impliedvolatility inthemoney"),
    ChainLayout(
        "cboe", "underlyingsymbol root optiontype", _NEW_YORK, renames={"tradesize": "size"}
    ),
    ChainLayout("cboe table", "expirationdate calls lastsale puts", _NEW_YORK, cells=_cboe_table),
    ChainLayout("optionsdx", "quotedate underlyinglast expiredate", _NEW_YORK),
    ChainLayout(
        "optionmetrics",
        "exdate cpflag strikeprice bestoffer",
        strike_parts=1000,
        renames={"symbol": "option_name"},
        cells=_optionmetrics,
    ),
    ChainLayout(
        "tradier",
        "rootsymbol expirationtype tradedate prevclose",
        renames={"tradedate": "last_trade_time", "close": "session_close"},
    ),
    ChainLayout(
        "schwab",
        "putcall quotetimeinlong",
        renames={"volatility": "iv_pct", "closeprice": "previous_close", "tradedate": ""},
        cells=_schwab,
    ),
    ChainLayout(
        "eodhd", "biddate tradetime", renames={"tradetime": "last_trade_time"}, cells=_eodhd
    ),
    ChainLayout("ibkr", "lasttradedateorcontractmonth last", renames={"close": "previous_close"}),
    ChainLayout(
        "futu",
        "code optiontype optionopeninterest optionimpliedvolatility",
        in_fractions=False,
        renames={"optionopeninterest": "open_interest", "optionimpliedvolatility": "iv"},
    ),
    ChainLayout("marketdata", "optionsymbol firsttraded updated", renames={"updated": "time"}),
    ChainLayout("robinhood", "chainsymbol markprice updatedat", renames={"updatedat": "time"}),
    ChainLayout(
        "deribit", "midprice markiv creationtimestamp", renames={"creationtimestamp": "time"}
    ),
    ChainLayout("alpha vantage", "contractid mark impliedvolatility"),
    ChainLayout("orats", "stkpx expirdate smoothsmvvol"),
    ChainLayout("orats", "stockprice expirdate smvvol"),
    ChainLayout("ivolatility", "optionsymbol callput stockpriceforiv"),
    ChainLayout("binance", "date hour volumecontracts markiv", cells=_binance),
    ChainLayout("dolthub", "actsymbol callput vol", renames={"vol": "iv"}),
    ChainLayout(
        "barchart",
        "moneyness openint",
        in_fractions=False,
        renames={"time": "last_trade_time"},
        cells=_barchart,
    ),
    ChainLayout("nasdaq", "expirygroup drilldownurl", renames={"expirydate": ""}, cells=_nasdaq),
    _THETADATA._replace(has="root strike right msofday", strike_parts=1000, cells=_thetadata),
    _THETADATA._replace(has="symbol expiration strike right bidcondition bidexchange"),
    _THETADATA._replace(has="symbol expiration strike right extcondition1"),
    ChainLayout(
        "nse",
        "chnginoi ltp bidqty strike",
        "Asia/Kolkata",
        renames={"iv": "iv_pct"},
        cells=lambda table: _in_file_names(table, _NSE_NAME),
    ),
    ChainLayout("nse", "expirydt strikepr optiontyp", "Asia/Kolkata", in_fractions=False),
    ChainLayout("nse", "tckrsymb xprydt strkpric optntp", "Asia/Kolkata", in_fractions=False),
)


def chain_layout(table: RawTable) -> ChainLayout:
    plain = ChainLayout(table.layout.name, in_fractions=table.is_export)
    if plain.name == lean.OPTIONS.name:
        return plain._replace(cells=_lean)
    keys = set(map(name_key, table.header))
    return next((each for each in _LAYOUTS if keys.issuperset(each.has.split())), plain)


def one_contract_a_row(table: RawTable, layout: ChainLayout, *, day_given: bool) -> RawTable:
    """The table with a column for all that its name, its preamble or its header say of a row."""
    if layout.has:
        header = [layout.renames.get(name_key(name), name) for name in table.header]
        table = replace(table, header=header, layout=Layout(layout.name, zone=layout.zone))
    cells = layout.cells(table) if layout.cells else {}
    if layout.cells is _lean and "quote_datetime" in cells:
        table = replace(table, header=["", *table.header[1:]])
    elif day_given and layout.cells in (_barchart, _cboe_table):  # `on=` outranks a download's day
        cells = {name: each for name, each in cells.items() if not name.startswith("quote_date")}
    table = with_cells(table, cells) if cells else table
    sides = _by_affix(table.header) or _around_strike(table.header)
    if not sides:
        return table
    header = [sides[at][1] if at in sides else name for at, name in enumerate(table.header)]
    # A lone delta beside calls and puts cannot be that of both.
    for at, name in enumerate(header):
        header[at] = f"shared_{name}" if at not in sides and name_key(name) in GREEKS else name
    labels = [sides[at][0] if at in sides else "" for at in range(len(header))]
    long = stack_symbols(replace(table, header=header), labels)
    return replace(
        long,
        header=[*long.header[:-1], "right"],
        read=lambda *how: (each.sort(SOURCE, maintain_order=True) for each in long.read(*how)),
    )


def _by_affix(header: list[str]) -> dict[int, tuple[str, str]]:
    """The right and the plain name of columns such as C_BID and putBid."""
    found = {}
    for at, name in enumerate(header):
        if match := next(filter(None, (p.fullmatch(name.strip()) for p in _SIDED)), None):
            found[at] = "call" if match["side"][0] in "cC" else "put", match["name"].lower()
    calls, puts = ({name for right, name in found.values() if right == r} for r in ("call", "put"))
    return found if find_roles(sorted(calls & puts), VALUES, {}) else {}


def _around_strike(header: list[str]) -> dict[int, tuple[str, str]]:
    """The same, where names repeat: calls lie left of the strike, and puts right of it."""
    # pandas makes a repeated name unique with a number.
    names = [re.sub(r"\.1$", "", name).strip().lower() for name in header]
    names = ["contract" if name in ("calls", "puts") else name for name in names]
    middle = next((at for at, name in enumerate(names) if STRIKE.fullmatch(name_key(name))), 0)
    both = set(names[:middle]) & set(names[middle + 1 :]) - {""}
    if not find_roles(sorted(both), VALUES, {}):
        return {}
    return {at: ("call" if at < middle else "put", n) for at, n in enumerate(names) if n in both}


def newest_trade(column: pl.Series) -> date | None:
    """The last day in a column of the stamps of trades."""
    days = column.cast(pl.String).str.head(10).str.to_date("%Y-%m-%d", strict=False).drop_nulls()
    return days.sort()[-1] if len(days) else None
