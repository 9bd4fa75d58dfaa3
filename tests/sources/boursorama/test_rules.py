import csv
import statistics
from datetime import UTC, date, datetime

import pytest

from tests.sources.boursorama.snapshots import write, write_day
from tickloft import ImportFailedError

DAY, NEXT = "2020-03-03", "2020-03-04"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "snapshots"


def points(loft, symbol, day=None):
    return loft.ticks(symbol, day, day).select("price", "size").rows()


def bars(loft, symbol):
    stored = loft.bars().filter(symbol=symbol)
    return stored.select("open", "high", "low", "close", "volume").rows()


def test_prices_lose_their_marks_and_spaces(loft, folder):
    shown = ["28.570", "58.010(c)", "1 234.5 (s)", "2\u00a0345.0", "3\u202f456.25(c)", 7.5, 8]
    write_day(folder, DAY, {"1rPA": [(last, n + 1) for n, last in enumerate(shown)]})
    loft.import_files(folder)
    assert loft.ticks()["price"].to_list() == [28.57, 58.01, 1234.5, 2345, 3456.25, 7.5, 8]


def test_stamps_are_on_the_paris_clock(loft, folder):
    write(folder, "2020-01-06 09:02:02.532411", [("1rPA", 1.0, 1)])
    write(folder, "2020-07-06 09:02:02", [("1rPA", 2.0, 1)], suffix="")
    loft.import_files(folder)
    assert loft.ticks()["time"].to_list() == [
        datetime(2020, 1, 6, 8, 2, 2, 532411, UTC),
        datetime(2020, 7, 6, 7, 2, 2, 0, UTC),
    ]
    assert loft.bars()["std"].to_list() == [None, None]


@pytest.mark.parametrize(
    ("volumes", "sizes"),
    [
        ([0, 100, 250, 2**33], [0, 100, 150, 2**33 - 250]),
        ([100, 300, 250, 400], [100, 200, 0, 100]),
        ([100, 300, 0], [100, 200, 0]),
        ([-12475, -10000, -8366], [0, 2475, 1634]),
        ([100, -5, 200], [100, 0, 100]),
    ],
)
def test_volume_becomes_increments(loft, folder, volumes, sizes):
    write_day(folder, DAY, {"1rPA": [(10.0 + n, volume) for n, volume in enumerate(volumes)]})
    loft.import_files(folder)
    assert loft.ticks()["size"].to_list() == sizes
    assert loft.bars()["volume"].to_list() == [sum(sizes)]


def test_volume_starts_again_each_day(loft, folder):
    write_day(folder, DAY, {"1rPA": [(10.0, 100), (11.0, 300)]})
    write_day(folder, NEXT, {"1rPA": [(12.0, 400), (11.0, 450)]})
    loft.import_files(folder)
    assert bars(loft, "1rPA") == [(10, 11, 10, 11, 300), (12, 12, 11, 11, 450)]


def test_a_flat_run_keeps_its_ends_and_counts_whole_in_the_mean(loft, folder):
    line = [(10.0, 5)] * 4 + [(10.0, 6), (12.0, 9), (12.0, 9), (12.0, 9)]
    write_day(folder, DAY, {"1rPA": line, "1rPB": [(12.0, 0)] * 8})
    report = loft.import_files(folder)
    assert points(loft, "1rPA") == [(10, 5), (10, 0), (10, 1), (12, 3), (12, 0)]
    assert loft.ticks("1rPA")["time"].dt.minute().to_list() == [2, 32, 42, 52, 12]
    assert points(loft, "1rPB") == [(12, 0), (12, 0)]
    [bar] = loft.bars().to_dicts()  # nothing of 1rPB was traded
    prices = [price for price, _ in line]
    assert bar["mean"] == pytest.approx(statistics.mean(prices))
    assert bar["std"] == pytest.approx(statistics.stdev(prices))
    assert (report.rows_read, report.rows_stored, report.bars_built) == (16, 7, 1)
    assert set(loft.ls()["interval"]) == {"ticks", "1d"}


def test_the_last_close_shown_before_any_trade_is_not_the_open(loft, folder):
    write_day(folder, DAY, {"1rPA": [(18.9, 0), (18.5, 300), (18.4, 500)]})
    loft.import_files(folder)
    assert bars(loft, "1rPA") == [(18.5, 18.5, 18.4, 18.4, 500)]


def test_zero_prices_are_placeholders(loft, folder):
    lines = {"1rPA": [("5", 10), ("0.000(c)", 0), ("6", 30)], "1rPANV": [("0.000(c)", 0)] * 3}
    write_day(folder, DAY, lines)
    loft.import_files(folder)
    assert points(loft, "1rPA") == [(5, 10), (6, 20)]
    assert points(loft, "1rPANV") == []


def test_a_holiday_is_dropped_for_the_markets_that_keep_it(loft, folder):
    lines = {"1rPA": [("3.5", 90743)] * 3, "1rPDEAD": [("9(c)", 0)] * 3}
    lines["ZZUS"] = [("2", 10), ("3", 20), ("4", 30)]
    write_day(folder, "2020-05-01", lines, "amsterdam", start="16:02")
    loft.import_files(folder)
    assert loft.ticks()["symbol"].to_list() == ["ZZUS"] * 3
    assert loft.bars().select("time", "symbol").rows() == [(date(2020, 5, 1), "ZZUS")]


def test_nothing_but_a_holiday(loft, folder):
    write_day(folder, "2019-01-01", {"1rPA": [(3.468, 90743)] * 2})
    report = loft.import_files(folder)
    assert (report.rows_stored, report.rows_skipped) == (0, 2)
    assert loft.table("instruments")["symbol"].to_list() == ["1rPA"]


