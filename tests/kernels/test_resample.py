from datetime import date

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tests.read.frames import daily, day, instants, ns, ohlcv, random_ticks, stamps
from tickloft.kernels.grid import period_grid, session_grid
from tickloft.kernels.resample import bar_ends, divides, resample
from tickloft.kernels.runs import Runs
from tickloft.kernels.tick_bars import join_day_parts, tick_bars
from tickloft.market.calendars import get_calendar
from tickloft.market.intervals import DAY, Interval

parse = Interval.parse
# Clock changes, half days, breaks, overnight sessions and opens off the hour.
WEEKS = [
    ("XNYS", "2024-03-07"),
    ("XNYS", "2024-11-27"),
    ("XNYS", "1969-12-29"),
    ("XHKG", "2024-12-22"),
    ("CMES", "2024-11-01"),
    ("XBOM", "2024-06-03"),
    ("FX", "2024-03-07"),
    ("24/7", "2024-02-27"),
]
PAIRS = [
    (finer, coarser)
    for finer in map(parse, ["1s", "1m", "7m", "15m", "1h", "2h"])
    for coarser in map(parse, ["5m", "14m", "1h", "4h", "1d"])
    if divides(finer, coarser)
]


@settings(max_examples=200)
@given(st.sampled_from(WEEKS), st.sampled_from(PAIRS), st.booleans(), st.integers(0, 999))
def test_bars_through_a_finer_interval_equal_bars_built_directly(week, pair, regular, seed):
    calendar, first, (finer, coarser) = get_calendar(week[0]), day(week[1]), pair
    trades = random_ticks(calendar, first, seed)
    grid = session_grid(calendar, first, first + 4, coarser, regular=regular)
    direct = tick_bars(Runs.of(trades), grid, coarser, None)
    fine_grid = session_grid(calendar, first, first + 4, finer, regular=False)
    through, astride = resample(
        Runs.of(tick_bars(Runs.of(trades), fine_grid, finer, None)), finer, grid, coarser
    )
    assert not len(astride)
    assert_frame_equal(through, join_day_parts([direct]) if coarser == DAY else direct)
    if not regular:
        assert through["volume"].sum() == trades["size"].sum()


def hourly(*clocks):
    times = instants([f"2024-06-03 {clock}" for clock in clocks], "America/New_York", "us")
    return daily(range(len(clocks))).with_columns(times)


@pytest.mark.parametrize(
    ("clocks", "interval", "regular", "astride"),
    [
        (("08:30", "09:30", "15:30"), "1d", True, []),
        (("09:00", "10:00", "15:00"), "1d", True, [0]),
        (("09:00", "10:00", "15:00"), "1d", False, []),
        (("09:00", "09:30", "15:30", "16:00"), "1d", True, []),
        (("10:00", "11:00", "12:00"), "2h", False, [1]),
    ],
)
def test_bars_that_span_a_boundary_are_found(clocks, interval, regular, astride):
    today = day("2024-06-03")
    grid = session_grid(get_calendar("XNYS"), today, today, parse(interval), regular=regular)
    assert (
        resample(Runs.of(hourly(*clocks)), parse("1h"), grid, parse(interval))[1].tolist()
        == astride
    )


def test_weeks_and_months_take_their_first_calendar_day():
    bars = daily([1, 2, None, 4], first="1969-10-30")
    for interval, second in (("1w", date(1969, 11, 3)), ("1mo", date(1969, 11, 1))):
        grid = period_grid(day("1969-10-30"), day("1969-11-04"), parse(interval), None)
        folded, _ = resample(Runs.of(bars), DAY, grid, parse(interval))
        assert ohlcv(folded) == [(1, 2, 1, 2, 2000), (4, 4, 4, 4, 2000)]
        assert folded["time"][1] == second


def test_bars_end_at_the_close():
    nyse = get_calendar("XNYS")
    ends = bar_ends(hourly("09:00", "09:30", "15:30")["time"], parse("1h"), nyse)
    assert stamps(pl.DataFrame({"time": ends})) == ["14:00", "14:30", "20:00"]
    for stamp, interval, calendar, end in [
        (date(2024, 11, 29), "1d", nyse, "2024-11-29 18:00"),
        (date(2024, 11, 28), "1d", nyse, "2024-11-29 05:00"),
        (date(2024, 3, 25), "1w", nyse, "2024-03-28 20:00"),
        (date(2024, 2, 1), "1mo", None, "2024-03-01 00:00"),
        (date(2060, 1, 5), "1d", get_calendar("XHKG"), "2060-01-05 16:00"),
    ]:
        assert bar_ends(pl.Series([stamp]), parse(interval), calendar).to_physical()[0] == ns(end)
