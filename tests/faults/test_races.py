"""Writers of different verbs at once, and readers while their files are compacted and pruned."""

from itertools import count

import polars as pl
import pytest

import tickloft
from tests.builders import daily, june
from tests.faults.injection import CHILDREN, Child
from tests.faults.inspection import assert_other_tools_agree, assert_sound, tables
from tests.faults.test_interruptions import KILLS
from tests.faults.verbs import VERBS
from tickloft import StoreError
from tickloft.store.store import Store

# In any order, these give the same rows.
TEAMS = [
    ["import_files", "write_actions", "compact"],
    ["write_quotes", "rename", "prune", "export"],
    ["fix", "backup", "write_instruments", "prune"],
    ["write_ticks", "compact", "backup"],
    ["rebase", "write_table", "write_members", "replace_bars"],
]


def run(site, verbs, ready):
    ready.wait()
    for verb in verbs:
        VERBS[verb](site)


@pytest.mark.parametrize("turn", range(KILLS // 20 or 1))
def test_racing_verbs_give_what_they_give_in_turn(turn, new_site, environment):
    raced, in_turn, ready = new_site(), new_site(), CHILDREN.Barrier(len(TEAMS))
    racers = [Child(environment, run, raced, team, ready) for team in TEAMS]
    for verb in (verb for team in TEAMS for verb in team):
        VERBS[verb](in_turn)
    assert [racer.outcome() for racer in racers] == [None] * len(TEAMS)
    assert tables(raced.loft) == tables(in_turn.loft)
    VERBS["restore"](raced)
    for store in ("loft", "new"):
        assert_sound(raced / store)
        assert_other_tools_agree(raced / store)


READS = {
    "bars": lambda loft: loft.bars("AAA"),
    "symbols from an iterator": lambda loft: loft.bars(symbols=iter(["AAA"])),
    "replay": lambda loft: pl.concat(loft.replay("AAA")),
    "sql": lambda loft: loft.sql("from bars_1d where symbol = 'AAA' order by time"),
    "sql_batches": lambda loft: pl.concat(loft.sql_batches("from bars_1d order by all")),
    "table": lambda loft: loft.table("bars_1d"),
    "ls": lambda loft: loft.ls(),
    "features": lambda loft: loft.features(["ret(1)"], "AAA"),
    "panel": lambda loft: loft.panel("close", ["AAA"]),
    "gaps": lambda loft: loft.gaps("TTT"),
    "latest": lambda loft: loft.latest("AAA"),
    "universe": lambda loft: pl.DataFrame(loft.universe(june(4))),
    "export": lambda loft: pl.read_csv(*loft.export(loft.path.with_name("x.csv"), "AAA")),
}


def overtake(monkeypatch, site):
    """Right after a read has chosen its version, another writer replaces and prunes it."""
    state = Store.state

    def overtaken(store, as_of=None):
        chosen = state(store, as_of)
        monkeypatch.setattr(Store, "state", state)
        site.loft.write_bars(daily({4: 77, 7: 78}))
        site.loft.compact()
        site.loft.prune()
        return chosen

    monkeypatch.setattr(Store, "state", overtaken)


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_read_of_the_newest_version_outlives_its_pruning(site, read, monkeypatch):
    site.loft.delete_snapshot("first")
    overtake(monkeypatch, site)
    found = read(site.loft)
    assert len(found) == len(read(site.loft))
    assert found.equals(read(site.loft))


def test_a_read_of_an_old_version_says_that_it_was_pruned(site, monkeypatch):
    site.loft.delete_snapshot("first")
    overtake(monkeypatch, site)
    with pytest.raises(StoreError, match="version 1 was pruned"):
        site.loft.bars(as_of=1)


def churn(path, rounds):
    loft = tickloft.open(path)
    for number in range(1, rounds + 1):
        loft.write_bars(pl.concat([daily({3: number}), daily({4: number}, "BBB")]))
        loft.write_bars(daily({5 + number: 0.5}, "CCC"))
        loft.compact()
        loft.prune()


def test_readers_see_whole_versions_during_compaction_and_pruning(loft, environment):
    rounds, seen = 12, []
    churn(loft.path, 1)
    reads = [
        lambda: loft.bars(["AAA", "BBB"]),
        lambda: pl.concat(loft.replay(["AAA", "BBB"])),
        lambda: loft.sql("from bars_1d where symbol < 'C'"),
    ]
    writer = Child(environment, churn, loft.path, rounds)
    for turn in count():
        ended = writer.has_ended()
        first, second = reads[turn % len(reads)]()["close"]
        assert first == second
        seen.append(first)
        if ended:
            break
    assert writer.outcome() is None
    assert seen == sorted(seen)
    assert seen[-1] == rounds
