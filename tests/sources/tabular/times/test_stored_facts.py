"""What the store knows of a series comes before what a few stamps look like."""

from datetime import date, datetime, timedelta

import polars as pl
import pytest

from tests.sources.tabular.helpers import utc
from tickloft import ImportFailedError, InputError
from tickloft.market.intervals import DAY
from tickloft.market.schema import TICKS, Shape
from tickloft.sources.tabular.times.stored import read_note, write_note


def bars(times, name="time"):
    return pl.DataFrame({name: times, "close": 10.0})


def every(minutes, start, count):
    return [start + timedelta(minutes=minutes * n) for n in range(count)]


def stored(loft):
    return dict(loft.ls().select("interval", "rows").rows())


def choices(asked):
    return [dict(choice.options) for choice in asked.value.choices]


@pytest.mark.parametrize("calendar", ["24/7", "FX", None])
def test_one_candle_at_midnight_stays_a_minute(loft, calendar):
    loft.write_bars(bars(every(1, utc(2024, 1, 2, 23, 50), 10)), symbol="A", calendar=calendar)
    loft.write_bars(bars([utc(2024, 1, 3)]), symbol="A")
    assert stored(loft) == {"1m": 11}


def test_a_midnight_that_fits_two_series_is_a_question(loft):
    loft.write_bars(bars(every(1, utc(2024, 1, 2, 23, 50), 10)), symbol="A", calendar="24/7")
    loft.write_bars(bars([date(2024, 1, 2)]), symbol="A")
    with pytest.raises(InputError) as asked:
        loft.write_bars(bars([utc(2024, 1, 3)]), symbol="A")
    assert choices(asked) == [{"interval": "1m"}, {"interval": "1d"}]


def test_a_midnight_at_which_the_market_is_closed_is_a_day(loft):
    loft.write_bars(bars(every(1, utc(2024, 1, 2, 15), 10)), symbol="A", calendar="XNYS")
    for day in (3, 4):
        loft.write_bars(bars([utc(2024, 1, day)]), symbol="A")
    assert stored(loft) == {"1m": 10, "1d": 2}


@pytest.mark.parametrize("count", [1, 2])
def test_a_few_dates_join_a_weekly_series(loft, count):
    mondays = [date(2024, 1, 1) + timedelta(7 * n) for n in range(8 + count)]
    loft.write_bars(bars(mondays[:8]), symbol="A")
    loft.write_bars(bars(mondays[8:]), symbol="A")
    assert stored(loft) == {"1w": 8 + count}


def test_an_interval_is_asked_once(loft):
    def sparse(day):
        return bars([utc(2024, 1, day, 15, minute) for minute in (1, 8, 19, 26, 37, 50, 59)])

    with pytest.raises(InputError) as asked:
        loft.write_bars(sparse(2), symbol="A")
    assert {"interval": "1m"} in choices(asked)
    loft.write_bars(sparse(2), symbol="A", interval="1m")
    loft.write_bars(sparse(3), symbol="A")
    assert stored(loft) == {"1m": 14}


def test_a_thin_file_is_asked_about_beside_files_of_minutes(loft, write):
    def file(name, times):
        return write(bars(times).write_csv(), f"{name}.csv")

    start = utc(2024, 1, 2, 15)
    paths = [file("A", every(5, start, 2)), file("B", every(1, start, 9)), file("C", [start])]
    with pytest.raises(ImportFailedError) as failed:
        loft.import_files(*paths)
    assert list(failed.value.report.failures) == [str(paths[0])]
    assert loft.ls().select("symbol", "interval").rows() == [("B", "1m"), ("C", "1m")]


def test_a_zone_is_kept_for_its_series_and_header_alone(loft, write):
    def file(symbol, day, name="time"):
        return write(
            bars(every(1, datetime(2024, 1, day, 10), 9), name).write_csv(), symbol + ".csv"
        )

    loft.import_files(file("A", 2), tz="Asia/Tokyo")
    loft.import_files(file("A", 3, "datetime"), tz="UTC")
    with pytest.raises(ImportFailedError) as failed:
        loft.import_files(file("A", 4), file("B", 4))
    assert [name[-5:] for name in failed.value.report.failures] == ["B.csv"]
    loft.import_files(file("A", 5, "datetime"))
    hours = loft.bars("A", interval="1m")["time"].dt.hour()
    assert hours.gather_every(9).to_list() == [1, 10, 1, 10]


