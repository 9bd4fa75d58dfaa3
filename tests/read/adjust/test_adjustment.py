import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tickloft
from tests.read.frames import daily, ohlcv, ticks
from tickloft.errors import ConflictError, InputError, UsageError
from tickloft.kernels.adjust import cumulate
from tickloft.market.intervals import DAY
from tickloft.read.bars.applied import applied_steps

MONDAY, TUESDAY, WEDNESDAY, THURSDAY = (date(2024, 6, n) for n in (3, 4, 5, 6))


def action(ex_date, symbol="AAA", **amounts):
    return pl.DataFrame({"symbol": symbol, "ex_date": ex_date, **amounts})


def closes(loft, adjust="all", **asked):
    return pytest.approx(loft.bars(adjust=adjust, **asked)["close"].to_list(), rel=1e-12)


@given(st.integers(0, 9999), st.booleans())
def test_each_row_gets_the_product_of_its_later_steps(seed, in_time):
    random = np.random.default_rng(seed)
    owners, times = random.integers(0, 4, (2, random.integers(0, 30))) * [[1], [2]]
    times = np.sort(times) if in_time else times
    step_owners, cuts = random.integers(0, 5, 8), np.sort(random.integers(-1, 9, 8))
    steps = random.random(8)
    expected = [
        steps[(step_owners == o) & (cuts > t)].prod() for o, t in zip(owners, times, strict=True)
    ]
    assert cumulate(owners, times, step_owners, cuts, steps, 5) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("first", "basis"), [(25, "splits"), (25, "all"), (100, "raw"), (100, None)]
)
def test_split_from_two_sources_counts_once(loft, first, basis):
    loft.write_bars(daily([first, 26]), basis=basis)
    loft.write_actions(action(TUESDAY, split=4))
    again = loft.write_actions(action(TUESDAY, split=4.000004))
    assert (again.version, again.notes) == (None, [])
    assert closes(loft) == closes(loft, "splits").expected == [25, 26]
    assert closes(loft, "none") == [first, 26]


def test_split_without_a_step_asks_for_the_basis(loft):
    loft.write_bars(pl.concat([daily([25, 26]), daily([25, 26], symbol="BBB")]))
    loft.write_actions(pl.concat([action(TUESDAY, split=4.0), action(TUESDAY, "BBB", split=1.25)]))
    for read in (loft.bars, loft.replay):
        with pytest.raises(UsageError, match=r"AAA has a split of 4 on 2024-06-04.*basis"):
            read(adjust="splits")
    with pytest.raises(UsageError, match=r"BBB has a split of 1.25"):
        loft.bars("BBB", adjust="all")
    loft.write_bars(daily([25, 26], symbol="BBB"), basis="raw")
    assert closes(loft, symbols="BBB") == [20, 26]
    assert closes(loft, symbols="AAA", end=MONDAY) == [25]


def test_split_shows_in_the_open_although_the_day_undid_it(loft):
    loft.write_bars(daily([10, 11]).with_columns(open=pl.Series([10.0, 98])))
    loft.write_actions(action(TUESDAY, split=0.1))
    assert ohlcv(loft.bars(adjust="all"))[0] == (100, 100, 100, 100, 100)


def test_later_split_reaches_back_unless_it_lies_after_the_end(loft):
    loft.write_bars(daily([200, 202]))
    assert closes(loft) == [200, 202]
    loft.write_actions(action(WEDNESDAY, split=2))
    assert closes(loft) == [200, 202]
    loft.write_bars(daily([102], "2024-06-05", volume=2000.0))
    assert loft.bars(adjust="all").select("close", "volume").rows() == [
        (100, 2000),
        (101, 2000),
        (102, 2000),
    ]
    assert closes(loft, end=TUESDAY) == [200, 202]


