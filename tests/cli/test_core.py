import io
import json
import subprocess
import sys

import polars as pl
import pytest

import tickloft
from tests.builders import daily, trades


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("TICKLOFT_STORE", str(tmp_path / "store"))
    loft = tickloft.open()
    loft.write_bars(pl.concat([daily({3: 10, 4: 11.25}), daily({3: 7}, "0700")]))
    loft.write_ticks(trades((0.5, 1), (0.5, 2), symbol="T"))
    return loft


def test_import_reports_and_a_pipe_gets_csv(cli, tmp_path):
    daily({3: 10, 4: 11}).write_csv(tmp_path / "in.csv")
    done = cli("--store", tmp_path / "s", "import", tmp_path / "in.csv")
    assert (done.code, done.out) == (0, b"")
    assert done.err.splitlines() == [
        "2 rows read: 2 stored. Version 1.",
        "2 daily bars of AAA, 2024-06-03 to 2024-06-04.",
    ]
    shown = cli("--store", tmp_path / "s", "bars", "AAA", "--start", "2024-06-04")
    assert (
        shown.out
        == b"time,symbol,open,high,low,close,volume\n2024-06-04,AAA,11.0,11.0,11.0,11.0,100.0\n"
    )


@pytest.mark.parametrize(("format", "read"), [("parquet", pl.read_parquet), ("arrow", pl.read_ipc)])
def test_binary_formats_to_a_pipe_and_a_file(cli, store, tmp_path, format, read):
    assert read(io.BytesIO(cli("ticks", "--format", format).out)).equals(store.ticks())
    assert cli("bars", "AAA", "-o", tmp_path / f"out.{format}").code == 0
    assert read(tmp_path / f"out.{format}").equals(store.bars("AAA"))


def test_json_and_table(cli, store):
    rows = json.loads(cli("bars", "AAA", "0700", "--format", "json").out)
    assert [(row["symbol"], row["close"]) for row in rows] == [
        ("0700", 7),
        ("AAA", 10),
        ("AAA", 11.25),
    ]
    assert json.loads(cli("bars", "AAA", "--start", "2030", "--format", "json").out) == []
    lines = cli("bars", "AAA", "--format", "table").out.decode().splitlines()
    assert lines[2].split() == ["2024-06-04", "AAA", *["11.25"] * 4, "100"]


def test_history_commands(cli, store):
    assert "version 2" in cli("snapshot", "first").err
    store.write_bars(daily({4: 12}))
    assert b"11.25" in cli("bars", "AAA", "--as-of", "first").out
    assert b"first,2" in cli("snapshot").out
    assert "version 4" in cli("compact").err
    assert "pruned: 2" in cli("prune", "--keep", "1").err
    assert pl.read_csv(cli("log").out)["pruned"].to_list() == [False, True, False, True]
    assert pl.read_csv(cli("ls", "AAA").out).row(0)[:5] == (
        "AAA",
        "1d",
        2,
        "2024-06-03",
        "2024-06-04",
    )


def test_errors_are_one_line_and_exit_with_1(cli, store, tmp_path):
    failures = [
        ("bars", "AAB"),
        ("--store", tmp_path / "none", "ls"),
        ("import", tmp_path / "no.csv"),
    ]
    for arguments in failures:
        done = cli(*arguments)
        assert (done.code, done.out, done.err.count("\n")) == (1, b"", 1)


def test_the_demo_runs_twice_in_a_store_of_its_own(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = cli("demo")
    assert first.code == 0
    assert b"FAKE" in first.out
    version = tickloft.open("tickloft-demo").version
    assert cli("demo").out == first.out
    assert tickloft.open("tickloft-demo").version == version
    suggested = [
        line.split()[1:]
        for line in first.out.decode().splitlines()
        if line.startswith("  tickloft ")
    ]
    assert suggested
    for command in suggested:
        if "serve" not in command:
            assert cli(*command).code == 0, command


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tickloft", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"polars", "numpy", "rich", "pyarrow", "pandas", "pydantic", "httpx"}
