"""A fast market-data warehouse: ticks and prices in, correct bars and replays out."""

from __future__ import annotations

import os
from importlib.util import resolve_name
from typing import TYPE_CHECKING, Any, Literal, overload

import tickloft

# `as` tells type checkers that a name is exported.
from tickloft.errors import Answer as Answer
from tickloft.errors import Call as Call
from tickloft.errors import ClusterError as ClusterError
from tickloft.errors import ConflictError as ConflictError
from tickloft.errors import DatabaseError as DatabaseError
from tickloft.errors import ImportFailedError as ImportFailedError
from tickloft.errors import InputError as InputError
from tickloft.errors import MissingPricesWarning as MissingPricesWarning
from tickloft.errors import StoreError as StoreError
from tickloft.errors import SyncFailedError as SyncFailedError
from tickloft.errors import TickloftError as TickloftError
from tickloft.errors import UnknownSymbolError as UnknownSymbolError
from tickloft.errors import UsageError as UsageError
from tickloft.errors import VendorError as VendorError
from tickloft.loading import load
from tickloft.report import Change as Change
from tickloft.report import Contents as Contents
from tickloft.report import Progress as Progress
from tickloft.report import Question as Question
from tickloft.report import Report as Report

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure as Figure

    from tickloft.audit.explain import Explanation as Explanation
    from tickloft.audit.findings import Findings as Findings
    from tickloft.curate.deleting import Deleted as Deleted
    from tickloft.export.databases import Exported as Exported
    from tickloft.live.health import Health as Health
    from tickloft.live.recorder import Recorder as Recorder
    from tickloft.live.streams.base import Heard as Heard
    from tickloft.live.streams.base import Stream as Stream
    from tickloft.loft import Loft as Loft
    from tickloft.loft.describing import Choice as Choice
    from tickloft.loft.reading import Adjust as Adjust
    from tickloft.loft.reading import Hours as Hours
    from tickloft.loft.sql import Parameters as Parameters
    from tickloft.loft.syncing import JobProgress as JobProgress
    from tickloft.loft.syncing import SettingsFile as SettingsFile
    from tickloft.loft.writing import DaskClient as DaskClient
    from tickloft.loft.writing import Duplicates as Duplicates
    from tickloft.market.schema import Basis as Basis
    from tickloft.market.spans import Moment as Moment
    from tickloft.read.bars.queries import Columns as Columns
    from tickloft.read.frames import AnyFrame as AnyFrame
    from tickloft.read.frames import Frames as Frames
    from tickloft.read.frames import TableSource as TableSource
    from tickloft.read.frames import Zone as Zone
    from tickloft.read.selection import Symbols as Symbols
    from tickloft.research.formulas.specs import Feature as Feature
    from tickloft.research.formulas.specs import Features as Features
    from tickloft.research.joining.event_tuples import Action as Action
    from tickloft.research.joining.event_tuples import Bar as Bar
    from tickloft.research.joining.event_tuples import Event as Event
    from tickloft.research.joining.event_tuples import Quote as Quote
    from tickloft.research.joining.event_tuples import Record as Record
    from tickloft.research.joining.event_tuples import Trade as Trade
    from tickloft.research.joining.events import Events as Events
    from tickloft.research.studies.backtest import Backtest as Backtest
    from tickloft.research.studies.dataset import Dataset as Dataset
    from tickloft.research.studies.dataset import Split as Split
    from tickloft.research.studies.factor_report import FactorReport as FactorReport
    from tickloft.research.studies.forecast import Forecast as Forecast
    from tickloft.sources.feed import Failure as Failure
    from tickloft.sources.tabular.preview import Preview as Preview
    from tickloft.sources.vendors.base import Offer as Offer
    from tickloft.sources.vendors.base import Page as Page
    from tickloft.sources.vendors.base import Request as Request
    from tickloft.sources.vendors.base import Vendor as Vendor
    from tickloft.sources.vendors.refusals import NotListedError as NotListedError
    from tickloft.sources.vendors.refusals import OutsidePlanError as OutsidePlanError
    from tickloft.sources.vendors.refusals import StoppedError as StoppedError
    from tickloft.sources.vendors.refusals import ThrottledError as ThrottledError
    from tickloft.sources.vendors.refusals import TransientError as TransientError
    from tickloft.store.notes.activity import Activity as Activity
    from tickloft.store.upkeep.backup import Copied as Copied
    from tickloft.store.upkeep.pruning import Pruned as Pruned
    from tickloft.store.versions import AsOf as AsOf
    from tickloft.sync.report import Outcome as Outcome
    from tickloft.sync.report import SyncReport as SyncReport
    from tickloft.sync.runs.status import Status as Status
    from tickloft.views.chart import Chart as Chart
    from tickloft.views.market import Screen as Screen
    from tickloft.views.portfolio import Portfolio as Portfolio

