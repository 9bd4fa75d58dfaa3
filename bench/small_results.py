"""Time and peak memory of the verbs that give little, each in a new process on a large store.

    python -m bench.small_results STORE

`python -m bench.year` makes such a store. The aim is under 2 GB for each.
"""

import json
import subprocess
import sys

from bench.report import markdown_table

CALLS = [
    "ls()",
    "check()",
    "check(files=True)",
    "gaps()",
    "universe(day)",
    "latest(symbol)",
    "explain(symbol, day)",
    "bars(symbol, day, day)",
    "features(['ret(1)'], symbol, day, day)",
    "sql('select count(*), max(close) from bars_1m')",
    "log()",
]
_PROGRAM = """
import resource, sys, time, tickloft
loft, symbol, day = tickloft.open(sys.argv[1]), sys.argv[2], sys.argv[3]
started = time.perf_counter()
loft.{call}
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print([time.perf_counter() - started, peak * (1 if sys.platform == "darwin" else 1024)])
"""


def main(store):
    import tickloft

    largest = tickloft.open(store).ls().sort("rows").row(-1, named=True)
    asked, rows = [store, largest["symbol"], largest["last"][:10]], []
    for call in CALLS:
        command = [sys.executable, "-c", _PROGRAM.format(call=call), *asked]
        seconds, peak = json.loads(subprocess.check_output(command))
        rows.append([f"`{call}`", f"{seconds:.3f} s", f"{peak / 1e6:,.0f} MB"])
    print(markdown_table(["Call", "Time", "Peak memory"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
