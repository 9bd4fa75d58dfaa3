import io
import pickle
import subprocess
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tickloft

DAY = ("FAKE", "2024-03-08", "2024-03-08")
NEW_YORK = "America/New_York"
# Each gives a frame with a time.
TIMED = {
    "bars": lambda loft: loft.bars(["FAKE", "MOCK"], "2023", adjust="all"),
    "minutes": lambda loft: loft.bars(*DAY, interval="5min"),
    "no rows": lambda loft: loft.bars("FAKE", "2001", "2001"),
    "ticks": lambda loft: loft.ticks(*DAY),
    "replay": lambda loft: next(loft.replay(*DAY, interval="1m")),
    "features": lambda loft: loft.features(["sma(20)", "ret(1)"], "FAKE"),
    "panel": lambda loft: loft.panel("close"),
    "sql": lambda loft: loft.sql("from bars_1d order by time, symbol"),
    "sql_batches": lambda loft: next(loft.sql_batches("from bars_1d order by time, symbol")),
    "events": lambda loft: loft.events(*DAY, streams="1h").frame(),
    "event batches": lambda loft: next(loft.events(*DAY, streams="1h").batches()),
    "dataset": lambda loft: loft.dataset("ret(5)").frame,
    "split": lambda loft: loft.dataset("ret(5)").splits()[1].test,
    "factor": lambda loft: loft.dataset("ret(5)").report(2).ic,
}


@pytest.fixture
def both(demo_folder):
    return tickloft.open(demo_folder), tickloft.open(demo_folder, frames="pandas")


@pytest.mark.parametrize("read", TIMED.values(), ids=TIMED)
def test_the_same_rows_come_indexed_by_time(both, read):
    rows, frame = map(read, both)
    assert isinstance(frame.index, pd.DatetimeIndex) and frame.index.name == "time"
    assert list(frame.columns) == rows.drop("time").columns
    assert_frame_equal(pl.from_pandas(frame.reset_index()).cast(rows.schema)[rows.columns], rows)


def test_other_results_are_pandas_too(both):
    loft = both[1]
    frames = [loft.ls(), loft.log(), loft.tables(), loft.table("actions"), loft.gaps("FAKE")]
    frames += [loft.diff(1, 2, "DUMMY"), next(loft.diff_batches(1, 2)), loft.check("FAKE").frame]
    frames += [loft.search(), loft.latest("FAKE"), loft.coverage("FAKE"), loft.sizes()]
    forecast = loft.forecast("ret(1)", symbols="FAKE", folds=2, model={"rounds": 1})
    frames += [loft.status().runs, forecast.scores, forecast.predictions, forecast.latest]
    assert {type(frame) for frame in frames} == {pd.DataFrame}
    assert "model" in forecast.verdict and "Gaps" in str(loft.check("FAKE"))


def test_the_switch_survives_pickling(both):
    loft = pickle.loads(pickle.dumps(both[1]))
    data = pickle.loads(pickle.dumps(loft.dataset("ret(5)", tz="UTC")))
    assert isinstance(data.frame, pd.DataFrame) and "frames='pandas'" in repr(loft)


def test_a_result_can_be_changed_without_changing_the_next(both):
    loft = both[1]
    for _ in range(5):  # repeated reads come from memory
        frame = loft.bars("FAKE")
        assert frame["close"].iloc[0] > 0
        frame.loc[frame.index[0], "close"] = -1.0


def test_whole_numbers_and_truths_keep_their_values_beside_a_null(both):
    frame = both[1].sql(f"from (values ({2**60 + 1}, true), (null, null)) t(id, flag)")
    assert frame["id"][0] == 2**60 + 1 and list(frame.dtypes) == ["Int64", "boolean"]


@pytest.mark.parametrize("tz", [None, NEW_YORK, "Asia/Kolkata"])
def test_results_can_be_written_back(both, tmp_path, tz):
    source, copy = both[0], tickloft.open(tmp_path / "copy", frames="pandas")
    copy.write_bars(both[1].bars("FAKE", "2023", "2023", tz=tz))
    copy.write_bars(both[1].bars("MOCK", *DAY[1:], interval="5m", tz=tz))
    copy.write_ticks(both[1].ticks("DUMMY", *DAY[1:], tz=tz))
    copy.write_actions(both[1].table("actions").query("symbol == 'FAKE'"))
    for read in (
        lambda loft: loft.bars("FAKE", "2023", "2023", adjust="all"),
        lambda loft: loft.bars("MOCK", *DAY[1:], interval="5m"),
        lambda loft: loft.ticks("DUMMY", *DAY[1:]),
    ):
        assert_frame_equal(read(tickloft.open(copy.path)), read(source))


