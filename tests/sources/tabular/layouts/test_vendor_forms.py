"""Vendors' less common files, with invented rows under the headers that they document."""

import math
import random
from datetime import date
from itertools import pairwise

import polars as pl
import pytest

from tests.sources.tabular.helpers import HEADER, daily, utc, zipped
from tickloft import TickloftError


@pytest.fixture
def store(loft, tmp_path):
    def store(name, content, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return loft.import_files(path, **options)

    return store


@pytest.mark.parametrize(
    "header", ["PERMNO,date,TICKER,PRC,CFACPR", "PERMNO,MthCalDt,Ticker,MthPrc,MthCumFacPr"]
)
def test_crsp_months_adjust_for_splits(loft, store, header):
    rows = [("06-30", 360, 4), ("07-31", 400, 4), ("08-31", 110, 1), ("09-30", 120, 1)]
    store("msf.csv", header + "".join(f"\n1,2020-{day},A,{p},{factor}" for day, p, factor in rows))
    for adjust, closes in (("none", [360, 400]), ("splits", [90, 100]), ("all", [90, 100])):
        bars = loft.bars("A", interval="1mo", adjust=adjust)
        assert bars["close"].to_list() == [*closes, 110, 120]


def test_crsp_splits_follow_the_security_and_not_the_ticker(loft, store):
    report = store(
        "dsf.csv",
        "PERMNO,date,TICKER,PRC,CFACPR\n1,20200601,A,30,3\n1,20200602,A,30,3\n"
        "2,20200602,OLD,80,2\n2,20200603,NEW,40,1\n3,20200604,A,50,1\n",
    )
    actions = loft.table("actions").select("symbol", "ex_date", "amount")
    assert actions.rows() == [("NEW", date(2020, 6, 3), 2)]
    assert any("more than one security had the ticker A;" in note for note in report.notes)


def test_crsp_rows_without_a_ticker_point_to_the_permno(loft, store):
    text = "PERMNO,date,TICKER,PRC,CFACPR\n7,20200601,,30,2\n7,20200602,A,15,1\n"
    with pytest.raises(TickloftError, match='"symbol": "permno"'):
        store("dsf.csv", text)
    store("dsf.csv", text, columns={"symbol": "permno"})
    assert loft.bars("7", adjust="all")["close"].to_list() == [15, 15]


@pytest.mark.parametrize(
    "header", ["PERMNO,date,TICKER,PRC,VOL", "PERMNO,DlyCalDt,Ticker,DlyPrc,DlyVol"]
)
@pytest.mark.parametrize(
    "rows",
    [
        ",,,USD,shares\n7,20200601,A,30,5\n7,20200602,A,-31,0\n",
        "7,43983,A,30,5\n7,43984,A,-31,0\n",
    ],
    ids=["units", "serial dates"],
)
def test_crsp_headers_are_found_by_name(loft, store, header, rows):
    store("dsf.csv", f"{header}\n{rows}")
    bars = loft.bars("A").select("time", "close")
    assert bars.rows() == [(date(2020, 6, 1), 30), (date(2020, 6, 2), 31)]


def test_crsp_files_without_usable_rows_say_so(store):
    header = "PERMNO,date,TICKER,PRC,VOL\n"
    assert any("has no rows" in note for note in store("empty.csv", header).notes)
    with pytest.raises(TickloftError, match=r"line 2: .*'dollars' is not a number"):
        store("dsf.csv", header + "id,day,text,dollars,shares\n7,20200601,A,30,5\n")


def test_massive_days_of_futures_and_indices(loft, store):
    store(
        "us_futures_cme/session_aggs_v1/2025-08-25.csv",
        "ticker,exchange,session_end_date,window_start,open,high,low,close,volume,transactions\n"
        "ESZ5,4,2025-08-25,1756072800000000000,5,7,4,6,2,1\n",
    )
    store(
        "us_indices/day_aggs_v1/2025-08-25.csv",
        "ticker,open,close,high,low,window_start\nI:X,1,2,3,1,1756098000000000000\n",
    )
    day = date(2025, 8, 25)
    assert loft.bars().select("time", "close").rows() == [(day, 6), (day, 2)]


def test_alpacas_replies_of_trades_and_quotes(loft, store):
    stamp = '"t":"2024-03-04T15:00:00.1Z","c":["R"],"z":"A"'
    store("t.json", f'{{"trades":{{"KO":[{{{stamp},"x":"V","p":60,"s":100,"i":1}}]}}}}')
    store("q.json", f'{{"quotes":[{{{stamp},"ap":60,"as":1,"bp":59,"bs":2}}],"symbol":"KO"}}')
    assert loft.ticks("KO").select("price", "size").rows() == [(60, 100)]
    assert loft.quotes("KO").select("bid", "ask", "bid_size", "ask_size").row(0) == (59, 60, 2, 1)


def test_interactive_brokers_wap_counts_and_quotes(read):
    rows = read(
        "date,open,high,low,close,volume,wap,barCount\n"
        "20240304,1,3,1,2,5,1.5,4\n20240305,1,3,1,2,-1,-1,-1\n"
    )
    assert rows.select("vwap", "trades", "barcount").rows() == [(1.5, 4, 4), (None, None, None)]
    rows = read("time,priceBid,priceAsk,sizeBid,sizeAsk\n2024-03-05 15:00:00+00:00,10,11,1,2\n")
    assert rows.select("bid", "ask", "bid_size", "ask_size").rows() == [(10, 11, 1, 2)]


def test_fxcm_downloads_are_month_first_and_named_by_their_folder(loft, store):
    ticks = "DateTime,Bid,Ask\n01/07/2018 22:00:01.123,1.2,1.3\n".encode("utf-16-le")
    with pytest.raises(TickloftError, match="utf-16-le"):
        store("EURUSD/2018/2.csv", ticks)
    store("EURUSD/2018/2.csv", ticks, encoding="utf-16-le")
    assert loft.quotes("EURUSD")["time"].to_list() == [utc(2018, 1, 7, 22, 0, 1, 123_000)]
    header = "DateTime,BidOpen,BidHigh,BidLow,BidClose,AskOpen,AskHigh,AskLow,AskClose"
    minutes = "".join(f"\n01/07/2018 22:0{n}:00.000,1,2,1,2,1,3,1,3" for n in range(8))
    store("m1/GBPUSD/2018/2.csv", header + minutes)
    assert loft.bars("GBPUSD", interval="1m")["time"][0] == utc(2018, 1, 7, 22)


@pytest.mark.parametrize(("market", "hour"), [("oanda", 0), ("fxcm", 5)])
def test_lean_currencies(loft, store, market, hour):
    ticks = zipped({"20140506_eurusd_tick_quote.csv": "1000,1.1,1.2\n2000,1.2,1.3\n"})
    store(f"forex/{market}/tick/eurusd/20140506_quote.zip", ticks)
    first = loft.quotes("EURUSD").select("time", "bid", "ask").row(0)
    assert first == (utc(2014, 5, 6, hour, 0, 1), 1.1, 1.2)
    hours = "".join(f"20140506 0{n}:00,1.1,1.3,1,1.2,0,1.2,1.4,1.1,1.3,0\n" for n in range(8))
    store(f"forex/{market}/hour/eurusd.zip", zipped({"eurusd.csv": hours}))
    first = loft.bars("EURUSD.BID", interval="1h").select("time", "close").row(0)
    assert first == (utc(2014, 5, 6, hour), 1.2)


def test_lean_crypto_days_and_minutes_are_one_symbol(loft, store):
    days = "".join(f"2018040{n} 00:00,74,76,73,75,1.5\n" for n in range(1, 8))
    minutes = "".join(f"{60_000 * n},74,76,73,75,1.5\n" for n in range(8))
    store("crypto/coinbase/daily/btcusd_trade.zip", zipped({"btcusd.csv": days}))
    store(
        "crypto/coinbase/minute/btcusd/20180404_trade.zip",
        zipped({"20180404_btcusd_minute_trade.csv": minutes}),
    )
    assert loft.ls().select("symbol", "calendar").unique().rows() == [("BTCUSD", "24/7")]


@pytest.mark.parametrize("ticker", ["tcs", "yesbank"])
def test_lean_prices_of_an_unknown_market_ask_for_their_scale(loft, store, ticker):
    minutes = "".join(
        f"{36_000_000 + 60_000 * n},930000,940000,920000,935000,1\n" for n in range(8)
    )
    path = f"equity/india/minute/{ticker}/20190709_trade.zip"
    content = zipped({f"20190709_{ticker}_minute_trade.csv": minutes})
    with pytest.raises(TickloftError, match="price_scale"):
        store(path, content, tz="Asia/Kolkata")
    store(path, content, tz="Asia/Kolkata", price_scale=1e-4)
    assert loft.bars(interval="1m")["close"].unique().to_list() == [93.5]


@pytest.mark.parametrize(
    "tickers", ["HD,LOW", "V,MA", "AAPL,C,O,V,T,L", "AAPL,LOW,OPEN,KO", "AAPL,DAY,DT,KO,TS,ORA"]
)
def test_tickers_of_a_wide_table_may_be_spelt_like_fields(read, tickers):
    prices = ",".join(str(10 + n) for n in range(tickers.count(",") + 1))
    rows = read(f"Date,{tickers}\n2024-03-04,{prices}\n2024-03-05,{prices}\n", "closes.csv")
    found = rows.select(pl.col("symbol").cast(pl.String), "close").unique().sort("close")
    assert found.rows() == [(name, 10 + n) for n, name in enumerate(tickers.split(","))]


def test_a_halted_days_close_of_zero_is_no_price(read):
    rows = read(HEADER + daily(2) + "2024-01-03,11.5,11.5,11.5,0,0\n")
    assert (rows["close"].to_list(), read.feed.skipped) == ([10.5, 11.5], {0: 1})


@pytest.mark.parametrize(
    ("name", "symbol"),
    [("US_10Y", "US_10Y"), ("US_2Y_daily", "US_2Y"), ("SOFR_3m", "SOFR_3m")],
)
def test_a_bonds_term_stays_in_its_symbol(read, name, symbol):
    assert read(HEADER + daily(3), f"{name}.csv")["symbol"][0] == symbol


def test_a_files_number_is_no_symbol(read):
    with pytest.raises(TickloftError, match="symbol="):
        read(HEADER + daily(3), "12.csv")


CRSP = "PERMNO,date,TICKER,PRC,CFACPR\n"
BEFORE, AFTER = "1,20200827,A,400,{0}\n1,20200828,A,404,{0}\n", "1,20200831,A,102,1\n"


@pytest.mark.parametrize("order", ["together", "in turn", "backwards"])
def test_a_crsp_split_on_a_files_first_row(loft, tmp_path, order):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    paths[0].write_text(CRSP + BEFORE.format(4))
    paths[1].write_text(CRSP + AFTER + "1,20200901,A,103,1\n")
    for batch in {"together": [paths], "in turn": zip(paths), "backwards": zip(paths[::-1])}[order]:
        loft.import_files(*batch)
    assert loft.bars("A", adjust="all")["close"].to_list() == [100, 101, 102, 103]
    assert loft.import_files(*paths).version is None


def test_a_later_crsp_download_counts_its_factors_anew(loft, store):
    store("a.csv", CRSP + BEFORE.format(1))
    with pytest.raises(TickloftError, match="overlap the stored rows by one day"):
        store("b.csv", CRSP + AFTER)
    store("b.csv", CRSP + "1,20200828,A,404,4\n" + AFTER)
    store("c.csv", CRSP + "1,20200901,A,104,2\n1,20200902,A,53,1\n")
    assert loft.bars("A", adjust="all")["close"].to_list() == [50, 50.5, 51, 52, 53]


def test_a_crsp_return_shows_that_a_fall_is_real(loft, store):
    store("a.csv", CRSP + BEFORE.format(1))
    store("b.csv", "PERMNO,date,TICKER,PRC,CFACPR,RET\n1,20200831,A,101,1,-0.75\n")
    assert loft.bars("A", adjust="all")["close"].to_list() == [400, 404, 101]


def shanghai_bars(minutes):
    """Two days of bars stamped at their end, after an auction at 9 with a volume of 1,000."""
    ends = [*range(570 + minutes, 691, minutes), *range(780 + minutes, 901, minutes)]
    return [
        f"A,2024-06-0{day} {at // 60:02}:{at % 60:02}:00,"
        + ("9,9,9,9,1000,9000\n" if at == 570 else "10,12,10,11,1,11\n")
        for day in (3, 4)
        for at in (570, *ends)
    ]


@pytest.mark.parametrize("minutes", [1, 30, 60])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("names", "options"),
    [("ts_code,trade_time", {}), ("symbol,time", {"calendar": "XSHG", "stamped": "end"})],
)
def test_an_opening_auction_joins_the_first_bar(loft, store, names, options, step, minutes):
    lines = shanghai_bars(minutes)[::step]
    report = store("a.csv", f"{names},open,high,low,close,vol,amount\n" + "".join(lines), **options)
    assert (report.rows_stored, report.rows_skipped) == (len(lines) - 2, 2)
    first = loft.bars(interval=f"{minutes}m").select("time", "open", "close", "volume", "amount")
    assert first.row(0) == (utc(2024, 6, 3, 1, 30), 9, 11, 1001, 9011)
    loft.write_instruments(pl.DataFrame({"symbol": ["A"], "calendar": "XSHG"}))
    days = loft.bars(interval="1d").select("open", "high", "low", "close", "volume")
    assert days.rows() == [(9, 12, 9, 11, 1000 + 240 / minutes)] * 2


