"""What all groups of verbs share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial, wraps
from inspect import isfunction, unwrap
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import polars as pl

from tickloft.declarations import OTHERS, Docstring
from tickloft.errors import StoreError
from tickloft.live import Logs
from tickloft.loft.arguments import checked
from tickloft.market.spans import Moment
from tickloft.read.frames import Frame, Frames, Zone, converter, zone_named
from tickloft.read.selection import Selection, Symbols
from tickloft.store.backends.folder import is_url
from tickloft.store.backends.opening import open_folder
from tickloft.store.store import Store
from tickloft.store.versions import AsOf

Verb = TypeVar("Verb", bound=Callable[..., Any])


def retried_after_prune(verb: Verb) -> Verb:
    """Start a read again if its version is pruned while it runs.

    That is rare, and retrying is cheaper than having every read take a lease on its version.
    """

    @wraps(verb)
    def read(self: Verbs[Any], /, *arguments: Any, **options: Any) -> Any:
        store = self._store
        pinned = options.get("as_of") is not None or store.pinned is not None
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


def _has_stream(value: object) -> bool:
    """Whether an option is a mapping that holds an iterator, which a retry would find used up."""
    return isinstance(value, Mapping) and any(hasattr(one, "__next__") for one in value.values())


def listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def describe_every_option(loft: type) -> None:
    """Put the meanings themselves in place of each "others: As for ...", for `help` to show."""

    @cache
    def docstring_of(verb: str) -> Docstring:
        return Docstring.parse(unwrap(getattr(loft, verb)).__doc__)

    for name in dir(loft):
        verb = getattr(loft, name)
        if isfunction(verb) and verb.__doc__ and f" {OTHERS}: " in verb.__doc__:
            doc = docstring_of(name)
            meanings = doc.meanings(docstring_of)
            # Not `inspect.signature`, which would take longer than all the rest.
            parameters = list(verb.__annotations__)[:-1]  # the last is the result
            verb.__doc__ = str(doc._replace(entries={each: meanings[each] for each in parameters}))


class Verbs(Generic[Frame]):
    """The base of each group of verbs. It holds the store and the kind of frame to return."""

    def __init_subclass__(cls) -> None:
        """Wrap every public method in `checked`, so that no verb can omit the checks."""
        super().__init_subclass__()
        if cls.__module__.startswith("tickloft."):  # a user's subclass may have any hints
            for name, member in list(vars(cls).items()):
                if isfunction(member) and not name.startswith("_"):
                    setattr(cls, name, checked(member))

    @checked
    def __init__(
        self, store: str | os.PathLike[str], *, frames: Frames = "polars", as_of: AsOf | None = None
    ) -> None:
        self._frames = frames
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
        self._store.live = Logs()
        if as_of is not None:
            self._store.pinned = self._store.state(as_of).version.number

    def __repr__(self) -> str:
        frames = "" if self._frames == "polars" else f", frames={self._frames!r}"
        pinned = "" if self._store.pinned is None else f", as_of={self._store.pinned}"
        return f"tickloft.open({str(self.path)!r}{frames}{pinned})"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), frames=self._frames, as_of=self._store.pinned), (self.path,)

    def _select(
        self,
        symbols: Symbols,
        start: Moment | None,
        end: Moment | None,
        as_of: AsOf | None,
        tz: Zone | None = None,
        currency: str | None = None,
    ) -> Selection:
        state, cache = self._store.state(as_of), self._store.cache
        chosen = Selection.parse(state, cache, symbols, start, end, currency)
        return chosen if tz is None else chosen._replace(span=chosen.span.in_zone(zone_named(tz)))

    def _converter(self, tz: Zone | None = None) -> Callable[[pl.DataFrame], Frame]:
        return converter(self._frames, tz)

    def _shown(self, rows: pl.DataFrame, tz: Zone | None = None) -> Frame:
        """A result in the caller's kind of frame and time zone."""
        return self._converter(tz)(rows)

    def _in_polars(self) -> Any:
        """A copy of this loft that returns Polars frames, for verbs that call other verbs."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _frames="polars")
        return twin
