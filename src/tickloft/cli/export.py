"""The command that writes rows out as files, or to a database."""

from pathlib import Path
from typing import Any

import click

from tickloft.cli.app import open_loft, say
from tickloft.cli.commands import SYMBOLS, command
from tickloft.declarations import options_of
from tickloft.errors import UsageError


@command("export", verbs=["export", "export_database"], symbols=SYMBOLS)
@click.option("--output", "-o", "path", type=Path, metavar="FILE")
@click.option("--to", "url", metavar="URL")
def export(path: Path | None, url: str | None, **given: Any) -> None:
    """Write bars, ticks or quotes to files or a database.

    --table, --schema and --replace go with --to, which sends whole tables as they are stored.
    """
    if url is not None:
        if given.get("adjust") == "none":  # which is how they are stored
            del given["adjust"]
        if path or given.keys() - options_of("export_database"):
            raise UsageError("--to sends whole tables as they are stored; choose them with --table")
        return say(open_loft().export_database(url, **given))
    if path is None or given.keys() - options_of("export"):
        raise UsageError("name a file with --output, or else a database with --to")
    written = open_loft().export(path, **given)
    rows, files = sum(written.values()), len(written)
    where = f"{files:,} file{'s' * (files != 1)} in {path}" if "per_symbol" in given else path
    say(f"{rows:,} row{'s' * (rows != 1)} written to {where}.")
