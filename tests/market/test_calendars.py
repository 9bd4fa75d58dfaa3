import pickle
import subprocess
import sys

import numpy as np
import pytest

from tests.read.frames import day, ns
from tickloft.errors import UsageError
from tickloft.market import calendar_cache
from tickloft.market.calendars import get_calendar


def session(name, text):
    calendar = get_calendar(name)
    held = calendar.sessions(day(text), day(text))
    return calendar.marks[held].ravel().tolist()


def test_sessions_hold_half_days_and_breaks():
    assert session("XNYS", "2024-11-29") == [ns("2024-11-29 14:30"), ns("2024-11-29 18:00")]
    clocks = ("09:30", "12:00", "13:00", "16:00")
    assert session("XHKG", "2024-06-03") == [
        ns(f"2024-06-03 {c}", "Asia/Hong_Kong") for c in clocks
    ]


@pytest.mark.parametrize("closed", ["2024-11-28", "2025-01-09", "1962-12-25", "1955-07-04"])
def test_holidays_hold_before_1970_too(closed):
    assert session("XNYS", closed) == []
    assert session("XNYS", str(np.datetime64(closed) + 1))


@pytest.mark.parametrize(
    ("name", "trading_day", "start"),
    [
        ("XNYS", "2024-03-10", "2024-03-10 05:00"),
        ("XNYS", "2024-03-11", "2024-03-11 04:00"),
        ("CMES", "2024-07-02", "2024-07-01 22:00"),
        ("FX", "2024-01-08", "2024-01-07 22:00"),
        ("FX", "2024-07-08", "2024-07-07 21:00"),
        ("24/7", "1969-12-31", "1969-12-31 00:00"),
        ("XHKG", "2060-01-05", "2060-01-04 16:00"),
        ("XNYS", "1890-01-06", "1890-01-06 05:00"),
    ],
)
def test_trading_days_tile_time(name, trading_day, start):
    calendar, number, start = get_calendar(name), day(trading_day), ns(start)
    assert calendar.day_start(number) == start
    assert calendar.day_starts(np.array([number])).tolist() == [start]
    assert [calendar.day_of(start - 1), calendar.day_of(start)] == [number - 1, number]
    assert calendar.days_of(np.array([start - 1, start])).tolist() == [number - 1, number]


def test_currencies_rest_at_weekends_and_coins_do_not():
    assert session("FX", "2024-01-06") == session("FX", "2024-01-07") == []
    assert session("24/7", "2024-01-06") == [ns("2024-01-06 00:00"), ns("2024-01-07 00:00")]


def test_aliases_share_one_calendar():
    assert get_calendar("nyse") is get_calendar("XNYS")
    assert get_calendar("NSE").name == "XBOM"
    assert pickle.loads(pickle.dumps(get_calendar("XNYS"))) is get_calendar("XNYS")


def test_unknown_name_suggests_a_near_one():
    with pytest.raises(UsageError, match="XNYS"):
        get_calendar("XNYZ")


def test_years_outside_the_calendar_are_named():
    with pytest.raises(UsageError, match=r"1960-01-01.*1959-06-01"):
        get_calendar("XHKG").require_years(day("1959-06-01"), day("1961-01-01"))


def test_later_process_loads_no_heavy_library():
    get_calendar("NYSE")
    script = (
        "import sys; from tickloft.market.calendars import get_calendar; get_calendar('NYSE');"
        "assert not {'pandas', 'exchange_calendars', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_damaged_or_unwritable_cache_is_no_obstacle(tmp_path, monkeypatch):
    file = tmp_path / "FX"
    monkeypatch.setattr(calendar_cache, "_cache_file", lambda name: file)
    marks = calendar_cache.cached_table("FX")["marks"]
    whole = file.read_bytes()
    file.write_bytes(whole[:900_000] + b"garbage!" + whole[900_008:])
    assert np.array_equal(calendar_cache.cached_table("FX")["marks"], marks)
    assert b"garbage!" not in file.read_bytes()

    monkeypatch.setattr(calendar_cache, "_cache_file", lambda name: file / "under a file")
    assert np.array_equal(calendar_cache.cached_table("FX")["marks"], marks)


@pytest.mark.parametrize(
    ("name", "weekday"), [("XNYS", 0), ("24/7", 0), ("FX", 0), ("XSAU", 6), ("XTAE", 6)]
)
def test_a_week_starts_after_the_markets_own_weekend(name, weekday):
    assert get_calendar(name).week_start == weekday


def test_is_open_leaves_out_lunch_and_the_close():
    clocks = ("09:29", "09:30", "11:59", "12:00", "13:00", "16:00")
    instants = np.array([ns(f"2024-06-03 {clock}", "Asia/Hong_Kong") for clock in clocks])
    assert get_calendar("XHKG").is_open(instants).tolist() == [0, 1, 1, 0, 1, 0]
