import json
from datetime import date

import polars as pl

from bench.__main__ import main
from bench.case import Case
from bench.digest import digest
from bench.report import judge

ROWS = pl.DataFrame({"time": [date(2024, 1, 2)] * 3, "symbol": list("ABC"), "close": [1.5, 2, 3]})


def fingerprint(rows, ordered=True):
    return digest(rows, ROWS.columns, ordered)


def test_the_digest_ignores_how_rows_are_held():
    recast = ROWS.cast({"symbol": pl.Categorical, "time": pl.Datetime("ms")})
    for rows in ROWS.to_arrow(), ROWS.lazy(), [ROWS[:1], ROWS[1:]], recast:
        assert fingerprint(rows) == fingerprint(ROWS)
    assert fingerprint(ROWS.reverse(), ordered=False) == fingerprint(ROWS, ordered=False)


def test_the_digest_sees_order_and_a_tenth_of_a_cent():
    for rows in ROWS.reverse(), ROWS[1:], ROWS.with_columns(close=pl.Series([1.5, 2.001, 3])):
        assert fingerprint(rows) != fingerprint(ROWS)


def test_the_ratio_is_to_the_fastest_peer_and_other_rows_are_a_fault():
    results = {
        engine: {"seconds": seconds, "rows": 3, "digest": 1}
        for engine, seconds in {"tickloft": 1, "slow": 9, "fast": 2}.items()
    }
    record = judge(Case("1", "", {}), results)
    assert (record["fastest_peer"], record["ratio"], record["fault"]) == ("fast", 2, None)
    results["slow"]["digest"] = 2
    assert judge(Case("1", "", {}), results)["fault"] == "rows differ"


def test_a_small_run(tmp_path):
    options = ["--scale", "0.003", "--peers", "polars", "--repeat", "1", "--data", str(tmp_path)]
    assert main(["5", *options, "--json", str(tmp_path / "out.json")]) == 0
    [record] = json.loads((tmp_path / "out.json").read_text())["cases"]
    ours, theirs = record["engines"].values()
    assert ours["rows"] == theirs["rows"] > 0
    assert ours["memory"] > 0


def test_an_aim_may_name_its_peer_and_the_first_call():
    times = {"tickloft": (1, 2), "fast": (1, 1), "keyed": (9, 6)}
    results = {
        engine: {"seconds": warm, "cold": cold, "rows": 1, "digest": 1}
        for engine, (warm, cold) in times.items()
    }
    record = judge(Case("3", "", {}, rival="keyed", first_call=True), results)
    assert (record["fastest_peer"], record["ratio"]) == ("keyed", 3)