def test_split_and_dividend_on_one_day(loft):
    loft.write_bars(daily([100, 51, 52], vwap=[100.0, 51, 52]))
    loft.write_actions(action(TUESDAY, split=2, dividend=1))
    bars = loft.bars(adjust="all")
    assert (
        bars["close"].round(6).to_list() == bars["vwap"].round(6).to_list() == [49.038462, 51, 52]
    )
    assert bars["volume"].to_list() == [2000, 1000, 1000]
    assert closes(loft, "splits") == [50, 51, 52]


def test_dividend_without_a_bar_takes_the_next_close_even_beyond_the_end(loft):
    loft.write_bars(pl.concat([daily([100]), daily([49], "2024-09-03")]), interval="1d")
    loft.write_actions(
        pl.concat([action(TUESDAY, dividend=2.0), action(THURSDAY, split=2.0)], how="diagonal")
    )
    assert closes(loft, end=TUESDAY) == [98]
    assert closes(loft) == [49, 49]


@pytest.mark.parametrize("series", ["raw", "splits"])
@pytest.mark.parametrize("reports", [["raw"], ["splits"], ["raw", "splits"], ["splits", "raw"]])
def test_dividend_is_converted_to_the_unit_of_the_prices(loft, series, reports):
    loft.write_bars(daily([100, 96, 24] if series == "raw" else [25, 24, 24]), basis=series)
    loft.write_actions(action(WEDNESDAY, split=4))
    for basis in reports:
        amount = 4 if basis == "raw" else 1
        assert loft.write_actions(action(TUESDAY, dividend=amount), basis=basis).notes == []
    assert closes(loft) == [24, 24, 24]
    assert len(loft.table("actions")) == 2


def test_dividend_keeps_its_weight_when_its_series_is_replaced(loft):
    # The source holds a split that lies after its last row, and that it does not list.
    loft.write_bars(daily([25, 24]), basis="splits")
    loft.write_actions(action(TUESDAY, dividend=1), basis="splits")
    loft.write_bars(daily([100, 96]), basis="raw", replace=True)
    assert closes(loft) == [96, 96]


def test_disagreement_is_reported_and_the_later_source_wins(loft):
    loft.write_bars(daily([100, 98, 49]))
    loft.write_actions(action(TUESDAY, dividend=1))
    (note,) = loft.write_actions(action(TUESDAY, dividend=2)).notes
    assert "AAA's dividend of 2024-06-04: this one gives 2, and it replaces the stored 1" in note
    assert closes(loft) == [98, 98, 49]
    loft.write_actions(action(WEDNESDAY, split=2))
    for day in (10, 12):
        with pytest.raises(ConflictError, match="one like it is stored for 2024-06-05"):
            loft.write_actions(action(date(2024, 6, day), split=2))


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (action(TUESDAY, split=-2), "above zero"),
        (action(TUESDAY, split=[2.0, 3.0]), "keep one"),
        (action(TUESDAY, dividend=0.0, spinoff=0.8), "spinoff.*factor"),
        (action(TUESDAY, split="two"), "two"),
        (action("June", split=2), "June"),
        (action([TUESDAY, None], split=2), "row 2"),
        (action(TUESDAY, symbol=["AAA", None], split=2), "row 2"),
        (action(TUESDAY, ratio=2), "split, dividend or factor"),
    ],
)
def test_faulty_actions_store_nothing(loft, frame, cause):
    loft.write_bars(daily([1]))
    with pytest.raises(InputError, match=cause):
        loft.write_actions(frame)
    assert loft.table("actions").is_empty()


def test_ex_date_is_never_shifted_between_zones(loft):
    stamp = pd.Timestamp("2024-06-04", tz="Asia/Tokyo")
    loft.write_actions(pd.DataFrame({"symbol": ["AAA"], "ex_date": [stamp], "split": [2]}))
    loft.write_actions(action("2024-06-04T00:00:00+09:00", dividend=1))
    assert loft.table("actions")["ex_date"].to_list() == [TUESDAY, TUESDAY]


