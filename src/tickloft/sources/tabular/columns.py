"""Which column is which, from their names."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tickloft.errors import InputError
from tickloft.market.schema import BAR_VALUES, PRICES, QUOTE_VALUES, TICK_VALUES
from tickloft.sources.tabular.layouts import Layout
from tickloft.sources.tabular.options import ADJUSTED, Kind
from tickloft.sources.tabular.table import show

# Names without case, accents or punctuation, best first. After the bar come those of
# languages whose dates put the day first.
_SPELLINGS = {
    "time": "time datetime timestamp tsrecv tsevent opentime transacttime transactiontime gmttime "
    "localtime utc timeutc utctime datetimeutc timestamputc dateutc timestampms timems "
    "timestampns siptimestamp windowstart starttime timeopen timeperiodstart tradetime "
    "lastdatetime lasttradedatetime lasttrademictime unixtimestamp unixtime unix epoch ts t date "
    "date1 tradedate traddt tradingday indexdate dtyyyymmdd day dt | datum fecha data dato tarih "
    "дата seance jour zeit uhrzeit heure hora ora czas tijd tid время",
    "symbol": "symbol ticker tckrsymb sym stock tickersymbol stocksymbol symbolid instrument pair "
    "code security | symbole simbolo mnemo walor тикер",
    "open": "open openprice priceopen openingprice opening opnpric openindexvalue pxopen o | ouv "
    "ouverture premier eroffnung eroffn eroffnungskurs eroeffnung erster apertura abertura "
    "otwarcie openingskoers oppen oppning oppningskurs apning acilis откр открытие",
    "high": "high highprice pricehigh highestprice hghpric highindexvalue pxhigh h | haut "
    "plushaut hoch hochstkurs tageshoch maximo maxima massimo najwyzszy hoog hoogste hogsta hogst "
    "hoy yuksek макс максимум max",
    "low": "low lowprice pricelow lowestprice lwpric lowindexvalue pxlow l | bas plusbas tief "
    "tiefstkurs tagestief minimo minima najnizszy laag laagste lagsta lagst lav dusuk мин минимум "
    "min",
    "close": "close closeprice priceclose closingprice closing closelast clspric "
    "closingindexvalue c | clot cloture fermeture schluss schlusskurs cierre chiusura fechamento "
    "fecho zamkniecie slot slotkoers stangning slutkurs sluttkurs kapanis закрытие",
    "price": "price tradeprice p last lastprice pxlast ltp nav | dernier cours prix zuletzt "
    "letzter kurs preis ultimo precio prezzo preco laatste koers ostatnio cena senaste siste "
    "simdi цена",
    "volume": "volume vol totalvolume tradevolume volumetraded tottrdqty ttltrdqnty ttltradgvol "
    "totaltradedquantity numberofshares noofshares sharestraded tickvolume tickvol pxvolume "
    "basevolume volumefrom v | stucke stuecke stuck volumen volumi wolumen wol volym volum hac "
    "hacim объем",
    "size": "size tradesize lastsize qty quantity shares | quantite menge cantidad quantita",
    "bid": "bid bidprice bidpx bidpx00 bestbid bestbidprice | geld",
    "ask": "ask askprice askpx askpx00 bestask bestaskprice offer | brief",
    "bid_size": "bidsize bidvolume bidvol bidqty bidsz bidsz00 bestbidqty",
    "ask_size": "asksize askvolume askvol askqty asksz asksz00 bestaskqty",
    **{name: f"adj{name[4:]} adjusted{name[4:]} {name[4:]}adj" for name in ADJUSTED},
    "vwap": "vwap vw",
    "trades": "trades",
    "dividend": "dividend dividends divcash exdividend dividendamount | dividende dividendo",
    "split": "split splits stocksplits splitratio splitfactor splitcoefficient",
    "conditions": "conditions condition cond salecondition",
    "exchange": "exchange market venue | marche borse mercado",
    "currency": "currency tradingcurrency ccy | devise wahrung moneda divisa moeda valuta waluta",
    "isin": "isin",
    "name": "name companyname indexname company fininstrmnm | nom libelle nombre nome naam nazwa",
}
_NAMES = {role: names.replace("|", "").split() for role, names in _SPELLINGS.items()}
_ROLE_OF = {name: role for role, names in _NAMES.items() for name in names}
_FOREIGN = {name for names in _SPELLINGS.values() for name in names.partition("|")[2].split()}

TEXTS = ("conditions", "exchange", "currency", "isin", "name")
VALUES: dict[Kind, tuple[str, ...]] = {
    "bars": (*BAR_VALUES, *ADJUSTED, "vwap", "trades", "dividend", "split"),
    "ticks": TICK_VALUES,
    "quotes": QUOTE_VALUES,
}
PRICED: dict[Kind, tuple[str, ...]] = {
    "bars": PRICES,
    "ticks": ("price",),
    "quotes": ("bid", "ask"),
}

_UNIT = re.compile(r"^\d[a-z]?\. |[(\[]([A-Z]{2,4}|[$€£])[)\]]$")
_INDEX = re.compile(r"|unnamed: ?\d+(_level_\d+)?|__index_level_\d+__")
_DAY = re.compile("dat|day|dt|jour|seance|fecha|tarih|\u0434\u0430\u0442")
_ASSET_VOLUME = re.compile(r"[Vv]olume[ _]([A-Z0-9]{3,10})")


@dataclass(frozen=True)
class Columns:
    """Positions in a header. Shared between files, so never changed."""

    kind: Kind
    roles: Mapping[str, int]
    times: tuple[int, ...]  # those that may be the time, best first; the values decide
    others: tuple[int, ...]  # the named ones without a role, `times` included
    foreign: bool


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A column's name without what varies between writers."""
    plain = unicodedata.normalize("NFKD", _UNIT.sub("", name.strip()).casefold())
    return "".join(filter(str.isalnum, plain.replace("%", "pct").translate({305: "i", 248: "o"})))


