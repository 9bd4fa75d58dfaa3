"""Bars that a read derives from finer ones or from ticks."""

from datetime import date, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.builders import june
from tests.read.frames import daily, day, instants, ohlcv, random_ticks, stamps, ticks
from tests.research.markets import daily_market, store_market
from tickloft.errors import UsageError
from tickloft.market.calendars import get_calendar

NEW_YORK, HONG_KONG = "America/New_York", "Asia/Hong_Kong"


def intraday(times, closes, zone=NEW_YORK, symbol="AAA"):
    return daily(closes, symbol=symbol).with_columns(instants(times, zone, "us"))


@pytest.mark.parametrize("start", [None, "2024-01-01", "2024-03-08", "2024-03-08T14:17:00Z"])
def test_bins_follow_the_open_across_a_clock_change(loft, start):
    trades = ticks(
        "2024-03-08 14:00 99 5; 14:30 100 10;"
        "2024-03-11 13:30 101 20; 15:29:59 102 30; 15:30 103 40; 20:30 104 50"
    )
    loft.write_ticks(trades, calendar="XNYS")
    bars = loft.bars("AAA", start, interval="2h", hours="regular")
    assert stamps(bars, form="%d %H:%M") == ["08 14:30", "11 13:30", "11 15:30"]
    assert ohlcv(bars) == [(100,) * 4 + (10,), (101, 102, 101, 102, 50), (103,) * 4 + (40,)]
    assert stamps(loft.bars(interval="2h")) == ["12:30", "14:30", "13:30", "15:30", "20:00"]


def test_bounds_choose_whole_bars_by_their_stamps(loft):
    loft.write_ticks(
        ticks("2024-06-03 13:31 1 1; 14:29 2 2; 14:30 3 4; 15:29 4 8"), calendar="XNYS"
    )
    assert ohlcv(loft.bars("AAA", "2024-06-03T13:31Z", interval="1h")) == [(3, 4, 3, 4, 12)]
    assert ohlcv(loft.bars("AAA", end="2024-06-03T13:30Z", interval="1h")) == [(1, 2, 1, 2, 3)]


def test_half_day_ends_early(loft):
    trades = ticks("2024-11-29 14:30 50 100; 17:59:30 51 200; 19:00 55 300")
    loft.write_ticks(trades, calendar="XNYS")
    assert ohlcv(loft.bars()) == [(50, 51, 50, 51, 300)]
    assert ohlcv(loft.bars(hours="all")) == [(50, 55, 50, 55, 600)]
    assert stamps(loft.bars(interval="1m", hours="regular")) == ["14:30", "17:59"]


def test_bins_restart_after_lunch(loft):
    trades = ticks(
        "2024-06-03 09:30 50 100; 11:45:10 51 200; 13:45:20 53 300; 15:59 52 400", HONG_KONG
    )
    loft.write_ticks(trades, calendar="XHKG")
    bars = loft.bars(interval="1h")
    assert stamps(bars, HONG_KONG) == ["09:30", "11:30", "13:00", "15:00"]
    assert bars["volume"].to_list() == [100, 200, 300, 400]
    assert ohlcv(loft.bars()) == [(50, 53, 50, 52, 1000)]


def test_overnight_session_is_one_day(loft):
    trades = ticks("2024-06-30 17:00 1 1; 2024-07-01 09:00 2 2; 17:00 3 4", "America/Chicago")
    loft.write_ticks(trades, calendar="CMES")
    assert loft.bars().select("time", "volume").rows() == [
        (date(2024, 7, 1), 3),
        (date(2024, 7, 2), 4),
    ]
    bars = loft.bars("AAA", "2024-07-01", "2024-07-01", interval="4h")
    assert stamps(bars, "America/Chicago") == ["17:00", "09:00"]


def test_closing_auction_closes_the_day(loft):
    trades = ticks(
        "2024-06-03 09:30:00.1 20.00 500 1; 15:59:59.9 20.10 100 1; 16:00:00.35 20.15 9000 35;"
        "16:00:05 20.40 50 24",
        NEW_YORK,
    )
    loft.write_ticks(trades, calendar="XNYS", conditions="finnhub-us")
    assert ohlcv(loft.bars()) == ohlcv(loft.bars(interval="1w")) == [(20, 20.15, 20, 20.15, 9600)]


