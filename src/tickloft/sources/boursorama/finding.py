"""Finding Boursorama's snapshots, loose or in tars, by their file names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import date, datetime
from pathlib import Path
from typing import NamedTuple

from tickloft.errors import InputError
from tickloft.sources.feed import Failure
from tickloft.sources.tars import first_files, list_members, mapped, plain_tar

# Later years have no extension, and some copies have underscores for colons.
_NAME = re.compile(r"(\w+) (\d{4}-\d\d-\d\d \d\d[:_]\d\d[:_]\d\d(?:\.\d{1,6})?)(?:\.bz2)?", re.A)
_SNIFFED_MEMBERS = 20


class PageSnapshot(NamedTuple):
    """One file of the archive: one of the site's lists, as it stood at one time."""

    clock: datetime  # in Paris
    market: str  # the list it shows, such as compA
    container: Path  # the file that holds its bytes
    offset: int
    size: int
    name: str  # for messages


def is_page_snapshot(file_name: str) -> bool:
    return _NAME.fullmatch(file_name) is not None


def holds_page_snapshots(path: Path) -> bool:
    """Whether this is a snapshot, or a tar that starts with some."""
    names = (name.rpartition("/")[2] for name, _ in first_files(path, _SNIFFED_MEMBERS))
    return is_page_snapshot(path.name) or any(map(is_page_snapshot, names))


class SnapshotFiles:
    """The snapshots of many inputs by day, since a tar holds them in any order."""

    def __init__(self, paths: Iterable[Path], scratch: Path) -> None:
        self.failures: list[Failure] = []
        self.notes: list[str] = []
        self._days: dict[date, list[PageSnapshot]] = {}
        for path in paths:
            try:
                if is_page_snapshot(path.name):
                    self._add(path.name, path, 0, path.stat().st_size, str(path))
                else:
                    self._add_tar(path, scratch)
            except OSError as error:
                self._fail(str(path), error.strerror or str(error))
            except InputError as error:
                self.failures.append(Failure(str(path), error))

    def days(self) -> list[list[PageSnapshot]]:
        """Each day's snapshots, all in time order."""
        return [sorted(self._days[day], key=lambda s: s[:2]) for day in sorted(self._days)]

    def _add_tar(self, path: Path, scratch: Path) -> None:
        plain, damage = plain_tar(path, scratch)
        with mapped(plain) as tar:
            listing = list_members(tar)
        for member, offset, size in listing.members:
            file_name = member.rpartition("/")[2]
            if is_page_snapshot(file_name):
                self._add(file_name, plain, offset, size, f"{path}/{member}")
            elif not file_name.startswith("."):
                self.notes = [f"{path}: files not named like snapshots were left out: {member}"]
        if damage := damage or listing.damage:
            self._fail(str(path), f"{damage}; import a whole copy with `replace=True`")

    def _add(self, file_name: str, container: Path, offset: int, size: int, name: str) -> None:
        match = _NAME.fullmatch(file_name)
        assert match
        try:
            clock = datetime.fromisoformat(match[2].replace("_", ":"))
            if not 1990 <= clock.year <= 2200:
                raise ValueError(f"the year is {clock.year}")
        except ValueError as error:
            return self._fail(name, f"its name does not hold a time ({error})")
        snapshot = PageSnapshot(clock, match[1], container, offset, size, name)
        self._days.setdefault(clock.date(), []).append(snapshot)

    def _fail(self, name: str, cause: str) -> None:
        self.failures.append(Failure(name, InputError(f"{name}: {cause}")))
