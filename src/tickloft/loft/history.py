"""Verbs about versions and upkeep."""

from __future__ import annotations

from contextlib import suppress

import tickloft
from tickloft.errors import ConflictError, UsageError
from tickloft.loft.base import Verbs
from tickloft.market.spans import Bound
from tickloft.read.contents import list_versions
from tickloft.read.frames import Frame
from tickloft.store.cache.making import copy_everything
from tickloft.store.versions import AsOf


class History(Verbs[Frame]):
    @property
    def version(self) -> int:
        """The number of the newest version."""
        return self._store.committed().version.number

    def log(self, limit: int | None = None) -> Frame:
        """The versions, newest first, with their source and the rows each table gained.

        Args:
            limit: Give only the newest so many.

        Example:
            >>> loft.log(10)
        """
        return self._shown(list_versions(self._store, limit))

    def snapshot(self, name: str, *, as_of: AsOf | None = None) -> int:
        """Name a version, so that pruning spares it. Gives its number.

        Args:
            name: What reads then take as their `as_of=`.
            as_of: The version to name; by default the newest.

        Example:
            >>> loft.snapshot("paper-v1")
            >>> loft.bars("FAKE", as_of="paper-v1")
        """
        with suppress(UsageError):
            Bound.parse(name)
            name = ""  # `as_of=` would take it for a date, so it is refused below
        if not name.strip() or name.isdecimal():
            raise UsageError("a snapshot needs a name that is not a number or date, like paper-v1")
        with self._store.locked():
            number = self._store.committed(as_of).version.number
            snapshots = self._store.versions.snapshots()
            if snapshots.setdefault(name, number) != number:
                raise ConflictError(
                    f"snapshot {name!r} names version {snapshots[name]}; delete it first, or "
                    "choose another name"
                )
            self._store.versions.save_snapshots(snapshots)
        return number

    def snapshots(self) -> dict[str, int]:
        """Each snapshot's version.

        Example:
            >>> loft.snapshots()
        """
        self._store.committed()  # fails if there is no store
        return self._store.versions.snapshots()

    def delete_snapshot(self, name: str) -> None:
        """Forget a name. Its version stays until it is pruned.

        Args:
            name: The name given to `snapshot`.

        Example:
            >>> loft.snapshot("draft")
            >>> loft.delete_snapshot("draft")
        """
        with self._store.locked():
            snapshots = self._store.versions.snapshots()
            if snapshots.pop(name, None) is None:
                raise UsageError(f"there is no snapshot {name!r}")
            self._store.versions.save_snapshots(snapshots)

    def compact(self) -> int | None:
        """Lay the files out for quick reads, and fill the cache. No row or version is lost.

        Gives the version made, or None if the files were as they should be.

        Example:
            >>> loft.compact()
        """
        from tickloft.store.transaction import transaction
        from tickloft.store.upkeep.compaction import compact

        with transaction(self._store, "compact", create=False) as pending:
            for table in map(pending.state.table, pending.state.names):
                if table.ranged and (compacted := compact(table)) is not table:
                    pending.state = pending.state.with_table(table.rearranged(compacted.file_list))
        copy_everything(self._store, pending.state)
        return pending.committed

    def prune(self, keep: int = 1) -> tickloft.Pruned:
        """Delete all versions but the newest `keep` and those that snapshots name, for good.

        The files of a running replay are spared until the next prune.

        Args:
            keep: How many of the newest versions to keep.

        Example:
            >>> loft.prune(keep=30)
        """
        from tickloft.store.upkeep.pruning import prune

        if keep < 1:
            raise UsageError("`keep=` must be at least 1")
        return prune(self._store, keep)
