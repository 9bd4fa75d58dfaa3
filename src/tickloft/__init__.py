"""A fast market-data warehouse: ticks and prices in, correct bars and replays out."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from tickloft.errors import (
    ClusterError,
    ConflictError,
    DatabaseError,
    ImportFailedError,
    InputError,
    MissingPricesWarning,
    StoreError,
    SyncFailedError,
    TickloftError,
    UnknownSymbolError,
    UsageError,
    VendorError,
)
from tickloft.report import Report

if TYPE_CHECKING:
    from tickloft.loft import Loft

__all__ = [
    "ClusterError",
    "ConflictError",
    "DatabaseError",
    "ImportFailedError",
    "InputError",
    "Loft",
    "MissingPricesWarning",
    "Report",
    "StoreError",
    "SyncFailedError",
    "TickloftError",
    "UnknownSymbolError",
    "UsageError",
    "VendorError",
    "open",
]


def open(store: str | os.PathLike[str] | None = None) -> Loft:
    """The store in a folder or at an `s3://` URL: `store`, else `TICKLOFT_STORE`, else `./loft`.

    The first write creates it. Each read sees the newest version, whoever wrote it.
    """
    from tickloft.loft import Loft

    return Loft(store or os.environ.get("TICKLOFT_STORE") or "loft")


def __getattr__(name: str) -> Any:
    # Polars is imported on first use, so that `tickloft --help` need not wait for it.
    if name == "Loft":
        from tickloft.loft import Loft

        return Loft
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
