"""Turning a reply's body into checked, typed columns."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import polars as pl

from tickloft.market.schema import BAR_VALUES, PRICES, Shape
from tickloft.redaction import redact
from tickloft.sources.vendors.pacing import retry_after
from tickloft.sources.vendors.refusals import ThrottledError, TransientError, VendorError

ACTIONS = pl.Schema(
    {
        "ex_date": pl.Date(),
        **dict.fromkeys(("split", "dividend", "factor"), pl.Float64()),
        "currency": pl.String(),  # of a dividend, if it is not that of the prices
    }
)

# What a vendor's errors mean. The first pattern that is found in the status, a space and the body
# decides, in any case.
Errors = Mapping[str, type[VendorError]]
_MISREAD = (pl.exceptions.PolarsError, LookupError, TypeError, ValueError, AttributeError)


def with_own_host(url: str, base: str | None) -> str:
    """A library's URL with its host replaced by the user's own base, if there is one."""
    if not base or url.startswith(f"{base}/"):
        return url
    parts = urlsplit(url)
    return base + (parts.path or "/") + (f"?{parts.query}" if parts.query else "")


def reply_error(
    vendor: str, status: int, body: bytes, headers: Mapping[str, str], errors: Errors
) -> VendorError:
    """The error for a reply that is not data."""
    said = body[:4096].decode(errors="replace")
    known = (errors[sign] for sign in errors if re.search(sign, f"{status} {said}", re.IGNORECASE))
    kind, message = next(known, None), " ".join(redact(said).split())[:240]
    wait = retry_after(headers.get("Retry-After"))
    if status == 429 and (not kind or wait):
        kind = ThrottledError
    # With status 200, an unknown body is most often a cut-off reply or a gateway's page.
    passing = status >= 500 or status in (200, 408)
    unknown = "" if kind or status != 200 else " with something that is not data"
    kind = kind or (TransientError if passing else VendorError)
    error = kind(f"{vendor} answered {status}{unknown}: {message or 'an empty body'}")
    if isinstance(error, TransientError):
        error.retry_after = wait
    return error


def json_rows(body: bytes) -> pl.DataFrame | None:
    """A JSON array of objects as a frame; None for anything else."""
    if not body.lstrip().startswith(b"["):
        return None
    try:
        rows = pl.read_json(body, infer_schema_length=None)
    except pl.exceptions.PolarsError:
        return None
    return rows if rows.width or b"".join(body.split()) == b"[]" else None


def json_value(body: bytes) -> Any:
    """Any JSON; None for anything else."""
    try:
        return json.loads(body)
    except ValueError:
        return None


def json_object(body: bytes, having: str) -> dict[str, Any] | None:
    """A JSON object that has this member; None for anything else."""
    parsed = json_value(body)
    return parsed if isinstance(parsed, dict) and having in parsed else None


@contextmanager
def reading_reply(vendor: str) -> Iterator[None]:
    """Report a missing field or a value of the wrong kind as the vendor's fault."""
    try:
        yield
    except (*_MISREAD, ZeroDivisionError) as error:
        cause = redact(str(error)).partition("\n")[0][:240]
        raise VendorError(f"{vendor}'s reply is not understood: {cause}") from None


def select(rows: pl.DataFrame, columns: Mapping[str, pl.Expr]) -> pl.DataFrame:
    """Select from a reply. An empty one has no fields, but still gives these columns."""
    if rows.is_empty():
        fields = {name for column in columns.values() for name in column.meta.root_names()}
        empty = pl.LazyFrame(schema=dict.fromkeys(fields, pl.String))
        return empty.select(**columns).collect_schema().to_frame()
    return rows.select(**columns)


def number(field: str) -> pl.Expr:
    return pl.col(field).cast(pl.Float64)


def text(field: str) -> pl.Expr:
    return pl.col(field).cast(pl.String).replace("", None)


def day(field: str) -> pl.Expr:
    """The date as written. Whatever time and zone follow it mean nothing."""
    return text(field).str.head(10).str.to_date("%Y-%m-%d")


def bar_values(*fields: str) -> dict[str, pl.Expr]:
    """Open, high, low, close and volume, from the vendor's fields in that order."""
    return {name: number(field) for name, field in zip(BAR_VALUES, fields, strict=True)}


def typed_actions(actions: pl.DataFrame) -> pl.DataFrame:
    """The columns of `ACTIONS`, with null for the kinds that a vendor does not give."""
    if actions.schema == ACTIONS:
        return actions
    if len(actions) and actions["ex_date"].has_nulls():
        raise ValueError("an action has no date")
    return pl.DataFrame(
        [
            actions[name].cast(kind)
            if name in actions.columns
            else pl.Series(name, [None] * len(actions), kind)
            for name, kind in ACTIONS.items()
        ]
    )


def by_symbol(rows: pl.DataFrame | None) -> dict[str, pl.DataFrame]:
    if rows is None or rows.is_empty():
        return {}
    parts = rows.partition_by("symbol", as_dict=True, include_key=False)
    return {str(symbol): part for (symbol,), part in parts.items()}


def checked_bars(bars: pl.DataFrame, shape: Shape) -> pl.DataFrame:
    """Bars in time order, each once, without those that have no price."""
    bar_id = ["symbol", "time"] if "symbol" in bars.columns else ["time"]
    schema = {name: shape.schema[name] for name in (*bar_id, *BAR_VALUES)}
    if bars.is_empty():
        return pl.DataFrame(schema=schema)
    time = bars["time"]
    if time.has_nulls():
        raise ValueError("a bar has no time")
    if time.dtype != pl.Date if shape.dated else not getattr(time.dtype, "time_zone", None):
        raise ValueError(f"`time` must be {'a date' if shape.dated else 'a time with a zone'}")
    given = {"volume": pl.Series("volume", [None] * len(bars))} | bars.to_dict()
    bars = pl.DataFrame([given[name].cast(kind) for name, kind in schema.items()])
    # Nearly every reply is whole and in order one way or the other, which is quick to see.
    if len(bar_id) == 1 and all(np.isfinite(bars[name].to_numpy()).all() for name in BAR_VALUES):
        steps = np.diff(time.to_physical().to_numpy())
        if (steps > 0).all() or (steps < 0).all():
            return bars.reverse() if len(steps) and steps[0] < 0 else bars
    bars = bars.filter(pl.any_horizontal(pl.col(PRICES).is_not_null()))
    if not bars.select(pl.all_horizontal(pl.col(BAR_VALUES).is_finite().all())).item():
        raise ValueError("a bar has a value that is not a finite number")
    if bars.n_unique(bar_id) < len(bars):
        bars = bars.unique()
        if len(twice := bars.filter(pl.struct(bar_id).is_duplicated())):
            raise ValueError(f"it has different bars for {twice['time'][0]}")
    return bars.sort(bar_id)
