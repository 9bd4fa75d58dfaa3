"""Finding a vendor by name, and connecting to it with the user's keys and plan."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar, Protocol, TypeVar, cast
from urllib.parse import urlsplit

import platformdirs
from dotenv import dotenv_values

from tickloft.errors import UsageError
from tickloft.redaction import protect
from tickloft.sources.vendors.base import Account, Vendor
from tickloft.sources.vendors.pacing import Pacer
from tickloft.sources.vendors.rate_limits import Limit, Limiter, parse_limits

Kind = TypeVar("Kind", bound=type)

ENTRY_POINTS = "tickloft.vendors"
BUILT_IN = ("yahoo", "alpaca", "tiingo", "fmp", "finnhub")


@cache
def vendor_named(name: str) -> type[Vendor]:
    """A built-in vendor, else a plug-in, else a crypto exchange."""
    if name in BUILT_IN:
        if name == "yahoo" and not find_spec("yfinance"):
            raise UsageError("yahoo needs an extra: pip install '.[yahoo]'")
        built_in: type[Vendor] = resolve_name(f"{__package__}.{name}:{name.title()}")
        return built_in
    plug_ins = entry_points(group=ENTRY_POINTS)
    if name in plug_ins.names:
        return plug_in(name, plug_ins[name].value, Vendor, "offers")
    known = [*BUILT_IN, *sorted(plug_ins.names)]
    advice = f"use one of {', '.join(known)}, or a crypto exchange such as kraken"
    if not find_spec("ccxt"):
        advice += ", which needs an extra: pip install '.[ccxt]'"
    elif name in (exchanges := import_module("ccxt").exchanges):
        from tickloft.sources.vendors.exchanges import exchange_named

        return exchange_named(name)
    elif near := get_close_matches(str(name).lower(), [*known, *exchanges], cutoff=0.75):
        advice = f"did you mean {' or '.join(near)}?"
    raise UsageError(f"vendor {name!r} is not known; {advice}")


def plug_in(name: str, place: str, base: Kind, needed: str) -> Kind:
    """The class at an entry point's `place`. It must extend `base` and set `needed`."""
    called = f"the plug-in {name} ({place})"
    try:
        found = resolve_name(place)
    except Exception as error:  # another package's code, which may raise anything
        raise UsageError(f"{called} cannot be loaded: {error!r}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UsageError(f"{called} is not a subclass of tickloft.{base.__name__}")
    if getattr(found, "name", None) != name or not hasattr(found, needed):
        raise UsageError(f'{called} must set name = "{name}", and {needed}')
    return cast(Kind, found)


def environment(folder: Path) -> dict[str, str]:
    """The process's variables, over those of the folder's `.env` file."""
    saved = dotenv_values(folder / ".env", encoding="utf-8-sig")
    return {name: value for name, value in (*saved.items(), *os.environ.items()) if value}


def state_folder(env: Mapping[str, str]) -> Path:
    """Where request counts and unfinished downloads are kept."""
    return Path(env.get("TICKLOFT_STATE") or platformdirs.user_state_dir("tickloft"))


def limits_of(vendor: type[Vendor], plan: str | None) -> list[Limit]:
    """The limits of a plan, given by its name or spelt out."""
    plan = plan or next(iter(vendor.plans))
    if plan not in vendor.plans and "/" not in plan:
        raise UsageError(
            f"{vendor.name} has no plan {plan!r}; "
            f"use {', '.join(vendor.plans)}, or limits such as 300/minute"
        )
    return parse_limits(vendor.plans.get(plan, plan))


class Keyed(Protocol):
    """A vendor or a stream."""

    keys: ClassVar[tuple[str, ...]]


def keys_of(vendor: type[Keyed], env: Mapping[str, str]) -> tuple[str, ...]:
    keys = []
    for variables in vendor.keys:
        key = next((env[name] for name in variables.split(" or ") if name in env), "").strip()
        if not re.fullmatch(r"[!-~]+", key):
            problem = "has characters that no key has" if key else "is not set"
            raise UsageError(f"{variables} {problem}; put your key in the environment or in .env")
        protect(key)
        keys.append(key)
    return tuple(keys)


@contextmanager
def connect(name: str, env: Mapping[str, str], plan: str | None = None) -> Iterator[Vendor]:
    kind = vendor_named(name)
    keys, own_url = keys_of(kind, env), own_address(url_variable(name), kind.url, env)
    digest = hashlib.sha256(" ".join([own_url or kind.url, *keys]).encode()).hexdigest()[:12]
    counts = state_folder(env) / f"requests-{name}-{digest}.sqlite"
    pacer = Pacer(name, Limiter(name, limits_of(kind, plan), counts), kind.concurrency)
    account = Account(pacer, keys, own_url, own_limits="/" in (plan or ""))
    with closing(pacer), closing(kind(account)) as vendor:
        yield vendor


def url_variable(name: str) -> str:
    return f"TICKLOFT_{re.sub(r'[^A-Z0-9]', '_', name.upper())}_URL"


def own_address(
    variable: str, usual: str, env: Mapping[str, str], scheme: str = "http"
) -> str | None:
    """The address that the user has set in place of the usual one, whose path it has by default."""
    if variable not in env:
        return None
    url = env[variable].strip().rstrip("/")
    host = r"(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?"
    if not (match := re.fullmatch(rf"{scheme}s?://{host}(/[^\s?#]*)?", url)):
        raise UsageError(
            f"{variable} must be an address that starts with {scheme}:// or {scheme}s://"
        )
    return url if match[1] else url + urlsplit(usual).path
