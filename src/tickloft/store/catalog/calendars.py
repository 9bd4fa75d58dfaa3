"""The table of the user's own calendars."""

from __future__ import annotations

from tickloft.store.catalog.declaration import SmallTable

TABLES: tuple[SmallTable, ...] = ()
