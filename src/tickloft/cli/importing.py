"""tickloft import, tickloft answers"""

from __future__ import annotations

from typing import Any

import click

import tickloft
from tickloft.cli.app import open_loft, say
from tickloft.cli.asking import ask, is_attended
from tickloft.cli.commands import Output, command, with_output
from tickloft.cli.progress import import_progress
from tickloft.declarations import options_of
from tickloft.errors import ImportFailedError, UsageError
from tickloft.report import Report


@command(
    "import",
    verbs=["import_files", "import_database"],
    without=["url"],
    paths="FILE|FOLDER|GLOB|URL...",
)
@click.option("--table", metavar="NAME")  # which only a database needs
@click.option("--dry-run", is_flag=True, help="Show how the files are understood; store nothing.")
def import_files(paths: list[str], table: str | None, dry_run: bool, **given: Any) -> None:
    """Import price files, tick archives or a database's table.

    For a database, give one postgresql:// or mysql:// URL and --table.
    """
    from tickloft.sources.databases.address import is_database_url

    if dry_run and "only" in given:
        raise UsageError("--dry-run shows every input; leave out --only")
    if table or given.keys() - options_of("import_files") or any(map(is_database_url, paths)):
        if table is None or len(paths) > 1 or given.keys() - options_of("import_database"):
            raise UsageError(
                "to import from a database, give one URL and --table, "
                "and no --cluster, --encoding, --on or --only"
            )
        if dry_run:
            _show(
                [open_loft().preview_database(paths[0], table, **_for("preview_database", given))]
            )
        else:
            say(open_loft().import_database(paths[0], table, **given))
    elif dry_run:
        _show(open_loft().preview(*paths, **_for("preview", given)))
    else:
        run_import(open_loft(), paths, given)


def _for(verb: str, given: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in options_of(verb)}


def _show(previews: list[tickloft.Preview | tickloft.Failure]) -> None:
    from tickloft.cli.previews import show_previews

    show_previews(previews)


@command("answers")
@with_output
@click.option("--forget", metavar="HEADER", help="Forget those for this header, or all.")
def answers(out: Output, forget: str | None) -> None:
    """List what imports were told about files, by header."""
    if forget is None:
        out.emit(open_loft().answers())
    else:
        say(open_loft().forget_answers(None if forget == "all" else forget))


def run_import(loft: tickloft.Loft, paths: list[str], options: dict[str, Any]) -> None:
    """Import, and at a terminal ask each question once and go on with the files that it was for."""
    from tickloft.sources.answers import combined

    failures: dict[str, Exception] = {}
    stored, waiting = 0, [options]
    while waiting:
        options = waiting.pop(0)
        report = _imported(loft, paths, options)
        stored += report.inputs
        for error, inputs in report.questions if is_attended() else ():
            # A replace acts once, so the inputs that were held back go along with the answer.
            inputs = list(report.failures) if options.get("replace") else inputs
            if inputs and (answer := ask(error, inputs)):
                waiting.append(combined(options, {**answer.options, "only": inputs}))
                for name in inputs:
                    del report.failures[name]
        failures |= report.failures
    if failures:
        raise ImportFailedError(Report(inputs=stored, failures=failures))


def _imported(loft: tickloft.Loft, paths: list[str], options: dict[str, Any]) -> Report:
    try:
        with import_progress() as progress:
            report = loft.import_files(*paths, progress=progress, **options)
    except ImportFailedError as error:
        report = error.report
    if report.inputs or not report.failures:
        say(report.describe_stored())
    return report
