from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tickloft
from tests.builders import daily, june, trades
from tests.research.markets import (
    SYMBOLS,
    daily_market,
    sessions,
    store_market,
    tick_market,
)
from tickloft import UsageError
from tickloft.read.selection import StoredQuery


def whole(loft, view, **options):
    return loft.sql(f"from {view} order by time, symbol", **options)


@pytest.fixture(params=["files", "as for a remote store"])
def either_reader(request, monkeypatch):
    if request.param != "files":
        monkeypatch.setattr("tickloft.sql.files.is_readable", lambda _: False)


@settings(max_examples=25)
@given(
    st.sampled_from(["1d", "1w", "1mo"]),
    st.sampled_from(["none", "all"]),
    st.sets(st.sampled_from(SYMBOLS), min_size=1).map(sorted),
    st.sampled_from(sessions(90)),
)
def test_python_sql_and_replay_agree(market, interval, adjust, symbols, start):
    reading = {"interval": interval, "adjust": adjust}
    bars = market.bars(symbols, start, **reading)
    view = f"bars_{interval}" + "_adjusted" * (adjust == "all")
    marks = ", ".join("?" * len(symbols))
    query = f"from {view} where symbol in ({marks}) and time >= ? order by time, symbol"
    for rows in (
        market.sql(query, [*symbols, start]),
        pl.concat(market.sql_batches(query, [*symbols, start])),
        pl.concat([bars.clear(), *market.replay(symbols, start, **reading)]),
    ):
        assert_frame_equal(rows, bars, check_exact=True)


@pytest.mark.parametrize("interval", ["1s", "1m", "5m", "1h", "1d"])
def test_bars_of_ticks_agree(traded, interval, either_reader):
    assert_frame_equal(whole(traded, f"bars_{interval}"), traded.bars(interval=interval))


@pytest.mark.parametrize(
    "condition",
    [
        "time <= '2024-02-15'",
        "time = '2024-02-15' and symbol = 'AAA'",
        "time between '2024-02-01' and '2024-02-29' and symbol > 'AAA'",
        "time > '2024-03-01' and time < '2024-02-01'",
        "symbol <> 'BBB' and close > 90",
        "symbol like 'A%' or time < '2024-01-20'",
        "symbol in (select symbol from actions where kind = 'split')",
        "symbol = 'unknown'",
    ],
)
def test_a_filter_changes_no_adjusted_price(market, condition):
    query = f"from {{}} where {condition} order by time, symbol"
    expected = market.sql(query.format("mine"), frames={"mine": market.bars(adjust="all")})
    assert_frame_equal(market.sql(query.format("bars_1d_adjusted")), expected)


def test_a_filter_keeps_other_symbols_from_being_read(loft):
    loft.write_ticks(trades((0, 1), (86_400, 2)), calendar="XNYS")
    loft.write_ticks(trades((0, 1), symbol="LOST"))
    query = "select close from bars_4h where symbol = 'AAA' and time <= '2024-06-04 13:30'"
    assert sorted(loft.sql(query)["close"]) == [1, 2]
    with pytest.raises(UsageError, match=r"^LOST has no calendar"):
        loft.sql("from bars_4h")


def test_stored_and_derived_sessions_share_a_view(loft, either_reader):
    loft.write_bars(pl.concat([daily({3: 1}), daily({3: 5, 4: 6}, "BBB")]), calendar="XNYS")
    hours = [datetime(2024, 6, 4, hour, 30, tzinfo=UTC) for hour in (13, 14)]
    hourly = pl.DataFrame({"time": hours, "symbol": "AAA", "close": [2.0, 3.0], "vwap": 2.5})
    loft.write_bars(hourly, interval="1h")
    assert len(loft.bars()) == 4
    assert_frame_equal(whole(loft, "bars_1d"), loft.bars())


def test_ticks_keep_nanoseconds_and_the_order_of_ties(loft, small_files, either_reader):
    ticks, quotes = tick_market(count=3000)
    late = pl.col("time").dt.cast_time_unit("ns") + pl.duration(nanoseconds=7)
    loft.write_ticks(ticks.with_columns(late))
    loft.write_quotes(quotes)
    for name in ("ticks", "quotes"):
        found = loft.sql(f"select * exclude seq from {name} order by time, symbol, seq")
        assert_frame_equal(found, loft.table(name))
    asked = loft.ticks("AAA", "2024-06-04T15:00Z", "2024-06-04T16:00Z")
    query = "select count(*) from ticks where symbol = 'AAA' and time between ? and ?"
    for bounds in (
        ["2024-06-04 15:00:00", "2024-06-04 12:00:00-04:00"],
        [datetime(2024, 6, 4, hour, tzinfo=UTC) for hour in (15, 16)],
    ):
        assert loft.sql(query, bounds).item() == len(asked)


