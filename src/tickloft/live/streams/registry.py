"""Finding a stream by name, and its addresses."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.metadata import entry_points
from pkgutil import resolve_name

from tickloft.errors import UsageError
from tickloft.live.streams.base import Stream
from tickloft.sources.vendors import registry

ENTRY_POINTS = "tickloft.streams"
BUILT_IN = ("binance", "coinbase", "alpaca", "finnhub")


def stream_named(name: str) -> type[Stream]:
    """A built-in stream, else a plug-in."""
    if name in BUILT_IN:
        built_in: type[Stream] = resolve_name(f"{__package__}.{name}:{name.title()}")
        return built_in
    plug_ins = entry_points(group=ENTRY_POINTS)
    if name not in plug_ins.names:
        known = ", ".join([*BUILT_IN, *sorted(plug_ins.names)])
        raise UsageError(f"there is no stream {name!r}; use one of {known}")
    return registry.plug_in(name, plug_ins[name].value, Stream, "url")


def url_variable(stream: type[Stream], *, rest: bool = False) -> str:
    return registry.url_variable(stream.name if rest else f"{stream.name}_stream")


def address(stream: type[Stream], env: Mapping[str, str], *, rest: bool = False) -> str:
    """The websocket's or the REST address, with any scheme and host that the user has set."""
    url, scheme = (stream.rest_url, "http") if rest else (stream.url, "ws")
    return registry.own_address(url_variable(stream, rest=rest), url, env, scheme) or url
