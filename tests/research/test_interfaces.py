"""The command line, notebooks and the examples."""

import io
import runpy
from pathlib import Path

import nbformat
import polars as pl
import pytest
from nbclient import NotebookClient
from polars.testing import assert_frame_equal

import tickloft
from tests.builders import daily
from tests.research.markets import sessions
from tickloft import Report, UsageError

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_commands_give_what_the_library_gives(market, cli):
    def shown(*arguments):
        result = cli("--store", market.path, *arguments, "--format", "parquet")
        assert result.code == 0, result.err
        return pl.read_parquet(io.BytesIO(result.out))

    query = "from bars_1d_adjusted where symbol = $s and time >= $t order by time"
    assert_frame_equal(
        shown("sql", query, "-p", "s=AAA", "-p", "t=2024-03-01"),
        market.bars("AAA", "2024-03-01", adjust="all"),
    )
    assert_frame_equal(shown("sql", "from bars_1d where false"), market.bars().clear())
    assert_frame_equal(
        shown("features", "AAA", "BBB", "-f", "sma(3)", "-f", "bb_upper(5,2)", "-i", "1w"),
        market.features(["sma(3)", "bb_upper(5,2)"], ["AAA", "BBB"], interval="1w"),
    )
    assert_frame_equal(
        shown("features", "-f", "mean=sma(3)", "-f", "close==mean", "--units", "end"),
        market.features({"mean": "sma(3)", "close==mean": "close==mean"}, units="end"),
    )
    assert_frame_equal(shown("dataset", "-f", "gap()"), market.dataset("gap()").frame)
    assert_frame_equal(shown("panel", "close", "--fill"), market.panel(fill=True))
    failed = cli("--store", market.path, "sql", "from nothing")
    assert (failed.code, failed.out) == (1, b"")
    assert "there is no table nothing" in failed.err


def test_the_forecast_command_reports_baselines_and_writes_a_plot(market, cli, tmp_path):
    plot = tmp_path / "plot.html"
    result = cli("--store", market.path, "forecast", "-f", "ret(1)", "--folds", 2, "--plot", plot)
    scores = pl.read_csv(io.BytesIO(result.out))
    assert scores["fold"].to_list() == ["1", "2", "all"]
    assert {"rmse_model", "rmse_no_change", "rmse_mean"} <= set(scores.columns)
    assert "The model " in result.err
    assert "against no change" in plot.read_text(encoding="utf-8")


def test_a_plot_shows_adjusted_candles_with_lines_that_fit_them(market, monkeypatch):
    bars = market.bars("AAA", adjust="all")
    candles, volume, average, strength = market.plot("AAA", features=["sma(3)", "rsi(5)"]).data
    assert list(candles.close) == bars["close"].to_list()
    assert list(volume.y) == bars["volume"].to_list()
    assert list(average.y) == pytest.approx(bars["close"].rolling_mean(3).to_list())
    assert (average.yaxis, strength.yaxis) == ("y", "y3")
    assert market.plot("DDD", features="rsi(5) / 100 + 100").data[2].yaxis == "y3"
    monkeypatch.setattr("tickloft.research.display.MAX_CANDLES", 10)
    with pytest.raises(UsageError, match="longer interval"):
        market.plot("AAA")


def test_stores_and_reports_show_as_tables_of_plain_text(tmp_path):
    loft = tickloft.open(tmp_path / "a&b")
    assert loft._repr_html_() is None
    assert "<td>2</td>" in loft.write_bars(daily({3: 1, 4: 2}))._repr_html_()
    assert "<td>bars_1d</td><td>2</td><td>1</td><td>2024-06-03</td>" in loft._repr_html_()
    assert "a&amp;b" in loft._repr_html_()
    shown = Report(notes=["<b>"], failures={"x": ValueError("<i>")})._repr_html_()
    assert "<p>&lt;b&gt;</p><p>&lt;i&gt;</p>" in shown


@pytest.mark.parametrize("basis", ["raw", "splits"])
def test_the_backtest_buys_at_the_next_open_and_survives_a_split(loft, basis):
    days = sessions(30)
    closes = [(100.0 + n) / (2 if n >= 25 or basis == "splits" else 1) for n in range(30)]
    bars = pl.DataFrame({"time": days, "symbol": "AAA", "open": closes, "close": closes})
    loft.write_bars(bars, basis=basis)
    loft.write_actions(pl.DataFrame({"symbol": ["AAA"], "ex_date": days[25], "split": 2.0}))
    loft.write_actions(pl.DataFrame({"symbol": ["AAA"], "ex_date": days[22], "dividend": 1.0}))
    backtest = runpy.run_path(str(EXAMPLES / "backtest.py"))["backtest"]
    assert backtest(loft.events("AAA")) == (pytest.approx(9995 / 120 * (129 + 1)), 1)


def test_the_tour_runs(tmp_path):
    tour = nbformat.read(EXAMPLES / "tour.ipynb", 4)
    NotebookClient(tour, timeout=600).execute(cwd=str(tmp_path))
    shown = [output.get("data", {}) for cell in tour.cells for output in cell.get("outputs", ())]
    assert sum("application/vnd.plotly.v1+json" in data for data in shown) == 2
    assert any("<td>bars_1m</td>" in data.get("text/html", "") for data in shown)