@pytest.mark.parametrize("step", [1, -1])
def test_an_auction_at_the_edge_of_a_chunk(read, tiny_blocks, step):
    day = shanghai_bars(30)[:9]
    lines = [line.replace("A", f"S{n}") for n in range(30) for line in day][::step]
    rows = read("ts_code,trade_time,open,high,low,close,vol,amount\n" + "".join(lines))
    assert rows.filter(time=utc(2024, 6, 3, 1, 30))["volume"].to_list() == [1001] * 30


def test_an_american_bar_that_ends_at_the_open_is_early_trading(loft, store):
    lines = [f"2024-06-03 09:{minute},{minute}\n" for minute in range(30, 40)]
    store("KO.csv", "time,close\n" + "".join(lines), calendar="XNYS", stamped="end")
    assert loft.bars(interval="1m")["time"][0] == utc(2024, 6, 3, 13, 29)


@pytest.mark.parametrize("maps", [("goog", "googl"), ("googl", "goog")])
def test_lean_maps_give_each_company_its_history(loft, tmp_path, maps):
    prices = {"goog": {1: 1100, 2: 1101, 3: 550}, "googl": {3: 560}, "goocv": {1: 548, 2: 549}}
    files = {
        f"daily/{name}.csv": "".join(
            f"2014040{day} 00:00{f',{price}0000' * 4},5\n" for day, price in closes.items()
        )
        for name, closes in prices.items()
    }
    files["map_files/goog.csv"] = "20140327,goocv\n20140402,goocv\n20501231,goog\n"
    files["map_files/googl.csv"] = "20040819,goog,Q\n20140402,goog,Q\n20501231,googl,Q\n"
    root = tmp_path / "equity" / "usa"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    paths = [*(root / f"map_files/{name}.csv" for name in maps), root / "daily"]
    assert "has no prices before 2014-04-03" in str(loft.import_files(paths[0]))
    loft.import_files(*paths)
    found = loft.bars().group_by("symbol").agg("close").sort("symbol").rows()
    assert found == [("GOOG", [548, 549, 550]), ("GOOGL", [1100, 1101, 560])]
    assert loft.table("instruments")["delisted"].to_list() == [None, None]
    assert loft.import_files(*paths).version is None


