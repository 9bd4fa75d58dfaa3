"""A day's Boursorama snapshots, read into one grid of rounds by symbols."""

from __future__ import annotations

import bz2
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from tickloft.errors import InputError
from tickloft.sources.boursorama.cells import Floats, as_numbers
from tickloft.sources.boursorama.finding import PageSnapshot
from tickloft.sources.boursorama.markets import PEA_PME
from tickloft.sources.boursorama.pickles import Column, read_columns
from tickloft.sources.feed import Failure

MAX_BYTES = 16 * 2**20  # of one snapshot, inflated; the largest list takes about 0.3 MiB
# Lists fetched this close together are one round, in which a symbol counts once.
ROUND = timedelta(minutes=2)
_PARIS = ZoneInfo("Europe/Paris")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(slots=True)
class Company:
    number: int  # its column in the grid
    shown_in: tuple[str, ...] = ()
    name: str | None = None


class Board(NamedTuple):
    """Prices and volumes by round and symbol. `price` is NaN where there is no usable row."""

    day: date
    companies: dict[str, Company]
    stamp: NDArray[np.int64]  # UTC nanoseconds
    price: Floats
    volume: Floats  # so far that day
    rows_read: int
    failures: list[Failure]


class _Sheet(NamedTuple):
    """One file's rows. `numbers` has each row's column in the grid."""

    snapshot: PageSnapshot
    numbers: NDArray[np.intp]
    price: Floats
    volume: Floats


def read_board(snapshots: list[PageSnapshot], skip_bad_rows: bool = False) -> Board:
    """One day's snapshots, given in time order. A file that cannot be read is left out."""
    reader = _Reader(skip_bad_rows)
    sheets, failures = [], []
    for snapshot in reversed(snapshots):  # so that the first name met is the latest
        try:
            sheets.append(reader.read(snapshot))
        except InputError as error:
            failures.append(Failure(snapshot.name, InputError(f"{snapshot.name}: {error}")))
    rounds = _rounds(sheets[::-1])
    shape = (len(rounds), len(reader.companies))
    stamp, price, volume = np.zeros(shape, np.int64), np.full(shape, np.nan), np.zeros(shape)
    for at, round_ in enumerate(rounds):
        # A later sheet overwrites an earlier one, so the savings plan's list goes first, and a
        # share's own market wins.
        for sheet in sorted(round_, key=lambda s: (s.snapshot.market != PEA_PME, s.snapshot[:2])):
            priced = np.abs(sheet.price) > 0  # zero is a placeholder
            numbers = sheet.numbers[priced]
            stamp[at, numbers] = nanoseconds(sheet.snapshot.clock)
            price[at, numbers], volume[at, numbers] = sheet.price[priced], sheet.volume[priced]
    rows = sum(len(sheet.price) for sheet in sheets)
    day = snapshots[0].clock.date()
    return Board(day, reader.companies, stamp, price, volume, rows, failures[::-1])


def nanoseconds(clock: datetime) -> int:
    return (clock.replace(tzinfo=_PARIS) - _EPOCH) // timedelta(microseconds=1) * 1000


def _rounds(sheets: list[_Sheet]) -> list[list[_Sheet]]:
    rounds: list[list[_Sheet]] = []
    for sheet in sheets:
        clock, market = sheet.snapshot[:2]
        taken = [other.snapshot for other in rounds[-1]] if rounds else []
        # The same list at the same instant is a second copy of one file.
        again = any(other.market == market and other.clock != clock for other in taken)
        if not taken or again or clock - taken[0].clock > ROUND:
            rounds.append([])
        rounds[-1].append(sheet)
    return rounds


class _Reader:
    def __init__(self, skip_bad_rows: bool) -> None:
        self.companies: dict[str, Company] = {}
        self._skip_bad_rows = skip_bad_rows
        self._lineup: dict[str, tuple[list[Any], NDArray[np.intp]]] = {}  # by list

    def read(self, snapshot: PageSnapshot) -> _Sheet:
        columns = read_columns(_content(snapshot), ("symbol", "last", "volume", "name"))
        if not any(map(len, columns.values())):  # the collector found nothing
            return _Sheet(snapshot, np.empty(0, np.intp), np.empty(0), np.empty(0))
        if missing := {"symbol", "last", "volume"} - columns.keys():
            raise InputError(f"has no column {min(missing)!r}")
        price, volume = (
            as_numbers(columns[name], name, self._skip_bad_rows) for name in ("last", "volume")
        )
        symbols = list(columns["symbol"])
        known, numbers = self._lineup.get(snapshot.market, (None, None))
        # A list seldom changes within a day, and comparing is far cheaper than looking up.
        if numbers is None or symbols != known:
            numbers = self._enrol(symbols, columns.get("name"), snapshot.market)
            self._lineup[snapshot.market] = symbols, numbers
        return _Sheet(snapshot, numbers, price, volume)

    def _enrol(self, symbols: list[Any], names: Column | None, market: str) -> NDArray[np.intp]:
        for row, symbol in enumerate(symbols, 1):
            if not (isinstance(symbol, str) and symbol.strip() and symbol.strip().isprintable()):
                raise InputError(f"row {row}: it has no readable symbol")
        numbers = []
        for symbol, name in zip(symbols, symbols if names is None else names, strict=True):
            symbol = symbol.strip()
            company = self.companies.get(symbol)
            if company is None:
                company = self.companies[symbol] = Company(len(self.companies))
            if market not in company.shown_in:
                company.shown_in += (market,)
            if company.name is None and names is not None and isinstance(name, str):
                company.name = name.encode(errors="replace").decode().strip() or None
            numbers.append(company.number)
        return np.array(numbers, np.intp)


def _content(snapshot: PageSnapshot) -> bytes:
    try:
        with snapshot.container.open("rb") as file:
            file.seek(snapshot.offset)
            data = file.read(min(snapshot.size, MAX_BYTES + 1))
        whole = True
        if data.startswith(b"BZh"):
            inflater = bz2.BZ2Decompressor()
            data, whole = inflater.decompress(data, MAX_BYTES + 1), inflater.eof
    except OSError as error:
        raise InputError(error.strerror or f"is damaged ({error})") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"holds over {MAX_BYTES >> 20} MiB, far more than a snapshot")
    if not whole or not data:
        raise InputError("is cut off")
    return data
