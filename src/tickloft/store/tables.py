"""A table as one version sees it: its columns and its Parquet files."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path

import polars as pl
from isal.isal_zlib import crc32

from tickloft.errors import StoreError
from tickloft.market.schema import INSTRUMENT, SEQUENCE, Shape
from tickloft.market.spans import EARLIEST, LATEST
from tickloft.store.backends.folder import Folder
from tickloft.store.files.columns import TYPES, type_name
from tickloft.store.files.file_list import DataFile as DataFile
from tickloft.store.files.file_list import FileList, may_hold
from tickloft.store.files.parquet import RowGroup, encode, is_sound
from tickloft.store.lookups.extents import KnownExtents, MeasuredFile, derive, measure, of_files

FILE_ROWS = 1_000_000
SMALL_ROWS = FILE_ROWS // 4  # a file with fewer is soon merged with others
DATA_FILE_NAME = re.compile(r"part-[0-9a-f]{32}(?:_-?\d+)*-([0-9a-f]{8})\.parquet")
OWN_PREFIX = "table_"  # of the tables that users write with `write_table`
_NARROW_KEYS = 32  # a read of this many keys or fewer needs few of a file's row groups

# Added by `Table.scan` on request: where a row is stored.
FILE = "_file"
ROW = "_row"


def named_checksum(name: str) -> int | None:
    """The checksum in a data file's name. None for any other file."""
    named = DATA_FILE_NAME.fullmatch(name.rpartition("/")[2])
    return int(named[1], 16) if named else None


def may_expire(file: DataFile, first: int, last: int) -> bool:
    """Whether a file of options may hold contracts that expire from one day to another."""
    days = [*map(int, file.name.rpartition("-")[0].split("_")[1:])]
    return not days or (days[0] <= last and first <= days[1])


def read_checked(folder: Folder, name: str) -> bytes:
    try:
        content = folder.read(name)
    except FileNotFoundError:
        raise _lost(folder.locate(name), "missing") from None
    if named_checksum(name) not in (None, crc32(content)):
        raise _lost(folder.locate(name), "damaged")
    return content


def _lost(place: str, how: str) -> StoreError:
    return StoreError(f"{place} is {how}; restore it from a backup")


@lru_cache(maxsize=2**16)
def _is_wholly_sound(path: str, checksum: int, touched: tuple[int, ...]) -> bool:
    """`touched` is part of the cache's key, so that a file is checked again once it has changed."""
    return is_sound(path, checksum)


