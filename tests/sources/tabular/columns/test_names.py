"""Headers, wide tables, encodings and files' names."""

from datetime import date

import pandas as pd
import pytest

from tests.sources.tabular.helpers import HEADER, daily, utc
from tickloft import ImportFailedError, InputError, UsageError

OHLC = ("open", "high", "low", "close")


@pytest.mark.parametrize(
    ("header", "day", "encoding"),
    [
        ("日期,开盘价,最高价,最低价,收盘价(元),成交量", "2024-03-15", "gbk"),
        ("日期,開盤價,最高價,最低價,收盤價,成交股數", "2024/03/15", "big5"),
        ("日付,始値,高値,安値,終値,出来高", "2024年3月15日", "cp932"),
        ("일자,시가,고가,저가,종가,거래량", "2024년 03월 15일", "cp949"),
    ],
)
@pytest.mark.parametrize("legacy", [True, False])
def test_east_asian_headers(read, header, day, encoding, legacy):
    rows = read(f"{header}\n{day},2,4,1,3,9\n".encode(encoding if legacy else "utf-8"))
    assert rows.select("time", *OHLC, "volume").row(0) == (date(2024, 3, 15), 2, 4, 1, 3, 9)


def test_an_encoding_that_nothing_shows_is_asked_for(read):
    data = "date,name,close\n2024-03-15,平安银行,1\n".encode("gbk")
    with pytest.raises(InputError, match="`encoding="):
        read(data)
    assert read(data, encoding="gbk")["symbol"][0] == "平安银行"
    with pytest.raises(InputError, match=r"KO\.csv"):
        read(data, encoding="ascii")
    with pytest.raises(UsageError, match="not known"):
        read(data, encoding="klingon")


@pytest.mark.parametrize("form", ["{side}{field}", "{side}_{field}", "{field} {side}"])
def test_columns_that_share_an_affix(read, form):
    names = [form.format(side=side, field=each.title()) for side in ("Ask", "Bid") for each in OHLC]
    text = f"date,{','.join(names)}\n2024-03-15,6,8,5,7,2,4,1,3\n"
    assert read(text).select(OHLC).row(0) == (2, 4, 1, 3)
    assert read(text, columns={"close": names[3]}).select(OHLC).row(0) == (6, 8, 5, 7)


def test_positions_may_be_numbers(read):
    assert read("a,b,c\n2024-03-15,1,2\n", columns={"time": 1, "close": 3})["close"][0] == 2


def test_counts_get_their_role_and_keep_their_name(read):
    rows = read("date,close,No. of Trades,Open Interest\n2024-03-15,1,7,40\n")
    assert rows.select("trades", "no. of trades", "open_interest").row(0) == (7, 7, 40)


@pytest.mark.parametrize(
    ("header", "name", "symbol"),
    [("DATE,VALUE", "KO.csv", "KO"), ("DATE,DGS10", "data.csv", "DGS10"), (",ko", "ko.csv", "ko")],
)
def test_a_lone_column_of_values(read, header, name, symbol):
    rows = read(f"{header}\n2024-03-14,.\n2024-03-15,4.5\n", name)
    assert rows.select("symbol", "close").rows() == [(symbol, 4.5)]


@pytest.mark.parametrize("header", ["Date,EPS", "Date,ROE", "Date,OPN,CLS", "Date,eps,sales"])
def test_other_figures_are_not_taken_for_closes(read, header):
    with pytest.raises(InputError, match="`columns="):
        read(f"{header}\n2024-03-15{',1' * header.count(',')}\n")


def test_a_column_for_each_ticker(read, loft):
    rows = read("Date,AAPL.O,LOW,.SPX,C,MSFT,KO\n2024-03-14,1,2,3,4,5,\n", "prices.csv")
    assert rows.select("symbol", "close").rows()[:3] == [("AAPL.O", 1), ("LOW", 2), (".SPX", 3)]
    assert read.feed.skipped == {0: 1}
    assert read("date,ko.n,eur=\n2024-03-14,1,2\n", "data.csv")["symbol"][1] == "EUR="
    loft.write_bars(pd.DataFrame({"KO": [1.0], "PEP": [2.0]}, pd.to_datetime(["2024-03-14"])))
    assert loft.bars().select("symbol", "close").rows() == [("KO", 1), ("PEP", 2)]


def test_a_column_for_each_ticker_as_a_spreadsheet_saves_it(read):
    text = "Closes\nDate;A;B;KO;PEP;Remarks\n;$;$;$;$;\n45366;1,5;2;3;4;fine\n"
    assert read(text, "prices.csv").select("time", "symbol", "close", "remarks").row(0) == (
        date(2024, 3, 15),
        "A",
        1.5,
        "fine",
    )


def test_several_columns_for_each_ticker(read):
    rows = read("Date,KO_Close,KO_Volume,PEP_Close,PEP_Volume\n2024-03-14,1,2,3,4\n", "data.csv")
    assert rows.select("symbol", "close", "volume").rows() == [("KO", 1, 2), ("PEP", 3, 4)]


