"""The top command, and how every command opens the store and speaks to the user."""

from __future__ import annotations

import re
import sys

import click

import tickloft
from tickloft.cli.layout import Group
from tickloft.cli.spelling import in_shell_names

# Every control character but the line feed. Text from a file must not control the terminal.
CONTROL_CHARACTERS = r"[\x00-\x09\x0b-\x1f\x7f-\x9f]"
_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True}


@click.group(cls=Group, context_settings=_SETTINGS)
@click.option(
    "--store", metavar="PATH", help="A folder or s3:// URL. Default: $TICKLOFT_STORE, else ./loft."
)
@click.version_option(package_name="tickloft", message="tickloft %(version)s")
def app(store: str | None) -> None:
    """A market-data warehouse: ticks and prices in, correct bars and replays out."""
    click.get_current_context().obj = store


def open_loft() -> tickloft.Loft:
    return tickloft.open(click.get_current_context().obj)


def show(report: object) -> None:
    """Print text that is the command's result."""
    print(_for_terminal(report))


def say(message: object) -> None:
    """Tell the user something on stderr, which keeps stdout for data."""
    print(_for_terminal(message), file=sys.stderr)


def _for_terminal(message: object) -> str:
    """The message without control characters, and with Python's names spelt as commands."""
    return in_shell_names(re.sub(CONTROL_CHARACTERS, "?", str(message)), app.commands.values())