@dataclass(frozen=True, eq=False)
class Table:
    """In a table of time series, the column `symbol` holds the permanent instrument key."""

    folder: Folder
    name: str
    columns: Mapping[str, str] = field(default_factory=dict)  # name -> key of TYPES
    files: Sequence[DataFile] = ()
    known: KnownExtents | None = None  # the extents of a state that has mostly the same files

    @cached_property
    def shape(self) -> Shape | None:
        return Shape.of_table(self.name)

    @property
    def ranged(self) -> bool:
        """Whether its files are sorted by (symbol, time), and record the range of both."""
        return self.shape is not None or self.name.startswith(OWN_PREFIX)

    @cached_property
    def schema(self) -> dict[str, pl.DataType]:
        standard = self.shape.schema if self.shape else {}
        return standard | {name: TYPES[kind].shown for name, kind in self.columns.items()}

    @cached_property
    def file_list(self) -> FileList:
        return FileList.of(self.files)

    @property
    def rows(self) -> int:
        return self.file_list.rows

    @property
    def span(self) -> tuple[int, int] | None:
        """The first and the last stamp. None if there are no rows."""
        return self.file_list.span

    @cached_property
    def extents(self) -> pl.DataFrame:
        """Each series' instrument, first, last and rows, sorted by instrument."""
        try:
            return derive(self.file_list, self.known, self._stamps)
        except StoreError:
            if self.known is None:
                raise
        return derive(self.file_list, None, self._stamps)  # the known files may be pruned

    def extents_of(self, keys: Sequence[str]) -> pl.DataFrame:
        """`extents` of the sorted `keys`.

        If no extents are known, only those keys' rows are read.
        """
        if self.known is None and "extents" not in self.__dict__:
            return of_files(self.overlapping(keys=keys), self._stamps, keys)
        return self.extents.filter(
            pl.col("instrument").is_in(pl.Series(keys, dtype=pl.String).implode())
        )

    def _stamps(self, file: DataFile, keys: Sequence[str] | None) -> pl.DataFrame:
        return self.collect(self.scan(keys=keys, files=[file]).select(INSTRUMENT, "time"))

    @property
    def checksum(self) -> int:
        """A checksum of its columns and its list of files, since a Delta log has none."""
        columns = crc32(json.dumps(sorted(self.columns.items())).encode())
        return (columns + self.file_list.checksum) % 2**32

    def matches(self, checksum: int) -> bool:
        """Whether this is its checksum, or the one that a version of format 1 recorded."""
        if checksum == self.checksum:
            return True
        everything = [sorted(self.columns.items()), sorted(self.files)]
        return checksum == crc32(json.dumps(everything).encode())

    def with_columns(self, schema: Mapping[str, pl.DataType]) -> Table:
        """This table, able to hold these columns too."""
        wanted = {**self.schema, **schema}
        if self.shape and not self.shape.interval:
            wanted[SEQUENCE] = pl.Int32()
        columns = {name: type_name(name, kind) for name, kind in wanted.items()}
        return replace(self, columns=columns, known=self._nearest_known)

    def with_files(self, added: Iterable[DataFile], removed: Iterable[DataFile] = ()) -> Table:
        files = self.file_list.edited(added, removed)
        return replace(self, files=files, known=self._nearest_known)

    def rearranged(self, files: Sequence[DataFile]) -> Table:
        """The same rows in other files, which have the same extents."""
        with suppress(StoreError):  # a damaged file fails only the reads that need it
            if self.shape:
                return replace(
                    self, files=files, known=KnownExtents(FileList.of(files), self.extents)
                )
        return replace(self, files=files)

    @property
    def _nearest_known(self) -> KnownExtents | None:
        return (
            KnownExtents(self.file_list, self.extents) if "extents" in self.__dict__ else self.known
        )

    def overlapping(
        self, low: int = EARLIEST, high: int = LATEST, keys: Sequence[str] | None = None
    ) -> list[DataFile]:
        """The files that may hold the sorted `keys` in [low, high), oldest stamps first."""
        return self.file_list.overlapping(low, high, keys)

    def locate(self, file: DataFile) -> str:
        return self.folder.locate(f"{self.name}/{file.name}")

    def paths_to(
        self,
        files: Iterable[DataFile],
        *,
        narrow: bool,
        wanted: Callable[[RowGroup], bool] | None = None,
    ) -> Sequence[str]:
        """Local paths; or URLs, for files in object storage that are better not downloaded.

        A `narrow` read may need only a small part of them. Local files are checked for damage:
        whole, or in the `wanted` row groups.
        """
        places = self.folder.paths_to(self.sizes(files), narrow=narrow)
        for place in places if self.folder.storage_options is None else ():
            if (checksum := named_checksum(place)) is None:
                continue
            try:
                status = Path(place).stat()
                # On Windows st_ctime is the time of creation, so it is not enough.
                touched = status.st_ctime_ns, status.st_mtime_ns, status.st_size
                sound = (
                    is_sound(place, checksum, wanted)
                    if wanted
                    else _is_wholly_sound(place, checksum, touched)
                )
            except FileNotFoundError:
                raise _lost(place, "missing") from None
            except OSError as error:
                raise StoreError(f"{place} cannot be read: {error.strerror}") from None
            if not sound:
                raise _lost(place, "damaged")
        return places

    def sizes(self, files: Iterable[DataFile]) -> dict[str, int]:
        """The files' sizes, by their names in the store."""
        return {f"{self.name}/{file.name}": file.size for file in files}

    def scan(
        self,
        low: int = EARLIEST,
        high: int = LATEST,
        keys: Sequence[str] | None = None,
        *,
        files: Sequence[DataFile] | None = None,
        located: bool = False,
    ) -> pl.LazyFrame:
        """The rows of the sorted `keys` in [low, high), file after file.

        Ticks that share a symbol and a stamp lie in one file, so they come in source order.
        `located` adds FILE, the file's name, and ROW.
        """
        files = self.overlapping(low, high, keys) if files is None else files
        if not files:
            extra = {FILE: pl.String(), ROW: pl.UInt32()} if located else {}
            return pl.LazyFrame(schema=self.schema | extra)
        narrow = keys is not None and len(keys) <= _NARROW_KEYS
        wanted = partial(may_hold, low=low, high=high, keys=keys) if self.ranged else None
        places = self.paths_to(files, narrow=narrow, wanted=wanted)
        if located:
            rows = pl.concat(
                self._open([place], ROW).with_columns(pl.lit(file.name).alias(FILE))
                for file, place in zip(files, places, strict=True)
            )
        else:
            rows = self._open(places, None)
        stored_time = TYPES[self.columns.get("time", "long")].stored
        tests = []
        if low > (first := min(file.first for file in files)):
            last = max(file.last for file in files)
            tests.append(pl.col("time") >= pl.lit(min(low, last + 1)).cast(stored_time))
        if high <= max(file.last for file in files):
            tests.append(pl.col("time") < pl.lit(max(high, first)).cast(stored_time))
        if keys is not None and len(keys) == 1:
            tests.append(pl.col(INSTRUMENT) == pl.lit(keys[0]))
        elif keys is not None:
            tests.append(pl.col(INSTRUMENT).is_in(pl.Series(keys, dtype=pl.String).implode()))
        rows = rows.filter(*tests) if tests else rows
        encoded = {
            name: TYPES[kind].shown
            for name, kind in self.columns.items()
            if TYPES[kind].shown != TYPES[kind].stored
        }
        return rows.cast(encoded) if encoded else rows  # type: ignore[arg-type]

    def _open(self, places: Sequence[str], row_index: str | None) -> pl.LazyFrame:
        return pl.scan_parquet(
            list(places),
            schema={name: TYPES[kind].stored for name, kind in self.columns.items()},
            missing_columns="insert",
            extra_columns="ignore",  # extents are also derived from a later version's files
            row_index_name=row_index,
            glob=False,
            hive_partitioning=False,
            storage_options=self.folder.storage_options,
            credential_provider=None,
        )

    def collect(self, rows: pl.LazyFrame) -> pl.DataFrame:
        """Run a query on this table, and blame the store if a file is missing or unreadable."""
        try:
            return rows.collect()
        except (OSError, pl.exceptions.ComputeError) as error:
            cause = self.folder.explain(error)
            raise StoreError(f"{self.folder}: cannot read table {self.name}: {cause}") from None

    def whole(self) -> pl.DataFrame:
        """All rows of a small table."""
        if self.file_list.content:
            return pl.read_ipc_stream(self.file_list.content)
        if not self.columns:
            return pl.DataFrame()
        rows = self.scan()
        if len(self.files) > 1:  # one for each period, and a Delta log keeps no order
            rows = rows.sort("time", maintain_order=True)
        return self.collect(rows)

    def verify(self, file: DataFile) -> bytes:
        """A file's content, checked against the checksum in its name."""
        return read_checked(self.folder, f"{self.name}/{file.name}")

    def write(self, rows: pl.DataFrame) -> DataFile:
        """Write a file that no version lists yet. Time series come sorted by (symbol, time)."""
        content, checksum = encode(rows, self.columns, series=self.ranged)
        mark = uuid.uuid4().hex
        # The name has the range of expiries, so a read of one contract need not open every file.
        if self.shape and self.shape.contracts:
            days = rows["expiry"].to_physical().to_numpy()
            mark += f"_{days.min()}_{days.max()}"
        name = f"part-{mark}-{checksum:08x}.parquet"
        self.folder.put(f"{self.name}/{name}", content)
        if not self.ranged:
            return DataFile(name, len(content), len(rows))
        extents = measure(rows)
        first, last = extents["first"].to_numpy().min(), extents["last"].to_numpy().max()
        keys = extents["instrument"][0], extents["instrument"][-1]
        file = MeasuredFile(name, len(content), len(rows), int(first), int(last), *keys)
        file.extents = extents
        return file
