"""The names that columns go by, in many languages."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

from tickloft.sources.tabular.options import ADJUSTED

# Volumes that are, or may be, the day's running total.
_RUNNING = (
    "cumulativevolume cumvolume cumvol cumqty accvolume accumulatedvolume acctradevolume "
    "runningvolume"
)
_TOTAL = "totalvolume totaltradedquantity dayvolume"  # of the day for ticks, of the bar for bars
_BUYER_IS_MAKER = "isbuyermaker buyerismaker buyermaker wasthebuyerthemaker"

# Names without case, accents or punctuation, best first. After the | come those of languages whose
# dates put the day first.
_SPELLINGS = {
    "time": "time datetime timestamp tsrecv tsevent opentime transacttime transactiontime gmttime "
    "localtime utc timeutc utctime datetimeutc timestamputc dateutc timestampms timems "
    "timestampns siptimestamp windowstart starttime timeopen timeperiodstart tradetime "
    "lastdatetime lasttradedatetime lasttrademictime unixtimestamp unixtime unix epoch ts t date "
    "date1 tradedate traddt tradingday indexdate dtyyyymmdd day dt eventtime bartime candletime "
    "candledatetimeutc begin tradingdate pricedate quotedate observationdate datadate dlycaldt "
    "businessdate navdate asofdate dates snappedat createdtime closetime endtime end "
    "日期 交易日期 交易日 时间 時間 交易时间 成交时间 日付 日付け 年月日 日時 時刻 "
    "일자 날짜 일시 시간 | datum fecha data dato tarih дата seance jour zeit uhrzeit heure hora "
    "ora czas tijd tid время",
    "symbol": "symbol ticker tckrsymb sym stock tickersymbol stocksymbol symbolid instrument pair "
    "code security tscode stockcode secid ric tic tradingsymbol permno "
    "股票代码 证券代码 代码 合约代码 證券代號 股票代號 銘柄コード コード 종목코드 티커 "
    "| ativo symbole simbolo mnemo walor тикер",
    "open": "open openprice priceopen openingprice opening opnpric openindexvalue pxopen openp "
    "prcod o "
    "开盘 开盘价 開盤 開盤價 始値 시가 | ouv ouverture premier eroffnung eroffn eroffnungskurs "
    "eroeffnung erster apertura abertura otwarcie openingskoers oppen oppning oppningskurs apning "
    "acilis откр открытие",
    "high": "high highprice pricehigh highestprice hghpric highindexvalue pxhigh prchd h "
    "最高 最高价 最高價 高 高値 고가 | haut plushaut hoch hochstkurs tageshoch maximo maxima "
    "massimo najwyzszy hoog hoogste hogsta hogst hoy yuksek макс максимум max",
    "low": "low lowprice pricelow lowestprice lwpric lowindexvalue pxlow prcld l "
    "最低 最低价 最低價 低 安値 저가 | bas plusbas tief tiefstkurs tagestief minimo minima "
    "najnizszy laag laagste lagsta lagst lav dusuk мин минимум min",
    "close": "close closeprice priceclose closingprice closing closelast clspric "
    "closingindexvalue closep prccd c "
    "收盘 收盘价 收盤 收盤價 收市 終値 종가 | clot cloture fermeture schluss "
    "schlusskurs cierre chiusura fechamento fecho zamkniecie slot slotkoers stangning slutkurs "
    "sluttkurs kapanis закрытие",
    "price": "price tradeprice p last lastprice pxlast ltp nav "
    "成交价 成交价格 成交價 最新价 价格 价 現在値 約定値 현재가 체결가 | dernier cours prix "
    "zuletzt letzter kurs preis ultimo precio prezzo preco laatste koers ostatnio cena senaste "
    "siste simdi цена",
    # Beside a Portuguese quantidade, the volume is the money traded.
    "volume": "quantidade volume vol volumn tradingvolume cshtrd periodvolume tradevolume "
    "tottrdqty ttltrdqnty ttltradgvol "
    f"{_TOTAL} volumetraded numberofshares noofshares sharestraded tickvolume tickvol pxvolume "
    f"basevolume volumefrom v {_RUNNING} 成交量 交易量 成交股數 出来高 거래량 "
    "| stucke stuecke stuck volumen volumi wolumen wol volym volum hac hacim объем",
    "size": "size tradesize lastsize qty quantity shares lastqty lastquantity 现手 체결량 "
    "| quantite menge cantidad quantita",
    "bid": "bid bidprice bidpx bidpx00 bestbid bestbidprice bidprice1 bid1 pricebid 买一价 | geld",
    "ask": "ask askprice askpx askpx00 bestask bestaskprice offer offerprice askprice1 ask1 卖一价 "
    "priceask | brief",
    "bid_size": "bidsize bidvolume bidvol bidqty bidsz bidsz00 bestbidqty bidquantity bidamount "
    "bidsiz bestbidsize bidvolume1 bidsize1 sizebid 买一量",
    "ask_size": "asksize askvolume askvol askqty asksz asksz00 bestaskqty askquantity askamount "
    "asksiz bestasksize offersize askvolume1 asksize1 sizeask 卖一量",
    **{name: f"adj{name[4:]} adjusted{name[4:]} {name[4:]}adj" for name in ADJUSTED},
    "vwap": "vwap vw",
    "trades": "trades tradecount numberoftrades numtrades nooftrades ntrades totaltrades "
    "transactions 成交笔数 成交筆數",
    "open_interest": "openinterest oi prevdayopeninterest 持仓量 建玉 미결제약정",
    "dividend": "dividend dividends divcash exdividend dividendamount | dividende dividendo",
    "split": "split splits stocksplits splitratio splitfactor splitcoefficient",
    "trade_id": "tradeid aggtradeid trdmatchid matchid execid executionid tradeno 成交编号",
    "side": "aggressorside aggressor takerside side tradeside buysell direction "
    f"{_BUYER_IS_MAKER} 买卖方向 买卖盘性质 性质",
    "conditions": "conditions condition cond salecondition",
    "exchange": "exchange market venue | marche borse mercado",
    "currency": "currency tradingcurrency ccy | devise wahrung moneda divisa moeda valuta waluta",
    "isin": "isin",
    "name": "name companyname indexname company fininstrmnm 名称 股票名称 銘柄名 종목명 "
    "| nom libelle nombre nome naam nazwa",
}
_SPELLINGS["adj_close"] += " 終値調整値 調整後終値 수정종가"

# A list number before a name, or a unit after it.
_DECORATION = re.compile(r"^\d[a-z]?\. |[(\[]([A-Z]{2,4}|[$€£元円원股株])[)\]]$")
TICKER_NAME = re.compile(
    r"[.^/$@]?[A-Z0-9][A-Z0-9=.:&/!_-]*( [A-Z]{1,2})?( (Equity|Index|Comdty))?"
)
_INSTRUMENT = re.compile(
    "(inst(rument)?|stock|scrip|sec(urity)?|asset|product|coin|trading|market)(id|name|code)"
    "|asset|coin|product|isin|cusip|figi|conid|gvkey"
)
_DAY = re.compile("dat|day|dt|jour|seance|fecha|tarih|\u0434\u0430\u0442|日|일자|날짜")


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """A column's name without case, accents, punctuation or unit, for comparing names."""
    bare = _DECORATION.sub("", unicodedata.normalize("NFKC", name).strip())
    plain = unicodedata.normalize("NFKD", bare.casefold()).replace("%", "pct")
    letters = "".join(filter(str.isalnum, plain.translate({305: "i", 248: "o"})))
    return unicodedata.normalize("NFC", letters)  # puts Korean syllables together again