@pytest.mark.parametrize(
    ("stem", "symbol"),
    [
        ("TQQQ_15", "TQQQ"),
        ("AMZN_DAY", "AMZN"),
        ("EURUSD_H4", "EURUSD"),
        ("SPY_5MIN_alpaca", "SPY"),
        ("orcl-2010-googlefinance", "orcl"),
        ("KO_1d_fixed", "KO"),
        ("CAC 40", "CAC 40"),
        ("7203_2019", "7203"),
        ("ESZ_2024_daily", "ESZ_2024"),
        ("CL_1", "CL_1"),
        ("ES_202403", "ES_202403"),
        ("ESH24_1min", "ESH24"),
        ("BTCUSDT_futures", "BTCUSDT_futures"),
        ("ES_2024-03", None),
        ("CL_20240320_daily", None),
        ("BTCUSDT_1h_futures", "BTCUSDT_futures"),
        ("SBER_1d_pref", "SBER_pref"),
        ("Day_XYZ_20240300", "XYZ_20240300"),
        ("KO_1-min_data", "KO"),
        ("CL_H24", "CL_H24"),
        ("CL_M5", "CL_M5"),
        ("XYZ_Z_2024_daily", "XYZ_Z_2024"),
        ("ESZ_2024_C5000", "ESZ_2024_C5000"),
        ("SPY_450C_2024-01-19", "SPY_450C_2024-01-19"),
        ("KO_2024-01-02", "KO"),
        ("XYZ_2024-03-15", None),
        ("XYZ_2024-03", None),
        ("energy_sector", None),
    ],
)
def test_symbols_in_names(read, stem, symbol):
    if symbol is None:
        with pytest.raises(InputError, match="`symbol="):
            read(HEADER + daily(1), f"{stem}.csv")
    else:
        assert read(HEADER + daily(1), f"{stem}.csv")["symbol"][0] == symbol


@pytest.mark.parametrize("stem", ["CL_5", "XYZ_H4", "CL_second"])
def test_daily_rows_show_that_a_name_holds_no_interval(read, stem):
    assert read(HEADER + daily(3), f"{stem}.csv")["symbol"][0] == stem


def test_a_date_in_the_name_of_a_stored_symbol_is_no_question(loft, write):
    loft.import_files(write(HEADER + daily(2)))
    loft.import_files(write(HEADER + daily(3), "KO_2024-03-15.csv"))
    assert loft.bars()["symbol"].to_list() == ["KO"] * 3


def test_names_in_brackets_with_a_shared_ending(read):
    rows = read("<Date>,<OpenFixed>,<HighFixed>,<LowFixed>,<CloseFixed>\n2024-03-15,2,4,1,3\n")
    assert rows.select(OHLC).row(0) == (2, 4, 1, 3)


def test_a_note_names_what_is_left_empty_beside_a_column_without_a_role(read):
    read("date,open,high,low,close,Traded,remark\n2024-03-15,2,4,1,3,900,fine\n")
    assert read.feed.notes == [
        "volume left empty, and no role for 'Traded'; `columns=` gives roles"
    ]
    read("date,close,remark\n2024-03-15,3,fine\n")
    assert read.feed.notes == []


@pytest.mark.parametrize("zone", ["US/Eastern", "America/New_York", "EDT"])
def test_a_zone_named_in_the_stamp(read, zone):
    assert read(f"time,price\n20240315 09:30:00 {zone},1\n")["time"][0] == utc(2024, 3, 15, 13, 30)


def test_an_unknown_zone_is_a_bad_row(read):
    with pytest.raises(InputError, match="line 2"):
        read("time,price\n20240315 09:30:00 Mars/Olympus,1\n")


def test_trades_written_as_bars(read):
    lines = (f"2024-03-15T14:00:0{n}.{n}7Z,{n},{n},{n},{n},5\n" for n in range(1, 5))
    assert read(HEADER + "".join(lines)).select("price", "size").row(0) == (1, 5)


@pytest.mark.parametrize(
    ("stem", "rows"),
    [
        ("KO_5Y", daily(260, step=7)),
        ("KO_30d", daily(29)),
        ("KO_6m_1d", daily(180)),
        ("KO_1wk", daily(3, step=7)),
        ("KO_3mo", "2024-01-01,1,1,1,1,1\n2024-04-01,1,1,1,1,1\n2024-07-01,1,1,1,1,1\n"),
    ],
    ids=lambda each: each[:8],
)
def test_a_name_loses_the_step_or_the_span_of_its_rows(read, stem, rows):
    assert read(HEADER + rows, f"{stem}.csv")["symbol"][0] == "KO"


@pytest.mark.parametrize("stem", ["SOFR_30D", "SWAP_5Y", "SWAP_3m"])
def test_any_other_length_in_a_name_may_be_a_term(loft, write, stem):
    path = write(HEADER + daily(8), f"{stem}.csv")
    with pytest.raises(ImportFailedError) as asked:
        loft.import_files(path)
    loft.import_files(path, **asked.value.choices[1].options)
    loft.import_files(write(HEADER + daily(30), f"{stem}.csv"))
    assert loft.bars()["symbol"].to_list() == [stem] * 30
