"""Backtests against a plain pandas calculation and vectorbt, and the labels that they rest on."""

import importlib.util
import os
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tickloft
from tests.builders import daily, june
from tests.research.markets import SYMBOLS, daily_market, sessions, store_market
from tickloft import MissingPricesWarning, UsageError

DAYS = sessions(70)
VECTORBT = """
import sys, pandas as pd, vectorbt as vbt
closes, weights = pd.read_pickle(sys.argv[1])
portfolio = vbt.Portfolio.from_orders(
    closes, weights, size_type="targetpercent", fees=0.001, group_by=True, cash_sharing=True,
    call_seq="auto", init_cash=1e6, min_size=0,
)
portfolio.returns().to_pickle(sys.argv[1])
"""


def in_pandas(signal, closes, fills, quantiles, cost, delay):
    """Share by share, from frames of times by symbols. Gives returns and turnover."""
    months = closes.index.to_period("M")
    trades = {closes.index[at + delay]: at for at in np.flatnonzero(months[1:] != months[:-1])}
    marks, shares, cash, equity, turnover = closes.ffill(), closes.iloc[0] * 0, 1.0, {}, {}
    shares = shares.fillna(0)
    for day in closes.index:
        known = signal.iloc[trades[day]].dropna() if day in trades else []
        if len(known) >= quantiles:
            group = np.ceil(known.rank() * quantiles / len(known))
            weights = (group == quantiles) / sum(group == quantiles) - (group == 1) / sum(
                group == 1
            )
            prices = fills.loc[day].fillna(marks.loc[day])
            capital = cash + (shares * prices).sum()
            wanted = (weights * capital / prices).reindex(shares.index).fillna(0)
            halted = fills.loc[day].isna() & closes.loc[day:].notna().any()
            bought = (wanted - shares).where(~halted, 0)
            turnover[day] = (bought * prices).abs().sum() / capital
            cash -= (bought * prices).sum() + cost * capital * turnover[day]
            shares += bought
        if turnover:
            equity[day] = cash + (shares * marks.loc[day]).sum()
    equity = pd.Series(equity)
    return equity / equity.shift(fill_value=1) - 1, pd.Series(turnover)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("price", ["close", "open"])
def test_a_long_short_equals_pandas_across_actions_and_holes(loft, seed, price):
    store_market(loft, *daily_market(seed, 200))
    loft = tickloft.open(loft.path, frames="pandas")
    result = loft.dataset("ret(5)", f"fwd_ret({price}, 3)").backtest("1mo", 2, cost_bps=25)
    closes, fills = (loft.panel(column, adjust="all") for column in ("close", price))
    returns, turnover = in_pandas(loft.panel("ret(5)"), closes, fills, 2, 0.0025, price == "open")
    assert result.returns.index.tolist() == returns.index.tolist()
    np.testing.assert_allclose(result.returns["ret(5)"], returns, atol=1e-12)
    np.testing.assert_allclose(result.turnover["ret(5)"], turnover, atol=1e-12)
    equity = (1 + returns).cumprod()
    right = {
        "return": equity.iloc[-1] ** (252 / len(returns)) - 1,
        "volatility": returns.std() * 252**0.5,
        "sharpe": returns.mean() / returns.std() * 252**0.5,
        "drawdown": (equity / equity.cummax().clip(lower=1) - 1).min(),
        "turnover": turnover.mean(),
    }
    assert result.scores.iloc[0][list(right)].to_dict() == pytest.approx(right)