def test_results_can_be_stored_joined_queried_and_exported(demo):
    loft = tickloft.open(demo.path, frames="pandas")
    returns = loft.features({"r": "ret(1)"}, ["FAKE", "MOCK"], "2023", "2023")
    loft.write_table("signals", returns, known_at="time")
    joined = loft.join(loft.bars("FAKE", "2023", "2023"), "signals", columns="r")
    # A date counts from the end of its day, so a bar sees the row of the session before.
    wanted = returns.query("symbol == 'FAKE'")["r"].shift()
    pd.testing.assert_series_equal(joined["r"], wanted)
    hours = loft.bars(*DAY, interval="1h", tz=NEW_YORK)
    assert (loft.join(hours, "signals", interval="1h")["r"] == returns["r"].iloc[-2]).all()
    query = "select count(*) n from bars_1d join mine using (time, symbol)"
    assert loft.sql(query, frames={"mine": returns})["n"][0] == len(returns)
    assert [*loft.export("fake.csv", "FAKE", "2023", "2023").values()] == [len(joined)]
    assert loft.import_files("fake.csv").version is None


def test_tz_shows_the_same_instants_in_local_time(both):
    loft = both[0]
    for read in (
        lambda **tz: loft.bars("FAKE", "2024-03-08", "2024-03-11", interval="1h", **tz),
        lambda **tz: loft.ticks(*DAY, **tz),
        lambda **tz: next(loft.replay(*DAY, interval="1m", **tz)),
        lambda **tz: loft.features("ret(1)", *DAY, interval="1h", **tz),
        lambda **tz: loft.panel("close", *DAY, interval="1h", **tz),
        lambda **tz: loft.sql("select min(time) as time from ticks", **tz),
    ):
        local = pl.col("time").dt.convert_time_zone(NEW_YORK)
        assert_frame_equal(read(tz=ZoneInfo(NEW_YORK)), read().with_columns(local))
    assert_frame_equal(loft.bars("FAKE", tz="Asia/Tokyo"), loft.bars("FAKE"))
    opens = both[1].bars("FAKE", "2024-03", interval="30m", hours="regular", tz=NEW_YORK)
    assert len(opens.at_time("09:30")) == len(np.unique(opens.index.date)) == 20
    for wrong in ("Mars/Olympus", "", "*", "../x"):
        with pytest.raises(tickloft.UsageError, match="tz="):
            loft.bars("FAKE", tz=wrong)


def test_clock_times_in_a_span_are_those_that_are_shown(both):
    span = ("2024-03-08 15:30", datetime(2024, 3, 8, 16))
    rows = both[0].bars("FAKE", *span, interval="30m", tz="Europe/Paris")
    assert rows["time"].dt.strftime("%H:%M%z").to_list() == ["15:30+0100", "16:00+0100"]


def test_the_command_line_shows_local_time(demo_folder, cli):
    command = ["--store", demo_folder, "bars", "FAKE", "-i", "1h", "--hours", "regular"]
    command += ["--start", "2024-03-08", "--end", "2024-03-11", "--tz", NEW_YORK, "--format"]
    for format, gap in {"csv": "T", "json": "T", "table": " "}.items():
        text = cli(*command, format).out.decode()
        assert f"03-08{gap}09:30:00-05:00" in text and f"03-11{gap}09:30:00-04:00" in text
    rows = pl.read_parquet(io.BytesIO(cli(*command, "parquet").out))
    assert rows.schema["time"].time_zone == NEW_YORK


def test_a_polars_read_imports_no_pandas(demo_folder):
    read = f"tickloft.open({str(demo_folder)!r}).bars(['FAKE'], '2023', tz='UTC')"
    script = f"import sys, tickloft; {read}; assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
