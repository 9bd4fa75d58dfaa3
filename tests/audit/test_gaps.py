from datetime import timedelta

import exchange_calendars
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.curate.made import at, cover, day, gaps, weekdays, write, write_minutes, write_ticks
from tickloft.kernels.stretches import Stretches


def write_days(loft, symbol, days, **options):
    write(loft, symbol, {f"2025-01-{n:02}": 10 + n / 10 for n in days}, **options)


def test_a_closure_and_a_late_listing_are_no_gaps(loft):
    write_days(loft, "AAA", [7, 8, 13], calendar="XNYS")
    write_days(loft, "NEW", [10, 13], calendar="XNYS")
    hole = ("AAA", day("2025-01-10"), day("2025-01-10"))
    assert loft.gaps().columns == ["symbol", "start", "end", "reason"]
    assert loft.gaps().rows() == [(*hole, "not fetched")]
    assert loft.gaps(None, "2025-01-01", "2025-01-31").rows() == [(*hole, "not fetched")]
    assert gaps(loft, "NEW") == gaps(loft, None, "2025-01-11") == []
    assert gaps(loft, "AAA", "2025-01-10", "2025-01-10") == [("AAA", "01-10", "01-10")]
    cover(loft, [("AAA", "bars_1d", "2024-12-01", "2025-01-20", "fetched")])
    assert loft.gaps().rows() == [(*hole, "no trades")]
    assert loft.check().ok
    assert len(loft.bars("AAA")) == 3


def test_a_gap_is_cut_where_its_reason_changes(loft):
    write_days(loft, "A", [6, 17], calendar="XNYS")
    loft.write_instruments([{"symbol": "NEVER", "calendar": "XNYS"}])
    spans = [
        ("A", "01-01", "01-03", "outside the plan"),
        ("A", "01-06", "01-07", "fetched"),
        ("A", "01-08", "01-12", "failed"),
        ("A", "01-15", "01-20", "provisional"),
        ("NEVER", "01-06", "01-07", "failed"),
    ]
    cover(loft, [(key, "bars_1d", f"2025-{a}", f"2025-{b}", state) for key, a, b, state in spans])
    assert [(*gap, why) for gap, why in zip(gaps(loft), loft.gaps()["reason"], strict=True)] == [
        ("A", "01-02", "01-03", "outside the plan"),
        ("A", "01-07", "01-07", "no trades"),
        ("A", "01-08", "01-10", "failed"),
        ("A", "01-13", "01-16", "not fetched"),
        ("NEVER", "01-06", "01-07", "failed"),
    ]


def test_the_listing_span_extends_a_series(loft):
    write_days(loft, "ALL", [2, 3, 6, 7, 8, 10, 13], calendar="XNYS")
    write_days(loft, "A", [7, 8], calendar="XNYS")
    assert gaps(loft) == []
    assert gaps(loft, end="2025-01-31") == [("A", "01-10", "01-13")]
    loft.write_instruments([{"symbol": "A", "listed": "2025-01-03", "delisted": "2025-01-10"}])
    assert (
        gaps(loft)
        == gaps(loft, "A", "2024", "2025")
        == [("A", "01-03", "01-06"), ("A", "01-10", "01-10")]
    )
    loft.write_instruments([{"symbol": "ALL", "listed": "1980-01-02"}])
    assert gaps(loft, "ALL") == []
    assert gaps(loft, "ALL", "2024-12-30") == [("ALL", "12-30", "12-31")]
    assert loft.gaps("ALL", end="2099-01-01")["end"].item().year < 2099


