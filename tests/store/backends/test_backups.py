import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import tickloft
from tests.store.backends.frames import bars, closes, flip_a_byte, history, write
from tickloft import StoreError, UsageError
from tickloft.cli import main
from tickloft.store.backends.folder import Folder
from tickloft.store.versions import VersionLog


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "backup"


@pytest.fixture
def filled(loft):
    write(loft, "AAA", 10, 11)
    loft.snapshot("first")
    write(loft, "AAA", 11.5, 12, first=1)
    write(loft, "BBB", 7)
    return loft


def restored(dest, **options):
    loft = tickloft.open(dest.with_name("restored"))
    loft.restore(dest, **options)
    return loft


def data_files(root):
    return sorted(root.glob("bars_1d/part-*"), key=lambda path: path.stat().st_mtime_ns)


def test_restores_every_version_and_snapshot_without_the_store(filled, dest):
    expected, log = history(filled), filled.log()
    filled.backup(dest)
    shutil.rmtree(filled.path)
    copy = restored(dest)
    assert history(copy) == expected
    assert closes(copy, "first") == {"AAA": [10, 11]}
    assert copy.log().equals(log)
    write(copy, "BBB", 8, first=1)
    assert len(pl.read_delta(str(copy.path / "bars_1d"))) == 5
    assert copy.backup(dest).version == 4


def test_copies_only_what_is_new(filled, dest):
    filled.backup(dest)
    assert filled.backup(dest).files == 0
    write(filled, "BBB", 8, first=1)
    assert filled.backup(dest).files == 3  # the data, its commit and the version's record
    assert history(restored(dest)) == history(filled)


def test_a_backup_between_two_tables_commits_neither_waits_nor_shows_them(
    filled, dest, monkeypatch
):
    expected, append = history(filled), VersionLog.append

    def back_up_first(log, version):
        assert tickloft.open(filled.path).backup(dest).version == 3
        append(log, version)

    monkeypatch.setattr(VersionLog, "append", back_up_first)
    write(filled, "CCC", 1)
    copy = restored(dest)
    assert history(copy) == expected
    assert "CCC" not in pl.read_delta(str(copy.path / "bars_1d"))["symbol"]


def test_backups_during_an_import_restore_whole(filled, dest, tmp_path, monkeypatch):
    monkeypatch.setattr("tickloft.write.writer._COMMIT_SECONDS", 0)
    monkeypatch.setattr("tickloft.write.writer._BATCH_ROWS", 0)
    inputs = tmp_path / "inputs"
    inputs.mkdir()
    for number in range(8):
        bars(f"S{number}", 1, 2, 3).write_parquet(inputs / f"{number}.parquet")
    midway, resume, raced = threading.Event(), threading.Event(), []

    def pause_midway(progress):
        if filled.version > 4:
            midway.set()
            resume.wait(60)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(filled.import_files, inputs, progress=pause_midway)
        try:
            assert midway.wait(60)
            taken = tickloft.open(filled.path).backup(dest).version  # while the import has the lock
        finally:
            resume.set()
        while not running.done() and len(raced) < 5:
            raced.append(filled.backup(tmp_path / "raced").version)
        running.result()
    assert 4 < taken < filled.version
    filled.backup(tmp_path / "raced")
    for backup, version in ((dest, taken), (tmp_path / "raced", filled.version)):
        copy = restored(backup)
        assert history(copy) == {number: closes(filled, number) for number in range(1, version + 1)}
        assert copy.snapshots() == {"first": 1}
        shutil.rmtree(copy.path)


def test_pruning_during_a_backup_spares_its_files(filled, dest, monkeypatch):
    filled.delete_snapshot("first")
    expected, sizes, pruned = history(filled), Folder.sizes, []

    def prune_first(folder):
        pruned.append(filled.prune())
        return sizes(folder)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "sizes", prune_first)
        filled.backup(dest)
    assert pruned == [(2, 0, 0)]
    assert history(restored(dest)) == expected
    assert filled.prune().files > 0


def test_pruned_versions_stay_in_the_backup_until_it_is_told(filled, dest):
    filled.backup(dest)
    write(filled, "AAA", 13, first=2)
    write(filled, "AAA", 14, first=2)
    filled.prune()
    filled.backup(dest)
    copy = restored(dest)
    assert closes(copy, 2) == {"AAA": [10, 11.5, 12]}
    with pytest.raises(StoreError, match="version 4 was pruned"):
        closes(copy, 4)
    shutil.rmtree(copy.path)
    filled.backup(dest, prune=True)
    assert {p.name for p in data_files(dest)} == {p.name for p in data_files(filled.path)}
    copy = restored(dest)
    assert closes(copy, "first") == {"AAA": [10, 11]}
    assert closes(copy) == closes(filled)
    with pytest.raises(StoreError, match="version 2 was pruned"):
        closes(copy, 2)


def test_damage_in_the_store_never_reaches_the_backup(filled, dest):
    expected = history(filled)
    filled.backup(dest)
    write(filled, "CCC", 1)
    for path in data_files(filled.path):
        flip_a_byte(path)
    with pytest.raises(StoreError, match=r"part-.* is damaged or missing.*stays at version 3"):
        filled.backup(dest, verify=True)
    assert history(restored(dest)) == expected