def test_the_sp500_equals_pandas_and_vectorbt(loft, shared, tmp_path):
    path = shared / "files/demo/sp500_daily_2013_2018.csv.gz"
    loft.import_files(path, calendar="XNYS")
    loft = tickloft.open(loft.path, frames="pandas")
    result = loft.dataset({"m": "ret(126)"}, "fwd_ret(21)").backtest("1mo", 5, cost_bps=10)
    bars = pd.read_csv(path, parse_dates=["date"])
    bars["m"] = bars.groupby("Name")["close"].pct_change(126)
    signal, closes = (bars.pivot(index="date", columns="Name", values=c) for c in ("m", "close"))
    returns, _ = in_pandas(signal, closes, closes, 5, 0.001, 0)
    np.testing.assert_allclose(result.returns["m"], returns, atol=1e-12)

    # Compiling vectorbt's loops, or running them uncompiled, takes most of a minute.
    if os.environ.get("TICKLOFT_VECTORBT") and importlib.util.find_spec("vectorbt"):
        pd.to_pickle((loft.panel("close", fill=True), result.weights), file := tmp_path / "run")
        subprocess.run([sys.executable, "-c", VECTORBT, file], check=True)
        np.testing.assert_allclose(pd.read_pickle(file)[-len(returns) :], returns, atol=1e-9)


@pytest.fixture
def failing(loft):
    """DEAD leads in January, and is delisted at a twentieth of its price on 14 February."""
    closes = {"DEAD": [90.0] * 10 + [100.0] * 18 + [50, 20, 5], "LIVE": [100.0] * 70}
    for symbol, prices in closes.items():
        bars = pl.DataFrame({"time": DAYS[: len(prices)], "open": prices, "close": prices})
        loft.write_bars(bars, symbol=symbol, calendar="XNYS")
    loft.delist("DEAD", DAYS[30])
    spells = {"symbol": ["DEAD", "LIVE"], "added": DAYS[0], "removed": [DAYS[29], None]}
    loft.write_members("TWO", pl.DataFrame(spells))
    return loft


@pytest.mark.parametrize("label", ["fwd_ret(21)", "fwd_ret(open, 21)"])
def test_a_member_that_is_delisted_in_mid_month_realises_its_loss(failing, label):
    result = failing.dataset({"x": "ret(15)"}, label, index="TWO").backtest("1mo", 2, cost_bps=0)
    assert (1 + result.returns["x"]).product() == pytest.approx(0.05)
    assert result.weights.drop_nulls().drop("time").rows() == [(1, -1), (0, 0), (0, 0)]


def test_labels_run_to_a_delisted_symbols_last_price(failing):
    labels = ["fwd_ret(3)", "fwd_logret(3)", "fwd_ret(open, 2)"]
    dead = failing.dataset("close", labels).frame.filter(symbol="DEAD")[26:]
    assert dead[labels[0]].to_list() == pytest.approx([-0.8, -0.95, -0.9, -0.75, 0])
    assert dead[labels[1]].to_list() == pytest.approx(np.log1p(dead[labels[0]]).to_list())
    assert dead[labels[2]].to_list() == pytest.approx([-0.8, -0.9, -0.75, 0, 0])
    assert dead["label_end"].to_list() == [DAYS[29], *[DAYS[30]] * 4]
    # Nobody knew of the delisting a day before it.
    earlier = failing.dataset("close", labels[0], "DEAD", end=DAYS[29]).frame
    assert earlier["time"][-1] == DAYS[26]


@pytest.mark.parametrize("interval", ["1d", "1w"])
@pytest.mark.parametrize("symbols", [None, "DEAD"])
def test_a_symbol_that_stops_keeps_its_labels_as_if_delisted(failing, interval, symbols):
    def labelled():
        labels = ["fwd_ret(3)", "fwd_ret(open, 2)"]
        return failing.dataset("close", labels, symbols, interval=interval).frame

    with warnings.catch_warnings(action="error"):
        delisted = labelled()
    failing.relist("DEAD")
    with pytest.warns(MissingPricesWarning, match=r"stop early \(DEAD\)"):
        assert labelled().equals(delisted)
    assert delisted["fwd_ret(3)"].min() == pytest.approx(-0.95)


