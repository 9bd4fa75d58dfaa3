"""The library's messages name options as Python does. This spells them as flags."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection

_OPTION = re.compile(r"`([a-z_]+)=([^`]*)`")


def as_flags(message: str, flags: Collection[str]) -> str:
    """`tz="UTC"` becomes `--tz UTC`. An option that has no flag stays as it is."""

    def respell(found: re.Match[str]) -> str:
        name, value = found[1].replace("_", "-"), found[2].strip()
        flag = f"--no-{name}" if value == "False" else f"--{name}"
        if flag not in flags:
            return found[0]
        if value in ("", "True", "False"):
            return f"`{flag}`"
        if value.startswith("{"):
            value = value.strip("{}").replace(": ", "=").replace(", ", ",")
        value = value.replace('"', "")
        return f"`{flag}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}`"

    return _OPTION.sub(respell, message)