@pytest.mark.parametrize("pattern", ["versions/*2.json", "bars_1d/_delta_log/*1.json"])
@pytest.mark.parametrize("content", [b"", b'{"cut'])
def test_a_damaged_log_fails_the_backup(filled, dest, pattern, content):
    next(filled.path.glob(pattern)).write_bytes(content)
    with pytest.raises(StoreError, match=r"damaged|cannot be read"):
        filled.backup(dest)
    with pytest.raises(StoreError, match="no finished backup"):
        restored(dest)


def test_a_changed_digit_in_a_log_fails_the_backup(filled, dest):
    filled.backup(dest)
    expected = history(filled)
    write(filled, "CCC", 1)
    commit = max(filled.path.glob("bars_1d/_delta_log/*.json"))
    commit.write_text(commit.read_text().replace("2024-01-01", "2024-01-09"))
    with pytest.raises(StoreError, match="log of table bars_1d is damaged"):
        filled.backup(dest)
    assert history(restored(dest)) == expected


@pytest.mark.parametrize("pattern", ["bars_1d/part-*", "versions/*", "series/_delta_log/*"])
def test_damage_in_the_backup_is_refused_and_then_healed(filled, dest, pattern):
    filled.backup(dest)
    flip_a_byte(next(dest.glob(pattern)))
    with pytest.raises(StoreError, match="is damaged"):
        restored(dest)
    with pytest.raises(StoreError, match="there is no store"):
        closes(tickloft.open(dest.with_name("restored")))
    assert filled.backup(dest).files == 1
    assert history(restored(dest)) == history(filled)


def test_a_file_lost_from_the_backup_is_copied_again(filled, dest):
    filled.backup(dest)
    data_files(dest)[0].unlink()
    assert filled.backup(dest).files == 1


def test_a_damaged_manifest_is_refused(filled, dest):
    filled.backup(dest)
    manifest = dest / "backup.json"
    manifest.write_text(manifest.read_text().replace('"first": 1', '"first": 2'))
    with pytest.raises(StoreError, match="checksum is wrong"):
        restored(dest)


def test_a_partial_restore_gives_what_is_sound(filled, dest):
    filled.backup(dest)
    oldest = data_files(filled.path)[0].name
    flip_a_byte(dest / "bars_1d" / oldest)
    copy = tickloft.open(dest.with_name("restored"))
    assert copy.restore(dest, partial=True).damaged == [f"bars_1d/{oldest}"]
    assert closes(copy) == closes(filled)
    with pytest.raises(StoreError, match=oldest):
        closes(copy, 1)


def test_repair_replaces_damaged_files_and_keeps_later_versions(filled, dest):
    filled.backup(dest)
    first, second, *_ = data_files(filled.path)
    write(filled, "CCC", 1)
    expected = history(filled)
    flip_a_byte(first)
    second.unlink()
    assert filled.restore(dest, repair=True).files == 2
    assert history(tickloft.open(filled.path)) == expected
    flip_a_byte(data_files(filled.path)[-3])
    with pytest.raises(StoreError, match="no sound copy"):
        filled.restore(dest, repair=True)


def test_refuses_places_that_belong_to_others(filled, dest, tmp_path):
    other = tickloft.open(tmp_path / "other")
    write(other, "ZZZ", 1)
    filled.backup(dest)
    for place, cause in {
        dest: "the backup of another store",
        filled.path: "a store, not a backup",
        tmp_path: "holds other files",
    }.items():
        with pytest.raises(StoreError, match=cause):
            other.backup(place)
    with pytest.raises(UsageError, match="inside the store"):
        other.backup(other.path / "backup")
    with pytest.raises(StoreError, match="is a store already"):
        other.restore(dest)
    with pytest.raises(StoreError, match="another store"):
        other.restore(dest, repair=True)
    with pytest.raises(StoreError, match="holds other files"):
        tickloft.open(tmp_path).restore(dest)
    assert closes(other) == {"ZZZ": [1]}
    assert history(restored(dest)) == history(filled)


def test_refuses_a_copy_that_went_its_own_way(filled, dest):
    filled.backup(dest)
    twin = restored(dest)
    write(filled, "CCC", 1)
    filled.backup(dest)
    for _ in range(2):  # while it is behind, and once it has a version 4 of its own
        with pytest.raises(StoreError, match="another copy of this store"):
            twin.backup(dest)
        write(twin, "DDD", 2)


def test_a_backup_can_be_read_in_place_but_not_written(filled, dest):
    filled.backup(dest)
    assert closes(tickloft.open(dest), "first") == {"AAA": [10, 11]}
    with pytest.raises(StoreError, match="is a backup"):
        write(tickloft.open(dest), "CCC", 1)


def test_an_interrupted_backup_leaves_the_last_one_whole(filled, dest, monkeypatch):
    expected, put = history(filled), Folder.put
    filled.backup(dest)
    write(filled, "CCC", 1)

    def full_disk(folder, name, content):
        if name == "backup.json":
            raise OSError("No space left on device")
        put(folder, name, content)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "put", full_disk)
        with pytest.raises(StoreError, match="No space"):
            filled.backup(dest)
    assert history(restored(dest)) == expected
    assert filled.backup(dest).version == 4


def test_commands(filled, dest, tmp_path, capsys):
    for store, command in ((filled.path, "backup"), (tmp_path / "new", "restore")):
        with pytest.raises(SystemExit) as ended:
            main(["--store", str(store), command, str(dest)])
        assert ended.value.code == 0
        assert "version 3; files copied" in capsys.readouterr().err
    assert history(tickloft.open(tmp_path / "new")) == history(filled)
