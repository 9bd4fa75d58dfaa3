import bz2
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.boursorama.snapshots import COLUMNS, frame_of
from tickloft.errors import InputError
from tickloft.sources.boursorama.pickles import read_columns

OLD = sorted((Path(__file__).parent / "pickles").glob("*.bz2"))
ROWS = [("1rPA", "1.5(c)", 7, "É"), ("1rPB", "2", 2**40, "B"), ("1rPC", "3", -1, "C")]


def columns_of(data):
    return {name: list(values) for name, values in read_columns(data, tuple(COLUMNS)).items()}


@pytest.mark.parametrize("path", OLD, ids=lambda path: path.stem)
def test_frames_of_older_pandas(path):
    columns = columns_of(bz2.decompress(path.read_bytes()))
    assert columns["symbol"] == ["1rPZZA", "1rPZZB", "1rPZZBNV", "FF11_ZZC"]
    assert columns["last"] == ["28.570", "1 058.010(c)", "0.000(c)", "3.2 (s)"]
    assert columns["volume"] == [505353, 0, 0, 2**33]
    assert columns["name"] == ["SOCIÉTÉ A", "B", "B", None]


def test_the_oldest_frame_names_modules_that_pandas_has_since_moved():
    assert b"pandas.indexes.base" in bz2.decompress(OLD[0].read_bytes())


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame.astype({"last": object, "symbol": object, "name": object}).copy(),
        lambda frame: frame.astype({"name": "string[python]", "last": "string[pyarrow]"}),
        lambda frame: frame.assign(last=[1.5, 2, 3], volume=[1.0, 2, 3]).copy(),
        lambda frame: frame.astype({"volume": ">i8"}),
        lambda frame: frame.iloc[1:, ::-1],
        lambda frame: frame.reset_index(drop=True),
        lambda frame: pd.concat([frame, frame]),
        lambda frame: pd.DataFrame(frame.to_numpy(), columns=COLUMNS, dtype=object, copy=False),
        lambda frame: pd.DataFrame(np.arange(6.0).reshape(3, 2), columns=COLUMNS[1:3], copy=False),
    ],
)
def test_frames_of_the_current_pandas(change, protocol):
    frame = change(frame_of(ROWS))
    assert columns_of(pickle.dumps(frame, protocol)) == frame.to_dict("list")


def test_symbols_that_are_only_the_index():
    data = pickle.dumps(frame_of(ROWS).drop(columns="symbol"))
    assert columns_of(data)["symbol"] == ["1rPA", "1rPB", "1rPC"]


class Calls:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("in_a_cell", [False, True])
def test_a_pickle_runs_nothing(tmp_path, in_a_cell):
    marker = tmp_path / "ran"
    for payload in Calls(open, str(marker), "w"), Calls(exec, f"open({str(marker)!r}, 'w')"):
        content = frame_of([("1rPA", payload, 1)]) if in_a_cell else payload
        with pytest.raises(InputError, match=r"names '(_?io\.open|builtins\.exec)'"):
            columns_of(pickle.dumps(content))
    assert not marker.exists()


def test_allowed_names_are_not_the_real_things():
    # Really called, this would ask for a terabyte.
    with pytest.raises(InputError, match=r"not a pickled pandas frame \(AttributeError"):
        columns_of(pickle.dumps(Calls(bytearray, 2**40)))


def test_a_pickle_cannot_change_the_reader_for_later_files():
    with pytest.raises(InputError):
        columns_of(b"cpandas\nDataFrame\n(N(dV__name__\nVchanged\nstb.")
    assert columns_of(pickle.dumps(frame_of(ROWS)))["volume"] == [7, 2**40, -1]


@settings(max_examples=150)
@given(st.data())
def test_a_changed_byte_gives_columns_or_a_clear_error(data):
    content = bytearray(pickle.dumps(frame_of(ROWS)))
    # These two opcodes take a size, which Python's unpickler allocates before it checks.
    byte = st.integers(0, 255).filter(lambda byte: byte not in b"r\x96")
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(byte)
    try:
        columns = columns_of(bytes(content))
    except InputError as error:
        assert "pickle" in str(error)
    else:
        assert len(set(map(len, columns.values()))) <= 1


def test_pandas_is_not_loaded():
    program = (
        "import bz2, sys; from tickloft.sources.boursorama.pickles import read_columns;"
        "print(len(read_columns(bz2.open(sys.argv[1]).read(), ('last',))), 'pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, OLD[0]]).split() == [
        b"1",
        b"False",
    ]
