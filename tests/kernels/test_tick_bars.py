import pickle

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.read.frames import ohlcv, ticks
from tickloft.errors import InputError, UsageError
from tickloft.kernels.tick_bars import day_parts, join_day_parts, minute_bars
from tickloft.market.calendars import get_calendar
from tickloft.market.conditions import ConditionTable, load_conditions

FINNHUB = load_conditions("finnhub-us")
NEW_YORK = "America/New_York"


def days(trades, conditions=FINNHUB, calendar="XNYS"):
    return join_day_parts([day_parts(trades, get_calendar(calendar), conditions)])


def test_zero_and_negative_prices_count():
    bars = minute_bars(
        ticks("1969-04-21 18:00 1 10; 18:00 0 10; 18:00 -5 20; 18:00:59 -2.5 10"), None
    )
    assert bars.drop("time", "symbol").rows() == [(1, 1, -5, -2.5, 50, -2.3, 4)]
    assert str(bars["time"][0]) == "1969-04-21 18:00:00+00:00"


def test_missing_sizes_give_no_volume():
    trades = ticks("2024-06-03 14:00 1 10; 14:01 2 10; 14:01 3 10")
    assert minute_bars(trades.drop("size"), None)["volume"].to_list() == [None, None]
    bars = minute_bars(trades.with_columns(size=pl.Series([None, None, 4.0])), None)
    assert bars.select("volume", "vwap").rows() == [(None, None), (4, 3)]


@pytest.mark.parametrize("text", [pl.String, pl.Categorical])
def test_each_code_keeps_to_what_it_may_update(text):
    trades = ticks(
        "2024-06-03 09:00 9 1 1_24; 09:30 7 2 30; 09:30 10 4 1; 09:30 10 8 20; 09:31 50 16 1,12;"
        "09:32 11 32; 09:33 60 64 99; 09:34 70 128 16; 15:00 12 256 32",
        NEW_YORK,
    ).cast({"conditions": text, "symbol": text})
    nothing = (None,) * 4
    assert ohlcv(minute_bars(trades, FINNHUB)) == [
        (9, 9, 9, 9, 1),
        (10, 10, 10, 10, 6),
        (*nothing, 16),
        (11, 11, 11, 11, 32),
        (*nothing, 64),
        (*nothing, 256),
    ]
    assert ohlcv(days(trades)) == [(10, 12, 7, 11, 374)]


def test_late_report_opens_and_closes_a_day_without_other_trades():
    assert ohlcv(days(ticks("2024-06-03 15:00 7 2 30; 16:00 9 1 12"))) == [(7, 7, 7, 7, 3)]


def test_day_built_piecewise_equals_the_whole():
    trades = ticks(
        "2024-06-03 13:31 7 2 30; 14:00 10 0; 15:00 99 3 12; 16:00 11 4; 20:00:01 12 5 35;"
        "21:00 13 6; 2024-06-04 14:00 8 1 30"
    )
    whole = days(trades)
    assert ohlcv(whole) == [(10, 12, 7, 12, 14), (8, 8, 8, 8, 1)]
    for size in (1, 2, 3):
        parts = [day_parts(p, get_calendar("XNYS"), FINNHUB) for p in trades.iter_slices(size)]
        assert_frame_equal(join_day_parts(parts), whole)


def test_ticks_outside_the_calendars_years_give_no_daily_bar():
    trades = ticks("1950-06-05 02:00 1 1; 2024-06-03 02:00 2 1; 2060-06-03 02:00 3 1")
    assert days(trades, None, "XHKG")["close"].to_list() == [2]
    for outside in (trades[:1], trades[2:], trades[:0]):
        assert days(outside, None, "XHKG").is_empty()


@pytest.mark.parametrize(
    ("rule", "column", "expected"),
    [
        ("bits = 0x10", ["10", "0x1F", "8", None], [1, 1, 0, 0]),
        ("bits = 0x10", [16, 10, 31, None], [1, 0, 1, 0]),
        ("no_bits = 0x10", ["10", "0x1F", "8", None], [0, 0, 1, 1]),
        ("codes = [12]", [["1", "12"], ["112"], [], None], [1, 0, 0, 0]),
        ("codes = [12]", [12.0, 1.0, 2.0, None], [1, 0, 0, 0]),
        ("codes_except = [1]", ["1", "1 2", "", None], [0, 1, 0, 0]),
        ("values = [1]", [True, False, True, None], [1, 0, 1, 0]),
        ('values_except = ["N Y"]', ["N Y", "N", "Y", None], [0, 1, 1, 0]),
    ],
)
def test_rules_read_any_column_type(rule, column, expected):
    table = ConditionTable.from_text(f'[[rule]]\ncolumn = "^X.*$"\n{rule}\neffect = "volume_only"')
    trades = ticks("2024-06-03 14:00 1 1; 14:01 1 1; 14:02 1 1; 14:03 1 1")
    bars = minute_bars(trades.with_columns(pl.Series("^x.*$", column)), table)
    assert bars["close"].is_null().to_list() == expected


def test_letters_may_run_together():
    table = ConditionTable.from_text(
        'code_style = "letters"\nrule = [{codes=["I"], effect="ignore"}]'
    )
    assert minute_bars(ticks("2024-06-03 14:00 1 1 @FI; 14:01 2 1 @F"), table)["close"].item() == 2


def test_table_outlives_its_file(tmp_path):
    (tmp_path / "c.toml").write_text('[[rule]]\nbits = 0x4\neffect = "ignore"')
    for table in (load_conditions(tmp_path / "c.toml"), FINNHUB):
        assert (
            ConditionTable.from_text(table.to_text()) == table == pickle.loads(pickle.dumps(table))
        )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[rule]]\ncodes = [1", "not valid TOML"),
        ("", r"\[\[rule\]\]"),
        ('[[rule]]\ncode = [1]\neffect = "ignore"', "rule 1: give"),
        ('[[rule]]\ncodes = [1]\neffect = "drop"', "rule 1: effect"),
        ('[[rule]]\nbits = "65C7"\neffect = "ignore"', "0x65C7"),
        ('[[rule]]\ncodes = 1\neffect = "ignore"', "must be a list"),
    ],
)
def test_faulty_table_names_file_and_cause(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(InputError, match=rf"c\.toml.*{cause}"):
        load_conditions(tmp_path / "c.toml")


def test_unknown_table_names_the_built_in_one():
    with pytest.raises(UsageError, match="finnhub-us"):
        load_conditions("finhub")
