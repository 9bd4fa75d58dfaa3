"""Forked children, and what Windows and macOS do otherwise, simulated."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tickloft
from tests.builders import daily
from tickloft import StoreError, atomic
from tickloft.store import forks

FORKING = """
import multiprocessing, sys
import polars as pl

def read():
    import tickloft
    from tickloft.store import forks
    forks._PROBE_SECONDS = 1 if "sort" in sys.argv[2] else 30
    try:
        print(len(tickloft.open(sys.argv[1]).bars()), "rows", flush=True)
    except tickloft.UsageError as error:
        print(error, flush=True)

exec(sys.argv[2])
child = multiprocessing.get_context("fork").Process(target=read)
child.start()
child.join(40)
child.kill()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize(
    ("before", "outcome"),
    [
        ("import tickloft; tickloft.open(sys.argv[1])", "2 rows"),
        ("import tickloft; tickloft.open(sys.argv[1]).bars()", 'get_context("spawn")'),
        ("pl.LazyFrame({'a': [2, 1]}).sort('a').collect()", 'get_context("spawn")'),
    ],
)
def test_a_forked_child_works_or_names_the_cure(loft, before, outcome):
    loft.write_bars(daily({3: 1, 4: 2}))
    ran = subprocess.run([sys.executable, "-c", FORKING, loft.path, before], capture_output=True)
    assert outcome in ran.stdout.decode(), ran.stderr.decode()


def test_a_process_may_load_a_table_before_it_opens_a_store(monkeypatch):
    monkeypatch.setattr(forks, "_works_in", {})
    forks.note_use()
    forks.require_threads()
    assert forks._works_in == {os.getpid(): True}


def refuse(monkeypatch, method, name, times):
    """As Windows does while another program has the file open."""
    original, left = getattr(Path, method), [times]

    def refusing(path, *arguments, **options):
        if left[0] and any(str(given).endswith(name) for given in (path, *arguments)):
            left[0] -= 1
            raise PermissionError(13, "The file is being used by another process")
        return original(path, *arguments, **options)

    monkeypatch.setattr(atomic, "PLATFORM", "win32")
    monkeypatch.setattr(Path, method, refusing)
    return left


@pytest.mark.parametrize("method", ["replace", "read_bytes"])
def test_windows_waits_for_a_file_in_use(loft, monkeypatch, method):
    loft.write_bars(daily({3: 1}))
    left = refuse(monkeypatch, method, "snapshots.json", 3)
    loft.snapshot("paper")
    assert (loft.snapshots(), left) == ({"paper": 1}, [0])


def test_windows_leaves_an_open_file_to_the_next_prune(loft, monkeypatch):
    loft.write_bars(daily({3: 1}))
    (old,) = loft.path.glob("bars_1d/*.parquet")
    loft.write_bars(daily({3: 1.01}))
    refuse(monkeypatch, "unlink", old.name, 1)
    loft.prune()
    assert old.exists()
    loft.prune()
    assert not old.exists()


def test_windows_checks_a_changed_file_again(loft, monkeypatch):
    stat = Path.stat

    class Created:
        st_ctime_ns = 0

        def __init__(self, status):
            self._status = status

        def __getattr__(self, name):
            return getattr(self._status, name)

    loft.write_bars(daily({3: 1}))
    monkeypatch.setattr(Path, "stat", lambda path, **options: Created(stat(path, **options)))
    table = tickloft.open(loft.path)._store.state().table("instruments")
    table.scan()
    file = Path(table.locate(table.files[0]))
    file.write_bytes(file.read_bytes().replace(b"AAA", b"AAB"))
    os.utime(file, (1, 1))
    with pytest.raises(StoreError, match="is damaged"):
        table.scan()


def test_macos_flushes_the_drives_own_cache(tmp_path, monkeypatch):
    fcntl, asked = pytest.importorskip("fcntl"), []
    monkeypatch.setattr(atomic, "PLATFORM", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(
        fcntl, "fcntl", lambda file, call: asked.append((os.fstat(file).st_ino, call))
    )
    with atomic.replacing(tmp_path / "record", durable=True) as draft:
        draft.write_text("whole")
    assert asked == [(path.stat().st_ino, 51) for path in (tmp_path / "record", tmp_path)]
