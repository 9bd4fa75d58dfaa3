"""Stores of released formats must read the same for ever. make_store.py tells their story."""

import errno
import json
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

import tickloft
from tests.builders import NOON, daily, june, plain_ticks, trades
from tests.faults.inspection import assert_other_tools_agree, assert_sound
from tests.format import adjusted_store
from tickloft.store.backends.folder import Folder
from tickloft.store.files import parquet

NOON_NS = 1717423200 * 10**9
PUBLISHED = datetime(2024, 2, 1, 23, 8, 27, tzinfo=UTC)

# Each table: some of its columns, and all its rows.
TABLES = {
    "bars_1d": (
        "time symbol open high low close volume rank vwap trades",
        [
            (june(3), "AAA", 10, 10, 10, 10, 7, 1, None, None),
            (june(3), "NEW", 20, 20, 20, 20, 100, None, None, None),
            (june(3), "TTT", 31, 31, 30, 30, 5, None, 30.4, 2),
            (june(4), "AAA", 11, 11, 11, 11, 100, 2, None, None),
            (june(5), "AAA", 6, 6, 6, 6, 100, None, None, None),
        ],
    ),
    "bars_1m": ("time symbol open close volume vwap", [(NOON, "TTT", 31, 30, 5, 30.4)]),
    "ticks": ("time symbol price size", [(NOON, "TTT", 31, 2), (NOON, "TTT", 30, 3)]),
    "quotes": ("symbol bid ask bid_size", [("AAA", 9.5, 10.5, None)]),
    "instruments": (
        "instrument symbol name calendar tags",
        [
            ("AAA", "AAA", "Æther", "XNYS", ["a", "b"]),
            ("OLD", "NEW", None, None, None),
            ("TTT", "TTT", None, "XNYS", None),
        ],
    ),
    "former_tickers": ("symbol until instrument", [("OLD", june(3), "OLD")]),
    "series": (
        "symbol stored_in basis columns",
        [
            ("AAA", "bars_1d", "raw", ["rank"]),
            ("NEW", "bars_1d", None, []),
            ("TTT", "ticks", None, []),
            ("TTT", "bars_1m", None, ["vwap", "trades"]),
            ("TTT", "bars_1d", None, ["vwap", "trades"]),
            ("AAA", "quotes", None, []),
        ],
    ),
    "actions": ("symbol ex_date kind amount", [("AAA", june(5), "split", 2)]),
    "imports": ("source day rows", [("day.tar:2024-06-03", june(3), 2)]),
    "coverage": ("dataset start end vendor state", [("rates", june(7), june(7), "fmp", "fetched")]),
    "statements": (
        "symbol statement period published net_income",
        [
            ("AAA", statement, period, PUBLISHED, 5)
            for statement in ("balance", "cash_flow", "income")
            for period in ("FY", "Q4")
        ],
    ),
    "quote_snapshots": ("symbol price volume", [("AAA", 383.89, 1679)]),
    "rates": ("time tenor rate", [(june(7), "10y", 4), (june(7), "1mo", 0.7)]),
    "watermarks": ("source column value stored_in", [("prices", "day", "5", "bars_1d")]),
    "features_1d": (
        "time symbol ret_1",
        [(june(3), "AAA", None), (june(4), "AAA", 11 / 10 - 1), (june(5), "AAA", 12 / 11 - 1)],
    ),
    "derived_1w": ("time symbol open high low close", [(june(3), "AAA", 10, 11, 6, 6)]),
    "derived_tables": ("name", [("features_1d",), ("derived_1w",)]),
}

