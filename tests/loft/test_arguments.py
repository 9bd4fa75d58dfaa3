"""Walks every parameter of every verb."""

import inspect
import os
import sys
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import tickloft
from tickloft import UsageError

VERBS = {
    name: verb
    for name, verb in inspect.getmembers(tickloft.Loft, inspect.isfunction)
    if not name.startswith("_")
}
ROWS = pl.DataFrame({"time": [date(2024, 1, 2)], "symbol": "FAKE", "close": 1.0})
# Values of the right type for the parameters without a default. Any other gets "FAKE".
GOOD = {"frame": ROWS, "rows": ROWS, "trades": ROWS, "on": "2024-01-02", "time": "2024-01-02"}
NEVER_RIGHT = [object(), b"FAKE", 1j, "a\0b", "a\ud800", ["a\0"], {"a\ud800": "b"}, 10**30]


def parameters(verb):
    return list(inspect.signature(VERBS[verb]).parameters.values())[1:]


def call(loft, verb, **options):
    paths = [options.pop("paths")] if "paths" in options else []
    for each in parameters(verb):
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            options.setdefault(each.name, GOOD.get(each.name, "FAKE"))
    return getattr(loft, verb)(*paths, **options)


class Untouchable:
    def __getattr__(self, name):
        raise AssertionError("the call reached the store")


@pytest.fixture
def sealed(loft, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loft._store = Untouchable()
    return loft


@pytest.mark.parametrize("verb", VERBS)
def test_a_wrong_argument_is_named_and_never_reaches_the_store(sealed, verb):
    for each in parameters(verb):
        wrong = [*NEVER_RIGHT, *(["false", 0, None] if each.annotation == "bool" else [])]
        wrong += [True, 1.5, "3"] if each.annotation in ("int", "int | None") else []
        wrong += [5, True, ["FAKE"]] if each.annotation in ("str", "str | None") else []
        for value in wrong:
            with pytest.raises(UsageError, match=each.name) as refusal:
                call(sealed, verb, **{each.name: value})
            assert str(refusal.value).isprintable()
    with pytest.raises(UsageError, match="intervall"):
        call(sealed, verb, intervall="1d")


def test_mistakes_in_the_call_itself(sealed):
    for message, mistake in {
        "did you mean `adjust=`": lambda: sealed.bars(adjusted="all"),
        "did you mean `frame=`": lambda: sealed.write_bars(frames=ROWS),
        "takes symbols, start, end by position": lambda: sealed.bars("A", None, None, "5m"),
        "`symbols=` twice": lambda: sealed.bars("A", symbols="B"),
        "`fix` needs `note=`": lambda: sealed.fix("A", "2024-01-02", close=1),
        "no option 'stamped'": lambda: sealed.write_quotes(ROWS, stamped="end"),
        "`close=` must be a number": lambda: sealed.fix("A", "2024-01-02", note="x", close="1"),
        "not an object of type DataFrame": lambda: sealed.bars(ROWS.to_pandas()),
        "holds nan where it must be text": lambda: sealed.bars(pd.Series(["A", None])),
        "'polars' or 'pandas', not 'numpy'": lambda: tickloft.open("x", frames="numpy"),
        "`store=` must be a path": lambda: tickloft.open(0),
        "`store=` holds a NUL": lambda: tickloft.open(Path("a\0")),
    }.items():
        with pytest.raises(UsageError, match=message):
            mistake()


def test_a_refusal_does_not_show_a_password(sealed):
    for url in (b"mysql://a:secret@db/x", "mysql://a:secret@db/x\0", ["mysql://a:secret@db/x"]):
        with pytest.raises(UsageError) as refusal:
            sealed.import_database(url, "prices")
        assert "secret" not in str(refusal.value)


def test_any_collection_of_symbols_and_any_kind_of_date(demo):
    names = ["MOCK", "FAKE"]
    wanted = demo.bars(names, "2024-02-01", "2024-02-29")
    kinds = [tuple, set, iter, dict.fromkeys, np.array, pd.Series, pd.Index, pd.Categorical]
    for kind in [*kinds, pl.Series, pa.array]:
        assert_frame_equal(demo.bars(kind(names), "2024-02", "2024-02"), wanted)
    for month in (pd.Period("2024-02"), np.datetime64("2024-02")):
        assert_frame_equal(demo.bars(names, month, month), wanted)
    assert demo.panel("close", pd.Index(names)).columns == ["time", *names]
    assert len(demo.log(np.int64(1))) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_a_files_name_need_not_be_utf8(loft, tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.csv")
    path.write_text("date,open,high,low,close,volume\n2024-01-02,1,1,1,1,1\n")
    loft.import_files(str(path), symbol="CAFE")
    assert len(loft.bars("CAFE")) == 1
