import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tickloft
from tests.builders import NOON, daily, june, trades
from tickloft import ConflictError, DatabaseError, UsageError

ODD = ["abc", "ABC", "ABC ", "ÀBC", "NA", "NULL", "007", "O'N\\", 'A"`;--', "%s", "^GSPC", "日本🚀"]
CLOSES = "SELECT symbol, time, close FROM bars_1d"


def closes(loft, **options):
    return sorted(loft.bars(**options).select("symbol", "time", "close").rows())


def odd_bars():
    return pl.DataFrame(
        {
            "time": [date(1899, 12, 29)] + [june(3)] * (len(ODD) - 1),
            "symbol": ODD,
            "open": [None, *[0.1 + 0.2] * (len(ODD) - 1)],
            "high": 1e300,
            "low": -37.63,
            "close": [1e-9 / 3 * n for n in range(len(ODD))],
            "volume": [2.0**60, None] * (len(ODD) // 2),
            'a "b` %s; c': ["", None, "x\n'\\"] * (len(ODD) // 3),
            "id": 2**53 + 1,
        }
    )


def odd_ticks():
    stamp = int(NOON.timestamp()) * 10**9
    return pl.DataFrame(
        {
            "time": pl.Series([stamp + 1] * 4 + [stamp + 999, -1], dtype=pl.Datetime("ns", "UTC")),
            "symbol": ["A", "A", "a", "A", "A", "A"],
            "price": [3.0, 1.0, 9.0, 1.0, 2.0, 5.0],
            "size": [1.0, 2.0, None, 2.0, 0.5, 1.0],
            "sequence": [5.0, 4.0, 3.0, 2.0, 1.0, None],
        }
    )


def test_a_round_trip_gives_back_the_same_rows(loft, db, tmp_path):
    loft.write_bars(odd_bars())
    loft.write_ticks(odd_ticks())
    loft.write_quotes(odd_ticks().rename({"price": "bid"}).with_columns(ask=7.25).drop("size"))
    loft.export_database(db.url)
    back = tickloft.open(tmp_path / "back")
    for name in ("bars_1d", "bars_1m", "ticks", "quotes"):
        back.import_database(db.url, name)
        assert_frame_equal(back.table(name), loft.table(name), check_exact=True)
        assert loft.import_database(db.url, name).version is None


def test_tables_are_typed_and_keyed(loft, target):
    loft.write_bars(odd_bars())
    loft.write_ticks(odd_ticks(), calendar="24/7")
    loft.export_database(target.url)
    assert sorted(target(CLOSES)) == closes(loft)
    assert target("SELECT symbol FROM bars_1d WHERE symbol = 'ABC'") == [("ABC",)]
    ticks = target("SELECT time, _ns, _seq, price FROM ticks WHERE symbol = 'A' ORDER BY 2, 3")
    assert [(ns % 1000, nth, price) for _, ns, nth, price in ticks] == [
        (999, 0, 5), (1, 0, 3), (1, 1, 1), (1, 2, 1), (999, 0, 2),
    ]  # fmt: skip
    times = [time if time.tzinfo else time.replace(tzinfo=UTC) for time, *_ in ticks]
    assert times[:2] == [datetime(1969, 12, 31, 23, 59, 59, 999999, UTC), NOON]
    assert target("SELECT * FROM markets") == [("24/7", "24/7", "UTC")]
    assert target("SELECT market FROM instruments WHERE symbol = 'a'") == [("24/7",)]
    for name in ("bars_1d", "ticks", "instruments"):
        with pytest.raises(Exception, match=r"(?i)duplicate"):
            target(f"INSERT INTO {name} SELECT * FROM {name}")


def test_only_changes_are_sent(loft, target, small_files):
    days = dict.fromkeys(range(-1500, 1500), 10)
    loft.write_bars(pl.concat([daily(days), daily({3: 20}, "BBB")]))
    assert loft.export_database(target.url).written["bars_1d"] == 3001
    target("UPDATE bars_1d SET low = -1")  # which shows the rows that are written again
    assert "Nothing changed" in str(loft.export_database(target.url))
    loft.write_bars(daily({3: 10, 4: 11, 1600: 12}))
    loft.delete("AAA", june(10), june(11))
    report = loft.export_database(target.url)
    assert (report.written, report.deleted) == ({"bars_1d": 2}, {"bars_1d": 2})
    assert sorted(target(CLOSES)) == closes(loft)
    assert target("SELECT count(*) FROM bars_1d WHERE low <> -1") == [(2,)]
    loft.export_database(target.url, as_of=1)
    assert sorted(target(CLOSES)) == closes(loft, as_of=1)


def test_renames_reuse_and_new_columns_follow(loft, target):
    loft.write_bars(pl.concat([daily({3: 1, 4: 2}), daily({3: 5}, "B"), daily({3: 7}, "C")]))
    loft.write_actions(pl.DataFrame({"symbol": "AAA", "ex_date": [june(4)], "dividend": 0.1}))
    loft.export_database(target.url)
    loft.rename("AAA", "NEW", on=june(5))
    extras = {"xmin": 1.5, "n" * 70: True, "n" * 71: [[1.0, None]], "seen": [NOON]}
    loft.write_bars(daily({10: 50}, **extras), interval="1d")
    loft.write_instruments(pl.DataFrame({"symbol": "B", "tags": [["x", "it's"]]}))
    loft.delete("C")
    loft.export_database(target.url)
    assert sorted(target(CLOSES)) == closes(loft)
    assert {symbol for symbol, *_ in closes(loft)} == {"AAA", "B", "NEW"}
    assert target("SELECT symbol, amount FROM actions") == [("NEW", 0.1)]
    assert target("SELECT _xmin FROM bars_1d WHERE symbol = 'AAA'") == [(1.5,)]
    ((tags,),) = target("SELECT tags FROM instruments WHERE symbol = 'B'")
    assert sorted(json.loads(tags) if target.kind == "mysql" else tags) == ["it's", "x"]
    known = loft.table("instruments").select("symbol", "instrument").rows()
    assert sorted(target("SELECT symbol, instrument FROM instruments")) == sorted(known)


def test_replaced_ticks_keep_their_order(loft, target):
    loft.write_ticks(trades((0, 1), (1, 2), (1, 3), (1, 4), (2, 5)))
    loft.export_database(target.url, "ticks")
    loft.write_ticks(trades((1, 4), (1, 2)), replace=True)
    report = loft.export_database(target.url, "ticks")
    assert (report.written, report.deleted) == ({"ticks": 2}, {"ticks": 1})
    assert target("SELECT price FROM ticks ORDER BY _ns, _seq") == [(1,), (4,), (2,), (5,)]


def test_a_pruned_version_means_sending_everything(loft, target):
    loft.write_bars(daily({3: 1, 4: 2, 5: 3}))
    loft.export_database(target.url)
    loft.delete("AAA", june(4), june(4))
    loft.write_bars(daily({5: 4}))
    loft.prune(keep=1)
    assert "pruned" in str(loft.export_database(target.url))
    assert sorted(target(CLOSES)) == [("AAA", june(3), 1), ("AAA", june(5), 4)]


def test_a_failed_export_changes_nothing(loft, db):
    loft.write_bars(daily({3: 1, 4: 2}))
    loft.export_database(db.url)
    db("ALTER TABLE bars_1d ADD CONSTRAINT cheap CHECK (close < 100)")
    loft.delete("AAA", june(3), june(3))
    loft.write_bars(daily({5: 500}, "BBB"))
    with pytest.raises(DatabaseError, match="cheap"):
        loft.export_database(db.url)
    assert sorted(db(CLOSES)) == closes(loft, as_of=1)
    assert db("SELECT symbol FROM instruments") == [("AAA",)]
    assert db("SELECT DISTINCT version FROM tickloft_exports") == [(1,)]
    db("ALTER TABLE bars_1d DROP CONSTRAINT cheap")
    loft.export_database(db.url)
    assert sorted(db(CLOSES)) == closes(loft)


def test_the_tables_of_others_are_left_alone(loft, target, tmp_path):
    loft.write_bars(daily({3: 1}))
    target("CREATE TABLE bars_1d AS SELECT 7 AS mine")
    with pytest.raises(ConflictError, match="did not make"):
        loft.export_database(target.url, replace=True)
    assert target("SELECT * FROM bars_1d") == [(7,)]
    schema = "o'dd `\\ %s"
    loft.export_database(target.url, schema=schema)
    other = tickloft.open(tmp_path / "other")
    other.write_bars(daily({4: 2}, "BBB"))
    with pytest.raises(ConflictError, match="another store"):
        other.export_database(target.url, schema=schema)
    other.export_database(target.url, schema=schema, replace=True)
    assert target(f'SELECT symbol, time, close FROM "{schema}".bars_1d') == closes(other)


def test_exports_at_once_take_turns(loft, db):
    loft.write_bars(daily({3: 1, 4: 2}))
    with ThreadPoolExecutor(3) as pool:
        reports = pool.map(lambda _: tickloft.open(loft.path).export_database(db.url), range(3))
        assert sorted(report.written.get("bars_1d", 0) for report in reports) == [0, 0, 2]


def test_the_command(loft, cli, tmp_path):
    loft.write_bars(daily({3: 1}))
    command = ("--store", loft.path, "export", "--to", f"duckdb:///{tmp_path}/a.db")
    assert "use markets" in cli(*command, "--table", "bars").err
    assert "whole tables" in cli(*command, "AAA").err
    assert not (tmp_path / "a.db").exists()
    assert cli(*command, "--table", "bars_1d").err.startswith("bars_1d: 1 written\n")
    with pytest.raises(UsageError, match="--to"):
        loft.export("postgresql://me:secret@127.0.0.1/db")