@pytest.mark.parametrize("by_ticks", [False, True])
def test_closing_auction_counts_when_the_calendar_comes_later(loft, by_ticks):
    text = "09:30:00 20 500 1; 16:00:00.35 20.15 9000 35; 16:00:05 20.40 50 24"
    loft.write_ticks(ticks(f"2024-06-03 {text}", NEW_YORK), conditions="finnhub-us")
    if by_ticks:
        loft.write_ticks(ticks(f"2024-06-04 {text}", NEW_YORK), calendar="XNYS")
    else:
        loft.write_instruments(pl.DataFrame({"symbol": ["AAA"], "calendar": ["XNYS"]}))
    assert ohlcv(loft.bars()) == [(20, 20.15, 20, 20.15, 9500)] * (1 + by_ticks)
    assert loft.bars(interval="1w")["close"].to_list() == [20.15]
    assert_frame_equal(pl.concat(loft.replay()), loft.bars())


@pytest.mark.parametrize("interval", ["30s", "1m", "5m", "1d"])
def test_off_market_prints_add_only_volume(loft, interval):
    trades = ticks(
        "2024-06-03 14:00:01 100 100; 14:00:02 104 1000 3; 14:00:03 100.1 200; 14:00:04 99 5 1_12"
    )
    loft.write_ticks(trades, calendar="XNYS", conditions="finnhub-us")
    assert ohlcv(loft.bars(interval=interval)) == [(100, 100.1, 100, 100.1, 1305)]


def test_each_session_comes_from_the_coarsest_series_that_has_it(loft):
    loft.write_bars(daily([10], "2024-06-04", note="vendor"), calendar="XNYS")
    loft.write_bars(intraday(["2024-06-03 10:00", "2024-06-04 10:00"], [20, 21]), interval="5m")
    loft.write_bars(
        intraday([f"2024-06-0{n} 10:00" for n in (3, 4, 5)], [30, 31, 32]), interval="1m"
    )
    assert loft.bars().select("close", "note").rows() == [(20, None), (10, "vendor"), (32, None)]
    assert loft.bars(interval="5m")["close"].to_list() == [20, 21, 32]
    assert loft.bars(interval="2m")["close"].to_list() == [30, 31, 32]
    assert ohlcv(loft.bars(interval="1w")) == [(20, 32, 10, 32, 3000)]


def test_ticks_from_before_the_calendar_was_known_give_days(loft):
    loft.write_ticks(ticks("2024-06-03 14:00 1 1"))
    loft.write_ticks(ticks("2024-06-04 14:00 2 1"), calendar="XNYS")
    loft.write_ticks(ticks("2024-06-05 14:00 3 1"))
    assert loft.bars()["close"].to_list() == [1, 2, 3]


def test_supplied_minutes_give_days_beside_those_of_ticks(loft):
    loft.write_ticks(ticks("2024-06-04 14:00 2 1"), calendar="XNYS")
    loft.write_bars(intraday(["2024-06-03 10:00"], [1]), interval="1m")
    assert loft.bars()["close"].to_list() == [1, 2]


def test_series_on_another_basis_fills_no_hole(loft):
    loft.write_bars(daily([25], "2024-06-04"), calendar="XNYS", basis="splits")
    loft.write_bars(intraday(["2024-06-03 10:00"], [100]), interval="1m")
    assert loft.bars()["close"].to_list() == [25]


def test_bars_that_do_not_line_up_are_refused_until_finer_ones_come(loft):
    loft.write_bars(
        intraday(["2024-06-03 09:00", "2024-06-03 10:00"], [1, 2]), interval="1h", calendar="XNYS"
    )
    assert len(loft.bars(interval="1h")) == 2
    for asked in ({"interval": "1d"}, {"interval": "90m"}, {"interval": "1h", "hours": "regular"}):
        with pytest.raises(UsageError, match="AAA's 1h bars of 2024-06-03 do not line up"):
            loft.bars(**asked)
    assert loft.bars("AAA", "2024-06-04").is_empty()
    loft.write_bars(intraday(["2024-06-03 09:45"], [3]), interval="1m")
    assert ohlcv(loft.bars()) == [(3, 3, 3, 3, 1000)]