@pytest.fixture
def ticks_read(monkeypatch):
    """The number of rows in each batch that the reader gives."""
    counts, batches = [], StoredQuery.batches

    def counted(query):
        for rows in batches(query):
            counts.append(len(rows))
            yield rows

    monkeypatch.setattr(StoredQuery, "batches", counted)
    return counts


def test_a_filter_on_time_skips_only_ticks_that_it_excludes(
    loft, small_files, ticks_read, either_reader
):
    loft.write_ticks(tick_market(count=6000)[0])
    ticks = loft.ticks()
    for condition, narrowed in [
        ("time >= '2024-06-05'", True),
        ("time between '2024-06-04 10:00-04' and '2024-06-04 15:00' and price > 100", True),
        ("symbol = 'AAA' and '2024-06-03 15:00:00.000000001' > time", True),
        ("symbol in ('AAA', 'none')", True),
        ("time = '2024-06-03 14:00:00'", True),
        ("time > '2030-01-01'", True),
        ("time < '2024-06-04' or price > 100", False),
        ("time not between '2024-06-04' and '2024-06-05'", False),
        ("time >= '2024-06-05' and size > (select avg(size) from {0})", False),
        ("time < 'infinity'", False),
        (
            "time < '2024-06-04' and size < (select max(size) from {0} where time > '2024-06-05')",
            False,
        ),
        ("time < '2024-06-04' and size in (select size from {0} union select 1)", False),
    ]:
        query = f"select size from {{0}} where {condition} order by size"
        expected = loft.sql(query.format("mine"), frames={"mine": ticks})
        ticks_read.clear()
        assert_frame_equal(loft.sql(query.format("ticks")), expected)
        assert not narrowed or sum(ticks_read) < 0.6 * len(ticks), condition


def test_a_filter_on_time_narrows_intraday_bars(traded, either_reader, ticks_read):
    low, high = "2024-06-04T15:00:00Z", "2024-06-04T15:30:00Z"
    query = f"from bars_1m_known where time between '{low}' and '{high}' order by time, symbol"
    found = traded.sql(query).drop("known_at")
    assert sum(ticks_read) == len(found) > 0
    assert_frame_equal(found, traded.bars(None, low, high, interval="1m"))


def test_symbols_start_and_end_give_the_rows_of_a_read(market, traded):
    asked = {"symbols": ["AAA", "BBB"], "start": "2024-01-20", "end": "2024-02-20"}
    assert_frame_equal(whole(market, "bars_1d", **asked), market.bars(**asked))
    assert_frame_equal(
        whole(market, "bars_1d_adjusted", **asked), market.bars(**asked, adjust="all")
    )
    wider = "from bars_1d where time >= '2024-01-19' and symbol <> 'AAA' order by time"
    assert_frame_equal(market.sql(wider, **asked), market.bars(**{**asked, "symbols": "BBB"}))
    day = {"symbols": "AAA", "start": june(4), "end": june(4)}
    found = traded.sql_batches("select * exclude seq from ticks order by time, seq", **day)
    assert_frame_equal(pl.concat(found), traded.ticks(**day))


def test_a_view_too_large_to_hold_is_streamed(market, monkeypatch, tmp_path):
    monkeypatch.setattr("tickloft.sql.scans.HELD_ROWS", 10)
    query = "from bars_1d_adjusted where symbol > 'AAA' order by time, symbol"
    expected = market.bars(adjust="all").filter(pl.col("symbol") > "AAA")
    assert_frame_equal(market.sql(query), expected)
    assert_frame_equal(pl.concat(market.sql_batches(query)), expected)
    # Starting again must not repeat what an earlier statement did outside the session.
    counted = f"attach '{tmp_path}/n.db' as n; create table n.once as select 1; {query}"
    assert_frame_equal(market.sql(counted), expected)


def test_a_large_table_gives_the_same_rows_by_every_path(market, traded, monkeypatch):
    monkeypatch.setattr("tickloft.sql.files.CHECKED_BYTES", 0)
    monkeypatch.setattr("tickloft.sql.scans.HELD_ROWS", 100)
    for loft, name in ((market, "bars_1d"), (traded, "ticks")):
        for query in (
            "select count(*), max(time) from {}",
            "select count(*), max(time) from {} where symbol = 'AAA'",
            "select columns('^[^s]') from {} order by all",
        ):
            expected = loft.sql(query.format("mine"), frames={"mine": loft.table(name)})
            assert_frame_equal(loft.sql(query.format(name)), expected)


