"""The layouts of vendors' files, and how a file's layout is found."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import time
from functools import lru_cache
from pathlib import Path

from tickloft.market.schema import SHAPES, Basis
from tickloft.sources.tabular.layouts import lean
from tickloft.sources.tabular.layouts.layout import PLAIN, Layout
from tickloft.sources.tabular.options import Kind, ReadOptions


def _has(*names: str) -> str:
    return "^" + "".join(f"(?=.*,(?:{name}),)" for name in names)


STATED_INTERVAL = "tickloft_interval"  # a column of exports whose stamps would mislead

TICKLOFT = Layout(
    "tickloft",
    "^,time,symbol,(open,high,low,close,volume|price,size|bid,ask,bid_size,ask_size),",
    roles={"side": "side"},  # and not the column that it was read from
    ignored=(STATED_INTERVAL,),
    keeps_unpriced=True,
)
_EXPORTED = re.compile(r".*\.([1-9]\d?(?:[smdw]|mo)|(?:1?\d|2[0-3])h|ticks|quotes)")

_OHLC = "open,high,low,close"
_YAHOO = Layout(
    "yahoo", basis="splits", stamped="start", vendor="yahoo", current_tickers=True, live_row=True
)
# yfinance adjusts for dividends only from daily bars up.
_YFINANCE = replace(_YAHOO, name="yfinance", intraday_basis="splits")
# Without its row of tickers, a download is known by its capitals and its alphabetical order.
_YFINANCE_FLAT = re.compile(
    "(Date|Datetime|Price),(Ticker,)?(Adj Close,)?Close,High,Low,Open,(Repaired.,)?Volume(,.*)?"
)
_STOOQ = Layout("stooq", zone="Europe/Warsaw", basis="all", vendor="stooq", current_tickers=True)
_METASTOCK = Layout("metastock", _has("<ticker>", "<per>"), ignored=("<per>",))
_BINANCE = Layout(
    "binance",
    naming=r"(?P<symbol>[A-Z0-9_]+)-(?:(?P<every>\d+(?:[smhdw]|mo))|trades|aggTrades)-\d{4}.*",
    ignored=("ignore", "close_time", "close time"),
    zone="UTC",
    calendar="24/7",
    basis="raw",
    stamped="start",
)
_KLINES = (
    f"open_time,{_OHLC},volume,close_time,quote_volume,trades,"
    "taker_buy_volume,taker_buy_quote_volume,ignore"
)
_TRADES = "id,price,qty,quote_qty,time,is_buyer_maker,is_best_match"
_AGGREGATED = (
    "agg_trade_id,price,qty,first_trade_id,last_trade_id,time,is_buyer_maker,is_best_match"
)
_BINANCE_FORMS = (
    replace(_BINANCE, header=_has("open_time", "close_time", "count"), roles={"trades": "count"}),
    replace(_BINANCE, header=_has("is_buyer_maker")),
    replace(_BINANCE, cells="ENNNNNEN{5}", columns=_KLINES),
    replace(_BINANCE, cells="NNNNEBB?", columns=_TRADES),
    replace(_BINANCE, cells="NNNNNEBB?", columns=_AGGREGATED),
)
# Binance's markets share file names, so only a folder tells them apart.
_BINANCE_FOLDERS = {
    r"(?i)/mark[_-]?price\w*/": ".MARK",
    r"(?i)/index[_-]?price\w*/": ".INDEX",
    r"(?i)/premium[_-]?index\w*/": ".PREMIUM",
    r"(?i)/(futures|um|cm)/(?!(.*/)?spot/)": ".P",
}


def _binance(form: Layout) -> Iterator[Layout]:
    for folder, suffix in _BINANCE_FOLDERS.items():
        yield replace(form, path=folder, suffix=suffix)
    # Without such a folder, the instrument's exchange is recorded, so that one market cannot
    # overwrite another's bars. Futures have had a header since 2022, and spot files have none.
    if form.header:
        yield replace(form, stem=_BINANCE.naming, path="^(?!.*/spot/)", exchange="Binance Futures")
    else:
        yield replace(form, stem=r".*-20(2[3-9]|[3-9]\d)-\d\d.*", exchange="Binance")
    yield replace(form, path="/spot/", exchange="Binance")
    yield form


_PAIR = r"(?P<symbol>[A-Z0-9]{1,12}(?:USD[TC]?|EUR|GBP|CAD|JPY|CHF|AUD|XBT|ETH|DAI))"
_KRAKEN = Layout("kraken", calendar="24/7", basis="raw", vendor="kraken")
_METATRADER = Layout(
    "metatrader",
    naming=r"(?P<symbol>[A-Z][A-Za-z0-9.#]{2,}?)(?:(?<=[A-Za-z]{6})"
    r"(?P<every>1|5|15|30|60|240|1440|10080|43200)"
    r"|[_,]?(?P<period>[MH]\d{1,2}|D1|W1|MN1?|Daily|Weekly|Monthly))?(?:_\d{12}_\d{12})?",
    stamped="start",
)
_HISTDATA = Layout(
    "histdata",
    stem=r"(?:DAT|HISTDATA_COM)_[A-Z]+_.*",
    naming=r"(?:DAT|HISTDATA_COM)_[A-Z]+_(?P<symbol>[A-Z0-9]+)_(?:(?P<period>M1)|T).*",
    claimed_zone="-05:00",
    decimal=".",
    vendor="histdata",
)
_NSE = Layout(
    "nse",
    interval="1d",
    basis="raw",
    date_order="dmy",
    series="series",
    exchange="NSE",
    vendor="nse",
)
_DATABENTO = Layout(
    "databento",
    naming=r".*\.ohlcv-(?P<every>1[smhd])(?:\.(?P<symbol>.+))?|.*\.(?:trades|tbbo|mb[op].*|bbo.*)",
    zone="UTC",
    basis="raw",
    stamped="start",
    fixed_point=10**9,
    other_prices=r"(bid|ask)_px_\d\d",
    sides={"b": "buy", "a": "sell", "s": "sell", "buy": "buy", "sell": "sell", "n": None},
    vendor="databento",
)
_ALPHA_VANTAGE = Layout(
    "alpha vantage",
    naming=r"(?:extended_)?intraday_(?P<every>\d+)min_(?P<symbol>[^_]+).*",
    zone="America/New_York",
    intraday_basis="all",
    vendor="alphavantage",
    current_tickers=True,
)
_MASSIVE = Layout("massive", basis="raw", stamped="start", vendor="massive")
_MASSIVE_BARS = replace(
    _MASSIVE,
    header=_has("ticker", "window_start"),
    roles={"trades": "transactions"},
    zone="America/New_York",
)
_CRSP = Layout(
    "crsp",
    calendar="XNYS",
    basis="raw",
    date_order="mdy",
    kind="bars",
    midpoints=True,
    lasting_id="permno",
    returns=("retx", "dlyretx", "ret", "dlyret"),
    vendor="crsp",
)
_FXCM = Layout("fxcm", zone="UTC", stamped="start")
# The downloads are named after a week or a year: EURUSD/2022/1.csv.gz or EURUSD/2022.csv.gz.
_FXCM_DOWNLOAD = replace(
    _FXCM, date_order="mdy", symbol_folder=r"/([A-Z]{6})/20\d\d(?:/\d\d?)?\.csv(?:\.gz)?$"
)
_TUSHARE = Layout("tushare", zone="Asia/Shanghai", stamped_at_end=".*")
_TRADESTATION = Layout("tradestation", stamped="end", stamped_at_end=".*", date_order="mdy")
_NINJATRADER = Layout(
    "ninjatrader",
    stem=r".+\.(Last|Bid|Ask)|[A-Z0-9]+ [01]\d-\d\d",
    naming=r"(?P<symbol>.+?)(?:\.Last|\.(?P<suffix>Bid|Ask))?",
    zone="UTC",
    stamped_at_end=".*",
    decimal=".",
)
_NINJATRADER_TICKS = replace(_NINJATRADER, rewrite="ninjatrader ticks", kind="ticks")

_FREQTRADE = (
    r"(?P<symbol>[A-Z0-9]+(?:_[A-Z0-9]+){1,2})-(?P<every>\d+(?:[smhdw]|Mo?))"
    r"(?:-futures|-(?P<suffix>mark|index|premiumIndex|funding_rate))?"
)
# A funding rate is written as a bar's open, with zeros for the rest.
_FUNDING = Layout(
    "freqtrade funding",
    stem=".+-funding_rate",
    naming=_FREQTRADE,
    roles={"close": "open"},
    ignored=("high", "low", "close", "volume"),
    stamped="start",
)

# The first that fits is taken.
LAYOUTS = (
    TICKLOFT,
    *lean.LAYOUTS,
    replace(_YFINANCE, header=_has("stock.?splits|<tickers>", "adj.?close")),
    replace(_YFINANCE, header=_has("stock.?splits|<tickers>", "close"), basis="all"),
    # Until 2017 the volume came before Adj Close, and Close was not adjusted for splits.
    replace(_YAHOO, header=r",close\*?,adj close\**,volume,"),
    replace(_YAHOO, header="^,date,(dividends,(stock splits,)?|stock splits,)$"),
    Layout(
        "finnhub quotes",
        _has("t", "a", "av", "b", "bv"),
        roles={"time": "t", "ask": "a", "ask_size": "av", "bid": "b", "bid_size": "bv"},
    ),
    Layout(
        "tiingo",
        _has("close", "divcash", "splitfactor"),
        basis="raw",
        vendor="tiingo",
        current_tickers=True,
    ),
    Layout(
        "quandl",
        _has("close", "ex-?dividend", "split[ _]?ratio"),
        naming=r"(?:WIKI|EOD)[-_](?P<symbol>(?!PRICES).+)",
        basis="raw",
        vendor="quandl",
        current_tickers=True,
    ),
    Layout(
        "alpha vantage",
        _has(r"(\d\. )?split[_ ]coefficient"),
        basis="raw",
        vendor="alphavantage",
        current_tickers=True,
    ),
    Layout(
        "nasdaq",
        _has("close/last"),
        basis="splits",
        date_order="mdy",
        vendor="nasdaq",
        current_tickers=True,
    ),
    Layout(
        "investing.com",
        r",(vol|wol|hac)\.?,[^,]*%[^,]*,$|,change %,$",
        naming=r"(?P<symbol>.+?) (?:(?:Stock Price|ETF Stock Price) History|Historical Data"
        r"|Geçmiş Verileri)",
        stamped="start",
    ),
    replace(_ALPHA_VANTAGE, header=f"^,time(stamp)?,{_OHLC},volume,$", stem=_ALPHA_VANTAGE.naming),
    replace(_ALPHA_VANTAGE, header=_has(r"1\. open", r"4\. close", r"5\. volume")),
    Layout(
        "sharadar",
        _has("ticker", "close", "closeunadj"),
        basis="splits",
        vendor="sharadar",
        current_tickers=True,
    ),
    replace(_MASSIVE_BARS, path="/us_stocks_sip/minute_aggs", interval="1m", calendar="XNYS"),
    replace(_MASSIVE_BARS, path="/us_stocks_sip/day_aggs", interval="1d", calendar="XNYS"),
    replace(_MASSIVE_BARS, path="/minute_aggs", interval="1m"),
    replace(_MASSIVE_BARS, path="/(us_indices|us_options_opra)/day_aggs", interval="1d"),
    # A future's session starts on the evening before its day.
    replace(
        _MASSIVE_BARS,
        header=_has("ticker", "window_start", "session_end_date"),
        path="/session_aggs",
        roles={"time": "session_end_date", "trades": "transactions"},
        interval="1d",
    ),
    _MASSIVE_BARS,
    replace(_MASSIVE, header=_has("ticker", "timestamp", "session_end_date")),
    replace(_MASSIVE, header=_has("ticker", "sip_timestamp", "bid_price", "tape"), calendar="XNYS"),
    replace(
        _MASSIVE,
        header=_has("ticker", "sip_timestamp", "price", "tape"),
        roles={"trade_id": "id"},
        calendar="XNYS",
        conditions="massive-us",
    ),
    replace(_MASSIVE, header=_has("ticker", "sip_timestamp")),
    replace(
        _MASSIVE,
        header=_has("ticker", "participant_timestamp"),
        roles={"time": "participant_timestamp", "trade_id": "id"},
    ),
    Layout(
        "alpaca",
        _has("timestamp", "close", "trade_count", "vwap"),
        roles={"trades": "trade_count"},
        stamped="start",
    ),
    Layout(
        "alpaca",
        _has("t", "p", "s", "i"),
        roles={"time": "t", "price": "p", "size": "s", "trade_id": "i", "side": "tks"},
    ),
    Layout(
        "alpaca",
        _has("t", "bp", "bs", "ap", "as"),
        roles={"time": "t", "bid": "bp", "bid_size": "bs", "ask": "ap", "ask_size": "as"},
    ),
    replace(
        _CRSP,
        header=_has("prc", "permno|permco|cfacpr|bidlo|shrout"),
        roles={
            **{"open": "openprc", "high": "askhi", "low": "bidlo", "close": "prc"},
            "dividend": "divamt",
        },
        share_factor="cfacpr",
        monthly_lots=100,
    ),
    replace(
        _CRSP,
        header=_has("dlycaldt", "dlyprc"),
        roles={
            **{"open": "dlyopen", "high": "dlyhigh", "low": "dlylow", "close": "dlyprc"},
            **{"volume": "dlyvol", "dividend": "dlyorddivamt"},
        },
        share_factor="dlycumfacpr",
    ),
    replace(
        _CRSP,
        header=_has("mthcaldt", "mthprc"),
        roles={"time": "mthcaldt", "close": "mthprc", "volume": "mthvol"},
        interval="1mo",
        share_factor="mthcumfacpr",
    ),
    replace(_TUSHARE, header=_has("ts_code", "trade_time", "close", "oi")),  # futures
    replace(_TUSHARE, header=_has("ts_code", "trade_time", "close"), auction_at=time(9, 30)),
    # Beside a volume, Up and Down in any other place may be indicators.
    replace(_TRADESTATION, header=f"^,date,time,{_OHLC},(vol(ume)?,up,down|up,down,vol(ume)?),"),
    replace(
        _TRADESTATION,
        header=_has("date", "time", "close", "up", "down") + "(?!.*,vol(ume)?,)",
        roles={"volume": "up"},
        more_volume="down",
    ),
    replace(_TRADESTATION, header=f"^,date,time,{_OHLC},vol,oi,"),
    replace(_NINJATRADER, cells="(S|D)N{5}", columns=f"time,{_OHLC},volume", rows="^[^,]*;"),
    replace(_NINJATRADER_TICKS, cells="(S|N)NN", columns="time,price,size", rows=r"^\d{8} "),
    replace(_NINJATRADER_TICKS, cells="NNNNN", columns="time,price,bid,ask,size", rows=r"^\d{8} "),
    *(
        Layout(
            "interactive brokers",
            _has("date|time|datetime", "close", average, "barcount"),
            roles={"vwap": average, "trades": "barcount"},
            basis="splits",
            stamped="start",
        )
        for average in ("average", "wap")
    ),
    Layout(
        "coinmarketcap",
        _has("timeopen", "timeclose", "marketcap"),
        naming=r"(?P<symbol>[^_]+)(?:_.*)?",
        roles={"time": "timeopen"},
        ignored=("name",),  # the site's number for the coin
        calendar="24/7",
    ),
    Layout("ecb", "^,date,usd,jpy,", stem="eurofxref.*", base_currency="EUR"),
    replace(_FXCM_DOWNLOAD, header="^,datetime,bid,ask,$", path=_FXCM_DOWNLOAD.symbol_folder),
    replace(_FXCM_DOWNLOAD, header="^,datetime,bidopen,bidhigh,bidlow,bidclose,askopen,"),
    replace(_FXCM, header=",bidopen,bidclose,bidhigh,bidlow,askopen,askclose,"),
    replace(_FXCM, header=_has("bidopen", "bidclose", "askclose", "tickqty")),
    # Tehran's <OPEN> is the previous close, and its <OPENINT> counts trades.
    Layout(
        "tsetmc",
        _has("<ticker>", "<first>", "<open>", "<last>"),
        roles={"open": "<first>", "trades": "<openint>"},
        ignored=("<per>",),
    ),
    replace(
        _STOOQ,
        # Other sites write this header too, but name their files in capitals or by dates.
        header="^,<ticker>,<per>,<date>,<time>,<open>,<high>,<low>,<close>,<vol>,<openint>,$",
        stem=r"(?!.*_\d{6}_\d{6})[^A-Z]+",
        ignored=("<per>",),
        stamped_at_end="1h",
    ),
    Layout(
        "finam ticks",
        ",<date>,<time>,<last>,<vol>,",
        roles={"size": "<vol>", "trade_id": "<id>", "side": "<oper>"},
        ignored=("<per>",),
    ),
    _METASTOCK,
    replace(
        _STOOQ,
        header=f"^,(date,{_OHLC},(volume,)?(openint,)?$|data,otwarcie,najwyzszy,)",
        stem=r"\^?[a-z0-9_.-]+_[dwmqy](?: ?\(\d+\))?",
        naming=r"(?P<symbol>.+?)(?:_(?P<market>us|uk|de|jp|hk|hu|[cfbv]))?_(?P<period>[dwmqy])\b.*",
        stamped="end",
    ),
    replace(
        _STOOQ,
        header=f"^,date,{_OHLC},volume,openint,",
        stem=r".+\.us",
        naming=r"(?P<symbol>.+)\.(?P<market>us)",
    ),
    *(layout for form in _BINANCE_FORMS for layout in _binance(form)),
    Layout(
        "cryptodatadownload",
        r"^,unix( timestamp)?,date,symbol,|^,date,symbol,.*,volume \w+,volume \w+,",
        # The epoch column changes unit within some files, and spreadsheets round it.
        roles={"time": "date"},
        ignored=("unix", "unix timestamp"),
        zone="UTC",
        calendar="24/7",
        basis="raw",
    ),
    replace(_HISTDATA, cells="SN{5}", columns=f"time,{_OHLC},volume"),
    replace(_HISTDATA, cells="DTN{5}", columns=f"date,time,{_OHLC},volume"),
    replace(_HISTDATA, cells="W[SE]N{5}", columns=f"symbol,time,{_OHLC},volume"),
    replace(_HISTDATA, cells="SNNN", columns="time,bid,ask,volume", ignored=("volume",)),
    replace(_HISTDATA, cells="SNN", columns="time,price,size", stem=r".*_T_LAST_.*"),
    replace(_HISTDATA, cells="SNN", columns="time,bid,bid_size", stem=r".*_T_BID_.*"),
    replace(_HISTDATA, cells="SNN", columns="time,ask,ask_size", stem=r".*_T_ASK_.*"),
    replace(_KRAKEN, cells="ENN", columns="time,price,size", stem=_PAIR),
    replace(
        _KRAKEN,
        cells="EN{6}",
        columns=f"time,{_OHLC},volume,trades",
        stem=rf"{_PAIR}_\d+",
        naming=rf"{_PAIR}_(?P<every>\d+)",
    ),
    replace(_METATRADER, header=_has("<tickvol>"), roles={"volume": "<tickvol>"}),
    replace(_METATRADER, header=_has("<bid>", "<ask>")),
    replace(_METATRADER, cells="DTN{4,5}", columns=f"date,time,{_OHLC},volume"),
    replace(_METATRADER, cells="DTN{7}", columns=f"date,time,{_OHLC},volume,vol,spread"),
    Layout(
        "dukascopy",
        rf"^,(gmt time|local time|utc|time \(\w+\)),({_OHLC},volume|ask,bid,askvolume,bidvolume),$",
        naming=r"(?P<symbol>.+?)_(?:Candlestick_(?P<every>\d+_[A-Za-z]+)_(?:BID|(?P<suffix>ASK))|Ticks"
        r"|(?:\d+ \w+|Hourly|Daily|Weekly|Monthly)_(?:Bid|(?P<other_suffix>Ask)))_.*",
        date_order="dmy",
        stamped="start",
    ),
    Layout(
        "tradingview",
        f"^,time,{_OHLC},",
        stem=r".+, \d*[SDWM]?(?:[ _(].*)?",
        # BATS stands for the free feed of any US share, and not for where it is listed.
        naming=r"(?:(?:BATS|(?P<exchange>FX_IDC|(?:CME|CBOT|COMEX|NYMEX)_MINI|[A-Z0-9]+))_"
        r"(?:DLY?_|EOD_)?)?(?P<symbol>.+), (?P<every>\d*[SDWM]?).*",
        stamped="start",
        vendor="tradingview",
    ),
    replace(_NSE, header=_has("symbol", "series", "tottrdqty|ttl_trd_qnty|total traded quantity")),
    # The BSE writes this form too, and a column says whose it is.
    replace(
        _NSE,
        header=_has("tckrsymb", "sctysrs"),
        series="sctysrs",
        roles={"exchange": "src"},
        exchange=None,
    ),
    replace(
        _NSE,
        header=_has("series", r"prev\.? close"),
        naming=r"Quote-Equity-(?P<symbol>.+?)-[A-Z0-9]{2}-\d\d-.*",
    ),
    Layout(
        "nautilus",
        _has("ts_event", "ts_init"),
        symbol_folder=r"/data/(?:quote_tick|trade_tick|bar)s?/([^/]+?)(?:-\d+-[A-Z]+-LAST-[A-Z]+)?/[^/]+$",
        rewrite="nautilus",
        sides={
            "1": "buy",
            "buyer": "buy",
            "2": "sell",
            "seller": "sell",
            "0": None,
            "no_aggressor": None,
        },
        zone="UTC",
    ),
    # Coinbase names the side of the order that was resting.
    Layout(
        "coinbase",
        _has("maker_order_id", "taker_order_id", "sequence", "side"),
        sides={"buy": "sell", "sell": "buy"},
    ),
    # Book updates have a price and a size too, and are not trades.
    replace(_DATABENTO, header=_has("ts.event", "publisher.id", "action"), where={"action": "T"}),
    replace(_DATABENTO, header=_has("ts.event", "bid_px_00"), roles={"bid": "bid_px_00"}),
    replace(_DATABENTO, header=_has("ts.event", "publisher.id", "instrument.id")),
    replace(_DATABENTO, header=_has("ts.event", "product.id"), fixed_point=0),
    # Perhaps part of a Databento file.
    Layout("plain", _has("ts.event|ts.recv"), fixed_point=0, sides=_DATABENTO.sides),
    Layout(
        "euronext list",
        _has("isin", "symbol", "market", "last date/time|last trade mic time"),
        # A row is its last traded day, stamped with the time of that day's last trade.
        interval="1d",
        roles={"close": "last price"},  # a Closing Price beside it may be another day's
        ignored=("time zone",),
        basis="raw",
        date_order="dmy",
        decimal=".",
        vendor="euronext",
    ),
    Layout(
        "euronext",
        _has("number of shares", "number of trades"),
        naming=r"(?P<symbol>.+)_historical_price.*",
        unnamed_last="vwap",
        date_order="dmy",
        decimal=".",
        vendor="euronext",
    ),
    Layout("boursorama", "^,date,ouv,haut,bas,clot,", zone="Europe/Paris", date_order="dmy"),
    replace(_FUNDING, cells="EN{5}", columns=f"time,{_OHLC},volume"),
    replace(_FUNDING, header=f"^,date,{_OHLC},volume,$"),
    Layout(
        "freqtrade",
        cells="EN{5}",
        columns=f"time,{_OHLC},volume",
        stem=_FREQTRADE,
        naming=_FREQTRADE,
        stamped="start",
    ),
    Layout("freqtrade", f"^,date,{_OHLC},volume,$", stem=_FREQTRADE, naming=_FREQTRADE),
    Layout("no header", cells="(E|D|S)N{4,6}", columns=f"time,{_OHLC},volume,column_7"),
    Layout("no header", cells="W(E|D|S)N{4,5}", columns=f"symbol,time,{_OHLC},volume"),
    Layout("no header", cells="WDTN{4,5}", columns=f"symbol,date,time,{_OHLC},volume"),
    Layout("no header", cells="ENN", columns="time,price,size"),
)


# Names of the close that only a layout knows, such as CRSP's PRC. A line with one is a header.
LAYOUT_CLOSES = {each.roles["close"] for each in LAYOUTS if "close" in each.roles}

# Finnhub's name for an exchange's downloads -> its calendar and condition table.
DOWNLOADS = {"to_trade_": ("XTSE", None), "us_trade_": ("XNYS", "finnhub-us")}
_DOWNLOAD = re.compile(rf"(?:^|[/\\:])({'|'.join(DOWNLOADS)})20\d\d")


def download_market(path: str) -> tuple[str | None, str | None]:
    """The calendar and condition table of trades in a download that was unpacked or repacked."""
    found = _DOWNLOAD.findall(path.lower())
    return DOWNLOADS[found[-1]] if found else (None, None)


def signature(header: Sequence[str], labelled: bool = False) -> str:
    """What `Layout.header` is searched in. yfinance's row of tickers counts as a name."""
    names = [name.strip().lower().replace(",", " ") for name in header]
    labelled = labelled or bool(_YFINANCE_FLAT.fullmatch(",".join(filter(None, header))))
    return "," + ",".join(dict.fromkeys(filter(None, names))) + (",<tickers>," if labelled else ",")