def test_a_half_day_expects_210_minutes(loft):
    write_minutes(loft, "A", "2024-11-27 14:30", 390, calendar="XNYS")
    write_minutes(loft, "A", "2024-12-02 14:30", 390)
    assert gaps(loft, interval="1m") == [("A", "11-29 14:30", "11-29 17:59")]
    assert loft.check().frame["bars"].to_list() == [210]
    assert gaps(loft) == [("A", "11-29", "11-29")]
    write_minutes(loft, "A", "2024-11-29 14:30", 210, without=[5, *range(60, 71)])
    assert gaps(loft, interval="1m") == [
        ("A", "11-29 14:35", "11-29 14:35"),
        ("A", "11-29 15:30", "11-29 15:40"),
    ]
    assert gaps(loft, interval="5m") == [("A", "11-29 15:30", "11-29 15:35")]
    write_minutes(loft, "A", "2024-11-29 14:30", 210)
    assert gaps(loft, interval="1m") == gaps(loft) == []


def test_lunch_is_no_gap(loft):
    write_minutes(loft, "A", "2024-06-03 01:30", 150, calendar="XHKG")
    write_minutes(loft, "A", "2024-06-03 05:00", 179)
    assert gaps(loft, interval="1m") == []
    assert gaps(loft, "A", "2024-06-03", "2024-06-03", interval="1m") == [
        ("A", "06-03 07:59", "06-03 07:59")
    ]


def test_quiet_minutes_between_ticks_are_no_gap_but_a_missing_session_is(loft):
    times = ["11-26 15:00", "11-29 14:30", "11-29 17:59:30", "11-29 19:00", "12-02 20:00"]
    write_ticks(loft, "A", [(f"2024-{time}", 50, 1) for time in times], calendar="XNYS")
    assert gaps(loft, interval="1m") == [("A", "11-27 14:30", "11-27 20:59")]
    assert gaps(loft, interval="1h") == [("A", "11-27 14:30", "11-27 20:30")]
    assert gaps(loft, interval="1s") == [("A", "11-27 14:30", "11-27 20:59")]
    assert gaps(loft) == gaps(loft, interval="ticks") == [("A", "11-27", "11-27")]


def test_bars_on_the_clock_hour_cover_a_session_that_opens_at_half_past(loft):
    write_minutes(loft, "A", "2024-06-03 13:00", 7, step=60, calendar="XNYS")
    write_minutes(loft, "A", "2024-06-04 13:00", 7, step=60, without=[3])
    assert gaps(loft, interval="1h") == [("A", "06-04 16:00", "06-04 16:00")]


def test_weeks(loft):
    mondays = {f"2025-01-{n:02}": 10 for n in (6, 13, 27)}
    write(loft, "W", mondays, interval="1w", calendar="XNYS")
    write_days(loft, "D", [8, 14, 31], calendar="XNYS")
    assert gaps(loft, interval="1w") == [("D", "01-20", "01-20"), ("W", "01-20", "01-20")]


@pytest.mark.parametrize("name", ["XNYS", "XHKG", "XASX", "CMES"])
def test_missing_minutes_match_the_exchange_calendar(loft, name):
    calendar = exchange_calendars.get_calendar(
        name, start="2024-03-01", end="2024-04-12", side="left"
    )
    minutes = pl.Series("time", calendar.minutes).dt.cast_time_unit("us")
    lost = (
        np.convolve(np.random.default_rng(1).random(len(minutes)) < 0.002, np.ones(90), "same") > 0
    )
    lost[[0, -1]] = False
    rows = minutes.filter(~lost).to_frame().with_columns(close=1.0, symbol=pl.lit("A"))
    for part in (rows.gather_every(2), rows.gather_every(2, 1)):
        loft.write_bars(part, interval="1m", calendar=name)
    edges = np.flatnonzero(np.diff(lost))
    found = loft.gaps(interval="1m")
    assert found["start"].to_list() == minutes[edges[::2] + 1].to_list()
    assert found["end"].to_list() == minutes[edges[1::2]].to_list()