# These are imported on first use, so that `tickloft --help` need not wait for Polars. A type hint
# that names one as `tickloft.Dataset` therefore resolves, and costs nothing until it does.
_LAZY = {
    "plotly.graph_objects": ["Figure"],
    ".audit.explain": ["Explanation"],
    ".audit.findings": ["Findings"],
    ".curate.deleting": ["Deleted"],
    ".export.databases": ["Exported"],
    ".live.health": ["Health"],
    ".live.recorder": ["Recorder"],
    ".live.streams.base": ["Heard", "Stream"],
    ".loft": ["Loft"],
    ".loft.describing": ["Choice"],
    ".loft.reading": ["Adjust", "Hours"],
    ".loft.sql": ["Parameters"],
    ".loft.syncing": ["JobProgress", "SettingsFile"],
    ".loft.writing": ["DaskClient", "Duplicates"],
    ".market.schema": ["Basis"],
    ".market.spans": ["Moment"],
    ".read.bars.queries": ["Columns"],
    ".read.frames": ["AnyFrame", "Frames", "TableSource", "Zone"],
    ".read.selection": ["Symbols"],
    ".research.studies.dataset": ["Dataset", "Split"],
    ".research.joining.event_tuples": ["Action", "Bar", "Event", "Quote", "Record", "Trade"],
    ".research.joining.events": ["Events"],
    ".research.studies.backtest": ["Backtest"],
    ".research.studies.factor_report": ["FactorReport"],
    ".research.studies.forecast": ["Forecast"],
    ".research.formulas.specs": ["Feature", "Features"],
    ".sources.feed": ["Failure"],
    ".sources.tabular.preview": ["Preview"],
    ".sources.vendors.base": ["Offer", "Page", "Request", "Vendor"],
    ".sources.vendors.refusals": [
        "NotListedError",
        "OutsidePlanError",
        "StoppedError",
        "ThrottledError",
        "TransientError",
    ],
    ".store.notes.activity": ["Activity"],
    ".store.upkeep.backup": ["Copied"],
    ".store.upkeep.pruning": ["Pruned"],
    ".store.versions": ["AsOf"],
    ".sync.report": ["Outcome", "SyncReport"],
    ".sync.runs.status": ["Status"],
    ".views.chart": ["Chart"],
    ".views.market": ["Screen"],
    ".views.portfolio": ["Portfolio"],
}


@overload
def open(
    store: str | os.PathLike[str] | None = None,
    *,
    frames: Literal["polars"] = "polars",
    as_of: AsOf | None = None,
) -> Loft: ...
@overload
def open(
    store: str | os.PathLike[str] | None = None,
    *,
    frames: Literal["pandas"],
    as_of: AsOf | None = None,
) -> Loft[pd.DataFrame]: ...
def open(
    store: str | os.PathLike[str] | None = None,
    *,
    frames: tickloft.Frames = "polars",
    as_of: tickloft.AsOf | None = None,
) -> tickloft.Loft[Any]:
    """Open a store. The first write creates it, and each read sees the newest version.

    Args:
        store: A folder or an `s3://` URL. By default `TICKLOFT_STORE`, or else `./loft`.
        frames: What reads give: Polars frames, or pandas frames indexed by time.
        as_of: A version number, a snapshot's name or an instant. Every read then sees that
            version, and writes are refused.

    Example:
        >>> loft = tickloft.open("tickloft-demo", frames="pandas")
        >>> loft.bars("FAKE").loc["2023", "close"].pct_change()
    """
    if store is None or (isinstance(store, str) and not store):
        store = os.environ.get("TICKLOFT_STORE") or "loft"
    return tickloft.Loft(store, frames=frames, as_of=as_of)


if not TYPE_CHECKING:  # with `__getattr__` in sight, a type checker would accept any name
    _IMPORTED = [
        name for name, kind in vars().items() if isinstance(kind, type) and kind is not Any
    ]
    __all__ = sorted(["open", *_IMPORTED, *(name for names in _LAZY.values() for name in names)])

    def __dir__() -> list[str]:
        return __all__

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(load(resolve_name(module, __name__)), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
