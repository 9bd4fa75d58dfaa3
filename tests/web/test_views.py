"""The verbs behind the page: chart, latest, search, coverage and activity."""

import json
import time
from contextvars import copy_context
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tickloft
from tests.builders import daily, june
from tickloft.errors import UsageError
from tickloft.live.demo import invented_trades
from tickloft.market.calendars import get_calendar
from tickloft.market.days import day_number
from tickloft.market.intervals import MINUTE_NS
from tickloft.store.backends.folder import Folder
from tickloft.store.notes import activity
from tickloft.views.pacing import may_lag

OHLCV = ["time", "open", "high", "low", "close", "volume"]


def minutes(first, last, symbol="AAA"):
    calendar = get_calendar("XNYS")
    held = calendar.sessions(day_number(first), day_number(last))
    hours = zip(calendar.opens[held] // 1000, calendar.closes[held] // 1000, strict=True)
    times = np.concatenate([np.arange(opens, closes, 60 * 10**6) for opens, closes in hours])
    random = np.random.default_rng(1)
    close = 100 + random.normal(0, 0.02, len(times)).cumsum()
    spikes = random.pareto(3, (2, len(times)))
    values = {"open": close, "high": close + spikes[0], "low": close - spikes[1], "close": close}
    stamps = pl.Series(times).cast(pl.Datetime("us", "UTC"))
    return pl.DataFrame({"time": stamps, "symbol": symbol, **values, "volume": 1.0})


def in_view(chart):
    edges = chart.times[chart.first], chart.times[chart.stop - 1]
    return chart.bars.filter(pl.col("time").to_physical().is_between(*edges))


@pytest.fixture(scope="module")
def years(tmp_path_factory):
    loft = tickloft.open(tmp_path_factory.mktemp("years") / "loft")
    bars = minutes(date(2022, 1, 1), date(2023, 12, 31))
    loft.write_bars(bars, calendar="XNYS")
    loft.write_bars(bars.with_columns(symbol=pl.lit("BARE")))
    return loft, bars


@settings(max_examples=60)
@given(
    st.sampled_from(["AAA", "BARE"]),
    st.integers(0, 720 * 1440),
    st.floats(2, 14).map(lambda power: int(np.exp(power))),
    st.sampled_from([20, 100, 500]),
)
def test_any_zoom_fits_and_keeps_the_true_highs_and_lows(years, symbol, offset, length, points):
    loft, bars = years
    start = datetime(2022, 1, 3, tzinfo=UTC) + timedelta(minutes=offset)
    end = start + timedelta(minutes=length)
    chart = loft.chart(symbol, start, end, points=points)
    assert 0 < chart.in_view <= points
    seen, asked = in_view(chart), bars.filter(pl.col("time").is_between(start, end))
    # Each minute has a volume of one, which tells exactly which minutes a bar must hold.
    at = bars["time"].search_sorted(seen["time"].cast(bars.schema["time"])[:1]).item()
    held = bars.slice(at, int(seen["volume"].sum()))
    assert asked["time"].is_in(held["time"].implode()).all()
    owner = pl.Series(np.repeat(np.arange(len(seen)), seen["volume"].cast(int)))
    folded = held.group_by(owner, maintain_order=True).agg(
        pl.first("open"), pl.max("high"), pl.min("low"), pl.last("close")
    )
    assert_frame_equal(seen.select(OHLCV[1:5]), folded.select(OHLCV[1:5]), check_exact=True)


@pytest.mark.parametrize(
    ("last", "interval", "first"),
    [
        ("1d", "1m", "2024-03-28 13:30"),
        ("1w", "5m", "2024-03-22 13:30"),
        ("1mo", "1d", "2024-02-29"),  # minutes begin a day later, and would leave that day out
        ("ytd", "1d", "2024-01-02"),
        ("1y", "1d", "2023-03-29"),
        (None, "1w", "2018-12-31"),
    ],
)
def test_ranges_choose_their_interval(demo, last, interval, first):
    chart = demo.chart("FAKE", last=last)
    assert str(chart.interval) == interval
    right = demo.bars(
        "FAKE", f"{first}Z" if ":" in first else first, interval=interval, adjust="all"
    )
    assert_frame_equal(in_view(chart).select(OHLCV), right.select(OHLCV))


@pytest.mark.parametrize("symbol", ["FAKE", "FAUX.PA"])
def test_a_past_window_and_its_features_are_in_todays_units(demo, symbol):
    chart = demo.chart(symbol, "2023-01-01", "2023-03-01", features=["sma(3)"])
    right = demo.bars(symbol, adjust="all").with_columns(sma=pl.col("close").rolling_mean(3))
    right = right.join(chart.bars, "time", "semi")
    assert_frame_equal(chart.bars.select(OHLCV), right.select(OHLCV))
    assert chart.features["sma(3)"].to_list() == pytest.approx(right["sma"].to_list())


def test_merged_bars_take_the_features_of_their_end(years):
    chart = years[0].chart("BARE", points=50, features=["close"])
    assert chart.merged > 1
    assert chart.features["close"].equals(chart.bars["close"])


def test_a_fixed_interval_shows_as_much_of_the_end_as_fits(demo):
    chart = demo.chart("FAKE", last="5y", interval="1m", points=700)
    right = demo.bars("FAKE", interval="1m", adjust="all").tail(700)
    assert_frame_equal(in_view(chart).select(OHLCV), right.select(OHLCV))
    assert "too many 1m bars" in chart.notes[0]


def test_several_symbols_share_an_interval(demo):
    chart = demo.chart(["FAUX.PA", "UNPRICED", "FAKE"], last="1w", features=["nope(1)"])
    assert (str(chart.interval), chart.symbols) == ("1d", ["FAUX.PA", "FAKE"])
    assert chart.notes[0] == "UNPRICED has no bars."
    assert "no function nope" in chart.notes[1]
    assert demo.chart("UNPRICED").bars.is_empty()


def test_a_century_before_and_after_1970_fits(loft):
    days = pl.date_range(date(1920, 1, 1), date(2020, 1, 1), eager=True)
    loft.write_bars(pl.DataFrame({"time": days, "symbol": "OLD", "close": np.arange(len(days))}))
    assert str(loft.chart("OLD").interval) == "3mo"
    assert in_view(loft.chart("OLD", "1929-10", "1929-10"))["time"][0] == date(1929, 10, 1)


def test_symbols_that_share_no_interval_are_refused(loft):
    loft.write_bars(minutes(june(3), june(3)))
    loft.write_bars(daily({3: 1, 4: 2}, "BBB"))
    with pytest.raises(UsageError, match="share no interval"):
        loft.chart(["AAA", "BBB"])


def test_a_chart_follows_every_kind_of_write(loft):
    def agrees():
        for interval in ("1d", "1h"):
            right = loft.bars("AAA", interval=interval, adjust="all")
            chart = loft.chart("AAA", interval=interval)
            assert_frame_equal(chart.bars.select(OHLCV), right.select(OHLCV))

    bars = minutes(june(3), june(12))
    writes = [
        lambda: loft.write_bars(bars[390:-390], calendar="XNYS"),
        lambda: loft.write_bars(minutes(june(3), june(14), "BBB"), calendar="XNYS"),
        lambda: loft.write_bars(bars),
        lambda: loft.write_bars(bars[500].with_columns(high=999.0), interval="1m"),
        lambda: loft.write_actions(
            pl.DataFrame({"symbol": "AAA", "ex_date": [june(5)], "dividend": 2})
        ),
        lambda: loft.write_bars(daily({6: 100, 7: 101})),
        lambda: loft.delete("AAA", june(10), june(10)),
        lambda: (loft.rename("AAA", "CCC", june(20)), loft.rename("BBB", "AAA", june(21))),
    ]
    for write in writes:
        write()
        agrees()


def test_a_chart_survives_a_prune(loft):
    loft.write_bars(daily({3: 1, 4: 2}))
    loft.write_bars(daily({3: 1, 4: 2}, "BBB"))
    before = loft.chart("AAA").bars
    loft.delete("BBB")
    loft.prune()
    for _ in range(3):
        assert_frame_equal(loft.chart("AAA").bars, before)


def test_the_latest_change_sees_through_a_split_and_a_long_hole(loft):
    loft.write_bars(daily({-400: 200, 4: 102}), interval="1d")
    loft.write_actions(pl.DataFrame({"symbol": "AAA", "ex_date": [june(4)], "split": 2}))
    loft.write_bars(daily({3: -2, 4: 1}, "NEG"))
    loft.write_bars(daily({3: 5}, "NEW"), interval="1d")
    assert loft.latest(None).select("time", "close", "change", "change_percent").rows() == [
        (june(4), 102, 2, 2),
        (june(4), 1, 3, None),
        (june(3), 5, None, None),
    ]


def test_without_a_calendar_the_last_price_is_still_known(years):
    loft, bars = years
    day = loft.latest("BARE").row(0, named=True)
    assert (day["close"], day["open"], "calendar" in day["note"]) == (bars["close"][-1], None, True)


def test_search_ranks_and_filters_a_hundred_thousand(loft):
    numbers = pl.int_range(100_000, eager=True).cast(pl.String)
    crowd = pl.DataFrame({"symbol": "X" + numbers, "name": "Tokorozawa " + numbers})
    known = {
        "symbol": ["AKO", "KOF", "KO", "CC", "GLE", "^.*$"],
        "name": [None, None, "Cola", "Big Kola", "Société Générale", None],
        "exchange": ["A", "B", "B", "B", "Paris", None],
        "tags": [None, ["x"], ["x", "y"], None, ["PEA-PME"], None],
    }
    loft.write_instruments(pl.concat([crowd, pl.DataFrame(known)], how="diagonal"))

    def found(*text, **filters):
        return loft.search(*text, **filters)["symbol"].to_list()

    assert found("ko")[:5] == ["KO", "KOF", "CC", "X0", "X1"]
    assert len(found("ko")) == 100_004
    assert found("generale SOCIETE") == found(tag="PEA-PME") == ["GLE"]
    assert found("ko", market="b", tag="x") == ["KO", "KOF"]
    assert found("^.*$") == ["^.*$"]
    facets = loft.facets()
    assert (facets["markets"], facets["tags"]) == (["A", "B", "Paris"], ["PEA-PME", "x", "y"])


def test_coverage_puts_the_worst_first(demo):
    rows = demo.coverage(["MOCK", "FAKE", "PRETEND", "UNPRICED"])
    assert rows.select("symbol", "missing").rows() == [("PRETEND", 29), ("FAKE", 3), ("MOCK", 0)]
    assert rows["gaps"][1].to_list()[0]["start"] == date(2023, 10, 10)


def test_activity_comes_and_goes_and_the_dead_leave_a_record(tmp_path, monkeypatch):
    monkeypatch.setattr(activity, "_BEAT_SECONDS", 0.01)
    folder = Folder(tmp_path)
    folder.put("activity/killed.json", json.dumps({"label": "old", "seen": 1}).encode())
    folder.put("activity/cut.json", b"{")
    assert activity.running(folder) == []
    with pytest.raises(KeyError), activity.announcing(folder, "job") as job:
        job.update(1, 4, 100)
        deadline = time.monotonic() + 20
        while [(one.label, one.done) for one in activity.running(folder)] != [("job", 1)]:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        raise KeyError
    assert sorted(folder.list("activity")) == ["cut.json", "killed.json"]
    assert [job.label for job in activity.killed(folder)] == ["old"]


def test_without_a_calendar_missing_minutes_are_not_counted_as_none(years):
    assert years[0].coverage(None)["symbol", "missing_bars"].rows() == [("AAA", 0), ("BARE", None)]


def test_a_holding_is_converted_at_the_newest_rate_whatever_else_is_held(loft):
    closes = {"EU": {3: 9, 4: 10}, "US": {3: 1, 28: 1}, "EURUSD": {3: 1, 4: 1, 28: 2}}
    loft.write_bars(pl.concat(daily(days, name) for name, days in closes.items()), interval="1d")
    alone = loft.portfolio([("EU", 10, "EUR")], currency="USD")
    assert (alone.total, alone.history["value"].to_list()) == (200, [90, 100, 200])
    assert loft.portfolio([("EU", 10, "EUR"), ("US", 5, "USD")], currency="USD").total == 205


def test_a_portfolio_s_change_counts_from_the_close_before_the_stretch(loft):
    loft.write_bars(daily({-200: 1, -30: 4, -20: 5, 7: 6}), interval="1d")
    held = [("AAA", 10, "USD")]
    changes = {None: [0, 300, 400, 500], "ytd": [0, 300, 400, 500], "1mo": [0, 25, 50]}
    for last, right in changes.items():
        assert loft.portfolio(held, last=last).history["change_percent"].to_list() == right
    loft.write_bars(daily({-30: 1, 7: 1}, "YOUNG"), interval="1d")
    both = [*held, ("YOUNG", 1, "USD")]
    assert "first price of YOUNG" in loft.portfolio(both).notes[0]
    assert loft.portfolio(both, last="1mo").notes == []
    assert loft.portfolio([("AAA", -10, "USD")]).history["change_percent"].count() == 0
    with pytest.raises(UsageError, match="soon"):
        loft.portfolio(held, last="soon")


def test_a_chart_gives_prices_and_overlays_in_percent_from_its_base(loft):
    loft.write_bars(daily({3: 8, 4: 10, 5: 12, 6: 16}))
    chart = loft.chart("AAA", last="2d", features=["sma(2)", "rsi(2)"])
    percent = chart.in_percent("AAA")
    assert percent.columns == ["open", "high", "low", "close", "sma(2)"]
    assert percent["close", "sma(2)"].rows() == [(-20, None), (0, -10), (20, 10), (60, 40)]


def test_a_base_is_the_same_at_any_interval_after_a_hole_and_in_a_short_range(loft):
    steady = {day: 200 + day for day in range(-150, 60)}
    loft.write_bars(pl.concat([daily(steady), daily({0: 1, 1: 2, 40: 4, 41: 5}, "BACK")]))
    for interval in ("1d", "1w", "1mo"):
        chart = loft.chart(["AAA", "BACK"], june(13), june(59), interval=interval)
        assert chart.bases == {"AAA": (june(12), 212), "BACK": (june(40), 4)}


def test_minutes_count_from_the_daily_close_of_a_day_that_has_none(loft):
    loft.write_bars(daily({3: 90, 4: 95, 5: 80}), calendar="XNYS")
    for day, count in [(6, 390), (3, 390), (5, 200)]:
        loft.write_bars(minutes(june(day), june(day)).head(count))
        for interval in ("auto", "4h"):
            chart = loft.chart("AAA", last="1d", interval=interval)
            assert (chart.interval.intraday, chart.bases) == (True, {"AAA": (june(5), 80)})
    evening = datetime(2024, 6, 5, 21, tzinfo=UTC)
    loft.write_bars(minutes(june(5), june(5)).head(1).with_columns(time=evening), interval="1m")
    assert loft.chart("AAA", last="1d", interval="1m").bases["AAA"].time == evening


def test_an_end_inside_a_week_or_month_shows_the_bar_that_a_read_gives(loft):
    loft.write_bars(daily({day: 200 + day for day in range(-150, 60)}))
    for interval in ("1w", "1mo"):
        read = loft.bars("AAA", end=june(12), interval=interval)
        chart = loft.chart("AAA", end=june(12), interval=interval)
        assert in_view(chart)[OHLCV].rows() == read[OHLCV].rows()


def test_a_portfolio_says_that_a_continuous_future_cannot_be_held(loft):
    loft.write_bars(daily({3: 1, 4: 2}, "ESM24"))
    loft.describe("ESM24", root="ES", expiry="2024-06-21")
    assert loft.portfolio([("ES.v.0", 1), ("NOPE", 1)]).holdings["note"].to_list() == [
        "ES.v.0 is made of several contracts. Add the one that you hold.",
        "It is not in this store.",
    ]


def test_the_live_demo_has_coverage_and_no_gap_from_its_first_bar(loft):
    since = (time.time_ns() // MINUTE_NS - 2) * MINUTE_NS
    with loft.recorder(calendar="24/7") as recorder:
        recorder.ticks(next(invented_trades({"FAKE/USD": 100.0}, since)))
        start, end = loft.bars("FAKE/USD", interval="1m")["time"][:2]
        assert loft.gaps("FAKE/USD", start, end, interval="1m").is_empty()
        assert loft.coverage(None)["symbol"].to_list() == ["FAKE/USD"]


def test_later_prices_of_a_symbol_that_is_not_held_leave_the_total_as_it_was(loft):
    loft.write_bars(pl.concat([daily({3: 9, 4: 10}, "EU"), daily({3: 1, 4: 2}, "EURUSD")]))
    loft.write_bars(daily({3: 1, 4: 1}, "LATER").with_columns(pl.col("time") + timedelta(364)))
    found = loft.portfolio([("EU", 10, "EUR")], currency="USD")
    assert (found.total, found.history["value"].to_list()) == (200, [90, 200])
    assert "rates are the last stored" in found.notes[0]


def test_a_day_s_gain_is_the_move_of_the_price_and_the_dividend_at_that_day_s_rate(loft):
    loft.write_bars(pl.concat([daily({3: 100, 4: 85}, "EU"), daily({3: 1, 4: 2}, "EURUSD")]))
    loft.write_actions({"symbol": ["EU"], "ex_date": [june(4)], "dividend": [20.0]})
    found = loft.portfolio([("EU", 10, "EUR")], currency="USD")
    assert found.holdings["gain"][0] == pytest.approx(10 * (85 + 20 - 100))
    assert found.gain == pytest.approx(10 * (85 + 20) * 2 - 10 * 100)


def test_pages_that_share_a_reading_get_their_own_symbols(loft):
    with loft.recorder(calendar="24/7") as recorder:
        trades = {"symbol": ["A", "B"], "time": datetime.now(UTC), "price": [1.0, 2.0], "size": 1.0}
        recorder.ticks(pl.DataFrame(trades))
        page = copy_context()
        page.run(may_lag.set, True)
        for symbols in ("A", "B", "A", ["A", "B"]):
            assert_frame_equal(page.run(loft.latest, symbols), loft.latest(symbols))


def test_a_day_under_way_a_month_or_an_unknown_holiday_makes_no_peer_stale(loft):
    def write(symbol, *ago, **options):
        days = [datetime.now(UTC).date() - timedelta(days) for days in ago]
        loft.write_bars(pl.DataFrame({"time": days, "close": 1}), symbol=symbol, **options)

    write("LIVE", 1, 0, interval="1d", calendar="24/7")
    write("DONE", 2, 1, interval="1d", calendar="24/7")
    write("LATE", 4, 3, interval="1d", calendar="24/7")
    write("BARE", 1, interval="1d")
    write("SHUT", 3, interval="1d")
    assert loft.market().filter(status="stale")["symbol"].to_list() == ["LATE"]
    assert loft.market().filter("unfinished")["symbol"].to_list() == ["LIVE"]

    loft.delete(["LIVE", "DONE", "LATE", "BARE", "SHUT"])
    loft.write_bars(daily({3: 1, 4: 2}), calendar="XNYS")
    loft.write_bars(daily({1: 1}, "MONTHLY"), interval="1mo", calendar="XNYS")
    assert loft.latest("AAA")["status"].to_list() == [None]


def test_one_symbol_that_cannot_be_adjusted_leaves_the_others_their_features(loft):
    loft.write_bars(pl.concat([daily({3: 8, 4: 8, 5: 8}), daily({3: 1, 4: 2, 5: 3}, "BBB")]))
    loft.write_actions(pl.DataFrame({"symbol": "AAA", "ex_date": [june(4)], "split": 4}))
    loft.write_bars(pl.concat([daily({27: 8, 28: 8}), daily({27: 4, 28: 5}, "BBB")]))
    assert loft.market(features="sma(5)")["sma(5)"].to_list() == [None, 3]
    with pytest.raises(UsageError, match="no step"):
        loft.applied("AAA")
    with pytest.raises(UsageError, match="nope"):
        loft.market(features="sma(nope,5)")


def test_no_delete_gives_a_holding_to_another_company(loft):
    held = []
    for close in (9, 9, 7777):  # equal prices prove nothing either
        loft.write_bars(daily({3: close, 4: close}))
        held.append((loft.identify("AAA")["instrument"].item(), 1, "USD"))
        found = loft.portfolio(held)
        assert found.total == close
        assert found.holdings["successor"].to_list() == [held[-1][0]] * (len(held) - 1) + [None]
        loft.delete("AAA")
    assert loft.portfolio(held).holdings["note"].to_list() == ["AAA was deleted."] * 3
    assert loft.portfolio(held, as_of=1).holdings["value"].to_list() == [9, None, None]


def test_a_holding_follows_joins_and_outlasts_a_replace(loft):
    for symbol, days in {"AAA": (3, 4), "BBB": (5, 6), "CCC": (7, 10)}.items():
        loft.write_bars(daily(dict.fromkeys(days, 5), symbol))
    loft.rename("BBB", "CCC", june(7))
    loft.rename("AAA", "CCC", june(5))
    loft.write_bars(daily({10: 6, 11: 8}, "CCC"), replace=True)
    assert loft.portfolio([(key, 1, "USD") for key in ("AAA", "BBB", "CCC")]).total == 24


def test_counts_from_before_and_after_a_split_without_a_close_are_in_one_unit(loft):
    loft.write_bars(daily({3: 100, 4: 100}))
    loft.write_actions(pl.DataFrame({"symbol": "AAA", "ex_date": [june(5)], "split": 2}))
    found = loft.portfolio([("AAA", 10, "USD", june(3)), ("AAA", 4, "USD", june(5))])
    assert (found.holdings["shares"].to_list(), found.total) == ([20, 4], 1200)
    added = ("AAA", 24, "USD", found.holdings["counted_on"][0])
    assert loft.portfolio([added]).total == 1200
    loft.write_bars(daily({5: 51}), interval="1d")
    assert loft.portfolio([added]).total == 24 * 51


def test_the_gain_is_the_last_step_of_the_total_whatever_was_shut(loft):
    random = np.random.default_rng(3)
    names, held = ["US", "EU", "EURUSD"], [("US", 3, "USD"), ("EU", -2, "EUR")]
    for last in range(6, 12):
        days = {name: range(3, last + 1 - int(random.integers(2))) for name in names}
        rows = [daily({day: 1 + day / (20 + len(n)) for day in days[n]}, n) for n in names]
        loft.write_bars(pl.concat(rows), interval="1d")
        found = loft.portfolio(held, currency="EUR")
        (since, before), (day, total) = found.history["time", "value"].tail(2).rows()
        assert (found.since, found.day, (day - since).days) == (since, day, 1)
        assert (found.total, found.gain) == pytest.approx((total, total - before))


def test_a_holding_that_ended_on_the_last_day_is_in_that_day_s_gain(loft):
    closes = {"AAA": {6: 10, 7: 11}, "FUT": {6: 50, 7: 45}, "SOLD": {6: 9, 7: 7}}
    loft.write_bars(pl.concat(daily(days, name) for name, days in closes.items()))
    loft.write_instruments({"symbol": ["FUT"], "root": ["F"], "expiry": [june(7)]})
    loft.delist("SOLD", june(7))
    held = [(name, 1, "USD") for name in closes]
    found = loft.portfolio(held)
    assert found.holdings["status"].to_list() == [None, "expired", "delisted"]
    assert (found.gain, found.holdings["gain"].to_list()) == (-6, [1, -5, -2])
    loft.write_bars(daily({6: 1, 7: 2}, "EURUSD"))
    assert loft.portfolio(held[1:], currency="EUR").gain is None


def test_the_latest_day_is_that_of_bars_when_only_early_trades_follow_a_split(loft):
    regular = minutes(june(3), june(4)).select("time", "symbol", "volume", close=100.0)
    early = regular[:30].with_columns(pl.col("time") + timedelta(hours=46), close=51.0)
    loft.write_bars(pl.concat([regular, early]), calendar="XNYS")
    loft.write_actions(pl.DataFrame({"symbol": "AAA", "ex_date": [june(5)], "split": 2}))
    for adjust, close, volume in [("all", 50, 780), ("splits", 50, 780), ("none", 100, 390)]:
        day = loft.latest("AAA", adjust=adjust)
        assert day["time", "close", "volume", "change"].row(0) == (june(4), close, volume, 0)
        assert_frame_equal(day[OHLCV], loft.bars("AAA", adjust=adjust)[OHLCV].tail(1))
    for shares, counted_on in [(10, june(4)), (20, june(5))]:
        assert loft.portfolio([("AAA", shares, "USD", counted_on)]).total == 1000