def test_adjusted_close_stands_in_for_missing_actions(loft):
    loft.write_bars(daily([100, 100, 50, 50, 50], adj_close=[45.0, None, 45, 49, None]))
    assert closes(loft) == [45, 45, 45, 49, 50]
    assert closes(loft, end=TUESDAY) == [100, 100]
    assert loft.bars(adjust="all")["volume"].to_list() == [1000] * 5
    with pytest.raises(UsageError, match=r'is a split.*"2024-06-05", split=2') as asked:
        loft.bars(adjust="splits")
    assert loft.bars(**asked.value.choices[0].options)["close"][0] == pytest.approx(45)
    assert ohlcv(loft.bars(adjust="all", interval="1w"))[0][0] == pytest.approx(45)
    loft.write_actions(action(WEDNESDAY, split=2))
    assert closes(loft) == [45, 45, 45, 49, 50]
    assert closes(loft, "splits") == [50] * 5


@pytest.mark.parametrize("digits", [2, 6])
def test_a_small_step_with_the_ratio_of_a_split_is_a_question_and_a_dividend_is_not(loft, digits):
    ratios = {"S1": 1.2, "S2": 1.05, "S3": 7 / 6, "S4": 0.9, "CASH": 61.37 / (61.37 - 1.55)}
    after = {name: round(61.37 / ratio, 2) for name, ratio in ratios.items()}
    loft.write_bars(
        pl.concat(
            daily(
                [61.37, close], symbol=name, adj_close=[round(61.37 / ratios[name], digits), close]
            )
            for name, close in after.items()
        ),
        basis="raw",
    )
    assert closes(loft, "splits", symbols="CASH") == [61.37, after.pop("CASH")]
    for name in after:
        with pytest.raises(UsageError, match=f"{name}'s .* whether that is a split"):
            loft.bars(name, adjust="splits")
    loft.fix("S1", TUESDAY, split=1.2, note="six for five")
    loft.fix("S2", TUESDAY, split=1, note="it was cash")
    assert closes(loft, "splits", symbols="S1") == [61.37 / 1.2, after["S1"]]
    assert closes(loft, "splits", symbols="S2") == [61.37, after["S2"]]


def test_a_listed_dividend_accounts_for_one_step_and_not_for_an_equal_one_nearby(loft):
    loft.write_bars(daily([100, 99, 99, 98], adj_close=98.0), basis="raw")
    loft.write_actions(action(TUESDAY, dividend=1))
    assert closes(loft) == [98] * 4


def test_a_fixed_split_does_not_bring_back_a_factor_that_the_prices_hold(loft):
    loft.write_bars(daily([80, 40]), basis="all")
    loft.write_actions(action(TUESDAY, factor=0.9))
    loft.fix("AAA", TUESDAY, split=2, note="the vendor missed it")
    assert closes(loft) == [40, 40]


def test_weeks_are_made_of_adjusted_days(loft):
    loft.write_bars(daily([100, 104, 51, 50], "2024-06-03"))
    loft.write_actions(action(WEDNESDAY, split=2))
    assert ohlcv(loft.bars(interval="1w", adjust="all")) == [(50, 52, 50, 50, 6000)]
    assert ohlcv(loft.bars(end=TUESDAY, interval="1w", adjust="all")) == [
        (100, 104, 100, 100, 3000)
    ]


def test_stored_week_with_a_split_inside_keeps_only_its_close(loft):
    loft.write_bars(
        pl.concat([daily([100], "2024-05-27"), daily([51], "2024-06-03")]), interval="1w"
    )
    loft.write_actions(action(WEDNESDAY, split=2))
    assert ohlcv(loft.bars(interval="1w", adjust="all")) == [
        (50,) * 4 + (2000,),
        (None,) * 3 + (51, None),
    ]


