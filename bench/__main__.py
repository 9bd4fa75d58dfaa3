"""Runs Tickloft beside its peers, checks that they give the same rows, and prints the figures."""

import argparse
import json
import os
import platform
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from bench import report
from bench.catalog import all_cases, family
from bench.runner import compile_tickloft, measure

LIBRARIES = {"tickloft", "polars", "duckdb", "chdb", "h5py", "pandas", "pyarrow", "deltalake"}


def main(argv=None) -> int:
    cases = all_cases()
    args = _arguments(cases, argv)
    compile_tickloft()
    kept = args.data.resolve() / f"scale-{args.scale:g}"
    kept.mkdir(parents=True, exist_ok=True)
    # The fastest peer of each case, from runs at this scale or, failing that, at scale 1.
    winners = _read(args.data / "scale-1/fastest.json") | _read(kept / "fastest.json")
    records = []
    with tempfile.TemporaryDirectory(dir=kept, prefix="run-") as run:
        for case in cases.values():
            if args.cases and not {case.name, family(case.name)} & set(args.cases):
                continue
            engines = _engines(case, args, winners.get(case.name))
            if not engines:
                continue
            results = {
                engine: measure(case.name, engine, args.scale, kept, Path(run), args.repeat)
                for engine in engines
            }
            records.append(record := report.judge(case, results))
            print(report.details(case, record), flush=True)
            if args.peers is None and record["fastest_peer"]:
                known = _read(kept / "fastest.json") | {case.name: record["fastest_peer"]}
                (kept / "fastest.json").write_text(json.dumps(known))
    print(f"### Summary at scale {args.scale:g}\n\n{report.summary(records)}")
    everything = {"scale": args.scale, "machine": _machine(), "cases": records}
    (args.json or kept / "results.json").write_text(json.dumps(everything, indent=1))
    return int(any(record["fault"] for record in records))


def _arguments(cases, argv):
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="cases:\n" + "\n".join(f"  {c.name:16}{c.title}" for c in cases.values()),
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="default: all")
    add("--scale", type=float, default=1.0, help="size of the inputs (default: 1)")
    add("--data", type=Path, default=Path(__file__).parent / "data", help="where inputs are kept")
    add("--only", type=_names, metavar="ENGINES", help="run just these, e.g. tickloft")
    add("--peers", type=_names, help="run Tickloft and these, e.g. duckdb,polars or fastest")
    add("--all-layouts", action="store_true", help="also run the peers' layouts that lost")
    add("--repeat", type=int, default=3, metavar="N", help="passes to take the median of")
    add("--json", type=Path, metavar="FILE", help="default: results.json beside the inputs")
    args = parser.parse_args(argv)
    if args.repeat < 1 or args.scale <= 0:
        parser.error("--repeat and --scale must be positive")
    if unknown := set(args.cases) - {*cases, *map(family, cases)}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if args.only:
        args.peers = args.only
    elif args.peers:
        args.peers.add("tickloft")
    engines = {engine for case in cases.values() for engine in case.engines}
    if unknown := (args.peers or set()) - {"fastest", *engines, *map(_library, engines)}:
        parser.error(f"no such engine: {', '.join(sorted(unknown))}")
    return args


def _engines(case, args, winner):
    usual = [engine for engine in case.engines if args.all_layouts or engine not in case.spare]
    if args.peers is None:
        return usual
    wanted = args.peers | {engine for engine in usual if _library(engine) in args.peers}
    if "fastest" in args.peers:
        wanted |= {winner} if winner in case.engines else set(usual) - {"tickloft"}
    return [engine for engine in case.engines if engine in wanted]


def _names(text):
    return set(text.split(","))


def _library(engine):
    return engine.partition("/")[0]


def _read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def _machine():
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **{d.name: d.version for d in metadata.distributions() if d.name in LIBRARIES},
    }


if __name__ == "__main__":
    sys.exit(main())
