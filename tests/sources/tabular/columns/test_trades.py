"""The ids and sides of trades."""

import polars as pl
import pytest

from tests.sources.tabular.helpers import utc
from tickloft import InputError

T = 1717423200


def ticks(name, cells):
    rows = (f"{T + n},5,1,{each}\n" for n, each in enumerate(cells))
    return f"time,price,size,{name}\n" + "".join(rows)


@pytest.mark.parametrize(
    ("written", "ids"),
    [
        (["1", "2"], [1, 2]),
        ([2**53 + 1, 2**63 - 1], [2**53 + 1, 2**63 - 1]),
        (["17.0", ""], [17, None]),
        ([2**64 + 1, 2], [str(2**64 + 1), "2"]),
        (["007", "7"], ["007", "7"]),
        (["1e5", "a-b"], ["1e5", "a-b"]),
    ],
)
def test_ids_stay_exact(read, written, ids):
    found = read(ticks("Trade ID", written))["trade_id"]
    assert found.to_list() == ids
    assert not found.dtype.is_float()


def test_a_late_id_of_text_makes_all_ids_text(read, tiny_blocks):
    assert read(ticks("trade_id", [*range(99), "x"]))["trade_id"].to_list()[-2:] == ["98", "x"]


def test_numbered_ids_that_later_turn_to_text_read_as_one_column(loft, write):
    loft.import_files(write(ticks("trade_id", [1, 2**60 + 1])))
    loft.import_files(write(ticks("trade_id", [1, 2**60 + 1, "x"])))
    loft.import_files(write(ticks("trade_id", [7]), "PEP.csv"))
    for rows in (
        loft.ticks("KO"),
        loft.ticks("KO", columns="trade_id"),
        loft.sql("from ticks where symbol = 'KO' order by time"),
        pl.concat(loft.replay("KO", interval="ticks")),
    ):
        assert rows.select("^trade_id.*$").rows() == [("1",), (str(2**60 + 1),), ("x",)]
    assert loft.ticks("PEP")["trade_id"].to_list() == [7]


def test_ids_that_have_lost_digits_tell_no_trades_apart(read, loft):
    assert "trade_id" not in read(ticks("trade_id", ["1.23457E+18"] * 2))
    frame = pl.DataFrame({"time": utc(2024, 6, 3, 9), "price": [1, 2], "trade_id": 2.0**60})
    assert "lost digits" in str(loft.write_ticks(frame, symbol="KO"))
    assert loft.ticks()["price"].to_list() == [1, 2]


def test_a_bare_id_is_a_trades_only_beside_a_side(read):
    assert "trade_id" not in read(ticks("id", [7, 7]))
    assert read(ticks("id,side", ["7,buy"])).select("trade_id", "id").row(0) == (7, 7)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("side", ["Buy", "SELL", ""]),
        ("Taker Side", ["b", "s", "unknown"]),
        ("direction", [1, -1, 0]),
        ("isBuyerMaker", ["False", "True", ""]),
    ],
)
def test_the_side_is_the_aggressors(read, name, cells):
    assert read(ticks(name, cells))["side"].to_list() == ["buy", "sell", None]


def test_codes_that_may_mean_either_side_are_kept_as_written(read):
    rows = read(ticks("side", [0, 1]))
    assert "side" not in rows
    assert rows["side_as_written"].to_list() == [0, 1]


def test_a_late_word_that_is_no_side_is_a_bad_row(read, tiny_blocks):
    with pytest.raises(InputError, match="line 101: the side 'x'"):
        read(ticks("side", ["buy"] * 99 + ["x"]))


def test_an_export_of_sides_and_ids_comes_back_the_same(loft, write, tmp_path):
    loft.import_files(write(ticks("id,taker_side", ["7,B", "8,S"])))
    before = loft.ticks()
    loft.export(tmp_path / "out.csv", interval="ticks")
    loft.import_files(tmp_path / "out.csv", replace=True)
    assert loft.ticks().equals(before)


def test_binance_trades_without_a_header(read):
    rows = read(f"41,5,1,5,{T}000,True,True\n", "BTCUSDT-trades-2024-06-03.csv")
    assert rows.select("trade_id", "side", "is_buyer_maker").row(0) == (41, "sell", True)


@pytest.mark.parametrize(
    ("header", "basis"),
    [
        ("Date,Close,High,Low,Open,Volume", "all"),
        ("Date,Adj Close,Close,High,Low,Open,Volume", "splits"),
        ("date,close,high,low,open,volume", None),
    ],
)
def test_yfinance_without_its_row_of_tickers(read, header, basis):
    read(f"{header}\n2024-06-03{',5' * header.count(',')}\n")
    assert read.feed.basis == basis


def test_coinbase_matches_name_the_resting_side(loft, tmp_path):
    (tmp_path / "matches.csv").write_text(
        "time,trade_id,sequence,maker_order_id,taker_order_id,side,size,price\n"
        "2024-06-03T14:00:00.1Z,7,50,a-1,b-1,sell,0.5,100.5\n"
        "2024-06-03T14:00:00.2Z,8,53,a-2,b-2,buy,0.25,100.25\n"
    )
    loft.import_files(tmp_path / "matches.csv", symbol="BTC/USD")
    assert loft.ticks().select("trade_id", "side").rows() == [(7, "buy"), (8, "sell")]


def test_a_record_of_a_correction_is_not_another_trade(loft, tmp_path):
    (tmp_path / "history.csv").write_text(
        "#RIC,Domain,Date-Time,Type,Price,Volume\n"
        "IBM.N,Market Price,2024-06-03T14:00:00.1Z,Trade,165.5,100\n"
        "IBM.N,Market Price,2024-06-03T14:00:01.1Z,Correction,165.5,100\n"
        "IBM.N,Market Price,2024-06-03T20:00:02.1Z,Auction,165.75,200\n"
    )
    assert loft.import_files(tmp_path / "history.csv").rows_skipped == 1
    assert loft.ticks().select("symbol", "size").rows() == [("IBM.N", 100), ("IBM.N", 200)]