@pytest.mark.parametrize("seed", range(8))
def test_a_crsp_download_cut_anywhere_keeps_its_splits(loft, tmp_path, seed):
    chance = random.Random(seed)
    days, splits = [3, 4, 5, 6, 7, 10, 11], [chance.choice([1, 0.5, 2, 1.5]) for _ in range(6)]
    factors = [math.prod(splits[at:]) for at in range(7)]
    lines = [f"1,202406{day:02},A,{80 * f},{f}\n" for day, f in zip(days, factors, strict=True)]
    paths = []
    for first, stop in pairwise([0, *sorted(chance.sample(range(1, 7), 3)), 7]):
        paths.append(tmp_path / f"{first}.csv")
        paths[-1].write_text(CRSP + "".join(lines[max(first - chance.randrange(2), 0) : stop]))
    chance.shuffle(paths)
    for group in filter(None, (paths[: seed % 4], paths[seed % 4 :])):
        loft.import_files(*group)
    assert loft.bars("A", adjust="splits")["close"].to_list() == pytest.approx([80] * 7)


@pytest.mark.parametrize("vendor", ["tradingview", "bhavcopy"])
def test_one_ticker_on_two_exchanges_is_not_merged(loft, write, vendor):
    def file(exchange, day):
        if vendor == "tradingview":
            return write(f"time,open,high,low,close\n{day},2,4,1,3\n", f"{exchange}_ABB, 1D.csv")
        return write(f"TradDt,Src,TckrSymb,SctySrs,ClsPric\n{day},{exchange},ABB,EQ,3\n")

    loft.import_files(file("NSE", "2024-07-08"))
    with pytest.raises(TickloftError, match="exchange BSE"):
        loft.import_files(file("BSE", "2024-07-09"))
    loft.import_files(file("NSE", "2024-07-10"))
    assert len(loft.bars("ABB")) == 2