def test_without_a_calendar_only_the_clock_can_be_followed(loft):
    loft.write_ticks(ticks("2024-06-03 13:31 1 1; 14:29 2 2"))
    assert stamps(loft.bars(interval="1h")) == ["13:00", "14:00"]
    for asked in (
        {"interval": "2h"},
        {},
        {"interval": "1w"},
        {"interval": "1m", "hours": "regular"},
    ):
        with pytest.raises(UsageError, match="AAA has no calendar"):
            loft.bars(**asked)
    loft.write_bars(daily([5]))
    assert loft.bars()["close"].to_list() == loft.bars(interval="1mo")["close"].to_list() == [5]


def test_outside_the_calendars_years_only_deriving_fails(loft):
    loft.write_ticks(ticks("2024-06-03 02:00 1 1; 2055-06-03 02:00 2 1"), calendar="XHKG")
    assert len(loft.bars(interval="1m")) == 2
    for interval in ("5m", "1d"):
        assert len(loft.bars(end="2024-12-31", interval=interval)) == 1
        with pytest.raises(UsageError, match=r"XHKG.*2049-12-31.*2055-06-03"):
            loft.bars(interval=interval)


def test_weeks_and_months_are_whole_and_stored_ones_come_first(loft):
    loft.write_bars(daily(range(1, 11), "2024-05-28"))
    assert loft.bars(interval="1mo").select("time", "open", "close").rows() == [
        (date(2024, 5, 1), 1, 4),
        (date(2024, 6, 1), 5, 10),
    ]
    assert ohlcv(loft.bars("AAA", "2024-05-29", "2024-06-04", interval="1w")) == [
        (5, 9, 5, 9, 5000)
    ]
    loft.write_bars(daily([50], "2024-06-03"), interval="1w")
    assert loft.bars(interval="1w")["close"].to_list() == [4, 50, 10]
    assert loft.bars(interval="1mo")["close"].to_list() == [4, 10]
    assert loft.bars(interval="2w")["volume"].sum() == 6000


def test_bad_choices_name_the_good_ones(loft):
    loft.write_bars(daily([1]))
    with pytest.raises(UsageError, match="'none', 'splits', 'all'"):
        loft.bars(adjust=True)
    with pytest.raises(UsageError, match="'regular', 'all'"):
        loft.replay(hours="extended")


@pytest.fixture(scope="module")
def markets(tmp_path_factory):
    """Three calendars, written in slices of time that end in mid-session, with actions."""
    import tickloft
    from tickloft.store import transaction
    from tickloft.store.cache import segments

    loft = tickloft.open(tmp_path_factory.mktemp("markets") / "loft")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transaction, "merge_small_files", lambda table: table)
        patch.setattr(segments, "SEGMENT_ROWS", 150)
        for seed, name in enumerate(("XNYS", "XHKG", "CMES")):
            trades = random_ticks(get_calendar(name), day("2024-03-07"), seed)
            trades = trades.with_columns(pl.col("symbol") + name, pl.col("price").abs() + 50)
            for part in trades.sort("time", maintain_order=True).iter_slices(210):
                loft.write_ticks(part, calendar=name)
            action = {"ex_date": date(2024, 3, 8), "split": 1.1, "dividend": 1.0}
            loft.write_actions(pl.DataFrame({"symbol": f"A{name}", **action}))
        yield loft


