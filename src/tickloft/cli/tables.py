"""Commands for your own tables, and for the members of indices."""

from pathlib import Path
from typing import Any

from tickloft.cli.app import open_loft
from tickloft.cli.commands import (
    SYMBOLS,
    Output,
    command,
    command_for_change,
    command_for_rows,
    with_output,
)

command_for_change(
    "write-table",
    "Store a table of your own, such as earnings or signals.",
    name="TABLE",
    frame="[FILE]",
)
command_for_change(
    "delete-table", "Delete rows of an own table, or the table.", name="TABLE", symbols=SYMBOLS
)
command_for_rows("tables", "List your own tables.")
command_for_change(
    "write-members", "Store who was in an index, and when.", index="INDEX", frame="FILE"
)
command_for_change("delete-members", "Delete an index.", index="INDEX")
command_for_rows("members", "List an index's members, and whether each has prices.", index="INDEX")


@command("join", rows="FILE", table="TABLE")
@with_output
def join(out: Output, rows: str, **given: Any) -> None:
    """Put each row of a file beside what an own table knew by then."""
    from tickloft.sources.tabular.small_table import read_small_table

    read = read_small_table(Path(rows), {"time": "time", "symbol": "text"}, required=["time"])
    out.emit(open_loft().join(read.rows, **given))
