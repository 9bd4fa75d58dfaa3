"""What is asked about columns and numbers, and what each answer gives."""

import re
import struct

import polars as pl
import pytest

from tests.sources.tabular.helpers import HEADER, daily, utc
from tickloft import ImportFailedError, InputError
from tickloft.sources.feed import Failure
from tickloft.sources.tabular import ReadOptions, read_files

T = 1717423200
DATABENTO = "ts_event,publisher_id,instrument_id,price,size\n"
SNAPSHOTS = "time,open,high,low,last,volume\n" + "".join(
    f"{T + 60 * n},9,20,5,{10 + n},{100 * n}\n" for n in (1, 2, 3)
)
ISO = "2024-06-03T14:00:00Z"


def polled(count):
    return "time,last,volume\n" + "".join(f"{T + n},5,{100 * n + 100}\n" for n in range(count))


@pytest.mark.parametrize(
    ("text", "options", "column", "answers"),
    [
        (polled(3), {}, "size", [[100, 100, 100], [100, 200, 300]]),
        (polled(11), {}, "size", [[100] * 11, list(range(100, 1200, 100))]),
        ("date,a,b\n2024-06-03,1,2\n", {}, "close", [[1], [2]]),
        ("date,close,Close\n2024-06-03,1,2\n", {}, "close", [[1], [2]]),
        ("date;close\n2024-06-03;1.234\n", {}, "close", [[1.234], [1234]]),
        ('Data,Fechamento\n2024-06-03,"1,234"\n', {}, "close", [[1234], [1.234]]),
        (f"{DATABENTO}{ISO},1,2,5000,1\n", {}, "price", [[5e-6], [5000]]),
        (f"{DATABENTO}{ISO},1,2,5000000.0,1\n", {}, "price", [[0.005], [5e6]]),
        (f"time,side,price,size\n{T},bid,5,1\n", {}, "price", [[5]] * 4),
        ("date,close\n2024-06-03,1\n2024-06-04,x\n", {}, "close", [[1]]),
        (f"time,symbol,price\n{T},A,1\n{T},B,2\n", {"symbol": "X"}, "price", [[1], [2]]),
        (
            "date,close,ccy\n2023-01-02,7,HRK\n2023-01-03,1,EUR\n2023-01-04,8,HRK\n",
            {},
            "close",
            [[1], [7, 8], [7, 1, 8]],
        ),
        (f"time,inst_id,price\n{T},A,1\n{T},B,2\n", {}, "symbol", [["A", "B"], ["KO", "KO"]]),
        (
            "date,close,exchange\n2023-01-02,7,NSE\n2023-01-03,1,BSE\n2023-01-04,8,NSE\n",
            {},
            "close",
            [[1], [7, 8], [7, 1, 8]],
        ),
        ('date,close\n2024-06-03,"1,234"\n', {}, "close", [[1234], [1.234]]),
        (SNAPSHOTS, {}, "open", [[9] * 3] * 2),
        ("date,KO,PEP\n2024-06-03,1,2\n", {"symbol": "X"}, "close", [[1], [2]]),
    ],
)
def test_each_choice_gives_its_reading_and_loses_no_row_unsaid(
    read, write, text, options, column, answers
):
    (failure,) = read_files([write(text)], ReadOptions(**options))
    assert isinstance(failure, Failure)
    for choice, values in zip(failure.error.choices, answers, strict=True):
        rows = read(text, **{**options, **choice.options})
        assert rows[column].to_list() == values
        assert len(rows) == text.count("\n") - 1 or re.match("Keep only|Leave out", choice.text)


@pytest.mark.parametrize(
    ("stamp", "written", "price"),
    [
        (T * 10**9, "900000", 0.0009),
        (T * 10**9, "5000.000000000", 5000),
        (ISO, "5000000000000", 5000),
    ],
)
def test_databento_integers_are_billionths_however_small(read, stamp, written, price):
    assert read(f"{DATABENTO}{stamp},1,2,{written},1\n")["price"].to_list() == [price]


@pytest.mark.parametrize(
    "raw",
    [
        lambda cents: cents * 10**7,
        lambda cents: struct.pack("<q", cents * 10**7),
        lambda cents: (cents * 10**14).to_bytes(16, "little", signed=True),
    ],
)
def test_a_nautilus_catalog(loft, tmp_path, raw):
    folder = tmp_path / "data/trade_tick/ES.SIM"
    folder.mkdir(parents=True)
    trade = {"price": [raw(-11213)], "size": [raw(250)], "aggressor_side": 2, "trade_id": "7"}
    pl.DataFrame(trade | {"ts_event": [T * 10**9], "ts_init": [0]}).write_parquet(
        folder / "a.parquet"
    )
    loft.import_files(folder)
    ticks = loft.ticks("ES.SIM").select("price", "size", "side", "trade_id")
    assert ticks.rows() == [(-112.13, 2.5, "sell", 7)]


def test_rows_of_one_price_are_trades_only_if_all_are(read, tiny_blocks):
    lines = [f"2024-03-15T14:{n:02}:00.{n:02}7Z,5,5,5,5,1\n" for n in range(59)]
    with pytest.raises(InputError):
        read(HEADER + "".join(lines) + "2024-03-15T14:59:00.1Z,5,9,1,5,1\n")


