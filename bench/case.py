"""What a case is made of.

Case modules import libraries inside their functions, so that a process loads one engine only.
"""

import functools
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SEED = 2021


@dataclass
class Data:
    """Where inputs are kept, and how large they are."""

    scale: float
    kept: Path  # inputs that outlive a run
    run: Path  # deleted when the run ends
    scratch: Path  # one engine's own, deleted when its process ends
    built: bool = False  # whether this process has had to make an input

    def empty(self, name: str = "out") -> Path:
        """An empty scratch folder."""
        folder = self.scratch / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder


def dataset(*, keep: bool = True):
    """Turn `build(data, folder, *args)` into `get(data, *args)`, which returns the filled folder.

    Whatever Tickloft writes takes `keep=False`, so that a run never measures older code's files.
    """

    def decorate(build):
        @functools.wraps(build)
        def get(data: Data, *args) -> Path:
            folder = (data.kept if keep else data.run) / "-".join([build.__name__, *map(str, args)])
            done = folder.with_name(folder.name + ".done")
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
                build(data, folder, *args)
                done.touch()
                data.built = True
            return folder

        return get

    return decorate


@dataclass
class Trial:
    """One engine, set up for one case. Only `run` is timed."""

    # Takes the call's number within its pass.
    run: Callable[[int], Any]
    # Turns what `run` returned into the rows to compare: a frame of any library, or several.
    rows: Callable[[Any], Any] = lambda result: result
    # Called before each call of `run`.
    reset: Callable[[], Any] = lambda: None
    # What else the last call measured, in words.
    note: Callable[[], str] = str
    # For a run that times itself, as in a child process: its seconds, from what it returned.
    seconds: Callable[[Any], float] | None = None


@dataclass
class Case:
    name: str  # `9a` is also selected by `9`, and `cli-help` by `cli`
    title: str
    # `tickloft`, then peers as `library` or `library/layout`.
    engines: dict[str, Callable[[Data], Trial]]
    reach: float | None = None  # the ratio to the fastest peer that we aim for
    rival: str | None = None  # the peer that the aim names, if not the fastest
    first_call: bool = False  # whether the aim is for a new process's first call
    limit: float | None = None  # or the seconds to stay under
    columns: tuple[str, ...] = ("time", "symbol", "open", "high", "low", "close", "volume")
    ordered: bool = False  # whether the rows' order is compared
    calls: int = 1  # in a pass; the time reported is for one call
    warm_ups: int = 1  # passes that are not counted, the cold one included
    rate: bool = False  # whether to show rows a second
    spare: tuple[str, ...] = ()  # peers' layouts that lost, run only with --all-layouts
