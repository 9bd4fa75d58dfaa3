"""Files of chains and books: invented ones in vendors' forms, and real ones."""

import json
import zipfile
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

import tickloft
from tickloft import ImportFailedError

SHOWN = ["symbol", "expiry", "strike", "right", "bid", "ask", "iv"]
CALL = ("SPY", date(2024, 6, 21), 500, "call", 1.5, 1.6, 0.25)
PUT = ("SPY", date(2024, 6, 21), 500, "put", 2.5, 2.6, 0.5)
CHAINS = {
    "long": "underlying,underlying_last,type,expiration,quotedate,strike,bid,ask,impliedvol\n"
    "SPY,499.5,call,06/21/2024,06/03/2024,500,1.5,1.6,.25\n"
    "SPY,499.5,put,06/21/2024,06/03/2024,500,2.5,2.6,.5",
    "by contract": "date,symbol,bid,ask,IV\n2024-06-03,SPY   240621C00500000,1.5,1.6,25%\n"
    "2024-06-03,SPY   240621P00500000,2.5,2.6,50.0%",
    "prefixed": "ticker,trade_date,expirDate,strike,cBidPx,cAskPx,cMidIv,"
    "pBidPx,pAskPx,pMidIv,delta\n"
    "SPY,2024-06-03,2024-06-21,500,1.5,1.6,.25,2.5,2.6,.5,.4",
    "mirrored": "symbol;date;expiry;Bid;Ask;IV;Strike;IV;Bid;Ask\n"
    "SPY;2024-06-03;20240621;1,5;1,6;0,25;500;0,5;2,5;2,6",
    "dolthub": "date,act_symbol,expiration,strike,call_put,bid,ask,vol\n"
    "2024-06-03,SPY,2024-06-21,500,Call,1.5,1.6,.25\n2024-06-03,SPY,2024-06-21,500,Put,2.5,2.6,.5",
    "thetadata": "root,expiration,strike,right,ms_of_day,bid,ask,implied_vol,date\n"
    "SPY,20240621,500000,C,35100000,9,9,9,20240603\n"
    "SPY,20240621,500000,C,35160000,1.5,1.6,.25,20240603\n"
    "SPY,20240621,500000,P,35100000,2.5,2.6,.5,20240603",
    "optionmetrics": "secid,date,symbol,exdate,cp_flag,strike_price,best_bid,best_offer,"
    "impl_volatility,ticker\n"
    "1,20240603,SPY 240621C500000,20240621,C,500000,1.5,1.6,.25,SPY\n"
    "1,20240603,SPY 240621P500000,20240621,P,500000,2.5,2.6,.5,SPY",
    "thetadata 3": "symbol,expiration,strike,right,timestamp,bid_exchange,bid,bid_condition,ask,"
    "implied_vol\nSPY,2024-06-21,500.000,CALL,2024-06-03T15:45:00.000,5,1.5,50,1.6,.25\n"
    "SPY,2024-06-21,500.000,PUT,2024-06-03T15:45:00.000,5,2.5,50,2.6,.5",
    "schwab": "putCall,symbol,bid,ask,tradeTimeInLong,quoteTimeInLong,volatility,strikePrice\n"
    "CALL,SPY   240621C00500000,1.5,1.6,0,1717444799996,25,500\n"
    "PUT,SPY   240621P00500000,2.5,2.6,1717444799999,0,50,500",
    "tradier": "date,symbol,bid,ask,greeks.mid_iv,strike\n"
    "2024-06-03,.SPY240621C500,1.5,1.6,.25,500\n2024-06-03,.SPY240621P500,2.5,2.6,.5,500",
    "cboe delayed": "date,option,bid,ask,iv\n2024-06-03,SPY240621C00500000,1.5,1.6,.25\n"
    "2024-06-03,SPY240621P00500000,2.5,2.6,.5",
    "binance": "date,hour,symbol,volume_contracts,best_bid_price,best_ask_price,mark_iv\n"
    "2024-06-03,08,SPY-240621-500-C,1,9,9,9\n2024-06-03,09,SPY-240621-500-C,1,1.5,1.6,.25\n"
    "2024-06-03,09,SPY-240621-500-P,1,2.5,2.6,.5",
    "tardis": "symbol,timestamp,strike_price,bid_price,ask_price,mark_iv,underlying_index\n"
    "SPY-21JUN24-500-C,1717423200000000,500,1.5,1.6,25,x\n"
    "SPY-21JUN24-500-P,1717423200000000,500,2.5,2.6,50,x",
    "eodhd": "contract,bid,bid_date,ask,ask_date,volatility,tradetime\n"
    "SPY240621C00500000,1.5,2024-06-03 19:59:59,1.6,2024-06-03 19:59:59,.25,2024-05-02\n"
    "SPY240621P00500000,2.5,,2.6,2024-06-04 03:59:59,.5,",
    "eodhd with ids": "id,contract,bid,bid_date,ask,volatility,tradetime\n"
    "SPY240621C00500000-2024-06-03,SPY240621C00500000,1.5,2024-05-31 19:59:59,1.6,.25,2024-05-02\n"
    "SPY240621P00500000-2024-06-03,SPY240621P00500000,2.5,2024-06-04 04:00:01,2.6,.5,",
    "ameritrade": "date,symbol,bid,ask,iv\n"
    "2024-06-03,SPY_062124C500,1.5,1.6,.25\n2024-06-03,SPY_062124P500,2.5,2.6,.5",
    "futu": "time_key,code,bid_price,ask_price,iv\n"
    "2024-06-03,US.SPY240621C500000,1.5,1.6,.25\n2024-06-03,US.SPY240621P500000,2.5,2.6,.5",
    "okx": "instId,ts,bidPx,askPx,iv\nSPY-USD_UM-240621-500-C,1717423200000,1.5,1.6,.25\n"
    "SPY-USD_UM-240621-500-P,1717423200000,2.5,2.6,.5",
    "bybit": "symbol,ts,bid1Price,ask1Price,markIv,lastPrice\n"
    "SPY-21JUN24-500-C,1717423200000,1.5,1.6,.25,2\nSPY-21JUN24-500-P,1717423200000,2.5,2.6,.5,2",
    "marketdata": "optionSymbol,firstTraded,updated,bid,ask,iv\n"
    "SPY240621C00500000,1,1717423200,1.5,1.6,.25\nSPY240621P00500000,1,1717423200,2.5,2.6,.5",
    "nasdaq": "date,expirygroup,expiryDate,c_Bid,c_Ask,c_IV,strike,p_Bid,p_Ask,p_IV,drillDownURL\n"
    '2024-06-03,"June 21, 2024",,,,,,,,,\n'
    "2024-06-03,,Jun 21,1.5,1.6,.25,500,2.5,2.6,.5,/call-put-options/spy---240621c00500000",
}  # fmt: skip


