from datetime import date

import polars as pl
import pytest

from tests.sources.tabular.helpers import HEADER

T = 1717423200


def test_halted_days_and_unknown_volumes(read):
    rows = read(
        HEADER + "2024-06-03,1,2,1,2,-1\n2024-06-04,0,0,0,0,0\n2024-06-05,0,0,0,2,0\n"
        "2024-06-06,0,3,2,3,5\n2024-06-07,-1,-1,-1,-1,-1\n"
    )
    assert rows.select("open", "high", "low", "close", "volume").rows() == [
        (1, 2, 1, 2, None),
        (None, None, None, 2, 0),
        (None, 3, 2, 3, 5),
    ]
    assert read.feed.skipped == {0: 2}
    assert "taken as missing" in read.feed.notes[0]


def test_zero_and_less_that_traded_stay(read):
    rows = read(
        HEADER + "2020-04-20,0,0,-40,-37.63,9\n2020-04-21,0,0,0,0,4\n2020-04-22,-1,-1,-1,-1,2\n"
    )
    assert rows["close"].to_list() == [-37.63, 0, -1]
    assert read("date,close\n2024-06-03,0\n")["close"].to_list() == [0]
    assert read(f"time,price,size\n{T},0,5\n{T},-1,2\n{T},7,0\n")["price"].to_list() == [0, -1, 7]


def test_a_sign_that_first_comes_in_a_late_block_is_kept(loft, write, tiny_blocks, monkeypatch):
    monkeypatch.setattr("tickloft.write.rows.spool._PIECE_ROWS", 60)
    sizes = [7] * 150 + [-5] + [7] * 50
    lines = (f"{T + n},1,{size}\n" for n, size in enumerate(sizes))
    path = write("time,price,size\n" + "".join(lines))
    unsigned = write(f"time,price,size\n{T},1,7\n", "PEP.csv")
    assert "signed_size" in str(loft.import_files(path, unsigned))
    signed = loft.ticks("KO").select(pl.coalesce("signed_size", "size"))
    assert (signed.to_series().to_list(), len(loft.ticks("PEP"))) == (sizes, 1)
    assert loft.import_files(path).version is None


def test_empty_prints_and_signed_sizes(read):
    rows = read(f"time,price,amount\n{T},5,2\n{T},0,0\n{T + 1},6,-1\n")
    assert rows.select("price", "size", "signed_size").rows() == [(5, 2, 2), (6, 1, -1)]
    assert read.feed.skipped == {0: 1}
    assert read(f"time,price,size\n{T},5,-1\n{T},6,-1\n")["size"].to_list() == [None, None]


def test_a_side_without_a_quote(read):
    rows = read(f"time,bid,ask,bid_size,ask_size\n{T},9,0,1,0\n{T},0,0,0,0\n{T},0,1,4,2\n")
    assert rows.select("bid", "ask").rows() == [(9, None), (0, 1)]
    assert read.feed.skipped == {0: 1}


@pytest.mark.parametrize(
    ("name", "codes"), [("correction", "0 8 1 10"), ("TR_CORR", "00 07 01 12")]
)
def test_cancelled_trades(read, name, codes):
    lines = (f"{T + n},{n + 1},5,{code}\n" for n, code in enumerate(codes.split()))
    assert read(f"time,price,size,{name}\n" + "".join(lines))["price"].to_list() == [1, 3]
    assert read.feed.skipped == {0: 2}


@pytest.mark.parametrize("order", [1, -1])
def test_running_totals(read, order):
    totals = [(0, "A", 10), (1, "B", 7), (2, "A", 15), (3, "B", 9), (4, "A", 30), (86400, "A", 40)]
    lines = [f"{T + at},{symbol},1,{total}\n" for at, symbol, total in totals]
    rows = read("time,symbol,last,total_volume\n" + "".join(lines[::order])).sort("time")
    assert rows["size"].to_list() == [10, 7, 5, 2, 15, None]
    assert rows["running_volume"].to_list() == [total for *_, total in totals]