@pytest.mark.parametrize("interval", ["30s", "1m", "1h"])
def test_intraday_bars_change_where_the_trading_day_does(loft, interval):
    trades = ticks(
        "2024-06-03 19:59 100 1; 23:00 102 1; 2024-06-04 00:30 104 1; 08:00 52 1; 19:59 50 1;"
        "20:00:01 51 1 35; 22:00 60 1 24"
    )
    loft.write_ticks(trades, calendar="XNYS", conditions="finnhub-us")
    loft.write_actions(action(TUESDAY, split=2, dividend=1))
    factor = 51 / 52 / 2
    assert closes(loft, interval=interval) == [
        100 * factor,
        102 * factor,
        104 * factor,
        52,
        50,
        51,
        60,
    ]
    assert closes(loft, interval=interval, end=MONDAY) == [100, 102, 104]
    assert closes(loft) == [100 * factor, 51]


def test_each_interval_keeps_its_own_basis(loft):
    minutes = ticks("2024-06-03 14:00 100 1; 2024-06-04 14:00 24 1")
    loft.write_bars(daily([25, 24]), basis="splits")
    loft.write_ticks(minutes)
    loft.write_actions(action(TUESDAY, split=4, dividend=1))
    assert closes(loft) == closes(loft, interval="1m").expected == [24, 24]


def test_split_in_a_derived_day_reaches_the_stored_ones(loft):
    loft.write_bars(daily([100]), calendar="XNYS")
    minute = daily([51]).with_columns(ticks("2024-06-04 14:00 0 0")["time"])
    loft.write_bars(minute, interval="1m")
    loft.write_actions(action(TUESDAY, split=2))
    assert closes(loft) == [50, 51]


@settings(max_examples=5)
@given(
    st.lists(
        st.sampled_from(["bars", "correction", "split", "dividend", "ticks"]),
        min_size=2,
        max_size=4,
    )
)
def test_later_data_never_changes_an_earlier_version(tmp_path_factory, writes):
    path = tmp_path_factory.mktemp("history") / "loft"
    loft = tickloft.open(path)
    asked = [
        {"adjust": "all"},
        {"interval": "1w", "adjust": "splits"},
        {"interval": "2h", "adjust": "all"},
    ]
    version = loft.write_bars(daily([50, 51]), calendar="XNYS").version
    seen = {version: [loft.bars(**one) for one in asked]}
    for n, write in enumerate(writes):
        day = date(2024, 6, 4 + n)
        report = {
            "bars": lambda day=day, n=n: loft.write_bars(daily([52 + n, 53], str(day))),
            "correction": lambda n=n: loft.write_bars(daily([49 - n])),
            "split": lambda day=day: loft.write_actions(action(day, split=1.1), append=True),
            "dividend": lambda day=day: loft.write_actions(action(day, dividend=0.5), append=True),
            "ticks": lambda day=day: loft.write_ticks(ticks(f"{day} 14:00 48 1; 17:00 47 2")),
        }[write]()
        seen[report.version] = [loft.bars(**one) for one in asked]
    for reader in (loft, tickloft.open(path)):
        for version, frames in seen.items():
            for one, frame in zip(asked, frames, strict=True):
                assert_frame_equal(reader.bars(**one, as_of=version), frame, check_exact=True)


