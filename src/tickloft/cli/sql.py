"""The command that runs SQL."""

import sys
from typing import Annotated

import typer

from tickloft.cli.app import AsOf, End, Format, Output, Start, Tz, app, open_loft, option
from tickloft.errors import UsageError


@app.command()
def sql(
    context: typer.Context,
    query: Annotated[str, typer.Argument(help="DuckDB SQL, or - to read it from stdin.")],
    parameters: Annotated[
        list[str] | None,
        typer.Option(
            "--param",
            "--parameters",
            "-p",
            metavar="NAME=VALUE",
            help="Text for $NAME in the query.",
        ),
    ] = None,
    symbols: Annotated[
        list[str] | None, option("SYMBOL", "Only its prices. Repeat for more.", "--symbols", "-s")
    ] = None,
    start: Start = None,
    end: End = None,
    tz: Tz = None,
    as_of: AsOf = None,
    format: Format = None,
    output: Output = None,
) -> None:
    """Run SQL on the store's tables."""
    from tickloft.cli.output import emit

    if bad := [given for given in parameters or () if "=" not in given]:
        raise UsageError(f"--param takes NAME=VALUE, not {bad[0]!r}")
    values = dict(given.split("=", 1) for given in parameters or ())
    text = sys.stdin.read() if query == "-" else query
    batches = open_loft(context).sql_batches(
        text, values or None, symbols=symbols or None, start=start, end=end, tz=tz, as_of=as_of
    )
    emit(batches, format, output)