_NAMES = {
    role: [*map(name_key, names.replace("|", "").split())] for role, names in _SPELLINGS.items()
}
_ROLE_OF = {name: role for role, names in _NAMES.items() for name in names}
_DAY_FIRST = {name for names in _SPELLINGS.values() for name in names.partition("|")[2].split()}


def role_of(name: str) -> str | None:
    return _ROLE_OF.get(name_key(name))


def preference(role: str, name: str) -> int:
    """Of two columns that could play a role, the one with the lower number does."""
    return _NAMES[role].index(name_key(name))


def implies_day_first(name: str) -> bool:
    return name_key(name) in _DAY_FIRST


def names_date(name: str) -> bool:
    """Whether a column's name promises days rather than times."""
    return _DAY.search(name_key(name)) is not None and "time" not in name_key(name)


def names_end(name: str) -> bool:
    """Whether a time column's name says that it holds the ends of bars."""
    return name_key(name) in ("closetime", "endtime", "end")


def names_buyer_as_maker(name: str) -> bool:
    return name_key(name) in _BUYER_IS_MAKER.split()


def may_name_instrument(name: str) -> bool:
    """Whether a column may tell instruments apart, or may only number or describe the file's."""
    return _INSTRUMENT.fullmatch(name_key(name)) is not None


def names_last_price(name: str) -> bool:
    return name_key(name) in ("last", "lastprice", "ltp", "最新价")


def names_running_total(name: str) -> bool:
    return name_key(name) in _RUNNING.split()


def names_total(name: str) -> bool:
    return name_key(name) in _TOTAL.split()


_FIELD = r"(?P<field>open|high|low|close|volume|adj[ _.]?close|adjusted|{})"
_AFFIXED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<affix>bid|ask|mid)[ _.]?" + _FIELD.format("[ohlc]"),
        r"(?P<affix>.+?)(?:[ _.:-]+|(?-i:(?<=[a-z])(?=[A-Z])))" + _FIELD.format("vol"),
        _FIELD.format("vol")
        + r"(?:[ _.:-]+|(?=bid|ask|mid)|(?-i:(?<=[a-z])(?=[A-Z])))(?P<affix>.+)",
    )
]


def split_affix(name: str) -> tuple[str, str] | None:
    """The two parts of a name such as BidOpen or Close_KO: the affix and the role."""
    for pattern in _AFFIXED:
        if match := pattern.fullmatch(name.strip("<> ")):
            return match["affix"], role_of(match["field"]) or "adj_close"
    return None
