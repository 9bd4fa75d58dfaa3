"""The shapes of time series. The writer, reader, cache, SQL and exports all work from these."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Final, Literal

import polars as pl

from tickloft.market.intervals import DAY_NS, Interval

Basis = Literal["raw", "splits", "all"]

PRICES = ("open", "high", "low", "close")
BAR_VALUES = (*PRICES, "volume")
TICK_VALUES = ("price", "size")
QUOTE_VALUES = ("bid", "ask", "bid_size", "ask_size")
OPTION_VALUES = ("bid", "ask", *BAR_VALUES, "open_interest", "iv")
GREEKS = ("delta", "gamma", "theta", "vega", "rho")
CONTRACT = {"root": pl.String(), "expiry": pl.Date(), "strike": pl.Float64(), "right": pl.String()}

# The column that holds an instrument's permanent key, in stored rows and in frames joined to them.
# The format calls it `symbol`. Where the code writes "symbol" itself, the column holds tickers.
INSTRUMENT: Final = "symbol"

# Stored beside each row, and never shown by a read.
WRITE = "_write"  # the id of the write that made the row
ORIGIN = "_origin"  # bars only
SEQUENCE = "_seq"  # in all shapes but bars: orders the rows that share a symbol and a stamp


class Origin(IntEnum):
    """Where a bar came from, which decides what may replace it."""

    SUPPLIED = 0
    TICKS = 1
    DISCARDED_TICKS = 2
    FIXED = 3


@dataclass(frozen=True)
class Shape:
    """One kind of time series, held in one table."""

    table: str
    values: tuple[str, ...]  # the Float64 columns that every read gives
    interval: Interval | None = None  # the length of a row's period; None if a row is an instant
    # The columns that tell one instrument's rows apart, so that a row written again replaces the
    # stored one. Without any, the rows of one stamp keep their order of arrival.
    key: tuple[str, ...] = ()
    # Whether rows hold prices at which the instrument itself traded, and so can give its bars.
    traded: bool = False
    # The columns, with their types, that say what a row's values are of: a contract or a side.
    labels: tuple[tuple[str, pl.DataType], ...] = ()
    # Whether the labels name a contract with an `expiry`, by which rows are then also read.
    contracts: bool = False
    # Whether a row changes a state that earlier rows built up, which reads take from checkpoints.
    cumulative: bool = False

    @staticmethod
    @lru_cache(maxsize=256)
    def bars(interval: Interval) -> Shape:
        return Shape(f"bars_{interval}", BAR_VALUES, interval, key=("time",), traded=True)

    @staticmethod
    def named(name: str) -> Shape:
        """The shape that users call so: "ticks", say, or an interval of bars."""
        return SHAPES.get(name) or Shape.bars(Interval.parse(name))

    @staticmethod
    def of_table(table: str) -> Shape | None:
        """The shape of a table of time series; None for any other table."""
        if table.startswith("bars_"):
            return Shape.bars(Interval.parse(table.removeprefix("bars_")))
        return SHAPES.get(table)

    @property
    def name(self) -> str:
        return str(self.interval or self.table)

    @cached_property
    def dated(self) -> bool:
        """Whether `time` is a date and not an instant."""
        return self.interval is not None and not self.interval.intraday

    @cached_property
    def time_type(self) -> pl.DataType:
        return pl.Date() if self.dated else pl.Datetime("us" if self.interval else "ns", "UTC")

    @cached_property
    def unit_ns(self) -> int:
        """Nanoseconds in one step of the integer behind `time`."""
        return DAY_NS if self.dated else 1000 if self.interval else 1

    @cached_property
    def schema(self) -> dict[str, pl.DataType]:
        """The columns that every read gives."""
        values = dict.fromkeys(self.values, pl.Float64())
        return {"time": self.time_type, "symbol": pl.String(), **dict(self.labels), **values}

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """The labels and values. Rows of one symbol and stamp are equal if these are."""
        return tuple(self.schema)[2:]


TICKS = Shape("ticks", TICK_VALUES, traded=True)
QUOTES = Shape("quotes", QUOTE_VALUES)
OPTIONS = Shape(
    "options",
    OPTION_VALUES,
    key=("time", *CONTRACT),
    labels=tuple(CONTRACT.items()),
    contracts=True,
)
# A row without a price names no level. In a snapshot it says that the book is empty, and anywhere
# else that an update was missed.
BOOK = Shape(
    "book", TICK_VALUES, labels=(("side", pl.String()), ("snapshot", pl.Boolean())), cumulative=True
)
DELETED = "deleted"  # the side of such a row, where it stands at an end of deleted updates
# Every shape but bars, which have one for each interval.
SHAPES = {shape.table: shape for shape in (TICKS, QUOTES, OPTIONS, BOOK)}
