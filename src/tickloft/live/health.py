"""How each recorder is doing, left in the store's folder for other processes to show."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Literal

import polars as pl

from tickloft.store import logs
from tickloft.store.backends.folder import Folder

FOLDER = "recorders"
_COLUMNS = {
    **dict.fromkeys(["name", "state"], pl.String),
    **{"rows": pl.Int64, "rows_a_second": pl.Float64, "lag": pl.Float64},
    **{"gaps": pl.Int64, "unread": pl.Int64, "detail": pl.String, "seen": pl.Float64},
}


@dataclass
class Health:
    """One recorder at one moment. Times are in seconds."""

    name: str
    state: Literal["running", "reconnecting", "stopped", "failed", "killed"] = "running"
    detail: str | None = None  # why it is not running, or what else is wrong
    symbols: list[str] = field(default_factory=list)  # those that it subscribed to
    rows: int = 0
    rows_a_second: float = 0
    lag: float | None = None  # from the newest row's stamp to its being accepted
    gaps: int = 0  # that it could not fill, or has yet to
    unread: int = 0  # frames
    started: float = field(default_factory=time.time)
    seen: float = 0

    @property
    def is_active(self) -> bool:
        return self.state in ("running", "reconnecting")

    def __str__(self) -> str:
        parts = [f"{self.rows:,} rows", f"{self.rows_a_second:,.0f} a second"]
        parts += [] if self.lag is None else [f"lag {self.lag:,.2f} s"]
        parts += [f"gaps {self.gaps:,}", *([f"unread frames {self.unread:,}"] * bool(self.unread))]
        detail = f" ({self.detail})" if self.detail else ""
        return f"{self.name}: {self.state}{detail}, {', '.join(parts)}"


def publish(folder: Folder, log: str, health: Health) -> None:
    health.seen = time.time()
    with suppress(OSError):  # failing to show it must not stop the recording
        content = json.dumps(asdict(health)).encode()
        Folder(folder.root).put(f"{FOLDER}/{log}.json", content, durable=False)


def recorders(folder: Folder) -> dict[str, Health]:
    """The running recorders, and the last run of each other one, by their logs. Oldest first."""
    local, found = Folder(folder.root), {}
    for name in sorted(name for name in local.list(FOLDER) if name.endswith(".json")):
        with suppress(OSError, ValueError, TypeError):  # deleted meanwhile, or read-only
            health = Health(**json.loads(local.read(f"{FOLDER}/{name}")))
            found[log := name.removesuffix(".json")] = health
            if health.is_active and not logs.is_running(folder, log):
                # Read it again, since a recorder says that it has stopped before it unlocks.
                health = found[log] = Health(**json.loads(local.read(f"{FOLDER}/{name}")))
                if health.is_active:
                    health.state, health.rows_a_second = "killed", 0
    return found


def as_frame(folder: Folder) -> pl.DataFrame:
    rows = pl.DataFrame(list(map(asdict, recorders(folder).values())), _COLUMNS)
    return rows.with_columns(
        pl.col("rows_a_second").round(1),
        pl.col("lag").round(3),
        seen=pl.from_epoch(pl.col("seen").cast(pl.Int64)).dt.replace_time_zone("UTC"),
    )


def forget_ended(folder: Folder, name: str) -> None:
    """Forget the earlier runs of a recorder that starts again."""
    for log, earlier in recorders(folder).items():
        if earlier.name == name and not earlier.is_active:
            with suppress(OSError):
                Folder(folder.root).delete(f"{FOLDER}/{log}.json")
