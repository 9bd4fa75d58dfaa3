import shlex

import pytest

from tests.curate.made import closes, write, write_run
from tickloft.cli import main


@pytest.fixture
def run(loft, capsys):
    def command(line, code=0):
        with pytest.raises(SystemExit) as stop:
            main(["--store", str(loft.path), *shlex.split(line)])
        printed = capsys.readouterr()
        assert stop.value.code == code, printed.err
        return printed.out or printed.err

    return command


def test_finding_and_fixing_a_fault(loft, run):
    write(loft, "A", {"2024-06-03": 610, "2024-06-04": 6.12, "2024-06-06": 615})
    run("describe A --calendar XNYS --tags a,b")
    assert "Likely 100x errors: 1" in run("check", 1)
    assert run("check --format csv", 1).startswith("symbol,interval,kind,start,end,bars,detail\n")
    assert run("gaps", 1) == "symbol,start,end,reason\nA,2024-06-05,2024-06-05,not fetched\n"
    for date in ("2024-06-04", "2024-06-05"):
        run(f"fix A {date} --open 612 --high 612 --low 612 --close 612 --note pounds")
    assert "no findings" in run("check")
    assert "no findings" in run("check --files")
    run("gaps")
    assert "with the note: pounds" in run("explain A 2024-06-04")
    assert "close 6.12 -> 612" in run("diff 2 3")
    assert run("diff 2 2") == "table,change,symbol,time,detail\n"
    run("delete --start 2024-06-05", 2)
    assert "2 of bars_1d" in run("delete A --start 2024-06-05")


def test_the_life_of_a_ticker(loft, run):
    write_run(loft, "A", [1, 2])
    write_run(loft, "B", [3, 4, 5])
    run("delist A --on 2024-06-04")
    run("relist A")
    run("delist A --on 2024-06-04")
    assert "is now A@2024-06-04" in run("reuse A")
    run("rename B A --on 2024-06-05")
    assert closes(loft, "A") == [3, 4, 5]
    assert run("universe --on 2024-06-04 --top 5") == "symbol\nA\nA@2024-06-04\n"
    assert run("universe --exchange X --exchange Y") == "symbol\n"
    assert "it is now A" in run("bars B", 1)


def test_text_from_a_file_cannot_steer_the_terminal(loft, run):
    write_run(loft, "A", [1, 9])
    loft.fix("A", "2024-06-03", note="\x1b[2J")
    assert "\x1b" not in run("explain A 2024-06-03")
