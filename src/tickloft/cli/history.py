"""Commands about versions, upkeep and backups."""

import sys
from typing import Any

import click

from tickloft.cli.app import open_loft, say
from tickloft.cli.commands import Output, command, with_output


@command("log")
@with_output
@click.option("--limit", "-n", type=click.IntRange(min=1), metavar="N")
def log(out: Output, limit: int | None) -> None:
    """List the versions, newest first."""
    out.emit(open_loft().log(limit))


@command("snapshot", name="[NAME]")
@click.option("--delete", is_flag=True, help="Forget the name.")
def snapshot(delete: bool, name: str | None = None, as_of: str | None = None) -> None:
    """Name a version, to read it later with --as-of.

    Without a name, lists the snapshots.
    """
    loft = open_loft()
    if name is None and (delete or as_of):
        raise click.BadParameter("give the snapshot's name")
    if name is None:
        import polars as pl

        rows = pl.DataFrame([*loft.snapshots().items()], ["snapshot", "version"], orient="row")
        Output().emit(rows)
    elif delete:
        loft.delete_snapshot(name)
        say(f"Snapshot {name} is deleted.")
    else:
        say(f"Snapshot {name} names version {loft.snapshot(name, as_of=as_of)}.")


@command("compact")
def compact() -> None:
    """Merge small and overlapping files. No row changes."""
    version = open_loft().compact()
    say(f"Compacted, as version {version}." if version else "Nothing to compact.")


@command("prune")
@click.option("--keep", type=click.IntRange(min=1), metavar="N", required=True)
def prune(keep: int) -> None:
    """Delete old versions for good, except those of snapshots."""
    versions, files, size = open_loft().prune(keep)
    say(f"Versions pruned: {versions:,}. Files deleted: {files:,}, or {size / 1e6:,.1f} MB.")


@command("backup", dest="DEST")
def backup(**given: Any) -> None:
    """Copy what is new to a backup. Writers need not stop."""
    say(f"Backed up {open_loft().backup(**given)}.")


@command("restore", source="BACKUP")
def restore(**given: Any) -> None:
    """Create the store from a backup."""
    copied = open_loft().restore(**given)
    say(f"{'Repaired' if 'repair' in given else 'Restored'} {copied}.")
    for name in copied.damaged:
        say(f"left out, as it is damaged or missing: {name}")
    sys.exit(1 if copied.damaged else 0)
