"""Joins, features, SQL and events agree on when a row of an own table is known."""

import pickle
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

import tickloft
from tests.builders import daily, june
from tickloft import InputError, UsageError
from tickloft.research.joining.event_tuples import Record, Trade

OPEN = datetime(2024, 6, 3, 13, 30, tzinfo=UTC)


def minutes(*counts):
    return [OPEN + timedelta(minutes=count) for count in counts]


def every_way(loft, interval):
    """What each of AAA's bars knows of t.x, by each verb."""
    seen, events = None, []
    for event in loft.events("AAA", streams=[interval, "t"]):
        seen = event.x if event.stream == "t" else seen
        events += [seen] * (event.stream == interval)
    query = f"""select k.x from bars_{interval}_known b asof left join t_known k
        on b.symbol = k.symbol and b.known_at >= k.known_at
        where b.symbol = 'AAA' order by b.time"""
    return [
        loft.features("t.x", "AAA", interval=interval)["t.x"].to_list(),
        loft.join(loft.bars("AAA", interval=interval), "t", interval=interval)["x"].to_list(),
        loft.sql(query)["x"].to_list(),
        events,
    ]


@pytest.mark.parametrize("calendar", ["XNYS", "XTKS", "CMES", None])
def test_a_date_is_known_the_next_day_and_a_bars_stamp_at_its_end(loft, calendar):
    loft.write_bars(daily({3: 1, 4: 2, 7: 3, 10: 4, 14: 5}), calendar=calendar)
    signals = loft.features({"x": "close"})
    loft.write_table("t", signals, known_at="time")
    assert every_way(loft, "1d") == [[None, 1, 2, 3, 4]] * 4
    loft.write_table("t", signals[:2], known_at="time", interval="1d", replace=True)
    loft.write_table("t", signals[2:])
    assert every_way(loft, "1d") == [[1, 2, 3, 4, 5]] * 4
    weekly = loft.features({"x": "close"}, interval="1w")
    loft.write_table("t", weekly, known_at="time", interval="1w", replace=True)
    # Without a calendar, a week ends on Sunday.
    right = [None, None, 3, 3, 5] if calendar else [None, None, None, 3, 3]
    assert every_way(loft, "1d") == [right] * 4


@pytest.fixture
def intraday(loft):
    bars = pl.DataFrame({"time": minutes(0, 5, 10, 15), "close": [1.0, 2, 3, 4]})
    loft.write_bars(bars, symbol="AAA", calendar="XNYS", interval="5m")
    return loft


def test_a_longer_bars_signal_is_not_seen_before_that_bar_ends(intraday):
    intraday.write_table("t", intraday.features({"x": "close"}, interval="10m"), interval="10m")
    assert every_way(intraday, "5m") == [[None, 2, 2, 4]] * 4
    with pytest.raises(UsageError, match="t_known"):
        intraday.sql("from bars_5m asof join t using (symbol, time)")
    with pytest.raises(InputError, match="holds instants, but 1d bars"):
        intraday.write_table("u", intraday.table("t"), interval="1d")


def test_a_join_knows_the_stored_bars_and_asks_about_rows_that_may_be_instants(intraday):
    intraday.write_table("t", {"symbol": ["AAA"], "known_at": minutes(12), "x": [7]})
    bars = intraday.bars(interval="5m")
    assert intraday.join(bars, "t")["x"].to_list() == [None, None, 7, 7]
    assert intraday.join(bars[:1], "t")["x"].to_list() == [None]
    with pytest.raises(UsageError, match="may be bars") as asked:
        intraday.join(bars[::2], "t")
    answers = {
        one.options["interval"]: intraday.join(bars[::2], "t", **one.options)["x"][1]
        for one in asked.value.choices
    }
    assert answers == {"10m": 7, "5m": 7, "ticks": None}


