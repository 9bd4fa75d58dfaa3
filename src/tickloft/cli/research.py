"""Commands for research."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tickloft
from tickloft.cli.app import open_loft, say
from tickloft.cli.commands import SYMBOLS, Output, Run, command, command_for_rows, with_output
from tickloft.errors import UsageError

if TYPE_CHECKING:
    import polars as pl

_SCREEN_COLUMNS = ("symbol", "name", "time", "status", "close")

command_for_rows("features", "Show returns, indicators and ranks.", symbols=SYMBOLS)
command_for_rows(
    "panel", "Show one value, with a column for each symbol.", column="COLUMN", symbols=SYMBOLS
)


def _page_option(*flags: str, **settings: Any) -> Callable[[Run], Run]:
    """An option that names a web page. The name is checked first, as the work may be long."""

    def checked(_context: click.Context, _flag: click.Parameter, path: Path | None) -> Path | None:
        if path and path.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"{path}: the plot is a web page, so name it like plot.html")
        return path

    help = "Draw it in this HTML file."
    return click.option(*flags, type=Path, metavar="FILE", callback=checked, help=help, **settings)


def _save(figure: tickloft.Figure, path: Path) -> None:
    from tickloft.export.formats import replacing

    with replacing(path) as file:
        file.write(figure.to_html().encode())
    say(f"The plot is in {path}.")


def _rounded(scores: pl.DataFrame, digits: int = 4) -> pl.DataFrame:
    import polars as pl

    return scores.with_columns(pl.col(pl.Float64).round_sig_figs(digits))


@command("screen", where="[CONDITION]...")
@with_output
def screen(out: Output, **given: Any) -> None:
    """Keep the instruments that meet conditions on their last day."""
    from tickloft.views.market import decimals_of

    found = open_loft().screen(**given)
    rows = found.frame.drop("spark")
    if out.format == "table" or (not any(out) and sys.stdout.isatty()):
        # A terminal has little room, so it gets the features and the main columns, rounded.
        own = {spec: decimals_of(rows[spec]) for spec in given.get("features", ())}
        rounded = {"return_1d": 2, **own, "return_1mo": 2, "return_1y": 2}
        facts = [name for name in _SCREEN_COLUMNS if rows[name].count() or name == "symbol"]
        rows = rows.select(*facts, *(rows[name].round(places) for name, places in rounded.items()))
    out.emit(rows)
    say("\n".join([f"{len(found.frame):,} of {found.among:,} instruments.", *found.notes]))


@command("plot", symbol="SYMBOL")
@_page_option("--output", "-o", required=True)
def plot(output: Path, **given: Any) -> None:
    """Draw a symbol's candles as a web page."""
    _save(open_loft().plot(**given), output)


@command("dataset", symbols=SYMBOLS)
@with_output
@click.option("--report", is_flag=True, help="Show rank IC, quantile returns and turnover instead.")
@click.option("--quantiles", default=5, metavar="N", help="Of the report.")
@_page_option("--plot")
def dataset(out: Output, report: bool, quantiles: int, plot: Path | None, **given: Any) -> None:
    """Show features beside a forward return, or a factor report."""
    data = open_loft().dataset(**given)
    if not (report or plot):
        return out.emit(data.frame)
    factors = data.report(quantiles)
    out.emit(_rounded(factors.scores))
    if plot:
        _save(factors.plot(), plot)


@command("backtest", verbs=["dataset"], symbols=SYMBOLS)
@with_output
@click.option(
    "--label", default="fwd_ret(1)", metavar="SPEC", help="fwd_ret(open,1) trades at the next open."
)
@click.option(
    "--rebalance", default="1mo", metavar="PERIOD", help="Like 1w, 1mo or 1q, or a number of bars."
)
@click.option("--quantiles", default=5, metavar="N", help="The outer two are held.")
@click.option("--cost-bps", default=10.0, metavar="BPS", help="On all that is traded.")
@click.option(
    "--show",
    default="scores",
    type=click.Choice(["scores", "returns", "weights", "turnover"]),
    help="The table to give.",
)
@_page_option("--plot")
def backtest(
    out: Output,
    rebalance: str,
    quantiles: int,
    cost_bps: float,
    show: str,
    plot: Path | None,
    **given: Any,
) -> None:
    """Show a long-short of each feature, after costs."""
    every = int(rebalance) if rebalance.isdecimal() else rebalance
    result = open_loft().dataset(**given).backtest(every, quantiles, cost_bps)
    out.emit(_rounded(result.scores) if show == "scores" else getattr(result, show))
    if plot:
        _save(result.plot(), plot)


@command("around", table="TABLE", symbols=SYMBOLS)
@with_output
@_page_option("--plot")
def around(out: Output, plot: Path | None, **given: Any) -> None:
    """Show the returns around each row of an own table."""
    loft = open_loft()
    out.emit(windows := loft.around(**given))
    if plot:
        _save(loft.plot_around(windows), plot)


@command("forecast", without=["model"], symbols=SYMBOLS)
@with_output
@_page_option("--plot", default="forecast.html")
def forecast(out: Output, plot: Path, **given: Any) -> None:
    """Train XGBoost walk-forward, and score it against baselines."""
    result = open_loft().forecast(**given)
    out.emit(_rounded(result.scores, 5))
    result.plot(plot)
    say(f"{result.verdict}\nThe plot is in {plot}.")


@command("store-derived", symbols=SYMBOLS)
def store_derived(**given: Any) -> None:
    """Store features or derived bars for other tools."""
    version = open_loft().store_derived(**given)
    say(f"Stored, as version {version}." if version else "The table is current.")
