"""tickloft serve"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress

import click

import tickloft
from tickloft.cli.app import open_loft, say
from tickloft.cli.commands import command

port_option = click.option(
    "--port", default=8417, type=click.IntRange(0, 65535), metavar="N", help="0 picks a free one."
)
browser_option = click.option(
    "--browser/--no-browser", default=True, help="Open the page, when run from a terminal."
)


@command("serve", verbs=[])
@port_option
@click.option(
    "--host", default="127.0.0.1", metavar="ADDRESS", help="Any but loopback needs $TICKLOFT_TOKEN."
)
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="A name that clients reach it by."
)
@browser_option
def serve(port: int, host: str, allow_host: list[str], browser: bool) -> None:
    """Serve the dashboard and the read-only HTTP API."""
    from tickloft.web.address_space import spare_address_space

    spare_address_space()
    run_server(open_loft(), port, browser, host, allow_host)


def run_server(
    loft: tickloft.Loft,
    port: int,
    browser: bool,
    host: str = "127.0.0.1",
    names: Sequence[str] = (),
    page: str = "",
) -> None:
    import threading
    import webbrowser

    from tickloft.web.guard import is_loopback
    from tickloft.web.server import Server

    server = Server(loft, host, port, os.environ.get("TICKLOFT_TOKEN") or None, names)
    say(f"Serving {loft.path} at {server.url}/{page} (Ctrl-C stops it)")
    # Without a display, Linux would start a text browser in this very terminal.
    screen = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if browser and screen and sys.stderr.isatty() and is_loopback(host):
        threading.Thread(target=webbrowser.open, args=[f"{server.url}/{page}"], daemon=True).start()
    with suppress(KeyboardInterrupt):
        server.run()
