"""A fast market-data warehouse: ticks and prices in, correct bars and replays out."""

from __future__ import annotations

import os
from importlib import import_module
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
    from tickloft.sources.vendors.base import Offer, Page, Request, Vendor
    from tickloft.sources.vendors.refusals import (
        NotListedError,
        OutsidePlanError,
        StoppedError,
        ThrottledError,
        TransientError,
    )
    from tickloft.sync.report import SyncReport
    from tickloft.sync.status import Status

# These are imported on first use, so that `tickloft --help` need not wait for Polars.
_LAZY = {
    "loft": ["Loft"],
    "sources.vendors.base": ["Offer", "Page", "Request", "Vendor"],
    "sources.vendors.refusals": [
        "NotListedError",
        "OutsidePlanError",
        "StoppedError",
        "ThrottledError",
        "TransientError",
    ],
    "sync.report": ["SyncReport"],
    "sync.status": ["Status"],
}

__all__ = [
    "ClusterError",
    "ConflictError",
    "DatabaseError",
    "ImportFailedError",
    "InputError",
    "Loft",
    "MissingPricesWarning",
    "NotListedError",
    "Offer",
    "OutsidePlanError",
    "Page",
    "Report",
    "Request",
    "Status",
    "StoppedError",
    "StoreError",
    "SyncFailedError",
    "SyncReport",
    "ThrottledError",
    "TickloftError",
    "TransientError",
    "UnknownSymbolError",
    "UsageError",
    "Vendor",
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
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f"tickloft.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