@pytest.fixture
def load(loft, tmp_path):
    def load(text, name="calls.csv", **options):
        (tmp_path / name).write_text(text + "\n")
        return loft.import_files(tmp_path / name, **options)

    return load


def question(load, text, match, **options):
    with pytest.raises(ImportFailedError, match=match) as raised:
        load(text, **options)
    (error,) = raised.value.report.failures.values()
    return [choice.options for choice in error.choices]


@pytest.mark.parametrize("form", CHAINS)
def test_chains_are_read_by_their_columns_names(loft, load, form):
    load(CHAINS[form])
    assert loft.chain("SPY", "2024-06-03").select(SHOWN).rows() == [CALL, PUT]
    assert loft.ls().select("symbol", "interval").rows() == [("SPY", "options")]
    assert "delta" not in loft.options().columns


def test_what_a_chain_does_not_say_is_asked(loft, load):
    text = "expiry,strike,put_call,bid,ask,iv,lastTradeDate\n2024-06-21,500,C,1.5,1.6,25,2024-06-03"
    percent, _ = question(load, text, "may be in percent")
    (day,) = question(load, text, "on which day", **percent)
    (symbol,) = question(load, text, "options on", name="SPY.csv", **percent, **day)
    load(text, **percent, **day, **symbol)
    assert loft.chain("SPY", "2024-06-03").select(SHOWN).rows() == [CALL]