def find_layout(
    header: str | None, cells: str | None, stem: str, path: str = "", rows: str = ""
) -> Layout:
    """The layout of a file with this header signature, or else these kinds of cell."""
    whole_path = None
    for layout in _candidates(header, cells):
        if layout is TICKLOFT and (match := _EXPORTED.fullmatch(stem)):
            return exported(match[1])
        if layout.stem and not re.fullmatch(layout.stem, stem):
            continue
        if layout.rows and not re.search(layout.rows, rows, re.MULTILINE):
            continue
        if layout.path:
            whole_path = whole_path or (Path(path).absolute().as_posix() if stem else "/")
            if not re.search(layout.path, whole_path.replace(":", "/")):
                continue
        return layout
    return PLAIN


@lru_cache(maxsize=64)
def exported(
    interval: str | None = None, basis: Basis | None = None, calendar: str | None = None
) -> Layout:
    """The layout of a file that Tickloft wrote, given what its name or metadata states."""
    kinds: dict[str | None, Kind | None] = {"ticks": "ticks", "quotes": "quotes"}
    kind = kinds.get(interval) if interval is None or interval in SHAPES else "bars"
    stated = ReadOptions(interval=interval if kind == "bars" else None, basis=basis)
    return replace(TICKLOFT, kind=kind, interval=stated.interval, basis=basis, calendar=calendar)


@lru_cache(maxsize=64)
def _candidates(header: str | None, cells: str | None) -> list[Layout]:
    if header is not None:
        return [each for each in LAYOUTS if each.header and re.search(each.header, header[:4000])]
    # What looks like an epoch or a date may as well be a large number.
    wider = str.maketrans({"N": "[NE8_]", "D": "(?:D|8)"})
    return [
        each
        for each in LAYOUTS
        if each.cells and re.fullmatch(each.cells.translate(wider), cells or "")
    ]
