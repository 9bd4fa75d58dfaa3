"""The command line's names for the options and verbs that messages mention."""

from __future__ import annotations

from collections.abc import Iterable

import click


def in_shell_names(text: str, commands: Iterable[click.Command]) -> str:
    """The text with the names of these commands and their flags in place of Python's.

    Only names are swapped. A remedy that needs more is an error's `choices` or `example`.
    """
    if "`" not in text:
        return text
    names = {}
    for command in commands:
        names[f"`{str(command.name).replace('-', '_')}`"] = f"`{command.name}`"
        for option in command.get_params(click.Context(command)):
            if isinstance(option, click.Option):
                flag = max(option.opts, key=len)
                name = flag.removeprefix("--").replace("-", "_")
                names |= {f"`{name}=`": f"`{flag}`", f"`{name}=": f"`{flag} "}
                if option.is_flag:
                    names[f"`{name}=True`"] = f"`{flag}`"
                    names |= {f"`{name}=False`": f"`{off}`" for off in option.secondary_opts}
    for in_python in sorted(names, key=len, reverse=True):
        text = text.replace(in_python, names[in_python])
    return text
