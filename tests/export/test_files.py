import csv
import json
import re
import zipfile
from datetime import date, timedelta

import duckdb
import h5py
import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.export.test_round_trip import FORMATS, SYMBOLS, bars, every_format, same
from tickloft.errors import ImportFailedError, UnknownSymbolError, UsageError
from tickloft.export import per_symbol, xlsx
from tickloft.export.formats import arrow_stream_chunks, json_chunks
from tickloft.export.per_symbol import file_stem

DAYS = [date(2024, 1, 1) + timedelta(n) for n in range(40)]


@pytest.fixture
def filled(loft):
    loft.write_bars(bars(DAYS, ["A", "B", "C"]))
    return loft


def test_other_tools_read_the_rows(filled, tmp_path):
    closes = filled.bars("B", DAYS[1], DAYS[5])["close"].to_list()
    for suffix in "csv", "parquet", "h5":
        path = tmp_path / f"out.{suffix}"
        assert filled.export(path, "B", DAYS[1], DAYS[5]) == {path: 5}
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=config) as db:
        for read, name in (db.read_csv, "out.csv"), (db.read_parquet, "out.parquet"):
            rows = read(str(tmp_path / name)).select("time, close").fetchall()
            assert rows == list(zip(DAYS[1:6], closes, strict=True))
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["rows"]["close"].tolist() == closes
        assert file["rows"]["time"].astype("datetime64[D]").tolist() == DAYS[1:6]


@every_format
def test_many_batches(filled, tmp_path, format, monkeypatch):
    loft = filled
    monkeypatch.setattr(per_symbol, "_CHUNK_ROWS", 7)
    monkeypatch.setattr(loft, "replay", lambda *_, **__: loft.bars().iter_slices(6))
    whole = loft.export(tmp_path / f"all.{FORMATS[format]}")
    each = loft.export(tmp_path / "each", format=format, per_symbol=True)
    assert each == {tmp_path / "each" / f"{s}.{FORMATS[format]}": 40 for s in "ABC"}
    assert sorted((tmp_path / "each").iterdir()) == list(each)
    for files in whole, each:
        assert loft.import_files(*files).rows_already_there == 120


def test_streams_for_the_network(filled):
    rows = filled.bars()
    stream = b"".join(arrow_stream_chunks(rows.iter_slices(7)))
    same(pl.read_ipc_stream(stream), rows)
    records = json.loads(b"".join(json_chunks(rows.iter_slices(7))))
    assert [record["close"] for record in records] == rows["close"].to_list()


def test_the_command(filled, tmp_path, cli):
    def run(*arguments):
        return cli("--store", filled.path, *arguments)

    done = run("export", "A", "B", "--end", DAYS[1], "--per-symbol", "-o", tmp_path / "d")
    assert (done.code, done.err.strip()) == (0, f"4 rows written to 2 files in {tmp_path / 'd'}.")
    run("bars", "A", "--end", DAYS[1], "-o", tmp_path / "A.csv")
    assert (tmp_path / "A.csv").read_bytes() == (tmp_path / "d/A.csv").read_bytes()


def test_a_symbols_file_has_only_its_own_columns(filled, tmp_path):
    filled.write_bars(bars(DAYS[:2], ["D"]).with_columns(interest=pl.lit(5.0)))
    filled.export(tmp_path / "each", per_symbol=True)
    assert "interest" in pl.read_csv(tmp_path / "each/D.csv")
    assert "interest" not in pl.read_csv(tmp_path / "each/A.csv")


def test_adjusted_rows_say_so(loft, tmp_path):
    loft.write_bars(pl.DataFrame({"time": DAYS[:2], "symbol": "A", "close": [100.0, 26.0]}))
    loft.write_actions(pl.DataFrame({"symbol": "A", "ex_date": DAYS[1:2], "split": 4.0}))
    loft.export(tmp_path / "out.parquet", adjust="splits")
    table = pq.read_table(tmp_path / "out.parquet")
    assert table["close"].to_pylist() == [25, 26]
    assert json.loads(table.schema.metadata[b"tickloft"]) == {
        "interval": "1d",
        "basis": "splits",
        "read": "version=2",
    }