# Each version's source, and its daily bars: symbol, day of June, close and volume.
FIRST = [("AAA", 3, 10, 100), ("AAA", 4, 12, 100)]
LATER = [("AAA", 4, 11, 100), ("AAA", 5, 6, 100)]
TICKED = [("AAA", 3, 10, 100), ("OLD", 3, 20, 100), ("TTT", 3, 30, 5), *LATER]
FIXED = [("AAA", 3, 10, 7), ("NEW", 3, 20, 100), ("TTT", 3, 30, 5), *LATER]
VERSIONS = {
    1: ("import prices.csv", FIRST),
    2: ("write_bars", None),  # pruned
    3: ("write_bars", [("AAA", 3, 10, 100), ("OLD", 3, 20, 100), *LATER]),
    4: ("import day.tar", TICKED),
    5: ("write_quotes", TICKED),
    6: ("write_actions", TICKED),
    7: ("write_instruments", TICKED),
    8: ("rename OLD NEW", [("AAA", 3, 10, 100), *FIXED[1:]]),
    9: ("fix AAA 2024-06-03", FIXED),
    10: ("sync fmp statements, quotes, rates", FIXED),
    11: ("import prices", FIXED),
    12: ("derive features_1d", FIXED),
    13: ("derive derived_1w", FIXED),
}


def unpack(name, folder):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.gz")) as tar:
        tar.extractall(folder, filter="data")


@pytest.fixture(params=["1 with listings", "1 from the logs", "2 with listings"])
def loft(request, tmp_path, monkeypatch):
    unpack(f"format-{request.param[0]}", tmp_path)
    if request.param.endswith("from the logs"):
        for listing in tmp_path.glob("loft/*/_listing.json"):
            listing.unlink()
    monkeypatch.setattr(parquet, "_CHECKED_WHOLE", 0)  # so the row groups' checksums are used
    return tickloft.open(tmp_path / "loft")


def days(loft, as_of=None):
    bars = loft.bars(as_of=as_of)
    return bars.select("symbol", pl.col("time").dt.day(), "close", "volume").rows()


def test_every_table(loft):
    assert {log.parent.name for log in loft.path.glob("*/_delta_log")} == TABLES.keys()
    for name, (columns, rows) in TABLES.items():
        assert loft.table(name).select(columns.split()).rows() == rows
    assert loft.quotes()["time"].cast(pl.Int64).to_list() == [NOON_NS + 1]
    assert loft.bars("AAA", adjust="splits")["close"].to_list() == [5, 5.5, 6]
    assert loft.sql("select sum(close) from bars_1d").item() == 77
    assert loft.status().runs.select("result", "version").rows() == [("ok", 10)]
    assert_sound(loft.path)


def test_every_version_and_snapshot(loft):
    log = loft.log().reverse()
    assert log.select("version", "source", "pruned").rows() == [
        (number, source, bars is None) for number, (source, bars) in VERSIONS.items()
    ]
    assert log.drop_nulls("note").select("version", "note").rows() == [(9, "a typo")]
    for number, (_, bars) in VERSIONS.items():
        if bars is None:
            with pytest.raises(tickloft.StoreError, match=f"version {number} was pruned"):
                days(loft, number)
            continue
        assert days(loft, number) == days(loft, log["time"][number - 1]) == bars
        for name, since in {"ticks": 4, "quotes": 5, "actions": 6, "former_tickers": 8}.items():
            if number >= since:
                columns, rows = TABLES[name]
                assert loft.table(name, as_of=number).select(columns.split()).rows() == rows
    assert loft.snapshots() == {"first": 1, "fixed": 9}
    assert (days(loft, "first"), days(loft, "fixed")) == (FIRST, FIXED)
    assert "prices.csv" in str(loft.explain("AAA", june(4), as_of="first"))


def test_it_takes_writes(loft):
    loft.write_bars(pl.concat([daily({3: 1, 6: 7}), daily({4: 21}, "NEW")]))
    loft.write_ticks(trades((1, 32), symbol="TTT"))
    loft.compact()
    assert days(loft) == [
        ("AAA", 3, 10, 7),  # the fix holds
        ("NEW", 3, 20, 100),
        ("TTT", 3, 32, 6),
        ("AAA", 4, 11, 100),
        ("NEW", 4, 21, 100),
        ("AAA", 5, 6, 100),
        ("AAA", 6, 7, 100),
    ]
    assert [tick[2] for tick in plain_ticks(loft.ticks())] == [31, 30, 32]
    assert days(loft, "first") == FIRST
    assert_sound(loft.path)
    assert_other_tools_agree(loft.path)


