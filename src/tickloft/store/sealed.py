"""JSON objects whose last member is the CRC-32 of the bytes before it.

Without it, a damaged digit would leave the JSON valid, and could point a read at the wrong rows.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from isal.isal_zlib import crc32

_ENDING = b', "checksum": "%08x"}'
_ENDING_BYTES = len(_ENDING % 0)


def seal(members: Mapping[str, Any]) -> bytes:
    opening = json.dumps(members).encode()[:-1]
    return opening + _ENDING % crc32(opening)


def unseal(content: bytes) -> dict[str, Any]:
    """The members of a sealed object. Raises ValueError if it is not as it was written."""
    opening = content[:-_ENDING_BYTES]
    if content[-_ENDING_BYTES:] != _ENDING % crc32(opening):
        raise ValueError("its checksum is wrong")
    members: dict[str, Any] = json.loads(opening + b"}")
    return members
