import time
from datetime import date, datetime, timedelta

import pytest

from tests.sources.tabular.helpers import HEADER, daily, utc
from tests.sources.tabular.times.helpers import calendars
from tickloft import InputError

NEW_YORK = "America/New_York"


def bars(*stamps, name="time"):
    return f"{name},close\n" + "".join(f'"{stamp}",{n}\n' for n, stamp in enumerate(stamps))


def ticks(*stamps):
    return bars(*stamps).replace("close", "price")


@pytest.mark.parametrize(
    "written",
    [
        *("2024-03-15", "2024/3/15", "20240315", "15/03/2024", "3/15/24", "15.03.2024", "45366"),
        *("15-MAR-2024", "15 March 2024", "Mar 15, 2024", "Friday, March 15, 2024", "15Mar24"),
        *("15 mars 2024", "15. März 2024", "15 de marzo de 2024", " 2024-03-15 ", "1710460800"),
        *("3/15/2024 12:00:00 AM", "2024-03-15T00:00:00.000Z", "2024-03-15 00:00:00+09:00"),
    ],
)
def test_spellings_of_a_date(read, written):
    assert read(bars(written, name="date"))["time"].to_list() == [date(2024, 3, 15)]


@pytest.mark.parametrize(
    "written",
    [
        "2024-03-15D14:30:05.250000000",
        *("2024-03-15T14:30:05.250Z", "2024-03-15 10:30:05.25-04:00", "20240315 143005250"),
        *("2024-03-15 20:00:05.250+0530", "15.03.2024 22:30:05.250 GMT+0800", "1710513005.25"),
        *("3/15/2024 2:30:05.25 PM", "2024-03-15 14:30:05,25", "2024-03-15 14:30:05.25 UTC"),
        *("1710513005250", "1710513005250000", "1710513005250000000", "1.71051300525e9"),
    ],
)
def test_spellings_of_an_instant(read, written):
    assert read(ticks(written), tz="UTC")["time"][0] == utc(2024, 3, 15, 14, 30, 5, 250_000)


def test_nanoseconds_survive_among_shorter_spellings(read):
    rows = read(
        ticks("1970-01-01T00:00:01Z", "1970-01-01T00:00:01.123456789Z", "1970-01-01 01:00:02+01:00")
    )
    assert rows["time"].to_physical().to_list() == [10**9, 1_123_456_789, 2 * 10**9]
    assert read(ticks("1710513005.123456789"))["time"].to_physical()[0] == 1710513005123456789


@pytest.mark.parametrize("clock", ["09:30", "9:30:00", "93000", "0930", "9:30 AM", "093000000"])
def test_date_and_clock_in_two_columns(read, clock):
    rows = read(f"Date,Time,Price\n2024-03-15,{clock},1\n", tz=NEW_YORK)
    assert rows["time"][0] == utc(2024, 3, 15, 13, 30)


def test_small_numbers_beside_whole_stamps_are_no_clock(read):
    rows = read("timestamp,day,t,price\n2024-03-15T14:30:00Z,15,1,1\n")
    assert (rows["time"][0], rows["day"][0], rows["t"][0]) == (utc(2024, 3, 15, 14, 30), 15, 1)


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/Los_Angeles"])
def test_a_date_is_never_shifted(loft, write, monkeypatch, zone):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        getattr(time, "tzset", lambda: None)()
        paths = [
            write(bars("2024-01-05T00:00:00.000Z", name="date"), "A.csv"),
            write(bars("2023-04-14 00:00:00+09:00", name="Date"), "B.csv"),
        ]
        loft.import_files(*paths, tz=zone)
        assert loft.bars()["time"].to_list() == [date(2023, 4, 14), date(2024, 1, 5)]
    getattr(time, "tzset", lambda: None)()


def test_day_and_month_are_settled_over_the_column(read):
    assert read(bars("01/02/2024", "02/02/2024", "13/02/2024"))["time"][0] == date(2024, 2, 1)
    assert read(bars("01/02/2024", "01/03/2024", "01/13/2024"))["time"][0] == date(2024, 1, 2)
    months = [f"{month:02}/01/{year}" for year in (2022, 2023) for month in range(1, 13)]
    assert read(bars(*months))["time"][1] == date(2022, 2, 1)