@pytest.mark.parametrize(
    ("calendar", "sizes"), [("XNYS", [5, 5, 2, 20, 3]), (None, [5, 5, None, None, 3])]
)
def test_a_total_restarts_with_the_trading_day(read, calendar, sizes):
    # New York's evening runs past midnight UTC.
    stamps = ["03T23:58", "03T23:59", "04T00:01", "05T14:00", "06T14:00"]
    lines = (
        f"2024-01-{at}Z,1,{total}\n" for at, total in zip(stamps, (5, 10, 12, 20, 3), strict=True)
    )
    rows = read("time,last,cum_volume\n" + "".join(lines), calendar=calendar)
    assert rows["size"].to_list() == sizes
    assert ("left empty" in str(read.feed.notes)) == (None in sizes)


def test_running_totals_across_blocks_from_mid_session(read, tiny_blocks):
    rows = read(
        "time,last,cum_volume\n" + "".join(f"{T + n},1,{9000 + 3 * n}\n" for n in range(200))
    )
    assert rows["size"].to_list() == [None] + [3] * 199


def test_a_total_in_the_minute_of_the_open_is_its_own(read):
    lines = (f"2024-03-05T14:30:0{n}Z,1,{80_000 + 100 * n}\n" for n in range(3))
    rows = read("time,last,cum_volume\n" + "".join(lines), calendar="XNYS")
    assert rows["size"].to_list() == [80_000, 100, 100]


def test_a_total_of_zero_amid_the_day_is_missing(read):
    lines = (f"{T + n},1,{total}\n" for n, total in enumerate([100, 110, 0, 130]))
    assert read("time,last,cum_volume\n" + "".join(lines))["size"].to_list() == [100, 10, None, 20]


def test_overlapping_files_of_totals_give_the_sizes_of_one(loft, write):
    lines = [f"{T + n},1,{total}\n" for n, total in enumerate([100, 110, 130, 140, 160, 200])]
    for part in (lines[:4], lines[1:5], lines[4:]):
        loft.import_files(write("time,last,cum_volume\n" + "".join(part)))
    assert loft.ticks()["size"].to_list() == [100, 10, 20, 10, 20, 40]


def test_a_fall_within_a_day_hides_the_rows_own_volume(read):
    totals = [100, 200, 300, 250, 400, 500, 600, 700, 800, 900, 1000, 30, 50]
    rows = read(
        "time,last,total_volume\n" + "".join(f"{T + n},1,{v}\n" for n, v in enumerate(totals))
    )
    assert rows["size"].to_list() == [100, 100, 100, None, 150, *[100] * 6, None, 20]


@pytest.mark.parametrize(("closes", "volume"), [([0.25, 0, -1], ""), ([-0.5, 0, -1], 0)])
def test_a_spread_keeps_its_bars_at_zero_and_minus_one(read, closes, volume):
    lines = (f"2024-06-0{n + 3},{p},{p},{p},{p},{volume}\n" for n, p in enumerate(closes))
    assert read(HEADER + "".join(lines))["close"].to_list() == closes


def test_volumes_that_rise_and_fall_are_sizes(read):
    sizes = [5, 9, 2, 7, 1, 8] * 4
    text = "time,last,volume\n" + "".join(f"{T + n},1,{size}\n" for n, size in enumerate(sizes))
    assert read(text)["size"].to_list() == sizes


def test_newest_first_ties_across_blocks(read, tiny_blocks):
    rows = read("time,price\n" + "".join(f"{T + n // 3},{n}\n" for n in range(300, 0, -1)))
    assert rows.sort("time", maintain_order=True)["price"].to_list() == list(range(1, 301))


def test_trade_numbers_tell_the_order_of_ties(read):
    lines = [f"{n},{T + n // 2},{n}\n" for n in (6, 7, 4, 5, 2, 3, 0, 1)]
    rows = read("id,time,price\n" + "".join(lines))
    assert rows.sort("time", maintain_order=True)["price"].to_list() == list(range(8))