def test_a_repeat_of_the_day_before_is_dropped_on_any_day(loft, folder):
    write_day(folder, DAY, {"1rPA": [(9.0, 50), (10.0, 100)], "1rPB": [(4.0, 1), (5.0, 7)]})
    write_day(folder, NEXT, {"1rPA": [(10.0, 100), (11.0, 500)], "1rPB": [(5.0, 7), (5.0, 7)]})
    loft.import_files(folder)
    assert points(loft, "1rPA", NEXT) == [(11, 500)]
    assert points(loft, "1rPB", NEXT) == []


def test_american_lines_show_yesterday_until_their_session_reaches_the_site(loft, folder):
    line = [("1.850(c)", 160468)] * 3 + [("1.9", 200000), ("1.8", 250000)]
    write_day(folder, DAY, {"ZZUS": line}, "amsterdam", start="15:12")
    loft.import_files(folder)
    assert points(loft, "ZZUS") == [(1.9, 200000), (1.8, 50000)]


@pytest.mark.parametrize("old", [9000, 11])
def test_a_count_that_restarts_shows_the_first_rows_to_be_old(loft, folder, old):
    write_day(folder, DAY, {"1rPA": [("7(c)", old), ("7(c)", old), ("8", 10), ("9", 30)]})
    loft.import_files(folder)
    assert bars(loft, "1rPA") == [(8, 9, 8, 9, 30)]


def test_a_symbol_in_two_lists_counts_once(loft, folder):
    write_day(folder, DAY, {"FF11_A": [(1.0, 10), (2.0, 30)]}, "compB")
    both = {"FF11_A": [(1.5, 12), (2.0, 30), (6.0, 35)], "1rEPB": [(3.0, 1)]}
    write_day(folder, DAY, both, "peapme", start="09:02:03")
    loft.import_files(folder)
    assert points(loft, "FF11_A") == [(1, 10), (2, 20), (6, 5)]
    assert loft.bars("FF11_A").select("volume", "mean").row(0) == (35, 3)


def test_companies(loft, folder):
    write(folder, f"{DAY} 10:02:00", [("1rPA", 1.0, 1, "OLD"), ("ZZFR", 1.0, 1), ("NA", 1.0, 1)])
    write(folder, f"{DAY} 10:02:00", [("1rPA", 1.0, 1, "OLD"), ("1rEPB", 1.0, 1)], "peapme")
    write(folder, f"{DAY} 16:02:00", [("1rAA", 1.0, 1), ("ZZUS", 1.0, 1)], "amsterdam")
    write(folder, f"{NEXT} 10:02:00", [("1rPA", 2.0, 1, "NEWER")])
    write(folder, f"{NEXT} 10:12:00", [("1rPA", 2.0, 2, " NEWEST ")])
    loft.import_files(folder)
    assert loft.table("instruments").sort("symbol")[
        "symbol", "name", "exchange", "tags"
    ].rows() == [
        ("1rAA", "1rAA SA", "Euronext Amsterdam", None),
        ("1rEPB", "1rEPB SA", "Euronext Growth Paris", ["pea-pme"]),
        ("1rPA", "NEWEST", "Euronext Paris", ["compA", "pea-pme"]),
        ("NA", "NA SA", None, ["compA"]),
        ("ZZFR", "ZZFR SA", None, ["compA"]),
        ("ZZUS", "ZZUS SA", "Nasdaq", None),
    ]


@pytest.mark.parametrize("step", [1, -1])
def test_the_latest_name_wins_in_whatever_order_years_arrive(loft, folder, step):
    old = write(folder, "2019-03-05 10:02:00", [("1rPA", 1.0, 1, "OLD")], "peapme")
    new = write(folder, "2022-03-03 10:02:00", [("1rPA", 2.0, 1, "NEW")])
    for path in [old, new][::step]:
        loft.import_files(path)
    name, tags = loft.table("instruments")["name", "tags"].row(0)
    assert (name, sorted(tags)) == ("NEW", ["compA", "pea-pme"])


def test_rows_as_users_of_the_real_archive_printed_them(loft, folder, shared):
    files = {}
    with (shared / "vendors/boursorama/snapshot_rows_as_printed.csv").open() as file:
        for row in csv.DictReader(file):
            cells = row["symbol"], row["last"], int(row["volume"]), row["name"]
            files.setdefault(row["snapshot"].partition("/")[2], []).append(cells)
    for name, rows in files.items():
        market, clock = name.split(" ", 1)
        write(folder, clock, rows, market)
    loft.import_files(folder)
    assert bars(loft, "1rPCS") == [(18.554, 18.554, 18.482, 18.488, 1086243)]
    assert points(loft, "1rPAC") == [(37.69, 579750), (28.57, 505353)]
    for stale_or_placeholder in "1rPAB", "1rAAF", "AKTX", "1rPWLNNV":
        assert points(loft, stale_or_placeholder) == []


@pytest.mark.parametrize("keep_ticks", [True, False])
@pytest.mark.parametrize("part", [slice(2), slice(1, None)])
def test_part_of_a_day_leaves_a_bar_whose_ticks_were_not_kept(loft, tmp_path, part, keep_ticks):
    files = write_day(tmp_path / "in", "2020-04-09", {"1rPA": [(10, 5), (12, 9), (11, 20)]})
    loft.import_files(*files, keep_ticks=False)
    with pytest.raises(ImportFailedError, match="1rPA, whose snapshots were not kept"):
        loft.import_files(*files[part], keep_ticks=keep_ticks)
    assert loft.bars().select("open", "close", "volume").rows() == [(10, 11, 20)]
    assert loft.import_files(*files, keep_ticks=False).version is None
    assert loft.import_files(*files[part], keep_ticks=keep_ticks, replace=True).version
