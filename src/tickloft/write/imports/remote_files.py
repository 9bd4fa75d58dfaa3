"""Bringing price files from object storage to the readers, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tickloft.errors import InputError
from tickloft.kernels import threads
from tickloft.sources.boursorama.finding import is_page_snapshot
from tickloft.sources.buckets import RemoteFile, showing_urls
from tickloft.sources.discover import Input
from tickloft.sources.feed import Failure

_BATCH_BYTES = 4 * 2**30
_DOWNLOADS = 16


def downloaded(
    inputs: list[Input], scratch: Path | None = None
) -> Iterator[tuple[list[Input], Callable[[str], str]]]:
    """The inputs with local copies for remote files, and what shows those by their URLs."""
    for batch in _batches(inputs):
        with TemporaryDirectory(dir=scratch) as folder:
            with threads.pool(_DOWNLOADS, "download") as pool:
                local = list(pool.map(partial(_download, Path(folder)), batch))
            yield local, showing_urls(Path(folder))


def _batches(inputs: list[Input]) -> Iterator[list[Input]]:
    batch: list[Input] = []
    names: set[str] = set()
    size = 0
    for item in inputs:
        if type(item) is RemoteFile:
            name = item.path.casefold()  # some disks would take two such files for one
            # A day of snapshots may span several files or tars, and is read in one go.
            joined = is_page_snapshot(name.rpartition("/")[2]) or name.endswith(".tar")
            if name in names or (size > _BATCH_BYTES and not joined):
                yield batch
                batch, size, names = [], 0, set()
            size += item.size
            names.add(name)
        batch.append(item)
    yield batch


def _download(folder: Path, item: Input) -> Input:
    if type(item) is not RemoteFile:
        return item
    try:
        return item.download(folder)
    except InputError as error:
        return Failure(item.path, error)
