"""Following the store over HTTP: stored rows, and then new ones for as long as the client stays."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Annotated, Any

import polars as pl
from fastapi import APIRouter, Query, Response

from tickloft.export.formats import arrow_stream_chunks, csv_chunks, json_lines, with_first_columns
from tickloft.loft import Loft
from tickloft.web import queries
from tickloft.web.limits import Claim, current_claim
from tickloft.web.replies import FORMATS, Streamed, measured

Encoder = Callable[[Iterable[pl.DataFrame]], Iterator[bytes]]
_FORMATS: dict[str, tuple[str, Encoder]] = {
    "json": ("application/x-ndjson", json_lines),
    "csv": (FORMATS["csv"][0], csv_chunks),
    "arrow": (FORMATS["arrow"][0], arrow_stream_chunks),
}


def live_routes(loft: Loft) -> APIRouter:
    bodies: dict[str, Any] = {media_type: {} for media_type, _ in _FORMATS.values()}
    router = APIRouter(tags=["rows"], responses={200: {"content": bodies}})

    @router.get("/follow")
    def follow(query: Annotated[queries.Followed, Query()]) -> Response:
        """Stored rows, then new ones as they arrive. The reply lasts until `end`, or for ever."""
        (claim := current_claim()).open_follower()
        frames = loft._followed(**query.arguments())
        media_type, encode = _FORMATS[query.format]
        reply = Streamed(_encoded(frames, claim, encode), media_type)
        reply.headers["X-Accel-Buffering"] = "no"  # else nginx would hold rows back
        return reply

    return router


def _encoded(source: Any, claim: Claim, encode: Encoder) -> Iterator[bytes]:
    """Gives empty chunks while no rows come, so that a client that has left is noticed."""
    with closing(source):
        for rows in (frames := measured(source, claim)):
            if len(rows):
                yield from encode(with_first_columns(chain([rows], frames)))
            yield b""
