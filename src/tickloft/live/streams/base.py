"""What a stream provides. Connecting, noticing gaps, filling them and storing are done for it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import polars as pl

from tickloft.market.schema import TICKS
from tickloft.sources.tabular.shapes.bybit import LEVELS as LEVELS
from tickloft.sources.tabular.shapes.bybit import book_rows as book_rows

# Sends a GET request to a path of the vendor's REST address, and gives the reply's JSON.
Get = Callable[[str, Mapping[str, object]], Any]


@dataclass
class Heard:
    """What some frames said. Symbols are in the vendor's spelling."""

    # By "ticks" or "quotes": `symbol`, the shape's values, and `time` with a zone unless the vendor
    # gives none. Ticks may have `trade_id`, `side` (the aggressor's), `venue` and `conditions`.
    # A "book" also has `side`, `snapshot`, and the `first_id` and `last_id` of each row's message.
    # "retractions" are ticks that the venue takes back, each stamped when it did so. A correction
    # also has `corrected_trade_id`, `corrected_price`, and likewise for any other column.
    rows: dict[str, pl.DataFrame] = field(default_factory=dict)
    replies: list[Any] = field(default_factory=list)  # to send back as JSON
    last_ids: dict[str, int] = field(default_factory=dict)  # each symbol's newest trade's


class Stream(ABC):
    """A websocket of live rows. A subclass needs only `name`, `url`, `subscribe` and `read`.

    `read` may raise `TransientError` to have the connection made anew, and any other `VendorError`
    to stop. A frame at which it raises anything else is counted and kept.
    """

    name: ClassVar[str]
    url: ClassVar[str]
    keys: ClassVar[tuple[str, ...]] = ()  # variables that must be set; "A or B" accepts either
    offers: ClassVar[tuple[str, ...]] = (TICKS.table,)
    # True for an exchange, whose BTC/USD is not the instrument that others call BTC/USD.
    is_venue: ClassVar[bool] = False
    counts_trades: ClassVar[bool] = False  # whether a symbol's trade ids rise by exactly 1
    rest_url: ClassVar[str] = ""  # where `trades` asks, if it is defined
    rest_limits: ClassVar[str] = "5/second"
    # The most levels a side that `snapshot` gives. 0 if snapshots come in the stream instead.
    snapshot_levels: ClassVar[int] = 0
    snapshot_limits: ClassVar[str] = "1/second"

    def __init__(self, symbols: Sequence[str], data: Sequence[str], secrets: Sequence[str]) -> None:
        self.symbols, self.data = symbols, data
        self.secrets = secrets  # the values of `keys`

    @staticmethod
    def spelling(symbol: str) -> str:
        """How the vendor spells a symbol."""
        return symbol

    @staticmethod
    def calendar(symbol: str) -> str | None:
        return None

    @staticmethod
    def conditions(symbol: str) -> str | None:
        """The name or text of the table of trade conditions that the symbol's ticks use."""
        return None

    def query(self) -> str:
        """What follows `url`, from its question mark on."""
        return ""

    def greeting(self) -> list[Any]:
        """The messages to send as JSON on connecting."""
        return self.subscribe(self.symbols)

    @abstractmethod
    def subscribe(self, symbols: Sequence[str]) -> list[Any]:
        """The messages that ask for these symbols."""

    @abstractmethod
    def read(self, frames: Sequence[bytes]) -> Heard:
        """Translate frames, which may be of any kind and many at once."""

    def trades(self, get: Get, symbol: str, first: int, last: int) -> pl.DataFrame:
        """A page of past ticks, from the id `first` on and at most to `last`."""
        raise NotImplementedError

    def snapshot(self, get: Get, symbol: str) -> pl.DataFrame:
        """The book as it stands, best levels first, with the `last_id` that it holds."""
        raise NotImplementedError


def json_frames(frames: Sequence[bytes], schema: Mapping[str, Any]) -> pl.DataFrame:
    """These members of frames that each hold a JSON object."""
    rows = pl.read_ndjson(b"\n".join(frames), schema=dict(schema))
    if len(rows) != len(frames):
        raise ValueError("a frame is not one JSON object")
    return rows


def from_milliseconds(field: str) -> pl.Expr:
    return (pl.col(field) * 1_000_000).cast(TICKS.time_type)


def from_iso(field: str) -> pl.Expr:
    return pl.col(field).str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="ns", time_zone="UTC")
