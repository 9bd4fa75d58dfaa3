"""Listening for requests."""

from __future__ import annotations

import socket
from collections.abc import Iterable

import uvicorn

from tickloft.errors import UsageError
from tickloft.loft import Loft
from tickloft.web.app import create_app
from tickloft.web.guard import Access


class Server:
    """Listens from the moment it is made, and answers while `run` lasts. Port 0 is any free one."""

    def __init__(
        self,
        loft: Loft,
        host: str = "127.0.0.1",
        port: int = 0,
        token: str | None = None,
        names: Iterable[str] = (),
    ) -> None:
        app = create_app(loft, Access(host, token, names))
        config = uvicorn.Config(
            app,
            http="h11",  # httptools refuses a URL over 64 KB, which 5,000 symbols can need
            h11_max_incomplete_event_size=1 << 20,
            ws="none",
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=2,
        )
        self._uvicorn = uvicorn.Server(config)
        family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        try:
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise UsageError(
                f"cannot listen on {shown}:{port}: {error.strerror}; choose another --port"
            ) from None
        # Without this, a reply's body waits 40 ms for the acknowledgement of its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{shown}:{self._socket.getsockname()[1]}"

    def run(self) -> None:
        with self._socket:
            self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True