def test_a_markets_own_clock_is_not_doubted_again(loft):
    early = bars(every(5, datetime(2024, 3, 5, 6), 40))
    with pytest.raises(InputError, match="another zone"):
        loft.write_bars(early, symbol="A", calendar="XNYS")
    loft.write_bars(bars(every(5, datetime(2024, 3, 4, 9, 30), 78)), symbol="A", calendar="XNYS")
    loft.write_bars(early, symbol="A")
    assert loft.bars("A", "2024-03-05", interval="5m")["time"][0] == utc(2024, 3, 5, 11)


@pytest.mark.parametrize(
    ("first", "option", "answer"),
    [
        ((9, 35), {"stamped": "end"}, {"stamped": "start"}),
        ((14, 30), {"tz": "UTC"}, {"tz": "America/New_York"}),
    ],
)
def test_a_whole_session_that_contradicts_the_series_is_a_question(loft, first, option, answer):
    moved = bars(every(5, datetime(2024, 3, 4, *first), 78))
    loft.write_bars(moved, symbol="A", calendar="XNYS", **option)
    plain = bars(every(5, datetime(2024, 3, 5, 9, 30), 78))
    with pytest.raises(InputError) as asked:
        loft.write_bars(plain, symbol="A")
    assert answer in choices(asked)
    loft.write_bars(plain, symbol="A", **answer)
    opens = loft.bars(interval="5m")["time"].gather_every(78).to_list()
    assert opens == [utc(2024, 3, day, 14, 30) for day in (4, 5)]


def test_rows_that_state_no_basis_take_that_of_their_series(loft, write):
    loft.write_bars(bars([date(2024, 1, 2)]), symbol="A", basis="splits")
    loft.import_files(
        *(write("date,close\n2024-01-02,10\n2024-01-03,10\n", f"{s}.csv") for s in "AB")
    )
    assert loft.ls().select("basis", "rows").rows() == [("splits", 2), (None, 2)]
    loft.write_bars(bars([date(2024, 1, 4)]), symbol="A", replace=True)
    assert loft.ls()["basis"].to_list() == [None, None]


def test_notes_of_release_0_2_are_understood():
    assert read_note("0a stamped tz", TICKS) == {"0a": {"stamped": "end", "tz": ""}}
    assert read_note("0a stamped", Shape.bars(DAY)) == {"0a": {"days": "1"}}
    habits = {"0a": {"tz": "-05:00", "nights": ""}, "0b": {"stamped": "start"}}
    assert read_note(write_note(habits), TICKS) == habits


def test_hours_stamped_with_their_last_trade_are_asked_about_once(loft):
    def day(number):
        ends = every(60, utc(2024, 1, number, 9, 59, 59), 8)
        return bars([*ends, utc(2024, 1, number, 17, 49, 42)], "end")

    with pytest.raises(InputError) as asked:
        loft.write_bars(day(2), symbol="A")
    assert choices(asked)[-1] == {"interval": "1h"}
    loft.write_bars(day(2), symbol="A", interval="1h")
    loft.write_bars(day(3), symbol="A")
    loft.write_bars(day(4).head(1), symbol="A")
    starts = [at for number in (2, 3, 4) for at in every(60, utc(2024, 1, number, 9), 9)]
    assert loft.bars(interval="1h")["time"].to_list() == starts[:19]


def test_rows_that_were_read_from_the_store_are_not_moved_again(loft):
    ends = bars(every(1, utc(2024, 1, 2, 10, 1), 9)).insert_column(1, pl.lit("A").alias("symbol"))
    loft.write_bars(ends, stamped="end", calendar="24/7")
    back = loft.bars(interval="1m").select(ends.columns)
    with pytest.raises(InputError) as asked:
        loft.write_bars(back)
    loft.write_bars(back, **choices(asked)[0])
    assert loft.bars(interval="1m")["time"].to_list() == every(1, utc(2024, 1, 2, 10), 9)


