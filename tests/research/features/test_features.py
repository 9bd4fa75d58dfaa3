from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
import talib
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from talib import abstract

import tickloft
from tests.builders import daily, june
from tests.research.markets import daily_market, sessions, store_market, walk
from tests.sources.boursorama.snapshots import write_day
from tickloft import UsageError
from tickloft.market.actions import price_columns
from tickloft.market.spans import Bound
from tickloft.research.formulas.indicators import find_indicator
from tickloft.research.formulas.specs import parse_features
from tickloft.research.formulas.units import PRICE, PURE, VOLUME, degrees_of

CLOSE = pl.col("close")
# Beside each feature, the same worked out on a frame of adjusted bars.
ANSWERS = {
    "close": lambda b: b["close"],
    "ret(3)": lambda b: b["close"].pct_change(3),
    "logret(1)": lambda b: b["close"].log().diff(),
    "vol(4)": lambda b: b["close"].log().diff().rolling_std(4),
    "sma(5)": lambda b: b["close"].rolling_mean(5),
    "std(5)": lambda b: b["close"].rolling_std(5, ddof=0),
    "var(5)": lambda b: b["close"].rolling_var(5, ddof=0),
    "ema(5)": lambda b: talib.EMA(b["close"], 5),
    "rsi(4)": lambda b: talib.RSI(b["close"], 4),
    "atr(4)": lambda b: talib.ATR(b["high"], b["low"], b["close"], 4),
    "obv()": lambda b: talib.OBV(b["close"], b["volume"]),
    "lag(2)": lambda b: b["close"].shift(2),
    "sma(volume, 3)": lambda b: b["volume"].rolling_mean(3),
    "sma(close * volume, 3)": lambda b: (b["close"] * b["volume"]).rolling_mean(3),
    "close / sma(3) - 1": lambda b: b["close"] / b["close"].rolling_mean(3) - 1,
    "sma(3) - 1": lambda b: b["close"].rolling_mean(3) - 1,
    "sma(ln(), 3)": lambda b: b["close"].log().rolling_mean(3),
    "linearreg_angle(3)": lambda b: talib.LINEARREG_ANGLE(b["close"], 3),
    "close ** 2 - log(volume)": lambda b: b["close"] ** 2 - b["volume"].log(),
    "sma(close ** 0.5, 3)": lambda b: b["close"].sqrt().rolling_mean(3),
    "close > sma(3) and not volume < 4000": lambda b: (
        (b["close"] > b["close"].rolling_mean(3)) * 1.0 * (b["volume"] >= 4000)
    ),
    "sum(close - lag(1) > 0, 3)": lambda b: (b["close"].diff() > 0).rolling_sum(3),
    "sum(45 < close <= 90, 4)": lambda b: b["close"].is_between(45, 90).rolling_sum(4),
    "stochf_fastd(3, fastd_period=2)": lambda b: talib.STOCHF(*b[:, 3:6], 3, 2)[1],
}
EXPRESSIONS = {
    "cheap_days": (CLOSE < 70).rolling_sum(4),
    "range": pl.col("high") - pl.col("low"),
    "peak": CLOSE.cum_max(),
}
EVERYTHING = {spec: spec for spec in ANSWERS} | EXPRESSIONS
COMPARED = ["rank(ret(3))", "zscore(close)", "sma(rank(ret(1)), 3)", "close * rank(volume)"]


def assert_as_adjusted_on_own_date(loft, symbol, last_day=lambda time: time, but=None, **reading):
    found = loft.features(EVERYTHING, symbol, **reading)
    assert found["time"].equals(loft.bars(symbol, **reading)["time"])
    for row in found.iter_rows(named=True):
        if row["time"].day == but:
            continue
        then = loft.bars(symbol, end=last_day(row["time"]), **{"adjust": "all", **reading})
        then = then.filter(pl.col("time") <= row["time"])
        expected = {spec: answer(then)[-1] for spec, answer in ANSWERS.items()}
        expected |= then.select(**EXPRESSIONS).row(-1, named=True)
        for name, value in expected.items():
            missing = value is None or np.isnan(value)
            assert row[name] == (None if missing else pytest.approx(value, rel=1e-7)), name


@pytest.mark.parametrize("adjust", ["all", "splits", "none"])
def test_each_value_uses_prices_as_adjusted_on_its_own_date(market, adjust):
    assert_as_adjusted_on_own_date(market, "AAA", adjust=adjust)