@pytest.mark.parametrize("interval", ["1d", "1m"])
def test_wide_reads_agree_with_the_formula_before_and_after_caching(loft, interval):
    random = np.random.default_rng(7)
    names = [f"S{n:03}" for n in range(300)]
    bars = pl.concat(daily(random.uniform(90, 110, 40), symbol=name, note=name) for name in names)
    bars = bars.with_columns(
        split=random.choice([1, 1.1, 0.9], len(bars), p=[0.98, 0.01, 0.01]),
        dividend=random.choice([0, 0.7], len(bars), p=[0.97, 0.03]),
        volume=pl.when(pl.col("close") < 109).then("volume"),
    )
    loft.write_actions(bars.select("symbol", "split", "dividend", ex_date="time"))
    end = bars["time"][30]
    if interval == "1m":
        bars = bars.with_columns(
            pl.col("time").cast(pl.Datetime("us", "UTC")) + pl.duration(hours=9)
        )
    loft.write_bars(bars.drop("split", "dividend"), interval=interval)

    def later(factor):
        return factor.cum_prod(reverse=True).shift(-1, fill_value=1).over("symbol")

    close, split = pl.col("close"), pl.col("split")
    expected = bars.filter(
        pl.col("time").cast(pl.Date) <= end, pl.col("symbol") < "S200"
    ).with_columns(
        pl.col("open", "high", "low", "close")
        * later(close / (close + pl.col("dividend")) / split),
        pl.col("volume") * later(split),
    )
    reads = [loft.bars(names[:200], end=end, interval=interval, adjust="all") for _ in range(4)]
    assert_frame_equal(
        reads[0], expected.drop("split", "dividend").sort("time", "symbol"), rel_tol=1e-13
    )
    assert_frame_equal(reads[-1], reads[0], check_exact=True)


def test_bars_of_adjusted_ticks_are_not_split_again(loft):
    trades = ticks("2024-06-03 14:00 25 1; 2024-06-04 14:00 26 1")
    loft.write_ticks(trades, calendar="XNYS", basis="splits")
    loft.write_actions(action(TUESDAY, split=4))
    for interval in ("1s", "1m", "1h", "1d"):
        assert closes(loft, interval=interval) == [25, 26]


def test_small_adjusted_read_needs_no_numba(loft, tmp_path):
    loft.write_bars(daily([100, 50]))
    loft.write_actions(action(TUESDAY, split=2, dividend=1))
    script = (
        "import sys, tickloft; tickloft.open(sys.argv[1]).bars(adjust='all');"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "loft"], check=True)


def test_check_shows_disagreements_until_they_are_fixed(loft):
    loft.write_bars(daily([100, 98, 97]))
    loft.write_bars(daily([100, 98, 97]), symbol="BBB")
    loft.write_actions(action(TUESDAY, split=1.05, dividend=1))
    loft.write_actions(action(TUESDAY, split=1.05, dividend=1.00001))
    assert loft.check().ok
    loft.write_actions(action(TUESDAY, dividend=2))
    loft.write_actions(pl.concat([action(day, split=1.05) for day in (TUESDAY, WEDNESDAY)]))
    assert loft.write_actions(action(TUESDAY, dividend=2)).version is None
    assert sorted(loft.check().frame.select("symbol", "kind", "end", "detail").rows()) == [
        ("AAA", "disputed action", "2024-06-04", "dividend of 2.0, which replaced one of 1.0"),
        ("AAA", "disputed action", "2024-06-05", "equal splits on both days"),
    ]
    assert "reports disagree: 2" in str(loft.check())
    assert loft.check("BBB").ok
    assert loft.check(end="2024-06-03").ok
    loft.fix("AAA", TUESDAY, dividend=2, note="as the company says")
    loft.fix("AAA", WEDNESDAY, split=1, note="misdated")
    assert loft.check().ok


def test_actions_are_counted_as_rows(loft):
    first = loft.write_actions(action(TUESDAY, split="4:1", dividend=1))
    assert (first.rows_read, first.rows_stored) == (1, 1)
    both = pl.concat([action(day, split=4, dividend=1) for day in (TUESDAY, date(2025, 6, 3))])
    second = loft.write_actions(both)
    assert (second.rows_stored, second.rows_already_there) == (1, 1)
    with pytest.raises(InputError, match="no valid split"):
        loft.write_actions(both.with_columns(split=pl.lit([2])))


