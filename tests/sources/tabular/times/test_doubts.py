"""Stamps whose plain reading would be wrong, though it is a valid one."""

from datetime import date, datetime, timedelta

import pytest

from tests.sources.tabular.helpers import utc
from tickloft import InputError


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


def morning(late, columns):
    """Five-minute bars from 09:00 to 11:00. Those of regular hours have the wider range."""
    starts = [datetime(2024, 3, 14, 9) + timedelta(minutes=5 * n) for n in range(24)]
    rows = [(at + timedelta(minutes=late), 10.9 if n >= 6 else 10.1) for n, at in enumerate(starts)]
    if columns == "close":
        return "time,close\n" + "".join(f"{at},10\n" for at, _ in rows[6:])
    return "time,high,low,close\n" + "".join(f"{at},{high},10,10\n" for at, high in rows)


@pytest.mark.parametrize("columns", ["close", "range"])
def test_ends_in_one_morning_with_no_volume_are_asked_about(read, columns):
    starts = read(morning(0, columns), calendar="XNYS")["time"]
    assert starts[-1] == utc(2024, 3, 14, 14, 55)
    with pytest.raises(InputError, match="ends of bars"):
        read(morning(5, columns), calendar="XNYS")
    assert read(morning(5, columns), calendar="XNYS", stamped="end")["time"].equals(starts)


def test_a_top_up_may_begin_just_after_the_open(loft, write):
    loft.import_files(write(morning(0, "close")), calendar="XNYS")
    loft.import_files(write(morning(5, "close")))
    assert loft.bars(interval="5m")["time"][-1] == utc(2024, 3, 14, 15)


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
