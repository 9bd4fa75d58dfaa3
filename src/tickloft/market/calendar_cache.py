"""Keeps each calendar's arrays on disk, since building them takes seconds."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import zlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

_FORMAT = 2
_ARRAYS = ("starts", "days", "marks")
_building = threading.RLock()  # re-entrant, as a user's calendar may load an exchange's


def cached_table(name: str) -> dict[str, Any]:
    """The fields of the `Calendar` that this name stands for."""
    with _building:
        table = _load(name)
        if table is None:
            from tickloft.market.session_tables import build_table, canonical_name

            canonical = canonical_name(name)
            table = _load(canonical) or build_table(canonical, cached_table)
            for spelling in {name, canonical}:
                _save(spelling, table)
    return table


@cache
def _installed_versions() -> str:
    """The versions of the libraries that calendars come from, to name the cache's folder.

    The names of their metadata folders are read, because `importlib.metadata` takes longer to
    import than a small read takes in all.
    """
    found: list[str] = []
    for library in ("exchange_calendars", "tzdata"):
        if (spec := find_spec(library)) and spec.origin:
            beside = os.listdir(Path(spec.origin).parents[1])  # noqa: PTH208
            found += sorted(name for name in beside if name.startswith(f"{library}-"))
    return "-".join(name.removesuffix(".dist-info") for name in found)


def _cache_file(name: str) -> Path:
    from platformdirs import user_cache_path

    folder = user_cache_path("tickloft", appauthor=False) / "calendars"
    return folder / f"{_FORMAT}-{_installed_versions()}" / f"{zlib.crc32(ascii(name).encode()):08x}"


def _load(name: str) -> dict[str, Any] | None:
    """None if the file is absent, damaged, or that of another name with the same hash."""
    try:
        saved = _cache_file(name).read_bytes()
    except OSError:
        return None
    if zlib.crc32(memoryview(saved)[:-4]).to_bytes(4) != saved[-4:]:
        return None
    offset = saved.index(b"\n") + 1
    asked, fields, shapes = json.loads(saved[:offset])
    for key, shape in zip(_ARRAYS, shapes, strict=True):
        fields[key] = np.ndarray(shape, np.int64, saved, offset)
        offset += fields[key].nbytes
    return fields if asked == name else None


def _save(name: str, table: dict[str, Any]) -> None:
    fields = {key: value for key, value in table.items() if key not in _ARRAYS}
    header = json.dumps([name, fields, [table[key].shape for key in _ARRAYS]]).encode()
    # The header is padded, so that the arrays after it are aligned.
    body = header.ljust(len(header) | 7) + b"\n" + b"".join(table[key].tobytes() for key in _ARRAYS)
    # A reader that meets a half-written file finds its checksum wrong, and builds its own.
    with contextlib.suppress(OSError):
        path = _cache_file(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(body + zlib.crc32(body).to_bytes(4))