def test_a_late_open_is_asked_once_but_a_week_of_them_again(loft):
    def late(*days):
        return bars([at for day in days for at in every(5, utc(2024, 2, day, 14, 35), 78)])

    loft.write_bars(late(1), symbol="A", calendar="XNYS", stamped="start")
    loft.write_bars(late(2), symbol="A")
    assert loft.bars("A", "2024-02-02", interval="5m")["time"][0] == utc(2024, 2, 2, 14, 35)
    with pytest.raises(InputError, match="ends of bars"):
        loft.write_bars(late(5, 6, 7, 8, 9), symbol="A")


@pytest.mark.parametrize("option", [{"stamped": "end"}, {"tz": "UTC"}])
def test_a_new_symbols_fragment_is_asked_about_if_its_header_needed_moving(loft, option):
    fragment = bars(every(5, datetime(2024, 3, 4, 15), 9))
    loft.write_bars(fragment, symbol="A", calendar="XNYS", **option)
    with pytest.raises(InputError) as asked:
        loft.write_bars(fragment, symbol="B", calendar="XNYS")
    assert choices(asked)[0] == option


def test_a_day_stamped_on_its_eve_does_not_move_later_midnights(loft):
    eves = [utc(2024, 6, day, 15) for day in range(2, 7)]
    loft.write_bars(bars(eves), symbol="A", calendar="XTKS")
    midnight = bars([utc(2024, 6, 9, 15)]).with_columns(
        pl.col("time").dt.convert_time_zone("Asia/Tokyo")
    )
    loft.write_bars(midnight, symbol="A")
    assert loft.bars()["time"].dt.day().to_list() == [3, 4, 5, 6, 7, 10]


def test_the_same_rows_under_another_header_make_no_version(loft):
    times = every(1, datetime(2024, 1, 2, 10), 9)
    loft.write_bars(bars(times), symbol="A", tz="UTC")
    assert loft.write_bars(bars(times, "datetime"), symbol="A", tz="UTC").version is None
    assert loft.write_bars(bars(times), symbol="A", replace=True).version is None


def test_one_row_of_a_weekly_file_does_not_overwrite_mondays_bar(loft, write):
    loft.import_files(write("date,close\n2024-03-04,1\n2024-03-05,2\n", "KO_daily.csv"))
    with pytest.raises(ImportFailedError) as asked:
        loft.import_files(week := write("date,close\n2024-03-04,5\n", "KO_weekly.csv"))
    loft.import_files(week, **choices(asked)[1])
    loft.import_files(write("date,close\n2024-03-11,6\n", "KO_weekly.csv"))
    assert loft.bars()["close"].to_list() == [1, 2]
    assert loft.bars(interval="1w")["close"].to_list() == [5, 6]


def test_a_name_gives_the_interval_of_a_thin_file_but_a_tenor_does_not(read):
    read("time,close\n2024-03-14T14:47Z,1\n2024-03-14T16:02Z,1\n", "KO_1min.csv")
    assert str(read.feed.shape.interval) == "1m"
    read("date,close\n2024-03-04,1\n", "EURIBOR_1w.csv")
    assert read.feed.shape.interval == DAY


def test_one_file_settles_the_order_of_dates_for_its_symbols_others(loft, write):
    doubtful = "Date,Close\n03/12/2024,1\n"
    proof = write("Date,Close\n03/13/2024,1\n", "KO_part2.csv")
    loft.import_files(write(doubtful, "KO_part1.csv"), proof)
    assert loft.bars("KO")["time"].to_list() == [date(2024, 3, 12), date(2024, 3, 13)]
    with pytest.raises(ImportFailedError, match=r"SAP.*day or the month"):
        loft.import_files(write(doubtful, "SAP.csv"), proof)
