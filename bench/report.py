"""Turns measurements into verdicts and Markdown."""

from bench.case import Case


def judge(case: Case, results: dict[str, dict]) -> dict:
    """One case's record: every engine's figures, the ratio, and whether the rows agree."""
    finished = {engine: r for engine, r in results.items() if "error" not in r}
    figure = "cold" if case.first_call else "seconds"
    peers = {engine: r[figure] for engine, r in finished.items() if engine != "tickloft"}
    fastest = case.rival if case.rival in peers else min(peers, key=peers.get, default=None)
    ours = finished.get("tickloft")
    answers = {(r["rows"], r["digest"]) for r in finished.values()}
    if len(finished) < len(results):
        fault = "an engine failed"
    elif len(answers) > 1:
        fault = "rows differ"
    elif any(rows == 0 for rows, _ in answers):
        fault = "no rows"
    else:
        fault = None
    return {
        "case": case.name,
        "title": case.title,
        "reach": case.reach,
        "first_call": case.first_call,
        "limit": case.limit,
        "fastest_peer": fastest,
        "ratio": peers[fastest] / ours[figure] if ours and fastest else None,
        "fault": fault,
        "engines": results,
    }


def details(case: Case, record: dict) -> str:
    """A line for each engine."""
    ours = record["engines"].get("tickloft", {}).get("seconds")
    rows = []
    for engine, r in record["engines"].items():
        if "error" in r:
            rows.append([engine, r["error"], *[""] * 6])
            continue
        rate = f" ({r['rows'] / r['seconds'] / 1e6:.1f}M/s)" if case.rate else ""
        rows.append(
            [
                engine,
                *_figures(r),
                f"{r['seconds'] / ours:.2f}x" if ours else "",
                str(r["passes"]),
                f"{r['rows']:,}{rate}",
                f"{r['digest']:016x}"[:8],
            ]
        )
    header = ["Engine", "Warm", "Cold", "Memory", "Time / ours", "Passes", "Rows", "Digest"]
    notes = (f"\n{name}: {r['note']}\n" for name, r in record["engines"].items() if r.get("note"))
    return f"### {case.name}. {case.title}\n\n{markdown_table(header, rows)}{''.join(notes)}"


def summary(records: list[dict]) -> str:
    """A line for each case."""
    header = ["Case", "Work", "Warm", "Cold", "Memory", "Peer"]
    header += ["Its warm", "Its cold", "Its memory", "Ratio", "Aim", "Rows"]
    rows = [
        [
            record["case"],
            record["title"],
            *_figures(record["engines"].get("tickloft")),
            record["fastest_peer"] or "",
            *_figures(record["engines"].get(record["fastest_peer"])),
            f"{record['ratio']:.2f}x" if record["ratio"] else "",
            _aim(record),
            record["fault"] or ("same" if len(record["engines"]) > 1 else "not compared"),
        ]
        for record in records
    ]
    return markdown_table(header, rows)


def _aim(record):
    if record["limit"]:
        return f"under {duration(record['limit'])}"
    return f"{record['reach']:.2g}x" + " cold" * record["first_call"] if record["reach"] else ""


def _figures(r):
    if not r or "error" in r:
        return ["", "", ""]
    return [duration(r["seconds"]), duration(r["cold"]), f"{r['memory'] / 1e6:,.0f} MB"]


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def markdown_table(header, rows):
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