@pytest.mark.parametrize("adjust", ["none", "all"])
@pytest.mark.parametrize("hours", ["regular", "all"])
@pytest.mark.parametrize("interval", ["30s", "1m", "7m", "4h", "1d", "1w"])
def test_rows_do_not_depend_on_batches_start_or_company(markets, interval, hours, adjust):
    asked = {"interval": interval, "hours": hours, "adjust": adjust}
    whole = markets.bars(**asked)
    assert whole["symbol"].n_unique() == 6
    assert whole.equals(whole.unique(["time", "symbol"]).sort("time", "symbol"))
    batches = list(markets.replay(**asked))
    assert_frame_equal(pl.concat(batches), whole, check_exact=True)
    assert sum(batch["time"].n_unique() for batch in batches) == whole["time"].n_unique()
    assert len(batches) > 1 or interval in ("1m", "1d", "1w")

    start = whole["time"][len(whole) // 2]
    start += timedelta(seconds=1) if interval[-1] in "smh" else timedelta()
    alone = markets.bars("AXHKG", start, **asked)
    expected = whole.filter(pl.col("symbol") == "AXHKG", pl.col("time") >= start)
    assert_frame_equal(alone, expected, check_exact=True)


def test_hours_from_segments_equal_a_plain_aggregation(markets):
    trades = markets.ticks(["ACMES", "BCMES"]).filter(pl.col("time").dt.date() == date(2024, 3, 7))
    expected = trades.group_by(
        pl.col("time").dt.truncate("1h").dt.cast_time_unit("us"), "symbol"
    ).agg(
        open=pl.first("price"),
        high=pl.max("price"),
        low=pl.min("price"),
        close=pl.last("price"),
        volume=pl.sum("size"),
    )
    bars = markets.bars(["ACMES", "BCMES"], "2024-03-07T00:00Z", "2024-03-07T23:59Z", interval="1h")
    assert_frame_equal(bars.select(expected.columns), expected.sort("time", "symbol"))


def test_weeks_give_no_months(loft):
    loft.write_bars(daily([1]), interval="1w")
    with pytest.raises(UsageError, match="1w bars do not line up with 1mo"):
        loft.bars(interval="1mo")
    assert loft.bars(interval="1d").is_empty()


@pytest.mark.parametrize("adjust", ["none", "all"])
@pytest.mark.parametrize("interval", ["1w", "1mo"])
def test_periods_are_whole_where_a_cached_stretch_ends(loft, small_files, interval, adjust):
    bars, actions = daily_market(days=2500)
    lacking = pl.int_range(pl.len()) % 7 == 0
    store_market(loft, bars.with_columns(pl.when(~lacking).then(pl.col("open", "volume"))), actions)
    volume = pl.col("volume")
    for symbols in (None, "AAA", ["BBB", "DDD"]) * 2:
        expected = (
            loft.bars(symbols, adjust=adjust)
            .group_by(pl.col("time").dt.truncate(interval), "symbol")
            .agg(
                pl.col("open").drop_nulls().first(),
                pl.max("high"),
                pl.min("low"),
                pl.last("close"),
                pl.when(volume.count() > 0).then(volume.sum()),
            )
            .sort("time", "symbol")
        )
        found = loft.bars(symbols, interval=interval, adjust=adjust)
        assert_frame_equal(found.drop("unfinished", strict=False), expected, rel_tol=1e-12)
        assert_frame_equal(pl.concat(loft.replay(symbols, interval=interval, adjust=adjust)), found)


@pytest.mark.parametrize("interval", ["5m", "1h", "1d"])
def test_a_late_minute_counts_in_the_bar_where_it_ends(loft, small_files, interval):
    minutes = pl.DataFrame({"n": range(3 * 1440)}).select(
        time=pl.datetime(2024, 6, 3, time_zone="UTC")
        + pl.duration(minutes="n", seconds=14 * (pl.col("n") // 700 % 2 == 0)),
        close=pl.col("n") + 1.0,
        volume=1.0,
    )
    loft.write_bars(minutes, symbol="AAA", interval="1m", calendar="24/7")
    last_moment = pl.col("time") + timedelta(seconds=59)
    expected = minutes.group_by(last_moment.dt.truncate(interval), maintain_order=True).agg(
        pl.last("close"), pl.sum("volume")
    )
    found = loft.bars(interval=interval, columns=["close", "volume"])
    assert_frame_equal(found.drop("symbol"), expected.cast({"time": found["time"].dtype}))
    assert_frame_equal(pl.concat(loft.replay(interval=interval, columns=found.columns[2:])), found)
    days = [loft.bars(None, day, day, interval=interval) for day in map(june, (3, 4, 5, 6))]
    assert_frame_equal(pl.concat(days).select(found.columns), found)
