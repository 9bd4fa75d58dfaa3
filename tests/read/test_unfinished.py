from datetime import UTC, datetime, timedelta

import polars as pl
from polars.testing import assert_frame_equal

from tests.builders import daily, june
from tickloft.store.versions import Version


def writing_at(monkeypatch, day, hour):
    moment = datetime(2024, 6, day, hour, tzinfo=UTC)
    monkeypatch.setattr(Version, "next_time", lambda _: moment.isoformat(timespec="microseconds"))


def test_a_period_under_way_is_marked_and_is_no_event(loft, monkeypatch):
    writing_at(monkeypatch, 11, 15)
    loft.write_bars(daily({6: 1, 7: 2, 10: 3, 11: 4}), calendar="XNYS")
    writing_at(monkeypatch, 17, 15)
    loft.write_instruments([{"symbol": "AAA", "name": "No new prices come with this"}])
    for interval, marks in {"1d": [False] * 3 + [True], "1w": [False, True], "1mo": [True]}.items():
        bars = loft.bars(interval=interval)
        assert bars["unfinished"].to_list() == marks
        assert_frame_equal(pl.concat(loft.replay(interval=interval)), bars)
        assert len(loft.events(streams=interval).frame()) == marks.count(False)
    assert "unfinished" not in loft.bars(end=june(10))
    assert loft.write_bars(loft.bars()).version is None

    loft.write_bars(daily({11: 4, 12: 5, 13: 6, 14: 7}))
    assert "unfinished" not in loft.bars(interval="1w")
    assert [bar.close for bar in loft.events(streams="1w")] == [2, 7]


def test_a_week_in_which_the_prices_stop_is_no_event_unless_the_symbol_died(loft):
    for symbol in ("DEAD", "LIVE"):
        loft.write_bars(daily({6: 1, 7: 2, 10: 3, 11: 4}, symbol), calendar="XNYS")
    loft.delist("DEAD", june(11))
    weeks = [(bar.symbol, bar.start) for bar in loft.events(streams="1w")]
    assert weeks == [("DEAD", june(3)), ("LIVE", june(3)), ("DEAD", june(3) + timedelta(7))]


def test_a_week_with_a_special_saturday_session_ends_after_it(loft):
    loft.write_bars(daily({6: 1, 7: 2, 8: 3}, "LATE"), calendar="XNYS")
    loft.write_bars(daily({6: 1, 7: 2}, "USUAL"), calendar="XNYS")
    assert [(bar.symbol, bar.time, bar.close) for bar in loft.events(streams="1w")] == [
        ("USUAL", datetime(2024, 6, 7, 20, tzinfo=UTC), 2),
        ("LATE", datetime(2024, 6, 9, 4, tzinfo=UTC), 3),
    ]
