import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import tickloft
from tests.builders import daily, member_ticks, plain_ticks, random_members, trades, write_tar
from tests.faults.injection import CHILDREN, Child
from tickloft.store.versions import VersionLog


def write_own_and_shared_rows(store, number, ready):
    loft = tickloft.open(store)
    if ready:
        ready.wait()
    for day in range(1, 7):
        loft.write_bars(
            pl.concat([daily({day: day}, "SHARED"), daily({day: number}, f"W{number}")])
        )
        loft.write_quotes(trades((day, day)).rename({"price": "bid", "size": "ask"}))


def assert_nothing_lost_or_doubled(loft):
    bars = loft.bars()
    assert len(bars) == bars.select("time", "symbol").n_unique() == 6 * 5
    assert loft.quotes()["bid"].to_list() == [1, 2, 3, 4, 5, 6]
    assert loft.version == 4 * 6 + 6


def test_four_processes_race_to_create_and_write_one_store(loft):
    ready = CHILDREN.Barrier(4)
    writers = [
        Child(dict(os.environ), write_own_and_shared_rows, loft.path, number, ready)
        for number in range(4)
    ]
    assert [writer.outcome() for writer in writers] == [None] * 4
    assert_nothing_lost_or_doubled(loft)


def test_four_threads_race_too(loft):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: write_own_and_shared_rows(loft.path, number, None), range(4)))
    assert_nothing_lost_or_doubled(loft)


def import_committing_every_day(store, archive, started):
    from tickloft.write import writer

    writer._COMMIT_SECONDS = 0
    tickloft.open(store).import_files(archive, progress=lambda at: at.rows and started.set())


def test_an_import_killed_at_random_points_leaves_whole_days_and_a_rerun_finishes(tmp_path):
    members = random_members(range(3, 29), ticks=20)
    archive = write_tar(tmp_path / "to_trade_2024_6.tar", members)
    loft, chance, expected = (
        tickloft.open(tmp_path / "loft"),
        random.Random(0),
        member_ticks(members),
    )
    stored = []
    for _ in range(5):
        started = CHILDREN.Event()
        victim = CHILDREN.Process(
            target=import_committing_every_day, args=(loft.path, archive, started)
        )
        victim.start()
        while victim.is_alive() and not started.wait(0.01):
            pass
        time.sleep(chance.uniform(0, 0.15))
        victim.kill()
        victim.join()
        ticks = plain_ticks(loft.ticks())
        assert len(ticks) % 60 == 0
        assert ticks == expected[: len(ticks)]
        assert not ticks or loft.table("bars_1m")["trades"].sum() == len(ticks)
        stored.append(len(ticks))
    assert stored[0] < len(expected)
    loft.import_files(archive)
    loft.prune()
    assert plain_ticks(loft.ticks()) == expected
    assert pl.scan_delta(str(loft.path / "ticks")).select(pl.len()).collect().item() == len(
        expected
    )


@pytest.mark.parametrize("prune_first", [False, True])
def test_a_death_between_the_tables_and_the_version_shows_nothing(
    tmp_path, monkeypatch, prune_first
):
    loft = tickloft.open(tmp_path / "loft")
    loft.write_bars(daily({3: 10, 4: 11}))

    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(VersionLog, "append", die)
        with pytest.raises(KeyboardInterrupt):
            loft.write_bars(daily({4: 99, 5: 99}, flag=["text", "text"]))
        with pytest.raises(KeyboardInterrupt):
            loft.write_ticks(trades((0, 1)))
    assert (loft.bars()["close"].to_list(), len(loft.ticks())) == ([10, 11], 0)
    if prune_first:
        loft.prune()
    loft.write_bars(daily({6: 12}, flag=[1.5]))
    outside = pl.scan_delta(str(loft.path / "bars_1d")).sort("time").select("close", "flag")
    assert outside.collect().rows() == [(10, None), (11, None), (12, 1.5)]
    loft.write_ticks(trades((0, 2)))
    assert loft.bars(as_of=1)["close"].to_list() == [10, 11]
    assert pl.scan_delta(str(loft.path / "ticks")).collect()["price"].to_list() == [2]
