"""Stamps whose plain reading would be wrong, though it is a valid one."""

from datetime import date, datetime, timedelta

import pytest

from tests.sources.tabular.helpers import utc
from tickloft import ImportFailedError, InputError


def test_a_column_names_the_zone(read):
    text = "time,timezone,close\n2024-03-14 14:00,UTC,1\n2024-03-14 14:01,UTC,2\n"
    assert read(text, calendar="XNYS")["time"][0] == utc(2024, 3, 14, 14)
    assert read(text, tz="Europe/Paris")["time"][0] == utc(2024, 3, 14, 13)


def test_two_digit_years_that_fit_the_weekdays_only_as_thai_ones(read):
    thai, western = (
        "date,close\n" + "".join(f"{day}/03/67,1\n" for day in days)
        for days in (range(11, 16), range(13, 18))
    )
    with pytest.raises(InputError, match="Thai"):
        read(thai)
    assert read(thai, date_format="%d/%m/%Ey")["time"][0] == date(2024, 3, 11)
    assert read(western)["time"][0] == date(1967, 3, 13)


def test_a_foreign_header_does_not_turn_days_into_months(read):
    with pytest.raises(InputError, match="day or the month"):
        read("Fecha,Cierre\n01/02/2024,1\n01/03/2024,1\n01/04/2024,1\n")
    assert read("Fecha,Cierre\n01/02/2024,1\n02/02/2024,1\n")["time"][0] == date(2024, 2, 1)


def test_one_day_of_extended_hours_whose_open_is_quiet(read):
    def text(late):
        starts = [datetime(2024, 3, 14, 8) + timedelta(minutes=5 * n) for n in range(120)]
        return "time,close,volume\n" + "".join(
            f"{start + timedelta(minutes=late)},1,{9000 if 18 <= n < 96 else 100}\n"
            for n, start in enumerate(starts)
        )

    assert read(text(0), calendar="XNYS")["time"][0] == utc(2024, 3, 14, 12)
    with pytest.raises(InputError, match="ends of bars"):
        read(text(5), calendar="XNYS")


def test_bars_that_a_column_gives_two_intervals(read):
    text = "time,interval,close\n" + "".join(
        f"2024-03-14T14:{minute:02}Z,{length},1\n"
        for minute, length in ((0, "1m"), (1, "1m"), (5, "5m"), (10, "5m"))
    )
    with pytest.raises(InputError, match="several intervals"):
        read(text)
    assert len(read(text, where={"interval": "5m"}, interval="5m")) == 2


def morning(late):
    """Five-minute bars from 09:00 to 11:00. Those of regular hours have the wider range."""
    starts = [datetime(2024, 3, 14, 9) + timedelta(minutes=5 * n) for n in range(24)]
    rows = [(at + timedelta(minutes=late), 10.9 if n >= 6 else 10.1) for n, at in enumerate(starts)]
    return "time,high,low,close\n" + "".join(f"{at},{high},10,10\n" for at, high in rows)


def test_ends_in_one_morning_with_no_volume_are_asked_about(read):
    starts = read(morning(0), calendar="XNYS")["time"]
    assert starts[-1] == utc(2024, 3, 14, 14, 55)
    with pytest.raises(InputError, match="ends of bars"):
        read(morning(5), calendar="XNYS")
    assert read(morning(5), calendar="XNYS", stamped="end")["time"].equals(starts)


@pytest.mark.parametrize(
    ("late", "step", "count"), [(1, 1, 30), (2, 1, 10), (1, 1, 389), (15, 15, 25), (30, 60, 6)]
)
def test_a_day_may_start_late(read, late, step, count):
    after_open = [timedelta(minutes=late + step * n) for n in range(count)]
    lines = (f"{datetime(2024, 3, 14, 9, 30) + each},1\n" for each in after_open)
    stored = read("time,close\n" + "".join(lines), calendar="XNYS")["time"]
    assert stored.to_list() == [utc(2024, 3, 14, 13, 30) + each for each in after_open]


