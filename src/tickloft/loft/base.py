"""What all groups of verbs share."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from tickloft.errors import StoreError
from tickloft.market.spans import Moment
from tickloft.read.selection import Selection, Symbols
from tickloft.store.backends.folder import is_url
from tickloft.store.backends.opening import open_folder
from tickloft.store.store import Store
from tickloft.store.versions import AsOf

Verb = TypeVar("Verb", bound=Callable[..., Any])


def outlasting_prunes(verb: Verb) -> Verb:
    """Start a read again if its version is pruned while it runs.

    That is rare, and retrying is cheaper than having every read take a lease on its version.
    """

    @wraps(verb)
    def read(self: Verbs, /, *arguments: Any, **options: Any) -> Any:
        for value in (*arguments, *options.values()):
            if hasattr(value, "__next__"):  # an iterator would be empty on a second try
                return read(self, *map(_kept, arguments), **_each_kept(options))
        store, pinned = self._store, options.get("as_of") is not None
        seen = 0 if pinned else store.last_seen
        try:
            return verb(self, *arguments, **options)
        except (StoreError, OSError):
            if not store.has_pruned_since(seen) or any(map(_has_stream, options.values())):
                raise
        with store.holding_all():
            # With `as_of`, the second try fails too, but its error says that it was pruned.
            return (verb if pinned else read)(self, *arguments, **options)

    return cast("Verb", read)


def _kept(value: Any) -> Any:
    return list(value) if hasattr(value, "__next__") else value


def _each_kept(options: dict[str, Any]) -> dict[str, Any]:
    return {name: _kept(value) for name, value in options.items()}


def _has_stream(value: object) -> bool:
    return isinstance(value, Mapping) and any(hasattr(one, "__next__") for one in value.values())


class Verbs:
    def __init__(self, store: str | os.PathLike[str]) -> None:
        self._store: Store
        self.path: Path | str  # a URL, for a store in object storage
        if is_url(store):
            from tickloft.store.backends.bucket import Bucket
            from tickloft.store.backends.remote import RemoteStore

            self._store = RemoteStore(Bucket(os.fspath(store)))
            self.path = str(self._store.folder)
        else:
            self._store = Store(open_folder(store))
            self.path = self._store.folder.root

    def __repr__(self) -> str:
        return f"tickloft.open({str(self.path)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    def _select(
        self, symbols: Symbols, start: Moment | None, end: Moment | None, as_of: AsOf | None
    ) -> Selection:
        return Selection.parse(self._store.state(as_of), self._store.cache, symbols, start, end)