def test_a_week_is_in_the_units_of_its_last_day(market):
    assert_as_adjusted_on_own_date(market, "BBB", lambda day: day + timedelta(6), interval="1w")
    whole = market.features(["close", "sma(3)"], interval="1w")
    for end in sessions(90)[20::9]:
        part = market.features(["close", "sma(3)"], end=end, interval="1w")
        assert_frame_equal(part, whole.filter(pl.col("time") <= end), rel_tol=1e-12)


def store_hours(loft, rows=24):
    """Six bars a day from 3 June: a split on the second day and a dividend on the third."""
    hours = [
        datetime(2024, 6, day, hour, 30, tzinfo=UTC)
        for day in (3, 4, 5, 6)
        for hour in range(13, 19)
    ]
    bars = pl.DataFrame({"time": hours, "symbol": "AAA", **walk(np.random.default_rng(0), 24)})
    halved = pl.when(pl.col("time").dt.day() > 3).then(0.5).otherwise(1)
    bars = bars.with_columns(pl.col("open", "high", "low", "close") * halved)
    loft.write_bars(bars.head(rows), interval="1h", calendar="XNYS")
    actions = {"ex_date": [june(4), june(5)], "split": [2.0, None], "dividend": [None, 1.0]}
    loft.write_actions(pl.DataFrame({"symbol": "AAA", **actions}))
    return loft


def test_intraday_features_are_adjusted_too(loft):
    store_hours(loft)
    assert_as_adjusted_on_own_date(loft, "AAA", interval="1d")
    for interval in ("1h", "2h"):
        assert_as_adjusted_on_own_date(loft, "AAA", but=5, interval=interval)


def test_a_dividend_days_bars_take_its_first_close_for_its_last(loft):
    closes = store_hours(loft).bars(interval="1h")["close"]
    found = loft.features(["ret(1)", "lag(open, 6)"], start=june(5), end=june(5), interval="1h")
    assert found["ret(1)"][0] == pytest.approx((closes[12] + 1) / closes[11] - 1)
    opens = loft.bars(interval="1h")["open"][6:12] * closes[12] / (closes[12] + 1)
    assert found["lag(open, 6)"].to_list() == pytest.approx(opens.to_list())


@pytest.mark.parametrize("rows", [9, 13, 15, 18, 20])
def test_an_intraday_value_does_not_see_the_rest_of_its_day(tmp_path, rows):
    whole, cut = (store_hours(tickloft.open(tmp_path / str(n)), n) for n in (24, rows))
    earlier = whole.features(EVERYTHING, interval="1h").head(rows)
    assert_frame_equal(cut.features(EVERYTHING, interval="1h"), earlier, check_exact=True)


def test_an_adjusted_close_links_prices_without_bringing_later_dividends(loft):
    closes = {3: 100, 4: 100, 5: 90, 6: 90, 10: 81}
    loft.write_bars(daily(closes, adj_close=[81.0] * 5), interval="1d")
    found = loft.features(["close", "ret(1)", "sma(2)", CLOSE.rolling_mean(2).alias("mean")])
    assert found["close"].to_list() == list(closes.values())
    assert found["ret(1)"].to_list()[1:] == pytest.approx([0] * 4, abs=1e-12)
    for name in ("sma(2)", "mean"):
        assert found[name].to_list()[1:] == pytest.approx([100, 90, 90, 81])
    weekly = loft.features(["open", "sma(2)"], interval="1w")
    assert weekly["open"].to_list() == pytest.approx([90, 81])
    assert weekly["sma(2)"][1] == pytest.approx(81)
    with pytest.raises(UsageError, match="later actions"):
        loft.features("sma(adj_close, 2)")


def test_the_mean_of_sampled_prices_is_adjusted_as_a_price(loft, tmp_path):
    for day, price in ((3, "100"), (4, "50")):
        write_day(tmp_path / "pages", f"2019-06-0{day}", {"1rPA": [(price, 5), (price, 9)]})
    loft.import_files(tmp_path / "pages")
    loft.write_actions(loft.bars()[1:].select("symbol", ex_date="time", split=2.0))
    loft.write_bars(loft.bars().select("time", "close", mean="close"), symbol="OTHER")
    loft.write_actions(loft.bars("OTHER")[1:].select("symbol", ex_date="time", split=2.0))
    moves = loft.bars(adjust="all").select(pl.col("mean").pct_change().over("symbol"))["mean"]
    assert sorted(moves[2:]) == [-0.5, 0]  # a user's own column of that name is no price
    assert loft.features("ret(mean, 1)")[:, 2].equals(moves)


