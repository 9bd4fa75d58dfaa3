"""The cache never changes a result, is used at once, and loses only what a write changed."""

import gc
import json
import os
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import timedelta
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tickloft
from tests.read.cache.cached import FIRST, answers, bits, questions
from tickloft.errors import UsageError
from tickloft.store.cache.blocks import BlockFile
from tickloft.store.tables import Table


def minutes(symbols, days, seed=0):
    """Bars with gaps, and with values of every kind that packing treats differently."""
    chance = np.random.default_rng(seed)
    times = [FIRST + timedelta(days=day, minutes=minute) for day in days for minute in range(200)]
    rows = pl.DataFrame({"time": times}).join(pl.DataFrame({"symbol": symbols}), how="cross")
    rows = rows.filter(chance.random(len(rows)) < 0.8)
    count = len(rows)

    def sometimes(values, other):
        return pl.Series(values).scatter(np.flatnonzero(chance.random(count) < 0.02), other)

    close = chance.integers(100, 10**6, count) / 10**4
    return rows.with_columns(
        open=sometimes(close, None),
        high=sometimes(close.round(1) + 1, 1e9 / 3),
        low=close * chance.random(count),
        close=close,
        volume=sometimes(chance.integers(0, 999, count) / 10, None),
        signal=sometimes(sometimes(close.round(), -0.0), float("inf")),
        note=sometimes(chance.choice(["a", "a longer note than twelve bytes"], count), None),
    )


@pytest.fixture
def rows(loft, small_files):
    rows = minutes([f"S{n:02}" + "_with_a_long_name" * (n % 2) for n in range(20)], range(4))
    loft.write_bars(rows, calendar="XNYS")
    return rows


@pytest.fixture
def decoded(monkeypatch):
    """Collects the Parquet files of minutes that are opened."""
    opened, reach = set(), Table.paths_to

    def watched(table, files, **options):
        if table.name == "bars_1m":
            opened.update(files)
        return reach(table, files, **options)

    monkeypatch.setattr(Table, "paths_to", watched)
    return opened


def entries(loft):
    return sorted(loft.path.glob("cache/*"))


def empty_cache(loft):
    shutil.rmtree(loft.path / "cache")


def read_anew(loft, symbols=None, **options):
    return tickloft.open(loft.path).bars(symbols, interval="1m", **options)


def elsewhere(loft, seed):
    command = [sys.executable, "-m", "tests.read.cache.cached", str(loft.path), str(seed)]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[3]))


@pytest.mark.parametrize("seed", [1])
def test_rows_are_equal_with_the_cache_off_cold_warm_damaged_and_half_evicted(
    loft, rows, monkeypatch, seed
):
    written = answers(tickloft.open(loft.path), seed)
    empty_cache(loft)
    with monkeypatch.context() as patch:
        patch.setenv("TICKLOFT_CACHE_GB", "0")
        off = answers(tickloft.open(loft.path), seed)
    assert not entries(loft)
    assert written == off
    for asked, answer in zip(questions(sorted(set(rows["symbol"])), seed), off, strict=True):
        if asked["interval"] == "1m":
            start, end = asked["start"] or rows["time"].min(), asked["end"] or rows["time"].max()
            plain = rows.filter(pl.col("time").is_between(start, end))
            plain = plain.filter(pl.col("symbol").is_in(asked["symbols"] or set(rows["symbol"])))
            columns = asked["columns"] or rows.columns[2:]
            assert answer == bits(plain.select("time", "symbol", *columns))

    assert elsewhere(loft, seed) == off  # cold
    assert {entry.suffix for entry in entries(loft)} == {".by-symbol", ".by-time"}
    assert answers(tickloft.open(loft.path), seed) == off  # warm, and soon unpacked
    with monkeypatch.context() as patch:
        patch.setattr("tickloft.read.cache.policy._UNPACKED_BYTES", 0)
        assert answers(tickloft.open(loft.path), seed) == off  # as a large table is read
    sound, chance = (
        {entry: entry.read_bytes() for entry in entries(loft)},
        np.random.default_rng(seed),
    )
    for flips in (1, 8, 200):
        for entry, content in sound.items():
            damaged = np.frombuffer(content, np.uint8).copy()
            damaged[chance.integers(len(content) * 0.9, size=flips)] ^= 1 << int(chance.integers(8))
            entry.unlink(missing_ok=True)
            entry.write_bytes(damaged)
        found = elsewhere(loft, seed) if flips == 8 else answers(tickloft.open(loft.path), seed)
        assert found == off
    for entry in chance.permutation(entries(loft))[::2]:
        entry.unlink()
    assert elsewhere(loft, seed) == off


