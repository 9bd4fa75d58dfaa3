import numpy as np
import polars as pl
import pytest

import tickloft
from tests.curate.made import closes, day, findings, weekdays, write, write_run, write_ticks
from tickloft.audit import prices


def kinds(loft, *selection):
    return [kind for _, kind, _, _ in findings(loft, *selection)]


def act(loft, symbol, ex_date, **amounts):
    loft.write_actions(pl.DataFrame({"symbol": symbol, "ex_date": day(ex_date), **amounts}))


def test_a_squeeze_and_a_unit_error_are_flagged_and_left_alone(loft):
    write_run(loft, "SQUEEZE", [20, 80, 45])
    write_run(loft, "PENCE", [610, 6.12, 615])
    assert findings(loft) == [
        ("PENCE", "100x error", "2024-06-04", "2024-06-04"),
        ("SQUEEZE", "jump", "2024-06-04", "2024-06-04"),
        ("SQUEEZE", "jump", "2024-06-05", "2024-06-05"),
    ]
    assert "610 to 6.12, then back to 615" in str(loft.check())
    assert findings(loft, "SQUEEZE", "2024-06-05") == findings(loft)[2:]
    assert loft.version == 2
    assert closes(loft, "SQUEEZE", adjust="all") == [20, 80, 45]


def test_fixing_or_confirming_bars_settles_their_findings(loft):
    write_run(loft, "A", [20, 80, 0.81, 82])
    loft.fix("A", "2024-06-04", note="a real squeeze")
    loft.fix(
        "A", "2024-06-05", note="pounds", **dict.fromkeys(["open", "high", "low", "close"], 81)
    )
    assert loft.check().ok


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ([600, 6, 6.1, 6.2, 610], [("100x error", "04", "06")]),
        ([6, 600, 601], [("100x error", "04", "04")]),
        ([10, 5, 10, 5, 10], [("spike", "04", "04"), ("spike", "06", "06")]),
        ([10, 0, 10], [("jump", "04", "04")]),
        ([0.5, -3, 2, 2.5], []),
        ([10, 13, 10, 10, 10, 10], []),
        ([9, 10, 10, 10, 10, 10, 11], [("stale run", "04", "10")]),
    ],
)
def test_runs_of_closes(loft, run, expected):
    write_run(loft, "A", run)
    assert [(kind, start[-2:], end[-2:]) for _, kind, start, end in findings(loft)] == expected


def test_actions_explain_jumps_by_the_basis_of_the_series(loft):
    for symbol, run, basis in (
        ("RAW", [100, 26], None),
        ("ADJUSTED", [25, 26], "splits"),
        ("MISLABELLED", [25, 26], "raw"),
        ("UNADJUSTED", [100, 26], "splits"),
    ):
        write_run(loft, symbol, run, basis=basis)
        act(loft, symbol, "2024-06-04", split=4)
    write(loft, "PAYS", {"2024-05-31": 100, "2024-06-03": 50})
    act(loft, "PAYS", "2024-06-01", dividend=49)
    ratio = {"time": weekdays("2024-06-03", 2), "close": [100, 50], "adj_close": [50, 50]}
    loft.write_bars(pl.DataFrame(ratio), symbol="RATIO", interval="1d")
    assert [symbol for symbol, *_ in findings(loft)] == ["MISLABELLED", "UNADJUSTED"]
    assert "allowing for a split of 4" in loft.check("MISLABELLED").frame["detail"].item()


def test_a_split_explains_minutes_and_days_built_from_ticks(loft):
    write_ticks(
        loft, "A", [("2024-06-03 19:00", 100, 1), ("2024-06-04 14:00", 25, 1)], calendar="XNYS"
    )
    assert sorted(loft.check().frame.select("interval", "start").rows()) == [
        ("1d", "2024-06-04"),
        ("1m", "2024-06-04T14:00:00Z"),
    ]
    act(loft, "A", "2024-06-04", split=4)
    assert loft.check().ok