def test_units_of_the_end_match_the_adjusted_bars(market):
    bars = market.bars("AAA", end="2024-04-01", adjust="all")
    found = market.features("sma(5)", "AAA", "2024-02-01", "2024-04-01", units="end")
    assert found["sma(5)"].to_list() == pytest.approx(bars["close"].rolling_mean(5)[-len(found) :])


@settings(max_examples=8)
@given(st.integers(0, 1000), st.integers(10, 85))
def test_deleting_later_data_changes_no_earlier_value(tmp_path_factory, seed, kept):
    features, last = EVERYTHING | {spec: spec for spec in COMPARED}, sessions(90)[kept]
    whole, cut = (
        store_market(tickloft.open(tmp_path_factory.mktemp("loft")), *daily_market(seed), until)
        for until in (date.max, last)
    )
    earlier = whole.features(features).filter(pl.col("time") <= last)
    assert_frame_equal(cut.features(features), earlier, check_exact=True)


@settings(max_examples=12)
@given(st.integers(0, 89), st.integers(0, 40))
def test_a_value_does_not_depend_on_the_window(market, first, length):
    start, end = sessions(130)[first], sessions(130)[first + length]
    for features in (EVERYTHING, COMPARED[:2], COMPARED[2], COMPARED[3]):
        expected = market.features(features).filter(pl.col("time").is_between(start, end))
        assert_frame_equal(market.features(features, None, start, end), expected, check_exact=True)


def test_every_way_of_reading_and_placing_gives_the_same(loft, small_files, monkeypatch):
    bars, actions = daily_market(days=1200)
    store_market(loft, bars, actions)
    features = ["sma(5)", "ret(1)", "1 / (close - close)", "exp(volume)"]
    alone = pl.concat(loft.features(features, symbol) for symbol in bars["symbol"].unique())
    compared = loft.features(COMPARED)
    weekly = loft.features(features, interval="1w")
    for module in ("tape", "features.series_reader"):
        monkeypatch.setattr(f"tickloft.research.{module}.BLOCK_ROWS", 700)
    monkeypatch.setattr("tickloft.research.features.table._BATCH_ROWS", 1500)
    start = sessions(700)[-1]
    for held in (10**9, 1):  # results lie in blocks of time, then by symbol
        monkeypatch.setattr("tickloft.research.features.series_reader._ROWS_HELD", held)
        assert_frame_equal(loft.features(features), alone.sort("time", "symbol"), check_exact=True)
        assert_frame_equal(loft.features(COMPARED), compared, check_exact=True)
        later = alone.filter(pl.col("time") >= start).sort("time", "symbol")
        assert_frame_equal(loft.features(features, start=start), later, check_exact=True)
    assert_frame_equal(loft.features(features, interval="1w"), weekly, check_exact=True)


def test_reading_only_recent_bars_gives_the_same(loft, monkeypatch):
    bars, actions = daily_market(days=900)
    days, time, symbol = sessions(900), pl.col("time"), pl.col("symbol")
    # One symbol is halted, one stands still and one lacks closes, all for longer than a window.
    lately = time.is_between(days[500], days[884])
    bars = bars.filter(~(lately & (symbol == "AAA")))
    held = pl.when(lately & (symbol == "DDD")).then(70).when(~lately | (symbol != "BBB"))
    store_market(loft, bars.with_columns(close=held.then(CLOSE)), actions)
    specs = [
        "sma(ret(3), 9)",
        "rsi(2)",
        "lag(std(5), 4)",
        "atr(2)",
        "rank(vol(6))",
        "gap()",
        "max(7)",
    ]
    whole = loft.features(specs).filter(time >= days[884])
    starts = []
    monkeypatch.setattr(
        "tickloft.research.features.table.recent_start",
        lambda _, memory: starts.append(memory) or Bound.parse(days[884 - memory - 9]),
    )
    for spec in specs:
        found = loft.features(spec, start=days[884])
        assert_frame_equal(found, whole.select(found.columns), rel_tol=1e-9, abs_tol=1e-9)
    assert len(starts) == len(specs)


def test_a_feature_knows_its_unit():
    expected = {
        PRICE: ["close", "sma(20)", "bb_upper(20, 2)", "atr(14)", "vwap()", "2 * kama(10)"],
        VOLUME: ["sma(volume, 20)", "obv()"],
        PURE: ["rsi(14)", "close / sma(5)", "rank(close)", "gap()"],
        (1, 1): ["close * volume"],
        None: ["log()"],
    }
    for unit, specs in expected.items():
        for name, tree in parse_features(specs).items():
            assert degrees_of(tree, price_columns(sampled=True)) == unit, name


