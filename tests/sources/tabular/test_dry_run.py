import subprocess
import sys

from tests.sources.tabular.helpers import HEADER, daily
from tickloft.sources.feed import Failure


def test_preview_tells_how_a_file_is_understood(loft, write):
    cells = {"00": "1,5", "05": "-", "10": "2", "15": "3"}
    text = "Datum;Schluss\n" + "".join(f"15.03.2024 09:{m};{c}\n" for m, c in cells.items())
    (found,) = loft.preview(write(text, "SAP.csv"), tz="Europe/Berlin")
    assert (found.separator, found.decimal, found.date_format) == (";", ",", "%d.%m.%Y %H:%M")
    assert found.columns == {"time": "Datum", "close": "Schluss"}
    assert (found.zone, found.interval, found.symbols) == ("Europe/Berlin", "5m", ["SAP"])
    assert (found.rows, found.skipped, found.first_rows["close"][0]) == (3, 1, 1.5)
    assert not loft.path.exists()


def test_preview_gives_the_errors_of_an_import(loft, write, tiny_blocks):
    late = write(HEADER + daily(100) + "2025-01-01,1,1,1,x,1\n", "A.csv")
    twice = write("date,close,feed\n2024-01-02,1,a\n2024-01-02,2,b\n", "B.csv")
    found = loft.preview(late, twice)
    assert all(isinstance(each, Failure) for each in found)
    assert "line 102" in str(found[0].error)
    assert "feed" in str(found[1].error)


def test_preview_uses_remembered_calendars(loft, write):
    loft.import_files(write(HEADER + daily(3)), calendar="XNYS")
    (found,) = loft.preview(write("time,price\n2024-01-02 09:30,1\n"))
    assert found.zone == "America/New_York"


def test_dry_run_says_a_thing_once_and_stores_nothing(write, tmp_path):
    for name in ("A.csv", "B.csv", "data.csv"):
        write(HEADER + daily(3), name)
    command = [sys.executable, "-m", "tickloft", "--store", tmp_path / "loft", "import"]
    done = subprocess.run([*command, "--dry-run", tmp_path], capture_output=True, text=True)
    assert "A.csv and 1 more" in done.stdout
    assert done.stdout.count("bars_1d") == 1
    assert "symbol" in done.stderr
    assert done.returncode == 1
    assert not (tmp_path / "loft").exists()
