"""Choosing the backend for a path or URL."""

from __future__ import annotations

import os
from pathlib import Path

from tickloft.store.backends.folder import Folder, is_url


def open_folder(location: str | os.PathLike[str]) -> Folder:
    if is_url(location):
        from tickloft.store.backends.bucket import Bucket

        return Bucket(os.fspath(location))
    return Folder(Path(location).expanduser().absolute())