def test_a_date_is_each_calendars_own_day(loft):
    for symbol, calendar in (("NYC", "XNYS"), ("TYO", "XTKS")):
        hours = [datetime(2024, 6, 3, tzinfo=UTC) + timedelta(hours=hour) for hour in range(72)]
        bars = pl.DataFrame({"time": hours, "symbol": symbol, "close": np.arange(72.0)})
        loft.write_bars(bars, interval="1h", calendar=calendar)
    found = loft.features(["close", "lag(1)"], None, june(4), june(4), interval="1h")
    bars = loft.bars(None, june(4), june(4), interval="1h")
    assert found.rows() == bars.select("time", "symbol", CLOSE, before=CLOSE - 1).rows()


def test_ranks_and_z_scores_compare_the_symbols_of_one_time(market):
    found = market.features(["ret(3)", "rank(ret(3))", "zscore(ret(3))"]).to_pandas()
    by_time = found.groupby("time")["ret(3)"]
    np.testing.assert_allclose(found["rank(ret(3))"], by_time.rank(pct=True))
    scores = (found["ret(3)"] - by_time.transform("mean")) / by_time.transform("std")
    np.testing.assert_allclose(found["zscore(ret(3))"], scores)


def test_a_market_is_not_ranked_against_one_that_closes_later(loft):
    for symbol, close, calendar in (("A", 1, "XTKS"), ("B", 3, "XTKS"), ("C", 2, "XNYS")):
        loft.write_bars(daily({3: close}, symbol), interval="1d", calendar=calendar)
    assert loft.features("rank(close)")["rank(close)"].to_list() == [0.5, 1, 2 / 3]


def test_a_missing_value_is_skipped(loft):
    bars = daily({3: 1, 4: 2, 5: 3, 6: 4, 7: 6, 10: 8})
    loft.write_bars(bars.with_columns(close=CLOSE.replace(3, None)), interval="1d")
    found = loft.features(["sma(2)", "ret(1)", "ema(2)", "lag(1)"])
    assert found["sma(2)"].to_list() == [None, 1.5, None, 3, 5, 7]
    assert found["ret(1)"].to_list() == pytest.approx([None, 1, None, 1, 0.5, 1 / 3])
    assert found["ema(2)"].is_null().to_list() == [True, False, True, False, False, False]
    assert found["lag(1)"].to_list() == [None, 1, 2, None, 4, 6]


def test_returns_from_zero_and_negative_prices_are_null(loft):
    loft.write_bars(daily({3: 1, 4: 0, 5: -5, 6: -2.5, 7: 2, 10: 4}), interval="1d")
    found = loft.features(["logret(1)", "ret(1)", "ln()"])
    assert found["logret(1)"].to_list() == pytest.approx([None] * 5 + [np.log(2)])
    assert found["ret(1)"].to_list() == [None, -1, None, None, None, 1]
    assert found["ln()"].null_count() == 3


def test_averages_stay_exact_as_a_price_falls_by_many_powers_of_ten(loft):
    closes = 1e14 * np.exp(np.random.default_rng(0).normal(-0.03, 0.01, 1000).cumsum())
    loft.write_bars(pl.DataFrame({"time": sessions(1000), "symbol": "AAA", "close": closes}))
    found = loft.features(["sma(20)", "std(20)"])[19:]
    windows = np.lib.stride_tricks.sliding_window_view(closes, 20)
    np.testing.assert_allclose(found["sma(20)"], windows.mean(axis=1), rtol=1e-9)
    np.testing.assert_allclose(found["std(20)"], windows.std(axis=1), rtol=1e-7)


def test_no_return_runs_from_one_listing_to_the_next(loft):
    loft.write_bars(pl.concat([daily({3: 12, 4: 13}, "XYZ"), daily({4: 200, 6: 190}, "OLD")]))
    loft.delist("XYZ", june(4))
    loft.rename("OLD", "XYZ", june(6))
    assert loft.features("ret(1)", "XYZ")["ret(1)"].to_list() == pytest.approx([None, -0.05])
    assert loft.features("ret(1)")["ret(1)"].null_count() == 2