def test_optionmetrics_roots_are_in_its_symbols(loft, load):
    text = "date,symbol,exdate,cp_flag,strike_price,best_bid,best_offer"
    for root in ("SPX", "SPXW"):
        text += f"\n20240603,{root} 240621C5000000,20240621,C,5000000,{len(root)},9"
    load(text)
    assert loft.chain("SPX").select("root", "bid").rows() == [("SPX", 3), ("SPXW", 4)]


def test_tradiers_trade_date_is_not_when_its_quotes_were_known(loft, load):
    text = "symbol,last,close,bid,trade_date,prevclose,expiration_type,root_symbol,strike\n"
    load(text + "SPY240621C00500000,2,,1.5,1717000000000,1,standard,SPY,500", on="2024-06-03")
    assert loft.chain("SPY", "2024-06-03").select("bid", "close").rows() == [(1.5, 2)]


def test_futus_snapshot_has_open_interest_and_a_volatility(loft, load):
    text = "code,bid_price,ask_price,option_type,strike_time,option_open_interest,"
    text += "option_implied_volatility\nUS.SPY240621C500000,1.5,1.6,CALL,2024-06-21,7,25"
    load(text, on="2024-06-03", **question(load, text, "may be in percent")[0])
    assert loft.options().select(*SHOWN, "open_interest").rows() == [(*CALL, 7)]


def test_vol_may_be_a_volatility(loft, load):
    text = "date,contract,strike,bid,ask,vol\n2024-06-03,SPY240621C00500000,500,1.5,1.6,.25"
    load(text, **question(load, text, "volume or the implied volatility")[1])
    assert loft.options().select(*SHOWN, "volume").rows() == [(*CALL, None)]


def test_barcharts_name_has_the_underlying_the_expiry_and_the_day(loft, load):
    text = "Strike,Moneyness,Bid,Ask,Latest,Open Int,IV,Type,Time\n"
    text += "500,+5%,1.5,1.6,2,9,25.00%,Call,05/31/24\n500,-5%,2.5,2.6,2,9,50.00%,Put,N/A"
    load(text, "spy-options-exp-2024-06-21-monthly-show-all-stacked-06-03-2024.csv")
    assert loft.chain("SPY", "2024-06-03").select(SHOWN).rows() == [CALL, PUT]


def test_the_name_of_nses_table_has_the_underlying_and_the_expiry(loft, load):
    text = (
        "CALLS,,PUTS\n,CHNG IN OI,IV,LTP,BID QTY,BID,ASK,STRIKE,BID QTY,BID,ASK,LTP,IV,CHNG IN OI,"
    )
    text += "\n,-,25.00,-,5,1.50,1.60,500.00,5,2.50,2.60,-,50.00,-,"
    load(text, "option-chain-ED-SPY-21-Jun-2024 (1).csv", on="2024-06-03")
    assert loft.chain("SPY", "2024-06-03").select(SHOWN).rows() == [CALL, PUT]


def test_a_root_given_as_the_underlying_belongs_to_its_index(loft, load):
    load("date,underlying,expiry,strike,type,bid\n2024-06-03,SPXW,2024-06-21,5000,call,1")
    assert loft.options().select("symbol", "root").rows() == [("SPX", "SPXW")]


def test_interactive_brokers_close_is_that_of_the_day_before(loft, load):
    text = "localSymbol,lastTradeDateOrContractMonth,last,close\nSPY   240621C00500000,20240621,2,9"
    load(text, on="2024-06-03")
    assert loft.options().select("close", "previous_close").rows() == [(2, 9)]


@pytest.mark.parametrize(
    ("header", "rows", "bids"),
    [
        ("type,side,price,size", ["snapshot,b,1,5", "l2update,b,2,5", "snapshot,b,1,5"], [1, 2, 1]),
        ("snapshot,side_is_bid,price,size", ["1,True,1,5", "0,False,3,5"], [1, 1]),
        ("bid1,bid1_qty,ask1,ask1_qty,bid2,bid2_qty,ask2,ask2_qty", ["2,5,3,5,1,5,4,5"], [2]),
        (
            "last_update_id,pu,update_type,side,price,qty",
            ["10,-1,snap,b,1,5", "15,8,set,b,2,5", "20,15,set,b,3,5", "35,30,set,b,4,5"],
            [1, 2, 3, None],
        ),
    ],
)  # fmt: skip
def test_books_are_known_by_their_columns(loft, load, header, rows, bids):
    lines = (f"\n2024-06-03T14:00:0{n}Z,A,{row}" for n, row in enumerate(rows))
    load(f"time,symbol,{header}" + "".join(lines))
    assert loft.book("A")["bid_1"].to_list() == bids


