"""Both quick parsers give what the general reader gives, or leave the member to it."""

import os
import random
import subprocess
import sys
from datetime import date

import numpy as np
import polars as pl
import pytest

import tickloft
from tests.builders import write_tar
from tickloft.sources.compiled import parsing
from tickloft.sources.discover import discover
from tickloft.sources.feed import Failure
from tickloft.sources.tabular import ReadOptions, read_files
from tickloft.sources.tick_archive import members, plain
from tickloft.sources.tick_archive.plain import Columns, parse_compiled, parse_with_polars

HEADER = "timestamp,price,volume,exchange,note\n"
NAMES = ["time", "price", "size", "exchange", "note"]
NOON = 1717423200000
ODD_DATES = [
    *("2024-06-31", "2024-02-29", "2023-02-29", "1900-02-29", "2024-00-10", "2024-13-01"),
    *("2024-06-00", "1899-12-31", "2099-12-31", "2100-01-01", "2024-6-4", "2024/06/04"),
    *("2024-06-0x", "2024-06-04 ", "2024-06-04T00:00", "20240604"),
]


def outcome(tmp_path, monkeypatch, kernel):
    monkeypatch.setattr(plain, "ready_kernel", lambda: kernel)
    [day] = discover([tmp_path / "day.tar"])[0].days(tmp_path)
    try:
        frames = members.read_members(day, ReadOptions(), lambda _: True).frames
    except tickloft.InputError as error:
        return str(error)
    texts = dict.fromkeys(["symbol", "exchange", "note"], pl.String)
    return (
        pl.concat(one.select("symbol", *NAMES).cast(texts) for one in frames).sort("symbol").rows()
    )


@pytest.mark.parametrize(
    "line",
    [
        f"{NOON},1.5,2,X,a b",
        f"{NOON},1.5,2,X,a\r",
        f"{NOON - 5},-.5,5.,,",
        f"{NOON},1e3,7.622499942779541,X,é",
        f"{NOON},1,1,X ,a",
        f'{NOON},1,1,"X",a',
        f"{NOON},1,-5,X,a",
        f"{NOON},0,0,X,a",
        f"{NOON},-1,0,X,a",
        f"{NOON},nan,1,X,a",
        f"{NOON},,1,X,a",
        f"{NOON},1,,X,a",
        f"{NOON},1,1",
        f"{NOON},1,1,X,a,b",
        f"{NOON // 1000},1,1,X,a",
        "0,0,0,0,0",
        ",1,1,X,a",
        ",,,,",
        "",
        HEADER.strip(),
    ],
)
def test_an_odd_line_has_the_same_outcome(tmp_path, monkeypatch, line):
    row = f"{NOON},10.25,100,TSX,x\n"
    texts = {"A": row, "B": f"{row}{line}\n{row}", "C": "", "D": row * 2}
    write_tar(
        tmp_path / "day.tar", {f"2024-06-03/{s}.csv.gz": HEADER + t for s, t in texts.items()}
    )
    by_polars = outcome(tmp_path, monkeypatch, None)
    compiled = outcome(tmp_path, monkeypatch, parsing.load_kernel())
    monkeypatch.setattr(members, "is_plain", lambda _: False)
    assert by_polars == compiled == outcome(tmp_path, monkeypatch, None)


@pytest.mark.parametrize(
    ("header", "cells", "bar"),
    [
        ("volume,cancelled", ["10,1,0", "999,1,1"], (10, 10, 1)),
        ("qty,side", ["10,2,B"], (10, 10, 2)),
        ("volume", ["10,2", "0,0", "11,-5"], (11, 10, 7)),
    ],
)
def test_markers_and_roles_count_as_in_any_file(loft, tmp_path, header, cells, bar):
    text = f"timestamp,price,{header}\n" + "".join(f"{NOON},{row}\n" for row in cells)
    loft.import_files(write_tar(tmp_path / "day.tar", {"2024-06-03/A.csv.gz": text}))
    assert loft.bars(interval="1m").select("high", "low", "volume").rows() == [bar]


def test_values_are_exact_also_with_more_texts_than_the_loop_remembers():
    chance = random.Random(1)
    words = ["", "12345678", "X12345678", "Y12345678", "a b", "a  b", "XY12345678"]
    words += ["".join(chance.choices("AB/.09", k=chance.randrange(1, 12))) for _ in range(10_000)]
    rows = [
        (NOON + n, round(chance.uniform(1, 900), n % 9), n, chance.choice(words[:6]), word)
        for n, word in enumerate(chance.choices(words, k=20_000))
    ]
    lines = [",".join(map(str, row)) + "\n" for row in rows]
    texts = ["".join([HEADER, *part]).encode() for part in (lines[:5], lines[5:])]
    columns = Columns(HEADER.encode(), NAMES, NAMES, (NOON, NOON + len(rows)))
    for found, counts in (
        parse_with_polars(columns, texts),
        parse_compiled(parsing.load_kernel(), columns, texts),
    ):
        assert counts.tolist() == [5, len(rows) - 5]
        assert found.rows() == [(*row[:3], row[3] or None, row[4] or None) for row in rows]


