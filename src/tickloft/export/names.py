"""File names for symbols, which may hold any character."""

from __future__ import annotations

import hashlib
import re

_LONGEST = 80
_PLAIN = re.compile(rf"[A-Z0-9][A-Z0-9._-]{{0,{_LONGEST - 1}}}")
# Windows' device names, with any suffix, and the names that an import of a folder skips as notes.
_RESERVED = re.compile(r"(CON|PRN|AUX|NUL|COM\d|LPT\d|README|LICEN[CS]E)(\.|$)", re.IGNORECASE)


def file_stem(symbol: str) -> str:
    """The symbol itself where that is safe everywhere, and else a safe spelling with a hash.

    Lower case counts as unsafe, since `ko` would overwrite `KO` on most Mac and Windows disks.
    """
    if _PLAIN.fullmatch(symbol) and not _RESERVED.match(symbol):
        return symbol
    safe = re.sub(r"[^A-Za-z0-9-]|^-", "_", symbol[:_LONGEST])
    return f"{safe}~{hashlib.sha256(symbol.encode()).hexdigest()[:12]}"