@pytest.mark.parametrize(
    ("header", "row", "what"),
    [
        ("side,level,price,size", "buy,2,5,1", "order-book updates"),
        ("action,side,price,size", "delete,Sell,5,0", "order-book updates"),
        ("order_id,type,price,size", "77,1,5,1", "order-by-order data"),
        ("symbol,expiry,strike,bid,ask", "SPY,2024-06-21,500,1,2", "an option chain"),
        ("[STRIKE],[C_BID],[P_BID]", "500,1,2", "an option chain"),
        ("symbol,cp_flag,close", "SPY,C,2", "an option chain"),
    ],
)
def test_books_and_chains_that_cannot_be_stored_are_refused_as_what_they_are(
    read, header, row, what
):
    with pytest.raises(InputError, match=f"it holds {what}"):
        read(f"time,{header}\n{T},{row}\n")


def test_a_frame_of_book_rows_is_no_ticks(loft):
    rows = {"time": [utc(2024, 6, 3, 9)], "side": "bid", "price": 5, "size": 1, "snapshot": True}
    with pytest.raises(InputError, match="order-book updates"):
        loft.write_ticks(pl.DataFrame(rows), symbol="KO")


def test_what_only_resembles_a_chain_or_a_book_is_read(read):
    mixed = "date,symbol,strike,close\n2024-06-03,NIFTY,0,5\n2024-06-03,NIFTY,9000,1\n"
    assert read(mixed, where={"strike": "0"})["close"].to_list() == [5]
    assert read(mixed, where={"strike": "9000"}, symbol="NIFTY9000C")["close"].to_list() == [1]
    assert len(read(f"time,order_id,type,side,price,size\n{T},7,limit,buy,5,1\n")) == 1


def test_freqtrade_funding_is_the_rate(read):
    text = f"[[{T + 7200}000,0.0001,0,0,0,0],[{T + 36000}000,0.0,0,0,0,0]]"
    rows = read(text, "BTC_USDT_USDT-8h-funding_rate.json")
    assert rows.select("symbol", "close").row(0) == ("BTC_USDT_USDT.FUNDING_RATE", 0.0001)
    assert rows["close"][1] == 0


def test_snapshots_become_ticks(read):
    rows = read(SNAPSHOTS, columns={"price": "last", "running_volume": "volume"})
    assert rows.select("price", "size").rows() == [(11, 100), (12, 100), (13, 100)]


def test_a_quantity_beside_money_is_the_volume(read):
    text = "Ativo;Data;Fechamento;Volume;Quantidade\nPETR4;30/12/2024;36,19;361.900,00;10.000\n"
    assert read(text).select("symbol", "close", "volume").row(0) == ("PETR4", 36.19, 10_000)


def test_finam_sizes_are_no_totals(read):
    lines = (f"20240603,10000{n},5,{n},7{n},B\n" for n in (1, 2, 3))
    rows = read("<DATE>,<TIME>,<LAST>,<VOL>,<ID>,<OPER>\n" + "".join(lines), tz="UTC")
    assert rows.select("size", "trade_id", "side").row(2) == (3, 73, "buy")


def test_tehran_opens_at_first(read):
    header = "<TICKER>,<DTYYYYMMDD>,<FIRST>,<HIGH>,<LOW>,<CLOSE>,<OPENINT>,<PER>,<OPEN>,<LAST>"
    assert read(f"{header}\nA,20210804,2,4,1,3,70,D,9,3\n")["open"][0] == 2
    assert read.feed.basis is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "RTS_240101_240301.txt",
            "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPENINT>\nRTS,D,20240102,000000,2,4,1,3,9,5\n",
        ),
        ("ko_d.csv", "date,open,high,low,close,volume,adjusted\n2024-01-02,2,4,1,3,9,3\n"),
    ],
)
def test_a_header_like_stooqs_gives_no_basis(read, name, text):
    read(text, name)
    assert read.feed.basis is None


def test_the_lowest_integer_stays_one(loft):
    rows = pl.read_csv((HEADER + daily(2)).encode()).with_columns(ref=pl.Series([-(2**63), 5]))
    loft.write_bars(rows, symbol="KO")
    assert loft.bars()["ref"].to_list() == [-(2**63), 5]


def test_equal_ticks_with_another_bare_id(loft, write):
    def page(*rows):
        return write("id,time,price\n" + "".join(f"{n},{1717425000 + at},60\n" for n, at in rows))

    loft.import_files(page((1, 0), (2, 1)))
    with pytest.raises(ImportFailedError, match="in all but their id") as asked:
        loft.import_files(page((3, 1), (4, 2)))
    loft.import_files(page((3, 1), (4, 2)), **asked.value.choices[1].options)
    loft.import_files(page((3, 1), (4, 2), (5, 3)))
    assert loft.ticks()["id"].to_list() == [1, 2, 3, 4, 5]


def test_sizes_before_prices_with_no_header(loft, write):
    path = write("1710374400,0.5,70000\n1710374403,0.1,70001\n1710374409,0.2,70002\n", "BTC.csv")
    with pytest.raises(ImportFailedError, match="varies as sizes do") as asked:
        loft.import_files(path)
    loft.import_files(path, **asked.value.choices[0].options)
    assert loft.ticks().select("price", "size").row(0) == (70000, 0.5)