@pytest.mark.parametrize(
    ("text", "basis"),
    [
        ("symbol,ex_date,split,dividend\nAAA,2024-06-03,1,0\nAAA,2024-06-04,,2\n", "raw"),
        ("date,Ex Date,dividend\n2024-06-20,2024-06-03,\n2024-06-21,2024-06-04,2\n", "raw"),
        ("Date,Dividends\n2024-06-03,0\n2024-06-04,2\n", "splits"),
    ],
)
def test_a_file_may_hold_actions_alone(loft, tmp_path, text, basis):
    loft.write_bars(daily([100, 98]))
    (path := tmp_path / "AAA.csv").write_text(text)
    report = loft.import_files(path)
    assert (report.rows_read, report.rows_stored, report.rows_skipped) == (2, 1, 1)
    assert loft.table("actions").select("ex_date", "basis").rows() == [(TUESDAY, basis)]
    assert closes(loft) == [98, 98]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("date,px,dividend\n2024-06-04,98,2\n", "close"),
        ("date,dividend\n2024-06-04,1\n,2\n", "line 3"),
    ],
)
def test_a_file_of_actions_loses_nothing_silently(loft, tmp_path, text, cause):
    (path := tmp_path / "AAA.csv").write_text(text)
    with pytest.raises(tickloft.ImportFailedError, match=cause):
        loft.import_files(path)


def test_an_action_adds_to_the_steps_of_adj_close_and_never_doubles_one(loft):
    loft.write_bars(daily([100, 50, 49, 49, 40], adj_close=[49.0, 49, 49, 49, 40]), calendar="XNYS")
    hours = ticks("2024-06-03 14:30 100 1; 2024-06-04 14:30 50 1; 2024-06-05 14:30 49 1")
    loft.write_bars(hours.select("time", "symbol", close="price"), interval="1h")
    assert closes(loft, interval="1h") == [49, 49, 49]
    loft.write_actions(action(date(2024, 6, 7), factor=40 / 49))
    assert closes(loft) == [40] * 5
    loft.write_actions(action(WEDNESDAY, dividend=1))
    loft.write_actions(action(TUESDAY, split=2))
    assert closes(loft) == [40] * 5
    assert closes(loft, "splits") == [50, 50, 49, 49, 40]
    loft.fix("AAA", WEDNESDAY, dividend=0, note="never paid")
    loft.fix("AAA", "2024-06-07", factor=1, note="no spin-off")
    assert closes(loft) == [50, 50, 49, 49, 40]


@pytest.mark.parametrize(("left", "split"), [(97, 1), (89, 2), (60, 1)])
def test_a_dividend_hides_no_other_step_of_its_day(loft, left, split):
    prices = [100 * split, left, left]
    listed = {"dividend": [0, 1, 0], "split": [1, split, 1]}
    loft.write_bars(daily(prices, adj_close=float(left), **listed), basis="raw")
    assert closes(loft) == [left] * 3


def test_rounding_of_adj_close_is_no_step_where_actions_are_stored(loft):
    prices = np.round(np.random.default_rng(1).uniform(2, 2.2, 30), 2)
    exact = prices * np.where(np.arange(30) < 20, prices[20] / (prices[20] + 0.3), 1)
    loft.write_bars(daily(prices, adj_close=exact.round(2)))
    assert loft.bars(adjust="all")["close"].to_list() == pytest.approx(exact.round(2), rel=2e-6)
    loft.write_actions(action(date(2024, 7, 1), dividend=0.3))
    assert closes(loft) == exact.tolist()


def test_dividends_of_one_day_add_up_and_one_that_may_have_moved_is_a_question(loft):
    loft.write_bars(daily([100, 95, 95, 95]))
    loft.write_actions(action(TUESDAY, dividend=[1.0, 4.0]))
    assert closes(loft) == [95] * 4
    with pytest.raises(ConflictError, match="one like it is stored for 2024-06-04"):
        loft.write_actions(action(THURSDAY, dividend=5))
    loft.fix("AAA", TUESDAY, dividend=0, note="misdated")
    loft.write_actions(action(THURSDAY, dividend=5))
    assert closes(loft) == [95, 90.25, 90.25, 95]


