"""Verbs that copy a store."""

from __future__ import annotations

import os

import tickloft
from tickloft.errors import StoreError
from tickloft.loft.base import Verbs
from tickloft.read.frames import Frame
from tickloft.store.backends.opening import open_folder


class Backups(Verbs[Frame]):
    def backup(
        self, dest: str | os.PathLike[str], *, verify: bool = False, prune: bool = False
    ) -> tickloft.Copied:
        """Copy every version and snapshot to a backup. Only what it lacks is sent.

        Writers carry on meanwhile. Damaged files of the backup are replaced.

        Args:
            dest: A folder or an `s3://` URL.
            verify: In a bucket, reread every file, not just those written since the last backup.
            prune: Also delete from the backup the versions that were pruned from the store.

        Example:
            >>> loft.backup("backups/loft")
        """
        from tickloft.store.upkeep.backup import back_up

        self._store.require_unpinned()  # a backup holds every version
        try:
            return back_up(self._store, open_folder(dest), verify=verify, prune=prune)
        except OSError as error:
            raise StoreError(f"cannot back up to {dest}: {error}") from error

    def restore(
        self, source: str | os.PathLike[str], *, repair: bool = False, partial: bool = False
    ) -> tickloft.Copied:
        """Create this store from a backup, checking each file's checksum.

        Args:
            source: The backup's folder or `s3://` URL.
            repair: The store exists; replace only its damaged or missing data files.
            partial: Leave out and report the damaged data files of the backup.

        Example:
            >>> loft.backup("backups/loft")
            >>> tickloft.open("restored").restore("backups/loft")
        """
        from tickloft.store.upkeep import backup

        self._store.require_unpinned()
        try:
            if repair:
                return backup.repair(open_folder(source), self._store)
            return backup.restore(open_folder(source), self._store.folder, partial=partial)
        except OSError as error:
            raise StoreError(f"cannot restore from {source}: {error}") from error
