"""Sessions that the built-in calendars lack: special days, and calendars from a user's file."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import tickloft
from tickloft import UsageError
from tickloft.market.calendars import get_calendar

SHANGHAI = """
zone = "Asia/Shanghai"
hours = "09:00-10:15, 10:30-11:30, 13:30-15:00"
night = "21:00-02:30"
nights_before_holidays = false
holidays_of = "XSHG"
"""
PIT = """
zone = "America/Chicago"
hours = "08:30-15:15"
day_starts = "17:00"
holidays_of = "XSHG"
holidays = [2024-06-05]

[special]
2024-06-04 = "08:30-12:15"
"""


def trades(zone, *rows):
    times = [datetime.fromisoformat(f"2024-{at}").replace(tzinfo=ZoneInfo(zone)) for at, _ in rows]
    return pl.DataFrame({"time": times, "price": [float(p) for _, p in rows], "size": 1.0})


def days(bars):
    return [(at.day, *rest) for at, *rest in bars.select("time", "open", "close", "volume").rows()]


def clocks(bars, zone):
    return bars["time"].dt.convert_time_zone(zone).dt.strftime("%d %H:%M").to_list()


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "own.toml"
        path.write_text(text)
        return path

    return save


@pytest.mark.parametrize("stored", ["ticks", "minutes"])
def test_a_saturday_session_makes_its_day(loft, stored):
    rows = trades(
        "Asia/Kolkata", ("03-01 09:20", 1), ("03-01 16:00", 9), ("03-02 09:20", 2),
        ("03-02 12:20", 3), ("03-04 09:20", 4),
    )  # fmt: skip
    if stored == "ticks":
        loft.write_ticks(rows, symbol="A", calendar="NSE")
    else:
        bars = rows.select("time", open="price", close="price", volume="size")
        loft.write_bars(bars, symbol="A", calendar="NSE", interval="1m")
    assert days(loft.bars()) == [(1, 1, 1, 1), (2, 2, 3, 2), (4, 4, 4, 1)]
    hours = loft.bars(interval="1h", hours="regular")
    assert clocks(hours, "Asia/Kolkata") == ["01 09:15", "02 09:15", "02 12:15", "04 09:15"]


def test_friday_night_counts_as_monday(loft, saved):
    path = saved(SHANGHAI)
    rows = trades(
        "Asia/Shanghai", ("05-31 14:59", 1), ("05-31 21:00", 2), ("06-01 02:29", 3),
        ("06-03 10:20", 9), ("06-03 10:31", 4), ("06-03 21:30", 5),
    )  # fmt: skip
    loft.write_ticks(rows, symbol="AU", calendar=str(path))
    path.unlink()
    again = tickloft.open(loft.path)
    assert days(again.bars()) == [(31, 1, 1, 1), (3, 2, 4, 3), (4, 5, 5, 1)]
    assert again.ticks("AU", "2024-06-03", "2024-06-03")["price"].to_list() == [2, 3, 9, 4]
    hours = again.bars("AU", "2024-06-03", "2024-06-03", interval="1h", hours="regular")
    assert clocks(hours, "Asia/Shanghai") == ["31 21:00", "01 02:00", "03 10:30"]


def test_no_night_comes_before_a_holiday(saved):
    calendar = get_calendar(saved(SHANGHAI))
    after_festival = (date(2024, 6, 11) - date(1970, 1, 1)).days
    opens = calendar.opens[calendar.sessions(after_festival, after_festival + 1)]
    local = pl.Series("time", opens).cast(pl.Datetime("ns", "UTC")).to_frame()
    assert clocks(local, "Asia/Shanghai") == ["11 09:00", "11 21:00"]


def test_pit_hours_inside_a_day_that_starts_in_the_evening(loft, saved):
    rows = trades(
        "America/Chicago", ("06-02 17:30", 1), ("06-03 08:30", 2), ("06-03 15:14", 3),
        ("06-03 15:30", 4), ("06-04 12:00", 5), ("06-04 13:00", 6), ("06-06 09:00", 7),
    )  # fmt: skip
    loft.write_ticks(rows, symbol="ES", calendar=str(saved(PIT)))
    assert days(loft.bars()) == [(3, 2, 3, 2), (4, 5, 5, 1), (6, 7, 7, 1)]
    assert days(loft.bars(hours="all"))[0] == (3, 1, 4, 4)
    assert loft.gaps().is_empty()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('zone = "UTC"', "needs zone and hours"),
        ('zone = "Mars/Base"\nhours = "09:00-10:00"', "Mars/Base"),
        ('zone = "UTC"\nhours = "9h-10h"', "not a time"),
        ('zone = "UTC"\nhours = "09:00-12:00, 11:00-13:00"', "out of order"),
        ('zone = "UTC"\nhours = "09:00-12:00"\nnight = "11:00-20:00"', "night must lie"),
        ('zone = "UTC"\nhours = "09:00-12:00"\nholiday = []', "not a setting"),
        ('zone = "UTC"\nhours = 9', "must be a str"),
        ('zone = "UTC"\nhours = ', "line 2|end of document"),
        ("#" * 200_000, "larger than"),
    ],
    ids=range(9),
)
def test_a_faulty_file_is_named_with_its_fault(saved, text, cause):
    with pytest.raises(UsageError, match=rf"own\.toml.*({cause})"):
        get_calendar(saved(text))