def test_nothing_outlives_a_call(market):
    assert market.sql("create table mine as select 1 as n; from mine").item() == 1
    market.sql("select 1 from held", frames={"held": market.bars()})
    for name in ("mine", "held"):
        with pytest.raises(UsageError, match=f"no table {name}"):
            market.sql(f"from {name}")


def test_any_result_becomes_a_frame(market, tmp_path):
    found = market.sql("select 1 as a, 2 as a, unnest([interval '1 day 2 seconds', null]) as gap")
    assert found.columns == ["a", "a_", "gap"]
    assert found["gap"].to_list() == [timedelta(1, 2), None]
    assert market.sql("select interval 1 day where false").is_empty()
    market.sql("copy bars_1d to ?", [str(tmp_path / "bars.parquet")])
    assert len(pl.read_parquet(tmp_path / "bars.parquet")) == len(market.bars())


def test_asof_joins_agree_with_python(traded):
    joined = traded.sql("""
        with last as (from quotes qualify seq = max(seq) over (partition by symbol, time))
        select bid_size from ticks t asof left join last q
        on t.symbol = q.symbol and t.time > q.time order by t.time, t.symbol, t.seq
    """)
    assert_frame_equal(joined, traded.join_quotes(traded.ticks()).select("bid_size"))
    seen = traded.sql("""
        select t.time, b.known_at, b.time as start from ticks t asof join bars_5m_known b
        on t.symbol = b.symbol and t.time >= b.known_at
    """)
    assert ((seen["time"] - seen["start"]).dt.total_minutes() >= 5).all()
    assert len(seen) > 1000


def test_views_show_todays_tickers_and_the_columns_of_reads(tmp_path, either_reader):
    loft = tickloft.open(tmp_path / "it's [a] x=1")
    loft.write_bars(daily({3: 1, 4: 2}, "O'LD"))
    loft.write_bars(daily({3: 5, 4: 6}, "NULL", **{'odd "name': 1.0}))
    loft.write_bars(daily({3: 5, 4: 6}, "0700", **{'odd "name': "text"}))
    loft.write_actions(pl.DataFrame({"symbol": ["O'LD"], "ex_date": june(4), "dividend": 0.1}))
    before = loft.version
    loft.rename("O'LD", "NEW", june(5))
    assert_frame_equal(whole(loft, "BARS_1D"), loft.bars())
    assert_frame_equal(whole(loft, "bars_1d_adjusted"), loft.bars(adjust="all"))
    assert_frame_equal(whole(loft, "bars_1d", as_of=before), loft.bars(as_of=before))
    assert len(loft.sql("from bars_1d where symbol = $s", {"s": "NEW"})) == 2
    for name in ("actions", "instruments", "former_tickers", "series"):
        assert_frame_equal(loft.sql(f"from {name}"), loft.table(name))
    assert {"bars_1d", "bars_1d_adjusted", "actions"} <= set(loft.sql("show tables")["name"])
    assert loft.sql("from ticks").columns == ["time", "symbol", "price", "size", "seq"]


def test_only_the_stores_tables_are_listed(loft):
    loft.write_bars(daily({3: 1, 4: 2}))
    loft.write_ticks(trades((0, 10), (70, 11), symbol="BBB"))
    names = loft.sql("show tables")["name"]
    assert "bars_1d" in names and not names.str.starts_with("_").any()


def test_a_stream_may_be_dropped_and_outlives_a_prune(loft, small_files, monkeypatch):
    monkeypatch.setattr("tickloft.sql.session._BATCH_ROWS", 100)
    bars, actions = daily_market(days=1200)
    store_market(loft, bars, actions)
    next(loft.sql_batches("from bars_1d_adjusted"))
    batches = loft.sql_batches("from bars_1d")
    loft.write_bars(daily({3: 1, 4: 2}), replace=True)
    loft.prune()
    assert sum(map(len, batches)) == len(bars)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("from bars", "there is no table bars; the store has .*bars_1d"),
        ("selec 1", "syntax error"),
        ("select ?", "arameter"),
        (" ", "give a query"),
        ("select symbol::int from bars_1d", "Could not convert"),
    ],
)
def test_a_bad_query_is_a_usage_error(market, query, message):
    for run in (market.sql, market.sql_batches):
        with pytest.raises(UsageError, match=message):
            run(query)