def test_deeper_levels_are_no_quotes(loft, load):
    text = "time,symbol,level,bid,ask\n2024-06-03T14:00Z,A,1,2,3\n2024-06-03T14:00Z,A,2,1,4"
    load(text, **question(load, text, "holds a book")[0])
    assert loft.quotes("A").select("bid", "ask").rows() == [(2, 3)]


def test_contracts_in_an_unknown_spelling_are_no_underlyings(loft, load):
    text = "date,symbol,expiry,strike,put_call,bid\n2024-06-03,SPY 240621C500,2024-06-21,500,C,1"
    assert question(load, text, "options on", name="SPY.csv") == [{"symbol": "SPY"}]


def test_what_looks_like_a_contract_becomes_an_instrument_only_when_asked(loft, load):
    def bars(*names):
        return "date,symbol,close" + "".join(f"\n2024-06-03,{name},1" for name in names)

    plain = ["600519.SH", "BRK-B", "BAC-P-L", "ESM4", "PETR4", "1000PEPE", "6C", "CL2406P", "US.C"]
    load(bars(*plain))
    for name in ("SPY 240621C500", "IO2406-C-3500", "SPY 06/21/2024 500.00 P", "NIFTY24JUN23000CE"):
        (keep,) = question(load, bars(name), "looks like an option")
    load(bars(name), **keep)
    assert sorted(loft.ls()["symbol"]) == sorted([*plain, name])


@pytest.mark.parametrize(
    ("part", "written", "value"),
    [("strike", "505", 505), ("right", "P", "put"), ("expiry", "2024-06-20", date(2024, 6, 20))],
)
def test_a_column_that_contradicts_the_contracts_name_is_a_question(
    loft, load, part, written, value
):
    text = f"date,contract,{part},bid\n2024-06-03,SPY240621C00500000,{written},1"
    by_name, by_column = question(load, text, f"line 2: .* does not have the {part} '{written}'")
    load(text, **by_name)
    assert loft.options().select(SHOWN[:4]).rows() == [CALL[:4]]
    load(text, replace=True, **by_column)
    assert loft.options()[part].to_list() == [value]


def test_a_month_is_no_expiry(loft, load):
    for month in ("202406", "2024-06", "Jun 2024", "06/2024"):
        text = f"date,symbol,expiry,strike,right,bid\n2024-06-03,SPY,{month},500,C,1"
        assert question(load, text, f"line 2: expiry '{month}' names no day") == []
    load("date,contract,expiry,bid\n2024-06-03,SPY240621C00500000,202406,1")
    assert loft.options()["expiry"].to_list() == [date(2024, 6, 21)]


@pytest.mark.parametrize("other", ["venue", "bid"])
def test_a_trades_size_is_stored_without_its_sign(loft, load, tmp_path, other):
    rows = [f"\n2024-06-03T14:00Z,SPY240621C00500000,1.5,{size},1" for size in (3, -3)]
    for count in (1, 2):  # the second file repeats a trade that was stored with no sign
        load(f"time,contract,price,size,{other}" + "".join(rows[:count]))
    signed = pl.coalesce("signed_size", "size").alias("signed")
    assert loft.options().select("size", signed).rows() == [(3, 3), (3, -3)]
    loft.export(tmp_path / "export.csv", interval="options")
    assert loft.import_files(tmp_path / "export.csv").version is None