def zero_some_blocks(content):
    damaged = np.frombuffer(content, np.uint8).copy()
    for start in range(len(content) // 2, len(content) * 3 // 4, 8192):
        damaged[start : start + 4096] = 0
    return damaged


@pytest.mark.parametrize("earlier_reads", [1, 5], ids=["on disk", "unpacked"])
@pytest.mark.parametrize("spoil", [zero_some_blocks, lambda content: content[:100]])
def test_copies_that_are_written_over_while_in_use_change_no_rows(loft, rows, earlier_reads, spoil):
    for _ in range(earlier_reads):
        loft.bars(interval="1m")
        loft.bars(["S02", "S04"], interval="1m")
    for entry in entries(loft):
        entry.write_bytes(spoil(entry.read_bytes()))
    assert bits(loft.bars("S02", interval="1m")) == bits(rows.filter(symbol="S02"))
    assert bits(loft.bars(interval="1m")) == bits(rows)
    assert bits(read_anew(loft)) == bits(rows)


def test_another_stores_copy_that_is_written_over_one_in_use_is_not_read(tmp_path, small_files):
    lofts = [tickloft.open(tmp_path / name) for name in "ab"]
    for number, loft in enumerate(lofts):
        rows = minutes(["A", "B"], [0]).select("time", "symbol", close=pl.col("low") * 3**number)
        loft.write_bars(rows)
        loft.compact()
        loft.bars(interval="1m")
    assert entries(loft)
    for theirs, ours in zip(*map(entries, lofts), strict=True):
        assert theirs.stat().st_size == ours.stat().st_size
        ours.write_bytes(theirs.read_bytes())
    assert bits(loft.bars(interval="1m", columns="close")) == bits(rows)


def test_results_do_not_lean_on_the_files_of_the_cache(loft, small_files):
    loft.write_bars(minutes(["A", "B"], [0]).select("time", "symbol", close="low"))
    loft.compact()
    kept = [
        read(tickloft.open(loft.path), symbols, interval="1m")
        for symbols in ("A", None)
        for read in (
            tickloft.Loft.bars,
            lambda loft, symbols, **options: loft.features("close", symbols, **options),
            lambda loft, symbols, **options: loft.panel("close", symbols, **options),
        )
    ]
    before = [*map(bits, kept)]
    assert entries(loft)
    for entry in entries(loft):
        entry.write_bytes(bytes(entry.stat().st_size))
    assert [*map(bits, kept)] == before


def test_a_handle_that_is_dropped_closes_its_copies_at_once(loft, rows, monkeypatch):
    read_anew(loft)
    opened = []

    def watched(path):
        entry = BlockFile(path)
        opened.append(weakref.ref(entry))
        return entry

    monkeypatch.setattr("tickloft.store.cache.folder.BlockFile", watched)
    gc.disable()
    try:
        for symbols in ("S02", ["S02", "S04"], None):
            read_anew(loft, symbols)
            list(tickloft.open(loft.path).replay(symbols, interval="1h"))
        assert opened
        assert not any(entry() for entry in opened)
    finally:
        gc.enable()


def test_copies_that_are_cut_short_in_the_middle_of_reads_change_no_rows(loft, rows, monkeypatch):
    sound, check = {one: one.read_bytes() for one in entries(loft)}, BlockFile._check
    chance = np.random.default_rng(0)

    def checked_then_cut(entry, content, first):
        check(entry, content, first)
        if chance.random() < 0.03:
            cuts.append(cutter.submit(os.truncate, entry._file.name, chance.integers(2000)))
            wait(cuts[-1:], timeout=0.01)  # while the file is mapped, the cut has to wait

    asked = [*islice(questions(sorted(set(rows["symbol"])), 2), 12)]
    expected = [bits(tickloft.open(loft.path).bars(**one)) for one in asked]
    monkeypatch.setattr(BlockFile, "_check", checked_then_cut)
    cuts = []
    with ThreadPoolExecutor(1) as cutter:
        for one, answer in zip(asked, expected, strict=True):
            wait(cuts)
            for entry, content in sound.items():
                entry.write_bytes(content)
            assert bits(tickloft.open(loft.path).bars(**one)) == answer
    assert sum(cut.exception() is None for cut in cuts) > 3


@pytest.mark.parametrize("filled_by", ["the write", "compact", "a wide read"])
def test_a_new_handle_reads_a_large_table_without_opening_parquet(loft, rows, decoded, filled_by):
    if filled_by != "the write":
        empty_cache(loft)
        loft.compact() if filled_by == "compact" else read_anew(loft)
    decoded.clear()
    for symbols in ("S02", ["S02", "S04"], None):
        read_anew(loft, symbols)
        tickloft.open(loft.path).bars(symbols, interval="1h")
    assert not decoded


@pytest.mark.parametrize("volume", [7, 2**31 // 160, 2**31 - 1])
def test_a_days_volume_is_exact_however_large_the_packed_minutes_are(loft, small_files, volume):
    rows = minutes(["A", "B"], range(4)).with_columns(volume=float(volume))
    loft.write_bars(rows, calendar="XNYS")
    loft.compact()
    assert any((loft.path / "cache").iterdir())
    days = rows.group_by(pl.col("time").dt.date(), "symbol").agg(pl.sum("volume"))
    assert loft.bars(interval="1d", columns="volume").equals(days.sort("time", "symbol"))


def test_a_first_narrow_read_makes_no_copies(loft, rows):
    empty_cache(loft)
    read_anew(loft, "S02", end=FIRST + timedelta(days=1))
    assert not entries(loft)


def test_a_rename_keeps_the_cache_and_reorders_the_rows(loft, rows, decoded):
    for _ in range(4):
        loft.bars(interval="1m")
    loft.rename("S02", "ZED", on="2024-03-08")
    expected = rows.with_columns(pl.col("symbol").replace("S02", "ZED")).sort("time", "symbol")
    decoded.clear()
    for reader in (tickloft.open(loft.path), loft, loft):
        for symbols in (["ZED"], ["ZED", "S04"], list(set(expected["symbol"]) - {"S06"}), None):
            own = expected.filter(pl.col("symbol").is_in(symbols)) if symbols else expected
            assert bits(reader.bars(symbols, interval="1m")) == bits(own)
    assert not decoded


@pytest.mark.parametrize("day", [-3, 1, 4])
def test_a_write_renews_only_the_copies_of_its_own_days(loft, rows, decoded, day):
    before = {entry: entry.read_bytes() for entry in entries(loft)}
    fresh = minutes(sorted(set(rows["symbol"])), [day], seed=1)
    loft.write_bars(fresh if day != 1 else rows[3500:3501].with_columns(volume=1.0))
    kept = [entry for entry in entries(loft) if entry.read_bytes() == before.get(entry)]
    assert len(before) - 2 <= len(kept) < len(entries(loft))
    decoded.clear()
    after = read_anew(loft)
    assert not decoded
    shutil.rmtree(loft.path / "cache")
    assert bits(read_anew(loft)) == bits(after)


def test_a_new_symbol_over_all_days_leaves_the_others_cached(loft, rows, decoded):
    read_anew(loft)
    new = minutes(["S03"], range(4), seed=2)[::4]
    loft.write_bars(new, interval="1m", calendar="XNYS")
    decoded.clear()
    both = pl.concat([rows.filter(symbol="S04"), new]).sort("time", "symbol")
    end = FIRST + timedelta(days=2)
    assert bits(read_anew(loft, ["S03", "S04"], end=end)) == bits(
        both.filter(pl.col("time") <= end)
    )
    assert {file.lowest_key for file in decoded} == {"S03"}


def test_an_old_version_is_not_served_from_the_copies_of_a_new_one(loft, rows):
    before = loft.version
    loft.write_bars(minutes(["NEW"], range(4)), calendar="XNYS")
    loft.delete("S02")
    newest = read_anew(loft)
    for _ in range(2):
        assert bits(loft.bars(interval="1m", as_of=before)) == bits(rows)
        assert bits(loft.bars(interval="1m")) == bits(newest)


def test_pruning_removes_deleted_rows_from_the_cache_and_keeps_the_rest(loft, rows):
    loft.write_bars(minutes(["FORGOTTEN"], [3]), calendar="XNYS")
    loft.compact()
    assert any(b"FORGOTTEN" in entry.read_bytes() for entry in entries(loft))
    loft.delete("FORGOTTEN")
    loft.prune()
    assert entries(loft)
    assert not any(b"FORGOTTEN" in entry.read_bytes() for entry in entries(loft))


def test_a_read_larger_than_the_cache_keeps_what_fits_and_does_not_churn(loft, rows, monkeypatch):
    read_anew(loft)
    half = sum(entry.stat().st_size for entry in entries(loft)) // 2
    shutil.rmtree(loft.path / "cache")
    monkeypatch.setenv("TICKLOFT_CACHE_GB", str(half / 1e9))
    for _ in range(3):
        assert bits(read_anew(loft)) == bits(rows)
        assert 0 < sum(entry.stat().st_size for entry in entries(loft)) <= half


def test_a_handle_goes_on_caching_after_the_folder_is_deleted_during_a_save(
    loft, rows, monkeypatch
):
    empty_cache(loft)
    with monkeypatch.context() as patch:
        clear = partial(shutil.rmtree, loft.path / "cache", ignore_errors=True)
        patch.setattr("tickloft.store.cache.folder.write_blocks", lambda *_: clear())
        assert bits(loft.bars(interval="1m")) == bits(rows)
    assert not entries(loft)
    loft.bars(interval="1m")
    assert entries(loft)


def test_a_result_too_large_for_memory_is_refused_and_can_be_replayed(loft, rows, monkeypatch):
    monkeypatch.setattr("tickloft.read.scan.memory._SURELY_FITS", 0)
    monkeypatch.setattr("tickloft.read.scan.memory.memory_bytes", lambda: 400_000)
    for asked in ({}, {"symbols": sorted(set(rows["symbol"]))[1:]}, {"hours": "regular"}):
        with pytest.raises(UsageError, match="stream the rows with `replay`"):
            read_anew(loft, **asked)
    with pytest.raises(UsageError, match="stream it with `sql_batches`"):
        loft.sql("from bars_1m")
    with pytest.raises(UsageError, match="use `batches`"):
        loft.events(streams=["1m"]).frame()
    assert loft.sql("select count(*) from bars_1m").item() == len(rows)
    assert len(read_anew(loft, "S02")) == len(rows.filter(symbol="S02"))
    assert sum(map(len, tickloft.open(loft.path).replay(interval="1m"))) == len(rows)


@pytest.mark.parametrize(
    ("name", "interval", "count", "closes"),
    [
        ("sp500_daily_2013_2018.csv.gz", "1d", 619_040, 51_407_410.9019),
        ("us_5m_2023_2025.csv.gz", "5m", 301_172, 130_202_453.455566),
    ],
)
def test_real_files_replay_alike_from_parquet_and_from_copies(
    loft, shared, monkeypatch, name, interval, count, closes
):
    loft.import_files(shared / "files/demo" / name, **({"tz": "UTC"} if interval == "5m" else {}))

    def replayed(symbols=None):
        return pl.concat(tickloft.open(loft.path).replay(symbols, interval=interval))

    with monkeypatch.context() as patch:
        patch.setenv("TICKLOFT_CACHE_GB", "0")
        plain = replayed()
    assert (len(plain), plain["close"].sum()) == (count, pytest.approx(closes, abs=1e-4))
    assert plain.equals(plain.sort("time", "symbol"))
    loft.compact()
    assert len(entries(loft)) == 2
    assert replayed().equals(plain)
    assert replayed(["MA"]).equals(plain.filter(symbol="MA"))


def test_wide_reads_of_parquet_give_every_type_and_the_columns_that_older_files_lack(
    loft, rows, monkeypatch
):
    monkeypatch.setenv("TICKLOFT_CACHE_GB", "0")
    later = minutes(sorted(set(rows["symbol"])), [4]).with_columns(
        seen=pl.col("time").dt.cast_time_unit("ns"),
        late=pl.col("close") > 50,
        codes=pl.concat_list("note"),
        **{"a.b": pl.col("time").dt.date()},
    )
    loft.write_bars(later, append=True)
    whole = read_anew(loft)
    assert whole.width == later.width
    for symbol in ("S00", "S18"):  # which are decoded another way
        monkeypatch.setattr("tickloft.read.scan.decoding._BULK_SHARE", 1)
        assert bits(read_anew(loft, symbol)) == bits(whole.filter(symbol=symbol))


def test_batches_of_one_busy_symbol_stay_small(loft, small_files, monkeypatch):
    monkeypatch.setenv("TICKLOFT_CACHE_GB", "0")
    times = [FIRST + timedelta(seconds=second) for second in range(9000)]
    symbols = [f"THIN{n}" if n < 60 else "BUSY" for n in range(9000)]
    loft.write_ticks(pl.DataFrame({"time": times, "symbol": symbols, "price": 1.0, "size": 1.0}))
    sizes = [len(batch) for batch in tickloft.open(loft.path).replay("BUSY", interval="ticks")]
    assert sum(sizes) == 8940
    assert max(sizes) < 2000


def test_threads_that_share_a_handle_get_the_same_rows_while_the_cache_fills(loft, rows):
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda _: bits(loft.bars(interval="1m", columns="close")), range(12))
    assert set(found) == {bits(rows.select("time", "symbol", "close"))}


def test_columns_are_chosen_in_order_and_an_unknown_one_is_refused(loft, rows, cli):
    for options in ({"interval": "1m"}, {"interval": "1w", "adjust": "all"}):
        chosen = loft.bars(**options, columns=iter(["volume", "time", "open"]))
        assert chosen.equals(loft.bars(**options).select("time", "symbol", "volume", "open"))
    assert loft.bars(columns=[]).columns == ["time", "symbol"]
    with pytest.raises(UsageError, match="no column 'Close' in these rows; they have time, symbol"):
        loft.replay(columns=["Close"])
    printed = cli("--store", loft.path, "bars", "S02", "--columns", "close, low").out
    assert printed.splitlines()[0] == b"time,symbol,close,low"


def test_deriving_bars_does_not_load_numba(loft, rows):
    code = "import sys, tickloft; tickloft.open(sys.argv[1]).bars(); exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, loft.path], check=False).returncode == 0


def test_hundreds_of_symbols_are_picked_alike_on_every_call(loft):
    symbols = [f"S{number}" for number in range(700)]
    rows = pl.DataFrame({"symbol": symbols * 2, "close": np.arange(1400.0)})
    rows = rows.with_columns(time=pl.date(2024, 3, 4 + pl.col("close").cast(int) // 700))
    loft.write_bars(rows)
    expected = rows.filter(pl.col("symbol").is_in(symbols[90:])).sort("time", "symbol")
    for _ in range(5):
        assert loft.bars(symbols[90:]).select(rows.columns).equals(expected)


def test_a_wide_markets_days_lie_in_few_segments_and_read_alike_from_them(
    loft, small_files, monkeypatch
):
    monkeypatch.setattr("tickloft.store.cache.segments._BRIEF_DAYS", 730)
    days = pl.date_range(FIRST.date(), FIRST.date() + timedelta(1299), eager=True)
    rows = days.to_frame("time").join(
        pl.DataFrame({"symbol": [*"ABCDEFGHIJKLMNOPQRST"]}), how="cross"
    )
    # Each year's prices have another decimal, so that the segments pack them differently.
    rows = rows.with_columns(
        close=(pl.int_range(1, 26_001) / 7).round(3) * 10.0 ** (2024 - pl.col("time").dt.year())
    )
    loft.write_bars(rows, calendar="24/7")
    loft.compact()
    assert 2 <= sum(entry.suffix == ".by-symbol" for entry in entries(loft)) <= 4
    for symbols in (["C"], ["A", "K", "T"]):
        expected = rows.filter(
            pl.col("symbol").is_in(symbols), pl.col("time").is_between(days[9], days[999])
        )
        for reader in (tickloft.open(loft.path), *[loft] * 4):
            assert bits(reader.bars(symbols, days[9], days[999], columns="close")) == bits(expected)
