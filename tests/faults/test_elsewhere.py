"""Kills, full disks and races on S3 and with databases.

A few of each by default. TICKLOFT_KILLS=200 asks for about that many of each sort.
"""

import random
import uuid
from functools import partial

import polars as pl
import pytest

import tickloft
from tests.builders import daily, june
from tests.faults.injection import (
    CHILDREN,
    KILLED,
    Child,
    at_each_database_call,
    at_each_step,
    be_killed,
    disk_full_from,
    run_out_of_file_size,
)
from tests.faults.inspection import assert_sound, rows, tables
from tests.faults.test_interruptions import KILLS, assert_explained, killed_site, posix
from tests.faults.test_races import TEAMS, run
from tests.faults.verbs import VERBS, Site
from tests.sources.databases.conftest import DuckFile, server_of  # noqa: F401
from tests.store.backends.conftest import bucket, s3, s3_process  # noqa: F401
from tickloft import TickloftError

pytestmark = posix
LOCAL_ONLY = ("first_write", "backup", "restore", "export", "export_each")
S3_VERBS = [verb for verb in VERBS if verb not in LOCAL_ONLY] if KILLS else ["write_bars"]
S3_ROUNDS = [(verb, turn) for turn in range(-(-KILLS // len(S3_VERBS)) or 1) for verb in S3_VERBS]


def rounds(*kinds):
    """In a small run, only the first kind."""
    turns = range(-(-KILLS // len(kinds)))
    return [(kind, turn) for turn in turns for kind in kinds] or [(kinds[0], 0)]


def attempt(work, *arguments):
    try:
        work(*arguments)
    except Exception as error:
        return error
    return None


def stopped_site(new_site, environment, verb, fault, seed):
    """A site at which the verb was killed, or ran out of space, at some step."""
    work, counted = VERBS.get(verb, verb), new_site()
    with at_each_step(counted, lambda *_: None) as steps:
        work(counted)
    step = random.Random(f"{seed} {fault}").randrange(len(steps))
    if fault == "kill":
        return killed_site(new_site, environment, verb, step)
    with at_each_step(site := new_site(), disk_full_from(step)):
        assert_explained(attempt(work, site), "No space left")
    return site


@pytest.fixture
def on_s3(new_site, bucket, s3, environment, tmp_path):  # noqa: F811
    """Gives a fresh site whose store is in the bucket."""
    environment |= {**s3.environment, "TICKLOFT_CACHE_DIR": str(tmp_path / "cache")}
    new_site().loft.backup(tmp_path / "whole")

    def make():
        site = Site(new_site().root, f"{bucket}/{uuid.uuid4().hex}")
        site.loft.restore(tmp_path / "whole")
        return site

    return make


def assert_recovers_on_s3(site, verb, expected):
    assert tables(site.loft) in [state["tables"] for state in expected.states]
    VERBS[verb](site)
    assert tables(site.loft) == expected.after["tables"]
    assert site.loft.snapshots().keys() == expected.after["snapshots"].keys()
    site.loft.write_bars(daily({28: 1}, "LAST"))
    site.loft.prune()
    assert_sound(site.url)
    state = site.loft._store.state()
    for name in state.names:
        options = {"storage_options": state.folder.storage_options, "credential_provider": None}
        logged = pl.read_delta(f"{site.url}/{name}", **options)
        assert rows(logged) == rows(state.table(name).scan().collect())


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize(("verb", "turn"), S3_ROUNDS)
def test_a_write_to_s3_is_stopped_short(verb, turn, fault, on_s3, undisturbed, environment):
    site = stopped_site(on_s3, environment, verb, fault, f"{verb} {turn}")
    assert_recovers_on_s3(site, verb, undisturbed(verb))


def back_up_to_s3(site):
    Site(site.root).loft.backup(site.url)


def restore_to_s3(site):
    site.loft.restore(site / "backup")


@pytest.mark.parametrize("fault", ["kill", "full"] if KILLS else ["kill"])
@pytest.mark.parametrize("copy", [back_up_to_s3, restore_to_s3])
@pytest.mark.parametrize("turn", range(KILLS // 10 or 1))
def test_a_copy_to_s3_is_stopped_short(turn, copy, fault, on_s3, new_site, bucket, environment):  # noqa: F811
    def make():
        site = Site(new_site().root, f"{bucket}/{uuid.uuid4().hex}")
        if copy is back_up_to_s3:
            tickloft.open(site / "backup").backup(site.url)
        return site

    site = stopped_site(make, environment, copy, fault, turn)
    earlier, newest = (tables(tickloft.open(site / name)) for name in ("backup", "loft"))
    if site.loft.exists():
        assert tables(site.loft) in (earlier, newest)
    if copy is back_up_to_s3 or not site.loft.exists():
        copy(site)
    assert tables(site.loft) == (newest if copy is back_up_to_s3 else earlier)
    assert_sound(site.url)


@pytest.mark.parametrize("turn", range(KILLS // 20 or 1))
def test_verbs_race_from_several_machines(turn, on_s3, new_site, environment, tmp_path):
    teams = TEAMS if KILLS else [["write_actions"], ["rename"]]
    raced, in_turn, ready = on_s3(), new_site(), CHILDREN.Barrier(len(teams))
    for site in (raced, in_turn):
        (site / "backup").rename(site / "earlier")
    racers = [
        Child(
            environment | {"TICKLOFT_CACHE_DIR": str(tmp_path / team[0])}, run, raced, team, ready
        )
        for team in teams
    ]
    for verb in (verb for team in teams for verb in team):
        VERBS[verb](in_turn)
    assert [racer.outcome() for racer in racers] == [None] * len(teams)
    assert tables(raced.loft) == tables(in_turn.loft)
    assert_sound(raced.url)


@pytest.fixture
def database(server_of, tmp_path):  # noqa: F811
    """Gives an empty database of a kind."""

    def make(kind):
        file = tmp_path / f"d{uuid.uuid4().hex}.duckdb"
        return DuckFile(file) if kind == "duckdb" else server_of(kind).another()

    return make


def export_to(url, site):
    site.loft.export_database(url)


def import_from(url, site):
    site.loft.import_database(url, "prices", watermark="day", interval="1d")


def closes(db):
    return sorted(db("select symbol, time, close from bars_1d"))


def behind(site, *databases):
    """Export, and then change the store. Gives the rows that the databases have, and should."""
    for db in databases:
        export_to(db.url, site)
    before = closes(databases[0])
    VERBS["write_bars"](site)
    VERBS["rename"](site)
    site.loft.delete("AAA", june(3), june(3))
    return before, sorted(site.loft.table("bars_1d").select("symbol", "time", "close").rows())


@pytest.mark.parametrize(("kind", "turn"), rounds("duckdb", "postgresql", "mysql"))
def test_an_export_to_a_database_is_killed(kind, turn, site, database, environment):
    counted, db = database(kind), database(kind)
    before, after = behind(site, counted, db)
    with at_each_database_call(site, lambda *_: None) as steps:
        export_to(counted.url, site)
    step, work = random.Random(f"{kind} {turn}").randrange(len(steps)), partial(export_to, db.url)
    child = Child(environment, be_killed, site, work, step, 0, at_each_database_call)
    assert child.outcome() == KILLED
    assert closes(db) in (before, after)
    export_to(db.url, site)
    assert closes(db) == after


@pytest.mark.parametrize(("kind", "turn"), rounds("duckdb"))
def test_an_export_fills_the_databases_disk(kind, turn, site, database, environment):
    before, after = behind(site, db := database(kind))
    limit = int(20 * 200 ** random.Random(turn).random())
    outcome = Child(environment, run_out_of_file_size, site, partial(export_to, db.url), limit)
    assert_explained(outcome := outcome.outcome(), "File too large")
    assert closes(db) in ((before, after) if outcome else (after,))
    export_to(db.url, site)
    assert closes(db) == after


def export_together(url, site, ready):
    ready.wait()
    export_to(url, site)


@pytest.mark.parametrize(("kind", "turn"), rounds("postgresql", "mysql", "duckdb"))
def test_exports_race(kind, turn, site, database, environment):
    _, after = behind(site, db := database(kind))
    ready = CHILDREN.Barrier(2)
    racers = [Child(environment, export_together, db.url, site, ready) for _ in range(2)]
    outcomes = [racer.outcome() for racer in racers]
    assert None in outcomes
    assert all(isinstance(outcome, TickloftError | None) for outcome in outcomes), outcomes
    assert closes(db) == after


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize(("kind", "turn"), rounds("postgresql", "mysql"))
def test_an_import_is_stopped_short(kind, turn, fault, new_site, database, environment):
    db, counted = database(kind), new_site()
    db("create table prices (symbol varchar(9), day date, close double precision)")
    db("insert into prices values ('AAA', '2024-06-07', 14), ('DDD', '2024-06-10', 3)")
    work, before = partial(import_from, db.url), tables(counted.loft)
    work(counted)
    site = stopped_site(new_site, environment, work, fault, f"{kind} {turn}")
    # The watermark moves only with the rows.
    assert tables(site.loft) in (before, tables(counted.loft))
    work(site)
    assert tables(site.loft) == tables(counted.loft)
    assert_sound(site.loft.path)
