"""The command line. It holds no logic, and imports nothing heavy before a command runs."""

from __future__ import annotations

import atexit
import gc
import shlex
import sys
import warnings
from importlib import import_module

from tickloft.cli.app import app, say
from tickloft.cli.asking import ask, is_attended
from tickloft.errors import Call, ImportFailedError, TickloftError, in_shell, spelt

# Each registers its commands, which `layout.SECTIONS` puts in order.
_COMMAND_MODULES = [
    "demo",
    "importing",
    "reading",
    "research",
    "tables",
    "export",
    "serve",
    "sync",
    "curating",
    "describing",
    "history",
]
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main(arguments: list[str] | None = None) -> None:
    # Searching the libraries' own objects for garbage, as they load and again at the end, would
    # take a fifth of a short command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    for module in _COMMAND_MODULES:
        import_module(f"tickloft.cli.{module}")
    words = sys.argv[1:] if arguments is None else arguments
    while True:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
                app(words, prog_name="tickloft")
        except (TickloftError, OSError) as error:
            if not (flags := _answer_to(error)):
                say(f"error: {spelt(error, in_shell)}")
                sys.exit(1)
            end = words.index("--") if "--" in words else len(words)
            words = [*words[:end], *flags, *words[end:]]


def _answer_to(error: Exception) -> list[str]:
    """The flags with which to run the command again, if it asked and someone answers.

    An import of files has asked its own questions, since each is for some of its inputs only.
    """
    if isinstance(error, ImportFailedError) or not isinstance(error, TickloftError):
        return []
    answer = ask(error) if error.choices and is_attended() else None
    return shlex.split(in_shell(Call(answer.options))) if answer else []
