"""Past one machine: reads from S3, and an import on Dask. Both run on loopback."""

import atexit
import os
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from bench import engines
from bench.case import Case, Trial
from bench.cases import reads, ticks
from bench.inputs.archive import archives

WEEKS = 4


def _until_exit(context):
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(context)


def from_s3(checking, data):
    import tickloft
    from tests.store.backends.s3_server import running

    server = _until_exit(running())
    os.environ.update(server.environment, TICKLOFT_CACHE_DIR=str(data.empty("cache")))
    url = f"{server.make_bucket('bench')}/loft"
    tickloft.open(engines.history_store(data)).backup(url)
    loft = tickloft.open(url)
    if not checking:
        head = loft._store._refresh()
        loft._store._refresh = lambda: head
    return loft.bars


def on_dask(workers, data):
    import psutil
    from distributed import Client, LocalCluster

    import tickloft

    month = replace(data, scale=WEEKS * data.scale, kept=data.kept / "month")
    tars, store = sorted(archives(month).glob("*.tar")), data.empty()
    data.built = month.built
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        env={"POLARS_MAX_THREADS": "1"},
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=data.empty("dask"),
    )
    client = _until_exit(Client(_until_exit(cluster)))
    processes = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
    spent = []

    def processor_seconds():
        return time.process_time(), sum(sum(process.cpu_times()[:2]) for process in processes)

    def run(_):
        before = processor_seconds()
        tickloft.open(store).import_files(*tars, executor=client)
        spent[:] = [now - then for now, then in zip(processor_seconds(), before, strict=True)]

    def note():
        own, theirs = spent
        share = own / (own + theirs)
        return f"coordinator and scheduler {own:.2f} s of CPU ({share:.0%}), workers {theirs:.2f} s"

    return Trial(run, lambda _: ticks.stored_rows(store, True), data.empty, note)


def on_threads(data):
    month = replace(data, scale=WEEKS * data.scale, kept=data.kept / "month")
    return ticks.tickloft(True, month)


def _s3_case(name, title, width, checking, reach):
    readers = {"tickloft": partial(from_s3, checking), "tickloft/local": reads.tickloft}
    trials = {engine: partial(reads.trial, read, width, 20) for engine, read in readers.items()}
    return Case(name, title, trials, reach, ordered=True, calls=20, warm_ups=3)


CASES = [
    _s3_case("s3-one", "One symbol from S3, without the version check", 1, False, 1 / 1.5),
    _s3_case("s3-wide", "256 symbols from S3, without the version check", 256, False, 1 / 1.5),
    _s3_case("s3-checked", "256 symbols from S3, with the version check", 256, True, None),
    Case(
        "dask",
        "A month's archive on two one-thread Dask workers",
        {
            "tickloft": partial(on_dask, 2),
            "tickloft/one-worker": partial(on_dask, 1),
            "tickloft/threads": on_threads,
        },
        reach=1.6,
        columns=ticks.BAR_COLUMNS,
        spare=("tickloft/threads",),
    ),
]