def test_the_length_of_contracts_bars_is_asked_once_unless_a_file_does_not_fit_it(loft, load):
    def bars(*stamps):
        rows = (f"O:SPY240621C00500000,2024-06-{stamp}:00Z,1,2,1,2" for stamp in stamps)
        return "\n".join(["ticker,time,open,high,low,close", *rows])

    load(bars("03T14:00"), **question(load, bars("03T14:00"), "known at their ends")[0])
    load(bars("04T14:00"))
    load(bars("05T14:00", "05T14:01"))
    assert loft.options()["time"].to_list() == [
        datetime(2024, 6, day, 14, minute, tzinfo=UTC)
        for day, minute in [(3, 1), (4, 1), (5, 1), (5, 2)]
    ]
    assert question(load, bars("06T04:00"), "known at their ends")  # New York's midnight
    assert question(load, bars("06T14:00", "06T14:05"), "known at their ends")


def test_cboes_cancelled_trades_and_their_cancels_are_left_out(loft, load):
    header = "underlying_symbol,quote_datetime,sequence_number,root,expiration,strike,option_type,"
    header += "trade_size,trade_price,trade_condition_id,canceled_trade_condition_id,best_bid"
    trades = ["5,1.25,18,0", "900,9.9,18,40", "900,9.9,41,0", "2,1.3,0,0"]
    lines = (
        f"SPY,2024-06-03 10:00:0{n}.120,{n},SPY,2024-06-21,500,C,{trade},1.2"
        for n, trade in enumerate(trades)
    )
    load("\n".join([header, *lines]), calendar="XNYS")
    assert loft.options("SPY").select("close", "size").rows() == [(1.25, 5), (1.3, 2)]


def test_trades_of_contracts_are_all_kept_under_their_underlying(loft, load, tmp_path):
    def trades(*rows):
        lines = (f"O:SPY240621C00500000,{row},1717423200001000000" for row in rows)
        return "\n".join(["ticker,correction,price,size,sip_timestamp", *lines])

    first = "0,1.6,3", "0,1.5,4", "0,1.5,4", "8,9.9,1"
    load(trades(*first))
    assert load(trades(*first)).version is None
    load(trades("0,1.5,4", "0,1.4,1"))
    kept = [(1.6, 3), (1.5, 4), (1.5, 4), (1.4, 1)]
    for fill_cache in (lambda: None, loft.compact):
        fill_cache()
        assert loft.options(strike=500).select("close", "size").rows() == kept
    assert loft.chain("SPY")["close"].to_list() == [1.4]
    assert loft.ls().select("symbol", "interval").rows() == [("SPY", "options")]
    loft.export(tmp_path / "export.csv", interval="options")
    assert loft.import_files(tmp_path / "export.csv").version is None


@pytest.mark.parametrize(
    ("rule", "bids"), [("first", [2, 2, 3]), ("all", [2, 1, 3]), ("none", [None] * 3)]
)
def test_a_book_that_marks_no_snapshots_is_asked_about_once(loft, load, rule, bids):
    text = "time,symbol,side,price,size"
    for second, price in [(0, 2), (0, 1), (1, 1), (2, 3)]:
        text += f"\n2024-06-03T14:00:0{second}Z,A,bid,{price},5"
    answer = {"columns": {"snapshot": rule}}
    assert answer in question(load, text, "bids and asks")
    load(text, **answer)
    load(text.replace(",A,", ",B,"))
    assert [loft.book(symbol)["bid_1"].to_list() for symbol in "AB"] == [bids, bids]


def test_leans_files_of_each_contract_are_joined_and_open_interest_keeps_its_stamp(loft, tmp_path):
    rows = {"trade": "34200000,1,1,1,15000,3", "quote": "34200000,,,,,0,1,1,1,16000,9"}
    for kind, row in (rows | {"openinterest": "23400000,77"}).items():
        with zipfile.ZipFile(tmp_path / f"20240603_{kind}_american.zip", "w") as archive:
            for strike in range(400, 430):
                name = f"20240603_spy_minute_{kind}_american_call_{strike}0000_20240621.csv"
                archive.writestr(name, row + "\n")
    loft.import_files(tmp_path / "*.zip")
    found = loft.options(strike=410).select("time", "bid", "ask", "close", "open_interest")
    assert found.rows() == [
        (datetime(2024, 6, 3, 10, 30, tzinfo=UTC), None, None, None, 77),
        (datetime(2024, 6, 3, 13, 31, tzinfo=UTC), None, 1.6, 1.5, None),
    ]
    assert len(loft.options()) == 60