def format_of(path):
    return json.loads((path / "tickloft.json").read_text())["format"]


def test_only_a_write_moves_it_to_the_newest_format_and_rewrites_nothing(loft, tmp_path):
    def named_by_versions():
        patterns = ("versions/*", "*/*.parquet", "*/_delta_log/*.json")
        return {(file, file.read_bytes()) for one in patterns for file in loft.path.glob(one)}

    old = format_of(loft.path)
    before, listed = named_by_versions(), loft.ls()
    loft.backup(tmp_path / "backup")
    tickloft.open(tmp_path / "early").restore(tmp_path / "backup")
    assert [format_of(tmp_path / name) for name in ("loft", "backup", "early")] == [old] * 3

    loft.write_instruments(pl.DataFrame({"symbol": ["AAA"], "name": ["Acme"]}))
    assert before < named_by_versions()
    loft.backup(tmp_path / "backup")
    tickloft.open(tmp_path / "late").restore(tmp_path / "backup")
    for name in ("loft", "backup", "late"):
        copy = tickloft.open(tmp_path / name)
        assert format_of(copy.path) == 3
        assert copy.ls().equals(listed)
        assert all(days(copy, number) == bars for number, (_, bars) in VERSIONS.items() if bars)
        assert days(copy, "first") == FIRST
    assert_sound(loft.path)
    state = tickloft.open(loft.path)._store.state()
    assert all(state.table(shape.table).known for shape in state.shapes)


def test_it_reads_where_nothing_can_be_written(loft, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Folder, "put", refuse)
    assert days(loft) == FIXED
    assert loft.ls().filter(interval="1d")["rows"].to_list() == [3, 1, 1]
    with pytest.raises(tickloft.StoreError, match="Read-only"):
        loft.write_bars(daily({6: 7}))
    assert format_of(loft.path) < 3


@pytest.mark.parametrize("format", [1, 2])
def test_adjusted_series_read_as_before_and_take_their_next_top_up(tmp_path, format):
    unpack(f"adjusted-{format}", tmp_path)
    loft = tickloft.open(tmp_path / "loft")

    def closes(symbol):
        return pytest.approx(loft.bars(symbol, adjust="all")["close"].to_list(), rel=1e-4)

    for symbol in adjusted_store.FORMS:
        assert closes(symbol) == [99, 99, 99]
    # Their days were not recorded, and they were written after the split that comes now.
    with pytest.raises(tickloft.ConflictError, match="hold the split of 2024-06-06"):
        adjusted_store.write(loft, "APART", adjusted_store.LATER[1:])
    adjusted_store.write(loft, "APART", adjusted_store.LATER[1:], adjusted_to="last")
    for symbol in ("ALL", "SPLITS"):
        adjusted_store.write(loft, symbol, adjusted_store.LATER)
    with pytest.raises(tickloft.ConflictError) as asked:
        adjusted_store.write(loft, "UNKNOWN", adjusted_store.LATER)
    adjusted_store.write(loft, "UNKNOWN", adjusted_store.LATER, **asked.value.choices[0].options)
    for symbol in adjusted_store.FORMS:
        assert closes(symbol) == [49.5] * 4
        assert loft.bars(symbol)["volume"].to_list() == [2000] * 4

    # A large step of `adj_close` stays a split in the old bars, and is a question in new ones.
    def split(**asked):
        return loft.bars("STEPPED", adjust="splits", **asked).select("close", "volume").rows()

    as_before = [(60, 2000), (60, 1000), (50, 1000)]
    assert split(as_of=len(adjusted_store.FORMS) + 1) == split() == as_before
    adjusted_store.write_stepped(loft, [50.0, 25], [25.0, 25], first=5)
    assert split(end=june(5)) == as_before
    with pytest.raises(tickloft.UsageError, match=r"step of 0.5 on 2024-06-06"):
        split()
    assert closes("STEPPED") == [25] * 4
    assert_sound(loft.path)
