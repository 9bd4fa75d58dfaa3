"""Real inputs beside a vendor's own answer."""

from datetime import date, time

import polars as pl
import pytest
from polars.testing import assert_frame_equal

BAC_FILTER = """
[[rule]]
bits = 0x5000000
effect = "ignore"

[[rule]]
no_bits = 0x65C7
effect = "volume_only"

[[rule]]
column = "suspicious"
values = [1]
effect = "volume_only"
"""
VALUES = ["time", "open", "high", "low", "close", "volume"]


def drift(loft, symbol):
    """By day, our adjusted close over the vendor's, scaled to agree on the last row."""
    bars = loft.bars(symbol, adjust="all")
    ratio = bars["close"] / bars["adj_close"]
    return bars.select(
        "time", drift=(ratio / ratio[-1] - 1).abs(), step=(ratio / ratio.shift() - 1).abs()
    )


@pytest.mark.parametrize(
    "name", ["QUANDL_SAMPLE_TABLE", "WIKI-AMZN", "tiingo_AAPL", "alphavantage_IBM"]
)
def test_adjusted_close_matches_the_vendors(loft, shared, name):
    loft.import_files(shared / f"files/pairs/adjusted/{name}.csv.gz")
    for symbol in loft.ls()["symbol"]:
        assert drift(loft, symbol)["drift"].max() < 1e-8
    assert len(loft.table("actions")) > 1


def test_adjusted_close_matches_tiingos_exports(loft, shared):
    files = sorted((shared / "vendors/tiingo").glob("export_*"))
    for file in files:
        loft.import_files(file, symbol=file.stem)
        assert drift(loft, file.stem)["drift"].max() < 1e-8
    assert loft.table("actions")["symbol"].n_unique() == len(files) > 0


# WIKI-AAPL lacks a dividend in its own column, which its adjusted close supplies.
@pytest.mark.parametrize(
    ("name", "faulty"), [("WIKI-AAPL", set()), ("WIKI-KO", {date(2001, 9, 17)})]
)
def test_only_the_vendors_faulty_step_differs(loft, shared, name, faulty):
    loft.import_files(shared / f"files/pairs/adjusted/{name}.csv.gz", symbol="X")
    assert set(drift(loft, "X").filter(pl.col("step") > 1e-8)["time"]) == faulty
    assert len(loft.table("actions")) > 40


def test_yahoo_is_not_split_twice_and_agrees_with_tiingo(loft, shared):
    loft.import_files(shared / "files/pairs/adjusted/yahoo_AAPL.csv.gz", symbol="AAPL")
    assert loft.bars(adjust="splits").equals(loft.bars())
    assert drift(loft, "AAPL")["drift"].max() < 2e-4  # Yahoo divides by the close before

    tiingo = shared / "vendors/tiingo/export_aapl_2015_2025.csv"
    report = loft.import_files(tiingo, symbol="AAPL", replace=True)
    assert not [note for note in report.notes if "disagree" in note]
    assert drift(loft, "AAPL")["drift"].max() < 1e-8


def test_binance_minutes_give_its_five_minute_bars(loft, shared):
    folder = shared / "files/pairs/bars_binance"
    loft.import_files(*folder.glob("*1m*"), symbol="ours")
    loft.import_files(*folder.glob("*5m*"), symbol="theirs")
    ours, theirs = (loft.bars(name, interval="5m").select(VALUES) for name in ("ours", "theirs"))
    assert len(ours) == 864
    assert_frame_equal(ours, theirs, rel_tol=1e-14, abs_tol=0)


def test_bac_ticks_give_the_vendors_minutes(loft, shared, tmp_path):
    folder = shared / "files/pairs/ticks_us_equities"
    table = tmp_path / "algoseek.toml"
    table.write_text(BAC_FILTER)
    loft.import_files(folder / "BAC_ticks.csv.gz", symbol="ours", calendar="XNYS", conditions=table)
    loft.import_files(folder / "BAC_1m.csv.gz", symbol="theirs", calendar="XNYS")
    clock = pl.col("time").dt.convert_time_zone("America/New_York").dt.time()
    inside = clock.is_between(time(9, 32), time(15, 58))
    ours, theirs = (loft.bars(name, interval="1m").filter(inside) for name in ("ours", "theirs"))
    assert len(ours) == 1935
    assert_frame_equal(ours.select(VALUES), theirs.select(VALUES), check_exact=True)
