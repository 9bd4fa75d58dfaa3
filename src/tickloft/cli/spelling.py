"""The library's messages name verbs and options as Python does. This spells them for a shell."""

from __future__ import annotations

import ast
import re
import shlex
from collections.abc import Collection

_OPTION = re.compile(r"`([a-z_]+)=([^`]*)`")
_CALL = re.compile(r"`loft\.([a-z_]+)(\([^`]*\))`")
_VERB = re.compile(r"`([a-z]+(?:_[a-z]+)+)`")


def as_flags(message: str, flags: Collection[str]) -> str:
    """`tz="UTC"` becomes `--tz UTC`. An option that has no flag stays as it is."""

    def respell(found: re.Match[str]) -> str:
        flag, words = _flag(found[1], found[2].strip())
        return f"`{words}`" if flag in flags else found[0]

    return _OPTION.sub(respell, message)


def as_commands(message: str, commands: Collection[str]) -> str:
    """`loft.prune(keep=1)` becomes `tickloft prune --keep 1`, and `write_table` `write-table`."""

    def respell_call(found: re.Match[str]) -> str:
        try:
            call = ast.parse(f"f{found[2]}", mode="eval").body
            if not isinstance(call, ast.Call) or (name := _dashed(found[1])) not in commands:
                return found[0]
            words = [shlex.quote(str(ast.literal_eval(each))) for each in call.args]
            for option in call.keywords:
                words.append(_flag(str(option.arg), str(ast.literal_eval(option.value)))[1])
        except (SyntaxError, ValueError):  # text from a file may look like a call
            return found[0]
        return f"`{' '.join(['tickloft', name, *words])}`"

    def respell_verb(found: re.Match[str]) -> str:
        return _dashed(found[0]) if _dashed(found[1]) in commands else found[0]

    return _VERB.sub(respell_verb, _CALL.sub(respell_call, message))


def _flag(option: str, value: str) -> tuple[str, str]:
    """The flag alone, and with its value."""
    flag = f"--no-{_dashed(option)}" if value == "False" else f"--{_dashed(option)}"
    if value in ("", "True", "False"):
        return flag, flag
    if value.startswith("{"):
        value = value.strip("{}").replace(": ", "=").replace(", ", ",")
    value = value.replace('"', "")
    return flag, f"{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"


def _dashed(name: str) -> str:
    return name.replace("_", "-")