def test_daily_dividends_written_one_by_one_are_asked_about_once(loft):
    loft.write_actions(action(MONDAY, dividend=0.0014))
    with pytest.raises(ConflictError) as asked:
        loft.write_actions(action(TUESDAY, dividend=0.0014))
    loft.write_actions(action(TUESDAY, dividend=0.0014), **asked.value.choices[-1].options)
    loft.write_actions(action(WEDNESDAY, dividend=0.0014))
    assert loft.table("actions")["ex_date"].to_list() == [MONDAY, TUESDAY, WEDNESDAY]


def test_a_spin_off_may_hide_the_step_of_a_split_on_its_day(loft):
    loft.write_bars(daily([100, 100]), basis="raw")
    loft.write_actions(action(TUESDAY, split=0.5, factor=0.5))
    assert closes(loft, "splits") == [200, 100]
    assert closes(loft) == [100, 100]


def test_a_fund_that_pays_daily_keeps_each_dividend(loft):
    for day in (MONDAY, TUESDAY, WEDNESDAY):
        loft.write_bars(daily([10], str(day), dividend=0.001), interval="1d")
    assert len(loft.table("actions")) == 3


def test_a_split_inside_a_long_hole_is_not_applied_to_adjusted_prices(loft):
    loft.write_bars(pl.concat([daily([25]), daily([26], "2024-09-03")]), interval="1d")
    loft.write_actions(action(THURSDAY, split=4))
    with pytest.raises(UsageError, match="no step"):
        loft.bars(adjust="all")


@pytest.mark.parametrize("basis", ["splits", "all"])
def test_a_fixed_split_that_the_vendor_missed_is_applied_while_it_shows(loft, basis):
    loft.write_bars(daily([80, 40]), basis=basis)
    loft.fix("AAA", TUESDAY, split=2, note="the vendor missed it")
    assert loft.check().ok
    assert closes(loft) == [40, 40]
    loft.write_bars(daily([40, 40]), basis=basis, replace=True)
    assert closes(loft) == [40, 40]


def test_actions_and_instruments_are_read_like_any_file(loft, tmp_path):
    text = "Opérations\nTicker;Ex Date;Dividende;Payé le\nAAA;15/03/2024;0,5;avril\n"
    (path := tmp_path / "paid.csv").write_bytes(text.encode("cp1252"))
    loft.write_actions(path)
    stored = loft.table("actions")
    assert stored.select("ex_date", "amount", "source", "details").rows() == [
        (date(2024, 3, 15), 0.5, str(path), '{"Payé le":"avril"}')
    ]
    assert loft.write_actions(stored).version is None
    path.write_bytes("symbol;name;listed\nAAA;Société Générale;03/04/2004\n".encode("cp1252"))
    with pytest.raises(InputError, match="date_format"):
        loft.write_instruments(path)
    loft.write_instruments(path, date_format="%d/%m/%Y")
    facts = loft.table("instruments").select("name", "listed").row(0)
    assert facts == ("Société Générale", date(2004, 4, 3))


def test_a_read_says_what_it_really_applied(loft):
    loft.write_bars(pl.concat([daily([100, 50]), daily([100, 50], symbol="BBB")]))
    loft.write_bars(daily([50, 50], symbol="CCC"), basis="splits")
    loft.write_actions(action(TUESDAY, split=2, dividend=1))

    def applied(adjust):
        steps = applied_steps(loft._select(None, None, None, None), DAY, adjust)
        return steps.select("symbol", "kind").rows()

    assert applied("all") == [("AAA", "dividend"), ("AAA", "split")]
    assert applied("none") == []


@pytest.mark.parametrize("moment", ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"])
def test_explain_at_the_ends_of_time_finds_no_bar(loft, moment):
    loft.write_bars(daily([1]))
    with pytest.raises(UsageError, match="no 1h bar"):
        loft.explain("AAA", moment, interval="1h")
