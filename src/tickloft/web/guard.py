"""Access control: checks of the Host header and the token, and security headers on replies."""

from __future__ import annotations

import base64
import ipaddress
import secrets
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tickloft.errors import UsageError

SHORTEST_TOKEN = 16
# Plotly sets styles inline. Scripts come from this server alone, and no request goes elsewhere.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


class Access:
    """The rules for a server that listens on `host`, and is also reached by `names`."""

    def __init__(
        self, host: str = "127.0.0.1", token: str | None = None, names: Iterable[str] = ()
    ) -> None:
        self._local, self._token = is_loopback(host), token
        self._names = {name.lower() for name in (host, *names)}
        if token is not None and len(token) < SHORTEST_TOKEN:
            raise UsageError(f"TICKLOFT_TOKEN must have at least {SHORTEST_TOKEN} characters")
        # Another name for a loopback server means that a proxy passes outsiders on to it.
        if token is None and (exposed := [name for name in self._names if not is_loopback(name)]):
            raise UsageError(
                f"other machines could reach {min(exposed)!r}, so a token is required; set "
                f"TICKLOFT_TOKEN to a secret of at least {SHORTEST_TOKEN} characters"
            )

    def knows(self, header: str) -> bool:
        """Whether a Host header names this server. Refusing others prevents DNS rebinding."""
        try:
            host = urlsplit(f"//{header}").hostname
        except ValueError:
            return False
        if not host or "@" in header:
            return False
        return is_loopback(host) or host in self._names or bool(_address(host) and not self._local)

    def admits(self, authorization: str) -> bool:
        """Whether an Authorization header has the token, as a bearer token or a password."""
        if self._token is None:
            return True
        scheme, _, text = authorization.partition(" ")
        given = text.encode("latin-1") if scheme.lower() == "bearer" else b""
        if scheme.lower() == "basic":
            with suppress(ValueError):
                given = base64.b64decode(text).partition(b":")[2]
        return secrets.compare_digest(given, self._token.encode())


class Guard:
    """Middleware that applies `Access` to requests, and adds security headers to replies."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                # Swagger UI's page starts with an inline script.
                scripts = "; script-src 'self' 'unsafe-inline'" if scope["path"] == "/docs" else ""
                headers["Content-Security-Policy"] = _POLICY + scripts
                headers["X-Content-Type-Options"] = "nosniff"
                headers["Cross-Origin-Resource-Policy"] = "same-origin"
                headers["Cache-Control"] = "private, no-cache"
            await send(message)

        await (self._refusal(Headers(scope=scope)) or self._app)(scope, receive, send_guarded)

    def _refusal(self, headers: Headers) -> JSONResponse | None:
        if not self._access.knows(headers.get("host", "")):
            message = "this server does not go by that Host; start it with --allow-host NAME"
            return JSONResponse({"error": message}, 400)
        if not self._access.admits(headers.get("authorization", "")):
            message = "give the token, as `Authorization: Bearer TOKEN` or as the password"
            challenge = {"WWW-Authenticate": 'Basic realm="Tickloft", charset="UTF-8"'}
            return JSONResponse({"error": message}, 401, challenge)
        return None
