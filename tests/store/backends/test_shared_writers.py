"""Writers on different machines, which stall, die and race."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from deltalake import DeltaTable

import tickloft
from tests.builders import trades
from tests.faults.injection import CHILDREN
from tests.store.backends.frames import bars, closes, write
from tickloft import StoreError
from tickloft.store.backends.credentials import S3Settings
from tickloft.store.backends.lease import Lease
from tickloft.store.backends.objects import Objects
from tickloft.store.files import publishing
from tickloft.store.transaction import Transaction
from tickloft.store.upkeep import pruning
from tickloft.store.versions import Version, VersionLog
from tickloft.write.writer import Writer


def outside(loft, table="bars_1d"):
    """The table as other Delta readers see it."""
    return pl.read_delta(
        f"{loft.path}/{table}", storage_options=S3Settings().options(), credential_provider=None
    )


@pytest.fixture
def stall(monkeypatch):
    """Freezes this thread, heartbeat and all, just before a step, while `meanwhile` runs."""
    monkeypatch.setenv("TICKLOFT_LEASE_SECONDS", "0.05")
    monkeypatch.setattr(Lease, "_beat", lambda lease: None)

    def before(owner, step, meanwhile, when=lambda *_: True):
        real, victim, stalled = getattr(owner, step), threading.current_thread(), []

        def frozen(*arguments, **options):
            if threading.current_thread() is victim and not stalled and when(*arguments):
                stalled.append(step)
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(meanwhile).result()
            return real(*arguments, **options)

        monkeypatch.setattr(owner, step, frozen)

    return before


STEPS = [
    (Transaction, "commit"),
    (DeltaTable, "create_write_transaction"),
    (VersionLog, "append"),
]


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step[1])
def test_a_stalled_writer_cannot_double_what_its_successor_wrote(machine, stall, step):
    slow, quick = machine(), machine()
    write(slow, "AAA", 1)
    stall(*step, lambda: write(quick, "AAA", 20, 30, first=1))
    with pytest.raises(StoreError):
        write(slow, "AAA", 2, first=1)
    assert closes(slow) == {"AAA": [1, 20, 30]}
    assert outside(slow).sort("time")["close"].to_list() == [1, 20, 30]
    write(slow, "AAA", 2, first=1)
    assert closes(machine()) == {"AAA": [1, 2, 30]}


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step[1])
def test_a_stalled_writer_cannot_commit_files_that_were_pruned(machine, stall, step):
    slow, pruner = machine(), machine()
    write(slow, "AAA", 1)
    stall(*step, pruner.prune)
    with pytest.raises(StoreError, match="another writer took"):
        write(slow, "AAA", 2, first=1)
    assert closes(machine()) == {"AAA": [1]}
    assert pruner.log()["source"][0] == "takeover"
    write(slow, "AAA", 3, first=2)
    assert outside(slow).sort("time")["close"].to_list() == [1, 3]


def test_a_takeover_keeps_a_partial_bar_marked(machine, stall, monkeypatch):
    slow, pruner = machine(), machine()
    monkeypatch.setattr(Version, "next_time", lambda _: "2024-01-03T15:00:00.000000+00:00")
    slow.write_bars(bars("AAA", 1, 2, 3), calendar="24/7")
    monkeypatch.setattr(Version, "next_time", lambda _: "2024-06-03T15:00:00.000000+00:00")
    stall(Transaction, "commit", pruner.prune)
    with pytest.raises(StoreError, match="another writer took"):
        write(slow, "BBB", 1)
    assert machine().bars()["unfinished"].to_list() == [False, False, True]


def test_a_stalled_writer_does_not_take_its_successors_prune_for_damage(machine, stall):
    slow, quick = machine(), machine()
    write(quick, "AAA", 1)
    stall(Writer, "flush", lambda: (write(quick, "AAA", 2), quick.prune()))
    with pytest.raises(StoreError, match="another writer took"):
        write(slow, "AAA", 3)


def test_a_stalled_first_writer_leaves_its_successors_new_table_alone(machine, stall):
    slow, quick = machine(), machine()
    stall(publishing.Publisher, "_create", lambda: write(quick, "BBB", 5))
    with pytest.raises(StoreError):
        write(slow, "AAA", 1)
    assert closes(machine()) == {"BBB": [5]}
    assert outside(slow)["close"].to_list() == [5]


def test_a_replaced_writers_late_commit_does_not_fail_or_join_the_next(machine, stall):
    loft = machine()
    write(loft, "AAA", 1)

    def late_commit():
        row = outside(loft).with_columns(close=pl.lit(99.0))
        row.write_delta(
            f"{loft.path}/bars_1d",
            mode="append",
            storage_options=S3Settings().options(),
            credential_provider=None,
        )

    stall(DeltaTable, "create_write_transaction", late_commit)
    write(loft, "AAA", 2, first=1)
    assert outside(loft).sort("time")["close"].to_list() == [1, 2]
    write(loft, "AAA", 3, first=2)
    assert closes(machine(), 2) == {"AAA": [1, 2]}


def test_a_stalled_prune_deletes_nothing_of_its_successor(machine, stall):
    slow, quick = machine(), machine()
    write(slow, "AAA", 1)
    stall(pruning, "_unused_files", lambda: write(quick, "AAA", 2, first=1))
    with pytest.raises(StoreError, match="another writer took"):
        slow.prune()
    assert closes(machine()) == {"AAA": [1, 2]}


def test_a_stalled_snapshot_does_not_erase_another(machine, stall):
    slow, quick = machine(), machine()
    write(slow, "AAA", 1)
    stall(Objects, "swap", lambda: quick.snapshot("theirs"), lambda _, name, *__: "snap" in name)
    with pytest.raises(StoreError, match="another writer took"):
        slow.snapshot("mine")
    assert list(slow.snapshots()) == ["theirs"]


def test_a_slow_writer_that_is_alive_keeps_its_turn(machine, monkeypatch):
    monkeypatch.setenv("TICKLOFT_LEASE_SECONDS", "1.5")
    slow, waiting = machine(), machine()
    write(slow, "AAA", 1)
    with ThreadPoolExecutor(1) as pool, slow._store.locked():
        queued = pool.submit(write, waiting, "BBB", 2)
        time.sleep(3)
        assert slow.version == 1
    assert queued.result().version == 2


def die_before_the_version(url, environment):
    os.environ.update(environment, TICKLOFT_LEASE_SECONDS="3600")
    VersionLog.append = lambda *_: os._exit(9)
    tickloft.open(url).write_ticks(trades((0, 99), flag=["text"]))


def test_a_machine_takes_over_from_its_own_dead_process_at_once(bucket):
    loft = tickloft.open(f"{bucket}/loft")
    write(loft, "AAA", 1)
    victim = CHILDREN.Process(target=die_before_the_version, args=(loft.path, dict(os.environ)))
    victim.start()
    victim.join()
    assert (victim.exitcode, len(outside(loft, "ticks")), len(loft.ticks())) == (9, 1, 0)
    write(loft, "AAA", 2, first=1)
    assert len(outside(loft, "ticks")) == 0
    loft.write_ticks(trades((0, 2), flag=[1.5]))
    assert outside(loft, "ticks").select("price", "flag").rows() == [(2, 1.5)]


@pytest.mark.parametrize("first_lease", [30, 0.01])
def test_racing_machines_lose_and_double_nothing(machine, monkeypatch, first_lease):
    """With a short lease they take over from each other in mid-write, and some must try again."""
    lease = threading.local()
    monkeypatch.setattr("tickloft.store.backends.lease._lease_seconds", lambda: lease.seconds)
    monkeypatch.setattr(Lease, "_beat", lambda _: None)
    machines, refusals = [machine() for _ in range(3)], []

    def run(number):
        for day in range(2):
            rows = pl.concat([bars("ALL", day, first=day), bars(f"M{number}", day, first=day)])
            for lease.seconds in (first_lease, 30, 30):
                try:
                    machines[number].write_bars(rows, interval="1d")
                    if number == 0:
                        machines[number].prune()
                    break
                except StoreError as error:
                    refusals.append(error)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))
    assert closes(machine()) == {name: [0, 1] for name in ("ALL", "M0", "M1", "M2")}
    assert bool(refusals) == (first_lease < 30)


@pytest.mark.parametrize("stored", ["versions/", "write.lock", "_delta_log/"])
def test_a_write_stored_but_answered_with_an_error_counts_once(machine, s3, stored):
    loft = machine()
    write(loft, "AAA", 1)
    s3.fault("lose the reply", f"PUT .*{stored}")
    assert write(loft, "AAA", 2, first=1).version == 2
    assert closes(machine()) == {"AAA": [1, 2]}
    assert len(outside(loft)) == 2


def test_a_service_that_ignores_conditions_is_refused(machine, s3):
    s3.fault("ignore conditions", times=1000)
    with pytest.raises(StoreError, match="ignores If-None-Match"):
        write(machine(), "AAA", 1)


def test_a_replay_on_another_machine_holds_its_files_until_it_ends(machine):
    writer = machine()
    write(writer, "AAA", 1)
    replay = machine().replay()
    write(writer, "AAA", 2)
    assert writer.prune().files == 0
    assert pl.concat(replay)["close"].to_list() == [1]
    assert writer.prune().files == 1
