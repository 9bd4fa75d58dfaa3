"""Measures one engine on one case, in a process of its own. Speaks JSON lines on stdout."""

import json
import statistics
import sys
import time
from pathlib import Path

from bench.case import Data
from bench.catalog import all_cases

# A slow engine gets fewer passes: no new one starts after so many seconds of warm-up, or of
# counted passes.
PATIENCE = 4.0


def main(name, engine, scale, kept, run, scratch, repeat):
    case = all_cases()[name]
    data = Data(scale, Path(kept), Path(run), Path(scratch))
    started = time.perf_counter()
    trial = case.engines[engine](data)
    setup = time.perf_counter() - started
    if data.built:
        return _say(built=True)

    passes, results = [], []

    def one_pass():
        results.clear()
        seconds = []
        for call in range(case.calls):
            trial.reset()
            started = time.perf_counter()
            result = trial.run(call)
            elapsed = time.perf_counter() - started
            seconds.append(trial.seconds(result) if trial.seconds else elapsed)
            # Only the last result is kept, as a loop over queries would.
            results[:] = [result]
        passes.append(seconds)

    one_pass()
    # Tickloft's cache is part of what is measured, so its warm-up is never cut short.
    ours = engine.startswith("tickloft")
    while len(passes) < case.warm_ups and (ours or sum(map(sum, passes)) < PATIENCE):
        one_pass()
    uncounted = len(passes)
    if not ours and sum(passes[-1]) > PATIENCE:
        uncounted -= 1
    while len(counted := passes[uncounted:]) < repeat:
        if not ours and sum(map(sum, counted)) > PATIENCE:
            break
        one_pass()
    _say(
        seconds=statistics.median(map(statistics.mean, counted)),
        cold=setup + passes[0][0],
        passes=len(counted),
        note=trial.note(),
    )

    from bench.digest import digest

    def again():
        for call in range(case.calls):
            trial.reset()
            yield trial.rows(trial.run(call))

    rows = trial.rows(results[0]) if case.calls == 1 else again()
    count, fingerprint = digest(rows, case.columns, case.ordered)
    _say(rows=count, digest=fingerprint)


def _say(**facts):
    print(json.dumps(facts), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
