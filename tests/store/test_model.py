"""Random writes and upkeep, on a store and on plain dicts."""

import shutil
import tempfile
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import tickloft
from tests.builders import june, trades

SYMBOLS = st.sampled_from(["A", "a", "NA", "B.C"])
# Within 0.1% of each other, so that corrections are not taken for another instrument.
BARS = st.dictionaries(
    st.tuples(st.integers(1, 9), SYMBOLS), st.integers(10_000, 10_003), min_size=1, max_size=12
)
TICKS = st.lists(st.tuples(st.integers(0, 4), st.integers(1, 3)), min_size=1, max_size=5).filter(
    # A list that keeps falling is read as newest first, which has tests of its own.
    lambda ticks: len(dict(ticks)) < 3 or any(a[0] < b[0] for a, b in pairwise(ticks))
)


class StoreAgainstDicts(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.loft = tickloft.open(Path(self.folder.name) / "loft")
        self.bars, self.ticks = {}, []
        self.versions, self.pruned, self.named = {}, set(), set()

    def teardown(self):
        self.folder.cleanup()

    def record(self, version, bars, ticks):
        assert (version is None) == (bars == self.bars and ticks == self.ticks)
        self.bars, self.ticks = bars, ticks
        if version:
            self.versions[version] = bars, ticks

    def frame(self, bars):
        rows = [(june(day), symbol, float(close)) for (day, symbol), close in bars.items()]
        return pl.DataFrame(rows, ["time", "symbol", "close"], orient="row")

    @initialize(bars=BARS)
    def create(self, bars):
        self.write(bars)

    @rule(bars=BARS)
    def write(self, bars):
        report = self.loft.write_bars(self.frame(bars), interval="1d", basis="raw")
        assert report.rows_already_there == len(bars.items() & self.bars.items())
        self.record(report.version, self.bars | bars, self.ticks)

    @rule(bars=BARS)
    def replace_series(self, bars):
        report = self.loft.write_bars(self.frame(bars), interval="1d", basis="raw", replace=True)
        replaced = {symbol for _, symbol in bars}
        kept = {key: close for key, close in self.bars.items() if key[1] not in replaced}
        self.record(report.version, kept | bars, self.ticks)

    @rule(ticks=TICKS, replace=st.booleans())
    def write_ticks(self, ticks, replace):
        rows = trades(*((second * 40, price) for second, price in ticks), symbol="T")
        report = self.loft.write_ticks(rows, replace=replace, append=not replace)
        span = range(min(ticks)[0], max(ticks)[0] + 1) if replace else ()
        kept = [tick for tick in self.ticks if tick[0] not in span]
        self.record(report.version, self.bars, sorted(kept + ticks, key=lambda tick: tick[0]))

    @rule()
    def compact(self):
        if version := self.loft.compact():
            self.versions[version] = self.bars, self.ticks

    @rule()
    def snapshot(self):
        self.named.add(self.loft.snapshot(f"v{max(self.versions)}"))

    @rule(keep=st.integers(1, 3))
    def prune(self, keep):
        self.loft.prune(keep)
        self.pruned |= set(sorted(self.versions)[:-keep]) - self.named

    @rule(reopen=st.booleans())
    def delete_cache(self, reopen):
        shutil.rmtree(self.loft.path / "cache", ignore_errors=True)
        if reopen:
            self.loft = tickloft.open(self.loft.path)

    @rule(data=st.data())
    def read_the_past(self, data):
        version = data.draw(st.sampled_from(sorted(self.versions)))
        if version in self.pruned:
            with pytest.raises(tickloft.StoreError, match="pruned"):
                self.loft.bars(as_of=version)
        else:
            self.check(version, *self.versions[version])

    @invariant()
    def the_present_agrees(self):
        self.check(None, self.bars, self.ticks)

    def check(self, as_of, bars, ticks):
        stored = self.loft.table("bars_1d", as_of=as_of).select("time", "symbol", "close")
        assert stored.rows() == sorted(self.frame(bars).rows())
        assert self.loft.ticks(as_of=as_of)["price"].to_list() == [price for _, price in ticks]
        closes = {second * 40 // 60: price for second, price in ticks}
        if ticks:
            assert self.loft.table("bars_1m", as_of=as_of)["close"].to_list() == [*closes.values()]


def test_the_store_agrees_with_plain_dicts(monkeypatch):
    monkeypatch.setattr("tickloft.store.cache.making._LARGE_FILES", 0)
    monkeypatch.setattr("tickloft.store.cache.making._LARGE_DAILY_FILES", 0)
    run_state_machine_as_test(
        StoreAgainstDicts, settings=settings(max_examples=12, stateful_step_count=25)
    )
