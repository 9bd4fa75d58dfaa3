"""Commands that show stored rows."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from tickloft.cli.app import CONTROL_CHARACTERS, open_loft
from tickloft.cli.commands import SYMBOLS, Output, command, command_for_rows, with_output
from tickloft.errors import UsageError

if TYPE_CHECKING:
    import polars as pl

command_for_rows("ls", "List the stored series.", symbols=SYMBOLS)
command_for_rows("table", "Show a whole table, such as instruments or actions.", name="NAME")
command_for_rows("options", "Show the rows of options on these underlyings.", symbols=SYMBOLS)
command_for_rows("chain", "Show an option chain as it was known at one time.", symbol="SYMBOL")
command_for_rows("book", "Show the best levels of an order book.", symbols=SYMBOLS)


def _command_for_replay(verb: str, summary: str, **fixed: Any) -> None:
    """Declare a command that streams the rows of a verb, however many they are."""

    @with_output
    @click.option("--follow", "-f", is_flag=True, help="Then show new rows as they arrive.")
    def run(out: Output, follow: bool, **given: Any) -> None:
        loft = open_loft()
        frames = loft.replay(**given, **fixed, follow=follow)
        if follow:
            _show_as_they_come(frames, out)
        else:
            out.emit(frames, lambda: getattr(loft, verb)(**given))

    run.__doc__ = summary
    command(verb, symbols=SYMBOLS)(run)


_command_for_replay("bars", "Show bars in time order.")
_command_for_replay("ticks", "Show trades in time order.", interval="ticks")
_command_for_replay("quotes", "Show bids and asks in time order.", interval="quotes")


def _show_as_they_come(frames: Iterable[pl.DataFrame], out: Output) -> None:
    from tickloft.cli.output import with_offsets
    from tickloft.export.formats import csv_chunks, json_lines, with_first_columns

    if out.file or out.format not in (None, "csv", "json"):
        raise UsageError(
            "--follow writes csv, or json with a row a line, to the terminal or a pipe"
        )
    encode = json_lines if out.format == "json" else csv_chunks
    with suppress(KeyboardInterrupt):
        for chunk in encode(map(with_offsets, with_first_columns(frames))):
            if sys.stdout.isatty():
                chunk = re.sub(CONTROL_CHARACTERS, "?", chunk.decode()).encode()
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()


@command("latest", symbols=SYMBOLS)
@with_output
def latest(out: Output, symbols: list[str] | None = None, **given: Any) -> None:
    """Show each symbol's last daily bar, and its change."""
    out.emit(open_loft().latest(symbols, **given))


@command("search", text="[WORD]...")
@with_output
def search(out: Output, text: Iterable[str] = (), **given: Any) -> None:
    """Find instruments, best match first."""
    out.emit(open_loft().search(" ".join(text), **given))


@command("sql", without=["frames"], query="QUERY")
@with_output
@click.option(
    "--param",
    "--parameters",
    "-p",
    "parameters",
    multiple=True,
    metavar="NAME=VALUE",
    help="Text for $NAME in the query.",
)
def sql(out: Output, query: str, parameters: list[str], **given: Any) -> None:
    """Run SQL on the store's tables.

    The dialect is DuckDB's. With - as the query, it is read from stdin.
    """
    if bad := [pair for pair in parameters if "=" not in pair]:
        raise UsageError(f"--param takes NAME=VALUE, not {bad[0]!r}")
    values = dict(pair.split("=", 1) for pair in parameters)
    text = sys.stdin.read() if query == "-" else query
    out.emit(open_loft().sql_batches(text, values or None, **given))
