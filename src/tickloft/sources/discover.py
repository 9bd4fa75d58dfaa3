"""Turning the paths, folders and globs a user gives into inputs."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from tickloft.errors import InputError, UsageError
from tickloft.sources.boursorama.finding import is_page_snapshot
from tickloft.sources.feed import Failure
from tickloft.sources.tabular import is_clutter
from tickloft.sources.tick_archive.layout import (
    DAY_FOLDER,
    DayFolder,
    TarArchive,
    TickArchive,
    holds_trades,
    is_member,
)
from tickloft.store.backends.folder import is_url
from tickloft.store.store import MARKER

if TYPE_CHECKING:
    from tickloft.sources.buckets import RemoteFile

PathLike = str | os.PathLike[str]
Input: TypeAlias = "Path | TickArchive | RemoteFile | Failure"

_DELTA_LOG = "_delta_log"
# In a folder, only files named like data are read.
_DATA_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm"),
    *(".parquet", ".pq", ".arrow", ".feather", ".ipc", ".h5", ".hdf5"),
    *(".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz"),
)


def discover(paths: Iterable[PathLike]) -> list[Input]:
    """The inputs in the order given; those of a folder or glob by name."""
    inputs: list[Input] = []
    for remote, group in groupby(paths, is_url):
        if remote:
            from tickloft.sources.buckets import discover_url

            urls = dict.fromkeys(os.fspath(url) for url in group)
            inputs += (item for url in urls for item in discover_url(url, _is_data))
        else:
            inputs += _discover_local(group)
    if not inputs:
        raise UsageError("give at least one file, folder or glob to import")
    return inputs


def _discover_local(paths: Iterable[PathLike]) -> list[Input]:
    found = [path for given in paths for path in _expand(given)]
    inputs: list[Input] = []
    for folder, group in groupby(dict.fromkeys(found), _parent_of_file):
        if folder:
            inputs += _as_inputs(folder, [str(path.name) for path in group], everything=False)
        else:
            inputs += (item for path in group for item in _walk(path))
    return inputs


def _parent_of_file(path: Path | Failure) -> Path | None:
    return path.parent if isinstance(path, Path) and not path.is_dir() else None


def _expand(given: PathLike) -> list[Path | Failure]:
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"{given!r} is not a path; pass each path as an argument of its own")
    path = Path(given).expanduser()
    if path.exists():
        return [path]
    matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207  (may be absolute)
    missing = Failure(str(path), InputError(f"{path}: there is no such file or folder"))
    return [*map(Path, matches)] or [missing]


def _walk(root: Path | Failure) -> list[Input]:
    if isinstance(root, Failure):
        return [root]
    inputs: list[Input] = []

    def unreadable(error: OSError) -> None:
        inputs.append(Failure(error.filename, InputError(f"{error.filename}: {error.strerror}")))

    for folder, folders, files in os.walk(root, onerror=unreadable):
        if MARKER in files:  # a store, perhaps the very one being written
            folders.clear()
            continue
        if _DELTA_LOG in folders:
            folders.clear()
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        names = sorted(name for name in files if _is_data(name))
        inputs += _as_inputs(Path(folder), names, everything=True)
    return inputs or [Failure(str(root), InputError(f"{root}: holds no data files"))]


def _is_data(name: str) -> bool:
    return (name.lower().endswith(_DATA_SUFFIXES) or is_page_snapshot(name)) and not is_clutter(
        name
    )


def _as_inputs(folder: Path, names: list[str], *, everything: bool) -> Iterator[Input]:
    """Tell the members of tick archives from ordinary files."""
    if (folder / _DELTA_LOG).is_dir():
        cause = (
            f"{folder} is a Delta table, whose files hold deleted and corrected rows too; export "
            "from its store, or give polars.read_delta's frame to write_bars"
        )
        yield Failure(str(folder), InputError(cause))
        return
    if DAY_FOLDER.fullmatch(folder.absolute().name):
        members = [name for name in names if is_member(name)]
        if holds_trades(_start(folder / name) for name in members[:20]):
            yield DayFolder(folder, None if everything else tuple(members))
            names = [name for name in names if not is_member(name)]
    for name in names:
        path = folder / name
        yield TarArchive(path) if TarArchive.recognises(path) else path


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError:
        return b""
