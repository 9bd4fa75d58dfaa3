"""tickloft backup, tickloft restore"""

from typing import Annotated

import typer

from tickloft.cli.app import app, open_loft, say


@app.command()
def backup(
    context: typer.Context,
    dest: Annotated[str, typer.Argument(metavar="DEST", help="A folder or s3:// URL.")],
    verify: Annotated[
        bool, typer.Option("--verify", help="On S3 too, reread the whole backup.")
    ] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Drop the versions that the store has pruned.")
    ] = False,
) -> None:
    """Copy what is new to a backup. Writers need not stop."""
    say(f"Backed up {open_loft(context).backup(dest, verify=verify, prune=prune)}.")


@app.command()
def restore(
    context: typer.Context,
    source: Annotated[str, typer.Argument(metavar="BACKUP", help="A folder or s3:// URL.")],
    repair: Annotated[
        bool, typer.Option("--repair", help="Replace an existing store's damaged data files.")
    ] = False,
    partial: Annotated[
        bool, typer.Option("--partial", help="Leave out the backup's damaged data files.")
    ] = False,
) -> None:
    """Create the store from a backup."""
    copied = open_loft(context).restore(source, repair=repair, partial=partial)
    say(f"{'Repaired' if repair else 'Restored'} {copied}.")
    for name in copied.damaged:
        say(f"left out, as it is damaged or missing: {name}")
    if copied.damaged:
        raise typer.Exit(1)
