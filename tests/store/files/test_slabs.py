"""A read of one symbol opens a few files, however the rows of a wide market were written."""

from datetime import timedelta
from itertools import pairwise

import polars as pl
import pytest

import tickloft
from tests.builders import NOON
from tests.faults.inspection import assert_other_tools_agree, assert_sound
from tickloft.store.files.slabs import slabs_in

SYMBOLS = [f"S{number:02}" for number in range(40)]


def day_of_rows(day):
    times = [NOON + timedelta(days=day, minutes=minute) for minute in range(20)]
    rows = pl.DataFrame({"time": times}).join(pl.DataFrame({"symbol": SYMBOLS}), how="cross")
    return rows.with_columns(close=pl.int_range(pl.len()) / 4 + day + 1)


DAYS = [day_of_rows(day) for day in range(22)]
ROWS = pl.concat(DAYS)


@pytest.fixture(autouse=True)
def no_cache(small_files, monkeypatch):
    monkeypatch.setenv("TICKLOFT_CACHE_GB", "0")


def share_opened(loft, table="bars_1m"):
    """The share of the stored rows that lie in the files which a read of one symbol opens."""
    stored = loft._store.state().table(table)
    return sum(file.rows for file in stored.overlapping(keys=["S17"])) / stored.rows


def assert_reads(loft, rows):
    loft = tickloft.open(loft.path)
    start, end = NOON + timedelta(days=3, minutes=7), NOON + timedelta(days=12)
    for symbols in (SYMBOLS, ["S17"], SYMBOLS[::3]):
        own = rows.filter(pl.col("symbol").is_in(symbols), pl.col("time").is_between(start, end))
        asked = {"start": start, "end": end, "interval": "1m", "columns": "close"}
        assert loft.bars(symbols, **asked).equals(own)
        assert pl.concat(loft.replay(symbols, **asked)).equals(own)
    halves = rows.group_by(pl.col("time").dt.truncate("10m"), "symbol").agg(pl.last("close"))
    assert loft.bars(interval="10m", columns="close").equals(halves.sort("time", "symbol"))
    assert max(map(len, loft.replay(interval="1m"))) < 3000


def test_one_write_makes_slabs_that_take_corrections(loft):
    loft.write_bars(ROWS, calendar="24/7")
    assert share_opened(loft) < 0.2
    assert loft.compact() is None
    assert_reads(loft, ROWS)
    corrected = ROWS.with_columns(pl.col("close") + (pl.int_range(pl.len()) % 1000 == 0) * 0.25)
    loft.write_bars(corrected)
    assert_reads(loft, corrected)
    assert_other_tools_agree(loft.path)


@pytest.mark.parametrize("table", ["bars_1m", "ticks"])
def test_symbols_that_are_written_later_join_the_slabs_of_the_earlier(loft, table):
    rows = ROWS.filter(pl.int_range(pl.len()) % 7 > 0)
    for part in (pl.col("symbol") < "S23", pl.col("symbol") >= "S23"):
        if table == "ticks":
            late = rows.with_columns(pl.col("time") + timedelta(seconds=20), size=1.0)
            loft.write_ticks(late.filter(part).rename({"close": "price"}), calendar="24/7")
        else:
            loft.write_bars(rows.filter(part), calendar="24/7")
    slabs = slabs_in(loft._store.state().table(table).overlapping())
    assert len(slabs) > 2
    assert all(min(band.lowest_key for band in slab) == "S00" for slab in slabs)
    assert all(max(band.highest_key for band in slab) == "S39" for slab in slabs)
    assert all(max(band.last for band in one) < after[0].first for one, after in pairwise(slabs))
    assert_reads(loft, rows)


def test_one_write_of_ticks_makes_slabs_and_whole_bars(loft):
    ticks = pl.concat([ROWS, ROWS.with_columns(pl.col("close") + 1)]).rename({"close": "price"})
    loft.write_ticks(ticks.with_columns(size=1), calendar="24/7")
    assert share_opened(loft, "ticks") < 0.2
    assert share_opened(loft) < 0.2
    stored = loft.ticks().select(ticks.columns)
    assert stored.equals(ticks.sort("time", "symbol", maintain_order=True))
    assert_reads(loft, ROWS.with_columns(pl.col("close") + 1))
    days = ticks.group_by(pl.col("time").dt.date(), "symbol").agg(
        open=pl.min("price"), close=pl.max("price"), volume=pl.len().cast(pl.Float64)
    )
    assert loft.table("bars_1d").select(days.columns).equals(days.sort("time", "symbol"))


def test_nightly_appends_become_slabs(loft):
    for rows in DAYS:
        loft.write_bars(rows, calendar="24/7")
    assert share_opened(loft) < 0.4
    assert_reads(loft, ROWS)
    assert_sound(loft.path)


def test_compact_makes_slabs_of_ticks_and_keeps_the_order_of_a_stamp(loft):
    ticks = pl.concat([ROWS, ROWS.with_columns(pl.col("close") + 1)]).rename({"close": "price"})
    loft.write_ticks(ticks.with_columns(size=1), calendar="24/7", replace=True)
    before = loft.ticks()
    assert share_opened(loft, "ticks") == 1
    assert loft.compact()
    assert share_opened(loft, "ticks") < 0.25
    assert loft.ticks().equals(before)
    assert loft.compact() is None


def test_a_new_symbol_is_written_without_reading_the_others(loft):
    new = pl.col("symbol") == "S17"
    loft.write_bars(ROWS.filter(~new), calendar="24/7")
    hidden = list(loft.path.glob("bars_1m/*.parquet"))
    for path in hidden:
        path.rename(path.with_suffix(".hidden"))
    loft.write_bars(ROWS.filter(new), calendar="24/7")
    for path in hidden:
        path.with_suffix(".hidden").rename(path)
    assert_reads(loft, ROWS)
