"""Starts an engine's process and watches its memory."""

import compileall
import contextlib
import json
import subprocess
import sys
import tempfile
import threading
from importlib.util import find_spec
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.02


def compile_tickloft():
    """Give a checkout the bytecode that pip gave the peers, or each process would compile it."""
    compileall.compile_dir(Path(find_spec("tickloft").origin).parent, quiet=1)


def measure(case: str, engine: str, scale: float, kept: Path, run: Path, repeat: int) -> dict:
    """`seconds`, `cold`, `passes`, `memory`, `rows` and `digest`; or else `error`."""
    while True:
        with tempfile.TemporaryDirectory(dir=run) as scratch:
            job = {"name": case, "engine": engine, "scale": scale, "repeat": repeat}
            facts = _work(job | {"kept": str(kept), "run": str(run), "scratch": scratch})
        # A process that had to make an input is no longer cold, nor small.
        if not facts.get("built"):
            return facts


def _work(job):
    command = [sys.executable, "-m", "bench.worker", json.dumps(job)]
    root = Path(__file__).parents[1]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, cwd=root) as worker:
        timed, peak = threading.Event(), [0]
        watcher = threading.Thread(target=watch_memory, args=(worker, timed, peak), daemon=True)
        watcher.start()
        facts = {}
        for line in worker.stdout:
            timed.set()  # what follows the first line is the check of the rows
            facts |= json.loads(line)
        timed.set()
        watcher.join()
        if status := worker.wait():
            return {"error": f"exit status {int(status)}"}
    return facts | {"memory": peak[0]}


def watch_memory(worker, timed, peak):
    family, samples = [worker], 0
    while not timed.wait(SAMPLE_SECONDS):
        with contextlib.suppress(psutil.NoSuchProcess):
            if samples % 10 == 0:  # finding children reads the whole process table
                family = [worker, *worker.children(recursive=True)]
            peak[0] = max(peak[0], sum(map(private_bytes, family)))
        samples += 1


def private_bytes(process):
    """Memory that the system cannot drop, so not mapped files (which macOS does not tell apart)."""
    try:
        memory = process.memory_info()
    except psutil.NoSuchProcess:
        return 0
    return getattr(memory, "private", memory.rss - getattr(memory, "shared", 0))
