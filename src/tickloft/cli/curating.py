"""Commands that inspect and correct data."""

import sys
from collections.abc import Callable
from typing import Any

import click

from tickloft.cli.app import open_loft, say, show
from tickloft.cli.commands import SYMBOLS, Output, Run, command, with_output


@command("check", symbols=SYMBOLS)
@with_output
def check(out: Output, **given: Any) -> None:
    """Report gaps and suspect prices. Exits with 1 on findings.

    With --format or -o, lists every finding and not the short report.
    """
    found = open_loft().check(**given)
    if any(out):
        out.emit(found.frame)
        say(found.summary())
    else:
        show(found)
        if found.cut:
            sys.stdout.flush()
            say("\nTo see all, give --format table or -o FILE.")
    sys.exit(0 if found.ok else 1)


@command("gaps", symbols=SYMBOLS)
@with_output
def gaps(out: Output, **given: Any) -> None:
    """List missing bars. Exits with 1 unless vendors confirmed them all."""
    from tickloft.audit.gaps import NO_TRADES

    found = open_loft().gaps(**given)
    if found.is_empty() and sys.stdout.isatty() and not any(out):
        say("No gaps.")
    else:
        out.emit(found)
    sys.exit(int((found["reason"] != NO_TRADES).any()))


@command("diff", old="OLD", new="[NEW]")
@with_output
def diff(out: Output, **given: Any) -> None:
    """List the rows that changed between two versions."""
    from tickloft.audit.diff import SCHEMA

    out.emit(open_loft().diff_batches(**given), SCHEMA.to_frame)


@command("explain", symbol="SYMBOL", time="DATE")
def explain(**given: Any) -> None:
    """Show a bar's source, revisions and adjustments."""
    show(open_loft().explain(**given))


def _value(name: str, help: str = "The right value.") -> Callable[[Run], Run]:
    return click.option(f"--{name}", type=float, metavar="N", help=help)


@command("fix", symbol="SYMBOL", time="DATE")
@_value("open")
@_value("high")
@_value("low")
@_value("close")
@_value("volume")
@_value("split", "New shares per old; 1 cancels.")
@_value("dividend", "As paid; 0 cancels.")
@_value("factor", "On earlier prices; 1 cancels.")
def fix(**given: Any) -> None:
    """Correct a bar or an action, so that later writes keep it.

    With no values, confirms the bar, and check stops reporting its jump.
    """
    typed = {name: value for name, value in given.items() if value is not None}
    version = open_loft().fix(**typed).version
    say(f"Fixed, as version {version}." if version else "That is fixed already.")


@command("delete", symbols=SYMBOLS)
@click.option("--all-symbols", is_flag=True, help="In place of symbols.")
def delete(all_symbols: bool, symbols: list[str] | None = None, **given: Any) -> None:
    """Delete a symbol, a series or a span, as a new version."""
    if bool(symbols) == all_symbols:
        raise click.BadParameter("name symbols, or give --all-symbols")
    say(open_loft().delete(symbols, **given))
