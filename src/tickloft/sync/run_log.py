"""Records of past runs. They are not data, so they lie beside the tables and make no version."""

from __future__ import annotations

import json
import uuid
from contextlib import suppress

import polars as pl

from tickloft.store.backends.folder import Folder
from tickloft.sync.report import Outcome

_FOLDER = "runs"
KEPT = 500
_SCHEMA = pl.Schema(
    {
        "started": pl.String(),
        "job": pl.String(),
        "vendor": pl.String(),
        "result": pl.String(),
        "seconds": pl.Float64(),
        "requests": pl.Int64(),
        "rows": pl.Int64(),
        "version": pl.Int64(),
        "failed": pl.Int64(),
        "detail": pl.String(),
    }
)


def save(folder: Folder, outcome: Outcome) -> None:
    record = {
        "started": outcome.started.isoformat(timespec="microseconds"),
        "job": outcome.job,
        "vendor": outcome.vendor,
        "result": "ok" if outcome.ok else "stopped" if outcome.stopped else "failed",
        "seconds": round(outcome.seconds, 1),
        "requests": outcome.requests,
        "rows": outcome.rows,
        "version": max(outcome.versions, default=None),
        "failed": len(outcome.failures),
        "detail": "\n".join(outcome.problems()) or None,
    }
    name = f"{outcome.started:%Y%m%dT%H%M%S.%f}-{uuid.uuid4().hex[:8]}.json"
    folder.put(f"{_FOLDER}/{name}", json.dumps(record).encode(), durable=False)
    for old in _names(folder)[KEPT:]:
        folder.delete(f"{_FOLDER}/{old}")


def recent(folder: Folder, count: int) -> pl.DataFrame:
    """The last runs, newest first."""
    records = []
    for name in _names(folder)[: max(count, 0)]:
        with suppress(FileNotFoundError, ValueError):  # dropped meanwhile, or cut by a power loss
            records.append(json.loads(folder.read(f"{_FOLDER}/{name}")))
    started = pl.col("started").str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%:z", time_unit="us")
    return pl.DataFrame(records, _SCHEMA).with_columns(started)


def _names(folder: Folder) -> list[str]:
    return sorted((name for name in folder.list(_FOLDER) if name.endswith(".json")), reverse=True)
