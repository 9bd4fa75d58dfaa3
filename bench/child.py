"""Timing one call in a new process, by that process's own clock."""

import importlib
import json
import subprocess
import sys
import time

from bench.case import Trial


def child_trial(data, module, *arguments):
    """Runs `python -m module arguments`, which must end by calling `report`."""

    def run(*result):
        command = [sys.executable, "-m", module, *arguments, *result]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    def rows(_):
        import polars as pl

        run(result := data.empty() / "result.arrow")
        return pl.read_ipc(result)

    return Trial(lambda _: run(), rows, seconds=float)


def report(engine, call, result=None):
    """Import the engine, print the seconds that the call takes, and save its rows if asked to."""
    import polars as pl

    importlib.import_module("tickloft.loft" if engine == "tickloft" else engine)
    started = time.perf_counter()
    rows = call()
    print(json.dumps(time.perf_counter() - started))
    if result:
        rows.cast({"symbol": pl.String}).write_ipc(result)
