import re

import pytest

from tests.builders import daily
from tickloft.cli import app
from tickloft.cli.layout import SECTIONS


def test_each_command_has_one_section_and_a_summary_of_one_line(cli):
    text = cli("--help").out.decode()
    names = [name for section in SECTIONS.values() for name in section]
    assert sorted(names) == sorted(app.commands)
    for name in names:
        assert re.search(rf"^  {name} +[A-Z].*[^.]\.$", text, re.MULTILINE), name
        assert not re.search(r"<(str|int|path|list)|\[\[|\{", cli(name, "-h").out.decode()), name


def test_the_store_may_follow_the_command(cli, loft):
    loft.write_bars(daily({3: 1}, "KO"))
    before = cli("--store", loft.path, "ls", "KO")
    assert before.code == 0
    assert cli("ls", "--store", loft.path, "KO") == before
    assert cli("ls", "KO", f"--store={loft.path}") == before
    assert cli("--store", loft.path, "ls", "--store", "other").code == 2
    assert cli("ls", "--store").code == 2


@pytest.mark.parametrize(
    "command",
    [
        ["export", "-o", "loft/tickloft.json"],
        ["export", "--per-symbol", "-o", "loft"],
        ["bars", "-o", "loft/versions/1.json"],
    ],
)
def test_no_output_lands_in_a_store(cli, loft, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    loft.write_bars(daily({3: 1}, "KO"))
    result = cli("--store", "loft", *command)
    assert (result.code, "inside the store" in result.err) == (1, True)
    assert loft.check(files=True).ok


@pytest.mark.parametrize("given", ["bars_1d", "bars_1d/*.parquet"])
def test_the_files_of_a_delta_table_are_not_imported(cli, loft, tmp_path, given):
    loft.write_bars(daily({3: 1}, "KO"))
    result = cli("--store", tmp_path / "other", "import", loft.path / given)
    assert (result.code, "is a Delta table" in result.err) == (1, True)


def test_a_table_fits_the_terminal_and_says_what_it_left_out(cli, loft, monkeypatch):
    loft.write_bars(daily({3: 1}, "KO"))
    monkeypatch.setenv("COLUMNS", "50")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    query = "select repeat('x', 90) as note, 123456.789 as a, 123456.789 as b"
    result = cli("--store", loft.path, "sql", query)
    assert result.out.decode().splitlines()[1] == "x" * 27 + "...  123456.789"
    assert "1 row of 3 columns" in result.err
    assert cli("--store", loft.path, "sql", "select 1 as a").err == ""
