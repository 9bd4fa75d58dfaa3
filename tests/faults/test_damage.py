"""Each sort of file in a store, damaged or deleted."""

import errno
import random
import re
from contextlib import suppress
from functools import partial

import polars as pl
import pytest

import tickloft
from tests.builders import daily, june
from tests.faults.inspection import assert_sound
from tests.faults.verbs import quotes
from tickloft import StoreError
from tickloft.store.backends.folder import Folder


def flip(content):
    at = random.Random(0).randrange(len(content))
    return content[:at] + bytes([content[at] ^ 0x80]) + content[at + 1 :]


def swap(pattern, replacement):
    """Damage that leaves JSON valid."""
    return lambda content: re.sub(pattern, replacement, content, count=1)


ANY = {"deleted": lambda _: None, "emptied": lambda _: b"", "flipped": flip}
EARLIER_END = swap(rb"(maxValues.*?2024-06-0)\d", rb"\g<1>3")
OLDER_TABLE = swap(rb'("bars_1d": )\d', rb"\g<1>1")
# A pattern, which of its files, and how it may be altered with the JSON still valid.
NEEDED = {
    "data": ("bars_1d/*.parquet", 0, None),
    "small table": ("instruments/*.parquet", 0, None),
    "first commit": ("bars_1d/_delta_log/*.json", 0, swap(rb"(?s)(.*)close", rb"\1clode")),
    "middle commit": ("bars_1d/_delta_log/*.json", 1, EARLIER_END),
    "last commit": ("bars_1d/_delta_log/*.json", -1, EARLIER_END),
    "middle record": ("versions/*", 1, OLDER_TABLE),
    "last record": ("versions/*", -1, OLDER_TABLE),
    "snapshots": ("snapshots.json", 0, swap(rb": 1", b": 2")),
    "pruned": ("pruned.json", 0, swap(rb": 0", b": 3")),
}
CASES = [
    pytest.param(pattern, which, damage, id=f"{kind}, {how}")
    for kind, (pattern, which, altered) in NEEDED.items()
    for how, damage in (ANY | {"altered": altered}).items()
    if damage
]
READS = [
    *(partial(tickloft.Loft.bars, start=june(4), as_of=as_of) for as_of in (None, "first", 2, 3)),
    lambda loft: pl.concat(loft.replay(start=june(3))),
    lambda loft: loft.sql("from bars_1d where day(time) > 1 order by time, symbol"),
    lambda loft: loft.ticks(),
]


@pytest.fixture(scope="module")
def truth(new_site):
    loft = new_site().loft
    return [read(loft).rows() for read in READS]


def harm(path, damage):
    whole = path.read_bytes()
    harmed = damage(whole)
    assert harmed != whole
    path.unlink()
    if harmed is not None:
        path.write_bytes(harmed)
    return whole


@pytest.mark.parametrize(("pattern", "which", "damage"), CASES)
def test_damage_is_reported_never_served_and_never_spreads(site, truth, pattern, which, damage):
    files = site.loft.path.glob(pattern)
    path = sorted(files, key=lambda file: file.name)[which]
    whole = harm(path, damage)
    for read, expected in zip(READS, truth, strict=True):
        with suppress(StoreError):
            assert read(site.loft).rows() == expected
    details = " ".join(site.loft.check(files=True).frame["detail"])
    assert path.name in details or "log of table bars_1d" in details

    with suppress(StoreError):
        site.loft.write_bars(daily({1: 1}))  # before the days that are read
        site.loft.delete("AAA", june(1), june(1))
    with suppress(StoreError):
        site.loft.prune(keep=100)
    path.write_bytes(whole)
    assert [read(site.loft).rows() for read in READS] == truth
    assert_sound(site.loft.path)


@pytest.mark.parametrize("damage", [*ANY.values(), swap(rb"19879", b"19877")])
def test_a_listing_is_dispensable(site, truth, damage):
    harm(site / "loft/bars_1d/_listing.json", damage)
    assert [read(site.loft).rows() for read in READS] == truth
    assert_sound(site.loft.path)


@pytest.mark.parametrize("damage", [*ANY.values(), lambda content: content[:-9]])
def test_the_cache_is_dispensable(site, truth, damage, small_files):
    def read_twice():
        loft = site.loft
        return [[read(loft).rows() for read in READS[:1] + READS[-1:]] for _ in range(3)][1:]

    read_twice()
    entries = list((site / "loft/cache").iterdir())
    assert entries
    for entry in entries:
        harm(entry, damage)
    assert read_twice() == [[truth[0], truth[-1]]] * 2


@pytest.mark.parametrize("lost", ["versions/*8.json", "versions/*"])
def test_lost_versions_do_not_pass_for_a_dead_writers(site, lost):
    site.loft.write_quotes(quotes((0, 9, 10)))
    data = set(site.root.rglob("*.parquet"))
    for record in site.loft.path.glob(lost):
        record.unlink()
    for verb in (site.loft.quotes, site.loft.prune, partial(site.loft.write_bars, daily({9: 1}))):
        with pytest.raises(StoreError, match=r"\d.json is missing"):
            verb()
    assert set(site.root.rglob("*.parquet")) == data


def test_the_ways_out_that_errors_offer_work(site):
    (site / "loft/snapshots.json").write_text("{}\n")
    (site / "loft/pruned.json").write_text("{}\n")
    max((site / "loft/versions").iterdir()).unlink()
    for listing in site.loft.path.glob("*/_listing.json"):
        listing.unlink()
    site.loft.write_bars(daily({7: 23}, "BBB"))
    assert site.loft.bars("BBB")["close"].to_list() == [20, 21, 23]
    assert site.loft.snapshots() == {}
    assert_sound(site.loft.path)


def test_a_log_is_checked_through_its_checkpoint(loft):
    from deltalake import DeltaTable

    for day in (3, 4):
        loft.write_bars(daily({day: 1}))
    DeltaTable(loft.path / "bars_1d").create_checkpoint()
    assert_sound(loft.path)
    harm(next(loft.path.glob("bars_1d/_delta_log/*.parquet")), lambda content: content[:-9])
    assert "log of table bars_1d" in str(loft.check(files=True))


def test_pruning_frees_a_disk_with_no_room_for_its_own_record(site, monkeypatch):
    put, full = Folder.put, sum(Folder(site / "loft").sizes().values())

    def put_if_it_fits(folder, name, content, **options):
        if sum(folder.sizes().values()) + len(content) > full:
            raise OSError(errno.ENOSPC, "No space left on device")
        put(folder, name, content, **options)

    monkeypatch.setattr(Folder, "put", put_if_it_fits)
    with pytest.raises(StoreError, match=r"No space left.*prune"):
        site.loft.write_bars(daily({9: 1}))
    listings = set(site.loft.path.glob("*/_listing.json"))
    assert site.loft.prune().files > 0
    assert set(site.loft.path.glob("*/_listing.json")) == listings
    assert_sound(site.loft.path)


def test_an_altered_log_does_not_replace_a_sound_backup(site):
    harm(max(site.loft.path.glob("bars_1d/_delta_log/*.json")), EARLIER_END)
    with pytest.raises(StoreError, match="log of table bars_1d is damaged"):
        site.loft.backup(site / "backup")
    assert tickloft.open(site / "new").restore(site / "backup").version == 2