def test_bybits_book_is_unknown_after_a_skipped_id(loft, load):
    def line(kind, second, number, size):
        data = {"s": "XY", "b": [["1.5", size]], "a": [], "u": number}
        stamp = 1_717_372_800_000 + 1000 * second
        return json.dumps({"topic": "orderbook.500.XY", "type": kind, "ts": stamp, "data": data})

    lines = [("snapshot", 0, 7, "1"), ("delta", 1, 8, "2"), ("delta", 2, 10, "3")]
    lines += [("delta", 3, 11, "4"), ("snapshot", 4, 1, "5")]
    load("\n".join(line(*each) for each in lines), "book.data")
    assert loft.book("XY")["bid_size_1"].to_list() == [1, 2, None, None, 5]


def test_rows_of_whole_books_come_back_as_they_were_across_chunks(loft, load, monkeypatch):
    monkeypatch.setattr("tickloft.sources.tabular.shapes.books._MESSAGES_AT_ONCE", 2)
    names = [
        f"{side}[{n}].{what}"
        for n in (0, 1)
        for side in ("bids", "asks")
        for what in ("price", "amount")
    ]
    books = [(5, 1, 6, 1, 4, 2, 7, 2), (4, 2, 6, 3, 3, 1, 7, 2), (4, 2, 7, 2, *[None] * 4)] * 2
    books[-1] = (None,) * 8
    rows = pl.DataFrame(books, names, orient="row").with_columns(
        symbol=pl.Series(list("AABAAB")), timestamp=1_717_372_800_000 + pl.int_range(6)
    )
    load(rows.write_csv())
    assert loft.book(depth=2).drop("time", "symbol").rows() == books


def test_orders_and_several_venues_are_not_taken_for_a_book(loft, load):
    orders = "ts_event,publisher_id,instrument_id,action,side,price,size,order_id,symbol\n"
    orders += "2024-06-03T14:00:00Z,1,1,A,B,5.5,9,7,KO\n2024-06-03T14:00:01Z,1,1,T,A,5.5,2,0,KO"
    load(orders, **question(load, orders, "order-by-order data")[0])
    assert loft.ticks()["size"].to_list() == [2]
    two = "exchange,symbol,timestamp,is_snapshot,side,price,amount\n"
    two += "x,A,1717372800000,true,bid,1,1\ny,A,1717372800000,true,bid,2,1"
    load(two, **question(load, two, "several venues")[0])
    assert loft.book("A")["bid_1"].to_list() == [1]


def test_real_chains(shared, tmp_path):
    folder = shared / "files/options"
    for number, case in enumerate(json.loads((folder / "options.json").read_text())):
        loft, right = tickloft.open(tmp_path / str(number)), case["right"]
        loft.import_files(folder / case["file"], **case["options"])
        rows, probe = loft.options(), right["probe"]
        assert (len(rows), loft.ls()["symbol"].to_list()) == (right["rows"], right["underlyings"])
        assert rows.n_unique(["root", "expiry", "strike", "right"]) == right["contracts"]
        at = probe.pop("time")
        if "/minute/" in case["file"]:  # the answer names the bar's start
            at = datetime.fromisoformat(at) + timedelta(minutes=1)
        chain = loft.chain(probe.pop("underlying"), at).cast({"expiry": pl.String})
        assert len(chain) == right["contracts_then"]
        assert probe in chain.select(*probe).to_dicts(), case["file"]


def assert_books(loft, symbol, answers):
    for answer in answers:
        book = loft.book(symbol, at=answer["time"]).row(0, named=True)
        for side in ("bid", "ask"):
            found = [[book[f"{side}_{n}"], book[f"{side}_size_{n}"]] for n in range(1, 6)]
            assert found == answer[f"{side}s"]


def test_real_books(shared, loft):
    folder = shared / "files/books"
    cases = [
        case for case in json.loads((folder / "books.json").read_text()) if case["file"][0] != "."
    ]
    for case in cases:
        loft.import_files(folder / case["file"])
        assert_books(loft, case["symbol"], case["at"])
    assert loft.ls()["interval"].to_list() == ["book"] * 3
    assert loft.check().frame.is_empty()
