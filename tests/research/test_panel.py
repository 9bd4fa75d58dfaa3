import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.builders import daily, june
from tests.research.markets import SYMBOLS, daily_market, store_market
from tickloft import UsageError


def pivoted(rows, column):
    return rows.pivot("symbol", index="time", values=column, sort_columns=True)


@pytest.mark.parametrize(
    "reading", [{}, {"adjust": "all"}, {"interval": "1w"}, {"start": "2024-02", "end": "2024-03"}]
)
def test_a_panel_is_the_bars_turned_sideways(market, reading):
    assert_frame_equal(market.panel("high", **reading), pivoted(market.bars(**reading), "high"))


def test_panels_of_minutes_extras_and_features(market, traded):
    minutes = traded.bars(interval="1m")
    assert_frame_equal(traded.panel("vwap", interval="1m"), pivoted(minutes, "vwap"))
    assert_frame_equal(market.panel("ret(2)"), pivoted(market.features("ret(2)"), "ret(2)"))


def test_a_panel_is_the_same_from_files_and_from_the_cache(loft, small_files):
    store_market(loft, *daily_market(days=1200))
    for _ in range(3):
        found = loft.panel("close", SYMBOLS[1:], "2024-05")
        assert_frame_equal(found, pivoted(loft.bars(SYMBOLS[1:], "2024-05"), "close"))


def test_columns_follow_the_symbols_given_whatever_their_names(loft):
    names = ["^A.*$", "*", "NA", "time"]
    loft.write_bars(
        pl.concat(daily({3 + at: at}, name) for at, name in enumerate(names)), interval="1d"
    )
    found = loft.panel("close", ["NA", "^A.*$", "*"], end=june(4))
    assert found.columns == ["time", "NA", "^A.*$", "*"]
    assert found.rows() == [(june(3), None, 0, None), (june(4), None, None, 1)]
    assert loft.panel("close", "NA", "2030").shape == (0, 2)
    with pytest.raises(UsageError, match="named time"):
        loft.panel()


def test_holes_are_filled_only_on_request_and_never_past_a_delisting(loft):
    full = daily(dict.fromkeys([3, 4, 5, 6, 7, 10], 9), "A")
    loft.write_bars(pl.concat([full, daily({4: 1, 10: 2}, "B"), daily({3: 5}, "C")]))
    loft.delist("C", june(4))
    assert loft.panel()["B"].to_list() == [None, 1, None, None, None, 2]
    assert loft.panel(fill=2)["B"].to_list() == [None, 1, 1, 1, None, 2]
    assert loft.panel(fill=True)["B"].to_list() == [None, 1, 1, 1, 1, 2]
    assert loft.panel(fill=True)["C"].to_list() == [5, 5, None, None, None, None]
    assert loft.panel().drop("time").to_numpy().shape == (6, 3)
    assert loft.panel().to_pandas().set_index("time")["B"].count() == 2


def test_a_large_panel_of_holes_is_refused_with_the_way_to_stream_it(loft):
    seconds = 1_717_421_400 + np.arange(60_000)
    rows = pl.DataFrame({"time": seconds * 10**6, "symbol": seconds % 2000, "close": 1.0})
    loft.write_bars(rows.cast({"time": pl.Datetime("us", "UTC"), "symbol": str}), interval="1s")
    for column in ("close", "ret(1)"):
        with pytest.raises(UsageError, match=r"60,000 times by 2,000 symbols .* `replay` streams"):
            loft.panel(column, interval="1s")
