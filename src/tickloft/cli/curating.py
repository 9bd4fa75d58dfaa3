"""Commands that inspect and correct data."""

import sys
from typing import Annotated, Any

import typer

from tickloft.cli.app import (
    AsOf,
    End,
    Format,
    Output,
    Start,
    Symbols,
    Tz,
    app,
    open_loft,
    say,
    show,
)

_Symbol = Annotated[str, typer.Argument(metavar="SYMBOL")]
_Time = Annotated[str, typer.Argument(metavar="DATE", help="A date, or an instant.")]
_Price = Annotated[float | None, typer.Option(metavar="NUMBER", help="The right value.")]


def _interval(help: str) -> Any:
    return typer.Option("--interval", "-i", metavar="LENGTH", help=help)


_BarInterval = Annotated[str | None, _interval("1d for a date, else the finest stored.")]


@app.command()
def check(
    context: typer.Context,
    symbols: Symbols = None,
    interval: Annotated[str | None, _interval("Only these bars; by default all stored.")] = None,
    start: Start = None,
    end: End = None,
    files: Annotated[
        bool, typer.Option("--files", help="Verify checksums and logs, and not prices.")
    ] = False,
    as_of: AsOf = None,
    format: Format = None,
    output: Output = None,
) -> None:
    """Report gaps and suspect prices. Exits with 1 on findings.

    With --format or -o, lists every finding and not the short report.
    """
    from tickloft.cli.output import emit

    found = open_loft(context).check(
        symbols or None, start, end, interval=interval, files=files, as_of=as_of
    )
    if format or output:
        emit(found.frame, format, output)
        say(found.summary())
    else:
        show(found)
        if found.cut:
            sys.stdout.flush()
            say("\nTo see all, give --format table or -o FILE.")
    raise typer.Exit(0 if found.ok else 1)


@app.command()
def gaps(
    context: typer.Context,
    symbols: Symbols = None,
    interval: Annotated[str, _interval("1m, 1d, ..., or ticks or quotes.")] = "1d",
    start: Start = None,
    end: End = None,
    tz: Tz = None,
    as_of: AsOf = None,
    format: Format = None,
    output: Output = None,
) -> None:
    """List missing bars. Exits with 1 unless vendors confirmed them all."""
    from tickloft.audit.gaps import NO_TRADES
    from tickloft.cli.output import emit

    found = open_loft(context).gaps(
        symbols or None, start, end, interval=interval, tz=tz, as_of=as_of
    )
    if found.is_empty() and sys.stdout.isatty() and not (format or output):
        say("No gaps.")
    else:
        emit(found, format, output)
    raise typer.Exit(int((found["reason"] != NO_TRADES).any()))


@app.command()
def diff(
    context: typer.Context,
    old: Annotated[str, typer.Argument(help="A version number, snapshot or instant.")],
    new: Annotated[str | None, typer.Argument(help="By default the newest version.")] = None,
    symbols: Annotated[
        list[str] | None,
        typer.Option("--symbol", "--symbols", metavar="SYMBOL", help="May be repeated."),
    ] = None,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="bars_1d, actions, ...")] = None,
    format: Format = None,
    output: Output = None,
) -> None:
    """List the rows that changed between two versions."""
    from tickloft.audit.diff import SCHEMA
    from tickloft.cli.output import emit

    batches = open_loft(context).diff_batches(old, new, symbols or None, table=table)
    emit(batches, format, output, SCHEMA.to_frame)


@app.command()
def explain(
    context: typer.Context,
    symbol: _Symbol,
    time: _Time,
    interval: _BarInterval = None,
    as_of: AsOf = None,
) -> None:
    """Show a bar's source, revisions and adjustments."""
    show(open_loft(context).explain(symbol, time, interval=interval, as_of=as_of))


@app.command()
def fix(
    context: typer.Context,
    symbol: _Symbol,
    time: _Time,
    note: Annotated[str, typer.Option(metavar="TEXT", help="Why; kept with the version.")],
    interval: _BarInterval = None,
    open: _Price = None,
    high: _Price = None,
    low: _Price = None,
    close: _Price = None,
    volume: _Price = None,
    split: Annotated[
        float | None, typer.Option(metavar="NUMBER", help="New shares per old; 1 cancels.")
    ] = None,
    dividend: Annotated[
        float | None, typer.Option(metavar="NUMBER", help="As paid; 0 cancels.")
    ] = None,
    factor: Annotated[
        float | None, typer.Option(metavar="NUMBER", help="On earlier prices; 1 cancels.")
    ] = None,
) -> None:
    """Correct a bar or an action, so that later writes keep it.

    With no values, confirms the bar, and check stops reporting its jump.
    """
    values = {name: value for name, value in context.params.items() if isinstance(value, float)}
    version = open_loft(context).fix(symbol, time, note=note, interval=interval, **values).version
    say(f"Fixed, as version {version}." if version else "That is fixed already.")


@app.command()
def delete(
    context: typer.Context,
    symbols: Annotated[list[str] | None, typer.Argument(metavar="SYMBOL")] = None,
    everyone: Annotated[bool, typer.Option("--all-symbols", help="In place of symbols.")] = False,
    interval: Annotated[str | None, _interval("1m, 1d, ..., or ticks, quotes or actions.")] = None,
    start: Start = None,
    end: End = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Why.")] = None,
) -> None:
    """Delete a symbol, a series or a span, as a new version."""
    if bool(symbols) == everyone:
        raise typer.BadParameter("name symbols, or give --all-symbols")
    say(open_loft(context).delete(symbols or None, start, end, interval=interval, note=note))
