"""A look at an archive without storing it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from tickloft.sources.boursorama.board import read_board
from tickloft.sources.boursorama.cleaning import DayCleaner, feeds
from tickloft.sources.boursorama.finding import SnapshotFiles
from tickloft.sources.feed import Failure, Feed


def preview_feeds(paths: Iterable[Path], scratch: Path) -> Iterator[Feed | Failure]:
    """The ticks and bars of the first day that has any, and the failures up to there."""
    listing = SnapshotFiles(paths, scratch)
    yield from listing.failures
    for board in map(read_board, listing.days()):
        yield from board.failures
        if board.rows_read and len((day := DayCleaner().clean(board)).ticks):
            yield from feeds([day])
            return
