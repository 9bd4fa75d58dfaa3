"""A table's files, kept sorted in pages so that a read or a commit touches only a few of them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, overload

from isal.isal_zlib import crc32

PAGE_FILES = 256  # a page is split when it has twice as many


class DataFile(NamedTuple):
    """An immutable Parquet file, with the range of its stamps and instrument keys."""

    name: str
    size: int
    rows: int
    first: int = 0
    last: int = 0
    lowest_key: str = ""
    highest_key: str = ""


Place = tuple[int, str, str]
place_of: Callable[[DataFile], Place] = itemgetter(3, 5, 0)  # first, lowest key, name


class Bounded(Protocol):
    """Rows whose stamps and keys lie in known ranges: a page, a file or a row group."""

    @property
    def first(self) -> int: ...
    @property
    def last(self) -> int: ...
    @property
    def lowest_key(self) -> str: ...
    @property
    def highest_key(self) -> str: ...


def may_hold(part: Bounded, low: int, high: int, keys: Sequence[str] | None) -> bool:
    """Whether `part` may hold any of the sorted `keys` in [low, high)."""
    if part.first >= high or part.last < low:
        return False
    if keys is None:
        return True
    position = bisect_left(keys, part.lowest_key)
    return position < len(keys) and keys[position] <= part.highest_key


class Summary(NamedTuple):
    """What is known of a page without loading it."""

    opening: Sequence[Any]  # `place_of` its first file
    files: int
    rows: int
    fewest_rows: int
    first: int
    last: int
    lowest_key: str
    highest_key: str
    checksum: int

    @staticmethod
    def of(files: Sequence[DataFile]) -> Summary:
        _, _, rows, firsts, lasts, lowest, highest = zip(*files, strict=True)
        # A sum, so that a table's checksum follows from those of its pages, however they are cut.
        checksum = sum(crc32("\0".join(map(str, file)).encode()) for file in files)
        bounds = min(firsts), max(lasts), min(lowest), max(highest)
        return Summary(place_of(files[0]), len(files), sum(rows), min(rows), *bounds, checksum)


class FilePage:
    """Files that are neighbours in sort order.

    `saved_as` names the file in which the page is saved, and `load` reads it when its files are
    first needed.
    """

    def __init__(
        self,
        summary: Summary,
        load: Callable[[FilePage], tuple[DataFile, ...]] | None = None,
        saved_as: str | None = None,
    ) -> None:
        self.summary, self._load, self.saved_as = summary, load, saved_as
        self.loaded: tuple[DataFile, ...] = ()

    @staticmethod
    def of(files: Sequence[DataFile]) -> FilePage:
        page = FilePage(Summary.of(files))
        page.loaded = tuple(files)
        return page

    @property
    def files(self) -> tuple[DataFile, ...]:
        if not self.loaded and self._load:
            self.loaded = self._load(self)
        return self.loaded


def _paged(files: Iterable[DataFile]) -> list[FilePage]:
    ordered = sorted(files, key=place_of)
    starts = range(0, max(len(ordered) - PAGE_FILES, 0) + 1, PAGE_FILES) if ordered else ()
    stops = [*starts[1:], len(ordered)]
    return [FilePage.of(ordered[start:stop]) for start, stop in zip(starts, stops, strict=False)]


class FileList(Sequence[DataFile]):
    """An immutable list of files, oldest stamps first. Iterating over it loads every page."""

    def __init__(self, pages: Sequence[FilePage] = (), content: bytes = b"") -> None:
        self.pages = pages
        self.content = content  # these files' rows as an Arrow stream, if a listing held them

    @staticmethod
    def of(files: Iterable[DataFile]) -> FileList:
        return files if isinstance(files, FileList) else FileList(_paged(files))

    def __len__(self) -> int:
        return sum(page.summary.files for page in self.pages)

    def __bool__(self) -> bool:
        return bool(self.pages)

    def __iter__(self) -> Iterator[DataFile]:
        return chain.from_iterable(page.files for page in self.pages)

    @overload
    def __getitem__(self, index: int) -> DataFile: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[DataFile, ...]: ...
    def __getitem__(self, index: int | slice) -> DataFile | tuple[DataFile, ...]:
        return self._all[index]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, FileList | tuple):
            return NotImplemented
        return not any(self.changes_since(FileList.of(other)))

    def __hash__(self) -> int:
        return self.checksum

    @cached_property
    def _all(self) -> tuple[DataFile, ...]:
        return tuple(iter(self))

    @cached_property
    def _firsts(self) -> list[int]:
        return [page.summary.first for page in self.pages]

    @cached_property
    def _latest_so_far(self) -> list[int]:
        return list(accumulate((page.summary.last for page in self.pages), max))

    @cached_property
    def rows(self) -> int:
        return sum(page.summary.rows for page in self.pages)

    @property
    def span(self) -> tuple[int, int] | None:
        return (self._firsts[0], self._latest_so_far[-1]) if self.pages else None

    @property
    def checksum(self) -> int:
        return sum(page.summary.checksum for page in self.pages)

    def overlapping(self, low: int, high: int, keys: Sequence[str] | None) -> list[DataFile]:
        pages = self.pages[bisect_left(self._latest_so_far, low) : bisect_left(self._firsts, high)]
        files = [
            file
            for page in pages
            if may_hold(page.summary, low, high, keys)
            for file in page.files
            if file.first < high and file.last >= low
        ]
        return files if keys is None else [f for f in files if may_hold(f, low, high, keys)]

    def smaller_than(self, rows: int) -> list[DataFile]:
        pages = (page for page in self.pages if page.summary.fewest_rows < rows)
        return [file for page in pages for file in page.files if file.rows < rows]

    def named(self, names: Collection[str]) -> list[DataFile]:
        """The files with these names.

        The caller has usually just read them, so loaded pages are searched first.
        """
        found: list[DataFile] = []
        for page in sorted(self.pages, key=lambda page: (not page.loaded, -page.summary.first)):
            if len(found) == len(names):
                break
            found += [file for file in page.files if file.name in names]
        return sorted(found, key=place_of)

    def edited(self, added: Iterable[DataFile], removed: Iterable[DataFile]) -> FileList:
        """A new list with this change. It shares the pages that the change does not touch."""
        if not self.pages:
            return FileList.of(added)

        def page_for(file: DataFile) -> int:
            after = bisect_right(self.pages, place_of(file), key=lambda p: tuple(p.summary.opening))
            return max(after - 1, 0)

        gone, gained = set(removed), defaultdict[int, list[DataFile]](list)
        for file in added:
            gained[page_for(file)].append(file)
        pages = list(self.pages)
        for index in sorted({*gained, *map(page_for, gone)}, reverse=True):
            kept = [file for file in pages[index].files if file not in gone]
            pages[index : index + 1] = _paged(kept + gained[index])
        return FileList(pages)

    def changes_since(self, earlier: FileList) -> tuple[list[DataFile], list[DataFile]]:
        """The files added and those removed. Pages that both lists have are not loaded."""
        now, then = ({p.saved_as or id(p): p for p in side.pages} for side in (self, earlier))
        new = {file for name in now.keys() - then.keys() for file in now[name].files}
        old = {file for name in then.keys() - now.keys() for file in then[name].files}
        return sorted(new - old, key=place_of), sorted(old - new, key=place_of)