def test_day_and_month_that_nothing_settles_are_asked_for(read):
    text = bars("01/02/2024", "02/02/2024")
    with pytest.raises(InputError, match=r"(?s)line 2: .*date_format=.%d/%m/%Y"):
        read(text)
    assert read(text, date_format="%d/%m/%Y")["time"][0] == date(2024, 2, 1)
    rows = read(ticks("01/02/2024 10:00"), date_format="%d/%m/%Y", tz="UTC")
    assert rows["time"][0] == utc(2024, 2, 1, 10)


def test_two_digit_years(read):
    assert read(bars("15-Mar-62", "16-Mar-62"))["time"][0] == date(1962, 3, 15)
    with pytest.raises(InputError, match="may begin with the year"):
        read(bars("21/08/16", "21/08/17", "21/08/18"))


@pytest.mark.parametrize(
    ("first", "bad"),
    [
        ("2024-03-15", "2024-02-30"),
        ("2024-03-15", "03/04/2024"),
        ("2024-03-15", "24-03-16"),
        ("20240315", "2024031"),
        ("13/03/2024", "03/14/2024"),
        ("2024-03-15T10:00:00.123456789Z", "2924-03-15T10:00:00.123456789Z"),
        ("1710513005250", "1710513005"),
        ("1710513005", "1710513005250"),
        ("1710513005250", "1.71051E+12"),
    ],
)
def test_a_stamp_unlike_the_others_names_its_line(read, first, bad):
    other = first.replace("13/", "15/")
    with pytest.raises(InputError, match="line 4: the time"):
        read(ticks(first, other, bad), tz="UTC")


def every(step, count, start=datetime(2024, 3, 4, 9, 30)):
    return [start + timedelta(minutes=step * n) for n in range(count)]


@pytest.mark.parametrize(
    ("stamps", "interval", "first"),
    [
        (every(5, 2), "5m", utc(2024, 3, 4, 9, 30)),
        (every(7, 5), "7m", utc(2024, 3, 4, 9, 30)),
        (every(1, 3) + every(9, 9)[1:3], "1m", utc(2024, 3, 4, 9, 30)),
        (every(1440, 3), "1d", date(2024, 3, 4)),
        (["2024-01-05T00:00:00.000Z"], "1d", date(2024, 1, 5)),
        (
            [*every(60, 3, datetime(2024, 3, 4, 7)), *every(60, 7), datetime(2024, 3, 4, 16)],
            "1h",
            utc(2024, 3, 4, 7),
        ),
        (["2024-01-02", "2024-01-19", "2024-03-11"], "1d", date(2024, 1, 2)),
        (["2024-01-02", "2024-06-05"], "1d", date(2024, 1, 2)),
        (["2024-06-03", "2024-06-17"], "1d", date(2024, 6, 3)),
        (
            ["2024-03-15", "2024-03-22", "2024-03-28", "2024-04-05", "2024-04-12", "2024-04-19"],
            "1w",
            date(2024, 3, 11),
        ),
        (["2024-01-31", "2024-02-29", "2024-03-28"], "1mo", date(2024, 1, 1)),
        (["2024-03-28", "2024-06-28", "2024-09-30"], "3mo", date(2024, 1, 1)),
    ],
)
def test_interval_is_inferred(read, stamps, interval, first):
    assert read(bars(*stamps), tz="UTC")["time"][0] == first
    assert str(read.feed.shape.interval) == interval


@pytest.mark.parametrize(
    "stamps",
    [
        ["2024-03-04 09:30"],
        ["2024-03-04 09:31", "2024-03-04 09:36"],
        ["2024-03-04", "2024-03-11"],
        ["2024-05-20", "2024-05-28", "2024-06-03"],
        ["2024-03-04", "2024-03-18", "2024-04-01", "2024-04-22"],
        [*every(5, 20), datetime(2024, 3, 4, 11, 6)],
        [
            "2024-03-28 00:00",
            "2024-03-29 00:00",
            "2024-04-01 23:00",
            "2024-04-02 23:00",
            "2024-04-03 23:00",
        ],
    ],
)
def test_interval_that_is_not_settled_is_asked_for(read, stamps):
    with pytest.raises(InputError, match="`interval="):
        read(bars(*stamps), tz="UTC")