def role_of(name: str) -> str | None:
    return _ROLE_OF.get(key(name))


def names_date(name: str) -> bool:
    """Whether a column's name promises days rather than times."""
    return _DAY.search(key(name)) is not None and "time" not in key(name)


def locate(header: Sequence[str], name: str, option: str) -> int:
    """The column that a user means by a name, or by a position from 1."""
    for form in (str, lambda text: text.strip().lower(), key):
        found = [index for index, each in enumerate(header) if form(each) == form(name)]
        if len(found) == 1:
            return found[0]
    if name.isdecimal() and len(name) < 6 and 0 < int(name) <= len(header):
        return int(name) - 1
    raise InputError(f"{option} names {show(name)}, which is not one of {listing(header)}")


def listing(header: Sequence[str]) -> str:
    more = f" and {len(header) - 15} more" if len(header) > 15 else ""
    return "its columns (" + ", ".join(map(show, header[:15])) + more + ")"


@lru_cache(maxsize=64)
def map_columns(
    header: tuple[str, ...], layout: Layout, given: tuple[tuple[str, str], ...], kind: Kind | None
) -> Columns:
    """Give columns their roles. An error's message does not yet name the input."""
    lowered = [name.strip().lower() for name in header]
    fixed = {role: locate(header, name, "--columns") for role, name in given}
    for role, name in layout.roles.items():
        if name in lowered and lowered.index(name) not in fixed.values():
            fixed.setdefault(role, lowered.index(name))
    free = [i for i, n in enumerate(lowered) if i not in fixed.values() and n not in layout.ignored]
    found: dict[str, list[int]] = {}
    for index in free:
        role_found = role_of(header[index])
        if role_found and (len(key(header[index])) > 1 or _spelt_in_letters(header, header[index])):
            found.setdefault(role_found, []).append(index)
    for role, indexes in found.items():
        indexes.sort(key=lambda index: _NAMES[role].index(key(header[index])))
    found |= {role: [index] for role, index in fixed.items()}

    kind = kind or _kind_of(header, found, fixed)
    _borrow(header, found, kind, free)
    wanted = ("symbol", "clock", *VALUES[kind], *TEXTS)
    roles = {role: _choose(header, role, found[role]) for role in wanted if role in found}
    others = [
        index
        for index, name in enumerate(lowered)
        if index not in roles.values() and name not in layout.ignored and not _INDEX.fullmatch(name)
    ]
    needed = ("close",) if kind == "bars" else PRICED[kind]
    if not any(role in roles for role in needed):
        ex_dates = [index for index in others if key(header[index]) == "exdate"]
        # A column without a role may be the close under a name that we do not know.
        explained = set(others) <= {*ex_dates, *found.get("time", ())}
        if not (kind == "bars" and explained and _stands_without_close(roles)):
            raise InputError(
                f"none of {listing(header)} is known as the {' or '.join(needed)}; "
                f"name it with --columns {needed[0]}=NAME"
            )
        if ex_dates and "time" not in fixed:
            found["time"] = ex_dates
    foreign = any(key(header[roles[role]]) in _FOREIGN for role in PRICED[kind] if role in roles)
    return Columns(kind, roles, tuple(found.get("time", ())), tuple(others), foreign)