def test_an_earlier_version(filled, tmp_path):
    before = filled.bars()
    version = filled.write_bars(bars(DAYS, ["D"])).version
    filled.export(tmp_path / "out.arrow", as_of=version - 1)
    same(pl.read_ipc(tmp_path / "out.arrow"), before)


@every_format
def test_no_rows(filled, tmp_path, format):
    path = tmp_path / f"out.{FORMATS[format]}"
    assert filled.export(path, start="2030-01-01") == {path: 0}
    assert filled.import_files(path).rows_read == 0
    assert filled.export(tmp_path / "each", start="2030-01-01", per_symbol=True) == {}


def test_files_stay_in_their_folder(loft, tmp_path):
    loft.write_bars(bars(DAYS[:2], SYMBOLS))
    written = loft.export(tmp_path / "each", per_symbol=True)
    assert {path.parent for path in written} == {tmp_path / "each"}
    assert len({path.name.casefold() for path in written}) == len(SYMBOLS)


@given(st.text(min_size=1, max_size=300) | st.sampled_from(["CON", "NUL.A", "COM1", "aux", "A."]))
def test_names_are_safe_on_every_system(symbol):
    name = f"{file_stem(symbol)}.csv"
    assert re.fullmatch(r"\w[\w.~-]{0,100}", name, re.ASCII)
    assert name.partition(".")[0].upper() not in ("CON", "NUL", "COM1", "AUX")
    if symbol != symbol.swapcase():
        assert file_stem(symbol).casefold() != file_stem(symbol.swapcase()).casefold()


def test_spreadsheets_get_no_formulas(loft, tmp_path):
    markup = "<r><t>a</t></r></is></c><c><f>1+1</f></c><c><is><r><t>b</t></r>"
    texts = ["=1+1", "+1", "-1+1", "@SUM(1)", "{=1}", "http://example.com", markup]
    loft.write_bars(bars(DAYS[:2], texts).with_columns(pl.col("symbol").alias("=note")))
    loft.export(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert {cell for cell in cells if cell[0] in "=+-@"} == {"-5.0"}
    loft.export(tmp_path / "out.xlsx")
    with zipfile.ZipFile(tmp_path / "out.xlsx") as book:
        sheet = book.read("xl/worksheets/sheet1.xml")
    assert not re.search(rb"<f[ >]|<hyperlink", sheet)
    assert set(pl.read_excel(tmp_path / "out.xlsx")["=note"]) == set(texts)


def test_a_failed_export_leaves_the_old_file(filled, tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_ROWS", 119)
    path = tmp_path / "out/old.xlsx"
    filled.export(path, "A")
    before = path.read_bytes()
    with pytest.raises(UsageError, match="at most 119 rows"):
        filled.export(path)
    with pytest.raises(UnknownSymbolError):
        filled.export(path, "Z")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.bin", {}, "its suffix names no format"),
        ("out.csv", {"format": "xml"}, "must be 'csv', 'parquet'"),
        (".", {"format": "csv"}, "is a folder"),
        ("out.csv", {"interval": "ticks", "adjust": "all"}, "leave out `adjust=`"),
    ],
)
def test_bad_requests(filled, tmp_path, name, options, message):
    with pytest.raises(UsageError, match=message):
        filled.export(tmp_path / name, **options)


@pytest.mark.parametrize("fault", ["foreign", "link", "unwritten", "cut"])
def test_other_hdf5_files_are_refused(filled, tmp_path, fault):
    path, other = tmp_path / "out.h5", tmp_path / "other.h5"
    filled.export(path)
    filled.export(other)
    with h5py.File(path, "a") as file:
        if fault == "foreign":
            del file.attrs["types"]
        elif fault == "link":
            del file["rows"]
            file["rows"] = h5py.ExternalLink(other, "rows")
        elif fault == "unwritten":
            file["rows"].resize((10**12,))
    if fault == "cut":
        path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(ImportFailedError, match=r"out\.h5.*HDF5"):
        filled.import_files(path)