def test_sql_refuses_to_see_a_date_on_its_own_day(loft):
    loft.write_bars(daily({3: 1, 4: 2}), calendar="XNYS")
    loft.write_table("t", {"symbol": ["AAA"], "told": [june(3)], "x": [7]}, known_at="told")
    query = "select x from bars_1d b asof left join t on b.symbol = t.symbol and {} order by time"
    assert loft.sql(query.format("b.time > t.told"))["x"].to_list() == [None, 7]
    for early in ("b.time >= t.told", "told <= time"):
        with pytest.raises(UsageError, match="would see rows of t early"):
            loft.sql(query.format(early))
    renamed = """with a as (select symbol, told::date as day, x from t),
        c as (select symbol, day as time, x from a) from bars_1d asof join c using (symbol, time)"""
    with pytest.raises(UsageError, match="would see rows of t early"):
        loft.sql(renamed)


@pytest.mark.parametrize("midnight", ["T00:00:00Z", "T00:00:00-04:00"])
def test_times_at_midnight_are_asked_about_once(loft, midnight):
    loft.write_bars(daily({3: 1, 4: 2, 5: 3}), calendar="XNYS")
    first, second = (
        {"symbol": ["AAA"], "known_at": [f"2024-06-0{n}{midnight}"], "x": [n]} for n in (3, 4)
    )
    with pytest.raises(InputError, match="midnight") as asked:
        loft.write_table("t", first)
    for name, choice in zip("tu", asked.value.choices, strict=True):
        loft.write_table(name, first, **choice.options)
        loft.write_table(name, second)
    assert loft.features(["t.x", "u.x"]).drop("time", "symbol").rows() == [
        (None, 3),
        (3, 4),
        (4, 4),
    ]


def test_periods_that_may_be_a_spreadsheets_dates_are_asked_about_once(loft):
    with pytest.raises(InputError, match="2024-03-31") as asked:
        loft.write_table("t", {"known_at": [june(3)], "q": [45382]}, period="q")
    loft.write_table(
        "t", {"known_at": [june(3)], "q": [45382]}, period="q", **asked.value.choices[0].options
    )
    loft.write_table("t", {"known_at": [date(2024, 8, 1)], "q": [45473]})
    assert loft.table("t")["q"].to_list() == [date(2024, 3, 31), june(30)]
    loft.write_table("u", {"known_at": [june(3)], "q": [20241]}, period="q")
    assert loft.table("u")["q"].to_list() == [20241]


def test_events_have_every_column_under_a_name_of_its_own(loft):
    trades = {"time": minutes(1, 2), "price": [1.0, 2], "size": [1.0, 1], "venue": ["X", None]}
    loft.write_ticks(pl.DataFrame(trades), symbol="AAA", calendar="XNYS")
    notes = {
        "time": minutes(0, 2, 2),
        "n": [1, 2, 3],
        "price": ["low", "high", None],
        "a b": [1, 2, 3],
    }
    loft.write_table("notes", notes, known_at="time", period="n")
    events = loft.events(streams=["ticks", "notes"])
    note, trade, *others = events
    assert isinstance(trade, Trade) and (trade.venue, others[-1].venue) == ("X", None)
    assert isinstance(note, Record) and (note.symbol, note.price_notes) == (None, "low")
    assert pickle.loads(pickle.dumps(trade)).time == minutes(1)[0]
    assert events.frame()["a b"].to_list() == [1, None, 2, 3, None]
    assert [one.n for one in loft.events(start=minutes(1)[0], streams="notes")] == [2, 3]


def test_a_store_opened_as_of_a_version_sees_it_and_refuses_writes(loft):
    loft.write_bars(daily({3: 1}))
    loft.snapshot("paper")
    loft.write_bars(daily({4: 2}))
    then = pickle.loads(pickle.dumps(tickloft.Loft(loft.path, as_of="paper")))
    loft.write_bars(daily({5: 3}))
    reads = then.bars(), then.features("close"), then.sql("from bars_1d"), then.events().frame()
    assert [len(rows) for rows in reads] == [1] * 4
    for write in (lambda: then.write_bars(daily({6: 4})), then.compact, lambda: then.prune(1)):
        with pytest.raises(UsageError, match="as of version 1"):
            write()
    assert loft.version == 3
