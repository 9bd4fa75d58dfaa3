from datetime import UTC, datetime
from itertools import pairwise

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tickloft
from tests.builders import daily, june
from tests.research.markets import tick_market
from tickloft import UsageError
from tickloft.market.schema import BAR_VALUES

STREAMS = ["1m", "5m", "1d", "actions", "ticks", "quotes"]


def at(day, *clock):
    return datetime(2024, 6, day, *clock, tzinfo=UTC)


def stored(loft, seed, until=None, count=400):
    trades, quotes = (
        rows.filter(pl.col("time") < (until or at(9, 0))) for rows in tick_market(seed, count)
    )
    loft.write_ticks(trades, calendar="XNYS")
    loft.write_quotes(quotes)
    loft.write_actions(pl.DataFrame({"symbol": ["BBB"], "ex_date": june(4), "dividend": 0.5}))
    return loft


def test_a_bar_is_not_seen_before_it_ends(loft):
    trade = {"time": [at(3, 13, 30, 20)], "symbol": "AAA", "price": 10.0, "size": 5.0}
    loft.write_ticks(pl.DataFrame(trade), calendar="XNYS")
    events = list(loft.events(streams=["1d", "5m", "1m", "ticks"]))
    assert [(event.stream, event.time) for event in events] == [
        ("ticks", at(3, 13, 30, 20)),
        ("1m", at(3, 13, 31)),
        ("5m", at(3, 13, 35)),
        ("1d", at(3, 20)),
    ]
    assert [event.start for event in events[1:]] == [at(3, 13, 30), at(3, 13, 30), june(3)]
    assert (events[0].price, events[3].volume) == (10, 5)


def test_events_are_the_rows_of_reads_in_one_fixed_order(loft, small_files):
    stored(loft, 0, count=6000)
    events = loft.events(streams=STREAMS[::-1])
    batches, frame = list(events.batches()), events.frame()
    assert len(batches) > 3
    assert all(a["time"][-1] < b["time"][0] for a, b in pairwise(batches))
    rank = pl.col("stream").cast(pl.Enum(STREAMS))
    assert_frame_equal(frame, frame.sort("time", rank, "symbol", maintain_order=True))

    def of(stream):
        return frame.filter(pl.col("stream") == stream)

    for stream, rows in (("ticks", loft.ticks()), ("quotes", loft.quotes())):
        assert_frame_equal(of(stream).select(rows.columns), rows)
    for interval in STREAMS[:3]:
        bars = loft.bars(interval=interval).select("time", "symbol", *BAR_VALUES)
        start = pl.col("start").cast(bars.schema["time"]).alias("time")
        assert_frame_equal(of(interval).select(start, "symbol", *BAR_VALUES), bars)

    plain = frame.with_columns(ns=pl.col("time").cast(int), start_ns=pl.col("start").cast(int))
    for event, row in zip(events, plain.iter_rows(named=True), strict=True):
        assert event._asdict().items() <= row.items()


@settings(max_examples=5)
@given(st.integers(0, 1000), st.integers(3, 5), st.integers(14, 21), st.integers(0, 59))
def test_deleting_later_data_changes_no_earlier_event(tmp_path_factory, seed, day, hour, minute):
    cut = at(day, hour, minute)
    whole, early = (
        stored(tickloft.open(tmp_path_factory.mktemp("loft")), seed, until)
        .events(streams=[*STREAMS, "1h", "1w"])
        .frame()
        .filter(pl.col("time") < cut)
        for until in (None, cut)
    )
    assert len(early)
    assert_frame_equal(whole, early)


def test_a_day_of_all_hours_comes_after_its_late_trades(traded):
    events = traded.events("AAA", june(3), june(3), ["1d", "ticks"], hours="all").frame()
    assert events["time"][-2] > at(3, 20)
    assert events.select("time", "stream").row(-1) == (at(4, 4), "1d")


def test_daily_bars_come_in_the_order_their_markets_close(loft):
    for symbol, calendar in (("A", None), ("B", "XNYS"), ("C", "XTKS")):
        loft.write_bars(daily({3: 1, 4: 2}, symbol), calendar=calendar)
    assert [event.symbol for event in loft.events()] == list("CBACBA")


@pytest.mark.parametrize(
    ("basis", "closes", "dividend"), [("raw", [100, 50, 25], 1.0), ("splits", [25] * 3, 0.5)]
)
def test_actions_come_before_their_day_in_the_units_of_the_prices(loft, basis, closes, dividend):
    loft.write_bars(daily(dict(zip([3, 4, 5], closes, strict=True))), calendar="XNYS", basis=basis)
    actions = {"ex_date": [june(4), june(5)], "split": 2.0, "dividend": [1.0, None]}
    loft.write_actions(pl.DataFrame({"symbol": "AAA", **actions}))
    split, paid, bar = loft.events("AAA", june(4), june(4))
    assert (split.kind, split.amount, split.in_prices) == ("split", 2, basis == "splits")
    assert (paid.kind, paid.amount, paid.in_prices) == ("dividend", dividend, False)
    assert (paid.time, bar.close) == (at(4, 4), closes[1])


def test_an_adjusted_dividend_holds_no_split_from_after_its_download(loft):
    bars = daily({3: 100, 4: 99}, dividend=[0.0, 1.0])
    loft.write_bars(bars, calendar="XNYS", basis="splits", adjusted_to="last")
    loft.write_actions([{"symbol": "AAA", "ex_date": june(5), "split": 2.0}])
    paid, _ = loft.events(streams=["ticks", "actions"])
    assert (paid.kind, paid.amount) == ("dividend", 1)


def test_a_pass_ignores_later_writes_and_bad_streams_fail_at_once(loft):
    loft.write_bars(daily({3: 1, 4: 2}))
    events = loft.events(streams=["1d", "ticks", "1m"])
    loft.write_bars(daily({5: 3}))
    assert len(list(events)) == len(events.frame()) == 2
    assert loft.events(start="2030").frame().is_empty()
    for streams in (["trades"], []):
        with pytest.raises(UsageError, match="ticks, quotes, actions"):
            loft.events(streams=streams)


def test_a_factor_is_not_rescaled_by_later_splits(loft):
    loft.write_bars(daily({3: 50, 4: 45, 5: 45}), calendar="XNYS", basis="splits")
    actions = {"ex_date": [june(4), june(5)], "factor": [0.9, None], "split": [None, 2.0]}
    loft.write_actions(pl.DataFrame({"symbol": "AAA", **actions}))
    assert [(one.kind, one.amount) for one in loft.events(streams="actions")] == [
        ("factor", 0.9),
        ("split", 2),
    ]
