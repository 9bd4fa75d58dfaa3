"""Frames as the caller wants them: Polars or pandas, in UTC or in local time."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, runtime_checkable
from zoneinfo import ZoneInfo

import polars as pl

from tickloft.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd
    from typing_extensions import TypeVar

    # The kind of frame that reads give. A plain `Loft` means one that gives Polars.
    Frame = TypeVar("Frame", default=pl.DataFrame)
else:
    from typing import TypeVar

    Frame = TypeVar("Frame")  # Python has defaults only from 3.13

Frames = Literal["polars", "pandas"]
Zone = str | tzinfo


@runtime_checkable
class HasColumns(Protocol):
    """A pandas frame, described so that no type hint needs to import pandas."""

    @property
    def columns(self) -> Any: ...


@runtime_checkable
class ArrowStream(Protocol):
    def __arrow_c_stream__(self) -> Any: ...


@runtime_checkable
class ArrowArray(Protocol):
    def __arrow_c_array__(self) -> Any: ...


AnyFrame = pl.DataFrame | pl.LazyFrame | HasColumns | ArrowStream | ArrowArray
# A small table may also be a file, a dict of columns or a list of records.
TableSource = AnyFrame | str | os.PathLike[str] | dict[str, Any] | Sequence[Mapping[str, Any]]


def unchanged(rows: pl.DataFrame) -> Any:
    return rows


@dataclass(frozen=True, repr=False)
class HoldsFrames(Generic[Frame]):
    """A result that keeps Polars frames, and converts them as its loft converts rows."""

    _convert: Callable[[pl.DataFrame], Frame] = field(default=unchanged, kw_only=True, repr=False)

    def shown_by(self, convert: Callable[[pl.DataFrame], Any]) -> Any:
        """The same result, with its frames passed through `convert`."""
        return replace(self, _convert=convert)


def converter(frames: Frames, tz: Zone | None = None) -> Callable[[pl.DataFrame], Any]:
    """What turns a Polars result in UTC into the frame that the caller asked for."""
    convert = indexed_by_time if frames == "pandas" else unchanged
    return convert if tz is None else _InZone(zone_named(tz).key, convert)


def zone_named(tz: Zone) -> ZoneInfo:
    try:
        # Polars knows which zones it can show, and gives an offset such as -05:00 its name.
        times = pl.Series(dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(str(tz))
        return ZoneInfo(str(tz) and getattr(times.dtype, "time_zone", ""))
    except (pl.exceptions.PolarsError, KeyError, ValueError):
        raise UsageError(
            f"`tz=` must name a time zone, such as America/New_York or UTC, not {str(tz)!r}"
        ) from None


class _InZone:
    """A class rather than a closure, so that a result that holds it can be pickled."""

    def __init__(self, zone: str, then: Callable[[pl.DataFrame], Any]) -> None:
        self._zone, self._then = zone, then

    def __call__(self, rows: pl.DataFrame) -> Any:
        zoned = [name for name, kind in rows.schema.items() if getattr(kind, "time_zone", None)]
        return self._then(
            rows.with_columns(rows[n].dt.convert_time_zone(self._zone) for n in zoned)
        )


def indexed_by_time(rows: pl.DataFrame) -> pd.DataFrame:
    """A pandas frame, with `time` as its index if it has such a column of dates or instants."""
    frame = to_pandas(rows)
    if rows.schema.get("time") in (pl.Date, pl.Datetime):
        frame.index = frame.pop("time")
    return frame


def to_pandas(rows: pl.DataFrame) -> pd.DataFrame:
    """A copy that can be changed. Dates become midnights, and no whole number is rounded."""
    types = rows.schema
    dates = [name for name, kind in types.items() if kind == pl.Date]
    frame = rows.with_columns(rows[name].cast(pl.Datetime("us")) for name in dates).to_pandas()
    for name, kind in types.items():
        # With a null in the column, pandas would turn integers into floats and booleans into
        # objects.
        if (kind.is_integer() or kind == pl.Boolean) and rows[name].has_nulls():
            exact = rows[name].to_pandas(use_pyarrow_extension_array=True)
            frame[name] = exact.astype("boolean" if kind == pl.Boolean else str(kind))
    return frame


def is_pandas(rows: object) -> bool:
    return "pandas" in sys.modules and isinstance(rows, sys.modules["pandas"].DataFrame)


def with_index_as_columns(rows: Any) -> Any:
    """Any frame as it is, except that the named levels of a pandas index become columns."""
    if not is_pandas(rows):
        return rows
    if rows.index.name is None and rows.index.dtype.kind == "M":
        rows = rows.rename_axis("time")
    levels = [name for name in rows.index.names if name is not None and name not in rows.columns]
    return rows.reset_index(levels) if levels else rows