def test_polars_takes_over_where_numba_is_switched_off():
    code = "from tickloft.sources.compiled.parsing import load_kernel; print(load_kernel())"
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).strip() == b"None"


@pytest.mark.parametrize(
    "line",
    [
        "B,2024-06-04,1.25,-.5,7.",
        "B,2024-06-04,1.25,2,3\r",
        "B,1924-06-03,1.25,2,3",
        "B,2024-06-04,7.622499942779541,1e3,3",
        "B,2024-06-04,1.25,,null",
        "B,2024-06-04,1.25,2",
        "B,2024-06-04,1.25,2,3,4",
        *(f"B,{day},1.25,2,3" for day in ODD_DATES),
        " B ,2024-06-04,1.25,2,3",
        '"É",2024-06-04,1.25,2,3',
        ",2024-06-04,1.25,2,3",
        "B,,1.25,2,3",
        "\nB,2024-06-04,x,2,3",
    ],
)
def test_a_price_file_is_read_as_polars_reads_it(tmp_path, monkeypatch, line):
    path, calls = tmp_path / "prices.csv", []
    path.write_text(f"symbol,date,close,low,volume\nA,2024-06-03,9,8,7\n{line}", "utf-8")
    monkeypatch.setattr(parsing, "_SAMPLE_BYTES", 0)

    def read(kernel):
        monkeypatch.setattr(parsing, "ready_kernel", lambda: calls.append(kernel) or kernel)
        [feed] = read_files([path], ReadOptions(interval="1d"))
        return str(feed.error) if isinstance(feed, Failure) else pl.concat(feed.chunks).rows()

    assert read(None) == read(parsing.load_kernel())
    assert any(calls)


@pytest.mark.parametrize("last", ["03/06/2024", "", "31/06/2024"])
def test_a_long_file_has_each_date_read_once(tmp_path, monkeypatch, last):
    days = [f"{day}/05/2024" for day in (*range(1, 4), *range(13, 18))]
    lines = [f"S{n},{day},{n}.5,1,2\n" for n in range(1, 200) for day in days]
    path = tmp_path / "prices.csv"
    path.write_text(f"symbol,date,close,low,volume\n{''.join(lines)}Z,{last},1,1,1\n")
    monkeypatch.setattr("tickloft.sources.tabular.containers.inputs.HEAD_BYTES", 4000)
    monkeypatch.setattr("tickloft.sources.tabular.text.delimited.BLOCK_BYTES", 4000)

    def read(kernel):
        monkeypatch.setattr(parsing, "ready_kernel", lambda: kernel)
        [feed] = read_files([path], ReadOptions(interval="1d"))
        try:
            return pl.concat(feed.chunks).select("time", "symbol", "close").rows()
        except tickloft.InputError as error:
            return str(error)

    found = read(parsing.load_kernel())
    assert found == read(None)
    if last == "03/06/2024":
        assert found[-2:] == [(date(2024, 5, 17), "S199", 199.5), (date(2024, 6, 3), "Z", 1)]
    else:
        assert f"line {len(lines) + 2}" in found


def test_the_loop_reads_every_day_of_two_centuries():
    days = pl.date_range(date(1900, 1, 1), date(2099, 12, 31), eager=True)
    text = "".join(f"{day},1\n" for day in days).encode()
    ends, types = np.array([[0], [len(text)]]), {"day": pl.Date, "close": pl.Float64}
    rows, _ = parsing.parse_pieces(parsing.load_kernel(), text, *ends, types, len(days))
    assert rows["day"].equals(days)


def test_a_pattern_holds_for_dates_that_look_like_iso(loft, tmp_path, monkeypatch):
    monkeypatch.setattr(parsing, "ready_kernel", parsing.load_kernel)
    path = tmp_path / "A.csv"
    path.write_text("date,close,volume\n2024-03-06,1,1\n2024-04-06,2,1\n")
    loft.import_files(path, date_format="%Y-%d-%m")
    assert loft.bars("A")["time"].to_list() == [date(2024, 6, 3), date(2024, 6, 4)]


def test_the_loop_is_loaded_once_enough_text_is_expected():
    loader = parsing._Loader()
    loader.expected_bytes = parsing.PAYS_FROM_BYTES - 1
    assert loader.kernel() is None
    loader.expected_bytes += 1
    assert loader.kernel() is loader.kernel() is parsing.load_kernel()
