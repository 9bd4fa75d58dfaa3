from datetime import date, datetime

import pandas as pd
import polars as pl
import pytest

from tests.sources.tabular.helpers import utc
from tickloft import InputError
from tickloft.sources.tabular import ReadOptions, read_small_table

TYPES = {"symbol": "text", "ex_date": "date", "split": "ratio", "dividend": "number"}
ROWS = [("0700", date(2024, 3, 15), 4.0, None), ("NA", date(2024, 3, 18), None, 0.25)]


@pytest.mark.parametrize(
    "text",
    [
        "symbol,ex_date,split,dividend\n0700,2024-03-15,4,\nNA,2024-03-18,,0.25\n",
        "Société;;;\n\nTicker;Ex-Date;Split;Dividend\n0700;15/03/2024;4:1;\n\nNA;18/03/2024;;0,25",
        "My list\nSYMBOL\tDate\tSplit\tDividends\n0700\t20240315\t4\tN/A\nNA\t20240318\t\t$0.25\n",
        '[{"symbol":"0700","exDate":"Mar 15, 2024","split":4},'
        '{"symbol":"NA","exDate":"Mar 18, 2024","dividend":0.25}]',
    ],
)
def test_files_as_people_save_them(write, text):
    table = read_small_table(write(text.encode("cp1252")), TYPES, synonyms={"ex_date": ["date"]})
    assert table.rows.columns == list(TYPES)
    assert table.rows.rows() == ROWS


def test_frames_and_parquet(tmp_path):
    frame = pl.DataFrame(ROWS, list(TYPES), orient="row")
    frame.write_parquet(tmp_path / "a.parquet")
    indexed = frame.to_pandas().set_index("ex_date")
    for source in (frame, frame.lazy(), indexed, frame.to_arrow(), tmp_path / "a.parquet"):
        assert read_small_table(source, TYPES).rows.select(list(TYPES)).rows() == ROWS


def test_other_columns_get_the_type_that_loses_nothing(write):
    text = "symbol;EPS;code;period;ok\nA;1,5;007;31.03.2024;true\nB;-2;8;30.06.2024;false\n"
    rows = read_small_table(write(text), {"symbol": "text"}).rows
    assert rows.row(0, named=True) == {
        "symbol": "A",
        "EPS": 1.5,
        "code": "007",
        "period": date(2024, 3, 31),
        "ok": True,
    }


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("2024-03-15", date(2024, 3, 15)),
        (pd.Timestamp("2024-03-15"), date(2024, 3, 15)),
        ("2024-03-15 16:05", datetime(2024, 3, 15, 16, 5)),
        ("2024-03-15 16:05-04:00", utc(2024, 3, 15, 20, 5)),
    ],
)
def test_times_keep_what_they_state(written, value):
    assert read_small_table(pd.DataFrame({"at": [written]}), {"at": "time"}).rows.item() == value


def test_one_column_and_no_rows(write):
    assert read_small_table(write("Ticker\nA\nB\n"), TYPES).rows["symbol"].to_list() == ["A", "B"]
    assert read_small_table(write("symbol,ex_date\n"), TYPES).rows.schema["ex_date"] == pl.Date


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,ex_date\nA,2024-03-15\nB,soon\n", "line 3: 'soon' is no valid ex_date"),
        ("symbol,ex_date\nA,2024-03-15\n\n,2024-03-15\n", "line 4: the symbol is missing"),
        ("symbol,ex_date\nA,01/02/2024\n", "day or the month first"),
        ("ex_date,split\n2024-03-15,2\n", "needs a column symbol"),
        ("symbol,split\nA,2\nB,2,3\n", "line 3: it has 3 cells"),
    ],
)
def test_errors_name_the_line(write, text, message):
    with pytest.raises(InputError, match=message):
        read_small_table(write(text), TYPES, required=["symbol"])


def test_options_settle_doubts(write):
    path = write("symbol,ex_date\nСбер,01/02/2024\n".encode("koi8-r"))  # noqa: RUF001
    options = ReadOptions(date_format="%d/%m/%Y", encoding="koi8-r")
    assert read_small_table(path, TYPES, options=options).rows.row(0) == (
        "Сбер",  # noqa: RUF001
        date(2024, 2, 1),
    )
