"""Errors. A subclass exists where a caller would react differently."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tickloft.report import Report
    from tickloft.sync.report import SyncReport


class TickloftError(Exception):
    """The root of every error that Tickloft raises on purpose."""


class UsageError(TickloftError):
    """An argument is malformed, or asks for something that cannot be given."""


class UnknownSymbolError(UsageError):
    """The store has never held this symbol."""


class InputError(TickloftError):
    """A file or frame cannot be read. The message names it, the line and the cause."""


class ConflictError(TickloftError):
    """A write contradicts what is stored."""


class StoreError(TickloftError):
    """The store is missing, damaged or too new, or lacks the version asked for."""


class ClusterError(TickloftError):
    """Workers cannot be reached, cannot see the store or an input, or keep dying."""


class DatabaseError(TickloftError):
    """A database cannot be reached, or refused a statement."""


class ImportFailedError(TickloftError):
    """Some inputs failed. The others are stored, and `report` tells which."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return self.report.describe_failures()


class MissingPricesWarning(UserWarning):
    """Some members of an index have no prices, so a study of it has survivorship bias."""


class VendorError(TickloftError):
    """A vendor refused a request, or sent a reply that is not understood."""


class SyncFailedError(TickloftError):
    """Part of a sync failed. The rest is stored, and `report` tells which."""

    def __init__(self, report: SyncReport) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return self.report.describe_failures()