def _stands_without_close(roles: Mapping[str, int]) -> bool:
    """Whether these are corrections to other prices, or a list of actions."""
    values = roles.keys() & VALUES["bars"]
    return bool(values & set(PRICES)) or (bool(values) and values <= {"split", "dividend"})


def _spelt_in_letters(header: Sequence[str], name: str) -> bool:
    """Whether a one-letter name is short for a role. Alone it may be a flag, or a ticker."""
    names = {each.strip() for each in header if len(each) < 4}
    return names >= set("OHLC") if name.isupper() else len(names & set("tohlcvp")) >= 2


def _kind_of(header: Sequence[str], found: dict[str, list[int]], fixed: dict[str, int]) -> Kind:
    for kind in ("bars", "quotes"):
        if any(role in fixed for role in PRICED[kind]):
            return kind
    ranged = sum(role in found for role in PRICES[:3]) >= 2
    if "price" in fixed and not ranged:
        return "ticks"
    closes = [key(header[index]) for index in found.get("close", ())]
    # Beside a price, a lone c is Finnhub's conditions.
    if ranged or (closes and not ("price" in found and (closes == ["c"] or "size" in found))):
        return "bars"
    traded = "price" in found and key(header[found["price"][0]]) != "last"
    if not traded and ("bid" in found or "ask" in found):
        return "quotes"
    return "ticks" if "price" in found else "bars"


def _borrow(
    header: Sequence[str], found: dict[str, list[int]], kind: Kind, free: list[int]
) -> None:
    """Fill empty roles from the columns that stand for them in this kind of file."""

    def move(role: str, source: str) -> None:
        if role not in found and source in found:
            found[role] = found.pop(source)

    def take(role: str, *names: str) -> None:
        if role not in found and (spare := [i for i in free if key(header[i]) in names]):
            found[role] = spare

    move("symbol", "name")
    if "T" in header and "t" in header:  # Polygon's ticker and time
        found.setdefault("symbol", [header.index("T")])
    if kind == "bars":
        move("close", "price")
        move("volume", "size")
        if not any(role in found for role in PRICES):
            for name in ADJUSTED:
                move(name.removeprefix("adj_"), name)
        # Of Volume BTC and Volume USD, the first asset that is not money.
        assets = {
            i: match[1] for i in free if (match := _ASSET_VOLUME.fullmatch(header[i].strip()))
        }
        if assets and "volume" not in found:
            found["volume"] = [min(assets, key=lambda i: assets[i].startswith(("USD", "EUR")))]
    else:
        take("conditions", "c")
        take("exchange", "x")
        if "symbol" not in found and {"t", "p", "v"} <= set(header):
            take("symbol", "s")
    if kind == "ticks":
        move("size", "volume")
        take("size", "amount")


def _choose(header: Sequence[str], role: str, indexes: list[int]) -> int:
    tied = [index for index in indexes if key(header[index]) == key(header[indexes[0]])]
    if len(tied) > 1 and role in ("symbol", "price", "bid", "ask", *PRICES):
        raise InputError(
            f"columns {tied[0] + 1} and {tied[1] + 1} ({show(header[tied[1]])}) could both be the "
            f"{role}; choose with --columns {role}={tied[0] + 1}"
        )
    return tied[0]


def kept_names(header: Sequence[str], indexes: Sequence[int], taken: set[str]) -> dict[str, int]:
    """Unique lower-case names for the columns that are kept as they are."""
    names: dict[str, int] = {}
    repeats: dict[str, int] = {}
    for index in indexes:
        base = header[index].strip().lower()
        base = (base[1:-1] if base[:1] + base[-1:] == "<>" else base).lstrip("_ ")
        selects = base == "*" or base[:1] + base[-1:] == "^$"  # to Polars, other columns
        name = base = base + "_" * selects or f"column_{index + 1}"
        while name in taken or name in names:
            repeats[base] = repeats.get(base, 1) + 1
            name = f"{base}_{repeats[base]}"
        names[name] = index
    return names