def test_without_a_calendar_the_other_series_tell_holidays_from_gaps(loft):
    for symbol, days in (("A", [7, 8, 13]), ("B", [7, 8, 10, 13]), ("C", [8, 10, 13])):
        write_days(loft, symbol, days)
    write_days(loft, "COIN", [4, 5, 6, 7, 8, 9, 10, 12, 13])
    assert gaps(loft) == [("A", "01-10", "01-10"), ("COIN", "01-11", "01-11")]
    assert gaps(loft, "A") == [("A", "01-10", "01-10")]


def test_a_lone_series_without_a_calendar_shows_only_long_gaps(loft):
    days = weekdays("2024-06-03", 40)
    write(loft, "A", dict.fromkeys([*days[:7], *days[8:20], *days[30:]], 1))
    assert gaps(loft) == [("A", "07-01", "07-12")]


def test_minutes_without_a_calendar(loft):
    write_minutes(loft, "COIN", "2024-06-01 23:00", 120, without=[60])
    for symbol, days in (("A", [3, 4, 5]), ("B", [3, 5])):
        for n in days:
            write_minutes(loft, symbol, f"2024-06-0{n} 13:30", 30, without=[7])
    assert gaps(loft, ["COIN", "A", "B"], interval="1m") == [
        ("B", "06-04 00:00", "06-04 23:59"),
        ("COIN", "06-02 00:00", "06-02 00:00"),
    ]


def test_days_outside_a_calendars_years_and_before_1970(loft):
    write(loft, "A", dict.fromkeys(["1850-01-02", "1850-03-01"], 1), calendar="XHKG")
    write(loft, "B", dict.fromkeys(["1965-03-01", "1965-03-03"], 1), calendar="XNYS")
    first = at("1965-03-01 00:00")
    write(
        loft, "C", {first + timedelta(minutes=n): 1 for n in (0, 2)}, interval="1m", calendar="24/7"
    )
    assert gaps(loft) == [("B", "03-02", "03-02")]
    assert gaps(loft, interval="1m") == [("C", "03-01 00:01", "03-01 00:01")]


SPANS = st.lists(st.tuples(st.integers(-20, 20), st.integers(-20, 20)), max_size=6)


@given(SPANS, SPANS)
def test_stretches_behave_as_sets(ours, theirs):
    def members(spans):
        return {n for start, stop in spans for n in range(start, stop)}

    a, b = (Stretches.of(*np.array(spans, np.int64).reshape(-1, 2).T) for spans in (ours, theirs))
    for result, expected in (
        (a.within(b), members(ours) & members(theirs)),
        (a.without(b), members(ours) - members(theirs)),
        (Stretches.union([a, b]), members(ours) | members(theirs)),
    ):
        assert members(zip(*result, strict=True)) == expected
        assert (np.diff(np.column_stack(result).ravel()) > 0).all()


def test_without_a_calendar_one_markets_holidays_are_not_anothers_gaps(loft):
    for name in ("XNYS", "XLON", "XTKS"):
        days = exchange_calendars.get_calendar(name, "2023-01-01", "2023-12-31").sessions.date
        write(loft, name, dict.fromkeys(days, 1))
        write(loft, f"{name}-2", dict.fromkeys(days[days != day("2023-06-07")], 1))
    assert gaps(loft) == [(f"{name}-2", "06-07", "06-07") for name in ("XLON", "XNYS", "XTKS")]


def test_an_evening_that_runs_into_a_holiday_makes_it_no_trading_day(loft):
    for symbol, minutes in (("A", 130), ("B", 130), ("C", 120)):
        for first in ("11-26 22:00", "11-27 22:00", "11-29 15:00"):
            write_minutes(loft, symbol, f"2024-{first}", minutes)
    assert gaps(loft, interval="1m") == []


def test_a_symbol_without_a_calendar_that_never_came(loft):
    loft.write_instruments([{"symbol": "A"}])
    cover(loft, [("A", "bars_1d", "2025-01-06", "2025-01-07", "failed")])
    assert gaps(loft) == [("A", "01-06", "01-07")]
