import errno
import time

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tickloft
from tests.live.market import INSTANT, NOON, SECOND, fold, kill, seconds, segments, trades, until
from tickloft.live import journal
from tickloft.write.rows import tick_bars


def reads(loft):
    return [
        loft.ticks(),
        loft.bars(interval="1m"),
        loft.bars(interval="1d"),
        loft.bars(interval="3 trades"),
        loft.quotes(),
        loft.features("ret(1)", interval="1m"),
        loft.sql("select symbol, count(*) n from ticks group by all order by all"),
        loft.latest(None).select("symbol", "close", "volume"),
    ]


def test_every_read_equals_an_import_before_and_after_a_fold(loft, tmp_path):
    batches = [
        trades(seconds(0, 10, 70, 70), ["A", "B", "A", "A"], [5.0, 6.0, 7.0, 8.0]),
        trades(seconds(70, 130), ["A", "C"], [9.0, 3.0]),
        trades(seconds(5), "A", 1.0),  # late: it sets a low, and not the last price
    ]
    quotes = batches[0].select("time", "symbol", bid="price", ask=pl.col("price") + 1)
    imported = tickloft.open(tmp_path / "imported")
    imported.write_ticks(pl.concat(batches), calendar="24/7")
    imported.write_quotes(quotes)
    expected = reads(imported)

    with loft.recorder(calendar="24/7") as recorder:
        recorder.ticks(batches[0])
        recorder.quotes(quotes)
        fold(recorder)
        for batch in batches[1:]:
            recorder.ticks(batch)
            loft.ticks()
        for found, wanted in zip(reads(loft), expected, strict=True):
            assert_frame_equal(found, wanted)
        assert len(loft.ticks(as_of=loft.version)) == 4
    assert not segments(loft)
    for found, wanted in zip(reads(loft), expected, strict=True):
        assert_frame_equal(found, wanted)


def test_a_trade_that_comes_twice_is_kept_once_and_equal_trades_both_stay(loft):
    twins = trades(seconds(1, 1), trade_id=[7, 8])
    for _ in range(2):
        with loft.recorder(calendar="24/7") as recorder:
            recorder.ticks(twins)
            recorder.ticks(twins)
            recorder.ticks(trades(seconds(1), "B"))
            assert loft.ticks("A")["trade_id"].to_list() == [7, 8]
    assert loft.bars(interval="1m")["volume"].to_list() == [2, 2]


def test_batches_of_a_known_form_are_still_held_to_the_rules_of_a_write(loft):
    with loft.recorder(tz="Asia/Tokyo") as recorder:
        for at in (0, 1):
            recorder.ticks(trades(seconds(at), side="buy"))
        recorder.ticks(trades(seconds(2), side="S"))
        recorder.ticks(trades(seconds(3), side="buy", size=-2.0))
        with pytest.raises(tickloft.InputError):
            recorder.ticks(trades(seconds(4), symbol="", side="buy"))
        local = pl.DataFrame({"time": ["2024-03-08 21:00:05"], "price": 1, "size": 1})
        recorder.ticks(local, symbol="A")
    rows = loft.ticks()
    assert rows["time"].to_physical().to_list() == seconds(0, 1, 2, 3, 5)
    assert rows["side"].to_list()[:3] == ["buy", "buy", "sell"]
    assert rows["size"][3] == 2
    with pytest.raises(tickloft.UsageError, match="closed"):
        recorder.ticks(trades(seconds(9)))


def test_a_column_that_changes_its_type_loses_no_value(loft):
    with loft.recorder() as recorder:
        for at, note in enumerate([[2**60 + 1], [0.5], [["x"]]]):
            recorder.ticks(trades(seconds(at), note=note))
    stored = loft.ticks().select("^note.*$").rows()
    assert [[value for value in row if value] for row in stored] == [[2**60 + 1], [0.5], [["x"]]]


def test_a_torn_last_batch_is_dropped_alone_and_the_next_write_folds_the_rest(loft, monkeypatch):
    monkeypatch.setattr(journal, "BEAT_SECONDS", 60)
    recorder = loft.recorder(calendar="24/7")
    for at in range(3):
        recorder.ticks(trades(seconds(at)))
    kill(recorder)
    (segment,) = segments(loft)
    segment.write_bytes(segment.read_bytes()[:-20])
    assert len(loft.ticks()) == 2
    loft.snapshot("then")
    assert not segments(loft)
    assert len(loft.ticks(as_of="then")) == 2