def test_impossible_and_incomplete_bars(loft):
    bars = [
        (10, 9, 11, 10, 1),
        (12, 11, 9, 10, 1),
        (10, 11, 9, 8.9, 1),
        (10, 11, 9, 10, -5),
        (None, 11, 9, 10, 1),
        (10, 11, 9, 11.000000001, None),
        (10, 1100, 9, 10, 1),
    ]
    frame = pl.DataFrame(
        bars, dict.fromkeys(["open", "high", "low", "close", "volume"], pl.Float64), orient="row"
    )
    frame = frame.with_columns(time=pl.Series(weekdays("2024-06-03", len(bars))))
    loft.write_bars(frame, symbol="A", interval="1d")
    loft.write_bars(frame.select("time", "close"), symbol="CLOSES", interval="1d")
    assert loft.check().frame.sort("start")["detail"].to_list() == [
        "high 9 is below low 11",
        "open 12 is above high 11",
        "close 8.9 is below low 9",
        "volume is -5",
        "no open",
        "low 9 and high 1100 in one bar",
    ]


def test_bars_on_closed_days_and_before_the_listing(loft):
    write_run(loft, "A", [10, 11, 12, 13], "2025-01-07", calendar="XNYS")
    loft.write_instruments([{"symbol": "A", "listed": "2025-01-08"}])
    assert findings(loft) == [
        ("A", "no session", "2025-01-09", "2025-01-09"),
        ("A", "outside listing", "2025-01-07", "2025-01-07"),
    ]


def test_findings_do_not_depend_on_where_windows_end(loft, monkeypatch):
    random = np.random.default_rng(3)
    for symbol in "ABC":
        steps = random.choice([10, 11, 30, 1000], 12).repeat(random.integers(1, 8, 12))
        write_run(loft, symbol, steps.tolist(), calendar="XNYS")
        act(loft, symbol, "2024-06-20", split=2)
    whole = loft.check().frame
    assert {"stale run", "jump", "100x error", "no session"} <= set(whole["kind"])
    monkeypatch.setattr(prices, "FILE_ROWS", 5)
    assert loft.check().frame.equals(whole)


def test_an_outage_takes_one_line(loft):
    days = [one for one in weekdays("2024-06-03", 3) if one.day != 4]
    rows = [(f"S{n:03}", one, 1.0) for n in range(200) for one in days]
    frame = pl.DataFrame(rows, ["symbol", "time", "close"], orient="row")
    loft.write_bars(frame, interval="1d", calendar="XNYS")
    found = loft.check()
    assert len(found) == 200
    assert str(found).splitlines()[2:] == [
        "Gaps: 200, in 200 symbols",
        "  S000 and 199 more  2024-06-04  1 missing, not fetched",
    ]


def test_the_faults_of_the_sp500_file(loft, shared):
    loft.import_files(shared / "files/demo/sp500_daily_2013_2018.csv.gz")
    found = loft.check()
    empty = found.frame.filter(kind="missing price")
    for name, count in (("open", 11), ("high", 8), ("low", 8)):
        assert empty.filter(pl.col("detail").str.contains(name))["bars"].sum() == count
    assert len(found.frame.filter(kind="impossible bar")) == 12
    lines = [line.split()[:2] for line in str(found).splitlines()]
    for jump in (
        "DISCA 2014-08-07",
        "DISCK 2014-08-07",
        "NI 2015-07-02",
        "EBAY 2015-07-20",
        "LNT 2016-05-19",
    ):
        assert jump.split() in lines
    assert len(lines) < 70


@pytest.mark.parametrize(
    ("pattern", "damage", "cause"),
    [
        ("bars_1d/*.parquet", lambda path: path.unlink(), "is missing"),
        (
            "bars_1d/*.parquet",
            lambda path: path.write_bytes(b"x" + path.read_bytes()[1:]),
            "is damaged",
        ),
        ("bars_1d/_delta_log/*1.json", lambda path: path.write_text("{"), "log of table bars_1d"),
        ("versions/*1.json", lambda path: path.write_text("{"), "cannot be read"),
    ],
)
def test_damaged_files_are_named(loft, pattern, damage, cause):
    write_run(loft, "A", [1, 1.1])
    write_run(loft, "A", [1, 1.2])
    assert loft.check(files=True).ok
    damaged = list(loft.path.glob(pattern))
    for path in damaged:
        damage(path)
    details = tickloft.open(loft.path).check(files=True).frame["detail"]
    assert len(details) == len(damaged) > 0
    assert all(cause in detail for detail in details)


def test_pruned_files_are_not_missed(loft):
    write_run(loft, "A", [1, 1.1])
    write_run(loft, "A", [1, 1.2])
    loft.prune()
    assert loft.check(files=True).ok