def test_a_thin_symbol_may_miss_most_opens_and_trade_in_the_closing_auction(read):
    clocks = ("09:33", "09:34", "09:35", "12:10", "16:00")
    stamps = ["11 09:30", *(f"{day} {clock}" for day in (11, 12, 13) for clock in clocks)]
    rows = read("time,close\n" + "".join(f"2024-03-{at},1\n" for at in stamps), calendar="XNYS")
    assert rows["time"][-1] == utc(2024, 3, 13, 20)


def test_six_digits_may_be_a_month(read):
    text = "date,close\n202301,1\n202302,1\n202303,1\n"
    with pytest.raises(InputError, match="YYYYMM"):
        read(text)
    assert read(text, date_format="%Y%m")["time"][-1] == date(2023, 3, 1)


def test_a_few_stamps_at_second_59_prove_nothing(read):
    with pytest.raises(InputError, match="second 59"):
        read("time,close\n2024-03-14T14:30:59Z,1\n2024-03-14T14:31:59Z,1\n")


@pytest.mark.parametrize("days", [["03.04.2024"], ["03.04.2024", "03.05.2024", "03.06.2024"]])
def test_dots_alone_do_not_put_the_day_first(read, days):
    with pytest.raises(InputError, match="day or the month"):
        read("date,close\n" + "".join(f"{day},1\n" for day in days))
    assert read("date,close\n03.04.2024,1\n04.04.2024,1\n")["time"][0] == date(2024, 4, 3)


@pytest.mark.parametrize("since_midnight", [34_200 * 10**6, 34_200 * 10**9])
def test_a_count_from_midnight_is_no_epoch(read, since_midnight):
    with pytest.raises(InputError, match="is not a date"):
        read(f"time,price\n{since_midnight},1\n")


def test_days_taken_for_months_under_a_european_header(read):
    text = "Datum,Schluss\n6/3/2024,1\n6/4/2024,1\n6/5/2024,1\n7/1/2024,1\n"
    with pytest.raises(InputError, match="day or the month"):
        read(text)
    assert read("Datum,Schluss\n3/6/2024,1\n4/6/2024,1\n1/7/2024,1\n")["time"][0] == date(
        2024, 6, 3
    )


@pytest.mark.parametrize("clock", ["", " 00:00"])
def test_two_digit_years_put_no_price_in_the_future(read, clock):
    year = date.today().year - 99
    days = [date(year, 12, 30), date(year, 12, 31), date(year + 1, 1, 2)]
    lines = (f"{day:%m/%d/%y}{clock},1\n" for day in days)
    assert read("Date,Close\n" + "".join(lines))["time"].to_list() == days


def test_two_digit_years_that_run_past_the_present_one(read):
    year = date.today().year
    lines = (f"1/13/{each % 100:02},1\n" for each in range(year - 1, year + 3))
    with pytest.raises(InputError, match="four digits"):
        read("Date,Close\n" + "".join(lines))


@pytest.mark.parametrize(("second", "interval"), [("06-10", "1w"), ("07-01", "1mo")])
def test_two_long_bars_meet_a_daily_series(loft, write, second, interval):
    loft.import_files(write("Date,Close\n2024-06-03,1\n2024-06-04,2\n"))
    with pytest.raises(ImportFailedError) as asked:
        loft.import_files(write(f"Date,Close\n2024-06-03,5\n2024-{second},6\n"))
    assert [each.options["interval"] for each in asked.value.choices] == ["1d", interval]


def test_histdata_that_follows_summer_time(loft, write):
    def hour(start):
        lines = (f"{start}{minute:02}00;1.1;1.2;1.0;1.1;0\n" for minute in range(60))
        return write("".join(lines), f"DAT_ASCII_EURUSD_M1_{start[:6]}.csv")

    loft.import_files(hour("20240105 16"))
    with pytest.raises(ImportFailedError, match="after the week's close") as asked:
        loft.import_files(hour("20240607 16"))
    loft.import_files(hour("20240607 16"), **asked.value.choices[0].options)
    loft.import_files(hour("20240702 10"))
    starts = [utc(2024, 1, 5, 21), utc(2024, 6, 7, 20), utc(2024, 7, 2, 14)]
    assert loft.bars(interval="1m")["time"][::60].to_list() == starts
