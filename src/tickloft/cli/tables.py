"""Commands for your own tables, and for the members of indices."""

from pathlib import Path
from typing import Annotated

import typer

from tickloft.cli.app import (
    AsOf,
    End,
    Format,
    Hours,
    Output,
    Start,
    Symbols,
    app,
    open_loft,
    option,
    say,
)

_Name = Annotated[str, typer.Argument(metavar="TABLE")]
_Index = Annotated[str, typer.Argument(metavar="INDEX")]
_File = Annotated[Path, typer.Argument(metavar="FILE")]
_Note = Annotated[str | None, option("TEXT", "Shown in the log.")]
_Zone = Annotated[str | None, option("ZONE", "Of times that have none.")]
_DateFormat = Annotated[str | None, option("FORMAT", "How dates are written, like %d/%m/%Y.")]
_Replace = Annotated[
    bool, typer.Option("--replace", help="Drop all that is stored under the name.")
]


@app.command("write-table")
def write_table(
    context: typer.Context,
    name: _Name,
    file: _File,
    known_at: Annotated[str | None, option("COLUMN", "When each row became known.")] = None,
    period: Annotated[str | None, option("COLUMN", "The period that a row reports on.")] = None,
    tz: _Zone = None,
    date_format: _DateFormat = None,
    replace: _Replace = False,
    note: _Note = None,
) -> None:
    """Store a table of your own, such as earnings or signals."""
    report = open_loft(context).write_table(
        name,
        file,
        known_at=known_at,
        period=period,
        tz=tz,
        date_format=date_format,
        replace=replace,
        note=note,
    )
    say(report)


@app.command("delete-table")
def delete_table(
    context: typer.Context,
    name: _Name,
    symbols: Symbols = None,
    start: Start = None,
    end: End = None,
    note: _Note = None,
) -> None:
    """Delete rows of an own table, or the table."""
    say(open_loft(context).delete_table(name, symbols or None, start, end, note=note))


@app.command()
def tables(
    context: typer.Context, as_of: AsOf = None, format: Format = None, output: Output = None
) -> None:
    """List your own tables."""
    from tickloft.cli.output import emit

    emit(open_loft(context).tables(as_of=as_of), format, output)


@app.command()
def join(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Rows with time and symbol.")],
    name: _Name,
    columns: Annotated[str | None, option("A,B", "The table's columns to add.")] = None,
    tolerance: Annotated[str | None, option("LENGTH", "The greatest age, like 90d.")] = None,
    interval: Annotated[
        str | None, option("LENGTH", "Of the bars that the rows are.", "--interval", "-i")
    ] = None,
    hours: Hours = None,
    as_of: AsOf = None,
    format: Format = None,
    output: Output = None,
) -> None:
    """Put each row of a file beside what an own table knew by then."""
    from tickloft.cli.output import emit
    from tickloft.sources.tabular.small_table import read_small_table

    rows = read_small_table(file, {"time": "time", "symbol": "text"}, required=["time"]).rows
    joined = open_loft(context).join(
        rows,
        name,
        columns=None if columns is None else columns.split(","),
        tolerance=tolerance,
        interval=interval,
        hours=hours,
        as_of=as_of,
    )
    emit(joined, format, output)


@app.command("write-members")
def write_members(
    context: typer.Context,
    index: _Index,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="With symbol, added and removed.")],
    date_format: _DateFormat = None,
    replace: _Replace = False,
    note: _Note = None,
) -> None:
    """Store who was in an index, and when."""
    loft = open_loft(context)
    say(loft.write_members(index, file, date_format=date_format, replace=replace, note=note))


@app.command("delete-members")
def delete_members(context: typer.Context, index: _Index, note: _Note = None) -> None:
    """Delete an index."""
    say(open_loft(context).delete_members(index, note=note))


@app.command()
def members(
    context: typer.Context,
    index: _Index,
    on: Annotated[str | None, option("DATE", "Only the members of this day.")] = None,
    start: Start = None,
    end: End = None,
    as_of: AsOf = None,
    format: Format = None,
    output: Output = None,
) -> None:
    """List an index's members, and whether each has prices."""
    from tickloft.cli.output import emit

    emit(open_loft(context).members(index, on, start=start, end=end, as_of=as_of), format, output)
