"""Verbs that copy a store."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import tickloft
from tickloft.errors import StoreError
from tickloft.loft.base import Verbs
from tickloft.read.frames import (
    Frame,
)
from tickloft.store.backends.opening import open_folder

if TYPE_CHECKING:
    pass


class Backups(Verbs[Frame]):
    def backup(
        self, dest: str | os.PathLike[str], *, verify: bool = False, prune: bool = False
    ) -> tickloft.Copied:
        """Copy every version and snapshot to a folder or `s3://` URL; only what it lacks.

        Writers carry on meanwhile. Damaged files of the backup are replaced. In a bucket only
        files written since the last backup are reread, unless `verify` is set.
        Versions pruned from the store stay in the backup, unless `prune` is set.

            loft.backup("/mnt/backups/loft")
        """
        from tickloft.store.upkeep.backup import back_up

        try:
            return back_up(self._store, open_folder(dest), verify=verify, prune=prune)
        except OSError as error:
            raise StoreError(f"cannot back up to {dest}: {error}") from error

    def restore(
        self, source: str | os.PathLike[str], *, repair: bool = False, partial: bool = False
    ) -> tickloft.Copied:
        """Create this store from a backup, checking each file's checksum.

        With `repair` the store must exist, and only its damaged or missing data files are
        replaced. With `partial`, damaged data files of the backup are left out and reported.

            tickloft.open("restored").restore("/mnt/backups/loft")
        """
        from tickloft.store.upkeep import backup

        try:
            if repair:
                return backup.repair(open_folder(source), self._store)
            return backup.restore(open_folder(source), self._store.folder, partial=partial)
        except OSError as error:
            raise StoreError(f"cannot restore from {source}: {error}") from error
