import gc
import shutil
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import tickloft
from tests.builders import NOON, daily, june, trades
from tickloft import StoreError, UnknownSymbolError, UsageError


@pytest.fixture
def history(loft, small_files):
    """Symbols that list and delist, written in overlapping pieces, and the rows they make."""
    chance = np.random.default_rng(0)
    days = pl.date_range(date(2020, 1, 1), date(2021, 12, 31), eager=True)
    rows = pl.concat(
        pl.DataFrame(
            {"time": days.slice(chance.integers(400), chance.integers(1, 700))}
        ).with_columns(symbol=pl.lit(f"S{number:02}" + "_long_name" * (number % 2)))
        for number in range(30)
    )
    rows = rows.with_columns(close=chance.random(len(rows)))
    loft.write_bars(rows.filter(pl.col("symbol") > "S05"))
    loft.write_bars(rows.filter(pl.col("symbol") <= "S05"))
    return rows.sort("time", "symbol")


def test_cold_and_cached_reads_of_any_width_agree_with_a_plain_filter(loft, history):
    chance = np.random.default_rng(1)
    everyone = history["symbol"].unique().sort().to_list()
    for width in [1, 2, 9, 25, 30] * 6:
        symbols = chance.choice(everyone, width, replace=False).tolist()
        start, end = (
            date(2019, 12, 1) + timedelta(int(n)) for n in sorted(chance.integers(0, 800, 2))
        )
        expected = history.filter(
            pl.col("symbol").is_in(symbols), pl.col("time").is_between(start, end)
        )
        for reader in (loft, tickloft.open(loft.path)):
            assert reader.bars(symbols, start, end).select(history.columns).equals(expected)
    assert len(list(loft._store.cache.root.iterdir())) > 2