def test_bars_of_a_few_days_are_not_taken_for_daily_ones(read):
    with pytest.raises(InputError, match="`interval="):
        read(HEADER + daily(12, step=3))
    read("time,open,high,low,close,volume\n" + daily(12, step=3), "BITSTAMP_BTCUSD, 3D.csv")
    assert read.feed.shape.table == "bars_3d"


def test_steps_are_taken_within_each_symbol(read):
    def table(**stamps):
        rows = (f"{at},{symbol},1\n" for symbol, each in stamps.items() for at in each)
        return "time,symbol,close\n" + "".join(rows)

    read(table(A=every(60, 6), B=every(60, 6, datetime(2024, 3, 4, 9))), tz="UTC")
    assert str(read.feed.shape.interval) == "1h"
    with pytest.raises(InputError, match="`interval="):
        read(table(A=every(1, 9), B=every(5, 9)), tz="UTC")


def test_given_interval_must_fit_the_stamps(read):
    with pytest.raises(InputError, match="not 5m bars"):
        read(bars(*every(1, 9)), tz="UTC", interval="5m")
    with pytest.raises(InputError, match="are dates"):
        read(HEADER + daily(3), interval="5m")


def test_sundays_begin_or_close_a_week(read):
    text = HEADER + daily(3, date(2024, 1, 7), 7)
    with pytest.raises(InputError, match="`stamped="):
        read(text)
    assert read(text, stamped="start")["time"][0] == date(2024, 1, 8)
    assert read(text, stamped="end")["time"][0] == date(2024, 1, 1)


def test_bars_stamped_at_their_end(read):
    assert read(bars(*every(5, 3)), tz="UTC", stamped="end")["time"][0] == utc(2024, 3, 4, 9, 25)


def test_daily_epochs_of_an_eastern_market(read):
    tokyo_midnights = [int(utc(2024, 3, day, 15).timestamp()) for day in range(3, 8)]
    with pytest.raises(InputError) as asked:
        read(bars(*tokyo_midnights))
    days = [read(bars(*tokyo_midnights), **each.options)["time"][0] for each in asked.value.choices]
    assert days == [date(2024, 3, 4), date(2024, 3, 3)]
    midweek = bars(*tokyo_midnights[1:3])
    with pytest.raises(InputError, match="`tz="):
        read(midweek)
    assert read(midweek, tz="Asia/Tokyo")["time"][0] == date(2024, 3, 5)


def test_zone_comes_from_tz_then_calendar_then_the_store(read):
    text = ticks("2024-07-01 09:30")
    with pytest.raises(InputError, match="`tz="):
        read(text)
    assert read(text, tz="+05:30", calendar="XNYS")["time"][0] == utc(2024, 7, 1, 4)
    assert read(text, calendar="XNYS")["time"][0] == utc(2024, 7, 1, 13, 30)
    two = "time,symbol,price\n2024-07-01 09:30,A,1\n2024-07-01 09:30,B,1\n"
    rows = read(two, stored=calendars(A="XNYS", B="XTKS"))
    assert rows["time"].to_list() == [utc(2024, 7, 1, 13, 30), utc(2024, 7, 1, 0, 30)]


@pytest.mark.parametrize("order", [1, -1])
def test_order_settles_the_repeated_hour(read, order):
    clocks = ["00:30", "01:00", "01:30", "01:00", "01:30", "02:00"]
    rows = read(bars(*[f"2024-11-03 {clock}" for clock in clocks][::order]), tz=NEW_YORK)
    expected = [utc(2024, 11, 3, 4, 30) + timedelta(minutes=30 * n) for n in range(6)]
    assert rows["time"].to_list() == expected[::order]


def test_repeated_hour_across_blocks(read, tiny_blocks):
    start = datetime(2024, 11, 3)
    stamps = every(1, 120, start) + every(1, 120, start + timedelta(hours=1))
    rows = read(bars(*stamps), tz=NEW_YORK)
    assert rows["time"].to_list() == every(1, 240, utc(2024, 11, 3, 4))


def test_clock_changes_that_order_cannot_settle(read):
    with pytest.raises(InputError, match=r"line 3: .* came twice.*`tz="):
        read(ticks("2024-11-03 00:30", "2024-11-03 01:30", "2024-11-03 02:30"), tz=NEW_YORK)
    with pytest.raises(InputError, match=r"line 3: .* does not exist"):
        read(ticks("2024-03-10 01:30", "2024-03-10 02:30"), tz=NEW_YORK)
