"""Vendors' less common files, with invented rows under the headers that they document."""

from datetime import date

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
    [("US_10Y", "US_10Y"), ("US_2Y_daily", "US_2Y"), ("SOFR_3m", "SOFR_3m"), ("KO_5Y", "KO")],
)
def test_a_bonds_term_stays_in_its_symbol(read, name, symbol):
    assert read(HEADER + daily(3), f"{name}.csv")["symbol"][0] == symbol


def test_a_files_number_is_no_symbol(read):
    with pytest.raises(TickloftError, match="symbol="):
        read(HEADER + daily(3), "12.csv")