def test_crsp_midpoints_and_splits(read):
    rows = read(
        "PERMNO,date,BIDLO,ASKHI,PRC,VOL,OPENPRC,CFACPR\n1,20240603,19,21,20,5,20,2\n"
        "1,20240604,20,22,-21,-99,,2\n1,20240605,,,0,0,,2\n1,20240606,10,12,11,3,11,1\n"
    )
    assert rows.select("symbol", "high", "low", "close", "volume").rows() == [
        ("1", 21, 19, 20, 5),
        ("1", None, None, 21, None),
        ("1", 12, 10, 11, 3),
    ]
    assert read.feed.actions.select("ex_date", "split").rows() == [(date(2024, 6, 6), 2)]


@pytest.mark.parametrize("calendar", ["XNYS", None])
@pytest.mark.parametrize("header", ["time,price,cum_volume", "time,close,cum_volume"])
@pytest.mark.parametrize(
    "parts",
    [
        [range(5), range(5, 12)],
        [range(5, 12), range(5)],
        [range(8), range(4, 12), range(4, 12)],
        [range(3), range(11, 12), range(3, 11)],
    ],
)
def test_a_total_goes_on_from_the_stored_one(loft, write, calendar, header, parts):
    for part in parts:
        lines = (f"2024-06-03T13:{30 + n}Z,60,{1000 * (n + 1)}\n" for n in part)
        path = write(f"{header}\n{''.join(lines)}")
        loft.import_files(path, calendar=calendar)
    assert loft.bars(interval="1m")["volume"].to_list() == [1000] * 12
    assert loft.import_files(path, calendar=calendar).version is None


def test_polls_of_one_row_get_the_rise_within_their_day(loft, write):
    polls = {"03T13:30": 100, "03T15:00": 900, "03T14:00": 300, "04T15:00": 950, "04T16:00": 990}
    for at, total in polls.items():
        loft.import_files(
            write(f"time,price,cum_volume\n2024-06-{at}Z,60,{total}\n"), calendar="XNYS"
        )
    assert loft.ticks()["size"].to_list() == [100, 200, 600, None, 40]
    assert loft.bars(interval="1d")["volume"][0] == 900


@pytest.mark.parametrize("keep_ticks", [True, False])
def test_a_session_in_two_files_of_one_import(loft, write, keep_ticks):
    paths = [
        write(
            "time,symbol,price,cum_volume\n" + "".join(f"{T + n},A,1,{10 * n}\n" for n in part),
            name,
        )
        for name, part in (("a.csv", range(1, 4)), ("b.csv", range(4, 7)))
    ]
    loft.import_files(*paths, keep_ticks=keep_ticks)
    assert loft.bars(interval="1m")["volume"].to_list() == [60]


def test_newest_first_ties_of_two_stamps(read):
    rows = read("time,price\n" + "".join(f"{T + n // 2},{n + 1}\n" for n in (3, 2, 1, 0)))
    assert rows.sort("time", maintain_order=True)["price"].to_list() == [1, 2, 3, 4]


def test_totals_that_meet_within_a_stamp_are_counted_once(loft, write, tmp_path):
    header = "time,price,running_volume\n"
    later = write(f"{header}2024-03-04T14:30:02Z,50.2,400\n2024-03-04T14:30:05Z,50.3,450\n")
    loft.import_files(later, calendar="XNYS")
    earlier = write(f"{header}2024-03-04T14:30:01Z,50,100\n2024-03-04T14:30:02Z,50.1,300\n")
    loft.import_files(earlier, append=True)
    assert loft.ticks("KO").sort("price")["size"].to_list() == [100, 200, 100, 50]
    assert loft.bars("KO", interval="1m")["volume"].to_list() == [450]
    loft.export(tmp_path / "export.csv", interval="ticks")
    assert loft.import_files(tmp_path / "export.csv").version is None


def test_a_size_beside_a_running_total_is_taken_as_written(loft, write):
    loft.import_files(write(f"time,price,running_volume,size\n{T},1,900,7\n{T + 1},1,950,5\n"))
    assert loft.ticks("KO")["size"].to_list() == [7, 5]