def test_a_damaged_batch_costs_only_itself_and_is_a_gap(loft, monkeypatch):
    monkeypatch.setattr(journal, "BEAT_SECONDS", 60)
    recorder = loft.recorder(calendar="24/7")
    for _ in range(3):
        recorder.ticks(trades([time.time_ns()]))
    kill(recorder)
    (segment,) = segments(loft)
    content = bytearray(segment.read_bytes())
    content[len(content) // 3 + 9] ^= 0xFF  # the second batch's length
    segment.write_bytes(content)
    assert len(loft.ticks()) == 2
    assert loft.gaps(interval="1m")["reason"].to_list() == ["the log was damaged"]


def test_a_full_disk_is_a_clear_error_that_loses_nothing_accepted(loft, monkeypatch):
    monkeypatch.setattr(journal, "BEAT_SECONDS", 60)
    with loft.recorder() as recorder:
        recorder.ticks(trades(seconds(0)))
        file = recorder._journal._writer._file

        class Full:
            seek, truncate = file.seek, file.truncate

            def write(self, content):
                file.write(content[:50])
                raise OSError(errno.ENOSPC, "No space left on device")

        recorder._journal._writer._file = Full()
        with pytest.raises(tickloft.StoreError, match=r"No space left.*make room"):
            recorder.ticks(trades(seconds(1)))
        recorder._journal._writer._file = file
        recorder.ticks(trades(seconds(2)))
    assert loft.ticks()["time"].to_physical().to_list() == seconds(0, 2)
    assert loft.gaps(interval="1m").is_empty()


def test_a_long_write_stalls_no_recorder(loft, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 1)
    monkeypatch.setattr(journal, "_LAST_FOLD_SECONDS", 0)
    loft.write_ticks(trades(seconds(0)))
    with tickloft.open(loft.path)._store.locked():
        with loft.recorder() as recorder:
            for at in (1, 2, 3):
                recorder.ticks(trades(seconds(at)))
        assert (loft.version, len(loft.ticks())) == (1, 4)
    loft.prune(keep=1)
    assert not segments(loft)
    assert len(loft.ticks(as_of=loft.version)) == 4


def test_rows_that_the_store_refuses_hold_up_no_others_and_are_kept(loft):
    loft.write_ticks(trades(seconds(0), "US"), calendar="XNYS")
    loft.write_ticks(trades(seconds(0), "B"), calendar="24/7", keep_ticks=False)
    with loft.recorder(calendar="24/7") as recorder:
        with pytest.raises(tickloft.ConflictError, match="US has the calendar"):
            recorder.ticks(trades(seconds(1), "US"))
        recorder.ticks(trades(seconds(1, 2, 3), ["A", "B", "C"]))
    assert loft.ticks()["symbol"].to_list() == ["US", "A", "C"]
    (kept,) = (loft.path / "recorders").glob("refused-*")
    assert pl.read_parquet(kept)["symbol"].to_list() == ["B"]
    assert kept.name in loft.gaps("B", interval="1m")["reason"].item()


def test_time_without_a_recorder_is_a_gap_until_other_rows_fill_it(loft):
    for at in (30, 330):
        with loft.recorder(calendar="24/7") as recorder:
            recorder.ticks(trades(seconds(at, at + 120), ["A"] * 2))
            recorder.ticks(trades(seconds(at, at + 120), ["B"] * 2))

    def gaps(symbol):
        found = loft.gaps(symbol, interval="1m")
        return [(start.minute, end.minute, reason) for _, start, end, reason in found.rows()]

    assert gaps("A") == [(2, 5, "not recording")]
    assert loft.gaps("A")["reason"].to_list() == ["not recording"]
    bars = trades(seconds(120, 180)).select("time", "symbol", close=100.0, volume=9.0)
    loft.write_bars(bars, interval="1m")
    assert gaps("A") == [(4, 5, "not recording")]
    assert loft.bars("A", interval="1m")["volume"].to_list() == [1, 9, 9, 1, 1]
    loft.write_ticks(trades(seconds(200), "B"))
    assert gaps("B") == [(2, 2, "not recording"), (4, 5, "not recording")]
    loft.write_ticks(trades(seconds(160, 200, 310), "B"))
    assert gaps("B") == []


def test_what_one_recorder_missed_another_may_have_heard(loft):
    with loft.recorder(calendar="24/7") as first:
        first.ticks(trades(seconds(0, 600)))
        first.gap("2024-03-08T12:02:00Z", "2024-03-08T12:06:30Z", "the feed was down")
        assert loft.gaps(interval="1m")["start"].item().minute == 2
        with loft.recorder() as second:
            second.ticks(trades(seconds(60, 250)))
    (_, start, end, reason), *others = loft.gaps(interval="1m").rows()
    assert (start.minute, end.minute, reason, others) == (4, 6, "the feed was down", [])


@pytest.mark.parametrize("interval", ["1h", "1d", "1000 trades", "1h mid"])
def test_a_bar_under_way_is_marked_whatever_its_kind(loft, interval):
    if time.time() % 3600 > 3590:
        time.sleep(10)
    rows = trades([NOON, time.time_ns()])
    quotes = rows.select("time", "symbol", bid="price", ask="price")
    with loft.recorder(calendar="24/7") as recorder:
        recorder.ticks(rows)
        recorder.quotes(quotes)
        assert loft.bars(interval=interval)["unfinished"].to_list() == [False, True]
    assert pl.concat(loft.replay(interval=interval))["unfinished"].to_list() == [False, True]
    assert "unfinished" not in loft.bars(end="2024-03-09", interval=interval)


def test_a_quiet_bar_ends_by_the_clock_only_while_its_recorder_lives(loft):
    alive, killed = (loft.recorder(calendar="24/7") for _ in range(2))
    now = time.time_ns() + SECOND // 5
    alive.ticks(trades([now], "A"))
    killed.ticks(trades([now], "B"))
    kill(killed)
    time.sleep(1.2)
    until(lambda: time.sleep(0.3) or "unfinished" not in loft.bars("A", interval="1s"))
    alive.close()
    bars = loft.bars(interval="1s")
    assert dict(bars.select("symbol", "unfinished").rows()) == {"A": False, "B": True}
    assert bars["time"].cast(INSTANT).to_physical()[0] == now // SECOND * SECOND


def test_health_is_shown_to_other_processes(loft):
    other = tickloft.open(loft.path)
    for _ in range(2):
        with loft.recorder(name="mine") as recorder:
            recorder.ticks(trades([time.time_ns() - 5 * SECOND]))
            (health,) = until(lambda: [one for one in other.recorders() if one.rows])
            assert (health.name, health.state, round(health.lag)) == ("mine", "running", 5)
    assert [one.state for one in other.recorders()] == ["stopped"]


def test_crowded_minutes_are_extended_to_the_bars_of_an_import(loft, tmp_path, monkeypatch):
    monkeypatch.setattr(tick_bars, "CROWDED_ROWS", 0)
    random = np.random.default_rng(3)
    stamps = np.sort(random.integers(-60, 300, 240)) * SECOND // 2 + NOON + 12 * 3600 * SECOND
    stamps[[70, 150]] -= 20 * SECOND  # besides ties, and a new day at midnight
    symbols = random.choice(list("ABCD"), 240).tolist()
    rows = trades(stamps, symbols, random.random(240) + 1, size=random.random(240) + 1)
    imported = tickloft.open(tmp_path / "imported")
    imported.write_ticks(rows, calendar="24/7")
    with loft.recorder(calendar="24/7") as recorder:
        for number, batch in enumerate(rows.iter_slices(30)):
            recorder.ticks(batch)
            loft.ticks()
            if number == 4:  # this symbol's day must then be made from all of its ticks
                minute = loft.bars("D", interval="1m").row(1, named=True)
                for store in (loft, imported):
                    store.fix("D", minute["time"], interval="1m", high=9.0, note="a test")
        for interval in ("1m", "1d"):
            assert_frame_equal(loft.bars(interval=interval), imported.bars(interval=interval))


def test_a_killed_recorder_is_shown_as_such_and_its_rows_are_backed_up(loft, tmp_path):
    recorder = loft.recorder(calendar="24/7")
    recorder.ticks(trades(seconds(0, 10)))
    assert [one.state for one in loft.recorders()] == ["running"]
    kill(recorder)
    assert [one.state for one in loft.recorders()] == ["killed"]
    loft.backup(tmp_path / "backup")
    assert len(tickloft.open(tmp_path / "backup").ticks()) == 2


def test_a_late_trade_does_not_reverse_those_that_came_before_it(loft):
    with loft.recorder(calendar="24/7") as recorder:
        recorder.ticks(trades(seconds(9, 9, 5), "A", [2.0, 3.0, 1.0]))
    assert loft.ticks()["price"].to_list() == [1, 2, 3]


def test_a_running_total_goes_on_from_batch_to_batch(loft):
    with loft.recorder(calendar="24/7") as recorder:
        for at, totals in (((0, 1), [10, 20]), ((2, 3), [30, 40])):
            rows = trades(seconds(*at), "A", 1.0).drop("size")
            recorder.ticks(rows.with_columns(cum_volume=pl.Series(totals)))
    assert loft.ticks()["size"].to_list() == [10] * 4