@pytest.mark.filterwarnings("ignore:.*stop early")
def test_a_symbol_that_stops_has_a_label_just_when_a_survivor_has(failing):
    failing.relist("DEAD")
    for end in DAYS[40], DAYS[44], DAYS[45], DAYS[46]:
        rows = failing.dataset("close", "fwd_ret(15)", end=end).frame
        dead, live = (rows.filter(symbol=name)["time"].to_list() for name in ("DEAD", "LIVE"))
        assert dead == live[:31]


def test_one_series_that_is_more_up_to_date_stops_no_symbol(loft):
    for symbol, last in {"A": 7, "B": 7, "C": 7, "FRESH": 28}.items():
        loft.write_bars(daily({6: 1, last: 1}, symbol), calendar="XNYS")
    assert loft.dataset("close", "fwd_ret(1)").frame["time"].to_list() == [june(6)] * 4


def test_a_total_loss_is_kept_and_has_no_logarithm(failing):
    failing.write_bars(pl.DataFrame({"time": [DAYS[30]], "close": [0.0]}), symbol="DEAD")
    dead = failing.dataset("close", "fwd_ret(2)", "DEAD").frame
    assert dead["fwd_ret(2)"][-2:].to_list() == [-1, -1]
    with pytest.raises(UsageError, match="DEAD lost all its value"):
        failing.dataset("close", ["fwd_ret(2)", "fwd_logret(2)"])


def test_a_condition_and_several_labels_keep_the_rows_that_have_them_all(market):
    labels = ["fwd_ret(2)", "fwd_ret(open, 6)"]
    study = market.dataset({"x": "ret(3)"}, labels, where="x > 0 and close > 60")
    short, long = (market.dataset({"x": "ret(3)", "c": "close"}, one).frame for one in labels)
    both = short.drop("label_end").join(long, ["time", "symbol", "x", "c"], maintain_order="left")
    assert_frame_equal(study.frame, both.filter(pl.col("x") > 0, pl.col("c") > 60).drop("c"))
    assert (study.labels, study.horizon) == (labels, 6)
    assert study.report(2, labels[1]).horizon == 6
    assert_frame_equal(pickle.loads(pickle.dumps(study)).frame, study.frame)


@pytest.mark.parametrize("kept", [45, 66])
def test_deleting_later_data_changes_no_earlier_return(market, loft, kept):
    last = sessions(90)[kept]
    store_market(loft, *daily_market(), last)
    whole, cut = (
        one.dataset("ret(3)", "fwd_ret(open, 2)", where="close > 20").backtest("1w", 2).returns
        for one in (market, loft)
    )
    # On the last day itself, a symbol without a bar may or may not trade again.
    assert_frame_equal(*(rows.filter(pl.col("time") < last) for rows in (whole, cut)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rebalance": "monthly"}, "a period such as"),
        ({"rebalance": 0}, "a period such as"),
        ({"rebalance": "1m"}, "a month is 1mo"),
        ({"rebalance": "1y"}, "no rebalance has"),
        ({"quantiles": 9}, "no rebalance has"),
        ({"quantiles": 1}, "from 2 to"),
        ({"cost_bps": -1}, "cost_bps"),
    ],
)
def test_a_bad_option_is_named(market, options, cause):
    with pytest.raises(UsageError, match=cause):
        market.dataset("ret(3)").backtest(**{"quantiles": 2, **options})


def test_several_features_on_the_command_line(market, cli, tmp_path):
    result = market.dataset(["ret(3)", "vol(5)"], "fwd_ret(1)").backtest(5, 2)
    assert result.weights.columns == ["time", "feature", *SYMBOLS]
    assert [line.name for line in result.plot().data] == ["ret(3)"] * 2 + ["vol(5)"] * 2
    words = "backtest -f ret(3) -f vol(5) --rebalance 5 --quantiles 2 --show returns"
    cli("--store", market.path, *words.split(), "-o", tmp_path / "returns.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "returns.parquet"), result.returns)
