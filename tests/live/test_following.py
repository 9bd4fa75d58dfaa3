import json
import runpy
import threading
import time
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tickloft
from tests.live.market import SECOND, fold, kill, seconds, take, trades, until
from tests.store.backends.conftest import bucket, machine, s3, s3_process  # noqa: F401
from tests.web.serving import serving
from tickloft.live import following, journal
from tickloft.live.ended_bars import EndedBars
from tickloft.web import limits


def ids(rows):
    return rows["trade_id"].to_list()


def numbered(*numbers, symbol="A"):
    return trades(seconds(*numbers), symbol, trade_id=list(numbers))


def test_no_row_is_missed_or_repeated_at_the_seam_a_fold_or_a_restart(loft):
    loft.write_ticks(numbered(1, 2), calendar="24/7")
    recorder = loft.recorder()
    recorder.ticks(numbered(3))
    frames = tickloft.open(loft.path).replay("A", interval="ticks", follow=True)
    recorder.ticks(numbered(3, 4))
    recorder.ticks(numbered(4, symbol="B"))
    assert ids(take(frames, 4)) == [1, 2, 3, 4]

    # The follower now sleeps through two folds, a kill, a whole run and a prune.
    for number in (5, 6):
        recorder.ticks(numbered(number))
        fold(recorder)
    recorder.ticks(numbered(7))
    kill(recorder)
    with loft.recorder() as recorder:
        recorder.ticks(numbered(7, 8))
    loft.compact()
    loft.prune(keep=1)
    assert ids(take(frames, 4)) == [5, 6, 7, 8]

    with loft.recorder() as recorder:
        recorder.ticks(numbered(0))  # late
        assert ids(take(frames, 1)) == [0]
        loft.write_ticks(numbered(9))
        assert ids(take(frames, 1)) == [9]


def test_a_follower_waits_for_a_new_symbol_and_keeps_to_its_span_and_columns(loft):
    now = datetime.now(UTC)
    with loft.recorder() as recorder:
        end = now - timedelta(seconds=2)
        frames = loft.replay("NEW", "2025", end, interval="ticks", columns="price", follow=True)
        stamp = int(end.timestamp()) * SECOND
        recorder.ticks(trades([*seconds(0), stamp, stamp + 9 * SECOND], "NEW", 5.0))
        assert pl.concat(frames).rows() == [(end.replace(microsecond=0), "NEW", 5.0)]
    with pytest.raises(tickloft.UsageError, match="neither"):
        loft.replay(follow=True, as_of=1)


@pytest.mark.parametrize("interval", ["1m", "2 trades"])
def test_bars_come_once_when_they_have_ended(loft, interval):
    with loft.recorder(calendar="24/7") as recorder:
        recorder.ticks(trades(seconds(0, 30, 61)))
        frames = loft.replay(interval=interval, follow=True)
        followed = [take(frames, 1)]
        recorder.ticks(trades(seconds(90, 125)))
        followed.append(take(frames, 1))
        recorder.ticks(trades(seconds(126)))
    followed.append(take(frames, 1))
    assert_frame_equal(pl.concat(followed), loft.bars(interval=interval))
    assert [len(frame) for frame in followed] == [1, 1, 1]


def test_a_quiet_bar_comes_without_another_trade(loft):
    with loft.recorder(calendar="24/7") as recorder:
        frames = loft.replay(interval="1s", follow=True)
        recorder.ticks(trades([stamp := time.time_ns()]))
        assert take(frames, 1)["volume"].to_list() == [1]
        assert time.time_ns() > stamp // SECOND * SECOND + SECOND


@pytest.fixture
def no_deadlines(monkeypatch):
    """Only rows move a feed's clock, so that a slow machine makes no trade or bar late."""
    now = time.time_ns()
    stopped = SimpleNamespace(time_ns=lambda: now, monotonic=time.monotonic, sleep=time.sleep)
    monkeypatch.setattr(journal, "time", stopped)
    monkeypatch.setattr(following, "_LONGEST_HOLD", 600)