def test_every_talib_function_works_and_ignores_later_bars():
    bars = walk(np.random.default_rng(0), 400) | {"periods": np.full(400, 5.0)}
    for name in talib.get_functions():
        for output in abstract.Function(name).output_names:
            indicator = find_indicator(f"{name.lower()}_{output}") or find_indicator(name.lower())
            if indicator.clocks:
                continue
            whole, *earlier = (
                indicator.compute(*(bars[c][:n] for c in indicator.inputs), **indicator.parameters)
                for n in (400, *range(300, 340))
            )
            for early in earlier:
                assert np.array_equal(whole[: len(early)], early, equal_nan=True), (name, output)


@pytest.mark.parametrize("n", [2, 14, 500])
def test_the_rsi_is_talibs_over_long_and_flat_stretches(n):
    closes = np.append(np.full(n + 9, 100.0), walk(np.random.default_rng(0), 50_000)["close"])
    closes[3000:3400] = closes[3000]
    with np.errstate(all="ignore"):
        found = find_indicator("rsi").compute(closes, n)
    np.testing.assert_allclose(found, talib.RSI(closes, n), 1e-10, 1e-10)


def test_whole_number_outputs_are_null_while_they_warm_up(market):
    assert market.features("cdldoji()", "DDD")["cdldoji()"].null_count() == 10


def test_names_can_be_given_and_used(market):
    found = market.features({"*": "ret(2)", "move": CLOSE.pct_change(2), "order": "rank(move)"})
    assert found.columns == ["time", "symbol", "*", "move", "order"]
    assert found["order"].equals(market.features("rank(ret(2))")[:, 2], check_names=False)


def test_a_window_without_rows_keeps_the_columns(market):
    found = market.features(["sma(3)", "rank(close)"], start="2030-01-01")
    assert found.is_empty()
    assert found.dtypes == [pl.Date, pl.String, pl.Float64, pl.Float64]


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ("smaa(20)", "did you mean sma"),
        ("sma(20", "not understood"),
        ("close.real.x", "not understood"),
        ("sma('20')", "not understood"),
        ("2 % close", "not understood"),
        ("sma(1e999)", "not understood"),
        ("\0", "NUL"),
        ("sma(0)", "out of its range"),
        ("vol(1)", "out of its range"),
        ("macd_signal(12, 26, 0)", "out of its range"),
        ("sma(2.5)", "whole number"),
        ("lag(-1)", "whole number"),
        ("sma(10001)", "at most 10,000"),
        ("sma(1, 2)", "takes timeperiod"),
        ("sma(n=2)", "takes timeperiod"),
        ("atr(close)", "replace all or none"),
        ("rank(3)", "takes one feature"),
        ("fwd_ret(5)", "looks ahead"),
        ("rsi", r"write rsi\(\)"),
        ("close+" * 40 + "1", "longer than 200"),
        ([f"sma({n})" for n in range(1, 102)], "from 1 to 100"),
        ([], "from 1 to 100"),
        (20, "text, a Polars expression"),
        (CLOSE * 2, "alias"),
        (CLOSE.shift(-1).alias("x"), "looks ahead"),
        ((CLOSE / CLOSE.mean()).alias("x"), "looks ahead"),
        (CLOSE.backward_fill().alias("x"), "looks ahead"),
        (CLOSE.rank().over("time").alias("x"), "use rank"),
        (pl.col("symbol").alias("x"), "no number"),
    ],
    ids=lambda value: str(value)[:20].replace("\0", ""),
)
def test_bad_features_are_refused(market, feature, message):
    with pytest.raises(UsageError, match=message):
        market.features(feature)


def test_a_data_set_of_bars_by_activity_is_refused(traded):
    with pytest.raises(UsageError, match="bars of trades by time"):
        traded.dataset("sma(3)", interval="50 trades")


def test_indicators_match_the_worked_example(loft, shared):
    worked = pl.read_csv(shared / "files/pairs/indicators/worked_502_days.csv")
    loft.write_bars(worked[:, :6], symbol="SPY")
    specs = {
        "sma20": "sma(20)",
        "bb_upper": "bb_upper(20,2)",
        "bb_lower": "bb_lower(20,2)",
        "ema20": "ema(20)",
        "rsi14": "rsi(14)",
        "true_range": "trange()",
        "atr14": "atr(14)",
        "macd": "macd(12,26,9)",
        "macd_signal": "macd_signal()",
        "macd_hist": "macd_hist()",
    }
    found = loft.features(specs)[:, 2:]
    assert_frame_equal(found, worked.select(*specs), rel_tol=0, abs_tol=1e-10)