@pytest.mark.parametrize("damage", ["flip", "truncate", "empty", "delete"])
def test_a_damaged_cache_is_never_served(loft, history, damage):
    for _ in range(2):
        loft.bars()
    entries = list(loft._store.cache.root.iterdir())
    assert entries
    for entry in entries:
        content = bytearray(entry.read_bytes())
        content[len(content) // 2] ^= 1
        entry.unlink()
        if damage != "delete":
            entry.write_bytes({"flip": content, "truncate": content[:999], "empty": b""}[damage])
    fresh = tickloft.open(loft.path)
    for _ in range(3):
        assert fresh.bars().select(history.columns).equals(history)


def test_the_cache_keeps_to_its_cap(loft, history, monkeypatch):
    monkeypatch.setenv("TICKLOFT_CACHE_GB", "0.0009")
    for month in [*range(1, 13)] * 2:
        for year in (2020, 2021):
            loft.bars(start=date(year, month, 1), end=date(year, month, 2))
    assert 0 < sum(entry.stat().st_size for entry in loft._store.cache.root.iterdir()) <= 900_000


def test_changing_a_result_does_not_change_later_reads(loft, history):
    for _ in range(3):
        bars = loft.bars()
        bars[0, "close"] = -1.0
        bars.drop_in_place("open")
    assert loft.bars().select(history.columns).equals(history)


def test_replay_gives_the_rows_of_bars_and_never_splits_a_stamp(loft, history):
    for symbols in (None, ["S02", "S04", "S20"], None):
        batches = list(loft.replay(symbols, "2020-03-01"))
        assert pl.concat(batches).equals(loft.bars(symbols, "2020-03-01"))
        assert all(a["time"][-1] < b["time"][0] for a, b in pairwise(batches))
    assert len(batches) > 3


def test_replay_batches_stay_small_when_a_burst_defeats_the_estimate(loft, small_files):
    for number in range(12):
        burst = [(-(10**7), 1), *((second / 50, 1) for second in range(900))]
        loft.write_ticks(trades(*burst, symbol=f"S{number}"))
    sizes = [len(batch) for batch in loft.replay(interval="ticks")]
    assert sum(sizes) == 12 * 901
    assert max(sizes) <= 4000


def test_a_running_replay_outlives_writes_compaction_and_pruning(loft, history):
    replay = tickloft.open(loft.path).replay()
    loft.write_bars(history.with_columns(close=0.0), replace=True)
    loft.compact()
    loft.prune()
    assert pl.concat(replay).select(history.columns).equals(history)
    gc.collect()
    assert loft.prune().files > 0


def test_both_bounds_are_included(loft):
    loft.write_bars(daily({3: 3, 4: 4, 5: 5, 6: 6}))
    for start, end in [("2024-06-04", "2024-06-05"), (june(4), datetime(2024, 6, 5, 1))]:
        assert loft.bars("AAA", start, end)["close"].to_list() == [4, 5]
    assert len(loft.bars("AAA", "2024", "2024-06")) == 4
    ticks = trades((0, 1), (0, 2), (0, 3)).cast({"time": pl.Datetime("ns", "UTC")})
    loft.write_ticks(ticks.with_columns(pl.col("time") + pl.duration(nanoseconds=pl.int_range(3))))
    instant = "2024-06-03T10:00:00.000000001-04:00"
    assert loft.ticks("AAA", instant, instant)["price"].to_list() == [2]
    assert len(loft.ticks("AAA", date(1, 1, 1), date(9999, 12, 31))) == 3


def test_a_date_is_the_trading_day_of_each_symbols_calendar(loft):
    hours = [(3600 * hour, hour) for hour in (-13, 0, 9, 11)]  # 01:00 UTC to 01:00 the next day
    for symbol, calendar in (("NY", "XNYS"), ("TOKYO", "XTKS"), ("NONE", None)):
        loft.write_ticks(trades(*hours, symbol=symbol), calendar=calendar)
    day = loft.ticks(None, "2024-06-03", "2024-06-03").group_by("symbol").agg("price")
    assert dict(day.rows()) == {"NY": [0, 9, 11], "TOKYO": [-13, 0], "NONE": [-13, 0, 9]}


def test_an_unknown_symbol_suggests_near_names_and_a_known_one_may_be_empty(loft):
    loft.write_bars(daily({3: 10}, "AAPL"))
    with pytest.raises(UnknownSymbolError, match="did you mean AAPL"):
        loft.bars(["AAPL", "aapl"])
    assert loft.bars("AAPL", "2030-01-01").schema == loft.bars("AAPL").schema
    assert loft.bars([]).is_empty()
    assert loft.ticks("AAPL").columns == ["time", "symbol", "price", "size"]


@pytest.mark.parametrize(
    "arguments",
    [{"start": "soon"}, {"start": "2025", "end": "2024"}, {"interval": "5x"}, {"symbols": 3}],
)
def test_malformed_arguments(loft, arguments):
    loft.write_bars(daily({3: 10}))
    with pytest.raises(UsageError):
        loft.bars(**arguments)


def test_a_missing_newer_or_foreign_store_is_refused(tmp_path):
    loft = tickloft.open(tmp_path / "loft")
    with pytest.raises(StoreError, match="no store"):
        loft.bars()
    assert not loft.path.exists()
    loft.write_bars(daily({3: 10}))
    (loft.path / "tickloft.json").write_text('{"format": 99}')
    with pytest.raises(StoreError, match="upgrade"):
        tickloft.open(loft.path).bars()
    with pytest.raises(StoreError, match="other files"):
        tickloft.open(tmp_path).write_bars(daily({3: 10}))


def test_a_handle_sees_other_writers_and_a_store_made_anew(tmp_path):
    loft = tickloft.open(tmp_path / "a [b]* %20#")
    loft.write_bars(daily({3: 1}))
    tickloft.open(loft.path).write_bars(daily({4: 2}))
    assert loft.bars()["close"].to_list() == [1, 2]
    shutil.rmtree(loft.path)
    for day in (5, 6):
        tickloft.open(loft.path).write_bars(daily({day: day}))
    loft.write_bars(daily({7: 7}))
    assert loft.bars()["close"].to_list() == [5, 6, 7]


def test_other_tools_read_the_same_rows_from_the_delta_tables(tmp_path):
    loft = tickloft.open(tmp_path / "loft")
    loft.write_bars(daily({3: 10, 4: 11}, "OLD"))
    loft.write_bars(daily({4: 11.5}, "OLD", note=["corrected"]))
    loft.write_ticks(trades((0, 2), (0, 1), (61, 3), venue=["X", "Y", "Z"]), calendar="XNYS")
    for table in ("bars_1d", "bars_1m", "ticks"):
        ours, theirs = loft.table(table), pl.scan_delta(str(loft.path / table))
        order = ["time", "symbol", "_seq"][: 3 if table == "ticks" else 2]
        rows = theirs.sort(order).select(ours.columns).collect().cast(ours.schema)
        assert rows.equals(ours)
    late = pl.col("time") > datetime(2024, 6, 3, 14, 0, 30, tzinfo=UTC)
    found = pl.scan_delta(str(loft.path / "bars_1m")).filter(late, symbol="AAA").collect()
    assert found["time"].to_list() == [NOON + timedelta(minutes=1)]


def test_a_missing_pandas_time_is_no_bound(loft):
    import pandas as pd

    loft.write_bars(daily({3: 10}))
    with pytest.raises(tickloft.UsageError, match="NaT is not a date"):
        loft.bars(start=pd.NaT)