@pytest.mark.parametrize("step", ["is_due", "read"])
def test_a_recorder_that_ends_amid_a_poll_brings_no_bar_before_its_trades(
    loft, monkeypatch, no_deadlines, step
):
    recorder, proceed = loft.recorder(calendar="24/7"), getattr(EndedBars, step)
    recorder.ticks(numbered(1))
    frames = loft.events("A", streams=["5s", "ticks"], follow=True).batches()
    first = take(frames, 1)
    recorder.ticks(numbered(7))
    recorder._journal.note(recorder._journal._heartbeat())

    def after_the_end(*arguments):
        monkeypatch.setattr(EndedBars, step, proceed)
        recorder.ticks(numbered(8))
        recorder.close()
        return proceed(*arguments)

    monkeypatch.setattr(EndedBars, step, after_the_end)
    events = pl.concat([first, take(frames, 4)], how="diagonal_relaxed")
    assert events["stream"].to_list() == ["ticks", "5s", "ticks", "ticks", "5s"]
    assert events["volume"].drop_nulls().to_list() == [1, 2]


def test_the_example_strategy_gives_the_same_signals_followed_and_replayed(loft, no_deadlines):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "live_strategy.py"))
    random, streams, seen = np.random.default_rng(5), example["STREAMS"], []
    stamps = seconds(*np.sort(random.uniform(0, 400, 600)))
    rows = trades(stamps, price=100 + random.normal(size=600).cumsum(), side="buy")

    def watched(events):
        for event in events:
            seen.append(event)
            yield event

    def follow():
        events = loft.events("A", streams=streams, follow=True)
        total = len(rows) + rows["time"].dt.truncate("5s").n_unique()
        return list(example["signals"](islice(watched(events), total)))

    followed = []
    thread = threading.Thread(target=lambda: followed.extend(follow()), daemon=True)
    with loft.recorder(calendar="24/7") as recorder:
        recorder.ticks(rows[:100])
        thread.start()
        until(lambda: seen)
        for at in range(100, 600, 125):
            recorder.ticks(rows[at : at + 125])
            time.sleep(0.15)
            if at == 225:
                fold(recorder)
    thread.join(20)
    replayed = list(loft.events("A", streams=streams))
    assert seen == replayed
    assert followed == list(example["signals"](replayed))
    assert len(followed) > 10


def test_followed_events_of_a_new_symbol_have_its_columns_and_no_future_action(loft):
    with loft.recorder(calendar="24/7") as recorder:
        loft.write_ticks(trades(seconds(0), "OLD"), calendar="24/7")
        loft.write_actions({"symbol": ["OLD"], "ex_date": ["2099-01-05"], "split": [2]})
        events = loft.events(["OLD", "NEW"], streams=["ticks", "actions", "1d"], follow=True)
        frames = events.batches()
        assert take(frames, 2)["stream"].to_list() == ["ticks", "1d"]
        recorder.ticks(trades(seconds(1), "NEW", side="sell"))
        assert take(frames, 1).select("symbol", "side").row(0) == ("NEW", "sell")
        with pytest.raises(tickloft.UsageError, match="never end"):
            events.frame()


def test_the_server_streams_rows_to_a_bounded_number_of_followers(loft, monkeypatch):
    monkeypatch.setattr(limits, "MOST_FOLLOWERS", 1)
    with (
        loft.recorder() as recorder,
        serving(loft) as url,
        httpx.Client(base_url=f"{url}/api/", trust_env=False, timeout=20) as api,
    ):
        recorder.ticks(numbered(1))
        assert len(api.get("ticks").json()) == 1
        assert api.get("follow?interval=soon").status_code == 400
        with api.stream("GET", "follow?symbols=A") as reply:
            lines = reply.iter_lines()
            recorder.ticks(numbered(2).with_columns(more=1))
            assert [json.loads(next(lines))["trade_id"] for _ in range(2)] == [1, 2]
            assert api.get("follow").status_code == 503
        ended = {"end": "2024-03-09", "format": "csv", "columns": "trade_id"}
        reply = until(lambda: (reply := api.get("follow", params=ended)).is_success and reply)
        assert [line[-2:] for line in reply.text.splitlines()] == ["id", ",1", ",2"]


def test_a_bucket_has_its_log_on_the_recorders_machine_and_others_see_the_folds(machine):  # noqa: F811
    here, there = machine(), machine()
    with here.recorder(calendar="24/7") as recorder:
        recorder.ticks(numbered(1))
        fold(recorder)
        recorder.ticks(numbered(2))
        assert (ids(here.ticks()), ids(there.ticks())) == ([1, 2], [1])
        there.write_instruments({"symbol": ["A"], "name": ["Another write"]})
        frames = there.replay(interval="ticks", follow=True)
        assert ids(here.ticks()) == [1, 2]
    assert ids(take(frames, 2)) == [1, 2]
