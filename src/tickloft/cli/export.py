"""The command that writes rows out as files, or to a database."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tickloft.cli.app import Adjust, AsOf, End, Hours, Start, Symbols, app, open_loft, option, say
from tickloft.errors import UsageError


@app.command()
def export(
    context: typer.Context,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The file, or with --per-symbol the folder."
        ),
    ] = None,
    symbols: Symbols = None,
    interval: Annotated[
        str | None,
        option("LENGTH", "1d (the default), 1m, ..., ticks or quotes.", "--interval", "-i"),
    ] = None,
    start: Start = None,
    end: End = None,
    adjust: Adjust = "none",
    hours: Hours = None,
    as_of: AsOf = None,
    format: Annotated[
        Literal["csv", "parquet", "arrow", "xlsx", "hdf5", "json"] | None,
        typer.Option(help="By default the file's suffix, or CSV with --per-symbol."),
    ] = None,
    per_symbol: Annotated[
        bool, typer.Option("--per-symbol", help="Write a file for each symbol.")
    ] = False,
    to: Annotated[str | None, option("URL", "postgresql://, mysql:// or a .duckdb file.")] = None,
    table: Annotated[
        list[str] | None, option("NAME", "With --to: only these tables.", "--table", "--tables")
    ] = None,
    schema: Annotated[str | None, option("NAME", "With --to: where the tables go.")] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="With --to: send every row again.")
    ] = False,
) -> None:
    """Write bars, ticks or quotes to files or a database."""
    if to is not None:
        shaping = (symbols, interval, start, end, adjust != "none", hours)
        if output or format or per_symbol or any(shaping):
            raise UsageError("--to sends whole tables as they are stored; choose them with --table")
        loft = open_loft(context)
        return say(loft.export_database(to, table, schema=schema, as_of=as_of, replace=replace))
    if output is None or table or schema or replace:
        raise UsageError("name a file with --output, or else a database with --to")
    written = open_loft(context).export(
        output,
        symbols or None,
        start,
        end,
        interval=interval or "1d",
        adjust=adjust,
        hours=hours,
        as_of=as_of,
        format=format,
        per_symbol=per_symbol,
    )
    rows, files = sum(written.values()), len(written)
    where = f"{files:,} file{'s' * (files != 1)} in {output}" if per_symbol else output
    say(f"{rows:,} row{'s' * (rows != 1)} written to {where}.")
