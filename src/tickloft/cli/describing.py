"""Commands about instruments."""

from typing import Any

import click

from tickloft.cli.app import open_loft, say
from tickloft.cli.commands import SYMBOLS, Output, command, command_for_change, with_output

command_for_change("write-instruments", "Store facts about instruments from a file.", frame="FILE")
command_for_change("write-actions", "Store splits and dividends from a file.", frame="FILE")
command_for_change(
    "rename", "Record a change of ticker, which joins the history.", old="OLD", new="NEW"
)
command_for_change("delist", "Record an instrument's last day.", symbol="SYMBOL")
command_for_change("relist", "Take back a delisting.", symbol="SYMBOL")
command_for_change(
    "reuse", "Give a delisted instrument's ticker to a new company.", symbol="SYMBOL"
)


@command("describe", verbs=["describe", "write_instruments"], symbols=SYMBOLS)
@click.option("--tags", metavar="A,B")
@click.option("--from", "frame", metavar="FILE", help="A file with symbol and these facts.")
def describe(frame: str | None, date_format: str | None = None, **given: Any) -> None:
    """Store facts about instruments. `tickloft table instruments` shows them."""
    symbols = given.pop("symbols", [])
    facts = {name: value for name, value in given.items() if value is not None}
    if (symbols or facts) if frame else not (symbols and facts):
        raise click.BadParameter("give symbols and facts such as --calendar, or only --from FILE")
    rows = frame or [{"symbol": symbol, **facts} for symbol in symbols]
    say(open_loft().write_instruments(rows, date_format=date_format))


@command("universe")
@with_output
def universe(out: Output, **given: Any) -> None:
    """List the symbols that traded on a day, dead ones included."""
    import polars as pl

    out.emit(pl.DataFrame({"symbol": open_loft().universe(**given)}, {"symbol": pl.String}))
