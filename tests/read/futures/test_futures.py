"""Continuous futures."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tickloft
from tests.read.frames import daily, ohlcv, ticks
from tickloft.errors import UnknownSymbolError, UsageError

EXPIRIES = {"XM": "2024-06-07", "XN": "2024-06-13", "XQ": "2024-08-15"}


def describe(loft, expiries=EXPIRIES, **facts):
    contracts = {"symbol": list(expiries), "expiry": list(expiries.values())}
    loft.write_instruments(pl.DataFrame({**contracts, "root": "X", "multiplier": 50, **facts}))


@pytest.fixture
def futures(loft):
    """XN first trades more than XM on Tuesday the 4th, and less again on the 5th."""
    bars = [
        daily([100, 101, 102, 103, 104], symbol="XM", volume=[9.0, 5, 8, 2, 1]),
        daily(list(range(110, 119)), symbol="XN", volume=[1.0, 6, 7, 9, 9, 9, 9, 9, 9]),
        daily(list(range(130, 140)), symbol="XQ", volume=0.5),
    ]
    interest = pl.when(symbol="XQ").then(pl.col("close") - 131).otherwise(3.5)
    loft.write_bars(pl.concat(bars).with_columns(open_interest=interest))
    describe(loft)
    return loft


def held(loft, name, **asked):
    return "".join(contract[1] for contract in loft.bars(name, **asked)["contract"])


def closes(loft, *arguments, **asked):
    return pytest.approx(loft.bars(*arguments, **asked)["close"].to_list())


def test_each_rule_holds_what_led_on_the_session_before(futures):
    assert held(futures, "X.c.0") == "MMMMMNNNNQ"
    assert held(futures, "X.c.1") == "NNNNNQQQQ"
    assert held(futures, "X.v.0") == "MMNNNNNNNQ"
    assert held(futures, "X.v.1") == "NNQQQQQQQ"
    assert held(futures, "X.n.0") == "MMMMMNQQQQ"
    assert held(futures, "X.v.0", start="2024-06-05", end="2024-06-06") == "NN"
    assert futures.bars("X.c.3").is_empty()


def test_rolls_are_spliced_scaled_or_shifted(futures):
    span = "X.v.0", None, "2024-06-06"
    assert closes(futures, *span) == closes(futures, *span, adjust="splits").expected
    assert closes(futures, *span) == [100, 101, 112, 113]
    assert closes(futures, *span, adjust="all") == [100 * 111 / 101, 111, 112, 113]
    assert closes(futures, *span, adjust="difference") == [110, 111, 112, 113]
    assert closes(futures, "X.v.0", adjust="difference") == list(range(130, 140))
    assert futures.bars("X.v.0", adjust="all")["volume"][0] == 9
    weeks = futures.bars("X.v.0", end="2024-06-07", interval="1w", adjust="difference")
    assert (ohlcv(weeks), weeks["contract"].to_list()) == ([(110, 114, 110, 114, 39)], ["XN"])


def test_it_works_wherever_a_symbol_does(futures, tmp_path, cli):
    both = futures.bars(["XM", "X.v.0", "X.c.0"], adjust="all")
    assert both["symbol"][:3].to_list() == ["X.c.0", "X.v.0", "XM"]
    assert both["contract"][:3].to_list() == ["XM", "XM", None]
    assert_frame_equal(pl.concat(futures.replay(["XM", "X.v.0", "X.c.0"], adjust="all")), both)
    assert futures.bars("X.v.0", columns=["contract"]).columns == ["time", "symbol", "contract"]
    assert futures.features("ret(1)", "X.v.0")["ret(1)"][2] == pytest.approx(1 / 111)
    assert futures.features("sma(3)", "X.v.0", adjust="difference")["sma(3)"][2] == 111
    assert futures.panel("close", ["X.v.0", "XQ"], adjust="difference")["X.v.0"][0] == 130
    assert futures.explain("X.v.0", "2024-06-04").adjustments["kind"].to_list() == ["roll"] * 2
    futures.export(tmp_path / "x.csv", "X.v.0")
    assert pl.read_csv(tmp_path / "x.csv")["close"][2] == 112
    assert futures.latest("X.v.0")["close"].to_list() == [139]
    assert len(futures.chart("X.v.0").bars) == 10
    assert str(futures.check("X.v.0")) == str(futures.check())
    assert "X.v.0" not in futures.ls()["symbol"]
    arguments = "--store", futures.path, "bars", "X.v.0", "--adjust", "difference"
    assert b"X.v.0,130" in cli(*arguments, "--format", "csv").out


def test_minutes_and_ticks_roll_where_the_trading_day_begins(loft):
    clock = (
        "2024-06-03 14:00 {0} {1}; 2024-06-04 14:00 {0} {1}; 23:00 {0} 1; 2024-06-05 14:00 {0} 1"
    )
    for symbol, price, size in (("XM", 100, 1), ("XN", 110, 1)):
        loft.write_ticks(ticks(clock.format(price, size), symbol=symbol), calendar="CMES")
    describe(loft, {"XM": "2024-06-04", "XN": "2024-07-01"})
    assert held(loft, "X.c.0", interval="1m") == held(loft, "X.c.0", interval="1 trades") == "MMNN"
    assert closes(loft, "X.c.0", interval="1h", adjust="difference") == [110] * 4
    assert loft.ticks("X.c.0", "2024-06-04T14:00Z")["price"].to_list() == [100, 110, 110]
    assert len(loft.ticks(["X.c.0", "XM"])) == 8


def test_a_stored_symbol_of_that_name_wins(futures):
    futures.write_bars(daily([7], symbol="X.v.0"))
    assert closes(futures, "X.v.0") == [7]


def test_what_is_missing_is_named(loft):
    loft.write_bars(pl.concat([daily([5, -3], symbol="XM"), daily([6, 2, 3], symbol="XN")]))
    with pytest.raises(UnknownSymbolError, match="root X"):
        loft.bars("X.c.0")
    describe(loft, {"XM": "2024-06-04", "XN": None})
    with pytest.raises(UsageError, match="expiry of XN"):
        loft.bars("X.c.0")
    describe(loft, {"XN": "2024-07-01"})
    with pytest.raises(UsageError, match="open_interest"):
        loft.bars("X.n.0")
    with pytest.raises(UsageError, match="difference"):
        loft.bars("X.c.0", adjust="all")
    assert closes(loft, "X.c.0", adjust="difference") == [10, 2, 3]


@pytest.mark.parametrize("name", ["X.c.0", "X.v.0", "X.v.1", "X.n.0"])
def test_deleting_what_came_later_changes_no_earlier_value(tmp_path, name):
    random = np.random.default_rng(5)
    expiries = {f"X{n}": str(date(2024, 6 + n, 14)) for n in range(4)}
    contracts = []
    for n, (symbol, expiry) in enumerate(expiries.items()):
        sizes = {
            c: random.random(80) * np.linspace(9 - 2 * n, n, 80)
            for c in ("volume", "open_interest")
        }
        bars = daily(100 + 3 * n + random.normal(size=80).cumsum(), symbol=symbol, **sizes)
        contracts.append(bars[5 * n :].filter(pl.col("time") <= date.fromisoformat(expiry)))
    bars = pl.concat(contracts)

    def read(rows, end):
        loft = tickloft.open(tmp_path / f"{len(rows)}-{end}")
        loft.write_bars(rows)
        describe(loft, expiries)
        found = [loft.bars(name, end=end, adjust=how) for how in ("none", "all", "difference")]
        return *found, loft.features(["ret(1)", "sma(3)"], name).filter(pl.col("time") <= end)

    for end in (date(2024, 6, 14), date(2024, 7, 16)):
        early = bars.filter(pl.col("time") <= end)
        for got, expected in zip(read(bars, end), read(early, end), strict=True):
            assert_frame_equal(got, expected, check_exact=True)
            assert len(got)


def test_the_real_contracts_roll_to_march_after_it_first_trades_more(loft, shared):
    loft.import_files(*(shared / "files/research").glob("es_*.zip"))
    bars = loft.bars("ES.v.0", "2013-12-13", "2013-12-16")
    assert bars["contract"].to_list() == ["ESZ13", "ESH14"]
    shifted = loft.bars("ES.v.0", "2013-12-13", "2013-12-16", adjust="difference")
    assert (shifted["close"] - bars["close"]).to_list() == [-6.25, 0]
    for name in ("ES.v.0", "ES.n.0", "ES.c.0"):
        turns = loft.bars(name, adjust="all")["contract"].rle().struct.field("value")
        assert turns.to_list()[:2] == ["ESZ13", "ESH14"]
        assert turns.is_unique().all()


def test_a_far_contract_is_not_held_for_good(loft):
    """XQ is listed first, and later leads on one thin day."""
    volumes = [9.0, 9, 9, 0.1, 9, 9, 9, 9]
    loft.write_bars(daily([130] * 9, symbol="XQ", volume=1.0))
    loft.write_bars(daily([110] * 9, symbol="XN", volume=[0.0, *volumes])[1:])
    describe(loft, {"XN": "2024-07-15", "XQ": "2024-08-15"})
    assert held(loft, "X.c.0") == "QNNNNNNNN"
    assert held(loft, "X.v.0") == "QQNNNQQNN"


def test_a_contract_that_stops_early_leaves_no_hole_and_options_are_no_contracts(loft):
    loft.write_bars(daily([100] * 3, symbol="XM", volume=9.0))
    loft.write_bars(daily([110] * 9, symbol="XN", volume=1.0))
    loft.write_bars(daily([2] * 9, symbol="XC", volume=99.0))
    describe(loft, {"XM": "2024-06-30", "XN": "2024-07-31"})
    describe(loft, {"XC": "2024-06-21"}, type="option")
    assert held(loft, "X.c.0") == held(loft, "X.v.0") == "MMMNNNNNN"
    assert closes(loft, "X.c.0", adjust="all") == [110] * 9


@pytest.mark.parametrize("adjust", ["all", "difference"])
def test_contracts_that_share_no_day_give_no_false_return(loft, adjust):
    for symbol, days, close in (("ZZH24", (14, 15), 100.0), ("ZZM24", (18, 19), 110.0)):
        rows = {"time": [date(2024, 3, day) for day in days], "close": close}
        loft.write_bars(pl.DataFrame(rows), symbol=symbol, interval="1d")
    expiries = {"symbol": ["ZZH24", "ZZM24"], "expiry": ["2024-03-15", "2024-06-21"]}
    loft.write_instruments(pl.DataFrame({**expiries, "root": "ZZ"}))
    with pytest.raises(UsageError, match="roll of 2024-03-18") as asked:
        loft.bars("ZZ.c.0", adjust=adjust)
    spliced = loft.bars("ZZ.c.0", **asked.value.choices[0].options)
    assert spliced["close"].to_list() == [100, 100, 110, 110]
    assert loft.bars("ZZ.c.0", "2024-03-18", adjust=adjust)["close"].to_list() == [110, 110]
