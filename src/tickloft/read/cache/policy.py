"""Finding a segment's copies for a read, and when the read should make or unpack one.

Writes and `compact` make the copies of large tables. A read makes those that they could not.
"""

from __future__ import annotations

from tickloft.read.cache.copies import Copy
from tickloft.read.cache.symbol_copy import SymbolCopy
from tickloft.read.cache.time_copy import TimeCopy
from tickloft.read.scan.memory import memory_bytes
from tickloft.read.scan.wanted import Roster
from tickloft.store.cache.blocks import DamagedError
from tickloft.store.cache.folder import Cache
from tickloft.store.cache.making import is_large
from tickloft.store.cache.segments import BY_SYMBOL, BY_TIME, Segment
from tickloft.store.tables import FILE_ROWS, DataFile

_KINDS: dict[str, type[Copy]] = {BY_SYMBOL: SymbolCopy, BY_TIME: TimeCopy}
_NEARLY_ALL = 0.75  # of a segment. Reading so much does half the work of copying it
_REPEATED_CALLS = 3
_COPIES_PER_CALL = 3  # in repeated use
_IDLE_CALLS = 64
_UNPACKED_BYTES = 9 * 10**8
_UNPACKED_SHARE = 1 / 8  # of the machine's memory


def find_copy(segment: Segment, order: str) -> tuple[Copy | None, list[DataFile]]:
    """The cached copy, and the files that were added to the segment since it was made."""
    cache, name = segment.cache, segment.names[order]
    copy = cache.open.get(name)
    added = segment.lacking(order, copy.file) if copy else None
    if added is None:  # another process may have made a newer one
        entry = cache.load(name) if cache.capacity > 0 else None
        if entry is None or (added := segment.lacking(order, entry)) is None:
            return None, []
        try:
            cache.keep_open(name, copy := _KINDS[order](name, entry))
        except DamagedError:
            cache.discard(name)
            return None, []
    cache.spare(name)
    return copy, added


def find_open(segment: Segment, order: str) -> Copy | None:
    """The copy, if it is complete and this process has opened it."""
    copy: Copy | None = segment.cache.open.get(segment.names[order])
    return copy if copy and segment.lacking(order, copy.file) == [] else None


class CachePolicy:
    """What this process has asked of one table."""

    @staticmethod
    def of(cache: Cache, table: str) -> CachePolicy:
        filling: CachePolicy = cache.usage.setdefault(table, CachePolicy(cache))
        return filling

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._calls, self._last_call, self._copies_left = 0, -1, 0
        self._missed: dict[int, tuple[int, object]] = {}  # by `low`: the first call, and the files
        self.repeated = False  # whether this is a process that reads again and again

    def note_call(self) -> None:
        if self._last_call != self._cache.calls:
            self._calls, self._last_call = self._calls + 1, self._cache.calls
            self.repeated, self._copies_left = self._calls >= _REPEATED_CALLS, _COPIES_PER_CALL

    def should_copy(self, segment: Segment, share: float, missing: float) -> bool:
        """Whether a read of this share of a segment, with so many rows uncopied, should copy it."""
        cache = self._cache
        if not cache.writable or segment.copy_bytes >= cache.capacity:
            return False
        if share >= _NEARLY_ALL and missing >= FILE_ROWS // 2 and is_large(segment.table):
            # Without evicting, or each replay of a table larger than the cache would copy it anew.
            return cache.make_room(2 * segment.copy_bytes, evict=False)
        first_call, files = self._missed.get(segment.low, (cache.calls, None))
        if files != segment.files:
            first_call, _ = self._missed[segment.low] = cache.calls, segment.files
        if first_call < cache.calls and share >= _NEARLY_ALL:
            return cache.make_room(2 * segment.copy_bytes, evict=self.repeated)
        again = self.repeated and first_call < cache.calls and self._copies_left > 0
        self._copies_left -= again
        return again

    def unpacks(self, copy: Copy, roster: Roster, table_rows: int) -> bool:
        """Whether to read a copy unpacked. It is unpacked now if an earlier call read it too.

        Only a table that fits whole is, or reads of random spans would keep replacing its copies.
        """
        call, (earlier, earlier_roster) = self._cache.calls, copy.last_read
        if unpacked := copy.unpacked_for(roster):
            unpacked.last_call = call
            return True
        copy.last_read = call, roster
        if not self.repeated or earlier == call or earlier_roster is not roster:
            return False
        if copy.unpacked and copy.unpacked.last_call > call - _REPEATED_CALLS:
            return False  # reads of a version with other tickers are using it
        copy.release()
        room, size = min(_UNPACKED_BYTES, memory_bytes() * _UNPACKED_SHARE), _unpacked_size(copy)
        if size * table_rows / copy.rows > room:
            return False
        others = [other for other in list(self._cache.open.values()) if other.unpacked]
        room -= size + sum(map(_unpacked_size, others))
        for other in sorted(others, key=_last_use):
            if room < 0 and _last_use(other) < call - _IDLE_CALLS:
                other.release()
                room += _unpacked_size(other)
        if room >= 0:
            copy.hold(roster, call)
        return room >= 0


def _last_use(copy: Copy) -> int:
    return unpacked.last_call if (unpacked := copy.unpacked) else 0


def _unpacked_size(copy: Copy) -> int:
    return copy.rows * (8 * len(copy.columns) + 2)
